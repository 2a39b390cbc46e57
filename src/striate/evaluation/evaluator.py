"""The evaluation pipeline that every task shares: select the eligible images, score them, and report."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from striate.artifacts.manifest import Manifest
from striate.concurrency import map_in_threads
from striate.data.audit.audit import Audit
from striate.data.dataset import Dataset, Sample
from striate.data.listing import get_parent
from striate.data.scan import NULL_ENCODER, Encoder
from striate.errors import ImageError
from striate.evaluation.leakage import EvaluationSubset, select_evaluation_subset
from striate.evaluation.metrics import MAX_LISTED_NAMES, Metrics, format_names
from striate.inference.predictor import PredictOptions
from striate.inference.runtime import Runtime
from striate.io.files import write_atomic
from striate.logging import format_count, log_info, track_progress
from striate.reporting.page import Section, render_report
from striate.reporting.sections import build_audit_section, build_curves_section, build_provenance_section


@dataclass(frozen=True)
class EvaluationResult[MetricsT: Metrics]:
    """A model's metrics, and the task's part of its report.

    Attributes:
        metrics: With the task's fields, `images` and `unknown_classes` set. The pipeline adds the other shared ones.
        build_sections: Called only if a report is written, since drawing takes time.
        advice: Sentences that follow the summary in the report.
    """

    metrics: MetricsT
    build_sections: Callable[[], Sequence[Section]]
    advice: Sequence[str] = ()


class Evaluator[MetricsT: Metrics](ABC):
    """Scores one task's saved model."""

    supported_options: ClassVar[frozenset[str]] = frozenset()

    def __init__(self, runtime: Runtime, options: PredictOptions | None = None) -> None:
        self.runtime = runtime
        self.options = options or PredictOptions()
        self.options.require_supported(self.supported_options, runtime.manifest.task)

    @property
    def encoder(self) -> Encoder:
        """What to compute from each image during the audit's scan, so that it is decoded only once."""
        return NULL_ENCODER

    def prepare_dataset(self, dataset: Dataset) -> Dataset:
        """Return `dataset` as it should be scored, or raise `DatasetError` if this model cannot be scored on it."""
        return dataset

    @abstractmethod
    def score(self, subset: EvaluationSubset) -> EvaluationResult[MetricsT]:
        """Compute the metrics on `subset`."""


def evaluate_model[MetricsT: Metrics](
    evaluator: Evaluator[MetricsT],
    dataset: Dataset,
    report_path: Path | None = None,
    match_group_names: bool = True,
    read_training_dataset: Callable[[], Dataset | None] = lambda: None,
) -> MetricsT:
    """Score a model on the images of `dataset` that it has not seen, and write a report if `report_path` is given.

    Args:
        match_group_names: See `select_evaluation_subset`, also for `read_training_dataset`.
    """
    _log_annotations(dataset)
    artifact = evaluator.runtime.artifact
    subset = select_evaluation_subset(
        artifact, evaluator.prepare_dataset(dataset), evaluator.encoder, match_group_names, read_training_dataset
    )
    result = evaluator.score(subset)
    base = subset.base_metrics
    metrics = replace(
        result.metrics,
        task=base.task,
        scored_on=base.scored_on,
        chose=base.chose,
        left_out=base.left_out,
        groups_all_seen=base.groups_all_seen,
        groups_unknown=base.groups_unknown,
        measures_agreement=base.measures_agreement,
        unreadable=[*base.unreadable, *result.metrics.unreadable],
        training_images_unknown=base.training_images_unknown,
    )
    if report_path:
        title = f"{artifact.path.name} evaluated on {dataset.name}"
        write_atomic(
            report_path, build_report(title, replace(result, metrics=metrics), artifact.manifest, subset.audit)
        )
    return metrics


def build_report[MetricsT: Metrics](
    title: str, result: EvaluationResult[MetricsT], manifest: Manifest, audit: Audit
) -> bytes:
    """Return the HTML report: the summary, the task's sections, the audit, the training curves and the provenance."""
    summary = result.metrics.summarize()
    shared_sections = [build_audit_section(audit), build_curves_section(manifest), build_provenance_section(manifest)]
    return render_report(
        title, summary.headline, [*summary.lines, *result.advice], [*result.build_sections(), *shared_sections]
    )


def score_samples[Result](
    score_sample: Callable[[Sample], Result], samples: Sequence[Sample], unreadable_names: list[str]
) -> Iterator[tuple[Sample, Result]]:
    """Apply `score_sample` on all cores, with a progress bar, and yield each sample with its result.

    A file that has become unreadable since the audit must not cost a finished training run. It is logged by name,
    appended to `unreadable_names` for `Metrics.unreadable`, and skipped.
    """

    def score_or_catch(sample: Sample) -> Result | ImageError:
        try:
            return score_sample(sample)
        except ImageError as error:
            return error

    with track_progress("Evaluating", len(samples)) as update_progress:
        for index, (sample, result) in enumerate(zip(samples, map_in_threads(score_or_catch, samples))):
            update_progress(index + 1)
            if isinstance(result, ImageError):
                log_info(f"Not scored, since it can no longer be read: {sample.name} ({result}).")
                unreadable_names.append(sample.name)
            else:
                yield sample, result


def _log_annotations(dataset: Dataset) -> None:
    files = dataset.annotation_files
    if len(files) > MAX_LISTED_NAMES:
        directories = list(dict.fromkeys(f"{get_parent(file) or '.'}/" for file in files))
        location = f" ({format_count(len(files), 'file')} in {format_names(directories)})"
    else:
        location = f" ({format_names(files)})" if files else ""
    log_info(f"{dataset.name}: annotations from {dataset.format_name}{location}.")
    for note in dataset.notes:
        log_info(f"  {note}")
