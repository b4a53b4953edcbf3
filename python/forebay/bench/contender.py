"""Runs one contender in a process of its own, an epoch at a time."""

import multiprocessing
import time
from collections import Counter
from multiprocessing.connection import Connection
from typing import Self

from forebay.bench.case import Batches, Case
from forebay.bench.peers import OPENERS


class Contender:
    def __init__(self, name: str, case: Case, labels: Counter[int]) -> None:
        self._name = name
        self._labels = labels
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(name, case, theirs))
        self._process.start()
        theirs.close()

    def run(self, epochs: int) -> float:
        """Samples per second over whole epochs, which must each deliver the right labels."""
        try:
            self._connection.send(epochs)
            seconds, seen = self._connection.recv()
        except (EOFError, ConnectionError):
            raise ChildProcessError(f"{self._name} failed; its own message is above") from None
        for labels in seen:
            if labels != self._labels:
                raise ChildProcessError(f"{self._name} delivered {labels}, not {self._labels}")
        return float(epochs * self._labels.total() / seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()
        self._process.join(timeout=10)
        self._process.kill()


def _serve(name: str, case: Case, connection: Connection) -> None:
    kept = None if case.is_cold else OPENERS[name](case)
    while True:
        try:
            epochs = connection.recv()
        except EOFError:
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
