"""The report sections that every task shares: the audit, the training curves and the model's provenance."""

from collections.abc import Mapping, Sequence

from striate.artifacts.manifest import EpochRecord, Manifest, TrainingRecord
from striate.data.audit.audit import Audit
from striate.data.audit.summary import list_findings
from striate.reporting.page import CollapsibleList, Part, Section, Table
from striate.reporting.plot import Line, Plot, build_plot
from striate.transforms.preprocessing import Preprocessing

MAX_DETAILS_PER_FINDING = 200


def build_audit_section(audit: Audit) -> Section:
    """Return the audit's notes, and one collapsible list of files for each kind of problem."""
    parts: list[Part] = list(audit.notes)
    for finding in list_findings(audit.problems, MAX_DETAILS_PER_FINDING):
        parts.append(CollapsibleList(finding.summary, finding.details))
    if not audit.problems:
        parts.append("No unreadable files, duplicates or missing classes were found.")
    return Section("Data audit", parts)


def build_curves_section(manifest: Manifest) -> Section:
    """Return plots of the loss and the validation metric for each training stage. It is empty if there is none."""
    histories = [history for history in manifest.training.histories if history]
    parts: list[Part] = []
    for number, history in enumerate(histories, 1):
        # Format 2 does not store stage names.
        stage = history[0].stage or f"stage {number}"
        title_suffix = f" ({stage})" if len(histories) > 1 else ""
        parts.append(_plot_loss(history, title_suffix))
        scored_records = [record for record in history if record.val_score is not None]
        if scored_records:
            parts.append(_plot_metric(scored_records, title_suffix))
    return Section("Training curves", parts)


def build_provenance_section(manifest: Manifest) -> Section:
    """Return a table of how the model was trained. A value that the manifest lacks has no row."""
    training = manifest.training
    rows = {
        "Method": training.method,
        "Input": _describe_input(manifest.preprocessing),
        "Numeric precision": manifest.precision,
        "Training images": f"{training.image_count:,}" if training.image_count else None,
        "Options": _format_pairs(training.options) or "defaults",
        "Optimizer": _describe_optimizer(training),
        "Augmentations": ", ".join(training.augmentations),
        "Seed": None if training.seed is None else str(training.seed),
        "Device": training.device,
        "Other candidates": "; ".join(
            f"{candidate.method}: {candidate.score:.1%}" for candidate in training.other_candidates
        ),
        "License of the pretrained weights": manifest.weights_license,
        "Date": training.date,
        "Striate version": training.striate_version,
        "Library versions": _format_pairs(training.library_versions),
    }
    return Section("Model provenance", [Table([], [(name, value) for name, value in rows.items() if value])])


def _plot_loss(history: Sequence[EpochRecord], title_suffix: str) -> Plot:
    lines = [Line("training", [record.epoch for record in history], [record.loss for record in history])]
    val_losses = {record.epoch: record.val_loss for record in history if record.val_loss is not None}
    if val_losses:
        lines.append(Line("validation", list(val_losses), list(val_losses.values())))
    return build_plot(lines, "Epoch", f"Loss{title_suffix}", percent_axes="")


def _plot_metric(records: Sequence[EpochRecord], title_suffix: str) -> Plot:
    scores = [record.val_score or 0.0 for record in records]
    line = Line("validation", [record.epoch for record in records], scores)
    title = f"Validation {records[0].val_metric or 'score'}{title_suffix}"
    is_fraction = all(0 <= score <= 1 for score in scores)
    return build_plot([line], "Epoch", title, percent_axes="y" if is_fraction else "")


def _describe_input(preprocessing: Preprocessing) -> str:
    square = f"{preprocessing.size} x {preprocessing.size} px"
    match preprocessing.resize_mode:
        case "squash":
            return f"The whole image, resized to {square}"
        case "crop":
            return f"A center crop of {square}"
        case "area":
            return f"The whole image in its own aspect ratio, with as many pixels as {square}"
        case "scale":
            return f"{preprocessing.scale:.2f} times the image's size, in tiles"


def _describe_optimizer(training: TrainingRecord) -> str | None:
    optimizer = training.optimizer
    if optimizer is None:
        return None
    return (
        f"{optimizer.name}, learning rate {optimizer.learning_rate:g}, batch size {optimizer.batch_size}, "
        f"weight decay {optimizer.weight_decay:g}"
    )


def _format_pairs(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name} {value}" for name, value in values.items())
