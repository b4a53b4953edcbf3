"""Weights, repeats and mixes keep the promises on order, split and resume."""

import itertools
import pickle
from collections import Counter

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

import forebay
from forebay import transforms as T
from images import assert_same, encode, photo, write
from sources import samples, tar


@pytest.fixture(scope="module")
def others(photos, tmp_path_factory):
    members = {}
    for it in range(7):
        members |= {f"{it}.png": encode(photo(20, 20, it), "PNG"), f"{it}.cls": b"%d" % (it % 3)}
    folder = write(tmp_path_factory.mktemp("others"), {"0.tar": tar(members)})
    return forebay.Dataset(folder, classes=photos.classes)


KINDS = {
    "weights": lambda photos, _: (photos, {"weights": np.arange(30) % 4}),
    "balanced": lambda photos, _: (
        photos.select(range(7, 30)),
        {"weights": "balanced", "samples_per_epoch": 41},
    ),
    "repeats": lambda photos, _: (photos, {"repeats": 3}),
    "short": lambda photos, _: (photos, {"samples_per_epoch": 19}),
    "joined": lambda *both: (forebay.mix(both), {}),
    "mix": lambda *both: (forebay.mix(both, [1, 2]), {"repeats": 2}),
}


def loader_of(kind, photos, others, size=6, **more):
    dataset, options = KINDS[kind](photos, others)
    crop = [T.RandomResizedCrop(6), T.ColorJitter(0.4)]
    return forebay.Loader(
        dataset, size, True, 3, crop, ["key", "image"], output="numpy", **options, **more
    )


def contents(batch):
    return sorted((key, image.tobytes()) for key, image in zip(*batch, strict=True))


