import io
import struct
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageOps

from striate.errors import ImageError, ImageTooLargeError
from striate.io.decode import decode_image, read_image_file, read_image_header
from striate.transforms.preprocessing import Preprocessing
from tests.support.codecs import encode_heic, encode_tiff
from tests.support.images import encode_image, make_image

PREPROCESSING = Preprocessing(32)
# The operation that turns an upright image into the one that is stored with each EXIF orientation.
STORAGE_OPERATIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def preprocess(source, preprocessing=PREPROCESSING):
    return preprocessing.apply(decode_image(source, preprocessing.decode_size)).astype(int)


def to_stored_image(image, orientation):
    return image.transpose(STORAGE_OPERATIONS[orientation]) if orientation in STORAGE_OPERATIONS else image


def encode_with_orientation(image, orientation, image_format, **options):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return encode_image(to_stored_image(image, orientation), image_format, exif=exif, **options)


def encode_png_array(array):
    return bytes(imagecodecs.png_encode(array))


def encode_png_chunks(*chunks):
    content = b"\x89PNG\r\n\x1a\n"
    for chunk_type, body in (*chunks, (b"IEND", b"")):
        content += len(body).to_bytes(4) + chunk_type + body + zlib.crc32(chunk_type + body).to_bytes(4)
    return content


@pytest.mark.parametrize("orientation", [0, *range(1, 9), 9999])
@pytest.mark.parametrize(("image_format", "tolerance"), [("PNG", 0), ("WEBP", 0), ("JPEG", 4)])
def test_exif_orientation_is_applied(orientation, image_format, tolerance):
    image = make_image(0, (301, 203))
    content = encode_with_orientation(image, orientation, image_format, lossless=True, quality=98, subsampling=0)
    assert ImageOps.exif_transpose(Image.open(io.BytesIO(content))).size == image.size
    assert decode_image(content, 32).size == image.size
    assert np.abs(preprocess(content) - preprocess(image)).max() <= tolerance


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("gain", [np.uint8(1), np.uint16(257)])
def test_tiff_orientation_is_applied_once(orientation, gain):
    image = make_image(0).convert("L")
    samples = np.asarray(to_stored_image(image, orientation)) * gain
    content = encode_tiff(samples, extratags=[(ExifTags.Base.Orientation, "H", 1, orientation)])
    np.testing.assert_array_equal(preprocess(content, Preprocessing(32, value_range=(0, 65535))), preprocess(image))


def test_16_bit_png_orientation_is_applied():
    samples = np.arange(12, dtype=np.uint16).reshape(3, 4) * 1000
    content = encode_with_orientation(Image.fromarray(samples), 6, "PNG")
    np.testing.assert_array_equal(decode_image(content).samples[..., 0], samples)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP"])
def test_header_gives_upright_size_and_orientation(tmp_path, image_format):
    path = tmp_path / "image"
    path.write_bytes(encode_with_orientation(make_image(0, (30, 20)), 6, image_format))
    assert read_image_header(path) == ((30, 20), (True, True, False))


@pytest.mark.parametrize(
    ("mode", "image_format"),
    [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("LAB", "TIFF"), ("P", "GIF"), ("RGB", "AVIF"), ("RGB", "BMP")],
)
def test_color_modes_decode_to_display_rgb(mode, image_format):
    image = make_image(1)
    converted = image.quantize() if mode == "P" else image.convert(mode)
    assert np.abs(preprocess(encode_image(converted, image_format)) - preprocess(image)).mean() < 3


def test_heic_decodes_to_display_rgb():
    image = make_image(1)
    assert np.abs(preprocess(encode_heic(image)) - preprocess(image)).mean() < 3


def test_heic_thumbnail_does_not_replace_the_image():
    content = encode_heic(make_image(1, (256, 192)), thumbnails=[64])
    assert pillow_heif.open_heif(content).info["thumbnails"] == [64]
    decoded = decode_image(content, min_size=32)
    assert decoded.size == (256, 192)
    np.testing.assert_array_equal(decoded.to_rgb(), pillow_heif.open_heif(content).to_pillow())


@pytest.mark.parametrize(("mode", "stored_level", "expected_level"), [("1", 1, 255), ("L", 77, 77)])
def test_gray_is_replicated_to_rgb(mode, stored_level, expected_level):
    assert (preprocess(encode_image(Image.new(mode, (9, 9), stored_level))) == expected_level).all()


@pytest.mark.parametrize("image_format", ["GIF", "PNG", "MPO"])
def test_animation_gives_its_first_frame(image_format):
    red, blue = (Image.new("RGB", (9, 9), color) for color in ("red", "blue"))
    assert preprocess(encode_image(red, image_format, save_all=True, append_images=[blue]))[0, 0, 0] > 250


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("encode", [encode_png_array, encode_tiff, lambda array: encode_tiff(array, compression="lzw")])
def test_12_bit_data_in_16_bit_file_keeps_its_depth(encode, mode):
    image = make_image(2).convert(mode)
    samples = (np.asarray(image) * (4095 / 255)).round().astype(np.uint16)
    np.testing.assert_array_equal(preprocess(encode(samples)), preprocess(image))


