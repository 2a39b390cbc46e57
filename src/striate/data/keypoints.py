"""Keypoints of thumbnails, with descriptors that are invariant to rotation, scale, mirroring and contrast.

Keypoints are the blobs and saddles of a Gaussian scale space. Positions are complex numbers x + iy, from the center
of the image, in square pixels of which the image has THUMBNAIL_SIZE**2. A descriptor holds the low angular harmonics
of rings around the keypoint.

Shapes: N images, L levels of the scale space, S = THUMBNAIL_SIZE, K keypoints.
"""

import functools

import numpy as np

from striate.data.thumbnail import THUMBNAIL_SIZE, blur, create_blur_matrix, find_content_masks, sample_bilinear

KEYPOINT_COUNT = 48
LEVEL_RATIO = 2 ** (1 / 3)
LEVEL_SIGMAS = (1.2 * LEVEL_RATIO ** np.arange(6)).astype(np.float32)
# In units of the keypoint's sigma, as is the margin that it keeps from the border.
RING_RADII = np.array([1.2, 2.4, 3.6, 5.0], np.float32)
BORDER_MARGIN = 2.2
ANGLE_COUNT = 12
HARMONIC_COUNT = 4
DESCRIPTOR_SIZE = len(RING_RADII) * (2 * HARMONIC_COUNT - 1)
MAX_ASPECT_RATIO = 4
INPAINTING_SIGMA = 4.0
# Weaker responses are rounding noise.
MIN_RESPONSE = 1e-3

# A row of zeros is an unused slot.
KEYPOINT_DTYPE = np.dtype(
    [
        ("position", "<c8"),
        ("axis", "<c8"),  # Its modulus is the keypoint's sigma, and its argument the orientation.
        ("is_mirrored", "?"),  # Whether the descriptor was mirrored into its canonical form.
        ("descriptor", "i1", DESCRIPTOR_SIZE),
    ]
)


def compute_stretches(sizes: np.ndarray) -> np.ndarray:
    """Return the width of a thumbnail's pixel in square pixels, for (N, 2) widths and heights. Its area is 1."""
    aspect_ratios = (sizes[:, 0] / sizes[:, 1]).clip(1 / MAX_ASPECT_RATIO, MAX_ASPECT_RATIO)
    return np.sqrt(aspect_ratios).astype(np.float32)


