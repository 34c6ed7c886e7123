"""Builders of Plotly traces, axes and figures in JSON form."""

import html
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from morrow.report.blocks import Figure
from morrow.report.coincidence import mark_coincident_traces

PALETTE = ("#1f5fa8", "#e07b1a", "#2a9467", "#c63d4f", "#7d57b3", "#1aa3b8", "#8c5a3c", "#d467b0", "#9a9a1f")
GREY, LIGHT_GREY, DARK_GREY = "#8b95a3", "#c3cad4", "#1c2430"
MAX_TICK_COUNT = 8
DATE_AXIS = {"type": "date", "title": {"text": "Date"}}
CATEGORY_AXIS = {"type": "category", "showgrid": False, "ticks": ""}
VERTICAL_CATEGORY_AXIS = CATEGORY_AXIS | {"autorange": "reversed", "dtick": 1}


def escape_label(text: str) -> str:
    """Return `text` HTML-escaped, because Plotly interprets tags and links in labels."""
    return html.escape(str(text), quote=False)


def escape_labels(texts: Iterable[str]) -> list[str]:
    """Return `texts`, each escaped by `escape_label`."""
    return [escape_label(text) for text in texts]


def get_palette_colour(index: int) -> str:
    """Return the colour at `index` in `PALETTE`, wrapping around at its end."""
    return PALETTE[index % len(PALETTE)]


def build_line_trace(
    name: str, series: pd.Series, colour: str, width: float = 1.5, **properties: Any
) -> Figure:
    """Return a line trace of `series` against its index, labelled `name`, in `colour`.

    `width` is in pixels, and `properties` are further Plotly trace properties. The series is not
    downsampled, so the hover label shows each date's own value.
    """
    legend = {"name": escape_label(name), "legendgroup": escape_label(name)}
    style = {"mode": "lines", "line": {"color": colour, "width": width}}
    return {**legend, **style, "x": series.index, "y": series, **properties}


def build_band_trace(name: str, lower: pd.Series, upper: pd.Series, colour: str) -> Figure:
    """Return a stepped band in `colour` from `lower` to `upper`, in the legend group of the line `name`."""
    x = np.repeat(lower.index, 2)[1:]
    low, high = (np.repeat(edge.to_numpy(), 2)[:-1] for edge in (lower, upper))
    outline = pd.Series(np.append(low, high[::-1]), np.append(x, x[::-1]))
    style = {"fill": "toself", "fillcolor": colour, "opacity": 0.2, "hoverinfo": "skip", "showlegend": False}
    return (
        build_line_trace(name, outline, colour, 0)
        | style
        | {"name": escape_label(f"{name}, range over seeds")}
    )


def build_marker_trace(name: str, x: Any, y: Any, colour: str, size: float = 9, **properties: Any) -> Figure:
    """Return a scatter trace of `y` against `x`, labelled `name`, in `colour`.

    `size` is the marker diameter in pixels, and `properties` are further Plotly trace properties.
    """
    marker = {"color": colour, "size": size}
    return {"mode": "markers", "name": escape_label(name), "x": x, "y": y, "marker": marker, **properties}


def build_bar_trace(name: str, x: Any, y: Any, colour: str, **properties: Any) -> Figure:
    """Return a bar trace of `y` against `x`, labelled `name`, in `colour`, with extra `properties`."""
    return {
        "type": "bar",
        "name": escape_label(name),
        "x": x,
        "y": y,
        "marker": {"color": colour},
        **properties,
    }


def build_axis(title: str = "", tick_format: str = "", **properties: Any) -> Figure:
    """Return an axis with `title`, the d3 format `tick_format` and further Plotly `properties`."""
    return {"title": {"text": escape_label(title)}, "tickformat": tick_format, **properties}


def build_reference_line(x: float | None = None, y: float | None = None) -> Figure:
    """Return a dotted line across the plot: vertical at `x` if it is given, else horizontal at `y`."""
    parallel_axis, perpendicular_axis, coordinate = ("x", "y", y) if x is None else ("y", "x", x)
    endpoints = {
        f"{parallel_axis}ref": "paper",
        f"{parallel_axis}0": 0,
        f"{parallel_axis}1": 1,
        f"{perpendicular_axis}0": coordinate,
        f"{perpendicular_axis}1": coordinate,
    }
    return {"type": "line", "line": {"color": GREY, "width": 1, "dash": "dot"}, **endpoints}


def build_figure(
    traces: Iterable[Figure], xaxis: Figure, yaxis: Figure, height: int = 280, **layout: Any
) -> Figure:
    """Return a figure of `traces` on `xaxis` and `yaxis`, `height` pixels tall, with extra `layout`.

    Curves that would hide each other are dashed, and named in the layout's `meta.caption`.
    """
    data, caption = mark_coincident_traces(list(traces))
    if caption:
        layout["meta"] = layout.get("meta", {}) | {"caption": caption}
    return {"data": data, "layout": {"xaxis": xaxis, "yaxis": yaxis, "height": height, **layout}}


def build_time_series_figure(
    traces: Iterable[Figure], yaxis: Figure, height: int = 280, **layout: Any
) -> Figure:
    """Return a figure of `traces` on a date axis and `yaxis`, `height` pixels tall.

    `layout` holds further Plotly layout properties.
    """
    return build_figure(traces, DATE_AXIS, yaxis, height, hovermode="x unified", **layout)


def build_two_panel_figure(
    traces: Iterable[Figure], upper_axis: Figure, lower_axis: Figure, height: int, **layout: Any
) -> Figure:
    """Return a figure of `traces` in two panels that share a date axis, `height` pixels tall.

    Traces with `yaxis="y2"` use `lower_axis`, and the others `upper_axis`. `layout` holds further
    Plotly layout properties.
    """
    figure = build_time_series_figure(
        traces, upper_axis | {"domain": [0.36, 1]}, height, hoversubplots="axis", **layout
    )
    figure["layout"] |= {
        "xaxis": DATE_AXIS | {"anchor": "y2"},
        "yaxis2": lower_axis | {"domain": [0, 0.3]},
    }
    return figure


def build_grouped_dot_figure(
    values: pd.DataFrame, colours: list[str], x_title: str, yaxis: Figure, **layout: Any
) -> Figure:
    """Return a dot plot of `values`, with a group for each column and a series for each row.

    Offsets within a group are computed here, because Plotly's own grouping forces the axis to
    include zero.

    Args:
        values: Shape (series, groups). Its index and columns supply the labels.
        colours: One colour for each row.
        x_title: The title of the horizontal axis.
        yaxis: The vertical axis.
        layout: Further Plotly layout properties.
    """
    group_centres, group_labels = np.arange(values.shape[1]), escape_labels(values.columns)
    offsets = (np.arange(len(values)) - (len(values) - 1) / 2) * min(0.1, 0.6 / len(values))
    traces = [
        build_marker_trace(
            str(name), group_centres + offset, row, colour, text=group_labels, hoverinfo="text+y+name"
        )
        for offset, colour, (name, row) in zip(offsets, colours, values.iterrows(), strict=True)
    ]
    tick_step = -(-len(group_labels) // MAX_TICK_COUNT)
    ticks = {"tickvals": group_centres[::tick_step].tolist(), "ticktext": group_labels[::tick_step]}
    return build_figure(
        traces,
        build_axis(x_title, showgrid=False, range=[-0.5, len(group_labels) - 0.5]) | ticks,
        yaxis,
        **layout,
    )
