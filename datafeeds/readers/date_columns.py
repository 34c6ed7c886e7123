"""Detection of a table's columns of dates, so that a reader never drops one silently."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datafeeds.common.column_names import normalize_name
from datafeeds.common.errors import DataError
from datafeeds.tables.dates import parse_dates
from datafeeds.tables.numbers import is_missing, match_regex, normalize_text
from datafeeds.tables.source_table import SourceTable

_SAMPLE_SIZE = 200
_NUMBER_PATTERN = r"^[-+]?\d*[.,]?\d*$|^\d{1,3}([, .]\d{3})+$"
_COMPACT_DATE_PATTERN = r"^(19|20)\d{6}(\.0+)?$"
_DATE_HEADER_PATTERN = re.compile(r"(dated?|dt|time|timestamp|period|quarter|month|asof|edat|edon|[日期])$")
_REDUNDANT_HEADERS = {"realtimeend"}
"""In ALFRED's files each vintage ends where the next one starts."""


def is_date_column(table: SourceTable, column: int) -> bool:
    """Return whether a sample of the cells of `column` in `table` are dates.

    Numbers, such as serial dates, count only as YYYYMMDD or under a header that suggests a date.
    """
    cells = table.raw_table.columns[column]
    if pa.types.is_temporal(cells.type):
        return not pa.types.is_duration(cells.type) and cells.null_count < len(cells)
    sample = cells.take(np.unique(np.linspace(0, len(cells) - 1, 50 * _SAMPLE_SIZE).astype(int)))
    text = normalize_text(sample.unique()[:_SAMPLE_SIZE].cast(pa.string()).fill_null(""))
    text = text.filter(pa.array(~is_missing(text)))
    if not len(text):
        return False
    is_numeric = match_regex(text, _NUMBER_PATTERN).mean() > 0.5
    if is_numeric and not match_regex(text, _COMPACT_DATE_PATTERN).all():
        has_date_header = _DATE_HEADER_PATTERN.search(normalize_name(table.headers[column]))
        has_date_role = any(column in table.columns_by_role.get(role, []) for role in ("start", "end"))
        if not (has_date_header or has_date_role) or match_regex(text, r"^\d{4}$").all():
            return False
    try:
        is_date = ~np.isnat(parse_dates(text, "dmy").times)
    except DataError:  # dates whose field order is ambiguous
        return True
    return bool(is_date.all() if is_numeric else is_date.mean() >= 0.5)


def find_unused_date_columns(table: SourceTable) -> list[int]:
    """Return the indices of the columns of `table` that hold dates, and have no role yet."""
    skipped_headers = table.role_overrides.keys() | _REDUNDANT_HEADERS
    return [
        column
        for column in table.get_unused_columns()
        if normalize_name(table.headers[column]) not in skipped_headers and is_date_column(table, column)
    ]


def reject_unused_date_columns(table: SourceTable, meaning_by_role: dict[str, str]) -> None:
    """Raise `DataError` if `table` has a column of dates that is unused and copies no used column.

    The message offers each role in `meaning_by_role`, with its meaning. Nothing is raised if the
    user has named the column of each of those roles.
    """
    if meaning_by_role.keys() <= {table.role_overrides.get(normalize_name(name)) for name in table.headers}:
        return
    for column in find_unused_date_columns(table):
        if any(_have_equal_digits(table, column, used_column) for used_column in table.used_columns):
            continue
        header = table.headers[column]
        choices = "".join(
            f"--columns {role}={header} if it is {meaning}, " for role, meaning in meaning_by_role.items()
        )
        raise table.build_error(
            f"column {header!r} holds dates of unknown meaning. Give {choices}"
            f"or --columns ignore={header} to leave it out."
        )


def _have_equal_digits(table: SourceTable, column: int, other_column: int) -> bool:
    """Return whether two columns of `table` differ only in punctuation, as 2024-01-15 and 20240115 do."""
    digits, other_digits = (
        pc.replace_substring_regex(table.get_strings(index), r"[ T]00:00:00.*|\D", "")
        for index in (column, other_column)
    )
    return bool(digits.equals(other_digits))
