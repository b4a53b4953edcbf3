import gzip
import subprocess
import tarfile

import pytest
import webdataset

import forebay
from commands import command
from images import assert_same, encode, photo, planes, write
from sources import samples, tar

JPEG, PNG = encode(photo(9, 9)), encode(photo(9, 9, 1), "PNG")
LONG = "deep/" * 30 + "n" * 120


@pytest.mark.filterwarnings(
    "ignore:.*members are no JSON",
    "ignore::ResourceWarning",
    "ignore::pytest.PytestUnraisableExceptionWarning",
)
@pytest.mark.parametrize("format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_members_are_grouped_as_webdataset_groups_them(tmp_path, format):
    first = [
        "v1.2/a.jpg",
        "v1.2/a.left.txt",
        "v1.2/a.JSON",
        "README",
        f"{LONG}.jpg",
        f"{LONG}.json",
        "./é b.jpg",
        "same.jpg",
    ]
    second = ["same.json", "__meta__/x.json", "z.jpg", "z.left.txt"]
    shards = {
        f"{n}.tar": tar({it: it.encode() for it in names}, format)
        for n, names in enumerate([first, second])
    }
    write(tmp_path, shards)
    fields = ["jpg", "left.txt", "json"]
    theirs = webdataset.WebDataset([str(tmp_path / name) for name in shards], shardshuffle=False)
    theirs = [tuple(sample.get(field) for field in ["__key__", *fields]) for sample in theirs]
    ours = list(zip(*samples(forebay.Dataset(tmp_path), ["key", *fields]), strict=True))
    assert ours == theirs
    assert len(ours) == 6


def test_a_batch_has_the_image_and_the_other_fields_as_bytes(tmp_path):
    members = {"a.jpg": JPEG, "._a.jpg": b"litter", "a.txt": b"one", "b.png": PNG, "b.txt": b""}
    images, texts = samples(forebay.Dataset(write(tmp_path, {"0.tar": tar(members)})))
    assert_same(images, [planes(JPEG), planes(PNG)])
    assert texts == [b"one", b""]


def test_a_mask_never_stands_in_for_a_missing_photo(tmp_path):
    members = {
        "a.jpg": JPEG,
        "a.png": PNG,
        "a.cls": b"1",
        "b.png": PNG,
        "b.cls": b"0",
        "c.jpg": JPEG,
    }
    dataset = forebay.Dataset(write(tmp_path, {"0.tar": tar(members)}))
    for row, cause in [(1, r"b in .*0\.tar: it has no image"), (2, "it has no label")]:
        with pytest.raises(forebay.SampleError, match=cause):
            samples(dataset.select([row]))
    assert [bad["row"] for bad in command("check", tmp_path, status=1)["bad"]] == [1, 2]


def test_members_that_lie_apart_get_a_warning(tmp_path):
    write(tmp_path, {"0.tar": tar({"a.jpg": JPEG, "b.jpg": JPEG, "a.cls": b"0", "b.cls": b"1"})})
    with pytest.warns(UserWarning, match="--sort=name"):
        forebay.Dataset(tmp_path)


WHOLE = tar({f"{n}.jpg": bytes(1024) for n in range(3)}, tarfile.GNU_FORMAT)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (WHOLE[:2500], "cut short"),
        (WHOLE[:3072], "cut short"),
        (WHOLE[:1700], "cut short"),
        (WHOLE[:1536] + bytes(1024) + WHOLE[2560:].replace(b"\0", b"\1"), "damaged"),
        (WHOLE[:1536] + bytes(5 << 20), "all zeros after"),
        (gzip.compress(JPEG), "not a plain tar"),
        (tar([("a.jpg", JPEG), ("a.JPG", JPEG)]), r"a\.jpg twice"),
    ],
    ids=[
        "in a member",
        "between members",
        "in a header",
        "zeroed",
        "unfinished",
        "compressed",
        "twice",
    ],
)
def test_a_damaged_shard_loses_no_sample_silently(tmp_path, content, cause):
    with pytest.raises(forebay.DatasetError, match=rf"1\.tar.*{cause}"):
        forebay.Dataset(write(tmp_path, {"0.tar": WHOLE, "1.tar": content}))


def test_links_are_not_left_out_silently(tmp_path):
    (write(tmp_path, {"a.jpg": JPEG}) / "b.jpg").hardlink_to(tmp_path / "a.jpg")
    subprocess.run(["tar", "-cf", "0.tar", "a.jpg", "b.jpg"], cwd=tmp_path, check=True)
    with pytest.warns(UserWarning, match=r"links are left out.*b\.jpg"):
        forebay.Dataset(tmp_path / "0.tar")
