"""Pre-trade checks on the latest prices, the user's holdings and the generated orders."""

import re
from typing import TYPE_CHECKING

import numpy as np

from datafeeds.common.calendars import format_timestamp, infer_trading_weekdays
from datafeeds.common.currency_codes import get_major_unit, infer_currency_from_suffix
from datafeeds.common.errors import UnsafeOrderError
from datafeeds.market import Market
from datafeeds.prices.anomalies import merge_doubts_file
from datafeeds.prices.gap_classification import LARGE_MOVE_THRESHOLDS, UNCERTAIN_QUOTE_RULE
from datafeeds.prices.gap_statistics import get_fold_change
from datafeeds.readers.holdings import Holdings
from datafeeds.settings import parse_split_override
from datafeeds.tables.symbols import find_symbol_indices, format_names, get_ticker
from datafeeds.trading.conditions import fill_forward
from morrow.settings import Settings

if TYPE_CHECKING:  # `morrow forecast` does not import the portfolio optimiser.
    from strategies.orders import OrderSheet

RECENT_BAR_COUNT = 5
LIMIT_TOLERANCE = 0.02
"""The fraction of equity by which share rounding and costs may exceed a limit."""
MAX_PRICE_RATIO = 1.4
"""The largest ratio between a broker's price, which may be of another day, and the last close."""


def check_holdings(holdings: Holdings, market: Market) -> list[str]:
    """Return warnings about the cash and the ignored rows of `holdings`.

    Raises `UnsafeOrderError` if a symbol or a price conflicts with `market`. A position that is unmatched or
    misvalued would be bought a second time.
    """
    symbols_by_root = {
        get_symbol_root(symbol): symbol for symbol in market.symbols if symbol not in holdings.shares
    }
    for name in sorted(holdings.shares.keys() - set(market.symbols)):
        if symbol := symbols_by_root.get(get_symbol_root(name)):
            raise UnsafeOrderError(
                f"The holdings have {name}, and the run has {symbol}. If they are one stock, write it as "
                f"{symbol}. If not, add the row {symbol},0."
            )
    quotes = dict(zip(market.symbols, fill_forward(market.raw_close)[-1], strict=True))
    for symbol, value in holdings.market_values.items():
        is_converted = get_major_unit(market.quote_currencies.get(symbol, ""))[0] not in ("", market.currency)
        price = value / (holdings.shares[symbol] or np.nan)
        if (
            price > 0
            and not is_converted
            and get_fold_change(price / quotes.get(symbol, np.nan)) > MAX_PRICE_RATIO
        ):
            raise UnsafeOrderError(
                f"The holdings value a share of {symbol} at {price:,.2f}, but its last close is "
                f"{quotes[symbol]:,.2f}. Check both for a split, another unit or an old date."
            )
    warnings = []
    if not holdings.cash:
        warnings.append("The holdings have no cash. If you have some, add a row such as CASH,25000.")
    if ignored_rows := format_names(holdings.ignored_rows):
        warnings.append(f"These rows are neither shares nor cash, so they are not counted: {ignored_rows}.")
    return warnings


def get_symbol_root(symbol: str) -> str:
    """Return `symbol` in upper case, without exchange prefix, exchange suffix or leading zeros."""
    ticker = get_ticker(symbol).upper()
    ticker = re.sub(r"\.\w+$| .*", "", ticker) if infer_currency_from_suffix(ticker) else ticker
    return re.sub(r"^(\w+:|[A-Z]{2}[.#]?(?=\d{4}))?0*", "", ticker)


def find_lagging_assets(market: Market) -> np.ndarray:
    """Return a mask of the assets of `market` that have a recent bar but none on the last date."""
    return np.isfinite(market.close[-RECENT_BAR_COUNT:]).any(axis=0) & np.isnan(market.close[-1])


