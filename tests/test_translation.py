"""torchvision's and timm's own transforms, passed unchanged."""

import random
import warnings

import numpy as np
import pytest
import timm.data
import torch
from PIL import Image, ImageFilter
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

import forebay
from forebay import transforms as T
from images import assert_alike, assert_same, dataset_of, encode, load, photo, repeated

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
pytestmark = pytest.mark.filterwarnings("ignore:(The transform `ToTensor|Anti-alias option)")


def run(dataset, transform, **options):
    """The images, and the names of the steps that ran in Python."""
    loader = forebay.Loader(dataset, 7, transform=transform, **options)
    return [image for batch in loader for image in batch[0]], set(loader.stats().python_steps)


def reference(dataset, transform, as_pil=True):
    images = (torch.from_numpy(it) for it in load(dataset))
    return [transform(v2.functional.to_pil_image(it) if as_pil else it) for it in images]


def assert_close(ours, theirs, tolerance=0.0):
    for one, other in zip(ours, theirs, strict=True):
        other = v2.functional.pil_to_tensor(other) if isinstance(other, Image.Image) else other
        torch.testing.assert_close(
            one, other.as_subclass(torch.Tensor), rtol=1e-5, atol=tolerance + 1e-6
        )


@pytest.mark.parametrize("version", [v1, v2])
def test_a_training_recipe_becomes_the_same_native_plan(photos, version):
    def steps(it, *to_floats):
        return [
            it.RandomResizedCrop(24, (0.3, 0.9), interpolation=InterpolationMode.BICUBIC),
            it.RandomCrop(20, (1, 2, 3, 4), fill=(7, 8, 9)),
            it.RandomHorizontalFlip(0.3),
            it.RandomApply([it.ColorJitter(0.4, 0.3, 0.2, 0.1), it.GaussianBlur((3, 5))], 0.8),
            it.RandomChoice([it.RandAugment(3, 20), it.TrivialAugmentWide(fill=5)], [1, 2]),
            it.RandomGrayscale(0.2),
            it.RandomSolarize(128, 0.2),
            *to_floats,
            it.Normalize(MEAN, STD),
            it.RandomErasing(0.7, value="random"),
        ]

    ours, in_python = run(photos, version.Compose(steps(version, version.ToTensor())))
    assert not in_python
    assert_same(ours, run(photos, steps(T))[0])


@pytest.mark.parametrize(
    ("steps", "as_pil"),
    [
        ([v1.Resize(40, antialias=False), v1.CenterCrop(32), v1.ToTensor()], True),
        (
            [
                v1.Resize((9, 9), InterpolationMode.NEAREST),
                v1.PILToTensor(),
                v1.ConvertImageDtype(torch.float32),
            ],
            True,
        ),
        ([v2.Resize((30, 20), antialias=False), v2.ToDtype(torch.float32, scale=True)], False),
        (
            [
                v2.ToImage(),
                v2.Pad(2, {tv_tensors.Image: (9, 99, 199), "others": 0}),
                v2.ToDtype(torch.float32, True),
                v2.ToPureTensor(),
            ],
            True,
        ),
        (
            [
                torch.nn.Sequential(v1.CenterCrop(9), v1.ConvertImageDtype(torch.float32)),
                v2.Identity(),
            ],
            False,
        ),
    ],
)
def test_evaluation_recipes_give_torchvisions_pixels(photos, steps, as_pil):
    ours, in_python = run(photos, v2.Compose(steps))
    assert not in_python
    assert_close(ours, reference(photos, v2.Compose(steps), as_pil), 2 / 255)


class Mirrored(v2.CenterCrop):
    def forward(self, image):
        return v2.functional.horizontal_flip(super().forward(image))


def median(image):
    return image.filter(ImageFilter.MedianFilter())


def halve(image):
    return image.float() / 2


TO_FLOATS = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]


