"""Renders a comparison as one self-contained HTML page without scripts."""

from collections.abc import Iterator

import pandas as pd
from jinja2 import Environment, PackageLoader
from matplotlib import colormaps
from matplotlib.colors import to_hex

from morrow.comparison.findings import ComparisonFindings
from morrow.report.coincidence import are_coincident
from morrow.report.growth_chart import render_growth_chart

_COLOURS = [to_hex(colormaps["tab10"](index)) for index in range(10)]


def render_comparison_page(findings: ComparisonFindings) -> str:
    """Return the HTML page for `findings`, with an embedded chart of the accounts that it names."""
    growth = findings.growth
    environment = Environment(
        loader=PackageLoader("morrow.comparison", "."), autoescape=True, trim_blocks=True
    )
    return environment.get_template("comparison.html").render(
        findings=findings,
        chart=render_growth_chart(growth, _COLOURS, (9, 3.6)) if growth.size else None,
        legend=list(zip(_label_curves(growth), _COLOURS, strict=False)),
    )


def _label_curves(growth: pd.DataFrame) -> Iterator[str]:
    """Yield the label of each curve in `growth`, with a remark if a later curve hides it."""
    for index, (label, curve) in enumerate(growth.items()):
        later_curves = reversed(list(growth.items())[index + 1 :])
        hiding = [name for name, other in later_curves if are_coincident(curve, other)]
        yield f"{label}, which coincides with {hiding[0]}" if hiding else str(label)
