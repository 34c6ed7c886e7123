"""Uninterpreted table cells, and detection of the header among titles and multi-row headers."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from datafeeds.common.column_names import ROLE_ALIASES, match_alias, normalize_name
from datafeeds.common.errors import DataError
from datafeeds.tables.files import check_shape
from datafeeds.tables.numbers import BATCH_CELL_COUNT

MAX_HEADER_SEARCH_ROWS = 40
DATE_PATTERN = re.compile(
    r"\s*(\d{1,4}(-\d\d?-|/\d\d?/|\.\d\d?\.)\d{1,4}|\d{3,4}年|\d\d?[-. ]+[^\W\d]{3,9}[-., ]+\d\d|"
    r"[^\W\d]{3,9} \d\d?, \d{4})"
)
_NUMBER_PATTERN = re.compile(r"[-+\d.,eE\s]*")
_TUPLE_HEADER_PATTERN = re.compile(r"\('(.*)', '(.*)'\)")
BAR_COLUMN_NAMES = {
    name for role in ("open", "high", "low", "close", "adj_close", "volume") for name in ROLE_ALIASES[role]
}

TextRows = Sequence[Sequence[str]]


class TableHeader(NamedTuple):
    """A table's column `names`, and the number of leading rows up to the end of its header."""

    names: list[str]
    row_count: int


def score_header_rows(rows: TextRows, role_overrides: Mapping[str, str]) -> list[tuple[int, int]]:
    """Score each of `rows` as a header: (distinct recognized column names, span of non-empty cells).

    A row that cannot be a header scores (0, 0). `role_overrides` maps normalized headers to the
    roles given in `--columns`.
    """
    return [
        (0, 0) if any(map(DATE_PATTERN.match, row)) else _score_header_row(row, role_overrides)
        for row in rows
    ]


def find_header(rows: TextRows, role_overrides: Mapping[str, str]) -> TableHeader:
    """Detect the header among the leading `rows`, skipping titles and merging a two-row header.

    `role_overrides` maps normalized headers to the roles given in `--columns`. Rows of a symbol and
    two dates, as in qlib's lists of members, need no header.
    """
    if (filled_rows := [row for row in rows if any(row)]) and all(map(_is_interval_row, filled_rows)):
        return TableHeader(["symbol", "start", "end"], 0)
    scores = score_header_rows(rows, role_overrides)
    if max(scores, default=(0, 0)) == (0, 0):
        raise DataError(
            "no header row was found. Add one above the data, "
            "with commas, semicolons or tabs between the columns."
        )
    tied_indices = [index for index, score in enumerate(scores) if score == max(scores)]
    best_index = max(
        tied_indices, key=lambda index: any(match_alias(cell) in ROLE_ALIASES["date"] for cell in rows[index])
    )
    names = [cell.strip() for cell in rows[best_index]]
    adjacent_indices = [
        index
        for index in (best_index + 1, best_index - 1, best_index - 2)
        if 0 <= index < len(rows) and scores[index] > (0, 0)
    ]
    for other_index in adjacent_indices:
        pairs = zip_longest(names, map(str.strip, rows[other_index]), fillvalue="")
        best_cells, other_cells = map(list, zip(*pairs, strict=True))
        for fields, symbols in ((best_cells, other_cells), (other_cells, best_cells)):
            if (stacked_names := _merge_header_rows(fields, symbols)) is not None:
                return TableHeader(stacked_names, max(best_index, other_index) + 1)
    return TableHeader(names, best_index + 1)


def join_field_and_symbol(field: str, symbol: str) -> str:
    """Return the header of a column with `field` and `symbol`, as pandas writes a MultiIndex label."""
    return f"('{field}', '{symbol}')" if field and symbol else field or symbol


def split_field_and_symbol(header: str) -> tuple[str, str]:
    """Split a `header` such as `AAPL.Close` into (field, symbol); the symbol is "" if absent."""
    if pair := _TUPLE_HEADER_PATTERN.fullmatch(header):
        first, second = pair.groups()
        symbol_first = match_alias(second) and (not match_alias(first) or first.isupper() > second.isupper())
        return (second, first) if symbol_first else (first, second)
    if not match_alias(header):
        separator_indices = [match.start() for match in re.finditer(r"[_. ]", header[:80])]
        splits = [(header[:index], header[index + 1 :]) for index in separator_indices]
        recognized = [
            pair
            for split in splits
            for pair in (split, split[::-1])
            if match_alias(pair[0]) in BAR_COLUMN_NAMES
        ]
        if recognized:
            return max(recognized, key=lambda pair: len(pair[0]))
    return header, ""


def _is_interval_row(row: Sequence[str]) -> bool:
    """Return whether `row` holds a symbol, a date, and a second date or a blank."""
    is_date = [bool(DATE_PATTERN.match(cell) or re.fullmatch(r"(19|20)\d{6}", cell)) for cell in row[:3]]
    return len(row) == 3 and is_date[:2] == [False, True] and (is_date[2] or not row[2].strip())


