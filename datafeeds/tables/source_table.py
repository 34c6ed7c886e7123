"""Access a table's columns by role, parse them, and separate data rows from notes and totals."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from datafeeds.common.calendars import floor_to_days
from datafeeds.common.column_names import (
    find_role_candidates,
    match_alias,
    normalize_name,
    parse_column_roles,
)
from datafeeds.common.errors import DataError
from datafeeds.market import DataNote
from datafeeds.settings import DataSettings
from datafeeds.tables.dates import convert_timezone, parse_dates
from datafeeds.tables.numbers import (
    InvalidCellError,
    detect_decimal_separators,
    find_numeric_columns,
    is_missing,
    is_missing_symbol,
    iter_column_batches,
    match_regex,
    normalize_text,
    parse_numbers,
)
from datafeeds.tables.raw_table import DATE_PATTERN, RawTable
from datafeeds.tables.symbols import clean_symbol, format_names, normalize_symbol

DATE_ORDER_DESCRIPTIONS = {"dmy": "day first", "mdy": "month first"}
_MIN_BATCH_COLUMN_COUNT = 100
_NUMERIC_DATE_PATTERN = re.compile(r"\s*(\d{4}\D|\d{4}$|\d{5})")
_UNIX_TIME_PATTERN = re.compile(r"\s*((?:[6-9]|[12]\d)\d{8})(000){0,3}\s*")
_COMPACT_DATE_PATTERN = re.compile(r"\s*(19|20)\d\d(0[1-9]|1[0-2])([0-2]\d|3[01])\s*")
TOTAL_PATTERN = r"^\s*((?i:(account |grand |positions |sub.?)?totals?|sum(s|:))|[Ss]um):?\s*$"
"""Matches the label of a row of totals. SUM is a ticker."""
_TIME_OF_DAY_PATTERN = r"^\s*(\d\d?:\d\d.*|\d{1,6})\s*$"


class EmptyTableError(DataError):
    """A table has a header but no rows."""


class CategoricalColumn(NamedTuple):
    """A dictionary-encoded text column: its distinct `names`, and each row's index in `codes`."""

    names: list[str]
    codes: np.ndarray

    def group_row_indices(self) -> list[np.ndarray]:
        """Return the row indices of each of `names`, in ascending order."""
        order = np.argsort(self.codes, kind="stable")
        return np.split(order, np.cumsum(np.bincount(self.codes, minlength=len(self.names)))[:-1])


