"""Policies that pick among many effects, and the mixing of whole batches."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from forebay import _checks, _native
from forebay.transforms import _arguments
from forebay.transforms._base import Branches, Branching, Container, Leaf
from forebay.transforms._colour import Effect

_MOST_BINS = 1000
_MOST_CLASSES = 2**24


def warp_options(interpolation: Any, fill: Any) -> dict[str, Any]:
    colour = _arguments.channels("fill", 0 if fill is None else fill)
    return {
        "interpolation": _arguments.interpolation(interpolation, True)[0],
        "fill": [int(_checks.real("fill", it, 0, 255)) for it in colour],
    }


def _one_effect(
    bins: Sequence[int],
    last: int,
    options: dict[str, Any],
    *,
    shear: float,
    shift: tuple[str, float],
    degrees: float,
    enhance: float,
    bits: int,
) -> Branches:
    """torchvision's fourteen effects. Each keyword is the most that one does, at the `last` bin."""

    def signed(most: float) -> list[float]:
        return [sign * most * it / last for it in bins for sign in (1, -1)]

    effects = [
        *(Effect(f"shear_{axis}", signed(shear), options) for axis in "xy"),
        *(Effect(f"{shift[0]}_{axis}", signed(shift[1]), options) for axis in "xy"),
        Effect("rotate", signed(degrees), options),
        *(
            Effect(name, [1 + it for it in signed(enhance)])
            for name in ("brightness", "saturation", "contrast", "sharpness")
        ),
        Effect("posterize", [round(8 - it * bits / last) for it in bins]),
        Effect("solarize", [255 * (last - it) / last for it in bins]),
        Effect("autocontrast", [0]),
        Effect("equalize", [0]),
    ]
    return "one_of", [(1, []), *((1, [it]) for it in effects)]


def _last_bin(bins: int) -> int:
    return _checks.integer("num_magnitude_bins", bins, 2, _MOST_BINS) - 1


@dataclass
class RandAugment(Container):
    """Applies `num_ops` random effects at one `magnitude`."""

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    interpolation: Any = "nearest"
    fill: float | Sequence[float] | None = None

    def _branches(self) -> Branches:
        last = _last_bin(self.num_magnitude_bins)
        one = _one_effect(
            [_checks.integer("magnitude", self.magnitude, 0, last)],
            last,
            warp_options(self.interpolation, self.fill),
            shear=0.3,
            shift=("shift_share", 150 / 331),
            degrees=30,
            enhance=0.9,
            bits=4,
        )
        return "all", [(0, [Branching(one)] * _checks.integer("num_ops", self.num_ops, 0, 100))]


@dataclass
class TrivialAugmentWide(Container):
    """Applies one random effect at a random magnitude."""

    num_magnitude_bins: int = 31
    interpolation: Any = "nearest"
    fill: float | Sequence[float] | None = None

    def _branches(self) -> Branches:
        last = _last_bin(self.num_magnitude_bins)
        return _one_effect(
            range(last + 1),
            last,
            warp_options(self.interpolation, self.fill),
            shear=0.99,
            shift=("shift", 32),
            degrees=135,
            enhance=0.99,
            bits=6,
        )


@dataclass
class RandomRotation(Container):
    """Rotates around the centre by up to `degrees` either way, or within a range."""

    degrees: float | Sequence[float]
    interpolation: Any = "nearest"
    _: KW_ONLY
    fill: float | Sequence[float] | None = 0

    def _branches(self) -> Branches:
        given = (
            self.degrees if isinstance(self.degrees, Sequence) else (-self.degrees, self.degrees)
        )
        degrees = _arguments.span("degrees", given, -1e6, 1e6)
        return "all", [
            (0, [Effect("rotate", degrees, warp_options(self.interpolation, self.fill))])
        ]


@dataclass(kw_only=True)
class BatchMix(Leaf):
    alpha: float = 1.0
    num_classes: int | None = None
    _cuts: ClassVar[bool]

    def _compile(self) -> _native.Mix:
        if self.num_classes is not None:
            _checks.integer("num_classes", self.num_classes, 1, _MOST_CLASSES)
        return _native.Mix(_checks.real("alpha", self.alpha, 1e-6, 1e6), self._cuts)


class MixUp(BatchMix):
    """Blends each image of a batch with the one before. Labels become shares of the classes."""

    _cuts = False


class CutMix(BatchMix):
    """Pastes a rectangle of the image before into each. Labels become shares of the classes."""

    _cuts = True
