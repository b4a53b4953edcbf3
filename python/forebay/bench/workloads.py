"""What is loaded."""

from dataclasses import dataclass, replace
from typing import Any

from forebay import transforms as T

EROSION, LEAST_AREA, LEAST_VISIBILITY = 0.2, 16, 0.6
INSTANCES = "instances.json"
MODES = ("default", "remote", "filtering", "multi-rank")
CONSUMERS = ("none", "model", "slow")


@dataclass(frozen=True)
class Workload:
    """An optional random crop, a horizontal flip and normalisation to float32."""

    name: str
    samples: int
    model_samples: int
    """Fewer, for when a model takes them."""
    classes: int
    side: int
    crops: bool
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    batch_size: int
    batch_sizes: tuple[int, ...]
    kept: tuple[int, ...]
    """The labels that its filter keeps."""
    has_boxes: bool = False
    codec: str | None = None
    """Its files are made from the photos: as "png", "progressive" or "12mp"."""

    @property
    def condition(self) -> str:
        labels = ", ".join(map(str, self.kept))
        return f"list_has_any(labels, [{labels}])" if self.has_boxes else f"label IN ({labels})"

    def keeps(self, note: Any) -> bool:
        return any(it in self.kept for it in (note["labels"] if self.has_boxes else [note]))

    def transform(self) -> list[T.Transform]:
        crop: list[T.Transform] = [T.RandomResizedCrop(self.side)] if self.crops else []
        if self.has_boxes:
            crop = [
                T.RandomSizedBBoxSafeCrop(self.side, self.side, EROSION),
                T.SanitizeBoundingBoxes(0, LEAST_AREA, LEAST_VISIBILITY),
            ]
        return [*crop, T.RandomHorizontalFlip(), T.Normalize(self.mean, self.std)]


PHOTOS = Workload(
    "photos",
    samples=4_000,
    model_samples=640,
    classes=10,
    side=224,
    crops=True,
    mean=(0.485, 0.456, 0.406),
    std=(0.229, 0.224, 0.225),
    batch_size=64,
    batch_sizes=(16, 64, 128),
    kept=(0,),
)
CIFAR10 = replace(
    PHOTOS,
    name="cifar10",
    samples=45_000,
    model_samples=5_120,
    side=32,
    crops=False,
    mean=(0.4914, 0.4822, 0.4465),
    std=(0.2470, 0.2435, 0.2616),
    kept=(5, 9),  # Dog and truck.
)
RANDOM = replace(
    PHOTOS,
    name="random",
    samples=45_000,
    classes=20,
    side=256,
    crops=False,
    mean=(0.5, 0.5, 0.5),
    std=(0.2, 0.2, 0.2),
    kept=(0, 13),
)
COCO = replace(
    PHOTOS,
    name="coco",
    samples=2_000,
    model_samples=160,
    classes=1,
    side=64,
    batch_size=4,
    batch_sizes=(1, 2, 4),
    kept=(17, 59, 63),  # Cat, pizza and couch.
    has_boxes=True,
)
UNUSUAL = (
    replace(PHOTOS, name="photos-12mp", samples=320, batch_size=16, codec="12mp"),
    replace(PHOTOS, name="photos-progressive", samples=2_000, codec="progressive"),
    replace(PHOTOS, name="photos-png", samples=2_000, codec="png"),
)
WORKLOADS = {it.name: it for it in (CIFAR10, RANDOM, COCO, PHOTOS, *UNUSUAL)}
