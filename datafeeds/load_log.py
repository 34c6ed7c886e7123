"""The record of how each source table was parsed and what was changed during loading."""

from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd

from datafeeds.market import DataNote
from datafeeds.tables.source_table import SourceTable


class ParseSummary(NamedTuple):
    """How one source table was parsed: its size, its format, and its used and ignored columns."""

    name: str
    row_count: int
    format_description: str
    columns: tuple[tuple[str, str], ...]
    """The (header, role) of each used column."""
    ignored: tuple[str, ...]


@dataclass
class LoadLog:
    """The parse summaries and data notes accumulated while a market is loaded."""

    parse_summaries: list[ParseSummary] = field(default_factory=list)
    notes: list[DataNote] = field(default_factory=list)
    symbols: list[str] = field(default_factory=list)
    """The symbols of the price tables, in the order in which they were read."""
    utc_offsets: list[pd.Series] = field(default_factory=list)
    """The `utc_offsets` of every table."""

    def add_table(self, table: SourceTable) -> None:
        """Record the parse summary and the notes of `table`."""
        used = tuple((table.headers[column], role) for column, role in sorted(table.used_columns.items()))
        ignored = tuple(
            name for column, name in enumerate(table.headers) if name and column not in table.used_columns
        )
        format_description = ", ".join(dict.fromkeys(table.format_details))
        self.parse_summaries.append(ParseSummary(table.name, len(table), format_description, used, ignored))
        self.notes += table.notes
        self.utc_offsets += table.utc_offsets

    def add_note(self, rule: str, detail: str) -> None:
        """Record a note on all symbols, with the category `rule` and the message `detail`."""
        self.notes.append(DataNote("", rule, detail))
