"""Detects curves that would hide each other in a chart."""

import html
from typing import Any

import numpy as np

from morrow.formatting import format_list
from morrow.report.blocks import Figure

RANGE_TOLERANCE = 2e-3
"""Curves coincide if they differ by under this fraction of their range, which is less than a pixel."""
DASH_STYLES = ("dash", "dot", "dashdot")


def are_coincident(first: Any, second: Any) -> bool:
    """Return whether the numeric sequences `first` and `second` have values and look equal when plotted."""
    first, second = np.asarray(first, float), np.asarray(second, float)
    finite_values = first[np.isfinite(first)]
    if first.shape != second.shape or not finite_values.size:
        return False
    return np.allclose(first, second, 1e-9, RANGE_TOLERANCE * np.ptp(finite_values), equal_nan=True)


def mark_coincident_traces(traces: list[Figure]) -> tuple[list[Figure], str]:
    """Return `traces` with each line that covers another one dashed, and a caption that names them."""
    groups: list[list[int]] = []
    for index in sorted(range(len(traces)), key=lambda index: traces[index].get("zorder", 0)):
        if "mode" in traces[index] and "stackgroup" not in traces[index]:
            group = next((group for group in groups if _covers_trace(traces[index], traces[group[0]])), [])
            if not group:
                groups.append(group)
            group.append(index)
    marked_traces, sentences = list(traces), []
    for group in (group for group in groups if len(group) > 1):
        for dash_index, index in enumerate(group[1:]):
            line = traces[index].get("line", {}) | {"dash": DASH_STYLES[dash_index % len(DASH_STYLES)]}
            marked_traces[index] = traces[index] | {"line": line}
        legend_traces = [traces[index] for index in sorted(group) if traces[index].get("showlegend", True)]
        if len(legend_traces) > 1:
            noun = "lines" if "lines" in legend_traces[0]["mode"] else "points"
            names = [f"“{html.unescape(trace['name'])}”" for trace in legend_traces]
            sentences.append(f"The {noun} of {format_list(names)} coincide.")
    return marked_traces, " ".join(sentences)


def _covers_trace(upper: Figure, lower: Figure) -> bool:
    """Return whether the scatter trace `upper` is drawn over the whole of `lower`."""
    return (
        all(upper.get(key) == lower.get(key) for key in ("mode", "yaxis"))
        and are_coincident(upper["y"], lower["y"])
        and np.array_equal(upper["x"], lower["x"])
    )
