"""What an export reports."""

from dataclasses import dataclass

from striate.logging import format_count
from striate.serialization import JsonRecord, json_field

FLOAT_RECIPE = "float32"


@dataclass(frozen=True, kw_only=True)
class ExportResult(JsonRecord):
    """An exported file and its verification. Also the dictionary that `export --json` prints.

    Attributes:
        path: The file.
        recipe: `float32`, or the name of the int8 recipe.
        bytes: The file's size.
        images: How many inputs it was verified on.
        checked_on: What kind of input those were.
        agreement: How closely its results match the saved model's, from 0 to 1: labels, objects, pixels or embeddings.
        confidence_gap: The mean absolute difference from the saved model's scores.
        accuracy: On those inputs, if they have class labels.
        float_accuracy: The same for the float32 graph.
        images_per_second: Its throughput on this machine.
        float_images_per_second: The same for the float32 graph.
    """

    path: str = json_field("path")
    recipe: str = json_field("recipe")
    bytes: int = json_field("bytes")
    images: int = json_field("images")
    checked_on: str = json_field("checked_on")
    agreement: float = json_field("agreement")
    confidence_gap: float = json_field("confidence_gap")
    accuracy: float | None = json_field("accuracy")
    float_accuracy: float | None = json_field("float_accuracy")
    images_per_second: float = json_field("images_per_second")
    float_images_per_second: float = json_field("float_images_per_second")

    def describe(self) -> list[str]:
        """Return the result as sentences."""
        lines = [
            f"Wrote {self.path}: {self.recipe}, {self.bytes / 1e6:.1f} MB, "
            f"{self.images_per_second:,.1f} images per second on this machine.",
            f"On {format_count(self.images, self.checked_on)}, agreement with the saved model is {self.agreement:.1%} "
            f"and the mean confidence gap is {self.confidence_gap:.3f}.",
        ]
        if self.recipe != FLOAT_RECIPE:
            lines.append(f"The float32 export runs at {self.float_images_per_second:,.1f} images per second.")
            if self.accuracy is not None:
                lines.append(f"Accuracy is {self.accuracy:.1%}, against {self.float_accuracy:.1%} in float32.")
        return lines
