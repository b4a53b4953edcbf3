"""What one contender is asked to do."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from forebay.bench.workloads import Workload

Batches = Iterable[Any]
"""Images, and their labels or targets."""


@dataclass(frozen=True)
class Case:
    workload: Workload
    source: str
    """A folder or its URL, in the form that the loader reads."""
    form: str
    batch_size: int
    workers: int
    condition: str | None
    """A filter. Peers, which have no SQL, keep the workload's `kept` instead."""
    cache: Path
    """For what is downloaded. It is emptied before each cold epoch."""
    rank: int = 0
    ranks: int = 1

    @property
    def threads(self) -> int:
        """For loaders that have no mode without a worker."""
        return max(1, self.workers)

    @property
    def is_remote(self) -> bool:
        return "://" in self.source


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
