"""Lightning's checkpoints, saved to memory and written in the background."""

import os
import posixpath
from pathlib import Path
from typing import Any

from lightning.fabric.plugins import CheckpointIO as _Base

from forebay import _checks, _native
from forebay._checkpoint import decode, encode
from forebay._checkpoint.plain import read_file
from forebay._checkpoint.run import Url, open_run
from forebay._checkpoint.saver import MOST_IN_MEMORY, Policy, Saver
from forebay._checkpoint.team import Team

__all__ = ["CheckpointIO"]


class CheckpointIO(_Base):  # type: ignore[misc]
    """For `Trainer(plugins=[CheckpointIO()])`. The files that appear are ordinary checkpoints."""

    def __init__(self, keep_in_memory: int = 2) -> None:
        self._policy = Policy(_checks.integer("keep_in_memory", keep_in_memory, 1, MOST_IN_MEMORY))
        self._savers: dict[str, Saver] = {}
        # After a teardown, the step that training stands still at, once a save has told it.
        self._idle_at: list[int | None] | None = None

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Url, storage_options: Any = None
    ) -> None:
        if storage_options is not None:
            raise TypeError(
                "storage_options are not supported; stores are set up by their variables"
            )
        saver, name = self._saver(path)
        with saver.begin(name) as draft:
            draft.add(name, encode.snapshot(saver.run, checkpoint, "plain"))
            draft.seal()
        saver.check()
        if self._is_read_at_once(checkpoint.get("global_step"), saver):
            saver.wait()

    def _is_read_at_once(self, step: int | None, saver: Saver) -> bool:
        """Outside of training the script may open the file next. And with `save_last="link"`,
        Lightning gives up its link to the last durable file now."""
        if self._idle_at is not None:
            self._idle_at = [step] if self._idle_at in ([], [step]) else None
        return self._idle_at is not None or any(
            map(Path.is_symlink, Path(saver.run.url).glob("last*"))
        )

    def load_checkpoint(
        self, path: Url, map_location: Any = None, weights_only: bool | None = None
    ) -> Any:
        text = os.fspath(path)
        # `save_last="link"` may have made a link to a file that is still only in memory.
        run, name = _locate(text if "://" in text else os.path.realpath(text))
        tree = read_file(
            run, name, lambda archive: decode.Reader(archive, weights_only is False).load()
        )
        return decode.moved(tree, map_location)

    def remove_checkpoint(self, path: Url) -> None:
        """The file stays until the saves before this call, which replace it, are durable."""
        saver, name = self._saver(path)
        saver.begin(name).remove_tag()

    def teardown(self) -> None:
        self._idle_at = []
        while self._savers:
            self._savers.popitem()[1].close()

    def __getstate__(self) -> dict[str, Any]:
        """Launchers that spawn send the trainer to each process."""
        return {**vars(self), "_savers": {}}

    def _saver(self, path: Url) -> tuple[Saver, str]:
        run, name = _locate(os.fspath(path))
        if run.url not in self._savers or self._savers[run.url].is_spent:
            self._savers[run.url] = Saver(run, Team(run), self._policy)
        return self._savers[run.url], name


def _locate(path: str) -> tuple[_native.Run, str]:
    folder, name = posixpath.split(path)
    if not _native.is_inside(name):
        raise ValueError(f"{path!r} does not name a file")
    return open_run(folder or ".", has_plain_names=True), name
