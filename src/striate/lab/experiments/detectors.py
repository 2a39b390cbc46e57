"""R-CNN, Fast R-CNN, Faster R-CNN and the default one-stage detector, trained and evaluated on the same data."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from striate import api
from striate.data.dataset import DETECT
from striate.data.loading import load_dataset
from striate.errors import DatasetError, StriateError
from striate.io.image import ImageSource
from striate.lab.result import PUBLISHED_COLUMN, Cell, Column, Result
from striate.lab.verdicts import format_verdict
from striate.logging import format_count, log_info, silence_logging
from striate.model_types import Detector
from striate.reporting.page import Section
from striate.reporting.plot import Line, build_plot
from striate.serialization import json_field

# In order of publication.
PUBLISHED_RESULTS = {
    "rcnn": None,
    "fast-rcnn": "9 times R-CNN's speed to train, 213 to test",
    "faster-rcnn": "5 images a second, proposals included",
    "dense": None,
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`time_budget`, `epoch_count` and `backbone` are options of `train`. None leaves the choice to each detector."""

    time_budget: str | float | None = json_field("time", default="40s")
    timed_image_count: int = json_field("timed_images", default=6)
    epoch_count: int | None = json_field("epochs", default=None)
    backbone: str | None = json_field("net", default=None)


DEFAULT_SETTINGS = Settings()
FULL_SETTINGS = Settings(time_budget=None, timed_image_count=24)


@dataclass(frozen=True)
class Measurement:
    """One detector's mean average precision on `image_count` images, and its speed."""

    image_count: int
    map50: float
    map: float
    training_seconds: float
    milliseconds_per_image: float


def run_experiment(data_path: Path, settings: Settings) -> Result:
    """Train and time each detector. One that fails is skipped, unless that leaves none."""
    timed_samples = load_dataset(data_path, task=DETECT).samples[: settings.timed_image_count]
    timed_sources = [sample.source for sample in timed_samples]
    measurements = {}
    errors = {}
    for name in PUBLISHED_RESULTS:
        log_info(f"Training {name}")
        try:
            measurements[name] = _measure_detector(name, data_path, timed_sources, settings)
        except StriateError as error:
            errors[name] = error
    if not measurements:
        # The last detector is the default one, which has the fewest requirements.
        raise list(errors.values())[-1]

    verdict = []
    for previous_name, name in pairwise(measurements):
        speedup = measurements[previous_name].milliseconds_per_image / measurements[name].milliseconds_per_image
        claim = f"{name} predicts faster than {previous_name}"
        verdict.append(format_verdict(claim, speedup > 1, f"{speedup:.1f} times"))
    verdict += [f"{name} was skipped. {error}" for name, error in errors.items()]
    best_name = max(measurements, key=lambda name: measurements[name].map50)
    best = measurements[best_name]
    cells: list[list[Cell]] = [
        [name, row.map50, row.map, row.training_seconds, row.milliseconds_per_image, PUBLISHED_RESULTS[name]]
        for name, row in measurements.items()
    ]
    points = [Line(name, [row.milliseconds_per_image], [row.map50]) for name, row in measurements.items()]
    plot = build_plot(points, "Milliseconds per image", "mAP50", log_x=True)
    budget_text = f"a time budget of {settings.time_budget}" if settings.time_budget else "no time budget"
    return Result(
        headline=f"{best_name} is the most accurate, with an mAP50 of {best.map50:.1%}",
        verdict=verdict,
        columns=[
            Column("detector", "Detector"),
            Column("map50", "mAP50", ".1%"),
            Column("map", "mAP", ".1%"),
            Column("seconds", "Training seconds", ".0f"),
            Column("milliseconds", "ms per image", ",.0f"),
            PUBLISHED_COLUMN,
        ],
        cells=cells,
        method=[
            f"Each model trains with {budget_text}, and is evaluated on {format_count(best.image_count, 'image')} of "
            f"{data_path.name}. The published figures are for VGG-16 on a GPU."
        ],
        sections=[Section("Accuracy against latency", [plot])],
    )


def _measure_detector(
    name: str, data_path: Path, timed_sources: Sequence[ImageSource], settings: Settings
) -> Measurement:
    with tempfile.TemporaryDirectory() as temporary_directory, silence_logging():
        start_time = time.monotonic()
        model: Detector = api.train(
            data_path,
            out=Path(temporary_directory) / "model",
            task=DETECT,
            detector=name,
            net=settings.backbone,
            time=settings.time_budget,
            # R-CNN is fitted in closed form, so it has no epochs.
            epochs=None if name == "rcnn" else settings.epoch_count,
        )
        training_seconds = time.monotonic() - start_time
        metrics = model.evaluate(data_path)
        if metrics.map50 is None or metrics.map is None:
            raise DatasetError(f"mAP cannot be estimated: {data_path} has no unseen image with an annotated object.")
        # The first call includes initialization, which is not timed.
        model.predict(timed_sources[:1])
        start_time = time.monotonic()
        model.predict(timed_sources)
        milliseconds_per_image = 1000 * (time.monotonic() - start_time) / len(timed_sources)
    return Measurement(metrics.images, metrics.map50, metrics.map, training_seconds, milliseconds_per_image)
