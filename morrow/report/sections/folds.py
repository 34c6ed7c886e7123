"""Charts of returns and accuracy per walk-forward fold, which show dependence on one period."""

import numpy as np
import pandas as pd

from datafeeds.common.calendars import format_timestamp
from morrow.metrics.returns import compute_simple_returns
from morrow.report.blocks import ChartBlock
from morrow.report.equity_curves import EquityCurve
from morrow.report.figures import (
    build_axis,
    build_bar_trace,
    build_figure,
    build_grouped_dot_figure,
    build_reference_line,
)
from morrow.report.labels import get_predictor_colour, get_predictor_labels
from morrow.results.tables import Results

FOLD_AXIS_TITLE = "Fold, by its first forecast"


def build_fold_returns_chart(run: Results, curves: dict[str, list[EquityCurve]]) -> ChartBlock:
    """Return a bar chart of the return in each fold of `run`, with a view per strategy in `curves`."""
    start_dates = pd.DatetimeIndex(run.folds["start"].unique()).sort_values()
    fold_labels = [format_timestamp(start_date) for start_date in start_dates]
    views = {
        strategy: build_figure(
            [
                build_bar_trace(
                    curve.name, fold_labels, _compute_fold_returns(curve.equity, start_dates), curve.colour
                )
                for curve in strategy_curves
            ],
            build_axis(FOLD_AXIS_TITLE, type="category"),
            build_axis("Return", ",.1~%"),
            320,
        )
        for strategy, strategy_curves in curves.items()
    }
    note = "Each fold is traded on models that were fitted before it."
    return ChartBlock("Return by fold", note, views, menu="Strategy", is_collapsed=True)


def _compute_fold_returns(equity: pd.Series, start_dates: pd.DatetimeIndex) -> np.ndarray:
    """Return the simple return of `equity` from each of `start_dates` to the next, or to the end."""
    return compute_simple_returns(
        np.append(equity.reindex(start_dates).fillna(equity.iloc[0]), equity.iloc[-1])
    )


def build_fold_accuracy_chart(run: Results) -> ChartBlock:
    """Return a chart of each predictor's relative RMSE, IC and hit rate in each fold of `run`."""
    labels = {name: label for name, label in get_predictor_labels(run).items() if name in run.beats_naive}
    table = run.folds.pivot(index="predictor", columns="start")
    views = {}
    for column, name, tick_format, no_skill_level in [
        ("rmse_vs_naive", "RMSE over naive", ".4~f", 1),
        ("ic", "Next-close IC", ".3~f", 0),
        ("hit_rate", "Hit rate", ".1~%", 0.5),
    ]:
        values = table[column].reindex(list(labels)).rename(index=labels, columns=format_timestamp)
        if values.notna().any(axis=None):
            colours = [get_predictor_colour(run, predictor) for predictor in labels]
            views[name] = build_grouped_dot_figure(
                values,
                colours,
                FOLD_AXIS_TITLE,
                build_axis(name, tick_format),
                shapes=[build_reference_line(y=no_skill_level)],
            )
    note = "Each fold is forecast by models that were fitted before it. The dotted line is no skill."
    return ChartBlock("Accuracy by fold", note, views, menu="Metric", is_collapsed=True)
