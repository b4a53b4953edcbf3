"""Runs loader, checkpoints and a mount on a faulty store for long: python soak.py FOLDER SECONDS

Every byte is compared with what it should be, and no process may keep growing.
"""

import collections
import contextlib
import io
import itertools
import os
import random
import subprocess
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

import forebay
from commands import FOREBAY
from forebay import transforms as T
from forebay.bench import servers
from images import encode, photo, write
from relay import Relay

PHOTOS, LARGE, WEIGHTS = 600, 40 << 20, 3 << 20
FAULTS = {None: 10_000, 503: 100, "reset": 100, "cut": 100, "stall": 3, "silence": 3}
# Smaller than the data, so that fetching and evicting never end.
CONFIG = """
[tiers]
cache = { path = "cache", limit = "64MB" }
checkpoint = { path = "staging" }
scratch = { path = "scratch" }
[network]
timeout = 5
"""
# What comes and goes with the requests of a moment.
SLACK = {"MB": 32, "threads": 16, "files": 32}


def prepare(folder):
    photos = {
        f"{it % 10}/{it}.jpg": encode(photo(320, 240, it), quality=95) for it in range(PHOTOS)
    }
    write(folder / "files", photos)
    for shard in range(4):
        with tarfile.open(
            write(folder, {f"tars/{shard}.tar": b""}) / f"tars/{shard}.tar", "w"
        ) as tar:
            for name in list(photos)[shard::4]:
                tar.add(folder / "files" / name, name)
    write(folder, {"large": random.Random(0).randbytes(LARGE)})


def train(is_running, counts):
    import torch

    def loader(root, form):
        return forebay.Loader(
            forebay.Dataset(f"{root}/{form}"),
            20,
            shuffle=True,
            transform=[T.RandomResizedCrop(64)],
            fields=["image", "row"],
            decoded_cache=False,
        )

    def weights(step):
        return torch.randint(2**31, (WEIGHTS,), generator=torch.Generator().manual_seed(step)).int()

    pairs = [(loader("s3://soak", it), loader("data", it)) for it in ("files", "tars")]
    with forebay.Checkpointer("s3://soak/run", keep=2) as checkpoints:
        for step, (remote, local) in enumerate(itertools.cycle(pairs)):
            if not is_running():
                return
            for (images, rows), expected in zip(remote, local, strict=True):
                assert images.equal(expected[0]), "wrong pixels"
                assert rows.equal(expected[1]), "wrong rows"
                counts["samples"] += len(rows)
                time.sleep(0.05)
            checkpoints.save(step, {"weights": weights(step), "loader": remote})
            counts["saves"] += 1
            if step % 4 == 0:
                checkpoints.wait()
                assert checkpoints.load()["weights"].equal(weights(step)), "a wrong checkpoint"
                stored = torch.load(newest_part(step), weights_only=True)
                assert stored["weights"].equal(weights(step)), "a wrong stored checkpoint"
                counts["restores"] += 1


def direct(key):
    """Past the relay and past Forebay."""
    return STORE.get_object(Bucket="soak", Key=key)["Body"].read()


def newest_part(step):
    listed = STORE.list_objects_v2(Bucket="soak", Prefix=f"run/step-{step}/")["Contents"]
    (key,) = (it["Key"] for it in listed if it["Key"].endswith("rank-0.pt"))
    return io.BytesIO(direct(key))


def use_mount(is_running, counts):
    chance, large = random.Random(1), Path("data/large").read_bytes()
    names = [it.relative_to("data") for it in Path("data/files").glob("*/*")]
    while is_running():
        for name in chance.sample(names, 10):
            assert uncached(f"mounted/{name}") == Path("data", name).read_bytes(), "a wrong file"
        start, length = chance.randrange(LARGE), chance.randrange(4 << 20)
        assert uncached("mounted/large", start, length) == large[start:][:length], "a wrong range"
        name, content = (
            f"written-{chance.randrange(8)}",
            chance.randbytes(chance.randrange(1 << 20)),
        )
        Path("mounted/unfinished").write_bytes(content)
        Path("mounted/unfinished").replace(f"mounted/{name}")
        assert direct(name) == content, "a wrong upload"
        counts.update({"reads of the mount": 11, "writes": 1})
        time.sleep(0.3)


def uncached(path, start=0, length=-1):
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        file.seek(start)
        return file.read(length)


def job(seconds):
    end, counts, tasks = time.monotonic() + seconds, collections.Counter(), []

    def is_running():
        return time.monotonic() < end and not any(it.done() for it in tasks)

    with ThreadPoolExecutor() as pool:
        tasks += [pool.submit(it, is_running, counts) for it in (train, use_mount)]
        for task in tasks:
            task.result()
    print("no wrong byte in", dict(counts))


def usage(config):
    """Of the processes that were started with this config."""
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            words = process.cmdline()
            role = next((it for it in ("job", "mount") if it in words), "persister")
            if words and process.environ().get("FOREBAY_CONFIG") == config:
                memory = process.memory_info()
                yield role, "MB", (memory.rss - memory.shared) >> 20
                yield role, "threads", process.num_threads()
                yield role, "files", process.num_fds()


def main(folder, seconds):
    prepare(folder / "data")
    config = str(write(folder, {"forebay.toml": CONFIG.encode()}) / "forebay.toml")
    chance, faults, series = random.Random(0), collections.Counter(), collections.defaultdict(list)

    def fault(_):
        (kind,) = chance.choices(list(FAULTS), FAULTS.values())
        faults[kind] += 1
        return kind

    with servers.minio(folder / "minio") as s3, Relay(s3.port) as relay:
        s3.upload(folder / "data", "soak")
        relay.fault, mounted = fault, folder / "mounted"
        variables = {**s3.variables(relay.server_port), "FOREBAY_CONFIG": config}
        with servers.running(
            [*FOREBAY, "mount", "s3://soak", mounted], variables, mounted.is_mount
        ):
            line = [sys.executable, __file__, "job", str(seconds), str(s3.port)]
            with subprocess.Popen(line, cwd=folder, env=os.environ | variables) as process:
                while process.poll() is None:
                    for role, kind, amount in usage(config):
                        series[role, kind].append(amount)
                    relay.log.clear()
                    time.sleep(1)
    assert process.returncode == 0
    print("faults", {kind: count for kind, count in faults.items() if kind}, "of", faults.total())
    # The first quarter warms up.
    peaks = {
        key: [max(it[len(it) * part // 4 :][: len(it) // 4 + 1]) for part in (1, 2, 3)]
        for key, it in series.items()
    }
    for (role, kind), own in peaks.items():
        print(f"{role}, {kind}, the peaks of the last three quarters: {own}")
    return [key for key, own in peaks.items() if own[-1] > 1.1 * own[0] + SLACK[key[1]]]


if __name__ == "__main__":
    if sys.argv[1] == "job":
        keys = (os.environ[it] for it in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"))
        STORE = servers.S3(int(sys.argv[3]), *keys).client()
        job(float(sys.argv[2]))
    else:
        grown = main(Path(sys.argv[1]).absolute(), float(sys.argv[2]))
        sys.exit(f"these have grown: {grown}" if grown else 0)
