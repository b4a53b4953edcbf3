"""Runs one contender in a process for each rank, an epoch at a time."""

import multiprocessing
import time
from collections import Counter
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Self

from forebay.bench.case import Batches

Opener = Callable[[], Batches]
Tally = Callable[[Batches], list[int]]
"""Goes through an epoch, and returns a label for each sample."""


class Contender:
    def __init__(
        self,
        name: str,
        ranks: Sequence[Opener],
        tally: Tally,
        labels: Counter[int],
        is_cold: bool = False,
    ) -> None:
        """A cold one opens its data anew for each epoch, within its time."""
        self._name = name
        self._labels = labels
        self._ranks = []
        context = multiprocessing.get_context("spawn")
        for opener in ranks:
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(opener, tally, is_cold, theirs))
            process.start()
            theirs.close()
            self._ranks.append((process, ours))

    def run(self, epochs: int) -> float:
        """Samples per second over whole epochs, which must each deliver the right labels."""
        try:
            for _, connection in self._ranks:
                connection.send(epochs)
            seconds, seen = zip(*(connection.recv() for _, connection in self._ranks), strict=True)
        except (EOFError, ConnectionError):
            raise ChildProcessError(f"{self._name} failed; its own message is above") from None
        for parts in zip(*seen, strict=True):
            if (labels := sum(parts, Counter[int]())) != self._labels:
                raise ChildProcessError(f"{self._name} delivered {labels}, not {self._labels}")
        return float(epochs * self._labels.total() / max(seconds))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process, connection in self._ranks:
            connection.close()
            process.join(timeout=60)
            process.kill()


def _serve(opener: Opener, tally: Tally, is_cold: bool, connection: Connection) -> None:
    kept = None if is_cold else opener()
    while True:
        try:
            epochs = connection.recv()
        except EOFError:
            getattr(kept, "close", lambda: None)()
            return
        start = time.perf_counter()
        batches = opener() if kept is None else kept
        seen = [tally(batches) for _ in range(epochs)]
        seconds = time.perf_counter() - start
        del batches
        connection.send((seconds, list(map(Counter, seen))))
