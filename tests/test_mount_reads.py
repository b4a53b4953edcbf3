"""Listing and reading through a real FUSE mount."""

import bisect
import errno
import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

import pytest

import forebay
from commands import FOREBAY
from mounts import STAGING, mounts_below, require
from nodes import eventually
from relay import Server

MIB = 2**20


def tree(folder):
    return {
        str(it.relative_to(folder)): it.read_bytes() for it in folder.rglob("*") if it.is_file()
    }


def listings(relay):
    return [it for it in relay.log if "list-type" in it.path]


@pytest.mark.parametrize("options", [(), ("--read-only",)])
def test_files_are_listed_lazily_with_their_attributes_and_read(bucket, mount, relay, options):
    files = {"a": b"", "b/é x+%20": b"1", "b/c/d": os.urandom(9 * MIB + 1), "e/f": b"22"}
    for key, content in files.items():
        bucket[key] = content
    mounted = mount(*options)
    assert len(listings(relay)) == 1
    found = (mounted / "e/f").stat()
    assert (found.st_size, found.st_mode, abs(found.st_mtime - time.time()) < 600) == (
        2,
        0o100644,
        True,
    )
    assert [it.method for it in relay.log] == ["GET", "GET"]
    assert tree(mounted.folder) == files
    assert not (mounted / "b/none").exists()
    assert mounted.stop() == 0
    assert not mounts_below(mounted.folder)
    assert not mounted.folder.stat().st_mode & 0o222


def test_a_read_only_mount_refuses_changes(bucket, mount):
    bucket["a"] = b"1"
    mounted = mount("--read-only")
    for change in (
        (mounted / "a").unlink,
        (mounted / "b").touch,
        lambda: os.truncate(mounted / "a", 0),
    ):
        with pytest.raises(OSError, match="Read-only"):
            change()


def test_the_cache_is_the_loaders(photos_folder, upload, mount, relay):
    url = upload(photos_folder)
    assert sum(len(labels) for _, labels in forebay.Loader(forebay.Dataset(url), 1)) == 30
    fetched = relay.fetched()
    assert tree(mount(url=url).folder) == tree(photos_folder)
    assert relay.fetched() == fetched


