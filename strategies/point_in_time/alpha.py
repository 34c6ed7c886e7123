"""The alpha term structure, and its shrinkage by the forecasts' out-of-sample record.

To estimate shrinkage, each close's forecasts are treated as positions that open at the next fill
and are held for the horizon. The positions open on a bar earn that bar's return. So overlapping
horizons count no return twice, and evidence arrives before a horizon ends.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from datafeeds.cross_section import CrossSection
from datafeeds.trading.rolling import accumulate_rows, compute_decayed_sum
from datafeeds.trading.styles import NEUTRALIZED_STYLES, StylePanels, StyleRegression, select_controls
from strategies.point_in_time.costs import CostModel
from strategies.settings import MAX_ASSETS_WITHOUT_FACTORS

MAX_LOG_RETURN = 1.0
ZERO_TOLERANCE = 1e-12
MIN_ALPHA = 1e-9  # Smaller expected returns are rounding errors.
MIN_T_SQUARED = 4.0
"""The squared t-statistic below which the shrinkage factor is zero."""
HALF_LIFE_BARS, RECENT_HALF_LIFE_BARS = 1000, 120  # For the long-run and the recent slope.
SLOPE_DRIFT = 0.5  # The prior standard deviation of the current slope, relative to the long-run slope.
DISPERSION_HALF_LIFE_BARS, MIN_DISPERSION_SCALE = 30, 0.5
RETURN_LAG_BARS = 2  # A close's position is filled on the next bar, and earns from the bar after that.


def to_simple_returns(log_returns: np.ndarray) -> np.ndarray:
    """Convert `log_returns` to simple returns, after capping them at `MAX_LOG_RETURN`."""
    return np.expm1(np.minimum(log_returns, MAX_LOG_RETURN))


@dataclass(frozen=True, eq=False)
class AlphaTermStructure:
    """Each asset's expected cumulative return from the next fill, as a function of the horizon."""

    returns_by_horizon: Mapping[int, np.ndarray]
    """Cumulative simple returns of shape (assets,), by horizon in bars, shortest first."""

    def interpolate_returns(self, horizon_bars: float) -> np.ndarray:
        """Return the expected returns over `horizon_bars`: linear between horizons, flat after the last."""
        previous_horizon, previous_returns = 0, np.zeros(1)
        for horizon, returns in self.returns_by_horizon.items():
            if horizon_bars < horizon:
                return previous_returns + (returns - previous_returns) * (horizon_bars - previous_horizon) / (
                    horizon - previous_horizon
                )
            previous_horizon, previous_returns = horizon, returns
        return previous_returns.copy()

    def compute_holding_returns(self, holding_bars: float, period_bars: float) -> np.ndarray:
        """Return the expected returns of positions that are held for `holding_bars` on average.

        A position has a constant probability of being closed after every `period_bars`.
        """
        fractions = compute_survival_fractions(tuple(self.returns_by_horizon), holding_bars, period_bars)
        return fractions @ self.increments

    def subtract_rate(self, rate: np.ndarray | float) -> AlphaTermStructure:
        """Return the term structure in excess of the per-bar `rate`."""
        return AlphaTermStructure(
            {horizon: returns - rate * horizon for horizon, returns in self.returns_by_horizon.items()}
        )

    def select_actionable_returns(self, cost: np.ndarray, min_horizon: float) -> np.ndarray:
        """Return each asset's return at the first horizon where its magnitude exceeds `cost`.

        Horizons start at `min_horizon` bars. If none qualifies, the longest is used.
        """
        *shorter_returns, returns = [
            self.interpolate_returns(min_horizon),
            *(
                horizon_returns
                for horizon, horizon_returns in self.returns_by_horizon.items()
                if horizon > min_horizon
            ),
        ]
        for candidate in reversed(shorter_returns):
            returns = np.where(np.abs(candidate) > cost, candidate, returns)
        return returns

    @cached_property
    def increments(self) -> np.ndarray:
        """The returns between consecutive horizons, shape (horizons, assets)."""
        returns = list(self.returns_by_horizon.values())
        return np.array([returns[0], *(later - earlier for earlier, later in pairwise(returns))])


