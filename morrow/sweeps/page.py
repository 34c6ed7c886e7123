"""Renders a sweep as one self-contained HTML page without scripts."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import to_hex

from morrow.formatting import format_p_value, format_pair_name, format_probability
from morrow.report.growth_chart import render_growth_chart
from morrow.report.templating import TEMPLATE_ENVIRONMENT
from morrow.results.tables import EQUAL_WEIGHT_KEY, uses_forecasts
from morrow.sweeps.choice import ChoiceRecord
from morrow.sweeps.evaluation import Evaluation
from morrow.sweeps.grid import format_assignments
from morrow.sweeps.heat_map import build_heat_maps
from morrow.sweeps.verdict import name_benchmark

MIN_COLOUR_RANGE = 0.5
"""The smallest range of Sharpe ratios that the colours span, so that noise does not look like a pattern."""
_LINE_COLOURS = ("#1f5fa8", "#d9822b", "#7b8694")


def render_sweep_page(
    evaluations: Sequence[Evaluation], records: Sequence[ChoiceRecord], verdict: Sequence[str]
) -> str:
    """Return the page for the corrected `evaluations`, their choice `records` and the `verdict`."""
    heat_maps = build_heat_maps(evaluations, records[0].last_choice if records else None)
    sharpes = np.array(
        [
            cell.sharpe
            for panels in heat_maps.values()
            for panel in panels
            for row in panel.rows.values()
            for cell in row
        ]
    )
    low, high = np.quantile(sharpes[np.isfinite(sharpes)], [0, 1]) if np.isfinite(sharpes).any() else (0, 0)
    margin = max(0, MIN_COLOUR_RANGE - (high - low)) / 2
    low, high = low - margin, high + margin

    def get_colour(sharpe: float) -> str:
        """Return the background for `sharpe`, from the light part of the colour map, for legible text."""
        return (
            "#fff" if np.isnan(sharpe) else to_hex(colormaps["YlGnBu"](0.55 * (sharpe - low) / (high - low)))
        )

    equal_weight_sharpes = [entry.run.results["sharpe"][EQUAL_WEIGHT_KEY] for entry in evaluations]
    return TEMPLATE_ENVIRONMENT.get_template("sweep.html").render(
        verdict=verdict,
        evaluations=evaluations,
        records=records,
        heat_maps=heat_maps,
        scale=np.linspace(low, high, 5),
        equal_weight_range=(np.fmin.reduce(equal_weight_sharpes), np.fmax.reduce(equal_weight_sharpes)),
        chart=_render_record_chart(records[0]) if records else None,
        line_colours=_LINE_COLOURS,
        switches=[next(group) for _, group in groupby(records[0].choices.items(), lambda item: item[1])]
        if records
        else [],
        get_colour=get_colour,
        name_benchmark=name_benchmark,
        uses_forecasts=uses_forecasts,
        format_assignments=format_assignments,
        format_pair_name=format_pair_name,
        format_p_value=format_p_value,
        format_probability=format_probability,
    )


def _render_record_chart(record: ChoiceRecord) -> str:
    """Return the chart of the choice in `record`, the best in hindsight and the benchmark."""
    curves = {"choice": record.account, "hindsight": record.hindsight_account, "benchmark": record.benchmark}
    growth = pd.DataFrame({name: series.wealth for name, series in curves.items()}, record.dates)
    return render_growth_chart(growth, _LINE_COLOURS, (6, 2.8), dashed=["hindsight"])