def _score_header_row(row: Sequence[str], role_overrides: Mapping[str, str]) -> tuple[int, int]:
    """Return the sort key of `row` as a header: (distinct roles recognized, span of its non-empty cells).

    It is (0, 0) for a row that is all numeric or has fewer than two cells.
    """
    non_empty = [cell for cell in row if cell.strip()]
    if len(row) < 2 or all(map(_NUMBER_PATTERN.fullmatch, non_empty)):
        return 0, 0
    recognized = {role_overrides.get(normalize_name(cell)) or match_alias(cell) for cell in non_empty} - {""}
    indices = [index for index, cell in enumerate(row) if cell.strip()]
    return len(recognized), indices[-1] - indices[0] + 1


def _merge_header_rows(fields: list[str], symbols: list[str]) -> list[str] | None:
    """Return one header per column if `fields` and `symbols` form a two-row header, else `None`."""
    if any(match_alias(field) in ROLE_ALIASES["symbol"] for field in fields):
        return None
    label_indices = [
        index
        for index, symbol in enumerate(symbols)
        if normalize_name(symbol) in ("ticker", "symbol", "symbols")
    ]
    label_index = label_indices[0] if label_indices else 0
    fields, symbols = (
        _fill_merged_cells(fields, symbols, label_index),
        _fill_merged_cells(symbols, fields, label_index),
    )
    bar_columns = [
        index
        for index, field in enumerate(fields)
        if index != label_index and match_alias(field) in BAR_COLUMN_NAMES
    ]
    has_repeated_fields = (
        len({fields[index] for index in bar_columns}) < len(bar_columns)
        and len({symbols[index] for index in bar_columns}) > 1
    )
    are_descriptions = all(
        match_alias(symbols[index]) and not symbols[index].isupper() for index in bar_columns
    )
    if are_descriptions or not (
        all(symbols[index] for index in bar_columns) and (label_indices or has_repeated_fields)
    ):
        return None
    return [
        "" if index == label_index else join_field_and_symbol(fields[index], symbols[index])
        for index in range(len(fields))
    ]


def _fill_merged_cells(cells: list[str], other_row: list[str], label_index: int) -> list[str]:
    """Forward-fill `cells` after `label_index`, in the columns where `other_row` is non-empty.

    A merged spreadsheet cell has its text in its first column only.
    """
    filled = list(cells)
    for index in range(label_index + 2, len(cells)):
        if other_row[index] and not filled[index]:
            filled[index] = filled[index - 1]
    return filled


@dataclass(frozen=True, eq=False)
class RawTable:
    """A table's headers and cells, before the columns are assigned roles or parsed."""

    format_name: str
    headers: list[str]
    columns: list[pa.Array]
    """Strings, unless the source format is typed."""
    line_numbers: np.ndarray
    """Each row's 1-based number in the source."""
    is_truncated: bool = False
    """Whether the last row has fewer cells than there are columns."""
    has_unquoted_commas: bool = False
    """Whether commas delimit unquoted cells, and so cannot be the decimal separator."""
    uses_1904_epoch: bool = False
    """Whether serial dates count days from 1904, as in old Mac workbooks, instead of 1900."""
    title: str = ""
    """The text between this table's header and the table above it."""


def build_raw_table(
    format_name: str, header: TableHeader, rows: Iterable[tuple[int, Sequence[str]]]
) -> RawTable:
    """Build a table of strings from `header` and the ragged `rows` below it, each with its line number.

    Empty rows are skipped, short rows are padded, and a short last row sets `is_truncated`. `format_name`
    describes the source format. Raises `DataError` for a value beyond the last column, or too many cells.
    """
    column_count = len(header.names)
    named_column_count = max((column + 1 for column, name in enumerate(header.names) if name), default=0)
    batches: list[list[pa.Array]] = []
    line_numbers: list[int] = []
    is_truncated = False
    numbered_rows = ((line, row) for line, row in rows if any(row))
    while batch := list(islice(numbered_rows, BATCH_CELL_COUNT // column_count + 1)):
        for line, row in batch:
            if any(map(str.strip, row[column_count:])):
                raise DataError(
                    f"row {line} has {len(row)} cells, but the header has {column_count}. "
                    "Name every column, and quote the values that contain the delimiter."
                )
        line_numbers += [line for line, _ in batch]
        is_truncated = len(batch[-1][1]) < named_column_count
        check_shape(len(line_numbers), column_count)
        batches.append(
            [
                pa.array([row[index] if index < len(row) else "" for _, row in batch])
                for index in range(column_count)
            ]
        )
    columns = [
        pa.chunked_array([batch[index] for batch in batches], pa.string()) for index in range(column_count)
    ]
    return RawTable(
        format_name,
        header.names,
        [column.combine_chunks() for column in columns],
        np.array(line_numbers),
        is_truncated,
    )
