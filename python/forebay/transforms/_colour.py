"""Changes of colour, and blurs. They work on uint8."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from forebay import _checks, _native
from forebay.transforms import _arguments
from forebay.transforms._base import Branches, Branching, Container, Leaf, sometimes

Jitter: TypeAlias = float | Sequence[float] | None

_MOST_FACTOR = 1e6


@dataclass
class Effect(Leaf):
    """One native effect, by any amount in a tuple's range or by one of a list."""

    name: str
    amounts: tuple[float, float] | list[float]
    options: dict[str, Any] = field(default_factory=dict)

    def _compile(self) -> _native.Transform:
        return _native.Transform.effect(self.name, self.amounts, **self.options)

    @property
    def moves_pixels(self) -> bool:
        return "fill" in self.options


def _jitter(name: str, given: Jitter) -> list[Effect]:
    centre, low, high = (0, -0.5, 0.5) if name == "hue" else (1, 0, _MOST_FACTOR)
    if given is None:
        return []
    if not isinstance(given, Sequence):
        reach = _checks.real(name, given, 0, high)
        given = (max(centre - reach, low), centre + reach)
    span = _arguments.span(name, given, low, high)
    return [] if span == (centre, centre) else [Effect(name, span)]


@dataclass
class ColorJitter(Container):
    """Changes four properties in a random order. Each is a reach to either side, or a range."""

    brightness: Jitter = None
    contrast: Jitter = None
    saturation: Jitter = None
    hue: Jitter = None

    def _branches(self) -> Branches:
        names = ("brightness", "contrast", "saturation", "hue")
        return "shuffled", [(0, _jitter(it, getattr(self, it))) for it in names]


@dataclass
class RandomPhotometricDistort(Container):
    """SSD's changes of colour, each with probability `p`, an exchange of the channels included."""

    brightness: Sequence[float] = (0.875, 1.125)
    contrast: Sequence[float] = (0.5, 1.5)
    saturation: Sequence[float] = (0.5, 1.5)
    hue: Sequence[float] = (-0.05, 0.05)
    p: float = 0.5

    def _branches(self) -> Branches:
        brightness, contrast, saturation, hue = (
            Branching(sometimes(self.p, _jitter(it, getattr(self, it))))
            for it in ("brightness", "contrast", "saturation", "hue")
        )
        exchange = Branching(sometimes(self.p, Effect("permute", [0, 1, 2, 3, 4, 5])))
        return "one_of", [
            (1, [brightness, contrast, saturation, hue, exchange]),
            (1, [brightness, saturation, hue, contrast, exchange]),
        ]


@dataclass
class Grayscale(Container):
    """Makes all three channels grey."""

    num_output_channels: int = 1

    def _branches(self) -> Branches:
        if self.num_output_channels != 3:
            raise ValueError("images have three channels, so pass num_output_channels=3")
        return "all", [(0, [Effect("saturation", [0])])]


@dataclass
class RandomGrayscale(Container):
    """The same with probability `p`."""

    p: float = 0.1

    def _branches(self) -> Branches:
        return sometimes(self.p, Grayscale(3))


@dataclass
class GaussianBlur(Leaf):
    """Blurs with a sigma from a range. `kernel_size` is odd, and one number or (width, height)."""

    kernel_size: int | Sequence[int]
    sigma: float | Sequence[float] = (0.1, 2.0)

    def _compile(self) -> _native.Transform:
        kernel = _arguments.size(self.kernel_size)[::-1]
        if not kernel[0] * kernel[1] % 2:
            raise ValueError(f"kernel_size must be odd, not {self.kernel_size!r}")
        sigmas = _checks.items("sigma", self.sigma, (1, 2))
        span = _arguments.span("sigma", (sigmas[0], sigmas[-1]), 1e-6, _MOST_FACTOR)
        return _native.Transform.effect("blur", span, kernel=kernel)


@dataclass
class RandomSolarize(Container):
    """With probability `p`, inverts the values from `threshold` on, on the scale of 0 to 255."""

    threshold: float
    p: float = 0.5

    def _branches(self) -> Branches:
        return sometimes(
            self.p, Effect("solarize", [_checks.real("threshold", self.threshold, 0, 256)])
        )


@dataclass
class RandomInvert(Container):
    """With probability `p`, inverts all values."""

    p: float = 0.5

    def _branches(self) -> Branches:
        return sometimes(self.p, Effect("solarize", [0]))


@dataclass
class RandomPosterize(Container):
    """With probability `p`, keeps only the highest `bits`."""

    bits: int
    p: float = 0.5

    def _branches(self) -> Branches:
        return sometimes(self.p, Effect("posterize", [_checks.integer("bits", self.bits, 0, 8)]))


@dataclass
class RandomAdjustSharpness(Container):
    """With probability `p`, smooths below a factor of 1 and sharpens above it."""

    sharpness_factor: float
    p: float = 0.5

    def _branches(self) -> Branches:
        factor = _checks.real("sharpness_factor", self.sharpness_factor, 0, _MOST_FACTOR)
        return sometimes(self.p, Effect("sharpness", [factor]))


@dataclass
class RandomAutocontrast(Container):
    """With probability `p`, stretches each channel to the whole range."""

    p: float = 0.5

    def _branches(self) -> Branches:
        return sometimes(self.p, Effect("autocontrast", [0]))


@dataclass
class RandomEqualize(Container):
    """With probability `p`, flattens each channel's histogram."""

    p: float = 0.5

    def _branches(self) -> Branches:
        return sometimes(self.p, Effect("equalize", [0]))
