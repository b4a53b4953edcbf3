"""What a loader can be given."""

import hashlib
from abc import ABC, abstractmethod


class Source(ABC):
    """Samples in a stable order: a dataset, a mix, or a wrapped Python dataset."""

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def classes(self) -> list[str]:
        """Class names in the order of their labels; empty if the samples have none."""

    @property
    @abstractmethod
    def _fingerprint(self) -> str:
        """Tells these samples from others, wherever they lie."""


def digest(content: bytes) -> str:
    """As long as a fingerprint. States hold it, so it must never change."""
    return hashlib.sha256(content).hexdigest()[:16]
