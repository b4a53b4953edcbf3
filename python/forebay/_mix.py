"""Several datasets as one."""

import functools
from collections.abc import Sequence
from typing import Any

from forebay import _checks, _native
from forebay._dataset import Dataset
from forebay._source import Source, digest

_MOST_DATASETS = 1024
_OF_CLASSES = ("label", "class_name", "target")


class Mix(Source):
    """What `mix` returns. Its length is that of all its datasets together."""

    def __init__(self, datasets: Sequence[Dataset], weights: Sequence[float] | None) -> None:
        if not isinstance(datasets, list | tuple) or not all(
            isinstance(it, Dataset) for it in datasets
        ):
            raise TypeError(f"datasets must be a list of forebay.Dataset, not {datasets!r:.200}")
        _checks.integer("the number of datasets", len(datasets), 1, _MOST_DATASETS)
        self.datasets: list[Dataset] = list(datasets)
        self.weights: list[float] | None = None
        if weights is not None:
            given = _checks.weights("weights", weights, len(datasets))
            self.weights = (given / given.sum()).tolist()
            for dataset, weight in zip(datasets, given, strict=True):
                if weight and not len(dataset):
                    raise ValueError(f"{dataset!r} has a weight, but no samples")

    def __len__(self) -> int:
        return sum(map(len, self.datasets))

    def __repr__(self) -> str:
        return f"<Mix of {len(self.datasets)} datasets: {len(self)} samples>"

    @property
    def classes(self) -> list[str]:
        return self.datasets[0].classes

    @property
    def fields(self) -> list[str]:
        """Those that all datasets have, and "source", the number of a sample's dataset."""
        first, *others = (it.fields for it in self.datasets)
        shared = set(first).intersection(*others) - {"source"}
        return ["source", *(it for it in first if it in shared)]

    @functools.cached_property
    def _fingerprint(self) -> str:
        return digest(" ".join(it._fingerprint for it in self.datasets).encode())

    def _check(self, fields: Sequence[str]) -> None:
        """Raises if a field would not mean the same in all datasets."""

        def meaning(dataset: _native.Dataset, field: str) -> Any:
            if field in _OF_CLASSES:
                return dataset.classes, dataset.has_boxes and field == "target"
            return field in dataset.stored_fields, dataset.window, dataset.array_type

        first, shared = self.datasets[0]._native, self.fields
        for other in (it._native for it in self.datasets[1:]):
            for field in fields:
                if field not in shared:
                    raise ValueError(
                        f"not all datasets have the field {field!r}; choose from {shared}"
                    )
                if meaning(first, field) != meaning(other, field):
                    differ = "type or length"
                    if field in _OF_CLASSES:
                        differ = "classes; open both with one list as classes="
                    raise ValueError(
                        f"cannot mix the field {field!r} of {first.url} and {other.url}: "
                        f"they differ in their {differ}"
                    )


def mix(datasets: Sequence[Dataset], weights: Sequence[float] | None = None) -> Mix:
    """Several datasets as one, for a `Loader`. Without weights, an epoch holds each sample once.

    With weights, every stretch of an epoch holds the datasets in those proportions. Each goes
    through all its samples before it repeats one, whatever the epochs.
    """
    return Mix(datasets, weights)


def datasets_in(source: Source) -> list[Dataset]:
    """A wrapped dataset has none."""
    if isinstance(source, Mix):
        return source.datasets
    return [source] if isinstance(source, Dataset) else []
