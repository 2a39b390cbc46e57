"""Rotated, scaled and translated digits, classified with and without a spatial transformer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import torch
from PIL import ImageDraw
from torch.nn import functional

from striate.lab.classifier import Hyperparameters, InMemoryClassifier, train_classifier
from striate.lab.figures import make_figure, upscale_image
from striate.lab.result import EXPECTED_COLUMN, NETWORK_COLUMN, PARAMETERS_COLUMN, SECONDS_COLUMN, Cell, Column, Result
from striate.lab.tensor_data import TensorSplit, load_tensor_splits
from striate.lab.verdicts import evaluate_superiority, format_verdict
from striate.models.architectures.spatial_transformer import SpatialTransformer
from striate.reporting.page import Figure, Gallery, Section
from striate.reporting.plot import Line, build_plot
from striate.reporting.thumbnails import encode_data_uri
from striate.serialization import json_field

# The baselines spend the transformer's parameters on a wider dense layer, or on another convolution.
BASELINE_SPECS = {
    "wider": "bn,conv16k5s2,maxpool,conv32,maxpool,dense216",
    "deeper": "bn,conv16k5s2,conv32,maxpool,conv64,maxpool,dense96",
}
TRANSFORMER = "transformer"
LAYER_SPECS = BASELINE_SPECS | {TRANSFORMER: "stn,bn,conv16k5s2,maxpool,conv32,maxpool,dense48"}
SEEDS = (0, 1, 2)

CANVAS_SCALE = 1.5
MAX_ROTATION_DEGREES = 45
MIN_SCALE = 0.7
MAX_SCALE = 1.2
DISTORTION_BATCH_SIZE = 2000
GALLERY_IMAGE_COUNT = 6


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`input_size` is that of an image before it is placed on the canvas."""

    input_size: int = json_field("side", default=28)
    step_count: int = json_field("steps", default=2400)
    evaluation_count: int = json_field("checks", default=6)


DEFAULT_SETTINGS = Settings()
FULL_SETTINGS = Settings(step_count=30_000, evaluation_count=15)


def run_experiment(data_path: Path, settings: Settings) -> Result:
    """Train each network once per seed on distorted images, and compare the mean test errors."""
    splits = load_tensor_splits(data_path, settings.input_size)
    splits = replace(
        splits,
        train=distort_split(splits.train, seed=0),
        val=distort_split(splits.val, seed=1),
        test=distort_split(splits.test, seed=2),
    )
    hyperparameters = Hyperparameters(step_count=settings.step_count, evaluation_count=settings.evaluation_count)
    runs_by_name = {}
    test_errors = {}
    cells: list[list[Cell]] = []
    lines = []
    for name, spec in LAYER_SPECS.items():
        runs = [
            train_classifier(f"{name}, seed {seed}", spec, splits, replace(hyperparameters, seed=seed))
            for seed in SEEDS
        ]
        errors = [run.compute_error_rate(splits.test) for run in runs]
        runs_by_name[name] = runs
        test_errors[name] = errors
        total_seconds = sum(run.training_seconds for run in runs)
        expected = "lower error" if name == TRANSFORMER else None
        cells.append([name, runs[0].count_parameters(), *errors, fmean(errors), total_seconds, expected])
        mean_val_errors = [fmean(values) for values in zip(*(run.curves.val_errors for run in runs))]
        lines.append(Line(name, runs[0].curves.steps, mean_val_errors))

    best_baseline_error = min(fmean(test_errors[name]) for name in BASELINE_SPECS)
    return Result(
        headline=(
            f"{fmean(test_errors[TRANSFORMER]):.2%} error with the transformer, "
            f"and {best_baseline_error:.2%} at best without"
        ),
        verdict=_compare_with_baselines(test_errors, len(splits.test)),
        columns=[
            NETWORK_COLUMN,
            PARAMETERS_COLUMN,
            *(Column(f"seed_{seed}", f"Seed {seed}", ".2%") for seed in SEEDS),
            Column("test_error", "Mean test error", ".2%"),
            SECONDS_COLUMN,
            EXPECTED_COLUMN,
        ],
        cells=cells,
        method=[
            splits.describe_sizes(),
            f"Each image is rotated by up to {MAX_ROTATION_DEGREES} degrees, scaled by {MIN_SCALE} to {MAX_SCALE}, and "
            f"placed at a random position on a black canvas. Each network takes {settings.step_count:,} steps.",
            *(f"{name}: {spec}" for name, spec in LAYER_SPECS.items()),
        ],
        sections=[
            Section("Sampled regions", [_build_sampling_gallery(runs_by_name[TRANSFORMER][0])]),
            Section("Mean validation error", [build_plot(lines, "Steps", "Validation error")]),
        ],
    )


