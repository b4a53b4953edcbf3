"""Any map-style Python dataset, in Forebay's order."""

from collections.abc import Callable
from typing import Any

from forebay._source import Source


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
