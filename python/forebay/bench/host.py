"""A process that imports a loader once, and forks a fresh child for each piece of work."""

import contextlib
import importlib
import multiprocessing
import os
import sys
import tempfile
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

Work = Callable[[Connection], None]


class CannotRunError(Exception):
    """Why a contender has no figure."""


def receive(connection: Connection) -> Any:
    try:
        answer = connection.recv()
    except (EOFError, ConnectionError):
        raise CannotRunError("its process died") from None
    if isinstance(answer, CannotRunError):
        raise answer
    return answer


class Child:
    def __init__(self, pid: int, connection: Connection) -> None:
        self._process, self.connection = psutil.Process(pid), connection

    def family(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.NoSuchProcess):
            return [self._process, *self._process.children(recursive=True)]
        return []

    def end(self) -> None:
        for process in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.connection.close()


class Host:
    def __init__(self, module: str, log: Path, packages: Path | None = None) -> None:
        """`packages` holds versions that clash with ours, and comes first on its path."""
        self._home = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._connection, theirs = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("spawn").Process(
            target=_serve, args=(module, log, self._home.name, theirs)
        )
        with mock.patch.object(sys, "path", [str(packages)] * bool(packages) + sys.path):
            self._process.start()
        theirs.close()

    def start(self, work: Work) -> Child:
        ours, theirs = multiprocessing.Pipe()
        with theirs:
            self._connection.send((work, theirs))
            return Child(receive(self._connection), ours)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        child = self.start(_answer)
        try:
            child.connection.send((function, arguments))
            return receive(child.connection)
        finally:
            child.end()

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._connection.close()
        self._home.cleanup()


def _answer(connection: Connection) -> None:
    function, arguments = connection.recv()
    connection.send(function(*arguments))


def _failure(error: Exception) -> CannotRunError:
    traceback.print_exception(error)
    if isinstance(error, CannotRunError):
        return error
    if isinstance(error, ModuleNotFoundError):
        return CannotRunError(f"{error.name} is not installed")
    # An error from a DataLoader's worker has its cause in the last line.
    cause = str(error).strip().rpartition("\n")[2]
    return CannotRunError(f"it failed with {type(error).__name__}: {cause[:200]}")


def _serve(module: str, log: Path, home: str, connection: Connection) -> None:
    with log.open("a") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    # Children are killed, and leave their files behind.
    os.chdir(home)
    os.environ["TMPDIR"] = tempfile.tempdir = home
    multiprocessing.set_start_method("fork", force=True)
    failure = None
    try:
        importlib.import_module(module)
    except Exception as error:
        failure = _failure(error)
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            work, theirs = connection.recv()
            with theirs:
                child = multiprocessing.Process(target=_work, args=(work, theirs))
                if not failure:
                    child.start()
                connection.send(failure or child.pid)


def _work(work: Work, connection: Connection) -> None:
    try:
        work(connection)
    except Exception as error:
        connection.send(_failure(error))
    # It stays until it is ended, so that its process id is not given to another.
    with contextlib.suppress(EOFError):
        while True:
            connection.recv()
