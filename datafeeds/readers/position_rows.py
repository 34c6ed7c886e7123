"""Select the rows of a broker's export that state each position once."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from datafeeds.common.column_names import normalize_name
from datafeeds.tables.numbers import match_regex, normalize_text
from datafeeds.tables.raw_table import DATE_PATTERN
from datafeeds.tables.sections import concatenate_sections, get_column_keys
from datafeeds.tables.source_table import SourceTable, count_matching_cells
from datafeeds.tables.symbols import format_names

_EVENT_HEADER_PATTERN = re.compile(
    r"(?i)trade.?date|settle|transaction|transfer|proceeds|commission|accrual|date.?time|order|"
    r"\b(trades|actions?|activity|ex.?date|buy.sell)\b"
)
_TRANSACTION_HEADER_PATTERN = re.compile(
    r"trans(action)?(type|code|id|date)|(settle(ment)?|activity|exec(ution)?|fill)(date|time)|"
    r"(order|trade|exec)(id|no|number)|proceeds|buysell"
)
"""Matches the normalized headers that only a table of transactions has."""
_TRADE_PATTERN = r"^(you |market |limit )?(buy|sell|bought|sold|bot|sld|purchase|sale|kauf|verkauf)\b"
_TRADE_HEADER_PATTERN = re.compile(r"(action|type|typ|activity|transaction|operation|side|direction)$")
_SNAPSHOT_HEADER_PATTERN = re.compile(r"asof(date)?|(report|statement|snapshot|position|valuation)date")
_ACCOUNT_HEADER_PATTERN = re.compile(r"(client)?(account|acct|portfolio)(number|name|id|no)?")
_SUMMARY_PATTERN = r"(?i)^\s*(summary|position|(sub.?)?totals?):?\s*$"
_DATE_CELL_PATTERN = f"^(?:{DATE_PATTERN.pattern})"


def select_position_tables(sections: Sequence[SourceTable]) -> tuple[list[SourceTable], list[SourceTable]]:
    """Return the tables of positions among `sections`, and the omitted sections.

    Sections with the same header, such as one for each account, are joined. Tables of events, such as
    trades and dividends, are omitted.

    Raises:
        DataError: No section lists positions, or several sheets or dates do.
    """
    groups: dict[tuple, list[SourceTable]] = {}
    for section in sections:
        groups.setdefault(tuple(get_column_keys(section.raw_table)), []).append(section)
    ranks = [_rank_section(group[0], is_only_table=len(groups) == 1) for group in groups.values()]
    selected = [group for group, rank in zip(groups.values(), ranks, strict=True) if rank == max(*ranks, 1)]
    if not selected and len(groups) == 1:
        raise sections[0].build_error(
            f"column {_find_transaction_header(sections[0])!r} shows that it lists transactions, whose sum "
            "may differ from the positions. Export the positions, or remove that column from a list of lots."
        )
    if not selected:
        raise sections[0].build_error(
            "none of its tables lists positions, with a symbol and a number of shares. Export the positions."
        )
    if len(sheet_names := dict.fromkeys(section.name for group in selected for section in group)) > 1:
        raise sections[0].build_error(
            f"several sheets list positions: {format_names(sheet_names)}. Keep one, or join them."
        )
    for section in (section for group in selected for section in group[1:]):
        if (date := DATE_PATTERN.search(section.raw_table.title)) and re.search(r"20\d\d", date[0]):
            raise section.build_error("another dated list of positions starts here. Keep the latest only.", 0)
    tables = [
        SourceTable(
            group[0].name,
            group[0].stem,
            concatenate_sections([section.raw_table for section in group]),
            group[0].settings,
        )
        for group in selected
    ]
    return tables, [section for group in groups.values() if group not in selected for section in group]


def check_single_snapshot(table: SourceTable) -> None:
    """Raise `DataError` if `table` lists its positions again for each of several dates.

    Under a plain Date header, which may give the dates of lots, two symbols must share their dates.
    """
    groups = table.read_categories(table.require_column("symbol")).group_row_indices()
    for column, name in enumerate(map(normalize_name, table.headers)):
        if name == "date" or _SNAPSHOT_HEADER_PATTERN.fullmatch(name):
            dates = table.get_strings(column).to_numpy(zero_copy_only=False)
            counts = Counter(frozenset(dates[indices]) - {""} for indices in groups)
            if any(len(key) > 1 and (count > 1 or name != "date") for key, count in counts.items()):
                raise table.build_error(
                    f"it lists positions for several dates under {table.headers[column]!r}. Keep the latest "
                    "date only, or rename the column Acquired if the rows are lots."
                )


def check_lot_signs(table: SourceTable, share_counts: np.ndarray) -> None:
    """Raise `DataError` if a symbol's dated rows in one account of `table` are purchases and sales.

    `share_counts` holds the signed shares of each row.
    """
    is_dated = count_matching_cells(table, _DATE_CELL_PATTERN, np.ones(len(table), bool)) > 0
    symbols, accounts = table.read_categories(table.require_column("symbol")), _read_accounts(table)
    long_keys = {
        (symbols.codes[index], accounts[index]) for index in np.flatnonzero(is_dated & (share_counts > 0))
    }
    for index in np.flatnonzero(is_dated & (share_counts < 0)).tolist():
        if (symbols.codes[index], accounts[index]) in long_keys:
            raise table.build_error(
                f"{symbols.names[symbols.codes[index]]} is both bought and sold, so the table lists "
                "transactions. Export the positions.",
                index,
            )


def drop_itemizing_rows(table: SourceTable) -> None:
    """Drop from `table` the rows, such as tax lots, that itemize another row's position.

    A row is a summary if a cell says so, or if it alone has no date and equals the sum of the others.

    Raises:
        DataError: The rows marked as a summary differ from the sum of the others, or two rows could be
            either equal lots or a summary and its lot.
    """
    symbol_column, all_rows = table.require_column("symbol"), np.ones(len(table), bool)
    share_counts = table.read_numbers(table.require_column("shares"))
    is_marked = count_matching_cells(table, _SUMMARY_PATTERN, all_rows) > 0
    date_counts = count_matching_cells(table, _DATE_CELL_PATTERN, all_rows)
    is_unlabelled = match_regex(normalize_text(table.get_strings(symbol_column)), f"^$|{_DATE_CELL_PATTERN}")
    is_lot = is_unlabelled & (date_counts > 0) & ~np.isnan(share_counts)
    # A lot without a symbol belongs to the position above it.
    owner_indices = np.maximum.accumulate(np.where(is_lot, 0, np.arange(len(table))))
    categories = table.read_categories(symbol_column)
    is_kept, accounts = all_rows.copy(), _read_accounts(table)
    paired_lot_indices: list[int] = []
    for indices in categories._replace(codes=categories.codes[owner_indices]).group_row_indices():
        if len(indices) < 2 or is_unlabelled[indices[0]]:
            continue
        is_summary = is_marked[indices]
        if not is_summary.any():
            is_summary = date_counts[indices] < date_counts[indices].max()
            if is_lot[indices].any():
                is_summary = ~is_lot[indices]
            elif not set(accounts[indices[is_summary]]) <= {"", *accounts[indices[~is_summary]]}:
                continue  # An undated position in one account does not summarize another account.
        total, itemized = share_counts[indices[is_summary]].sum(), share_counts[indices[~is_summary]].sum()
        if is_summary.all() or not is_summary.any():
            continue
        is_equal = np.isclose(total, itemized, rtol=1e-4)
        if is_equal and len(indices) == 2 and not (is_marked | is_lot)[indices].any():
            paired_lot_indices.append(int(indices[~is_summary][0]))
        elif is_equal:
            is_kept[indices[~is_summary]] = False
        elif is_marked[indices].any() and not np.isnan(total + itemized):
            raise table.build_error(
                f"the summary of {table.get_cell_text(symbol_column, indices[0])} has {total:,g} shares, but "
                f"its other rows add up to {itemized:,g}. Keep the summary or the lots.",
                int(indices[is_summary][0]),
            )
    if paired_lot_indices and is_kept.all():  # No other position shows that the table has summaries.
        raise table.build_error(
            f"this dated row of {table.get_cell_text(symbol_column, paired_lot_indices[0])} may repeat its "
            "undated row or be a second lot. Remove one, or date both.",
            paired_lot_indices[0],
        )
    is_kept[paired_lot_indices] = False
    table.filter_rows(is_kept)


def _find_transaction_header(section: SourceTable) -> str | None:
    """Return the header of a column that shows that `section` lists transactions, or `None`.

    In a table without dates, Buy and Sell in the side column mean long and short.
    """
    has_dates = count_matching_cells(section, _DATE_CELL_PATTERN, np.ones(len(section), bool)).any()
    side_columns = [] if has_dates else section.columns_by_role.get("side", [])
    for column, name in enumerate(map(normalize_name, section.headers)):
        if _TRANSACTION_HEADER_PATTERN.fullmatch(name) or (
            _TRADE_HEADER_PATTERN.search(name)
            and column not in side_columns
            and _has_trade_labels(section, column)
        ):
            return section.headers[column]
    return None


def _has_trade_labels(section: SourceTable, column: int) -> bool:
    cells = normalize_text(section.get_strings(column))
    return bool((match_regex(cells, _TRADE_PATTERN) & ~match_regex(cells, r"\bhold\b")).any())


def _read_accounts(table: SourceTable) -> np.ndarray:
    """Return the account of each row of `table`, or "" where it names none."""
    for column, header in enumerate(table.headers):
        if _ACCOUNT_HEADER_PATTERN.fullmatch(normalize_name(header)):
            return table.get_strings(column).to_numpy(zero_copy_only=False)
    return np.full(len(table), "", object)


def _rank_section(section: SourceTable, is_only_table: bool) -> int:
    """Return 2 if `section` lists positions, 1 if it may, and 0 if it does not.

    A header that names an event gives 1 beside market values, unless it is the first, and otherwise 0.
    If `is_only_table`, only a column of transactions rules it out, since lots have trade dates too.
    """
    if _find_transaction_header(section):
        return 0
    if is_only_table:
        return 1
    if not {"symbol", "shares"} <= section.columns_by_role.keys():
        return 0
    is_event_header = [bool(_EVENT_HEADER_PATTERN.search(header)) for header in section.headers]
    return (
        int("market_value" in section.columns_by_role and not is_event_header[0])
        if any(is_event_header)
        else 2
    )
