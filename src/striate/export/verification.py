"""The inputs on which an export is compared with the saved model, and the result of running a model on them."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from striate.concurrency import map_in_threads
from striate.data.dataset import Dataset, Sample
from striate.errors import DatasetError
from striate.evaluation.leakage import partition_by_training
from striate.graphs.sample_photos import get_sample_photo_paths
from striate.inference.comparison import Comparable, Comparison, Scorable
from striate.inference.predictor import Predictor
from striate.inference.runtime import Runtime
from striate.io.decode import decode_image
from striate.io.image import ImageSource

MIN_IMAGES_FOR_INT8 = 20
CALIBRATION_IMAGE_COUNT = 48
# Images larger than this are verified in proportionally smaller numbers.
REFERENCE_SIZE = 224
# Each stock photo gives its whole and these quarters, as fractions (x0, y0, x1, y1), and their mirror images.
STOCK_PHOTO_CROPS = ((0, 0, 1, 1), (0, 0, 0.6, 0.6), (0.4, 0, 1, 0.6), (0, 0.4, 0.6, 1), (0.4, 0.4, 1, 1))


@dataclass(frozen=True, kw_only=True)
class VerificationSet:
    """Inputs that two forms of a model must give the same results for.

    Attributes:
        description: A singular noun phrase for one input, such as `unseen image`.
        inputs: Whatever `create_runner`'s functions take.
        create_runner: Returns a function that runs one form of the model on one input.
        is_user_data: Whether the inputs are like those that the model will be given.
        labels: The class labels of each input, if they are unseen images labeled with the model's classes.
        calibration_images: uint8 pixels of shape (height, width, 3), for the ranges of int8 activations.
        supports_int8: False for a model that is exported in float32 only.
    """

    description: str
    inputs: Sequence[Any]
    create_runner: Callable[[Runtime], Callable[[Any], Comparable]]
    is_user_data: bool = True
    labels: Sequence[tuple[str, ...]] | None = None
    calibration_images: Sequence[np.ndarray] = ()
    supports_int8: bool = True

    def run_model(self, runtime: Runtime) -> VerificationRun:
        """Run one form of the model on every input, on all cores, and time it."""
        run_input = self.create_runner(runtime)
        run_input(self.inputs[0])  # The first call allocates the session's buffers.
        start_time = time.perf_counter()
        results = list(map_in_threads(run_input, self.inputs))
        inputs_per_second = len(results) / (time.perf_counter() - start_time)
        accuracy = None
        scorable_results = [result for result in results if isinstance(result, Scorable)]
        if self.labels and scorable_results:
            is_correct = [result.matches_labels(labels) for result, labels in zip(scorable_results, self.labels)]
            accuracy = float(np.mean(is_correct))
        return VerificationRun(results, inputs_per_second, accuracy)


@dataclass(frozen=True)
class VerificationRun:
    """One form of a model on a `VerificationSet`. `accuracy` is None unless the set has labels."""

    results: Sequence[Any]
    inputs_per_second: float
    accuracy: float | None

    def compare(self, reference: VerificationRun) -> Comparison | None:
        """Return the mean over the inputs that give something to compare, or None if none does."""
        pairs = zip(self.results, reference.results)
        comparisons = list(filter(None, (result.compare(reference_result) for result, reference_result in pairs)))
        if not comparisons:
            return None
        return Comparison(
            agreement=float(np.mean([comparison.agreement for comparison in comparisons])),
            confidence_gap=float(np.mean([comparison.confidence_gap for comparison in comparisons])),
        )


def collect_verification_images(
    create_predictor: Callable[[Runtime], Predictor[Any, Any]],
    runtime: Runtime,
    dataset: Dataset | None,
    max_count: int,
) -> VerificationSet:
    """Return up to `max_count` images for a model that takes images.

    They come from the validation split of `dataset`, or its test split, or its training split; and without a data set,
    from two stock photos.
    """
    predictor = create_predictor(runtime)

    def load_inputs(sources: Sequence[ImageSource]) -> list[Any]:
        return list(map_in_threads(predictor.load_input, sources))

    def create_runner(other_runtime: Runtime) -> Callable[[Any], Comparable]:
        return create_predictor(other_runtime).predict_comparable

    if dataset is None:
        inputs = load_inputs(_make_stock_photo_views())
        return VerificationSet(
            description="stock photo", inputs=inputs, create_runner=create_runner, is_user_data=False
        )

    scaled_count = max_count * REFERENCE_SIZE**2 // predictor.preprocessing.size**2
    count = min(max_count, max(MIN_IMAGES_FOR_INT8, scaled_count))
    splits = [[sample for sample in dataset.samples if sample.split == split] for split in ("val", "test", "train")]
    seen_samples, unseen_samples = partition_by_training(runtime.artifact, _draw(next(filter(None, splits)), count))
    if not (seen_samples or unseen_samples):
        raise DatasetError(f"No image in {dataset.name} can be read. Run `striate check` on it.")

    readable_samples = seen_samples + unseen_samples
    labels = None
    if len(unseen_samples) >= min(MIN_IMAGES_FOR_INT8, len(readable_samples)):
        description = "unseen image"
        inputs = load_inputs([sample.source for sample in unseen_samples])
        if {label for sample in unseen_samples for label in sample.labels} <= set(runtime.manifest.classes):
            labels = [sample.labels for sample in unseen_samples]
    else:
        # The model is more confident on images that it knows, which would hide errors. These crops are new to it.
        description = "cropped training image"
        inputs = list(map_in_threads(lambda sample: _load_cropped_input(predictor, sample), readable_samples))

    training_samples = partition_by_training(runtime.artifact, _draw(splits[2], min(count, CALIBRATION_IMAGE_COUNT)))[0]
    calibration_inputs = load_inputs([sample.source for sample in training_samples]) or inputs[:CALIBRATION_IMAGE_COUNT]
    return VerificationSet(
        description=description,
        inputs=inputs,
        create_runner=create_runner,
        labels=labels,
        calibration_images=[predictor.get_pixels(calibration_input) for calibration_input in calibration_inputs],
    )


def _draw(samples: Sequence[Sample], count: int) -> list[Sample]:
    return [samples[index] for index in np.random.default_rng(0).permutation(len(samples))[:count].tolist()]


def _load_cropped_input(predictor: Predictor[Any, Any], sample: Sample) -> Any:
    preprocessing = predictor.preprocessing
    image = preprocessing.decode(sample.source).to_rgb(preprocessing.value_range)
    return predictor.load_input(np.asarray(image)[image.height // 10 :, image.width // 10 :])


def _make_stock_photo_views() -> list[Image.Image]:
    views = []
    for path in get_sample_photo_paths():
        photo = decode_image(path).to_rgb(None)
        for fractions in STOCK_PHOTO_CROPS:
            x0, y0, x1, y1 = np.multiply(fractions, photo.size * 2)
            crop = photo.crop((x0, y0, x1, y1))
            views += [crop, ImageOps.mirror(crop)]
    return views
