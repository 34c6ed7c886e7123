"""The Stocks section: the stock lookup and each predictor's errors per stock."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from datafeeds.market import ESCAPED_POOLED_SYMBOL, POOLED_SYMBOL
from morrow.metrics.frames import split_by_account
from morrow.report.blocks import (
    PREDICTOR_COLUMN,
    STOCK_COLUMN,
    ChartBlock,
    Figure,
    SectionItem,
    StockLookupBlock,
    TableBlock,
    TableColumn,
)
from morrow.report.figures import (
    CATEGORY_AXIS,
    VERTICAL_CATEGORY_AXIS,
    build_axis,
    build_figure,
    build_grouped_dot_figure,
    escape_labels,
)
from morrow.report.labels import (
    get_account_labels,
    get_predictor_colour,
    get_predictor_labels,
    label_predictor_rows,
)
from morrow.results.tables import Results, uses_forecasts
from predictors.registry import NAIVE

PORTFOLIO_SIZE, MAX_ANNOTATED_STOCKS = 4, 8
PAPER_PORTFOLIOS = (
    "DVA FCX KSS LB",
    "FL NKTR KSS LB",
    "MRO NKTR NTAP LB",
    "GPS NKTR MU URI",
    "GPS NKTR NRG URI",
)
SEQUENTIAL_COLOUR_SCALE = [[0, "#f6f4fa"], [1, "#8468b5"]]
DIVERGING_COLOUR_SCALE = [[0, "#3f7cc0"], [0.5, "#f7f7f7"], [1, "#e07b1a"]]
ERROR_METRIC_COLUMNS = [
    TableColumn("rmse_vs_naive", "RMSE over naive", ".4f"),
    TableColumn("hit_rate", "Hit rate", ".1%"),
    TableColumn("ic", "Next-close IC", ".3f"),
    TableColumn("mape", "MAPE (MARE)", ".3%"),
    TableColumn("mse", "MSE", "#.4g"),
    TableColumn("rmse", "RMSE", "#.4g"),
    TableColumn("mae", "MAE", "#.4g"),
    TableColumn("mspe", "MSPE (MSRE)", "#.4g"),
    TableColumn("rmsre", "RMSRE", ".5f"),
    TableColumn("rmspe", "RMSPE", ".3f"),
    TableColumn("theil_u", "Theil's U", ".5f"),
    TableColumn("sd", "SD", "#.4g"),
]


def build_stocks_section(run: Results) -> Iterator[SectionItem]:
    """Yield the stock lookup, and the table and charts of per-stock errors, for `run`."""
    accuracy = label_predictor_rows(run, run.accuracy[run.accuracy.duplicated("predictor")])
    if accuracy.empty:
        return
    accuracy = accuracy.replace({"symbol": {ESCAPED_POOLED_SYMBOL: POOLED_SYMBOL}})
    accuracy["rank"] = accuracy.groupby("symbol")["rmse_vs_naive"].rank(method="min")
    ranked = accuracy.assign(view=accuracy["symbol"], role=np.where(accuracy["rank"] == 1, "featured", ""))
    rank_column = TableColumn(
        "rank", "Rank", lambda rank_value: "best" if rank_value == 1 else f"{rank_value:.0f}"
    )
    error_table = TableBlock(
        "",
        "",
        ranked.sort_values("rank", kind="stable"),
        [PREDICTOR_COLUMN, rank_column, *ERROR_METRIC_COLUMNS],
    )
    yield StockLookupBlock(
        "Look up a stock", "Prices and shares are adjusted for splits and dividends.", error_table
    )
    yield _build_error_table(run, accuracy)
    yield _build_heat_map_chart(run, accuracy)
    yield _build_portfolio_error_chart(run, _pivot_metric(run, accuracy, "mape"))


def _build_error_table(run: Results, accuracy: pd.DataFrame) -> TableBlock:
    """Return the table of every stock's error metrics, with one view for each predictor."""
    best_predictors = accuracy[accuracy["rank"] == 1].groupby("symbol")["label"].first()
    return TableBlock(
        "All stocks",
        "Errors are in each stock's own prices. Click a stock to look it up.",
        accuracy.assign(view=accuracy["label"], role="", best=accuracy["symbol"].map(best_predictors)),
        [STOCK_COLUMN, TableColumn("best", "Lowest error"), *ERROR_METRIC_COLUMNS],
        menu="Predictor",
        is_collapsed=True,
    )


