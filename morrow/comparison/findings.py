"""The findings of a comparison: its verdict, its display tables and their terminal rendering."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from morrow.comparison.trading_table import MIN_SHARPE_DIFFERENCE
from morrow.formatting import format_number, format_p_value
from morrow.report.terminal_text import sanitize_text

_LINE_WIDTH, _MAX_CELL_WIDTH = 110, 56
_Columns = dict[str, tuple[str, str | Callable[[Any], str]]]
"""The header and the format specification or formatting function of each column."""
_TRADING_COLUMNS: _Columns = {
    "total_return": ("Return", "+.1%"),
    "max_drawdown": ("Drawdown", ".1%"),
    "sharpe": ("Sharpe", ".2f"),
    "sharpe_difference": ("Lead", "+.2f"),
    "low": ("From", "+.2f"),
    "high": ("To", "+.2f"),
    "p_value": ("p", format_p_value),
    "deflated_sharpe": ("Deflated", ".2f"),
    "has_skill": ("Skill", lambda has_skill: "yes" if has_skill else "no"),
}
_FORECAST_COLUMNS: _Columns = {
    "hit_rate": ("Direction right", ".1%"),
    "ic": ("Next-close IC", "+.3f"),
    "rmse_vs_naive": ("Error over naive", ".4f"),
    "p_error": ("p", format_p_value),
    "p_naive": ("p against naive", format_p_value),
}
_RANK_IC_COLUMNS: _Columns = {
    "horizon": ("Horizon", "d"),
    "rank_ic": ("Rank IC", "+.3f"),
    "p_rank_ic": ("p", format_p_value),
}
_TRADING_CAPTION = (
    "Lead is the Sharpe ratio less that of the counterpart in the first run, with its 95% interval and a "
    "paired p that is corrected for the number of pairs. Deflated is the chance that the active return is "
    "above the best fluke's. Skill is the finding of the account's own run. A baseline is not repeated if it "
    "equals its counterpart."
)
_FORECAST_CAPTION = (
    "The first p tests the error against that of the counterpart in the first run, date by date, on the "
    "stocks that all runs share. Each p is corrected for the number of rows. Equal figures get none."
)
_RANK_IC_CAPTION = "Rank ICs are over each run's own stocks, and are tested against the same counterparts."


class DisplayTable(NamedTuple):
    """A titled table of formatted cells, for the terminal and the HTML page."""

    title: str
    headers: list[str]
    rows: list[list[str]]
    label_column_count: int
    """The number of leading columns that hold text instead of numbers."""
    caption: str


@dataclass(frozen=True, eq=False, repr=False)
class ComparisonFindings:
    """The tables of a comparison of runs.

    Attributes:
        runs: The runs' labels.
        verdict: The sentences that open the comparison.
        settings: The settings that differ between the runs.
        forecasts: Accuracy metrics for each run and predictor.
        trading: Performance metrics for each run, predictor and strategy.
        growth: The growth of one unit in each account that the verdict names, shape (dates, accounts).
        tries: The number of trials that the deflated Sharpe ratios correct for.
    """

    runs: list[str]
    dates: pd.DatetimeIndex
    """The test dates common to all runs."""
    verdict: list[str]
    settings: pd.DataFrame
    forecasts: pd.DataFrame
    trading: pd.DataFrame
    growth: pd.DataFrame
    tries: int

    def build_tables(self) -> list[DisplayTable]:
        """Return the settings, forecasts and trading tables, formatted for display."""
        rows = self.settings.to_numpy().tolist()
        caption = "" if rows else "The runs have the same settings and data."
        tables = [DisplayTable("What differs", ["Setting", *self.runs], rows, 1 + len(self.runs), caption)]
        if len(self.forecasts):
            forecasts = _shorten_counterparts(self.forecasts)
            tables.append(
                _build_display_table(
                    "Forecasts", forecasts, "Predictor", _FORECAST_COLUMNS, _FORECAST_CAPTION
                )
            )
            ranked = pd.wide_to_long(forecasts, ["rank_ic", "p_rank_ic"], "label", "horizon", sep="_")
            if len(ranked := ranked.reset_index().dropna(subset="rank_ic")):
                tables.append(
                    _build_display_table("Rank IC", ranked, "Predictor", _RANK_IC_COLUMNS, _RANK_IC_CAPTION)
                )
        if len(self.trading):
            trading = _shorten_counterparts(self.trading)
            is_repeated = trading["is_baseline"] & (
                trading["sharpe_difference"].abs() < MIN_SHARPE_DIFFERENCE
            )
            tables.append(
                _build_display_table(
                    "Trading after costs",
                    trading[~is_repeated],
                    "Account",
                    _TRADING_COLUMNS,
                    _TRADING_CAPTION,
                )
            )
        return tables


def _shorten_counterparts(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with each `against` reduced to its run and the names that differ from the row's own."""
    rows, names = table.set_index("label"), table.columns.intersection(["predictor", "strategy"])[::-1]

    def shorten_label(row: pd.Series) -> str:
        if pd.isna(row["against"]):
            return ""
        rival = rows.loc[row["against"]]
        differences = " on ".join(rival[name] for name in names if rival[name] != row[name])
        return f"{differences} ({rival['run']})" if differences else rival["run"]

    return table.assign(against=table.apply(shorten_label, axis=1))


def _build_display_table(
    title: str, table: pd.DataFrame, label_header: str, columns: _Columns, caption: str
) -> DisplayTable:
    """Format the `columns` of `table`, after each row's label, under `label_header`, and its counterpart."""
    rows = [
        [
            row["label"],
            row["against"],
            *(_format_cell(row[name], style) for name, (_, style) in columns.items()),
        ]
        for row in table.to_dict("records")
    ]
    return DisplayTable(
        title, [label_header, "Against", *(header for header, _ in columns.values())], rows, 2, caption
    )


def _format_cell(value: Any, style: str | Callable[[Any], str]) -> str:
    if pd.isna(value):
        return ""
    return style(value) if callable(style) else format_number(value, style)


def format_comparison(findings: ComparisonFindings) -> str:
    """Return the verdict and tables of `findings` as text for the terminal."""
    blocks = ["\n".join(textwrap.fill(sentence, _LINE_WIDTH) for sentence in findings.verdict)]
    for table in findings.build_tables():
        blocks.append(
            "\n".join(
                filter(None, [table.title, *_align_table(table), textwrap.fill(table.caption, _LINE_WIDTH)])
            )
        )
    return sanitize_text("\n\n".join(blocks))


def _align_table(table: DisplayTable) -> list[str]:
    """Return the lines of `table`, with text aligned left and numbers aligned right."""
    rows = [list(map(_truncate_cell, row)) for row in (table.headers, *table.rows) if table.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligners = [str.ljust if index < table.label_column_count else str.rjust for index in range(len(widths))]
    return [
        "  ".join(
            align(cell, width) for align, cell, width in zip(aligners, row, widths, strict=True)
        ).rstrip()
        for row in rows
    ]


def _truncate_cell(cell: str) -> str:
    """Truncate `cell` from the left, because paths differ at their ends."""
    return cell if len(cell) <= _MAX_CELL_WIDTH else f"...{cell[3 - _MAX_CELL_WIDTH :]}"
