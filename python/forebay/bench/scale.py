"""The time to the first batch, and the memory of a rank, on remote packs of millions (Linux)."""

import itertools
import multiprocessing
import os
import statistics
import time
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import forebay
from forebay.bench.data import Data
from forebay.bench.forms import pack
from forebay.bench.machine import megabytes
from forebay.bench.node import node
from forebay.bench.workloads import CIFAR10

SAMPLES = 1_000_000
BATCH_SIZE = 64
BATCHES = 300


def run(data: Data, arguments: Namespace) -> Iterator[dict[str, Any]]:
    count = data.count(SAMPLES)
    with node(data) as here:
        million = data.prepared(f"scale-{count}", partial(_write_pack, data.folder(CIFAR10), count))
        ten_million = data.prepared(f"scale-{10 * count}", partial(_repeat_pack, million, 10))
        for folder in (million, ten_million):
            url, runs = here.serve(folder), []
            for _ in range(arguments.repeats):
                here.empty_cache()
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:
                    runs.append(fresh_process.submit(_measure, url).result())
            yield {key: statistics.median(run[key] for run in runs) for key in runs[0]}


def _with_keys(index: pa.Table, seed: int) -> pa.Table:
    """Keys like ImageNet's, since repeated ones would compress unfairly well."""
    numbers = np.random.default_rng(seed).integers(0, 10**6, len(index))
    keys = [f"n{row // 1300:08}/n{row // 1300:08}_{it}.JPEG" for row, it in enumerate(numbers)]
    return index.set_column(index.schema.get_field_index("key"), "key", pa.array(keys))


def _write_pack(folder: Path, count: int, to: Path) -> None:
    source, pinned = forebay.Dataset(folder), to.with_suffix(".parquet")
    source.select(np.arange(count) % len(source)).save_index(pinned)
    pq.write_table(_with_keys(pq.read_table(pinned), 0), pinned)
    pack(pinned, to)
    pinned.unlink()


def _repeat_pack(source: Path, times: int, to: Path) -> None:
    """An index that names each stored sample several times, which spares the disk."""
    index = pq.read_table(source / "index.parquet")
    with pq.ParquetWriter(to / "index.parquet", index.schema, compression="zstd") as writer:
        for seed in range(times):
            writer.write_table(_with_keys(index, seed), row_group_size=2**18)
    for shard in source.glob("*.tar"):
        os.link(shard, to / shard.name)


def _measure(url: str) -> dict[str, float]:
    start = time.perf_counter()
    dataset = forebay.Dataset(url)
    batches = iter(
        forebay.Loader(
            dataset,
            BATCH_SIZE,
            True,
            transform=CIFAR10.transform(),
            output="numpy",
            decoded_cache=False,
        )
    )
    next(batches)
    seconds = time.perf_counter() - start
    for _ in itertools.islice(batches, BATCHES):
        pass
    return {
        "samples": len(dataset),
        "first_batch_seconds": seconds,
        "peak_megabytes": megabytes("VmHWM"),
    }


def describe(result: dict[str, Any]) -> str:
    return (
        f"{result['samples']:,.0f} samples: "
        f"first batch in {result['first_batch_seconds']:.2f} s, "
        f"the whole process at most {result['peak_megabytes']:.0f} MB"
    )
