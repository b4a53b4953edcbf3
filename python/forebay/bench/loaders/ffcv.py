"""FFCV, which reads only its own file: raw pixels, or JPEGs encoded again at its default of 90."""

from pathlib import Path

import numpy as np
from ffcv import DatasetWriter, Loader, fields, transforms
from ffcv.fields import decoders
from ffcv.loader import OrderOption
from ffcv.reader import Reader
from torchvision.datasets import ImageFolder

from forebay.bench.case import Batches, Case, cores
from forebay.bench.workloads import Workload


def write(workload: Workload, folder: Path, form: str, to: Path) -> None:
    image = fields.RGBImageField(write_mode="raw" if form == "ffcv-raw" else "jpg")
    columns = {"image": image, "label": fields.IntField()}
    writer = DatasetWriter(str(to / "data.beton"), columns, page_size=64 << 20, num_workers=cores())
    writer.from_indexed_dataset(ImageFolder(folder))


def load(case: Case) -> Batches:
    """Its batches are channels-last, which spares it a transposition."""
    workload, path, rows = case.workload, f"{case.source}/data.beton", None
    if workload.crops:
        decoder = decoders.RandomResizedCropRGBImageDecoder((workload.side, workload.side))
    else:
        decoder = decoders.SimpleRGBImageDecoder()
    if case.condition:
        rows = np.flatnonzero(np.isin(Reader(path).metadata["f1"], workload.kept))
    normalize = transforms.NormalizeImage(
        255 * np.array(workload.mean), 255 * np.array(workload.std), np.float32
    )
    to_torch = [transforms.ToTensor(), transforms.ToTorchImage()]
    loader: Batches = Loader(
        path,
        case.batch_size,
        num_workers=case.threads,
        order=OrderOption.RANDOM,
        os_cache=True,
        distributed=case.ranks > 1,
        seed=0,
        indices=rows,
        drop_last=False,
        pipelines={
            "image": [decoder, transforms.RandomHorizontalFlip(), normalize, *to_torch],
            "label": [decoders.IntDecoder(), transforms.ToTensor(), transforms.Squeeze(1)],
        },
    )
    return loader
