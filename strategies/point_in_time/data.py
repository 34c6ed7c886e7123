"""A backtest's point-in-time data: each value depends only on bars and forecasts up to its close."""

from copy import copy
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from datafeeds.common.cache import Cache, NullCache
from datafeeds.forecasts import Forecasts
from datafeeds.market import Market
from datafeeds.trading.conditions import count_bars_since
from portfolio.limits import PortfolioLimits
from strategies.point_in_time.alpha import ForecastShrinkage, estimate_shrinkage
from strategies.point_in_time.costs import CostModel
from strategies.point_in_time.hyperparameters import AllocatorHyperparameters, SearchSpace, build_search_space
from strategies.point_in_time.replay_inputs import ReplayInputs
from strategies.point_in_time.risk import RiskBiasEstimator, RollingRiskEstimator
from strategies.point_in_time.risk_cache import TrailingRiskFitter
from strategies.point_in_time.schedule import compute_rebalance_bars, find_rebalancing_bars
from strategies.point_in_time.tuning import AllocatorTuner
from strategies.resolve import find_listed_assets
from strategies.settings import TradingSettings
from tuners.base import Tuner


class PointInTimeData:
    """The market, forecasts, schedule, limits and estimates that one backtest reads.

    Args:
        costs: The cost model shared by a run's backtests, with settings from `resolve_trading`.
        forecasts: One predictor's forecasts.
        cache: Stores the allocator's tuning and the risk models, for later backtests and commands.
    """

    def __init__(self, costs: CostModel, forecasts: Forecasts, cache: Cache | None = None) -> None:
        market, settings = costs.conditions.market, costs.settings
        assert settings.max_weight, "unresolved"
        self.market, self.forecasts = market, forecasts
        self.costs, self.conditions = costs, costs.conditions
        has_member_bar = self.conditions.has_bar & market.member
        self._schedule = find_rebalancing_bars(
            market.dates,
            forecasts.start_index,
            settings.rebalance,
            has_member_bar,
            np.isfinite(forecasts.returns),
        )
        self.is_rebalancing = self._schedule.copy()
        """A live account may add its first bar, which the estimates disregard."""
        self.rebalancing_counts = self._schedule.cumsum()
        """The number of scheduled rebalancings up to and including each bar."""
        listed_count = max(1, int(find_listed_assets(market, forecasts.start_index).sum()))
        self.holding_count = settings.get_holding_count(listed_count)
        self.rebalance_bars = compute_rebalance_bars(settings.rebalance, market.periods_per_year)
        self.search_spaces = {
            is_guarded: build_search_space(
                settings, listed_count, self.rebalance_bars, max(self.tradable_forecasts), is_guarded
            )
            for is_guarded in (False, True)
        }
        """The allocator's search space, by whether the forecasts are shrunk."""
        self.settings = settings.resolve_cardinality(listed_count).model_copy(
            update=self.search_spaces[False].default._asdict()
        )
        self.explicit_limits = PortfolioLimits(
            max_weight=settings.max_weight,
            min_weight=settings.min_weight or 0.0,
            max_holdings=settings.max_holdings,
            max_sector=settings.max_sector,
            max_turnover=settings.max_turnover,
            max_gross=settings.gross_limit,
            shorts=settings.shorts,
            allow_cash=bool(settings.allow_cash),
        )
        """The limits without the default `max_holdings` and `min_weight`, which the guard ignores."""
        self.limits = replace(
            self.explicit_limits,
            max_holdings=self.settings.max_holdings,
            min_weight=self.settings.min_weight or 0.0,
        )
        self.sector_ids = costs.styles.sector_ids
        self.epoch_seconds = market.dates.to_numpy().astype("M8[s]").view("u8")
        self._cache = NullCache() if cache is None else cache
        self._risk_fitter = TrailingRiskFitter(
            self.conditions, settings.risk_window, costs.estimates, self._cache
        )
        self.risk_estimator = RollingRiskEstimator(
            self.conditions, settings, forecasts.start_index, self._risk_fitter
        )
        self.tuner_class: type[Tuner] | None = None
        """The allocator's search algorithm, if it is not MSOA."""
        self._tuners: dict[tuple[bool, int], AllocatorTuner] = {}

    @classmethod
    def from_market(
        cls, market: Market, forecasts: Forecasts, settings: TradingSettings, cache: Cache | None = None
    ) -> PointInTimeData:
        """Build the data of `forecasts` on `market` with `cache`, and a new cost model for `settings`."""
        return cls(CostModel.from_market(market, settings, forecasts.start_index), forecasts, cache)

    @property
    def is_tuned(self) -> bool:
        """Whether the allocator has hyperparameters to tune, and forecasts to tune them on."""
        space = self.search_spaces[False]
        return space.lower != space.upper and self.forecasts.predictor != "naive"

    def get_hyperparameters(self, bar_index: int, is_guarded: bool, seed: int) -> AllocatorHyperparameters:
        """Return the allocator's hyperparameters at `bar_index`, tuned from `seed`.

        They are tuned on shrunk forecasts if `is_guarded`.
        """
        space = self.search_spaces[is_guarded]
        if not self.is_tuned:
            return space.default
        if (is_guarded, seed) not in self._tuners:
            self._tuners[is_guarded, seed] = AllocatorTuner(
                self.build_replay_inputs(is_guarded), space, seed, self._cache, self.tuner_class
            )
        return self._tuners[is_guarded, seed].get_hyperparameters(bar_index)

    @property
    def has_changed_hyperparameters(self) -> bool:
        """Whether `get_hyperparameters` has returned any but the defaults."""
        return any(tuner.has_changed_hyperparameters for tuner in self._tuners.values())

    def fix_hyperparameters(self, hyperparameters: AllocatorHyperparameters | None = None) -> PointInTimeData:
        """Return a copy that shares the estimates so far, but keeps to `hyperparameters` or the defaults."""
        fixed = copy(self)
        fixed.search_spaces = {
            is_guarded: SearchSpace(*[hyperparameters or space.default] * 3)
            for is_guarded, space in self.search_spaces.items()
        }
        return fixed

    def build_replay_inputs(self, is_guarded: bool) -> ReplayInputs:
        """Return the inputs of the allocator's replay, with the forecasts' shrinkage if `is_guarded`."""
        return ReplayInputs(
            self.costs,
            self.limits,
            self.holding_count,
            self.rebalance_bars,
            self._schedule,
            self.is_tradable,
            self.must_liquidate | self.must_write_off,
            self.tradable_forecasts,
            self.shrinkages if is_guarded else None,
            self._risk_fitter,
            self.risk_bias_estimator.get_bias_at,
        )

    @cached_property
    def is_tradable(self) -> np.ndarray:
        """Mask (bars, assets) of universe members that traded and have a forecast."""
        return self.market.member & self.conditions.is_traded & np.isfinite(self.forecasts.returns)

    @cached_property
    def must_liquidate(self) -> np.ndarray:
        """Mask (bars, assets) of assets that have left the universe or whose forecasts have ended."""
        bars_since_forecast = count_bars_since(np.isfinite(self.forecasts.returns))
        has_expired_forecast = (bars_since_forecast >= self.settings.write_off_bars) & (
            bars_since_forecast < len(self.market)
        )
        return ~self.market.member | (has_expired_forecast & self.conditions.has_bar)

    @cached_property
    def must_write_off(self) -> np.ndarray:
        """Mask (bars, assets) of assets suspended or delisted for at least `write_off_bars` bars."""
        return count_bars_since(self.conditions.is_traded) >= self.settings.write_off_bars

    def get_lot_sizes(self, bar_index: int) -> np.ndarray | None:
        """Return each asset's lot in adjusted shares at `bar_index`, or `None` without `--lot`."""
        lot = self.settings.lot
        return None if lot is None else lot * self.costs.liquidity.adjusted_shares_per_share[bar_index]

    @cached_property
    def tradable_forecasts(self) -> dict[int, np.ndarray]:
        """Fill-to-fill forecasts by horizon, shortest first; the next-close forecasts if there are none."""
        return self.forecasts.tradable_or_next_close

    @cached_property
    def shrinkages(self) -> dict[int, ForecastShrinkage]:
        """The forecast shrinkage of each horizon."""
        settings, arguments = self.settings, (self.settings.cash / self.holding_count, self.limits.allow_cash)
        key = self.forecasts.predictor, settings.slippage_bps is None, settings.volume_share, *arguments
        return {
            horizon: self.costs.estimates.get_or_compute(
                (ForecastShrinkage, horizon, *key),
                partial(estimate_shrinkage, self.costs, forecasts, horizon, *arguments),
            )
            for horizon, forecasts in self.tradable_forecasts.items()
        }

    @property
    def shrinkage_factors(self) -> np.ndarray:
        """The shrinkage factor at each close, for the horizon nearest to the rebalancing period."""
        return self.shrinkages[
            min(self.tradable_forecasts, key=lambda horizon: abs(horizon - self.rebalance_bars))
        ].factor

    @cached_property
    def risk_bias_estimator(self) -> RiskBiasEstimator:
        """The bias estimator, for the sum of the forecasts scaled by 1 / sqrt(horizon)."""
        alphas = sum(forecasts / np.sqrt(horizon) for horizon, forecasts in self.tradable_forecasts.items())
        return RiskBiasEstimator(
            np.where(self.is_tradable, alphas, np.nan),
            self.conditions.returns,
            self._schedule,
            self.risk_estimator.get_risk_model,
        )
