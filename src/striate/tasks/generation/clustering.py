"""Pseudo-classes for unlabeled images. A GAN that is conditioned on clusters cannot drop one (Liu et al.)."""

import numpy as np
from threadpoolctl import threadpool_limits

from striate.concurrency import limit_blas_threads
from striate.features.image_cache import DecodedImageCache

MAX_CLUSTERS = 32
IMAGES_PER_CLUSTER = 250
MAX_FITTED_IMAGES = 8000
MAX_KMEANS_ITERATIONS = 20
# Images are compared after average pooling to at least this many cells per side.
MIN_POOLED_SIZE = 14
IMAGES_PER_CHUNK = 4096


def cluster_images(images: DecodedImageCache, image_count: int) -> np.ndarray:
    """Return a cluster index for each of the first `image_count` images, by k-means. No cluster is empty."""
    cluster_count = min(MAX_CLUSTERS, image_count // IMAGES_PER_CLUSTER)
    if cluster_count < 2:
        return np.zeros(image_count, int)
    from sklearn.cluster import KMeans

    fitted_indices = np.sort(np.random.default_rng(0).permutation(image_count)[:MAX_FITTED_IMAGES])
    chunks = np.array_split(np.arange(image_count), image_count // IMAGES_PER_CHUNK + 1)
    # One thread fixes the order of summation, so that a resumed run finds the same clusters.
    with limit_blas_threads(), threadpool_limits(1, "openmp"):
        kmeans = KMeans(cluster_count, max_iter=MAX_KMEANS_ITERATIONS, random_state=0)
        kmeans.fit(_pool_pixels(images[fitted_indices]))
        assignments = np.concatenate([kmeans.predict(_pool_pixels(images[chunk])) for chunk in chunks])
    return np.unique_inverse(assignments).inverse_indices


def _pool_pixels(pixels: np.ndarray) -> np.ndarray:
    image_count, size = pixels.shape[:2]
    cell_size = size // MIN_POOLED_SIZE
    cell_count = size // cell_size
    cropped = pixels[:, : cell_count * cell_size, : cell_count * cell_size]
    cells = cropped.reshape(image_count, cell_count, cell_size, cell_count, cell_size, 3)
    return cells.mean(axis=(2, 4), dtype=np.float32).reshape(image_count, -1)
