from collections.abc import Sequence
from typing import Any, Self, final

import numpy as np
from numpy.typing import NDArray

__all__ = [
    "VERSION",
    "Dataset",
    "DatasetError",
    "Epoch",
    "ForebayError",
    "Loader",
    "SampleError",
    "Split",
    "StoreError",
    "Table",
    "Transform",
    "affine",
    "forget_callbacks",
    "run_command",
    "sample_seed",
    "stop_callbacks",
]

VERSION: str

class ForebayError(Exception): ...
class DatasetError(ForebayError): ...
class SampleError(ForebayError): ...
class StoreError(ForebayError): ...

def affine(steps: Sequence[Transform]) -> tuple[list[tuple[float, float]], str]: ...
def forget_callbacks() -> None: ...
def run_command(arguments: Sequence[str], python: str) -> int: ...
def sample_seed() -> int | None: ...
def stop_callbacks() -> None: ...

@final
class Dataset:
    def __new__(
        cls,
        sources: Sequence[str],
        format: str | None,
        annotations: Sequence[str],
        classes: Sequence[str] | None,
        cache: bool | None,
    ) -> Self: ...
    def __len__(self) -> int: ...
    @property
    def url(self) -> str: ...
    @property
    def format(self) -> str: ...
    @property
    def classes(self) -> list[str]: ...
    @property
    def warnings(self) -> list[str]: ...
    @property
    def fields(self) -> list[str]: ...
    @property
    def natural_fields(self) -> list[str]: ...
    @property
    def has_boxes(self) -> bool: ...
    @property
    def array_type(self) -> tuple[str, list[int]] | None: ...
    def fingerprint(self) -> str: ...
    def has_gaps(self, column: str) -> bool: ...
    def table(self) -> Table: ...
    def filter(self, condition: str) -> Dataset: ...
    def save_index(self, url: str) -> None: ...
    def select(self, rows: NDArray[np.integer]) -> Dataset: ...
    def random_split(self, lengths: Sequence[int], seed: int) -> list[Dataset]: ...

@final
class Split:
    def __new__(cls, rank: int, nodes: Sequence[int], uneven: bool) -> Self: ...
    def first_and_last(self, len: int, batch_size: int) -> list[list[int]]: ...

@final
class Table:
    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...

@final
class Transform:
    @staticmethod
    def resize(to: tuple[int, int], interpolation: str, antialias: bool) -> Transform: ...
    @staticmethod
    def resize_within(
        shorter: int | None, longer: int | None, interpolation: str, antialias: bool
    ) -> Transform: ...
    @staticmethod
    def center_crop(to: tuple[int, int]) -> Transform: ...
    @staticmethod
    def random_crop(
        to: tuple[int, int],
        sides: Sequence[int],
        pad_if_needed: bool,
        fill: Sequence[float],
        padding_mode: str,
    ) -> Transform: ...
    @staticmethod
    def random_resized_crop(
        to: tuple[int, int],
        scale: tuple[float, float],
        ratio: tuple[float, float],
        interpolation: str,
        antialias: bool,
    ) -> Transform: ...
    @staticmethod
    def box_safe_crop(
        to: tuple[int, int], erosion: float, interpolation: str, antialias: bool
    ) -> Transform: ...
    @staticmethod
    def sanitize_boxes(side: float, area: float, visibility: float) -> Transform: ...
    @staticmethod
    def random_horizontal_flip(probability: float) -> Transform: ...
    @staticmethod
    def random_vertical_flip(probability: float) -> Transform: ...
    @staticmethod
    def to_dtype(name: str, scale: bool) -> Transform: ...
    @staticmethod
    def normalize(mean: Sequence[float], std: Sequence[float]) -> Transform: ...
    @staticmethod
    def random_erasing(
        probability: float,
        scale: tuple[float, float],
        ratio: tuple[float, float],
        value: Sequence[float] | None,
    ) -> Transform: ...

@final
class Loader:
    def __new__(
        cls,
        dataset: Dataset,
        steps: Sequence[object],
        fields: Sequence[str],
        *,
        batch_size: int,
        shuffle: bool,
        seed: int,
        drop_last: bool,
        threads: int | None,
        prefetch: int | None,
        skip_bad_samples: bool,
        fast_decode: bool,
        decoded_cache: bool | None,
        apply_exif: bool,
        channels_last: bool,
        local_ranks: int,
        masks: bool,
        crowds: bool,
        split: Split,
    ) -> Self: ...
    @property
    def field_kinds(self) -> list[str]: ...
    def steps(self, handed_out: int) -> tuple[int, int, int]: ...
    def start(self, epoch: int, handed_out: int) -> Epoch: ...
    def stats(self) -> dict[str, Any]: ...

@final
class Epoch:
    def next(self) -> tuple[list[Any], int, list[tuple[int, str]], int] | None: ...
    def close(self) -> None: ...
