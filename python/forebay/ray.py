"""Forebay's datasets behind Ray Train's `get_dataset_shard`."""

from collections.abc import Sequence
from typing import Any

import ray.train

from forebay._ingest import TRAIN, Ingest, Shard, Split, Worker, check_split, is_split
from forebay._source import Source


class DataConfig(ray.train.DataConfig):  # type: ignore[misc]
    """Deals Forebay's datasets to the workers, and leaves Ray Datasets to Ray's own splitter.

    Args:
        split: As for `Ingest`, or an `Ingest` itself. Ray asks for one dataset at a time, so only
            with an `Ingest` does a split function see them all, and a mistyped name get an error.
        options: Those of `ray.train.DataConfig`.
    """

    def __init__(self, split: Split | Ingest = "train", **options: Any) -> None:
        self._ingest = split if isinstance(split, Ingest) else None
        self._split = split.split if isinstance(split, Ingest) else check_split(split)
        self._assigned: dict[tuple[Worker, ...], list[dict[str, Shard]]] = {}
        names = [TRAIN] if callable(self._split) or self._split == TRAIN else self._split
        super().__init__(**{"datasets_to_split": names, **options})

    def configure(
        self,
        datasets: dict[str, Any],
        world_size: int,
        worker_handles: Any,
        worker_node_ids: list[str] | None,
        **kwargs: Any,
    ) -> list[dict[str, Any]]:
        ours = {name: it for name, it in datasets.items() if isinstance(it, Source)}
        others = {name: it for name, it in datasets.items() if name not in ours}
        entries: list[dict[str, Any]] = super().configure(
            others, world_size, worker_handles, worker_node_ids, **kwargs
        )
        if ours:
            nodes: Sequence[str | None] = worker_node_ids or [None] * world_size
            workers = tuple(Worker(rank, node) for rank, node in enumerate(nodes))
            for entry, shards in zip(entries, self._assign(ours, workers), strict=True):
                # A split function may give a worker nothing of a dataset.
                entry.update({name: shards.get(name) for name in ours})
        return entries

    def _assign(
        self, datasets: dict[str, Source], workers: tuple[Worker, ...]
    ) -> list[dict[str, Shard]]:
        if self._ingest is None:
            split = self._split
            names = split if callable(split) else [it for it in datasets if is_split(it, split)]
            return Ingest(datasets, names).assign(workers)
        self._ingest._check_names(datasets, "the trainer has")
        if workers not in self._assigned:
            self._assigned[workers] = self._ingest.assign(workers)
        return self._assigned[workers]
