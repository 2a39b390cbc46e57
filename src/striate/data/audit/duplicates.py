"""Distinguishing duplicates of one image from distinct images that look alike.

Distance alone cannot: two frames of a fixed camera are closer than a photo and its thumbnail. Close images are
therefore duplicates only if every other image is much farther away, and something explains their difference: another
size, another encoding or a mirror flip. Distances are RMS differences in gray levels.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

from striate.data.audit.components import Edge, find_connected_components, link_equal_keys
from striate.data.audit.neighbors import Neighbors, find_nearest_neighbors
from striate.data.dataset import Sample
from striate.data.fingerprint import compute_contrast, mirror_coefficients
from striate.data.thumbnail import blur
from striate.structures.annotations import ObjectAnnotations

# More images than this, all close but not identical, are frames of one scene rather than copies of one photo.
MAX_CLUSTER_SIZE = 24
# How many times farther than an image's duplicates the nearest other image must be.
MIN_GAP_RATIO = 3.0
# Distances below this are rounding noise.
DISTANCE_TOLERANCE = 0.1
# Resizing or re-encoding moves an image by at most this fraction of its contrast, plus the quantization distance.
RESAMPLING_CONTRAST_FRACTION = 0.08
QUANTIZATION_DISTANCE = 1
# Caps that radius for nearly uniform images, which would otherwise all be duplicates of each other.
MAX_RADIUS_CONTRAST_FRACTION = 0.35
# A cluster is isolated if every other image is at least this far away, relative to its contrast and absolutely.
ISOLATION_CONTRAST_FRACTION = 0.5
MIN_ISOLATION_DISTANCE = 4
# If this fraction of a class has its mirror image in another class, orientation is what separates the two classes.
MIRROR_CLASS_FRACTION = 0.1
# Two thumbnails differ locally, as by a defect, if the peak of their blurred difference is this many times its RMS, and
# more gray levels than re-encoding or resizing causes.
DIFFERENCE_SIGMA = 0.8
MIN_LOCAL_PEAK_RATIO = 5.0
MAX_REENCODING_PEAK = 15
MAX_RESIZING_PEAK = 40

_ROBOFLOW_NAME_PATTERN = re.compile(r"([^/]+)\.rf\.[0-9a-zA-Z]{16,}\.\w+$")


def find_duplicates(
    samples: Sequence[Sample], fingerprints: np.ndarray, get_thumbnail: Callable[[int], np.ndarray]
) -> np.ndarray:
    """Find exact, resized, re-encoded and mirrored duplicates, and Roboflow's augmented copies.

    Args:
        samples: Their labels distinguish duplicates from classes that mirror each other or differ by a defect.
        fingerprints: Of `FINGERPRINT_DTYPE`, parallel to `samples`.
        get_thumbnail: Returns the thumbnail at an index, which is black if the image has none.

    Returns:
        For each image, the lowest index among it and its duplicates.
    """
    labels = [sample.image_level_labels for sample in samples]
    _, unique_indices, inverse = np.unique(fingerprints["pixel_hash"], return_index=True, return_inverse=True)
    first_indices = unique_indices[inverse]
    repeat_indices = np.flatnonzero(first_indices != np.arange(len(fingerprints)))
    edges = list(zip(repeat_indices.tolist(), first_indices[repeat_indices].tolist(), strict=True))

    unique_fingerprints = fingerprints[unique_indices]
    coefficients = unique_fingerprints["coefficients"].astype(np.float32)
    radii = compute_duplicate_radii(compute_contrast(coefficients))
    neighbors = find_nearest_neighbors(coefficients, radii, MAX_CLUSTER_SIZE)
    unique_labels = [labels[index] for index in unique_indices.tolist()]
    near_edges = _link_near_duplicates(unique_fingerprints, unique_labels, neighbors)
    for edge in near_edges:
        first, second = unique_indices[list(edge)].tolist()
        is_resized = (fingerprints["size"][first] != fingerprints["size"][second]).any()
        has_same_target = get_target_key(samples[first]) == get_target_key(samples[second])
        if has_same_target or not _differ_locally(get_thumbnail(first), get_thumbnail(second), is_resized):
            edges.append((first, second))

    # Classes may use the same file names, so a stem identifies a source image only together with the labels.
    stems = (parse_roboflow_stem(sample.name) for sample in samples)
    edges += link_equal_keys((stem, label) if stem else None for stem, label in zip(stems, labels, strict=True))
    return find_connected_components(len(fingerprints), edges)


def get_target_key(sample: Sample) -> tuple[tuple[str, ...], bool]:
    """Return the part of a target that copies share: the image-level labels, and whether there are any objects."""
    annotation = sample.annotation
    return sample.image_level_labels, isinstance(annotation, ObjectAnnotations) and bool(annotation.instances)


def parse_roboflow_stem(name: str) -> str | None:
    """Return the source image's stem from a Roboflow path, `<stem>.rf.<hash>.<extension>`, or None for other paths."""
    match = _ROBOFLOW_NAME_PATTERN.search(name)
    return match[1] if match else None