@pytest.mark.parametrize(
    ("steps", "in_python"),
    [
        ([Mirrored(9), *TO_FLOATS], {"Mirrored"}),
        ([v1.CenterCrop(9), v1.Lambda(median), v1.ToTensor(), v1.Normalize(MEAN, STD)], {"Lambda"}),
        ([v1.CenterCrop(9), median], {"median"}),
        ([median, v1.PILToTensor(), halve], {"median", "halve"}),
        ([v1.Resize((9, 9), InterpolationMode.LANCZOS), v1.ToTensor()], {"Resize"}),
        ([v2.ToImage(), v2.Resize((9, 9), InterpolationMode.NEAREST)], {"Resize"}),
        (
            [v1.RandomRotation((30, 30), expand=True), v1.CenterCrop(9), v1.ToTensor()],
            {"RandomRotation"},
        ),
        ([*TO_FLOATS, v2.RandomSolarize(0.5, 1), v2.CenterCrop(9)], {"RandomSolarize"}),
        ([v1.RandomApply([v1.CenterCrop(9), median], 1), v1.ToTensor()], {"RandomApply"}),
        # After these the image is not what the native steps were chosen for.
        (
            [v1.Grayscale(), v1.CenterCrop(9), v1.ToTensor(), v1.Normalize([0.5], [0.5])],
            {"Grayscale", "CenterCrop", "ToTensor", "Normalize"},
        ),
        ([v1.CenterCrop(9), np.array, v1.ToTensor()], {"array", "ToTensor"}),
        ([v2.ToImage(), halve, v2.ToDtype(torch.float32, scale=True)], {"halve", "ToDtype"}),
        (
            [v1.CenterCrop(9), lambda it: np.array(it)[::-1].copy(), v2.ToImage()],
            {"<lambda>", "ToImage"},
        ),
    ],
)
def test_what_is_not_implemented_runs_in_python_on_the_type_it_expects(photos, steps, in_python):
    ours, names = run(photos, v1.Compose(steps))
    assert names == in_python
    assert_close(ours, reference(photos, v1.Compose(steps)))


def test_stats_name_a_python_step_and_its_cost(photos):
    loader = forebay.Loader(
        photos, 10, transform=v1.Compose([median, v1.CenterCrop(8), v1.ToTensor()]), output="numpy"
    )
    assert [type(images) for images, _ in loader] == [np.ndarray] * 3
    stats = loader.stats()
    assert 0 < stats.python_steps["median"] <= stats.python_seconds
    assert "in Python: median" in str(stats)


def test_batch_mixing_is_translated_too(photos):
    def steps(it):
        return [it.RandomChoice([it.MixUp(alpha=0.2, num_classes=3), it.CutMix(num_classes=3)])]

    head = [v2.CenterCrop(9), median, *TO_FLOATS]
    theirs, ours = (
        forebay.Loader(photos, 30, True, transform=[v2.Compose(head), steps(it)]) for it in (v2, T)
    )
    assert_same(next(iter(ours)), next(iter(theirs)))


@pytest.mark.parametrize(
    "options",
    [
        {
            "auto_augment": "rand-m9-mstd0.5-inc1",
            "interpolation": "bicubic",
            "re_prob": 0.25,
            "re_mode": "pixel",
        },
        {
            "auto_augment": "rand-m7-n3-mstd101-p0.9",
            "interpolation": "random",
            "scale": (1, 1),
            "ratio": (1, 1),
            "hflip": 0,
        },
        {"color_jitter": 0.4, "re_prob": 0.9},
    ],
)
def test_timms_recipes_run_natively_with_their_distribution(tmp_path, options):
    torch.manual_seed(0), random.seed(0), np.random.seed(0)
    with warnings.catch_warnings(action="ignore"):
        transform = timm.data.create_transform(24, is_training=True, **options)
    original = photo(48, 48).point(lambda it: 40 + it // 2)
    ours, in_python = run(repeated(dataset_of(tmp_path, encode(original, "PNG")), 2500), transform)
    assert not in_python
    assert_alike(torch.stack(ours).numpy(), [transform(original).numpy() for _ in ours])


def test_a_step_that_is_passed_over_gets_no_second_chance_in_python(photos):
    steps = v1.Compose([v1.CenterCrop(4), median, v1.RandomGrayscale(0.3), v1.PILToTensor()])
    images, in_python = run(repeated(photos, 30), steps)
    assert in_python == {"median"}
    assert 0.25 < np.mean([torch.equal(it[0], it[1]) for it in images]) < 0.35


def test_a_lambda_that_makes_the_tensor_is_given_a_pil_image(photos):
    stack = v1.Lambda(lambda crops: torch.stack([v1.functional.to_tensor(it) for it in crops]))
    steps = v1.Compose([v1.TenCrop(9), stack, v1.Normalize(MEAN, STD)])
    assert_close(run(photos, steps)[0], reference(photos, steps))
