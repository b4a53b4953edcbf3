"""One dataset in every format, and the formats that need no page of their own."""

import json

import numpy as np
import pyarrow as pa
import pytest
import torch

import forebay
from commands import command
from forebay import transforms as T
from images import assert_same, encode, photo, write
from sources import embedded, npy, parquet, samples, tar

CLASSES = ["ant", "bee", "cat"]
LABELS = [number // 10 for number in range(30)]
PIXELS = np.stack([np.asarray(photo(32, 32, number)) for number in range(30)])
FILES = [encode(photo(32, 32, number), "PNG") for number in range(30)]
PATHS = [f"images/{CLASSES[label]}/{number:02}.png" for number, label in enumerate(LABELS)]
SOURCES = {
    "images": "folder",
    "list.csv": "csv",
    "list.tsv": "csv",
    "list.jsonl": "jsonl",
    "list.parquet": "parquet",
    "shards": "webdataset",
    "shards/part-{00..02}.tar": "webdataset",
    "shards/*.tar": "webdataset",
    "hub": "parquet",
    "cifar": "cifar10",
    "arrays": "npy",
    "pack": "pack",
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    rows = [
        {"path": path, "label": CLASSES[label]} for path, label in zip(PATHS, LABELS, strict=True)
    ]
    csv = "path,label\n" + "".join(f"{row['path']},{row['label']}\n" for row in rows)
    images = [
        {"id": n, "file_name": path, "width": 32, "height": 32} for n, path in enumerate(PATHS)
    ]
    objects = [
        {"image_id": n, "category_id": it, "bbox": [1, 2, 3, 4]} for n, it in enumerate(LABELS)
    ]
    records = [bytes([it]) + PIXELS[n].transpose(2, 0, 1).tobytes() for n, it in enumerate(LABELS)]
    files = {
        **dict(zip(PATHS, FILES, strict=True)),
        "list.csv": csv.encode(),
        "list.tsv": csv.replace(",", "\t").encode(),
        "list.jsonl": "\n".join(map(json.dumps, rows)).encode(),
        "list.parquet": parquet(pa.Table.from_pylist(rows)),
        "coco.json": json.dumps({"images": images, "annotations": objects}).encode(),
        "hub/train-0.parquet": embedded(FILES[:20], LABELS[:20], CLASSES),
        "hub/train-1.parquet": embedded(FILES[20:], LABELS[20:], CLASSES),
        "cifar/data_batch_1.bin": b"".join(records[:12]),
        "cifar/data_batch_2.bin": b"".join(records[12:]),
        "cifar/test_batch.bin": records[0],
        "cifar/batches.meta.txt": b"ant\nbee\ncat\n\n",
        "arrays/x.npy": npy(PIXELS),
        "arrays/y.npy": npy(np.array(LABELS, np.uint8)),
    }
    for shard in range(3):
        members = [
            [(f"{n}.cls", b"%d" % LABELS[n]), (f"{n}.png", FILES[n])]
            for n in range(10 * shard, 10 * shard + 10)
        ]
        files[f"shards/part-{shard:02}.tar"] = tar([it for pair in members for it in pair])
    root = write(tmp_path_factory.mktemp("formats"), files)
    command("pack", root / "images", root / "pack")
    return root


@pytest.fixture(scope="module")
def bucket(root, upload):
    return upload(root)


@pytest.fixture(params=["local", "s3"])
def base(request, root, bucket, relay):
    return root if request.param == "local" else bucket


def assert_is_the_dataset(dataset):
    images, labels = samples(dataset)
    assert_same(images, list(PIXELS.transpose(0, 3, 1, 2)))
    assert labels == LABELS


@pytest.mark.parametrize("source", SOURCES)
def test_every_format_gives_the_same_samples(base, root, source):
    options = {"shuffle": True, "transform": [T.RandomResizedCrop(20), T.RandomHorizontalFlip()]}
    expected = samples(forebay.Dataset(root / "images"), **options)
    for _ in ("built", "cached"):
        dataset = forebay.Dataset(f"{base}/{source}")
        assert dataset.format == SOURCES[source]
        assert dataset.classes in (CLASSES, ["0", "1", "2"])
        assert_same(samples(dataset, **options)[0], expected[0])
        assert_is_the_dataset(dataset)


def test_coco_gives_the_same_samples(base):
    images, targets = samples(forebay.Dataset(f"{base}/coco.json"))
    assert_same(images, list(PIXELS.transpose(0, 3, 1, 2)))
    assert [target["labels"].item() for target in targets] == LABELS


@pytest.mark.parametrize("source", SOURCES)
def test_every_format_can_be_packed_and_pinned(base, source, tmp_path):
    command("pack", f"{base}/{source}", tmp_path / "pack")
    assert_is_the_dataset(forebay.Dataset(tmp_path / "pack"))
    dataset = forebay.Dataset(f"{base}/{source}")
    dataset.save_index(tmp_path / "pinned")
    pinned = forebay.Dataset(tmp_path / "pinned")
    assert pinned.index == dataset.index
    assert_is_the_dataset(pinned)


@pytest.mark.parametrize("source", ["images", "list.csv", "hub", "cifar", "pack"])
def test_given_classes_fix_the_labels(root, source):
    dataset = forebay.Dataset(root / source, classes=["cat", "dog", "bee", "ant"])
    assert samples(dataset, ["label"])[0][::10] == [3, 2, 0]
    with pytest.raises(forebay.DatasetError, match='"ant" is not among the classes'):
        forebay.Dataset(root / source, classes=["cat", "bee"])


def test_a_list_of_files_keeps_its_order(root):
    dataset = forebay.Dataset([root / "shards/part-02.tar", root / "shards/part-00.tar"])
    assert samples(dataset, ["label"]) == [[2] * 10 + [0] * 10]


@pytest.mark.parametrize("pattern", ["shards/part-{00..03}.tar", "shards/*.tgz", "nothing"])
def test_a_missing_file_is_named(base, pattern):
    with pytest.raises(FileNotFoundError, match=r"part-03\.tar|\*\.tgz|nothing"):
        forebay.Dataset(f"{base}/{pattern}")


def test_splits_are_never_mixed_by_accident(tmp_path):
    table = embedded(FILES[:2], LABELS[:2], CLASSES)
    write(tmp_path, {"data/train-00000.parquet": table, "data/test-00000.parquet": table})
    with pytest.raises(forebay.DatasetError, match=r"several splits \(test, train\)"):
        forebay.Dataset(tmp_path)
    assert len(forebay.Dataset(tmp_path / "data/train-*")) == 2


def test_embedded_tables_keep_their_other_columns(tmp_path):
    table = {
        "jpg": FILES[:3],
        "audio": [b"a", None, b""],
        "text": list("xyz"),
        "score": [0.5, None, 2],
    }
    dataset = forebay.Dataset(write(tmp_path, {"t.parquet": parquet(table)}))
    images, audio, text, score = samples(dataset, ["image", "audio", "text", "score"])
    assert_same(images, list(PIXELS[:3].transpose(0, 3, 1, 2)))
    assert (audio, text) == (table["audio"], table["text"])
    np.testing.assert_array_equal(score, [0.5, np.nan, 2])


@pytest.mark.parametrize("dtype", ["<f4", ">f8", "<u2", "?", "<f2"])
@pytest.mark.parametrize("shape", [(), (3,), (70, 5)])
def test_arrays_come_as_they_were_saved(tmp_path, dtype, shape):
    array = np.random.default_rng(0).integers(0, 9, (40, *shape)).astype(dtype)
    write(tmp_path, {"a.npy": npy(array)})
    command("pack", tmp_path / "a.npy", tmp_path / "pack")
    for source in ("a.npy", "pack"):
        for cache in (False, True, True):
            loader = forebay.Loader(forebay.Dataset(tmp_path / source, cache=cache), 40)
            [(batch,)] = loader
            assert torch.is_tensor(batch)
            assert batch.numpy().dtype == array.dtype.newbyteorder("=")
            np.testing.assert_array_equal(batch, array)


@pytest.mark.parametrize("layout", ["grey", "planar", "alpha"])
def test_arrays_of_bytes_are_images(tmp_path, layout):
    planes = PIXELS.transpose(0, 3, 1, 2)
    stored, expected = {
        "grey": (planes[:, 0], planes[:, [0, 0, 0]]),
        "planar": (planes, planes),
        "alpha": (PIXELS[..., [0, 1, 2, 0]], planes),
    }[layout]
    write(tmp_path, {"x.npy": npy(np.ascontiguousarray(stored)), "y.npy": npy(LABELS)})
    dataset = forebay.Dataset(tmp_path / "x.npy", annotations=tmp_path / "y.npy")
    images, labels = samples(dataset, transform=T.CenterCrop((10, 20)))
    assert_same(images, list(expected[:, :, 11:21, 6:26]))
    assert labels == LABELS


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.npy", npy(PIXELS)[:-1], "cut short"),
        ("a.npy", npy(np.asfortranarray(PIXELS)), "Fortran"),
        ("a.npy", npy(np.array([{}, {}])), "number"),
        ("a.npy", b"", r"not a \.npy"),
        ("a.npz", b"PK", "compressed"),
        ("data_batch_1.bin", bytes(3074), "not whole CIFAR-10 records"),
        ("data_batch_1.bin", b"\x63" * 3073, "label 99"),
        ("a.parquet", embedded(FILES, LABELS, CLASSES)[:-9], "not a whole Parquet"),
        ("a.parquet", parquet({"x": [1]}), "names image files"),
        ("a.json", b"[1, 2]", "COCO"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_a_damaged_file_is_named_with_its_cause(tmp_path, name, content, cause):
    with pytest.raises(forebay.DatasetError, match=f"{name}.*{cause}"):
        forebay.Dataset(write(tmp_path, {name: content}) / name)


def test_sharded_arrays_keep_their_own_labels(tmp_path):
    for part in (1, 2, 10):
        write(
            tmp_path,
            {
                f"part{part}.npy": npy(np.full((2, 3), part)),
                f"part{part}_labels.npy": npy([part] * 2),
            },
        )
    arrays, labels = samples(forebay.Dataset(tmp_path))
    assert [it[0] for it in arrays] == labels
    (tmp_path / "part10_labels.npy").rename(tmp_path / "other.npy")
    with pytest.raises(forebay.DatasetError, match="which labels belong"):
        forebay.Dataset(tmp_path)


def test_arrays_of_different_names_are_not_joined_silently(tmp_path):
    with pytest.warns(UserWarning, match="joined end to end"):
        forebay.Dataset(write(tmp_path, {"images.npy": npy(PIXELS), "masks.npy": npy(PIXELS)}))


def test_numbers_find_their_class_among_folders_named_by_numbers(tmp_path):
    write(
        tmp_path,
        {"0.tar": tar({"a.png": FILES[0], "a.cls": b"2", "b.png": FILES[0], "b.cls": b"10"})},
    )
    dataset = forebay.Dataset(tmp_path, classes=sorted(map(str, range(12))))
    assert samples(dataset, ["label", "class_name"]) == [[4, 2], ["2", "10"]]


def test_the_image_is_the_photo_and_not_its_mask(tmp_path):
    photo, other = FILES[:2]
    files = {
        "a.parquet": parquet({"conditioning_image": [other], "image": [photo]}),
        "a.tar": tar({"0.depth.png": other, "0.rgb.png": photo}),
    }
    for name in files:
        assert_same(
            samples(forebay.Dataset(write(tmp_path, files) / name))[0],
            [PIXELS[0].transpose(2, 0, 1)],
        )
    with pytest.warns(UserWarning, match='"image" is "left.png"'):
        forebay.Dataset(
            write(tmp_path, {"b.tar": tar({"0.left.png": photo, "0.right.png": other})}) / "b.tar"
        )
