"""The Signal section: how well the forecasts predict tradable returns, and from which features."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from morrow.formatting import format_count, format_p_value, get_bar_name
from morrow.metrics.frames import select_predictor_rows
from morrow.report.blocks import PREDICTOR_COLUMN, ChartBlock, Figure, SectionItem, TableBlock, TableColumn
from morrow.report.figures import (
    CATEGORY_AXIS,
    GREY,
    LIGHT_GREY,
    VERTICAL_CATEGORY_AXIS,
    build_axis,
    build_bar_trace,
    build_figure,
    build_line_trace,
    build_marker_trace,
    build_reference_line,
    build_time_series_figure,
    build_two_panel_figure,
    escape_labels,
)
from morrow.report.labels import get_predictor_colour, get_predictor_labels, label_predictor_rows
from morrow.results.tables import Results

IC_WINDOW_BARS, MAX_FEATURE_COUNT, DECILE_COUNT = 63, 12, 10
SMALL_UNIVERSE_NOTE = (
    "Fewer than ten stocks are too few to rank on one date. So here the correlations compare each stock's "
    "forecasts with its own returns over time, while ICIR and t come from a separate test of timing. "
)
QUINTILE_LABELS = ["lowest", "2", "3", "4", "highest"]


def build_signal_section(run: Results) -> Iterator[SectionItem]:
    """Yield the IC table and the IC, quintile, importance and calibration charts of `run`."""
    yield _build_ic_table(run)
    note = (
        "On each date, the rank IC compares the order of the stocks' forecasts with the order of their "
        f"returns. The upper panel shows its mean over the last {IC_WINDOW_BARS} {get_bar_name(run)}s, "
        "and the lower one shows every date for the first predictor."
    )
    yield ChartBlock(
        "Rank IC through time",
        note,
        _build_horizon_views(run, run.signal_by_date, _build_rank_ic_figure),
        menu="Horizon",
    )
    yield _build_decay_chart(run)
    note = (
        "On each date, the stocks are sorted by forecast into five groups. The bars show how much more "
        "each group earned than the average stock. With a real signal, they rise from left to right."
    )
    views = _build_horizon_views(run, run.quantiles, _build_quintile_figure)
    yield ChartBlock("Return by fifth of the forecast", note, views, menu="Horizon", is_half_width=True)
    yield _build_importance_chart(run)
    note = (
        "The forecasts of the next close's return are sorted into ten groups, with a dot for each. "
        "Accurate forecasts put the dots on the sloping line. Useless ones put them all at about the same "
        "height."
    )
    yield ChartBlock(
        "Forecast against outcome",
        note,
        dict(_build_calibration_views(run)),
        menu="Predictor",
        is_half_width=True,
    )
    if run.backtest_keys:
        yield build_error_reduction_chart(run)


def _group_by_predictor(run: Results, table: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Yield the label, the colour and the rows in `table` of each predictor except the naive one."""
    for name, label in get_predictor_labels(run).items():
        if name in run.beats_naive and len(rows := select_predictor_rows(table, name)):
            yield label, get_predictor_colour(run, name), rows


def _format_horizon(run: Results, horizon: object) -> str:
    """Format `horizon` with the run's bar unit, as in "5 days"."""
    return format_count(int(str(horizon)), get_bar_name(run))


def _build_horizon_views(
    run: Results, table: pd.DataFrame, build_view: Callable[[list], Figure]
) -> dict[str, Figure]:
    """Return one figure for each horizon in `table`, built by `build_view` from its predictor groups."""
    groups = table[table["predictor"].isin(run.predictors)].groupby("horizon")
    return {
        _format_horizon(run, horizon): build_view(list(_group_by_predictor(run, rows)))
        for horizon, rows in groups
    }


def _build_ic_table(run: Results) -> TableBlock:
    """Return the table of IC, rank IC and their significance for each predictor and horizon."""
    is_time_series_ic = (run.signal.get("across", pd.Series()) == "time").any()
    return TableBlock(
        "Correlation with the returns that can be earned",
        "An order is filled after the close at which it is decided, so these returns start at that fill. "
        "The horizon is how long they run. Tradable IC is the average daily correlation between the "
        "forecasts and these returns, and rank IC compares only their order. ICIR is the rank IC divided by "
        "how much it varies from day to day, and t is the number of standard errors by which it exceeds "
        "zero. "
        + (SMALL_UNIVERSE_NOTE if is_time_series_ic else "")
        + (
            "Neutral IC is the correlation once beta, volatility, momentum, size and any sectors are "
            "removed, and alpha t tests the mean return that it earns. Timing t tests whether returns were "
            "higher after unusually high forecasts. The p-value rests on those two tests, and allows for "
            "the number of predictors, horizons and earlier variants."
        ),
        label_predictor_rows(run, run.signal),
        [
            PREDICTOR_COLUMN,
            TableColumn("horizon", "Horizon", lambda horizon: _format_horizon(run, horizon)),
            TableColumn("ic", "Tradable IC", ".3f"),
            TableColumn("rank_ic", "Rank IC", ".3f"),
            TableColumn("icir", "ICIR", ".2f"),
            TableColumn("t", "t", ".1f"),
            TableColumn("neutral_ic", "Neutral IC", ".3f"),
            TableColumn("alpha_t", "Alpha t", ".1f"),
            TableColumn("timing_t", "Timing t", ".1f"),
            TableColumn("p_skill", "p for skill", format_p_value),
            TableColumn("dates", "Dates", ",d"),
        ],
    )


