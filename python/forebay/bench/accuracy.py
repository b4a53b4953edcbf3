"""Trains a small network on CIFAR-10 through Forebay and through torchvision, over five seeds."""

import random
import statistics
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import forebay
from forebay import transforms as T
from forebay.bench.case import Batches
from forebay.bench.data import Data
from forebay.bench.workloads import CIFAR10

SEEDS, EPOCHS, BATCH, HELD_OUT = 5, 30, 50, 0.25


def _recipes() -> tuple[Any, Any, Any]:
    """For training, for its batches, and for evaluation."""
    import torch
    from torchvision.transforms import v2

    floats = [
        v2.ToImage(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(CIFAR10.mean, CIFAR10.std),
    ]
    augment = [v2.RandomCrop(32, 4), v2.RandomHorizontalFlip(), v2.TrivialAugmentWide()]
    mixing = v2.RandomChoice([v2.MixUp(alpha=0.2, num_classes=10), v2.CutMix(num_classes=10)])
    return v2.Compose([*augment, *floats, v2.RandomErasing(0.1)]), mixing, v2.Compose(floats)


def _loaders(name: str, folder: Path, seed: int) -> tuple[Batches, Batches]:
    from torch.utils.data import DataLoader, Subset, default_collate
    from torchvision.datasets import ImageFolder

    training, mixing, evaluation = _recipes()
    whole = forebay.Dataset(folder)
    rows = random.Random(0).sample(range(len(whole)), len(whole))
    held_out, train = rows[: int(HELD_OUT * len(rows))], rows[int(HELD_OUT * len(rows)) :]
    if name == "forebay":
        steps = T.Compose([training, mixing])
        return forebay.Loader(whole.select(train), BATCH, True, seed, steps), forebay.Loader(
            whole.select(held_out), BATCH, transform=evaluation
        )
    return (
        DataLoader(
            Subset(ImageFolder(folder, training), train),
            BATCH,
            True,
            collate_fn=lambda it: mixing(*default_collate(it)),
        ),
        DataLoader(Subset(ImageFolder(folder, evaluation), held_out), BATCH),
    )


def _accuracy(name: str, folder: Path, seed: int) -> float:
    import torch
    from torch import nn

    torch.manual_seed(seed)
    blocks = [
        (nn.Conv2d(a, b, 3, 2, 1), nn.BatchNorm2d(b), nn.ReLU())
        for a, b in ((3, 24), (24, 48), (48, 64))
    ]
    model = nn.Sequential(
        *(it for block in blocks for it in block), nn.Flatten(), nn.Linear(64 * 16, 10)
    )
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    train, held_out = _loaders(name, folder, seed)
    for _ in range(EPOCHS):
        for images, shares in train:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), shares).backward()
            optimizer.step()
        schedule.step()
    model.eval()
    right = torch.cat([model(images).argmax(1) == labels for images, labels in held_out])
    return float(right.float().mean())


def run(data: Data, arguments: Namespace) -> Iterator[dict[str, Any]]:
    if not (folder := data.real["cifar10"]):
        raise OSError("accuracy needs real images: name them with --cifar10")
    for name in ("forebay", "torchvision"):
        yield {"loader": name, "accuracies": [_accuracy(name, folder, it) for it in range(SEEDS)]}


def describe(result: dict[str, Any]) -> str:
    scores = result["accuracies"]
    return (
        f"{result['loader']}: {statistics.mean(scores):.1%} right, with a standard deviation of "
        f"{statistics.stdev(scores):.1%}, from {min(scores):.1%} to {max(scores):.1%}"
    )
