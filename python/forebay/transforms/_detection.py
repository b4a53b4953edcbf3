"""The transforms of detection recipes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from forebay import _checks, _native
from forebay.transforms import _arguments
from forebay.transforms._base import Branches, Container, Leaf, sometimes
from forebay.transforms._geometry import PaddingMode

_MOST_TRIALS = 10_000


@dataclass
class RandomSizedBBoxSafeCrop(Leaf):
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
            _arguments.size((self.height, self.width)),
            _checks.real("erosion_rate", self.erosion_rate, 0, 1),
            *_arguments.interpolation(self.interpolation, self.antialias),
        )


@dataclass
class SanitizeBoundingBoxes(Leaf):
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
class RandomIoUCrop(Leaf):
    """SSD's crop: it overlaps some box by a random least share. Objects centred outside it go."""

    min_scale: float = 0.3
    max_scale: float = 1.0
    min_aspect_ratio: float = 0.5
    max_aspect_ratio: float = 2.0
    sampler_options: Sequence[float] | None = None
    trials: int = 40

    def _compile(self) -> _native.Transform:
        options = self.sampler_options or (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)
        return _native.Transform.iou_crop(
            _arguments.span("min_scale and max_scale", (self.min_scale, self.max_scale), 0, 1),
            _arguments.ratio((self.min_aspect_ratio, self.max_aspect_ratio)),
            [_checks.real("sampler_options", it, 0) for it in options],
            _checks.integer("trials", self.trials, 1, _MOST_TRIALS),
        )


@dataclass
class ScaleJitter(Leaf):
    """Fits the image into `target_size`, which is (width, height), and scales that at random."""

    target_size: Sequence[int]
    scale_range: Sequence[float] = (0.1, 2.0)
    interpolation: Any = "bilinear"
    antialias: bool | None = True

    def _compile(self) -> _native.Transform:
        return _native.Transform.scale_jitter(
            _arguments.size(self.target_size)[::-1],
            _arguments.span("scale_range", self.scale_range, 0, 1000),
            *_arguments.interpolation(self.interpolation, self.antialias),
        )


@dataclass
class FixedSizeCrop(Leaf):
    """Crops at random what is larger than `size`, and pads the right and the bottom of the rest."""

    size: int | Sequence[int]
    fill: float | Sequence[float] = 0
    padding_mode: PaddingMode = "constant"

    def _compile(self) -> _native.Transform:
        fill = _arguments.channels("fill", self.fill)
        return _native.Transform.fixed_size_crop(
            _arguments.size(self.size), fill, self.padding_mode
        )


@dataclass
class RandomShortestSize(Container):
    """Makes the shorter side one of `min_size`, and the longer at most `max_size`."""

    min_size: int | Sequence[int]
    max_size: int | None = None
    interpolation: Any = "bilinear"
    antialias: bool | None = True

    def _branches(self) -> Branches:
        how = _arguments.interpolation(self.interpolation, self.antialias)
        most = None if self.max_size is None else _arguments.size(self.max_size)[0]
        sizes = self.min_size if isinstance(self.min_size, Sequence) else [self.min_size]
        if not sizes:
            raise ValueError("min_size must hold at least one size")
        resizes = (
            _native.Transform.shortest_size(_arguments.size(it)[0], most, *how) for it in sizes
        )
        return "one_of", [(1, [it]) for it in resizes]


@dataclass
class RandomZoomOut(Container):
    """With probability `p`, puts the image somewhere on a canvas that is larger by `side_range`."""

    fill: float | Sequence[float] = 0
    side_range: Sequence[float] = (1.0, 4.0)
    p: float = 0.5

    def _branches(self) -> Branches:
        sides = _arguments.span("side_range", self.side_range, 1, 1000)
        return sometimes(
            self.p, _native.Transform.zoom_out(sides, _arguments.channels("fill", self.fill))
        )
