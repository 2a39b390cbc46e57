"""Verifying candidates: refine the transform between two thumbnails, and compare the detail in their overlap.

The result is a mismatch: one minus the correlation of the detail, divided by the amount of texture that correlates.
Two bottles or two digits can be aligned to correlate well, but only along a few edges, so their mismatch is high. Noisy
copies of a textured scene correlate less, over much more texture.

Shapes: P pairs, S = THUMBNAIL_SIZE, G grid points. A leading axis of 2 holds the two sides of each pair.
"""

import functools

import numpy as np

from striate.concurrency import map_in_threads
from striate.data.audit.related.retrieval import normalize_rows
from striate.data.thumbnail import THUMBNAIL_SIZE, blur, find_content_masks, sample_bilinear

PAIRS_PER_CHUNK = 16
CENTER = (THUMBNAIL_SIZE - 1) / 2
# Alignment uses the band between these blurs, at every second pixel.
ALIGNMENT_SIGMAS = (1.0, 3.0)
ALIGNMENT_STEP = 2
ITERATION_COUNT = 4
HESSIAN_DAMPING = 0.01
MIN_ALIGNED_CORRELATION = 0.7
# The comparison uses a finer band, which look-alikes do not share.
DETAIL_SIGMAS = (0.7, 1.8)
MIN_DETAIL_CORRELATION = 0.55
# Detail is divided by its local contrast plus a floor in gray levels, so that a few strong edges do not decide alone.
CONTRAST_SIGMA = 3.0
CONTRAST_FLOOR = 1.0
TEXTURE_CELL_SIZE = 8
# The texture of a single stroke or outline, which is no evidence. A photo has about 1.
BASELINE_TEXTURE = 0.08
# Noise hardly changes the coarser band, but a different shape does, so an error there counts this many times. That
# falls to 0 over this range of texture, because a rich scene is still recognizable when an object moves in it.
SHAPE_MISMATCH_FACTOR = 10.0
RICH_TEXTURE_RANGE = (0.5, 0.9)

LINK_DTYPE = np.dtype(
    [
        ("pair", np.intp, 2),  # Image indices.
        ("mismatch", np.float32),  # Infinite if the images do not match at all.
        ("correlation", np.float32),  # Of the coarser band that alignment uses.
        ("overlap", np.float32),  # The fraction of the second image's content that the first one shows.
    ]
)


