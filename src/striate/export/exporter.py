"""Exporting a model. No file is written until it has been loaded and has matched the saved model."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from striate.artifacts.artifact import FINGERPRINTS_FILE, Artifact
from striate.artifacts.directory import is_model_directory
from striate.artifacts.export_file import append_checksum, build_export_metadata
from striate.artifacts.manifest import MAIN_GRAPH, Precision, TrainingRecord
from striate.artifacts.provenance import find_data_directory, record_data_directory
from striate.errors import (
    ExportError,
    InvalidParameterError,
    OutputExistsError,
    UnsupportedOperationError,
    format_argument,
    format_parameter,
)
from striate.export.result import FLOAT_RECIPE, ExportResult
from striate.export.verification import MIN_IMAGES_FOR_INT8, VerificationRun, VerificationSet
from striate.graphs.dequantization import dequantize_matmuls
from striate.graphs.quantization import list_quantization_recipes
from striate.inference.comparison import Comparison
from striate.inference.runtime import Runtime
from striate.io.files import write_atomic
from striate.logging import format_count, log_info

FLOAT_VERIFICATION_COUNT = 200
INT8_VERIFICATION_COUNT = 500
# Where the saved backbone is int8, near-ties may fall either way in float32. More than this is a fault.
MAX_CONFIDENCE_GAP = 0.05
MIN_FLOAT_AGREEMENT = 0.85
# Stock photos belong to none of the model's classes, so near-ties are common.
MIN_STOCK_PHOTO_AGREEMENT = 0.7
MAX_INT8_ACCURACY_LOSS = 0.01
# Equal accuracy on a few hundred images can be luck if many predictions have changed.
MIN_INT8_AGREEMENT = 0.97


@dataclass(frozen=True)
class _ExportCandidate:
    recipe: str
    content: bytes
    run: VerificationRun


def export_model(
    runtime: Runtime,
    output_path: Path,
    build_verification_set: Callable[[int], VerificationSet],
    *,
    embedded_graph_names: Collection[str] = (),
    int8: bool = False,
    overwrite: bool = False,
) -> ExportResult:
    """Write one self-describing ONNX file, which holds no training image and no file name.

    Args:
        runtime: The saved model.
        output_path: Must end in `.onnx`.
        build_verification_set: Takes the greatest number of inputs, and returns them.
        embedded_graph_names: The graphs, besides the main one, that a deployed model needs.
        int8: Use the first quantization recipe that keeps the accuracy.
        overwrite: Replace a file at `output_path`.

    Raises:
        ExportError: The file would not match the saved model, so nothing was written.
    """
    _validate_output_path(runtime.artifact, output_path, overwrite)
    verification = build_verification_set(INT8_VERIFICATION_COUNT if int8 else FLOAT_VERIFICATION_COUNT)
    if int8 and not verification.supports_int8:
        raise InvalidParameterError(
            f"{format_parameter('int8')} does not apply to a model whose task is {runtime.manifest.task!r}, which is "
            "exported in float32 only. Leave it out."
        )
    if int8 and not (verification.is_user_data and len(verification.inputs) >= MIN_IMAGES_FOR_INT8):
        raise InvalidParameterError(
            f"{format_parameter('int8')} must be verified on at least {MIN_IMAGES_FOR_INT8} of your images. "
            f"Give them with {format_parameter('data')}."
        )
    deployed_artifact = _strip_training_details(runtime.artifact, embedded_graph_names)

    def build_candidate(recipe: str, graph: bytes, precision: Precision) -> _ExportCandidate:
        content = _serialize_export(deployed_artifact, graph, precision)
        return _ExportCandidate(recipe, content, verification.run_model(Runtime.from_export(output_path, content)))

    reference_run = verification.run_model(runtime)
    float_graph = dequantize_matmuls(runtime.artifact.read_graph())
    float_candidate = build_candidate(FLOAT_RECIPE, float_graph, "float32")
    _require_float_match(_compare_runs(float_candidate.run, reference_run, verification), verification)

    candidate = float_candidate
    if int8:
        rejections = []
        for recipe in list_quantization_recipes(float_graph, verification.calibration_images):
            candidate = build_candidate(recipe.name, recipe.quantize(), "int8")
            rejection = _find_int8_rejection(candidate, float_candidate.run, reference_run, verification)
            if rejection is None:
                break
            log_info(f"Rejected {rejection}.")
            rejections.append(rejection)
        else:
            raise ExportError(
                f"No int8 file was written, since none keeps the accuracy on {_describe_inputs(verification)}. "
                f"{'; '.join(rejections)}. Export without {format_argument('int8', True)}."
            )

    write_atomic(output_path, candidate.content)
    if data_directory := find_data_directory(runtime.artifact):
        record_data_directory(Runtime.from_export(output_path, candidate.content).artifact, data_directory)
    comparison = _compare_runs(candidate.run, reference_run, verification)
    return ExportResult(
        path=str(output_path),
        recipe=candidate.recipe,
        bytes=len(candidate.content),
        images=len(verification.inputs),
        checked_on=verification.description,
        agreement=comparison.agreement,
        confidence_gap=comparison.confidence_gap,
        accuracy=candidate.run.accuracy,
        float_accuracy=float_candidate.run.accuracy,
        images_per_second=candidate.run.inputs_per_second,
        float_images_per_second=float_candidate.run.inputs_per_second,
    )


def _validate_output_path(artifact: Artifact, output_path: Path, overwrite: bool) -> None:
    if artifact.is_export:
        raise UnsupportedOperationError(f"{artifact.path} is already an export. Export from the model's directory.")
    is_model_file = output_path.name in artifact.manifest.graph_files.values()
    if output_path.suffix.lower() != ".onnx" or (is_model_file and is_model_directory(output_path.parent)):
        raise InvalidParameterError(
            f"{format_parameter('out')} must end in .onnx and not be a model's own file, got {str(output_path)!r}."
        )
    if output_path.exists() and not overwrite:
        raise OutputExistsError(
            f"{output_path} exists. Add {format_argument('overwrite', True)} to replace it, "
            f"or choose another {format_parameter('out')}."
        )


def _strip_training_details(artifact: Artifact, embedded_graph_names: Collection[str]) -> Artifact:
    """Return what an export embeds. A deployed file travels further than a directory, so file names stay behind."""
    manifest = artifact.manifest
    training = manifest.training
    deployed_training = TrainingRecord(
        method=training.method,
        date=training.date,
        striate_version=training.striate_version,
        group_column=training.group_column,
        # A pattern with alternatives may list the groups, and so parts of the file names.
        group_pattern=None if "|" in (training.group_pattern or "") else training.group_pattern,
    )
    deployed_manifest = replace(
        manifest,
        training=deployed_training,
        metrics=manifest.metrics | {"unreadable": []},
        checksums={},
    )
    graphs = {name: artifact.read_graph(name) for name in embedded_graph_names if artifact.has_graph(name)}
    deployed_artifact = Artifact.from_graphs(artifact.path, deployed_manifest, {MAIN_GRAPH: b"", **graphs})
    fingerprints = artifact.read_fingerprints()
    if fingerprints is None:
        return deployed_artifact
    return deployed_artifact.with_files({FINGERPRINTS_FILE: fingerprints.to_bytes()})


def _serialize_export(artifact: Artifact, graph: bytes, precision: Precision) -> bytes:
    model = onnx.load_from_string(graph)
    metadata = build_export_metadata(replace(artifact, manifest=replace(artifact.manifest, precision=precision)))
    onnx.helper.set_model_props(model, metadata)
    return append_checksum(model.SerializeToString())


def _compare_runs(run: VerificationRun, reference_run: VerificationRun, verification: VerificationSet) -> Comparison:
    comparison = run.compare(reference_run)
    if comparison is None:
        raise ExportError(
            f"The model predicts nothing on {_describe_inputs(verification)}, so an export cannot be verified and was "
            f"not written. Give images that it finds something in, with {format_parameter('data')}."
        )
    return comparison


def _require_float_match(comparison: Comparison, verification: VerificationSet) -> None:
    min_agreement = MIN_FLOAT_AGREEMENT if verification.is_user_data else MIN_STOCK_PHOTO_AGREEMENT
    # In this form, NaN fails.
    if comparison.agreement >= min_agreement and comparison.confidence_gap <= MAX_CONFIDENCE_GAP:
        return
    data_advice = "" if verification.is_user_data else f"Verify on your own images with {format_parameter('data')}. "
    raise ExportError(
        f"On {_describe_inputs(verification)}, the float32 graph has {comparison.agreement:.1%} agreement with the "
        f"saved model and a confidence gap of {comparison.confidence_gap:.3f}, so it was not written. {data_advice}"
        "Train with STRIATE_PRECISION=float32 for an exact export."
    )


def _find_int8_rejection(
    candidate: _ExportCandidate,
    float_run: VerificationRun,
    reference_run: VerificationRun,
    verification: VerificationSet,
) -> str | None:
    """Return the figures for which `candidate` is rejected, or None if it is acceptable."""
    agreement = _compare_runs(candidate.run, float_run, verification).agreement
    if candidate.run.accuracy is not None and float_run.accuracy is not None:
        accuracy = candidate.run.accuracy
        float_accuracy = float_run.accuracy
    else:
        # Without labels, it is enough to match either the float graph or the model that was evaluated.
        agreement = max(agreement, _compare_runs(candidate.run, reference_run, verification).agreement)
        accuracy = agreement
        float_accuracy = 1.0
    if float_accuracy - accuracy <= MAX_INT8_ACCURACY_LOSS + 1e-9 and agreement >= MIN_INT8_AGREEMENT:
        return None
    return (
        f"{candidate.recipe}: {accuracy:.1%} against {float_accuracy:.1%} in float32, "
        f"with {1 - agreement:.1%} of predictions changed"
    )


def _describe_inputs(verification: VerificationSet) -> str:
    return format_count(len(verification.inputs), verification.description)
