"""Fixtures: real mounts of a bucket."""

import itertools
import os
import subprocess
import time

import pytest

from commands import FOREBAY
from nodes import eventually

STAGING = 'checkpoint = { path = "staging" }\n[network]\nretry_for = 0.3\n'
_numbers = itertools.count()


def require(is_there, what):
    """Skips a test that this machine cannot run, except in CI, which must run them all."""
    if not is_there and os.environ.get("FOREBAY_SKIP_NOTHING"):
        pytest.fail(f"needs {what}")
    if not is_there:
        pytest.skip(f"needs {what}")


def mounts_below(folder):
    with open("/proc/self/mounts") as file:
        places = [line.split()[1] for line in file]
    return [it for it in reversed(places) if f"{it}/".startswith(f"{folder}/")]


def unmount_below(folder):
    for place in mounts_below(folder):
        command = ["umount", "-l", "-c"] if os.geteuid() == 0 else ["fusermount3", "-uz"]
        subprocess.run([*command, place], check=False)


class Bucket:
    def __init__(self, minio):
        self.client, self.name = minio.client(), f"volume-{next(_numbers)}"
        self.client.create_bucket(Bucket=self.name)
        self.url = f"s3://{self.name}"

    def __setitem__(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)

    def __getitem__(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def __delitem__(self, key):
        self.client.delete_object(Bucket=self.name, Key=key)

    def files(self):
        listed = self.client.list_objects_v2(Bucket=self.name).get("Contents", [])
        return {it["Key"]: self[it["Key"]] for it in listed if not it["Key"].endswith("/")}


@pytest.fixture
def bucket(minio, relay, configure):
    """Behind the relay. Its staged files lie beside the cache."""
    require(os.access("/dev/fuse", os.R_OK | os.W_OK), "/dev/fuse")
    configure(STAGING)
    return Bucket(minio)


class Mount:
    def __init__(self, url, folder, options):
        self.folder, self.log = folder, folder.with_name(f"mount-{time.monotonic_ns()}.log")
        with self.log.open("w") as log:
            command = [*FOREBAY, "mount", str(url), folder, *options]
            self.process = subprocess.Popen(command, stderr=log)
        eventually(lambda: "is mounted" in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()

    def __truediv__(self, name):
        return self.folder / name

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def kill(self):
        self.process.kill(), self.process.wait()


@pytest.fixture
def mount(tmp_path, bucket):
    started = []

    def mount(*options, url=bucket.url, folder="mounted"):
        started.append(Mount(url, tmp_path / folder, options))
        return started[-1]

    yield mount
    for it in started:
        it.kill()
        print(it.log.read_text())
    unmount_below(tmp_path)
