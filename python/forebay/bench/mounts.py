"""Reading through a mount, beside rclone and s3fs with their full caches (Linux, FUSE)."""

import contextlib
import mmap
import multiprocessing
import os
import random
import shutil
import statistics
import sys
import time
import zlib
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from forebay.bench.data import Data
from forebay.bench.machine import touch_free_memory
from forebay.bench.node import Node, node
from forebay.bench.servers import running
from forebay.bench.workloads import PHOTOS

FILES = 2000
LARGE = 2**30
READERS = 2
PIECE = 2**20
MOUNTERS = ("forebay", "forebay-read-only", "rclone", "s3fs")
ROWS = ("small", "large", "mmap", "ImageFolder")


def _command(name: str, bucket: str, folder: Path, cache: Path) -> list[str]:
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    if name == "rclone":
        remote = f":s3,provider=Minio,env_auth=true,endpoint='{endpoint}':{bucket}"
        options = ["--vfs-cache-mode=full", f"--cache-dir={cache}", "--config=", "--quiet"]
        options += ["--use-server-modtime", "--vfs-fast-fingerprint", "--attr-timeout=60s"]
        options += ["--vfs-read-chunk-streams=16", "--vfs-read-chunk-size=4M"] * ("large" in bucket)
        return ["rclone", "mount", remote, str(folder), *options]
    if name == "s3fs":
        options = [
            f"url={endpoint}",
            "use_path_request_style",
            f"use_cache={cache}",
            "kernel_cache",
        ]
        return ["s3fs", bucket, str(folder), "-f", "-o", ",".join([*options, "parallel_count=16"])]
    options = ["--read-only"] * name.endswith("read-only")
    return [sys.executable, "-m", "forebay", "mount", f"s3://{bucket}", str(folder), *options]


@contextlib.contextmanager
def _mounted(name: str, url: str, here: Node, data: Data) -> Iterator[Path]:
    folder, cache = (data.work_dir / it for it in ("mounted", "mount-cache"))
    shutil.rmtree(cache, ignore_errors=True)
    here.empty_cache()
    folder.mkdir(exist_ok=True)
    cache.mkdir()
    command = _command(name, url.removeprefix("s3://"), folder, cache)
    # s3fs has names of its own for them.
    keys = {"AWSACCESSKEYID": "AWS_ACCESS_KEY_ID", "AWSSECRETACCESSKEY": "AWS_SECRET_ACCESS_KEY"}
    variables = {theirs: os.environ[ours] for theirs, ours in keys.items()}
    with running(command, variables, folder.is_mount):
        yield folder
    folder.rmdir()
    shutil.rmtree(cache)


def _read_small(names: list[str], folder: Path) -> int:
    def read(part: list[str]) -> int:
        total = 0
        for name in part:
            with open(f"{folder}/{name}", "rb", buffering=0) as file:
                total += zlib.crc32(file.read()[-64:])
        return total

    with ThreadPoolExecutor(READERS) as pool:
        return sum(pool.map(read, (names[start::READERS] for start in range(READERS))))


def _read_large(folder: Path) -> int:
    total, piece = 0, bytearray(PIECE)
    with open(folder / "large", "rb", buffering=0) as file:
        while size := file.readinto(piece):
            total += zlib.crc32(piece[size - 64 : size])
    return total


def _map_large(folder: Path) -> int:
    with (
        open(folder / "large", "rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped,
    ):
        return zlib.crc32(mapped[:: mmap.PAGESIZE])


def _train(folder: Path) -> int:
    import torch
    from torchvision import datasets, transforms

    steps = transforms.Compose([transforms.RandomResizedCrop(224), transforms.ToTensor()])
    loader = torch.utils.data.DataLoader(
        datasets.ImageFolder(folder, steps),
        64,
        True,
        num_workers=READERS,
        multiprocessing_context="fork",
    )
    return sum(int(labels.sum()) for _, labels in loader)


def _download(url: str, size: int) -> None:
    """The most that the server and the relay give: ranges side by side, and thrown away."""
    import http.client
    from urllib.parse import urlsplit

    place = urlsplit(url)

    def fetch(starts: range) -> None:
        connection, buffer = http.client.HTTPConnection(place.netloc), bytearray(PIECE)
        for start in starts:
            span = {"Range": f"bytes={start}-{start + 8 * PIECE - 1}"}
            connection.request("GET", f"{place.path}?{place.query}", headers=span)
            reply = connection.getresponse()
            while reply.readinto(buffer):
                pass
        connection.close()

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(fetch, (range(0, size, 8 * PIECE)[lane::16] for lane in range(16))))


