"""Sentences that state whether the measurements support a claim."""

import math

MIN_SIGNIFICANT_Z_SCORE = 2
# Error rates below this are shown with one more decimal.
SMALL_ERROR_RATE = 0.1


def is_significant_difference(error_rate: float, baseline_error_rate: float, image_count: int) -> bool:
    """Return whether two error rates, each measured on `image_count` images, differ by over two standard errors.

    This accounts for the sampling of the images, and not for the randomness of training.
    """
    variance = (error_rate * (1 - error_rate) + baseline_error_rate * (1 - baseline_error_rate)) / image_count
    return abs(error_rate - baseline_error_rate) > MIN_SIGNIFICANT_Z_SCORE * math.sqrt(variance)


def format_verdict(claim: str, is_supported: bool, evidence: str) -> str:
    """Return `Seen: <claim> (<evidence>).`, or the same with `Not seen`."""
    return f"{'Seen' if is_supported else 'Not seen'}: {claim} ({evidence})."


def evaluate_superiority(claim: str, error_rate: float, baseline_error_rate: float, image_count: int) -> str:
    """Return the verdict on a claim that `error_rate` is below the baseline: `Too close to call` if insignificant."""
    evidence = _format_error_rates(error_rate, baseline_error_rate)
    if not is_significant_difference(error_rate, baseline_error_rate, image_count):
        return f"Too close to call: {claim} ({evidence})."
    return format_verdict(claim, error_rate < baseline_error_rate, evidence)


def evaluate_noninferiority(claim: str, error_rate: float, baseline_error_rate: float, image_count: int) -> str:
    """Return the verdict on a claim that `error_rate` is not significantly above the baseline."""
    is_significant = is_significant_difference(error_rate, baseline_error_rate, image_count)
    is_supported = error_rate <= baseline_error_rate or not is_significant
    return format_verdict(claim, is_supported, _format_error_rates(error_rate, baseline_error_rate))


def _format_error_rates(error_rate: float, baseline_error_rate: float) -> str:
    decimals = 2 if max(error_rate, baseline_error_rate) < SMALL_ERROR_RATE else 1
    return f"{error_rate:.{decimals}%} error against {baseline_error_rate:.{decimals}%}"
