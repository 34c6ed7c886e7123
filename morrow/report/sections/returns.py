"""The Returns section: each account's performance, and its comparison with its baselines."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from morrow.formatting import (
    format_interval,
    format_p_value,
    format_probability,
    get_benchmark_name,
    get_equal_weights_name,
)
from morrow.metrics.returns import compute_drawdown, compute_simple_returns, compute_volatility
from morrow.report.blocks import ACCOUNT_COLUMN, ChartBlock, Figure, SectionItem, TableBlock, TableColumn
from morrow.report.equity_curves import EquityCurve, build_curves_by_strategy, select_baseline_curves
from morrow.report.figures import (
    DARK_GREY,
    LIGHT_GREY,
    build_axis,
    build_figure,
    build_line_trace,
    build_marker_trace,
    build_reference_line,
    build_time_series_figure,
    build_two_panel_figure,
    escape_labels,
)
from morrow.report.labels import FINDING_LABELS, get_account_labels, label_account_rows
from morrow.report.sections.folds import build_fold_returns_chart
from morrow.report.tear_sheet.render import get_tear_sheet_paths
from morrow.results.tables import VERSUS_EQUAL, VERSUS_INDEX, VERSUS_NO_FORECASTS, Results, uses_forecasts
from morrow.verdict.headline import format_benchmark_name
from morrow.verdict.selection import classify_comparison

MAX_LABELLED_STOCKS = 12
ACTIVE_METRICS = ("excess_return", "tracking_error", "information_ratio")
LOG_SCALE_MIN_RATIO = 5
"""Equity is plotted on a log scale if its maximum exceeds its minimum by this factor."""


def build_returns_section(run: Results) -> Iterator[SectionItem]:
    """Yield the performance tables and the equity, fold and efficient frontier charts of `run`."""
    curves = build_curves_by_strategy(run)
    yield _build_performance_table(run)
    yield _build_excess_return_chart(run, curves)
    yield _build_active_return_table(run)
    yield _build_comparison_table(run)
    views = {strategy: _build_equity_figure(strategy_curves) for strategy, strategy_curves in curves.items()}
    note = (
        "The upper panel shows each account's value, and the lower one how far it has fallen from its "
        "highest point so far."
    )
    yield ChartBlock("Equity and drawdown", note, views, menu="Strategy")
    yield build_fold_returns_chart(run, curves)
    yield _build_frontier_chart(run, curves)


def _build_performance_table(run: Results) -> TableBlock:
    """Return the performance table: the featured account, then the rest by descending Sharpe ratio."""
    table, tear_sheet_paths = label_account_rows(run, run.performance), get_tear_sheet_paths(run)
    table["sheet"] = [
        tear_sheet_paths.get(pair) for pair in zip(table["predictor"], table["strategy"], strict=True)
    ]
    table["interval"] = _format_intervals(table["sharpe_low"], table["sharpe_high"])
    if index_summary := run.summary["index"]:
        index_metrics = {name: np.nan if value is None else value for name, value in index_summary.items()}
        row = index_metrics | {"label": get_benchmark_name(run), "role": "baseline"}
        table = pd.concat([table, pd.DataFrame([row])], ignore_index=True)
    table["final"] = run.settings.cash * (1 + table["total_return"])
    table = table.sort_values("sharpe", ascending=False, kind="stable")
    return TableBlock(
        "Every account, after costs",
        "The verdict's account comes first, and baselines are grey. Mean trust is how far "
        "the strategy believed its forecasts, from 0 to 1. A tear sheet is a page of further statistics.",
        table.sort_values("role", key=lambda roles: roles != "featured", kind="stable"),
        [
            ACCOUNT_COLUMN,
            TableColumn("final", "Final value", ",.0f"),
            TableColumn("cagr", "CAGR", ",.1%"),
            TableColumn("sharpe", "Sharpe", ".2f"),
            TableColumn("interval", "95% interval", str),
            TableColumn("volatility", "Volatility", ".1%"),
            TableColumn("max_drawdown", "Drawdown", ".1%"),
            TableColumn("time_invested", "Time invested", ".0%"),
            TableColumn("mean_trust", "Mean trust", ".2f"),
            TableColumn("sheet", "Tear sheet", "link"),
        ],
    )


def _format_intervals(lows: pd.Series, highs: pd.Series) -> list[str | None]:
    """Format each confidence interval, or give None where it is undefined."""
    return [
        None if np.isnan(low) else format_interval(low, high) for low, high in zip(lows, highs, strict=True)
    ]


def build_equity_axis(curves: list[EquityCurve]) -> Figure:
    """Return the vertical axis for `curves`, which is logarithmic if they span a wide range."""
    min_equity, max_equity = (
        min(curve.equity.min() for curve in curves),
        max(curve.equity.max() for curve in curves),
    )
    if 0 < LOG_SCALE_MIN_RATIO * min_equity < max_equity:
        return build_axis("Account value, log scale", ",.3~s", type="log", hoverformat=",.6~r", nticks=4)
    return build_axis("Account value", ",.4~s", hoverformat=",.6~r")


def _build_equity_figure(curves: list[EquityCurve]) -> Figure:
    """Return a figure with `curves` in the upper panel and their drawdowns in the lower."""
    traces = []
    for name, colour, _, equity in curves:
        traces.append(build_line_trace(name, equity, colour))
        drawdown = pd.Series(compute_drawdown(equity.to_numpy()), equity.index)
        traces.append(build_line_trace(name, drawdown, colour, 1, yaxis="y2", showlegend=False))
    return build_two_panel_figure(
        traces, build_equity_axis(curves), build_axis("Drawdown", ".0%", hoverformat=".1%"), 420
    )


def _build_excess_return_chart(run: Results, curves: dict[str, list[EquityCurve]]) -> ChartBlock:
    """Return a chart of each forecast-driven account's equity relative to each of its baselines."""
    views = {}
    for pair, name in get_account_labels(run).items():
        if uses_forecasts(pair):
            equity = next(curve.equity for curve in curves[pair[1]] if curve.pair == pair)
            traces = [
                build_line_trace(
                    baseline.name, equity / baseline.equity.where(baseline.equity > 0) - 1, baseline.colour
                )
                for baseline in select_baseline_curves(curves[pair[1]])
            ]
            views[name] = build_time_series_figure(
                traces,
                build_axis("Lead over the baseline", ",.1~%", hoverformat="+,.1%"),
                shapes=[build_reference_line(y=0)],
                legend={"title": {"text": "Against:"}},
            )
    note = (
        "The lines show how far the account's value is ahead of each baseline's. An edge shows as a steady "
        "rise."
    )
    return ChartBlock("Excess return", note, views, menu="Account")


