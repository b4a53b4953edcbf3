"""Types, normalisation and erasing, which all happen in the one write to the batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from forebay import _checks, _native
from forebay._output import dtype_name
from forebay.transforms import _arguments
from forebay.transforms._base import Leaf


@dataclass
class ToDtype(Leaf):
    """Converts to uint8, float32, float16 or bfloat16, given as a name or a torch or NumPy type.

    With `scale`, 0..255 in uint8 corresponds to 0..1 in floats.
    """

    dtype: Any
    scale: bool = False

    def _compile(self) -> _native.Transform:
        return _native.Transform.to_dtype(dtype_name(self.dtype), bool(self.scale))


@dataclass
class Normalize(Leaf):
    """Subtracts `mean` and divides by `std`. A uint8 image first becomes float32 in 0..1."""

    mean: float | Sequence[float]
    std: float | Sequence[float]
    inplace: bool = False

    def _compile(self) -> _native.Transform:
        std = _arguments.channels("std", self.std)
        if 0 in std:
            raise ValueError(f"std must not be zero, but is {self.std!r}")
        return _native.Transform.normalize(_arguments.channels("mean", self.mean), std)


@dataclass
class RandomErasing(Leaf):
    """With probability `p`, fills a random rectangle with `value`, or normal noise for "random"."""

    p: float = 0.5
    scale: Sequence[float] = (0.02, 0.33)
    ratio: Sequence[float] = (0.3, 3.3)
    value: float | Sequence[float] | Literal["random"] = 0.0
    inplace: bool = False

    def _compile(self) -> _native.Transform:
        is_noise = isinstance(self.value, str) and _checks.one_of("value", self.value, ["random"])
        return _native.Transform.random_erasing(
            _arguments.probability(self.p),
            _arguments.span("scale", self.scale, 0, 1),
            _arguments.ratio(self.ratio),
            None if is_noise else _arguments.channels("value", self.value),
        )
