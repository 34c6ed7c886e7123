"""Point-in-time risk: the rolling covariance model and its bias statistic."""

import math
from collections.abc import Callable
from functools import lru_cache

import bottleneck
import numpy as np

from datafeeds.trading.conditions import TradingConditions
from datafeeds.trading.styles import NEUTRALIZED_STYLES, StyleModel
from portfolio.risk import FactorRiskModel
from strategies.point_in_time.alpha import RETURN_LAG_BARS
from strategies.point_in_time.risk_cache import TrailingRiskFitter
from strategies.settings import MAX_ASSETS_WITHOUT_FACTORS, TradingSettings

REFIT_INTERVAL_BARS = 5
BIAS_WINDOW_BARS, BIAS_HALF_LIFE_BARS = 120, 30
PRIOR_BIAS, PRIOR_BAR_COUNT = 1.4, 8
"""The prior of the bias statistic, and its weight in bars of observations."""
MIN_BIAS, MAX_BIAS = 0.8, 3.0
BIAS_PASS_THROUGH = 0.8  # Weight limits keep a real portfolio's bias below the test portfolio's.
STYLE_VARIANCE_RATIO = 0.1  # The variance of a unit exposure to a style, over the median specific variance.


class RiskBiasEstimator:
    """Estimates the bias statistic: how far the risk model understates forecast-driven risk.

    An optimizer selects the directions whose risk the model underestimates, and the model lags
    volatility spikes. So each rebalancing forms a test portfolio with unit predicted volatility,
    whose realized volatility is the bias.

    Args:
        forecasts: Shape (bars, assets); NaN where an asset is not tradable.
        returns: One-bar simple returns, shape (bars, assets).
        is_rebalancing: Mask of the rebalancing bars, shape (bars,).
        get_risk_model: Returns the risk model for a bar index and an array of asset indices.
    """

    def __init__(
        self,
        forecasts: np.ndarray,
        returns: np.ndarray,
        is_rebalancing: np.ndarray,
        get_risk_model: Callable[[int, np.ndarray], FactorRiskModel],
    ) -> None:
        self._forecasts, self._returns, self._get_risk_model = forecasts, returns, get_risk_model
        self._last_rebalance_indices = np.maximum.accumulate(
            np.where(is_rebalancing, np.arange(len(is_rebalancing)), -1)
        )
        self._get_test_portfolio = lru_cache(maxsize=1)(self._build_test_portfolio)
        self._test_returns, self._is_pending = np.zeros(len(returns)), np.ones(len(returns), bool)

    def get_bias_at(self, bar_index: int) -> float:
        """Return realized over predicted volatility, as known at the close of `bar_index`."""
        bar_indices = np.arange(max(RETURN_LAG_BARS, bar_index + 1 - BIAS_WINDOW_BARS), bar_index + 1)
        for index in bar_indices[self._is_pending[bar_indices]].tolist():
            self._test_returns[index], self._is_pending[index] = self._compute_test_return(index), False
        test_returns = self._test_returns[bar_indices]
        is_finite = np.isfinite(test_returns)
        test_returns, weights = (
            test_returns[is_finite],
            0.5 ** ((bar_index - bar_indices[is_finite]) / BIAS_HALF_LIFE_BARS),
        )
        sum_of_squares = weights @ np.square(test_returns - test_returns.sum() / max(1, len(test_returns)))
        variance = (sum_of_squares + PRIOR_BAR_COUNT * PRIOR_BIAS**2) / (weights.sum() + PRIOR_BAR_COUNT)
        return min(max(1 + BIAS_PASS_THROUGH * (math.sqrt(variance) - 1), MIN_BIAS), MAX_BIAS)

    def _compute_test_return(self, bar_index: int) -> float:
        """Return the test portfolio's return on `bar_index`, or NaN if there is none."""
        rebalance_index = int(self._last_rebalance_indices[bar_index - RETURN_LAG_BARS])
        if rebalance_index < 0 or (portfolio := self._get_test_portfolio(rebalance_index)) is None:
            return np.nan
        asset_indices, weights = portfolio
        returns = self._returns[bar_index][asset_indices]
        return float(weights @ np.where(np.isnan(returns), 0.0, returns))

    def _build_test_portfolio(self, bar_index: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the asset indices and optimal dollar-neutral weights, or `None` if all forecasts tie."""
        asset_indices = np.flatnonzero(np.isfinite(self._forecasts[bar_index]))
        alphas = self._forecasts[bar_index, asset_indices]
        if len(asset_indices) < 2 or np.ptp(alphas) < 1e-12:
            return None
        risk = self._get_risk_model(bar_index, asset_indices)
        alpha_weights, min_variance_weights = risk.solve_covariance(
            np.column_stack([alphas, np.ones(len(asset_indices))])
        ).T
        weights = alpha_weights - min_variance_weights * alpha_weights.sum() / min_variance_weights.sum()
        return asset_indices, weights / np.sqrt(risk.compute_variance(weights))


class RollingRiskEstimator:
    """Provides the risk model of each close in `conditions`, from `fitter` with the estimator of `settings`.

    Under daily rebalancing, refits are `REFIT_INTERVAL_BARS` apart, starting at `first_index`.
    """

    def __init__(
        self,
        conditions: TradingConditions,
        settings: TradingSettings,
        first_index: int,
        fitter: TrailingRiskFitter,
    ) -> None:
        self._conditions, self._settings, self._first_index = conditions, settings, first_index

        @lru_cache(maxsize=4)
        def fit_model(bar_index: int, asset_mask_bytes: bytes) -> FactorRiskModel:
            asset_indices = np.flatnonzero(np.frombuffer(asset_mask_bytes, bool))
            return fitter.fit_model(bar_index, asset_indices, str(settings.covariance))

        self._fit_cached = fit_model

    def get_risk_model(self, bar_index: int, asset_indices: np.ndarray) -> FactorRiskModel:
        """Return the risk model of `asset_indices` at the close of `bar_index`.

        The fit covers those assets and the universe members, and is renewed when that set changes.
        """
        conditions = self._conditions
        age_bars = (
            (bar_index - self._first_index) % REFIT_INTERVAL_BARS
            if self._settings.rebalance == "daily"
            else 0
        )
        has_recent_bar = conditions.missing_bar_count[bar_index] <= self._settings.risk_window + age_bars
        is_included = conditions.market.member[bar_index] & has_recent_bar
        is_included[asset_indices] = True
        return self._fit_cached(bar_index - age_bars, is_included.tobytes()).select_assets(
            (is_included.cumsum() - 1)[asset_indices]
        )


def add_style_factors(
    risk: FactorRiskModel, styles: StyleModel, bar_index: int, asset_indices: np.ndarray
) -> FactorRiskModel:
    """Return `risk`, a model of `asset_indices`, plus a factor for each of `styles` at `bar_index`.

    Forecasts lean on styles, whose risk principal components understate. The factors suit active risk
    only. A narrow universe gets none, because they would span most of its bets.
    """
    if len(asset_indices) <= MAX_ASSETS_WITHOUT_FACTORS:
        return risk
    volatility = np.sqrt(STYLE_VARIANCE_RATIO * bottleneck.median(risk.specific_variances))
    columns = [volatility * styles.exposures[name][bar_index][asset_indices] for name in NEUTRALIZED_STYLES]
    return FactorRiskModel(np.column_stack([risk.loadings, *columns]), risk.specific_variances)
