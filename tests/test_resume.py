import itertools
import json
import shutil

import pytest

import forebay
from forebay import transforms as T
from images import dataset_of, encode, photo


def loader_of(dataset, batch_size=4, **options):
    options = {"shuffle": True, "transform": T.RandomResizedCrop(4), "output": "numpy", **options}
    return forebay.Loader(dataset, batch_size, fields=["row", "image"], **options)


def flat(batches):
    return [(row, image.tobytes()) for batch in batches for row, image in zip(*batch, strict=True)]


def resumed(dataset, state, *arguments, **options):
    loader = loader_of(dataset, *arguments, **options)
    loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


@pytest.mark.parametrize(
    "options", [{}, {"shuffle": False}, {"drop_last": True}, {"rank": 1, "world_size": 7}]
)
@pytest.mark.parametrize("sets_epoch", [False, True])
def test_resume_from_every_position(photos, options, sets_epoch):
    original, batches, states = loader_of(photos, **options), [], []
    states.append((0, original.state_dict()))
    for _ in range(3):
        for batch in original:
            batches.append(flat([batch]))
            states.append((len(batches), original.state_dict()))
        states.append((len(batches), original.state_dict()))
    for done, state in states:
        loader, rest = resumed(photos, state, **options), []
        assert loader.state_dict() == state
        for epoch in range(state["epoch"] if sets_epoch else loader.epoch, 3):
            if sets_epoch:
                loader.set_epoch(epoch)
            rest += [flat([batch]) for batch in loader]
        assert rest == batches[done:]


@pytest.mark.parametrize(("size", "batch_size"), [(1, 5), (2, 3), (3, 2), (5, 4)])
def test_resume_on_other_ranks_and_batch_sizes(photos, size, batch_size):
    before, seen = [loader_of(photos, 3, rank=rank, world_size=2) for rank in range(2)], []
    for loader in before:
        seen += flat(itertools.islice(loader, 2))
    assert before[0].state_dict() == before[1].state_dict()
    for rank in range(size):
        loader = resumed(photos, before[0].state_dict(), batch_size, rank=rank, world_size=size)
        seen += flat(loader)
    assert sorted(seen) == sorted(flat(loader_of(photos)))


def test_what_is_skipped_is_not_read(photos_folder, upload, relay):
    original = loader_of(forebay.Dataset(photos_folder))
    flat(itertools.islice(original, 5))
    loader = resumed(
        forebay.Dataset(upload(photos_folder)), original.state_dict(), decoded_cache=False
    )
    assert len(flat(loader)) == len(relay.downloads()) == 10


def test_a_peek_moves_nothing_in_a_distributed_job(photos):
    original = loader_of(photos, 2, rank=0, world_size=2)
    batches = iter(original)
    flat(itertools.islice(batches, 3))
    state = original.state_dict()
    loader = resumed(photos, state, 2, rank=0, world_size=2)
    next(iter(loader))
    assert loader.state_dict() == state
    kept = iter(loader)
    next(kept)
    loader.set_epoch(0)
    assert flat(loader) == flat(batches)
    next(iter(loader))
    assert flat(loader) == flat(original)


@pytest.mark.parametrize("step", [0, 2, 7])
@pytest.mark.parametrize("is_kept", [False, True])
def test_a_peek_from_inside_the_loop_moves_nothing(photos, step, is_kept):
    calm, curious = (loader_of(photos, 2, rank=0, world_size=2) for _ in range(2))
    for _ in range(2):
        for number, (expected, batch) in enumerate(zip(calm, curious, strict=True)):
            assert flat([batch]) == flat([expected])
            assert curious.state_dict() == calm.state_dict()
            if number == step:
                peek = iter(curious)
                next(peek)
                if not is_kept:
                    del peek
        assert curious.state_dict() == calm.state_dict()


def test_a_restored_position_is_used_once(photos):
    loader = resumed(photos, {**loader_of(photos).state_dict(), "samples": 20})
    batches = iter(loader)
    loader.set_epoch(0)
    assert (len(flat(batches)), len(flat(loader)), loader.epoch) == (10, 30, 1)


def test_one_bad_sample_after_a_resume_is_not_most(tmp_path):
    dataset = dataset_of(tmp_path, *[encode(photo(8, 8))] * 8, b"")
    options = {"shuffle": False, "on_error": "skip"}
    state = {**loader_of(dataset, **options).state_dict(), "samples": 8}
    assert flat(resumed(dataset, state, **options)) == []


def test_a_pinned_index_deals_as_its_selection_does(photos, tmp_path):
    chosen = photos.filter("label > 0")
    chosen.save_index(tmp_path / "pinned")
    ours, theirs = (
        [image for _, image in flat(loader_of(it, rank=1, world_size=2))]
        for it in (chosen, forebay.Dataset(tmp_path / "pinned"))
    )
    assert ours == theirs


def test_an_iterator_that_gave_nothing_moves_nothing(photos):
    loader = loader_of(photos)
    iter(loader)
    assert flat(loader) == flat(loader_of(photos))
    next(iter(loader))
    assert (loader.epoch, loader.state_dict()["samples"]) == (1, 4)


def test_an_epoch_that_is_set_before_the_first_batch_counts(photos):
    early, late = loader_of(photos), loader_of(photos)
    early.set_epoch(5)
    batches = iter(late)
    late.set_epoch(5)
    assert flat(batches) == flat(early)
    assert flat(late) == flat(early)


def test_the_fingerprint_is_of_keys_sizes_and_selection_alone(photos, photos_folder, tmp_path):
    def fingerprint(dataset):
        return loader_of(dataset).state_dict()["fingerprint"]

    copy = forebay.Dataset(
        shutil.copytree(photos_folder, tmp_path / "copy", copy_function=shutil.copy)
    )
    assert fingerprint(copy) == fingerprint(photos) == fingerprint(photos.filter("TRUE"))
    photos.filter("label > 0").save_index(tmp_path / "pinned")
    assert fingerprint(forebay.Dataset(tmp_path / "pinned")) == fingerprint(
        photos.filter("label > 0")
    )
    assert fingerprint(photos.select([0, 1])) != fingerprint(photos.select([1, 0]))


def test_a_stored_state_of_version_1_loads(tmp_path):
    state = {
        "version": 1,
        "seed": 0,
        "shuffle": True,
        "fingerprint": "b9c89161d5f5646a",
        "length": 2,
        "epoch": 3,
        "samples": 1,
    }
    assert resumed(dataset_of(tmp_path, b"a", b"bc"), state).epoch == 3


def test_a_state_that_does_not_fit_is_refused(photos):
    state = {**loader_of(photos, seed=7).state_dict(), "epoch": 4}
    for dataset, changed, options, message in [
        (photos, {}, {"seed": 9}, r"seed 7, but this loader has seed 9.*set_epoch\(5\)"),
        (
            photos.select(range(29)),
            {},
            {"seed": 7},
            "length 30, but .* length 29.*save_index.*set_epoch",
        ),
        (photos, {}, {"seed": 7, "shuffle": False}, "shuffle True, but"),
        (photos, {"version": 2}, {"seed": 7}, "version 2"),
        (photos, {"samples": 31}, {"seed": 7}, "samples must be from 0 to 30"),
    ]:
        with pytest.raises(ValueError, match=message):
            resumed(dataset, {**state, **changed}, **options)
