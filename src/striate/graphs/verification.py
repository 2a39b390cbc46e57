"""Comparison of a graph's outputs with those of the network that it was generated from."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from striate.errors import ExportError
from striate.inference.backend import Outputs

MAX_RELATIVE_ERROR = 0.01
# The spread of a nearly constant output is raised to this fraction of its magnitude, to allow for float32 rounding.
MIN_SPREAD_FRACTION = 1e-3

# Takes the network's outputs and then the graph's, for one input. Returns a relative error by output name, where 0
# means equal and anything above `MAX_RELATIVE_ERROR` fails.
OutputComparison = Callable[[Outputs, Outputs], Mapping[str, float]]


def verify_outputs(
    expected_outputs: Sequence[Outputs], actual_outputs: Sequence[Outputs], compare: OutputComparison | None = None
) -> None:
    """Check that a graph reproduces a network's outputs on several inputs.

    A floating-point output may differ by `MAX_RELATIVE_ERROR` of its standard deviation over all the inputs. A uint8
    output holds rounded pixels and may differ by one level. Other integer and boolean outputs must be equal.

    Args:
        expected_outputs: The network's outputs, one entry per input.
        actual_outputs: The graph's outputs, in the same order.
        compare: Replaces the rules above for the outputs that it returns an error for. Use it where a rounding error
            can change the order or the number of results, as after NMS or beam search.

    Raises:
        ExportError: An output differs or contains NaN. The message gives its name and the size of the difference.
    """
    spreads = {name: _measure_spread([outputs[name] for outputs in expected_outputs]) for name in expected_outputs[0]}
    for expected, actual in zip(expected_outputs, actual_outputs, strict=True):
        _reject_nan(expected, "network")
        _reject_nan(actual, "ONNX graph")
        custom_errors = compare(expected, actual) if compare else {}
        for name, spread in spreads.items():
            if name in custom_errors:
                mismatch = _describe_relative_error(custom_errors[name])
            else:
                mismatch = _describe_mismatch(expected[name], actual[name], spread)
            if mismatch:
                raise ExportError(f"The ONNX graph does not match the network: output {name!r} {mismatch}.")


def _reject_nan(outputs: Outputs, producer: str) -> None:
    for name, values in outputs.items():
        if np.isnan(values).any():
            raise ExportError(f"Output {name!r} of the {producer} contains NaN, so the graph cannot be verified.")


def _measure_spread(arrays: Sequence[np.ndarray]) -> float:
    values = np.concatenate([array[np.isfinite(array)] for array in arrays], dtype=np.float64)
    if values.size <= 1:
        return float(np.abs(values).sum())
    return float(max(values.std(), MIN_SPREAD_FRACTION * np.abs(values).max()))


def _describe_relative_error(relative_error: float) -> str | None:
    if relative_error <= MAX_RELATIVE_ERROR:
        return None
    return f"has a relative error of {relative_error:.3g}, and the tolerance is {MAX_RELATIVE_ERROR}"


def _describe_mismatch(expected: np.ndarray, actual: np.ndarray, spread: float) -> str | None:
    if actual.shape != expected.shape:
        return f"has shape {actual.shape}, expected {expected.shape}"
    # Equal infinities, such as masked log-probabilities, are excluded before the subtraction.
    differs = actual != expected
    max_difference = np.abs(actual[differs].astype(np.float64) - expected[differs]).max(initial=0)
    if np.issubdtype(expected.dtype, np.floating):
        tolerance = MAX_RELATIVE_ERROR * spread
    else:
        tolerance = 1 if expected.dtype == np.uint8 else 0
    if max_difference <= tolerance:
        return None
    return f"differs by up to {max_difference:.3g}, and the tolerance is {tolerance:.3g}"
