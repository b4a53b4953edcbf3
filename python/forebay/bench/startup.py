"""How long the import and the command take, beside an interpreter that does nothing."""

import statistics
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from forebay.bench.data import Data
from forebay.bench.node import node
from forebay.bench.workloads import PHOTOS

_RUNS_PER_REPEAT = 5


def run(data: Data, arguments: Namespace) -> Iterator[dict[str, Any]]:
    command, photos = Path(sys.executable).with_name("forebay"), data.folder(PHOTOS)
    first_batch = f"next(iter(forebay.Loader(forebay.Dataset({str(photos)!r}), 1, output='numpy')))"
    lines: dict[str, list[str | Path]] = {
        "python": [sys.executable, "-c", "pass"],
        "import forebay": [sys.executable, "-c", "import forebay"],
        "import torchvision": [sys.executable, "-c", "import torchvision"],
        "a script to its first batch": [sys.executable, "-c", f"import forebay; {first_batch}"],
        "forebay --version": [command, "--version"],
        "forebay info": [command, "info", photos],
        "forebay check": [command, "check", photos],
    }
    with node(data):
        for name, line in lines.items():
            seconds: list[float] = []
            while len(seconds) < _RUNS_PER_REPEAT * arguments.repeats and sum(seconds[1:]) < 5:
                start = time.perf_counter()
                subprocess.run(line, check=True, capture_output=True)
                seconds.append(time.perf_counter() - start)
            yield {"row": name, "seconds": statistics.median(seconds[1:])}


def describe(result: dict[str, Any]) -> str:
    return "{row}: {seconds:.3f} s".format(**result)
