"""The report's charts as Plotly figures, and tables as LaTeX, for scripts and notebooks."""

import re
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from datafeeds.common.errors import SettingsError
from morrow.report.blocks import ChartBlock, Figure, TableBlock, TableColumn
from morrow.report.figures import escape_label
from morrow.report.packing import Float64Values
from morrow.report.page import build_sections
from morrow.report.sections.overview import build_overview
from morrow.results.tables import REQUIRED_COLUMNS, Results
from morrow.settings import format_suggestion

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # At the start of a row, these would be arguments of the previous row's line break.
    | {character: f"{{{character}}}" for character in "[*"}
    | {character: f"${character}$" for character in "<>|"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"–": "--", "−": "$-$", "×": r"$\times$", "±": r"$\pm$", "≤": r"$\le$", "≥": r"$\ge$", "²": "$^2$"}
)


class ReportFigures(Mapping[str, go.Figure]):
    """The report's charts by title, followed by ": " and the menu entry if a chart has a menu.

    Each lookup builds a new figure, since Plotly's validation is too slow to run on all of them.
    """

    def __init__(self, run: Results) -> None:
        """Collect the charts of `run`."""
        run = copy(run)
        self._figures = {
            _format_view_name(block.title, view): figure
            for block in (build_overview(run).chart, *_list_blocks(run))
            if isinstance(block, ChartBlock)
            for view, figure in block.views.items()
        }

    def __getitem__(self, name: str) -> go.Figure:
        figure = go.Figure(_unwrap_arrays(self._figures[name]))
        height = self._figures[name]["layout"]["height"] + 160
        return figure.update_layout(template="plotly_white", title_text=escape_label(name), height=height)

    def __iter__(self) -> Iterator[str]:
        return iter(self._figures)

    def __len__(self) -> int:
        return len(self._figures)

    def __repr__(self) -> str:
        return "\n".join(map(repr, self))


def render_latex_table(
    run: Results, table: str | pd.DataFrame, columns: Sequence[str] | None, caption: str, label: str
) -> str:
    """Return `table` of `run` as LaTeX. `Run.to_latex` describes it, `columns`, `caption` and `label`."""
    frame, table_columns = _resolve_table(run, table)
    if columns is not None:
        columns_by_heading = {column.heading: column for column in table_columns}
        table_columns = [_get_named_item(columns_by_heading, heading, "column") for heading in columns]
    if re.search(r"[\\{}%#~^$&]", label):
        raise SettingsError(f"label cannot be {label!r}: write letters, digits and punctuation, as in tab:a.")
    cells = [
        [column.format_cell(value)[1] for value in frame[column.name].tolist()] for column in table_columns
    ]
    alignment = "".join("r" if column.kind == "number" else "l" for column in table_columns)
    lines = [
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        _format_row([column.heading for column in table_columns]),
        r"\midrule",
        *map(_format_row, zip(*cells, strict=True)),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    if caption or label:
        heading = rf"\caption{{{_escape_latex(caption)}}}" + (rf"\label{{{label}}}" if label else "")
        lines = [r"\begin{table}", r"\centering", heading, *lines, r"\end{table}"]
    return "\n".join(lines) + "\n"


def _resolve_table(run: Results, table: str | pd.DataFrame) -> tuple[pd.DataFrame, list[TableColumn]]:
    """Return the rows and the columns of `table`: a frame, a table of `run`, or one of its report."""
    if isinstance(table, str) and table not in REQUIRED_COLUMNS:
        tables: dict[str, Any] = dict.fromkeys(REQUIRED_COLUMNS)  # Only for the message on an unknown name.
        for block in _list_blocks(run):
            if isinstance(block, TableBlock):
                views = (
                    block.frame.groupby("view", sort=False) if "view" in block.frame else [("", block.frame)]
                )
                tables |= {
                    _format_view_name(block.title, view): (rows, block.visible_columns)
                    for view, rows in views
                }
        return _get_named_item(tables, table, "table")
    frame = getattr(run, table) if isinstance(table, str) else pd.DataFrame(table)
    has_labels = any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index)
    frame = frame.reset_index(drop=not has_labels, allow_duplicates=True)
    headings = [" ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name) for name in frame]
    frame = frame.set_axis(list(map(str, range(len(headings)))), axis=1)
    return frame, [_infer_column(frame[name], heading) for name, heading in zip(frame, headings, strict=True)]


def _infer_column(values: pd.Series, heading: str) -> TableColumn:
    """Return the column for `values`. Floats get the decimals that show four digits of the typical value."""
    name = str(values.name)
    if pd.api.types.is_datetime64_any_dtype(values):
        return TableColumn(name, heading, "date")
    if pd.api.types.is_integer_dtype(values):
        return TableColumn(name, heading, "d")
    if not pd.api.types.is_float_dtype(values):
        return TableColumn(name, heading)
    magnitudes = values.abs()[lambda magnitude: magnitude.between(1e-12, np.inf, inclusive="neither")]
    exponent = int(np.floor(np.log10(magnitudes.median()))) if len(magnitudes) else 3
    return TableColumn(name, heading, f".{max(0, 3 - exponent)}f" if exponent > -5 else ".2e")


def _get_named_item[Item](items: Mapping[str, Item], name: str, kind: str) -> Item:
    """Return the entry `name` of `items`, or raise `SettingsError` with the valid names of that `kind`."""
    if name not in items:
        listing = ", ".join(map(repr, items))
        raise SettingsError(
            f"There is no {kind} {name!r}.{format_suggestion(name, items)} There are: {listing}."
        )
    return items[name]


def _list_blocks(run: Results) -> list[Any]:
    """Return the items of all sections of the report of `run`."""
    return [item for items in build_sections(copy(run)).values() for item in items]


def _format_view_name(title: str, view: Any) -> str:
    return f"{title}: {view}" if view else title


def _format_row(cells: Sequence[str]) -> str:
    return " & ".join(map(_escape_latex, cells)) + r" \\"


def _escape_latex(text: str) -> str:
    """Return `text` on one line, with every character that LaTeX interprets escaped."""
    return " ".join(text.split()).translate(_LATEX_ESCAPES)


def _unwrap_arrays(value: Figure | Any) -> Any:
    """Return a copy of `value` in which each nested `Float64Values` is replaced by its array."""
    if isinstance(value, Float64Values):
        return value.values
    if isinstance(value, dict):
        return {key: _unwrap_arrays(item) for key, item in value.items()}
    return [_unwrap_arrays(item) for item in value] if isinstance(value, list) else value
