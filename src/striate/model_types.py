"""`Model` with the prediction and metrics types of each task, for annotations."""

from striate.inference.prediction import Prediction
from striate.model import Model
from striate.tasks.captioning.metrics import CaptionMetrics
from striate.tasks.captioning.predict import CaptionPrediction
from striate.tasks.classification.metrics import ClassificationMetrics
from striate.tasks.classification.predict import ClassificationPrediction
from striate.tasks.detection.metrics import DetectionMetrics
from striate.tasks.detection.predict import DetectionPrediction
from striate.tasks.generation.metrics import GenerationMetrics
from striate.tasks.segmentation.metrics import SegmentationMetrics
from striate.tasks.segmentation.predict import SegmentationPrediction

Classifier = Model[ClassificationPrediction, ClassificationMetrics]
Detector = Model[DetectionPrediction, DetectionMetrics]
Segmenter = Model[SegmentationPrediction, SegmentationMetrics]
Captioner = Model[CaptionPrediction, CaptionMetrics]
Generator = Model[Prediction, GenerationMetrics]
