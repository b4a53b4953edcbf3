"""What is loaded, and the folders that hold it."""

import hashlib
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import forebay
from forebay import transforms as T


@dataclass(frozen=True)
class Workload:
    """An optional RandomResizedCrop, a horizontal flip and normalisation to float32."""

    name: str
    samples: int
    classes: int
    side: int
    crops: bool
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    batch_sizes: tuple[int, ...]

    def transform(self) -> list[T.Transform]:
        crop = [T.RandomResizedCrop(self.side)] if self.crops else []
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
RANDOM = Workload("random", 45_000, 20, 256, False, (0.5, 0.5, 0.5), (0.2, 0.2, 0.2), (16, 64, 128))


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
        return self.prepared(
            f"{workload.name}-{count}-{tag}", lambda to: _repeat(source, count, to)
        )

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


def _generate(workload: Workload, count: int, folder: Path) -> None:
    from PIL import Image

    random = np.random.default_rng(0)

    def noise(width: int, height: int) -> Image.Image:
        return Image.fromarray(random.integers(0, 256, (height, width, 3), np.uint8))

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
