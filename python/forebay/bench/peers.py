"""Each contender in the fastest set-up that we found for it, on all cores."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import forebay
from forebay.bench import torch_peers
from forebay.bench.case import Batches, Case, cores
from forebay.bench.workloads import EROSION

PEERS = {
    "pytorch": ("torchvision", "albumentations", "pycocotools"),
    "dali": ("nvidia.dali",),
    "ffcv": ("ffcv",),
    "ray": ("ray.data", "torchvision"),
    "webdataset": ("torchvision", "webdataset"),
    "s3torchconnector": ("torchvision", "s3torchconnector"),
}
"""Each peer, and the modules that it needs."""


def open_forebay(case: Case) -> Batches:
    dataset = forebay.Dataset(case.source)
    return forebay.Loader(
        dataset.filter(case.condition) if case.condition else dataset,
        case.batch_size,
        shuffle=True,
        transform=case.workload.transform(),
        decoded_cache=case.decoded,
        rank=case.rank,
        world_size=case.ranks,
        threads=-(-cores() // case.ranks),
    )


class DaliEpochs:
    """DALI's CPU pipeline, which decodes only the crop. Its batches reach torch without a copy."""

    def __init__(self, case: Case) -> None:
        from nvidia.dali import Pipeline, fn, types

        workload = case.workload
        self._batch_size = case.batch_size
        self._pipeline = Pipeline(case.batch_size, num_threads=cores(), device_id=None, seed=0)
        reading: dict[str, Any] = {
            "shuffle_after_epoch": True,
            "pad_last_batch": True,
            "dont_use_mmap": True,
            "name": "reader",
        }
        with self._pipeline:
            if workload.has_boxes:
                images, labels = _dali_safe_crops(case.source, reading)
            else:
                files, labels = fn.readers.file(file_root=case.source, **reading)
                crop: dict[str, Any] = {
                    "random_area": [0.08, 1.0],
                    "random_aspect_ratio": [3 / 4, 4 / 3],
                    "num_attempts": 10,
                }
                images = (
                    fn.decoders.image_random_crop(files, **crop)
                    if workload.crops
                    else fn.decoders.image(files)
                )
            if workload.crops:
                images = fn.resize(
                    images, size=[workload.side] * 2, interp_type=types.INTERP_LINEAR
                )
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


def _dali_safe_crops(instances: str, reading: dict[str, Any]) -> tuple[Any, Any]:
    """DALI has no such crop, so arithmetic makes one. It is spared moving the boxes."""
    from nvidia.dali import fn, math

    outputs: Any = fn.readers.coco(
        file_root=str(Path(instances).parent),
        annotations_file=instances,
        ratio=True,
        ltrb=True,
        image_ids=True,
        include_iscrowd=False,
        **reading,
    )
    files, boxes, _, image_ids = outputs
    # Without boxes, these are the greatest and the least float.
    start = math.clamp(fn.reductions.min(boxes, axes=0)[:2], 0.0, 1.0)
    end = math.clamp(fn.reductions.max(boxes, axes=0)[2:], 0.0, 1.0)
    start, end = math.min(start, end), math.max(start, end)
    margin = (end - start) * (EROSION / 2)
    start = (start + margin) * fn.random.uniform(range=(0, 1), shape=2)
    end = 1 - (1 - end + margin) * fn.random.uniform(range=(0, 1), shape=2)
    return fn.decoders.image_slice(files, start, end - start), image_ids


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
        f"{case.source}/data.beton",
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
    "local": open_forebay,
    "single": open_forebay,
    "ray": torch_peers.RayEpochs,
    "unfiltered": open_forebay,
    "pytorch": torch_peers.open_pytorch,
    "webdataset": torch_peers.open_webdataset,
    "s3torchconnector": torch_peers.open_s3torchconnector,
    "dali": DaliEpochs,
    "ffcv": open_ffcv,
    # On thumbnails, handing work to its threads can cost FFCV more than they gain.
    "ffcv-1-worker": functools.partial(open_ffcv, workers=1),
}
