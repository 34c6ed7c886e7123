"""Merges a broker's exports into a live account's state, counting each trade once."""

from collections import Counter, defaultdict
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from datafeeds.common.calendars import infer_frequency
from datafeeds.common.errors import DataError, SettingsError
from datafeeds.readers.fills import read_fills
from datafeeds.readers.holdings import ISIN_PATTERN
from datafeeds.tables.symbols import find_symbol_indices, format_names, get_ticker
from morrow.live.account_state import AccountState
from morrow.live.pre_trade_checks import get_symbol_root
from morrow.pipeline.plan import Plan

_MAX_DAYS_AHEAD = 7
"""How far an export's dates are expected to run past the last bar."""
type FillRow = dict[str, Any]


def import_fills(state: AccountState, source: Any, plan: Plan) -> tuple[AccountState, list[str]]:
    """Return `state` with the trades of the export `source`, in the market of `plan`, and notes on them.

    The decisions from the first date that changes are discarded, since they were made on other positions.
    """
    market = plan.market
    if infer_frequency(market.dates.to_numpy()) != "daily":
        raise SettingsError("--fills needs a run on daily bars.")
    period = pd.Timestamp(state.start_date), market.dates[-1] + pd.Timedelta(days=_MAX_DAYS_AHEAD)
    table = read_fills(source, plan.settings, period)
    if not (is_live := table["date"] > state.start_date).any():
        return state, [f"The export has no trade after the account's start, {state.start_date}."]
    fill_period = [max(table["date"].min(), state.start_date), table["date"].max()]
    table = table[is_live]
    symbols = _match_symbols(table["symbol"].tolist(), market.symbols)
    notes = []
    if unknown_symbols := sorted(set(table["symbol"][(symbols == "") & (table["shares"] != 0)])):
        if all(map(ISIN_PATTERN.fullmatch, table["symbol"])) and not symbols.any():
            raise DataError(
                f"--fills names stocks by ISIN, such as {unknown_symbols[0]}, but the run by symbol, such as "
                f"{market.symbols[0]}. Add a symbol column."
            )
        notes.append(
            f"These trades are not in the run, so they are left out: {format_names(unknown_symbols)}."
        )
    fills, changed_dates = merge_fills(
        state.fills, table.assign(symbol=symbols)[symbols != ""].to_dict("records")
    )
    periods = state.fill_periods
    if not any(first <= fill_period[0] and fill_period[1] <= last for first, last in periods):
        periods = [*periods, fill_period]
        dates = np.array(list(state.decisions), str)
        changed_dates += dates[
            find_covered_dates(dates, periods) & ~find_covered_dates(dates, state.fill_periods)
        ].tolist()
    decisions = {
        date: decision
        for date, decision in state.decisions.items()
        if not changed_dates or date < min(changed_dates) or date == state.start_date
    }
    notes.append(f"The broker's fills on record: {len(fills):,}. Before this export: {len(state.fills):,}.")
    return replace(state, fills=fills, fill_periods=periods, decisions=decisions), notes


def merge_fills(stored: list[FillRow], imported: list[FillRow]) -> tuple[list[FillRow], list[str]]:
    """Return the `stored` fills updated by the `imported` ones, and the dates that changed.

    Exports overlap, and may list an order whole or in parts. So for each date, symbol and side, the imported
    fills replace the stored ones, unless they are among those, or their identifiers show them to be others.
    If a date and symbol have only rows of 0 shares, their stored fills are deleted.
    """

    def group_fills(rows: list[FillRow]) -> dict[tuple, list[FillRow]]:
        groups = defaultdict(list)
        for row in rows:
            groups[row["date"], row["symbol"], row["shares"] > 0].append(row)
        return groups

    get_cell = itemgetter("date", "symbol")
    trades = [row for row in imported if row["shares"]]
    deleted_cells = (set(map(get_cell, imported)) - set(map(get_cell, trades))) & set(map(get_cell, stored))
    groups = group_fills([row for row in stored if get_cell(row) not in deleted_cells])
    changed_dates = [date for date, _ in deleted_cells]
    for group, rows in group_fills(trades).items():
        if not _count_fills(rows) <= _count_fills(groups[group]):
            groups[group] = _select_other_fills(groups[group], rows) + rows
            changed_dates.append(group[0])
    return [row for _, rows in sorted(groups.items()) for row in rows], changed_dates


def _count_fills(rows: list[FillRow], names: tuple[str, ...] = ("shares", "price", "commission")) -> Counter:
    """Return how often each combination of the fields `names` occurs in `rows`."""
    return Counter(tuple(str(row[name]) for name in names) for row in rows)


def _select_other_fills(stored: list[FillRow], imported: list[FillRow]) -> list[FillRow]:
    """Return the `stored` fills whose keys show that they are not among the `imported` ones."""
    keys = {row["key"] for row in imported}
    key_columns = {row["key"].partition("=")[0] for row in (*stored, *imported)}
    shared_rows = [row for row in stored if row["key"] in keys]
    is_repeated = _count_fills(stored, ("shares", "price")) <= _count_fills(imported, ("shares", "price"))
    is_regrouped = not _count_fills(shared_rows, ("shares",)) <= _count_fills(imported, ("shares",))
    if len(key_columns) > 1 or "" in key_columns or is_repeated or is_regrouped:
        return []
    return [row for row in stored if row["key"] not in keys]


def _match_symbols(names: list[str], symbols: tuple[str, ...]) -> np.ndarray:
    """Return the one of `symbols` that each of `names` denotes, or "". Brokers omit the exchange's code."""
    roots = [get_symbol_root(symbol) for symbol in symbols]
    root_counts = Counter(roots)
    symbol_by_root = {
        root: symbol for root, symbol in zip(roots, symbols, strict=True) if root_counts[root] == 1
    }
    indices = find_symbol_indices(names, [get_ticker(symbol) for symbol in symbols])
    return np.array(
        [
            symbols[index] if index >= 0 else symbol_by_root.get(get_symbol_root(name), "")
            for name, index in zip(names, indices, strict=True)
        ],
        object,
    )


def find_covered_dates(dates: np.ndarray, periods: list[list[str]]) -> np.ndarray:
    """Return a mask of the ISO 8601 `dates` that lie within one of `periods`."""
    is_covered = np.zeros(len(dates), bool)
    for first_date, last_date in periods:
        is_covered |= (dates >= first_date) & (dates <= last_date)
    return is_covered
