"""Ranks simulated in one process. The arithmetic has its own property tests in crates/order."""

import collections
import pickle
import random

import numpy as np
import pytest

import forebay
from commands import command
from forebay import transforms as T
from images import dataset_of, encode, photo, write
from sources import npy, samples

AUGMENT = [T.RandomResizedCrop(4), T.RandomHorizontalFlip()]


@pytest.fixture(scope="module")
def sorted_by_class(tmp_path_factory):
    pixels = np.random.default_rng(0).integers(0, 256, (8000, 8, 8, 3), np.uint8)
    return forebay.Dataset(
        write(
            tmp_path_factory.mktemp("sorted"),
            {"x.npy": npy(pixels), "y.npy": npy(np.arange(8000) // 800)},
        )
    )


def ranks(dataset, size, batch_size, **options):
    options = {"fields": ["row", "image"], "output": "numpy", "threads": 2, **options}
    return [
        forebay.Loader(dataset, batch_size, rank=rank, world_size=size, **options)
        for rank in range(size)
    ]


def steps(loaders):
    """For each step, the rows and pixels of all ranks. They must take equally many."""
    return [
        sorted((row, image.tobytes()) for batch in step for row, image in zip(*batch, strict=True))
        for step in zip(*loaders, strict=True)
    ]


def rows(steps):
    return sorted(row for step in steps for row, _ in step)


@pytest.mark.parametrize("seed", range(60))
def test_each_sample_comes_once_in_the_same_global_batches(sorted_by_class, seed):
    dice = random.Random(seed)
    size, batch_size = dice.randint(1, 6), dice.randint(2, 5)
    dataset = sorted_by_class.filter(
        f"row % {dice.randint(1, 9)} = 0 AND row <= {dice.randint(45, 400)}"
    )
    options = {
        "shuffle": dice.random() < 0.7,
        "seed": seed,
        "transform": AUGMENT,
        "drop_last": seed % 5 == 0,
    }
    loaders = ranks(
        dataset, size, batch_size, nodes=[dice.choice("abc") for _ in range(size)], **options
    )
    single = ranks(dataset, 1, size * batch_size, **options)
    for _ in range(2):
        ours, theirs = steps(loaders), steps(single)
        assert {len(loader) for loader in loaders} == {len(ours)} == {len(theirs)}
        assert ours[:-2] == theirs[:-2]
        assert rows(ours) == rows(theirs)
        assert options["drop_last"] or rows(ours) == dataset.index["row"].to_pylist()


def lengths(loaders):
    return [[len(batch[0]) for batch in loader] for loader in loaders]


def test_the_end_of_an_epoch(photos, caplog):
    three, nine = photos.select(range(3)), photos.select(range(9))
    assert lengths(ranks(three, 2, 8)) == [[2], [1]]
    assert lengths(ranks(nine, 4, 2)) == [[2, 1], [1, 1], [1, 1], [1, 1]]
    assert lengths(ranks(three, 2, 1, shuffle=True)) == [[1], [1]]
    assert lengths(ranks(three, 2, 1, split="uneven")) == [[1, 1], [1]]
    assert lengths(ranks(three, 4, 2, split="uneven")) == [[1], [1], [1], []]
    assert lengths(ranks(three, 4, 2, shuffle=True)) == [[]] * 4
    assert "3 samples do not give 4 ranks" in caplog.text
    with pytest.raises(ValueError, match='split="uneven"'):
        ranks(three, 2, 1)


def test_a_new_loader_warns_once_of_an_empty_epoch(photos, caplog):
    forebay.Loader(photos.select(range(3)), 2, True, rank=0, world_size=4, output="numpy")
    assert caplog.text.count("3 samples do not give 4 ranks") == 1


def test_a_split_that_was_refused_for_the_whole_epoch_holds_for_its_rest(photos, monkeypatch):
    nine, options = photos.select(range(9)), {"split": True, "fields": ["row"], "output": "numpy"}
    loader = forebay.Loader(nine, 1, **options)
    next(iter(loader))
    state = loader.state_dict()
    monkeypatch.setenv("RANK", "1"), monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match='split="uneven"'):
        len(loader)
    loader.load_state_dict(state)
    assert [rows.item() for (rows,) in loader] == [2, 4, 6, 8]


def test_a_skipped_sample_never_costs_a_rank_a_step(tmp_path):
    good = encode(photo(9, 9))
    dataset = dataset_of(tmp_path, good, b"", good, good, good, good)
    loaders = ranks(dataset, 2, 1, on_error="skip", transform=AUGMENT)
    assert [batch[1].shape for batch in loaders[1]] == [(0, 3, 4, 4), (1, 3, 4, 4), (1, 3, 4, 4)]
    options = {"on_error": "skip", "shuffle": True, "transform": AUGMENT}
    assert steps(ranks(dataset, 2, 1, **options)) == steps(ranks(dataset, 1, 2, **options))


@pytest.mark.parametrize("shuffle", [True, False])
def test_every_rank_sees_all_classes_alike(sorted_by_class, shuffle):
    for loader in ranks(sorted_by_class, 4, 64, shuffle=shuffle, fields=["label"]):
        counts = np.bincount(np.concatenate([labels for (labels,) in loader]))
        assert np.abs(counts - 200).max() < 45


def test_a_rank_keeps_only_its_own_share_decoded(sorted_by_class):
    whole, part = (
        ranks(sorted_by_class, size, 64, shuffle=True, decoded_cache=True)[0] for size in (1, 4)
    )
    for _ in range(6):
        collections.deque(whole, 0), collections.deque(part, 0)
    assert part.stats().cache_bytes < 0.27 * whole.stats().cache_bytes
    assert part.stats().cache_hits > 0.9 * 5 * 2000


@pytest.mark.parametrize("form", ["loose", "pack"])
def test_a_node_caches_its_own_share(tmp_path, relay, upload, configure, form):
    write(
        tmp_path / "loose",
        {f"{n // 128}/{n}.bmp": encode(photo(104, 104, n), "BMP") for n in range(512)},
    )
    command("pack", tmp_path / "loose", tmp_path / "pack")
    bucket = upload(tmp_path / form)
    configure(cache="node")
    loaders = ranks(
        forebay.Dataset(bucket),
        8,
        32,
        shuffle=True,
        nodes=["a", "a", "b", "b", "c", "c", "d", "d"],
        decoded_cache=False,
    )[:2]
    for _ in range(8):
        relay.log.clear()
        for loader in loaders:
            collections.deque(loader, 0)
    assert relay.fetched() < 0.15 * 128 * 32_500
    assert command("cache", "status")["bytes"] < 0.35 * 512 * 32_500


@pytest.mark.parametrize(
    "variables",
    [
        {"RANK": "1", "WORLD_SIZE": "3"},
        {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "3"},
        {"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "3"},
    ],
)
def test_the_launcher_s_variables_split_a_shuffled_loader(photos, monkeypatch, variables):
    expected = samples(photos, ["row"], shuffle=True, rank=1, world_size=3)
    made_early = forebay.Loader(photos, 8, shuffle=True, fields=["row"])
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert samples(photos, ["row"], shuffle=True) == expected
    assert [[row for (batch,) in made_early for row in batch]] == expected
    assert len(samples(photos, ["row"], shuffle=True, split=False)[0]) == 30
    assert samples(photos, ["row"], split=True) == [list(range(1, 30, 3))]
    with pytest.raises(ValueError, match="3 ranks, so an unshuffled loader must be told"):
        forebay.Loader(photos, 8)


def test_an_unknown_rank_is_never_taken_for_zero(photos, monkeypatch):
    for options in ({"world_size": 2}, {"rank": 1}, {"rank": 0, "world_size": 2, "nodes": [0]}):
        with pytest.raises(ValueError, match="rank"):
            forebay.Loader(photos, 8, **options)
    monkeypatch.setenv("WORLD_SIZE", "2")
    loader = forebay.Loader(photos, 8, shuffle=True)
    with pytest.raises(ValueError, match="cannot tell which of 2 ranks"):
        iter(loader)


def loaded(entries, name, **options):
    """Each worker's rows, after its shard has travelled."""
    return [samples(pickle.loads(pickle.dumps(it[name])), ["row"], **options)[0] for it in entries]


@pytest.mark.parametrize(
    ("options", "split"),
    [({}, ["train"]), ({"split": "all"}, ["train", "val"]), ({"split": ["val"]}, ["val"])],
)
@pytest.mark.parametrize("loader_options", [{"shuffle": True}, {"split": True}, {"split": False}])
def test_ingest_splits_what_it_is_told_to(photos, monkeypatch, options, split, loader_options):
    datasets = dict(
        zip(["train", "val"], photos.filter("row > 0").random_split([20, 9]), strict=True)
    )
    workers = [forebay.Worker(2, "b"), forebay.Worker(0, "a"), forebay.Worker(1, "a")]
    entries = forebay.Ingest(datasets, **options).assign(workers)
    assert len(pickle.dumps(entries[0])) < 1000
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    for name, dataset in datasets.items():
        parts, whole = loaded(entries, name, **loader_options), dataset.index["row"].to_pylist()
        if name in split:
            assert [(it[name].rank, it[name].nodes) for it in entries] == [
                (rank, (0, 0, 2)) for rank in (2, 0, 1)
            ]
            parts = [[row for part in parts for row in part]]
        assert all(sorted(part) == whole for part in parts)


def test_ingest_takes_one_dataset_none_and_a_function(photos):
    def by_class(datasets, workers):
        return [{"train": datasets["train"].filter(f"label = {it.rank}")} for it in workers]

    assert forebay.Ingest().assign(2) == [{}, {}]
    assert list(map(len, loaded(forebay.Ingest(photos).assign(2), "train"))) == [15, 15]
    assert loaded(forebay.Ingest(photos, by_class).assign(2), "train")[1] == list(range(10, 20))


@pytest.mark.parametrize(
    ("split", "message"),
    [
        (lambda *_: [{}], "1 entries for 3 workers"),
        (["trian"], r"'trian', but the datasets are \['train', 'val'\]"),
        (
            lambda datasets, _: [{"test": datasets["val"]}] * 3,
            r"'test', but the datasets are \['train', 'val'\]",
        ),
        (lambda *_: [{"train": 1}] * 3, "dict of shards"),
        (True, "a list of names"),
    ],
)
def test_a_wrong_split_is_named(photos, split, message):
    with pytest.raises((ValueError, TypeError), match=message):
        forebay.Ingest({"train": photos, "val": photos}, split).assign(3)


def test_a_dataset_that_has_changed_on_its_way_is_refused(tmp_path):
    sent = pickle.dumps(dataset_of(tmp_path, b"a", b"b").select([1, 0]))
    assert pickle.loads(sent).index["row"].to_pylist() == [1, 0]
    dataset_of(tmp_path, b"longer")
    received = pickle.loads(pickle.dumps(pickle.loads(sent)))
    with pytest.raises(forebay.DatasetError, match="has changed since it was sent"):
        len(received)