class SourceTable:
    """A table whose columns are looked up by role and parsed as dates, numbers or symbols.

    Args:
        name: The source's name in messages.
        stem: The file or sheet name, from which a symbol or series name may be inferred.
        raw_table: The headers and cells.
        settings: Parsing options.

    Attributes:
        role_overrides: The role of each normalized header given in `--columns`.
        columns_by_role: The candidate column indices for each role, best first.
        used_columns: The role assigned to each column index so far.
        format_details: The detected format, for the load log.
        notes: What was skipped, for the load log.
        utc_offsets: For each parsed column that states them, each day's UTC offset in minutes.
    """

    def __init__(self, name: str, stem: str, raw_table: RawTable, settings: DataSettings) -> None:
        self.name, self.stem, self.raw_table, self.settings = name, stem, raw_table, settings
        self.headers = raw_table.headers
        self.role_overrides = parse_column_roles(settings.columns)
        self.columns_by_role = find_role_candidates(raw_table.headers, self.role_overrides)
        self.used_columns: dict[int, str] = {}
        self.format_details = [raw_table.format_name]
        self.notes: list[DataNote] = []
        self.utc_offsets: list[pd.Series] = []
        if not len(self):
            raise EmptyTableError(f"{name}: the table has a header but no rows. Export it again.")

    def __len__(self) -> int:
        return len(self.raw_table.line_numbers)

    def build_error(self, problem: str, row_index: int | None = None) -> DataError:
        """Return an error that prefixes `problem` with the table's name and the line of `row_index`."""
        location = "" if row_index is None else f", row {self.raw_table.line_numbers[row_index]}"
        return DataError(f"{self.name}{location}: {problem}")

    def find_column(self, role: str, columns_by_role: dict[str, list[int]] | None = None) -> int | None:
        """Assign the best available column to `role` and return its index, or `None` if there is none.

        `columns_by_role`, if given, replaces the table's own candidates.
        """
        columns = (self.columns_by_role if columns_by_role is None else columns_by_role).get(role, [])
        available = [column for column in columns if self.used_columns.get(column, role) == role]
        if not available:
            return None
        if len(available) > 1 and normalize_name(self.headers[available[0]]) == normalize_name(
            self.headers[available[1]]
        ):
            raise self.build_error(
                f"two columns are named {self.headers[available[0]]!r}. Rename or remove one."
            )
        self.used_columns[available[0]] = role
        return available[0]

    def require_column(self, role: str) -> int:
        """Assign a column to `role` and return its index, or raise `DataError` if there is none."""
        column = self.find_column(role)
        if column is None:
            raise self.build_missing_column_error(role)
        return column

    def build_missing_column_error(self, role: str) -> DataError:
        """Return the error for a table that has no column for `role`."""
        headers = format_names(filter(None, self.headers), 15)
        return self.build_error(f"no {role} column among {headers}. Name it with --columns {role}=HEADER.")

    def get_unused_columns(self) -> list[int]:
        """Return the indices of the named columns that are neither assigned a role nor ignored."""
        excluded = {*self.used_columns, *self.columns_by_role.get("ignore", [])}
        return [column for column, header in enumerate(self.headers) if header and column not in excluded]

    def get_strings(self, column: int) -> pa.Array:
        """Return the cells of the column at index `column` as strings, with "" for nulls."""
        return self.raw_table.columns[column].cast(pa.string()).fill_null("")

    def get_cell_text(self, column: int, row_index: int) -> str:
        """Return the first 60 characters of the cell at `column` and `row_index`."""
        return str(self.raw_table.columns[column][row_index].as_py())[:60]

    def filter_rows(self, row_mask: np.ndarray) -> None:
        """Keep only the rows where `row_mask` is true, in place."""
        if not row_mask.any():
            raise self.build_error("the table has no data rows. Export it again.")
        columns = [column.filter(pa.array(row_mask)) for column in self.raw_table.columns]
        is_truncated = self.raw_table.is_truncated and bool(row_mask[-1])
        self.raw_table = replace(
            self.raw_table,
            columns=columns,
            line_numbers=self.raw_table.line_numbers[row_mask],
            is_truncated=is_truncated,
        )

    def replace_cells(self, column: int, row_mask: np.ndarray, text: str) -> None:
        """Write `text` into the cells of the column at index `column` where `row_mask` is true, in place."""
        if row_mask.any():
            columns = list(self.raw_table.columns)
            columns[column] = pc.if_else(pa.array(row_mask), text, self.get_strings(column))
            self.raw_table = replace(self.raw_table, columns=columns)

    def read_numbers(self, column: int) -> np.ndarray:
        """Parse the column at index `column` as floats, with NaN for missing values."""
        try:
            return parse_numbers(self.raw_table.columns[column], self._resolve_decimal_separator)
        except InvalidCellError as error:
            cell, header = self.get_cell_text(column, error.row_index), self.headers[column]
            problem = f"{cell!r} in column {header!r} is not a number in the column's format. Correct it."
            raise self.build_error(problem, error.row_index) from None

    def read_numeric_columns(self, role: str = "series") -> dict[int, np.ndarray]:
        """Assign `role` to every unused numeric column, and return their values by column index."""
        unused_columns = self.get_unused_columns()
        is_numeric = find_numeric_columns([self.raw_table.columns[column] for column in unused_columns])
        columns = list(compress(unused_columns, is_numeric))
        if not columns:
            raise self.build_error("the table has no numeric column.")
        self.used_columns |= dict.fromkeys(columns, role)
        batches = iter_column_batches(columns, len(self))
        return dict(zip(columns, chain.from_iterable(map(self._read_number_batch, batches)), strict=True))

    def _read_number_batch(self, columns: Sequence[int]) -> Iterable[np.ndarray]:
        """Parse `columns` in one pass if they are many and share a format, and otherwise one by one."""
        arrays = [self.raw_table.columns[column] for column in columns]
        if len(columns) >= _MIN_BATCH_COLUMN_COUNT and all(cells.type == pa.string() for cells in arrays):
            with suppress(InvalidCellError):
                values = parse_numbers(pa.concat_arrays(arrays), self._resolve_decimal_separator)
                return values.reshape(len(columns), -1)
        return map(self.read_numbers, columns)

    def read_categories(self, column: int) -> CategoricalColumn:
        """Dictionary-encode `column`, merging values that differ only in case or punctuation."""
        encoded = self.get_strings(column).dictionary_encode()
        spellings = [clean_symbol(text) for text in encoded.dictionary.to_pylist()]
        keys, codes = np.unique(
            np.array([normalize_symbol(text) for text in spellings], object), return_inverse=True
        )
        spelling_by_code = dict(sorted(zip(codes, spellings, strict=True), reverse=True))
        return CategoricalColumn(
            [spelling_by_code[code] for code in range(len(keys))], codes[encoded.indices.to_numpy()]
        )

    def read_symbols(self, column: int) -> CategoricalColumn:
        """Dictionary-encode `column` as symbols, rejecting empty and unprintable ones."""
        categories = self.read_categories(column)
        for code, name in enumerate(categories.names):
            if not name or not name.isprintable():
                problem = f"{name[:60]!r} in column {self.headers[column]!r} is not a symbol. Correct it."
                raise self.build_error(problem, int((categories.codes == code).argmax()))
        return categories

    def parse_timestamps(self, cells: pa.Array) -> np.ndarray:
        """Parse `cells` as local times, with NaT for non-dates, and record their order and UTC offsets."""
        try:
            timestamps = parse_dates(cells, self.settings.date_order, self.raw_table.uses_1904_epoch)
        except DataError as error:
            raise self.build_error(str(error)) from None
        if timestamps.date_order in DATE_ORDER_DESCRIPTIONS:
            self.format_details.append(DATE_ORDER_DESCRIPTIONS[timestamps.date_order])
        if self.settings.timezone:
            timestamps = convert_timezone(timestamps, self.settings.timezone)
        if timestamps.utc_offsets is not None:
            days = floor_to_days(timestamps.times)
            if (is_stated := (timestamps.times > days) & ~np.isnan(timestamps.utc_offsets)).any():
                offsets = pd.Series(timestamps.utc_offsets[is_stated], name=self.name)
                self.utc_offsets.append(offsets.groupby(days[is_stated]).median())
        return timestamps.times

    def _resolve_decimal_separator(self, example: str) -> str:
        """Resolve the ambiguous number `example` from other columns, `--decimal` or the delimiter."""
        detected = self._detected_separators
        separator = next(iter(detected)) if len(detected) == 1 else self.settings.decimal
        if separator is None and not self.raw_table.has_unquoted_commas:
            raise self.build_error(
                f"numbers such as {example!r} have an ambiguous separator. Give --decimal point or comma."
            )
        return separator or "point"

    @cached_property
    def _detected_separators(self) -> set[str]:
        return detect_decimal_separators(self.raw_table.columns)


