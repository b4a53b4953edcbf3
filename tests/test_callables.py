"""Python callables in the transform list."""

import gc
import weakref

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

import forebay
from forebay import transforms as T
from images import assert_same, load


def first_images(dataset, transform, **options):
    return next(iter(forebay.Loader(dataset, 4, transform=transform, **options)))[0]


def test_torchvision_steps_run_between_ours(photos):
    crop, normalize = T.CenterCrop(32), T.Normalize(0.5, 0.5)
    ours = first_images(
        photos, [crop, v2.ToPILImage(), v2.RandomInvert(1), v2.PILToTensor(), normalize]
    )
    torch.testing.assert_close(ours, -first_images(photos, [crop, normalize]))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, torch.float16, torch.bfloat16])
def test_a_callable_sees_and_keeps_the_type_at_its_place(photos, dtype):
    seen = set()

    def flip(image):
        seen.add((image.dtype, image.shape))
        return image.flip(2)

    start = [T.CenterCrop((20, 30)), T.ToDtype(dtype, scale=True)]
    ours = first_images(photos, [*start, flip, T.RandomHorizontalFlip(1)])
    torch.testing.assert_close(ours, first_images(photos, start), rtol=0, atol=0)
    assert seen == {(dtype, (3, 20, 30))}


def test_changing_the_image_in_place_leaves_the_cache_alone(photos):
    def brighten(image):
        image += 1
        return image

    loader = forebay.Loader(photos, 30, transform=brighten, decoded_cache=True, output="numpy")
    assert_same(next(iter(loader))[0], next(iter(loader))[0])


@pytest.mark.parametrize("output", ["torch", "numpy"])
def test_a_last_callable_may_return_anything(photos, output):
    def views(image):
        return {"pair": (image, image[:1]), "mean": float(image.sum()), "name": "x"}

    batch = first_images(photos, [T.CenterCrop(8), views], output=output, channels_last=True)
    plain = first_images(photos, [T.CenterCrop(8)], output=output)
    assert type(batch["pair"][0]) is type(batch["mean"]) is type(plain)
    assert_same(batch["pair"], (plain, plain[:, :1]))
    assert np.asarray(batch["pair"][0]).transpose(0, 2, 3, 1).flags.c_contiguous
    assert batch["mean"].tolist() == [float(image.sum()) for image in plain]
    assert batch["name"] == ["x"] * 4
    assert isinstance(first_images(photos, [lambda image: image], output=output), list)


def test_sample_seeds_differ_by_position_and_epoch_but_not_by_threads(photos):
    def seeds(threads):
        loader = forebay.Loader(
            photos, 30, transform=lambda _: forebay.sample_seed(), threads=threads
        )
        return [seed for _ in range(2) for batch in loader for seed in batch[0].tolist()]

    assert len(set(seeds(1))) == 60
    assert seeds(8) == seeds(1)
    with pytest.raises(RuntimeError, match="only inside a transform"):
        forebay.sample_seed()


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_an_exception_reaches_the_loop_with_its_traceback_and_the_file(photos, on_error):
    class MineError(Exception):
        pass

    def broken(image):
        raise MineError("no luck")

    with pytest.raises(MineError, match="no luck") as caught:
        load(photos, [broken, T.CenterCrop(8)], on_error=on_error)
    assert caught.traceback[-1].name == "broken"
    assert caught.value.__notes__[0].endswith("class0/00.jpg")


def test_stop_iteration_does_not_end_the_epoch_quietly(photos):
    with pytest.raises(RuntimeError, match="StopIteration"):
        load(photos, [lambda _: next(iter([]))])


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "returned None"),
        (np.zeros((8, 8, 3), np.uint8), r"uint8 of shape \(8, 8, 3\)"),
        ("x", "a str"),
    ],
)
def test_a_result_that_our_next_step_cannot_take_is_described(photos, result, message):
    with pytest.raises(TypeError, match=f"lambda.*{message}"):
        load(photos, [lambda _: result, T.CenterCrop(8)])


def test_a_loader_in_a_cycle_with_its_callable_is_collected(photos):
    class Module:
        def __init__(self):
            self.loader = forebay.Loader(photos, 2, transform=self.augment)

        def augment(self, image):
            return image

    module = Module()
    next(iter(module.loader))
    loader = weakref.ref(module.loader)
    del module
    gc.collect()
    assert loader() is None
