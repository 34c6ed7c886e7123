"""The data that a replay of the allocator reads, and its hash. None depends on an account's holdings."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from datafeeds.trading.styles import NEUTRALIZED_STYLES
from portfolio.limits import PortfolioLimits
from strategies.point_in_time.alpha import (
    RETURN_LAG_BARS,
    AlphaTermStructure,
    ForecastShrinkage,
    shrink_forecasts,
    to_simple_returns,
)
from strategies.point_in_time.costs import CostModel
from strategies.point_in_time.risk_cache import TrailingRiskFitter
from strategies.settings import MAX_ASSETS_WITHOUT_FACTORS

MAX_TRADE_WEIGHT = 2.0  # Stands in for an infinite volume cap.
_HASHED_SETTINGS = "rebalance", "covariance", "risk_window", "tracking_error", "neutral", "borrow_bps"


@dataclass(frozen=True, eq=False)
class ReplayInputs:
    """The fields of `PointInTimeData` that a replay reads."""

    costs: CostModel
    limits: PortfolioLimits
    holding_count: int
    rebalance_bars: float
    is_rebalancing: np.ndarray
    is_tradable: np.ndarray
    must_close: np.ndarray
    """Mask (bars, assets) of the assets that must be liquidated or written off."""
    forecasts: Mapping[int, np.ndarray]
    shrinkages: Mapping[int, ForecastShrinkage] | None
    """The guard's shrinkage by horizon; `None` takes the forecasts at face value."""
    risk_fitter: TrailingRiskFitter
    get_risk_bias: Callable[[int], float]


class ReplayPanels(NamedTuple):
    """The data of consecutive decisions, for the assets that can be held in them.

    Arrays have shape (decisions, assets), unless their docstrings give another.
    """

    start_index: int
    asset_indices: np.ndarray
    """Shape (assets,)."""
    is_rebalancing: np.ndarray
    """Shape (decisions,)."""
    confidence: np.ndarray
    """The highest confidence of a horizon; at face value, 1 if any forecast is not 0. Shape (decisions,)."""
    alpha_increments: np.ndarray
    """The expected returns between consecutive horizons, shape (decisions, horizons, assets)."""
    exposures: np.ndarray
    """The loadings that `neutral` constrains at the middle decision, shape (assets, constraints)."""
    is_tradable: np.ndarray
    is_open: np.ndarray
    """Whether a position may stay open."""
    max_purchases: np.ndarray
    max_sales: np.ndarray
    unit_costs: np.ndarray
    returns: np.ndarray
    """The returns in excess of cash, from the decision's fill to the next bar's fill."""


