"""The fields that the metrics of all dense tasks share."""

from dataclasses import dataclass

from striate.evaluation.metrics import Metrics, format_names
from striate.serialization import json_field

# The number of classes that a summary names as the weakest.
WEAKEST_CLASS_COUNT = 3


@dataclass(frozen=True, kw_only=True)
class DenseMetrics(Metrics):
    """Metrics that are a mean over classes.

    Attributes:
        absent_classes: The model's classes that occur in none of the images, and so are not in the mean.
    """

    absent_classes: list[str] = json_field("absent_classes", default_factory=list)

    def describe_caveats(self) -> list[str]:
        lines = super().describe_caveats()
        if self.absent_classes:
            lines.append(f"Not scored, since they occur in none of these images: {format_names(self.absent_classes)}.")
        return lines
