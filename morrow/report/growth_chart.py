"""The static chart of growth curves, for the pages that have no scripts."""

import base64
import io
from collections.abc import Container, Sequence

import pandas as pd
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure


def render_growth_chart(
    growth: pd.DataFrame, colours: Sequence[str], size: tuple[float, float], dashed: Container[str] = ()
) -> str:
    """Return a base64-encoded SVG of `size` inches, with the columns of `growth` by date in `colours`.

    The columns named in `dashed` have dashed lines. The legend is left to the HTML, where it can wrap.
    """
    figure, buffer = Figure(figsize=size, layout="constrained"), io.BytesIO()
    axes = figure.subplots()
    for (name, curve), colour in zip(growth.items(), colours, strict=False):
        axes.plot(curve, "--" if name in dashed else "-", color=colour, linewidth=1.2)
    axes.set_ylabel("Value of one unit")
    axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return base64.b64encode(buffer.getvalue()).decode()
