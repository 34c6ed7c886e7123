"""The reader of point-in-time universe membership."""

import re
from collections.abc import Iterator

import numpy as np

from datafeeds.common.calendars import DAY, floor_to_days, format_timestamp
from datafeeds.common.column_names import normalize_name
from datafeeds.common.errors import DataError
from datafeeds.load_log import LoadLog
from datafeeds.readers.date_columns import is_date_column, reject_unused_date_columns
from datafeeds.settings import DataSettings
from datafeeds.tables.read import read_table
from datafeeds.tables.source_table import (
    SourceTable,
    find_date_column,
    parse_optional_dates,
    parse_row_dates,
    select_symbol_rows,
)
from datafeeds.tables.symbols import (
    clean_symbol,
    find_symbol_indices,
    format_names,
    get_ticker,
    normalize_symbol,
)

MEMBER_VALUES = {
    "add",
    "added",
    "addition",
    "in",
    "join",
    "joined",
    "include",
    "included",
    "1",
    "true",
    "yes",
}
REMOVAL_VALUES = {
    "remove",
    "removed",
    "removal",
    "leave",
    "left",
    "delete",
    "deleted",
    "deletion",
    "drop",
    "dropped",
}
NON_MEMBER_VALUES = REMOVAL_VALUES | {"out", "exclude", "excluded", "0", "false", "no"}
_CHANGE_HEADER_PATTERNS = tuple(
    re.compile(rf"(ticker|symbol)?s?({words})s?(ticker|symbol)?s?")
    for words in (
        "add|added|addition|in|joined|joiner|included|inclusion",
        "remove|removed|removal|out|left|leaver|excluded|exclusion|delete|deleted|deletion|drop|dropped",
    )
)
"""The normalized headers of a column of added symbols, and of a column of removed ones."""
_EMPTY_LIST_TOKENS = {"", "-", "--", "—", "–", "n/a", "#n/a", "nan", "none", "null"}
MIN_DATE, MAX_DATE = np.datetime64("0001", "us"), np.datetime64("10001", "us")

MembershipInterval = tuple[str, np.datetime64, np.datetime64]
"""A symbol, its first day as a member (inclusive) and its first day as a non-member (exclusive)."""


def load_membership(
    settings: DataSettings, dates: np.ndarray, symbols: tuple[str, ...], log: LoadLog
) -> np.ndarray:
    """Return the membership mask of `dates` by `symbols` from `settings.universe`; all true without one.

    Members without prices, a source of survivorship bias, are noted in `log`.
    """
    if settings.universe is None:
        return np.ones((len(dates), len(symbols)), bool)
    table = read_table(settings.universe, "universe", settings)
    intervals = list(_parse_intervals(table))
    member, days = np.zeros((len(dates), len(symbols)), bool), floor_to_days(dates)
    unpriced_symbols = set()
    for asset_index, (name, start_date, end_date) in zip(
        find_symbol_indices((get_ticker(name) for name, *_ in intervals), symbols), intervals, strict=True
    ):
        bar_slice = slice(*np.searchsorted(days, [start_date, end_date]))
        if asset_index >= 0:
            member[bar_slice, asset_index] = True
        elif bar_slice.stop > bar_slice.start:
            unpriced_symbols.add(name)
    if not member.any():
        raise table.build_error(
            f"none of {format_names(symbols)} is a member between {format_timestamp(days[0])} and "
            f"{format_timestamp(days[-1])}. "
            "Check the symbols and dates in --universe."
        )
    log.add_table(table)
    log.add_note("universe", f"Stocks are held only while they are members, according to {table.name}.")
    if unpriced_symbols:
        log.add_note(
            "survivorship", f"Members without prices, so left out: {format_names(sorted(unpriced_symbols))}."
        )
    if non_members := [symbols[asset_index] for asset_index in np.flatnonzero(~member.any(axis=0))]:
        log.add_note("not members", f"Never members, so never held: {format_names(non_members)}.")
    return member


def _parse_intervals(table: SourceTable) -> Iterator[MembershipInterval]:
    """Detect the layout of `table`, and parse it."""
    if (change_columns := _find_change_columns(table)) is not None:
        return _parse_change_columns(table, *change_columns)
    if table.columns_by_role.keys() & {"start", "end", "removed"}:
        return _parse_interval_table(table)
    return _parse_dated_table(table)


