"""A classifier's ONNX graph. The head is written by hand, so that training on a compiled backbone needs no torch."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnx.parser
from onnx import TensorProto, helper, numpy_helper

from striate.estimators.kernel_ridge import RBF_GAMMA
from striate.estimators.ood import EMBEDDING_CLIP, MAX_TYPICAL_ENERGY
from striate.estimators.standardization import MAX_STANDARD_SCORE
from striate.evaluation.calibration import compute_probabilities
from striate.features.compiled_backbone import FEATURES_OUTPUT
from striate.graphs.composition import HEAD_PREFIX, merge_graphs
from striate.graphs.verification import verify_outputs
from striate.inference.backend import INPUT_NAME, OnnxBackend, Outputs
from striate.tasks.classification.config import (
    LOGITS_OUTPUT,
    NETWORK_SCORES_OUTPUT,
    OOD_SCORE_OUTPUT,
    PROBABILITIES_OUTPUT,
)
from striate.tasks.classification.head import FittedHead

# Errors are relative to an output's largest magnitude, or to this if that is smaller. A reference image's own
# out-of-distribution score can consist of rounding error alone.
MIN_OUTPUT_MAGNITUDES = {PROBABILITIES_OUTPUT: 1.0, LOGITS_OUTPUT: 1.0, OOD_SCORE_OUTPUT: 0.01}

# `KernelRidge.predict`, in ONNX's text syntax.
RIDGE_NODES = f"""
    ridge_centered = Sub({FEATURES_OUTPUT}, ridge_mean)
    ridge_standardized = Mul(ridge_centered, ridge_scale)
    ridge_min = Neg(ridge_max)
    points = Clip(ridge_standardized, ridge_min, ridge_max)
    point_norms = ReduceSumSquare(points, last_axis)
    inducing_norms = ReduceSumSquare <keepdims = 0> (ridge_inducing_points, last_axis)
    cross_terms = Gemm <alpha = -2.0, transB = 1> (points, ridge_inducing_points, inducing_norms)
    unclipped_distances = Add(cross_terms, point_norms)
    squared_distances = Relu(unclipped_distances)
    exponents = Mul(squared_distances, negative_gamma)
    kernel_values = Exp(exponents)
    ridge_scores = Gemm <alpha = 1.0> (kernel_values, ridge_coefficients, ridge_intercept)
    ridge_logits = Mul(ridge_scores, ridge_logit_scale)
"""
# `OODScorer.score_samples`.
OOD_NODES = f"""
    ood_centered = Sub({FEATURES_OUTPUT}, ood_mean)
    ood_standardized = Mul(ood_centered, ood_scale)
    embedding_min = Neg(embedding_max)
    clipped_embeddings = Clip(ood_standardized, embedding_min, embedding_max)
    weighted_embeddings = Mul(clipped_embeddings, ood_feature_weights)
    embedding_norms = ReduceL2(weighted_embeddings, last_axis)
    nonzero_norms = Add(embedding_norms, epsilon)
    embeddings = Div(weighted_embeddings, nonzero_norms)
    similarities = Gemm <transB = 1> (embeddings, ood_references)
    neighbor_similarities, neighbor_indices = TopK(similarities, ood_neighbor_count)
    mean_similarities = ReduceMean <keepdims = 0> (neighbor_similarities, last_axis)
    neighbor_distances = Sub(one, mean_similarities)
    reference_weights = MatMul(similarities, ood_inverse_kernel)
    explained_terms = Mul(reference_weights, similarities)
    explained_variances = ReduceSum <keepdims = 0> (explained_terms, last_axis)
    variances = Sub(one, explained_variances)
    squares = Mul(ood_standardized, ood_standardized)
    clipped_squares = Min(squares, max_square)
    energies = ReduceMean <keepdims = 0> (clipped_squares, last_axis)
    relative_energies = Div(energies, max_typical_energy)
    energy_factors = Max(relative_energies, one)
    base_scores = Mul(neighbor_distances, variances)
    {OOD_SCORE_OUTPUT} = Mul(base_scores, energy_factors)
