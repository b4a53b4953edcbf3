"""What many ranks cost: the caches of four simulated nodes, and planning a huge epoch (Linux)."""

import multiprocessing
import time
from argparse import Namespace
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import forebay
from forebay import _native
from forebay.bench.data import Data
from forebay.bench.forms import stored
from forebay.bench.machine import megabytes
from forebay.bench.node import Node, node
from forebay.bench.workloads import PHOTOS

NODES, GLOBAL_BATCH, EPOCHS = 4, 256, 30
SAMPLES, RANKS, RANKS_PER_NODE, BATCH_SIZE = 10**9, 1024, 8, 64


def run(data: Data, arguments: Namespace) -> Iterator[dict[str, Any]]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:
        yield fresh_process.submit(_plan).result()
    with node(data) as here:
        for form in ("files", "pack"):
            yield {"form": form, **_locality(here, stored(data, PHOTOS, form))}


def _plan() -> dict[str, float]:
    before, start = megabytes("VmRSS"), time.perf_counter()
    sampling = _native.Sampling(
        SAMPLES, len=SAMPLES, repeats=1, weights=None, parts=None, groups=None
    )
    nodes = [rank // RANKS_PER_NODE for rank in range(RANKS)]
    order = {"shuffle": True, "drop_last": False, "uneven": False}
    course = _native.Course(
        sampling, seed=0, batch_size=BATCH_SIZE, rank=RANKS - 1, nodes=nodes, **order
    )
    steps = course.rest(0, 0)
    for step in (0, len(steps) - 1):
        steps.batch(step)
    return {
        "planning_seconds": time.perf_counter() - start,
        "megabytes": megabytes("VmHWM") - before,
    }


def _locality(here: Node, folder: Path) -> dict[str, float]:
    url, caches, shares = here.serve(folder), [], []
    for rank in range(NODES):
        caches.append(here.use_cache(f"{folder.name}-{rank}"))
        loader = forebay.Loader(
            forebay.Dataset(url),
            GLOBAL_BATCH // NODES,
            True,
            transform=PHOTOS.transform(),
            rank=rank,
            world_size=NODES,
            decoded_cache=False,
            output="numpy",
        )
        for epoch in range(EPOCHS):
            before = loader.stats()
            deque(loader, 0)
            after = loader.stats()
            if epoch >= 2:
                shares.append(
                    1
                    - (after.bytes_fetched - before.bytes_fetched)
                    / (after.bytes_read - before.bytes_read)
                )
    return {
        "mean_own_share": sum(shares) / len(shares),
        "least_own_share": min(shares),
        "most_stored": max(map(_disk_use, caches)) / _disk_use(folder),
    }


def _disk_use(folder: Path) -> int:
    return sum(512 * path.stat().st_blocks for path in folder.rglob("*"))


def describe(result: dict[str, Any]) -> str:
    if "form" not in result:
        return (
            f"{SAMPLES:,} samples on {RANKS:,} ranks: the first and the last step are planned in "
            f"{result['planning_seconds']:.3f} s and {result['megabytes']:.1f} MB"
        )
    return (
        f"{NODES} nodes, {result['form']}, epochs 3 to {EPOCHS}: {result['mean_own_share']:.1%} of "
        f"the bytes from the node's own cache (at worst {result['least_own_share']:.1%}); "
        f"a node stores at most {result['most_stored']:.1%}"
    )
