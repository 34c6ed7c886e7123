"""Lays out a tear sheet's plots as shapes and ticks, which `plot.html` writes as SVG.

Rendering them with Matplotlib takes ten times as long, and depends on its process-wide style.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import cbook, dates
from matplotlib.path import Path

from morrow.report.tear_sheet.plots import BENCHMARK_LABEL, STRATEGY_LABEL, PlotSpec

SERIES_COLOURS = {STRATEGY_LABEL: "#348dc1", BENCHMARK_LABEL: "#f2c53d"}
MAX_YEAR_LABELS, HISTOGRAM_BIN_COUNT = 10, 20
X_MARGIN, Y_MARGIN = 0.01, 0.05
X_PIXELS, Y_PIXELS = (46, 447), (144, 5)
"""The coordinates of the axes' limits in the view box of `plot.html`."""
MAX_PIXEL_ERROR = 0.1
_GAP = np.nan, np.nan


class Shape(NamedTuple):
    """A path in data coordinates, with its CSS class and colour. A row of NaN in `points` separates parts."""

    css_class: str
    points: np.ndarray
    colour: str = ""


class PlotAxis(NamedTuple):
    """An axis from `low` to `high`, with the label of each tick by its value."""

    low: float
    high: float
    ticks: dict[float, str]

    def to_pixels(self, values: Any, pixel_range: tuple[int, int]) -> Any:
        """Map `values` linearly from this axis to `pixel_range`."""
        return pixel_range[0] + (values - self.low) / (self.high - self.low) * (
            pixel_range[1] - pixel_range[0]
        )


@dataclass(frozen=True)
class Drawing:
    """The axes of a plot and its shapes, from back to front. On a log scale, y is a base-10 logarithm."""

    x_axis: PlotAxis
    y_axis: PlotAxis
    shapes: list[Shape]

    def format_path(self, shape: Shape) -> str:
        """Return the SVG path data of `shape`, without the vertices that make no visible difference."""
        x, y = shape.points.T
        path = Path(np.column_stack([self.x_axis.to_pixels(x, X_PIXELS), self.y_axis.to_pixels(y, Y_PIXELS)]))
        path.simplify_threshold = MAX_PIXEL_ERROR
        path = path.cleaned(remove_nans=True, simplify=shape.css_class in ("line", "area"))
        commands = np.where(np.asarray(path.codes) == Path.MOVETO, "M", "L").tolist()
        vertices = zip(commands, np.asarray(path.vertices).tolist(), strict=True)
        # The last vertex only carries the code STOP.
        return "".join([f"{command}{x:.1f} {y:.1f}" for command, (x, y) in vertices][:-1])


def draw_plot(plot: PlotSpec) -> Drawing:
    """Return the drawing of `plot`, without a title or legend, which the template supplies."""
    draw = {"bars": _draw_yearly_bars, "histogram": _draw_histograms, "boxes": _draw_box_plots}
    return draw.get(plot.kind, _draw_lines)(plot)


def _draw_lines(plot: PlotSpec) -> Drawing:
    """Draw the series of a line, log or area `plot` against dates, and shade its date ranges."""
    x_axis, shapes = _build_date_axis(plot.series[STRATEGY_LABEL].index[[0, -1]]), []
    for name, series in plot.series.items():
        values = np.log10(series) if plot.kind == "log" else series
        points = np.column_stack([dates.date2num(series.index.to_numpy()), values])
        if plot.kind == "area":
            outline = np.vstack([(x_axis.low, 0), points, (x_axis.high, 0)])
            shapes.append(Shape("area", outline, SERIES_COLOURS[name]))
        shapes.append(Shape("line", points, SERIES_COLOURS[name]))
    if plot.kind == "log":
        return Drawing(x_axis, _build_log_axis(*_find_limits(shapes, 1, Y_MARGIN)), shapes)
    shapes.append(Shape("zero", np.array([(x_axis.low, 0), (x_axis.high, 0)])))
    y_axis = _build_linear_axis(*_find_limits(shapes, 1, Y_MARGIN), plot.is_percent)
    ranges = [(*dates.date2num(ends), y_axis.low, y_axis.high) for ends in plot.shaded_ranges]
    return Drawing(x_axis, y_axis, [Shape("range", _outline_rectangles(ranges)), *shapes])


