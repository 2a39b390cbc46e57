"""The training pipeline of every task: audit, split, train, select, evaluate, report and save."""

import contextlib
import datetime
import platform
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import safetensors.numpy

from striate.artifacts.artifact import FINGERPRINTS_FILE, REPORT_FILE, WEIGHTS_FILE, Artifact
from striate.artifacts.directory import open_model_directory
from striate.artifacts.manifest import CandidateRecord, EpochRecord
from striate.artifacts.provenance import record_data_directory
from striate.data.dataset import Dataset
from striate.distributed import broadcast_from_rank_zero
from striate.environment import VERSION, get_rank
from striate.errors import DatasetError, DivergenceError, format_argument
from striate.evaluation.evaluator import build_report
from striate.logging import log_info
from striate.serialization import from_json, to_json
from striate.training.config import TrainConfig
from striate.training.context import TrainingContext
from striate.training.data import TrainingData, load_training_data
from striate.training.recipe import Candidate, RescanRequired, TrainingRecipe
from striate.training.resume_state import ResumeState, RunRecord, read_run_record
from striate.training.run_directory import RunDirectory, open_run_directory
from striate.training.time_budget import TimeBudget

RECORDED_LIBRARIES = ("numpy", "PIL", "onnx", "onnxruntime", "torch", "torchvision", "timm")
# These may be paths on this machine, which a model never holds. `network.members` names the networks.
UNRECORDED_OPTIONS = ("net", "detector")


def run_training(
    create_recipe: Callable[[TrainingContext], TrainingRecipe],
    dataset: Dataset,
    config: TrainConfig,
    *,
    start_time: float,
    out: Path | None = None,
    overwrite: bool = False,
    resume: bool = False,
    on_epoch_end: Callable[[EpochRecord], object] | None = None,
) -> Artifact:
    """Train a model and save it. Under `torchrun` every process trains, and rank 0 writes.

    Args:
        create_recipe: Returns the task's training stages.
        start_time: The reading of `time.monotonic` from which the time budget counts.
        out: See `open_run_directory`, as for `overwrite` and `resume`.
        on_epoch_end: Called after each epoch of gradient training.

    Returns:
        The saved model; on other ranks, the same model in memory.
    """
    with contextlib.ExitStack() as stack:
        run = None
        if get_rank() == 0:
            run = stack.enter_context(open_run_directory(out, dataset.name, dataset.root, overwrite, resume))
        model_path = broadcast_from_rank_zero(str(run.display_path) if run else "")
        run = run or RunDirectory.for_model(Path(model_path))
        config, resume_state = _load_run_state(run, config, resume)
        budget = TimeBudget(config.time_limit_seconds, start_time)
        context = TrainingContext(dataset, config, budget, run, resume_state, on_epoch_end)
        try:
            artifact = _train_artifact(create_recipe(context), context)
            if get_rank() > 0:
                return artifact
            run.save_model(artifact)
        except DivergenceError:
            # Resuming would diverge again, and another learning rate needs a new run.
            if run.has_checkpoint:
                log_info(f"The checkpoints are kept in {run.path}. {run.format_restart_advice()}")
            raise
        except BaseException:
            if run.has_checkpoint:
                log_info(
                    f"The checkpoints are kept in {run.path}. To continue, repeat the call with "
                    f"{format_argument('resume', True)}."
                )
            raise
        saved_artifact = replace(open_model_directory(run.model_directory), path=run.display_path)
    if dataset.root:
        record_data_directory(saved_artifact, dataset.root)
    return saved_artifact


def _load_run_state(run: RunDirectory, config: TrainConfig, resume: bool) -> tuple[TrainConfig, ResumeState]:
    """Return the options and decisions of the interrupted run, if there is one, or else new ones."""
    document = None
    if get_rank() == 0 and run.state_path.exists():
        document = to_json(read_run_record(run.state_path, run.format_restart_advice()))
    document = broadcast_from_rank_zero(document)
    decisions = {}
    if document:
        interrupted = from_json(RunRecord, document)
        config = config.merge_interrupted(interrupted.options, run.format_restart_advice())
        decisions = interrupted.decisions
    elif resume:
        log_info("There is no interrupted run to resume, so this one starts from the beginning.")
    return config, ResumeState(run.state_path, RunRecord(config.to_json(), run.overwrite, decisions, VERSION))


def _train_artifact(recipe: TrainingRecipe, context: TrainingContext) -> Artifact:
    data = _load_data(recipe, context.dataset)
    checksum = data.compute_checksum()
    if context.resume_state.decide_once("data checksum", str, lambda: checksum) != checksum:
        raise DatasetError(
            "The training images or their labels have changed since the interrupted run. Restore them to resume it. "
            + context.run_directory.format_restart_advice()
        )
    candidates = recipe.train(data)
    best_index = max(range(len(candidates)), key=lambda index: (candidates[index].selection_score, index))
    return _build_artifact(context, data, candidates, broadcast_from_rank_zero(best_index))


def _load_data(recipe: TrainingRecipe, dataset: Dataset) -> TrainingData:
    while True:
        with contextlib.suppress(RescanRequired):
            return load_training_data(dataset, recipe.plan_scan())


def _build_artifact(
    context: TrainingContext, data: TrainingData, candidates: Sequence[Candidate], best_index: int
) -> Artifact:
    model = candidates[best_index].build()
    options = context.config.to_json()
    training_record = replace(
        model.manifest.training,
        method=candidates[best_index].method,
        options={name: value for name, value in options.items() if name not in UNRECORDED_OPTIONS},
        seed=context.config.seed,
        date=datetime.date.today().isoformat(),
        striate_version=VERSION,
        library_versions=_get_library_versions(),
        duration_seconds=round(context.budget.get_elapsed_seconds(), 1),
        inherited_image_count=len(data.inherited_fingerprints or ()),
        group_column=context.dataset.group_rule.column,
        group_pattern=context.dataset.group_rule.pattern,
        other_candidates=[
            CandidateRecord(candidate.method, candidate.validation_score)
            for index, candidate in enumerate(candidates)
            if index != best_index and candidate.validation_score is not None
        ],
    )
    metrics = replace(
        model.evaluation.metrics,
        task=context.dataset.task,
        left_out=data.excluded_count,
        measures_agreement=context.dataset.has_predicted_labels,
    )
    manifest = replace(model.manifest, training=training_record, metrics=to_json(metrics))
    evaluation = replace(model.evaluation, metrics=metrics)
    artifact = Artifact.from_graphs(context.run_directory.display_path, manifest, model.graphs)
    # These are computed as they are written, so that one is built while another waits for the disk.
    file_builders = {
        WEIGHTS_FILE: lambda: safetensors.numpy.save(dict(model.weights)),
        FINGERPRINTS_FILE: lambda: data.build_fingerprints(model.seen_indices).to_bytes(),
        REPORT_FILE: lambda: build_report(f"Striate model of {context.dataset.name}", evaluation, manifest, data.audit),
    }
    return replace(artifact, file_readers={**file_builders, **artifact.file_readers})


def _get_library_versions() -> dict[str, str]:
    """Return the versions of Python and of those libraries that the run imported."""
    loaded_libraries = {name: sys.modules[name] for name in RECORDED_LIBRARIES if sys.modules.get(name)}
    return {"python": platform.python_version()} | {
        name: str(library.__version__) for name, library in loaded_libraries.items()
    }
