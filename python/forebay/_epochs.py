"""The order, the split and the position, which a loader and a batch sampler share."""

import contextlib
import logging
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self, TypeAlias

from forebay import _checks, _launcher, _native, _state
from forebay._ingest import Shard
from forebay._position import Mark, Position
from forebay._sampling import Sampling, Weights
from forebay._source import Source
from forebay._split import Part, Sharing

Deliveries: TypeAlias = Iterator[tuple[Any, int]]
"""Each batch, and the samples that all ranks together have had with it."""

logger = logging.getLogger("forebay")

MAX_COUNT = 2**31 - 1


class Epochs:
    def __init__(
        self,
        dataset: Source | Shard,
        batch_size: int,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        split: bool | Literal["uneven"] | None = None,
        group: Any = None,
        rank: int | None = None,
        world_size: int | None = None,
        *,
        nodes: Sequence[Hashable] | None = None,
        weights: Weights | None = None,
        repeats: int = 1,
        samples_per_epoch: int | None = None,
        aspect_groups: int | None = None,
    ) -> None:
        self._is_uneven = _checks.one_of("split", split, (None, True, False, "uneven")) == "uneven"
        self._sharing = Sharing(bool(shuffle), split, group, rank, world_size, nodes)
        if isinstance(dataset, Shard):
            self._sharing = Sharing(bool(shuffle), True, None, dataset.rank, None, dataset.nodes)
            dataset = dataset.dataset
        self._dataset = self._accept(dataset)
        self._batch_size = _checks.integer("batch_size", batch_size, 1, MAX_COUNT)
        self._seed = _checks.integer("seed", seed, 0, _checks.MAX_SEED)
        self._drop_last = bool(drop_last)
        self._sampling = Sampling(
            self._dataset, bool(shuffle), weights, repeats, samples_per_epoch, aspect_groups
        )
        self._position = Position()
        self._take(self._sharing.part(may_be_early=True))

    def _accept(self, dataset: Any) -> Source:
        if not isinstance(dataset, Source):
            raise TypeError(
                f"dataset must be a forebay.Dataset or Shard, not a {type(dataset).__name__}; "
                "forebay.wrap takes any other that has a length and items"
            )
        return dataset

    def _take(self, part: Part) -> None:
        self._course = _native.Course(
            self._sampling.native,
            shuffle=self._sharing.shuffle,
            seed=self._seed,
            batch_size=self._batch_size,
            drop_last=self._drop_last,
            rank=part.rank,
            nodes=part.nodes,
            uneven=self._is_uneven,
        )
        self._part, self._job, self._is_compared = part, _launcher.rank_and_size(), False
        self._check_rest(0)

    def _follow_job(self, may_be_early: bool = False) -> None:
        """Trainers often set up the process group only after the loader has been made."""
        job = _launcher.rank_and_size()
        if job != self._job or job[0] is None:
            if (part := self._sharing.part(may_be_early)) != self._part:
                self._take(part)
            self._job = job

    def _check_rest(self, handed_out: int) -> None:
        steps, left_out = self._course.steps(handed_out)
        ranks, rest = len(self._part.nodes), self._sampling.length - handed_out
        size = self._batch_size
        cause = f"{rest} samples do not give {ranks} ranks equal steps at a batch size of {size}"
        if left_out and not self._sharing.shuffle:
            raise ValueError(f'{cause}; pass split="uneven"')
        if left_out and not steps:
            logger.warning("%s, so the epoch ends without them", cause)

    @property
    def dataset(self) -> Source:
        return self._dataset

    @property
    def batch_size(self) -> int:
        return self._batch_size

    @property
    def epoch(self) -> int:
        """The epoch of the latest iteration, or the one that has been set or restored since."""
        return self._position.epoch

    @property
    def sampler(self) -> Self:
        """The loader itself, for code that calls `loader.sampler.set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Makes the next iteration run this epoch: from a position restored in it, or whole."""
        self._position.set_epoch(_checks.integer("epoch", epoch, 0, _state.MAX_EPOCH))

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches handed out so far, as plain values equal on every rank."""
        return _state.write(self._identity(), self._position.now)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next iteration go on from there, with any ranks and any batch size."""
        mark = _state.read(self._identity(), state_dict)
        self._position.restore(mark, is_finished=0 < mark.samples == self._sampling.length)

    def _identity(self) -> dict[str, Any]:
        sampling = self._sampling.description
        if self._sampling.is_grouped:
            self._follow_job(may_be_early=True)
            sampling += f" in steps of {self._batch_size * len(self._part.nodes)}"
        return {
            "seed": self._seed,
            "shuffle": self._sharing.shuffle,
            "sampling": sampling,
            "fingerprint": self._dataset._fingerprint,
            "length": self._sampling.length,
        }

    def __len__(self) -> int:
        """This rank's steps in a whole epoch."""
        self._follow_job(may_be_early=True)
        return self._course.steps(0)[0]

    def _iterate(
        self, start: Callable[[Mark], contextlib.AbstractContextManager[Deliveries]]
    ) -> Iterator[Any]:
        batches = self._batches(start)
        # Starts the work, and ensures that dropping the iterator runs its `finally`.
        next(batches)
        return batches

    def _batches(
        self, start: Callable[[Mark], contextlib.AbstractContextManager[Deliveries]]
    ) -> Iterator[Any]:
        self._follow_job()
        position = self._position
        iteration = position.begin(is_distributed=max(self._job[1], len(self._part.nodes)) > 1)
        try:
            if iteration.start.samples or not self._sharing.shuffle:
                self._check_rest(iteration.start.samples)
            with start(iteration.start) as deliveries:
                yield None
                # As with DataLoader, an epoch that is set before the first batch still counts.
                is_outdated = iteration.is_outdated
                for batch, samples in () if is_outdated else deliveries:
                    position.advance(iteration, samples)
                    if not self._is_compared and iteration.counts:
                        self._compare_with_other_ranks()
                    yield batch
            if is_outdated:
                yield from self._iterate(start)
                return
            position.finish(iteration, self._sampling.length)
            if not self._is_compared:
                self._compare_with_other_ranks()
        finally:
            position.drop(iteration)

    def _compare_with_other_ranks(self) -> None:
        """Not for a peek, which one rank may take alone."""
        self._is_compared = True
        if len(self._part.nodes) > 1 and _launcher.distributed():
            text = "{length} samples ({sampling}) with fingerprint {fingerprint}, and seed {seed}"
            ours = text.format_map(self._identity())
            self._sharing.compare(self._part, self._batch_size, ours)
