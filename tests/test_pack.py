import io
import json
import shutil
import subprocess

import numpy as np
import pyarrow.parquet as pq
import pytest
import webdataset
from PIL import Image

import forebay
from commands import FOREBAY, command
from forebay import transforms as T
from images import assert_same, difference, encode, load, photo, planes, repeated, write
from sources import npy, parquet, samples, tar


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def members(pack, field="jpg"):
    return samples(forebay.Dataset(pack, "webdataset"), [field])[0]


def test_a_lossless_pack_gives_the_same_bits(tmp_path):
    import cv2

    files = []
    for size in [(1, 1), (7, 33), (257, 131), (130, 255), (640, 49)]:
        image = photo(*size)
        for sampling in ("444", "422", "420", "440", "411"):
            factor = getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{sampling}")
            for extra in (
                [],
                [cv2.IMWRITE_JPEG_PROGRESSIVE, 1],
                [cv2.IMWRITE_JPEG_RST_INTERVAL, 3],
            ):
                files.append(
                    cv2.imencode(
                        ".jpg",
                        np.asarray(image),
                        [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, factor, *extra],
                    )[1].tobytes()
                )
        files += [encode(image.convert(mode)) for mode in ("L", "CMYK")] + [
            encode(image, keep_rgb=True)
        ]
    others = [encode(photo(150, 140), format) for format in ("PNG", "WEBP", "TIFF")]
    # An incomplete progressive file is smoothed as it is decoded.
    progressive = encode(photo(150, 140), progressive=True)
    others.append(b"\xff\xda".join(progressive.split(b"\xff\xda")[:3]) + b"\xff\xd9")
    write(tmp_path / "source", {f"a/{n:03}.jpg": file for n, file in enumerate(files + others)})
    command("pack", tmp_path / "source", tmp_path / "pack")
    source, pack = forebay.Dataset(tmp_path / "source"), forebay.Dataset(tmp_path / "pack")
    assert pack.index.drop_columns("size") == source.index.drop_columns("size")
    assert_same(load(pack), load(source))
    for options in ({}, {"decode": "fast"}):
        ours, theirs = (
            load(repeated(it, 8), T.RandomResizedCrop(24, scale=(0.01, 1)), **options)
            for it in (pack, source)
        )
        assert_same(ours, theirs)
    for new, old in zip(members(tmp_path / "pack"), files, strict=False):
        assert_same([planes(new)], [planes(old)])
        assert b"\xff\xc2" not in new
        assert (b"\xff\xdd" in new) == (planes(old).size > 3 * 128 * 128)


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
def test_other_tools_can_read_a_pack(photos, photos_folder, tmp_path):
    rows = photos.index.to_pylist()
    table = {
        "path": [str(photos_folder / it["key"]) for it in rows],
        "label": [it["label"] for it in rows],
        "note": ["é\n"] * 30,
    }
    write(tmp_path, {"list.parquet": parquet(table)})
    report = command("pack", tmp_path / "list.parquet", tmp_path / "pack", "--shard-size", "100kB")
    shards = sorted(map(str, (tmp_path / "pack").glob("*.tar")))
    assert report["shards"] == len(shards) > 2
    theirs = list(webdataset.WebDataset(shards, shardshuffle=False).decode("pil"))
    assert_same([planes(it["jpg"]) for it in theirs], load(photos))
    assert [(it["cls"], it["json"]) for it in theirs] == [
        (it["label"], {"note": "é\n"}) for it in rows
    ]
    last = pq.read_table(tmp_path / "pack/index.parquet").to_pylist()[-1]
    extracted = subprocess.check_output(
        ["tar", "-xOf", tmp_path / "pack" / last["_file"], "000000029.jpg"]
    )
    assert (tmp_path / "pack" / last["_file"]).read_bytes()[last["_offset.image"] :][
        : last["_size.image"]
    ] == extracted


def test_other_fields_and_arrays_survive(tmp_path):
    image, array = encode(photo(9, 9), "PNG"), np.arange(24, dtype=">i2").reshape(2, 3, 4)
    write(
        tmp_path,
        {
            "0.tar": tar(
                {"a.png": image, "a.json": b"{}", f"a.{'x' * 200}": b"long", "b.png": image}
            ),
            "a.npy": npy(array),
        },
    )
    for name in ("0.tar", "a.npy"):
        command("pack", tmp_path / name, tmp_path / f"pack{name[0]}")
    fields = ["key", "png", "json", "x" * 200]
    assert samples(forebay.Dataset(tmp_path / "pack0"), fields) == samples(
        forebay.Dataset(tmp_path / "0.tar"), fields
    )
    np.testing.assert_array_equal(
        [np.load(io.BytesIO(it)) for it in members(tmp_path / "packa", "npy")], array
    )


def test_quality_encodes_as_pil_does(photos, photos_folder, tmp_path):
    command("pack", photos_folder, tmp_path, "--quality", 60)
    expected = [
        planes(encode(Image.fromarray(it.transpose(1, 2, 0)), quality=60)) for it in load(photos)
    ]
    assert_same(load(forebay.Dataset(tmp_path)), expected)


def test_max_side_shrinks_only_larger_images_and_keeps_their_orientation(tmp_path):
    exif = Image.Exif()
    exif[0x112] = 6
    large = photo(40, 20).resize((400, 200))
    write(
        tmp_path / "source",
        {"a.jpg": encode(large, exif=exif), "b.png": encode(photo(100, 30), "PNG")},
    )
    command("pack", tmp_path / "source", tmp_path / "pack", "--max-side", 100)
    source, pack = forebay.Dataset(tmp_path / "source"), forebay.Dataset(tmp_path / "pack")
    assert_same(load(pack)[1:], load(source)[1:])
    for is_upright, size in [(False, (50, 100)), (True, (100, 50))]:
        expected = load(source, T.Resize(size), apply_exif_orientation=is_upright)[0]
        assert difference(load(pack, apply_exif_orientation=is_upright)[0], expected).mean() < 8


