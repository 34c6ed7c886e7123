"""Estimates a run's peak memory before training, and rejects a market that would not fit.

Sizes are in bytes. They were fitted to the measured peaks of whole runs, counting only memory that
cannot be reclaimed: each process's private pages, and the arrays that the workers share.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from datafeeds.common.errors import ResourceError
from datafeeds.common.memory import format_gigabytes, get_memory_limit
from morrow.pipeline.plan import Plan
from morrow.runtime.context import RuntimeContext
from predictors.registry import ENSEMBLE
from strategies.point_in_time.schedule import compute_rebalance_bars

_MAIN_PROCESS_BYTES, _WORKER_BYTES = 0.35e9, 0.29e9  # Mostly imported libraries.
_PANEL_CELL_BYTES = 8  # Per cell of a (bars, assets) array.
_FACTOR_ROW_BYTES = 215  # Per bar of an asset in the universe.
_FEATURE_ROW_BYTES = 90  # One bar's window features and labels.
_FORECAST_ROW_BYTES, _POSITION_ROW_BYTES = 140, 200
_MAX_DENSE_BACKTESTS = 3  # The number of default baselines that hold every asset.
_MAX_MEMORY_FRACTION = 0.9  # The remainder is reserved for other processes.


@dataclass(frozen=True)
class RunSize:
    """The dimensions of a run that determine its memory use."""

    cell_count: int
    """The number of dates times the number of symbols."""
    bar_count: int
    """The number of cells that have a bar."""
    factor_bar_count: int
    """The number of bars for which factors are computed."""
    test_bar_count: int
    """The number of bars that are forecast."""
    market_panel_count: int
    """The number of panels of prices, extra columns and exogenous series."""
    model_count: int
    """The number of predictors times seeds, excluding the naive forecast."""
    horizon_count: int
    dense_backtest_count: float
    """The number of backtests that hold every asset, times the fraction of bars on which they trade."""

    @classmethod
    def from_plan(cls, plan: Plan, include_trading: bool, include_factors: bool) -> RunSize:
        """Measure `plan`, counting backtests if `include_trading` and factors if `include_factors`."""
        market, settings = plan.market, plan.settings
        has_bar = np.isfinite(market.close)
        member_counts = np.count_nonzero(has_bar & market.member, axis=1)
        backtest_count = min(len(settings.strategy) + 1, _MAX_DENSE_BACKTESTS) if include_trading else 0
        return cls(
            cell_count=has_bar.size,
            bar_count=int(has_bar.sum()),
            factor_bar_count=int(member_counts.sum()) if include_factors else 0,
            test_bar_count=int(member_counts[plan.test_start_index :].sum()),
            market_panel_count=len(market.get_panels()) - 1,
            model_count=(len(plan.predictors) - 1) * settings.seeds + len(plan.external_forecasts),
            horizon_count=len(settings.horizons),
            dense_backtest_count=backtest_count
            / compute_rebalance_bars(settings.rebalance, market.periods_per_year),
        )

    def estimate_peak_bytes(self, jobs: int) -> float:
        """Return the estimated peak memory of all processes with `jobs` parallel jobs.

        With one job there are no worker processes. Otherwise they share one copy of each stage's arrays.
        """
        worker_count, panel_bytes = jobs * (jobs > 1), _PANEL_CELL_BYTES * self.cell_count
        market_bytes = self.market_panel_count * panel_bytes
        forecast_bytes = (self.model_count * (1 + self.horizon_count) + 1) * panel_bytes
        feature_bytes = _FEATURE_ROW_BYTES * self.bar_count + _FACTOR_ROW_BYTES * self.factor_bar_count
        training_peak = (
            market_bytes
            + 13 * panel_bytes
            + feature_bytes
            + bool(worker_count) * feature_bytes
            + worker_count * 20 * self.bar_count
        )
        shared_trading_bytes = market_bytes + forecast_bytes + 11 * panel_bytes
        trading_peak = (
            shared_trading_bytes
            + 10 * panel_bytes
            + bool(worker_count) * shared_trading_bytes
            + worker_count * 12 * panel_bytes
        )
        forecast_row_bytes = (self.model_count + 1) * _FORECAST_ROW_BYTES
        result_row_bytes = forecast_row_bytes + self.dense_backtest_count * _POSITION_ROW_BYTES
        scoring_peak = (
            market_bytes + forecast_bytes + 11 * panel_bytes + result_row_bytes * self.test_bar_count
        )
        return (
            _MAIN_PROCESS_BYTES
            + worker_count * _WORKER_BYTES
            + max(training_peak, trading_peak * bool(self.dense_backtest_count), scoring_peak)
        )


def limit_jobs_to_memory(plan: Plan, runtime: RuntimeContext, include_trading: bool) -> None:
    """Reduce the worker count of `runtime` until `plan` fits in memory, which changes no result.

    `include_trading` says whether backtests will run. Raises `ResourceError` if even one job does not fit.
    """
    available_bytes, pool = get_memory_limit(), runtime.pool
    requested_jobs = 1 if plan.settings.cluster else pool.jobs
    size = RunSize.from_plan(plan, include_trading, include_factors=True)
    if size.estimate_peak_bytes(requested_jobs) <= _MAX_MEMORY_FRACTION * available_bytes:
        return
    # Building a model imports its libraries, so this is deferred until the estimate with factors fails.
    if not any(
        predictor.build_model(plan.settings).uses_factors
        for predictor in plan.predictors
        if predictor.model != ENSEMBLE
    ):
        size = replace(size, factor_bar_count=0)
    if size.estimate_peak_bytes(1) > available_bytes:
        raise ResourceError(_format_memory_error(plan, size, available_bytes))
    jobs = requested_jobs
    while jobs > 1 and size.estimate_peak_bytes(jobs) > _MAX_MEMORY_FRACTION * available_bytes:
        jobs -= 1
    if jobs < requested_jobs:
        pool.jobs = jobs
        required_bytes = size.estimate_peak_bytes(requested_jobs)
        runtime.progress.print_message(
            f"Using --jobs {jobs}, because {requested_jobs} would need about "
            f"{format_gigabytes(required_bytes)} of this machine's "
            f"{format_gigabytes(available_bytes)} of memory."
        )


def _format_memory_error(plan: Plan, size: RunSize, available_bytes: int) -> str:
    """Return the error message for a run that does not fit, with the options that would shrink it."""
    asset_count, required_bytes = len(plan.market.symbols), size.estimate_peak_bytes(1)
    max_asset_count = math.floor(
        asset_count
        * (_MAX_MEMORY_FRACTION * available_bytes - _MAIN_PROCESS_BYTES)
        / (required_bytes - _MAIN_PROCESS_BYTES)
    )
    problem = (
        f"This run needs about {format_gigabytes(required_bytes)} of memory for {asset_count:,} stocks on "
        f"{len(plan.market):,} dates, and this machine has {format_gigabytes(available_bytes)}."
    )
    if max_asset_count < 1:
        return f"{problem} Not even one stock would fit, so give Morrow more memory."
    alternatives = ["fewer dates with --start"]
    alternatives += ["fewer predictors or --seeds"] * (size.model_count > 1)
    alternatives += ["--features paper"] * (
        replace(size, factor_bar_count=0).estimate_peak_bytes(1) <= _MAX_MEMORY_FRACTION * available_bytes
    )
    return (
        f"{problem} About {max_asset_count:,} of the stocks would fit. Choose them with --data or --tickers, "
        f"or give {', or '.join(alternatives)}."
    )
