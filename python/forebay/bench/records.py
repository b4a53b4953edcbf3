"""A workload's samples as the peers store them: a file, and a note that is its label or objects."""

import json
import os
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from forebay.bench.workloads import INSTANCES, Workload

SHARDS = 16

Note = Any


def bucket_and_prefix(url: str) -> tuple[str, str]:
    bucket, _, prefix = f"{url}/".removeprefix("s3://").partition("/")
    return bucket, prefix


def s3_client() -> Any:
    import boto3
    from botocore.config import Config

    return boto3.Session().client("s3", config=Config(max_pool_connections=64))


def keys(source: str) -> list[str]:
    if "://" not in source:
        return [
            f"{folder}/{name}"[len(source) + 1 :]
            for folder, _, names in os.walk(source)
            for name in names
        ]
    bucket, prefix = bucket_and_prefix(source)
    pages = s3_client().get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
    return [it["Key"].removeprefix(prefix) for page in pages for it in page.get("Contents", ())]


def reader(source: str) -> Callable[[str], bytes]:
    if "://" not in source:
        return lambda key: Path(f"{source}/{key}").read_bytes()
    client, (bucket, prefix) = s3_client(), bucket_and_prefix(source)
    return lambda key: client.get_object(Bucket=bucket, Key=prefix + key)["Body"].read()


def listed(workload: Workload, source: str, filters: bool = False) -> list[tuple[str, Note]]:
    """The key and the note of each file of a folder."""
    if workload.has_boxes:
        records = _objects(json.loads(reader(source)(INSTANCES)))
    else:
        records = [(key, int(key.partition("/")[0])) for key in sorted(keys(source))]
    return [it for it in records if workload.keeps(it[1])] if filters else records


def _objects(instances: dict[str, Any]) -> list[tuple[str, Note]]:
    notes = {
        it["id"]: {
            "image_id": it["id"],
            "size": [it["width"], it["height"]],
            "boxes": [],
            "labels": [],
        }
        for it in instances["images"]
    }
    for it in instances["annotations"]:
        if not it["iscrowd"]:
            left, top, width, height = it["bbox"]
            notes[it["image_id"]]["boxes"].append([left, top, left + width, top + height])
            notes[it["image_id"]]["labels"].append(it["category_id"])
    return [(it["file_name"], notes[it["id"]]) for it in instances["images"]]


def shards(workload: Workload, folder: Path) -> Iterator[list[tuple[Path, Note]]]:
    """Shuffled, since streaming loaders shuffle only nearby samples."""
    records = [(folder / key, note) for key, note in listed(workload, str(folder))]
    random.Random(0).shuffle(records)
    return (records[first::SHARDS] for first in range(min(SHARDS, len(records))))
