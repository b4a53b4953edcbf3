"""Makes the batches of a wrapped dataset, on Python's threads."""

import collections
import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from forebay import _launcher, _native
from forebay._epochs import Deliveries
from forebay._stats import Stats
from forebay._wrapped import Wrapped

if TYPE_CHECKING:
    from forebay._device import Device


class WrappedEngine:
    """Each thread makes whole batches."""

    def __init__(
        self,
        wrapped: Wrapped,
        collate: Callable[[list[Any]], Any],
        device: "Device | None",
        threads: int | None,
        prefetch: int | None,
    ) -> None:
        self._dataset, self._collate = wrapped.dataset, wrapped.collate or collate
        self._device = device
        self._threads = threads or _native.own_cores(_launcher.local_ranks())
        self._ahead = prefetch or self._threads + 1
        self._counts: collections.Counter[str] = collections.Counter()
        self._seconds = {"wait": 0.0, "python": 0.0}

    @contextlib.contextmanager
    def start(self, steps: _native.Steps) -> Iterator[Deliveries]:
        pool, is_over = ThreadPoolExecutor(self._threads, "forebay"), threading.Event()
        submitted = (pool.submit(self._load, steps.batch(it), is_over) for it in range(len(steps)))
        ahead = collections.deque(it for _, it in zip(range(self._ahead), submitted, strict=False))
        try:
            deliveries = self._deliveries(steps, ahead, submitted)
            yield self._device.ahead(deliveries) if self._device else deliveries
        finally:
            is_over.set()
            pool.shutdown(wait=False, cancel_futures=True)

    def _deliveries(
        self,
        steps: _native.Steps,
        ahead: collections.deque[Future[Any]],
        submitted: Iterator[Future[Any]],
    ) -> Deliveries:
        for step in range(len(steps)):
            start = time.perf_counter()
            batch, samples, seconds = ahead.popleft().result()
            self._seconds["wait"] += time.perf_counter() - start
            self._seconds["python"] += seconds
            self._counts.update(samples=samples, batches=1)
            if following := next(submitted, None):
                ahead.append(following)
            yield batch, steps.handed_out(step + 1)

    def _load(self, batch: list[tuple[int, int]], is_over: threading.Event) -> Any:
        start, samples = time.perf_counter(), []
        for number, seed in batch:
            if is_over.is_set():
                return None
            _native.set_sample_seed(seed)
            try:
                samples.append(self._dataset[number])
            except Exception as error:
                error.add_note(f"raised while loading sample {number}")
                raise
        return self._collate(samples), len(samples), time.perf_counter() - start

    def stats(self) -> Stats:
        return Stats(
            samples=self._counts["samples"],
            batches=self._counts["batches"],
            threads=self._threads,
            wait_seconds=self._seconds["wait"],
            python_seconds=self._seconds["python"],
            python_steps={type(self._dataset).__name__: self._seconds["python"]},
        )
