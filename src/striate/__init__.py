"""Striate turns a folder of images into a trained, explained, deployable convolutional network.

    model = striate.train("flowers/")
    model.predict("rose.jpg").label

Start with `train`, `load` and `check`. `Model` predicts, evaluates, explains and exports.
"""

import importlib
from typing import TYPE_CHECKING

from striate.environment import VERSION
from striate.errors import (
    DatasetError,
    DeviceError,
    ExportError,
    ImageError,
    ImageTooLargeError,
    InvalidParameterError,
    InvalidTypeError,
    MissingDependencyError,
    ModelFormatError,
    NetworkAccessError,
    OutputExistsError,
    PathNotFoundError,
    StriateError,
    TrainingError,
    UnsupportedOperationError,
)

__version__ = VERSION
__all__ = [
    "Audit",
    "CaptionMetrics",
    "CaptionPrediction",
    "Captioner",
    "ClassificationMetrics",
    "ClassificationPrediction",
    "Classifier",
    "DatasetError",
    "DetectedObject",
    "DetectionMetrics",
    "DetectionPrediction",
    "Detector",
    "DeviceError",
    "EpochRecord",
    "Explanation",
    "ExportError",
    "ExportResult",
    "GenerationMetrics",
    "Generator",
    "ImageError",
    "ImageTooLargeError",
    "InvalidParameterError",
    "InvalidTypeError",
    "LabelIssue",
    "Metrics",
    "MissingDependencyError",
    "Model",
    "ModelComparison",
    "ModelFormatError",
    "NetworkAccessError",
    "OutputExistsError",
    "PathNotFoundError",
    "Prediction",
    "SearchResult",
    "SegmentationMetrics",
    "SegmentationPrediction",
    "Segmenter",
    "StriateError",
    "TrainingError",
    "UnsupportedOperationError",
    "check",
    "compare",
    "load",
    "to_dataframe",
    "train",
]

# These are imported on first use, so that `striate --help` does not wait for NumPy.
_LAZY_EXPORTS = {
    "striate.api": ("ModelComparison", "check", "compare", "load", "train"),
    "striate.artifacts.manifest": ("EpochRecord",),
    "striate.data.audit.audit": ("Audit",),
    "striate.evaluation.metrics": ("Metrics",),
    "striate.explain.explanation": ("Explanation",),
    "striate.export.result": ("ExportResult",),
    "striate.inference.prediction": ("Prediction",),
    "striate.inference.tables": ("to_dataframe",),
    "striate.model": ("Model",),
    "striate.model_types": ("Captioner", "Classifier", "Detector", "Generator", "Segmenter"),
    "striate.tasks.base": ("SearchResult",),
    "striate.tasks.captioning.metrics": ("CaptionMetrics",),
    "striate.tasks.captioning.predict": ("CaptionPrediction",),
    "striate.tasks.classification.metrics": ("ClassificationMetrics", "LabelIssue"),
    "striate.tasks.classification.predict": ("ClassificationPrediction",),
    "striate.tasks.detection.metrics": ("DetectionMetrics",),
    "striate.tasks.detection.predict": ("DetectedObject", "DetectionPrediction"),
    "striate.tasks.generation.metrics": ("GenerationMetrics",),
    "striate.tasks.segmentation.metrics": ("SegmentationMetrics",),
    "striate.tasks.segmentation.predict": ("SegmentationPrediction",),
}

if TYPE_CHECKING:
    from striate.api import ModelComparison, check, compare, load, train
    from striate.artifacts.manifest import EpochRecord
    from striate.data.audit.audit import Audit
    from striate.evaluation.metrics import Metrics
    from striate.explain.explanation import Explanation
    from striate.export.result import ExportResult
    from striate.inference.prediction import Prediction
    from striate.inference.tables import to_dataframe
    from striate.model import Model
    from striate.model_types import Captioner, Classifier, Detector, Generator, Segmenter
    from striate.tasks.base import SearchResult
    from striate.tasks.captioning.metrics import CaptionMetrics
    from striate.tasks.captioning.predict import CaptionPrediction
    from striate.tasks.classification.metrics import ClassificationMetrics, LabelIssue
    from striate.tasks.classification.predict import ClassificationPrediction
    from striate.tasks.detection.metrics import DetectionMetrics
    from striate.tasks.detection.predict import DetectedObject, DetectionPrediction
    from striate.tasks.generation.metrics import GenerationMetrics
    from striate.tasks.segmentation.metrics import SegmentationMetrics
    from striate.tasks.segmentation.predict import SegmentationPrediction
else:

    def __getattr__(name: str) -> object:
        for module_name, exported_names in _LAZY_EXPORTS.items():
            if name in exported_names:
                return getattr(importlib.import_module(module_name), name)
        raise AttributeError(f"module 'striate' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
