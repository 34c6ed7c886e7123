"""The tables that only a backtest has."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from morrow.metrics.active import build_active_table
from morrow.metrics.assumptions import compute_assumption_metrics
from morrow.metrics.attribution import build_attribution_tables
from morrow.metrics.capacity import compute_capacity
from morrow.metrics.frames import concatenate_tables, prepend_labels
from morrow.metrics.frontier import build_frontier_table
from morrow.metrics.performance import (
    INDEX_PAIR,
    bootstrap_accounts,
    build_comparison_table,
    build_cost_table,
    build_performance_table,
)
from morrow.metrics.positions import PositionHistory
from morrow.metrics.returns import build_account_returns, build_index_returns
from morrow.metrics.round_trips import build_round_trips
from morrow.pipeline.stages import PipelineOutput
from morrow.results.tables import EQUAL_WEIGHT_KEY, uses_forecasts
from morrow.scoring.summary import get_index_levels

_LOG_NAMES = "trades", "equity", "weights", "decisions", "events"


def build_account_tables(output: PipelineOutput) -> dict[str, Any]:
    """Return the tables `equity` and `benchmark` of `output`, and the growth metrics of `performance`."""
    growth = [
        {"predictor": backtest.predictor, "strategy": backtest.strategy}
        | build_account_returns(backtest.equity, output.market).compute_growth_metrics()
        for backtest in output.backtests
    ]
    tables = {"performance": pd.DataFrame(growth), "benchmark": _build_benchmark_table(output)}
    return tables | concatenate_backtest_logs(output, ["equity"])


def _build_benchmark_table(output: PipelineOutput) -> pd.DataFrame:
    """Return the rows of `benchmark.csv`: the index of `output`, or else its equal-weight account."""
    if (levels := get_index_levels(output)) is None:
        backtest = next(b for b in output.backtests if (b.predictor, b.strategy) == EQUAL_WEIGHT_KEY)
        levels = backtest.equity["equity"].to_numpy()
    market, bars = output.market, slice(-len(levels), None)
    return pd.DataFrame({"date": market.dates[bars], "level": levels, "risk_free": market.risk_free[bars]})


def build_trading_tables(output: PipelineOutput) -> dict[str, Any]:
    """Return the tables that evaluate the backtests in `output`."""
    start_index = len(output.market) - len(output.backtests[0].equity)
    return build_performance_tables(output) | {
        "round_trips": _build_round_trip_table(output),
        "frontier": build_frontier_table(output.market, start_index),
    }


def build_performance_tables(output: PipelineOutput) -> dict[str, Any]:
    """Return the table `performance` for the backtests in `output`, and the tables computed with it."""
    market, backtests, settings = output.market, output.backtests, output.settings
    by_pair = {(backtest.predictor, backtest.strategy): backtest for backtest in backtests}
    accounts = {pair: build_account_returns(backtest.equity, market) for pair, backtest in by_pair.items()}
    if (levels := get_index_levels(output)) is not None:
        accounts[INDEX_PAIR] = build_index_returns(levels, market)
    resamples = bootstrap_accounts(accounts, settings.seed)
    repeats = output.repeats
    judged = [pair for pair in by_pair if uses_forecasts(pair) and pair[0] not in repeats]
    costs, returns = output.costs, [accounts[pair] for pair in by_pair]
    histories = [PositionHistory(backtest, costs) for backtest in backtests]
    capacity_curves, capacity = compute_capacity(histories, returns)
    capacity = capacity.join(pd.DataFrame(map(compute_assumption_metrics, histories, returns, strict=True)))
    attribution_tables, style_returns = build_attribution_tables(histories, returns)
    active = build_active_table(histories, accounts, style_returns, judged, settings.tries, repeats)
    return {
        "performance": build_performance_table(backtests, accounts, resamples).join([active, capacity]),
        "comparisons": build_comparison_table(judged, accounts, resamples, settings.tries, repeats),
        "costs": build_cost_table(accounts),
        "capacity": capacity_curves,
        **attribution_tables,
        "benchmark": _build_benchmark_table(output),
    }


def _build_round_trip_table(output: PipelineOutput) -> pd.DataFrame:
    """Return the round trips of all backtests in one table, labelled by predictor and strategy."""
    table = concatenate_tables(
        prepend_labels(build_round_trips(b.trades, output.market), predictor=b.predictor, strategy=b.strategy)
        for b in output.backtests
    )
    # A column without a single date is read back from the run directory as numbers.
    return table.assign(closed=float("nan")) if len(table) and table["closed"].isna().all() else table


def concatenate_backtest_logs(
    output: PipelineOutput, names: Iterable[str] = _LOG_NAMES
) -> dict[str, pd.DataFrame]:
    """Return the logs `names` of all backtests in `output`, a table each."""
    return {
        name: concatenate_tables(
            prepend_labels(getattr(b, name), predictor=b.predictor, strategy=b.strategy)
            for b in output.backtests
        )
        for name in names
    }
