"""The fingerprint of an image: hashes of its file and pixels, and its lowest-frequency DCT coefficients.

The coefficients amount to a blurred 12 x 12 thumbnail, so a fingerprint must never be stored in a model.
`striate.data.audit.training_fingerprints` derives what a model stores.
"""

import functools

import numpy as np
import xxhash

from striate.io.image import DecodedImage, ImageSource

LUMA_FREQUENCIES = 12
CHROMA_FREQUENCIES = 3
LUMA_COEFFICIENT_COUNT = LUMA_FREQUENCIES**2
COEFFICIENT_COUNT = LUMA_COEFFICIENT_COUNT + 2 * CHROMA_FREQUENCIES**2
RGB_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], np.float32)

# True for the coefficients of odd horizontal frequency. Mirroring an image negates these and leaves the others.
IS_ODD_FREQUENCY = np.concatenate(
    [np.tile(np.arange(count) % 2 == 1, count) for count in (LUMA_FREQUENCIES, CHROMA_FREQUENCIES, CHROMA_FREQUENCIES)]
)

# Saved models hold values derived from these fields, and formats 1 and 2 hold the rows themselves. The layout and the
# definition of each field are therefore part of the model format.
FINGERPRINT_DTYPE = np.dtype(
    [
        ("content_hash", "<u8", 2),  # Of the file's bytes.
        ("pixel_hash", "<u8"),  # Of the decoded samples.
        ("encoding_hash", "<u8"),  # Of the JPEG quantization tables or the lossy format's name; 0 if lossless.
        ("size", "<u4", 2),  # Width and height.
        ("coefficients", "<f2", COEFFICIENT_COUNT),
    ]
)


def hash_content(source: ImageSource) -> bytes:
    """Return the 16-byte hash of encoded bytes, or of the samples, shape and dtype of an array or a PIL image."""
    if isinstance(source, bytes):
        return xxhash.xxh3_128_digest(source)
    array = np.asarray(source)
    return xxhash.xxh3_128_digest(array.tobytes() + f"{array.shape}{array.dtype.str}".encode())


def get_identity_fields(content_hash: bytes, image: DecodedImage) -> tuple[object, ...]:
    """Return the values of the `FINGERPRINT_DTYPE` fields that precede `coefficients`."""
    pixel_hash = xxhash.xxh3_64_intdigest(image.samples.tobytes(), seed=image.size[0])
    encoding_hash = xxhash.xxh3_64_intdigest(image.encoding) if image.encoding else 0
    return np.frombuffer(content_hash, "<u8"), pixel_hash, encoding_hash, image.size


def compute_dct_coefficients(pixels: np.ndarray) -> np.ndarray:
    """Compute the lowest-frequency DCT coefficients of the Y, Cb and Cr planes of square images.

    Args:
        pixels: RGB in [0, 255], of shape (images, size, size, 3).

    Returns:
        float32 of shape (images, COEFFICIENT_COUNT), scaled so that the Euclidean distance between two rows is the RMS
        difference between the low-pass filtered images, in gray levels.
    """
    image_count, size = pixels.shape[:2]
    basis = _create_dct_basis(size)
    rgb_rows = basis @ pixels.reshape(image_count, size, size * 3).astype(np.float32)
    ycbcr_rows = (rgb_rows.reshape(-1, 3) @ RGB_TO_YCBCR.T).reshape(image_count, LUMA_FREQUENCIES, size, 3)
    planes = ycbcr_rows.transpose(0, 3, 1, 2).reshape(-1, size)
    coefficients = (planes @ basis.T).reshape(image_count, 3, LUMA_FREQUENCIES, LUMA_FREQUENCIES)
    luma = coefficients[:, 0]
    chroma = coefficients[:, 1:, :CHROMA_FREQUENCIES, :CHROMA_FREQUENCIES]
    return np.hstack([luma.reshape(image_count, -1), chroma.reshape(image_count, -1)])


def mirror_coefficients(coefficients: np.ndarray) -> np.ndarray:
    """Return the coefficients, of shape (..., COEFFICIENT_COUNT), of the horizontally flipped images."""
    return np.where(IS_ODD_FREQUENCY, -coefficients, coefficients)


def compute_contrast(coefficients: np.ndarray) -> np.ndarray:
    """Return the standard deviation of each low-pass filtered image's luma, in gray levels."""
    return np.linalg.norm(coefficients[:, 1:LUMA_COEFFICIENT_COUNT], axis=1)


@functools.cache
def _create_dct_basis(size: int) -> np.ndarray:
    basis = np.cos(np.pi * np.arange(LUMA_FREQUENCIES)[:, None] * (np.arange(size) + 0.5) / size)
    basis[1:] *= np.sqrt(2)
    return (basis / size).astype(np.float32)
