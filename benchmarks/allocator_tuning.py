"""`python -m benchmarks.allocator_tuning RUN`: what MSOA adds to `markowitz-guarded` on a run's forecasts.

Each row is a full backtest: tuned by MSOA or by random search, with the default hyperparameters, or with
the best fixed ones in hindsight. For those, a grid is replayed and its finalists are backtested.
"""

import argparse
import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

import morrow
from datafeeds.common.cache import NullCache
from datafeeds.trading.conditions import TradingConditions
from morrow.live.incremental_forecast import load_stored_forecasts
from morrow.metrics.returns import build_account_returns
from morrow.pipeline.plan import make_plan
from strategies.builtin.markowitz import allocate_markowitz_guarded
from strategies.builtin.rules import allocate_equal_weight
from strategies.point_in_time.alpha import RETURN_LAG_BARS
from strategies.point_in_time.costs import CostModel
from strategies.point_in_time.data import PointInTimeData
from strategies.point_in_time.estimate_cache import EstimateCache
from strategies.point_in_time.hyperparameters import AllocatorHyperparameters
from strategies.point_in_time.replay import ReplaySegment
from strategies.point_in_time.replay_inputs import build_panels
from strategies.resolve import resolve_trading
from strategies.settings import DEFAULT_SLIPPAGE_BPS, TradingSettings
from strategies.simulation.simulator import simulate_strategy
from tuners.random_search import RandomSearch

CASH = 10_000_000
GRID_SIZES = 4, 5, 4
"""The number of values of each hyperparameter, evenly spaced over its range on a logarithmic scale."""
FINALIST_COUNT = 3
MAX_ESTIMATE_BYTES = 1e9


def select_grid_finalists(data: PointInTimeData) -> list[AllocatorHyperparameters]:
    """Return the grid's hyperparameters with the best information ratios in a replay of all of `data`."""
    space, inputs = data.search_spaces[True], data.build_replay_inputs(is_guarded=True)
    axes = [np.linspace(-1, 1, size) for size in itertools.compress(GRID_SIZES, space.is_tuned)]
    grid = [space.decode_point(np.array(point)) for point in itertools.product(*axes)]
    panels = build_panels(inputs, data.forecasts.start_index, len(data.market) - RETURN_LAG_BARS)
    segment = ReplaySegment(inputs, panels)
    state = segment.create_state(len(grid), len(data.market.symbols))
    active_returns = (
        segment.replay_batch(np.array(grid), state)[1] - segment.replay_benchmark(state.weights[:1])[1]
    )
    ratios = active_returns.mean(axis=1) / active_returns.std(axis=1)
    return [grid[index] for index in np.argsort(-ratios)[:FINALIST_COUNT]]


def measure_variants(build_data: partial[PointInTimeData]) -> Iterator[dict[str, float | str]]:
    """Yield the metrics of each variant of the guard, on the point-in-time data from `build_data`."""
    data, random_data = build_data(), build_data()
    random_data.tuner_class = RandomSearch
    equal_weight = simulate_strategy(build_data(), "equal-weight", allocate_equal_weight, 0)
    benchmark = build_account_returns(equal_weight.equity, data.market)

    def measure_variant(name: str, data: PointInTimeData) -> dict[str, float | str]:
        backtest = simulate_strategy(data, "markowitz-guarded", allocate_markowitz_guarded, 0)
        chosen = backtest.decisions[list(AllocatorHyperparameters._fields)].dropna()
        return {
            "variant": name,
            **build_account_returns(backtest.equity, data.market).compute_active_metrics(benchmark),
            "changes": chosen.diff().abs().sum(axis=1).gt(0).sum(),
            **chosen.iloc[-1],
        }

    yield measure_variant("MSOA", data)
    yield measure_variant("random search", random_data)
    yield measure_variant("default", data.fix_hyperparameters(data.search_spaces[True].default))
    for finalist in select_grid_finalists(data):
        yield measure_variant("grid finalist", data.fix_hyperparameters(finalist))


def main() -> None:
    """Print a table for each level of cost. Its hyperparameters are those of the last decision."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.allocator_tuning", description=__doc__)
    parser.add_argument("run")
    parser.add_argument(
        "--cost-bps", type=float, nargs="+", default=[None], help="per side; default: a backtest's"
    )
    parser.add_argument("--tracking-error", type=float)
    options = parser.parse_args()
    run = morrow.load_run(options.run)
    plan = make_plan(run.settings, NullCache(), include_trading=False)
    forecasts = load_stored_forecasts(run, run.predictors[0], plan)
    conditions, estimates = None, EstimateCache(MAX_ESTIMATE_BYTES)
    for cost_bps in options.cost_bps:
        cost_options = (
            {"commission_bps": cost_bps - DEFAULT_SLIPPAGE_BPS, "slippage_bps": DEFAULT_SLIPPAGE_BPS}
            if cost_bps
            else {}
        )
        settings = TradingSettings(cash=CASH, tracking_error=options.tracking_error, **cost_options)
        settings = resolve_trading(settings, plan.market, plan.test_start_index)
        conditions = conditions or TradingConditions(plan.market, settings.fill)
        costs = CostModel(conditions, settings, forecasts.start_index, estimates)
        rows = measure_variants(partial(PointInTimeData, costs, forecasts))
        print(
            f"{settings.flat_cost_bps:g} bp a side",
            pd.DataFrame(rows).round(3).to_string(index=False),
            sep="\n",
            flush=True,
        )


if __name__ == "__main__":
    main()
