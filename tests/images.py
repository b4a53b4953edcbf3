"""Makes test images, and loads them through Forebay and through PIL."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

import forebay


def photo(width, height, seed=0):
    """Colourful shapes with grain, so that a shift of one pixel or a swapped channel shows."""
    random = np.random.default_rng(seed)
    shapes = Image.fromarray(random.integers(0, 256, (6, 6, 3), np.uint8)).resize((width, height))
    grain = Image.fromarray(random.integers(0, 256, (height, width, 3), np.uint8))
    return Image.blend(shapes, grain, 0.25)


def encode(image, format="JPEG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def raw_png(width, height, depth, colour_type, rows):
    """For the kinds of PNG that PIL reads but does not write."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + row for row in rows))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    )


def write(root, files):
    """Writes {relative path: bytes} and returns the root."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def dataset_of(root, *contents):
    files = {f"class/{number:04}.JPEG": content for number, content in enumerate(contents)}
    return forebay.Dataset(write(root, files))


def repeated(dataset, times):
    return dataset.select(np.repeat(dataset.index["row"], times))


def load(dataset, transform=None, **options):
    """One epoch's images as a list of CHW arrays."""
    options = {"output": "numpy", "decoded_cache": False, **options}
    loader = forebay.Loader(dataset, 7, transform=transform, **options)
    return [image for batch in loader for image in batch[0]]


def planes(image):
    """What PIL makes of a file's bytes or of an image, as a CHW array."""
    image = Image.open(io.BytesIO(image)) if isinstance(image, bytes) else image
    return np.asarray(image.convert("RGB")).transpose(2, 0, 1)


def difference(ours, theirs):
    assert ours.shape == theirs.shape
    return np.abs(np.asarray(ours, np.float64) - np.asarray(theirs, np.float64))


def assert_same(ours, theirs):
    assert len(ours) == len(theirs) > 0
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(one, other, strict=True)


def assert_alike(ours, theirs):
    """Two samples of arrays or numbers come from one distribution, by a few measures of each."""
    from scipy.stats import ks_2samp

    random = np.random.default_rng(0)
    ours, theirs = (np.array(it, np.float64).reshape(len(it), -1) for it in (ours, theirs))
    directions = random.normal(size=(3, ours.shape[1]))
    measures = [
        lambda it: it.mean(1),
        lambda it: it.std(1),
        lambda it: np.abs(it - np.median(theirs, 0)).mean(1),
        *(lambda it, direction=direction: it @ direction for direction in directions),
    ]
    for measure in measures:
        # Noise hides the rounding that would set two equally likely values apart.
        blur = 0.1 * measure(theirs).std()
        one, other = (measure(it) + random.normal(0, blur, len(it)) for it in (ours, theirs))
        assert ks_2samp(one, other, method="asymp").pvalue > 1e-4
