"""A classifier's metrics and their summary in words. `scoring.py` computes them."""

from dataclasses import dataclass

from striate.evaluation.metrics import NO_METRIC_HEADLINE, Metrics, MetricsSummary, format_names
from striate.logging import format_count
from striate.serialization import JsonRecord, json_field

ACCURACY = "accuracy"
BALANCED_ACCURACY = "balanced_accuracy"
MEAN_AVERAGE_PRECISION = "map"
METRIC_TITLES = {ACCURACY: "accuracy", BALANCED_ACCURACY: "balanced accuracy", MEAN_AVERAGE_PRECISION: "mAP"}

ONE_CLASS_HEADLINE = "One class: this model flags unfamiliar images"
MAX_WEAKEST_CLASSES = 3
MAX_CLASSES_WITHOUT_TOP5 = 10
# About 4% of ordinary images are flagged, so only a higher fraction is worth a sentence.
MAX_EXPECTED_UNFAMILIAR_FRACTION = 0.1


@dataclass(frozen=True, kw_only=True)
class ClassMetrics(JsonRecord):
    """The metrics of one class. `precision` is None if it was never predicted.

    `average_precision` is for multi-label models. `auroc` is against all other images, and None if there are none.
    """

    images: int = json_field("images")
    recall: float = json_field("recall")
    precision: float | None = json_field("precision")
    average_precision: float | None = json_field("average_precision", default=None, omit_none=True)
    f1: float | None = json_field("f1", default=None, omit_none=True)
    auroc: float | None = json_field("auroc", default=None, omit_none=True)


@dataclass(frozen=True, kw_only=True)
class RecallTarget(JsonRecord):
    """The result of the `recall` option, on the images that set the threshold.

    Attributes:
        required_image_count: The held-out images of the class that `target_recall` needs, if there were fewer.
    """

    class_name: str = json_field("class")
    target_recall: float = json_field("wanted")
    recall: float = json_field("caught")
    false_positive_rate: float = json_field("false_alarms")
    required_image_count: int | None = json_field("images_needed")


@dataclass(frozen=True, kw_only=True)
class LabelIssue(JsonRecord):
    """A training image whose label a held-out prediction rejects.

    Attributes:
        path: The image as the user's table, DataFrame or list gave it, or else `file`. Where that was an absolute path,
            only the model that `train` returned has it, and a loaded one has `file`.
        file: The image's path inside the data directory. None in a model of format 2.
        label: Its label. Several are joined by ` + `.
        looks_like: The predicted label.
        confidence: The probability of that prediction.
    """

    path: str = json_field("path")
    file: str | None = json_field("file", default=None, omit_none=True)
    label: str = json_field("label")
    looks_like: str = json_field("looks_like")
    confidence: float = json_field("confidence")


