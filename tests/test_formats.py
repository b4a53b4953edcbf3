"""Every kind of image comes out as PIL's convert("RGB") gives it."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from forebay import transforms as T
from images import (
    assert_same,
    dataset_of,
    difference,
    encode,
    load,
    photo,
    planes,
    raw_png,
    repeated,
)

PHOTO = photo(53, 37)
ALPHA = Image.merge("RGBA", [*PHOTO.split(), photo(53, 37, 1).convert("L")])
INKS = Image.frombytes("CMYK", ALPHA.size, ALPHA.tobytes())
PALETTE = PHOTO.quantize(200)
GREY16 = Image.fromarray((np.arange(53 * 37).reshape(37, 53) ** 2 // 60).astype(np.uint16))


def png16(colour_type, channels):
    values = np.random.default_rng(0).integers(0, 65536, (5, 7 * channels)).astype(">u2")
    return raw_png(7, 5, 16, colour_type, [row.tobytes() for row in values])


def tiff(values, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, values, **options)
    return file.getvalue()


def without_last_scans(progressive):
    return b"\xff\xda".join(progressive.split(b"\xff\xda")[:3]) + b"\xff\xd9"


def animated(format):
    return encode(PHOTO, format, save_all=True, append_images=[photo(53, 37, 2)], lossless=True)


FILES = {
    "jpeg": encode(PHOTO),
    "jpeg optimised": encode(PHOTO, optimize=True, quality=100),
    "jpeg grey": encode(PHOTO.convert("L")),
    "jpeg cmyk": encode(INKS),
    "jpeg rgb": encode(PHOTO, keep_rgb=True),
    "jpeg progressive": encode(PHOTO, progressive=True),
    "jpeg progressive cmyk": encode(INKS, progressive=True),
    "jpeg progressive with restarts": encode(
        photo(53, 200), progressive=True, restart_marker_blocks=5
    ),
    "jpeg with restarts": encode(PHOTO, restart_marker_blocks=3),
    "jpeg with bytes after its end": encode(PHOTO) + b"\xff\xd8 and a video",
    "jpeg with bytes before its end": encode(PHOTO)[:-2] + b"junk\xff\xff\xd9",
    "jpeg with bytes between segments": encode(PHOTO).replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
    "jpeg of one pixel": encode(photo(1, 1)),
    "jpeg with two pictures": animated("MPO"),
    "png": encode(PHOTO, "PNG"),
    "png alpha": encode(ALPHA, "PNG"),
    "png grey": encode(PHOTO.convert("L"), "PNG"),
    "png grey alpha": encode(ALPHA.convert("LA"), "PNG"),
    "png one bit": encode(PHOTO.convert("1"), "PNG"),
    "png palette": encode(PALETTE, "PNG"),
    "png small palette": encode(PHOTO.quantize(4), "PNG"),
    "png transparent palette": encode(PALETTE, "PNG", transparency=3),
    "png 16-bit grey": encode(GREY16, "PNG"),
    "png 16-bit grey alpha": png16(4, 2),
    "png 16-bit": png16(2, 3),
    "png 16-bit alpha": png16(6, 4),
    "png animated": animated("PNG"),
    "gif": encode(PALETTE, "GIF"),
    "gif transparent": encode(PALETTE, "GIF", transparency=3),
    "gif animated": animated("GIF"),
    "webp": encode(PHOTO, "WEBP"),
    "webp lossless": encode(PHOTO, "WEBP", lossless=True),
    "webp alpha": encode(ALPHA, "WEBP"),
    "webp animated": animated("WEBP"),
    "bmp": encode(PHOTO, "BMP"),
    "bmp alpha": encode(ALPHA, "BMP"),
    "bmp palette": encode(PALETTE, "BMP"),
    "bmp one bit": encode(PHOTO.convert("1"), "BMP"),
    "tiff": encode(PHOTO, "TIFF"),
    "tiff big": encode(PHOTO, "TIFF", big_tiff=True),
    "tiff lzw": encode(PHOTO, "TIFF", compression="tiff_lzw"),
    "tiff deflate": encode(PHOTO, "TIFF", compression="tiff_adobe_deflate"),
    "tiff packbits": encode(PHOTO, "TIFF", compression="packbits"),
    "tiff fax": encode(PHOTO.convert("1"), "TIFF", compression="group4"),
    "tiff one bit": encode(PHOTO.convert("1"), "TIFF"),
    "tiff alpha": encode(ALPHA, "TIFF"),
    "tiff grey": encode(PHOTO.convert("L"), "TIFF"),
    "tiff grey alpha": encode(ALPHA.convert("LA"), "TIFF"),
    "tiff 16-bit grey": encode(GREY16, "TIFF"),
    "tiff float": encode(PHOTO.convert("F"), "TIFF"),
    "tiff cmyk": encode(INKS, "TIFF"),
    "tiff palette": encode(PALETTE, "TIFF"),
    "tiff palette lzw": encode(PALETTE, "TIFF", compression="tiff_lzw"),
    "tiff on its side": encode(PHOTO, "TIFF", tiffinfo={274: 6}),
    "tiff strips": tiff(np.asarray(PHOTO), rowsperstrip=5, compression="zlib", predictor=True),
    "tiff tiles": tiff(np.asarray(PHOTO), tile=(16, 16)),
    "tiff planes": tiff(planes(PHOTO), photometric="rgb", planarconfig="separate", rowsperstrip=8),
    "tiff tiled planes": tiff(
        planes(PHOTO), photometric="rgb", planarconfig="separate", tile=(16, 32)
    ),
    "tiff 16-bit": tiff(np.asarray(PHOTO).astype(np.uint16) * 251, byteorder=">"),
    "tiff white is zero": tiff(planes(PHOTO)[0], photometric="miniswhite"),
    "tiff big-endian palette": tiff(
        planes(PHOTO)[0],
        colormap=np.arange(768, dtype=np.uint16).reshape(3, 256) * 85,
        byteorder=">",
    ),
    "ppm": encode(PHOTO, "PPM"),
    "pgm": encode(PHOTO.convert("L"), "PPM"),
    "pbm": encode(PHOTO.convert("1"), "PPM"),
}


@pytest.mark.parametrize("kind", FILES)
def test_pixels_equal_pil_whatever_the_name_says(tmp_path, kind):
    assert_same(load(dataset_of(tmp_path, FILES[kind])), [planes(FILES[kind])])


WINDOWED = {
    **FILES,
    "large webp": encode(photo(301, 203), "WEBP"),
    "rough webp": encode(photo(301, 203), "WEBP", quality=5),
    "large progressive jpeg": encode(photo(301, 403), progressive=True),
    "smoothed progressive jpeg": without_last_scans(encode(photo(301, 403), progressive=True)),
}


@pytest.mark.parametrize("kind", WINDOWED)
def test_decoding_only_the_crop_changes_no_pixel(tmp_path, kind):
    dataset = repeated(dataset_of(tmp_path, WINDOWED[kind]), 150)
    crop = T.RandomCrop((9, 13), pad_if_needed=True)
    assert np.array_equal(load(dataset, [crop]), load(dataset, [crop], decoded_cache=True))


@pytest.mark.parametrize("mode", ["RGB", "YCbCr"])
def test_jpeg_inside_tiff_is_close_to_pil(tmp_path, mode):
    file = encode(PHOTO.convert(mode), "TIFF", compression="jpeg")
    assert difference(load(dataset_of(tmp_path, file))[0], planes(file)).mean() < 1


def test_a_video_frame_without_tables_gets_the_standard_ones_not_the_previous_file_s(tmp_path):
    frame = encode(PHOTO)
    bare = frame[: frame.index(b"\xff\xc4")] + frame[frame.index(b"\xff\xda") :]
    dataset = dataset_of(tmp_path, FILES["jpeg optimised"], bare)
    assert_same(load(dataset, threads=1)[1:], [planes(frame)])


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_ignored_unless_asked_for(tmp_path, format, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    file = encode(photo(150, 70), format, exif=exif)
    dataset = dataset_of(tmp_path, file)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))

    assert_same(load(dataset), [planes(file)])
    assert_same(load(dataset, apply_exif_orientation=True), [planes(upright)])
    crop = T.RandomCrop((20, 30))
    assert_same(
        load(dataset, [crop], apply_exif_orientation=True),
        load(dataset, [lambda image: image, crop], apply_exif_orientation=True),
    )
