"""Where a loader stands, and where its next iteration starts."""

import math
from dataclasses import dataclass
from typing import NamedTuple


class Mark(NamedTuple):
    epoch: int
    samples: int
    """Handed out in that epoch, by all ranks together."""


@dataclass
class Iteration:
    start: Mark
    peek: int
    """Dropped after at most this many batches, it moves nothing."""
    before: tuple[Mark, Mark | None]
    displaced: "tuple[Iteration, Mark, Mark | None] | None"
    """The iteration that was open when it began, and the position that this had reached."""
    batches: float = 0
    is_dropped: bool = False
    is_outdated: bool = False
    """Whether another start has been chosen since it began."""

    @property
    def counts(self) -> bool:
        return self.batches > self.peek


class Position:
    def __init__(self) -> None:
        self.now = Mark(0, 0)
        # None stands for the epoch after the current one.
        self._next: Mark | None = self.now
        # Kept until an iteration has got under way, since trainers set the epoch and peek at will.
        self._restored: Mark | None = None
        self._latest: Iteration | None = None

    @property
    def epoch(self) -> int:
        return (self._next or self.now).epoch

    def restore(self, mark: Mark, is_finished: bool) -> None:
        self.now = self._restored = mark
        self._next = Mark(mark.epoch + 1, 0) if is_finished else mark
        self._outdate()

    def set_epoch(self, epoch: int) -> None:
        restored = self._restored
        self.now = self._next = restored if restored and restored.epoch == epoch else Mark(epoch, 0)
        # Lightning sets the epoch after it has made the iterator.
        if self._latest and self._latest.start.epoch == epoch:
            self._latest.before, self._latest.displaced = (self.now, self._next), None
        else:
            self._outdate()

    def _outdate(self) -> None:
        if self._latest:
            self._latest.is_outdated, self._latest = True, None

    def begin(self, is_distributed: bool) -> Iteration:
        running = (self._latest, self.now, self._next) if self._latest else None
        if self._latest and (is_distributed or self._restored) and not self._latest.counts:
            self.now, self._next = self._latest.before
        start = self._next or Mark(self.now.epoch + 1, 0)
        self._latest = Iteration(start, int(is_distributed), (self.now, self._next), running)
        self.now, self._next = start, None
        return self._latest

    def advance(self, iteration: Iteration, samples: int, batches: float = 1) -> None:
        latest = self._latest
        if latest and latest.displaced and latest.displaced[0] is iteration and not latest.counts:
            self._undo(latest)
        if iteration is self._latest:
            if not iteration.batches and self._next == iteration.start:
                self._next = None
            self.now = Mark(iteration.start.epoch, samples)
        iteration.batches += batches
        if iteration is self._latest and iteration.counts:
            self._restored = iteration.displaced = None

    def finish(self, iteration: Iteration, samples: int) -> None:
        self.advance(iteration, samples, math.inf)

    def drop(self, iteration: Iteration) -> None:
        iteration.is_dropped = True
        if iteration is self._latest:
            if iteration.counts:
                self._latest = None
            else:
                self._undo(iteration)

    def _undo(self, peek: Iteration) -> None:
        """A peek from inside a running loop hands the position back to that loop."""
        if peek.displaced and not peek.displaced[0].is_dropped:
            self._latest, self.now, self._next = peek.displaced
        else:
            self._latest, (self.now, self._next) = None, peek.before
