"""The hyperparameters of the Markowitz allocator: their defaults and their search space."""

from typing import NamedTuple

import numpy as np

from strategies.point_in_time.risk import PRIOR_BIAS
from strategies.settings import MAX_ASSETS_WITHOUT_FACTORS, TradingSettings

DEFAULT_HOLDING_BARS, DEFAULT_COST_WEIGHT = 5.0, 1.0
DEFAULT_RISK_AVERSION, MAX_DEFAULT_RISK_AVERSION = 5.0, 100.0
COST_WEIGHT_RANGE = 0.25, 4.0
RISK_AVERSION_RANGE = 0.5, 4.0  # As multiples of the default.
GUARD_COST_WEIGHT = 0.7  # Below 1, because shrinkage already discounts the gains that repay a trade.
GUARD_COST_BPS_PER_BAR = 2.5  # The guard holds longer at higher costs, so its no-trade band does not widen.
TRACKING_AVERSION, MAX_NO_TRUST_BAND = 50.0, 1 / 3
"""Without trust, the guard's aversion to active risk, and its widest no-trade band relative to a position."""
MIN_COST = 1e-18


class AllocatorHyperparameters(NamedTuple):
    """One setting of the allocator. The fields are named after their options."""

    holding_bars: float
    """The mean holding period, which mixes the horizons' forecasts and amortizes the costs."""
    cost_weight: float
    """The multiplier of the amortized costs."""
    risk_aversion: float


class SearchSpace(NamedTuple):
    """The default hyperparameters, and bounds that are equal for any that may not be tuned."""

    default: AllocatorHyperparameters
    lower: AllocatorHyperparameters
    upper: AllocatorHyperparameters

    @property
    def is_tuned(self) -> np.ndarray:
        """The mask of the hyperparameters that are searched."""
        return np.less(self.lower, self.upper)

    def decode_point(self, point: np.ndarray) -> AllocatorHyperparameters:
        """Map `point`, in [-1, 1] for each tuned hyperparameter, to values with two significant digits."""
        values = np.array(self.default)
        lower, upper = np.array([self.lower, self.upper])[:, self.is_tuned]
        rounded = [float(f"{value:.2g}") for value in lower * (upper / lower) ** ((point + 1) / 2)]
        values[self.is_tuned] = np.clip(rounded, lower, upper)
        return AllocatorHyperparameters(*values.tolist())

    def encode_point(self, hyperparameters: np.ndarray) -> np.ndarray:
        """Return the point that `decode_point` maps to `hyperparameters`, but for its rounding."""
        values, lower, upper = np.log([hyperparameters, self.lower, self.upper])[:, self.is_tuned]
        return 2 * (values - lower) / (upper - lower) - 1


def build_search_space(
    settings: TradingSettings, asset_count: int, rebalance_bars: float, longest_horizon: int, is_guarded: bool
) -> SearchSpace:
    """Return the search space of the hyperparameters that `settings` leave open.

    Args:
        settings: Resolved trading settings.
        asset_count: The number of assets on the first forecast date.
        rebalance_bars: The rebalancing period, which is the shortest holding period.
        longest_horizon: The longest forecast horizon, in bars.
        is_guarded: Whether the forecasts are shrunk.
    """
    holding_bars, cost_weight = DEFAULT_HOLDING_BARS, DEFAULT_COST_WEIGHT
    if is_guarded and asset_count > MAX_ASSETS_WITHOUT_FACTORS:
        holding_bars = max(holding_bars, float(round(settings.flat_cost_bps / GUARD_COST_BPS_PER_BAR)))
        cost_weight = GUARD_COST_WEIGHT
    max_holding_bars = max(rebalance_bars, float(longest_horizon))
    risk_aversion = get_default_risk_aversion(settings, asset_count)
    ranges = [
        (min(max(holding_bars, rebalance_bars), max_holding_bars), rebalance_bars, max_holding_bars),
        (cost_weight, *COST_WEIGHT_RANGE),
        (risk_aversion, *(risk_aversion * factor for factor in RISK_AVERSION_RANGE)),
    ]
    given_values = [
        settings.holding_bars and max(settings.holding_bars, rebalance_bars),
        settings.cost_weight,
        settings.risk_aversion or (risk_aversion if _has_risk_limit(settings) else None),
    ]
    # The score is an active return, which a single asset or a portfolio without forecasts lacks.
    can_tune = asset_count > 1 and settings.objective != "min-variance"
    columns = [
        bounds if can_tune and given is None else (given or bounds[0],) * 3
        for given, bounds in zip(given_values, ranges, strict=True)
    ]
    return SearchSpace(*(AllocatorHyperparameters(*values) for values in zip(*columns, strict=True)))


def get_default_risk_aversion(settings: TradingSettings, asset_count: int) -> float:
    """Return the default risk aversion under `settings`, which grows with `asset_count` in a broad universe.

    Breadth pays only through many small positions, which a low aversion would not take. A risk
    limit or `allow_cash` already sets the position sizes.
    """
    if asset_count <= MAX_ASSETS_WITHOUT_FACTORS or _has_risk_limit(settings) or settings.allow_cash:
        return DEFAULT_RISK_AVERSION
    return float(min(round(asset_count / 3), MAX_DEFAULT_RISK_AVERSION))


def _has_risk_limit(settings: TradingSettings) -> bool:
    """Return whether a limit or the objective of `settings` sets the risk, instead of the risk aversion."""
    return bool(settings.tracking_error) or settings.objective != "utility"


def compute_guard_scale(
    confidence: np.ndarray | float,
    risk_bias: float,
    costs: tuple[float, np.ndarray | float],
    residual_variance: float,
    position_weight: np.ndarray | float,
) -> np.ndarray | float:
    """Return the factor by which the guard scales both its forecasts and its costs against active risk.

    It falls with `confidence`, until the no-trade band is the optimal one for tracking equal weights, which
    follows a cube-root law: a gap from them outlasts any forecast, so it is worth closing at a higher cost.
    With a positive `confidence`, it also falls while the risk model understates risk more than usual.

    Args:
        confidence: The highest `ForecastShrinkage.confidence` of any horizon.
        risk_bias: Realized over predicted volatility.
        costs: The typical cost per unit traded, and its factor in the objective over the risk aversion.
        residual_variance: The typical asset's variance relative to equal weights.
        position_weight: One asset's equal weight.
    """
    unit_cost, cost_factor = costs
    band = np.minimum(np.cbrt(1.5 * unit_cost / (TRACKING_AVERSION * position_weight)), MAX_NO_TRUST_BAND)
    band_cost = band * position_weight * residual_variance + MIN_COST
    min_scale = band_cost / np.maximum(unit_cost * cost_factor, band_cost)
    return np.maximum(confidence, min_scale) * np.where(confidence, (PRIOR_BIAS / risk_bias) ** 2, 1)
