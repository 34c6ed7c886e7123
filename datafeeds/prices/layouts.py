"""Extract price histories from single-symbol, long, wide and grouped-column tables."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pyarrow as pa

from datafeeds.common.column_names import SIGNED_PRICE_ALIASES, find_role_candidates, match_alias
from datafeeds.common.currency_codes import get_major_unit, parse_currency_code
from datafeeds.common.errors import DataError
from datafeeds.market import DataNote
from datafeeds.prices.adjustment_factors import FACTOR_ROLES
from datafeeds.prices.bars import EXTRA_ROLES, PRICE_ROLES, PriceHistory
from datafeeds.prices.stated_returns import RETURN_ROLES
from datafeeds.tables.numbers import is_numeric_column, match_regex
from datafeeds.tables.raw_table import split_field_and_symbol
from datafeeds.tables.source_table import SourceTable, find_date_column, parse_row_dates
from datafeeds.tables.symbols import clean_symbol, find_symbol_indices, format_names

RANGE_ROLES = ("open", "high", "low")
CORPORATE_ACTION_ROLES = (
    "adj_close",
    "previous_close",
    "dividend",
    "split",
    "applied_split",
    *FACTOR_ROLES,
    *RETURN_ROLES,
)
HISTORY_ROLES = ("close", *RANGE_ROLES, "volume", *CORPORATE_ACTION_ROLES, *EXTRA_ROLES, "real_move")
_MISSING_RETURN_PATTERN = r"^\s*([A-Z]|\.[A-Z]|-(55|66|77|88|99)(\.0*)?)\s*$"
"""CRSP's codes for a missing return."""


def extract_histories(table: SourceTable) -> list[PriceHistory]:
    """Detect the layout of `table`, and return each symbol's unadjusted history.

    The symbol is "" if the table does not state it, and must then be inferred from the file name.
    """
    dates = parse_row_dates(table, find_date_column(table))
    groups = _group_columns_by_symbol(table)
    if len(groups) == 1 and _is_field_suffix(table, *groups):
        table.columns_by_role |= groups.popitem()[1]
    if groups:
        return [
            _read_history(table, symbol, dates, columns_by_role) for symbol, columns_by_role in groups.items()
        ]
    if _is_wide_layout(table):
        return _read_wide_histories(table, dates)
    symbol_column = table.find_column("symbol")
    bars = _read_history(table, "", dates, table.columns_by_role)
    if (board_column := table.find_column("board")) is not None:
        boards = table.read_categories(board_column)
        bars = bars.assign_columns(board=np.array(boards.names, object)[boards.codes])
    currency_column = table.find_column("currency")
    currencies = None if currency_column is None else table.get_strings(currency_column)
    if symbol_column is None:
        return [_apply_currency_column(bars, currencies)]
    categories = table.read_symbols(symbol_column)
    return [
        _apply_currency_column(
            replace(bars.select_rows(indices), symbol=name), currencies and currencies.take(indices)
        )
        for name, indices in zip(categories.names, categories.group_row_indices(), strict=True)
    ]


def _has_close(columns_by_role: dict[str, list[int]]) -> bool:
    return "close" in columns_by_role or "adj_close" in columns_by_role


def _group_columns_by_symbol(table: SourceTable) -> dict[str, dict[str, list[int]]]:
    """Return each symbol's columns by role, if the headers name both a field and a symbol."""
    if _has_close(table.columns_by_role):
        return {}
    fields: dict[str, dict[int, str]] = {}
    for column in table.get_unused_columns():
        field, symbol = split_field_and_symbol(table.headers[column])
        if symbol:
            fields.setdefault(clean_symbol(symbol), {})[column] = field
    groups = {}
    for symbol, field_by_column in fields.items():
        columns = list(field_by_column)
        indices_by_role = find_role_candidates(list(field_by_column.values()), table.role_overrides)
        groups[symbol] = {
            role: [columns[index] for index in indices] for role, indices in indices_by_role.items()
        }
    return {
        symbol: columns_by_role for symbol, columns_by_role in groups.items() if _has_close(columns_by_role)
    }


def _is_field_suffix(table: SourceTable, word: str) -> bool:
    """Return whether `word`, shared by all headers as in `close_d`, is a suffix and not a symbol."""
    return (word.islower() and len(word) <= 2) or bool(
        table.columns_by_role.keys() & {"symbol", "volume", *RANGE_ROLES}
    )