def compute_duplicate_radii(contrast: np.ndarray) -> np.ndarray:
    """Return the maximum distance between an image of each contrast and its duplicates."""
    radii = RESAMPLING_CONTRAST_FRACTION * contrast + QUANTIZATION_DISTANCE
    return np.minimum(radii, MAX_RADIUS_CONTRAST_FRACTION * contrast)


def compute_isolation_radii(contrast: np.ndarray) -> np.ndarray:
    """Return the distance within which an isolated image of each contrast has no neighbor but its duplicates."""
    return np.maximum(ISOLATION_CONTRAST_FRACTION * contrast, MIN_ISOLATION_DISTANCE)


def measure_isolation(fingerprints: np.ndarray, labels: Sequence[Hashable]) -> np.ndarray:
    """Return each image's distance to the nearest image that is neither its duplicate nor its mirror image.

    Args:
        fingerprints: Of images whose pixel hashes all differ.
        labels: Each image's image-level labels.

    Returns:
        Shape (images,). A distance beyond the isolation radius may be given as infinity.
    """
    coefficients = fingerprints["coefficients"].astype(np.float32)
    contrast = compute_contrast(coefficients)
    neighbors = find_nearest_neighbors(coefficients, compute_isolation_radii(contrast), MAX_CLUSTER_SIZE)
    duplicate_ids = find_connected_components(len(labels), _link_near_duplicates(fingerprints, labels, neighbors))
    is_same_image = duplicate_ids[neighbors.indices] == duplicate_ids[neighbors.rows, None]
    rows, columns = np.nonzero(neighbors.distances <= compute_duplicate_radii(contrast[neighbors.rows, None]))
    is_same_image[rows, columns] |= _is_mirrored(
        coefficients[neighbors.rows[rows]],
        coefficients[neighbors.indices[rows, columns]],
        neighbors.distances[rows, columns],
    )
    is_same_image[:, -1] = False  # The last neighbor's distance is a lower bound for the images beyond it.
    isolation = np.full(len(labels), np.inf)
    isolation[neighbors.rows] = np.where(is_same_image, np.inf, neighbors.distances).min(axis=1)
    return isolation


def _differ_locally(first: np.ndarray, second: np.ndarray, is_resized: bool) -> bool:
    """Return whether two thumbnails, mirrored if that matches better, differ in a few spots rather than throughout."""
    differences = np.abs(blur(np.stack([first, first[:, ::-1]]).astype(np.float32) - second, DIFFERENCE_SIGMA))
    rms_differences = np.sqrt((differences**2).mean(axis=(1, 2)))
    peak = differences[rms_differences.argmin()].max()
    max_copy_peak = MAX_RESIZING_PEAK if is_resized else MAX_REENCODING_PEAK
    return bool(peak > max(max_copy_peak, MIN_LOCAL_PEAK_RATIO * rms_differences.min()))


