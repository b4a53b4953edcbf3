"""The peers that run in DataLoader's worker processes."""

import contextlib
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from forebay.bench.case import Batches, Case, cores
from forebay.bench.ray_cluster import ray_cluster
from forebay.bench.workloads import EROSION, LEAST_AREA, LEAST_VISIBILITY, Workload


def _transform(workload: Workload) -> Callable[[Any], Any]:
    """torchvision's uint8 transforms, which with its own decoder are faster than PIL."""
    import torch
    from torchvision.transforms import v2

    steps = [v2.RandomResizedCrop(workload.side)] if workload.crops else []
    steps += [v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32, scale=True)]
    transform: Callable[[Any], Any] = v2.Compose(
        [*steps, v2.Normalize(workload.mean, workload.std, inplace=True)]
    )
    return transform


def decode(file: bytes) -> Any:
    import torch
    from torchvision import io

    return io.decode_image(torch.frombuffer(bytearray(file), dtype=torch.uint8), mode="RGB")


def data_loader(dataset: Any, batch_size: int, workers: int, **options: Any) -> Batches:
    from torch.utils.data import DataLoader, IterableDataset

    warnings.filterwarnings("ignore", "This DataLoader will create")
    options["shuffle"] = not isinstance(dataset, IterableDataset)
    return DataLoader(
        dataset,
        batch_size,
        num_workers=workers,
        persistent_workers=True,
        multiprocessing_context="fork",
        **options,
    )


def open_pytorch(case: Case) -> Batches:
    from torchvision import datasets, io

    if case.workload.has_boxes:
        return _open_coco(case)
    dataset = datasets.ImageFolder(
        case.source,
        _transform(case.workload),
        loader=lambda path: io.decode_image(path, mode="RGB"),
    )
    return data_loader(dataset, case.batch_size, cores())


def _open_coco(case: Case) -> Batches:
    """Albumentations on OpenCV's decoder, as the workload was published."""
    import albumentations
    import cv2
    import torch
    from pycocotools.coco import COCO

    cv2.setNumThreads(0)
    workload = case.workload
    with contextlib.redirect_stdout(None):
        coco = COCO(case.source)
    transform = albumentations.Compose(
        [
            albumentations.RandomSizedBBoxSafeCrop(workload.side, workload.side, EROSION),
            albumentations.HorizontalFlip(),
            albumentations.Normalize(workload.mean, workload.std),
            albumentations.ToTensorV2(),
        ],
        albumentations.BboxParams(
            "coco", ["labels"], LEAST_AREA, LEAST_VISIBILITY, clip=True, filter_invalid_bboxes=True
        ),
    )

    def load(image_id: int) -> tuple[Any, dict[str, Any]]:
        path = Path(case.source).parent / coco.imgs[image_id]["file_name"]
        objects = [it for it in coco.imgToAnns[image_id] if not it["iscrowd"]]
        boxes, labels = ([it[key] for it in objects] for key in ("bbox", "category_id"))
        done = transform(
            image=cv2.imread(str(path), cv2.IMREAD_COLOR_RGB), bboxes=boxes, labels=labels
        )
        # Lists leave a worker much faster than small tensors do.
        return done["image"], {
            "boxes": done["bboxes"],
            "labels": done["labels"],
            "image_id": image_id,
        }

    def collate(image_ids: list[int]) -> tuple[Any, Any]:
        images, targets = zip(*map(load, image_ids), strict=True)
        return torch.stack(images), list(targets)

    return data_loader(list(coco.imgs), case.batch_size, cores(), collate_fn=collate)


def open_webdataset(case: Case) -> Batches:
    import boto3
    import webdataset

    client, bucket = boto3.client("s3"), case.source.removeprefix("s3://")
    keys = [it["Key"] for it in client.list_objects_v2(Bucket=bucket)["Contents"]]
    urls = [
        client.generate_presigned_url("get_object", {"Bucket": bucket, "Key": key}) for key in keys
    ]
    transform = _transform(case.workload)
    shards = webdataset.WebDataset(urls, shardshuffle=len(urls), empty_check=False).shuffle(200)
    return data_loader(
        shards.map(lambda it: (transform(decode(it["jpg"])), int(it["cls"]))),
        case.batch_size,
        cores(),
    )


def open_s3torchconnector(case: Case) -> Batches:
    """Each worker waits for one file at a time, so it takes many."""
    from s3torchconnector import S3ClientConfig, S3MapDataset

    transform = _transform(case.workload)
    dataset = S3MapDataset.from_prefix(
        f"{case.source}/",
        region=os.environ["AWS_REGION"],
        endpoint=os.environ["AWS_ENDPOINT_URL"],
        transform=lambda file: (transform(decode(file.read())), int(file.key.split("/")[0])),
        s3client_config=S3ClientConfig(force_path_style=True),
    )
    return data_loader(dataset, case.batch_size, 8 * cores())


class RayEpochs:
    """Ray Data on a cluster of one node. It is spared splitting: one consumer takes everything."""

    def __init__(self, case: Case) -> None:
        self._stack = contextlib.ExitStack()
        self._stack.enter_context(ray_cluster(1, cores()))
        import numpy as np
        import ray.data

        ray.init(logging_level="ERROR", log_to_driver=False)
        ray.data.DataContext.get_current().enable_progress_bars = False
        logging.getLogger("ray.data").setLevel("ERROR")
        transform = _transform(case.workload)

        def load(batch: dict[str, Any]) -> dict[str, Any]:
            images = [transform(decode(file)).numpy() for file in batch["bytes"]]
            return {
                "image": np.stack(images),
                "label": np.array([int(Path(it).parent.name) for it in batch["path"]]),
            }

        files = ray.data.read_binary_files(
            case.source, include_paths=True, shuffle="files", override_num_blocks=8 * cores()
        )
        self._dataset, self._batch_size = (
            files.map_batches(load, batch_size=case.batch_size),
            case.batch_size,
        )

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        for batch in self._dataset.iter_torch_batches(batch_size=self._batch_size):
            yield batch["image"], batch["label"]

    def close(self) -> None:
        self._stack.close()
