"""Backtests every combination of predictor and strategy, and the equal-weight baseline."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import numpy as np

from datafeeds.common.cache import Cache, NullCache
from datafeeds.forecasts import Forecasts
from morrow.pipeline.plan import Plan
from morrow.runtime.context import RuntimeContext
from morrow.settings.catalogue import load_reference, resolve_strategies
from morrow.settings.plugins import is_plugin
from predictors.registry import NAIVE
from strategies.point_in_time.costs import CostModel
from strategies.point_in_time.data import PointInTimeData
from strategies.rebalancing.plugins import is_backtrader_strategy
from strategies.registry import EQUAL_WEIGHT, STRATEGIES
from strategies.simulation.backtest import Backtest

_DRY_RUN_BAR_COUNT = 2
_BacktestContext = tuple[CostModel, dict[str, Forecasts], int, Cache]
"""The cost model, the forecasts by predictor, the seed, and the cache of tunings and risk models."""
AnalyzerResults = dict[tuple[str, str], dict[str, Any]]
"""The results of the user's Backtrader analyzers, by (predictor, strategy) and analyzer name."""


def run_backtests(
    plan: Plan,
    forecasts: Sequence[Forecasts],
    runtime: RuntimeContext,
    analyzers: Sequence[Any] = (),
    reused_backtests: Sequence[Backtest] = (),
) -> tuple[list[Backtest], AnalyzerResults]:
    """Backtest each of `forecasts` with each strategy of `plan`, on the workers of `runtime`.

    Backtrader classes cannot be sent to workers, so Backtrader strategies run in this process, as does
    every backtest if `analyzers` are given. Those in `reused_backtests` are not run again. Returns the
    backtests and the analyzers' results.
    """
    # Each backtest gets its own copy of a plug-in, so that no state passes from one to the next.
    plugins = {
        (forecast.predictor, name): load_reference(reference, STRATEGIES) if is_plugin(reference) else None
        for forecast in forecasts
        for name, reference in resolve_strategies(plan.settings.strategy).items()
    }
    keys = list(dict.fromkeys([*plugins, (NAIVE, EQUAL_WEIGHT)]))
    forecasts_by_predictor = {forecast.predictor: forecast for forecast in forecasts}
    plan.costs.precompute_panels()
    context = plan.costs, forecasts_by_predictor, plan.settings.seed, runtime.cache
    backtests = {(backtest.predictor, backtest.strategy): backtest for backtest in reused_backtests}
    pending_keys = [key for key in keys if key not in backtests]
    local_keys = [key for key in pending_keys if analyzers or is_backtrader_strategy(plugins.get(key))]
    worker_keys = sorted((key for key in pending_keys if key not in local_keys), key=_rank_by_duration)
    analyses = {}
    with runtime.progress.track_stage("Trading", len(pending_keys)) as stage:
        worker_results = runtime.pool.map_unordered(
            partial(_run_simulation, audit_end_index=plan.audit_end_index),
            context,
            [(*key, plugins.get(key)) for key in worker_keys],
        )
        local_context = context
        if local_keys:
            # `CostModel` caches lazily, and `plan.costs` must not change while another thread pickles it.
            local_costs = CostModel.from_market(plan.market, plan.costs.settings, plan.test_start_index)
            local_context = local_costs, *context[1:]
        for key in local_keys:
            backtests[key], analyses[key] = _run_backtrader(
                local_context, (*key, plugins.get(key)), analyzers
            )
            stage.complete_work(1)
        for task_index, backtest in worker_results:
            backtests[worker_keys[task_index]] = backtest
            stage.complete_work(1)
    runtime.pool.release_shared()
    return [backtests[key] for key in keys], analyses if analyzers else {}


def _rank_by_duration(key: tuple[str, str]) -> tuple[bool, bool]:
    """Return a sort key that puts the slowest (predictor, strategy) first, so that none runs alone last.

    Rules solve no optimization problem, and baselines are not tuned.
    """
    predictor, name = key
    return name in STRATEGIES and not name.startswith("markowitz"), predictor == NAIVE


def dry_run_strategies(plan: Plan) -> None:
    """Run each plug-in strategy of `plan` for a few bars, so that its errors surface before training."""
    if not (plugins := _load_strategy_plugins(plan)):
        return
    market = plan.market.truncate_at(plan.test_start_index + _DRY_RUN_BAR_COUNT)
    zeros = np.where(
        np.isfinite(market.close) & (np.arange(len(market)) >= plan.test_start_index)[:, None], 0.0, np.nan
    )
    naive = Forecasts(NAIVE, plan.test_start_index, zeros, dict.fromkeys(plan.settings.horizons, zeros))
    context = (
        CostModel.from_market(market, plan.costs.settings, plan.test_start_index),
        {NAIVE: naive},
        plan.settings.seed,
        NullCache(),
    )
    with redirect_stdout(io.StringIO()):
        for name, plugin in plugins.items():
            run_backtest = _run_backtrader if is_backtrader_strategy(plugin) else _run_simulation
            run_backtest(context, (NAIVE, name, plugin))


def _load_strategy_plugins(plan: Plan) -> dict[str, Any]:
    """Return the plug-in strategies by name. They are pickled by value, as workers may lack the file."""
    references = resolve_strategies(plan.settings.strategy)
    return {
        name: load_reference(reference, STRATEGIES)
        for name, reference in references.items()
        if is_plugin(reference)
    }


def _run_simulation(
    context: _BacktestContext, task: tuple[str, str, Any], audit_end_index: int | None = None
) -> Backtest:
    """Backtest one (predictor, strategy name, plug-in) `task`, with `audit_end_index` as in `Plan`."""
    from strategies.simulation.simulator import add_untuned_account, simulate_strategy

    arguments = _build_backtest_arguments(context, task)
    backtest = simulate_strategy(*arguments, audit_end_index)
    return add_untuned_account(backtest, *arguments) if audit_end_index is None else backtest


def _run_backtrader(
    context: _BacktestContext, task: tuple[str, str, Any], analyzers: Sequence[Any] = ()
) -> tuple[Backtest, dict[str, Any]]:
    """Backtest one `task` in Backtrader, and return the backtest and the results of `analyzers`."""
    from strategies.backtrader_adapter.runner import run_in_backtrader
    from strategies.simulation.simulator import add_untuned_account

    arguments = _build_backtest_arguments(context, task)
    backtest, analyses = run_in_backtrader(*arguments, analyzers)
    return add_untuned_account(backtest, *arguments), analyses


def _build_backtest_arguments(
    context: _BacktestContext, task: tuple[str, str, Any]
) -> tuple[PointInTimeData, str, Any, int]:
    """Return the point-in-time data, the strategy's name, the strategy and the seed of `task`."""
    (costs, forecasts, seed, cache), (predictor, name, plugin) = context, task
    return (
        PointInTimeData(costs, forecasts[predictor], cache),
        name,
        plugin or load_reference(name, STRATEGIES),
        seed,
    )
