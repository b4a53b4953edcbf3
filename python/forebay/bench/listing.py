"""The time to index a million files, beside the time that `find` takes to list and size them."""

import functools
import statistics
import subprocess
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import forebay
from forebay.bench.data import Data
from forebay.bench.node import Node, node

FILES = 1_000_000


def run(data: Data, arguments: Namespace) -> Iterator[dict[str, Any]]:
    with node(data) as here:
        yield from _run(data, here, arguments.repeats)


def _run(data: Data, here: Node, repeats: int) -> Iterator[dict[str, Any]]:
    files = data.count(FILES)
    for folders in (1000, 1):
        root = data.prepared(f"index-{files}-{folders}", functools.partial(_touch, files, folders))
        find = ["find", str(root.absolute()), "-type", "f", "-printf", "%s %p\n"]
        jobs: dict[str, Callable[[], object]] = {
            "forebay": functools.partial(forebay.Dataset, root),
            "find": functools.partial(subprocess.run, find, stdout=subprocess.DEVNULL, check=True),
        }
        rounds = []
        for _ in range(1 + repeats):
            here.empty_cache()
            rounds.append({name: _time(job) for name, job in jobs.items()})
        seconds = {name: statistics.median(times[name] for times in rounds[1:]) for name in jobs}
        yield {"files": len(forebay.Dataset(root)), "folders": folders, "seconds": seconds}


def _touch(files: int, folders: int, root: Path) -> None:
    for label in range(min(folders, files)):
        folder = root / f"n{label:08}"
        folder.mkdir()
        for number in range(label, files, folders):
            (folder / f"n{label:08}_{number}.JPEG").touch()


def _time(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def describe(result: dict[str, Any]) -> str:
    times = ", ".join(f"{name} {seconds:.2f} s" for name, seconds in result["seconds"].items())
    return (
        f"{result['files']:,} files, {result['files'] // result['folders']:,} to a folder: {times}"
    )