def _find_change_columns(table: SourceTable) -> tuple[int, int] | None:
    """Return the columns of `table` that list added and removed symbols, or `None` without both."""
    names = [normalize_name(header) for header in table.headers]
    added_column, removed_column = (
        next((column for column, name in enumerate(names) if pattern.fullmatch(name)), None)
        for pattern in _CHANGE_HEADER_PATTERNS
    )
    if added_column is None or removed_column is None:
        return None
    columns = added_column, removed_column
    cells = {name.lower() for column in columns for name in table.read_categories(column).names}
    are_flags = cells <= MEMBER_VALUES | NON_MEMBER_VALUES | {""}
    has_symbol_column = any(column not in columns for column in table.columns_by_role.get("symbol", []))
    are_intervals = has_symbol_column and (
        "date" not in table.columns_by_role or any(is_date_column(table, column) for column in columns)
    )
    return None if are_flags or are_intervals else columns


def _parse_change_columns(
    table: SourceTable, added_column: int, removed_column: int
) -> Iterator[MembershipInterval]:
    """Parse a `table` whose dated rows list symbols in `added_column` and in `removed_column`."""
    table.used_columns |= {added_column: "added symbols", removed_column: "removed symbols"}
    days = _parse_effective_days(table)
    changes_by_key: dict[str, list[tuple[str, int, bool]]] = {}
    for column in (added_column, removed_column):
        for row_index, cell in enumerate(table.get_strings(column).to_pylist()):
            for name in _split_symbols(cell):
                change = name, row_index, column == added_column
                changes_by_key.setdefault(normalize_symbol(name), []).append(change)
    for changes in changes_by_key.values():
        names, row_indices, is_member = map(np.array, zip(*changes, strict=True))
        if not is_member[np.lexsort((~is_member, days[row_indices]))[0]]:
            raise _build_never_added_error(table, names[0], int(row_indices[days[row_indices].argmin()]))
        yield from _convert_flags_to_intervals(str(names[0]), days[row_indices], is_member)


def _parse_effective_days(table: SourceTable) -> np.ndarray:
    """Return the day from which each row of `table` applies."""
    days = floor_to_days(parse_row_dates(table, find_date_column(table)))
    reject_unused_date_columns(table, {"date": "the day from which each row applies"})
    return days


def _split_symbols(cell: str) -> list[str]:
    """Return the symbols that `cell` lists, as `A,B`, `A;B`, `A|B` or `['A', 'B']`."""
    names = (clean_symbol(part.strip("[]{}'\" ")) for part in re.split(r"[,;|\n]", cell))
    return [name for name in names if name.lower() not in _EMPTY_LIST_TOKENS or name == "NAN"]


def _build_never_added_error(table: SourceTable, symbol: str, row_index: int) -> DataError:
    return table.build_error(
        f"{symbol} is removed but was never added. Add a row for when it joined.", row_index
    )


def _parse_interval_table(table: SourceTable) -> Iterator[MembershipInterval]:
    """Parse a `table` with one membership interval per row."""
    names = table.read_symbols(select_symbol_rows(table))
    columns = {
        role: column
        for role in ("start", "end", "removed")
        if (column := table.find_column(role)) is not None
    }
    if "start" not in columns and (column := table.find_column("date")) is not None:
        columns["start"] = column
    if len(columns) == 1 and table.get_unused_columns():
        raise table.build_missing_column_error("end" if "start" in columns else "start")
    reject_unused_date_columns(table, {"start": "the first day as a member", "end": "the last day"})
    dates_by_role = dict(
        zip(columns, map(floor_to_days, parse_optional_dates(table, list(columns.values()))), strict=True)
    )
    missing_dates = np.full(len(table), np.datetime64("NaT", "us"))
    start_dates = np.fmax(dates_by_role.get("start", missing_dates), MIN_DATE)
    end_dates = np.fmin(
        np.fmin(dates_by_role.get("end", missing_dates) + DAY, dates_by_role.get("removed", missing_dates)),
        MAX_DATE,
    )
    if (is_reversed := end_dates < start_dates).any():
        raise table.build_error(
            "the membership ends before it starts. Correct the dates.", int(is_reversed.argmax())
        )
    return zip((names.names[code] for code in names.codes), start_dates, end_dates, strict=True)