def _build_active_return_table(run: Results) -> TableBlock:
    """Return the table of the active return of each account that uses forecasts, with its tests."""
    table = label_account_rows(run, run.performance)
    table = table[[uses_forecasts(key) for key in zip(table["predictor"], table["strategy"], strict=True)]]
    return TableBlock(
        "Is the lead more than luck?",
        "The active return is the yearly return above the benchmark: equal weights for a long account, and "
        "cash for a neutral one. The p-value is the chance of so large a gap by luck, and Deflated is the "
        "probability that the true gap is above zero. Both allow for the number of variants tried. Alpha is "
        "the yearly return that the account's beta to equal weights does not explain. The last column "
        "charges the largest bid-ask spreads that the prices support.",
        table.assign(benchmark=[format_benchmark_name(run, row) for _, row in table.iterrows()]),
        [
            ACCOUNT_COLUMN,
            TableColumn("benchmark", "Benchmark"),
            TableColumn("excess_return", "Active return", "+,.1%"),
            TableColumn("tracking_error", "Tracking error", ".1%"),
            TableColumn("information_ratio", "Information ratio", ".2f"),
            TableColumn("active_p_adjusted", "p", format_p_value),
            TableColumn("deflated_sharpe", "Deflated", format_probability),
            TableColumn("alpha", "Alpha", "+,.1%"),
            TableColumn("alpha_t", "Alpha t", ".1f"),
            TableColumn("style_neutral_t", "t net of styles", ".1f"),
            TableColumn("stressed_excess_return", "At the largest spreads", "+,.1%"),
        ],
    )