"""


def build_classifier_graph(
    backbone_graphs: Sequence[bytes],
    network_graphs: Sequence[bytes],
    head: FittedHead,
    *,
    input_size: int,
    is_multilabel: bool,
    sample_features: np.ndarray,
) -> bytes:
    """Join frozen backbones, trained networks and the head into one graph with `config.OUTPUT_NAMES`.

    Args:
        backbone_graphs: Each outputs `FEATURES_OUTPUT`.
        network_graphs: Each outputs `FEATURES_OUTPUT` and `NETWORK_SCORES_OUTPUT`.
        sample_features: The head's (images, features) input for a few training images, on which it is verified.

    Raises:
        ExportError: The head's graph does not match `head`.
    """
    model = merge_graphs([*backbone_graphs, *network_graphs])
    head_graph = _build_head_graph(head, is_multilabel)
    head_model = helper.make_model(head_graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    _verify_head(head_model.SerializeToString(), head, is_multilabel, sample_features)

    graph = model.graph
    backbone_count = len(backbone_graphs)
    feature_names = [f"{index}/{FEATURES_OUTPUT}" for index in range(backbone_count or 1)]
    graph.node.append(helper.make_node("Concat", feature_names, [FEATURES_OUTPUT], f"{HEAD_PREFIX}concat", axis=1))
    if network_graphs:
        score_names = [f"{backbone_count + index}/{NETWORK_SCORES_OUTPUT}" for index in range(len(network_graphs))]
        graph.node.append(helper.make_node("Mean", score_names, [NETWORK_SCORES_OUTPUT], f"{HEAD_PREFIX}mean"))
    graph.node.extend(head_graph.node)
    graph.initializer.extend(head_graph.initializer)
    input_shape: list[str | int] = ["images", input_size, input_size, 3]
    graph.input.append(helper.make_tensor_value_info(INPUT_NAME, TensorProto.UINT8, input_shape))
    graph.output.extend(head_graph.output)
    return model.SerializeToString()


def _build_head_graph(head: FittedHead, is_multilabel: bool) -> onnx.GraphProto:
    feature_count = len(head.ood_scorer.mean)
    class_count = len(head.logit_bias)
    inputs = f"float[images, {feature_count}] {FEATURES_OUTPUT}, float[images, {class_count}] {NETWORK_SCORES_OUTPUT}"
    outputs = (
        f"float[images, {class_count}] {PROBABILITIES_OUTPUT}, float[images] {OOD_SCORE_OUTPUT}, "
        f"float[images, {class_count}] {LOGITS_OUTPUT}"
    )
    statements = [OOD_NODES]
    logit_terms = ["logit_bias"]
    if head.ridge is not None:
        statements.append(RIDGE_NODES)
        logit_terms.append("ridge_logits")
    if head.network_logit_scale is not None:
        statements.append(f"network_logits = Mul({NETWORK_SCORES_OUTPUT}, network_logit_scale)")
        logit_terms.append("network_logits")
    statements.append(f"{LOGITS_OUTPUT} = Sum({', '.join(logit_terms)})")
    statements.append(f"{PROBABILITIES_OUTPUT} = {'Sigmoid' if is_multilabel else 'Softmax'}({LOGITS_OUTPUT})")
    graph = onnx.parser.parse_graph(f"head ({inputs}) => ({outputs}) {{ {' '.join(statements)} }}")
    for node in graph.node:
        node.name = HEAD_PREFIX + node.output[0]

    scalars = {
        "ridge_max": MAX_STANDARD_SCORE / feature_count**0.5,
        "negative_gamma": -RBF_GAMMA,
        "embedding_max": EMBEDDING_CLIP,
        "max_typical_energy": MAX_TYPICAL_ENERGY,
        "max_square": MAX_STANDARD_SCORE**2,
        "epsilon": 1e-6,
        "one": 1,
    }
    arrays = head.to_arrays() | {name: np.array(value, np.float32) for name, value in scalars.items()}
    arrays["last_axis"] = np.array([1], np.int64)
    arrays["ood_neighbor_count"] = arrays["ood_neighbor_count"].astype(np.int64)
    used_names = {name for node in graph.node for name in node.input}
    graph.initializer.extend(numpy_helper.from_array(arrays[name], name) for name in arrays if name in used_names)
    return graph


def _verify_head(graph: bytes, head: FittedHead, is_multilabel: bool, sample_features: np.ndarray) -> None:
    # Training features reach neither the clipping nor the energy term, so an outlier is added.
    outlier = sample_features[:1] + 2 * MAX_STANDARD_SCORE / head.ood_scorer.scale
    features = np.concatenate([sample_features, outlier], dtype=np.float32)
    network_scores = np.random.default_rng(0).standard_normal((len(features), len(head.logit_bias)), np.float32)
    logits = head.compute_logits(features, network_scores)
    expected = {
        PROBABILITIES_OUTPUT: compute_probabilities(logits, is_multilabel),
        OOD_SCORE_OUTPUT: head.ood_scorer.score_samples(features),
        LOGITS_OUTPUT: logits,
    }
    actual = OnnxBackend(graph).run(**{FEATURES_OUTPUT: features, NETWORK_SCORES_OUTPUT: network_scores})
    verify_outputs(_split_rows(expected), _split_rows(actual), _compute_relative_errors)


def _split_rows(outputs: Outputs) -> list[Outputs]:
    row_count = len(outputs[LOGITS_OUTPUT])
    return [{name: values[row : row + 1] for name, values in outputs.items()} for row in range(row_count)]


def _compute_relative_errors(expected: Outputs, actual: Outputs) -> dict[str, float]:
    return {
        name: float(np.abs(actual[name] - expected[name]).max() / max(np.abs(expected[name]).max(), min_magnitude))
        for name, min_magnitude in MIN_OUTPUT_MAGNITUDES.items()
    }
