"""The Trades section: statistics of round trips, each a position from entry to exit."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from morrow.report.blocks import (
    ACCOUNT_COLUMN,
    STOCK_COLUMN,
    ChartBlock,
    Figure,
    SectionItem,
    TableBlock,
    TableColumn,
)
from morrow.report.figures import PALETTE, build_axis, build_bar_trace, build_figure
from morrow.report.labels import label_account_rows
from morrow.results.tables import Results

EXTREME_TRIP_COUNT, BINS_PER_SIDE, HISTOGRAM_RANGE_QUANTILE = 50, 20, 0.98


def build_round_trips_section(run: Results) -> Iterator[SectionItem]:
    """Yield the round-trip statistics, return histograms and best and worst round trips of `run`."""
    round_trips = label_account_rows(run, run.round_trips)
    if round_trips.empty:
        return
    accounts = round_trips.groupby("label", sort=False)
    yield TableBlock(
        "Round trips",
        "A round trip is one position from its opening to its close, after trading costs. One that is still "
        "open counts at its last close.",
        pd.DataFrame([_summarize_round_trips(rows) for _, rows in accounts]),
        [
            ACCOUNT_COLUMN,
            TableColumn("trips", "Round trips", ",d"),
            TableColumn("open", "Still open", ",d"),
            TableColumn("won", "Profitable", ".1%"),
            TableColumn("win", "Mean win", "+,.2%"),
            TableColumn("loss", "Mean loss", "+,.2%"),
            TableColumn("bars", "Median bars held", ",.0f"),
            TableColumn("profit", "Profit", "+,.0f"),
        ],
    )
    views = {
        str(name): _build_return_histogram(account_trips.dropna())
        for name, account_trips in accounts["return"]
        if account_trips.abs().max() > 0
    }
    note = (
        "The bars count the round trips by their return. The first and the last bar also count every "
        "return beyond them."
    )
    yield ChartBlock("Returns of round trips", note, views, menu="Account", is_collapsed=True)
    sorted_tables = [rows.sort_values("profit", ascending=False, kind="stable") for _, rows in accounts]
    extreme_trips = pd.concat(
        account_trips.drop(account_trips.index[EXTREME_TRIP_COUNT:-EXTREME_TRIP_COUNT])
        for account_trips in sorted_tables
    )
    yield TableBlock(
        "The best and the worst round trips",
        f"The table shows up to {EXTREME_TRIP_COUNT} of each, and round_trips.csv lists them all.",
        extreme_trips.assign(view=extreme_trips["label"], role=""),
        [
            STOCK_COLUMN,
            TableColumn("opened", "Opened", "date"),
            TableColumn("closed", "Closed", "date"),
            TableColumn("bars", "Bars held", ",d"),
            TableColumn("profit", "Profit", "+,.0f"),
            TableColumn("return", "Return", "+,.2%"),
        ],
        menu="Account",
        is_collapsed=True,
    )


def _summarize_round_trips(round_trips: pd.DataFrame) -> dict:
    """Return one account's counts, win rate, mean win and loss, median duration and total profit."""
    returns = round_trips["return"]
    return {
        **round_trips.iloc[0][["label", "role"]].to_dict(),
        "trips": len(round_trips),
        "open": int(round_trips["closed"].isna().sum()),
        "won": (round_trips["profit"] > 0).mean(),
        "win": returns[returns > 0].mean(),
        "loss": returns[returns < 0].mean(),
        "bars": round_trips["bars"].median(),
        "profit": round_trips["profit"].sum(),
    }


def _build_return_histogram(returns: pd.Series) -> Figure:
    """Return a histogram of `returns` centred on zero, with outliers clipped into the outer bins."""
    half_range = returns.abs().quantile(HISTOGRAM_RANGE_QUANTILE) or returns.abs().max()
    edges = np.arange(-BINS_PER_SIDE, BINS_PER_SIDE + 1) * half_range / BINS_PER_SIDE
    counts, bin_centres = (
        np.histogram(returns.clip(edges[0], edges[-1]), edges)[0],
        (edges[1:] + edges[:-1]) / 2,
    )
    sides = [("losses", bin_centres < 0, PALETTE[1]), ("wins", bin_centres > 0, PALETTE[0])]
    traces = [
        build_bar_trace(name, bin_centres[bin_mask], counts[bin_mask], bar_colour)
        for name, bin_mask, bar_colour in sides
    ]
    return build_figure(
        traces, build_axis("Return", ".1~%"), build_axis("Round trips"), barmode="overlay", bargap=0.08
    )
