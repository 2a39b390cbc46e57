"""Generated feature vectors."""

import numpy as np


def make_blobs(count, class_count=3, std=1.0, seed=0):
    """Return float32 (count, 12) features from one Gaussian per class, and their one-hot targets."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % class_count
    features = rng.normal(0, 1, (class_count, 12))[labels] + rng.normal(0, std, (count, 12))
    return features.astype(np.float32), np.eye(class_count, dtype=np.float32)[labels]
