"""Forecasts once for a group of combinations, then backtests and scores each, reusing shared work."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from datafeeds.common.cache import Cache
from datafeeds.common.memory import get_memory_limit
from morrow.metrics.active import select_benchmark
from morrow.metrics.returns import build_account_returns, build_index_returns
from morrow.metrics.seeds import average_by_date, average_seeds, build_seed_table, list_seed_names
from morrow.pipeline.memory import RunSize
from morrow.pipeline.plan import Plan
from morrow.pipeline.stages import PipelineOutput, run_pipeline
from morrow.pipeline.trading import run_backtests
from morrow.results.tables import (
    EQUAL_WEIGHT_KEY,
    BacktestKey,
    Results,
    create_empty_table,
    uses_forecasts,
)
from morrow.runtime.context import RuntimeContext
from morrow.runtime.pool import WorkerPool
from morrow.runtime.progress import ProgressDisplay
from morrow.scoring.score import score_run
from morrow.scoring.trading_tables import build_performance_tables, concatenate_backtest_logs
from morrow.settings import Settings
from morrow.settings.plugins import is_plugin
from morrow.sweeps.grid import Combination
from morrow.sweeps.planning import ForecastGroup
from morrow.verdict.caveats import list_caveats
from strategies.point_in_time.estimate_cache import EstimateCache
from strategies.registry import EQUAL_WEIGHT, select_order_strategy
from strategies.resolve import build_trading_notes
from strategies.settings import TradingSettings
from strategies.simulation.backtest import Backtest

_MAX_BATCH_SIZE = 20
_MAX_ESTIMATE_BYTES = 3e8
_OPTIMIZER_FIELDS = {
    "objective",
    "risk_aversion",
    "tracking_error",
    "max_volatility",
    "holding_bars",
    "cost_weight",
}
_LIMIT_FIELDS = {"max_holdings", "max_weight", "min_weight", "max_sector", "max_gross", "allow_cash", "swap"}
IGNORED_FIELDS = {
    EQUAL_WEIGHT: {"strategy", "covariance", "risk_window", *_OPTIMIZER_FIELDS, *_LIMIT_FIELDS},
    **{name: {"strategy", *_OPTIMIZER_FIELDS} for name in ("top-k", "long-short", "long-flat")},
    **{name: {"strategy", "swap"} for name in ("markowitz", "markowitz-msoa", "markowitz-guarded")},
}
"""The trading settings that change no backtest of each built-in strategy. A plug-in may read any."""


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What a sweep keeps of one combination's run."""

    combination: Combination
    performance: pd.DataFrame
    """The run's own table, with a row for each seed and no correction for the sweep."""
    run: Results
    """The tables that the outcome is classified from, averaged over seeds, without forecasts or logs."""
    caveats: list[str]
    active_returns: dict[BacktestKey, np.ndarray]
    """The per-bar returns over the benchmark of each account that uses forecasts."""
    main_key: BacktestKey
    """The account that `morrow orders` would trade."""
    levels: pd.DataFrame
    """By date, the growth of the main `account`, its `benchmark` and `cash`, and the `turnover_cost`: the
    fraction of equity that opening or closing all of its positions would cost."""


@dataclass(frozen=True, eq=False)
class _GroupContext:
    """The inputs that the combinations of a group share. Workers receive it."""

    plan: Plan
    forecast_output: PipelineOutput
    forecast_run: Results
    cache: Cache


def evaluate_group(group: ForecastGroup, runtime: RuntimeContext) -> list[Evaluation]:
    """Run the walk-forward of `group` once on `runtime`, then backtest and score each of its combinations."""
    output, settings = (
        run_pipeline(group.plan, runtime, include_trading=False),
        _drop_inputs(group.plan.settings),
    )
    forecast_run = replace(
        score_run(output), settings=settings, forecasts=create_empty_table("forecasts"), models={}
    )
    predictions = tuple(replace(prediction, saved_model={}) for prediction in output.predictions)
    context = _GroupContext(
        replace(group.plan, settings=settings, predictors=[], external_forecasts={}),
        replace(output, settings=settings, predictions=predictions),
        forecast_run,
        runtime.cache,
    )
    # Only the previous combination's backtests are kept, so those that share some must be consecutive.
    ordered = sorted(
        (replace(entry, settings=_drop_inputs(entry.settings)) for entry in group.combinations),
        key=lambda entry: [str(_get_backtest_inputs(entry.settings, name)) for name in IGNORED_FIELDS],
    )
    evaluations: dict[str, Evaluation] = {}
    with runtime.progress.track_stage("Trading", len(ordered)) as stage:
        for evaluation in _iter_evaluations(context, ordered, runtime, _count_workers(group, runtime)):
            evaluations[evaluation.combination.label] = evaluation
            stage.complete_work(1)
    return [replace(evaluations[entry.label], combination=entry) for entry in group.combinations]


def _drop_inputs(settings: Settings) -> Settings:
    """Return `settings` without the DataFrames and plug-ins that only forecasting needs, for the workers."""
    names = "data", "exog", "forecasts", "predictor", "members", "add_inputs"
    return settings.model_copy(update=dict.fromkeys(names, ()))


def _count_workers(group: ForecastGroup, runtime: RuntimeContext) -> int:
    """Return how many whole combinations of `group` the workers of `runtime` can evaluate at once.

    It is 1 with a plug-in strategy, whose file the workers may lack.
    """
    if any(is_plugin(name) for entry in group.combinations for name in entry.settings.strategy):
        return 1
    run_size = RunSize.from_plan(group.plan, include_trading=True, include_factors=False)
    worker_bytes = run_size.estimate_peak_bytes(1) + _MAX_ESTIMATE_BYTES
    worker_count = min(runtime.pool.max_concurrency, len(group.combinations))
    if group.plan.settings.cluster:
        return worker_count
    return max(1, min(worker_count, int(get_memory_limit() / worker_bytes) - 1))


