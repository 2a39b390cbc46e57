"""The base class of every task's metrics."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from striate.errors import format_parameter
from striate.logging import format_count
from striate.serialization import JsonRecord, json_field

ScoredOn = Literal["out-of-fold", "val", "test"]

NO_METRIC_HEADLINE = "No metric can be estimated"
MAX_LISTED_NAMES = 5
_SAMPLE_NOUNS = {"out-of-fold": "out-of-fold prediction", "val": "validation image", "test": "test image"}
# A metric within this margin of its baseline is no better than it, however narrow the interval.
BASELINE_MARGIN = 0.005
# Past this fraction of the way from the baseline to 1, an interval that includes the baseline shows a lack of data.
MAX_UNLEARNED_GAIN = 0.25


@dataclass(frozen=True)
class MetricsSummary:
    """Metrics in words, for the terminal and the report alike.

    Attributes:
        headline: The primary metric, such as `97.0% accuracy`, qualified where it would mislead alone.
        lines: Complete sentences: any warnings, the primary metric and the images that it was measured on, the rest.
    """

    headline: str
    lines: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Metrics(JsonRecord):
    """What every task's metrics say about the images behind them. Also the dictionary that `--json` prints.

    Attributes:
        task: The model's task.
        scored_on: `out-of-fold`, `val` or `test`. None for a published network that has not been evaluated.
        images: How many images were scored.
        leads: The key of the primary metric.
        interval: The 95% confidence interval of the primary metric, which treats each group as one observation.
        baseline: The primary metric of a predictor that ignores the image, if the task has one.
        measures_agreement: The annotations were a model's saved predictions.
        chose: What else these images selected, such as the best epoch, which biases the metric upward; or empty.
        left_out: Images excluded as training images, their duplicates, or members of their groups.
        groups_all_seen: Every group here was also trained on, so the metric does not hold for new groups.
        groups_unknown: The model has training groups, but these images have no groups to compare with them.
        unknown_classes: The number of images of each class that the model lacks.
        unreadable: Files that were skipped.
        training_images_unknown: The model has no record of its training images, so none could be excluded.
    """

    task: str | None = json_field("task", default=None)
    scored_on: ScoredOn | None = json_field("scored_on", default=None)
    images: int = json_field("images", default=0)
    leads: str = json_field("leads", default="")
    interval: list[float] | None = json_field("interval", default=None, omit_none=True)
    baseline: float | None = json_field("baseline", default=None, omit_none=True)
    measures_agreement: bool = json_field("measures_agreement", default=False)
    chose: str | None = json_field("chose", default="")
    left_out: int = json_field("left_out", default=0)
    groups_all_seen: bool = json_field("groups_all_seen", default=False)
    groups_unknown: bool = json_field("groups_unknown", default=False)
    unknown_classes: dict[str, int] = json_field("unknown_classes", default_factory=dict)
    unreadable: list[str] = json_field("unreadable", default_factory=list)
    training_images_unknown: bool = json_field("training_images_unknown", default=False)

    @property
    def primary_value(self) -> float | None:
        """The value of the metric that `leads` names, or None if it could not be estimated."""
        return self.get(self.leads)

    @property
    def baseline_description(self) -> str:
        """The predictor behind `baseline`, as a phrase that follows "no better than"."""
        return "a predictor that ignores the image"

    @property
    def beats_baseline(self) -> bool | None:
        """Whether the whole interval lies above `baseline`, or None without either."""
        if self.baseline is None or self.interval is None:
            return None
        return self.interval[0] > self.baseline + BASELINE_MARGIN

    @property
    def has_not_learned(self) -> bool:
        """Whether the primary metric is near `baseline`, and does not beat it."""
        if self.baseline is None or self.primary_value is None or self.beats_baseline:
            return False
        return self.primary_value - self.baseline <= MAX_UNLEARNED_GAIN * (1 - self.baseline)

    def summarize(self) -> MetricsSummary:
        """Return the metrics in words: `describe_warnings`, `describe_scores` and `describe_caveats`."""
        scores = self.describe_scores()
        headline = scores.headline
        if self.primary_value is not None:
            if self.measures_agreement:
                headline += " against saved predictions"
            if self.groups_all_seen:
                headline += " on trained groups"
            if self.has_not_learned:
                headline = f"No better than the baseline: {headline}"
        return MetricsSummary(headline, [*self.describe_warnings(), *scores.lines, *self.describe_caveats()])

    def describe_scores(self) -> MetricsSummary:
        """Return what the task measures, starting with the primary metric. Each task's subclass overrides this."""
        return MetricsSummary(NO_METRIC_HEADLINE, [])

    def format_value(self, value: float) -> str:
        """Return a value of the primary metric as text."""
        return f"{value:.1%}"

    def describe_interval(self) -> str:
        """Return a phrase such as ` (95% interval 91.2% to 95.0%)`, or an empty string if there is no interval."""
        if self.interval is None:
            return ""
        low, high = map(self.format_value, self.interval)
        return f" (95% interval {low} to {high})"

    def describe_scored_images(self) -> str:
        """Return a phrase such as `500 test images`."""
        if self.groups_all_seen:
            return f"{format_count(self.images, 'image')} of trained groups"
        return format_count(self.images, _SAMPLE_NOUNS[self.scored_on or "test"])

    def describe_warnings(self) -> list[str]:
        """Return a sentence for each thing that must be known before the primary metric is read."""
        lines = []
        if self.groups_all_seen:
            lines.append("The model trained on every group here, so these metrics do not hold for new data.")
        if self.measures_agreement:
            lines.append(
                "The annotations are a model's saved predictions, so these metrics measure agreement with that model, "
                "not correctness."
            )
        if self.baseline is not None and self.beats_baseline is False:
            baseline = f"{self.baseline_description}, which scores {self.format_value(self.baseline)}"
            if self.has_not_learned:
                lines.append(f"The model has not learned: within its interval, it is no better than {baseline}.")
            else:
                lines.append(f"There are too few independent images to show that the model is better than {baseline}.")
        return lines

    def describe_caveats(self) -> list[str]:
        """Return a sentence for each thing that limits what the metrics show."""
        lines = []
        if self.chose:
            lines.append(f"These images also chose {self.chose}, so the metric may be optimistic.")
        if self.left_out:
            lines.append(
                f"Left out: {format_count(self.left_out, 'image')} that the model trained on, or duplicates of those, "
                "or others of their groups."
            )
        if self.groups_unknown:
            lines.append(
                "The model was trained with groups, but these images have none, so no group could be left out. "
                f"Give them with {format_parameter('group')}."
            )
        if self.unknown_classes:
            image_count = format_count(sum(self.unknown_classes.values()), "image")
            lines.append(
                f"Not scored, since the model has no such class: {format_names(list(self.unknown_classes))} "
                f"({image_count})."
            )
        if self.unreadable:
            file_count = format_count(len(self.unreadable), "unreadable file")
            lines.append(f"Skipped {file_count}: {format_names(self.unreadable)}.")
        if self.training_images_unknown:
            lines.append("This network has no record of its training images; any that are here inflate the metric.")
        return lines


def format_names(names: Sequence[str]) -> str:
    """Join the first few names with commas, and count the rest."""
    listed = ", ".join(names[:MAX_LISTED_NAMES])
    remaining_count = len(names) - MAX_LISTED_NAMES
    return f"{listed} and {remaining_count:,} more" if remaining_count > 0 else listed
