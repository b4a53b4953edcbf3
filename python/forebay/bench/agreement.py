"""How closely pixels and a pretrained model's predictions match torchvision's PIL pipeline."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import forebay
from forebay import transforms as T
from forebay.bench.data import Data
from forebay.bench.workloads import PHOTOS

MODEL = "resnet18.a1_in1k"


def run(data: Data, arguments: Namespace) -> Iterator[dict[str, Any]]:
    folder = data.real["photos"] or data.folder(PHOTOS)
    for interpolation in ("bilinear", "bicubic", "nearest"):
        differences = crop_differences(folder, interpolation)
        yield {
            "check": f"RandomResizedCrop(224), {interpolation}",
            "data": data.origin(PHOTOS),
            "images": len(differences),
            "worst_mean_difference": max(differences),
        }
    same = _same_predictions(folder)
    yield {
        "check": MODEL,
        "data": data.origin(PHOTOS),
        "images": len(same),
        "same_top_class": sum(same),
    }


def images(dataset: forebay.Dataset, transform: list[Any]) -> Iterator[Any]:
    loader = forebay.Loader(dataset, 1, transform=transform, output="numpy", decoded_cache=False)
    return (batch[0][0] for batch in loader)


def crop_boxes(dataset: forebay.Dataset, **crop: Any) -> list[tuple[int, int, int, int]]:
    """Top, left, height and width of each RandomResizedCrop, read off a picture of coordinates."""

    def coordinates(image: Any) -> Any:
        return np.indices(image.shape[1:], np.float32)[[0, 1, 1]]

    def spans(axis: int, size: tuple[int, int]) -> Iterator[tuple[int, int]]:
        stretch = T.RandomResizedCrop(size, interpolation="nearest", **crop)
        for image in images(dataset, [coordinates, stretch]):
            yield int(image[axis].min()), int(np.ptp(image[axis])) + 1

    boxes = zip(spans(0, (16384, 1)), spans(1, (1, 16384)), strict=True)
    return [(top, left, height, width) for (top, height), (left, width) in boxes]


def crop_differences(folder: Path, interpolation: str) -> list[float]:
    """For each image, the mean absolute difference from PIL on the same crop, in levels of 255."""
    from torchvision.transforms import InterpolationMode, functional

    dataset, differences = forebay.Dataset(folder), []
    ours = images(dataset, [T.RandomResizedCrop(224, interpolation=interpolation)])
    for image, photo, box in zip(ours, _photos(folder), crop_boxes(dataset), strict=True):
        theirs = functional.resized_crop(photo, *box, [224, 224], InterpolationMode(interpolation))
        differences.append(
            float(np.abs(image.transpose(1, 2, 0) - np.asarray(theirs, float)).mean())
        )
    return differences


def _photos(folder: Path) -> Iterator[Any]:
    from torchvision.datasets.folder import pil_loader

    return (pil_loader(folder / key) for key in forebay.Dataset(folder).index["key"].to_pylist())


def _same_predictions(folder: Path) -> list[bool]:
    import timm
    import torch
    import torchvision.transforms as tv

    model = timm.create_model(MODEL, pretrained=True).eval()
    mean, std = PHOTOS.mean, PHOTOS.std
    theirs = tv.Compose(
        [tv.Resize(256), tv.CenterCrop(224), tv.ToTensor(), tv.Normalize(mean, std)]
    )
    ours = images(
        forebay.Dataset(folder), [T.Resize(256), T.CenterCrop(224), T.Normalize(mean, std)]
    )
    same = []
    with torch.inference_mode():
        for image, photo in zip(ours, _photos(folder), strict=True):
            classes = model(torch.stack([torch.from_numpy(image), theirs(photo)])).argmax(1)
            same.append(bool(classes[0] == classes[1]))
    return same


def describe(result: dict[str, Any]) -> str:
    start = f"{result['check']}, {result['images']} {result['data']}"
    if "same_top_class" in result:
        return f"{start}: the same top class for {result['same_top_class']}"
    return f"{start}: mean difference at worst {result['worst_mean_difference']:.3f} levels"
