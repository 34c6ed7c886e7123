"""The rebalancing decision at one close, shared by the backtest and `morrow orders`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from portfolio.cardinality.refinement import Allocation
from portfolio.limits import PortfolioLimits
from strategies.point_in_time.data import PointInTimeData
from strategies.rebalancing.overlays import apply_overlays
from strategies.rebalancing.plugins import Strategy, run_strategy
from strategies.situation import Situation, TradedForecast


class TradingEvent(NamedTuple):
    """One row of events.csv. `symbol` is empty for an event that concerns the whole account."""

    bar_index: int
    symbol: str
    kind: str
    detail: str


@dataclass(frozen=True, eq=False)
class RebalanceDecision:
    """The target weights decided at one close, with diagnostics and events."""

    weights: np.ndarray
    """Target weights, shape (assets,). An asset whose target equals its weight is not traded."""
    diagnostics: Mapping[str, float] = field(default_factory=dict)
    """Values to record for this decision, by column of decisions.csv."""
    events: tuple[TradingEvent, ...] = ()
    max_turnover: float | None = None
    """The limit on the turnover of the fills; `None` if there is none, or if `events` lists its breach."""
    traded_forecast: TradedForecast | None = None
    """The returns that the strategy acted on, shape (assets,), if it stated them."""


@dataclass(frozen=True, eq=False)
class Rebalancer:
    """Runs the weight strategy `strategy`, called `name`, on `pit_data` with the run's `seed`."""

    pit_data: PointInTimeData
    name: str
    strategy: Strategy
    seed: int

    def decide_targets(
        self, bar_index: int, current_weights: np.ndarray, equity: float
    ) -> RebalanceDecision | None:
        """Return the decision at the close of `bar_index`, or `None` if none is due.

        Between rebalancings only forced liquidations are decided. `current_weights` has shape
        (assets,), as fractions of `equity`.
        """
        pit_data = self.pit_data
        must_liquidate = pit_data.must_liquidate[bar_index] & (current_weights != 0)
        events = [
            build_liquidation_event(pit_data, bar_index, asset_index)
            for asset_index in must_liquidate.nonzero()[0].tolist()
        ]
        if not (pit_data.is_rebalancing[bar_index] and pit_data.is_tradable[bar_index].any()):
            is_due = pit_data.is_rebalancing[bar_index] or events
            return (
                RebalanceDecision(np.where(must_liquidate, 0.0, current_weights), events=tuple(events))
                if is_due
                else None
            )

        now = Situation(pit_data, bar_index, current_weights, equity, self.seed)
        targets = run_strategy(self.name, self.strategy, now)
        allocation = (
            Allocation(now.all_current_weights, failure=targets.failure)
            if targets.failure
            else apply_overlays(now, targets)
        )
        weights = current_weights.copy()
        weights[now.asset_indices], weights[must_liquidate] = allocation.weights, 0.0
        if allocation.failure:
            events.append(
                TradingEvent(bar_index, "", "failed-solve", f"{allocation.failure}; the holdings were kept")
            )
        max_turnover = None
        if targets.limits:
            # A suspended asset counts as held until it trades, even if it must be liquidated.
            breaches = now.find_breaches(
                np.concatenate([allocation.weights[: len(now.held)], now.fixed_weights]), targets.limits
            )
            events += [
                self._build_breach_event(bar_index, name, value, targets.limits)
                for name, value in breaches.items()
            ]
            max_turnover = None if "max_turnover" in breaches else targets.limits.max_turnover
        forecast = now.traded_forecast and expand_forecast(now.traded_forecast, pit_data, bar_index)
        return RebalanceDecision(weights, targets.diagnostics, tuple(events), max_turnover, forecast)

    def _build_breach_event(
        self, bar_index: int, limit_name: str, value: float, limits: PortfolioLimits
    ) -> TradingEvent:
        """Return the event for a breach of `limit_name`, in the units of its option."""
        if limit_name == "neutral":
            return TradingEvent(
                bar_index, "", "limit-breach", f"an exposure of {value:.6g} against --neutral"
            )
        limit_value = getattr(self.pit_data.settings, limit_name) or getattr(limits, limit_name)
        # These options are annual, and their limits are per bar.
        if limit_name in ("max_volatility", "tracking_error"):
            value *= limit_value / getattr(limits, limit_name)
        detail = f"{value:.6g} against --{limit_name.replace('_', '-')} {limit_value:g}"
        return TradingEvent(bar_index, "", "limit-breach", detail)


def expand_forecast(forecast: TradedForecast, pit_data: PointInTimeData, bar_index: int) -> TradedForecast:
    """Return `forecast` for all assets of `pit_data`, with NaN for those not tradable at `bar_index`."""
    returns = np.full(len(pit_data.market.symbols), np.nan)
    returns[pit_data.is_tradable[bar_index]] = forecast.returns
    return forecast._replace(returns=returns)


def build_liquidation_event(pit_data: PointInTimeData, bar_index: int, asset_index: int) -> TradingEvent:
    """Return the event that explains why `pit_data` forces the sale of `asset_index` at `bar_index`."""
    market = pit_data.market
    kind = "no-forecasts" if market.member[bar_index, asset_index] else "left-universe"
    return TradingEvent(
        bar_index, market.symbols[asset_index], kind, "closed at the next price that can be had"
    )
