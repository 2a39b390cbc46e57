"""The head that every classifier ends in. `head_graph.py` has its ONNX form, and `model.py` its torch form.

    logits = ridge_logit_scale * ridge(features) + network_logit_scale * network_scores + logit_bias

`features` are those of the frozen backbones, concatenated, or else those of the first trained network.
`network_scores` is the mean of the trained networks' outputs. Either of the first two terms may be absent.
"""

from dataclasses import dataclass

import numpy as np

from striate.artifacts.weights import HEAD_PREFIX
from striate.estimators.kernel_ridge import KernelRidge
from striate.estimators.ood import OODScorer

# The key of each array in the saved weights, after `HEAD_PREFIX`.
STORED_KEYS = {
    "logit_bias": "offset",
    "ood_mean": "familiar_centre",
    "ood_scale": "familiar_scale",
    "ood_feature_weights": "familiar_emphasis",
    "ood_references": "familiar_references",
    "ood_inverse_kernel": "familiar_inverse",
    "ood_neighbor_count": "familiar_neighbours",
    "ridge_logit_scale": "slope",
    "ridge_mean": "ridge_centre",
    "ridge_scale": "ridge_scale",
    "ridge_inducing_points": "ridge_landmarks",
    "ridge_coefficients": "ridge_coefficients",
    "ridge_intercept": "ridge_intercept",
    "network_logit_scale": "gain",
}


@dataclass(frozen=True, kw_only=True)
class FittedHead:
    """The head as NumPy estimators. Its scales and its bias have shape (classes,).

    Attributes:
        ridge: Set together with `ridge_logit_scale`, if there are frozen backbones.
        network_logit_scale: Set if there are trained networks.
    """

    ood_scorer: OODScorer
    logit_bias: np.ndarray
    ridge: KernelRidge | None = None
    ridge_logit_scale: np.ndarray | None = None
    network_logit_scale: np.ndarray | None = None

    def scale_ridge_scores(self, ridge_scores: np.ndarray) -> np.ndarray:
        """Map the (images, classes) predictions of a kernel ridge to logits, without the networks' term."""
        return self.ridge_logit_scale * ridge_scores + self.logit_bias

    def compute_logits(self, features: np.ndarray, network_scores: np.ndarray) -> np.ndarray:
        """Evaluate the module's formula. `network_scores` is ignored by a head without networks."""
        logits = self.logit_bias if self.ridge is None else self.scale_ridge_scores(self.ridge.predict(features))
        return logits if self.network_logit_scale is None else logits + self.network_logit_scale * network_scores

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the parameters as float32, by their names in `STORED_KEYS`."""
        arrays = {
            "logit_bias": self.logit_bias,
            "ood_mean": self.ood_scorer.mean,
            "ood_scale": self.ood_scorer.scale,
            "ood_feature_weights": self.ood_scorer.feature_weights,
            "ood_references": self.ood_scorer.references,
            "ood_inverse_kernel": self.ood_scorer.inverse_kernel,
            "ood_neighbor_count": np.array([self.ood_scorer.neighbor_count]),
            "ridge_logit_scale": self.ridge_logit_scale,
            "network_logit_scale": self.network_logit_scale,
        }
        if self.ridge is not None:
            arrays |= {
                "ridge_mean": self.ridge.kernel.mean,
                "ridge_scale": self.ridge.kernel.scale,
                "ridge_inducing_points": self.ridge.kernel.inducing_points,
                "ridge_coefficients": self.ridge.coefficients,
                "ridge_intercept": self.ridge.intercept,
            }
        return {name: np.ascontiguousarray(array, np.float32) for name, array in arrays.items() if array is not None}

    def get_stored_weights(self) -> dict[str, np.ndarray]:
        """Return the parameters under their keys in a saved model."""
        return {HEAD_PREFIX + STORED_KEYS[name]: array for name, array in self.to_arrays().items()}
