"""Cryptographic hashes of locality-sensitive buckets, which confirm a near-duplicate but cannot be inverted.

Each of `TABLE_COUNT` tables projects an image's DCT coefficients on `PROJECTION_COUNT` fixed random directions and
quantizes the results. That integer vector is the image's bucket. A bucket would give back a blurred picture, so only
its BLAKE2s digest leaves this module. A digest does not show how close a wrong guess is, and buckets are so narrow,
relative to the image's detail, that there are too many to enumerate: about 2**75 per table for photos.

A copy lands in the same bucket, or across a few of the nearest boundaries, in at least one table. Queries therefore
probe those adjacent buckets too (multi-probe LSH), at every width that the original may have been given.

A point is a row from `compute_points`. Widths are in the units of distances between points, and a table's width at a
level is 2 ** (level + phase). The digests are stored in models, so changing how a bucket is computed changes the model
format.
"""

import functools
import hashlib

import numpy as np

from striate.data.fingerprint import COEFFICIENT_COUNT, LUMA_COEFFICIENT_COUNT, LUMA_FREQUENCIES, mirror_coefficients

TABLE_COUNT = 16
PROJECTION_COUNT = 56
DIGEST_SIZE = 32
# JPEG quantizes chroma coarsely, so at full weight it would be most of the distance between an image and its copy.
CHROMA_WEIGHT = 0.3
# An image's detail is the norm of its luma above this frequency. A smooth gradient has contrast, but is easy to guess.
MIN_DETAIL_FREQUENCY = 3
# The maximum width as a multiple of the image's detail. It sets the entropy of a bucket.
MAX_WIDTH_PER_DETAIL = 1.8
# The maximum width as a multiple of the distance to the nearest distinct image. At that distance more than a quarter of
# the projections change, which is far more than a query probes.
MAX_WIDTH_PER_ISOLATION = 2.9
# Narrower buckets would not hold any copy, so an image that needs them gets none.
MIN_WIDTH = 0.25

# A query probes every combination of crossing this many of its nearest boundaries, at each level from the widest down.
# Few images have look-alikes close enough for the last levels, and those with even closer ones get no bucket.
PROBED_BOUNDARY_COUNTS = (4, 3, 2, 2, 1)
# Below this detail, in gray levels, re-encoding moves an image across more boundaries. Wider buckets would be easier to
# guess, so a query probes more of them instead.
MAX_FAINT_DETAIL = 7
FAINT_PROBED_BOUNDARY_COUNTS = (7, 5, 3, 2, 1)
# Re-encoding may change the sign of an orientation score below this fraction of the detail.
AMBIGUOUS_ORIENTATION_FRACTION = 0.1

# Offsetting each table's widths by a fraction of an octave makes recall independent of where an image's limit falls.
_TABLE_PHASES = np.arange(TABLE_COUNT) / TABLE_COUNT
# The lowest horizontal frequency, which is positive if the left half of the image is the brighter one.
_ORIENTATION_COEFFICIENT = 1


def compute_points(coefficients: np.ndarray) -> np.ndarray:
    """Return DCT coefficients of shape (images, COEFFICIENT_COUNT) as float32, with `CHROMA_WEIGHT` applied."""
    points = coefficients.astype(np.float32)
    points[:, LUMA_COEFFICIENT_COUNT:] *= CHROMA_WEIGHT
    return points


