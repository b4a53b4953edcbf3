"""A bad file gives an error that names it and the cause, or is skipped on request."""

import logging
import os
import random
import struct

import numpy as np
import pytest

import forebay
from forebay import transforms as T
from images import assert_same, dataset_of, encode, load, photo, raw_png, repeated
from test_formats import FILES

GOOD = encode(photo(16, 16))
LARGE = photo(200, 300)


def half(file):
    return file[: len(file) // 2]


def claiming(width, height):
    at = GOOD.index(b"\xff\xc0") + 5
    return GOOD[:at] + struct.pack(">HH", height, width) + GOOD[at + 4 :]


def with_patch(file, at, patch):
    return file[:at] + patch + file[at + len(patch) :]


BAD = {
    "empty": (b"", "empty"),
    "a web page": (b"<!DOCTYPE html><title>404", "not a JPEG.*<!DOCTYPE html>"),
    "a git pointer": (b"version https://git-lfs.github.com/spec/v1", "not a JPEG.*git-lfs"),
    "only a header": (GOOD[:100], "cut short"),
    "half a jpeg": (half(encode(LARGE)), "cut short"),
    "half a jpeg, then zeros": (half(encode(LARGE)) + bytes(20_000), "cut short"),
    "half a progressive jpeg": (half(encode(LARGE, progressive=True)), "cut short"),
    "half a jpeg with restarts": (half(encode(LARGE, restart_marker_rows=1)), "cut short"),
    **{
        f"half a {format}": (half(encode(LARGE, format)), f"bad {format}")
        for format in ("PNG", "WebP", "GIF", "BMP", "TIFF")
    },
    "a huge jpeg": (claiming(60_000, 60_000), "60000 x 60000 pixels; the limit"),
    "a huge png": (raw_png(60_000, 60_000, 8, 2, [b"\0"]), "60000 x 60000 pixels; the limit"),
    "a huge gif": (
        with_patch(FILES["gif"], 6, struct.pack("<HH", 60_000, 60_000)),
        "60000 x 60000",
    ),
    "a huge bmp": (
        with_patch(FILES["bmp"], 18, struct.pack("<ii", 60_000, 60_000)),
        "60000 x 60000",
    ),
    "no pixels": (claiming(0, 16), "bad JPEG"),
}


@pytest.mark.parametrize("decoded_cache", [False, True])
@pytest.mark.parametrize("kind", BAD)
def test_the_error_names_file_and_cause_even_if_the_crop_misses_the_damage(
    tmp_path, kind, decoded_cache
):
    content, cause = BAD[kind]
    dataset = dataset_of(tmp_path, GOOD, content)
    loader = forebay.Loader(dataset, 1, transform=[T.RandomCrop(4)], decoded_cache=decoded_cache)
    for _ in range(5):
        batches = iter(loader)
        assert next(batches)[0].shape == (1, 3, 4, 4)
        with pytest.raises(forebay.SampleError, match=f"{tmp_path}/class/0001.JPEG: .*{cause}"):
            next(batches)


def test_missing_data_is_never_made_up_and_the_cache_does_not_change_what_fails(tmp_path):
    dataset = repeated(dataset_of(tmp_path, GOOD, half(encode(LARGE)) + b"\xff\xd9"), 30)
    with pytest.raises(forebay.SampleError, match="damaged"):
        load(dataset)
    crop = [T.RandomCrop(8)]
    uncached = load(dataset, crop, on_error="skip")
    assert 30 < len(uncached) < 60
    assert_same(load(dataset, crop, on_error="skip", decoded_cache=True), uncached)


def test_a_huge_claim_takes_no_memory(tmp_path, run_script):
    dataset_of(tmp_path, *(BAD[kind][0] for kind in BAD if "huge" in kind))
    code = f"""
        import numpy, resource
        bad = forebay.Dataset({str(tmp_path)!r})
        resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
        for row in range(len(bad)):
            try:
                list(forebay.Loader(bad.select([row]), 1, output="numpy"))
            except forebay.SampleError as error:
                print("60000 x 60000" in str(error))
    """
    assert run_script(code, env={**os.environ, "OPENBLAS_NUM_THREADS": "1"}).split() == ["True"] * 4


def test_randomly_damaged_files_load_or_fail_cleanly(tmp_path, caplog):
    chance, damaged = random.Random(0), []
    for file in FILES.values():
        for _ in range(20):
            mutant = bytearray(file)
            for _ in range(chance.randint(1, 3)):
                mutant[chance.randrange(min(len(file), chance.choice([40, 700, 10**6])))] = (
                    chance.randrange(256)
                )
            damaged += [bytes(mutant), GOOD]
    dataset = dataset_of(tmp_path, *damaged)
    loader = forebay.Loader(
        dataset, 50, transform=[T.CenterCrop(24)], on_error="skip", decoded_cache=False
    )
    loaded = sum(len(labels) for _, labels in loader)
    assert loaded + loader.stats().skipped == len(dataset)
    assert len(caplog.records) == loader.stats().skipped > 50
    assert "crash" not in caplog.text


def test_a_file_that_changed_or_vanished_after_the_listing_is_an_error(tmp_path):
    dataset = dataset_of(tmp_path, GOOD, GOOD, GOOD)
    (tmp_path / "class/0000.JPEG").write_bytes(GOOD[:50])
    (tmp_path / "class/0001.JPEG").unlink()
    os.utime(tmp_path / "class/0002.JPEG", (1, 1))
    for row, cause in enumerate(["has changed", "No such file", "has changed"]):
        with pytest.raises(forebay.SampleError, match=f"000{row}.JPEG: .*{cause}"):
            load(dataset.select([row]))


def test_an_image_too_small_for_the_crop_is_named(tmp_path):
    with pytest.raises(forebay.SampleError, match=r"0000\.JPEG: RandomCrop .*32 x 32.*16 x 16"):
        load(dataset_of(tmp_path, GOOD), [T.RandomCrop(32)])


def test_an_outsize_result_is_refused(tmp_path):
    with pytest.raises(forebay.SampleError, match="over the limit"):
        load(dataset_of(tmp_path, encode(photo(1, 20_000))), [T.Resize(224)])


@pytest.fixture
def few_bad(tmp_path):
    files = [b"" if row in (2, 4, 5, 6, 7) else encode(photo(8, 8, row)) for row in range(14)]
    return dataset_of(tmp_path, *files)


def test_unshuffled_skipping_gives_shorter_batches_and_logs_each_file_once(few_bad, caplog):
    loader = forebay.Loader(few_bad, 4, fields=["image", "row"], on_error="skip", output="numpy")
    with caplog.at_level(logging.WARNING, "forebay"):
        list(loader)
        batches = list(loader)
    assert [rows.tolist() for _, rows in batches] == [[0, 1, 3], [8, 9, 10, 11], [12, 13]]
    assert_same(batches[0][0], load(few_bad.select([0, 1, 3])))
    assert loader.stats().skipped == 10
    assert len(caplog.records) == 5
    assert "0002.JPEG: the file is empty" in caplog.text


def test_shuffled_skipping_substitutes_the_same_samples_on_any_number_of_threads(few_bad):
    def epoch(threads):
        options = {"fields": ["image", "row"], "on_error": "skip", "output": "numpy"}
        loader = forebay.Loader(few_bad, 7, shuffle=True, threads=threads, **options)
        images, rows = (np.concatenate(column) for column in zip(*loader, strict=True))
        assert loader.stats().skipped == 5
        assert_same(images, load(few_bad.select(rows)))
        return rows.tolist()

    rows = epoch(1)
    assert len(rows) == 14
    assert set(rows) == set(range(14)) - {2, 4, 5, 6, 7}
    assert epoch(8) == rows


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("good", [0, 8])
def test_skipping_stops_when_most_samples_are_bad(tmp_path, shuffle, good):
    dataset = dataset_of(tmp_path, *[GOOD] * good, *[b""] * 12)
    with pytest.raises(forebay.SampleError, match=r"most samples are bad.*empty"):
        load(dataset, shuffle=shuffle, on_error="skip")
