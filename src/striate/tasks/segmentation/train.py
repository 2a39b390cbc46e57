"""The training recipe of semantic segmentation."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from striate.concurrency import map_in_threads
from striate.data.classes import collect_classes, get_dataset_classes
from striate.data.dataset import Sample
from striate.errors import DatasetError
from striate.structures.annotations import SemanticMask
from striate.structures.masks import IGNORE_INDEX
from striate.tasks.dense.model import AnyTrainableHead
from striate.tasks.dense.run import ModelDesign
from striate.tasks.dense.train import GradientRecipe
from striate.tasks.dense.views import read_training_class_map
from striate.tasks.segmentation.config import SegmentationHeadConfig, SegmentationPostprocessing
from striate.tasks.segmentation.evaluate import SegmentationEvaluator
from striate.tasks.segmentation.geometry import choose_mask_geometry, measure_classes
from striate.tasks.segmentation.model import FEATURE_STRIDE, SegmentationHead
from striate.training.data import TrainingData

# The classes are measured on evenly spaced masks, and on those with the most classes, which include the rare ones.
EVENLY_SPACED_MASK_COUNT = 40
MOST_DIVERSE_MASK_COUNT = 10


class SegmentationRecipe(GradientRecipe):
    """Chooses the input size and the class weights from a sample of the masks."""

    def design_model(self, data: TrainingData) -> ModelDesign[AnyTrainableHead]:
        samples = data.train_samples
        trained_classes = set(collect_classes(samples))
        classes = [name for name in get_dataset_classes(data.audit.dataset) if name in trained_classes]
        if not 2 <= len(classes) <= IGNORE_INDEX:
            raise DatasetError(
                f"Segmentation requires 2 to {IGNORE_INDEX} classes, but the training masks have {len(classes)}."
            )
        measurements = _measure_sample_of_masks(samples, classes)
        areas = measurements[0]
        class_fractions = (areas / max(areas.sum(), 1e-9)).round(5).tolist()
        annotation = samples[0].annotation
        mask_encoding = annotation.encoding.to_json() if isinstance(annotation, SemanticMask) else None
        return ModelDesign(
            description="an FPN decoder",
            classes=classes,
            geometry=choose_mask_geometry(samples, data.preprocessing, measurements, self.context.config.size),
            min_stride=FEATURE_STRIDE,
            head_config=SegmentationHeadConfig(class_fractions),
            build_head=partial(SegmentationHead, class_fractions=class_fractions),
            postprocessing=SegmentationPostprocessing(mask_encoding),
            create_evaluator=SegmentationEvaluator,
        )


def _measure_sample_of_masks(samples: Sequence[Sample], classes: Sequence[str]) -> np.ndarray:
    def measure_sample(sample: Sample) -> np.ndarray:
        return measure_classes(read_training_class_map(sample, classes), len(classes))

    evenly_spaced = samples[:: len(samples) // EVENLY_SPACED_MASK_COUNT + 1]
    most_diverse = sorted(samples, key=lambda sample: -len(sample.labels))[:MOST_DIVERSE_MASK_COUNT]
    return np.sum(list(map_in_threads(measure_sample, [*evenly_spaced, *most_diverse])), axis=0)