def distort_split(split: TensorSplit, seed: int) -> TensorSplit:
    """Rotate, scale and translate each image at random, onto a black canvas of `CANVAS_SCALE` times its size."""
    generator = torch.Generator().manual_seed(seed)
    canvas_size = round(CANVAS_SCALE * split.images.shape[2])
    batches = []
    for images in split.images.split(DISTORTION_BATCH_SIZE):
        angle_draws, scale_draws, x_draws, y_draws = torch.rand(4, len(images), generator=generator)
        angles = torch.deg2rad(MAX_ROTATION_DEGREES * (2 * angle_draws - 1))
        scales = MIN_SCALE + (MAX_SCALE - MIN_SCALE) * scale_draws
        centers = (2 * torch.stack([x_draws, y_draws], dim=1) - 1) * (1 - scales / CANVAS_SCALE)[:, None]
        # These map canvas coordinates to image coordinates, both of which run from -1 to 1.
        rotations = torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], dim=1).view(-1, 2, 2)
        linear_maps = rotations * (CANVAS_SCALE / scales)[:, None, None]
        transforms = torch.cat([linear_maps, -linear_maps @ centers[:, :, None]], dim=2)
        grid = functional.affine_grid(transforms, [len(images), 1, canvas_size, canvas_size], align_corners=False)
        batches.append(functional.grid_sample(images.float(), grid, align_corners=False).round().byte())
    return TensorSplit(torch.cat(batches), split.labels)


def _compare_with_baselines(test_errors: Mapping[str, Sequence[float]], image_count: int) -> list[str]:
    """Return two verdicts per baseline, from each network's test error for each seed."""
    transformer_errors = test_errors[TRANSFORMER]
    verdicts = []
    for name in BASELINE_SPECS:
        claim = f"the transformer beats the {name} network"
        win_count = sum(error < baseline_error for error, baseline_error in zip(transformer_errors, test_errors[name]))
        verdicts += [
            evaluate_superiority(claim, fmean(transformer_errors), fmean(test_errors[name]), image_count),
            format_verdict("it does so with every seed", win_count == len(SEEDS), f"{win_count} of {len(SEEDS)}"),
        ]
    return verdicts


def _build_sampling_gallery(classifier: InMemoryClassifier) -> Gallery:
    """Show test images with the region that the transformer samples, followed by its outputs."""
    examples = classifier.splits.test.take_first(GALLERY_IMAGE_COUNT)
    transformer = next(layer for layer in classifier.network.modules() if isinstance(layer, SpatialTransformer))
    with classifier.device.activate(), torch.no_grad():
        transforms = transformer.predict_transform(classifier.normalize_images(examples.images)).cpu()
    grid = functional.affine_grid(transforms, list(examples.images.shape), align_corners=False)
    outputs = functional.grid_sample(examples.images.float(), grid, padding_mode="border", align_corners=False)
    homogeneous_corners = torch.tensor([[-1.0, -1, 1], [1, -1, 1], [1, 1, 1], [-1, 1, 1]])
    figures = []
    for image, transform, label in zip(examples.images, transforms, examples.labels.tolist()):
        canvas = upscale_image(image)
        polygon = (homogeneous_corners @ transform.T + 1) / 2 * canvas.width
        ImageDraw.Draw(canvas).polygon(polygon.flatten().tolist(), outline="orange", width=3)
        figures.append(Figure(encode_data_uri(canvas), f"A test image of {classifier.splits.classes[label]}"))
    return Gallery([*figures, *(make_figure(output, "After the transformer") for output in outputs)])
