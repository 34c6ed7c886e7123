"""Extract the closing cash balance from a statement that reports it apart from the positions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from datafeeds.common.column_names import normalize_name
from datafeeds.common.currency_codes import parse_currency_code
from datafeeds.tables.source_table import SourceTable, count_matching_cells

_BALANCE_PATTERN = r"(?i)^\s*(ending|closing) cash( balance)?\s*$"
_BASE_CURRENCY_PATTERN = r"(?i)^\s*base currency\s*$"


def extract_cash_tables(
    sections: Sequence[SourceTable], account_currency: str | None
) -> dict[SourceTable, SourceTable]:
    """Map each cash report among `sections` to a holdings table of its closing balances.

    Interactive Brokers lists the balance in each currency, and their sum in the base currency. The sum is
    used if it is the only balance or is in `account_currency`, and otherwise the other rows are.
    """
    base_currency = _find_base_currency(sections)
    tables = {}
    for section in sections:
        if (balances := _read_balances(section)) is None:
            continue
        amounts, is_balance = balances
        cells = section.get_strings(section.require_column("currency")).to_pylist()
        is_sum = is_balance & np.array([cell.lower().startswith("base") for cell in cells])
        uses_sum = (is_sum == is_balance).all() or (
            is_sum.any() and base_currency is not None and account_currency in (None, base_currency)
        )
        row_indices = np.flatnonzero(is_sum if uses_sum else is_balance & ~is_sum)
        codes = [(base_currency or "") if uses_sum else cells[index] for index in row_indices]
        raw_table = replace(
            section.raw_table,
            headers=["symbol", "shares", "currency"],
            columns=[pa.repeat("$CASH", len(codes)), pa.array(amounts[row_indices]), pa.array(codes)],
            line_numbers=section.raw_table.line_numbers[row_indices],
        )
        tables[section] = SourceTable(section.name, section.stem, raw_table, section.settings)
    return tables


def _read_balances(section: SourceTable) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the amounts in `section` and a mask of its closing balances, or `None` if it has none."""
    names, all_rows = [normalize_name(header) for header in section.headers], np.ones(len(section), bool)
    if "currency" not in section.columns_by_role:
        return None
    if "endingcash" in names:
        return section.read_numbers(names.index("endingcash")), all_rows
    if "total" in names and (is_balance := count_matching_cells(section, _BALANCE_PATTERN, all_rows)).any():
        return section.read_numbers(names.index("total")), is_balance > 0
    return None


def _find_base_currency(sections: Sequence[SourceTable]) -> str | None:
    """Return the currency in the row of `sections` that is labelled Base Currency, or `None`."""
    codes = (
        parse_currency_code(section.get_cell_text(column, row_index))
        for section in sections
        for row_index in np.flatnonzero(
            count_matching_cells(section, _BASE_CURRENCY_PATTERN, np.ones(len(section), bool))
        ).tolist()
        for column in range(len(section.headers))
    )
    return next(filter(None, codes), None)