def test_max_side_leaves_nothing_behind_at_the_old_size(tmp_path):
    image = encode(photo(50, 50))
    write(
        tmp_path,
        {
            "0.tar": tar({"a.jpg": image, "a.mask.png": image}),
            "a.parquet": parquet({"image": [image], "objects": [{"bbox": [1]}]}),
        },
    )
    assert '"mask.png"' in command(
        "pack", tmp_path / "0.tar", tmp_path / "one", "--max-side", 9, status=2
    )
    assert '"objects"' in command(
        "pack", tmp_path / "a.parquet", tmp_path / "two", "--max-side", 9, status=2
    )


def test_max_side_refuses_a_manifest_of_boxes(tmp_path):
    write(tmp_path, {"a.jpg": encode(photo(50, 50)), "a.csv": b"filename,xmin,ymin\na.jpg,1,2"})
    assert '"xmin"' in command(
        "pack", tmp_path / "a.csv", tmp_path / "to", "--max-side", 9, status=2
    )


def test_a_bad_image_is_copied_and_reported(tmp_path):
    good = encode(photo(50, 50))
    write(tmp_path / "source", {"a.jpg": good, "b.jpg": good[:700], "c.jpg": b""})
    report = command("pack", tmp_path / "source", tmp_path / "pack")
    assert [it["row"] for it in report["undecodable"]] == [1, 2]
    assert members(tmp_path / "pack")[1:] == [good[:700], b""]
    assert (
        command("pack", tmp_path / "source", tmp_path / "good", "--filter", "row = 0")["samples"]
        == 1
    )


def test_nothing_of_the_user_is_overwritten(photos_folder, tmp_path):
    write(tmp_path / "full", {"deep/notes.txt": b"mine"})
    assert "not empty" in command("pack", photos_folder, tmp_path / "full", status=2)
    assert "inside the source" in command("pack", photos_folder, photos_folder / "pack", status=2)
    command("pack", photos_folder, tmp_path / "pack")
    before = files_of(tmp_path / "pack")
    assert "not empty" in command(
        "pack", photos_folder, tmp_path / "pack", "--quality", 9, status=2
    )
    assert files_of(tmp_path / "pack") == before


def test_a_pack_killed_at_any_write_never_opens_and_is_continued(
    photos, photos_folder, tmp_path, upload, relay, minio
):
    arguments, client = ["--shard-size", "120kB"], minio.client()
    shards = command("pack", photos_folder, tmp_path / "whole", *arguments)["shards"]
    (tmp_path / "empty").mkdir()
    # The marker, each shard and its receipt, the index, and the deletions of receipts and marker.
    for writes in range(1, 3 * shards + 3):
        bucket = upload(tmp_path / "empty")
        process = subprocess.Popen([*FOREBAY, "pack", photos_folder, bucket, *arguments])
        relay.kill_after(process, writes, lambda request: request.command not in ("GET", "HEAD"))
        assert process.wait() == -9
        relay.fault = lambda _: None
        for url in [bucket, f"{bucket}/*.tar"][: 1 + (writes > 1)]:
            with pytest.raises(forebay.DatasetError, match="unfinished pack"):
                forebay.Dataset(url)
        assert "other files or options" in command(
            "pack", photos_folder, bucket, "--quality", 9, status=2
        )
        assert (command("pack", photos_folder, bucket, *arguments)["resumed"] > 0) == (writes > 2)
        name = bucket.removeprefix("s3://")
        keys = [it["Key"] for it in client.list_objects_v2(Bucket=name)["Contents"]]
        assert {
            key: client.get_object(Bucket=name, Key=key)["Body"].read() for key in keys
        } == files_of(tmp_path / "whole")


def test_large_shards_are_uploaded_in_parts(tmp_path, upload, relay):
    array = np.random.default_rng(0).integers(0, 2**62, (20, 125_000))
    bucket = upload(tmp_path)
    command("pack", write(tmp_path, {"a.npy": npy(array)}), bucket)
    assert sum("partNumber" in it.path for it in relay.log) > 1
    np.testing.assert_array_equal(samples(forebay.Dataset(bucket))[0], array)


def test_a_damaged_or_newer_pack_is_refused(photos, photos_folder, tmp_path):
    command("pack", photos_folder, tmp_path / "first", "--shard-size", "100kB")
    pack = shutil.copytree(tmp_path / "first", tmp_path / "copy")
    assert_same(load(forebay.Dataset(pack)), load(photos))
    (pack / "pack-000001.tar").write_bytes(b"short")
    with pytest.raises(forebay.DatasetError, match=r"pack-000001\.tar has 5 bytes"):
        forebay.Dataset(pack)
    (pack / "pack-000001.tar").unlink()
    with pytest.raises(forebay.DatasetError, match=r"pack-000001\.tar is missing"):
        forebay.Dataset(pack)
    header = json.loads(pq.read_metadata(pack / "index.parquet").metadata[b"forebay"])
    assert header["version"] == 1
    table = pq.read_table(pack / "index.parquet").replace_schema_metadata(
        {"forebay": json.dumps({"version": 2})}
    )
    pq.write_table(table, pack / "index.parquet")
    with pytest.raises(forebay.DatasetError, match=r"version 2.*upgrade"):
        forebay.Dataset(pack)
