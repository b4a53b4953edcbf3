"""A location that checkpoints are saved to, and the saves that are found there."""

import contextlib
import gc
import json
import logging
import os
import sys
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from forebay import _launcher, _native

logger = logging.getLogger("forebay")

Url = str | os.PathLike[str]


def open_run(url: Url, has_plain_names: bool = False) -> _native.Run:
    text = os.fspath(url)
    if not text:
        raise ValueError("the checkpoints' location is empty; give a path or a URL")
    if "://" not in text:
        # So that a job finds its memory under any name of the folder.
        text = os.path.realpath(os.path.expanduser(text))
    script = str(Path(__file__).with_name("persister.py"))
    launcher = [sys.executable, "-S", "-P", script, _native.__file__]
    return _native.Run(text, has_plain_names, launcher, _launcher.local_ranks())


@contextlib.contextmanager
def without_collections() -> Iterator[None]:
    """An object for each tensor would set off collections that take longer than the copy."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def order_of(header: Any) -> tuple[int, int]:
    return header["id"]["generation"], header["id"]["sequence"]


class Save:
    """A whole save, in memory or in storage. `text` is how it travels between ranks."""

    def __init__(self, run: _native.Run, text: str) -> None:
        self.run, self.text = run, text

    @cached_property
    def _candidate(self) -> Any:
        return json.loads(self.text)

    @property
    def _fields(self) -> Any:
        return self._candidate["save"]

    @property
    def is_committed(self) -> bool:
        return bool(self._candidate["is_committed"])

    @property
    def tag(self) -> str:
        return str(self._fields["tag"])

    @property
    def order(self) -> tuple[int, int]:
        """Higher for a later save."""
        return order_of(self._fields)

    @property
    def ranks(self) -> int:
        return int(self._fields["ranks"])

    @property
    def notes(self) -> dict[str, str]:
        return dict(self._fields.get("notes", {}))

    @property
    def sets_latest(self) -> bool:
        return bool(self._fields.get("sets_latest"))

    @property
    def is_published(self) -> bool:
        return bool(self._fields.get("is_published"))

    @cached_property
    def owners(self) -> dict[str, int]:
        """The rank that saved each file."""
        parts = self._fields["parts"]
        return {file["name"]: part["rank"] for part in parts for file in part["files"]}

    def distinct_ranks(self) -> list[int]:
        """One rank for each state that is not known to equal rank 0's."""
        first: dict[Any, int] = {}
        for part in self._fields["parts"]:
            first.setdefault(part.get("content", part["rank"]), part["rank"])
        return list(first.values())[1:]

    def read(self, name: str) -> _native.Archive:
        return self.run.read(self.text, name)


def list_saves(run: _native.Run) -> list[Save]:
    """Those that this node can see, the last one saved first."""
    found, damaged = run.candidates([run.survey()])
    for _, message in damaged:
        logger.warning("%s", message)
    return [Save(run, text) for text in found]
