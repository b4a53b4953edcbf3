"""Datasets."""

from __future__ import annotations

import functools
import math
import os
import warnings
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from forebay import _checks, _native
from forebay._source import Source

if TYPE_CHECKING:
    import pyarrow


_NativeDataset: TypeAlias = _native.Dataset
_Choice: TypeAlias = tuple[Any, ...]
"""A method of the native dataset, its arguments, and perhaps which of its results."""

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


class Dataset(Source):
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
        self._open(source, format, annotations, classes, cache)

    def _open(
        self,
        source: Url | Sequence[Url],
        format: str | None,
        annotations: Url | Sequence[Url] | None,
        classes: Sequence[str] | None,
        cache: bool | None,
        cut: str | None = None,
    ) -> None:
        self._source = (
            _urls("source", source),
            format,
            _urls("annotations", [] if annotations is None else annotations),
            classes,
            _checks.one_of("cache", cache, (None, True, False)),
            cut,
        )
        self._choices: tuple[_Choice, ...] = ()
        self._native = _native.Dataset(*self._source)
        for warning in self._native.warnings:
            warnings.warn(f"{self._native.url}: {warning}", stacklevel=3)

    def _chosen(self, native: _NativeDataset, *choice: Any) -> Dataset:
        dataset = Dataset.__new__(Dataset)
        dataset._source, dataset._choices = self._source, (*self._choices, choice)
        dataset._native = native
        return dataset

    def __getstate__(self) -> dict[str, Any]:
        """How to open it again. That waits until it is used, as it may only be passing through."""
        return {key: getattr(self, key) for key in ("_source", "_choices", "_fingerprint")}

    @functools.cached_property
    def _native(self) -> _NativeDataset:
        native = _native.Dataset(*self._source)
        for method, arguments, *part in self._choices:
            result = getattr(native, method)(*arguments)
            native = result[part[0]] if part else result
        if (found := native.fingerprint()) != self._fingerprint:
            raise _native.DatasetError(
                f"{native.url} has changed since it was sent to this process: its fingerprint was "
                f"{self._fingerprint} and is now {found}; pin it with save_index"
            )
        return native

    @functools.cached_property
    def _fingerprint(self) -> str:
        return self._native.fingerprint()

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
        kept = self._chosen(self._native.filter(condition), "filter", (condition,))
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
        # A copy, in the narrowest type, is kept for pickling.
        is_narrow = not numbers.size or 0 <= numbers.min() <= numbers.max() < 2**32
        numbers = numbers.astype(np.uint32 if is_narrow else np.int64)
        return self._chosen(self._native.select(numbers), "select", (numbers,))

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
        parts = enumerate(self._native.random_split(counts, seed))
        return [self._chosen(part, "random_split", (counts, seed), at) for at, part in parts]


def _urls(name: str, given: Any) -> list[str]:
    urls = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(url, str | os.PathLike) for url in urls):
        raise TypeError(
            f"{name} must be a path, a URL or a list of them, not a {type(given).__name__}"
        )
    texts = map(os.path.expanduser, urls)
    return [
        text if "://" in text else os.path.join(os.getcwd(), text) if text else text
        for text in texts
    ]
