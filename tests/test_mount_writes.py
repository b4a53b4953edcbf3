"""Changing a store through a real FUSE mount."""

import errno
import mmap
import os
import random
import shutil
import subprocess
import sys

import pytest
import safetensors.torch
import torch

from mounts import STAGING
from nodes import eventually
from test_mount_reads import tree

CLOSED = 10**6


class Operations:
    """The same random operations for any root, with the files that they have left open."""

    def __init__(self, root, seed):
        self.root, self.chance, self.open = root, random.Random(seed), []

    def path(self):
        return self.root.joinpath(
            *self.chance.choices("abc", k=self.chance.choice([1, 1, 2, 2, 3]))
        )

    def step(self):
        path, other, chance = self.path(), self.path(), self.chance
        at, data = (
            chance.choice([0, 3, 5000, 200_000]),
            chance.randbytes(chance.choice([0, 7, 9000])),
        )
        flags = os.O_RDWR | chance.choice(
            [0, os.O_CREAT, os.O_CREAT | os.O_EXCL, os.O_TRUNC, os.O_APPEND]
        )
        file = chance.choice(self.open) if self.open else CLOSED
        operations = [
            lambda: self.open.append(os.open(path, flags, 0o644)),
            lambda: (
                self.open.append(os.open(path, os.O_RDONLY | os.O_NOFOLLOW))
                if path.is_file()
                else None
            ),
            lambda: os.close(self.open.pop() if self.open else CLOSED),
            lambda: os.write(file, data),
            lambda: os.lseek(file, at, os.SEEK_SET),
            lambda: os.pread(file, 10_000, at),
            lambda: os.ftruncate(file, at),
            lambda: os.fsync(file),
            lambda: os.fstat(file).st_size,
            lambda: path.write_bytes(data),
            path.read_bytes,
            lambda: os.truncate(path, at),
            lambda: path.chmod(0o700) or path.stat().st_mode,
            path.mkdir,
            path.rmdir,
            path.unlink,
            lambda: os.rename(path, other),
            lambda: os.rename(path, other),
            lambda: sorted(os.listdir(path.parent)),
        ]
        number = chance.randrange(len(operations))
        try:
            return number, operations[number]()
        except OSError as error:
            return number, errno.errorcode[error.errno]


@pytest.mark.parametrize(
    ("store", "seed", "ttl"),
    [("s3", 1, 120), ("s3", 2, 0), ("s3", 3, 0.05), ("disk", 4, 120), ("disk", 5, 0)],
)
def test_random_operations_do_what_they_do_on_a_disk(bucket, mount, tmp_path, store, seed, ttl):
    (tmp_path / "local").mkdir(), (tmp_path / "source").mkdir()
    url = bucket.url if store == "s3" else tmp_path / "source"
    mounted = mount(f"--ttl={ttl}", url=url)
    both = [Operations(root, seed) for root in (mounted.folder, tmp_path / "local")]
    for step in range(1200):
        ours, theirs = (it.step() for it in both)
        assert ours == theirs, step
    for file in both[0].open + both[1].open:
        os.close(file)
    expected = tree(tmp_path / "local")
    assert (bucket.files() if store == "s3" else tree(url)) == tree(mounted.folder) == expected
    assert mounted.stop() == 0
    folders = [
        sorted(str(it.relative_to(root)) for it in root.rglob("*"))
        for root in (mount(url=url).folder, tmp_path / "local")
    ]
    assert folders[0] == folders[1]


