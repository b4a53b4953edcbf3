"""Colour effects, warps and batch mixing against torchvision: fixed values, then distributions."""

import math

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import beta, kstest
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional as F

import forebay
from forebay import transforms as T
from forebay.transforms._colour import Effect
from images import (
    assert_alike,
    assert_same,
    dataset_of,
    difference,
    encode,
    load,
    photo,
    planes,
    repeated,
)


@pytest.fixture(scope="module")
def originals():
    dull = photo(61, 47).point(lambda it: 40 + it // 2)
    return [
        photo(97, 64, 1),
        dull,
        photo(1, 1),
        photo(2, 9),
        Image.new("RGB", (20, 17), (9, 200, 77)),
    ]


@pytest.fixture(scope="module")
def pictures(originals, tmp_path_factory):
    return dataset_of(tmp_path_factory.mktemp("effects"), *(encode(it, "PNG") for it in originals))


def fixed(**amounts):
    return T.ColorJitter(**{name: (it, it) for name, it in amounts.items()})


# Ours, torchvision's, and the most levels by which they differ on a PIL image and on a tensor.
FIXED = [
    *(
        (fixed(brightness=it), lambda x, it=it: F.adjust_brightness(x, it), 0, 1)
        for it in (0, 0.3, 1.9)
    ),
    *(
        (fixed(contrast=it), lambda x, it=it: F.adjust_contrast(x, it), 0, 2)
        for it in (0, 0.3, 1.9)
    ),
    *(
        (fixed(saturation=it), lambda x, it=it: F.adjust_saturation(x, it), 0, 2)
        for it in (0.3, 1.9)
    ),
    *((fixed(hue=it), lambda x, it=it: F.adjust_hue(x, it), 14, 1) for it in (-0.5, -0.1, 0.33)),
    *((T.RandomAdjustSharpness(it, 1), v2.RandomAdjustSharpness(it, 1), 0, 1) for it in (0, 1.9)),
    *((T.RandomSolarize(it, 1), v2.RandomSolarize(it, 1), 0, 0) for it in (0, 128, 178.5, 255)),
    *((T.RandomPosterize(it, 1), v2.RandomPosterize(it, 1), 0, 0) for it in (1, 5, 8)),
    (T.RandomInvert(1), F.invert, 0, 0),
    (T.RandomAutocontrast(1), F.autocontrast, 0, 1),
    (T.RandomEqualize(1), F.equalize, 0, 0),
    (T.Grayscale(3), v2.Grayscale(3), 0, 1),
    (T.Pad((1, 2, 3, 4), (5, 6, 7)), v2.Pad((1, 2, 3, 4), (5, 6, 7)), 0, 0),
]


@pytest.mark.parametrize(("ours", "theirs", "from_pil", "from_tensor"), FIXED)
def test_fixed_parameters(pictures, originals, ours, theirs, from_pil, from_tensor):
    for image, original in zip(load(pictures, ours), originals, strict=True):
        assert difference(image, planes(theirs(original))).max() <= from_pil
        assert difference(image, theirs(F.pil_to_tensor(original))).max() <= from_tensor


@pytest.mark.parametrize(("kernel", "sigma"), [(3, 0.1), (23, 2.0), ((5, 13), 1.3), (9, 50.0)])
def test_blur(pictures, originals, kernel, sigma):
    images = load(pictures, T.GaussianBlur(kernel, sigma))
    for image, original in zip(images[:2], originals, strict=False):
        levels = difference(image, planes(v2.GaussianBlur(kernel, sigma)(original)))
        assert (levels.max(), levels.mean()) <= (1, 0.02)
    assert_same(images[2::2], [planes(it) for it in originals[2::2]])


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize(
    ("name", "theirs", "amount"),
    [
        ("shear_x", "ShearX", 0.27),
        ("shear_y", "ShearY", -0.99),
        ("shift_x", "TranslateX", -7.9),
        ("shift_y", "TranslateY", 32),
        ("rotate", "Rotate", 9),
        ("rotate", "Rotate", -130.5),
    ],
)
def test_warps(pictures, originals, name, theirs, amount, interpolation):
    ours = Effect(name, [amount], {"interpolation": interpolation, "fill": [1, 128, 255]})
    apply = v2.RandAugment()._apply_image_or_video_transform
    how = InterpolationMode(interpolation), {"others": [1, 128, 255]}
    for image, original in zip(load(pictures, ours), originals, strict=True):
        levels = difference(image, planes(apply(original, theirs, amount, *how)))
        # PIL's nearest counts in 16 bits of fraction, and so takes a neighbour now and then.
        assert np.mean(levels > 0) < 0.005 if interpolation == "nearest" else levels.max() <= 1


RANDOM = {
    "jitter": lambda it: it.ColorJitter(0.4, 0.4, 0.4, 0.1),
    "hue": lambda it: it.ColorJitter(hue=(-0.1, 0.4)),
    "distort": lambda it: it.RandomPhotometricDistort(),
    "blur": lambda it: it.GaussianBlur(7),
    "rotation": lambda it: it.RandomRotation((-10, 60), fill=9),
    "rand": lambda it: it.RandAugment(),
    "rand-strong": lambda it: it.RandAugment(1, 25, interpolation=InterpolationMode.BILINEAR),
    "trivial": lambda it: it.TrivialAugmentWide(fill=[200, 0, 0]),
    "apply": lambda it: it.RandomApply([it.RandomGrayscale(0.7), it.RandomSolarize(99, 0.3)], 0.8),
    "choice": lambda it: it.RandomChoice([it.RandomInvert(1), it.Grayscale(3)], [1, 3]),
    "order": lambda it: it.RandomOrder([it.RandomInvert(1), it.ColorJitter((0.5, 0.5))]),
}


@pytest.mark.parametrize("name", RANDOM)
def test_random_choices_follow_torchvisions_distribution(pictures, originals, name):
    torch.manual_seed(0)
    theirs = RANDOM[name](v2)
    ours = load(repeated(pictures.select([1]), 2500), RANDOM[name](T))
    if name in ("hue", "distort"):
        # PIL's hue is coarser than ours, and tensors of bytes are rounded down at each step.
        floats = F.pil_to_tensor(originals[1]) / 255
        assert_alike(ours, [(theirs(floats) * 255).round().numpy() for _ in ours])
    else:
        assert_alike(ours, [planes(theirs(originals[1])) for _ in ours])


def test_that_comparison_notices_a_wrong_parameter(pictures):
    many = repeated(pictures.select([1]), 2500)
    with pytest.raises(AssertionError):
        assert_alike(
            load(many, T.RandAugment(magnitude=9)), load(many, T.RandAugment(magnitude=12))
        )


def test_effects_keep_their_place_among_other_steps(pictures, originals):
    def steps(it):
        rotate = it.RandomRotation((90, 90))
        return [
            it.RandomVerticalFlip(1),
            it.RandomEqualize(1),
            it.CenterCrop(9),
            rotate,
            it.RandomHorizontalFlip(1),
        ]

    assert_same(load(pictures, steps(T)), [planes(v2.Compose(steps(v2))(it)) for it in originals])
    with pytest.raises(ValueError, match="work on uint8; put them before"):
        load(pictures, [T.Normalize(0.5, 0.5), T.RandomInvert(1)])


def batches(dataset, steps, size=5, **options):
    return list(forebay.Loader(dataset, size, True, transform=steps, **options))


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        ("MixUp", torch.float32),
        ("MixUp", torch.bfloat16),
        ("CutMix", torch.float16),
        ("CutMix", torch.uint8),
    ],
)
def test_mixing_equals_torchvisions_with_the_same_share(photos, kind, dtype, channels_last):
    steps = [T.RandomResizedCrop((40, 53)), T.ToDtype(dtype, scale=True)]
    options = {"fields": ["image", "label"], "channels_last": channels_last, "size": 7}
    mixed = batches(photos, [*steps, getattr(T, kind)(num_classes=4)], **options)
    theirs = getattr(v2, kind)(num_classes=4)
    for (images, shares), (plain, labels) in zip(
        mixed, batches(photos, steps, **options), strict=True
    ):
        assert (images.dtype, shares.dtype) == (dtype, torch.float32)
        kept = float(shares[range(len(labels)), labels].min())
        parameters = {
            "labels": labels,
            "batch_size": len(labels),
            "lam": kept,
            "lam_adjusted": kept,
        }
        rows, columns = (images != plain).any(1).any(0).nonzero().T.tolist() or [[], []]
        parameters["box"] = (
            (min(columns), min(rows), max(columns) + 1, max(rows) + 1) if rows else [0] * 4
        )
        if len(set(labels.tolist())) > 1:
            torch.testing.assert_close(shares, theirs.transform(labels, parameters))
            expected = theirs.transform(plain.float(), parameters).to(dtype)
            torch.testing.assert_close(images, expected)


