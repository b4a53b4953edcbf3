import os
from pathlib import Path

import pytest
from PIL import Image

import forebay
from forebay import transforms as T
from images import assert_same, dataset_of, encode, load, photo, repeated


@pytest.fixture
def three_megabytes(tmp_path):
    return dataset_of(tmp_path, encode(Image.new("RGB", (1000, 1000))))


def cache(dataset, **options):
    return forebay.Loader(dataset, 1, split=False, **options).stats()


def test_a_second_epoch_reads_nothing(photos):
    loader = forebay.Loader(photos, 8, shuffle=True, transform=T.RandomResizedCrop(16))
    list(loader)
    first = loader.stats()
    list(loader)
    second = loader.stats()
    assert (first.cache_hits, second.cache_hits) == (0, 30)
    assert (second.bytes_read, second.decode_seconds) == (first.bytes_read, first.decode_seconds)
    assert second.cache_bytes == pytest.approx(sum(image.size for image in load(photos)), rel=0.01)


def test_what_the_estimate_missed_is_decoded_each_time(tmp_path):
    small, large = encode(photo(8, 8)), encode(photo(64, 64))
    dataset = dataset_of(tmp_path, *[small, large] * 100)
    loader = forebay.Loader(dataset, 200, output="numpy")
    list(loader)
    assert_same(next(iter(loader))[0], load(dataset))
    assert 0 < loader.stats().cache_hits < 200


def test_a_dataset_too_large_is_not_cached_and_insisting_is_an_error(three_megabytes):
    huge = repeated(three_megabytes, 3_000_000)
    assert not cache(huge).cache_enabled
    assert "off, as it would need about 9,000," in str(cache(huge))
    with pytest.raises(MemoryError, match="decoded cache: this rank can spare"):
        cache(huge, decoded_cache=True)


@pytest.mark.parametrize(
    "variable", ["LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "WORLD_SIZE"]
)
def test_ranks_on_one_machine_divide_the_share(three_megabytes, monkeypatch, variable):
    dataset = repeated(three_megabytes, cache(three_megabytes).cache_allowed_bytes // 6_000_000)
    assert cache(dataset).cache_enabled
    monkeypatch.setenv(variable, "8")
    assert not cache(dataset).cache_enabled


def test_loaders_of_one_process_have_one_share(three_megabytes):
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    dataset = repeated(three_megabytes, cache(three_megabytes).cache_allowed_bytes // 6_000_000)
    loaders = [forebay.Loader(dataset, 1) for _ in range(50)]
    promised = [it.stats().cache_needed_bytes for it in loaders if it.stats().cache_enabled]
    assert 0 < sum(promised) <= memory / 4
    del loaders
    assert cache(dataset).cache_enabled


def test_a_cgroup_limit_counts(tmp_path, run_script):
    """Mounts a limit of 1 GiB over the real one, in a namespace that only the script sees."""
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    if "memory" in groups:
        limit = Path(f"/sys/fs/cgroup/memory{groups['memory']}/memory.limit_in_bytes")
    else:
        limit = Path(f"/sys/fs/cgroup{groups['']}/memory.max")
    if not limit.exists():
        pytest.skip("this process has no memory cgroup")
    (tmp_path / "limit").write_text(f"{1 << 30}\n")
    code = f"""
        import ctypes
        libc = ctypes.CDLL(None)
        NEW_NAMESPACE, PRIVATE_TREE, BIND = 0x20000, 0x44000, 0x1000
        if libc.unshare(NEW_NAMESPACE) or libc.mount(None, b"/", None, PRIVATE_TREE, None):
            print("not allowed")
        else:
            source, target = {bytes(tmp_path / "limit")!r}, {bytes(limit)!r}
            assert libc.mount(source, target, None, BIND, None) == 0
            print(forebay.Loader(photos, 1, output="numpy").stats().cache_allowed_bytes)
    """
    allowed = run_script(code)
    if allowed == "not allowed":
        pytest.skip("making a mount namespace needs privileges")
    assert int(allowed) <= 1 << 28