def _draw_yearly_bars(plot: PlotSpec) -> Drawing:
    """Draw the yearly returns of the benchmark and the strategy as grouped bars."""
    shapes = []
    for offset, (name, series) in zip((-0.4, 0), plot.series.items(), strict=True):
        lefts = pd.PeriodIndex(series.index).year + offset
        bars = [(left, left + 0.4, 0, value) for left, value in zip(lefts, series, strict=True)]
        shapes.append(Shape("bar", _outline_rectangles(bars), SERIES_COLOURS[name]))
    years = pd.PeriodIndex(plot.series[BENCHMARK_LABEL].index).year
    return _add_category_axes(
        shapes, {year: str(year) for year in years[:: -(-len(years) // MAX_YEAR_LABELS)]}
    )


def _draw_histograms(plot: PlotSpec) -> Drawing:
    """Draw overlaid histograms of the series of `plot`, with shared bins."""
    edges, shapes = (
        np.histogram_bin_edges(np.concatenate(list(plot.series.values())), HISTOGRAM_BIN_COUNT),
        [],
    )
    for name, series in plot.series.items():
        heights = np.pad(np.histogram(series, edges)[0].repeat(2), 1)
        shapes.append(Shape("histogram", np.column_stack([edges.repeat(2), heights]), SERIES_COLOURS[name]))
    x_axis = _build_linear_axis(*_find_limits(shapes, 0, X_MARGIN), is_percent=True, max_step_count=7)
    return Drawing(x_axis, _build_linear_axis(0, _find_limits(shapes, 1, Y_MARGIN)[1], min_step=1), shapes)


def _draw_box_plots(plot: PlotSpec) -> Drawing:
    """Draw a box plot for each series of `plot`."""
    shapes = []
    for x, box in enumerate(cbook.boxplot_stats([series.to_numpy() for series in plot.series.values()])):
        low, high, median = box["whislo"], box["whishi"], box["med"]
        whiskers = [(x, x, low, high), *((x - 0.125, x + 0.125, end, end) for end in (low, high))]
        shapes += [
            Shape("stroke", _outline_rectangles(whiskers)),
            Shape("box", _outline_rectangles([(x - 0.25, x + 0.25, box["q1"], box["q3"])])),
            Shape("stroke", _outline_rectangles([(x - 0.25, x + 0.25, median, median)])),
            Shape("dot", _outline_rectangles((x, x, value, value) for value in box["fliers"])),
        ]
    return _add_category_axes(shapes, dict(enumerate(plot.series)), x_margin=0.05)


def _outline_rectangles(rectangles: Iterable[Sequence[float]]) -> np.ndarray:
    """Return the points of `rectangles`, each given as (left, right, bottom, top)."""
    outlines = [[(x0, y0), (x0, y1), (x1, y1), (x1, y0), (x0, y0), _GAP] for x0, x1, y0, y1 in rectangles]
    return np.reshape(outlines, (-1, 2))


def _add_category_axes(shapes: list[Shape], labels: dict, x_margin: float = X_MARGIN) -> Drawing:
    """Return the drawing of `shapes`, with `labels` by x coordinate and a vertical axis in percent."""
    x_axis = PlotAxis(*_find_limits(shapes, 0, x_margin), labels)
    return Drawing(x_axis, _build_linear_axis(*_find_limits(shapes, 1, Y_MARGIN), is_percent=True), shapes)


def _find_limits(shapes: list[Shape], dimension: int, margin: float) -> tuple[float, float]:
    """Return the range of the coordinate `dimension` of `shapes`, widened by the fraction `margin`."""
    values = np.concatenate([shape.points[:, dimension] for shape in shapes])
    values = values[np.isfinite(values)]
    padding = margin * (np.ptp(values) or 1)
    return values.min() - padding, values.max() + padding


def _build_linear_axis(
    low: float, high: float, is_percent: bool = False, max_step_count: int = 5, min_step: float = 0
) -> PlotAxis:
    """Return an axis from `low` to `high`, whose step is 1, 2 or 5 times a power of ten."""
    min_step = max(min_step, (high - low) / max_step_count)
    steps = 10 ** np.floor(np.log10(min_step)) * np.array([1, 2, 5, 10])
    step = steps[np.argmax(steps >= min_step)]
    values = (np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step + 0.0).tolist()
    return PlotAxis(low, high, {x: f"{100 * x:,.6g}%" if is_percent else f"{x:,.6g}" for x in values})


def _build_log_axis(low: float, high: float) -> PlotAxis:
    """Return an axis between the logarithms `low` and `high`, with a tick density that suits its range."""
    exponents = np.arange(np.floor(low), high, np.ceil((high - low) / 7))
    values = np.outer(10**exponents, (1, 2, 5) if high - low < 3 else 1).ravel()
    if high - low < 1:
        values = np.array(list(_build_linear_axis(10**low, 10**high).ticks))
    return PlotAxis(low, high, {np.log10(x): f"{x:,.6g}" for x in values if low <= np.log10(x) <= high})


def _build_date_axis(ends: pd.Index) -> PlotAxis:
    """Return an axis between the two dates `ends`, in Matplotlib's day numbers."""
    (low, high), locator = dates.date2num(ends), dates.AutoDateLocator(UTC, minticks=3, maxticks=7)
    values = [x for x in locator.tick_values(*dates.num2date([low, high], UTC)) if low <= x <= high]
    labels = dates.ConciseDateFormatter(locator, UTC, show_offset=False, usetex=False).format_ticks(values)
    return PlotAxis(low, high, dict(zip(values, labels, strict=True)))
