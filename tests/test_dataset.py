import os

import numpy as np
import pytest
from torchvision.datasets import ImageFolder

import forebay
from images import encode, load, photo, write

JPEG = encode(photo(8, 8))


def folder(root, *names):
    return write(root, dict.fromkeys(names, JPEG))


def keys(dataset):
    return dataset.index["key"].to_pylist()


def test_order_and_labels_are_torchvision_s(tmp_path):
    names = [
        "10.jpg",
        "9.JPG",
        "B.jpeg",
        "a.png",
        "é.jpg",
        "a b.jpg",
        "x/1.jpg",
        "x/y/1.jpg",
        "x-1/1.jpg",
    ]
    classes = ["cat", "cat 2", "cat-1", "Zebra", "élan", "猫"]
    folder(tmp_path, *(f"{label}/{name}" for label in classes for name in names))
    theirs, ours = ImageFolder(tmp_path), forebay.Dataset(tmp_path)
    assert ours.classes == theirs.classes
    assert [str(tmp_path / key) for key in keys(ours)] == [path for path, _ in theirs.samples]
    assert ours.index["label"].to_pylist() == theirs.targets
    assert len(load(ours)) == len(theirs)


def test_the_index_is_an_arrow_table(tmp_path):
    index = forebay.Dataset(folder(tmp_path, "a/1.jpg", "b/2.jpg")).select([1]).index
    assert index.to_pylist() == [
        {"row": 1, "key": "b/2.jpg", "size": len(JPEG), "label": 1, "class_name": "b"}
    ]


def test_junk_is_no_sample_and_no_class(tmp_path):
    folder(
        tmp_path,
        *("cat/1.jpg", "dog/1.jpg", "dog/folder.jpg/2.jpg"),
        *(".DS_Store", "cat/.DS_Store", "cat/._1.jpg", "cat/Thumbs.db", "cat/notes.txt"),
        *(
            "__MACOSX/cat/._1.jpg",
            ".ipynb_checkpoints/1.jpg",
            "cat/.ipynb_checkpoints/1-checkpoint.jpg",
        ),
        *("cat/@eaDir/1.jpg/thumb.jpg", "labels.csv"),
    )
    os.mkfifo(tmp_path / "cat/pipe.jpg")
    dataset = forebay.Dataset(tmp_path)
    assert dataset.classes == ["cat", "dog"]
    assert keys(dataset) == ["cat/1.jpg", "dog/1.jpg", "dog/folder.jpg/2.jpg"]


def test_links_are_followed_but_not_in_circles(tmp_path):
    elsewhere, root = (
        folder(tmp_path / "elsewhere", "1.jpg"),
        folder(tmp_path / "root", "cat/1.jpg"),
    )
    (root / "dog").symlink_to(elsewhere)
    (root / "cat/2.jpg").symlink_to(elsewhere / "1.jpg")
    (root / "cat/up").symlink_to("..")
    (elsewhere / "back").symlink_to(root)
    with pytest.warns(UserWarning, match="lead back.*2, such as cat/up"):
        dataset = forebay.Dataset(root)
    assert keys(dataset) == ["cat/1.jpg", "cat/2.jpg", "dog/1.jpg"]
    assert len(load(dataset)) == 3


def test_broken_links_are_not_dropped_in_silence(tmp_path):
    folder(tmp_path, "cat/1.jpg")
    (tmp_path / "cat/2.jpg").symlink_to("gone.jpg")
    (tmp_path / "dog").symlink_to("unmounted")
    with pytest.warns(UserWarning, match="lead nowhere.*dog"):
        dataset = forebay.Dataset(tmp_path)
    with pytest.raises(forebay.SampleError, match=r"2\.jpg: No such file"):
        load(dataset)


def test_names_that_are_not_unicode_load(tmp_path):
    latin = os.fsdecode(b"caf\xe9")
    dataset = forebay.Dataset(folder(tmp_path / latin, f"{latin}/1.jpg", f"tea/{latin}.jpg"))
    assert keys(dataset) == ["caf\ufffd/1.jpg", "tea/caf\ufffd.jpg"]
    assert len(load(dataset)) == 2


