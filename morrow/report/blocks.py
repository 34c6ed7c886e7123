"""The elements of a report section: tables, charts and the stock and date lookups."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, NamedTuple

import pandas as pd

from datafeeds.common.calendars import format_timestamp
from morrow.formatting import format_number

Figure = dict[str, Any]
"""A Plotly figure, trace or axis in JSON form. Plain dictionaries skip Plotly's slow validation."""
TEXT_COLUMN_KINDS = ("text", "prose", "link", "stock", "date")
MISSING_NUMBER_TEXT = "–"


class TableColumn(NamedTuple):
    """A column of a `TableBlock`.

    Attributes:
        name: The column's name in the DataFrame.
        heading: The displayed heading.
        style: A format specification for numbers, a function that formats a number, or one of
            `TEXT_COLUMN_KINDS`.
    """

    name: str
    heading: str
    style: str | Callable[[Any], str] = "text"

    @property
    def kind(self) -> str:
        """The cell type that tables.js renders: "number" or one of `TEXT_COLUMN_KINDS`."""
        return str(self.style) if self.style in TEXT_COLUMN_KINDS else "number"

    def format_cell(self, value: Any) -> tuple[Any, str]:
        """Return the cell for `value`: the value that is sorted and exported, and the displayed text."""
        if pd.isna(value):
            return None, MISSING_NUMBER_TEXT if self.kind == "number" else ""
        if self.kind != "number":
            text = format_timestamp(value) if self.kind == "date" else str(value)
            return text, text
        text = self.style(value) if callable(self.style) else format_number(value, self.style)
        return (text if isinstance(value, str) or math.isinf(value) else value), text


@dataclass(frozen=True)
class ReportBlock:
    """A titled element of a section, which the page's JavaScript renders.

    Attributes:
        kind: The key of the block's initializer in page.js.
        title: The heading.
        note: The explanation under the heading, or "".
        menu: The label of the drop-down menu that selects a view, or "" for no menu.
        is_collapsed: Whether the block is hidden until its heading is clicked.
        is_half_width: Whether the block shares a row with its neighbour.
    """

    kind: ClassVar[str]
    title: str
    note: str
    _: KW_ONLY
    menu: str = ""
    is_collapsed: bool = False
    is_half_width: bool = False

    def build_payload(self) -> dict[str, Any]:
        """Return the data from which the page's JavaScript renders this block."""
        raise NotImplementedError


@dataclass(frozen=True)
class TableBlock(ReportBlock):
    """A sortable table that shows `columns` of `frame`. It is false if `frame` is empty.

    The optional `view` column of `frame` assigns each row to a menu entry, and `role` marks a row as
    "featured" or "baseline". A column that is absent from `frame`, or entirely null, is omitted.
    """

    kind = "table"
    frame: pd.DataFrame
    columns: Sequence[TableColumn]

    def __bool__(self) -> bool:
        return not self.frame.empty

    @property
    def visible_columns(self) -> list[TableColumn]:
        """The `columns` that have a value in `frame`."""
        frame = self.frame
        return [
            column for column in self.columns if column.name in frame and frame[column.name].notna().any()
        ]

    def build_payload(self) -> dict[str, Any]:
        """Return the column headings, the view names and each view's formatted rows."""
        frame, columns, default_values = self.frame, self.visible_columns, [""] * len(self.frame)
        cells = zip(
            *(map(column.format_cell, frame[column.name].tolist()) for column in columns), strict=True
        )
        views: dict[str, list] = {}
        for view, role, row in zip(
            frame.get("view", default_values), frame.get("role", default_values), cells, strict=True
        ):
            views.setdefault(view, []).append({"role": role, "cells": row})
        headings = [{"heading": column.heading, "kind": column.kind} for column in columns]
        return {"columns": headings, "names": list(views), "views": list(views.values())}


@dataclass(frozen=True)
class ChartBlock(ReportBlock):
    """A chart with one Plotly figure for each menu entry in `views`. It is false if there is none."""

    kind = "chart"
    views: Mapping[str, Figure]

    def __bool__(self) -> bool:
        return bool(self.views)

    def build_payload(self) -> dict[str, Any]:
        """Return the view names and their figures."""
        return {"names": list(self.views), "views": list(self.views.values())}


@dataclass(frozen=True)
class StockLookupBlock(ReportBlock):
    """The search box that shows one stock's forecasts, errors and trades."""

    kind = "stock"
    error_table: TableBlock
    """The predictors' error metrics, with one view for each stock."""

    def build_payload(self) -> dict[str, Any]:
        """Return the payload of `error_table`. Prices and trades are in the shared lookup payload."""
        return self.error_table.build_payload()


@dataclass(frozen=True)
class DateLookupBlock(ReportBlock):
    """The date picker that shows an account's holdings and trades on one bar."""

    kind = "date"

    def build_payload(self) -> dict[str, Any]:
        """Return an empty payload, because all of the block's data is in the shared lookup payload."""
        return {}


SectionItem = ReportBlock | str
"""A block, or a paragraph of text."""
PREDICTOR_COLUMN, ACCOUNT_COLUMN = TableColumn("label", "Predictor"), TableColumn("label", "Account")
STOCK_COLUMN = TableColumn("symbol", "Stock", "stock")
