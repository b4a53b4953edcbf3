"""torchvision's transforms, of both versions."""

import dataclasses
from typing import Any

from forebay import transforms as T
from forebay._callables import ImageKind, ImageType

_PACKAGE = "torchvision.transforms."
# These have our names for their attributes.
_OF_ANY_IMAGE = {
    *("CenterCrop", "Pad", "RandomCrop", "RandomResizedCrop", "Resize", "RandomZoomOut"),
    *("RandomHorizontalFlip", "RandomVerticalFlip", "RandomShortestSize", "ScaleJitter"),
}
_OF_BYTES = {
    *("ColorJitter", "RandomPhotometricDistort", "Grayscale", "RandomGrayscale", "GaussianBlur"),
    *("RandomSolarize", "RandomInvert", "RandomPosterize", "RandomAdjustSharpness"),
    *("RandomAutocontrast", "RandomEqualize"),
    *("RandAugment", "TrivialAugmentWide", "RandomRotation"),
}
_WITHOUT_EFFECT = ("Identity", "ClampBoundingBoxes")


def name_of(kind: type) -> str | None:
    """None for any class that is not torchvision's own, a subclass included."""
    return kind.__name__ if kind.__module__.startswith(_PACKAGE) else None


def is_v1(step: Any) -> bool:
    return not type(step).__module__.startswith(f"{_PACKAGE}v2")


def is_sequential(step: Any) -> bool:
    return (type(step).__module__, type(step).__name__) == (
        "torch.nn.modules.container",
        "Sequential",
    )


def native(step: Any, image: ImageType) -> tuple[list[Any] | None, ImageKind]:
    """Raises ValueError or TypeError for an argument that we do not implement."""
    name, kind = type(step).__name__, image.kind
    is_pil, is_bytes = kind == "pil", image.dtype == "uint8"
    if name in _OF_ANY_IMAGE or (name in _OF_BYTES and is_bytes):
        return [getattr(T, name)(**_arguments(name, step, image))], kind
    match name:
        case "ToTensor" if is_pil:
            return [T.ToDtype("float32", scale=True)], "tensor"
        case "PILToTensor" if is_pil:
            return [], "tensor"
        case "ToImage":
            return [], "image"
        case "ToPureTensor":
            return [], kind if is_pil else "tensor"
        case "ToPILImage" if not is_pil and is_bytes and step.mode in (None, "RGB"):
            return [], "pil"
        case "ToDtype" | "ConvertImageDtype" if not is_pil and not isinstance(step.dtype, dict):
            return [T.ToDtype(step.dtype, getattr(step, "scale", True))], kind
        case "Normalize" if not is_bytes:
            return [T.Normalize(step.mean, step.std)], kind
        case "RandomErasing" if not is_pil:
            value: Any = "random" if step.value is None else step.value
            if not (is_bytes and value == "random"):
                return [T.RandomErasing(step.p, step.scale, step.ratio, value)], kind
        case "RandomIoUCrop":
            scales, ratios = (
                (step.min_scale, step.max_scale),
                (step.min_aspect_ratio, step.max_aspect_ratio),
            )
            return [T.RandomIoUCrop(*scales, *ratios, step.options, step.trials)], kind
        case "SanitizeBoundingBoxes" if step.labels_getter == "default":
            return [T.SanitizeBoundingBoxes(step.min_size, step.min_area)], kind
        case "ConvertBoundingBoxFormat" if (
            getattr(step.format, "value", step.format).upper() == "XYXY"
        ):
            return [], kind
        case "MixUp" | "CutMix":
            return [getattr(T, name)(alpha=step.alpha, num_classes=step.num_classes)], kind
        case "RGB":
            return [], kind
    return [] if name in _WITHOUT_EFFECT else None, kind


def _arguments(name: str, step: Any, image: ImageType) -> dict[str, Any]:
    arguments = {it.name: getattr(step, it.name) for it in dataclasses.fields(getattr(T, name))}
    if name == "RandomRotation" and (step.expand or step.center is not None):
        raise ValueError("it rotates around the centre, within the image")
    if name == "RandomCrop" and step.padding and not is_v1(step):
        left, right, top, bottom = step.padding
        arguments["padding"] = (left, top, right, bottom)
    if "antialias" in arguments:
        arguments["antialias"] = image.kind == "pil" or bool(step.antialias)
        if image.kind != "pil" and getattr(step.interpolation, "value", step.interpolation) in (
            "nearest",
            0,
        ):
            raise ValueError("on tensors it picks other pixels than PIL does")
    if "fill" in arguments:
        arguments["fill"] = _fill(step.fill, image) or 0
    return arguments


def _fill(fill: Any, image: ImageType) -> Any:
    """Version 2 takes a dict with a fill for each type. Our masks are always filled with zero."""
    if not isinstance(fill, dict):
        return fill
    by_name = {
        it if it == "others" else f"{it.__module__.split('.')[0]}.{it.__name__}": value
        for it, value in fill.items()
    }
    own = {"pil": "PIL.Image", "image": "torchvision.Image"}.get(image.kind, "torch.Tensor")
    if by_name.get("torchvision.Mask") or not by_name.keys() & {own, "others"}:
        raise ValueError("it fills masks, or names no fill for this image")
    return by_name.get(own, by_name.get("others"))