@pytest.mark.parametrize("kind", KINDS)
def test_steps_do_not_depend_on_threads_caches_or_ranks(photos, others, kind):
    def steps(ranks, **more):
        loaders = [
            loader_of(kind, photos, others, 6 // ranks, rank=it, world_size=ranks, **more)
            for it in range(ranks)
        ]
        epochs = (zip(*loaders, strict=True) for _ in range(2))
        return [
            [sorted(it for batch in step for it in contents(batch)) for step in epoch]
            for epoch in epochs
        ]

    whole = steps(1, threads=1, decoded_cache=False)
    assert whole[0] != whole[1]
    assert steps(1, threads=5) == whole
    for ours, theirs in zip(steps(3), whole, strict=True):
        assert ours[:-2] == theirs[:-2]
        assert sorted(itertools.chain(*ours)) == sorted(itertools.chain(*theirs))


@pytest.mark.parametrize("kind", KINDS)
def test_it_resumes_from_every_step(photos, others, kind):
    loader = loader_of(kind, photos, others)
    stream = [(contents(it), loader.state_dict()) for _ in range(3) for it in loader]
    for done, (_, state) in enumerate(stream[: 2 * len(loader)], 1):
        resumed = loader_of(kind, photos, others)
        resumed.load_state_dict(state)
        rest = [contents(it) for it in resumed]
        assert rest == [it[0] for it in stream[done : done + len(rest)]] != []
    with pytest.raises(ValueError, match="cannot resume: the state was saved with"):
        forebay.Loader(photos, 6, True, 3).load_state_dict(stream[0][1])


def rows(dataset, field="row", **options):
    return samples(dataset, [field], 1000, shuffle=True, **options)[0]


def test_samples_are_drawn_by_their_weights(photos):
    weights = torch.arange(30.0) % 4
    counts = np.bincount(rows(photos, weights=weights, samples_per_epoch=43_000), minlength=30)
    assert not counts[::4].any()
    assert chisquare(counts[weights > 0], 1000 * weights[weights > 0].double()).pvalue > 1e-3
    skewed = photos.select([0, 10, 11, 12, *range(20, 30)])
    labels = rows(skewed, "label", weights="balanced", samples_per_epoch=9000)
    assert chisquare(np.bincount(labels)).pvalue > 1e-3


def test_a_substitute_keeps_to_the_weights(tmp_path):
    files = {f"a/{it}.png": b"" if it == 0 else encode(photo(4, 4), "PNG") for it in range(9)}
    options = {"weights": [1, 9, 9, *[0] * 6], "samples_per_epoch": 300, "on_error": "skip"}
    found, _ = samples(
        forebay.Dataset(write(tmp_path, files)), ["row", "image"], shuffle=True, **options
    )
    assert (len(found), set(found)) == (300, {1, 2})


def test_repeats_are_augmented_anew_and_go_to_different_ranks(photos, others):
    keys, images = next(iter(loader_of("repeats", photos, others, 30)))
    assert keys == [it for it in keys[::3] for _ in range(3)]
    assert (len(set(keys)), len({it.tobytes() for it in images})) == (10, 30)
    for rank in range(3):
        assert (
            next(iter(loader_of("repeats", photos, others, 10, rank=rank, world_size=3)))[0]
            == keys[::3]
        )


def test_a_mix_keeps_its_shares_and_uses_up_each_dataset(photos, others):
    mixed = pickle.loads(pickle.dumps(forebay.mix([photos, others, photos.select([])], [3, 1, 0])))
    loader = forebay.Loader(
        mixed,
        8,
        True,
        fields=["source", "row", "key", "label", "size", "image"],
        samples_per_epoch=40,
        transform=T.CenterCrop(9),
    )
    seen = []
    for batch in (it for _ in range(7) for it in loader):
        assert Counter(batch[0].tolist()) == {0: 6, 1: 2}
        seen += zip(*(it if type(it) is list else it.tolist() for it in batch), strict=True)
    for source, dataset in enumerate([photos, others]):
        expected = zip(*samples(dataset, loader.fields[1:], transform=T.CenterCrop(9)), strict=True)
        expected = [(source, *(np.asarray(value).tolist() for value in it)) for it in expected]
        own = [it for it in seen if it[0] == source]
        for start in range(0, len(own), len(dataset)):
            assert sorted(own[start : start + len(dataset)]) == expected


def test_a_mix_of_remote_and_local_data_is_dealt_by_ingest(photos, photos_folder, relay, upload):
    mixed = forebay.mix([forebay.Dataset(upload(photos_folder)), photos])
    shards = [it["train"] for it in forebay.Ingest(mixed).assign(2)]
    parts = [samples(it, ["row", "image"], shuffle=True) for it in shards]
    rows, images = (one + other for one, other in zip(*parts, strict=True))
    assert sorted(rows) == sorted([*range(30)] * 2)
    whole = samples(photos)[0]
    assert_same(images, [whole[it] for it in rows])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1, 2]}, r"weights must be 30 numbers, but has the shape \(2,\)"),
        ({"weights": [-1] + [1] * 29}, "finite and not negative"),
        ({"weights": [np.nan] * 30}, "finite and not negative"),
        ({"weights": "even"}, "weights must be one of 'balanced'"),
        ({"repeats": 3, "shuffle": False}, "need shuffle=True"),
        ({"aspect_groups": 3}, "aspect_groups needs the column 'width'"),
    ],
)
def test_wrong_arguments_are_named(photos, options, message):
    with pytest.raises(ValueError, match=message):
        forebay.Loader(photos, 2, **{"shuffle": True, **options})


def test_labels_that_mean_different_things_are_not_mixed(photos, tmp_path):
    cats = forebay.Dataset(write(tmp_path, {"cat/0.png": encode(photo(4, 4), "PNG")}))
    with pytest.raises(
        ValueError, match=r"cannot mix the field 'label' .* differ in their classes"
    ):
        forebay.Loader(forebay.mix([photos, cats]), 2)
    assert len(samples(forebay.mix([photos, cats]), ["image"])[0]) == 31
    with pytest.raises(ValueError, match="has a weight, but no samples"):
        forebay.mix([photos, photos.select([])], [1, 1])
