"""Converts a live account's stored fills to the simulator's units, and measures their slippage."""

import numpy as np
import pandas as pd

from datafeeds.common.calendars import format_timestamp
from datafeeds.common.currency_codes import get_major_unit
from datafeeds.common.errors import DataError
from datafeeds.prices.corporate_actions import MIN_SPLIT_RATIO
from datafeeds.prices.split_ratios import compute_share_steps, infer_split_ratios
from datafeeds.readers.fills import FILL_COLUMNS
from datafeeds.tables.symbols import format_names
from morrow.live.account_state import AccountState
from morrow.live.fill_import import FillRow, find_covered_dates
from morrow.live.seen_bars import SeenBars
from strategies.point_in_time.costs import BPS, CostModel
from strategies.simulation.backtest import FILL
from strategies.simulation.replay import BrokerActivity
from strategies.simulation.sizing import Fills, price_fills

SLIPPAGE_COLUMNS = (
    "date symbol shares price quote value slippage_bps assumed_slippage_bps commission_bps "
    "assumed_commission_bps"
)


def build_broker_activity(
    state: AccountState, costs: CostModel, seen: SeenBars, start_index: int
) -> tuple[BrokerActivity, pd.DataFrame, list[str]]:
    """Return the fills of `state` for the simulator, a table of their slippage, and notes.

    `costs` gives the market and the backtest's assumptions, `seen` the restatements of its closes, and
    `start_index` the account's first bar.
    """
    market, notes = costs.conditions.market, []
    dates = np.array([format_timestamp(date) for date in market.dates[start_index + 1 :]], str)
    is_covered = find_covered_dates(dates, state.fill_periods)
    table = pd.DataFrame(state.fills, columns=FILL_COLUMNS)
    if (is_pending := table["date"] > format_timestamp(market.dates[-1])).any():
        notes.append(f"The fills from {table['date'][is_pending].min()} on wait for their bars.")
    table = table[~is_pending]
    offsets = dates.searchsorted(table["date"].to_numpy(str))  # An overnight trade counts on the next bar.
    is_covered[offsets] = True
    if not is_covered.any():
        return BrokerActivity(), pd.DataFrame(columns=SLIPPAGE_COLUMNS.split()), notes
    if table["commission"].isna().any():
        notes.append("Where the export states no commission, the backtest's is charged.")
    first_real_offset = 0 if state.holdings_digest else int(is_covered.argmax())
    fills, slippage, rows_by_offset = {}, [], dict(list(table.groupby(offsets)))
    for offset in np.flatnonzero(is_covered).tolist():
        bar_index = start_index + 1 + offset
        fills[bar_index], bar_slippage = _convert_fills(
            rows_by_offset.get(offset, table[:0]), bar_index, costs, seen
        )
        slippage.append(bar_slippage)
    activity = BrokerActivity(
        fills, _compute_dividend_fractions(costs, seen, start_index + 1 + first_real_offset)
    )
    return activity, pd.concat(slippage, ignore_index=True), notes


def _convert_fills(
    rows: pd.DataFrame, bar_index: int, costs: CostModel, seen: SeenBars
) -> tuple[Fills, pd.DataFrame]:
    """Return the fills in `rows`, all on `bar_index`, in adjusted shares, and their `SLIPPAGE_COLUMNS`."""
    conditions, market = costs.conditions, costs.conditions.market
    asset_indices = pd.Index(market.symbols).get_indexer(rows["symbol"])
    units = [_infer_units(row, bar_index, costs, seen) for row in rows.to_dict("records")]
    share_units, price_units = np.reshape(units, (-1, 2)).T
    shares = rows["shares"].to_numpy(float) * share_units
    prices = rows["price"].to_numpy(float) * price_units / share_units
    quotes = np.where(
        conditions.has_bar[bar_index], conditions.fill_price[bar_index], conditions.last_close[bar_index]
    )
    assumed = price_fills(costs, bar_index - 1, asset_indices, shares, quotes)
    commissions = rows["commission"].to_numpy(float)
    commissions = np.where(np.isnan(commissions), costs.compute_commissions(shares * prices), commissions)
    values = np.abs(shares) * assumed.quotes
    columns = [
        market.dates[[bar_index] * len(rows)],
        rows["symbol"].to_numpy(),
        rows["shares"].to_numpy(float),
        prices * share_units,
        assumed.quotes * share_units,
        values,
        *(shares * (paid - assumed.quotes) / values / BPS for paid in (prices, assumed.prices)),
        *(paid / values / BPS for paid in (commissions, assumed.commissions)),
    ]
    slippage = pd.DataFrame(dict(zip(SLIPPAGE_COLUMNS.split(), columns, strict=True)))
    return Fills(asset_indices, shares, assumed.quotes, prices, commissions), slippage