def detect_keypoints(thumbnails: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Find and describe the strongest keypoints of each image.

    Args:
        thumbnails: uint8 (N, S, S).
        sizes: (N, 2), the width and height of each image.

    Returns:
        (N, KEYPOINT_COUNT) of `KEYPOINT_DTYPE`.
    """
    stretches = compute_stretches(sizes)
    content_masks = find_content_masks(thumbnails)
    scale_space = _build_scale_space(_inpaint_padding(thumbnails, content_masks), stretches)
    responses = _compute_responses(scale_space)
    peak_indices, ranks = _select_peaks(responses, content_masks)
    image_indices, levels, rows, columns = np.unravel_index(peak_indices, responses.shape)

    x = columns.astype(np.float32) + _interpolate_peaks(responses, peak_indices, 1)
    y = rows.astype(np.float32) + _interpolate_peaks(responses, peak_indices, THUMBNAIL_SIZE)
    is_inner_level = (levels > 0) & (levels < len(LEVEL_SIGMAS) - 1)
    level_offsets = _interpolate_peaks(responses, peak_indices, THUMBNAIL_SIZE**2) * is_inner_level
    sigmas = LEVEL_SIGMAS[levels] * LEVEL_RATIO**level_offsets
    stretch = stretches[image_indices]
    ring_offsets, _ = _create_ring_tables()
    ring_x = x.reshape(-1, 1) + np.outer(sigmas / stretch, ring_offsets.real)
    ring_y = y.reshape(-1, 1) + np.outer(sigmas * stretch, ring_offsets.imag)
    plane_indices = peak_indices.reshape(-1, 1) // THUMBNAIL_SIZE**2
    ring_values = sample_bilinear(scale_space, plane_indices, ring_x, ring_y)
    descriptors, directions, is_mirrored = _describe_rings(ring_values)

    center = (THUMBNAIL_SIZE - 1) / 2
    keypoints = np.zeros((len(thumbnails), KEYPOINT_COUNT), KEYPOINT_DTYPE)
    keypoints["position"][image_indices, ranks] = (x - center) * stretch + 1j * (y - center) / stretch
    keypoints["axis"][image_indices, ranks] = sigmas * directions
    keypoints["is_mirrored"][image_indices, ranks] = is_mirrored
    keypoints["descriptor"][image_indices, ranks] = descriptors
    return keypoints


def _inpaint_padding(thumbnails: np.ndarray, content_masks: np.ndarray) -> np.ndarray:
    """Return float32 thumbnails whose padding continues the content, so that its edge gives no keypoints."""
    planes = thumbnails.astype(np.float32)
    indices = np.flatnonzero(~content_masks.all(axis=(1, 2)))
    if len(indices):
        is_content = content_masks[indices]
        padded_planes = planes[indices]
        weights = is_content + np.float32(1e-4)
        averages = blur(padded_planes * weights, INPAINTING_SIGMA) / blur(weights, INPAINTING_SIGMA)
        planes[indices] = np.where(is_content, padded_planes, averages)
    return planes


def _build_scale_space(planes: np.ndarray, stretches: np.ndarray) -> np.ndarray:
    """Return (N, L, S, S): each plane under blurs that are circular in the image's own aspect ratio."""
    scale_space = np.empty((len(planes), len(LEVEL_SIGMAS), THUMBNAIL_SIZE, THUMBNAIL_SIZE), np.float32)
    for plane, stretch, levels in zip(planes, stretches.tolist(), scale_space, strict=True):
        vertical, horizontal = _create_level_matrices(round(stretch * 20) / 20)
        np.matmul(vertical @ plane, horizontal, out=levels)
    return scale_space


@functools.cache
def _create_level_matrices(stretch: float) -> tuple[np.ndarray, np.ndarray]:
    vertical = np.stack([create_blur_matrix(sigma * stretch) for sigma in LEVEL_SIGMAS.tolist()])
    horizontal = np.stack([create_blur_matrix(sigma / stretch).T for sigma in LEVEL_SIGMAS.tolist()])
    return vertical, np.ascontiguousarray(horizontal)


def _compute_responses(scale_space: np.ndarray) -> np.ndarray:
    """Return the scale-normalized magnitude of the Hessian's determinant. It is meaningless on each plane's border."""
    values = scale_space.ravel()
    reach = THUMBNAIL_SIZE + 1

    # Slices of the flat array are contiguous, and so several times faster than slices of the planes.
    def shift(offset: int) -> np.ndarray:
        return values[reach + offset : len(values) - reach + offset]

    doubled = 2 * shift(0)
    xx = shift(1) + shift(-1) - doubled
    yy = shift(THUMBNAIL_SIZE) + shift(-THUMBNAIL_SIZE) - doubled
    xy = (shift(reach) + shift(-reach) - shift(reach - 2) - shift(2 - reach)) / 4
    responses = np.zeros_like(scale_space)
    np.abs(xx * yy - xy * xy, out=responses.ravel()[reach:-reach])
    responses *= LEVEL_SIGMAS.reshape(-1, 1, 1) ** 4
    return responses


def _select_peaks(responses: np.ndarray, content_masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat indices of each image's strongest local maxima, and their ranks within the image."""
    maxima = responses.ravel().copy()
    for step in (1, THUMBNAIL_SIZE):
        before = maxima[: -2 * step]
        inner = maxima[step:-step]
        after = maxima[2 * step :]
        neighbor_maxima = np.maximum(before, after)
        np.maximum(inner, neighbor_maxima, out=inner)
    is_peak = responses == maxima.reshape(responses.shape)
    is_peak &= _create_interior_mask()
    is_peak &= content_masks[:, None]
    is_peak[:, 1:] &= responses[:, 1:] >= responses[:, :-1]
    is_peak[:, :-1] &= responses[:, :-1] >= responses[:, 1:]
    peak_indices = np.flatnonzero(is_peak & (responses > MIN_RESPONSE))
    image_indices = peak_indices // responses[0].size
    order = np.lexsort((-responses.take(peak_indices), image_indices))
    peak_indices = peak_indices[order]
    ranks = np.arange(len(peak_indices)) - np.searchsorted(image_indices, image_indices)
    return peak_indices[ranks < KEYPOINT_COUNT], ranks[ranks < KEYPOINT_COUNT]


@functools.cache
def _create_interior_mask() -> np.ndarray:
    positions = np.arange(THUMBNAIL_SIZE)
    border_distances = np.minimum(positions, positions[::-1])
    margins = BORDER_MARGIN * LEVEL_SIGMAS.reshape(-1, 1, 1)
    return np.minimum.outer(border_distances, border_distances) >= margins


def _interpolate_peaks(responses: np.ndarray, peak_indices: np.ndarray, step: int) -> np.ndarray:
    """Return the offset, in steps, of the vertex of the parabola through each peak and its neighbors `step` away."""
    before, peak, after = (responses.take(peak_indices + offset, mode="clip") for offset in (-step, 0, step))
    return (0.5 * (after - before) / np.maximum(2 * peak - before - after, 1e-9)).clip(-0.5, 0.5)


@functools.cache
def _create_ring_tables() -> tuple[np.ndarray, np.ndarray]:
    """Return the complex offsets of the ring samples, and the (angles, harmonics) Fourier basis."""
    angles = 2 * np.pi * np.arange(ANGLE_COUNT) / ANGLE_COUNT
    offsets = np.outer(RING_RADII, np.exp(1j * angles)).ravel()
    basis = np.exp(1j * np.outer(angles, np.arange(HARMONIC_COUNT)))
    return offsets.astype(np.complex64), basis.astype(np.complex64)


def _describe_rings(ring_values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Map (K, rings * angles) samples to int8 descriptors, unit complex directions, and which were mirrored."""
    _, basis = _create_ring_tables()
    centered = ring_values - ring_values.mean(axis=1, keepdims=True)
    harmonics = (centered.reshape(-1, ANGLE_COUNT) @ basis).reshape(-1, len(RING_RADII), HARMONIC_COUNT)
    # The orientation points to the intensity centroid.
    first_harmonics = harmonics[:, :, 1]
    orientations = np.angle(first_harmonics.sum(axis=1))
    directions = np.exp(1j * orientations)
    harmonics *= directions.conj().reshape(-1, 1, 1) ** np.arange(HARMONIC_COUNT)
    # Mirroring about that direction negates the imaginary parts, so the sign of one sum of them fixes a handedness.
    second_harmonics = harmonics[:, :, 2]
    is_mirrored = second_harmonics.imag.sum(axis=1) < 0
    harmonics[is_mirrored] = harmonics[is_mirrored].conj()
    sine_terms = harmonics.imag[:, :, 1:]
    descriptors = np.concatenate([harmonics.real, sine_terms], axis=2).reshape(-1, DESCRIPTOR_SIZE)
    descriptors *= 127 / np.maximum(np.abs(descriptors).max(axis=1, keepdims=True), 1e-6)
    return descriptors.round().astype(np.int8), directions, is_mirrored
