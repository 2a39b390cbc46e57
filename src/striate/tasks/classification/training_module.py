"""A classifier's batches, loss and validation, for the trainer."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from striate.evaluation.calibration import Calibration
from striate.models.device import Device
from striate.serialization import JsonObject
from striate.tasks.classification.labeled_data import LabeledData
from striate.tasks.classification.ridge_head import REGRESSION_LOGIT_SCALE
from striate.training.dataloader import BatchLoader
from striate.training.module import TrainingModule, ValidationResult

LABEL_SMOOTHING = 0.05
HORIZONTAL_FLIP = "hflip"
# Flips are tested at each of this many first validations, and then whenever their number has doubled.
INITIAL_FLIP_TEST_COUNT = 4
MAX_FLIP_TEST_IMAGES = 600
MIN_FLIP_TEST_IMAGES_PER_CLASS = 3
MIN_RECALL_TO_CONFUSION_RATIO = 2.5
MAX_RECALL_DROP = 0.15
MIN_AUROC = 0.8
MAX_AUROC_DROP = 0.1

# Inputs for `BatchLoader.finish_batch`, and the samples' indices among the training images.
type Batch = tuple[Tensor, Tensor]


class ClassificationModule(TrainingModule[Batch]):
    """Trains the last stages of a network, or all of it, on `labeled.data.train_indices`.

    Args:
        trainable_stages: The part of `whole_network` that follows the loader's frozen stages.
        tests_flips: Add horizontal flips to `augmentations` once validation shows that they do no harm.
        uses_squared_error: Regress the one-hot targets, instead of minimizing the cross-entropy.

    Attributes:
        flip_start_epoch: The number of epochs after which flips were found harmless, or None.
    """

    def __init__(
        self,
        trainable_stages: nn.Module,
        whole_network: nn.Module,
        loader: BatchLoader,
        labeled: LabeledData,
        device: Device,
        *,
        augmentations: Sequence[str],
        tests_flips: bool,
        uses_squared_error: bool,
        inference_batch_size: int,
    ) -> None:
        train_indices = labeled.data.train_indices
        self.network = trainable_stages
        self.sample_count = len(train_indices)
        copy_weights = labeled.data.compute_copy_weights(train_indices)
        self.sampling_weights = copy_weights
        self.val_sample_count = len(labeled.data.val_indices)
        self.max_prefetch_threads = loader.max_prefetch_threads
        self.flip_start_epoch: float | None = None
        self._whole_network = whole_network
        self._loader = loader
        self._labeled = labeled
        self._device = device
        self._augmentations = augmentations
        self._tests_flips = tests_flips
        self._uses_squared_error = uses_squared_error
        self._inference_batch_size = inference_batch_size
        self._validation_count = 0
        # These stay on the device, so that a step copies only its indices there.
        self._targets = device.to_tensor(labeled.targets[train_indices])
        # Copies are drawn less often, so the loss needs only the part of the weights that balances the classes.
        class_weights = labeled.compute_weights(train_indices) / copy_weights
        self._sample_weights = device.to_tensor(class_weights.astype(np.float32))
        log_prior = np.log(labeled.class_sizes.clip(1) / copy_weights.sum()).astype(np.float32)
        self._log_prior = device.to_tensor(log_prior)
        self._prior = self._log_prior.exp()

    def list_augmentations(self, epoch: float) -> list[str]:
        """Return the augmentations of a view that is first shown after `epoch` completed epochs."""
        if self.flip_start_epoch is not None and self.flip_start_epoch <= epoch:
            return [*self._augmentations, HORIZONTAL_FLIP]
        return list(self._augmentations)

    def prepare_epoch(self, epoch: int) -> Callable[[np.ndarray], Batch]:
        # A cached view keeps the augmentations that it was first drawn with.
        load_inputs = self._loader.prepare_epoch(epoch, self.list_augmentations(self._loader.get_view_index(epoch)))
        return lambda sample_indices: (load_inputs(sample_indices), self._device.to_tensor(sample_indices))

    def compute_loss(self, batch: Batch) -> Tensor:
        inputs, sample_indices = batch
        scores = self.network(self._loader.finish_batch(inputs)).float()
        targets = self._targets[sample_indices].float()
        if self._uses_squared_error:
            return ((scores - targets).square().sum(1) * self._sample_weights[sample_indices]).mean()
        if self._labeled.is_multilabel:
            return functional.binary_cross_entropy_with_logits(scores, targets)
        # Smoothing toward the uniform distribution would give a small class more weight from other images than its own.
        smoothed_targets = torch.lerp(targets, self._prior.expand_as(targets), LABEL_SMOOTHING)
        # Logit adjustment: training on scores plus the log prior makes the scores themselves fair to small classes.
        return functional.cross_entropy(scores + self._log_prior, smoothed_targets)

    def validate(self, epochs_completed: float) -> ValidationResult:
        labeled = self._labeled
        indices = labeled.data.val_indices
        if not len(indices):
            return ValidationResult()
        scores = self._compute_scores(indices)
        if not np.isfinite(scores).all():
            return ValidationResult(loss=float("nan"))
        calibration = self.calibrate(scores)
        logits = calibration.apply(scores)
        if self._is_flip_test_due():
            rows = slice(None, None, len(indices) // MAX_FLIP_TEST_IMAGES + 1)
            flipped_logits = calibration.apply(self._compute_scores(indices[rows], flip_horizontal=True))
            if is_flip_harmless(labeled.targets[indices[rows]], logits[rows], flipped_logits, labeled.is_multilabel):
                self.flip_start_epoch = epochs_completed
        self._validation_count += 1
        return ValidationResult(
            labeled.compute_loss(logits, indices), labeled.compute_score(logits, indices), labeled.selection_metric_name
        )

    def calibrate(self, val_scores: np.ndarray) -> Calibration:
        """Fit the map to logits from the network's (validation images, classes) outputs."""
        labeled = self._labeled
        default_scale = REGRESSION_LOGIT_SCALE if self._uses_squared_error else 1
        return labeled.calibrate(val_scores, labeled.data.val_indices, default_scale)

    def get_state(self) -> JsonObject:
        return {"validations": self._validation_count, "flip_start_epoch": self.flip_start_epoch}

    def load_state(self, state: JsonObject) -> None:
        self._validation_count = state["validations"]
        self.flip_start_epoch = state["flip_start_epoch"]

    def _is_flip_test_due(self) -> bool:
        if not self._tests_flips or self.flip_start_epoch is not None:
            return False
        return self._validation_count < INITIAL_FLIP_TEST_COUNT or self._validation_count.bit_count() == 1

    def _compute_scores(self, image_indices: np.ndarray, *, flip_horizontal: bool = False) -> np.ndarray:
        self._whole_network.eval()
        batches = np.array_split(image_indices, len(image_indices) // self._inference_batch_size + 1)
        scores = [
            self._whole_network(self._loader.load_unaugmented(batch, flip_horizontal=flip_horizontal))
            for batch in batches
        ]
        return torch.cat(scores).float().cpu().numpy()


def is_flip_harmless(targets: np.ndarray, logits: np.ndarray, flipped_logits: np.ndarray, is_multilabel: bool) -> bool:
    """Return whether every class is already recognized, and about as well in mirror images. All are (images, classes).

    A network that cannot yet tell b from d is no evidence that flipping is safe.
    """
    if (targets.sum(axis=0) < MIN_FLIP_TEST_IMAGES_PER_CLASS).any():
        return False
    is_class_unaffected = _keeps_ranking if is_multilabel else _keeps_recall
    return all(
        is_class_unaffected(targets[:, class_index], class_index, logits, flipped_logits)
        for class_index in range(targets.shape[1])
    )


def _keeps_ranking(is_positive: np.ndarray, class_index: int, logits: np.ndarray, flipped_logits: np.ndarray) -> bool:
    if is_positive.all():
        return True
    auroc, flipped_auroc = (
        (values[is_positive, class_index][:, None] > values[~is_positive, class_index]).mean()
        for values in (logits, flipped_logits)
    )
    return bool(auroc >= MIN_AUROC and flipped_auroc >= auroc - MAX_AUROC_DROP)


def _keeps_recall(is_positive: np.ndarray, class_index: int, logits: np.ndarray, flipped_logits: np.ndarray) -> bool:
    # The class's row of the confusion matrix, without and with the flip.
    counts = [
        np.bincount(values[is_positive].argmax(axis=1), minlength=logits.shape[1])
        for values in (logits, flipped_logits)
    ]
    fractions = np.stack(counts) / is_positive.sum()
    recall, flipped_recall = fractions[:, class_index]
    max_confusion = np.delete(fractions, class_index, axis=1).max()
    is_recognized = min(recall, flipped_recall) >= MIN_RECALL_TO_CONFUSION_RATIO * max_confusion
    return bool(is_recognized and flipped_recall >= recall - MAX_RECALL_DROP)