def _link_photos(source: Path, count: int, to: Path) -> None:
    paths = sorted(path for path in source.rglob("*") if path.is_file())
    for path in random.Random(0).sample(paths, min(count, len(paths))):
        (to / path.parent.name).mkdir(exist_ok=True)
        shutil.copyfile(path, to / path.parent.name / path.name)


def _write_large(size: int, to: Path) -> None:
    with open(to / "large", "wb") as file:
        file.writelines(os.urandom(PIECE) for _ in range(size // PIECE))


def run(data: Data, arguments: Namespace) -> Iterator[dict[str, Any]]:
    only = set(arguments.only or ())
    if unknown := only - {*ROWS, *MOUNTERS}:
        raise ChildProcessError(f"--only takes {', '.join(ROWS + MOUNTERS)}, not {unknown.pop()}")
    count, size = data.count(FILES), data.count(LARGE // PIECE) * PIECE
    photos = data.folder(PHOTOS)
    small = data.prepared(f"mount-{count}-{photos.name}", partial(_link_photos, photos, count))
    large = data.prepared(f"mount-large-{size}", partial(_write_large, size))
    names = sorted(str(path.relative_to(small)) for path in small.glob("*/*"))
    random.Random(1).shuffle(names)
    rows: dict[str, tuple[Path, Callable[[Path], int], float, str]] = {
        "small": (small, partial(_read_small, names), len(names), "files/s"),
        "large": (large, _read_large, size / 1e6, "MB/s"),
        "mmap": (large, _map_large, size / 1e6, "MB/s"),
        "ImageFolder": (small, _train, len(names), "samples/s"),
    }
    # Apart from the relay, which a page fault would otherwise hold up.
    spawn = multiprocessing.get_context("spawn")
    with node(data) as here, ProcessPoolExecutor(1, spawn) as reader:
        for row in [it for it in ROWS if it in only] or ROWS:
            source, read, amount, unit = rows[row]
            url, (_, expected) = here.serve(source), reader.submit(_timed, read, source).result()
            runs: dict[tuple[str, str], list[tuple[float, int | None]]] = defaultdict(list)
            for _ in range(arguments.repeats):
                runs["local disk", "warm"].append(reader.submit(_timed, read, source).result())
                if row == "large":
                    download = reader.submit(_timed, _download, here.signed_url(url, "large"), size)
                    runs["bare download", "cold"].append(download.result())
                for name in [it for it in MOUNTERS if it in only] or MOUNTERS:
                    with _mounted(name, url, here, data) as folder:
                        touch_free_memory(3 * size)
                        for state in ("cold", "warm"):
                            runs[name, state].append(reader.submit(_timed, read, folder).result())
            for (name, state), own in runs.items():
                if any(checksum not in (None, expected) for _, checksum in own):
                    raise ChildProcessError(f"{name} has given wrong bytes")
                rate = amount / statistics.median(seconds for seconds, _ in own)
                yield {"row": row, "state": state, "reader": name, "rate": rate, "unit": unit}


def _timed(work: Callable[..., int | None], *arguments: Any) -> tuple[float, int | None]:
    start = time.perf_counter()
    checksum = work(*arguments)
    return time.perf_counter() - start, checksum


def describe(result: dict[str, Any]) -> str:
    return "{row}, {state}, {reader}: {rate:,.0f} {unit}".format(**result)
