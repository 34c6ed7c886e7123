"""The reader of current holdings, from the user's file or a broker's export."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from datafeeds.common.column_names import match_alias
from datafeeds.common.currency_codes import parse_currency_code
from datafeeds.common.errors import DataError, UserError
from datafeeds.readers.cash_report import extract_cash_tables
from datafeeds.readers.position_rows import (
    check_lot_signs,
    check_single_snapshot,
    drop_itemizing_rows,
    select_position_tables,
)
from datafeeds.settings import DataSettings
from datafeeds.tables.numbers import is_missing, is_missing_symbol, match_regex, normalize_text
from datafeeds.tables.read import read_sections
from datafeeds.tables.sections import describe_section
from datafeeds.tables.source_table import SourceTable, count_matching_cells, select_symbol_rows
from datafeeds.tables.symbols import find_symbol_indices, format_names, get_ticker

_CASH_PATTERN = r"^\W*cash\W*$|^cash(\s+(&|and)\s.*|\s+balance)$"
_MONEY_FUND_PATTERN = r"money market|sweep"
_MONEY_FUND_SYMBOL_PATTERN = r"^\w+\*\*$|^[a-z]{3}xx$"
"""Fidelity marks the core cash position with **, and the symbol of a US money-market fund ends in XX."""
_SUBTOTAL_PATTERN = r"^sub.?totals? | (sub.?)?totals?:?$"
ISIN_PATTERN = re.compile(r"[A-Z]{2}[A-Z0-9]{9}\d")
_HEADER_CURRENCY_PATTERN = re.compile(r"(?: (?:in|en|em|w) |\()([A-Z]{3})\)?$")
_SHORT_PATTERN, _LONG_PATTERN = r"^(short|s|sell|sold)$", r"^(long|l|b|buy|bought|-*|n/a)$"


@dataclass(frozen=True)
class Holdings:
    """An account's signed share counts by symbol, and its cash in the account currency."""

    shares: dict[str, float]
    cash: float
    market_values: dict[str, float] = field(default_factory=dict)
    """The market value of each position, where the file states it."""
    ignored_rows: tuple[str, ...] = ()
    """The rows that are neither positions nor cash, such as pending transfers, and omitted tables."""


def read_holdings(
    path: Any, settings: DataSettings, symbols: Sequence[str] = (), currency: str | None = None
) -> Holdings:
    """Read the holdings in `path`, summing the lots of each stock.

    `settings` gives the parsing options. A stock among `symbols` takes its spelling from there. Cash must
    be in `currency`, the account currency, if that is given.
    """
    try:
        sections = read_sections(path, "holdings", settings)
        tables, omitted_sections = select_position_tables(sections)
        cash_tables = extract_cash_tables(omitted_sections, currency)
        holdings = Holdings({}, 0.0)
        for table in tables:
            holdings = _add_table(holdings, table, symbols, currency)
        if cash_tables:  # A money-market fund is among the positions, and not in the cash report.
            reported_cash = sum(_parse_holdings(table, (), currency).cash for table in cash_tables.values())
            holdings = replace(holdings, cash=holdings.cash + reported_cash)
        _check_symbols_are_not_isins(holdings, tables[0], symbols)
    except UserError as error:
        raise DataError(
            f"{error} A holdings file has the header symbol,shares and rows such as AAPL,120 and CASH,25000."
        ) from None
    omitted_tables = (
        describe_section(section.raw_table) for section in omitted_sections if section not in cash_tables
    )
    return replace(holdings, ignored_rows=(*holdings.ignored_rows, *omitted_tables))


def _add_table(
    holdings: Holdings, table: SourceTable, symbols: Sequence[str], currency: str | None
) -> Holdings:
    """Return `holdings` plus those in `table`. An overlap raises, since one may itemize the other."""
    added = _parse_holdings(table, symbols, currency)
    repeated = sorted(holdings.shares.keys() & added.shares.keys())
    if repeated := repeated + ["cash"] * bool(holdings.cash and added.cash):
        raise table.build_error(
            f"this table and an earlier one with other columns both list {format_names(repeated)}. "
            "Remove one of them.",
            0,
        )
    return Holdings(
        holdings.shares | added.shares,
        holdings.cash + added.cash,
        holdings.market_values | added.market_values,
        holdings.ignored_rows + added.ignored_rows,
    )


def _check_symbols_are_not_isins(holdings: Holdings, table: SourceTable, symbols: Sequence[str]) -> None:
    """Raise `DataError` if positions have ISINs and `symbols` do not, so each would be bought again."""
    isins = list(filter(ISIN_PATTERN.fullmatch, holdings.shares))
    is_unmatched = holdings.shares.keys().isdisjoint(symbols)
    if isins and symbols and is_unmatched and not any(map(ISIN_PATTERN.fullmatch, symbols)):
        raise table.build_error(
            f"positions are named by ISIN, such as {isins[0]}, but the run's prices by symbol, such as "
            f"{symbols[0]}. Replace each ISIN with its symbol."
        )


def _fill_missing_symbols(table: SourceTable, column: int) -> None:
    """Where `column` of `table` is empty and another cell names cash, write $CASH into it."""
    is_unnamed = is_missing_symbol(table.get_strings(column))
    has_no_shares = is_missing(normalize_text(table.get_strings(table.require_column("shares"))))
    is_cash = count_matching_cells(table, f"(?i){_CASH_PATTERN}", is_unnamed & has_no_shares) > 0
    table.replace_cells(column, is_cash, "$CASH")