def canonicalize_orientation(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the points in the orientation that an image shares with its mirror image, and which were flipped."""
    is_flipped = points[:, _ORIENTATION_COEFFICIENT] < 0
    return np.where(is_flipped[:, None], mirror_coefficients(points), points), is_flipped


def is_orientation_ambiguous(points: np.ndarray) -> np.ndarray:
    """Return whether `canonicalize_orientation` may have given the original of each point the opposite orientation."""
    return np.abs(points[:, _ORIENTATION_COEFFICIENT]) < AMBIGUOUS_ORIENTATION_FRACTION * _compute_detail(points)


def compute_bucket_digests(points: np.ndarray, isolation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Hash the bucket of each point in each table, at the greatest width that its detail and isolation allow.

    Args:
        points: Shape (images, COEFFICIENT_COUNT).
        isolation: Each point's distance to the nearest image that is not its duplicate; may be infinite.

    Returns:
        The point index of each bucket, and the digests as uint8 of shape (buckets, DIGEST_SIZE).
    """
    detail_limits = MAX_WIDTH_PER_DETAIL * _compute_detail(points)
    max_widths = np.minimum(detail_limits, MAX_WIDTH_PER_ISOLATION * isolation)
    levels = _compute_levels(max_widths)
    is_probed = levels > _compute_levels(detail_limits) - len(PROBED_BOUNDARY_COUNTS)
    is_stored = is_probed & (max_widths >= MIN_WIDTH)[:, None]
    point_indices, tables = np.nonzero(is_stored)
    buckets, _ = _quantize(_project(points)[is_stored], tables, levels[is_stored])
    return point_indices, hash_rows(buckets)


def compute_probe_digests(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Hash the buckets that the original of each point may have been stored under.

    Args:
        points: Shape (images, COEFFICIENT_COUNT). Each takes about 100 kB of working memory, or 500 kB if faint.

    Returns:
        The point index of each probe, and the digests as uint8 of shape (probes, DIGEST_SIZE).
    """
    projections = _project(points)
    # A blurred copy has less detail than its original, and so misses the original's level, but only in a few tables.
    detail = _compute_detail(points)
    highest_levels = _compute_levels(MAX_WIDTH_PER_DETAIL * detail)
    lowest_levels = _compute_levels(np.array([MIN_WIDTH]))
    is_faint = detail[:, None] < MAX_FAINT_DETAIL
    index_chunks = []
    digest_chunks = []
    for is_selected, boundary_counts in ((~is_faint, PROBED_BOUNDARY_COUNTS), (is_faint, FAINT_PROBED_BOUNDARY_COUNTS)):
        for depth, boundary_count in enumerate(boundary_counts):
            levels = highest_levels - depth
            is_probed = is_selected & (levels >= lowest_levels)
            point_indices, tables = np.nonzero(is_probed)
            buckets, offsets = _quantize(projections[is_probed], tables, levels[is_probed])
            index_chunks.append(np.tile(point_indices, 2**boundary_count))
            digest_chunks.append(hash_rows(_cross_boundaries(buckets, offsets, boundary_count)))
    return np.concatenate(index_chunks), np.concatenate(digest_chunks)


def hash_rows(rows: np.ndarray) -> np.ndarray:
    """Return the BLAKE2s digest of the bytes of each row of a 2-D array, as uint8 of shape (rows, DIGEST_SIZE)."""
    messages = np.ascontiguousarray(rows).view(f"V{rows.shape[1] * rows.itemsize}").ravel().tolist()
    digests = b"".join([hashlib.blake2s(message).digest() for message in messages])
    return np.frombuffer(digests, np.uint8).reshape(-1, DIGEST_SIZE)


def _compute_detail(points: np.ndarray) -> np.ndarray:
    frequencies = np.hypot(*np.divmod(np.arange(LUMA_COEFFICIENT_COUNT), LUMA_FREQUENCIES))
    return np.linalg.norm(points[:, np.flatnonzero(frequencies > MIN_DETAIL_FREQUENCY)], axis=1)


def _compute_levels(max_widths: np.ndarray) -> np.ndarray:
    """Return, with shape (images, tables), the highest level whose width is within each image's maximum."""
    return np.floor(np.log2(np.maximum(max_widths, MIN_WIDTH))[:, None] - _TABLE_PHASES).astype(int)


def _project(points: np.ndarray) -> np.ndarray:
    """Return shape (images, tables, projections). The RMS of a vector's projections estimates its length."""
    directions, _ = _create_tables()
    return (points @ directions).reshape(-1, TABLE_COUNT, PROJECTION_COUNT)


def _quantize(projections: np.ndarray, tables: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Quantize projections of shape (buckets, projections), each row in its own table and level.

    Returns:
        The buckets, as int8 rows that fit one BLAKE2s block, and each projection's offset from the center of its cell,
        in [-0.5, 0.5). A bucket ends with its table and level, so that the level, which depends on the image, is hashed
        rather than stored.
    """
    _, shifts = _create_tables()
    widths = np.exp2(levels + _TABLE_PHASES[tables]).astype(np.float32)
    positions = projections / widths[:, None] + shifts[tables]
    cells = np.floor(positions)
    buckets = np.empty((len(cells), PROJECTION_COUNT + 2), np.int8)
    buckets[:, :-2] = cells.astype(np.int32)  # Wraps modulo 256.
    buckets[:, -2] = tables
    buckets[:, -1] = levels
    return buckets, positions - cells - 0.5


def _cross_boundaries(buckets: np.ndarray, offsets: np.ndarray, boundary_count: int) -> np.ndarray:
    """Return 2**boundary_count concatenated copies of `buckets`, each across a subset of the nearest boundaries."""
    rows = np.arange(len(buckets))
    magnitudes = np.abs(offsets)
    probes = buckets[None]
    for _ in range(boundary_count):
        columns = magnitudes.argmax(axis=1)
        magnitudes[rows, columns] = 0
        crossed_probes = probes.copy()
        crossed_probes[:, rows, columns] += np.sign(offsets[rows, columns]).astype(np.int8)
        probes = np.concatenate([probes, crossed_probes])
    return probes.reshape(-1, buckets.shape[1])


@functools.cache
def _create_tables() -> tuple[np.ndarray, np.ndarray]:
    """Return the directions and the grid shifts. They come from SHAKE, because NumPy's random streams may change."""
    total_count = TABLE_COUNT * PROJECTION_COUNT
    stream = hashlib.shake_128(b"striate training fingerprints").digest((COEFFICIENT_COUNT + 1) * total_count)
    values = np.frombuffer(stream, np.uint8).reshape(-1, total_count)
    directions = np.where(values[:-1] < 128, -1, 1).astype(np.float32)
    shifts = ((values[-1] + 0.5) / 256).astype(np.float32)
    return directions, shifts.reshape(TABLE_COUNT, PROJECTION_COUNT)
