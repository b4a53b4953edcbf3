"""Azure's Nebula API: `import forebay.nebula as nm` in place of `import nebulaml as nm`."""

import time
from dataclasses import dataclass
from typing import Any

from forebay import _checks, _native
from forebay._checkpoint import decode, encode, settings
from forebay._checkpoint.finder import find
from forebay._checkpoint.plain import fetch_share, with_foreign
from forebay._checkpoint.run import Save, Url, list_saves, open_run
from forebay._checkpoint.saver import Draft, Policy, Saver
from forebay._checkpoint.team import Team, insist_on_one_writer, those_who_come, whole_job
from forebay._native import CheckpointError

__all__ = [
    "Checkpoint",
    "flush_persistence",
    "get_checkpoint",
    "get_latest_checkpoint",
    "init",
    "list_checkpoints",
]

_ONE_WRITER = "where one rank saves every file, pass single_writer=True to init"


@dataclass
class _Job:
    run: _native.Run
    policy: Policy
    single_writer: bool | None
    allow_pickle: bool
    saver: Saver | None = None

    def saver_for(self, num_files: int) -> Saver:
        if self.saver is None:
            group = whole_job()
            is_single = self.single_writer
            if is_single is None:
                is_single = bool(group and num_files > 0 and num_files % group.size())
            if is_single:
                insist_on_one_writer(
                    group, self.run.url, "num_files must count the files of all ranks"
                )
            self.saver = Saver(
                self.run,
                Team(self.run, None if is_single else group, "save", is_patient=False),
                self.policy,
            )
        return self.saver


_current: _Job | None = None
# The locations about which the ranks have agreed where to resume from.
_asked: set[str] = set()


def init(
    persistent_storage_path: Url | None = None,
    persistent_time_interval: float | None = None,
    num_of_version_in_retention: int | None = None,
    *,
    single_writer: bool | None = None,
    allow_pickle: bool = False,
) -> None:
    """Settings that are left out come from Nebula's variables, or else are its defaults.

    In a job of several ranks, all of them save if `num_files` is negative or a multiple of their
    number, and otherwise one does. `single_writer` overrides that.
    """
    global _current
    run = open_run(settings.storage_path(persistent_storage_path), has_plain_names=True)
    policy = settings.policy(persistent_time_interval, num_of_version_in_retention)
    earlier, _current = _current, _Job(run, policy, single_writer, allow_pickle)
    if earlier and earlier.saver:
        earlier.saver.close()


def _job() -> _Job:
    if _current is None:
        init()
    assert _current
    return _current


class Checkpoint:
    """Files under a tag. It is whole after `num_files` saves, or at `commit`."""

    def __init__(self, tag: str | int | None = None, num_files: int = 1) -> None:
        self.tag = str(time.time_ns() if tag is None else tag)
        if not _native.is_inside(self.tag) or self.tag.split("/")[0] in ("_forebay", "latest"):
            raise ValueError(f"the tag {self.tag!r} cannot be the name of a folder of its own")
        self._num_files = _checks.integer("num_files", num_files, -2, 2**31)
        self._draft: Draft | None = None
        self._names: set[str] = set()
        self._is_committed = False
        self._found: Save | None = None
        self._archives: dict[str, _native.Archive] = {}

    def save(self, name: str, state: Any) -> None:
        """Copies `state` to memory, to become the file `TAG/NAME`."""
        if not _native.is_inside(name):
            raise ValueError(f"{name!r} cannot be the name of a file below {self.tag}")
        if self._is_committed:
            hint = f"; {_ONE_WRITER}" if whole_job() else ""
            raise CheckpointError(f"cannot add {name} to {self.tag}, which is already whole{hint}")
        if name in self._names:
            raise ValueError(f"{self.tag} already has a file {name}")
        draft = self._begin()
        with draft:
            mode: encode.Mode = "plain" if _job().allow_pickle else "safe"
            draft.add(f"{self.tag}/{name}", encode.snapshot(draft.saver.run, state, mode))
        self._names.add(name)
        if len(self._names) * draft.saver.team.size == self._num_files:
            self.commit()

    def commit(self) -> bool:
        """Says that this rank has saved all its files."""
        if not self._is_committed:
            with self._begin() as draft:
                draft.saver.unfinished, self._is_committed = None, True
                draft.seal()
            draft.saver.check()
        return True

    def load(self, name: str, map_location: Any = None) -> Any:
        path = f"{self.tag}/{name}"
        found = self._found or _find(_job().run, self.tag)
        if found is None or path not in found.owners:
            raise FileNotFoundError(f"the checkpoint {self.tag} has no file {name}")
        archive = self._archives.pop(path, None) or found.read(path)
        return decode.moved(decode.Reader(archive, _job_allows_pickle()).load(), map_location)

    def __repr__(self) -> str:
        return f"Checkpoint({self.tag!r})"

    def _begin(self) -> Draft:
        if self._draft is None:
            saver = _job().saver_for(self._num_files)
            self._draft = saver.begin(self.tag, sets_latest=True)
            saver.unfinished = self._give_up
        elif self._draft.is_abandoned:
            raise CheckpointError(f"the checkpoint {self.tag} has failed; start a new one")
        return self._draft

    def _give_up(self) -> None:
        if self._draft and not self._draft.is_abandoned:
            with self._draft:
                raise CheckpointError(
                    f"the checkpoint {self.tag} was left after {len(self._names)} files, and is "
                    f"not saved; num_files is {self._num_files}, and commit ends it at any number"
                )

    @classmethod
    def _of(cls, save: Save, archives: dict[str, _native.Archive] | None = None) -> "Checkpoint":
        checkpoint = cls(save.tag, len(save.owners))
        checkpoint._found, checkpoint._archives = save, archives or {}
        checkpoint._is_committed = True
        return checkpoint


def _job_allows_pickle() -> bool:
    return bool(_current and _current.allow_pickle)


def _run(persist_path: Url | None) -> _native.Run:
    return _job().run if persist_path is None else open_run(persist_path, has_plain_names=True)


def _find(run: _native.Run, tag: str) -> Save | None:
    found = find(run, Team(run), lambda _: None, tag, lambda saves: with_foreign(run, saves, tag))
    return found and found[0]


def get_checkpoint(tag: str | int, persist_path: Url | None = None) -> Checkpoint | None:
    found = _find(_run(persist_path), str(tag))
    return Checkpoint._of(found) if found else None


def get_latest_checkpoint(persist_path: Url | None = None) -> Checkpoint | None:
    """The last one saved that is not damaged; None if nothing was saved yet."""
    run = _run(persist_path)
    # Where a job resumes from, its ranks must agree. Later calls may come from any rank alone.
    team = Team(run) if run.url in _asked else those_who_come(run)
    _asked.add(run.url)
    found = find(
        run,
        team,
        lambda save: fetch_share(save, team),
        choose=lambda saves: with_foreign(run, saves, None),
    )
    return Checkpoint._of(*found) if found else None


def list_checkpoints(persist_path: Url | None = None) -> list[Checkpoint]:
    """In the order in which they were saved."""
    newest: dict[str, Save] = {}
    for save in list_saves(_run(persist_path)):
        newest.setdefault(save.tag, save)
    return [Checkpoint._of(save) for save in reversed(newest.values())]


def flush_persistence() -> None:
    """Returns once every checkpoint is durable, and raises if one has failed."""
    if _current and _current.saver:
        _current.saver.wait()
