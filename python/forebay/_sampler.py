"""Forebay's order for torch's DataLoader."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from forebay import _native
from forebay._epochs import Deliveries, Epochs
from forebay._position import Mark
from forebay._source import Source
from forebay._wrapped import wrap


class BatchSampler(Epochs):
    """A `batch_sampler` for DataLoader with the order, split and resume of a `Loader`.

    It takes any dataset with a length, and a Loader's arguments on these matters. DataLoader asks
    for batches early, so loop over `sampler.follow(dataloader)` to keep the position right.
    """

    _followed: _native.Steps | None = None
    _is_ahead = False

    def _accept(self, dataset: Any) -> Source:
        return dataset if isinstance(dataset, Source) else wrap(dataset)

    def follow(self, dataloader: Iterable[Any]) -> Iterator[Any]:
        """One epoch of a DataLoader that has this sampler. The position counts what this yields."""
        if getattr(dataloader, "batch_sampler", self) is not self:
            raise ValueError("the DataLoader must have this sampler as its batch_sampler")
        if not getattr(dataloader, "in_order", True):
            raise ValueError("a position needs a DataLoader with in_order=True")

        @contextlib.contextmanager
        def start(mark: Mark) -> Iterator[Deliveries]:
            steps = self._followed = self._course.rest(*mark)
            self._is_ahead = False
            try:
                yield _deliveries(steps, dataloader)
            finally:
                if self._followed is steps:
                    self._followed = None

        return self._iterate(start)

    def __iter__(self) -> Iterator[list[int]]:
        # A generator, as DataLoader makes iterators that it never uses.
        if self._followed is not None:
            yield from _batches(self._followed)
            return

        def start(mark: Mark) -> contextlib.nullcontext[Deliveries]:
            steps = self._course.rest(*mark)
            return contextlib.nullcontext(_deliveries(steps, _batches(steps)))

        self._is_ahead = True
        yield from self._iterate(start)

    def load_state_dict(self, state_dict: Any) -> None:
        super().load_state_dict(state_dict)
        self._is_ahead = False

    def state_dict(self) -> dict[str, Any]:
        if self._is_ahead:
            raise RuntimeError(
                "the sampler cannot tell how far DataLoader has read ahead, so a resume would skip "
                "samples; loop over sampler.follow(dataloader)"
            )
        return super().state_dict()


def _batches(steps: _native.Steps) -> Iterator[list[int]]:
    return ([sample for sample, _ in steps.batch(it)] for it in range(len(steps)))


def _deliveries(steps: _native.Steps, batches: Iterable[Any]) -> Deliveries:
    for taken, batch in enumerate(batches, 1):
        yield batch, steps.handed_out(taken)
