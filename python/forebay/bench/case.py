"""What one contender is asked to do."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from forebay.bench.workloads import Workload

Batches = Iterable[Any]
"""Images, and their labels or targets."""


@dataclass(frozen=True)
class Case:
    workload: Workload
    source: str
    batch_size: int
    decoded: bool
    condition: str | None
    is_cold: bool
    """Whether each epoch opens the dataset anew, within its time."""
    rank: int = 0
    ranks: int = 1


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
