"""What a loader can be given."""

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