@dataclass(frozen=True, kw_only=True)
class ClassificationMetrics(Metrics):
    """A classifier's metrics, as fractions. One that does not apply or cannot be estimated is None.

    Attributes:
        balanced_accuracy: The mean of the classes' recalls. It leads where class sizes differ twofold or more.
        majority_baseline: The accuracy of always predicting the largest class.
        calibration_error: The mean gap between confidence and accuracy (ECE).
        map: The mean average precision of a multi-label model.
        f1: The mean of the classes' F1 scores.
        auroc: The mean of the classes' areas under the ROC curve, each against all other images.
        chance_map: The `map` of random scores.
        per_class: For each class that has scored images.
        one_class: Whether the model has a single class, and so only flags unfamiliar images.
        unfamiliar: The fraction of the images that are flagged as out of distribution.
        unfamiliar_by_class: For a one-class model, that fraction for each label in the data.
        with_left_out: The primary metric including the `left_out` images.
        unscored_classes: Classes with too few distinct training images to hold one out.
    """

    accuracy: float | None = json_field("accuracy", default=None)
    balanced_accuracy: float | None = json_field("balanced_accuracy", default=None)
    top5: float | None = json_field("top5", default=None)
    majority_baseline: float | None = json_field("majority_baseline", default=None, omit_none=True)
    calibration_error: float | None = json_field("calibration_error", default=None, omit_none=True)
    map: float | None = json_field("map", default=None)
    f1: float | None = json_field("f1", default=None)
    auroc: float | None = json_field("auroc", default=None, omit_none=True)
    micro_f1: float | None = json_field("micro_f1", default=None, omit_none=True)
    chance_map: float | None = json_field("chance_map", default=None, omit_none=True)
    per_class: dict[str, ClassMetrics] = json_field("per_class", default_factory=dict)
    one_class: bool = json_field("one_class", default=False)
    unfamiliar: float | None = json_field("unfamiliar", default=None)
    unfamiliar_by_class: dict[str, float] | None = json_field("unfamiliar_by_class", default=None, omit_none=True)
    with_left_out: float | None = json_field("with_left_out", default=None)
    unscored_classes: list[str] = json_field("unscored_classes", default_factory=list)
    recall_target: RecallTarget | None = json_field("recall_target", default=None)

    @property
    def baseline_description(self) -> str:
        return "random scores" if self.leads == MEAN_AVERAGE_PRECISION else "always predicting the largest class"

    def describe_scores(self) -> MetricsSummary:
        if self.one_class:
            headline = ONE_CLASS_HEADLINE
            lines = [f"{headline}. To tell classes apart, give each its own folder."]
        elif self.primary_value is None:
            headline = NO_METRIC_HEADLINE
            lines = [f"{headline}: that takes two classes, each with at least two distinct, unseen images."]
        else:
            headline = f"{self.primary_value:.1%} {METRIC_TITLES[self.leads]}"
            lines = [*self._describe_averages(headline), *self._describe_weakest_classes()]
        lines += [*self._describe_recall_target(), *self._describe_unfamiliar_images()]
        return MetricsSummary(headline, lines)

    def describe_caveats(self) -> list[str]:
        lines = super().describe_caveats()
        if self.with_left_out is not None:
            lines.append(f"With the left-out images, the {METRIC_TITLES[self.leads]} is {self.with_left_out:.1%}.")
        if self.unscored_classes:
            lines.append(f"Too few distinct images to score: {format_names(self.unscored_classes)}.")
        return lines

    def _describe_averages(self, headline: str) -> list[str]:
        if self.leads == MEAN_AVERAGE_PRECISION:
            baseline = f"Random scores give {self.baseline or self.chance_map:.1%} mAP."
        else:
            baseline = f"Always predicting the largest class gives {self.majority_baseline:.1%} accuracy."
        if self.leads == BALANCED_ACCURACY:
            baseline = f"The classes are imbalanced. Plain accuracy is {self.accuracy:.1%}. {baseline}"
        lines = [f"{headline}{self.describe_interval()}, on {self.describe_scored_images()}.", baseline]
        if self.f1 is not None:
            auroc = "" if self.auroc is None else f" and AUROC {self.auroc:.3f}"
            lines.append(f"F1 {self.f1:.1%}{auroc}, averaged over the classes.")
        if self.top5 is not None and len(self.per_class) > MAX_CLASSES_WITHOUT_TOP5:
            lines.append(f"Top-5 accuracy: {self.top5:.1%}.")
        return lines

    def _describe_weakest_classes(self) -> list[str]:
        is_multilabel = self.leads == MEAN_AVERAGE_PRECISION
        title = "F1" if is_multilabel else "recall"
        values = {name: (row.f1 or 0.0) if is_multilabel else row.recall for name, row in self.per_class.items()}
        descriptions = [
            f"{name} ({values[name]:.0%} of {self.per_class[name].images:,})"
            for name in sorted(values, key=values.__getitem__)[:MAX_WEAKEST_CLASSES]
            if values[name] < 1
        ]
        return [f"Weakest classes by {title}: {', '.join(descriptions)}."] if descriptions else []

    def _describe_recall_target(self) -> list[str]:
        target = self.recall_target
        if target is None:
            return []
        lines = [
            f"The threshold is set for {target.target_recall:.1%} recall of {target.class_name}. On the images that "
            f"set it, recall is {target.recall:.1%} and the false positive rate is {target.false_positive_rate:.1%}."
        ]
        if target.required_image_count:
            image_count = format_count(target.required_image_count, "image")
            lines.append(f"Guaranteeing that recall takes {image_count} of {target.class_name}.")
        return lines

    def _describe_unfamiliar_images(self) -> list[str]:
        lines = []
        if self.unfamiliar is None:
            if self.one_class:
                lines.append("There are too few distinct images to set a threshold, so nothing will be flagged.")
        elif self.one_class or self.unfamiliar > MAX_EXPECTED_UNFAMILIAR_FRACTION:
            lines.append(f"{self.unfamiliar:.1%} of these images are flagged as unfamiliar.")
        if self.unfamiliar_by_class:
            fractions = [f"{name} {fraction:.1%}" for name, fraction in self.unfamiliar_by_class.items()]
            lines.append(f"By class: {format_names(fractions)}.")
        return lines
