"""Saves and restores a job's state by step."""

import itertools
import math
import re
import threading
from collections.abc import Callable, Mapping, MutableMapping
from functools import cached_property
from typing import Any, Literal, Self, TypeVar

from forebay import _checks, _launcher
from forebay._checkpoint import state as states
from forebay._checkpoint.compare import differences
from forebay._checkpoint.decode import Reader
from forebay._checkpoint.ending import close_with
from forebay._checkpoint.finder import find
from forebay._checkpoint.part import Part, file_name
from forebay._checkpoint.run import Save, Url, list_saves, logger, open_run, without_collections
from forebay._checkpoint.saver import LONGEST_INTERVAL, MOST_IN_MEMORY, Draft, Policy, Saver
from forebay._checkpoint.team import Team, insist_on_one_writer, whole_job
from forebay._native import CheckpointError

T = TypeVar("T")

_MOST = 2**63 - 1
# Marks the saves of torch.distributed.checkpoint.
SHARDED = "sharded"


class Checkpointer:
    """Checkpoints under `url`, a path or a URL. `save` returns once the state is in memory.

    Args:
        keep: how many of the last saves stay in storage; by default all.
        keep_in_memory: how many stay in memory, to restore from and to wait for storage in.
        persist_interval: the most seconds that a save may wait before it is written.
        overlap: `save` returns at once, and the optimizer's next step waits for the copy.
        group: the ranks that save and restore together; by default all.
        single_writer: only one rank calls `save`.
        keep_every: with `keep`, steps that are multiples of this stay too.
        keep_best: with `keep`, so many saves with the best `metric` stay too.
        best: whether the "min" or the "max" metric is the best.
        allow_pickle: save any object, and on loading run whatever code the file names.
    """

    def __init__(
        self,
        url: Url,
        keep: int | None = None,
        keep_in_memory: int = 2,
        persist_interval: float = 0,
        overlap: bool = False,
        group: Any = None,
        single_writer: bool = False,
        *,
        keep_every: int | None = None,
        keep_best: int = 0,
        best: Literal["min", "max"] = "min",
        allow_pickle: bool = False,
    ) -> None:
        if keep is None and (keep_every is not None or keep_best):
            raise ValueError("keep_every and keep_best spare saves from keep; without it all stay")
        _checks.group(group)
        retention = {
            "last": None if keep is None else _checks.integer("keep", keep, 1, _MOST),
            "every": None
            if keep_every is None
            else _checks.integer("keep_every", keep_every, 1, _MOST),
            "best": _checks.integer("keep_best", keep_best, 0, _MOST),
            "higher_is_better": _checks.one_of("best", best, ("min", "max")) == "max",
        }
        self._policy = Policy(
            _checks.integer("keep_in_memory", keep_in_memory, 1, MOST_IN_MEMORY),
            _checks.real("persist_interval", persist_interval, 0, LONGEST_INTERVAL),
            retention,
        )
        self._run = open_run(url)
        self._group, self._single_writer, self._overlap = group, single_writer, overlap
        self._allow_pickle = allow_pickle
        self._saver: Saver | None = None
        self._restored_durable: int | None = None
        self._turn = threading.RLock()
        self._is_closed = False

    @without_collections()
    def save(
        self,
        step: int,
        state: Mapping[Any, Any],
        *,
        persist: bool = True,
        metric: float | None = None,
    ) -> None:
        """Copies `state` to memory, from where it is written to storage in the background.

        It holds objects with `state_dict`, random generators, tensors and plain values, nested
        freely. With `persist=False` it only stays in memory. Raises if an earlier save has failed.
        """
        if not isinstance(state, Mapping):
            raise TypeError(f'state must be a dict, such as {{"model": model}}, not {state!r:.60}')
        with self._turn, self._begin(step, persist, metric) as draft:
            # What stays in memory must be whole on each node.
            Part(draft, shares=persist and draft.saver.team.size > 1).copy(
                lambda objects: states.gather(
                    state if type(state) in states.DICTS else dict(state), objects
                ),
                "pickle" if self._allow_pickle else "safe",
                self._overlap,
            )
        draft.saver.check()

    @without_collections()
    def restore(
        self, state: MutableMapping[Any, Any], step: int | None = None, *, take_rank_0: bool = False
    ) -> int | None:
        """Fills `state` from the last save, or from `step`, and returns its step.

        Returns None if nothing was saved yet. Every rank of the group calls it. On another number
        of ranks, what the ranks saved differently is an error unless `take_rank_0`.
        """
        if not isinstance(state, MutableMapping):
            raise TypeError(f'state must be a dict, such as {{"model": model}}, not {state!r:.60}')
        team = self._team

        def read(reader: Reader, source: str) -> tuple[Any, states.Match]:
            match = states.Match(state, reader.outline, source)
            return reader.load(match.targets), match

        def attempt(save: Save) -> tuple[Any, states.Match]:
            reader = self._reader(save, team.rank if save.ranks == team.size else 0)
            if save.ranks != team.size and team.rank == 0 and not take_rank_0:
                self._refuse_per_rank_state(save, reader, list(state))
            return read(reader, f"step {save.tag} of {self._run.url}")

        if file := self._plain_file(step):
            tree, match = read(file, self._run.url)
            step = tree["step"] if type(tree.get("step")) is int else 0
        elif found := self._find(team, attempt, step):
            save, (tree, match) = found
            step = int(save.tag)
        else:
            return None
        for key in list(state):
            state[key] = match.fill(state[key], tree[key], (key,))
        if unused := match.unused:
            logger.warning(
                "step %d also holds %s, which is not restored", step, ", ".join(unused[:20])
            )
        return step

    @without_collections()
    def load(self, step: int | None = None) -> Any:
        """The saved dict, with its tensors on the CPU; None if nothing was saved yet.

        Any rank may call it alone. It gets its own part if as many ranks saved, or else rank 0's.
        """
        group = whole_job(self._group)

        def attempt(save: Save) -> Any:
            return self._reader(
                save, group.rank() if group and save.ranks == group.size() else 0
            ).load()

        if file := self._plain_file(step):
            return file.load()
        found = self._find(Team(self._run), attempt, step)
        return found and found[1]

    def wait(self) -> None:
        """Returns once every save is durable, and raises if one has failed."""
        if self._saver:
            self._saver.wait()

    @property
    def durable_step(self) -> int | None:
        """The last step that storage is known to hold whole: saved here, or else restored."""
        tag = self._saver and self._saver.durable
        return int(tag) if tag else self._restored_durable

    def close(self) -> None:
        """Waits, and frees the memory. The end of the process does the same."""
        self._is_closed = True
        if self._saver:
            self._saver.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._is_closed = True
        if self._saver:
            self._saver.close(frees=kind is None)

    def __repr__(self) -> str:
        return f"Checkpointer({self._run.url!r})"

    @cached_property
    def _team(self) -> Team:
        """Made on first use, as the job may set up its process group after this object."""
        return Team(self._run, self._process_group(), "restore")

    def _process_group(self) -> Any:
        group, size = whole_job(self._group), _launcher.rank_and_size()[1]
        if size > 1 and not (_launcher.distributed() or self._single_writer):
            raise CheckpointError(
                f"this job has {size} ranks but no process group; set up torch.distributed first, "
                "or save on one rank with single_writer=True"
            )
        return group

    def _begin(self, step: int, persist: bool, metric: Any, is_sharded: bool = False) -> Draft:
        tag = str(_checks.integer("step", step, 0, _MOST))
        if metric is not None and not hasattr(metric, "__float__"):
            raise TypeError(f"metric must be a number, not {metric!r}")
        metric = (
            None if metric is None else float(metric.item() if hasattr(metric, "item") else metric)
        )
        if self._is_closed:
            raise CheckpointError(f"cannot save to {self._run.url}: it is closed")
        if self._saver is None:
            if self._single_writer:
                insist_on_one_writer(
                    self._group, self._run.url, "with single_writer=True only one may"
                )
            group = None if self._single_writer else self._process_group()
            self._saver = Saver(
                self._run, Team(self._run, group, "save", is_patient=False), self._policy
            )
            close_with(self, self._saver)
        # A loss that has diverged is no reason to lose the save.
        metric = metric if metric is not None and math.isfinite(metric) else None
        return self._saver.begin(
            tag, persist, metric=metric, notes={SHARDED: "dcp"} if is_sharded else {}
        )

    def _find(
        self, team: Team, attempt: Callable[[Save], T], step: int | None
    ) -> tuple[Save, T] | None:
        self._finish_copy(is_collective=team.size > 1)
        tag = None if step is None else str(_checks.integer("step", step, 0, _MOST))
        found = find(self._run, team, attempt, tag)
        if found is None and step is not None:
            raise CheckpointError(
                f"{self._run.url} has no step {step}; its last are {self.list()[-10:]}"
            )
        if found and found[0].is_committed:
            self._restored_durable = int(found[0].tag)
        return found

    def _finish_copy(self, is_collective: bool) -> None:
        """The other ranks need rank 0 for that."""
        if self._saver and (is_collective or self._saver.team.rank == 0):
            self._saver.finish()

    def _plain_file(self, step: int | None) -> Reader | None:
        archive = self._run.single_file("")
        if archive and step is not None:
            raise ValueError(f"{self._run.url} is one file, and has no steps to choose from")
        if archive and re.search(r"/rank-\d+\.pt$", self._run.url):
            first = open_run(f"{self._run.url.rpartition('/')[0]}/{file_name(0)}").single_file("")
            return Reader(archive, self._allow_pickle, first and (lambda: first))
        return archive and Reader(archive, self._allow_pickle)

    def _reader(self, save: Save, rank: int) -> Reader:
        if SHARDED in save.notes:
            raise CheckpointError(
                f"step {save.tag} of {self._run.url} is sharded; read it with forebay.dcp"
            )
        return Reader(
            save.read(file_name(rank)), self._allow_pickle, lambda: save.read(file_name(0))
        )

    def _refuse_per_rank_state(self, save: Save, first: Reader, keys: list[Any]) -> None:
        for rank in save.distinct_ranks():
            if names := [*itertools.islice(differences(first, self._reader(save, rank), keys), 8)]:
                raise CheckpointError(
                    f"cannot restore step {save.tag} of {save.ranks} ranks on {self._team.size}: "
                    f"ranks 0 and {rank} differ in {', '.join(names)}. Pass take_rank_0=True to "
                    "give every rank the values of rank 0; save sharded tensors with forebay.dcp"
                )

    def list(self) -> list[int]:
        """The steps that can be restored, in the order in which they were saved."""
        self._finish_copy(is_collective=False)
        return [*dict.fromkeys(int(save.tag) for save in list_saves(self._run))][::-1]
