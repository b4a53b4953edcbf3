"""What can be checked of `device=` without a GPU, and the whole where there is one."""

import pytest
import torch

import forebay
from forebay import transforms as T
from forebay._device import Device
from forebay._steps import Recipe
from images import dataset_of, encode, photo

CROP, NORMALIZE = T.RandomResizedCrop(16), T.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.4))
LISTS = [
    ([CROP, NORMALIZE], 1),
    ([T.ToDtype("float32", scale=True), NORMALIZE, T.ToDtype("float16")], 0),
    ([CROP, NORMALIZE, T.RandomErasing(1)], 3),
    ([CROP, lambda image: image / 255, NORMALIZE], 3),
]


@pytest.mark.parametrize(("steps", "on_cpu"), LISTS)
def test_bytes_travel_and_become_the_same_floats(photos, steps, on_cpu):
    device = Device("cpu", recipe := Recipe(steps), ["image", "label"])
    assert len(recipe.views[0]) == on_cpu
    deliveries = ((list(it), 0) for it in forebay.Loader(photos, 8, transform=steps[:on_cpu]))
    expected = map(list, forebay.Loader(photos, 8, transform=steps))
    torch.testing.assert_close([values for values, _ in device.ahead(deliveries)], list(expected))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("steps", [steps for steps, _ in LISTS])
def test_cuda_gives_the_batches_of_the_cpu(photos, steps):
    ours, theirs = (
        list(forebay.Loader(photos, 8, transform=steps, device=it)) for it in ("cuda", None)
    )
    assert ours[0][1].is_cuda
    torch.testing.assert_close(ours, theirs, check_device=False)


def test_the_batch_ahead_moves_neither_the_position_nor_an_error(tmp_path):
    dataset = dataset_of(tmp_path, *[encode(photo(20, 20))] * 2, b"")
    loader = forebay.Loader(
        dataset, 1, transform=[CROP, NORMALIZE], device="meta", channels_last=True
    )
    batches = iter(loader)
    for handed_out in (1, 2):
        images, labels = next(batches)
        assert (images.is_meta, labels.is_meta, images.dtype) == (True, True, torch.float32)
        assert loader.state_dict()["samples"] == handed_out
    with pytest.raises(forebay.SampleError):
        next(batches)
