"""Datasets."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from forebay import _checks, _native

if TYPE_CHECKING:
    import pyarrow


Url: TypeAlias = str | os.PathLike[str]
Format: TypeAlias = Literal[
    "folder",
    "csv",
    "tsv",
    "jsonl",
    "parquet",
    "coco",
    "webdataset",
    "cifar10",
    "npy",
    "pack",
    "index",
]


class Dataset:
    """A fixed set of samples in a stable order.

    Args:
        source: A folder, a file, a pattern such as "train-{000..099}.tar" or a list of files, in
            any store.
        format: Overrides the detected format.
        annotations: COCO's JSON or a manifest for the images in `source`, or .npy labels.
        classes: Class names in the order of their labels. Pass the training set's to a
            validation set, so that a class missing there does not shift the labels.
        cache: Whether samples go through the node cache. By default remote ones do; pass True
            for a slow mount such as NFS.
    """

    def __init__(
        self,
        source: Url | Sequence[Url],
        format: Format | None = None,
        annotations: Url | Sequence[Url] | None = None,
        classes: Sequence[str] | None = None,
        *,
        cache: bool | None = None,
    ) -> None:
        if classes is not None:
            is_ordered = not isinstance(classes, str | set | frozenset)
            if not is_ordered or not all(isinstance(name, str) for name in classes):
                raise TypeError(f"classes must be a list of names, not {classes!r:.80}")
            classes = list(classes)
        self._native = _native.Dataset(
            _urls("source", source),
            format,
            _urls("annotations", [] if annotations is None else annotations),
            classes,
            _checks.one_of("cache", cache, (None, True, False)),
        )
        for warning in self._native.warnings:
            warnings.warn(f"{self._native.url}: {warning}", stacklevel=2)

    @classmethod
    def _wrap(cls, native: _native.Dataset) -> Dataset:
        dataset = cls.__new__(cls)
        dataset._native = native
        return dataset

    def __len__(self) -> int:
        return len(self._native)

    def __repr__(self) -> str:
        return f"<Dataset {self._native.url!r}: {len(self)} samples, {len(self.classes)} classes>"

    @property
    def format(self) -> str:
        """How the samples are stored."""
        return self._native.format

    @property
    def fields(self) -> list[str]:
        """All that a batch can hold."""
        return self._native.fields

    @property
    def classes(self) -> list[str]:
        """Class names in the order of their labels; empty if the samples have none."""
        return self._native.classes

    @property
    def index(self) -> pyarrow.Table:
        """One row for each sample: `row`, `key`, `size` and the format's own columns."""
        import pyarrow

        return pyarrow.table(self._native.table())

    def filter(self, condition: str) -> Dataset:
        """The samples whose row of the index meets a SQL condition. No sample is read.

        Rows and labels keep their numbers.
        """
        if not isinstance(condition, str):
            raise TypeError(
                f'the condition must be SQL, such as "label < 10", not {condition!r:.80}'
            )
        kept = self._wrap(self._native.filter(condition))
        if len(self) and not len(kept):
            warnings.warn(f"no sample meets the condition {condition:.200}", stacklevel=2)
        return kept

    def save_index(self, url: Url) -> None:
        """Pins these samples, in these versions, in a Parquet file that opens without a listing."""
        self._native.save_index(os.path.expanduser(url))

    def select(self, rows: Iterable[int] | Any) -> Dataset:
        """The samples with these values in the index's `row` column, in this order.

        Rows and labels keep their numbers, so a second `select` takes the same numbers.
        """
        import numpy as np

        numbers = np.asarray(rows if hasattr(rows, "__array__") else list(rows))
        if numbers.ndim != 1 or (numbers.size and numbers.dtype.kind not in "iu"):
            found = f"{numbers.dtype} of shape {numbers.shape}"
            raise TypeError(f"rows must be a flat list of integers, not {found}")
        return self._wrap(self._native.select(np.ascontiguousarray(numbers, np.int64)))

    def random_split(
        self, lengths: Sequence[int] | Sequence[float], seed: int = 0
    ) -> list[Dataset]:
        """Deals the samples into parts, given their lengths or fractions that add up to 1.

        The same dataset and seed give the same parts in every process.
        """
        total = len(self)
        shares = [_checks.real("lengths", length, 0) for length in lengths]
        if sum(shares) == total and all(share.is_integer() for share in shares):
            counts = [int(share) for share in shares]
        elif math.isclose(sum(shares), 1):
            counts = [math.floor(share * total) for share in shares]
            takers = [part for part, share in enumerate(shares) if share > 0]
            for spare in range(total - sum(counts)):
                counts[takers[spare % len(takers)]] += 1
        else:
            raise ValueError(f"lengths must add up to {total} or to 1, not to {sum(lengths)}")
        seed = _checks.integer("seed", seed, 0, _checks.MAX_SEED)
        return [self._wrap(part) for part in self._native.random_split(counts, seed)]


def _urls(name: str, given: Any) -> list[str]:
    urls = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(url, str | os.PathLike) for url in urls):
        raise TypeError(
            f"{name} must be a path, a URL or a list of them, not a {type(given).__name__}"
        )
    return [os.path.expanduser(url) for url in urls]