def _parse_holdings(table: SourceTable, symbols: Sequence[str], currency: str | None) -> Holdings:
    """Split the rows of `table` into positions, cash and remarks."""
    symbol_column = select_symbol_rows(table)
    _check_shares_header(table)
    check_single_snapshot(table)
    drop_itemizing_rows(table)
    _fill_missing_symbols(table, symbol_column)
    labels = table.read_symbols(symbol_column)
    # A reused ticker resolves to its latest listing.
    asset_indices = find_symbol_indices(labels.names, [get_ticker(symbol) for symbol in symbols])
    canonical_names = [
        symbols[asset_index] if asset_index >= 0 else name
        for name, asset_index in zip(labels.names, asset_indices, strict=True)
    ]
    names, is_known = np.array(canonical_names, object)[labels.codes], asset_indices[labels.codes] >= 0
    share_counts, values = _read_signed_shares(table), _read_market_values(table)
    is_at_par = ~(np.abs(values - share_counts) > 0.01 * np.abs(share_counts))  # true if either is NaN
    is_cash = _find_cash_rows(table, names, is_known, is_at_par)
    check_lot_signs(table, np.where(is_cash, 0, share_counts))
    amounts = np.where(is_cash & ~np.isnan(values), values, share_counts)
    _check_cash_currency(table, is_cash & (amounts != 0), currency)
    has_no_amount = ~(np.abs(amounts) < 1e18)
    is_subtotal = match_regex(normalize_text(pa.array(names, pa.string())), _SUBTOTAL_PATTERN) & ~is_known
    is_cash &= ~is_subtotal
    is_phrase = np.array([" " in name for name in names])
    is_remark = is_subtotal | (has_no_amount & ~(is_known | is_cash) & is_phrase)
    if (is_invalid := has_no_amount & ~is_remark).any():
        row_index = int(is_invalid.argmax())
        raise table.build_error(f"{names[row_index]} has no number under shares.", row_index)
    masks_by_symbol = {name: (names == name) & ~is_cash for name in names[~(is_cash | is_remark)]}
    market_values = {
        name: float(np.copysign(values, share_counts)[mask].sum()) for name, mask in masks_by_symbol.items()
    }
    return Holdings(
        {name: float(share_counts[mask].sum()) for name, mask in masks_by_symbol.items()},
        float(amounts[is_cash].sum()),
        {name: value for name, value in market_values.items() if np.isfinite(value)},
        tuple(names[is_remark]),
    )


def _check_shares_header(table: SourceTable) -> None:
    """Raise `DataError` if the shares of `table` are under Amount, and no other column gives the value."""
    header = table.headers[table.require_column("shares")]
    is_stated = "shares" in table.role_overrides.values() or "market_value" in table.columns_by_role
    if match_alias(header) == "amount" and not is_stated:
        raise table.build_error(f"{header!r} could be shares or money. If it is shares, rename it shares.")


def _read_signed_shares(table: SourceTable) -> np.ndarray:
    """Return the share counts of `table`, negative where its side column says short."""
    share_counts, side_column = table.read_numbers(table.require_column("shares")), table.find_column("side")
    if side_column is None:
        return share_counts
    sides = normalize_text(table.get_strings(side_column))
    is_short = match_regex(sides, _SHORT_PATTERN)
    if (is_invalid := ~(is_short | match_regex(sides, _LONG_PATTERN))).any():
        row_index = int(is_invalid.argmax())
        raise table.build_error(
            f"{table.get_cell_text(side_column, row_index)!r} under {table.headers[side_column]!r} "
            "is not long or short.",
            row_index,
        )
    return np.where(is_short, -np.abs(share_counts), share_counts)


def _read_market_values(table: SourceTable) -> np.ndarray:
    """Return the market value column of `table`, or NaN if there is none."""
    column = table.find_column("market_value")
    return np.full(len(table), np.nan) if column is None else table.read_numbers(column)


def _find_cash_rows(
    table: SourceTable, names: np.ndarray, is_known: np.ndarray, is_at_par: np.ndarray
) -> np.ndarray:
    """Return a mask of the cash and money-market rows. Raise if CASH, also a ticker, is ambiguous.

    A symbol's form marks a money-market fund only where `is_at_par`, at a price of 1.
    """
    row_texts = pc.binary_join_element_wise(*map(table.get_strings, range(len(table.headers))), " ")
    normalized_names = normalize_text(pa.array(names, pa.string()))
    is_named_cash = match_regex(normalized_names, _CASH_PATTERN)
    is_money_fund = (is_at_par & match_regex(normalized_names, _MONEY_FUND_SYMBOL_PATTERN)) | match_regex(
        normalize_text(row_texts), _MONEY_FUND_PATTERN
    )
    is_cash = (is_named_cash | is_money_fund) & ~is_known
    if (is_named_cash & is_known).any() and not is_cash.any():
        raise table.build_error(
            "CASH is a stock of this run, so this row could be shares or money. Write the money as $CASH, "
            "with 0 if there is none; CASH then counts as shares.",
            int((is_named_cash & is_known).argmax()),
        )
    return is_cash


def _check_cash_currency(table: SourceTable, is_cash: np.ndarray, account_currency: str | None) -> None:
    """Raise `DataError` if a cash row is not in `account_currency`."""
    column, value_column = table.find_column("currency"), table.find_column("market_value")
    header_code = value_column is not None and _HEADER_CURRENCY_PATTERN.search(table.headers[value_column])
    for row_index in np.flatnonzero(is_cash).tolist():
        cell = "" if column is None else table.get_cell_text(column, row_index)
        code = parse_currency_code(header_code[1] if header_code else cell)
        account_currency = account_currency or code
        if code not in (None, account_currency):
            raise table.build_error(
                f"this cash is in {code}. Give it in {account_currency}, the account's currency.", row_index
            )
