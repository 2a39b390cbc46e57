"""95% confidence intervals for metrics whose results are correlated within groups of images.

A metric from 0 to 1 gets the Wilson interval of a proportion with the same variance (Korn and Graubard, 1998). That
variance is estimated from the groups, so Student's t replaces the normal quantile: with 3 groups it is twice as large.
"""

import math

import numpy as np

Z_95 = 1.959964
MIN_VARIANCE = 1e-12
# The 97.5% quantile of Student's t by degrees of freedom. Importing SciPy for it would take longer than `evaluate`.
_T_QUANTILES = {math.inf: Z_95, 10: 2.228, 5: 2.571, 3: 3.182, 2: 4.303, 1.5: 6.017, 1.25: 8.028, 1: 12.706}


def compute_t_quantile(degrees_of_freedom: float) -> float:
    """Return the 97.5% quantile of Student's t, to within 2%. Fewer than 1 degree of freedom count as 1."""
    inverse_degrees = 1 / np.array(list(_T_QUANTILES))
    inverse_quantiles = 1 / np.array(list(_T_QUANTILES.values()))
    return float(1 / np.interp(1 / max(degrees_of_freedom, 1), inverse_degrees, inverse_quantiles))


def compute_effective_count(weights: np.ndarray) -> float:
    """Return the number of equally weighted items whose mean is as precise as the mean under `weights` (Kish)."""
    return float(weights.sum() ** 2 / (weights**2).sum())


def compute_fraction_interval(
    value: float, variance: float, group_count: float, max_effective_size: float = math.inf
) -> tuple[float, float]:
    """Return the 95% interval of a metric from 0 to 1.

    Args:
        value: The metric.
        variance: Its variance, as estimated from the differences between groups.
        group_count: The effective number of groups. At worst, each gives one binary result.
        max_effective_size: The interval is never narrower than that of this many independent binary results.
    """
    # Identical results say nothing about their correlation, so each group then counts once.
    effective_size = group_count
    if variance > MIN_VARIANCE:
        inflated_variance = variance * (compute_t_quantile(group_count - 1) / Z_95) ** 2
        effective_size = max(group_count, value * (1 - value) / inflated_variance)
    effective_size = min(effective_size, max_effective_size)
    denominator = 1 + Z_95**2 / effective_size
    center = (value + Z_95**2 / (2 * effective_size)) / denominator
    standard_error = math.sqrt(value * (1 - value) / effective_size + Z_95**2 / (4 * effective_size**2))
    half_width = Z_95 * standard_error / denominator
    # Rounding must not leave a value of exactly 0 or 1 outside.
    return max(0.0, min(center - half_width, value)), min(1.0, max(center + half_width, value))


def compute_wilson_interval(is_success: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """Return the 95% Wilson interval of a weighted proportion, at the effective sample size.

    Unequal weights, correlated results within a group, and a small number of groups all reduce that size.

    Args:
        is_success: Shape (N,), boolean.
        weights: Shape (N,), positive.
        groups: Shape (N,). Results in different groups are independent.
    """
    fractions = weights / weights.sum()
    proportion = float(np.clip(fractions @ is_success, 0, 1))
    group_indices = np.unique(groups, return_inverse=True)[1]
    group_fractions = np.bincount(group_indices, fractions)
    variance = 0.0
    if len(group_fractions) > 1:
        residuals = np.bincount(group_indices, fractions * (is_success - proportion))
        # A group pulls the proportion toward itself by its fraction, which shrinks its residual.
        variance = float((residuals**2 / (1 - group_fractions)).sum())
    group_count = compute_effective_count(group_fractions)
    return compute_fraction_interval(proportion, variance, group_count, compute_effective_count(fractions))