def _build_comparison_table(run: Results) -> TableBlock:
    """Return the table of Sharpe ratio differences and their significance, with a view per baseline."""
    baseline_labels = {
        VERSUS_EQUAL: get_equal_weights_name(run),
        VERSUS_NO_FORECASTS: "the same strategy without forecasts",
        VERSUS_INDEX: get_benchmark_name(run),
    }
    tables = []
    for baseline, baseline_label in baseline_labels.items():
        rows = label_account_rows(run, run.comparisons[run.comparisons["baseline"] == baseline])
        if len(rows):
            suffix = "_index" if baseline == VERSUS_INDEX else None
            metric_columns = {
                f"{metric}{suffix}": metric
                for metric in ACTIVE_METRICS
                if f"{metric}{suffix}" in run.performance
            }
            rows = rows.join(
                run.results[list(metric_columns)].rename(columns=metric_columns), on=["predictor", "strategy"]
            )
            findings = [FINDING_LABELS[classify_comparison(row)] for row in rows.to_dict("records")]
            tables.append(
                rows.assign(
                    view=baseline_label,
                    finding=findings,
                    interval=_format_intervals(rows["low"], rows["high"]),
                )
            )
    return TableBlock(
        "Sharpe ratios against the baselines",
        "Each row compares an account with one of its baselines. To measure luck, the test is rebuilt many "
        "times from random stretches of its days, using the same days for both. The p-value is the chance "
        "of so large a difference by luck, allowing for the number of strategies and predictors tried. "
        "The interval does not allow for that number. An account that holds only cash has a Sharpe ratio "
        "of zero.",
        pd.concat(tables) if tables else pd.DataFrame(),
        [
            ACCOUNT_COLUMN,
            TableColumn("finding", "Finding"),
            TableColumn("sharpe_difference", "Lead in Sharpe", "+.2f"),
            TableColumn("interval", "95% interval", str),
            TableColumn("p_adjusted", "p", format_p_value),
            TableColumn("cagr_difference", "Lead in CAGR", "+,.1%"),
            TableColumn("excess_return", "Excess return a year", "+,.1%"),
            TableColumn("tracking_error", "Tracking error", ".1%"),
            TableColumn("information_ratio", "Information ratio", ".2f"),
        ],
        menu="Against",
    )


def _build_frontier_chart(run: Results, curves: dict[str, list[EquityCurve]]) -> ChartBlock:
    """Return a chart of each strategy's `curves` against the ex-post efficient frontier of `run`."""
    stocks, frontier_points = (
        run.frontier.dropna(subset="symbol"),
        run.frontier[run.frontier["symbol"].isna()],
    )
    mode = "markers+text" if len(stocks) <= MAX_LABELLED_STOCKS else "markers"
    text_properties: Figure = {
        "text": escape_labels(stocks["symbol"]),
        "textposition": "top center",
        "cliponaxis": False,
    }
    shared_traces = [
        build_marker_trace(
            "stocks", stocks["volatility"], stocks["mean_return"], LIGHT_GREY, 7, mode=mode, **text_properties
        ),
        build_line_trace("frontier", frontier_points.set_index("volatility")["mean_return"], DARK_GREY, 1.2),
    ]
    axes = [
        build_axis(title, ".0%", hoverformat=".1%") for title in ("Volatility a year", "Mean return a year")
    ]
    views = {
        strategy: build_figure(
            shared_traces + [_build_risk_return_trace(run, curve) for curve in strategy_curves],
            axes[0],
            axes[1],
            380,
        )
        for strategy, strategy_curves in (curves.items() if len(stocks) > 1 else ())
    }
    note = (
        "The line shows the highest return that a fixed mix of the stocks could have had at each level of "
        "risk, before costs and without short sales. It is drawn with hindsight, so no one could have "
        "chosen those mixes at the start. Only stocks that traded throughout the test are used."
    )
    return ChartBlock("Efficient frontier", note, views, menu="Strategy", is_collapsed=True)


def _build_risk_return_trace(run: Results, curve: EquityCurve) -> Figure:
    """Return a marker at the annualized volatility and mean return of `curve`."""
    returns, periods_per_year = (
        compute_simple_returns(curve.equity.to_numpy()),
        run.summary["periods_per_year"],
    )
    volatility, mean_return = (
        np.array([compute_volatility(returns, periods_per_year)]),
        np.array([returns.mean() * periods_per_year]),
    )
    return build_marker_trace(curve.name, volatility, mean_return, curve.colour, 13)
