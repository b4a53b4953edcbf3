"""Deals named datasets to workers, for any framework."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from forebay import _checks, _split
from forebay._source import Source

TRAIN = "train"


@dataclass(frozen=True)
class Worker:
    """One process of a job. Workers with equal nodes share a node cache."""

    rank: int
    node: Hashable = None


@dataclass(frozen=True)
class Shard:
    """What one worker loads of a dataset: all of it, or its part of each step. Give it to a Loader.

    It pickles as the dataset's URL and selection, and is opened when it is first used.
    """

    dataset: Source
    rank: int = 0
    nodes: tuple[int, ...] = (0,)

    @property
    def world_size(self) -> int:
        """The workers that share the dataset; 1 if this one has it whole."""
        return len(self.nodes)

    @property
    def classes(self) -> list[str]:
        return self.dataset.classes

    def __repr__(self) -> str:
        return f"<Shard {self.rank} of {self.world_size} of {self.dataset!r}>"


Splitter: TypeAlias = Callable[
    [dict[str, Source], list[Worker]], Sequence[Mapping[str, "Shard | Source"]]
]
Split: TypeAlias = Literal["train", "all"] | Sequence[str] | Splitter


class Ingest:
    """Named datasets, and how they are dealt to workers.

    Args:
        datasets: Datasets by name. A single one is called "train".
        split: Which are split, while every worker gets the others whole: "train", "all" or a list
            of names. Or a function of the datasets and the workers, which returns a dict of shards
            or datasets for each worker.
    """

    def __init__(
        self, datasets: Mapping[str, Source] | Source | None = None, split: Split = "train"
    ) -> None:
        named = {} if datasets is None else datasets
        if isinstance(named, Source):
            named = {TRAIN: named}
        if not isinstance(named, Mapping) or not all(
            isinstance(it, Source) for it in named.values()
        ):
            raise TypeError(
                f"datasets must be a forebay.Dataset or a dict of them, not {datasets!r:.200}"
            )
        self.datasets = dict(named)
        self.split = check_split(split)
        if isinstance(self.split, list):
            self._check_names(self.split, "split names")

    def _check_names(self, names: Any, who: str) -> None:
        for name in names:
            if name not in self.datasets:
                raise ValueError(f"{who} {name!r}, but the datasets are {list(self.datasets)}")

    def assign(self, workers: Sequence[Worker] | int) -> list[dict[str, Shard]]:
        """One dict of shards for each worker, in the order given. A number stands for that many."""
        workers = _check_workers(workers)
        if callable(self.split):
            return self._checked(self.split(dict(self.datasets), list(workers)), len(workers))
        by_rank = sorted(workers, key=lambda worker: worker.rank)
        places = {worker.rank: place for place, worker in enumerate(by_rank)}
        nodes = _split.numbered([worker.node for worker in by_rank])
        return [
            {
                name: Shard(it, places[worker.rank], nodes)
                if is_split(name, self.split)
                else Shard(it)
                for name, it in self.datasets.items()
            }
            for worker in workers
        ]

    def _checked(self, entries: Any, count: int) -> list[dict[str, Shard]]:
        if not isinstance(entries, list | tuple):
            raise TypeError(f"the split function must return a list of dicts, not {entries!r:.200}")
        if len(entries) != count:
            raise ValueError(
                f"the split function returned {len(entries)} entries for {count} workers"
            )
        for entry in entries:
            if not isinstance(entry, Mapping) or not all(
                isinstance(it, Shard | Source) for it in entry.values()
            ):
                raise TypeError(
                    f"the split function must give each worker a dict of shards or datasets, "
                    f"not {entry!r:.200}"
                )
            self._check_names(entry, "the split function returned")
        return [
            {name: it if isinstance(it, Shard) else Shard(it) for name, it in entry.items()}
            for entry in entries
        ]


def check_split(split: Split) -> Split:
    if callable(split) or split in (TRAIN, "all"):
        return split
    if not isinstance(split, str | list | tuple | set):
        raise TypeError(
            f'split must be "train", "all", a list of names or a function, not {split!r}'
        )
    return [split] if isinstance(split, str) else list(split)


def is_split(name: str, split: str | Sequence[str]) -> bool:
    return split in ("all", name) if isinstance(split, str) else name in split


def _check_workers(workers: Sequence[Worker] | int) -> list[Worker]:
    if isinstance(workers, int):
        return list(map(Worker, range(_checks.integer("workers", workers, 1, _split.MAX_RANKS))))
    workers = list(workers)
    if not workers or not all(isinstance(worker, Worker) for worker in workers):
        raise TypeError(
            f"workers must be a number or a list of forebay.Worker, not {workers!r:.200}"
        )
    if len({worker.rank for worker in workers}) < len(workers):
        raise ValueError(f"two workers have the same rank: {workers!r:.200}")
    return workers
