"""What `forebay trace` costs, how true its times are, and what a million files take."""

import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from forebay.bench.data import Data
from forebay.bench.lifetimes import TRACE, run_job

FILES = 1_000_000
CALLS = "open,openat,creat,memfd_create,unlink,unlinkat,rename,renameat,renameat2,fsync,fdatasync"
UNDER = {
    "forebay": [*TRACE, "--"],
    "forebay --exact": [*TRACE, "--exact", "--"],
    "strace": ["strace", "-f", "--seccomp-bpf", f"--trace={CALLS}", "-o", "/dev/null"],
}
LIVES = """
import json, os, random, tempfile, time
random.seed(0)
lives = []
for number in range(200):
    file = open(str(number), "wb") if number % 2 else tempfile.TemporaryFile(dir=".")
    born = time.monotonic()
    file.write(bytes(size := random.randrange(1, 100_000)))
    time.sleep(random.uniform(0, 0.1))
    file.close()
    if number % 2:
        os.unlink(str(number))
    lives.append([size, time.monotonic() - born])
print(json.dumps(lives))
"""
# Half of the files stay.
MANY = """
import os, sys
for number in range(int(sys.argv[1])):
    if number % 1000 == 0:
        os.mkdir(str(number // 1000))
    os.close(os.open(path := f"{number // 1000}/{number}.jpg", os.O_CREAT | os.O_WRONLY))
    if number % 2:
        os.unlink(path)
"""
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def run(data: Data, arguments: Namespace) -> Iterator[dict[str, Any]]:
    data.work_dir.mkdir(parents=True, exist_ok=True)
    rows = arguments.only or ("overhead", "lives", "many")
    if "overhead" in rows:
        yield _overhead(data, arguments.repeats, [it for it in UNDER if it in rows] or list(UNDER))
    if "lives" in rows:
        yield _lives(data)
    if "many" in rows:
        yield from (_many(data, data.count(it)) for it in (FILES // 10, FILES))


def _overhead(data: Data, repeats: int, names: list[str]) -> dict[str, Any]:
    """A traced and an untraced job run at once, each on one core, and then swap cores. One after
    the other, the machine's own swings would be several times the overhead."""

    def seconds(core: int, under: list[str]) -> float:
        start = time.perf_counter()
        run_job(data, "DataLoader", 1, 3, ["taskset", "--cpu-list", str(core), *under])
        return time.perf_counter() - start

    cores = sorted(os.sched_getaffinity(0))
    pairs: dict[str, list[Any]] = {it: [] for it in names if it != "strace" or shutil.which(it)}
    seconds(cores[0], [])
    with ThreadPoolExecutor(2) as pool:
        for turn, name in itertools.product(range(repeats), pairs):
            places = [cores[0], cores[-1]][:: -1 if turn % 2 else 1]
            pairs[name].append(list(pool.map(seconds, places, [[], UNDER[name]])))
    return {"row": "overhead", "seconds": pairs}


def _lives(data: Data) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(dir=data.work_dir) as folder:
        line = [*TRACE, "--json", "trace.json", "--", sys.executable, "-B", "-c", LIVES]
        lives = json.loads(subprocess.check_output(line, cwd=folder))
        files = json.loads(Path(folder, "trace.json").read_text())["files"]
    pairs = list(zip(lives, files, strict=True))
    return {
        "row": "lives",
        "files": len(files),
        "wrong_sizes": sum(size != it["size"] for (size, _), it in pairs),
        "worst_seconds": max(abs(it["died"] - it["born"] - life) for (_, life), it in pairs),
    }


def _many(data: Data, files: int) -> dict[str, Any]:
    job = [sys.executable, "-c", MANY, str(files)]
    outputs = [data.work_dir / f"many-{files}.{it}" for it in ("json", "html")]
    lines = {
        "untraced": job,
        "trace": [*TRACE, f"--json={outputs[0]}", f"--html={outputs[1]}", "--", *job],
        "place": [sys.executable, "-m", "forebay", "place", str(outputs[0])],
    }
    result: dict[str, Any] = {"row": "many", "files": files, "seconds": {}, "peak_bytes": {}}
    for name, line in lines.items():
        with tempfile.TemporaryDirectory(dir=data.work_dir) as folder:
            start = time.perf_counter()
            peak = subprocess.check_output([sys.executable, "-c", PEAK, *line], cwd=folder)
            result["seconds"][name] = time.perf_counter() - start
            result["peak_bytes"][name] = int(peak)
    return result | {"page_bytes": outputs[1].stat().st_size}


def describe(result: dict[str, Any]) -> str:
    if result["row"] == "lives":
        return (
            f"{result['files']} known files: {result['wrong_sizes']} wrong sizes, lifetimes off by "
            f"at most {1000 * result['worst_seconds']:.0f} ms"
        )
    if result["row"] == "many":
        costs = (
            f"{name} {it:.1f} s and {result['peak_bytes'][name] / 1e6:.0f} MB"
            for name, it in result["seconds"].items()
        )
        page = f"a page of {result['page_bytes'] / 1e3:.0f} kB"
        return f"{result['files']:,} files: {', '.join(costs)}; {page}"
    lines = []
    for name, pairs in result["seconds"].items():
        added = [traced / untraced - 1 for untraced, traced in pairs]
        lines.append(
            f"{name}: {statistics.mean(added):+.1%} on a job of {pairs[0][0]:.0f} s, "
            f"from {min(added):+.1%} to {max(added):+.1%}"
        )
    return "\n".join(lines)
