"""The folders that hold the workloads: the user's images, or generated stand-ins."""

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
from forebay.bench.workloads import CIFAR10, INSTANCES, PHOTOS, RANDOM, Workload

_TWELVE_MEGAPIXELS = (4000, 3000)


@dataclass(frozen=True)
class Data:
    work_dir: Path
    real: dict[str, Path | None]
    scale: float
    bucket: str | None = None

    @property
    def log(self) -> Path:
        return self.work_dir / "contenders.log"

    def count(self, full: int) -> int:
        """Even, so that no peer pads an epoch for two ranks."""
        return 2 * max(1, round(full * self.scale / 2))

    def origin(self, workload: Workload) -> str:
        if workload.codec:
            return f"{self.origin(PHOTOS)}, converted"
        if workload.name == RANDOM.name:
            return "noise"
        return "real images" if self.real[workload.name] else "generated stand-ins"

    def folder(self, workload: Workload) -> Path:
        """The workload at its full size, as separate files. Too few real images are repeated."""
        count, source = self.count(workload.samples), self.real.get(workload.name)
        name = f"{workload.name}-{count}"
        if workload.codec:
            photos = self.folder(PHOTOS)
            name = photos.name.replace(PHOTOS.name, name)
            return self.prepared(name, lambda to: _convert(workload, photos, count, to))
        if source is None:
            return self.prepared(name, lambda to: _generate(workload, count, to))
        tag = hashlib.sha256(bytes(source.resolve())).hexdigest()[:8]
        repeat = _repeat_coco if workload.has_boxes else _repeat
        return self.prepared(f"{name}-{tag}", lambda to: repeat(workload, source, count, to))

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


def _spread(rows: list[Any], count: int) -> list[Any]:
    return [rows[number * len(rows) // count] for number in range(count)]


def _repeat(workload: Workload, source: Path, count: int, folder: Path) -> None:
    for number, row in enumerate(_spread(forebay.Dataset(source).index.to_pylist(), count)):
        original, label = source / row["key"], row.get("label", number) % workload.classes
        shutil.copyfile(original, _place(folder, label, f"{number}{original.suffix.lower()}"))


def _convert(workload: Workload, source: Path, count: int, folder: Path) -> None:
    from PIL import Image

    for number, original in enumerate(_spread(sorted(source.glob("*/*")), count)):
        path = _place(folder, number % workload.classes, f"{number}.jpg")
        photo = Image.open(original).convert("RGB")
        if workload.codec == "png":
            photo.save(path.with_suffix(".png"))
        elif workload.codec == "progressive":
            photo.save(path, quality=90, progressive=True)
        else:
            # Tiled, as an enlarged photo would have no detail to decode.
            large = Image.new("RGB", _TWELVE_MEGAPIXELS)
            for left in range(0, large.width, photo.width):
                for top in range(0, large.height, photo.height):
                    large.paste(photo, (left, top))
            large.save(path, quality=90)


def _repeat_coco(_: Workload, source: Path, count: int, folder: Path) -> None:
    """`source` is laid out as COCO's archives unpack."""
    rows = forebay.Dataset(source / "annotations/instances_val2017.json").index.to_pylist()
    chosen = _spread(rows, count)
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
        if workload.name == RANDOM.name:
            noise(workload.side, workload.side).save(path, quality=75)
        elif workload.name == CIFAR10.name:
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
                    "labels": [1 + (7 * number + it) % 80 for it in range(7)],
                    "iscrowd": [0] * 7,
                }
            )
    if workload.has_boxes:
        _write_instances(rows, folder)