def by_reads(path, size):
    with open(path, "rb", buffering=0) as file:
        return b"".join(file.read(MIB) for _ in range(size // MIB))


def by_mapping(path, size):
    """In a process of its own, as a page fault would hold up this one's relay."""
    code = "import mmap, sys; it = mmap.mmap(0, 0, prot=mmap.PROT_READ)"
    with open(path, "rb") as file:
        command = [sys.executable, "-c", f"{code}; sys.stdout.buffer.write(it[:{size}])"]
        return subprocess.check_output(command, stdin=file)


def by_two_readers_of_one_handle(path, size):
    with open(path, "rb") as file, ThreadPoolExecutor(2) as pool:

        def read(start):
            return b"".join(os.pread(file.fileno(), MIB, start + at) for at in range(0, size, MIB))

        return next(iter(list(pool.map(read, (0, 40 * MIB)))))


@pytest.mark.parametrize("read", [by_reads, by_mapping, by_two_readers_of_one_handle])
def test_a_large_file_is_read_ahead(bucket, mount, relay, read):
    bucket["large"] = content = random.Random(0).randbytes(64 * MIB)
    assert read(mount() / "large", 8 * MIB) == content[: 8 * MIB]
    eventually(
        lambda: relay.fetched() > (32 if read is by_two_readers_of_one_handle else 16) * MIB, 10
    )
    assert relay.fetched() <= 64 * MIB


def test_a_glance_fetches_little_and_a_job_fetches_its_tree_and_no_other(bucket, mount, relay):
    files = {f"train/{number % 7}/{number}": os.urandom(100) for number in range(140)}
    for key, content in (files | {"other/a": b"1"}).items():
        bucket[key] = content
    mounted, names = mount(), random.Random(0).sample(sorted(files), 140)
    for name in names[:3]:
        (mounted / name).read_bytes()
    assert len(relay.downloads()) == 3
    for name in names[3:10]:
        (mounted / name).read_bytes()
    eventually(lambda: len(relay.downloads()) >= 140)
    assert {name: (mounted / name).read_bytes() for name in names} == files
    assert (len(relay.downloads("train")), relay.downloads("other")) == (140, [])


@pytest.mark.parametrize("options", [(), ("--read-only",)])
def test_a_changed_object_is_seen_anew_and_never_mixed(bucket, mount, options):
    bucket["a"], bucket["gone/b"] = b"1" * 40 * MIB, b"2"
    mounted = mount("--ttl=0.2", *options)
    with open(mounted / "a", "rb", buffering=0) as old:
        assert (old.read(1), (mounted / "gone/b").read_bytes()) == (b"1", b"2")
        bucket["a"], bucket["new"] = b"3" * 40 * MIB, b"4"
        del bucket["gone/b"]
        eventually(lambda: sorted(os.listdir(mounted.folder)) == ["a", "new"])
        assert (mounted / "a").read_bytes() == b"3" * 40 * MIB
        with pytest.raises(OSError, match="Stale file handle"):
            os.pread(old.fileno(), 1, 39 * MIB)


def test_another_writers_new_file_is_found_by_name_at_once(bucket, mount):
    mounted = mount("--ttl=3600")
    assert not (mounted / "done/flag").exists()
    bucket["done/flag"] = b""
    eventually((mounted / "done/flag").exists, 5)


def test_an_outage_is_an_error_and_not_an_empty_folder(bucket, mount, relay):
    bucket["a/b"], bucket["c"] = b"1", b"2"
    mounted = mount()
    relay.fault = lambda request: 503
    for look in (lambda: os.listdir(mounted / "a"), (mounted / "c").read_bytes):
        with pytest.raises(OSError, match="Input/output error"):
            look()
    assert f"cannot read {bucket.url}/c" in mounted.log.read_text()
    relay.fault = lambda request: None
    assert tree(mounted.folder) == {"a/b": b"1", "c": b"2"}


def test_a_dead_mount_is_an_error_and_is_taken_over(bucket, mount):
    bucket["a"] = b"1"
    mounted = mount()
    mounted.kill()
    with pytest.raises(OSError, match="not connected"):
        (mounted / "b").write_text("")
    assert (mount() / "a").read_bytes() == b"1"
    assert len(mounts_below(mounted.folder)) == 1


def test_what_cannot_be_mounted_is_explained(bucket, mount, tmp_path):
    (tmp_path / "full").mkdir(), (tmp_path / "full/a").touch()
    for arguments, message in [
        ((bucket.url, tmp_path / "full"), "it is not empty"),
        ((bucket.url, mount().folder), "something is mounted there"),
        (("s3://not-there", tmp_path / "a"), "no such bucket"),
        ((tmp_path, tmp_path / "a"), "one holds the other"),
        ((bucket.url, tmp_path / "a", "--file-mode=9"), "file-mode must be an octal mode"),
    ]:
        done = subprocess.run(
            [*FOREBAY, "mount", *arguments], capture_output=True, text=True, timeout=60
        )
        assert (done.returncode, message in done.stderr) == (2, True), done.stderr


def test_other_users_get_in_only_on_request(bucket, mount):
    require(os.geteuid() == 0, "root, to be another user")
    bucket["a"] = b"1"

    def may_read(*options):
        # From within, as the folders above are private.
        folder = mount(*options, folder=f"m{len(options)}").folder
        become = ["setpriv", "--reuid=1234", "--regid=1234", "--clear-groups"]
        done = subprocess.run(["env", "-C", folder, *become, "cat", "a"], capture_output=True)
        return done.stdout == b"1"

    assert not may_read()
    assert may_read("--allow-other")
    assert not may_read("--allow-other", "--file-mode=600")
    assert may_read("--allow-other", "--file-mode=600", "--uid=1234")


class Keys(Server):
    """An S3 bucket of any keys, which MinIO would refuse. Each object holds its own key."""

    def __init__(self, keys):
        super().__init__()
        self.keys, self.pages = sorted(keys), 0

    def answer(self, request):
        place = urlsplit(request.path)
        query = {key: it[0] for key, it in parse_qs(place.query).items()}
        if "list-type" in query:
            return request.reply(200, self.page(query).encode())
        key = unquote(place.path).removeprefix("/bucket/")
        is_there = key in self.keys[bisect.bisect_left(self.keys, key) :][:1]
        return request.reply(200, key.encode(), {"ETag": '"1"'}) if is_there else request.reply(404)

    def page(self, query):
        prefix, items, self.pages = query.get("prefix", ""), {}, self.pages + 1
        at = int(query.get("continuation-token", bisect.bisect_left(self.keys, prefix)))
        while (more := at < len(self.keys) and self.keys[at].startswith(prefix)) and len(
            items
        ) < 1000:
            key, at = self.keys[at], at + 1
            name, slash, _ = key[len(prefix) :].partition("/")
            fields = (
                f"<Size>{len(key.encode())}</Size><LastModified>2020-01-01T00:00:00Z</LastModified>"
            )
            items[name, slash] = (
                f"<CommonPrefixes><Prefix>{escape(prefix + name)}/</Prefix></CommonPrefixes>"
                if slash
                else f'<Contents><Key>{escape(key)}</Key><ETag>"1"</ETag>{fields}</Contents>'
            )
        rest = f"<NextContinuationToken>{at}</NextContinuationToken>" * more
        listed = "".join(sorted(items.values()))
        rest += f"<IsTruncated>{str(more).lower()}</IsTruncated>"
        return f"<ListBucketResult>{rest}{listed}</ListBucketResult>"


def test_odd_keys_neither_escape_nor_break_a_listing(mount, tmp_path):
    good = ["data/a/c", "data/both/inner", "data/z", "data/back\\slash", "data/%2e%2e"]
    odd = [
        "data/../x",
        "data/a//b",
        "data/./y",
        "data/both",
        "data//",
        "data/z ",
        f"data/{'n' * 300}",
    ]
    with Keys([*good, *odd, "x", "secret"]) as server:
        for options in ((), ("--ttl=0",)):
            mounted = mount(
                f"--endpoint={server.url}",
                *options,
                url="s3://bucket/data",
                folder=f"m{len(options)}",
            )
            assert (mounted / "both").is_dir()
            assert tree(mounted.folder) == {key.removeprefix("data/"): key.encode() for key in good}
    assert not list(tmp_path.glob("x"))


def test_300_000_objects_are_listed_in_pages(mount):
    with Keys(f"flat/{number:06}.jpg" for number in range(300_000)) as server:
        mounted = mount(f"--endpoint={server.url}", url="s3://bucket")
        assert (mounted / "flat/250000.jpg").read_bytes() == b"flat/250000.jpg"
        with os.scandir(mounted / "flat") as entries:
            first = next(entries)
            assert (first.stat().st_size, server.pages < 6) == (15, True)
            assert len({first.name, *(it.name for it in entries)}) == 300_000
        assert server.pages < 310


def test_the_cache_keeps_to_its_limit_under_random_reads_and_prefetch(bucket, mount, configure):
    cache = configure(STAGING, limit="20MB")
    chance = random.Random(0)
    files = {f"small/{number}": chance.randbytes(MIB // 2) for number in range(60)}
    files["large"] = chance.randbytes(50 * MIB)
    for key, content in files.items():
        bucket[key] = content
    mounted = mount()
    for _ in range(300):
        key = chance.choice([*files, *["large"] * 60])
        with open(mounted / key, "rb", buffering=0) as file:
            at = chance.choice([0, chance.randrange(len(files[key]))])
            assert os.pread(file.fileno(), 5000, at) == files[key][at : at + 5000]
    assert sum(it.stat().st_blocks * 512 for it in cache.rglob("*")) <= 20e6


def test_a_local_source_shows_no_link_that_leaves_it(mount, tmp_path):
    (source := tmp_path / "source").mkdir()
    (source / "a").write_text("1"), (tmp_path / "secret").write_text("2")
    (source / "in").symlink_to("a"), (source / "out").symlink_to(tmp_path / "secret")
    mounted = mount("--cache", url=source)
    assert tree(mounted.folder) == {"a": b"1", "in": b"1"}
    with pytest.raises(OSError, match=os.strerror(errno.ENOENT)):
        (mounted / "out").read_text()
