"""RBF kernel ridge regression in closed form, with an out-of-fold prediction for every image.

Shapes: N images, D features, K outputs, M inducing points (all N images, or a sample of a large set).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from striate.data.splits import assign_folds
from striate.estimators.sampling import batch_groups_by_size, limit_copies, sample_balanced_indices
from striate.estimators.standardization import MAX_STANDARD_SCORE, fit_standardization

RBF_GAMMA = 0.5
RIDGE_ALPHAS = (0.02, 0.2, 2.0)
MAX_EXACT_IMAGES = 3000
NYSTROM_FOLD_COUNT = 8
NYSTROM_JITTER = 1e-3
MIN_INDUCING_POINTS = 2048
MAX_INDUCING_POINTS = 3072
IMAGES_PER_INDUCING_POINT = 7
INDUCING_POINTS_PER_OUTPUT = 6
BLOCK_SIZE = 2048


@dataclass(frozen=True)
class RBFKernel:
    """An RBF kernel on standardized features, scaled so that a typical image lies at distance 1 from the mean."""

    mean: np.ndarray  # (D,)
    scale: np.ndarray  # (D,)
    inducing_points: np.ndarray  # (M, D), already transformed

    @classmethod
    def fit(cls, features: np.ndarray, inducing_indices: np.ndarray, copy_ids: np.ndarray) -> RBFKernel:
        """Standardize on one copy of each image in (N, D) `features`, with inducing points at `inducing_indices`."""
        mean, scale = fit_standardization(features, limit_copies(copy_ids, 1))
        kernel = cls(mean, scale / len(mean) ** 0.5, features[:0])
        return replace(kernel, inducing_points=kernel.transform(features[inducing_indices]))

    def transform(self, features: np.ndarray) -> np.ndarray:
        """Standardize, scale and clip (N, D) features."""
        limit = MAX_STANDARD_SCORE / len(self.mean) ** 0.5
        return ((features - self.mean) * self.scale).clip(-limit, limit)

    def iterate_blocks(self, features: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield the (N, M) kernel matrix of `features` in blocks of rows, each with its slice, to bound memory."""
        inducing_norms = (self.inducing_points**2).sum(axis=1)
        for start in range(0, len(features), BLOCK_SIZE):
            rows = slice(start, start + BLOCK_SIZE)
            points = self.transform(features[rows])
            squared_distances = (
                (points**2).sum(axis=1)[:, None] + inducing_norms - 2 * (points @ self.inducing_points.T)
            )
            yield rows, np.exp(-RBF_GAMMA * squared_distances.clip(0))

    def compute_matrix(self, features: np.ndarray, dtype: type[np.floating]) -> np.ndarray:
        """Return the whole (N, M) kernel matrix of `features`."""
        matrix = np.empty((len(features), len(self.inducing_points)), dtype)
        for rows, block in self.iterate_blocks(features):
            matrix[rows] = block
        return matrix