@pytest.mark.parametrize("channel_count", [1, 2, 3, 4])
def test_16_bit_png_is_exact_across_row_bands(channel_count):
    samples = np.random.default_rng(0).integers(2**16, size=(400, 400, channel_count), dtype=np.uint16)
    np.testing.assert_array_equal(decode_image(encode_png_array(samples)).samples, samples)


def test_interlaced_16_bit_png():
    # Adam7 stores a 2 x 1 image as two passes of one pixel.
    rows = b"".join(b"\0" + np.array(pixel, ">u2").tobytes() for pixel in ([4095, 0, 0], [0, 819, 0]))
    header = struct.pack(">IIBBBBB", 2, 1, 16, 2, 0, 0, 1)
    content = encode_png_chunks((b"IHDR", header), (b"IDAT", zlib.compress(rows)))
    assert np.asarray(decode_image(content).to_rgb()).tolist() == [[[255, 0, 0], [0, 51, 0]]]


def test_16_bit_png_color_key_becomes_alpha():
    content = encode_image(Image.fromarray(np.uint16([[700, 900]])), transparency=700)
    assert decode_image(content).samples.tolist() == [[[700, 0], [900, 65535]]]


def test_nan_in_float_tiff_leaves_other_pixels_unchanged():
    image = make_image(2).convert("L")
    samples = np.asarray(image, np.float32) / 255
    samples[0, 0] = np.nan
    np.testing.assert_array_equal(preprocess(encode_tiff(samples))[3:], preprocess(image)[3:])


def test_two_tiff_channels_map_to_red_and_green():
    planes = np.stack([np.full((8, 8), level, np.uint16) for level in (4095, 819)])
    decoded = decode_image(encode_tiff(planes, imagej=True, metadata={"axes": "CYX"}))
    assert "red and green" in decoded.note
    assert PREPROCESSING.apply(decoded)[0, 0].tolist() == [255, 51, 0]


@pytest.mark.parametrize(
    ("dtype", "options", "message"),
    [
        (np.uint16, {"ome": True, "metadata": {"axes": "CYX"}}, "5 channels"),
        (np.uint8, {"imagej": True, "metadata": {"axes": "ZYX"}}, "stack of 5"),
    ],
)
def test_tiff_with_five_planes_is_refused(dtype, options, message):
    with pytest.raises(ImageError, match=message):
        decode_image(encode_tiff(np.ones((5, 8, 8), dtype), **options))


def encode_transparent_palette_png():
    image = Image.new("P", (8, 8), 1)
    image.putpalette([0, 0, 0, 255, 0, 0])
    return encode_image(image, transparency=1)


@pytest.mark.parametrize(
    "content",
    [
        encode_image(Image.new("RGBA", (8, 8), (255, 0, 0, 0))),
        encode_image(Image.new("LA", (8, 8), (9, 0))),
        encode_transparent_palette_png(),
        encode_png_array(np.tile(np.uint16([900, 0]), (8, 8, 1))),
        encode_png_array(np.tile(np.uint16([9, 900, 9, 0]), (8, 8, 1))),
    ],
    ids=["RGBA", "LA", "P", "LA;16", "RGBA;16"],
)
def test_transparent_pixels_are_white(content):
    assert (preprocess(content) == 255).all()


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_truncated_file_is_refused(image_format):
    content = encode_image(make_image(3, (300, 300)), image_format)
    with pytest.raises(ImageError):
        decode_image(content[: len(content) // 2], 32)


@pytest.mark.parametrize(
    ("content", "message"), [(b"", "empty"), (b"<html>", "not an image"), (b"%!PS-Adobe-3.0", "not an image")]
)
def test_non_image_error_names_the_cause(content, message):
    with pytest.raises(ImageError, match=message):
        decode_image(content)


@pytest.mark.parametrize("side", [20_000, 60_000])
def test_image_past_the_pixel_limit_is_refused(side):
    with pytest.raises(ImageTooLargeError, match="260 megapixels"):
        decode_image(b"P5 %d %d 255 " % (side, side))


def test_file_past_the_byte_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("striate.io.decode.MAX_FILE_BYTES", 3)
    (tmp_path / "image").write_bytes(b"1234")
    with pytest.raises(ImageTooLargeError):
        read_image_file(tmp_path / "image")


def test_directory_is_refused(tmp_path):
    with pytest.raises(ImageError, match="not a regular file"):
        decode_image(tmp_path)