def _iter_evaluations(
    context: _GroupContext, combinations: list[Combination], runtime: RuntimeContext, worker_count: int
) -> Iterator[Evaluation]:
    """Evaluate `combinations` in batches on `worker_count` workers, or with one, in this process.

    In this process, the backtests of each combination still run on all the workers of `runtime`.
    """
    if worker_count == 1:
        yield from _evaluate_in_order(context, combinations, runtime.pool)
        return
    round_count = math.ceil(len(combinations) / (worker_count * _MAX_BATCH_SIZE))
    index_batches = np.array_split(np.arange(len(combinations)), worker_count * round_count)
    batches = [[combinations[index] for index in indices] for indices in index_batches]
    for start in range(0, len(batches), worker_count):  # The pool may have more workers than fit in memory.
        round_batches = batches[start : start + worker_count]
        for _, evaluations in runtime.pool.map_unordered(_evaluate_batch, context, round_batches):
            yield from evaluations
    runtime.pool.release_shared()


def _evaluate_batch(context: _GroupContext, combinations: Sequence[Combination]) -> list[Evaluation]:
    """Evaluate `combinations` in a worker."""
    with WorkerPool(1) as pool:
        return list(_evaluate_in_order(context, combinations, pool))


def _evaluate_in_order(
    context: _GroupContext, combinations: Sequence[Combination], pool: WorkerPool
) -> Iterator[Evaluation]:
    """Backtest each of `combinations` on `pool` and score it, reusing estimates and unchanged backtests."""
    runtime = RuntimeContext(pool, context.cache, ProgressDisplay(quiet=True))
    forecasts = [prediction.forecasts for prediction in context.forecast_output.predictions]
    plan = replace(context.plan, estimates=EstimateCache(_MAX_ESTIMATE_BYTES))
    backtests: list[Backtest] = []
    for combination in combinations:
        previous_settings, plan = plan.settings, replace(plan, settings=combination.settings)
        backtests = [
            backtest
            for backtest in backtests
            if _is_reusable(backtest.strategy, previous_settings, plan.settings)
        ]
        backtests, _ = run_backtests(plan, forecasts, runtime, reused_backtests=backtests)
        output = replace(
            context.forecast_output, settings=plan.settings, costs=plan.costs, backtests=tuple(backtests)
        )
        yield _score_combination(combination, output, context.forecast_run)


def _is_reusable(strategy: str, previous: Settings, current: Settings) -> bool:
    """Return whether a backtest of `strategy` under the settings `previous` equals one under `current`."""
    is_builtin = strategy in IGNORED_FIELDS and all(
        strategy in (EQUAL_WEIGHT, *settings.strategy) for settings in (previous, current)
    )
    return is_builtin and _get_backtest_inputs(previous, strategy) == _get_backtest_inputs(current, strategy)


def _get_backtest_inputs(settings: Settings, strategy: str) -> list:
    """Return the values of the trading `settings` that the built-in `strategy` depends on."""
    return [
        getattr(settings, name)
        for name in TradingSettings.model_fields
        if name not in IGNORED_FIELDS[strategy]
    ]


def _score_combination(combination: Combination, output: PipelineOutput, forecast_run: Results) -> Evaluation:
    """Score the backtests in `output`, and add them to the tests of the forecasts in `forecast_run`."""
    tables = build_performance_tables(output)
    run = replace(
        forecast_run,
        settings=output.settings,
        performance=tables["performance"],
        comparisons=tables["comparisons"],
    )
    logs = {name: table for name, table in concatenate_backtest_logs(output).items() if len(table)}
    caveats = list_caveats(replace(run, seeds=build_seed_table(run), **logs))
    main_key = run.predictors[0], select_order_strategy([strategy for _, strategy in run.backtest_keys])
    returns = {key: _build_return_table(key, output) for key in run.backtest_keys}
    return Evaluation(
        combination,
        run.performance,
        average_seeds(run),
        [*caveats, *build_trading_notes(output.settings)],
        {
            key: (table["account"] - table["benchmark"]).to_numpy()[1:]
            for key, table in returns.items()
            if uses_forecasts(key)
        },
        main_key,
        (1 + returns[main_key]).cumprod().assign(turnover_cost=returns[main_key]["turnover_cost"]),
    )


def _build_return_table(key: BacktestKey, output: PipelineOutput) -> pd.DataFrame:
    """Return `Evaluation.levels` for the backtest `key` in `output`, with returns in place of growth.

    It is the mean over the seeds, and the returns of the first close are zero.
    """
    equities = {(backtest.predictor, backtest.strategy): backtest.equity for backtest in output.backtests}
    equal_weight = build_index_returns(equities[EQUAL_WEIGHT_KEY]["equity"].to_numpy(float), output.market)
    tables = []
    for predictor in list_seed_names(key[0], output.repeats):
        equity = equities[predictor, key[1]].set_index("date")
        account = build_account_returns(equity, output.market)
        returns = {
            "account": account.returns,
            "benchmark": select_benchmark(equity, account, equal_weight)[1].returns,
            "cash": equal_weight.returns - equal_weight.excess,
        }
        table = pd.DataFrame({name: np.append(0.0, values) for name, values in returns.items()}, equity.index)
        cost_rate = (account.costs - account.borrowing).sum() / (account.traded.sum() or np.inf)
        tables.append(table.assign(turnover_cost=cost_rate * (equity["gross"] / equity["equity"]).fillna(0)))
    return average_by_date(tables)