def _parse_dated_table(table: SourceTable) -> Iterator[MembershipInterval]:
    """Parse a `table` of dated rows: a flag per symbol, a change log, or snapshots."""
    days = _parse_effective_days(table)
    symbol_column = table.find_column("symbol")
    if symbol_column is None:
        flags = [
            (clean_symbol(table.headers[column]), _parse_membership_flags(table, column))
            for column in table.get_unused_columns()
        ]
        table.used_columns |= dict.fromkeys(table.get_unused_columns(), "action")
        return (
            interval
            for name, is_member in flags
            for interval in _convert_flags_to_intervals(name, days, is_member)
        )
    if (action_column := table.find_column("action")) is not None:
        return _parse_change_log(table, days, symbol_column, action_column)
    return _parse_snapshots(table, days, symbol_column)


def _parse_membership_flags(table: SourceTable, column: int) -> np.ndarray:
    """Parse `column` of `table` into booleans: true for an addition or a member."""
    labels = table.read_categories(column)
    words = [name.lower().removesuffix(".0").rstrip(".") or "no" for name in labels.names]
    for code, word in enumerate(words):
        if word not in MEMBER_VALUES | NON_MEMBER_VALUES:
            problem = (
                f"{labels.names[code][:60]!r} under {table.headers[column]!r} must be add, remove, 1 or 0."
            )
            raise table.build_error(problem, int((labels.codes == code).argmax()))
    return np.array([word in MEMBER_VALUES for word in words])[labels.codes]


def _parse_change_log(
    table: SourceTable, days: np.ndarray, symbol_column: int, action_column: int
) -> Iterator[MembershipInterval]:
    """Parse a `table` of additions and removals on `days`."""
    labels, is_member = table.read_symbols(symbol_column), _parse_membership_flags(table, action_column)
    if is_member.all() and len(table) >= 2 * len(labels.names):  # lists of members, with a constant flag
        yield from _parse_snapshots(table, days, symbol_column)
        return
    for name, row_indices in zip(labels.names, labels.group_row_indices(), strict=True):
        first_row = int(row_indices[days[row_indices].argmin()])
        if normalize_name(table.get_cell_text(action_column, first_row)) in REMOVAL_VALUES:
            raise _build_never_added_error(table, name, first_row)
        yield from _convert_flags_to_intervals(name, days[row_indices], is_member[row_indices])


def _parse_snapshots(table: SourceTable, days: np.ndarray, column: int) -> Iterator[MembershipInterval]:
    """Parse a `table` in which each of `days` lists all the members, in rows or in one cell."""
    snapshot_days, snapshot_indices = np.unique(days, return_inverse=True)
    labels = table.read_categories(column)
    flags_by_key: dict[str, tuple[str, np.ndarray]] = {}
    for cell, row_indices in zip(labels.names, labels.group_row_indices(), strict=True):
        for name in _split_symbols(cell):
            _, flags = flags_by_key.setdefault(
                normalize_symbol(name), (name, np.zeros(len(snapshot_days), bool))
            )
            flags[snapshot_indices[row_indices]] = True
    if len(snapshot_days) > 1 and all(flags.sum() == 1 for _, flags in flags_by_key.values()):
        raise table.build_error(
            "no symbol appears on two dates, so these are not lists of all members. "
            "If they are the days of joining, name the column start."
        )
    for name, flags in flags_by_key.values():
        yield from _convert_flags_to_intervals(name, snapshot_days, flags)


def _convert_flags_to_intervals(
    symbol: str, days: np.ndarray, is_member: np.ndarray
) -> Iterator[MembershipInterval]:
    """Yield the intervals in which `symbol` is a member, from its flags `is_member` on `days`."""
    order = np.lexsort((is_member, days))
    change_days = days[order][np.diff(is_member[order], prepend=False)]
    for start_date, end_date in zip(change_days[::2], [*change_days[1::2], MAX_DATE], strict=False):
        yield symbol, start_date, end_date