def find_date_column(table: SourceTable) -> int:
    """Return the index of the date column of `table`, and mark it as used.

    A column named as the date is preferred, and then the first that contains dates.
    """
    named = [column for column in table.columns_by_role.get("date", []) if column not in table.used_columns]
    unnamed = [column for column, header in enumerate(table.headers) if not header]
    overridden = [column for column in named if normalize_name(table.headers[column]) in table.role_overrides]
    ranked_columns = chain(
        overridden,
        (column for column in named if _has_matching_sample(table, column, DATE_PATTERN)),
        (column for column in named if _has_matching_sample(table, column, _NUMERIC_DATE_PATTERN)),
        (
            column
            for column in (*unnamed, *table.get_unused_columns())
            if _has_matching_sample(table, column, DATE_PATTERN)
        ),
        named,
        (column for column in unnamed if _has_matching_sample(table, column, _NUMERIC_DATE_PATTERN)),
        (column for column in table.get_unused_columns() if _has_integer_dates(table, column)),
    )
    if (column := next(ranked_columns, None)) is None:
        raise table.build_missing_column_error("date")
    table.used_columns[column] = "date"
    return column


def parse_row_dates(table: SourceTable, column: int) -> np.ndarray:
    """Return each row's timestamp from `column`, and drop the undated non-data rows from `table`.

    Empty rows, notes and totals are dropped. A data row with an invalid date raises `DataError`.
    """
    times = table.parse_timestamps(_join_time_column(table, column))
    is_undated = np.isnat(times)
    if is_undated.any():
        if (is_invalid := _find_invalid_dates(table, column, is_undated)).any():
            raise _build_invalid_date_error(table, column, int(is_invalid.argmax()))
        _drop_rows(table, is_undated)
    _check_utc_date_shift(table, times[~is_undated])
    return times[~is_undated]