def _is_mirrored(first: np.ndarray, second: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """Return whether two coefficient arrays are much farther apart than their mirror-invariant `distance`."""
    return np.linalg.norm(first - second, axis=-1) > MIN_GAP_RATIO * np.maximum(distance, DISTANCE_TOLERANCE)


def _link_near_duplicates(fingerprints: np.ndarray, labels: Sequence[Hashable], neighbors: Neighbors) -> Iterator[Edge]:
    """Yield an edge for each pair of near-duplicates.

    Args:
        fingerprints: Of images whose pixel hashes all differ.
        labels: Each image's image-level labels.
        neighbors: `MAX_CLUSTER_SIZE` neighbors each, searched with at least the duplicate radii.
    """
    coefficients = fingerprints["coefficients"].astype(np.float32)
    class_sizes = Counter(labels)
    cross_class_mirrors: dict[frozenset[Hashable], set[Edge]] = defaultdict(set)
    for index, cluster, distances, is_isolated in _iterate_clusters(neighbors, compute_contrast(coefficients)):
        label = labels[index]
        # Look-alikes that resemble nothing else, and are a minority of one class, are repeated shots of one subject.
        is_repeated_shot = (
            is_isolated
            and all(labels[neighbor] == label for neighbor in cluster)
            and 2 * (len(cluster) + 1) <= class_sizes[label]
        )
        mirror_flags = _is_mirrored(coefficients[index], coefficients[cluster], distances)
        for neighbor, is_mirror in zip(cluster, mirror_flags, strict=True):
            if is_mirror and labels[neighbor] != label:
                if is_isolated:
                    edge = (min(index, neighbor), max(index, neighbor))
                    cross_class_mirrors[frozenset((label, labels[neighbor]))].add(edge)
            elif is_repeated_shot or _is_difference_explained(fingerprints[index], fingerprints[neighbor], is_mirror):
                yield index, neighbor
    for label_pair, edges in cross_class_mirrors.items():
        if len(edges) < MIRROR_CLASS_FRACTION * min(class_sizes[label] for label in label_pair):
            yield from edges


def _iterate_clusters(neighbors: Neighbors, contrast: np.ndarray) -> Iterator[tuple[int, list[int], np.ndarray, bool]]:
    """Yield each image, its neighbors before the last distance gap, their distances, and whether they are isolated."""
    radii = compute_duplicate_radii(contrast[neighbors.rows])
    isolation_radii = compute_isolation_radii(contrast[neighbors.rows])
    distances = neighbors.distances[:, :-1]
    next_distances = neighbors.distances[:, 1:]
    precedes_gap = (distances <= radii[:, None]) & (
        next_distances >= MIN_GAP_RATIO * np.maximum(distances, DISTANCE_TOLERANCE)
    )
    for row in np.flatnonzero(precedes_gap.any(axis=1)):
        size = np.flatnonzero(precedes_gap[row])[-1] + 1
        is_isolated = bool(neighbors.distances[row, size] >= isolation_radii[row])
        yield int(neighbors.rows[row]), neighbors.indices[row, :size].tolist(), distances[row, :size], is_isolated


def _is_difference_explained(first: np.void, second: np.void, is_mirror: bool) -> bool:
    """Return whether resizing, re-encoding or mirroring accounts for the difference between two fingerprints."""
    if first["encoding_hash"] != second["encoding_hash"] or (first["size"] != second["size"]).any():
        return True
    if not is_mirror:
        return False
    if first["encoding_hash"]:
        return True
    # In a lossless format, a mirrored copy is exact.
    difference = mirror_coefficients(first["coefficients"]).astype(np.float32) - second["coefficients"]
    return bool(np.linalg.norm(difference) < DISTANCE_TOLERANCE)
