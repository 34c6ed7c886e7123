"""Each position from the trade that opened it to the one that closed it."""

import numpy as np
import pandas as pd

from datafeeds.market import Market
from datafeeds.trading.conditions import fill_forward
from morrow.metrics.positions import add_cell_indices
from strategies.simulation.backtest import REVERSAL, SETTLEMENT, WRITE_OFF

COLUMNS = ["symbol", "opened", "closed", "bars", "profit", "return"]
_ZERO_POSITION_TOLERANCE = 1e-10  # of the largest trade in the stock so far


def build_round_trips(trades: pd.DataFrame, market: Market) -> pd.DataFrame:
    """Return a row for each position in `trades`, with open ones valued at the last close of `market`.

    An open position has no `closed` date. Profits are after trading costs, and the return is on the
    position's peak capital.
    """
    if trades.empty:
        return pd.DataFrame(columns=COLUMNS)
    legs = _split_into_legs(add_cell_indices(trades, market))
    by_trip = legs.groupby("trip")
    first, last = by_trip[["bar_index", "asset_index"]].first(), by_trip[["bar_index", "after"]].last()
    capital = (by_trip["paid"].cumsum() * by_trip["sign"].transform("first")).where(legs["adds"])
    peak_capital, is_open = capital.groupby(legs["trip"]).max(), (last["after"] != 0).to_numpy()
    last_closes = np.zeros(len(last))
    last_closes[is_open] = fill_forward(market.close[:, first["asset_index"][is_open]])[-1]
    profits = last["after"] * last_closes - by_trip["paid"].sum()
    trips = {
        "symbol": pd.Index(market.symbols).take(first["asset_index"]),
        "opened": market.dates.take(first["bar_index"]),
        "closed": market.dates.take(last["bar_index"]).where(~is_open),
        "bars": last["bar_index"].mask(is_open, len(market) - 1) - first["bar_index"],
        "profit": profits,
        "return": profits / peak_capital.where(peak_capital > 0),
    }
    return pd.DataFrame(trips).sort_values(["opened", "symbol"], kind="stable", ignore_index=True)


def compute_positions(shares: np.ndarray, asset_indices: np.ndarray) -> np.ndarray:
    """Return the position after each trade of `shares` in `asset_indices`, exactly 0 once it is closed."""
    by_asset = pd.DataFrame({"shares": shares, "size": np.abs(shares)}).groupby(asset_indices, sort=False)
    positions, largest_sizes = by_asset["shares"].cumsum().to_numpy(), by_asset["size"].cummax().to_numpy()
    return np.where(np.abs(positions) < _ZERO_POSITION_TOLERANCE * largest_sizes, 0.0, positions)


def _split_into_legs(trades: pd.DataFrame) -> pd.DataFrame:
    """Return the legs of `trades`, each with its `trip`, the cash `paid` and the shares held `after` it.

    A trade from long to short is two legs, and a settlement belongs to the trip that was written off.
    """
    order = np.argsort(trades["asset_index"].to_numpy(), kind="stable")
    bar_indices, asset_indices, shares, paid, is_settlement, is_write_off = (
        column.to_numpy()[order]
        for column in (
            *(trades[name] for name in ("bar_index", "asset_index", "shares")),
            trades["shares"] * trades["price"] + trades["commission"],
            trades["kind"].isin([REVERSAL, SETTLEMENT]),
            trades["kind"] == WRITE_OFF,
        )
    )
    after = compute_positions(np.where(is_settlement, 0.0, shares), asset_indices)
    before = np.where(np.diff(asset_indices, prepend=-1), 0.0, np.roll(after, 1))
    is_flip = before * after < 0
    exit_fractions = np.divide(-before, shares, out=np.ones(len(shares)), where=is_flip)
    rows = np.arange(len(shares)).repeat(1 + is_flip)
    is_entry, is_settlement = np.diff(rows, prepend=-1) == 0, is_settlement[rows]
    before = np.where(is_entry, 0.0, before[rows])
    after = np.where(is_flip[rows] & ~is_entry, 0.0, after[rows])
    trip_ids = ((before == 0) & ~is_settlement).cumsum()
    legs = {
        "trip": np.where(is_settlement, np.maximum.accumulate(trip_ids * is_write_off[rows]), trip_ids),
        "bar_index": bar_indices[rows],
        "asset_index": asset_indices[rows],
        "sign": np.sign(shares[rows]),
        "paid": paid[rows] * np.where(is_entry, 1 - exit_fractions[rows], exit_fractions[rows]),
        "after": np.where(is_settlement, 0.0, after),
        "adds": np.abs(after) > np.abs(before),
    }
    return pd.DataFrame(legs, copy=False)