def parse_optional_dates(table: SourceTable, columns: list[int]) -> list[np.ndarray]:
    """Parse the date `columns` of `table` with one shared format; blanks and "present" become NaT."""
    cells = pa.concat_arrays([table.get_strings(column) for column in columns])
    times, normalized = table.parse_timestamps(cells), normalize_text(cells)
    is_blank = is_missing(normalized) | match_regex(normalized, "^(present|current|now|today)$")
    if (is_invalid := np.isnat(times) & ~is_blank).any():
        column_offset, row_index = divmod(int(is_invalid.argmax()), len(table))
        raise _build_invalid_date_error(table, columns[column_offset], row_index)
    return np.split(times, len(columns))


def select_symbol_rows(table: SourceTable) -> int:
    """Drop the empty, unit, total and footnote rows of an undated `table`.

    Return the index of its symbol column.
    """
    column = table.require_column("symbol")
    symbols, all_rows = table.get_strings(column), np.ones(len(table), bool)
    cells = normalize_text(symbols)
    has_no_digits = count_matching_cells(table, r"\d", all_rows) == 0
    is_prose = match_regex(cells, r"^(```|[(\[])") | (
        count_matching_cells(table, r"\S+ \S+ \S", all_rows) > 0
    )
    is_footnote = is_prose & (count_matching_cells(table, r"\S", all_rows) == 1)
    is_total = match_regex(symbols, TOTAL_PATTERN) | (
        count_matching_cells(table, TOTAL_PATTERN, is_missing_symbol(symbols)) > 0
    )
    _drop_rows(table, is_total | is_footnote | (has_no_digits & match_regex(cells, r"^([(\[].*|-?)$")))
    return column


def _drop_rows(table: SourceTable, row_mask: np.ndarray) -> None:
    """Drop the rows in `row_mask`, with a note that lists those containing digits."""
    has_digits = count_matching_cells(table, r"\d", row_mask) > 0
    if line_numbers := table.raw_table.line_numbers[row_mask & has_digits].tolist():
        detail = f"{table.name}: left out row {format_names(map(str, line_numbers))}, as notes or totals."
        table.notes.append(DataNote("", "skipped rows", detail))
    table.filter_rows(~row_mask)


def _find_invalid_dates(table: SourceTable, column: int, is_undated: np.ndarray) -> np.ndarray:
    """Return a mask of the undated rows that are data, as opposed to notes, totals or headers."""
    cells, numeric_cell_counts = table.get_strings(column), count_matching_cells(table, r"\d", is_undated)
    after_first_date = np.maximum.accumulate(~is_undated)
    before_last_date = np.maximum.accumulate(~is_undated[::-1])[::-1]
    is_data_row = (numeric_cell_counts > 0) & (after_first_date == before_last_date)
    resembles_date = match_regex(cells, r"^\W*\d") | (match_regex(cells, r"\d") & (numeric_cell_counts > 1))
    repeats_header = np.array(pc.equal(cells, table.headers[column] or "\n"))
    return (
        is_undated
        & (is_data_row | resembles_date)
        & ~repeats_header
        & (count_matching_cells(table, TOTAL_PATTERN, is_undated) == 0)
    )


