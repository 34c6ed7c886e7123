"""Feature relevance: univariate factor selection, and out-of-sample permutation importance."""

import math
from collections.abc import Collection, Iterable

import numpy as np
from scipy.sparse import csc_array

from predictors.factors.normalization import get_base_feature_name
from predictors.inputs.samples import Samples
from predictors.model import Model
from predictors.tuning.search import FittedEnsemble

_SIGNIFICANT_T_STATISTIC = 5  # Significant even after multiple testing over the whole factor library.
_MIN_IMPORTANCE_SAMPLES = 512
PermutationImportance = dict[str, tuple[float, float]]
"""By feature: the increase in the sum of squared errors, and the naive forecast's sum."""


def select_factors(
    train_samples: Samples, horizons: tuple[int, ...], max_count: int, required_names: Collection[str]
) -> tuple[str, ...]:
    """Return the names of the factors to train on, by univariate t-statistic on `train_samples`.

    These are the top `max_count` against the label of any of `horizons`, any others that are clearly
    significant, and those derived from `required_names`.
    """
    names = train_samples.factor_names
    if len(names) <= max_count:
        return names
    t_statistics = _compute_t_statistics(train_samples, horizons).max(axis=1)
    is_selected = t_statistics > _SIGNIFICANT_T_STATISTIC
    is_selected[np.argsort(-t_statistics, kind="stable")[:max_count]] = True
    return tuple(
        name
        for name, is_kept in zip(names, is_selected, strict=True)
        if is_kept or get_base_feature_name(name) in required_names
    )


def _compute_t_statistics(train_samples: Samples, horizons: tuple[int, ...]) -> np.ndarray:
    """Return absolute t-statistics, shape (factors, targets), clustered by date.

    The labels of a horizon of H bars overlap, so H of them count as one observation.
    """
    targets = (train_samples.tradable_targets if horizons else train_samples.targets[:, None]).astype(float)
    is_finite = np.isfinite(targets)
    targets = np.where(
        is_finite, targets - np.nansum(targets, axis=0) / np.maximum(is_finite.sum(axis=0), 1), 0
    )
    factors = train_samples.factors
    factors -= factors.mean(axis=0)
    # Each sparse matrix has a row per date, so its product sums factor × target over the date's samples.
    coordinates = train_samples.panel_indices[0], np.arange(len(factors))
    products = np.stack([csc_array((column, coordinates), dtype="f4") @ factors for column in targets.T], 2)
    standard_errors = np.sqrt(np.square(products).sum(axis=0) * np.array(horizons or [1]))
    return np.abs(products.sum(axis=0)) / np.maximum(standard_errors, 1e-12)


def compute_permutation_importance(
    model: Model, ensemble: FittedEnsemble, test_samples: Samples, model_fraction: float
) -> PermutationImportance:
    """Return how much the squared error on `test_samples` rises when each feature is permuted.

    The error is that of the first member of `ensemble` on the shortest horizon of `model`, or on the next
    close if it has none. Per-stock results are summed, so the minimum sample count is multiplied by
    `model_fraction`, which is 1 over the number of models.
    """
    names = test_samples.base_feature_names
    output_index = min(1, len(model.target.horizons))
    rng = np.random.default_rng(0)
    test_samples = test_samples[np.isfinite(test_samples.all_targets[:, output_index])]
    if len(test_samples) < 2 or not names:
        return {}
    requested_count = max(
        model_fraction * _MIN_IMPORTANCE_SAMPLES,
        model.training_budget.importance_cost_ratio * len(test_samples) / len(names),
    )
    sample_count = min(len(test_samples), math.ceil(requested_count))
    subsample, donors = (
        test_samples[rng.choice(len(test_samples), sample_count, replace=False)] for _ in range(2)
    )
    chunks = subsample.permute_each_feature(donors).chunks()
    outputs = np.concatenate(
        [model.predict_outputs(ensemble.states[0], chunk, ensemble.hyperparameters) for chunk in chunks]
    )
    _, scale, centre = subsample.labels.T
    forecasts = np.vstack([(1 - centre) / scale, outputs[:, output_index].reshape(-1, sample_count)])
    errors = (
        np.square(subsample.all_targets[:, output_index] - forecasts).sum(axis=1)
        * len(test_samples)
        / sample_count
    )
    naive_error, baseline_error, *permuted_errors = errors.tolist()
    return {
        name: (error - baseline_error, naive_error)
        for name, error in zip(names, permuted_errors, strict=True)
    }


def sum_importances(importances: Iterable[PermutationImportance]) -> PermutationImportance:
    """Return the sum of `importances`, feature by feature."""
    total: PermutationImportance = {}
    for importance in importances:
        for name, (error_increase, naive_error) in importance.items():
            total_increase, total_naive_error = total.get(name, (0.0, 0.0))
            total[name] = total_increase + error_increase, total_naive_error + naive_error
    return total
