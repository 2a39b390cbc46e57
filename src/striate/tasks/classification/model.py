"""A classifier in torch: for GPUs, explanations and `to_torch`."""

import copy
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from striate.artifacts.artifact import Artifact
from striate.artifacts.weights import HEAD_PREFIX, get_backbone_prefix, select_prefix
from striate.errors import InvalidParameterError, ModelFormatError, format_argument
from striate.estimators.kernel_ridge import RBF_GAMMA
from striate.estimators.ood import EMBEDDING_CLIP, MAX_TYPICAL_ENERGY
from striate.estimators.standardization import MAX_STANDARD_SCORE
from striate.features.compiled_backbone import FEATURES_OUTPUT
from striate.inference.torch_backend import TorchBackend
from striate.models.backbone import BackboneWrapper, to_float_images
from striate.models.builder import build_from_config
from striate.models.catalog import USER_MODULE
from striate.models.device import select_device
from striate.models.weights import load_stored_weights
from striate.tasks.classification.config import NETWORK_SCORES_OUTPUT, OUTPUT_NAMES, PostprocessingConfig
from striate.tasks.classification.head import STORED_KEYS


class ClassifierHead(nn.Module):
    """The torch form of `head.FittedHead`.

    Args:
        weights: By stored key, without `HEAD_PREFIX`.
        has_ridge: Whether the classifier has frozen backbones.
        has_networks: Whether it has trained networks.

    Raises:
        ModelFormatError: `weights` does not have exactly the keys of such a head.
    """

    stored_names: ClassVar[dict[str, str]] = STORED_KEYS
    logit_bias: Tensor
    ood_mean: Tensor
    ood_scale: Tensor
    ood_feature_weights: Tensor
    ood_references: Tensor
    ood_inverse_kernel: Tensor
    ood_neighbor_count: Tensor
    ridge_logit_scale: Tensor
    ridge_mean: Tensor
    ridge_scale: Tensor
    ridge_inducing_points: Tensor
    ridge_coefficients: Tensor
    ridge_intercept: Tensor
    network_logit_scale: Tensor

    def __init__(self, weights: Mapping[str, np.ndarray], *, has_ridge: bool, has_networks: bool) -> None:
        super().__init__()
        self.has_ridge = has_ridge
        is_part_present = {"logit": True, "ood": True, "ridge": has_ridge, "network": has_networks}
        stored_keys = {name: key for name, key in STORED_KEYS.items() if is_part_present[name.partition("_")[0]]}
        mismatched_keys = weights.keys() ^ set(stored_keys.values())
        if mismatched_keys:
            raise ModelFormatError(f"The saved weights do not match the head: {', '.join(sorted(mismatched_keys))}.")
        for name, key in stored_keys.items():
            self.register_buffer(name, torch.tensor(weights[key]))
        # Reading the buffer in `forward` would stall a GPU.
        self._neighbor_count = int(self.ood_neighbor_count)

    def forward(self, features: Tensor, network_scores: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the (N, classes) logits and the (N,) out-of-distribution scores."""
        logits = self.logit_bias
        if network_scores is not None:
            logits = logits + self.network_logit_scale * network_scores
        if self.has_ridge:
            logits = logits + self.ridge_logit_scale * self._predict_ridge(features)
        return logits, self._compute_ood_scores(features)

    def _predict_ridge(self, features: Tensor) -> Tensor:
        limit = MAX_STANDARD_SCORE / features.shape[1] ** 0.5
        points = ((features - self.ridge_mean) * self.ridge_scale).clamp(-limit, limit)
        norms = points.square().sum(1, keepdim=True) + self.ridge_inducing_points.square().sum(1)
        squared_distances = (norms - 2 * points @ self.ridge_inducing_points.T).clamp(min=0)
        return (-RBF_GAMMA * squared_distances).exp() @ self.ridge_coefficients + self.ridge_intercept

    def _compute_ood_scores(self, features: Tensor) -> Tensor:
        standardized = (features - self.ood_mean) * self.ood_scale
        embeddings = standardized.clamp(-EMBEDDING_CLIP, EMBEDDING_CLIP) * self.ood_feature_weights
        similarities = embeddings / (embeddings.norm(dim=1, keepdim=True) + 1e-6) @ self.ood_references.T
        distances = 1 - similarities.topk(self._neighbor_count).values.mean(1)
        variances = 1 - (similarities @ self.ood_inverse_kernel * similarities).sum(1)
        energies = standardized.clamp(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE).square().mean(1)
        return distances * variances * (energies / MAX_TYPICAL_ENERGY).clamp(min=1)


class Classifier(nn.Module):
    """Backbones and a head. It takes float (N, 3, size, size) RGB images from 0 to 255.

    Args:
        backbones: The frozen ones, which have `return_layers`, followed by the trained networks.
        head: None for a published network, whose own outputs are the logits.
    """

    stored_names: ClassVar[dict[str, str]] = {"backbones": "members"}

    def __init__(self, backbones: Sequence[BackboneWrapper], head: ClassifierHead | None, is_multilabel: bool) -> None:
        super().__init__()
        self.backbones = nn.ModuleList(backbones)
        self.head = head
        self.is_multilabel = is_multilabel

    @property
    def primary_backbone(self) -> BackboneWrapper:
        """The first trained network, or else the first frozen backbone."""
        backbones = [backbone for backbone in self.backbones if isinstance(backbone, BackboneWrapper)]
        return next((backbone for backbone in backbones if not backbone.config.return_layers), backbones[0])

    def compute_outputs(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the calibrated (N, classes) logits and the (N,) out-of-distribution scores."""
        results = [backbone(images) for backbone in self.backbones]
        first_features, first_scores = results[0]
        if self.head is None:
            return first_scores, torch.zeros_like(first_scores[:, 0])
        frozen_features = [features for features, scores in results if scores is None]
        network_scores = [scores for _, scores in results if scores is not None]
        return self.head(
            torch.cat(frozen_features, dim=1) if frozen_features else first_features,
            torch.stack(network_scores).mean(0) if network_scores else None,
        )

    def forward(self, images: Tensor) -> Tensor:
        """Return the logits or, for a model of one class, the out-of-distribution scores as (N, 1)."""
        logits, ood_scores = self.compute_outputs(images)
        return logits if logits.shape[1] > 1 else ood_scores[:, None]


class UnitRangeClassifier(nn.Module):
    """Maps float (N, 3, size, size) RGB images in [0, 1] to calibrated (N, classes) logits."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, images: Tensor) -> Tensor:
        logits, _ = self.classifier.compute_outputs(255 * images)
        return logits


class ClassifierGraphModule(nn.Module):
    """A classifier with the interface of its graph: uint8 (N, size, size, 3) pixels to `OUTPUT_NAMES`."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits, ood_scores = self.classifier.compute_outputs(to_float_images(pixels))
        probabilities = logits.sigmoid() if self.classifier.is_multilabel else logits.softmax(1)
        return probabilities, ood_scores, logits


class NetworkGraphModule(nn.Module):
    """One trained network with the interface of its graph: uint8 (N, size, size, 3) pixels to `output_names`."""

    output_names = (FEATURES_OUTPUT, NETWORK_SCORES_OUTPUT)

    def __init__(self, backbone: BackboneWrapper) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        return self.backbone(to_float_images(pixels))


def load_classifier(artifact: Artifact, user_module: nn.Module | None = None) -> Classifier:
    """Rebuild a saved classifier on the CPU, in evaluation mode and without parameter gradients.

    Args:
        user_module: An instance of the user's own network, if the model was trained from one. It is copied.

    Raises:
        InvalidParameterError: `user_module` is needed and missing.
        ModelFormatError: The weights do not match the networks.
    """
    weights = artifact.read_weights()
    backbones = []
    for index, config in enumerate(artifact.manifest.backbones):
        if config.name != USER_MODULE:
            network = build_from_config(config)
        elif user_module is not None:
            network = copy.deepcopy(user_module).cpu()
        else:
            raise InvalidParameterError(
                f"{artifact.path} was trained from your own torch module, whose code is not saved. Pass it again, as "
                f"in model.explain(image, module=MyNet()), or use {format_argument('method', 'occlusion')} on the CPU."
            )
        load_stored_weights(network, weights, get_backbone_prefix(index))
        backbones.append(BackboneWrapper(network, config))
    postprocessing = PostprocessingConfig.from_artifact(artifact)
    head = None
    if not postprocessing.class_ids:
        is_frozen = [bool(config.return_layers) for config in artifact.manifest.backbones]
        head_weights = select_prefix(weights, HEAD_PREFIX)
        head = ClassifierHead(head_weights, has_ridge=any(is_frozen), has_networks=not all(is_frozen))
    return Classifier(backbones, head, postprocessing.is_multilabel).eval().requires_grad_(False)


def create_torch_backend(artifact: Artifact, device_name: str) -> TorchBackend:
    """Return a saved classifier's main graph as a torch module on a device."""
    return TorchBackend(ClassifierGraphModule(load_classifier(artifact)), OUTPUT_NAMES, select_device(device_name))
