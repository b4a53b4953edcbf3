"""Transforms against torchvision: their pixels, and the distributions of their choices."""

import random

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import ks_2samp
from torchvision.transforms import InterpolationMode, v2

import forebay
from forebay import transforms as T
from forebay.bench.agreement import crop_boxes, crop_differences
from images import assert_same, dataset_of, difference, encode, load, photo, planes, repeated

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
INTERPOLATIONS = ["bilinear", "bicubic", "nearest"]


def unchanged(image):
    return image


@pytest.fixture(scope="module")
def originals(photos):
    return load(photos)


def through_pil(originals, transform):
    return [planes(transform(Image.fromarray(image.transpose(1, 2, 0)))) for image in originals]


@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
@pytest.mark.parametrize(
    "arguments",
    [
        {"size": 40},
        {"size": 333},
        {"size": (9, 301)},
        {"size": [60], "max_size": 70},
        {"size": None, "max_size": 64},
    ],
)
def test_resize_matches_pil(photos, originals, interpolation, arguments):
    mode = InterpolationMode(interpolation)
    ours = load(photos, [T.Resize(**arguments, interpolation=mode)])
    theirs = through_pil(originals, v2.Resize(**arguments, interpolation=mode))
    for image, expected in zip(ours, theirs, strict=True):
        levels = difference(image, expected)
        assert levels.max() <= (0 if interpolation == "nearest" else 2)
        assert levels.mean() < 0.5


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("size", [(31, 23), (300, 310)])
def test_resize_of_floats_matches_torch(photos, originals, interpolation, antialias, size):
    arguments = {
        "size": size,
        "interpolation": InterpolationMode(interpolation),
        "antialias": antialias,
    }
    ours = load(photos, [T.ToDtype("float32"), T.Resize(**arguments)])
    for image, original in zip(ours, originals, strict=True):
        expected = v2.Resize(**arguments)(torch.from_numpy(original).float()).numpy()
        assert difference(image, expected).max() < 0.1


@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
def test_random_resized_crop_matches_pil_on_the_same_crop(photos_folder, interpolation):
    assert max(crop_differences(photos_folder, interpolation)) < 0.5


def test_a_shrunk_checkerboard_is_antialiased(tmp_path):
    board = Image.fromarray((np.indices((256, 256)).sum(0) % 2 * 255).astype(np.uint8))
    (ours,) = load(dataset_of(tmp_path, encode(board, "PNG")), [T.Resize(64)])
    assert difference(ours, planes(board.resize((64, 64), Image.BILINEAR))).max() <= 1
    assert 120 < ours.min() <= ours.max() < 135


@pytest.mark.parametrize("size", [47, (48, 49), (301, 33), 400])
def test_center_crop_matches_torchvision_padding_included(photos, originals, size):
    assert_same(load(photos, [T.CenterCrop(size)]), through_pil(originals, v2.CenterCrop(size)))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize("padding", [2, (1, 3), (0, 1, 2, 3)])
def test_random_crop_takes_every_window_of_the_padded_image(tmp_path, mode, padding):
    image = photo(6, 5)
    padded = planes(v2.Pad(padding, fill=(1, 2, 3), padding_mode=mode)(image))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 5, 4)).reshape(-1, 3, 5, 4)
    crop = T.RandomCrop((5, 4), padding, fill=(1, 2, 3), padding_mode=mode)
    crops = load(repeated(dataset_of(tmp_path, encode(image, "PNG")), 600), [crop])
    assert {crop.tobytes() for crop in crops} == {window.tobytes() for window in windows}


def test_pad_if_needed_places_a_small_image_anywhere(tmp_path):
    dataset = repeated(dataset_of(tmp_path, encode(Image.new("L", (1, 1), 255), "PNG")), 200)
    crops = load(dataset, [T.RandomCrop((2, 3), pad_if_needed=True)])
    assert {int(crop[0].argmax()) for crop in crops} == set(range(6))
    assert {int(crop.sum()) for crop in crops} == {3 * 255}


