"""Pretrained networks on a labeled sample of ImageNet's classes, beside the results of the ImageNet challenge."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from striate import api
from striate.data.classes import match_class_spelling
from striate.data.dataset import CLASSIFY, Sample
from striate.data.listing import list_directory
from striate.data.loading import load_dataset
from striate.errors import DatasetError, StriateError
from striate.lab.result import NETWORK_COLUMN, Cell, Column, Result
from striate.lab.splits import shuffle_stratified
from striate.logging import format_count, log_info
from striate.model_types import Classifier
from striate.models.catalog import find_catalog_entry
from striate.reporting.page import Section
from striate.reporting.plot import Line, build_plot
from striate.serialization import json_field
from striate.tasks.classification.config import PostprocessingConfig

WORDNET_FILE_NAME = re.compile(r"(n\d{8})[^/]*")
COMPARABILITY_CAVEAT = (
    "The challenge's entries were mostly ensembles, evaluated on its own test set. A sample from ImageNet's training "
    "split understates the error of the networks here, which trained on those photos. So does a sample of easy classes."
)


@dataclass(frozen=True)
class ChallengeEntry:
    """A result of the ImageNet challenge. `catalog_name` is the most similar single network that Striate has."""

    name: str
    year: int
    top5_error_percent: float
    catalog_name: str | None

    def format_result(self) -> str:
        """Return text such as `VGG 7.3%`."""
        return f"{self.name} {self.top5_error_percent}%"


CHALLENGE_ENTRIES = (
    ChallengeEntry("AlexNet", 2012, 16.4, "alexnet"),
    ChallengeEntry("ZFNet", 2013, 11.2, None),
    ChallengeEntry("VGG", 2014, 7.3, "vgg16"),
    ChallengeEntry("GoogLeNet", 2014, 6.7, "googlenet"),
    ChallengeEntry("ResNet", 2015, 3.57, "resnet50"),
    ChallengeEntry("SENet", 2017, 2.25, "senet154"),
)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`network_names` are names that `striate.load` accepts."""

    network_names: tuple[str, ...] = json_field(
        "nets", default=("vgg16", "resnet18", "resnet50", "mobilenet_v3", "efficientnet_b0", "convnext_tiny")
    )
    max_image_count: int = json_field("images", default=250)


DEFAULT_SETTINGS = Settings()
FULL_SETTINGS = Settings(
    network_names=("alexnet", "googlenet", "inception_v3", "densenet121", "senet154", *DEFAULT_SETTINGS.network_names),
    max_image_count=2000,
)


@dataclass(frozen=True)
class Measurement:
    """One network's error rates and latency on `image_count` readable images."""

    image_count: int
    top1_error: float
    top5_error: float
    milliseconds_per_image: float


def run_experiment(data_path: Path, settings: Settings) -> Result:
    """Evaluate each network on the same images. One that cannot be loaded is skipped, unless that leaves none."""
    samples = shuffle_stratified(_load_samples(data_path))
    measurements = {}
    load_errors = {}
    for name in settings.network_names:
        log_info(f"{name}: {format_count(min(settings.max_image_count, len(samples)), 'image')}")
        try:
            model: Classifier = api.load(name)
        except StriateError as error:
            load_errors[name] = error
        else:
            known_samples = _match_model_classes(samples, model)[: settings.max_image_count]
            measurements[name] = _measure_model(model, known_samples, data_path)
    if not measurements:
        raise next(iter(load_errors.values()))

    best_name = min(measurements, key=lambda name: measurements[name].top1_error)
    best = measurements[best_name]
    fastest_name = min(measurements, key=lambda name: measurements[name].milliseconds_per_image)
    points = [Line(name, [row.milliseconds_per_image], [row.top1_error]) for name, row in measurements.items()]
    plot = build_plot(points, "Milliseconds per image", "Top-1 error", log_x=True)
    return Result(
        headline=f"{best_name} is the most accurate: {best.top1_error:.1%} top-1 and {best.top5_error:.1%} top-5 error",
        verdict=[
            f"{fastest_name} is the fastest, at {measurements[fastest_name].milliseconds_per_image:.0f} ms per image.",
            COMPARABILITY_CAVEAT,
            *(f"{name} was skipped. {error}" for name, error in load_errors.items()),
        ],
        columns=[
            NETWORK_COLUMN,
            Column("year", "Year"),
            Column("top1_error", "Top-1 error", ".1%"),
            Column("top5_error", "Top-5 error", ".1%"),
            Column("milliseconds", "ms per image", ".0f"),
            Column("published", "Challenge top-5 error"),
        ],
        cells=_make_rows(measurements),
        method=[
            f"{format_count(best.image_count, 'image')}, with each network's own resize and center crop. "
            "Times include decoding."
        ],
        sections=[Section("Error against latency", [plot])],
    )