def build_panels(inputs: ReplayInputs, start_index: int, stop_index: int) -> ReplayPanels:
    """Return the panels of `inputs` for the decisions from `start_index` until before `stop_index`.

    They read no bar after `stop_index + 1`, when the last decision's return is known.
    """
    costs, conditions, settings = inputs.costs, inputs.costs.conditions, inputs.costs.settings
    bars, bar_indices = slice(start_index, stop_index), np.arange(start_index, stop_index)[:, None]
    was_tradable = inputs.is_tradable[costs.first_index : start_index].any(axis=0)
    is_open = (was_tradable | np.logical_or.accumulate(inputs.is_tradable[bars])) & ~inputs.must_close[bars]
    asset_indices = np.flatnonzero(is_open.any(axis=0))
    cells, fill_cells = (bar_indices, asset_indices), (bar_indices + 1, asset_indices)
    is_tradable = inputs.is_tradable[cells]

    cash_returns = np.array([[costs.get_cash_return(index)] for index in range(start_index, stop_index)])
    forecasts = {horizon: _to_float32(panel[cells]) for horizon, panel in inputs.forecasts.items()}
    alphas = AlphaTermStructure(
        {horizon: to_simple_returns(panel.astype(float)) for horizon, panel in forecasts.items()}
    ).subtract_rate(cash_returns)
    if inputs.shrinkages is None:
        confidence = np.any(list(forecasts.values()), axis=(0, 2))
    else:
        alphas = shrink_forecasts(alphas, inputs.shrinkages, bar_indices)
        confidence = np.max([shrinkage.confidence[bars] for shrinkage in inputs.shrinkages.values()], axis=0)

    position_value = settings.cash / inputs.holding_count
    unit_costs = costs.flat_rate + costs.half_spreads[cells] + settings.fee / position_value
    unit_costs = unit_costs + costs.compute_impact(bar_indices, asset_indices, position_value)
    max_order_values = costs.get_max_order_shares(bars)[:, asset_indices] * conditions.last_close[cells]
    max_trades = np.fmin(max_order_values / settings.cash * inputs.rebalance_bars, MAX_TRADE_WEIGHT)
    price_cells = np.arange(start_index + 1, stop_index + RETURN_LAG_BARS)[:, None], asset_indices
    prices = conditions.get_exit_prices(price_cells)
    return ReplayPanels(
        start_index,
        asset_indices,
        inputs.is_rebalancing[bars] & is_tradable.any(axis=1),
        _to_float32(confidence),
        _to_float32(np.where(is_tradable, alphas.increments, 0).transpose(1, 0, 2)),
        _to_float32(_build_exposures(costs, (start_index + stop_index) // 2, asset_indices)),
        is_tradable,
        is_open[:, asset_indices],
        _to_float32(max_trades * (is_tradable & conditions.can_buy[fill_cells])),
        _to_float32(max_trades * (is_tradable & conditions.can_sell[fill_cells])),
        _to_float32(unit_costs),
        _to_float32(prices[1:] / prices[:-1] - 1 - cash_returns),
    )


def _build_exposures(costs: CostModel, bar_index: int, asset_indices: np.ndarray) -> np.ndarray:
    """Return a column for each style and sector that `neutral` names, at `bar_index`."""
    neutral, sector_ids = costs.settings.neutral, costs.styles.sector_ids[asset_indices]
    columns = [
        costs.styles.exposures[name][bar_index, asset_indices]
        for name in NEUTRALIZED_STYLES
        if name in neutral
    ]
    if "sector" in neutral:  # The budget constraint implies the first sector's.
        columns += [sector_ids == sector_id for sector_id in np.unique(sector_ids)[1:]]
    return np.column_stack([np.empty((len(asset_indices), 0)), *columns])


def hash_inputs(inputs: ReplayInputs, start_index: int, stop_index: int) -> str:
    """Return a hash of all that a replay of `inputs` reads from `start_index` until before `stop_index`.

    Later bars, and assets that list later, leave it unchanged.
    """
    conditions, settings = inputs.costs.conditions, inputs.costs.settings
    _, asset_indices, *panels = build_panels(inputs, start_index, stop_index)
    # The risk models and their bias also read the raw forecasts, and the returns of every member.
    history = slice(max(0, start_index + 1 - settings.risk_window), stop_index)
    is_member = conditions.market.member[history] & conditions.has_bar[history]
    columns = np.union1d(asset_indices, np.flatnonzero(is_member.any(axis=0)))
    panels += [panel[history, columns] for panel in (conditions.returns, conditions.is_traded)]
    styles = inputs.costs.styles.exposures if len(asset_indices) > MAX_ASSETS_WITHOUT_FACTORS else {}
    panels += [
        panel[start_index:stop_index, asset_indices]
        for panel in (*inputs.forecasts.values(), *styles.values())
    ]
    description = (
        [conditions.market.symbols[asset_index] for asset_index in asset_indices],
        [getattr(settings, name) for name in _HASHED_SETTINGS],
        (
            inputs.limits,
            conditions.market.periods_per_year,
            list(inputs.forecasts),
            inputs.shrinkages is None,
        ),
    )
    hasher = hashlib.sha256(repr(description).encode())
    for panel in (*panels, is_member[:, columns]):
        hasher.update((_to_float32(panel) + 0).tobytes())  # Adding 0 turns -0.0 into 0.0.
    return hasher.hexdigest()


def _to_float32(values: np.ndarray) -> np.ndarray:
    """Return `values` in single precision, with 0 for NaN."""
    return np.nan_to_num(np.ascontiguousarray(values, np.float32))
