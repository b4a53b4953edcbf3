"""Datasets."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from forebay import _checks, _native

if TYPE_CHECKING:
    import pyarrow


class Dataset:
    """A fixed set of samples in a stable order.

    Args:
        source: A folder with one subfolder of images for each class, or with images alone.
        format: Overrides the detected format.
        classes: Class names in the order of their labels. Pass the training set's to a
            validation set, so that a class missing there does not shift the labels.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        format: Literal["folder"] | None = None,
        *,
        classes: Sequence[str] | None = None,
    ) -> None:
        _checks.one_of("format", format, (None, "folder"))
        if classes is not None:
            is_ordered = not isinstance(classes, str | set | frozenset)
            if not is_ordered or not all(isinstance(name, str) for name in classes):
                raise TypeError(f"classes must be a list of names, not {classes!r:.80}")
            classes = list(classes)
        self._native = _native.Dataset(os.path.expanduser(source), classes)
        for warning in self._native.warnings:
            warnings.warn(f"{self._native.root}: {warning}", stacklevel=2)

    @classmethod
    def _wrap(cls, native: _native.Dataset) -> Dataset:
        dataset = cls.__new__(cls)
        dataset._native = native
        return dataset

    def __len__(self) -> int:
        return len(self._native)

    def __repr__(self) -> str:
        root = str(self._native.root)
        return f"<Dataset {root!r}: {len(self)} samples, {len(self.classes)} classes>"

    @property
    def classes(self) -> list[str]:
        """Class names in the order of their labels; empty if the samples have none."""
        return self._native.classes

    @property
    def index(self) -> pyarrow.Table:
        """One row for each sample: `row`, `key`, `size` and the format's own columns."""
        import pyarrow

        return pyarrow.table(self._native)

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