def _load_samples(data_path: Path) -> list[Sample]:
    """Read files whose names start with a WordNet id, or else the test, validation or training split of a data set."""
    file_names = list_directory(data_path).images if data_path.is_dir() else []
    matches = [match for match in map(WORDNET_FILE_NAME.fullmatch, file_names) if match]
    if matches and len(matches) == len(file_names):
        return [Sample(match[0], data_path / match[0], labels=(match[1],)) for match in matches]
    dataset = load_dataset(data_path, task=CLASSIFY)
    preferred_split = next(split for split in ("test", "val", "train") if split in dataset.split_sizes)
    return [sample for sample in dataset.samples if sample.split == preferred_split]


def _match_model_classes(samples: Sequence[Sample], model: Classifier) -> list[Sample]:
    """Return the samples that have a class of `model`, with WordNet ids and other spellings replaced by its name."""
    class_ids = PostprocessingConfig.from_artifact(model.runtime.artifact).class_ids or []
    names_by_id = dict(zip(class_ids, model.classes))
    named_samples = [
        replace(sample, labels=tuple(names_by_id.get(label, label) for label in sample.labels)) for sample in samples
    ]
    classes = set(model.classes)
    return [
        sample for sample in match_class_spelling(named_samples, model.classes) if classes.intersection(sample.labels)
    ]


def _measure_model(model: Classifier, samples: Sequence[Sample], data_path: Path) -> Measurement:
    sources = [sample.source for sample in samples]
    # The first call includes initialization, which is not timed.
    model.predict(sources[:1])
    start_time = time.monotonic()
    outcomes = [
        (prediction.top5, set(sample.labels))
        for prediction, sample in zip(model.stream(sources), samples)
        if not prediction.error
    ]
    elapsed_seconds = time.monotonic() - start_time
    if not outcomes:
        raise DatasetError(
            f"{data_path} has no readable image of an ImageNet class. Name its directories like tench or n01440764."
        )
    return Measurement(
        image_count=len(outcomes),
        top1_error=sum(labels.isdisjoint(top5[:1]) for top5, labels in outcomes) / len(outcomes),
        top5_error=sum(labels.isdisjoint(top5) for top5, labels in outcomes) / len(outcomes),
        milliseconds_per_image=1000 * elapsed_seconds / len(outcomes),
    )


def _make_rows(measurements: Mapping[str, Measurement]) -> list[list[Cell]]:
    """Return a row per measured network and per other challenge entry, by year. An unknown year comes last."""
    published_results = {entry.catalog_name: entry.format_result() for entry in CHALLENGE_ENTRIES}
    rows: list[list[Cell]] = []
    for name, row in measurements.items():
        catalog_entry = find_catalog_entry(name)
        year = catalog_entry.year if catalog_entry else None
        published = published_results.get(name)
        rows.append([name, year, row.top1_error, row.top5_error, row.milliseconds_per_image, published])
    for entry in CHALLENGE_ENTRIES:
        if entry.catalog_name not in measurements:
            rows.append([entry.name, entry.year, None, None, None, entry.format_result()])
    return sorted(rows, key=lambda cells: (cells[1] is None, cells[1]))
