"""Image transforms with torchvision's names, arguments, defaults and random distributions.

They are descriptions, not callables: a `Loader` compiles its list into one native plan. Sizes are
(height, width). An interpolation is a name, a torchvision `InterpolationMode` or a PIL constant.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from forebay import _checks, _native
from forebay._callables import dtype_name

__all__ = [
    "CenterCrop",
    "Compose",
    "Normalize",
    "RandomCrop",
    "RandomErasing",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomSizedBBoxSafeCrop",
    "RandomVerticalFlip",
    "Resize",
    "SanitizeBoundingBoxes",
    "ToDtype",
    "Transform",
]

_MAX_SIDE = 65_535
_PIL_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box", 5: "hamming"}


class Transform(ABC):
    """A transform that runs natively."""

    def __post_init__(self) -> None:
        # So that a wrong argument is reported on the line that gave it.
        self._compile()

    @abstractmethod
    def _compile(self) -> _native.Transform: ...


@dataclass
class Resize(Transform):
    """Resizes to `size`, or makes the shorter side `size` and the longer at most `max_size`."""

    size: int | Sequence[int] | None
    interpolation: Any = "bilinear"
    max_size: int | None = None
    antialias: bool | None = True

    def _compile(self) -> _native.Transform:
        sides = [] if self.size is None else _sides(self.size)
        how = _filter(self.interpolation, self.antialias)
        if len(sides) == 2:
            if self.max_size is not None:
                raise ValueError("max_size needs a single number for size, the shorter side")
            return _native.Transform.resize((sides[0], sides[1]), *how)
        shorter, longer = (sides[0] if sides else None), self.max_size
        if longer is not None or shorter is None:
            longer = _checks.integer("max_size", longer, (shorter or 0) + 1, _MAX_SIDE)
        return _native.Transform.resize_within(shorter, longer, *how)


@dataclass
class CenterCrop(Transform):
    """Takes the middle of the image, padded with zeros if it is too small."""

    size: int | Sequence[int]

    def _compile(self) -> _native.Transform:
        return _native.Transform.center_crop(_size(self.size))


@dataclass
class RandomCrop(Transform):
    """Pads the image, then takes `size` at a random place.

    `padding` is one width, (left and right, top and bottom), or (left, top, right, bottom).
    """

    size: int | Sequence[int]
    padding: int | Sequence[int] | None = None
    pad_if_needed: bool = False
    fill: float | Sequence[float] = 0
    padding_mode: Literal["constant", "edge", "reflect", "symmetric"] = "constant"

    def _compile(self) -> _native.Transform:
        given = _checks.items("padding", 0 if self.padding is None else self.padding, (1, 2, 4))
        sides = [_checks.integer("padding", side, 0, _MAX_SIDE) for side in given]
        return _native.Transform.random_crop(
            _size(self.size),
            sides * (4 // len(sides)),
            bool(self.pad_if_needed),
            _channels("fill", self.fill),
            self.padding_mode,
        )


@dataclass
class RandomResizedCrop(Transform):
    """Takes a random share of the area at a random aspect ratio, and resizes it to `size`."""

    size: int | Sequence[int]
    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    interpolation: Any = "bilinear"
    antialias: bool | None = True

    def _compile(self) -> _native.Transform:
        return _native.Transform.random_resized_crop(
            _size(self.size),
            _span("scale", self.scale, 0, 1e6),
            _ratio(self.ratio),
            *_filter(self.interpolation, self.antialias),
        )


@dataclass
class RandomSizedBBoxSafeCrop(Transform):
    """Takes a random crop that holds every box, and resizes it, as Albumentations does.

    `erosion_rate` is the share of the boxes' joint width and height that may be cut off.
    """

    height: int
    width: int
    erosion_rate: float = 0.0
    interpolation: Any = "bilinear"
    antialias: bool | None = True

    def _compile(self) -> _native.Transform:
        if isinstance(self.interpolation, int):
            raise TypeError("name the interpolation, as OpenCV and PIL number them differently")
        return _native.Transform.box_safe_crop(
            _size((self.height, self.width)),
            _checks.real("erosion_rate", self.erosion_rate, 0, 1),
            *_filter(self.interpolation, self.antialias),
        )


@dataclass
class SanitizeBoundingBoxes(Transform):
    """Drops objects whose box is too small by now, or of which crops have left too little."""

    min_size: float = 1.0
    min_area: float = 1.0
    min_visibility: float = 0.0

    def _compile(self) -> _native.Transform:
        return _native.Transform.sanitize_boxes(
            _checks.real("min_size", self.min_size, 0),
            _checks.real("min_area", self.min_area, 0),
            _checks.real("min_visibility", self.min_visibility, 0, 1),
        )


@dataclass
class RandomHorizontalFlip(Transform):
    """Swaps left and right with probability `p`."""

    p: float = 0.5

    def _compile(self) -> _native.Transform:
        return _native.Transform.random_horizontal_flip(_checks.real("p", self.p, 0, 1))


@dataclass
class RandomVerticalFlip(Transform):
    """Swaps top and bottom with probability `p`."""

    p: float = 0.5

    def _compile(self) -> _native.Transform:
        return _native.Transform.random_vertical_flip(_checks.real("p", self.p, 0, 1))


@dataclass
class ToDtype(Transform):
    """Converts to uint8, float32, float16 or bfloat16, given as a name or a torch or NumPy type.

    With `scale`, 0..255 in uint8 corresponds to 0..1 in floats.
    """

    dtype: Any
    scale: bool = False

    def _compile(self) -> _native.Transform:
        return _native.Transform.to_dtype(dtype_name(self.dtype), bool(self.scale))


@dataclass
class Normalize(Transform):
    """Subtracts `mean` and divides by `std`. A uint8 image first becomes float32 in 0..1."""

    mean: float | Sequence[float]
    std: float | Sequence[float]
    inplace: bool = False

    def _compile(self) -> _native.Transform:
        std = _channels("std", self.std)
        if 0 in std:
            raise ValueError(f"std must not be zero, but is {self.std!r}")
        return _native.Transform.normalize(_channels("mean", self.mean), std)


@dataclass
class RandomErasing(Transform):
    """With probability `p`, fills a random rectangle with `value`, or normal noise for "random"."""

    p: float = 0.5
    scale: Sequence[float] = (0.02, 0.33)
    ratio: Sequence[float] = (0.3, 3.3)
    value: float | Sequence[float] | Literal["random"] = 0.0
    inplace: bool = False

    def _compile(self) -> _native.Transform:
        is_noise = isinstance(self.value, str) and _checks.one_of("value", self.value, ["random"])
        return _native.Transform.random_erasing(
            _checks.real("p", self.p, 0, 1),
            _span("scale", self.scale, 0, 1),
            _ratio(self.ratio),
            None if is_noise else _channels("value", self.value),
        )


class Compose:
    """Several steps as one. A plain list does the same."""

    def __init__(self, transforms: "Step | Sequence[Step]") -> None:
        self.transforms: list[Transform | Callable[[Any], Any]] = []
        if isinstance(transforms, Compose):
            self.transforms = list(transforms.transforms)
        elif isinstance(transforms, list | tuple):
            self.transforms = [step for part in transforms for step in Compose(part).transforms]
        elif isinstance(transforms, type) and issubclass(transforms, Transform):
            raise TypeError(f"a transform must be an instance: write {transforms.__name__}(...)")
        elif isinstance(transforms, Transform) or callable(transforms):
            self.transforms = [transforms]
        else:
            raise TypeError(
                f"a transform must be one of Forebay's or a callable, not {transforms!r}"
            )

    def __repr__(self) -> str:
        return f"Compose({self.transforms!r})"


Step: TypeAlias = Transform | Compose | Callable[[Any], Any]


def _sides(size: Any) -> list[int]:
    sides = _checks.items("size", size, (1, 2))
    return [_checks.integer("size", side, 1, _MAX_SIDE) for side in sides]


def _size(size: Any) -> tuple[int, int]:
    sides = _sides(size)
    return sides[0], sides[-1]


def _channels(name: str, values: Any) -> list[float]:
    numbers = [_checks.real(name, value) for value in _checks.items(name, values, (1, 3))]
    return numbers * (3 // len(numbers))


def _span(name: str, span: Any, low: float, high: float) -> tuple[float, float]:
    start, end = (_checks.real(name, value, low, high) for value in _checks.items(name, span, (2,)))
    if start > end:
        raise ValueError(f"{name} must be (least, most), not {span!r}")
    return start, end


def _ratio(ratio: Any) -> tuple[float, float]:
    return _span("ratio", ratio, 1e-6, 1e6)


def _filter(interpolation: Any, antialias: bool | None) -> tuple[str, bool]:
    value = getattr(interpolation, "value", interpolation)
    return str(_PIL_FILTERS.get(value, value)).lower(), antialias is None or bool(antialias)
