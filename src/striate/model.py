"""`Model`: everything that can be done with a trained model."""

import html
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast, overload

import numpy as np
from PIL import Image

from striate.artifacts.artifact import REPORT_FILE
from striate.artifacts.manifest import EpochRecord, Manifest
from striate.artifacts.provenance import find_training_dataset
from striate.data.dataset import Dataset, GroupRule, Sample
from striate.data.loading import load_dataset
from striate.errors import (
    ImageError,
    UnsupportedOperationError,
)
from striate.evaluation.evaluator import evaluate_model
from striate.evaluation.leakage import UNRELATED_GROUPS
from striate.evaluation.metrics import Metrics, format_names
from striate.explain.explanation import ExplainRequest, Explanation
from striate.export.result import ExportResult
from striate.inference.inputs import expand_images
from striate.inference.prediction import Prediction
from striate.inference.predictor import PredictOptions, Predictor
from striate.inference.runtime import Runtime
from striate.io.image import ImageSource
from striate.io.sources import is_single_image
from striate.logging import format_count
from striate.reporting.page import validate_report_path
from striate.tasks.base import (
    ExplainMixin,
    GenerateMixin,
    GenerateOptions,
    PredictMixin,
    SearchMixin,
    SearchResult,
    Task,
)
from striate.tasks.classification.metrics import LabelIssue
from striate.tasks.registry import get_task, list_task_names

if TYPE_CHECKING:
    from torch import nn

# An alias is evaluated lazily, so `help` and `inspect.signature` work without importing torch.
type TorchModule = nn.Module
PathArgument = str | os.PathLike[str]
IgnoreArgument = str | int | Iterable[str | int] | None