def test_what_training_jobs_run_works(bucket, mount, photos_folder, minio, monkeypatch):
    # Past the relay, which could not answer while a library holds this interpreter.
    for name, value in minio.variables().items():
        monkeypatch.setenv(name, value)
    mounted, state = mount(), {"weights": torch.rand(3_000_000)}
    torch.save(state, mounted / "a.pt")
    safetensors.torch.save_file(state, mounted / "a.safetensors")
    shutil.copy2(mounted / "a.pt", mounted / "b.pt")
    subprocess.run(["tar", "-cf", mounted / "a.tar", "-C", photos_folder, "."], check=True)
    (mounted / "untarred").mkdir()
    subprocess.run(["tar", "-xf", mounted / "a.tar", "-C", mounted / "untarred"], check=True)
    rsync = ["rsync", "-ai", f"{photos_folder}/", mounted / "synced"]
    assert (bool(subprocess.check_output(rsync)), subprocess.check_output(rsync)) == (True, b"")
    code = f"""if True:
        from torch.utils.tensorboard import SummaryWriter
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
        with SummaryWriter("{mounted / "logs"}") as writer:
            for step in range(5):
                writer.add_scalar("loss", step, step), writer.flush()
        print([it.step for it in EventAccumulator("{mounted / "logs"}").Reload().Scalars("loss")])
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[0, 1, 2, 3, 4]\n"
    with open(mounted / "mapped", "w+b") as file:
        file.truncate(5)
        with mmap.mmap(file.fileno(), 5) as mapped:
            mapped[:] = b"hello"
    (mounted / "untarred").rename(mounted / "moved")
    assert bucket.files() == tree(mounted.folder)
    again = mount(folder="again")
    torch.testing.assert_close(
        [
            torch.load(again / "b.pt", mmap=True),
            safetensors.torch.load_file(again / "a.safetensors"),
        ],
        [state] * 2,
    )
    assert tree(again / "moved") == tree(again / "synced") == tree(photos_folder)
    assert (again / "mapped").read_bytes() == b"hello"


def test_fsync_and_close_report_a_failed_upload_which_is_then_tried_again(bucket, mount, relay):
    file = os.open(mount() / "a", os.O_WRONLY | os.O_CREAT)
    os.write(file, b"1")
    relay.fault = lambda request: 503
    for call in (os.fsync, os.close):
        with pytest.raises(OSError, match="Input/output error"):
            call(file)
    relay.fault = lambda request: None
    eventually(lambda: bucket.files() == {"a": b"1"})


def test_what_was_not_uploaded_survives_a_crash_and_replaces_nothing_newer(
    bucket, mount, configure
):
    bucket["old"], bucket["contested"] = b"1", b"2"
    mounted = mount()
    files = [
        os.open(mounted / name, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        for name in ("new", "old", "contested", "deleted")
    ]
    for file in files:
        os.write(file, b"+")
    (mounted / "deleted").unlink()
    mounted.kill()
    for file in files:
        with pytest.raises(OSError, match="not connected"):
            os.close(file)
    bucket["contested"] = b"theirs"
    assert (mount() / "old").read_bytes() == b"1+"
    found = bucket.files()
    assert {key.split("-")[0]: it for key, it in found.items()} == {
        "new": b"+",
        "old": b"1+",
        "contested": b"theirs",
        "contested.recovered": b"2+",
    }
    assert not list(configure(STAGING).parent.glob("staging/*/mounts/*"))


def test_sigterm_says_what_it_could_not_upload(bucket, mount, relay):
    mounted = mount()
    relay.fault = lambda request: 503 if request.command == "PUT" else None
    with pytest.raises(OSError, match="Input/output error"):
        (mounted / "a").write_bytes(b"1")
    assert mounted.stop() == 2
    assert "the next mount" in mounted.log.read_text()
    relay.fault = lambda request: None
    assert (mount() / "a").read_bytes() == bucket["a"] == b"1"


def test_what_a_store_cannot_hold_is_refused(bucket, mount, configure):
    configure(STAGING.replace('"staging"', '"staging", limit = "1MB"'))
    mounted = mount()
    (mounted / "a").write_bytes(b"1")
    for refused, number in [
        (lambda: (mounted / "b").symlink_to("a"), errno.EPERM),
        (lambda: (mounted / "b").hardlink_to(mounted / "a"), errno.EPERM),
        ((mounted / "a ").touch, errno.EINVAL),
        ((mounted / "\udcff").touch, errno.EILSEQ),
        (lambda: (mounted / "large").write_bytes(bytes(3_000_000)), errno.ENOSPC),
    ]:
        with pytest.raises(OSError, match=os.strerror(number)):
            refused()
    assert bucket["a"] == b"1"


def test_azure_takes_the_same_changes(azurite, mount, monkeypatch):
    from azure.storage.blob import BlobServiceClient

    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", azurite)
    with BlobServiceClient.from_connection_string(azurite) as client:
        client.create_container("mounted")
    mounted = mount(url="az://mounted/data")
    (
        (mounted / "a").mkdir(),
        (mounted / "a/b").write_bytes(b"1"),
        (mounted / "a").rename(mounted / "c"),
    )
    assert tree(mount(url="az://mounted/data", folder="again").folder) == {"c/b": b"1"}
