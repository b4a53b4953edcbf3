"""Sees that a process does not end with saves that are not durable, or with a failure unsaid."""

import _thread
import atexit
import multiprocessing.util
import os
import signal
import sys
import threading
import weakref
from types import FrameType
from typing import TYPE_CHECKING, Any

from forebay import _native

if TYPE_CHECKING:
    from forebay._checkpoint.saver import Saver

# Kubernetes, Slurm and torchrun follow SIGTERM with SIGKILL after 30 seconds.
_SIGTERM_SECONDS = 25

_open: dict["Saver", int] = {}
_registered: set[int] = set()
# Savers that are closed because their owner was dropped: held while that lasts, then its failure.
_closing: list[tuple[int, "_thread.LockType", list[Exception]]] = []


def _own_savers() -> list["Saver"]:
    return [saver for saver, process in list(_open.items()) if process == os.getpid()]


class Ending:
    def __init__(self, saver: "Saver", handles_sigterm: bool) -> None:
        self._saver, self._handles_sigterm = weakref.ref(saver), handles_sigterm

    def watch(self) -> None:
        """Called at every save, since a framework may have set its own handler meanwhile."""
        if saver := self._saver():
            _open[saver] = os.getpid()
        if os.getpid() not in _registered:
            _registered.add(os.getpid())
            atexit.register(_at_exit)
            if multiprocessing.parent_process():
                # Such a child may skip `atexit`.
                multiprocessing.util.Finalize(None, _at_child_exit, exitpriority=0)
        if self._handles_sigterm and threading.current_thread() is threading.main_thread():
            handler = signal.getsignal(signal.SIGTERM)
            if handler is not None and not isinstance(handler, _Sigterm):
                signal.signal(signal.SIGTERM, _Sigterm(handler))

    def displace_others(self) -> None:
        """This process's earlier savers of the location finish, as they are about to lose it."""
        own = self._saver()
        await_closing()
        for saver in _own_savers():
            if own and saver is not own and saver.run.url == own.run.url:
                saver.close(because="another job, in this same process, has taken over")

    def forget(self) -> None:
        if saver := self._saver():
            _open.pop(saver, None)


def close_with(owner: object, saver: "Saver") -> None:
    """Frees the saver's memory once `owner` is dropped, without making the collector wait."""

    def close(done: "_thread.LockType", failures: list[Exception]) -> None:
        try:
            saver.close()
        except Exception as error:
            failures.append(error)
        finally:
            done.release()

    def start() -> None:
        if _open.get(saver) == os.getpid():
            del _open[saver]
            _closing.append((os.getpid(), _thread.allocate_lock(), []))
            _closing[-1][1].acquire()
            _thread.start_new_thread(close, _closing[-1][1:])

    weakref.finalize(owner, start).atexit = False


def await_closing() -> None:
    for process, done, _ in list(_closing):
        if process == os.getpid():
            with done:
                pass


class _Sigterm:
    """Starts what `persist_interval` holds back, then does what would have been done."""

    def __init__(self, before: Any) -> None:
        self._before = before

    def __call__(self, number: int, frame: FrameType | None) -> None:
        is_fatal = self._before == signal.SIG_DFL and signal.getsignal(number) is self
        for saver in _own_savers():
            # The container may end with this process, and the persister with it.
            saver.hurry(_SIGTERM_SECONDS if is_fatal else 0)
        if is_fatal:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        elif callable(self._before):
            self._before(number, frame)


def _close_all() -> bool:
    await_closing()
    failures = [it for process, _, own in _closing if process == os.getpid() for it in own]
    _closing.clear()
    for saver in _own_savers():
        try:
            # A job that has crashed is likely to be started again.
            saver.close(frees=not hasattr(sys, "last_value") or hasattr(sys, "ps1"))
        except Exception as error:
            failures.append(error)
    for failure in failures:
        print(f"forebay: a checkpoint has failed: {failure}", file=sys.stderr, flush=True)
    return not failures


def _at_exit() -> None:
    if not _close_all():
        _native.fail_at_exit()


def _at_child_exit() -> None:
    if not _close_all():
        sys.stdout.flush()
        os._exit(1)