def _infer_units(row: FillRow, bar_index: int, costs: CostModel, seen: SeenBars) -> tuple[float, float]:
    """Return the adjusted shares in one share of the fill `row`, and the value of one unit of its price.

    The price shows whether the fill precedes a split for which the closes were restated, and whether it is
    in pence. Raises `DataError` if it fits no unit, or is in another currency than the account.
    """
    market, symbol = costs.conditions.market, row["symbol"]
    asset_index = market.symbols.index(symbol)
    currency, minor_unit = get_major_unit(row["currency"] or market.quote_currencies.get(symbol, ""))
    if currency and market.currency and currency != get_major_unit(market.currency)[0]:
        raise DataError(
            f"--fills prices {symbol} on {row['date']} in {currency}, but the account is in "
            f"{market.currency}. Convert the price, and write {market.currency} in a currency column."
        )
    cell, restatements = (bar_index, asset_index), seen.restatements[:, asset_index]
    factor = costs.liquidity.adjusted_shares_per_share[cell]
    bar_prices = [costs.conditions.last_close[cell], market.open[cell], market.low[cell], market.high[cell]]
    low, high = np.nanmin(bar_prices) * factor, np.nanmax(bar_prices) * factor
    candidates = [
        (restatement, price_unit)
        for restatement in dict.fromkeys([restatements[bar_index - len(market)], *restatements[::-1], 1.0])
        for price_unit in (1.0, minor_unit, 1 / get_major_unit(market.currency or "")[1])
    ]
    for restatement, price_unit in candidates:
        if low / MIN_SPLIT_RATIO < row["price"] * price_unit / restatement < high * MIN_SPLIT_RATIO:
            return restatement * factor, price_unit
    raise DataError(
        f"--fills has {symbol} at {row['price']:g} on {row['date']}, when it traded from {low:.6g} to "
        f"{high:.6g}. Check both files for a split, another unit or another listing."
    )


def _compute_dividend_fractions(costs: CostModel, seen: SeenBars, first_index: int) -> dict[int, np.ndarray]:
    """Return, for each bar from `first_index`, the fraction of each adjusted position that is a dividend.

    Adjusted prices reinvest dividends, but a broker pays them in cash, and only a split changes the shares.
    """
    window = slice(first_index - 1 - len(costs.conditions.market), None)
    factors = costs.liquidity.adjusted_shares_per_share[window] * seen.restatements[window]
    steps = factors[:-1] / factors[1:]
    split_ratios = infer_split_ratios(steps, compute_share_steps(costs.conditions.market)[first_index:])
    return dict(enumerate(1 - split_ratios / steps, first_index))


def describe_slippage(slippage: pd.DataFrame) -> list[str]:
    """Return a sentence with the value-weighted costs in the table `slippage`; none if it is empty."""
    if slippage.empty:
        return []
    means = slippage.filter(like="_bps").mul(slippage["value"], axis=0).sum() / slippage["value"].sum()
    return [
        f"Slippage on the broker's {len(slippage):,} fills: {means['slippage_bps']:.1f} bps, where the "
        f"backtest assumes {means['assumed_slippage_bps']:.1f}. Commissions: {means['commission_bps']:.1f} "
        f"bps, where it assumes {means['assumed_commission_bps']:.1f}."
    ]


def describe_simulated_dates(
    trades: pd.DataFrame, broker: BrokerActivity, dates: pd.DatetimeIndex
) -> list[str]:
    """Return a sentence on the `dates` on which a real account's `trades` are not the `broker`'s."""
    uncovered_dates = dates[sorted(broker.dividend_fractions.keys() - broker.fills.keys())]
    simulated_dates = uncovered_dates[uncovered_dates.isin(trades["date"][trades["kind"] == FILL])]
    date_list = format_names(map(format_timestamp, simulated_dates), 3)
    return [f"No export covers {date_list}, so those fills are simulated."] if date_list else []