@pytest.mark.parametrize("alpha", [0.01, 0.2, 1.0, 30.0])
def test_mixing_draws_shares_as_torchvision_does(photos, alpha):
    pairs = photos.select([0, 29] * 1500)
    steps = [T.CenterCrop(24), T.Normalize(0.5, 0.5)]

    def kept(mix):
        return [float(it[0, 0]) for _, it in forebay.Loader(pairs, 2, transform=[*steps, mix])]

    middle = [it for it in kept(T.MixUp(alpha=alpha)) if 1e-4 < it < 1 - 1e-4]
    low, high = beta(alpha, alpha).cdf([1e-4, 1 - 1e-4])
    assert len(middle) / 1500 == pytest.approx(high - low, abs=0.04)
    assert kstest((beta(alpha, alpha).cdf(middle) - low) / (high - low), "uniform").pvalue > 1e-3
    torch.manual_seed(0)
    cut, image = v2.CutMix(alpha=alpha), [torch.empty(2, 3, 24, 24)]
    theirs = [cut.make_params(image)["lam_adjusted"] for _ in range(1500)]
    assert_alike(kept(T.CutMix(alpha=alpha)), theirs)


def test_labels_are_shares_also_when_nothing_is_mixed(photos):
    choice = T.RandomApply(T.RandomChoice([T.MixUp(), T.CutMix()]), 0.5)
    steps = [T.CenterCrop(8), lambda it: it / 255, choice]
    shares = [it for _, it in batches(repeated(photos, 10), steps)]
    assert all(it.shape == (5, 3) and math.isclose(it.sum(), 5, rel_tol=1e-5) for it in shares)
    assert 0.3 < np.mean([bool((it.max(1).values == 1).all()) for it in shares]) < 0.8
    assert_same(shares, [it for _, it in batches(repeated(photos, 10), steps, threads=1)])


