"""What a checkpoint costs: the stall, the time until it is durable, and the load (Linux)."""

import multiprocessing
import os
import shutil
import statistics
import threading
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from forebay.bench.data import Data
from forebay.bench.machine import megabytes, touch_free_memory
from forebay.bench.node import Node, node

# Stands in for an accelerator's forward and backward pass.
PASS_SECONDS = 0.3
TIMED_SAVES = 3
SIZES = {"150MB": 0.15e9, "500MB": 0.5e9, "1.5GB": 1.5e9, "5GB": 5e9}
ROWS = ("gpt2-disk", "gpt2-s3", "small-disk", *SIZES)


def shapes_of(row: str, scale: float) -> list[tuple[int, ...]]:
    """Adam adds two tensors of the same shape to each, and a step."""
    if row in SIZES:
        return [(1024, 1024)] * max(1, round(SIZES[row] * scale / 12 / 2**20))
    if row.startswith("small"):
        return [(32, 32)] * max(1, round(2500 * scale))
    width = max(1, round(768 * scale))
    sides = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    block = [(width,)] * 4 + [shape for matrix in sides for shape in (matrix, matrix[1:])]
    return [(50257, width), (1024, width), *block * 12, (width,), (width,)]


def run(data: Data, arguments: Namespace) -> Iterator[dict[str, Any]]:
    from forebay.bench.savers import SAVERS

    only = set(arguments.only or ())
    if unknown := only - {*ROWS, *SAVERS}:
        raise ChildProcessError(f"--only takes {', '.join([*ROWS, *SAVERS])}, not {unknown.pop()}")
    with node(data) as here:
        for row in [it for it in ROWS if it in only] or ROWS:
            names = [it for it in SAVERS if it in only] or list(SAVERS)
            if row in SIZES:
                names = ["forebay"]
            elif row.startswith("small"):
                # Their stager needs a descriptor for each tensor, more than a process may have.
                names = [name for name in names if not name.startswith("async_save-")]
            elif row.endswith("s3"):
                names = [name for name in names if name != "copy_"]
            runs: dict[str, list[dict[str, list[float]]]] = {name: [] for name in names}
            for _ in range(arguments.repeats):
                for name in names:
                    runs[name].append(_in_fresh_process(here, data, row, name))
            for name, own in runs.items():
                times = {key: [it for run in own for it in run[key]] for key in own[0]}
                yield {
                    "row": row,
                    "saver": name,
                    **{key: statistics.median(it) for key, it in times.items()},
                }


def _in_fresh_process(here: Node, data: Data, row: str, name: str) -> dict[str, list[float]]:
    folder = data.work_dir / "checkpoints"
    shutil.rmtree(folder, ignore_errors=True)
    url = f"{here.empty_bucket('checkpoints')}/run" if row.endswith("s3") else str(folder)
    os.sync()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        times = process.submit(_measure, name, shapes_of(row, data.scale), url).result()
    shutil.rmtree(folder, ignore_errors=True)
    if row.endswith("s3"):
        here.empty_bucket("checkpoints")
    return times


def _timed(work: Callable[..., object], *arguments: Any) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def _measure(name: str, shapes: list[tuple[int, ...]], url: str) -> dict[str, list[float]]:
    from forebay.bench.savers import SAVERS, Job

    job = Job(shapes)
    saver, tensors = SAVERS[name](job, url), job.tensors().values()
    Path("/proc/self/clear_refs").write_text("5")
    before, stalls, durable = megabytes("VmRSS"), [], []
    for step in range(1 + TIMED_SAVES):
        for tensor in tensors:
            tensor.add_(1)
        touch_free_memory(sum(tensor.nbytes for tensor in tensors) * 5 // 4)
        start = time.perf_counter()
        stall = _timed(saver.save, step)
        if name.endswith("overlap"):
            # Waking late, because another thread holds the interpreter, is time lost too.
            stall += _timed(threading.Event().wait, PASS_SECONDS) - PASS_SECONDS
            stall += _timed(saver.before_step)
        saver.wait()
        stalls.append(stall)
        durable.append(time.perf_counter() - start)
        time.sleep(PASS_SECONDS)
    times = {"first_stall": stalls[:1], "stall": stalls[1:], "durable": durable[1:]}
    times["added_megabytes"] = [megabytes("VmHWM") - before]
    sums = [float(tensor.sum()) for tensor in tensors]

    def load() -> float:
        for tensor in job.tensors().values():
            tensor.zero_()
        seconds = _timed(saver.load, TIMED_SAVES)
        if [float(tensor.sum()) for tensor in job.tensors().values()] != sums:
            raise ChildProcessError(f"{name} has not loaded what it saved")
        return seconds

    if "://" not in url or name.startswith("forebay"):
        times["load"] = [load() for _ in range(TIMED_SAVES)]
    saver.leave_memory()
    for path in filter(Path.is_file, Path(url).rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    times["cold_load"] = [load()]
    if name == "copy_":
        del times["durable"], times["cold_load"]
    return times


def describe(result: dict[str, Any]) -> str:
    keys = ("stall", "first_stall", "durable", "load", "cold_load")
    seconds = (f"{key.replace('_', ' ')} {result[key]:.3f} s" for key in keys if key in result)
    memory = f"{result['added_megabytes']:.0f} MB added"
    return f"{result['row']}, {result['saver']}: {', '.join(seconds)}, {memory}"
