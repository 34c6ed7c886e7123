"""The strategy interface: the point-in-time context at one close, and the target weights."""

import hashlib
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from datafeeds.trading.styles import NEUTRALIZED_STYLES
from portfolio.limits import PortfolioLimits
from portfolio.risk import FactorRiskModel
from strategies.point_in_time.alpha import AlphaTermStructure, shrink_forecasts, to_simple_returns
from strategies.point_in_time.data import PointInTimeData
from strategies.point_in_time.hyperparameters import AllocatorHyperparameters
from strategies.point_in_time.risk import add_style_factors


@dataclass(frozen=True, eq=False)
class TargetWeights:
    """A built-in strategy's output. A plug-in returns only the weights."""

    weights: np.ndarray
    limits: PortfolioLimits | None
    """The constraints on `weights`; `None` for an unconstrained baseline."""
    diagnostics: Mapping[str, float] = field(default_factory=dict)
    """Values to record for this decision, by column of decisions.csv."""
    failure: str = ""
    is_optimized: bool = False
    """Whether `weights` already satisfy `limits` as far as is feasible."""


class TradedForecast(NamedTuple):
    """The expected returns on which a strategy acts, for display beside its orders."""

    returns: np.ndarray
    """Simple returns from the next fill, by asset."""
    holding_bars: float
    """Their horizon; NaN if each asset has its own."""
    baseline: str = ""
    """What they are in excess of, such as "cash"; empty if nothing was subtracted."""