@lru_cache(maxsize=1024)
def compute_survival_fractions(
    horizons: tuple[int, ...], holding_bars: float, period_bars: float
) -> tuple[float, ...]:
    """Return the expected fraction of the bars between consecutive `horizons` that a position is held for.

    It is held for `holding_bars` on average, with a constant probability of being closed after every
    `period_bars`.
    """
    edges = np.array([0, *horizons])
    period_counts, remaining_bars = np.divmod(edges, period_bars)
    survival = (1 - period_bars / holding_bars) ** period_counts
    return tuple(np.diff(holding_bars * (1 - survival) + remaining_bars * survival) / np.diff(edges))


def amortize_returns(
    period_returns: np.ndarray,
    holding_returns: np.ndarray,
    costs: np.ndarray,
    bars: tuple[float, np.ndarray | float],
    benchmark_weights: np.ndarray,
    allow_cash: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the expected returns per bar, and the number of bars over which to amortize `costs`.

    A position can still be traded at the next rebalancing, so its later returns are worth at most the
    cost of that trade. The holding period shrinks by the share of the returns that exceeds the costs, and
    without costs the problem has a single period. Arrays broadcast, and their last axis is the assets.

    Args:
        period_returns: The expected returns until the next rebalancing.
        holding_returns: The expected returns over the holding period.
        costs: The costs per unit traded.
        bars: The rebalancing period, and the holding period or a column of them.
        benchmark_weights: Equal weights of the tradable assets.
        allow_cash: Whether a trade can be against cash. If not, returns count relative to their mean.
    """

    def compute_mean(values: np.ndarray) -> np.ndarray:
        return np.vecdot(values, benchmark_weights)[..., None]

    period_bars, holding_bars = bars
    mean_returns = compute_mean(holding_returns) * (not allow_cash)
    relative_returns = holding_returns - mean_returns
    early_returns = period_returns - compute_mean(period_returns) * (not allow_cash)
    later_returns = np.minimum(np.maximum(relative_returns - early_returns, -costs), costs)
    sizes = np.abs(relative_returns)
    held_fractions = (compute_mean(np.minimum(sizes, costs)) + MIN_ALPHA) / (compute_mean(sizes) + MIN_ALPHA)
    amortization_bars = period_bars + (holding_bars - period_bars) * held_fractions
    return (
        early_returns + later_returns
    ) / amortization_bars + mean_returns / holding_bars, amortization_bars


class ForecastShrinkage(NamedTuple):
    """Point-in-time shrinkage of one horizon's forecasts. Arrays have shape (bars,), in [0, 1]."""

    factor: np.ndarray
    """The multiplier of a forecast: the slope of returns on forecasts, times `confidence`."""
    confidence: np.ndarray
    """`max(0, 1 - MIN_T_SQUARED / t**2)`, where t is the lower of the raw and the style-neutral t-statistic.
    """
    dispersion_scale: np.ndarray
    """A further multiplier, which caps the forecasts' cross-sectional dispersion at its recent mean."""


def shrink_forecasts(
    term_structure: AlphaTermStructure,
    shrinkages: Mapping[int, ForecastShrinkage],
    bar_index: np.ndarray | int,
) -> AlphaTermStructure:
    """Return `term_structure` scaled by each horizon's entry of `shrinkages` at `bar_index`.

    A horizon without a significant record adds nothing to the next shorter one.
    """
    shrunk_returns, previous_returns = {}, np.zeros(1)
    for horizon, forecast in term_structure.returns_by_horizon.items():
        factor, confidence, dispersion_scale = shrinkages[horizon]
        scale = factor[bar_index] * dispersion_scale[bar_index]
        previous_returns = scale * forecast + (1 - confidence[bar_index]) * previous_returns
        shrunk_returns[horizon] = previous_returns
    return AlphaTermStructure(shrunk_returns)


@np.errstate(divide="ignore", invalid="ignore")
def estimate_shrinkage(
    costs: CostModel, forecasts: np.ndarray, horizon: int, position_value: float, allow_timing: bool
) -> ForecastShrinkage:
    """Return, for every close, the factor in [0, 1] that scales one horizon's forecasts, and its confidence.

    The factor is the exponentially weighted slope of past tradable returns on forecasts, updated by the
    recent slope and multiplied by the confidence. Both are 0 while the slope is not significant.

    A forecast counts only if it exceeds its asset's spread, and then net of that spread. The record must
    also be significant net of the styles and the market, so that following a style earns no trust.

    Args:
        costs: The cost model, for spreads, volume caps and tradability.
        forecasts: Log returns, shape (bars, assets).
        horizon: The forecast horizon in bars.
        position_value: The value of a typical holding. Assets whose volume cap is lower count less.
        allow_timing: Whether the portfolio may hold cash. If so, returns are centered on their
            expanding mean; otherwise on each bar's cross-sectional mean.
    """
    bar_count = len(forecasts)
    shrinkage = ForecastShrinkage(np.zeros(bar_count), np.zeros(bar_count), np.ones(bar_count))
    if not (np.abs(forecasts) > 0).any():
        return shrinkage
    conditions, bars = costs.conditions, slice(int(np.isfinite(forecasts).any(axis=1).argmax()), None)
    forecasts = forecasts[bars]
    has_forecast = np.isfinite(forecasts) & conditions.market.member[bars]
    could_enter = _lead_values(conditions.can_buy[bars] & conditions.can_sell[bars])
    forecast_cells = CrossSection(has_forecast & could_enter)
    max_fill_values = costs.get_max_fill_shares(bars) * conditions.last_close[bars]
    fill_fractions = np.minimum(
        forecast_cells.take_cells(_lead_values(max_fill_values)) / position_value, 1.0
    )
    alphas = _subtract_weighted_mean(
        to_simple_returns(forecast_cells.take_cells(forecasts)), fill_fractions, forecast_cells, allow_timing
    )
    spreads = 2 * forecast_cells.take_cells(costs.half_spreads[bars])
    position_sizes = fill_fractions * (np.abs(alphas) > np.maximum(spreads, ZERO_TOLERANCE))
    exposures = alphas * position_sizes

    prices = conditions.get_exit_prices(bars)
    returns = prices / _lag_values(prices, 1) - 1
    open_sizes = _sum_open_positions(fill_fractions, forecast_cells, horizon)
    return_cells = CrossSection((open_sizes > ZERO_TOLERANCE) & np.isfinite(returns))
    cell_returns = return_cells.take_cells(returns)
    centered_returns = _subtract_weighted_mean(
        cell_returns, return_cells.take_cells(open_sizes), return_cells, allow_timing
    )

    def compute_pnl(positions: np.ndarray) -> np.ndarray:
        """Return each bar's centered profit, net of spreads, from holding `positions` for `horizon` bars."""
        open_positions = _sum_open_positions(positions, forecast_cells, horizon)
        spread_costs = _lag_values(forecast_cells.compute_sums(np.abs(positions) * spreads), RETURN_LAG_BARS)
        return (
            return_cells.compute_sums(return_cells.take_cells(open_positions) * centered_returns)
            - spread_costs
        )

    realized_pnl = compute_pnl(exposures)
    predicted_pnl = _lag_values(forecast_cells.compute_sums(exposures * alphas), RETURN_LAG_BARS)
    slope, standard_error = _estimate_slope(realized_pnl, predicted_pnl, HALF_LIFE_BARS)
    t_statistics = slope / standard_error
    if (t_statistics > np.sqrt(MIN_T_SQUARED)).any():
        model = costs.styles
        styles = StylePanels(
            model.exposures, model.weights, model.sector_names, model.sector_ids
        ).select_bars(bars)
        neutral_pnl = compute_pnl(_neutralize_styles(alphas, forecast_cells, styles) * position_sizes)
        market_returns = np.nan_to_num(return_cells.compute_means(cell_returns))
        t_statistics = np.minimum(t_statistics, _compute_hedged_t(neutral_pnl, market_returns))
    confidence = np.where(t_statistics > 0, np.maximum(1 - MIN_T_SQUARED / t_statistics**2, 0), 0.0)
    # Alpha can decay within months, so the recent slope updates the long-run one, weighted by precision.
    recent_slope, recent_error = _estimate_slope(realized_pnl, predicted_pnl, RECENT_HALF_LIFE_BARS)
    slope = slope + (recent_slope - slope) / (1 + (recent_error / (SLOPE_DRIFT * slope)) ** 2)
    shrinkage.factor[bars] = np.where(confidence > 0, np.clip(slope * confidence, 0, 1), 0.0)
    shrinkage.confidence[bars] = confidence
    if not allow_timing:
        shrinkage.dispersion_scale[bars] = _compute_dispersion_scales(forecasts, CrossSection(has_forecast))
    return shrinkage


def _compute_dispersion_scales(forecasts: np.ndarray, cells: CrossSection) -> np.ndarray:
    """Return each bar's multiplier that caps the dispersion of `forecasts` over `cells`.

    Dispersion peaks in turbulent markets, where larger bets add more risk than return. In a narrow
    cross-section it varies with the true returns, so the multiplier is 1.
    """
    deviations = cells.subtract_means(to_simple_returns(cells.take_cells(forecasts)))
    dispersions = np.sqrt(cells.compute_means(deviations**2))
    is_used = (cells.counts > MAX_ASSETS_WITHOUT_FACTORS) & (dispersions > MIN_ALPHA)
    total, weight = (
        _compute_ewm_sum(np.where(is_used, values, 0.0), DISPERSION_HALF_LIFE_BARS)
        for values in (dispersions, 1.0)
    )
    return np.where(is_used, np.clip(total / weight / dispersions, MIN_DISPERSION_SCALE, 1), 1.0)


def _neutralize_styles(alphas: np.ndarray, cells: CrossSection, styles: StylePanels) -> np.ndarray:
    """Return positions in `cells` that follow `alphas` but have no net exposure to the `styles`.

    Each bar's mean of `alphas`, which is a bet on the market's timing, is kept.
    """
    regression = StyleRegression(styles, cells, NEUTRALIZED_STYLES, select_controls(styles, cells, alphas))
    relative_weights = regression.weights / cells.broadcast_to_cells(cells.compute_means(regression.weights))
    positions = regression.compute_residuals(alphas) * relative_weights
    return positions + cells.broadcast_to_cells(cells.compute_means(alphas))


def _compute_hedged_t(pnl: np.ndarray, market_returns: np.ndarray) -> np.ndarray:
    """Return the running t-statistic of `pnl`, less any gain from its beta to `market_returns`."""
    total, market_total, cross_moment, market_square = (
        _compute_ewm_sum(values, HALF_LIFE_BARS)
        for values in (pnl, market_returns, pnl * market_returns, market_returns**2)
    )
    market_gain = np.fmax(cross_moment / market_square * market_total, 0)
    return (total - market_gain) / np.sqrt(_compute_ewm_sum(pnl**2, HALF_LIFE_BARS / 2))


def _estimate_slope(
    realized_pnl: np.ndarray, predicted_pnl: np.ndarray, half_life_bars: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the expanding slope of realized on predicted PnL, and its standard error.

    Assets are correlated, so each bar counts as one observation.
    """
    scale = _compute_ewm_sum(predicted_pnl, half_life_bars)
    return _compute_ewm_sum(realized_pnl, half_life_bars) / scale, np.sqrt(
        _compute_ewm_sum(realized_pnl**2, half_life_bars / 2)
    ) / scale


def _subtract_weighted_mean(
    values: np.ndarray, weights: np.ndarray, cells: CrossSection, allow_timing: bool
) -> np.ndarray:
    """Center `values` on each bar's weighted mean, or on the expanding mean if `allow_timing`."""
    sums = np.array([cells.compute_sums(values * weights), cells.compute_sums(weights)])
    total, weight = sums.cumsum(axis=1) if allow_timing else sums
    return np.nan_to_num(values - (total / weight)[cells.bar_indices])


def _sum_open_positions(positions: np.ndarray, cells: CrossSection, horizon: int) -> np.ndarray:
    """Return a panel of the summed `positions` in `cells` that are open, if each lasts `horizon` bars."""
    panel = np.zeros(cells.mask.shape)
    panel[cells.mask] = np.nan_to_num(positions)
    cumulative = accumulate_rows(np.add, panel)
    return _lag_values(cumulative - _lag_values(cumulative, horizon), RETURN_LAG_BARS)


def _compute_ewm_sum(values: np.ndarray, half_life_bars: float) -> np.ndarray:
    """Return the exponentially weighted cumulative sum of `values`."""
    return compute_decayed_sum(values, 0.5 ** (1 / half_life_bars))


def _lag_values(values: np.ndarray, lag_bars: int) -> np.ndarray:
    """Shift `values` later by `lag_bars`, padding with zeros."""
    return np.concatenate([np.zeros_like(values[:lag_bars]), values[:-lag_bars]])


def _lead_values(values: np.ndarray) -> np.ndarray:
    """Shift `values` one bar earlier, padding with zeros."""
    return np.concatenate([values[1:], np.zeros_like(values[:1])])