def _build_rank_ic_figure(predictor_groups: list[tuple[str, str, pd.DataFrame]]) -> Figure:
    """Return a figure of each predictor's rolling mean rank IC, above the first one's raw rank IC."""
    ic_series = [(name, colour, rows.set_index("date")["rank_ic"]) for name, colour, rows in predictor_groups]
    traces = [
        build_line_trace(name, rank_ic.rolling(IC_WINDOW_BARS).mean(), colour)
        for name, colour, rank_ic in ic_series
    ]
    traces.append(
        build_line_trace(f"{ic_series[0][0]}, each date", ic_series[0][2], LIGHT_GREY, 0.8, yaxis="y2")
    )
    return build_two_panel_figure(
        traces,
        build_axis("Mean rank IC", hoverformat=".3f"),
        build_axis("Rank IC", hoverformat=".3f"),
        340,
        shapes=[build_reference_line(y=0)],
    )


def _build_decay_chart(run: Results) -> ChartBlock:
    """Return a bar chart of each predictor's rank IC at each horizon."""
    traces = [
        build_bar_trace(
            name, [_format_horizon(run, horizon) for horizon in rows["horizon"]], rows["rank_ic"], colour
        )
        for name, colour, rows in _group_by_predictor(
            run, run.signal.sort_values("horizon").dropna(subset="rank_ic")
        )
    ]
    axes = build_axis("Horizon") | CATEGORY_AXIS, build_axis("Rank IC", hoverformat=".3f")
    view = build_figure(traces, *axes, bargap=0.4)
    note = (
        "The bars show the rank IC at each horizon. A signal that lasts longer can be traded less often, "
        "which costs less."
    )
    return ChartBlock("Decay", note, {"": view} if traces else {}, is_half_width=True)


def _build_quintile_figure(predictor_groups: list[tuple[str, str, pd.DataFrame]]) -> Figure:
    """Return a bar figure of the mean excess return in each forecast quintile."""
    traces = [
        build_bar_trace(
            name,
            [QUINTILE_LABELS[quintile - 1] for quintile in rows["quantile"]],
            rows["mean_return"],
            colour,
        )
        for name, colour, rows in predictor_groups
    ]
    xaxis = build_axis("Fifth of the forecast") | CATEGORY_AXIS
    return build_figure(traces, xaxis, build_axis("Return above average", ".3~%"), bargap=0.3)


def _build_importance_chart(run: Results) -> ChartBlock:
    """Return a chart of the features with the highest permutation importance, per predictor."""
    views = {}
    for name, colour, rows in _group_by_predictor(run, run.importance.dropna(subset="importance")):
        top_features = rows.nlargest(MAX_FEATURE_COUNT, "importance")
        trace = build_bar_trace(
            name, top_features["importance"], escape_labels(top_features["input"]), colour, orientation="h"
        )
        axes = build_axis("Rise in squared error", ".3~%"), build_axis("Input") | VERTICAL_CATEGORY_AXIS
        views[name] = build_figure([trace], *axes, showlegend=False)
    note = (
        "Each input in turn was shuffled, so that it told the model nothing. The bars show how much the "
        "error then rose, as a share of the naive forecast's error."
    )
    return ChartBlock("The inputs that mattered most", note, views, menu="Predictor", is_half_width=True)


def _iter_forecast_outcomes(run: Results) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Yield each predictor's label, colour, and table of `forecast` and `actual` log returns by date."""
    columns = ["predictor", "date", "close", "actual_close", "forecast_return"]
    for name, colour, rows in _group_by_predictor(run, run.forecasts[columns]):
        actual = np.log(rows["actual_close"] / rows["close"])
        table = pd.DataFrame({"date": rows["date"], "forecast": rows["forecast_return"], "actual": actual})
        yield name, colour, table.dropna()


def _build_calibration_views(run: Results) -> Iterator[tuple[str, Figure]]:
    """Yield each predictor's label and its figure of mean outcome against mean forecast by decile."""
    for name, colour, rows in _iter_forecast_outcomes(run):
        forecast, actual = rows["forecast"].to_numpy(), rows["actual"].to_numpy()
        if len(rows) >= DECILE_COUNT and np.ptp(forecast):
            deciles = np.array_split(np.argsort(forecast, kind="stable"), DECILE_COUNT)
            x, y = (np.array([values[decile].mean() for decile in deciles]) for values in (forecast, actual))
            traces = [
                build_line_trace("as forecast", pd.Series(x[[0, -1]], x[[0, -1]]), GREY, 1),
                build_marker_trace(name, x, y, colour),
            ]
            axes = build_axis("Mean forecast", ".3~%"), build_axis("Mean outcome", ".3~%")
            yield name, build_figure(traces, *axes, showlegend=False)


def build_error_reduction_chart(run: Results) -> ChartBlock:
    """Return a chart of each predictor's cumulative reduction in squared error in `run`.

    The reduction is relative to the naive forecast, as a fraction of its total squared error.
    """
    traces = []
    for name, colour, rows in _iter_forecast_outcomes(run):
        naive_squared_errors = rows["actual"] ** 2
        if naive_squared_errors.sum() > 0:
            error_reduction = (
                (naive_squared_errors - (rows["actual"] - rows["forecast"]) ** 2).groupby(rows["date"]).sum()
            )
            traces.append(
                build_line_trace(name, error_reduction.cumsum() / naive_squared_errors.sum(), colour)
            )
    note = (
        "The line adds up how much smaller the squared error on the next close was than the naive "
        "forecast's, as a share of the naive total for the whole test. It rises while the predictor is the "
        "more accurate of the two."
    )
    yaxis = build_axis("Squared error saved", ".3~%")
    views = (
        {"": build_time_series_figure(traces, yaxis, shapes=[build_reference_line(y=0)])} if traces else {}
    )
    return ChartBlock(
        "Lead over the naive forecast",
        note,
        views,
        is_collapsed=bool(run.backtest_keys and len(run.signal_by_date)),
    )
