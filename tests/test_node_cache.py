"""What is fetched, what is kept, and what other processes may do to the cache meanwhile."""

import os
import random
import resource
import shutil

import pytest

import forebay
from commands import command
from images import assert_same, encode, load, photo, write
from sources import embedded, samples, tar

COUNT = 400
STORED = ["loose", "pack", "shards"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Each form has about 20 MB, in files of over 32 KB."""
    root = tmp_path_factory.mktemp("cached")
    files = [encode(photo(128, 128, n), "BMP") for n in range(COUNT)]
    write(root, {f"loose/{n % 10}/{n:03}.bmp": file for n, file in enumerate(files)})
    for first in range(0, COUNT, 100):
        members = [
            [(f"{n}.bmp", files[n]), (f"{n}.cls", b"%d" % (n % 10))]
            for n in range(first, first + 100)
        ]
        write(root, {f"shards/{first:03}.tar": tar([it for pair in members for it in pair])})
    write(root, {"hub/train.parquet": embedded(files, [0] * COUNT, ["a"], 50)})
    command("pack", root / "loose", root / "pack", "--shard-size", "5MB")
    return root


@pytest.fixture(scope="module")
def bucket(root, upload):
    return upload(root)


def size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def disk_use(folder):
    return sum(512 * path.stat().st_blocks for path in folder.rglob("*"))


def assert_epoch(dataset, local, seed=0):
    options = {"shuffle": True, "seed": seed}
    assert_same(load(dataset, **options), load(forebay.Dataset(local), **options))


@pytest.mark.parametrize("source", [*STORED, "hub"])
def test_a_cold_epoch_fetches_once_and_a_warm_one_nothing(root, bucket, relay, source):
    dataset = forebay.Dataset(f"{bucket}/{source}")
    list(forebay.Loader(dataset, 16, shuffle=True))
    assert 0.9 < relay.fetched() / size(root / source) < 1.1
    relay.log.clear()
    assert_epoch(forebay.Dataset(f"{bucket}/{source}"), root / source, seed=1)
    assert relay.downloads() == []


@pytest.mark.parametrize("source", STORED)
def test_a_small_cache_keeps_a_stable_part(root, bucket, relay, configure, tmp_path, source):
    forebay.Dataset(f"{bucket}/{source}").save_index(tmp_path / "pinned")
    total = size(root / source)
    cache = configure(limit=total // 10, cache="small")
    dataset, shares = forebay.Dataset(tmp_path / "pinned"), []
    for seed in range(3):
        relay.log.clear()
        list(
            forebay.Loader(
                dataset, 16, shuffle=True, seed=seed, decoded_cache="auto" if seed == 0 else False
            )
        )
        shares.append(relay.fetched() / total)
        assert disk_use(cache) <= total // 10
    assert shares[0] < 1.2
    assert max(shares[1:]) < 0.97
    assert_epoch(dataset, root / source)


@pytest.mark.parametrize("source", ["loose", "pack"])
def test_a_filter_fetches_only_what_it_keeps(root, bucket, relay, source):
    dataset = forebay.Dataset(f"{bucket}/{source}").filter("label = 3")
    assert relay.downloads(".bmp") == relay.downloads(".tar") == []
    list(forebay.Loader(dataset, 16, shuffle=True))
    assert relay.fetched() < 0.15 * size(root / source)


def test_neighbours_share_a_request(tmp_path, upload, relay):
    write(tmp_path / "loose", {f"{n % 2}/{n}.jpg": encode(photo(16, 16, n)) for n in range(1000)})
    command("pack", tmp_path / "loose", tmp_path / "served/pack")
    url = f"{upload(tmp_path / 'served')}/pack"
    for options, shuffle in [({"cache": False}, False), ({}, True)]:
        relay.log.clear()
        assert_same(
            load(forebay.Dataset(url, **options), shuffle=shuffle),
            load(forebay.Dataset(tmp_path / "loose"), shuffle=shuffle),
        )
        assert len(relay.downloads()) < 40
        assert relay.fetched() < 1.1 * size(tmp_path / "served")


def test_a_saved_index_needs_no_listing_and_pins_its_samples(
    root, bucket, relay, configure, tmp_path
):
    chosen = forebay.Dataset(f"{bucket}/shards").select([7, 399, 7])
    chosen.save_index(tmp_path / "pinned.parquet")
    expected = load(chosen)
    configure(cache="other")
    relay.log.clear()
    pinned = forebay.Dataset(tmp_path / "pinned.parquet")
    assert relay.log == []
    assert_same(load(pinned), expected)
    with pytest.raises(ValueError, match="exists, and is not a saved index"):
        chosen.save_index(root / "pack/index.parquet")
    with pytest.raises(ValueError, match="would pass for all of that folder"):
        chosen.save_index(f"{bucket}/shards/index.parquet")


def test_embedded_images_that_cannot_fit_point_to_pack(root, bucket, relay, configure, tmp_path):
    expected = load(forebay.Dataset(root / "hub"))
    configure(limit="2MB", cache="small")
    with pytest.raises(forebay.DatasetError, match="forebay pack"):
        forebay.Dataset(f"{bucket}/hub")
    command("pack", f"{bucket}/hub", tmp_path / "pack")
    assert_same(load(forebay.Dataset(tmp_path / "pack")), expected)


def test_an_overwritten_object_is_never_stale_or_mixed(tmp_path, upload, relay, minio):
    def version(letter):
        return write(tmp_path, {"0.tar": tar({f"{n}.txt": letter * 200_000 for n in range(4)})})

    bucket = upload(version(b"a"))
    forebay.Dataset(bucket).save_index(f"{bucket}/.pinned")
    command("cache", "clear")
    old = forebay.Dataset(f"{bucket}/.pinned")
    assert samples(old.select([0])) == [[b"a" * 200_000]]
    minio.upload(version(b"b"), bucket.removeprefix("s3://"))
    assert samples(forebay.Dataset(bucket)) == [[b"b" * 200_000] * 4]
    assert samples(old.select([0])) == [[b"a" * 200_000]]
    with pytest.raises(forebay.SampleError, match=r"0\.tar: it has changed"):
        samples(old.select([2]))


@pytest.mark.parametrize("harm", ["flip", "truncate", "delete"])
@pytest.mark.parametrize("source", [*STORED, "hub"])
def test_a_damaged_cache_costs_only_fetches(root, bucket, relay, configure, source, harm):
    cache, dice = configure(), random.Random(0)
    load(forebay.Dataset(f"{bucket}/{source}"))
    for path in [it for it in cache.rglob("*") if it.is_file() and it.stat().st_size]:
        with path.open("r+b") as file:
            file.seek(dice.randrange(path.stat().st_size))
            file.truncate() if harm == "truncate" else file.write(b"\xff\x01\xfe")
    dataset = forebay.Dataset(f"{bucket}/{source}")
    if harm == "delete":
        shutil.rmtree(cache)
    assert_epoch(dataset, root / source)


JOB = """
    import zlib
    dataset = forebay.Dataset({url!r})
    loader = forebay.Loader(dataset, 8, shuffle=True, output="numpy", decoded_cache=False)
    print("opened")
    for _ in range({epochs}):
        print(sum(zlib.crc32(image) for images, _ in loader for image in images))
"""


@pytest.mark.parametrize("limit", [4_000_000, 10**9])
def test_jobs_go_on_when_others_on_the_cache_are_killed(
    root, bucket, relay, configure, script, run_script, limit
):
    expected = run_script(JOB.format(url=str(root / "pack"), epochs=1)).split()[1]
    cache = configure(limit=limit, cache="shared")
    survivor = script(JOB.format(url=f"{bucket}/pack", epochs=4))
    for source in ("pack", "loose", "pack"):
        victim = script(JOB.format(url=f"{bucket}/{source}", epochs=1000))
        assert victim.stdout.readline() == "opened\n"
        # In the middle of its fetches, or after its first epoch if the cache spares it those.
        relay.kill_after(victim, 20, lambda _: True)
        victim.stdout.readline()
        victim.kill()
    relay.fault = lambda _: None
    assert survivor.communicate()[0].split()[1:] == [expected] * 4
    assert run_script(JOB.format(url=f"{bucket}/loose", epochs=1)).split()[1] == expected
    assert disk_use(cache) <= limit


@pytest.mark.parametrize("source", STORED)
def test_a_disk_that_refuses_writes_costs_only_fetches(root, bucket, relay, run_script, source):
    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    expected = run_script(JOB.format(url=str(root / source), epochs=2))
    assert (
        run_script(JOB.format(url=f"{bucket}/{source}", epochs=2), preexec_fn=no_room) == expected
    )


def test_of_eight_ranks_one_builds_the_index(root, bucket, relay, script):
    ranks = [script(f"print(len(forebay.Dataset('{bucket}/shards')))") for _ in range(8)]
    assert [rank.communicate()[0] for rank in ranks] == [f"{COUNT}\n"] * 8
    assert relay.fetched() == size(root / "shards")


def test_an_unused_dataset_makes_room_for_the_next(root, bucket, relay, configure):
    cache = configure(limit="30MB")
    (cache / "source.jpg").parent.mkdir(exist_ok=True)
    (cache / "source.jpg").write_bytes(b"not ours")
    command("cache", "warm", f"{bucket}/loose")
    assert command("cache", "warm", f"{bucket}/pack")["cached"] == COUNT
    in_use = forebay.Dataset(f"{bucket}/pack")
    assert command("cache", "warm", f"{bucket}/loose", status=1)["cached"] < COUNT
    assert command("cache", "clear")["bytes_in_use"] > 0.9 * size(root / "loose")
    relay.log.clear()
    load(in_use)
    assert relay.downloads() == []
    del in_use
    assert command("cache", "clear")["files"] == 0
    assert command("cache", "status")["limit"] == 30_000_000
    assert (cache / "source.jpg").read_bytes() == b"not ours"


def test_a_slow_mount_can_opt_in(root, configure, tmp_path):
    shutil.copytree(root / "pack", tmp_path / "nfs")
    cache = configure(f'[volumes.nfs]\nurl = "{tmp_path}/nfs"\ncache = true')
    load(forebay.Dataset(tmp_path / "nfs"))
    assert command("cache", "status")["files"] == 0
    loader = forebay.Loader(forebay.Dataset("vol://nfs"), 16, decoded_cache=False)
    for _ in range(2):
        list(loader)
        assert 0.95 < loader.stats().bytes_fetched / size(root / "pack") <= 1
    dataset = forebay.Dataset(tmp_path / "nfs", cache=True)
    shutil.rmtree(tmp_path / "nfs")
    assert_epoch(dataset, root / "pack")
    assert (cache / f"forebay-cache-{os.geteuid()}").stat().st_mode & 0o077 == 0


def test_an_unusable_cache_is_a_warning(root, bucket, relay, configure):
    configure(cache="forebay.toml/below")
    with pytest.warns(UserWarning, match="cannot use the cache"):
        dataset = forebay.Dataset(f"{bucket}/pack")
    assert_epoch(dataset, root / "pack")
