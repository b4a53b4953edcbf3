import json
import shutil

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from scipy.stats import ks_2samp
from torchvision import tv_tensors
from torchvision.transforms import v2

import forebay
from coco import write_coco
from commands import command
from forebay import transforms as T
from images import assert_same, difference, repeated, write
from sources import samples

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")


@pytest.fixture(scope="module")
def instances(tmp_path_factory):
    return write_coco(tmp_path_factory.mktemp("coco"))


@pytest.fixture(scope="module")
def coco(instances):
    return forebay.Dataset(instances)


def test_targets_agree_with_pycocotools(coco, instances):
    theirs = COCO(instances)
    images, targets = samples(coco, masks=True, crowds=True)
    assert [target["image_id"] for target in targets] == sorted(theirs.imgs)
    for image, target in zip(images, targets, strict=True):
        objects = [it for it in theirs.imgToAnns[target["image_id"]] if it["bbox"][2] > 0]
        boxes = np.reshape([it["bbox"] for it in objects], (-1, 4))
        boxes[:, 2:] += boxes[:, :2]
        np.testing.assert_allclose(target["boxes"], boxes, atol=1e-4)
        for key, name in [("labels", "category_id"), ("iscrowd", "iscrowd"), ("area", "area")]:
            np.testing.assert_allclose(target[key], [it[name] for it in objects], rtol=1e-6)
        masks = np.reshape([theirs.annToMask(it) for it in objects], (-1, *image.shape[1:]))
        np.testing.assert_array_equal(target["masks"], masks)
        assert tuple(target["orig_size"]) == image.shape[1:]
    assert (len(coco.classes), coco.classes[17]) == (91, "cat")


def test_images_without_usable_objects_have_the_same_keys_and_types(coco):
    [(_, targets)] = forebay.Loader(
        coco.select(range(4)), 4, transform=T.Resize((20, 30)), masks=True
    )
    for target, count in zip(targets, [0, 0, 0, 1], strict=True):
        assert type(target.pop("image_id")) is int
        assert {key: (it.dtype, it.shape) for key, it in target.items()} == {
            "boxes": (torch.float32, (count, 4)),
            "labels": (torch.int64, (count,)),
            "iscrowd": (torch.int64, (count,)),
            "area": (torch.float32, (count,)),
            "masks": (torch.uint8, (count, 20, 30)),
            "orig_size": (torch.int64, (2,)),
        }


def test_captions_come_alone_or_with_the_objects(instances):
    captions = instances.with_name("captions_val2017.json")
    assert samples(forebay.Dataset(captions))[1][1] == ["caption 2", "caption 3"]
    both = forebay.Dataset(instances.parents[1] / "val2017", annotations=[instances, captions])
    targets, texts = samples(both, ["target", "captions"])
    assert (targets[3]["image_id"], texts[3]) == (103, ["caption 6", "caption 7"])


def test_images_are_filtered_by_category(coco, instances):
    cats = coco.filter("'cat' IN categories").index["image_id"].to_pylist()
    assert cats == sorted(COCO(instances).getImgIds(catIds=[17]))
    assert command("info", instances)["classes"][1] == {
        "label": 17,
        "name": "cat",
        "samples": len(cats),
    }


@pytest.mark.parametrize(
    "steps",
    [
        lambda it: [it.RandomHorizontalFlip(1)],
        lambda it: [it.RandomVerticalFlip(1), it.Resize((77, 301))],
        lambda it: [
            it.Resize(64, max_size=100),
            it.RandomHorizontalFlip(1),
            it.CenterCrop((20, 51)),
        ],
        lambda it: [it.CenterCrop(71), it.ToDtype(torch.uint8), it.Resize(33)],
    ],
)
def test_boxes_and_masks_move_as_in_torchvision(coco, steps):
    ours = samples(coco, masks=True, transform=[*steps(T), T.SanitizeBoundingBoxes(3, 40)])
    geometric = [step for step in steps(v2) if not isinstance(step, v2.ToDtype)]
    reference = v2.Compose([*geometric, v2.SanitizeBoundingBoxes(3, 40)])
    for image, target, our_image, our_target in zip(*samples(coco, masks=True), *ours, strict=True):
        boxes = tv_tensors.BoundingBoxes(
            target["boxes"], format="XYXY", canvas_size=image.shape[1:]
        )
        moved = {
            "boxes": boxes,
            "masks": tv_tensors.Mask(target["masks"]),
            "labels": torch.tensor(target["labels"]),
        }
        image, moved = reference(tv_tensors.Image(image), moved)
        assert difference(our_image, image).mean() < 1
        np.testing.assert_allclose(our_target["boxes"], moved["boxes"], atol=1e-3)
        np.testing.assert_array_equal(our_target["labels"], moved["labels"])
        np.testing.assert_array_equal(our_target["masks"], moved["masks"])


