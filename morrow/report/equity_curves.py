"""The equity curves of accounts and of the benchmark index, for the charts that compare them."""

from collections import defaultdict
from typing import NamedTuple

import pandas as pd

from morrow.formatting import get_benchmark_name, get_equal_weights_name
from morrow.metrics.seeds import list_seed_names
from morrow.report.figures import DARK_GREY
from morrow.report.labels import get_account_labels, get_predictor_colour, get_predictor_labels
from morrow.report.run_cache import cache_by_run
from morrow.results.tables import EQUAL_WEIGHT_KEY, BacktestKey, Results
from predictors.registry import NAIVE
from strategies.registry import EQUAL_WEIGHT

INDEX_COLOUR = "#bfa25c"


class EquityCurve(NamedTuple):
    """An account's or the index's value at each close, with its legend name and colour."""

    name: str
    colour: str
    pair: BacktestKey | None
    """The account's predictor and strategy, or None for the index."""
    equity: pd.Series


@cache_by_run
def build_curves_by_strategy(run: Results) -> dict[str, list[EquityCurve]]:
    """Return each strategy's equity curves in `run`, starting with the featured strategy.

    A strategy has one curve for each predictor, followed by equal weights and the index.
    """
    labels, curves_by_strategy = get_predictor_labels(run) | {NAIVE: "without forecasts"}, defaultdict(list)
    for pair in get_account_labels(run):
        if pair[1] != EQUAL_WEIGHT:
            curves_by_strategy[pair[1]].append(
                _build_account_curve(run, labels[pair[0]], get_predictor_colour(run, pair[0]), pair)
            )
    benchmark_curves = build_benchmark_curves(run)
    return {strategy: curves + benchmark_curves for strategy, curves in curves_by_strategy.items()} or {
        EQUAL_WEIGHT: benchmark_curves
    }


def build_benchmark_curves(run: Results) -> list[EquityCurve]:
    """Return the equity curves of equal weights and, if `run` has one, of the index."""
    curves = [_build_account_curve(run, get_equal_weights_name(run), DARK_GREY, EQUAL_WEIGHT_KEY)]
    if run.summary["index"]:
        level = run.benchmark.set_index("date")["level"]
        curves.append(
            EquityCurve(
                get_benchmark_name(run), INDEX_COLOUR, None, run.settings.cash * level / level.iloc[0]
            )
        )
    return curves


def _build_account_curve(run: Results, name: str, colour: str, pair: BacktestKey) -> EquityCurve:
    """Return the equity curve of the account `pair`, floored at zero, as a mean over pooled seeds."""
    seeds = list_seed_names(pair[0], run.summary["repeats"] if run.summary.get("pools_seeds") else {})
    rows = run.equity[run.equity["predictor"].isin(seeds) & (run.equity["strategy"] == pair[1])]
    return EquityCurve(name, colour, pair, rows["equity"].clip(lower=0).groupby(rows["date"]).mean())


def select_baseline_curves(curves: list[EquityCurve]) -> list[EquityCurve]:
    """Return the `curves` that use no forecasts: the index and the naive predictor's accounts."""
    return [curve for curve in curves if curve.pair is None or curve.pair[0] == NAIVE]
