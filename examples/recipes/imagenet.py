"""torchvision's ImageNet recipe, with its own transforms: python imagenet.py IMAGE_FOLDER"""

import sys

import torch
from torchvision.transforms import InterpolationMode, v2

import forebay
from forebay import transforms as T


def recipe(side: int) -> v2.Compose:
    return v2.Compose(
        [
            v2.RandomResizedCrop(side),
            v2.RandomHorizontalFlip(),
            v2.TrivialAugmentWide(interpolation=InterpolationMode.BILINEAR),
            v2.ToImage(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
            v2.RandomErasing(0.1),
        ]
    )


train = forebay.Dataset(sys.argv[1])
sizes = T.ByEpoch({0: recipe(176), 1: recipe(224)})
mixing = T.RandomChoice([T.MixUp(alpha=0.2), T.CutMix()])
loader = forebay.Loader(train, 16, shuffle=True, transform=[sizes, mixing], repeats=4)
model = torch.nn.Sequential(
    torch.nn.AdaptiveAvgPool2d(4), torch.nn.Flatten(), torch.nn.Linear(48, len(train.classes))
)
for epoch in range(2):
    for images, shares in loader:
        loss = torch.nn.functional.cross_entropy(model(images), shares, label_smoothing=0.1)
    print(f"epoch {epoch}: {images.shape[-1]} pixels, loss {loss:.2f}")
print(loader.stats())