@pytest.fixture(scope="module")
def white_box(tmp_path_factory):
    from PIL import Image

    root, pixels = tmp_path_factory.mktemp("box"), np.zeros((120, 160), np.uint8)
    pixels[30:70, 20:110] = 255
    Image.fromarray(pixels).save(root / "a.png")
    box = {
        "image_id": 1,
        "category_id": 1,
        "bbox": [20, 30, 90, 40],
        "segmentation": [[20, 30, 110, 30, 110, 70, 20, 70]],
    }
    document = {"images": [{"id": 1, "file_name": "a.png"}], "annotations": [box]}
    return forebay.Dataset(write(root, {"a.json": json.dumps(document).encode()}) / "a.json")


@pytest.mark.parametrize(
    "crop",
    [
        T.RandomResizedCrop(100, scale=(0.5, 1)),
        T.RandomCrop(100, padding=9),
        T.RandomSizedBBoxSafeCrop(100, 90),
    ],
)
@pytest.mark.parametrize("options", [{}, {"decoded_cache": True}])
def test_random_steps_keep_boxes_and_masks_on_their_pixels(white_box, crop, options):
    steps = [T.RandomVerticalFlip(), crop, lambda image: image, T.RandomHorizontalFlip()]
    for image, target in zip(
        *samples(repeated(white_box, 40), transform=steps, masks=True, **options), strict=True
    ):
        for plane in (image[0] > 127, target["masks"][0]):
            rows, columns = np.nonzero(plane)
            seen = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
            np.testing.assert_allclose(target["boxes"][0], seen, atol=1.01)
        left, top, right, bottom = target["boxes"][0]
        assert target["area"][0] == pytest.approx((right - left) * (bottom - top), rel=1e-4)


@pytest.mark.parametrize(("row", "erosion"), [(0, 0.3), (3, 0.5), (9, 0.0), (9, 0.2), (12, 0.8)])
def test_the_safe_crop_follows_albumentations(coco, row, erosion):
    import albumentations

    draws, one = 1500, coco.select([row])
    [image], [target] = samples(one)
    height, width = image.shape[1:]
    # Each pixel tells where it came from.
    grid = np.stack([*np.indices((height, width)), np.zeros((height, width))]).astype(np.float32)
    steps = [
        lambda _: grid,
        T.RandomSizedBBoxSafeCrop(64, 64, erosion, "nearest"),
        T.SanitizeBoundingBoxes(0, 16, 0.6),
    ]
    ours = zip(*samples(repeated(one, draws), transform=steps), strict=True)
    reference = albumentations.Compose(
        [albumentations.RandomSizedBBoxSafeCrop(64, 64, erosion, interpolation=6)],
        albumentations.BboxParams("pascal_voc", ["labels"], min_area=16, min_visibility=0.6),
        seed=0,
    )
    pixels = grid.transpose(1, 2, 0).copy()
    theirs = (
        reference(image=pixels, bboxes=target["boxes"], labels=target["labels"])
        for _ in range(draws)
    )

    def summary(crop, boxes):
        return [*crop[:2, 0, 0], *crop[:2, -1, -1], len(boxes), np.sum(boxes).round()]

    ours = np.array([summary(crop, it["boxes"]) for crop, it in ours])
    theirs = np.array([summary(it["image"].transpose(2, 0, 1), it["bboxes"]) for it in theirs])
    assert ks_2samp(ours, theirs, method="asymp").statistic.max() < 0.075


def test_the_pixels_do_not_depend_on_the_fields(coco):
    crop = T.RandomSizedBBoxSafeCrop(32, 32)
    assert_same(samples(coco, ["image"], transform=crop)[0], samples(coco, transform=crop)[0])