def _read_history(
    table: SourceTable, symbol: str, dates: np.ndarray, columns_by_role: dict[str, list[int]]
) -> PriceHistory:
    """Read the history of `symbol` from the columns of `table` in `columns_by_role`."""

    def read_column(role: str, target_role: str | None = None) -> dict[str, np.ndarray]:
        """Return `{target_role or role: values}` for the column of `role`; `{}` if it is absent or empty.

        Signed prices become absolute, and missing-return codes are blanked in `table`.
        """
        column = table.find_column(role, columns_by_role)
        if column is not None and role in RETURN_ROLES:
            table.replace_cells(column, match_regex(table.get_strings(column), _MISSING_RETURN_PATTERN), "")
        if column is None or np.isnan(values := table.read_numbers(column)).all():
            return {}
        is_signed = match_alias(table.headers[column]) in SIGNED_PRICE_ALIASES
        return {target_role or role: np.abs(values) if is_signed else values}

    columns: dict[str, np.ndarray] = {}
    for name in HISTORY_ROLES:
        if name != "return" or "adj_close" not in columns:  # An adjusted close states the same returns.
            columns |= read_column(name)
    only_adjusted = "close" not in columns and "adj_close" in columns
    if only_adjusted:
        # Without the quoted close, it is unknown whether the other prices are adjusted.
        columns = {role: values for role, values in columns.items() if role not in (*RANGE_ROLES, "last")}
        table.used_columns = {
            column: role for column, role in table.used_columns.items() if role not in (*RANGE_ROLES, "last")
        }
        columns |= {
            role: values for name in RANGE_ROLES for role, values in read_column(f"adj_{name}", name).items()
        }
        columns["close"] = columns["adj_close"]
    elif "close" not in columns:
        fallback_role = (
            "last"
            if "last" in columns
            else "value"
            if columns.keys() - set(RETURN_ROLES) == {"value"}
            else None
        )
        if fallback_role is None and not _has_close(columns_by_role):
            raise table.build_missing_column_error("close")
        columns["close"] = columns.pop(fallback_role) if fallback_role else np.full(len(dates), np.nan)
    if table.raw_table.is_truncated and columns["close"][-1] > 0:
        problem = "the last row has fewer cells than the header and may be truncated. Complete or remove it."
        raise table.build_error(problem, len(table) - 1)
    return PriceHistory(symbol, table.name, dates, columns, has_dividends=only_adjusted)


def _is_wide_layout(table: SourceTable) -> bool:
    """Return whether the headers are symbols. LOW and OPEN count as symbols among enough others."""
    headers = [table.headers[column] for column in table.get_unused_columns()]
    recognized = [header for header in headers if match_alias(header)]
    is_long = any(
        len(headers) < 9 or not is_numeric_column(table.raw_table.columns[index])
        for index in table.columns_by_role.get("symbol", [])
    )
    if _has_close(table.columns_by_role) or is_long or not headers:
        return False
    resemble_tickers = all(header.isupper() and len(header) <= 4 for header in recognized)
    return resemble_tickers and 2 * len(recognized) <= len(headers)


def _read_wide_histories(table: SourceTable, dates: np.ndarray) -> list[PriceHistory]:
    """Return a close-only history for each numeric column of `table`, with its header as the symbol.

    Appends a note on the other columns to `table.notes`. Raises `DataError` if the columns look like one
    symbol's bars (with a high and a low) and no header is a requested ticker.
    """
    closes = table.read_numeric_columns("close")
    symbols = [clean_symbol(table.headers[column]) for column in closes]
    has_requested_ticker = (find_symbol_indices(table.settings.tickers, symbols) >= 0).any()
    if not has_requested_ticker and len(closes) <= 12 and _has_high_and_low(list(closes.values())):
        raise table.build_missing_column_error("close")
    if unused_headers := [table.headers[column] for column in table.get_unused_columns()]:
        table.notes.append(
            DataNote("", "no prices", f"{table.name}: no prices under {format_names(unused_headers)}.")
        )
    pairs = zip(symbols, closes.values(), strict=True)
    return [PriceHistory(symbol, table.name, dates, {"close": close}) for symbol, close in pairs]


def _has_high_and_low(columns: list[np.ndarray]) -> bool:
    """Return whether two of `columns` tightly bound two others, as in one stock's OHLC bars."""
    recent = np.array([values[-200:] for values in columns])
    for low, high in permutations(recent, 2):
        is_enclosed = np.mean((low <= recent) & (recent <= high) & (high < 1.15 * low), axis=1) > 0.9
        if is_enclosed.sum() >= 4 and np.mean(high > low) > 0.5 and np.nanmin(high) <= np.nanmax(low):
            return True
    return False


def _apply_currency_column(bars: PriceHistory, cells: pa.Array | None) -> PriceHistory:
    """Set the currency of `bars` from its per-row `cells`; mixed units convert to the major unit."""
    if cells is None:
        return bars
    encoded = cells.dictionary_encode()
    codes = [parse_currency_code(text) for text in encoded.dictionary.to_pylist()]
    units = {get_major_unit(code) for code in codes if code}
    if len(units) <= 1:
        return replace(bars, currency=next(filter(None, codes), None))
    currency, *others = sorted({currency for currency, _ in units})
    if others or None in codes:
        raise DataError(
            f"{bars.source}: {bars.symbol or 'the table'} has prices in {format_names(filter(None, codes))}. "
            "Keep the rows of one currency."
        )
    unit_scales = np.array([get_major_unit(str(code))[1] for code in codes])[encoded.indices.to_numpy()]
    price_roles = bars.columns.keys() & {*PRICE_ROLES, "adj_close", "previous_close", "dividend"}
    return replace(
        bars.assign_columns(**{role: bars[role] * unit_scales for role in price_roles}), currency=currency
    )
