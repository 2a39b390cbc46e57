"""One network from scratch, frozen and fine-tuned, on training sets of increasing size."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from striate import api
from striate.data.dataset import Sample
from striate.errors import DatasetError
from striate.io.image import ImageSource
from striate.lab.result import EXPECTED_COLUMN, SECONDS_COLUMN, Cell, Column, Result
from striate.lab.splits import load_sample_splits
from striate.lab.verdicts import evaluate_superiority
from striate.logging import format_count, log_info, silence_logging
from striate.model_types import Classifier
from striate.reporting.page import Section
from striate.reporting.plot import Line, build_plot
from striate.serialization import json_field

MIN_IMAGES_PER_CLASS = 3
BATCH_SIZE = 32


@dataclass(frozen=True)
class Strategy:
    """A way to train. `key` is its column in the result, and `scratch` and `unfreeze` are options of `train`."""

    key: str
    name: str
    scratch: bool = False
    unfreeze: str = "auto"
    uses_gradient_descent: bool = True


SCRATCH = Strategy("from_scratch", "from scratch", scratch=True)
FROZEN = Strategy("frozen", "frozen", unfreeze="none", uses_gradient_descent=False)
FINE_TUNED = Strategy("fine_tuned", "fine-tuned", unfreeze="all")
STRATEGIES = (SCRATCH, FROZEN, FINE_TUNED)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`sample_budget` is the number of images, counting repeats, that each run of gradient descent trains on."""

    backbone: str = json_field("net", default="resnet18.tv_in1k")
    input_size: int = json_field("side", default=64)
    train_counts: tuple[int, ...] = json_field("amounts", default=(50, 250, 1500))
    sample_budget: int = json_field("shown", default=4500)
    test_count: int = json_field("test", default=1000)


DEFAULT_SETTINGS = Settings()
FULL_SETTINGS = Settings(input_size=96, train_counts=(50, 150, 500, 1500, 5000), sample_budget=40_000, test_count=5000)


def run_experiment(data_path: Path, settings: Settings) -> Result:
    """Train with each strategy on each prefix of the training split, and compare the test errors."""
    splits = load_sample_splits(data_path, max_val_count=0)
    test_samples = splits.test[: settings.test_count]
    min_train_count = MIN_IMAGES_PER_CLASS * len(splits.classes)
    train_counts = sorted({min(max(count, min_train_count), len(splits.train)) for count in settings.train_counts})
    min_count = train_counts[0]
    max_count = train_counts[-1]
    expectations = {max_count: "fine-tuned is best", min_count: "frozen is best"}

    errors: dict[int, dict[Strategy, float]] = {}
    cells: list[list[Cell]] = []
    for count in train_counts:
        start_time = time.monotonic()
        errors[count] = {
            strategy: _measure_test_error(strategy, splits.train[:count], test_samples, settings)
            for strategy in STRATEGIES
        }
        cells.append([count, *errors[count].values(), time.monotonic() - start_time, expectations.get(count)])

    def compare_strategies(count: int, strategy: Strategy, baseline: Strategy) -> str:
        claim = f"with {count:,} images, {strategy.name} beats {baseline.name}"
        return evaluate_superiority(claim, errors[count][strategy], errors[count][baseline], len(test_samples))

    lines = [
        Line(strategy.name, train_counts, [errors[count][strategy] for count in train_counts])
        for strategy in STRATEGIES
    ]
    plot = build_plot(lines, "Training images", "Test error", log_x=True)
    return Result(
        headline=(
            f"With {min_count:,} images: {errors[min_count][FROZEN]:.1%} error with a frozen backbone, "
            f"and {errors[min_count][SCRATCH]:.1%} from scratch"
        ),
        verdict=[
            compare_strategies(min_count, FROZEN, SCRATCH),
            compare_strategies(min_count, FROZEN, FINE_TUNED),
            compare_strategies(max_count, FINE_TUNED, SCRATCH),
            compare_strategies(max_count, FINE_TUNED, FROZEN),
        ],
        columns=[
            Column("images", "Training images", ","),
            *(Column(strategy.key, f"Error {strategy.name}", ".1%") for strategy in STRATEGIES),
            SECONDS_COLUMN,
            EXPECTED_COLUMN,
        ],
        cells=cells,
        method=[
            f"{splits.name} at {settings.input_size} px, {len(splits.classes)} classes, "
            f"{format_count(len(test_samples), 'test image')}.",
            f"Each model comes from striate train --net {settings.backbone}, with --scratch, --unfreeze none or "
            "--unfreeze all. The frozen backbone has a closed-form head. The others train on about "
            f"{settings.sample_budget:,} images, counting repeats, and hold out some of their images for validation.",
        ],
        sections=[Section("Error against training set size", [plot])],
    )


def _measure_test_error(
    strategy: Strategy, train_samples: Sequence[Sample], test_samples: Sequence[Sample], settings: Settings
) -> float:
    log_info(f"{strategy.name}: {format_count(len(train_samples), 'image')}")
    epoch_count = max(1, settings.sample_budget // len(train_samples))
    with tempfile.TemporaryDirectory() as temporary_directory, silence_logging():
        model: Classifier = api.train(
            *_unzip_samples(train_samples),
            out=Path(temporary_directory) / "model",
            net=settings.backbone,
            size=settings.input_size,
            scratch=strategy.scratch,
            unfreeze=strategy.unfreeze,
            epochs=epoch_count if strategy.uses_gradient_descent else None,
            batch=BATCH_SIZE if strategy.uses_gradient_descent else None,
        )
        accuracy = model.evaluate(*_unzip_samples(test_samples)).accuracy
    if accuracy is None:
        raise DatasetError("Accuracy cannot be estimated: no readable test image differs from the training images.")
    return 1 - accuracy


def _unzip_samples(samples: Sequence[Sample]) -> tuple[list[ImageSource], list[str]]:
    return [sample.source for sample in samples], [sample.labels[0] for sample in samples]
