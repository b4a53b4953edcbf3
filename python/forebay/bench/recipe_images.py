"""Recipes for classification and detection. Forebay gets the same objects as DataLoader."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import forebay
from forebay import transforms as T
from forebay.bench.case import Batches, cores
from forebay.bench.loaders.samples import data_loader
from forebay.bench.workloads import PHOTOS

BATCH, DETECTION_BATCH, SIDE, CLASSES = 64, 4, 224, 1000
MEAN, STD, FILL = PHOTOS.mean, PHOTOS.std, (123, 117, 104)
DETECTION = ("multiscale", "large-scale-jitter", "ssd")


def _transform(recipe: str) -> Any:
    import torch
    from torchvision.transforms import InterpolationMode, v2

    if recipe == "timm":
        from timm.data import create_transform

        options = {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "re_mode": "pixel"}
        return create_transform(SIDE, is_training=True, interpolation="bicubic", **options)
    flip, crop = v2.RandomHorizontalFlip(), v2.RandomResizedCrop(SIDE)
    floats = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    normalize = [*floats, v2.Normalize(MEAN, STD, inplace=True)]
    boxes = [flip, *floats, v2.SanitizeBoundingBoxes()]
    steps = {
        "imagenet": [
            crop,
            flip,
            v2.TrivialAugmentWide(interpolation=InterpolationMode.BILINEAR),
            *normalize,
            v2.RandomErasing(0.1, inplace=True),
        ],
        "two-views": [
            crop,
            flip,
            v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
            v2.RandomGrayscale(0.2),
            v2.RandomApply([v2.GaussianBlur(13)], 0.5),
            v2.RandomSolarize(128, 0.2),
            *normalize,
        ],
        "multiscale": [v2.RandomShortestSize(tuple(range(480, 801, 32)), 1333), *boxes],
        "large-scale-jitter": [
            v2.ScaleJitter((1024, 1024)),
            v2.RandomCrop(1024, pad_if_needed=True),
            *boxes,
        ],
        "ssd": [
            v2.RandomPhotometricDistort(),
            v2.RandomZoomOut(FILL),
            v2.RandomIoUCrop(),
            v2.Resize((300, 300)),
            *boxes,
        ],
    }
    return v2.Compose(steps[recipe])


def _mixing() -> Any:
    from torchvision.transforms import v2

    return v2.RandomChoice(
        [v2.MixUp(alpha=0.2, num_classes=CLASSES), v2.CutMix(num_classes=CLASSES)]
    )


def open_forebay(recipe: str, source: Path) -> Batches:
    transform = _transform(recipe)
    is_detection = recipe in DETECTION
    if not is_detection:
        transform = (
            T.Views(transform, transform) if recipe == "two-views" else [transform, _mixing()]
        )
    return forebay.Loader(
        forebay.Dataset(source),
        DETECTION_BATCH if is_detection else BATCH,
        shuffle=True,
        transform=transform,
        decoded_cache=False,
        aspect_groups=3 if is_detection else None,
    )


def open_pytorch(recipe: str, source: Path, uses_pil: bool = False) -> Batches:
    from torch.utils.data import default_collate
    from torchvision import datasets, io

    def decode(path: str) -> Any:
        return datasets.folder.pil_loader(path) if uses_pil else io.decode_image(path, mode="RGB")

    transform, mixing = _transform(recipe), _mixing()
    if recipe in DETECTION:
        return _open_coco(source, decode, transform)
    if recipe == "two-views":
        views = datasets.ImageFolder(
            source, lambda it: [transform(it), transform(it)], loader=decode
        )
        return data_loader(views, BATCH, cores())
    photos = datasets.ImageFolder(source, transform, loader=decode)
    return data_loader(photos, BATCH, cores(), collate_fn=lambda it: mixing(*default_collate(it)))


def _open_coco(source: Path, decode: Callable[[str], Any], transform: Any) -> Batches:
    import torch
    from pycocotools.coco import COCO
    from torchvision import tv_tensors
    from torchvision.transforms.v2.functional import get_size

    with contextlib.redirect_stdout(None):
        coco = COCO(source)

    def load(image_id: int) -> Any:
        image = decode(str(source.parent / coco.imgs[image_id]["file_name"]))
        objects = [it for it in coco.imgToAnns[image_id] if not it["iscrowd"]]
        corners = torch.tensor([it["bbox"] for it in objects]).reshape(-1, 4)
        corners[:, 2:] += corners[:, :2]
        boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=get_size(image))
        labels = torch.tensor([it["category_id"] for it in objects])
        image, target = transform(image, {"boxes": boxes, "labels": labels})
        # Lists leave a worker much faster than small tensors do.
        return image.data, {key: it.tolist() for key, it in target.items()}

    return data_loader(
        list(coco.imgs),
        DETECTION_BATCH,
        cores(),
        collate_fn=lambda it: list(zip(*map(load, it), strict=True)),
    )


class DaliEpochs:
    """DALI's own versions of the policies, on the CPU. It is spared erasing, and mixes in torch."""

    def __init__(self, recipe: str, source: Path) -> None:
        from nvidia.dali import fn, pipeline_def, types
        from nvidia.dali.auto_aug import rand_augment, trivial_augment

        crop: dict[str, Any] = {
            "random_area": [0.08, 1.0],
            "random_aspect_ratio": [3 / 4, 4 / 3],
            "num_attempts": 10,
        }
        scaled: dict[str, Any] = {
            "mean": [255 * it for it in MEAN],
            "std": [255 * it for it in STD],
        }
        how = types.INTERP_CUBIC if recipe == "timm" else types.INTERP_LINEAR

        def normalized(images: Any) -> Any:
            return fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip(), **scaled)

        def chance(probability: float) -> Any:
            return fn.random.coin_flip(probability=probability, dtype=types.BOOL)

        def view(whole: Any) -> Any:
            images = fn.random_resized_crop(whole, size=SIDE, **crop)
            if chance(0.8):
                reaches = {"brightness": 0.4, "contrast": 0.4, "saturation": 0.2}
                factors = {
                    name: fn.random.uniform(range=(1 - it, 1 + it)) for name, it in reaches.items()
                }
                images = fn.color_twist(images, hue=fn.random.uniform(range=(-36, 36)), **factors)
            if chance(0.2):
                images = fn.saturation(images, saturation=0)
            if chance(0.5):
                images = fn.gaussian_blur(
                    images, window_size=13, sigma=fn.random.uniform(range=(0.1, 2))
                )
            if chance(0.2):
                images = fn.lookup_table(
                    images,
                    keys=list(range(256)),
                    values=[min(it, 255 - it) for it in range(256)],
                    dtype=types.UINT8,
                )
            return normalized(images)

        def outputs() -> Any:
            reading: dict[str, Any] = {
                "shuffle_after_epoch": True,
                "pad_last_batch": True,
                "dont_use_mmap": True,
            }
            files, labels = fn.readers.file(file_root=str(source), name="reader", **reading)
            if recipe == "two-views":
                whole = fn.decoders.image(files)
                return view(whole), view(whole), labels
            images = fn.resize(
                fn.decoders.image_random_crop(files, **crop), size=[SIDE] * 2, interp_type=how
            )
            if recipe == "timm":
                # timm applies each of its two effects only half of the time.
                images = rand_augment.rand_augment(images, n=1, m=27, shape=[SIDE] * 2)
            else:
                images = trivial_augment.trivial_augment_wide(images, interp_type=how)
            return normalized(images), labels

        define = pipeline_def(outputs, enable_conditionals=True)
        self._pipeline = define(batch_size=BATCH, num_threads=cores(), device_id=None)
        self._pipeline.build()
        self._mixing = None if recipe == "two-views" else _mixing()

    def __iter__(self) -> Iterator[Any]:
        from torch.utils.dlpack import from_dlpack

        for left in range(self._pipeline.epoch_size("reader"), 0, -BATCH):
            *views, labels = (from_dlpack(it.as_tensor())[:left] for it in self._pipeline.run())
            yield self._mixing(views[0], labels[:, 0].long()) if self._mixing else (views, labels)


def open_pytorch_pil(recipe: str, source: Path) -> Batches:
    return open_pytorch(recipe, source, uses_pil=True)


OPENERS: dict[str, Callable[[str, Path], Batches]] = {
    "forebay": open_forebay,
    "pytorch": open_pytorch,
    "pytorch-pil": open_pytorch_pil,
    "dali": DaliEpochs,
}