@pytest.mark.parametrize(
    ("steps", "options", "message"),
    [
        ([T.CenterCrop(8), T.MixUp()], {}, "MixUp needs float values"),
        ([T.CutMix()], {}, "images of one size"),
        ([T.CutMix(), T.CenterCrop(8)], {}, "must end a list"),
        ([T.CenterCrop(8), T.CutMix(num_classes=2)], {}, "cannot mix the label 2 into 2 classes"),
        ([T.CutMix()], {"fields": ["image"]}, "need images and class labels"),
        ([T.CenterCrop(8), T.Views([], [])], {}, "Views must come first"),
    ],
)
def test_wrong_lists_are_named(photos, steps, options, message):
    with pytest.raises(ValueError, match=message):
        batches(photos, steps, **options)


def test_views_come_from_one_decode_with_their_own_randomness(photos):
    large, small = [T.RandomResizedCrop(32), T.ColorJitter(0.4)], T.RandomResizedCrop(16)
    steps = [T.Views(large, large, v2.Compose([v2.CenterCrop(9)]), small), T.Normalize(0.5, 0.5)]
    loader = forebay.Loader(photos, 30, True, transform=steps, decoded_cache=False)
    ((views, _),) = loader
    assert [it.shape[1:] for it in views] == [(3, 32, 32), (3, 32, 32), (3, 9, 9), (3, 16, 16)]
    assert loader.stats().bytes_read == sum(photos.index["size"].to_pylist())
    assert not (views[0] == views[1]).flatten(1).all(1).any()
    for view, own in (0, large), (2, T.CenterCrop(9)):
        assert torch.equal(views[view], batches(photos, [own, steps[1]], 30)[0][0])
    assert_same(views, batches(photos, steps, 30, decoded_cache=True, threads=1)[0][0])


def test_the_resolution_follows_the_epoch_through_a_resume(photos):
    steps = T.ByEpoch({0: T.RandomResizedCrop(8), 2: T.RandomResizedCrop(12)})
    loader, resumed = (forebay.Loader(photos, 10, True, transform=steps) for _ in range(2))
    assert [{images.shape[-1] for images, _ in loader} for _ in range(3)] == [{8}, {8}, {12}]
    resumed.load_state_dict(loader.state_dict())
    assert_same([it[0] for it in resumed], [it[0] for it in loader])
