"""The reader of executed trades, from a broker's export."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from datafeeds.common.column_names import ROLE_ALIASES, normalize_name
from datafeeds.common.currency_codes import parse_currency_code
from datafeeds.common.errors import DataError
from datafeeds.settings import DataSettings
from datafeeds.tables.dates import parse_dates
from datafeeds.tables.numbers import is_missing_symbol, match_regex, normalize_text
from datafeeds.tables.read import read_sections
from datafeeds.tables.source_table import TOTAL_PATTERN, EmptyTableError, SourceTable, count_matching_cells
from datafeeds.tables.symbols import clean_symbol

FILL_COLUMNS = ["date", "symbol", "shares", "price", "commission", "currency", "key"]
# Aliases in priority order. Matching ignores case, accents, punctuation and bracketed units.
_RAW_ALIASES = {
    "date": "tradedate filledtime filledat filltime filldate exectime executiontime executiondate executedat "
    "transacttime transactiontime transactiondate activitydate rundate datetime date datum fecha data "
    "handelstag 成交日期 发生日期 交易日期 日期 約定日 timestamp time 成交时间",
    "symbol": " ".join(ROLE_ALIASES["symbol"]) + " tradingsymbol finsinstrument fininstrument",
    "shares": "quotedshares filledqty filledquantity filled executedquantity execqty fillquantity lastqty "
    "noofshares 成交数量 成交股数 約定数量 数量 " + " ".join(ROLE_ALIASES["shares"][:-1]),
    "close": "quotedprice tradeprice tprice fillprice filledprice filledavgprice avgfillprice execprice "
    "executionprice avgprice averageprice shareprice priceshare pricepershare unitprice lastpx price kurs "
    "koers cours precio prezzo 成交价格 成交均价 成交价 約定単価",
    "side": "side buysell bs action direction transcode transactiontype tradetype 买卖标志 买卖方向 操作 "
    "业务名称 売買区分 type transaction activity typ",
    "net": "netamount netcash 发生金额 清算金额 amount",
    "currency": "currencyprimary tradecurrency currencypriceshare " + " ".join(ROLE_ALIASES["currency"]),
    "key": "tradeid execid executionid fillid transactionid 成交编号 exectime datetime 成交时间 time",
    "level": "datadiscriminator levelofdetail",
    "status": "status orderstatus state",
}
_ALIASES = {role: [normalize_name(name) for name in names.split()] for role, names in _RAW_ALIASES.items()}
_REQUIRED_ROLES = ("date", "symbol", "shares", "close")
_OPTIONAL_SIDE_NAMES = ("type", "transaction", "activity", "typ")
"""Headers that may hold something other than the side, such as the order type."""
_SIDE_PREFIX = r"^((you|market|limit|stop|cancel|trade)[ :-]+)*"
_BUY_PATTERN = (
    rf"{_SIDE_PREFIX}(buy|bought|bot|b|purchase|cover|reinvest(ment| shares)|kauf|achat|compra)\b|买|買"
)
_SELL_PATTERN = rf"{_SIDE_PREFIX}(sell|sold|sld|s|ss|sale|short|verkauf|vente|venta|venda)\b|卖|賣|売"
_REVERSAL_PATTERN = r"^cancel |\(ca\.\)| cancel(l?ed trade)?\b"
_OTHER_ACTIVITY_PATTERN = (
    r"div|interest|split|transfer|journal|deposit|withdraw|fee|tax|sweep|distribution|merger|spin|expir|"
    r"^(bto|stc|sto|btc|spl|ach|acat.)$|红|股息|利息|转|申购|配号"
)
_OTHER_ASSET_PATTERN = r"(?i)^\s*(call|put|opt|(equity and index )?options?|forex|futures?|cfds?)\s*$"
_UNFILLED_PATTERN = r"^(cancel|reject|expired|pending|open|working|failed|new|submitted)"
_DETAIL_LEVELS = ("execution", "trade", "order")
_FEE_PATTERN = re.compile(
    r"(?!currency|withholding).*(commissions?|comm|fees?|stampduty.*|transactiontax|taxes|gebuhren|provision|"
    r"frais|佣金|手续费|印花税|过户费|规费|其他费用?|杂费|手数料)"
)
_TOTAL_FEE_PATTERN = re.compile(r"total(fees|commissions?)|费用合计")
_MAX_COST_FRACTION = 0.05
"""A net amount that implies higher costs is in another unit than the price, or is not a net amount."""


def read_fills(
    source: Any, settings: DataSettings, period: tuple[pd.Timestamp, pd.Timestamp]
) -> pd.DataFrame:
    """Return the purchases and sales in `source`, a file or a DataFrame, without any other activity.

    `settings` gives the parsing options. `period` is the first and last date on which the trades are
    expected, which decides between day-first and month-first dates.

    Returns:
        `date`, `symbol`, `shares` (negative for a sale), `price`, `commission` (with fees and taxes; NaN
        if the file states none), `currency` (of the price, or "") and `key` (the trade's identifier or
        time, after its column's name, or "").
    """
    try:
        sections = read_sections(source, "fills", settings)
    except EmptyTableError:  # A broker exports only the header on a day without trades.
        return pd.DataFrame(columns=FILL_COLUMNS)
    missing_roles = [
        [role for role in _REQUIRED_ROLES if not _find_columns(table, role)] for table in sections
    ]
    if all(missing_roles):
        table, roles = min(zip(sections, missing_roles, strict=True), key=lambda pair: len(pair[1]))
        raise DataError(
            f"{table.build_missing_column_error(roles[0])} A file of fills has a header such as "
            "date,symbol,shares,price,commission, with negative shares for a sale."
        )
    tables = [table for table, roles in zip(sections, missing_roles, strict=True) if not roles]
    return pd.concat([_parse_fills(table, period) for table in tables], ignore_index=True)


def _find_columns(table: SourceTable, role: str) -> list[int]:
    """Return the indices of the columns of `table` that may have `role`, best first."""
    full_names = [normalize_name(header) for header in table.headers]
    names = [
        name if name in _ALIASES[role] else _strip_units(header)
        for name, header in zip(full_names, table.headers, strict=True)
    ]
    overridden = [column for column, name in enumerate(full_names) if table.role_overrides.get(name) == role]
    return overridden or [
        column for alias in _ALIASES[role] for column, name in enumerate(names) if name == alias
    ]


def _strip_units(header: str) -> str:
    """Return the normalized `header` without a bracketed unit or a currency, as in "Price ($)"."""
    return normalize_name(re.sub(r"[(\[（].{0,40}[)\]）]| (in )?[A-Z]{3}$", "", header))


def _read_labels(table: SourceTable, role: str) -> pa.Array:
    """Return the normalized cells of the best column for `role` in `table`; all empty if it has none."""
    columns = _find_columns(table, role)
    return normalize_text(table.get_strings(columns[0])) if columns else pa.repeat("", len(table))


def _parse_fills(table: SourceTable, period: tuple[pd.Timestamp, pd.Timestamp]) -> pd.DataFrame:
    """Return the trades of one `table`, as `read_fills` does for `period`."""
    if not (is_trade := _find_trade_rows(table)).any():
        return pd.DataFrame(columns=FILL_COLUMNS)
    table.filter_rows(is_trade)
    shares, prices = (table.read_numbers(_find_columns(table, role)[0]) for role in ("shares", "close"))
    net_columns = _find_columns(table, "net")
    net_amounts = table.read_numbers(net_columns[0]) if net_columns else np.full(len(table), np.nan)
    if (sides := _read_sides(table)) is not None:
        signs = np.where(match_regex(sides, _BUY_PATTERN) != match_regex(sides, _REVERSAL_PATTERN), 1, -1)
        shares = signs * np.abs(shares)
    elif (shares >= 0).all() and (net_amounts < 0).any():
        shares = -np.sign(net_amounts) * shares
    symbols = table.get_strings(_find_columns(table, "symbol")[0])
    if (is_invalid := is_missing_symbol(symbols) | np.isnan(shares) | ~((prices > 0) | (shares == 0))).any():
        raise table.build_error(
            "this trade lacks its symbol, signed quantity or price.", int(is_invalid.argmax())
        )
    key_columns = _find_columns(table, "key")
    key_prefix = f"{normalize_name(table.headers[key_columns[0]])}=" if key_columns else ""
    currency_columns = _find_columns(table, "currency")
    currencies = table.get_strings(currency_columns[0]).to_pylist() if currency_columns else [""] * len(table)
    return pd.DataFrame(
        {
            "date": _read_dates(table, period),
            "symbol": [clean_symbol(symbol).removeprefix("=").strip('"') for symbol in symbols.to_pylist()],
            "shares": shares,
            "price": prices,
            "commission": _read_commissions(table, shares * prices, net_amounts),
            "currency": [parse_currency_code(text) or "" for text in currencies],
            "key": [key and key_prefix + key for key in _read_labels(table, "key").to_pylist()],
        }
    )


def _read_sides(table: SourceTable) -> pa.Array | None:
    """Return the cells of the column of `table` that says buy or sell, or `None` if there is none."""
    sides = {column: normalize_text(table.get_strings(column)) for column in _find_columns(table, "side")}
    for pattern in (f"{_BUY_PATTERN}|{_SELL_PATTERN}", _OTHER_ACTIVITY_PATTERN):
        for cells in sides.values():
            if match_regex(cells, pattern).any():
                return cells
    return next(
        (
            cells
            for column, cells in sides.items()
            if _strip_units(table.headers[column]) not in _OPTIONAL_SIDE_NAMES
        ),
        None,
    )


def _find_trade_rows(table: SourceTable) -> np.ndarray:
    """Return a mask of the rows of `table` that each state one executed trade of a stock.

    Raises `DataError` for a row with a quantity and a price whose side is not recognized.
    """
    symbols, levels = table.get_strings(_find_columns(table, "symbol")[0]), _read_labels(table, "level")
    has_shares, has_price = (match_regex(_read_labels(table, role), "[1-9]") for role in ("shares", "close"))
    is_total = match_regex(symbols, TOTAL_PATTERN) | match_regex(
        _read_labels(table, "date"), r"^(grand |sub.?)?total"
    )
    is_dated = match_regex(_read_labels(table, "date"), r"\d")
    is_trade = (~is_missing_symbol(symbols) | (is_dated & has_shares & has_price)) & ~is_total
    is_trade &= count_matching_cells(table, _OTHER_ASSET_PATTERN, is_trade) == match_regex(
        symbols, _OTHER_ASSET_PATTERN
    )
    # A statement may list an order, its executions and their tax lots.
    if level := next((name for name in _DETAIL_LEVELS if name in levels.to_pylist()), None):
        is_trade &= match_regex(levels, f"^{level}$")
    if "fill" not in normalize_name(table.headers[_find_columns(table, "shares")[0]]):
        is_trade &= ~match_regex(_read_labels(table, "status"), _UNFILLED_PATTERN)
    else:  # The order's filled part counts, even if the rest was cancelled.
        is_trade &= has_shares
    if (sides := _read_sides(table)) is None:
        return is_trade & (match_regex(_read_labels(table, "shares"), r"\d") | has_price)
    has_side = match_regex(sides, f"{_BUY_PATTERN}|{_SELL_PATTERN}")
    is_other = match_regex(sides, _OTHER_ACTIVITY_PATTERN)
    if (is_unknown := is_trade & has_shares & has_price & ~has_side & ~is_other).any():
        row_index = int(is_unknown.argmax())
        raise table.build_error(
            f"{sides[row_index].as_py()[:60]!r} is neither a purchase nor a sale. Write buy or sell, or "
            "remove the row.",
            row_index,
        )
    return is_trade & has_side & (has_shares | has_price)


def _read_dates(table: SourceTable, period: tuple[pd.Timestamp, pd.Timestamp]) -> np.ndarray:
    """Return the trade dates of `table`. An ambiguous field order is the one that ends within `period`."""
    column = _find_columns(table, "date")[0]
    cells = pc.replace_substring_regex(table.get_strings(column), r"^.* as of ", "")
    cells = pc.replace_substring_regex(cells, r"(\d)[;,] ?(\d\d:?\d\d:?\d\d)$", r"\1 \2")
    candidates = []
    for date_order in ("dmy", "mdy"):
        with suppress(DataError):
            candidates.append(parse_dates(cells, date_order, table.raw_table.uses_1904_epoch).times)
    plausible = [times for times in candidates if period[0] <= pd.Timestamp(times.max()) <= period[1]]
    times = plausible[0] if len(plausible) == 1 else table.parse_timestamps(cells)
    if np.isnat(times).any():
        row_index = int(np.isnat(times).argmax())
        raise table.build_error(
            f"{table.get_cell_text(column, row_index)!r} in column {table.headers[column]!r} is not a date. "
            "Write it as YYYY-MM-DD.",
            row_index,
        )
    return times.astype("M8[D]").astype(str)


def _read_commissions(table: SourceTable, values: np.ndarray, net_amounts: np.ndarray) -> np.ndarray:
    """Return each trade's costs: the fee columns of `table`, or else what `net_amounts` adds to `values`."""
    names = {
        column: _strip_units(header)
        for column, header in enumerate(table.headers)
        if not header.lower().startswith("currency")
    }
    total_columns = [column for column, name in names.items() if _TOTAL_FEE_PATTERN.fullmatch(name)]
    fee_columns = total_columns[:1] or [
        column for column, name in names.items() if _FEE_PATTERN.fullmatch(name)
    ]
    fees = [np.nan_to_num(table.read_numbers(column)) for column in fee_columns]
    if fees:  # Some brokers sign a fee as a cash flow. The opposite sign within a column is a rebate.
        return sum(fee * np.sign(fee.sum()) for fee in fees)
    implied_fees = np.sign(values) * np.abs(net_amounts) - values
    return np.where(np.abs(implied_fees) < _MAX_COST_FRACTION * np.abs(values), implied_fees, np.nan)
