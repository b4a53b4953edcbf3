"""timm's transforms, with classes drawn equally often: python timm_recipe.py IMAGE_FOLDER"""

import sys

from timm.data import create_transform

import forebay
from forebay import transforms as T

transform = create_transform(
    224, is_training=True, auto_augment="rand-m9-mstd0.5-inc1", re_prob=0.25, re_mode="pixel"
)
train = forebay.Dataset(sys.argv[1])
steps = [transform, T.RandomChoice([T.MixUp(alpha=0.8), T.CutMix()])]
loader = forebay.Loader(train, 16, shuffle=True, transform=steps, weights="balanced")
for images, shares in loader:
    print(tuple(images.shape), tuple(shares.shape))
print(loader.stats())
