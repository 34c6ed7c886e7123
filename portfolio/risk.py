"""Covariance estimation in factor form, from a window of past returns."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import eigh  # Loads SciPy's BLAS now: `threadpool_limits` misses a library loaded later.

MAX_FACTOR_COUNT = 10
MIN_RETURN_COUNT = 20
HALF_LIVES_PER_WINDOW = 4
MIN_VARIANCE = 1e-12
MIN_SPECIFIC_FRACTION = 0.05
RECENT_HALF_LIFE_BARS, RECENT_WINDOW_BARS = 20, 80
RECENT_PRIOR_BAR_COUNT = 8  # The weight of a whole window's specific variance beside the recent residuals.


@dataclass(frozen=True, eq=False)
class FactorRiskModel:
    """The positive definite covariance `loadings @ loadings.T + diag(specific_variances)`.

    Attributes:
        loadings: Exposures to uncorrelated factors of unit variance, shape (assets, factors).
        specific_variances: Idiosyncratic variances per bar, shape (assets,).
    """

    loadings: np.ndarray
    specific_variances: np.ndarray

    @classmethod
    def from_covariance(cls, covariance: np.ndarray) -> FactorRiskModel:
        """Build a model whose loadings are the Cholesky factor of `covariance`."""
        return cls(np.linalg.cholesky(covariance), np.zeros(len(covariance)))

    @cached_property
    def covariance(self) -> np.ndarray:
        """The dense covariance matrix, shape (assets, assets)."""
        return self.loadings @ self.loadings.T + np.diag(self.specific_variances)

    @cached_property
    def variances(self) -> np.ndarray:
        """Each asset's total variance per bar."""
        return (self.loadings**2).sum(axis=1) + self.specific_variances

    def select_assets(self, asset_indices: np.ndarray) -> FactorRiskModel:
        """Return the model restricted to `asset_indices`."""
        return FactorRiskModel(self.loadings[asset_indices], self.specific_variances[asset_indices])

    def compute_variance(self, weights: np.ndarray) -> np.ndarray:
        """Return the portfolio variance of `weights`, shape (assets,) or (batch, assets)."""
        return ((weights @ self.loadings) ** 2).sum(axis=-1) + weights**2 @ self.specific_variances

    def solve_covariance(self, right_hand_sides: np.ndarray) -> np.ndarray:
        """Return `inv(covariance) @ right_hand_sides`, where `right_hand_sides` has shape (assets, columns).

        The Woodbury identity reduces this to a system of shape (factors, factors).
        """
        scaled_loadings = self.loadings / self.specific_variances[:, None]
        capacitance = np.eye(scaled_loadings.shape[1]) + self.loadings.T @ scaled_loadings
        return right_hand_sides / self.specific_variances[:, None] - scaled_loadings @ np.linalg.solve(
            capacitance, scaled_loadings.T @ right_hand_sides
        )

    def compute_residual_variances(self, weights: np.ndarray) -> np.ndarray:
        """Return each asset's residual variance after regression on the portfolio `weights`."""
        explained_variances = self.multiply_covariance(weights) ** 2 / max(
            self.compute_variance(weights), MIN_VARIANCE**2
        )
        return np.maximum(self.variances - explained_variances, MIN_SPECIFIC_FRACTION * self.variances)

    def multiply_covariance(self, weights: np.ndarray) -> np.ndarray:
        """Return `covariance @ weights`: each asset's covariance with the portfolio `weights`."""
        return weights @ self.loadings @ self.loadings.T + self.specific_variances * weights


def estimate_risk(past_returns: np.ndarray, method: str, fallback_variance: float) -> FactorRiskModel:
    """Estimate a factor risk model from `past_returns`.

    Args:
        past_returns: Shape (bars, assets), oldest first, with NaN for missing returns.
        method: "factor" (principal components, and recent specific variances), "ledoit-wolf", or "ewma"
            (Ledoit-Wolf shrinkage of exponentially weighted returns).
        fallback_variance: The variance per bar that is assumed for short histories if no asset
            has `MIN_RETURN_COUNT` returns.
    """
    scaled_returns, extra_variances = _demean_and_scale_returns(
        past_returns, method == "ewma", fallback_variance
    )
    variances = np.einsum("ts,ts->s", scaled_returns, scaled_returns)
    volatilities = np.sqrt(variances + MIN_VARIANCE)
    scaled_returns /= volatilities
    # Only the correlations are regularised, so that a low-volatility asset keeps its variance.
    correlation_loadings = (_estimate_pca_loadings if method == "factor" else _estimate_ledoit_wolf_loadings)(
        scaled_returns
    )
    loadings = correlation_loadings * volatilities[:, None]
    specific_variances = np.maximum(variances - (loadings**2).sum(axis=1), 0)
    if method == "factor":
        ratios = _compute_recent_variance_ratios(
            scaled_returns, correlation_loadings, np.isfinite(past_returns)
        )
        specific_variances = np.maximum(specific_variances * ratios, MIN_SPECIFIC_FRACTION * variances)
    return FactorRiskModel(loadings, specific_variances + extra_variances)


