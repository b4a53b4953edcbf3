"""What the peers that leave decoding and transforms to their user run for each sample."""

import contextlib
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset, default_collate
from torchvision import io
from torchvision.transforms import v2

from forebay.bench.case import Batches
from forebay.bench.records import Note
from forebay.bench.workloads import EROSION, LEAST_AREA, LEAST_VISIBILITY, Workload

SHUFFLE_BUFFER = 200

Maker = Callable[[bytes, Note], tuple[Any, Note]]

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
# Only COCO needs it, but its import must not count as a loader's start-up.
with contextlib.suppress(ImportError):
    import albumentations


def decode(file: bytes) -> Any:
    return io.decode_image(torch.frombuffer(bytearray(file), dtype=torch.uint8), mode="RGB")


def maker(workload: Workload) -> Maker:
    """torchvision's decoder and uint8 transforms, which are faster than PIL."""
    if workload.has_boxes:
        return _detection(workload)
    steps = [v2.RandomResizedCrop(workload.side)] if workload.crops else []
    steps += [v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32, scale=True)]
    transform = v2.Compose([*steps, v2.Normalize(workload.mean, workload.std, inplace=True)])
    return lambda file, label: (transform(decode(file)), label)


def _detection(workload: Workload) -> Maker:
    """Albumentations on OpenCV's decoder, as the workload was published."""
    import cv2
    import numpy as np

    cv2.setNumThreads(0)
    transform = albumentations.Compose(
        [
            albumentations.RandomSizedBBoxSafeCrop(workload.side, workload.side, EROSION),
            albumentations.HorizontalFlip(),
            albumentations.Normalize(workload.mean, workload.std),
            albumentations.ToTensorV2(),
        ],
        albumentations.BboxParams(
            "pascal_voc",
            ["labels"],
            LEAST_AREA,
            LEAST_VISIBILITY,
            clip=True,
            filter_invalid_bboxes=True,
        ),
    )

    def make(file: bytes, note: Note) -> tuple[Any, Note]:
        image = cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR_RGB)
        done = transform(image=image, bboxes=note["boxes"], labels=note["labels"])
        # Lists leave a worker much faster than small tensors do.
        return done["image"], {**note, "boxes": done["bboxes"], "labels": done["labels"]}

    return make


def collate(samples: Sequence[tuple[Any, Note]]) -> tuple[Any, Any]:
    images, notes = map(list, zip(*samples, strict=True))
    return default_collate(images), notes if isinstance(notes[0], dict) else torch.tensor(notes)


def data_loader(dataset: Any, batch_size: int, workers: int, **options: Any) -> Batches:
    warnings.filterwarnings("ignore", "This DataLoader will create")
    options["shuffle"] = not isinstance(dataset, IterableDataset) and not options.get("sampler")
    return DataLoader(
        dataset, batch_size, num_workers=workers, persistent_workers=workers > 0, **options
    )