def test_classes_keep_the_labels_of_a_folder_that_lacks_one(tmp_path):
    train = forebay.Dataset(folder(tmp_path / "train", "a/1.jpg", "b/1.jpg", "c/1.jpg"))
    val = forebay.Dataset(folder(tmp_path / "val", "a/1.jpg", "c/1.jpg"), classes=train.classes)
    assert val.classes == train.classes
    assert next(iter(forebay.Loader(val, 2)))[1].tolist() == [0, 2]
    with pytest.raises(forebay.DatasetError, match=r'"b" is not among the classes given \(a, c\)'):
        forebay.Dataset(tmp_path / "train", classes=["a", "c"])
    with pytest.raises(forebay.DatasetError, match='"a" stands twice'):
        forebay.Dataset(tmp_path / "val", classes=["a", "c", "a"])
    with pytest.raises(TypeError, match="list of names"):
        forebay.Dataset(tmp_path / "val", classes={"a", "c"})


def test_an_empty_class_folder_keeps_its_label(tmp_path):
    (folder(tmp_path, "a/1.jpg", "c/1.jpg") / "b").mkdir()
    assert forebay.Dataset(tmp_path).index["label"].to_pylist() == [0, 2]


def test_a_flat_folder_has_no_labels(tmp_path):
    dataset = forebay.Dataset(folder(tmp_path, "1.jpg", "2.jpg"))
    (images,) = next(iter(forebay.Loader(dataset, 2)))
    assert (dataset.classes, images.shape) == ([], (2, 3, 8, 8))
    with pytest.raises(ValueError, match="'image', 'row', 'key', 'size', not 'label'"):
        forebay.Loader(dataset, 2, fields=["label"])


@pytest.mark.parametrize(
    ("names", "warning"),
    [
        (["a/1.jpg", "loose.jpg"], "in no class folder.*loose.jpg"),
        (["a/1.jpg", "a/2.HEIC"], "unsupported formats.*a/2.HEIC"),
        (["train/a/1.jpg", "val/a/1.jpg"], "classes are train, val"),
    ],
)
def test_likely_mistakes_get_a_warning(tmp_path, names, warning):
    with pytest.warns(UserWarning, match=warning):
        forebay.Dataset(folder(tmp_path, *names))


def test_what_is_no_dataset_gets_the_reason(tmp_path):
    folder(tmp_path, "a/notes.txt")
    with pytest.raises(FileNotFoundError, match="missing: No such file"):
        forebay.Dataset(tmp_path / "missing")
    with pytest.raises(forebay.DatasetError, match=r"no file that ends in \.jpg"):
        forebay.Dataset(tmp_path)
    with pytest.raises(forebay.DatasetError, match="it is a file"):
        forebay.Dataset(folder(tmp_path, "a/1.jpg") / "a/1.jpg")


def test_a_relative_path_survives_a_change_of_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(folder(tmp_path, "data/a/1.jpg"))
    dataset = forebay.Dataset("data/")
    monkeypatch.chdir("/")
    assert len(load(dataset)) == 1


def test_select_takes_the_index_s_row_numbers_and_keeps_labels(photos):
    chosen = photos.select(np.array([25, 3, 12], np.uint32))
    loader = forebay.Loader(chosen.select([12, 25]), 2, fields=["row", "label"])
    assert [field.tolist() for field in next(iter(loader))] == [[12, 25], [1, 2]]
    assert list(forebay.Loader(photos.select([]), 2)) == []
    for row in (0, -1, 30):
        with pytest.raises(IndexError, match=f"row {row}"):
            chosen.select([row])
    with pytest.raises(TypeError, match="bool"):
        photos.select(np.ones(30, bool))


def test_random_split_deals_every_row_once_and_repeatably(photos):
    def rows(*arguments, **options):
        return [
            part.index["row"].to_pylist() for part in photos.random_split(*arguments, **options)
        ]

    large, small = rows([0.75, 0.25])
    assert (len(large), len(small)) == (23, 7)
    assert sorted(large + small) == list(range(30))
    assert rows([23, 7]) == [large, small] != rows([23, 7], seed=1)
    with pytest.raises(ValueError, match="add up to 30 or to 1, not to 20"):
        rows([10, 10])
