"""The Attribution section: return and risk by source, exposures, and the signal by sector and liquidity."""

from collections.abc import Iterator

import pandas as pd

from datafeeds.trading.styles import STYLES
from morrow.formatting import format_count
from morrow.metrics.attribution import FIXED_SOURCES
from morrow.report.blocks import ChartBlock, Figure, SectionItem, TableBlock, TableColumn
from morrow.report.figures import (
    CATEGORY_AXIS,
    DARK_GREY,
    LIGHT_GREY,
    PALETTE,
    build_axis,
    build_bar_trace,
    build_figure,
    build_line_trace,
    build_time_series_figure,
    get_palette_colour,
)
from morrow.report.labels import label_account_rows, label_predictor_rows
from morrow.results.tables import Results

ALL_SECTORS, TOTAL = "sectors", "total"
SMOOTHING_BARS = 21
SOURCE_HEADINGS = {"annual_return": "Return a year", "risk_share": "Share of risk"}
SIDE_COLOURS = {"long": PALETTE[0], "short": PALETTE[1], "net": DARK_GREY}


def build_attribution_section(run: Results) -> Iterator[SectionItem]:
    """Yield the attribution, the exposures and the information coefficients by group of `run`."""
    if len(attribution := label_account_rows(run, run.attribution)):
        yield from _build_source_blocks(attribution)
        yield from _build_exposure_charts(label_account_rows(run, run.exposures))
    yield _build_group_table(run)


def _build_source_blocks(attribution: pd.DataFrame) -> Iterator[SectionItem]:
    """Yield the charts and the table of the labelled rows of `attribution`."""
    accounts = {str(label): rows for label, rows in attribution.groupby("label", sort=False)}
    notes = {
        ("Return by source", "annual_return"): "The sources add up to the account's mean annual return. "
        "Market is the net exposure times the mean return of these stocks. Specific is stock selection: "
        "what the market, the styles and the sectors do not explain.",
        ("Risk by source", "risk_share"): "The shares of the account's variance add up to 100%. A negative "
        "share is a hedge: that source tended to gain when the rest of the account lost.",
    }
    for (title, column), note in notes.items():
        views = {
            label: _build_source_figure(rows, column)
            for label, rows in accounts.items()
            if rows[column].notna().any()
        }
        yield ChartBlock(title, note, views, menu="Account", is_half_width=True)
    totals = attribution.groupby("label", sort=False)[["annual_return", "risk_share"]].sum(min_count=1)
    table = pd.concat(
        [attribution.assign(role=""), totals.reset_index().assign(source=TOTAL, role="featured")]
    )
    yield TableBlock(
        "Every source",
        "A style's exposure is in standard deviations across the stocks. Any other is a fraction of the "
        "account: the net position for the market and a sector, and the short positions for borrowing.",
        table.assign(view=table["label"]),
        [
            TableColumn("source", "Source"),
            TableColumn("annual_return", SOURCE_HEADINGS["annual_return"], "+.2%"),
            TableColumn("risk_share", SOURCE_HEADINGS["risk_share"], ".1%"),
            TableColumn("mean_exposure", "Mean exposure", "+.2f"),
        ],
        menu="Account",
        is_collapsed=True,
    )


def _build_source_figure(rows: pd.DataFrame, column: str) -> Figure:
    """Return a bar chart of `column` in one account's `rows`, with its sectors summed."""
    sources = rows["source"].where(rows["source"].isin(FIXED_SOURCES), ALL_SECTORS)
    values = rows[column].groupby(sources, sort=False).sum()
    colours = [PALETTE[0] if value >= 0 else PALETTE[1] for value in values]
    trace = build_bar_trace(
        column.replace("_", " "),
        [*values.index, TOTAL],
        [*values, values.sum()],
        LIGHT_GREY,
        marker={"color": [*colours, LIGHT_GREY]},
    )
    return build_figure(
        [trace],
        build_axis("Source", tickangle=-45) | CATEGORY_AXIS,
        build_axis(SOURCE_HEADINGS[column], ".1~%", hoverformat=".2%"),
        showlegend=False,
    )


def _build_exposure_charts(exposures: pd.DataFrame) -> Iterator[ChartBlock]:
    """Yield the charts of the labelled rows of `exposures` through time."""
    side_views, style_views = {}, {}
    for label, rows in exposures.set_index("date").groupby("label", sort=False):
        sides = SIDE_COLOURS if rows["short"].any() else ["long"]
        side_views[str(label)] = build_time_series_figure(
            [build_line_trace(side, rows[side], SIDE_COLOURS[side]) for side in sides],
            build_axis("Share of the account", ".0%", hoverformat=".1%", rangemode="tozero"),
        )
        if rows[list(STYLES)].to_numpy().any():
            means = rows[list(STYLES)].rolling(SMOOTHING_BARS, min_periods=1).mean()
            style_views[str(label)] = build_time_series_figure(
                [
                    build_line_trace(style, means[style], get_palette_colour(style_index))
                    for style_index, style in enumerate(STYLES)
                ],
                build_axis("Standard deviations", hoverformat=".2f"),
            )
    note = "The positions held at each close, as fractions of the account. Net is long less short."
    yield ChartBlock("Long, short and net exposure", note, side_views, menu="Account", is_half_width=True)
    note = f"Their tilts, in standard deviations across the stocks, averaged over {SMOOTHING_BARS} bars."
    yield ChartBlock("Style exposures", note, style_views, menu="Account", is_half_width=True)


def _build_group_table(run: Results) -> TableBlock:
    """Return the information coefficients of `run` within each sector and liquidity group."""
    table = label_predictor_rows(run, run.signal_by_group)
    views = [
        f"{label}, {format_count(horizon, 'bar')} ahead"
        for label, horizon in zip(table["label"], table["horizon"], strict=True)
    ]
    return TableBlock(
        "Signal by sector and by liquidity",
        "The mean daily correlation between forecast and tradable return among each group's stocks. A "
        "signal that works only in the least traded stocks is the hardest to earn. The t-statistics are not "
        "corrected for the number of groups.",
        table.assign(view=views, role=""),
        [
            TableColumn("grouping", "Grouped by"),
            TableColumn("group", "Group"),
            TableColumn("stocks", "Stocks", ",.0f"),
            TableColumn("ic", "Tradable IC", ".3f"),
            TableColumn("rank_ic", "Rank IC", ".3f"),
            TableColumn("t", "t of rank IC", ".1f"),
        ],
        menu="Forecast",
    )
