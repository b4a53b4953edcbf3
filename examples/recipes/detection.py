"""torchvision's detection presets: python detection.py INSTANCES_JSON"""

import sys

import torch

import forebay
from forebay import transforms as T

FILL = (123, 117, 104)
PRESETS: dict[str, list[T.Transform]] = {
    "multiscale": [T.RandomShortestSize(range(480, 801, 32), max_size=1333)],
    "large-scale jitter": [T.ScaleJitter((1024, 1024)), T.FixedSizeCrop(1024, fill=FILL)],
    "ssd": [T.RandomPhotometricDistort(), T.RandomZoomOut(FILL), T.RandomIoUCrop()],
}
end = [T.RandomHorizontalFlip(), T.SanitizeBoundingBoxes(), T.ToDtype(torch.float32, scale=True)]
train = forebay.Dataset(sys.argv[1]).filter("len(boxes) > 0")
for name, preset in PRESETS.items():
    loader = forebay.Loader(train, 2, shuffle=True, transform=[preset, end], aspect_groups=3)
    boxes = sum(len(target["boxes"]) for _, targets in loader for target in targets)
    print(f"{name}: {boxes} boxes")
print(loader.stats())
