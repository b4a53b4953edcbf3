"""Times contenders in turn over whole epochs, each in a fresh process for each of its ranks."""

import contextlib
import functools
import math
import statistics
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from typing import Any, Self

from forebay.bench.case import Batches
from forebay.bench.host import CannotRunError, Child, Host, receive
from forebay.bench.machine import cpu_seconds, private_bytes
from forebay.bench.node import Node

Consumer = Callable[[Batches], list[int]]
"""Goes through an epoch, and returns a label for each sample."""

_FAR_BEHIND = 0.5
_WARM_AFTER_SECONDS = 10
_MEMORY_INTERVAL = 0.25
_OPENING_SECONDS = 90


@dataclass(frozen=True)
class Rank:
    open: Callable[[], Batches]
    prepare: Callable[[], Consumer]
    """Runs first, outside of all times."""


@dataclass(frozen=True)
class Timing:
    repeats: int
    turn_seconds: float
    """A turn has as many epochs as it takes to last this long."""
    epoch_limit: float

    @classmethod
    def of(cls, arguments: Namespace) -> Self:
        return cls(arguments.repeats, arguments.turn_seconds, arguments.epoch_limit)


@dataclass
class Contender:
    host: Host
    ranks: Sequence[Rank]
    labels: Counter[int]
    is_peer: bool
    is_cold: bool = False
    """Whether each epoch has an empty cache, and opens the data within its time."""
    _children: list[Child] = field(default_factory=list)
    _turns: list[dict[str, float]] = field(default_factory=list)
    _epochs: int = 1
    _why_not: str | None = None

    def rate(self) -> float:
        rates = [it["samples_per_second"] for it in self._timed()]
        return statistics.median(rates) if rates and not self._why_not else 0.0

    def sure_rate(self) -> float:
        """None yet from a short first epoch, much of which may have been made while opening."""
        is_long = self.labels.total() > _WARM_AFTER_SECONDS * self.rate()
        return self.rate() if len(self._turns) > 1 or is_long else 0.0

    def is_settled(self, best: float) -> bool:
        """Whether it is too far behind the `best` peer for more turns to matter."""
        return self.is_peer and 0 < self.sure_rate() < _FAR_BEHIND * best

    def _timed(self) -> list[dict[str, float]]:
        return self._turns[1:] or self._turns

    def result(self) -> dict[str, Any]:
        if self._why_not:
            return {"why_not": self._why_not}
        first, timed = self._turns[0], self._timed()
        medians = {key: statistics.median(it[key] for it in timed) for key in first}
        return {
            "samples": self.labels.total(),
            **medians,
            **{key: first[key] for key in ("first_batch_seconds", "peak_megabytes")},
            "runs": [it["samples_per_second"] for it in timed],
        }

    def take_turn(self, here: Node, timing: Timing) -> None:
        if self._why_not or (self._turns and not self._children):
            return
        try:
            if not self._turns:
                self._start()
            self._turns.append(self._turn(here, timing))
        except TimeoutError:
            self._why_not = f"an epoch took more than {timing.epoch_limit:g} s"
        except CannotRunError as error:
            self._why_not = str(error)
        if self._why_not:
            self.end()

    def end(self) -> None:
        while self._children:
            self._children.pop().end()

    def _start(self) -> None:
        for rank in self.ranks:
            self._children.append(self.host.start(functools.partial(_serve, rank, self.is_cold)))
        self._answers(_OPENING_SECONDS, lambda: None)

    def _total(self, measure: Callable[[Any], float]) -> float:
        return sum(measure(it) for child in self._children for it in child.family())

    def _answers(self, seconds: float, meanwhile: Callable[[], None]) -> list[Any]:
        deadline, answers = time.monotonic() + seconds, []
        waiting = [child.connection for child in self._children]
        while waiting:
            if time.monotonic() > deadline:
                raise TimeoutError
            ready = wait(waiting, _MEMORY_INTERVAL)
            meanwhile()
            answers += [receive(it) for it in waiting if it in ready]
            waiting = [it for it in waiting if it not in ready]
        return answers

    def _turn(self, here: Node, timing: Timing) -> dict[str, float]:
        if self.is_cold:
            here.empty_cache()
        is_first, epochs = not self._turns, self._epochs
        # Reading it takes time, so only the turn that warms up does.
        memory = [self._total(private_bytes) if is_first else 0]
        cpu, fetched = self._total(cpu_seconds), here.bytes_served
        for child in self._children:
            child.connection.send(epochs)
        answers = self._answers(
            epochs * timing.epoch_limit + is_first * _OPENING_SECONDS,
            lambda: memory.append(self._total(private_bytes) if is_first else 0),
        )
        cpu, fetched = self._total(cpu_seconds) - cpu, here.bytes_served - fetched
        first_batch, seconds, seen = zip(*answers, strict=True)
        for parts in zip(*seen, strict=True):
            _check(sum(parts, Counter[int]()), self.labels)
        each = max(seconds) / epochs
        if not self.is_cold:
            each = max(each - is_first * min(first_batch), 1e-5)
            self._epochs = math.ceil(timing.turn_seconds / max(each, 1e-3))
        return {
            "samples_per_second": self.labels.total() / each,
            "first_batch_seconds": max(first_batch),
            "cpu_seconds": cpu / epochs,
            "peak_megabytes": (max(memory) - memory[0]) / 1e6,
            "bytes_fetched": fetched / epochs,
        }


def compare(contenders: Sequence[Contender], here: Node, timing: Timing) -> list[dict[str, Any]]:
    """Each takes a turn to warm up, and then the timed ones."""
    peers = [it for it in contenders if it.is_peer]
    with contextlib.ExitStack() as stack:
        for contender in contenders:
            stack.callback(contender.end)
        for _ in range(1 + timing.repeats):
            for contender in contenders:
                best = max((it.sure_rate() for it in peers), default=0)
                if contender.is_settled(best):
                    contender.end()
                else:
                    contender.take_turn(here, timing)
    return [it.result() for it in contenders]


def _check(seen: Counter[int], expected: Counter[int]) -> None:
    if seen != expected:
        raise CannotRunError(
            f"it delivered {seen.total()} samples for {expected.total()}: "
            f"{(expected - seen).total()} missing and {(seen - expected).total()} too many"
        )


def _noting_first(batches: Batches, times: list[float]) -> Iterator[Any]:
    for batch in batches:
        if not times:
            times.append(time.perf_counter())
        yield batch


def _serve(rank: Rank, is_cold: bool, connection: Connection) -> None:
    consume, batches = rank.prepare(), None
    connection.send(None)
    while True:
        epochs = connection.recv()
        if is_cold:
            batches = None
        start, firsts = time.perf_counter(), list[float]()
        batches = rank.open() if batches is None else batches
        seen = [consume(_noting_first(batches, firsts)) for _ in range(epochs)]
        end = time.perf_counter()
        connection.send((min([*firsts, end]) - start, end - start, list(map(Counter, seen))))