def _compute_recent_variance_ratios(
    standardized_returns: np.ndarray, loadings: np.ndarray, is_observed: np.ndarray
) -> np.ndarray:
    """Return each asset's recent residual variance over that of the whole window, shrunk towards 1.

    Volatility clusters, so recent residuals predict specific risk best. `loadings` are the principal
    components of `standardized_returns`, whose columns have unit norm.
    """
    recent_returns, squared_loadings = standardized_returns[-RECENT_WINDOW_BARS:], loadings**2
    factor_returns = recent_returns @ loadings / np.maximum(squared_loadings.sum(axis=0), MIN_VARIANCE)
    is_recent = is_observed[-RECENT_WINDOW_BARS:]
    squared_residuals = (recent_returns - factor_returns @ loadings.T) ** 2 * is_recent
    bar_weights = 0.5 ** (np.arange(len(recent_returns))[::-1] / RECENT_HALF_LIFE_BARS)
    residual_fractions = np.maximum(1 - squared_loadings.sum(axis=1), MIN_SPECIFIC_FRACTION)
    recent_sums = bar_weights @ squared_residuals * np.count_nonzero(is_observed, axis=0) / residual_fractions
    return (recent_sums + RECENT_PRIOR_BAR_COUNT) / (bar_weights @ is_recent + RECENT_PRIOR_BAR_COUNT)


def _demean_and_scale_returns(
    returns: np.ndarray, use_ewma: bool, fallback_variance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return scaled returns whose Gram matrix is the covariance, and a variance add-on per asset.

    A missing return counts as the mean, and each asset is rescaled so that missing returns do not
    lower its variance. Below `MIN_RETURN_COUNT` returns, the add-on gives the missing fraction
    the variance of the most volatile asset.
    """
    is_observed, bar_count = np.isfinite(returns), len(returns)
    bar_weights = (
        0.5 ** (np.arange(bar_count)[::-1] * HALF_LIVES_PER_WINDOW / bar_count)
        if use_ewma
        else np.ones(bar_count)
    )
    total_weights = np.maximum(np.einsum("t,ts->s", bar_weights, is_observed), MIN_VARIANCE)
    coverage = np.minimum(np.count_nonzero(is_observed, axis=0) / MIN_RETURN_COUNT, 1.0)
    # Operate in place: with many assets, allocation costs more than the arithmetic.
    scaled_returns = np.where(is_observed, returns, 0.0)
    np.subtract(
        scaled_returns,
        np.einsum("t,ts->s", bar_weights, scaled_returns) / total_weights,
        out=scaled_returns,
        where=is_observed,
    )
    scaled_returns *= np.sqrt(bar_weights)[:, None]
    variances = np.einsum("ts,ts->s", scaled_returns, scaled_returns) / total_weights
    scaled_returns *= np.sqrt(coverage / total_weights)
    conservative_variance = variances[coverage == 1].max() if (coverage == 1).any() else fallback_variance
    return scaled_returns, (1 - coverage) * conservative_variance + MIN_VARIANCE * (1 + variances.sum())


def _estimate_ledoit_wolf_loadings(standardized_returns: np.ndarray) -> np.ndarray:
    """Return loadings for the sample correlations, shrunk towards zero by Ledoit-Wolf.

    The intensity is scikit-learn's, whose import and input checks take longer than all of a backtest's fits.
    """
    bar_count, asset_count = standardized_returns.shape
    triangle = np.linalg.qr(standardized_returns, mode="r")
    squared_norm = np.square(triangle @ triangle.T).sum()
    squared_bar_norms = np.vecdot(standardized_returns, standardized_returns)
    sampling_error = squared_bar_norms @ squared_bar_norms - squared_norm / bar_count
    target_distance = squared_norm - squared_bar_norms.sum() ** 2 / asset_count
    shrinkage = np.clip(sampling_error / target_distance, 0, 1) if target_distance > MIN_VARIANCE else 0.0
    return triangle.T * np.sqrt(1 - shrinkage)


def _estimate_pca_loadings(standardized_returns: np.ndarray) -> np.ndarray:
    """Return loadings on the leading principal components, using the smaller Gram matrix."""
    bar_count, asset_count = standardized_returns.shape
    factor_count = max(1, min(MAX_FACTOR_COUNT, asset_count // 4, bar_count // 10))
    if bar_count < asset_count:
        return (
            standardized_returns.T
            @ _compute_top_eigenpairs(standardized_returns @ standardized_returns.T, factor_count)[1]
        )
    eigenvalues, eigenvectors = _compute_top_eigenpairs(
        standardized_returns.T @ standardized_returns, factor_count
    )
    return eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))


def _compute_top_eigenpairs(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `count` largest eigenvalues of the symmetric `matrix`, and their eigenvectors."""
    return eigh(matrix, subset_by_index=(len(matrix) - count, len(matrix) - 1), driver="evx")