@pytest.mark.parametrize("resize", [T.Resize(64), T.Resize((64, 64))])
def test_batches_fit_mask_and_faster_r_cnn(coco, resize):
    from torchvision.models import detection

    backbone = torch.nn.Conv2d(3, 4, 8, 8)
    backbone.out_channels = 4
    anchors = detection.rpn.AnchorGenerator([(16, 32)], [(1.0,)])
    options = {
        "rpn_anchor_generator": anchors,
        "min_size": 64,
        "max_size": 128,
        "box_batch_size_per_image": 8,
    }
    steps = [resize, T.RandomHorizontalFlip(), T.ToDtype(torch.float32, scale=True)]
    for kind in (detection.FasterRCNN, detection.MaskRCNN):
        model = kind(backbone, len(coco.classes), **options)
        for images, targets in forebay.Loader(
            coco.select(range(2, 6)), 2, transform=steps, masks=True
        ):
            assert torch.isfinite(sum(model(images, targets).values()))


class Mirror(v2.RandomHorizontalFlip):
    pass


@pytest.mark.parametrize(
    "step",
    [
        Mirror(),
        v2.ConvertBoundingBoxFormat("CXCYWH"),
        v2.Compose([v2.RandomPerspective()]),
        lambda image: image[:, 1:],
    ],
)
def test_a_python_step_may_not_move_pixels_away_from_their_boxes(coco, step):
    with pytest.raises(ValueError, match="boxes cannot follow"):
        samples(coco, transform=step, output="torch")
    assert samples(coco, transform=v2.RandomChannelPermutation(), output="torch")


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        (
            lambda it: it["images"][0].update(width=50),
            forebay.SampleError,
            "annotations are for 50 x",
        ),
        (
            lambda it: it["annotations"][2].pop("segmentation"),
            forebay.SampleError,
            "no segmentation",
        ),
        (
            lambda it: it["annotations"][2].update(segmentation={"size": [2, 2], "counts": [4]}),
            forebay.SampleError,
            "masks has 2 x 2",
        ),
        (
            lambda it: it["annotations"][0]["segmentation"]["counts"].append(9),
            forebay.DatasetError,
            "do not add up",
        ),
        (lambda it: it["annotations"][2]["bbox"].pop(), forebay.DatasetError, "image 103 lacks"),
        (lambda it: it["images"][1].update(id=123), forebay.DatasetError, "image 123 is both"),
    ],
)
def test_wrong_annotations_are_named(instances, tmp_path, change, error, cause):
    document = json.loads(instances.read_text())
    change(document)
    write(tmp_path, {"a.json": json.dumps(document).encode()})
    with pytest.raises(error, match=cause):
        samples(
            forebay.Dataset(instances.parents[1] / "val2017", annotations=tmp_path / "a.json"),
            masks=True,
        )


def test_a_pack_moves_boxes_and_masks_with_the_pixels(coco, instances, tmp_path):
    options = {"masks": True, "crowds": True}
    command("pack", instances, tmp_path / "same", "--shard-size", "100kB")
    np.testing.assert_equal(
        samples(forebay.Dataset(tmp_path / "same"), **options), samples(coco, **options)
    )
    command("pack", tmp_path / "same", tmp_path / "small", "--max-side", 210, "--quality", 100)
    shutil.rmtree(tmp_path / "same")
    images, targets = samples(forebay.Dataset(tmp_path / "small"), **options)
    assert max(max(image.shape) for image in images) == 210
    for row, (image, target) in enumerate(zip(images, targets, strict=True)):
        [expected_image], [expected] = samples(
            coco.select([row]), transform=T.Resize(image.shape[1:], "bicubic"), **options
        )
        assert difference(image, expected_image).mean() < 10
        for key, value in expected.items():
            np.testing.assert_allclose(target[key], value, rtol=1e-5, err_msg=key)


def test_an_object_may_have_a_caption_and_an_empty_mask(coco, instances, tmp_path):
    document = json.loads(instances.read_text())
    document["annotations"][2].update(caption="a thing", segmentation={})
    write(tmp_path, {"a.json": json.dumps(document).encode()})
    dataset = forebay.Dataset(instances.parents[1] / "val2017", annotations=tmp_path / "a.json")
    assert dataset.index["boxes"] == coco.index["boxes"]