class Model[PredictionT: Prediction, MetricsT: Metrics]:
    """A trained model, as `striate.train` and `striate.load` return it. It may be used from many threads.

    The type parameters are those of its task. `striate.Detector` and its siblings name each combination.

    Attributes:
        runtime: The manifest, the files and the loaded graphs.
        task: The task's implementation. `task.name` is `classify`, `detect` and so on.
    """

    def __init__(self, runtime: Runtime, training_samples: Sequence[Sample] = ()) -> None:
        """`training_samples` supply the absolute paths of `likely_wrong_labels`, which a saved model does not hold."""
        self.runtime = runtime
        self.task: Task = get_task(runtime.manifest.task)
        self._absolute_path = runtime.artifact.path.absolute()
        issue_files = {issue.file for issue in self._parse_label_issues()} if training_samples else set()
        self._issue_references: dict[str | None, str | None] = {
            sample.name: sample.reference for sample in training_samples if sample.name in issue_files
        }

    def __repr__(self) -> str:
        return f"<striate.Model {self.path}: {self.task.name}, {format_count(len(self.classes), 'class')}>"

    def _repr_html_(self) -> str:
        """Return a summary table, for a notebook."""
        rows = {
            "Model": str(self.path),
            "Task": self.task.name,
            "Classes": format_names(self.classes),
            "Method": self.manifest.training.method,
            "Metrics": " ".join(self.scores.summarize().lines) if self.scores.scored_on else "",
        }
        cells = [f"<tr><th>{name}</th><td>{html.escape(value)}</td></tr>" for name, value in rows.items() if value]
        return f"<table>{''.join(cells)}</table>"

    @property
    def manifest(self) -> Manifest:
        """The contents of `model.json`."""
        return self.runtime.manifest

    @property
    def path(self) -> Path:
        """The model's directory or export file: as it was given, or absolute if the working directory has changed."""
        given_path = self.runtime.artifact.path
        return given_path if given_path.absolute() == self._absolute_path else self._absolute_path

    @property
    def report(self) -> Path:
        """The HTML report that training wrote."""
        return self.path / REPORT_FILE

    @property
    def classes(self) -> list[str]:
        """The class names, in output order."""
        return self.manifest.classes

    @property
    def scores(self) -> MetricsT:
        """The metrics that training estimated on held-out images."""
        return cast("MetricsT", self.runtime.artifact.parse_section(self.task.metrics_type, self.manifest.metrics))

    @property
    def history(self) -> list[EpochRecord]:
        """The loss and validation metric of each epoch, stage after stage. Empty for a head fitted in closed form."""
        return list(itertools.chain.from_iterable(self.manifest.training.histories))

    @property
    def likely_wrong_labels(self) -> list[LabelIssue]:
        """As many training images as are estimated to be mislabeled, the most confident rejection of a label first."""
        return [
            replace(issue, path=self._issue_references.get(issue.file) or issue.path)
            for issue in self._parse_label_issues()
        ]

    def create_predictor(self, options: PredictOptions | None = None) -> Predictor[Any, PredictionT]:
        """Return the task's predictor, which works on decoded images and knows the columns of the result table."""
        return self._require_capability(PredictMixin, "predict").create_predictor(self.runtime, options)

    @overload
    def predict(  # type: ignore[overload-overlap]
        self,
        images: PathArgument | bytes | Image.Image,
        crops: int = 1,
        *,
        save: PathArgument | None = None,
        confidence: float | None = None,
        tile: bool = False,
    ) -> PredictionT: ...

    @overload
    def predict(
        self,
        images: Sequence[object],
        crops: int = 1,
        *,
        save: PathArgument | None = None,
        confidence: float | None = None,
        tile: bool = False,
    ) -> list[PredictionT]: ...

    @overload
    def predict(
        self,
        images: object,
        crops: int = 1,
        *,
        save: PathArgument | None = None,
        confidence: float | None = None,
        tile: bool = False,
    ) -> Any: ...

    def predict(
        self,
        images: object,
        crops: int = 1,
        *,
        save: PathArgument | None = None,
        confidence: float | None = None,
        tile: bool = False,
    ) -> PredictionT | list[PredictionT]:
        """Predict on one image, or on many.

        Args:
            images: One image: a path, bytes, a binary file, a PIL image, or an RGB array or tensor with its channels
                first or last. Or many: a list, a directory, a glob, a 4-D array, or a DataFrame with a column of
                images. A type checker takes a string for one image, so give it a directory as `["photos/"]`.
            crops: For a classifier, average 1 view, 2 (with the mirror image) or 10 (corners and center, mirrored).
            save: A directory for drawn images, masks and label files. A classifier copies each image by its class.
            confidence: For a detector, the minimum score of an object. The default was chosen in training.
            tile: For a detector or a segmenter, keep the training images' scale, as for a mosaic of them.

        Returns:
            One prediction for one image, and otherwise a list in input order, in which an unreadable image has `error`.

        Raises:
            ImageError: A single image cannot be read.
        """
        predictor = self.create_predictor(PredictOptions(crops, confidence, tile))
        is_single = is_single_image(images)
        # An iterator may be longer than memory, so its images are not kept for `plot`.
        keep_images = is_single or isinstance(images, Sized)
        predictions = list(_stream_predictions(predictor, expand_images(images), save, keep_images))
        if not is_single:
            return predictions
        (prediction,) = predictions
        if prediction.error:
            raise ImageError(f"{prediction.path or 'The image'}: {prediction.error}")
        return prediction

    def stream(
        self,
        images: object,
        crops: int = 1,
        *,
        save: PathArgument | None = None,
        confidence: float | None = None,
        tile: bool = False,
    ) -> Iterator[PredictionT]:
        """Yield predictions one by one, in input order and in constant memory. The arguments are those of `predict`."""
        predictor = self.create_predictor(PredictOptions(crops, confidence, tile))
        return _stream_predictions(predictor, expand_images(images), save, keep_images=False)

    def evaluate(
        self,
        data: object,
        labels: object = None,
        *,
        crops: int = 1,
        report: PathArgument | None = None,
        overwrite: bool = False,
        label_column: str | None = None,
        group: object = None,
        ignore: IgnoreArgument = None,
    ) -> MetricsT:
        """Score the model on the test split of `data`, or on all of it if it has none.

        Training images, their duplicates and their groups are left out, and counted in `left_out`.

        Args:
            data: As for `striate.train`, and so are `labels`, `label_column` and `ignore`.
            group: As for `striate.train`. By default, the column or pattern that the model was trained with. `"none"`
                says that groups with the names of training groups are other groups.
            crops: As for `predict`.
            report: Also write a report to this `.html` file.
            overwrite: Replace a file at `report`.

        Raises:
            DatasetError: The data cannot be read, or no unseen image remains.
        """
        report_path = validate_report_path(report, overwrite) if report else None
        evaluator = self.task.create_evaluator(self.runtime, PredictOptions(crops))
        are_groups_unrelated = isinstance(group, str) and group == UNRELATED_GROUPS
        dataset = self._load_dataset(data, labels, label_column, None if are_groups_unrelated else group, ignore)
        return evaluate_model(
            evaluator,
            dataset,
            report_path,
            match_group_names=not are_groups_unrelated,
            read_training_dataset=lambda: find_training_dataset(self.runtime.artifact, self._load_dataset),
        )

    def explain(
        self,
        images: object = None,
        method: str | None = None,
        *,
        out: PathArgument | None = None,
        layer: str | None = None,
        unit: int | None = None,
        label: str | None = None,
        text: str | None = None,
        module: TorchModule | None = None,
    ) -> Explanation:
        """Return arrays and pictures that show what a prediction is based on.

        Args:
            images: As for `predict`. The methods `filters` and `maximise` need none.
            method: For a classifier, `gradcam` (the default), `occlusion`, `guided`, `deconvnet`, `filters`,
                `features`, `patches`, `maximise` or `adversarial`. For a captioner, `align` or `regions`.
            out: A directory in which to write the pictures as PNG files.
            layer: A layer's name, from `striate nets NAME`.
            unit: A channel or dense unit of that layer.
            label: The class to explain. By default, the predicted one.
            text: The sentence to align. By default, the model's caption.
            module: An instance of your own network, if the model was trained from one.
        """
        task = self._require_capability(ExplainMixin, "explain")
        sources = [] if images is None else list(expand_images(images))
        request = ExplainRequest(
            images=sources, method=method, layer=layer, unit=unit, label=label, text=text, user_module=module
        )
        explanation = task.explain(self.runtime, request)
        if out:
            explanation.save(Path(out).expanduser())
        return explanation

    def search(self, images: object, text: str, top: int | None = None) -> list[SearchResult]:
        """Rank `images` by how well `text` describes them, and return the `top` best. Unreadable images come last."""
        return self._require_capability(SearchMixin, "search").search(self.runtime, expand_images(images), text, top)

    @overload
    def generate(
        self,
        count: int = 16,
        seed: int = 0,
        *,
        label: str | None = None,
        out: None = None,
        grid: bool = False,
        interpolate: bool = False,
    ) -> np.ndarray: ...

    @overload
    def generate(
        self,
        count: int = 16,
        seed: int = 0,
        *,
        label: str | None = None,
        out: PathArgument,
        grid: bool = False,
        interpolate: bool = False,
    ) -> list[Path]: ...

    def generate(
        self,
        count: int = 16,
        seed: int = 0,
        *,
        label: str | None = None,
        out: PathArgument | None = None,
        grid: bool = False,
        interpolate: bool = False,
    ) -> np.ndarray | list[Path]:
        """Sample new images from a GAN. Image n depends only on `seed`, n and its class.

        Args:
            label: The class to sample. By default, each in turn.
            out: A directory in which to write PNG files.
            grid: Combine the images into one.
            interpolate: Make every tenth image a sample, and those between lead from one to the next.

        Returns:
            uint8 RGB of shape (count, size, size, 3), or (height, width, 3) for a grid; with `out`, the files' paths.
        """
        task = self._require_capability(GenerateMixin, "generate")
        options = GenerateOptions(count=count, seed=seed, label=label, grid=grid, interpolate=interpolate)
        if out is None:
            return task.generate(self.runtime, options)
        return list(task.write_samples(self.runtime, options, Path(out).expanduser()))

    def export(
        self, out: PathArgument, *, int8: bool = False, data: object = None, overwrite: bool = False
    ) -> ExportResult:
        """Write the model as one ONNX file, which holds no training image or file name, after verifying it.

        Args:
            out: The `.onnx` file.
            int8: Quantize, if that costs at most a point of accuracy.
            data: Images to verify on, as for `striate.train`. By default, the data that the model was trained from.
            overwrite: Replace a file at `out`.

        Raises:
            ExportError: The file would not match this model, so nothing was written.
        """
        from striate.export.exporter import export_model

        artifact = self.runtime.artifact
        dataset = find_training_dataset(artifact, self._load_dataset) if data is None else self._load_dataset(data)
        return export_model(
            self.runtime,
            Path(out).expanduser(),
            partial(self.task.build_verification_set, self.runtime, dataset),
            embedded_graph_names=self.task.embedded_graph_names,
            int8=int8,
            overwrite=overwrite,
        )

    def to_torch(self, module: TorchModule | None = None) -> TorchModule:
        """Return the model as a new torch module, on the CPU and in evaluation mode.

        The input is float32 RGB in [0, 1], of shape (images, 3, height, width), resized as `manifest.preprocessing`
        says. Normalization is inside the module. The input size and the output depend on the task:

        - `classify`: squares of `preprocessing.size`, to calibrated logits (images, classes).
        - `segment`: one image whose sides are multiples of 32, to logits (1, classes, height / 2, width / 2).
        - `detect`: likewise, to `(boxes, scores, labels)` after NMS; `instances` adds `masks`. `rcnn` and `fast-rcnn`
          take proposals (boxes, 4) as a second argument.
        - `caption`: one square, to the caption's vocabulary indices and their mean log-probability.
        - `generate`: takes noise (images, 64) and one-hot classes instead, and returns images in the layout above.

        Args:
            module: An instance of your own network, if the model was trained from one.
        """
        return self.task.load_torch_module(self.runtime.artifact, module)

    def _load_dataset(
        self,
        data: object,
        labels: object = None,
        label_column: str | None = None,
        group: object = None,
        ignore: IgnoreArgument = None,
    ) -> Dataset:
        """Read `data` for this model's task, with masks and groups read as they were in training."""
        training = self.manifest.training
        return load_dataset(
            data,
            labels=labels,
            label_column=label_column,
            group=group,
            task=self.task.name,
            ignore=ignore,
            mask_encoding=self.task.get_mask_encoding(self.runtime.artifact),
            model_group_rule=GroupRule(training.group_column, training.group_pattern),
        )

    def _parse_label_issues(self) -> list[LabelIssue]:
        return [self.runtime.artifact.parse_section(LabelIssue, issue) for issue in self.manifest.training.label_issues]

    def _require_capability[Mixin](self, capability: type[Mixin], operation: str) -> Mixin:
        if isinstance(self.task, capability):
            return self.task
        alternatives = {GenerateMixin: "Use `generate`.", PredictMixin: "`predict` can draw its results, with `save`."}
        advice = next((text for mixin, text in alternatives.items() if isinstance(self.task, mixin)), "")
        raise UnsupportedOperationError(
            f"`{operation}` requires a model whose task is one of {', '.join(list_task_names(capability))}, "
            f"but the task of {self.path} is {self.task.name}. {advice}"
        )


def _stream_predictions[PredictionT: Prediction](
    predictor: Predictor[Any, PredictionT], sources: Iterable[ImageSource], save: PathArgument | None, keep_images: bool
) -> Iterator[PredictionT]:
    if save is None:
        yield from predictor.stream(sources, keep_images)
        return
    sources_to_predict, sources_to_save = itertools.tee(sources)
    with predictor.open_saver(Path(save).expanduser()) as save_prediction:
        for prediction, source in zip(predictor.stream(sources_to_predict, keep_images), sources_to_save):
            if not prediction.error:
                save_prediction(prediction, source)
            yield prediction
