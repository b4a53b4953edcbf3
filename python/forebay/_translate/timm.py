"""The transforms that timm's `create_transform` makes."""

import math
from collections.abc import Callable
from typing import Any

from forebay import transforms as T
from forebay._callables import ImageKind, ImageType
from forebay.transforms._augment import warp_options
from forebay.transforms._base import Branching, sometimes
from forebay.transforms._colour import Effect

# A random magnitude is one of this many, evenly spaced in probability.
_MAGNITUDES = 256
_FULL_MAGNITUDE = 10

Amounts = Callable[[float], list[float]]


def _signed(most: float) -> Amounts:
    return lambda level: [most * level, -most * level]


_ENHANCEMENTS = {
    "Color": "saturation",
    "Contrast": "contrast",
    "Brightness": "brightness",
    "Sharpness": "sharpness",
}
# Each effect's amounts at a level, which is 1 at the full magnitude.
_EFFECTS: dict[str, tuple[str, Amounts]] = {
    "AutoContrast": ("autocontrast", lambda _: [0]),
    "Equalize": ("equalize", lambda _: [0]),
    "Invert": ("solarize", lambda _: [0]),
    "Posterize": ("posterize", lambda it: [int(4 * it)]),
    "PosterizeIncreasing": ("posterize", lambda it: [4 - int(4 * it)]),
    "Solarize": ("solarize", lambda it: [min(256, int(256 * it))]),
    "SolarizeIncreasing": ("solarize", lambda it: [256 - min(256, int(256 * it))]),
    "SolarizeAdd": ("brighten_dark", lambda it: [min(128, int(110 * it))]),
    **{name: (ours, lambda it: [0.1 + 1.8 * it]) for name, ours in _ENHANCEMENTS.items()},
    **{
        f"{name}Increasing": (ours, lambda it: [1 + 0.9 * it, max(0.1, 1 - 0.9 * it)])
        for name, ours in _ENHANCEMENTS.items()
    },
}
_WARPS = {
    "Rotate": ("rotate", 30),
    "ShearX": ("shear_x", 0.3),
    "ShearY": ("shear_y", 0.3),
    "TranslateXRel": ("slide_x", 0.45),
    "TranslateYRel": ("slide_y", 0.45),
}


def _name_of(step: Any) -> str | None:
    return type(step).__name__ if type(step).__module__.startswith("timm.data.") else None


def native(step: Any, image: ImageType) -> tuple[list[Any] | None, ImageKind]:
    """Raises ValueError or TypeError for an argument that we do not implement."""
    kind, is_pil = image.kind, image.kind == "pil"
    match _name_of(step):
        case "MaybeToTensor":
            return [T.ToDtype("float32", scale=True)] * is_pil, "tensor" if is_pil else kind
        case "MaybePILToTensor":
            return [], "tensor" if is_pil else kind
        case "RandomResizedCropAndInterpolation" if is_pil:
            crops = [
                T.RandomResizedCrop(step.size, step.scale, step.ratio, it)
                for it in _each(step.interpolation)
            ]
            return [T.RandomChoice(crops)], kind
        case "RandAugment" if is_pil and step.choice_weights is None:
            return [T.RandomChoice([_effect(it) for it in step.ops])] * step.num_layers, kind
        case "RandomErasing" if image.dtype != "uint8" and (
            step.min_count,
            step.max_count,
            step.rand_color,
        ) == (1, 1, False):
            scale, ratio = (step.min_area, step.max_area), [*map(math.exp, step.log_aspect_ratio)]
            return [
                T.RandomErasing(step.probability, scale, ratio, "random" if step.per_pixel else 0)
            ], kind
    return None, kind


def _each(interpolation: Any) -> list[Any]:
    return list(interpolation) if isinstance(interpolation, list | tuple) else [interpolation]


def _effect(op: Any) -> T.Transform:
    if _name_of(op) != "AugmentOp" or op.name not in (*_EFFECTS, *_WARPS):
        raise ValueError(f"{op} is not implemented")
    shares = [(it + 0.5) / _MAGNITUDES for it in range(_MAGNITUDES)]
    magnitudes = [op.magnitude]
    if op.magnitude_std == math.inf:
        magnitudes = [op.magnitude * it for it in shares]
    elif op.magnitude_std > 0:
        from statistics import NormalDist

        magnitudes = list(map(NormalDist(op.magnitude, op.magnitude_std).inv_cdf, shares))
    levels = [
        max(0, min(it, op.magnitude_max or _FULL_MAGNITUDE)) / _FULL_MAGNITUDE for it in magnitudes
    ]
    options: list[dict[str, Any]] = [{}]
    if op.name in _WARPS:
        name, most = _WARPS[op.name]
        amounts = _signed(op.hparams.get("translate_pct", most) if "slide" in name else most)
        options = [warp_options(it, op.kwargs["fillcolor"]) for it in _each(op.kwargs["resample"])]
    else:
        name, amounts = _EFFECTS[op.name]
    values = [it for level in levels for it in amounts(level)]
    return Branching(
        sometimes(min(op.prob, 1), T.RandomChoice([Effect(name, values, it) for it in options]))
    )