def verify_candidates(thumbnails: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Return a row of `LINK_DTYPE` for each row of `CANDIDATE_DTYPE`, whose indices refer to `thumbnails`."""
    chunks = np.array_split(candidates, len(candidates) // PAIRS_PER_CHUNK + 1)
    return np.concatenate(list(map_in_threads(functools.partial(_verify_chunk, thumbnails), chunks)))


def _verify_chunk(thumbnails: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    links = np.zeros(len(candidates), LINK_DTYPE)
    links["pair"] = candidates["pair"]
    links["mismatch"] = np.inf
    if not len(candidates):
        return links
    sides = thumbnails[candidates["pair"].T]
    masks = np.stack([find_content_masks(side) for side in sides])
    planes = sides.astype(np.float32, order="C")
    transforms, correlations = _refine_transforms(planes, masks, candidates["transform"])
    links["correlation"] = correlations
    indices = np.flatnonzero(correlations >= MIN_ALIGNED_CORRELATION)
    if len(indices):
        values, is_shared = _warp(planes[1, indices], masks[1, indices], transforms[indices], step=1)
        first_masks = masks[0, indices]
        is_shared = is_shared.reshape(first_masks.shape) & first_masks
        aligned_planes = np.stack([planes[0, indices], values.reshape(first_masks.shape)])
        links["mismatch"][indices] = _compute_mismatch(aligned_planes, is_shared)
        linear_parts = transforms[indices, :, :2]
        area_ratios = np.linalg.det(linear_parts)
        shared_areas = is_shared.sum(axis=(1, 2)) * abs(area_ratios)
        links["overlap"][indices] = shared_areas / (masks[1, indices].sum(axis=(1, 2)) + 1)
    return links


@functools.cache
def _create_grid(step: int) -> np.ndarray:
    """Return (3, G) homogeneous coordinates, from the center, of every pixel whose row and column `step` divides."""
    y, x = np.mgrid[:THUMBNAIL_SIZE:step, :THUMBNAIL_SIZE:step].reshape(2, -1) - CENTER
    return np.stack([x, y, np.ones_like(x)]).astype(np.float32)


def _select_alignment_grid(planes: np.ndarray) -> np.ndarray:
    return planes[:, ::ALIGNMENT_STEP, ::ALIGNMENT_STEP].reshape(len(planes), -1)


def _warp(planes: np.ndarray, masks: np.ndarray, transforms: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the (P, G) values of `planes` at the transformed grid, and which of those points fall on content."""
    x, y = transforms.transpose(1, 0, 2) @ _create_grid(step)
    is_inside = (abs(x) <= CENTER + 0.25) & (abs(y) <= CENTER + 0.25)
    x += CENTER
    y += CENTER
    plane_indices = np.arange(len(planes))[:, None]
    if not masks.all():
        nearest_pixels = ((np.rint(y) * THUMBNAIL_SIZE + np.rint(x)) * is_inside).astype(np.intp)
        is_inside &= masks.take(nearest_pixels + plane_indices * THUMBNAIL_SIZE**2)
    return sample_bilinear(planes, plane_indices, x, y), is_inside


def filter_band(planes: np.ndarray, masks: np.ndarray, sigmas: tuple[float, float]) -> np.ndarray:
    """Return the difference of two Gaussian blurs of `planes`, to which only the pixels in `masks` contribute."""
    weights = masks.astype(np.float32)
    masked_planes = planes * weights
    fine, coarse = (blur(masked_planes, sigma) / np.maximum(blur(weights, sigma), 1e-6) for sigma in sigmas)
    return (fine - coarse) * weights


def _refine_transforms(planes: np.ndarray, masks: np.ndarray, transforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Align (2, P, S, S) planes by inverse compositional Lucas-Kanade. Return the transforms and the correlations."""
    first, second = filter_band(planes, masks, ALIGNMENT_SIGMAS)
    template = _select_alignment_grid(first)
    template_mask = _select_alignment_grid(masks[0])
    gradients = [_select_alignment_grid(gradient) for gradient in np.gradient(first, axis=(2, 1))]
    jacobian = np.concatenate([gradient[:, None] * _create_grid(ALIGNMENT_STEP) for gradient in gradients], axis=1)
    for iteration in range(ITERATION_COUNT):
        values, is_shared = _warp(second, masks[1], transforms, ALIGNMENT_STEP)
        is_shared &= template_mask
        if iteration == 0:
            hessian = (jacobian * is_shared[:, None]) @ jacobian.transpose(0, 2, 1)
            inverse_hessian = np.linalg.inv(hessian * (1 + HESSIAN_DAMPING * np.eye(6)) + 1e-3 * np.eye(6))
        values = normalize_rows(values * is_shared)
        shared_template = template * is_shared
        correlations = np.einsum("pg,pg->p", values, normalize_rows(shared_template))
        # Matching the contrast first keeps a change of brightness from being taken for motion.
        errors = values * np.linalg.norm(shared_template, axis=1)[:, None] - shared_template * correlations[:, None]
        updates = np.tile(np.eye(3), (len(transforms), 1, 1))
        updates[:, :2] -= (inverse_hessian @ (jacobian @ errors[:, :, None])).reshape(-1, 2, 3)
        transforms = (transforms @ updates).astype(np.float32)
    return transforms, correlations


def _compute_mismatch(planes: np.ndarray, is_shared: np.ndarray) -> np.ndarray:
    """Return the (P,) mismatch of aligned (2, P, S, S) planes, within the (P, S, S) mask `is_shared`."""
    detail = filter_band(planes, is_shared, DETAIL_SIGMAS)
    energy = detail**2
    mean_energy = energy.sum(axis=(2, 3), keepdims=True) / (is_shared.sum(axis=(1, 2), keepdims=True) + 1)
    # The floor yields in an image that is faint throughout, such as open water.
    floor = np.minimum(CONTRAST_FLOOR**2, mean_energy) + 1e-4
    detail /= np.sqrt(blur(energy, CONTRAST_SIGMA) + floor, dtype=np.float32)
    evidence = _measure_texture(detail[0] + detail[1]) - BASELINE_TEXTURE
    detail_correlations = _correlate_sides(detail)
    shape_correlations = _correlate_sides(filter_band(planes, is_shared, ALIGNMENT_SIGMAS))
    shape_factors = np.interp(evidence, RICH_TEXTURE_RANGE, (SHAPE_MISMATCH_FACTOR, 0))
    errors = np.maximum(1 - detail_correlations, shape_factors * (1 - shape_correlations))
    is_match = (detail_correlations >= MIN_DETAIL_CORRELATION) & (evidence > 0)
    return np.where(is_match, errors / np.maximum(evidence, 1e-6), np.inf)


def _correlate_sides(planes: np.ndarray) -> np.ndarray:
    first, second = normalize_rows(planes.reshape(2, planes.shape[1], -1))
    return np.einsum("pg,pg->p", first, second)


def _measure_texture(planes: np.ndarray) -> np.ndarray:
    """Return twice the mean gradient energy along the weaker direction of each cell. A straight edge has none."""
    x_gradient, y_gradient = np.gradient(planes, axis=(2, 1))
    cell_sums = np.eye(THUMBNAIL_SIZE // TEXTURE_CELL_SIZE, dtype=np.float32).repeat(TEXTURE_CELL_SIZE, axis=1)
    xx, yy, xy = (
        cell_sums @ product @ cell_sums.T for product in (x_gradient**2, y_gradient**2, x_gradient * y_gradient)
    )
    return (xx + yy - np.hypot(xx - yy, 2 * xy)).sum(axis=(1, 2)) / THUMBNAIL_SIZE**2
