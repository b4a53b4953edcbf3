"""Runs one contender in a process for each rank, an epoch at a time."""

import multiprocessing
import time
from collections import Counter
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Self

from forebay.bench.case import Batches, Case
from forebay.bench.peers import OPENERS


class Contender:
    def __init__(self, name: str, case: Case, labels: Counter[int]) -> None:
        self._name = name
        self._labels = labels
        self._ranks = []
        context = multiprocessing.get_context("spawn")
        for rank in range(case.ranks):
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(name, replace(case, rank=rank), theirs))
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


def _serve(name: str, case: Case, connection: Connection) -> None:
    kept = None if case.is_cold else OPENERS[name](case)
    while True:
        try:
            epochs = connection.recv()
        except EOFError:
            getattr(kept, "close", lambda: None)()
            return
        start = time.perf_counter()
        batches = OPENERS[name](case) if kept is None else kept
        seen = [_epoch(batches, case.workload.side) for _ in range(epochs)]
        seconds = time.perf_counter() - start
        del batches
        connection.send((seconds, list(map(Counter, seen))))


def _epoch(batches: Batches, side: int) -> list[int]:
    """The labels, or the image ids of targets."""
    seen: list[int] = []
    for images, labels in batches:  # noqa: B007
        seen += [it["image_id"] for it in labels] if type(labels) is list else labels.tolist()
    if images.shape != (len(labels), 3, side, side) or str(images.dtype) != "torch.float32":
        raise ValueError(f"the last batch is {images.dtype} of shape {images.shape}")
    return seen