@pytest.mark.parametrize(("flip", "axis"), [(T.RandomHorizontalFlip, 2), (T.RandomVerticalFlip, 1)])
def test_flips_and_their_probability(photos, originals, flip, axis):
    assert_same(load(photos, [flip(1)]), [np.flip(image, axis) for image in originals])
    images = load(repeated(photos.select([0]), 2000), [flip(0.3)])
    assert 0.26 < np.mean([not np.array_equal(image, originals[0]) for image in images]) < 0.34


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_normalize_in_each_type_and_layout(photos, originals, dtype, channels_last):
    steps = [
        T.CenterCrop((40, 43)),
        T.Normalize(torch.tensor(MEAN), np.array(STD)),
        T.ToDtype(dtype),
    ]
    images, _ = next(iter(forebay.Loader(photos, 30, transform=steps, channels_last=channels_last)))
    reference = v2.Compose(
        [v2.CenterCrop((40, 43)), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
    )
    expected = torch.stack([reference(torch.from_numpy(image)) for image in originals])
    torch.testing.assert_close(images, expected.to(dtype))
    assert images.is_contiguous(
        memory_format=torch.channels_last if channels_last else torch.contiguous_format
    )


def test_to_dtype_scales_only_on_request_and_round_trips(photos, originals):
    assert_same(
        load(photos, [T.ToDtype(np.float32)]), [image.astype(np.float32) for image in originals]
    )
    scaled = [
        v2.ToDtype(torch.float32, scale=True)(torch.from_numpy(image)).numpy()
        for image in originals
    ]
    assert_same(load(photos, [T.ToDtype("float32", scale=True)]), scaled)
    assert_same(
        load(photos, [T.ToDtype("float32", scale=True), T.ToDtype("uint8", scale=True)]), originals
    )
    centred = load(photos, [T.ToDtype("float32"), T.Normalize(128, 1)])
    assert_same(centred, [image.astype(np.float32) - 128 for image in originals])


def assert_same_distributions(ours, theirs):
    for column, expected in zip(np.transpose(ours), np.transpose(theirs), strict=True):
        assert ks_2samp(column, expected, method="asymp").pvalue > 0.001


@pytest.mark.parametrize("size", [(100, 75), (200, 12)])
def test_random_resized_crop_draws_as_torchvision_does(tmp_path, size):
    ours = crop_boxes(repeated(dataset_of(tmp_path, encode(photo(*size))), 2000))
    torch.manual_seed(0)
    crop, image = v2.RandomResizedCrop(8), torch.zeros(3, size[1], size[0])
    draws = [crop.make_params([image]) for _ in ours]
    assert_same_distributions(
        ours, [[it[name] for name in ("top", "left", "height", "width")] for it in draws]
    )


def test_random_erasing_draws_as_torchvision_does(tmp_path):
    def box(image):
        rows, columns = np.nonzero(np.asarray(image[0]) == 0)
        return (
            (rows.min(), columns.min(), np.ptp(rows), np.ptp(columns)) if len(rows) else (-1,) * 4
        )

    white = repeated(dataset_of(tmp_path, encode(Image.new("L", (60, 40), 255), "PNG")), 3000)
    ours = [box(image) for image in load(white, [T.RandomErasing(0.8, ratio=(0.3, 1.5))])]
    torch.manual_seed(0)
    erase = v2.RandomErasing(0.8, ratio=(0.3, 1.5))
    assert_same_distributions(ours, [box(erase(torch.ones(3, 40, 60))) for _ in ours])


def test_erased_values_are_on_the_scale_of_their_place_in_the_list(photos):
    normalize = T.Normalize(0.5, 0.25)
    plain = load(photos, [normalize])

    def erased(steps):
        pairs = zip(load(photos, steps), plain, strict=True)
        return np.concatenate([image[:, (image != before).any(0)] for image, before in pairs], 1)

    assert np.unique(erased([normalize, T.RandomErasing(1, value=(7, 8, 9))]), axis=1).tolist() == [
        [7],
        [8],
        [9],
    ]
    assert np.unique(erased([T.RandomErasing(1), normalize])).tolist() == [-2]
    noise = erased([normalize, T.RandomErasing(1, value="random")])
    assert_same_distributions(noise.T, np.random.default_rng(0).normal(size=(20_000, 3)))
    assert abs(np.corrcoef(noise)[0, 1]) < 0.02


@pytest.mark.parametrize("seed", range(60))
def test_a_fused_list_equals_its_steps_run_one_by_one(photos, seed):
    chance = random.Random(seed)

    def step():
        size = (chance.randint(1, 120), chance.randint(1, 120))
        mode = chance.choice(["constant", "edge", "reflect", "symmetric"])
        return chance.choice([
            T.Resize(size, chance.choice(INTERPOLATIONS)),
            T.RandomResizedCrop(size, interpolation=chance.choice(INTERPOLATIONS)),
            T.CenterCrop(size),
            T.RandomCrop(size, chance.randint(0, 70), True, 9, mode),
            T.RandomHorizontalFlip(),
            T.RandomVerticalFlip(),
            T.RandomErasing(),
        ])  # fmt: skip

    steps = [step() for _ in range(chance.randint(1, 5))]
    if seed % 2:
        steps.insert(chance.randint(0, len(steps)), T.Normalize(MEAN, STD))
    one_by_one = [part for step in steps for part in (unchanged, step)]
    assert_same(load(photos, steps, seed=seed), load(photos, one_by_one, seed=seed))


def test_fast_decoding_is_close_to_exact_but_differs(tmp_path):
    smooth = photo(40, 30).resize((1203, 901), Image.BICUBIC)
    dataset = repeated(dataset_of(tmp_path, encode(smooth), encode(smooth, progressive=True)), 10)
    for steps in ([T.RandomResizedCrop(64)], [T.Resize(100), T.CenterCrop(64)]):
        levels = difference(
            np.stack(load(dataset, steps, decode="fast")), np.stack(load(dataset, steps))
        )
        assert 0 < levels.mean() < 3


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: T.Resize(0), "size must be from 1"),
        (lambda: T.Resize(22.4), "size must be an integer"),
        (lambda: T.Resize((1, 2, 3)), "size must have 1 or 2 values"),
        (lambda: T.Resize(100, max_size=50), "max_size must be from 101"),
        (
            lambda: T.Resize(8, InterpolationMode.LANCZOS),
            'bilinear, bicubic or nearest, not "lanczos"',
        ),
        (lambda: T.RandomCrop(8, padding=-1), "padding must be from 0"),
        (lambda: T.RandomCrop(8, padding_mode="wrap"), "padding_mode must be"),
        (lambda: T.RandomResizedCrop(8, scale=(1, 0.5)), r"scale must be \(least, most\)"),
        (lambda: T.RandomResizedCrop(8, ratio=(0, 1)), "ratio must be from"),
        (lambda: T.RandomHorizontalFlip(50), "p must be from 0 to 1"),
        (lambda: T.ToDtype(torch.int64), 'not "int64"'),
        (lambda: T.Normalize(MEAN, (1, 0, 1)), "std must not be zero"),
        (lambda: T.Normalize((0.5, 0.5), STD), "mean must have 1 or 3 values"),
        (lambda: T.Normalize(float("nan"), STD), "mean must be finite"),
        (lambda: T.RandomErasing(value="noise"), "value must be one of 'random'"),
        (lambda: T.Compose([T.RandomHorizontalFlip]), "must be an instance"),
        (lambda: T.Compose(["flip"]), "or a callable, not 'flip'"),
    ],
)
def test_a_wrong_argument_is_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([T.Normalize((124, 116, 104), (58, 57, 57))], "on the 0..1 scale"),
        ([T.ToDtype("float16"), T.Normalize(MEAN, STD)], "pass scale=True"),
        ([T.ToDtype("float16"), T.Resize(8), T.Normalize(MEAN, STD)], "pass scale=True"),
        ([T.RandomErasing(value="random")], "put it after Normalize"),
        ([T.ToDtype("bfloat16")], "NumPy has no bfloat16"),
    ],
)
def test_a_list_that_would_give_wrong_values_is_refused_at_once(photos, steps, message):
    with pytest.raises(ValueError, match=message):
        forebay.Loader(photos, 1, transform=steps, output="numpy")