def _build_invalid_date_error(table: SourceTable, column: int, row_index: int) -> DataError:
    """Return a `DataError` that quotes the cell at `column` and `row_index` as an invalid date."""
    cell, header = table.get_cell_text(column, row_index), table.headers[column]
    problem = f"{cell!r} in column {header!r} is not a date in the column's format."
    return table.build_error(
        f"{problem} Write it as YYYY-MM-DD, or name the column with --columns date=HEADER.", row_index
    )


def _get_sample_cells(table: SourceTable, column: int) -> list[str]:
    """Return the first, middle and last cell of `column`."""
    return [table.get_cell_text(column, row_index) for row_index in (0, len(table) // 2, len(table) - 1)]


def _has_matching_sample(table: SourceTable, column: int, pattern: re.Pattern[str]) -> bool:
    """Return whether a sample cell of `column` matches `pattern`."""
    return any(map(pattern.match, _get_sample_cells(table, column)))


def _has_integer_dates(table: SourceTable, column: int) -> bool:
    """Return whether `column` has no known role, and holds YYYYMMDD or Unix times on whole minutes."""
    cells = _get_sample_cells(table, column)
    unix_times = map(_UNIX_TIME_PATTERN.fullmatch, cells)
    return not match_alias(table.headers[column]) and (
        all(map(_COMPACT_DATE_PATTERN.fullmatch, cells))
        or all(match and int(match[1]) % 60 == 0 for match in unix_times)
    )


def count_matching_cells(table: SourceTable, pattern: str, row_mask: np.ndarray) -> np.ndarray:
    """Return the number of cells that match `pattern` in each row of `table`; 0 outside `row_mask`."""
    counts, row_indices = np.zeros(len(table), int), pa.array(np.flatnonzero(row_mask))
    for columns in iter_column_batches(table.raw_table.columns, len(row_indices)):
        cells = pa.concat_arrays([column.take(row_indices).cast(pa.string()) for column in columns])
        counts[row_mask] += match_regex(cells.fill_null(""), pattern).reshape(len(columns), -1).sum(axis=0)
    return counts


def _join_time_column(table: SourceTable, column: int) -> pa.Array:
    """Return the cells of the date `column`, joined to a separate time-of-day column if one exists."""
    for time_column in table.columns_by_role.get("time", []):
        times = pc.utf8_trim_whitespace(table.get_strings(time_column))
        if time_column != column and (is_time := match_regex(times, _TIME_OF_DAY_PATTERN)).mean() >= 0.5:
            table.used_columns[time_column] = "time"
            width = 6 if match_regex(times, r"^\d{5,6}$").any() else 4
            dates = pc.replace_substring_regex(table.get_strings(column), r"[ T]00:00:00(\.0+)?$", "")
            times = pc.if_else(pa.array(is_time), pc.utf8_lpad(times, width, "0"), "")
            return pc.binary_join_element_wise(dates, times, " ")
    return table.raw_table.columns[column]


def _check_utc_date_shift(table: SourceTable, times: np.ndarray) -> None:
    """Reject daily bars from east of Greenwich whose UTC timestamps fall on the previous date."""
    if not table.utc_offsets or table.utc_offsets[-1].any():
        return
    dates = times.astype("M8[D]")
    is_late = times - dates >= np.timedelta64(15, "h")
    is_daily = (is_late | (times == dates)).all()  # London's offset is 0 in winter
    if is_daily and np.is_busday(dates[is_late], "Sun").any() and not np.is_busday(dates, "Sat").any():
        raise table.build_error(
            "the timestamps are in UTC and appear to fall on the date before each trading day. "
            "Give the exchange's --timezone, such as Asia/Tokyo."
        )
