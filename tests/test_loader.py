"""Order, seeding and the shape of batches."""

import hashlib

import numpy as np
import pytest
import torch

import forebay
from forebay import transforms as T
from images import assert_same, load, repeated

AUGMENT = [
    T.RandomResizedCrop(32),
    T.RandomCrop(32, padding=4),
    T.RandomHorizontalFlip(),
    T.RandomVerticalFlip(),
    T.Normalize(0.5, 0.25),
    T.RandomErasing(value="random"),
]


def rows(loader):
    return [row for (batch,) in loader for row in batch.tolist()]


def order_loader(dataset, batch_size=8, **options):
    return forebay.Loader(dataset, batch_size, fields=["row"], **options)


def test_a_batch_is_uint8_images_and_int64_labels(photos):
    images, labels = next(iter(forebay.Loader(photos, 12, transform=T.CenterCrop((20, 30)))))
    assert (images.dtype, images.shape, images.is_contiguous()) == (
        torch.uint8,
        (12, 3, 20, 30),
        True,
    )
    assert (labels.dtype, labels.tolist()) == (torch.int64, [0] * 10 + [1] * 2)


def test_fields_belong_together_and_come_in_the_order_asked_for(photos):
    fields = ["key", "label", "image", "row"]
    index, images = photos.index.to_pylist(), load(photos)
    for batch in forebay.Loader(photos, 4, True, fields=fields, as_dict=True, output="numpy"):
        assert list(batch) == fields
        for key, label, image, row in zip(*batch.values(), strict=True):
            assert (key, label) == (index[row]["key"], index[row]["label"])
            assert_same(image, images[row])


def test_images_of_differing_sizes_come_as_a_list(photos):
    images, _ = next(iter(forebay.Loader(photos.select([0, 1, 0]), 3)))
    assert [image.shape for image in images] == [(3, 48, 50), (3, 171, 101), (3, 48, 50)]
    assert isinstance(images, list)


@pytest.mark.parametrize("batch_size", [1, 7, 30, 2**31 - 1])
@pytest.mark.parametrize("drop_last", [False, True])
def test_lengths(photos, batch_size, drop_last):
    loader = forebay.Loader(photos, batch_size, transform=T.CenterCrop(4), drop_last=drop_last)
    full, rest = divmod(30, batch_size)
    expected = [batch_size] * full + [rest] * (rest > 0 and not drop_last)
    assert [len(images) for images, _ in loader] == expected
    assert len(loader) == len(expected)


def test_each_iteration_is_the_next_epoch_unless_one_is_set(photos):
    loader = order_loader(photos, shuffle=True)
    first, second = rows(loader), rows(loader)
    assert loader.epoch == 1
    assert sorted(first) == sorted(second) == rows(order_loader(photos)) == list(range(30))
    assert second != first != rows(order_loader(photos, shuffle=True, seed=1))
    loader.set_epoch(0)
    assert (rows(loader), loader.epoch, rows(loader)) == (first, 0, second)


def test_two_iterations_at_once_are_two_whole_epochs(photos):
    loader, reference = (order_loader(photos, shuffle=True) for _ in range(2))
    first, second = zip(*zip(loader, loader, strict=True), strict=True)
    assert (rows(first), rows(second)) == (rows(reference), rows(reference))


def epochs(dataset, batch_size=8, **options):
    loader = forebay.Loader(dataset, batch_size, True, 5, AUGMENT, output="numpy", **options)
    return np.concatenate([images for _ in range(2) for images, _ in loader])


@pytest.mark.parametrize("decoded_cache", [False, True])
@pytest.mark.parametrize("threads", [1, 2, 8])
@pytest.mark.parametrize(("batch_size", "prefetch"), [(8, None), (1, 1), (13, 2)])
def test_samples_are_bit_identical_however_they_are_made(
    photos, threads, decoded_cache, batch_size, prefetch
):
    many = repeated(photos, 10)
    ours = epochs(many, batch_size, threads=threads, decoded_cache=decoded_cache, prefetch=prefetch)
    assert ours.tobytes() == epochs(many, threads=1, decoded_cache=False).tobytes()
    assert len({image.tobytes() for image in ours}) == 600


def test_order_and_augmentation_are_pinned(tmp_path):
    """Users' runs depend on these streams. The files are raw pixels, so no encoder is involved."""
    for number in range(9):
        pixels = hashlib.shake_128(bytes([number])).digest(3 * 40 * 50)
        (tmp_path / f"{number}.ppm").write_bytes(b"P6 40 50 255\n" + pixels)
    loader = forebay.Loader(forebay.Dataset(tmp_path), 9, True, 5, AUGMENT, ["image", "row"])
    loader.set_epoch(2)
    images, order = next(iter(loader))
    assert order.tolist()[:6] == [4, 1, 3, 6, 8, 2]
    assert hashlib.sha256(images.numpy()).hexdigest()[:16] == "214b52074e939c19"


def test_a_batch_that_is_kept_is_never_overwritten(photos):
    loader = forebay.Loader(repeated(photos, 10), 4, transform=AUGMENT, prefetch=1)
    views = [(images[1:], images[1:].clone()) for images, _ in loader]
    for _ in loader:
        pass
    del loader
    assert all(torch.equal(view, copy) for view, copy in views)


def test_batches_are_not_copied_and_their_memory_is_reused(photos):
    loader = forebay.Loader(
        repeated(photos, 4), 8, transform=T.Resize((512, 512)), prefetch=2, output="numpy"
    )
    assert not next(iter(loader))[0].flags.owndata
    assert len({images.ctypes.data for _ in range(3) for images, _ in loader}) <= 5


def test_stats_count_the_work_where_it_was_done(photos):
    loader = forebay.Loader(photos, 8, transform=T.Resize(8), decoded_cache=False, threads=3)
    list(loader)
    stats = loader.stats()
    assert (stats.samples, stats.batches, stats.skipped, stats.threads) == (30, 4, 0, 3)
    assert stats.bytes_read == sum(photos.index["size"].to_pylist())
    assert (
        min(
            stats.storage_seconds, stats.decode_seconds, stats.transform_seconds, stats.wait_seconds
        )
        > 0
    )
    assert stats.python_seconds == 0
    assert "30 samples in 4 batches" in str(stats)

    loader = forebay.Loader(photos, 8, transform=lambda image: image)
    list(loader)
    assert loader.stats().python_seconds > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size must be from 1"),
        ({"batch_size": 2.5}, "batch_size must be an integer"),
        ({"seed": -1}, "seed must be from 0"),
        ({"threads": 0}, "threads must be from 1"),
        ({"on_error": "ignore"}, "on_error must be one of 'raise', 'skip'"),
        ({"output": "jax"}, "output must be one of"),
        ({"decoded_cache": "yes"}, "decoded_cache must be one of"),
        ({"decoded_cache": True, "decode": "fast"}, "rules out"),
        ({"fields": ["img"]}, "'image', 'row', .*'class_name', not 'img'"),
        ({"fields": "image"}, "fields must be a list"),
        ({"dataset": "/data"}, "must be a forebay.Dataset"),
    ],
)
def test_a_wrong_option_is_named(photos, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        forebay.Loader(**{"dataset": photos, "batch_size": 1, **options})
