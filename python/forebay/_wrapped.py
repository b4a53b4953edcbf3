"""Any map-style Python dataset, in Forebay's order."""

import collections
import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from forebay import _native
from forebay._source import Source
from forebay._stats import Stats


class Wrapped(Source):
    """What `wrap` returns."""

    def __init__(self, dataset: Any, collate: Callable[[list[Any]], Any] | None) -> None:
        if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
            raise TypeError(f"a {type(dataset).__name__} lacks __len__ or __getitem__")
        self.dataset, self.collate, self._length = dataset, collate, len(dataset)

    def __len__(self) -> int:
        return self._length

    def __repr__(self) -> str:
        return f"<Wrapped {type(self.dataset).__name__}: {len(self)} samples>"

    @property
    def classes(self) -> list[str]:
        return list(getattr(self.dataset, "classes", ()))

    @property
    def _fingerprint(self) -> str:
        """Nothing is known of its samples but their number."""
        return f"{len(self):016x}"


def wrap(dataset: Any, collate: Callable[[list[Any]], Any] | None = None) -> Wrapped:
    """Lets a `Loader` take any dataset with `__len__` and `__getitem__`, on its threads.

    `collate` makes a batch of a list of samples. By default tensors, arrays and numbers are
    stacked, within tuples and dicts too.
    """
    return Wrapped(dataset, collate)


class Threads:
    """Loads a wrapped dataset. Each thread makes whole batches."""

    def __init__(
        self,
        wrapped: Wrapped,
        collate: Callable[[list[Any]], Any],
        threads: int,
        prefetch: int | None,
    ) -> None:
        self._dataset, self._collate = wrapped.dataset, wrapped.collate or collate
        self._threads, self._ahead = threads, prefetch or threads + 1
        self._counts: collections.Counter[str] = collections.Counter()
        self._seconds = {"wait": 0.0, "python": 0.0}

    @contextlib.contextmanager
    def start(self, steps: _native.Steps) -> Iterator[Iterator[tuple[Any, int]]]:
        pool, is_over = ThreadPoolExecutor(self._threads, "forebay"), threading.Event()
        submitted = (pool.submit(self._load, steps.batch(it), is_over) for it in range(len(steps)))
        ahead = collections.deque(it for _, it in zip(range(self._ahead), submitted, strict=False))
        try:
            yield self._deliveries(steps, ahead, submitted)
        finally:
            is_over.set()
            pool.shutdown(wait=False, cancel_futures=True)

    def _deliveries(
        self,
        steps: _native.Steps,
        ahead: collections.deque[Future[Any]],
        submitted: Iterator[Future[Any]],
    ) -> Iterator[tuple[Any, int]]:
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