@dataclass(frozen=True)
class KernelRidge:
    """A fitted regressor."""

    kernel: RBFKernel
    coefficients: np.ndarray  # (M, K)
    intercept: np.ndarray  # (K,)
    out_of_fold_predictions: np.ndarray  # (N, K), each from a fit without that image's whole group

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Map (N, D) features to (N, K) predictions."""
        blocks = [block @ self.coefficients for _, block in self.kernel.iterate_blocks(features)]
        return np.concatenate(blocks) + self.intercept


def fit_kernel_ridge(
    features: np.ndarray,
    targets: np.ndarray,
    sample_weights: np.ndarray,
    groups: np.ndarray,
    copy_ids: np.ndarray | None = None,
) -> KernelRidge:
    """Minimize the weighted squared error, with the one of `RIDGE_ALPHAS` that out-of-fold error selects.

    The solution is exact up to `MAX_EXACT_IMAGES` images, and Nystrom's approximation beyond.

    Args:
        features: float32 (N, D).
        targets: (N, K).
        sample_weights: (N,), positive.
        groups: (N,) integers. Images of one group are always held out together.
        copy_ids: (N,) integers, equal for copies of one image. By default there are none.
    """
    copy_ids = np.arange(len(features)) if copy_ids is None else copy_ids
    intercept = (sample_weights @ targets / sample_weights.sum()).astype(np.float32)
    solve = _solve_exact if len(features) <= MAX_EXACT_IMAGES else _solve_nystrom
    kernel, coefficients, predictions = solve(features, targets - intercept, sample_weights, groups, copy_ids)
    return KernelRidge(kernel, coefficients.astype(np.float32), intercept, predictions.astype(np.float32) + intercept)


def get_inducing_count(image_count: int, output_count: int) -> int:
    """Return the number of inducing points for a set of more than `MAX_EXACT_IMAGES` images."""
    inducing_count = max(image_count // IMAGES_PER_INDUCING_POINT, INDUCING_POINTS_PER_OUTPUT * output_count)
    return int(np.clip(inducing_count, MIN_INDUCING_POINTS, MAX_INDUCING_POINTS))


def _solve_exact(
    features: np.ndarray, targets: np.ndarray, sample_weights: np.ndarray, groups: np.ndarray, copy_ids: np.ndarray
) -> tuple[RBFKernel, np.ndarray, np.ndarray]:
    """Return the kernel, the coefficients and the leave-one-group-out predictions.

    With A the inverse of the regularized kernel matrix, the residuals of a held-out group g are
    `inv(A[g, g]) @ (A @ y)[g]`. The search stops at the first alpha that does not lower their error.
    """
    kernel = RBFKernel.fit(features, np.arange(len(features)), copy_ids)
    kernel_matrix = kernel.compute_matrix(features, np.float64)
    group_batches = batch_groups_by_size(groups)

    def solve(alpha: float) -> tuple[np.ndarray, np.ndarray]:
        inverse = np.linalg.inv(kernel_matrix + np.diag(alpha / sample_weights))
        coefficients = inverse @ targets
        residuals = np.empty_like(coefficients)
        for indices in group_batches:
            residuals[indices] = np.linalg.solve(inverse[indices[:, :, None], indices[:, None]], coefficients[indices])
        return coefficients, residuals

    best_coefficients, best_residuals = solve(RIDGE_ALPHAS[0])
    for alpha in RIDGE_ALPHAS[1:]:
        coefficients, residuals = solve(alpha)
        if _sum_squared_errors(residuals, sample_weights) >= _sum_squared_errors(best_residuals, sample_weights):
            break
        best_coefficients = coefficients
        best_residuals = residuals
    return kernel, best_coefficients, targets - best_residuals


def _solve_nystrom(
    features: np.ndarray, targets: np.ndarray, sample_weights: np.ndarray, groups: np.ndarray, copy_ids: np.ndarray
) -> tuple[RBFKernel, np.ndarray, np.ndarray]:
    """Return the kernel, the coefficients and the cross-validated predictions. The first fold selects alpha.

    Fitting without a fold costs one solve, because its normal equations are the total minus that fold's sums.
    """
    # Centered targets are largest at an image's rarest label.
    strata = targets.argmax(axis=1)
    inducing_indices = sample_balanced_indices(strata, get_inducing_count(*targets.shape), copy_ids)
    kernel = RBFKernel.fit(features, inducing_indices, copy_ids)
    kernel_matrix = kernel.compute_matrix(features, np.float32)
    folds = assign_folds(strata.tolist(), groups, NYSTROM_FOLD_COUNT)
    fold_masks = [folds == fold for fold in range(NYSTROM_FOLD_COUNT)]

    fold_grams = []
    fold_moments = []
    for mask in fold_masks:
        root_weights = np.sqrt(sample_weights[mask], dtype=np.float64)[:, None]
        weighted_rows = kernel_matrix[mask] * root_weights
        fold_grams.append(weighted_rows.T @ weighted_rows)
        fold_moments.append(weighted_rows.T @ (targets[mask] * root_weights))
    gram = sum(fold_grams)
    moment = sum(fold_moments)
    penalty = kernel_matrix[inducing_indices] + NYSTROM_JITTER * np.eye(len(inducing_indices))

    def predict_fold(fold: int, alpha: float) -> np.ndarray:
        # An inducing point from the fold would be a basis function centered on a held-out image.
        columns = np.flatnonzero(folds[inducing_indices] != fold)
        system = (gram - fold_grams[fold] + alpha * penalty)[np.ix_(columns, columns)]
        coefficients = np.linalg.solve(system, (moment - fold_moments[fold])[columns])
        return kernel_matrix[fold_masks[fold]][:, columns] @ coefficients.astype(np.float32)

    first_mask = fold_masks[0]
    candidates = [predict_fold(0, alpha) for alpha in RIDGE_ALPHAS]
    errors = [_sum_squared_errors(values - targets[first_mask], sample_weights[first_mask]) for values in candidates]
    best_index = int(np.argmin(errors))
    best_alpha = RIDGE_ALPHAS[best_index]
    predictions = np.empty(targets.shape, np.float32)
    predictions[first_mask] = candidates[best_index]
    for fold in range(1, NYSTROM_FOLD_COUNT):
        predictions[fold_masks[fold]] = predict_fold(fold, best_alpha)
    return kernel, np.linalg.solve(gram + best_alpha * penalty, moment), predictions


def _sum_squared_errors(residuals: np.ndarray, sample_weights: np.ndarray) -> float:
    return float(sample_weights @ (residuals**2).sum(axis=1))
