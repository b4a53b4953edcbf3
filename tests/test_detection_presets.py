"""The transforms of torchvision's detection presets, and grouping by aspect ratio."""

import bisect

import numpy as np
import pytest
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

import forebay
from coco import write_coco
from forebay import transforms as T
from images import assert_alike, assert_same, load, repeated
from sources import samples


@pytest.fixture(scope="module")
def coco(tmp_path_factory):
    return forebay.Dataset(write_coco(tmp_path_factory.mktemp("coco")))


def describe(image, boxes, labels):
    return [*image.shape[1:], len(boxes), *np.asarray(boxes).sum(0), np.asarray(labels).sum()]


PRESETS = {
    "multiscale": lambda it: [
        it.RandomShortestSize((40, 48, 56, 64), 70),
        it.RandomHorizontalFlip(),
    ],
    "jitter": lambda it: [it.ScaleJitter((60, 90))],
    "iou": lambda it: [it.RandomIoUCrop(), it.SanitizeBoundingBoxes()],
    "zoom": lambda it: [it.RandomZoomOut(side_range=(1, 2))],
}


@pytest.mark.parametrize("name", PRESETS)
def test_sizes_and_boxes_follow_torchvisions_distribution(coco, name):
    ((image,), (target,)) = samples(coco.select([7]), output="torch")
    boxes = tv_tensors.BoundingBoxes(target["boxes"], format="XYXY", canvas_size=image.shape[1:])
    torch.manual_seed(0)
    reference = v2.Compose(PRESETS[name](v2))
    theirs = [reference(image, {"boxes": boxes, "labels": target["labels"]}) for _ in range(1000)]
    many = repeated(coco.select([7]), 1000)
    images, targets = samples(many, transform=PRESETS[name](T))
    ours = [
        describe(one, it["boxes"], it["labels"]) for one, it in zip(images, targets, strict=True)
    ]
    theirs = [describe(one, it["boxes"], it["labels"]) for one, it in theirs]
    for column in range(len(ours[0])):
        assert_alike(np.array(ours)[:, column].round(2), np.array(theirs)[:, column].round(2))
    assert_same(samples(many, transform=reference)[0], images)


@pytest.mark.parametrize(
    "steps",
    [
        lambda it: [it.RandomShortestSize(77, 100)],
        lambda it: [it.ScaleJitter((120, 70), (1.237, 1.237))],
    ],
)
def test_fixed_parameters_give_torchvisions_sizes_and_boxes(coco, steps):
    plain, ours = (
        zip(*samples(coco, transform=it, output="torch"), strict=True) for it in (None, steps(T))
    )
    for (original, before), (image, target) in zip(plain, ours, strict=True):
        boxes = tv_tensors.BoundingBoxes(
            before["boxes"], format="XYXY", canvas_size=original.shape[1:]
        )
        expected, boxes = v2.Compose(steps(v2))(original, boxes)
        torch.testing.assert_close(image, expected, rtol=0, atol=2)
        torch.testing.assert_close(target["boxes"], boxes.data)


def test_masks_stay_under_their_boxes_through_every_preset(coco):
    steps = [
        T.RandomZoomOut(),
        T.RandomIoUCrop(),
        T.ScaleJitter((200, 200), (0.8, 2)),
        T.FixedSizeCrop(200),
    ]
    images, targets = samples(repeated(coco, 5), transform=steps, masks=True)
    assert {it.shape for it in images} == {(3, 200, 200)}
    inside = total = 0
    for target in targets:
        for mask, box in zip(target["masks"], target["boxes"].round().astype(int), strict=True):
            inside, total = (
                inside + mask[box[1] : box[3], box[0] : box[2]].sum(),
                total + mask.sum(),
            )
    assert inside > 0.97 * total > 0


def test_a_fixed_size_crop_places_both_axes_alike_and_pads_behind(coco):
    (whole,) = load(coco.select([0]))
    windows = {
        whole[:, at * 2 + extra :, at:][:, :180, :80].tobytes()
        for at in range(10)
        for extra in (0, 1)
    }
    assert {
        it.tobytes() for it in load(repeated(coco.select([0]), 300), T.FixedSizeCrop((180, 80)))
    } == windows
    expected = np.pad(whole, [(0, 0), (0, 5), (0, 10)], constant_values=7)
    assert_same(load(coco.select([0]), T.FixedSizeCrop((205, 100), 7)), [expected])


def test_an_overlap_that_cannot_be_had_leaves_the_image_whole(coco):
    assert_same(
        load(coco.select([0]), T.RandomIoUCrop(sampler_options=[0.9])), load(coco.select([0]))
    )


@pytest.mark.parametrize("step", [T.RandAugment(), v2.RandomRotation(5), T.Views([], [])])
def test_what_boxes_cannot_follow_is_refused(coco, step):
    with pytest.raises(ValueError, match="boxes cannot follow"):
        forebay.Loader(coco, 1, transform=step)


def test_steps_hold_one_group_of_aspect_ratios_on_any_number_of_ranks(coco):
    many = repeated(coco, 9)
    limits = (2 ** np.linspace(-1, 1, 7)).tolist()
    groups = [
        bisect.bisect_right(limits, it["width"] / it["height"]) for it in coco.index.to_pylist()
    ]

    def loader(ranks, rank=0):
        return forebay.Loader(
            many, 8 // ranks, True, fields=["row"], aspect_groups=3, rank=rank, world_size=ranks
        )

    steps = [sorted(rows.tolist()) for (rows,) in loader(1)]
    assert sorted(it for step in steps for it in step) == many.index["row"].to_pylist()
    is_pure = [len({groups[it] for it in step}) == 1 for step in steps]
    assert all(is_pure[: -len(set(groups))])
    shared = zip(loader(2, 0), loader(2, 1), strict=True)
    assert [sorted(one[0].tolist() + other[0].tolist()) for one, other in shared] == steps
    loader(2).load_state_dict(loader(1).state_dict())
    with pytest.raises(ValueError, match=r"in steps of 8, but .* in steps of 6"):
        loader(3).load_state_dict(loader(1).state_dict())


def test_boxes_follow_a_flip_after_a_python_step_that_changes_the_type(coco):
    steps = v2.Compose([v2.ToImage(), lambda it: it.float() / 255, v2.RandomHorizontalFlip(1)])
    ours, expected = (samples(coco, transform=it)[1] for it in (steps, T.RandomHorizontalFlip(1)))
    assert_same([it["boxes"] for it in ours], [it["boxes"] for it in expected])