def _pivot_metric(run: Results, accuracy: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Return `metric` with shape (predictors, assets), with assets sorted by their lowest MAPE."""
    sorted_symbols = accuracy.groupby("symbol")["mape"].min().sort_values(kind="stable").index
    grid = accuracy.pivot(index="label", columns="symbol", values=metric)
    return grid.reindex(list(get_predictor_labels(run).values()), columns=sorted_symbols)


def _build_heat_map_chart(run: Results, accuracy: pd.DataFrame) -> ChartBlock:
    """Return heat maps of relative RMSE, MAPE and MSPE by predictor and stock."""
    views = {}
    ratios = _pivot_metric(run, accuracy, "rmse_vs_naive").drop(NAIVE)
    if np.isfinite(ratios).any(axis=None):
        half_range = float(max(np.nanquantile(np.abs(ratios[np.isfinite(ratios)] - 1), 0.98), 0.01))
        views["RMSE over naive"] = _build_heat_map_figure(
            ratios, ".4f", DIVERGING_COLOUR_SCALE, 1 - half_range, 1 + half_range
        )
    for name, number_format in (("mape", ".3%"), ("mspe", ".2e")):
        grid = _pivot_metric(run, accuracy, name)
        max_error = float(grid.where(np.isfinite(grid), 0).max(axis=None))
        views[name.upper()] = _build_heat_map_figure(
            grid, number_format, SEQUENTIAL_COLOUR_SCALE, 0, max_error
        )
    note = (
        "The stocks are sorted from the least volatile to the most. Blue is better than the naive "
        "forecast, and orange is worse. MAPE and MSPE, the mean absolute and squared percentage errors, "
        "mostly measure how much a stock moves, so compare them with the naive row."
    )
    return ChartBlock("Errors as a heat map", note, views, menu="Metric", is_collapsed=True)


def _build_heat_map_figure(
    grid: pd.DataFrame, number_format: str, colour_scale: list, scale_min: float, scale_max: float
) -> Figure:
    """Return a heat map of `grid`, annotated with its values if it has few columns."""
    trace = {
        "type": "heatmap",
        "x": escape_labels(grid.columns),
        "y": escape_labels(grid.index),
        "z": list(grid.to_numpy()),
        "colorscale": colour_scale,
        "zmin": scale_min,
        "zmax": scale_max,
        "colorbar": {"tickformat": number_format, "thickness": 10, "outlinewidth": 0, "nticks": 5, "ypad": 0},
        "hovertemplate": f"%{{x}}, %{{y}}: %{{z:{number_format}}}<extra></extra>",
        "hoverongaps": False,
        "ygap": 2,
    }
    if grid.shape[1] <= MAX_ANNOTATED_STOCKS:
        trace |= {"texttemplate": f"%{{z:{number_format}}}", "xgap": 2, "showscale": False}
    axes = build_axis("Stock") | CATEGORY_AXIS, build_axis("Predictor") | VERTICAL_CATEGORY_AXIS
    return build_figure([trace], *axes, max(34 * len(grid), 64) + 105)


def _build_portfolio_error_chart(run: Results, losses: pd.DataFrame) -> ChartBlock:
    """Return a chart of `losses`, MAPE by predictor and stock, with one view per small portfolio."""
    symbols, portfolios = losses.columns.tolist(), {}
    labels = {pair: name for pair, name in get_account_labels(run).items() if uses_forecasts(pair)}
    for name, rows in zip(labels.values(), split_by_account(run.weights, labels), strict=True):
        if len(rows):
            total_weights = rows["weight"].abs().groupby(rows["symbol"]).sum()
            portfolios[f"Most held by {name}"] = total_weights.nlargest(PORTFOLIO_SIZE).index.tolist()
    for paper_portfolio in PAPER_PORTFOLIOS:
        if set(paper_portfolio.split()) <= set(symbols):
            portfolios[f"The Bi-RNN paper's {paper_portfolio}"] = paper_portfolio.split()
    portfolios["The calmest stocks"] = symbols[:PORTFOLIO_SIZE]
    if len(symbols) > PORTFOLIO_SIZE:
        portfolios["The wildest stocks"] = symbols[-PORTFOLIO_SIZE:]
    yaxis, colours = (
        build_axis("MAPE", ".3~%"),
        [get_predictor_colour(run, name) for name in get_predictor_labels(run)],
    )
    views = {
        name: build_grouped_dot_figure(losses.reindex(columns=portfolio_symbols), colours, "Stock", yaxis)
        for name, portfolio_symbols in portfolios.items()
    }
    note = (
        "The dots show each predictor's error on the stocks of one portfolio, which is how the Bi-RNN "
        "paper compares its models."
    )
    return ChartBlock(
        "Error loss by portfolio",
        note,
        views if len(symbols) > 1 else {},
        menu="Portfolio",
        is_collapsed=True,
    )
