"""One detected object."""

from dataclasses import dataclass

from striate.serialization import JsonRecord, json_field


@dataclass(frozen=True, kw_only=True)
class DetectedObject(JsonRecord):
    """One object of a prediction. Also the dictionary that `predict --json` prints.

    Attributes:
        label: The class name.
        confidence: The score, from 0 to 1.
        box: x0, y0, x1, y1, in pixels of the upright original.
        area: The number of pixels in its mask. None if the model predicts boxes only.
    """

    label: str = json_field("label")
    confidence: float = json_field("confidence")
    box: list[float] = json_field("box")
    area: int | None = json_field("area", default=None, omit_none=True)
