"""What is loaded, and the folders that hold it."""

import hashlib
import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import forebay
from forebay import transforms as T

EROSION, LEAST_AREA, LEAST_VISIBILITY = 0.2, 16, 0.6
INSTANCES = "instances.json"


@dataclass(frozen=True)
class Workload:
    """An optional random crop, a horizontal flip and normalisation to float32."""

    name: str
    samples: int
    classes: int
    side: int
    crops: bool
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    batch_sizes: tuple[int, ...]
    tenth: str = "row % 10 = 0"
    """A filter that keeps a tenth of it."""
    has_boxes: bool = False

    def transform(self) -> list[T.Transform]:
        crop: list[T.Transform] = [T.RandomResizedCrop(self.side)] if self.crops else []
        if self.has_boxes:
            crop = [
                T.RandomSizedBBoxSafeCrop(self.side, self.side, EROSION),
                T.SanitizeBoundingBoxes(0, LEAST_AREA, LEAST_VISIBILITY),
            ]
        return [*crop, T.RandomHorizontalFlip(), T.Normalize(self.mean, self.std)]


PHOTOS = Workload(
    "photos", 4_000, 10, 224, True, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), (64,)
)
CIFAR10 = Workload(
    "cifar10",
    45_000,
    10,
    32,
    False,
    (0.4914, 0.4822, 0.4465),
    (0.2470, 0.2435, 0.2616),
    (16, 64, 128),
)
RANDOM = Workload(
    "random",
    45_000,
    20,
    256,
    False,
    (0.5, 0.5, 0.5),
    (0.2, 0.2, 0.2),
    (16, 64, 128),
    "label IN (0, 13)",
)
COCO = Workload("coco", 2_000, 1, 64, True, PHOTOS.mean, PHOTOS.std, (1, 2, 4), has_boxes=True)


@dataclass(frozen=True)
class Data:
    work_dir: Path
    real: dict[str, Path | None]
    scale: float

    def count(self, full: int) -> int:
        return max(1, round(full * self.scale))

    def origin(self, workload: Workload) -> str:
        if workload is RANDOM:
            return "noise"
        return "real images" if self.real[workload.name] else "generated stand-ins"

    def folder(self, workload: Workload) -> Path:
        """The workload at its full size, as separate files. Too few real images are repeated."""
        count, source = self.count(workload.samples), self.real.get(workload.name)
        if source is None:
            return self.prepared(
                f"{workload.name}-{count}", lambda to: _generate(workload, count, to)
            )
        tag = hashlib.sha256(bytes(source.resolve())).hexdigest()[:8]
        repeat = _repeat_coco if workload.has_boxes else _repeat
        return self.prepared(f"{workload.name}-{count}-{tag}", lambda to: repeat(source, count, to))

    def prepared(self, name: str, write: Callable[[Path], object]) -> Path:
        """A folder that `write` has filled, in this run or an earlier one."""
        folder = self.work_dir / name
        if not folder.exists():
            print(f"preparing {folder}", file=sys.stderr)
            unfinished = self.work_dir / f"{name}.unfinished"
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir(parents=True)
            write(unfinished)
            unfinished.rename(folder)
        return folder


def _place(folder: Path, label: int, name: str) -> Path:
    (folder / f"{label:04}").mkdir(exist_ok=True)
    return folder / f"{label:04}" / name


def _repeat(source: Path, count: int, folder: Path) -> None:
    rows = forebay.Dataset(source).index.to_pylist()
    for number in range(count):
        row = rows[number * len(rows) // count]
        original = source / row["key"]
        shutil.copyfile(original, _place(folder, row.get("label", 0), f"{number}{original.suffix}"))


def _repeat_coco(source: Path, count: int, folder: Path) -> None:
    """`source` is laid out as COCO's archives unpack."""
    rows = forebay.Dataset(source / "annotations/instances_val2017.json").index.to_pylist()
    chosen = [rows[number * len(rows) // count] for number in range(count)]
    for number, row in enumerate(chosen):
        shutil.copyfile(source / "val2017" / row["key"], _place(folder, 0, f"{number}.jpg"))
    _write_instances(chosen, folder)


def _write_instances(rows: list[dict[str, Any]], folder: Path) -> None:
    images, objects = [], []
    for number, row in enumerate(rows):
        images.append(
            {
                "id": number,
                "file_name": f"0000/{number}.jpg",
                "width": row["width"],
                "height": row["height"],
            }
        )
        for (left, top, right, bottom), label, is_crowd in zip(
            row["boxes"], row["labels"], row["iscrowd"], strict=True
        ):
            box = [left, top, right - left, bottom - top]
            objects.append(
                {"image_id": number, "category_id": label, "bbox": box, "iscrowd": int(is_crowd)}
            )
    categories = [
        {"id": label, "name": str(label)} for label in {it["category_id"] for it in objects}
    ]
    objects = [{"id": number, **it} for number, it in enumerate(objects)]
    (folder / INSTANCES).write_text(
        json.dumps({"images": images, "annotations": objects, "categories": categories})
    )


def _generate(workload: Workload, count: int, folder: Path) -> None:
    from PIL import Image

    random = np.random.default_rng(0)

    def noise(width: int, height: int) -> Image.Image:
        return Image.fromarray(random.integers(0, 256, (height, width, 3), np.uint8))

    rows = []
    for number in range(count):
        path = _place(folder, number % workload.classes, f"{number}.jpg")
        if workload is RANDOM:
            noise(workload.side, workload.side).save(path, quality=75)
        elif workload is CIFAR10:
            noise(6, 6).resize((workload.side, workload.side)).save(path, quality=75)
        else:
            # Shapes and grain, at about the size and the bytes of an ImageNet photo.
            size = (500, 375) if number % 4 else (375, 500)
            photo = Image.blend(noise(24, 24).resize(size), noise(*size), 0.07)
            photo.save(path, quality=95, subsampling=0)
            boxes = np.sort(random.uniform(0, size, (7, 2, 2)), axis=1).reshape(7, 4).tolist()
            rows.append(
                {
                    "width": size[0],
                    "height": size[1],
                    "boxes": boxes,
                    "labels": [1] * 7,
                    "iscrowd": [0] * 7,
                }
            )
    if workload.has_boxes:
        _write_instances(rows, folder)
