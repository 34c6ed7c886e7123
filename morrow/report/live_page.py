"""Renders a live account's page. Its charts are inline SVG, since a charting library loads too slowly."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from morrow.metrics.prediction_range import FALSE_ALARM_RATE, PredictionRange
from morrow.report.templating import TEMPLATE_ENVIRONMENT

MAX_TICK_INTERVALS = 6


class PageSection(NamedTuple):
    """A heading, the paragraphs under it, and a table of formatted cells, which may be empty."""

    title: str
    paragraphs: Sequence[str]
    table: pd.DataFrame = pd.DataFrame()


class RangeChart(NamedTuple):
    """A chart's geometry, as percentages of the plot area from its top left corner."""

    title: str
    summary: str
    band_points: str
    expected_points: str
    actual_points: str
    ticks: list[tuple[float, str]]
    """The vertical position and the label of each grid line."""


def render_live_page(
    caption: str,
    status: str,
    alarm: PageSection,
    ranges: Mapping[str, PredictionRange],
    equity: pd.DataFrame,
    sections: Sequence[PageSection],
) -> str:
    """Return the HTML page of a live account, which needs neither scripts nor a network.

    Args:
        caption: Names the account and its last close.
        status: The alarm's status, which colours the headline.
        alarm: The headline and the paragraphs under it.
        ranges: The "total" and "active" ranges to draw.
        equity: The account's `date` and `equity` at each close.
        sections: The tables that follow the charts.
    """
    initial_equity = equity["equity"].iloc[0]
    axes = {
        "total": ("Equity", lambda values: initial_equity * np.exp(values), "{:,.0f}"),
        "active": ("Return net of the market", np.expm1, "{:+z.1%}"),
    }
    return TEMPLATE_ENVIRONMENT.get_template("live.html").render(
        caption=caption,
        status=status,
        alarm=alarm,
        charts=[
            _build_chart(prediction, *axes[name]) for name, prediction in ranges.items() if len(equity) > 1
        ],
        dates=equity["date"].iloc[[0, -1]].tolist(),
        false_alarm_rate=FALSE_ALARM_RATE,
        sections=sections,
    )


def _build_chart(
    prediction: PredictionRange, title: str, convert: Callable[[np.ndarray], np.ndarray], pattern: str
) -> RangeChart:
    """Return the chart `title` of `prediction`, in the units that `convert` gives and `pattern` formats."""
    expected, half_width = prediction.expected, prediction.half_width
    curves = convert(np.array([expected - half_width, expected + half_width, expected, prediction.actual]))
    min_step = np.ptp(curves) / MAX_TICK_INTERVALS
    steps = 10 ** np.floor(np.log10(min_step)) * np.array([1, 2, 5, 10])
    step = steps[steps >= min_step][0]
    tick_values = step * np.arange(np.floor(curves.min() / step), np.ceil(curves.max() / step) + 1)
    low, high, mean, actual = (
        [f"{x:.2f},{y:.2f}" for x, y in zip(np.linspace(0, 100, len(curve)), curve, strict=True)]
        for curve in 100 * (tick_values[-1] - curves) / np.ptp(tick_values)
    )
    summary = "Now {3}, against an expected {2} and a range of {0} to {1}."
    return RangeChart(
        title,
        summary.format(*map(pattern.format, curves[:, -1])),
        " ".join(low + high[::-1]),
        " ".join(mean),
        " ".join(actual),
        list(
            zip(np.linspace(100, 0, len(tick_values)).round(2), map(pattern.format, tick_values), strict=True)
        ),
    )