def check_last_date_coverage(market: Market, settings: Settings) -> None:
    """Raise `UnsafeOrderError` if at least half of the active assets lack the last bar of `market`.

    An asset that never trades on that weekday does not count, and `settings.end` can confirm the date.
    """
    has_bar, dates, last_date = np.isfinite(market.close), market.dates.to_numpy(), market.dates[-1]
    lagging_indices = np.flatnonzero(find_lagging_assets(market))
    active_count = has_bar[-1].sum() + len(lagging_indices)
    overdue_indices = [
        asset_index
        for asset_index in lagging_indices
        if infer_trading_weekdays(dates[has_bar[:, asset_index]])[last_date.weekday()]
    ]
    if 2 * len(overdue_indices) >= active_count and settings.end != last_date.date():
        common_index = np.flatnonzero(has_bar[:, overdue_indices].any(axis=1))[-1]
        common_date = format_timestamp(dates[common_index])[:10]
        symbol_list = format_names(market.symbols[asset_index] for asset_index in overdue_indices)
        raise UnsafeOrderError(
            f"The data runs to {format_timestamp(last_date)}, but that date has no bar for {symbol_list}. "
            f"Update their prices, or give --end {common_date} to decide at that close. If their market was "
            f"closed, give --end {last_date.date()}."
        )


def check_last_prices(market: Market, settings: Settings) -> None:
    """Raise `UnsafeOrderError` if the last bar of `market` has an ambiguous unit or an unconfirmed jump.

    That bar sizes every order, and no later bar corroborates it. A split override in `settings`
    confirms a jump.
    """
    if ambiguous_quotes := [note.detail for note in market.notes if note.rule == UNCERTAIN_QUOTE_RULE]:
        raise UnsafeOrderError(
            f"{ambiguous_quotes[0]} Orders need the true price: correct the file or, if the latest "
            "prices are right, give the jump as a split, with --splits SYMBOL:DATE=RATIO."
        )
    splits = map(parse_split_override, merge_doubts_file(settings).splits)
    confirmed_indices = find_symbol_indices(
        (get_ticker(split.symbol) for split in splits if split.ex_date == market.dates[-1].date()),
        [get_ticker(symbol) for symbol in market.symbols],
    )
    price_ratios = market.close[-1] / fill_forward(market.close[:-1])[-1]
    for asset_index in np.flatnonzero(
        (price_ratios < LARGE_MOVE_THRESHOLDS[0]) | (price_ratios > LARGE_MOVE_THRESHOLDS[1])
    ):
        if asset_index not in confirmed_indices:
            symbol, last_date = market.symbols[asset_index], market.dates[-1].date()
            raise UnsafeOrderError(
                f"{symbol} moves {price_ratios[asset_index] - 1:+.0%} on the last bar, {last_date}. "
                f"Check that price. If the move was real, give --splits {symbol}:{last_date}=1; "
                "if it was a split, give its ratio instead."
            )


def check_orders(sheet: OrderSheet, cash: float, settings: Settings, strategy: str) -> None:
    """Raise `UnsafeOrderError` if the orders in `sheet` are not finite or break an account limit.

    The limits are the available `cash`, and the gross exposure and short-selling rules in `settings`.
    They are recomputed from the printed table. The `strategy` long-short needs no `shorts`.
    """
    table, tolerance = sheet.table, LIMIT_TOLERANCE * sheet.equity
    shares_before, shares_after = table["held_shares"], table["held_shares"] + table["order_shares"]
    gross_before, gross_after = (
        (shares * table["price"]).abs().sum() for shares in (shares_before, shares_after)
    )
    gross_limit = max(gross_before, settings.gross_limit * sheet.equity)
    violations = {
        "they hold a figure that is not a number": not np.isfinite(table[["price", "order_value"]]).all(
            axis=None
        ),
        "they cost more than the cash": table["order_value"].sum() > max(cash, 0) + tolerance,
        "they would hold more than --max-gross allows": gross_after > gross_limit + tolerance,
        "they sell more than is held": not (settings.shorts or strategy == "long-short")
        and (shares_after < np.minimum(shares_before, 0) - 1e-9).any(),
    }
    if violation := next(
        (description for description, is_violated in violations.items() if is_violated), None
    ):
        raise UnsafeOrderError(
            f"The orders are withheld, since {violation}, on equity of {sheet.equity:,.2f}. "
            "Check the last prices and the holdings."
        )
