"""The loader's resident memory over twenty epochs, by dataset size and prefetch depth (Linux)."""

import multiprocessing
import time
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import forebay
from forebay.bench.data import Data
from forebay.bench.machine import megabytes
from forebay.bench.workloads import PHOTOS

EPOCHS = 20
BATCH_SIZE = 64


def run(data: Data, arguments: Namespace) -> Iterator[dict[str, Any]]:
    folder, samples = data.folder(PHOTOS), data.count(PHOTOS.samples)
    for step, prefetch in ((4, 3), (1, 3), (4, 8)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:
            peaks = fresh_process.submit(_measure, folder, step, prefetch).result()
        yield {
            "samples": len(range(0, samples, step)),
            "prefetch": prefetch,
            "peak_megabytes": peaks,
        }


def _measure(folder: Path, step: int, prefetch: int) -> list[float]:
    """The peak after each epoch, above what the process held before the first."""
    dataset = forebay.Dataset(folder)
    loader = forebay.Loader(
        dataset.select(range(0, len(dataset), step)),
        BATCH_SIZE,
        shuffle=True,
        transform=PHOTOS.transform(),
        decoded_cache=False,
        output="numpy",
        prefetch=prefetch,
    )
    before, peaks = megabytes("VmRSS"), []
    for _ in range(EPOCHS):
        for number, _batch in enumerate(loader):
            if number == 1:
                # A slow step, so that the window fills.
                time.sleep(0.5)
        peaks.append(megabytes("VmHWM") - before)
    return peaks


def describe(result: dict[str, Any]) -> str:
    peaks = result["peak_megabytes"]
    return (
        f"{result['samples']:,} photos, prefetch {result['prefetch']}: peak {peaks[0]:.0f} MB "
        f"after epoch 1, {peaks[1]:.0f} MB after 2, {peaks[-1]:.0f} MB after {len(peaks)}"
    )
