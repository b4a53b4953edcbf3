"""Crops, resizes and flips."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from forebay import _checks, _native
from forebay.transforms import _arguments
from forebay.transforms._base import Leaf

PaddingMode: TypeAlias = Literal["constant", "edge", "reflect", "symmetric"]


@dataclass
class Resize(Leaf):
    """Resizes to `size`, or makes the shorter side `size` and the longer at most `max_size`."""

    size: int | Sequence[int] | None
    interpolation: Any = "bilinear"
    max_size: int | None = None
    antialias: bool | None = True

    def _compile(self) -> _native.Transform:
        sides = [] if self.size is None else _arguments.sides(self.size)
        how = _arguments.interpolation(self.interpolation, self.antialias)
        if len(sides) == 2:
            if self.max_size is not None:
                raise ValueError("max_size needs a single number for size, the shorter side")
            return _native.Transform.resize((sides[0], sides[1]), *how)
        shorter, longer = (sides[0] if sides else None), self.max_size
        if longer is not None or shorter is None:
            longer = _checks.integer("max_size", longer, (shorter or 0) + 1, _arguments.MAX_SIDE)
        return _native.Transform.resize_within(shorter, longer, *how)


@dataclass
class CenterCrop(Leaf):
    """Takes the middle of the image, padded with zeros if it is too small."""

    size: int | Sequence[int]

    def _compile(self) -> _native.Transform:
        return _native.Transform.center_crop(_arguments.size(self.size))


@dataclass
class RandomCrop(Leaf):
    """Pads the image, then takes `size` at a random place.

    `padding` is one width, (left and right, top and bottom), or (left, top, right, bottom).
    """

    size: int | Sequence[int]
    padding: int | Sequence[int] | None = None
    pad_if_needed: bool = False
    fill: float | Sequence[float] = 0
    padding_mode: PaddingMode = "constant"

    def _compile(self) -> _native.Transform:
        return _native.Transform.random_crop(
            _arguments.size(self.size),
            _arguments.padding(0 if self.padding is None else self.padding),
            bool(self.pad_if_needed),
            _arguments.channels("fill", self.fill),
            self.padding_mode,
        )


@dataclass
class RandomResizedCrop(Leaf):
    """Takes a random share of the area at a random aspect ratio, and resizes it to `size`."""

    size: int | Sequence[int]
    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    interpolation: Any = "bilinear"
    antialias: bool | None = True

    def _compile(self) -> _native.Transform:
        return _native.Transform.random_resized_crop(
            _arguments.size(self.size),
            _arguments.span("scale", self.scale, 0, 1e6),
            _arguments.ratio(self.ratio),
            *_arguments.interpolation(self.interpolation, self.antialias),
        )


@dataclass
class RandomHorizontalFlip(Leaf):
    """Swaps left and right with probability `p`."""

    p: float = 0.5

    def _compile(self) -> _native.Transform:
        return _native.Transform.random_horizontal_flip(_arguments.probability(self.p))


@dataclass
class RandomVerticalFlip(Leaf):
    """Swaps top and bottom with probability `p`."""

    p: float = 0.5

    def _compile(self) -> _native.Transform:
        return _native.Transform.random_vertical_flip(_arguments.probability(self.p))


@dataclass
class Pad(Leaf):
    """Adds a border: one width, (left and right, top and bottom), or (left, top, right, bottom)."""

    padding: int | Sequence[int]
    fill: float | Sequence[float] = 0
    padding_mode: PaddingMode = "constant"

    def _compile(self) -> _native.Transform:
        fill = _arguments.channels("fill", self.fill)
        return _native.Transform.pad(_arguments.padding(self.padding), fill, self.padding_mode)
