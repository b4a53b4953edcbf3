"""Image transforms with torchvision's names, arguments, defaults and random distributions.

They are descriptions, not callables: a `Loader` compiles its list into one native plan. Sizes are
(height, width). An interpolation is a name, a torchvision `InterpolationMode` or a PIL constant.
"""

from forebay.transforms._augment import (
    CutMix,
    MixUp,
    RandAugment,
    RandomRotation,
    TrivialAugmentWide,
)
from forebay.transforms._base import (
    ByEpoch,
    Compose,
    RandomApply,
    RandomChoice,
    RandomOrder,
    Transform,
    Views,
)
from forebay.transforms._colour import (
    ColorJitter,
    GaussianBlur,
    Grayscale,
    RandomAdjustSharpness,
    RandomAutocontrast,
    RandomEqualize,
    RandomGrayscale,
    RandomInvert,
    RandomPhotometricDistort,
    RandomPosterize,
    RandomSolarize,
)
from forebay.transforms._detection import (
    FixedSizeCrop,
    RandomIoUCrop,
    RandomShortestSize,
    RandomSizedBBoxSafeCrop,
    RandomZoomOut,
    SanitizeBoundingBoxes,
    ScaleJitter,
)
from forebay.transforms._geometry import (
    CenterCrop,
    Pad,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
)
from forebay.transforms._values import Normalize, RandomErasing, ToDtype

__all__ = [
    "ByEpoch",
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "CutMix",
    "FixedSizeCrop",
    "GaussianBlur",
    "Grayscale",
    "MixUp",
    "Normalize",
    "Pad",
    "RandAugment",
    "RandomAdjustSharpness",
    "RandomApply",
    "RandomAutocontrast",
    "RandomChoice",
    "RandomCrop",
    "RandomEqualize",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomInvert",
    "RandomIoUCrop",
    "RandomOrder",
    "RandomPhotometricDistort",
    "RandomPosterize",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomShortestSize",
    "RandomSizedBBoxSafeCrop",
    "RandomSolarize",
    "RandomVerticalFlip",
    "RandomZoomOut",
    "Resize",
    "SanitizeBoundingBoxes",
    "ScaleJitter",
    "ToDtype",
    "Transform",
    "TrivialAugmentWide",
    "Views",
]
