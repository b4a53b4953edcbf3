"""Each contender in the fastest set-up that we found for it, on all cores."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import forebay
from forebay.bench.workloads import Workload

PEERS = {"pytorch": "torchvision", "dali": "nvidia.dali", "ffcv": "ffcv"}
"""Each peer, and the module that it needs."""

Batches = Iterable[tuple[Any, Any]]


@dataclass(frozen=True)
class Case:
    workload: Workload
    source: Path
    batch_size: int
    decoded: bool


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def open_forebay(case: Case) -> Batches:
    return forebay.Loader(
        forebay.Dataset(case.source),
        case.batch_size,
        shuffle=True,
        transform=case.workload.transform(),
        decoded_cache=case.decoded,
    )


def open_pytorch(case: Case) -> Batches:
    """torchvision's own decoder and uint8 transforms, which are faster than going through PIL."""
    import torch
    from torchvision import datasets, io
    from torchvision.transforms import v2

    workload = case.workload
    steps = [v2.RandomResizedCrop(workload.side)] if workload.crops else []
    steps += [v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32, scale=True)]
    steps.append(v2.Normalize(workload.mean, workload.std, inplace=True))
    dataset = datasets.ImageFolder(
        case.source, v2.Compose(steps), loader=lambda path: io.decode_image(path, mode="RGB")
    )
    return torch.utils.data.DataLoader(
        dataset,
        case.batch_size,
        shuffle=True,
        num_workers=cores(),
        persistent_workers=True,
        multiprocessing_context="fork",
    )


class DaliEpochs:
    """DALI's CPU pipeline, which decodes only the crop. Its batches reach torch without a copy."""

    def __init__(self, case: Case) -> None:
        from nvidia.dali import Pipeline, fn, types

        workload = case.workload
        self._batch_size = case.batch_size
        self._pipeline = Pipeline(case.batch_size, num_threads=cores(), device_id=None, seed=0)
        with self._pipeline:
            files, labels = fn.readers.file(
                file_root=str(case.source),
                shuffle_after_epoch=True,
                pad_last_batch=True,
                dont_use_mmap=True,
                name="reader",
            )
            if workload.crops:
                images = fn.decoders.image_random_crop(
                    files,
                    random_area=[0.08, 1.0],
                    random_aspect_ratio=[3 / 4, 4 / 3],
                    num_attempts=10,
                )
                images = fn.resize(
                    images, size=[workload.side] * 2, interp_type=types.INTERP_LINEAR
                )
            else:
                images = fn.decoders.image(files)
            images = fn.crop_mirror_normalize(
                images,
                dtype=types.FLOAT,
                output_layout="CHW",
                mean=[255 * value for value in workload.mean],
                std=[255 * value for value in workload.std],
                mirror=fn.random.coin_flip(),
            )
            self._pipeline.set_outputs(images, labels)
        self._pipeline.build()

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        from torch.utils.dlpack import from_dlpack

        samples = self._pipeline.epoch_size("reader")
        for left in range(samples, 0, -self._batch_size):
            images, labels = (from_dlpack(output.as_tensor()) for output in self._pipeline.run())
            yield images[:left], labels[:left, 0]


def write_ffcv(folder: Path, decoded: bool, to: Path) -> None:
    """FFCV reads only its own files: raw pixels, or JPEGs encoded again at its default of 90."""
    from ffcv import DatasetWriter, fields
    from torchvision.datasets import ImageFolder

    image = fields.RGBImageField(write_mode="raw" if decoded else "jpg")
    columns = {"image": image, "label": fields.IntField()}
    writer = DatasetWriter(str(to / "data.beton"), columns, page_size=64 << 20, num_workers=cores())
    writer.from_indexed_dataset(ImageFolder(folder))


def open_ffcv(case: Case, workers: int | None = None) -> Batches:
    """Its batches are channels-last, which spares it a transposition."""
    from ffcv import Loader, transforms
    from ffcv.fields import decoders
    from ffcv.loader import OrderOption

    workload = case.workload
    if workload.crops:
        decoder = decoders.RandomResizedCropRGBImageDecoder((workload.side, workload.side))
    else:
        decoder = decoders.SimpleRGBImageDecoder()
    normalize = transforms.NormalizeImage(
        255 * np.array(workload.mean), 255 * np.array(workload.std), np.float32
    )
    to_torch = [transforms.ToTensor(), transforms.ToTorchImage()]
    loader: Batches = Loader(
        str(case.source / "data.beton"),
        case.batch_size,
        num_workers=workers or cores(),
        order=OrderOption.RANDOM,
        os_cache=True,
        drop_last=False,
        pipelines={
            "image": [decoder, transforms.RandomHorizontalFlip(), normalize, *to_torch],
            "label": [decoders.IntDecoder(), transforms.ToTensor(), transforms.Squeeze(1)],
        },
    )
    return loader


OPENERS: dict[str, Callable[[Case], Batches]] = {
    "forebay": open_forebay,
    "pytorch": open_pytorch,
    "dali": DaliEpochs,
    "ffcv": open_ffcv,
    # On thumbnails, handing work to its threads can cost FFCV more than they gain.
    "ffcv-1-worker": functools.partial(open_ffcv, workers=1),
}