class Situation:
    """The strategy context: the point-in-time data and the account at one close.

    Arrays have one entry for each of `symbols`, the assets that are tradable at this close. Arrays
    over `asset_indices` also cover, after those, the other holdings: suspended, without a forecast,
    or to be liquidated.

    Args:
        pit_data: The backtest's point-in-time data.
        bar_index: The index of this close in the market.
        weights: Current weights of all the market's assets, shape (assets,).
        equity: The account's value at this close.
        seed: The run's random seed.
    """

    def __init__(
        self, pit_data: PointInTimeData, bar_index: int, weights: np.ndarray, equity: float, seed: int
    ) -> None:
        self._pit_data, self._bar_index, self._seed = pit_data, bar_index, seed
        is_tradable = pit_data.is_tradable[bar_index]
        (self._tradable_indices,) = is_tradable.nonzero()
        (other_indices,) = ((weights != 0) & ~is_tradable).nonzero()
        self.asset_indices = np.concatenate([self._tradable_indices, other_indices])
        self.all_current_weights = weights[self.asset_indices]
        self.all_current_weights.flags.writeable = False
        self.held = self.all_current_weights[: len(self._tradable_indices)]
        """The current weight of each symbol, as a fraction of equity."""
        is_liquidated = pit_data.must_liquidate[bar_index] & pit_data.conditions.is_traded[bar_index]
        self.fixed_weights = np.where(is_liquidated, 0.0, weights)[other_indices]
        """The weights of the other holdings after today's trades."""
        self.settings, self.limits, self.rebalance_bars = (
            pit_data.settings,
            pit_data.limits,
            pit_data.rebalance_bars,
        )
        self.holding_count, self.explicit_limits = pit_data.holding_count, pit_data.explicit_limits
        self.cost = pit_data.costs.flat_rate
        """The cost per unit traded in any asset: commission, slippage and half of the taxes."""
        self.all_spreads = pit_data.costs.half_spreads[bar_index][self.asset_indices]
        self.spreads = self.all_spreads[: len(self._tradable_indices)]
        """Each symbol's half-spread in excess of the slippage included in `cost`."""
        self.equity = equity
        self.traded_forecast: TradedForecast | None = None
        """Set by a strategy that acts on other returns than `tradable()`."""

    @cached_property
    def forecasts(self) -> np.ndarray:
        """Simple returns to the next close."""
        return to_simple_returns(self._pit_data.forecasts.returns[self._bar_index][self._tradable_indices])

    @property
    def date(self) -> pd.Timestamp:
        """The timestamp of this close."""
        return self._pit_data.market.dates[self._bar_index]

    @property
    def symbols(self) -> tuple[str, ...]:
        """The assets whose weights the strategy can set at this close."""
        return tuple(self._pit_data.market.symbols[asset_index] for asset_index in self._tradable_indices)

    @cached_property
    def budget(self) -> float:
        """The net weight available to `symbols`: `limits.budget` minus the fixed weights, at least 0."""
        return max(0.0, self.limits.budget - self.fixed_weights.sum())

    @property
    def seed(self) -> int:
        """A random seed that depends only on the run's seed and the date."""
        return (self._seed % 2**64) << 64 | int(self._pit_data.epoch_seconds[self._bar_index])

    @property
    def rebalancing_index(self) -> int:
        """The number of this rebalancing in the schedule, which is 0 on the first forecast date."""
        return int(self._pit_data.rebalancing_counts[self._bar_index]) - 1

    @property
    def tie_break_keys(self) -> np.ndarray:
        """A pseudo-random integer per symbol, which depends only on the symbol and the run's seed."""
        return np.array([_hash_symbol(symbol, self._seed) for symbol in self.symbols])

    @property
    def lot_values(self) -> np.ndarray:
        """The value of one lot of each symbol; zero if fractional shares are allowed."""
        lot_sizes, prices = (
            self._pit_data.get_lot_sizes(self._bar_index),
            self._pit_data.conditions.last_close[self._bar_index],
        )
        return np.zeros(len(self.held)) if lot_sizes is None else (lot_sizes * prices)[self._tradable_indices]

    @property
    def trust(self) -> float:
        """The forecast shrinkage factor in [0, 1], estimated from realized tradable returns."""
        return float(self._pit_data.shrinkage_factors[self._bar_index])

    @property
    def trusts(self) -> dict[int, float]:
        """The forecast shrinkage factor of each horizon."""
        return {
            horizon: float(shrinkage.factor[self._bar_index])
            for horizon, shrinkage in self._pit_data.shrinkages.items()
        }

    @cached_property
    def confidence(self) -> float:
        """The highest confidence, in [0, 1], that any horizon's record is not luck."""
        return max(float(item.confidence[self._bar_index]) for item in self._pit_data.shrinkages.values())

    @property
    def default_hyperparameters(self) -> AllocatorHyperparameters:
        """The allocator's hyperparameters without tuning: those of the settings, or else the defaults."""
        return self._pit_data.search_spaces[False].default

    def tune_hyperparameters(self, is_guarded: bool) -> AllocatorHyperparameters:
        """Return the allocator's hyperparameters at this close, tuned on shrunk forecasts if `is_guarded`."""
        return self._pit_data.get_hyperparameters(self._bar_index, is_guarded, self._seed)

    def shrink_forecasts(self, term_structure: AlphaTermStructure) -> AlphaTermStructure:
        """Return `term_structure` shrunk by each horizon's shrinkage factor at this close."""
        return shrink_forecasts(term_structure, self._pit_data.shrinkages, self._bar_index)

    @cached_property
    def term_structure(self) -> AlphaTermStructure:
        """The expected simple returns of `symbols` from the next fill, by horizon."""
        panels = self._pit_data.tradable_forecasts.items()
        return AlphaTermStructure(
            {
                horizon: to_simple_returns(panel[self._bar_index][self._tradable_indices])
                for horizon, panel in panels
            }
        )

    def tradable(self, bars: float | None = None) -> np.ndarray:
        """Return the expected simple returns from the next fill to the fill `bars` bars later.

        By default `bars` is the rebalancing period. The result has shape (symbols,).
        """
        return self.term_structure.interpolate_returns(self.rebalance_bars if bars is None else bars)

    @property
    def turnover_holding_bars(self) -> float:
        """The holding period that `max_turnover` implies for a rule; at least the rebalancing period."""
        return self.rebalance_bars * max(1.0, 2 / (self.settings.max_turnover or 2))

    @cached_property
    def holding_period_alpha(self) -> np.ndarray:
        """Expected returns over `turnover_holding_bars`."""
        return self.tradable(self.turnover_holding_bars)

    @property
    def is_naive(self) -> bool:
        """Whether this is the baseline run without forecasts."""
        return self._pit_data.forecasts.predictor == "naive"

    @property
    def is_single_asset(self) -> bool:
        """Whether the run has one asset, both at this close and at its first decision."""
        is_tradable = self._pit_data.is_tradable[self._pit_data.forecasts.start_index]
        return len(self.asset_indices) == 1 and int(is_tradable.sum()) <= 1

    @property
    def periods_per_year(self) -> float:
        """The number of bars in a year."""
        return self._pit_data.market.periods_per_year

    @property
    def cash_return(self) -> float:
        """The return on cash over one bar."""
        return self._pit_data.costs.get_cash_return(self._bar_index)

    @property
    def sectors(self) -> tuple[str, ...]:
        """The sector of each of `symbols`, from `--sectors`; an empty string if it has none."""
        return tuple(self._pit_data.market.sectors.get(symbol, "") for symbol in self.symbols)

    @property
    def sector_ids(self) -> np.ndarray:
        """An integer sector code for each of `asset_indices`."""
        return self._pit_data.sector_ids[self.asset_indices]

    @cached_property
    def risk(self) -> FactorRiskModel:
        """The covariance model of one-bar returns, for `symbols` and then the other holdings."""
        return self._pit_data.risk_estimator.get_risk_model(self._bar_index, self.asset_indices)

    @property
    def active_risk(self) -> FactorRiskModel:
        """`risk`, plus style factors in a broad universe, for bets relative to equal weights."""
        return add_style_factors(self.risk, self._pit_data.costs.styles, self._bar_index, self.asset_indices)

    @property
    def risk_bias(self) -> float:
        """The bias statistic: recent realized volatility of forecast-driven portfolios over predicted."""
        return self._pit_data.risk_bias_estimator.get_bias_at(self._bar_index)

    def past(self, field: str = "close", bars: int | None = None) -> np.ndarray:
        """Return the history of `field` up to this close, as a read-only array of bars by symbols.

        Args:
            field: open, high, low, close, volume, returns, forecasts or tradable_H (both log
                returns), or an exogenous series such as `exog.cpi`. NaN marks a missing value.
            bars: The number of most recent bars to return; by default, all.
        """
        pit_data = self._pit_data
        panels = pit_data.market.get_panels() | {
            "returns": pit_data.conditions.returns,
            "forecasts": pit_data.forecasts.returns,
            **{f"tradable_{horizon}": panel for horizon, panel in pit_data.tradable_forecasts.items()},
        }
        start_index = 0 if bars is None else max(0, self._bar_index + 1 - bars)
        history = panels[field][start_index : self._bar_index + 1].take(self._tradable_indices, axis=1)
        history.flags.writeable = False
        return history

    @property
    def benchmark_weights(self) -> np.ndarray:
        """Equal weights over `asset_indices`, or zeros if `neutral` sets a net weight of zero.

        Untradable holdings keep their fixed weights.
        """
        weight = 0.0 if self.settings.is_dollar_neutral else self.budget / len(self.held)
        return np.concatenate([np.full(len(self.held), weight), self.fixed_weights])

    def add_neutrality(self, limits: PortfolioLimits, exposures: Collection[str]) -> PortfolioLimits:
        """Return `limits` with equality constraints on the `exposures`, named as in `--neutral`.

        With shorts they are zero. Without, they are those of equal weights, per unit invested.
        Holdings that cannot be traded count, so the others hedge them.
        """
        if not exposures:
            return limits
        pit_data, cells, symbol_count = self._pit_data, (self._bar_index, self.asset_indices), len(self.held)
        styles, is_kept = pit_data.costs.styles.exposures, ~pit_data.must_liquidate[cells]
        columns = [styles[name][cells].astype(float) for name in NEUTRALIZED_STYLES if name in exposures]
        if not limits.shorts:
            columns = [column - column[:symbol_count].mean() for column in columns]
        if "sector" in exposures:
            # A suspended holding counts in its sector's share, since equal weights would hold it too.
            memberships = [self.sector_ids == sector_id for sector_id in np.unique(self.sector_ids)]
            columns += [column - column[is_kept].mean() * (not limits.shorts) for column in memberships]
        if "market" in exposures:
            columns.append(np.full(len(is_kept), float(limits.shorts)))
        # The target of a forced sale is zero, even while a suspension delays it.
        loadings = np.column_stack(columns) * is_kept[:, None]
        is_dollar_neutral = limits.shorts and not {"market", "sector"}.isdisjoint(exposures)
        return replace(limits, neutral_loadings=loadings, allow_cash=limits.allow_cash or is_dollar_neutral)

    @property
    def impact(self) -> np.ndarray:
        """For each of `asset_indices`, the relative price impact of trading the whole equity."""
        return self._pit_data.costs.compute_impact(self._bar_index, self.asset_indices, self.equity)

    @property
    def max_trade_weights(self) -> np.ndarray:
        """For each of `asset_indices`, the weight change that volume allows in one rebalancing period."""
        max_order_values = (
            self._pit_data.costs.get_max_order_shares(self._bar_index)
            * self._pit_data.conditions.last_close[self._bar_index]
        )
        return max_order_values[self.asset_indices] / self.equity * self.rebalance_bars

    @property
    def borrow_rate(self) -> float:
        """The fee for one bar, per unit sold short."""
        return self._pit_data.costs.borrow_rate

    def find_breaches(self, weights: np.ndarray, limits: PortfolioLimits) -> dict[str, float]:
        """Return the value of each of `limits` that `weights`, given over `asset_indices`, violate."""
        risks = {}
        if limits.max_volatility:
            risks["max_volatility"] = math.sqrt(self.risk.compute_variance(weights))
        if limits.tracking_error:
            risks["tracking_error"] = math.sqrt(self.risk.compute_variance(weights - self.benchmark_weights))
        return limits.find_breaches(weights, self.all_current_weights, self.sector_ids, **risks)

    def estimate_trade_costs(self, weight: float) -> np.ndarray:
        """Return each symbol's total cost per unit traded, for a trade of `weight` times equity."""
        value = weight * self.equity
        impact = self._pit_data.costs.compute_impact(self._bar_index, self._tradable_indices, value)
        return self.cost + self.spreads + impact + self.settings.fee / value


@cache
def _hash_symbol(symbol: str, seed: int) -> int:
    """Return a 56-bit hash of `symbol` and `seed` that is stable across processes."""
    return int.from_bytes(hashlib.sha256(f"{seed} {symbol}".encode()).digest()[:7], "big")
