"""Feature standardization, shared by the estimators."""

import numpy as np

# In standard deviations. A channel that was never active in training must not decide a prediction alone.
MAX_STANDARD_SCORE = 10.0
MAX_STATISTICS_ROWS = 20_000


def fit_standardization(features: np.ndarray, indices: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the (D,) `mean` and `scale` for which `(features - mean) * scale` has mean 0 and variance 1.

    The scale of a nearly constant feature is capped, so that rounding noise is not amplified. If `indices` is given,
    the statistics are those of its rows.
    """
    indices = np.arange(len(features)) if indices is None else indices
    sample = features[indices[:: len(indices) // MAX_STATISTICS_ROWS + 1]]
    mean = sample.mean(axis=0)
    std = sample.std(axis=0)
    min_std = 1e-3 * (np.abs(mean) + np.median(std)) + 1e-6
    return mean, (1 / np.maximum(std, min_std)).astype(np.float32)
