"""Fixtures for checkpoints: memory tiers that stand for nodes, and jobs that run on them."""

import contextlib
import gc
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import pytest

from forebay.bench.servers import free_port

PRELUDE = """
import json, os, signal, sys, time, torch, torch.distributed as dist, forebay
url, rank = sys.argv[1], int(os.environ.get("RANK", 0))
if "RANK" in os.environ:
    dist.init_process_group("gloo")
def die():
    if dist.is_initialized():
        dist.barrier()
    os.kill(os.getpid(), signal.SIGKILL)
"""


def eventually(is_so, seconds=60):
    deadline = time.monotonic() + seconds
    while not (outcome := is_so()):
        assert time.monotonic() < deadline, "it has not come about"
        time.sleep(0.01)
    return outcome


def flip_bit(path, place=0.5):
    with open(path, "r+b") as file:
        at = int(place * os.path.getsize(path))
        byte = os.pread(file.fileno(), 1, at)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 4]), at)


class Node:
    """A memory tier in tmpfs, a disk, and the persisters that serve them."""

    def __init__(self, home):
        self.home, self.config = home, home / "forebay.toml"
        self.memory = Path(tempfile.mkdtemp(prefix="forebay-tests-", dir="/dev/shm"))
        self.configure()

    def configure(self, limit=None, disk_limit=None, retry_for=120, **times):
        limits = [f', limit = "{it}"' if it else "" for it in (limit, disk_limit)]
        lines = [
            "[tiers]",
            f'scratch = {{ path = "{self.memory}"{limits[0]} }}',
            f'checkpoint = {{ path = "disk"{limits[1]} }}',
            f"[network]\nretry_for = {retry_for}",
            "[checkpoints]",
            *(f"{name} = {seconds}" for name, seconds in times.items()),
        ]
        self.config.write_text("\n".join(lines))

    def buffers(self):
        return sorted(self.memory.glob("*/sessions/*/buffer-*"))

    def spilled(self):
        return sorted(self.home.glob("disk/*/spills/*/buffer-*"))

    def persisters(self):
        found = []
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                words = path.read_bytes()
                if b"persister.py" in words and bytes(self.memory) + b"/" in words:
                    found.append(int(path.parent.name))
        return found

    def signal_persisters(self, number):
        for process in self.persisters():
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, number)

    def kill_persisters(self):
        eventually(lambda: self.signal_persisters(signal.SIGKILL) or not self.persisters())

    def is_clean(self):
        return not (list(self.memory.glob("*/sessions/*")) or self.spilled() or self.persisters())

    def lose(self):
        """As a reboot would."""
        self.kill_persisters()
        for folder in self.memory.iterdir():
            shutil.rmtree(folder)


@pytest.fixture
def nodes(tmp_path_factory, monkeypatch):
    """Two nodes. This process runs on the first."""
    both = [Node(tmp_path_factory.mktemp("node")) for _ in range(2)]
    monkeypatch.setenv("FOREBAY_CONFIG", str(both[0].config))
    yield both
    gc.collect()
    if ending := sys.modules.get("forebay._checkpoint.ending"):
        ending._close_all()
    for node in both:
        node.lose()
        shutil.rmtree(node.memory)


@pytest.fixture
def node(nodes):
    return nodes[0]


@pytest.fixture
def url(tmp_path, node):
    return tmp_path / "run"


@pytest.fixture
def s3_url(minio, node, monkeypatch, request):
    """A place in a bucket of its own, behind the relay."""
    request.getfixturevalue("relay")
    monkeypatch.setenv("FOREBAY_CONFIG", str(node.config))
    bucket = f"run-{time.monotonic_ns()}"
    minio.client().create_bucket(Bucket=bucket)
    return f"s3://{bucket}/run"


class Ranks:
    """The processes of a job, each on the given node."""

    def __init__(self, code, url, nodes, folder, variables=()):
        path = folder / f"job-{time.monotonic_ns()}.py"
        path.write_text(PRELUDE + textwrap.dedent(code))
        common = os.environ | {
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo",
            **dict(variables),
        }
        common.pop("PYTHONDONTWRITEBYTECODE", None)
        group = {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(free_port()),
            "WORLD_SIZE": str(len(nodes)),
        }
        self.logs = [path.with_suffix(f".{rank}.log") for rank in range(len(nodes))]
        self.processes = []
        for rank, node in enumerate(nodes):
            own = {**group, "RANK": str(rank), "LOCAL_RANK": str(rank)} if nodes[1:] else {}
            with self.logs[rank].open("w") as log:
                self.processes.append(
                    subprocess.Popen(
                        [sys.executable, "-u", path, str(url)],
                        env=common | own | {"FOREBAY_CONFIG": str(node.config)},
                        stdout=log,
                        stderr=log,
                    )
                )

    def output(self):
        return "".join(log.read_text() for log in self.logs)

    def end(self, *codes):
        """Waits for these exit codes, by default 0 on every rank, and returns what was printed."""
        ends = [process.wait(240) for process in self.processes]
        assert ends == list(codes or [0]) * (1 if codes[1:] else len(ends)), self.output()[-8000:]
        return self.output()


@pytest.fixture
def job(tmp_path, nodes):
    """Starts code that has `url`, `rank` and `die()`; on several nodes, as a gloo job."""
    started = []

    def start(code, url, on=nodes[:1], **variables):
        started.append(Ranks(code, url, on, tmp_path, variables))
        return started[-1]

    yield start
    for process in (process for ranks in started for process in ranks.processes):
        process.kill()
        process.wait()
