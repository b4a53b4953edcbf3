"""A small COCO dataset with every kind of annotation."""

import json

import numpy as np
from pycocotools import mask as rle

from images import encode, photo, write

CATEGORIES = {1: "person", 17: "cat", 90: "toothbrush"}


def _plain_runs(mask):
    changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=0))
    return np.diff([0, *changes, mask.size]).tolist()


def _object(random, kind, width, height):
    left, top = random.uniform(0, 0.7, 2) * (width, height)
    size = random.uniform(0.05, 1, 2) * (width - left, height - top)
    box = np.round([left, top, *(size - 0.02)], 2)
    if kind < 2:
        # They cross themselves and each other, and reach a little beyond the image.
        polygons = [
            box[:2] + random.uniform(-0.1, 1.1, (random.integers(3, 9), 2)) * size
            for _ in range(kind + 1)
        ]
        segmentation = [np.round(it, random.integers(0, 3)).ravel().tolist() for it in polygons]
    else:
        mask = np.zeros((height, width), np.uint8, order="F")
        inside = mask[int(top) : int(top + size[1]), int(left) : int(left + size[0])]
        inside[:] = random.random(inside.shape) < 0.9
        counts = rle.encode(mask)["counts"].decode() if kind == 2 else _plain_runs(mask)
        segmentation = {"size": [height, width], "counts": counts}
    category = int(random.choice(list(CATEGORIES)))
    return {
        "bbox": box.tolist(),
        "area": size.prod() / 2,
        "category_id": category,
        "iscrowd": int(kind == 3),
        "segmentation": segmentation,
    }


def write_coco(root):
    """Images 100 to 102 have no object, only a crowd, and only a box of zero width."""
    random, images, objects, files = np.random.default_rng(0), [], [], {}
    for number in range(24):
        width, height, image_id = 90 + 13 * number, 200 - 5 * number, 100 + number
        files[f"val2017/{image_id}.jpg"] = encode(photo(width, height, number), quality=95)
        images.append(
            {"id": image_id, "file_name": f"{image_id}.jpg", "width": width, "height": height}
        )
        for kind in {0: [], 1: [3], 2: [0], 3: [0]}.get(number, random.integers(0, 4, 6)):
            objects.append(
                {"id": len(objects), "image_id": image_id, **_object(random, kind, width, height)}
            )
    objects[1]["bbox"][2] = 0
    categories = [{"id": id, "name": name} for id, name in CATEGORIES.items()]
    captions = [{"id": n, "image_id": 100 + n // 2, "caption": f"caption {n}"} for n in range(48)]
    documents = {
        "instances": {"images": images[::-1], "annotations": objects, "categories": categories},
        "captions": {"images": images, "annotations": captions},
    }
    for name, document in documents.items():
        files[f"annotations/{name}_val2017.json"] = json.dumps(document).encode()
    return write(root, files) / "annotations/instances_val2017.json"
