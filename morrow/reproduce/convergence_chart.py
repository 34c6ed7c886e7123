"""Draws a study's convergence curves."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

_MAX_COLUMN_COUNT = 4
_LOG_SCALE_RATIO = 20


def save_convergence_chart(convergence: pd.DataFrame, path: Path) -> None:
    """Write to `path` a panel for each problem in `convergence`: each method's median and range."""
    problems = convergence.groupby("problem", sort=False)
    methods = convergence["method"].unique().tolist()
    column_count = min(len(problems), _MAX_COLUMN_COUNT)
    row_count = -(-len(problems) // column_count)
    figure, lines = Figure(figsize=(2 + 4 * column_count, 0.5 + 3 * row_count), layout="constrained"), {}
    for number, (problem, rows) in enumerate(problems, 1):
        axes = figure.add_subplot(row_count, column_count, number)
        for method, curve in rows.groupby("method", sort=False):
            evaluations, colour = curve["evaluations"], f"C{methods.index(method)}"
            (lines[method],) = axes.step(evaluations, curve["median"], where="post", color=colour)
            axes.fill_between(
                evaluations, curve["min"], curve["max"], step="post", color=colour, alpha=0.2, linewidth=0
            )
        axes.set(title=problem, xlabel="Evaluations", ylabel="Lowest error so far")
        if rows["max"].max() > _LOG_SCALE_RATIO * rows["min"].min() > 0:
            axes.set_yscale("log")
    figure.legend(lines.values(), map(str, lines), loc="outside right upper")
    figure.savefig(path, metadata={"Date": None})
