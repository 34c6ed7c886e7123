"""The Allocator section: the hyperparameters that MSOA chose through time, and what they added."""

from collections.abc import Iterator

import pandas as pd

from morrow.report.blocks import ACCOUNT_COLUMN, ChartBlock, Figure, SectionItem, TableBlock, TableColumn
from morrow.report.figures import (
    GREY,
    build_axis,
    build_line_trace,
    build_time_series_figure,
    build_two_panel_figure,
    get_palette_colour,
)
from morrow.report.labels import get_predictor_colour, label_account_rows
from morrow.results.tables import Results

HYPERPARAMETER_LABELS = {
    "holding_bars": "holding bars",
    "cost_weight": "cost weight",
    "risk_aversion": "risk aversion",
}


def build_allocator_section(run: Results) -> Iterator[SectionItem]:
    """Yield the gain of each tuned account of `run` over fixed settings, and its hyperparameters."""
    if "untuned_equity" not in run.decisions:
        return
    decisions = run.decisions.dropna(subset=[*HYPERPARAMETER_LABELS, "untuned_equity"])
    decisions = decisions.merge(run.equity, on=["predictor", "strategy", "date"])
    accounts = dict(list(label_account_rows(run, decisions).set_index("date").groupby("label", sort=False)))
    change_counts = {
        label: int(rows[list(HYPERPARAMETER_LABELS)].diff().abs().sum(axis=1).gt(0).sum())
        for label, rows in accounts.items()
    }
    performance = label_account_rows(run, run.performance)
    yield TableBlock(
        "Tuned against fixed settings",
        "Every quarter, MSOA replays the allocator on the forecasts so far, and changes its settings if "
        "others did better beyond noise. The fixed account keeps the first settings throughout. A "
        "t-statistic between −2 and 2 means that the difference between their ratios is within luck.",
        performance.assign(changes=performance["label"].map(change_counts)).dropna(subset="changes"),
        [
            ACCOUNT_COLUMN,
            TableColumn("changes", "Changes", ".0f"),
            TableColumn("excess_return", "Active return, tuned", "+,.1%"),
            TableColumn("untuned_excess_return", "Active return, fixed", "+,.1%"),
            TableColumn("information_ratio", "Information ratio, tuned", ".2f"),
            TableColumn("untuned_information_ratio", "Information ratio, fixed", ".2f"),
            TableColumn("tuning_t", "t of the difference", ".1f"),
        ],
    )
    seed_note = " The chart shows the first seed." if run.summary.get("repeats") else ""
    yield ChartBlock(
        "What tuning added",
        f"The lower panel shows how far the tuned account is ahead of the fixed one.{seed_note}",
        {str(label): _build_gain_figure(run, rows) for label, rows in accounts.items()},
        menu="Account",
    )
    yield ChartBlock(
        "The allocator's settings",
        "More holding bars give longer horizons more weight. A higher cost weight trades less, and a higher "
        f"risk aversion makes smaller bets. A setting that you gave stays fixed.{seed_note}",
        {str(label): _build_settings_figure(rows) for label, rows in accounts.items()},
        menu="Account",
    )


def _build_gain_figure(run: Results, rows: pd.DataFrame) -> Figure:
    """Return a figure of one account's tuned and untuned equity, above their relative difference."""
    colour = get_predictor_colour(run, rows["predictor"].iloc[0])
    traces = [
        build_line_trace("tuned", rows["equity"], colour, 2),
        build_line_trace("fixed settings", rows["untuned_equity"], GREY),
        build_line_trace(
            "lead", rows["equity"] / rows["untuned_equity"] - 1, colour, yaxis="y2", showlegend=False
        ),
    ]
    lead_axis = build_axis("Lead", "+.1%", hoverformat="+.2%")
    return build_two_panel_figure(traces, build_axis("Account value", ",.0f"), lead_axis, 380)


def _build_settings_figure(rows: pd.DataFrame) -> Figure:
    """Return a figure of one account's hyperparameters, as steps on a logarithmic axis."""
    traces = [
        build_line_trace(label, rows[name], get_palette_colour(index), 2)
        for index, (name, label) in enumerate(HYPERPARAMETER_LABELS.items())
    ]
    for trace in traces:
        trace["line"]["shape"] = "hv"
    return build_time_series_figure(traces, build_axis("Value", "~g", type="log", dtick="D2"))
