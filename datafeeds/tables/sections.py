"""Split the rows of one file or sheet into sections, each a table with its own header."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter

import numpy as np
import pyarrow as pa

from datafeeds.common.column_names import match_alias, normalize_name
from datafeeds.tables.files import check_limit
from datafeeds.tables.numbers import MISSING_TOKENS, match_regex
from datafeeds.tables.raw_table import RawTable, TableHeader, build_raw_table

MAX_SECTIONS = 10_000
_VALUE_PATTERN = re.compile(r"^\s*[-+(]?[$€£¥]?[-+.]?\d[^a-zA-Z]*$|\d\d?[-/.]\d\d?[-/.]\d")
"""Matches a number or a numeric date. RE2 accepts it too."""
_MISSING_TOKENS = frozenset(MISSING_TOKENS.to_pylist())
Row = Sequence[str]


def split_sections(
    format_name: str, header: TableHeader, rows: Iterable[Row], role_overrides: Mapping[str, str]
) -> list[RawTable]:
    """Return the sections in `rows`, in order, omitting those without data unless all are.

    Args:
        format_name: The description of the source format.
        header: The header that `find_header` detected. Sections may precede and follow its own.
        rows: All rows of the file or sheet, from the first.
        role_overrides: The role of each normalized header given in `--columns`.
    """
    sections = []
    for (section_header, title), numbered_rows in groupby(
        _assign_headers(header, rows, role_overrides), itemgetter(0)
    ):
        section_rows = map(itemgetter(1), numbered_rows)
        sections.append(replace(build_raw_table(format_name, section_header, section_rows), title=title))
        check_limit(len(sections), MAX_SECTIONS, "header rows")
    sections = sections or [build_raw_table(format_name, header, [])]
    return [replace(section, is_truncated=False) for section in sections[:-1]] + sections[-1:]


def has_text_rows(raw_table: RawTable) -> bool:
    """Return whether a non-empty row of `raw_table` has no number or date, and so may be a header."""
    row_indices = np.arange(len(raw_table.line_numbers))
    has_text = np.zeros(len(row_indices), bool)
    for column in raw_table.columns:
        cells = column if len(row_indices) == len(column) else column.take(row_indices)
        is_kept = ~match_regex(cells, _VALUE_PATTERN.pattern)
        row_indices, has_text = row_indices[is_kept], has_text[is_kept]
        if not len(row_indices):
            return False
        has_text |= match_regex(cells.filter(is_kept), r"\S")
    return bool(has_text.any())


def concatenate_sections(sections: Sequence[RawTable]) -> RawTable:
    """Join `sections` into one raw table, aligning columns by name and padding absent ones."""
    if len(sections) == 1:
        return sections[0]
    columns_by_key = [
        dict(zip(get_column_keys(section), section.columns, strict=True)) for section in sections
    ]
    header_by_key = {
        key: header
        for section in sections
        for key, header in zip(get_column_keys(section), section.headers, strict=True)
    }
    columns = [
        pa.concat_arrays(
            [
                cells[key] if key in cells else pa.repeat("", len(section.line_numbers))
                for section, cells in zip(sections, columns_by_key, strict=True)
            ]
        )
        for key in header_by_key
    ]
    line_numbers = np.concatenate([section.line_numbers for section in sections])
    return replace(
        sections[-1], headers=list(header_by_key.values()), columns=columns, line_numbers=line_numbers
    )


def describe_section(section: RawTable) -> str:
    """Return the line numbers of `section`, for a message."""
    return f"the table in rows {section.line_numbers[0]} to {section.line_numbers[-1]}"


def get_column_keys(section: RawTable) -> list[tuple[str, int]]:
    """Return, for each column of `section`, its lower-case header and that header's occurrence number."""
    counts: dict[str, int] = {}
    keys = []
    for name in map(str.lower, section.headers):
        counts[name] = counts.get(name, 0) + 1
        keys.append((name, counts[name]))
    return keys


def _assign_headers(
    main_header: TableHeader, rows: Iterable[Row], role_overrides: Mapping[str, str]
) -> Iterator[tuple[tuple[TableHeader, str], tuple[int, Row]]]:
    """Yield ((header, title), (line number, row)) for each row of `rows` that belongs to a section."""
    header, title = TableHeader([], 0) if main_header.row_count else main_header, ""
    value_row: Row = ()
    """The current section's last row that has a number or a date."""
    captions: list[tuple[int, Row]] = []
    """The rows with at most one cell since the last fuller row: a title, if a header follows."""
    for line, row in enumerate(rows, 1):
        has_value = any(map(_VALUE_PATTERN.search, row))
        if line == main_header.row_count:
            header, title, value_row, captions = main_header, "", (), []
        elif sum(bool(cell.strip()) for cell in row) < 2:
            captions.append((line, row))
        elif (
            not has_value
            and (value_row or not header.names or line < main_header.row_count)
            and _is_header(row, header.names, value_row if captions else (), role_overrides)
        ):
            header, value_row = TableHeader([cell.strip() for cell in row], line), ()
            title, captions = " ".join(cell for _, caption in captions for cell in caption).strip(), []
        else:
            if has_value:
                value_row = row
            if header.names and (has_value or line > main_header.row_count or _has_record_type(header.names)):
                for caption in captions:
                    yield (header, title), caption
                yield (header, title), (line, row)
            captions = []
    if value_row or header is main_header:
        for caption in captions:
            yield (header, title), caption


def _has_record_type(row: Row) -> bool:
    """Return whether `row` is labelled as a header, as in a statement that labels every row."""
    return any(cell.strip().lower() == "header" for cell in row[:2])


def _is_header(row: Row, current_names: Row, separated_row: Row, role_overrides: Mapping[str, str]) -> bool:
    """Return whether `row`, which has no number or date, starts a new section.

    `current_names` is the header in force. `separated_row` is the last data row if a blank line or a
    title separates it from `row`, and empty otherwise.
    """
    if _has_record_type(row) or _has_record_type(current_names):
        return _has_record_type(row)
    cells = [cell.strip().lower() for cell in row]
    repeats_name = any(
        cell and cell == name.lower() for cell, name in zip(cells, current_names, strict=False)
    )
    recognized = {role_overrides.get(normalize_name(cell)) or match_alias(cell) for cell in cells} - {""}
    text_below_value_count = sum(
        cell not in _MISSING_TOKENS and bool(_VALUE_PATTERN.search(above))
        for cell, above in zip(cells, separated_row, strict=False)
    )
    return (
        len(recognized) >= 2
        or (not current_names and bool(recognized) and sum(map(bool, cells)) >= 3)
        or text_below_value_count >= 2
        or (repeats_name and (bool(separated_row) or cells == [name.lower() for name in current_names]))
    )
