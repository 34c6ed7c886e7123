"""A backtest's trades and positions, indexed by the market's bars and assets."""

import numpy as np
import pandas as pd

from datafeeds.market import Market
from strategies.point_in_time.costs import CostModel
from strategies.simulation.backtest import FILL, Backtest


def add_cell_indices(table: pd.DataFrame, market: Market) -> pd.DataFrame:
    """Return `table` with the `bar_index` and `asset_index` in `market` of each row's date and symbol."""
    codes, symbols = pd.factorize(table["symbol"])
    return table.assign(
        bar_index=market.dates.get_indexer(pd.Index(table["date"])),
        asset_index=pd.Index(market.symbols).get_indexer(symbols)[codes],
    )


class PositionHistory:
    """The positions that `backtest` held, rebuilt from its trades under `costs`.

    Attributes:
        first_index: The bar index of the backtest's first close.
        equity: The equity at each close, shape (closes,); infinite from a ruin on, so that weights are 0.
        trades: The trades, with `bar_index` and `asset_index`.
        fills: The trades that filled orders, with their unsigned `value`, that value's `weight` in the
            previous close's equity, and the `position` in shares at the end of the bar.
    """

    def __init__(self, backtest: Backtest, costs: CostModel) -> None:
        self.backtest, self.costs, market = backtest, costs, costs.conditions.market
        self.first_index = len(market) - len(backtest.equity)
        equity = backtest.equity["equity"].to_numpy(float)
        self.equity = np.where(equity > 0, equity, np.inf)
        self.trades = add_cell_indices(backtest.trades, market)
        fills = self.trades.loc[self.trades["kind"] == FILL, ["bar_index", "asset_index", "shares", "price"]]
        rows, values = (
            fills["bar_index"].to_numpy() - self.first_index,
            (fills["shares"] * fills["price"]).abs(),
        )
        self.fills = fills.assign(
            value=values,
            weight=values / self.equity[rows - 1],
            position=self.compute_shares()[rows, fills["asset_index"].to_numpy()],
        )

    def compute_shares(self) -> np.ndarray:
        """Return the adjusted shares held at each close, shape (closes, assets)."""
        return self.sum_by_cell(self.trades, self.trades["shares"].to_numpy(float)).cumsum(axis=0)

    def sum_by_cell(self, trades: pd.DataFrame, values: np.ndarray) -> np.ndarray:
        """Return the sum of `values`, one for each of `trades`, by close and asset."""
        shape = len(self.equity), len(self.costs.conditions.market.symbols)
        rows = trades["bar_index"].to_numpy() - self.first_index
        flat_indices = rows * shape[1] + trades["asset_index"].to_numpy()
        return np.bincount(flat_indices, values, shape[0] * shape[1]).astype(float, copy=False).reshape(shape)

    def sum_by_bar(self, trades: pd.DataFrame, values: np.ndarray) -> np.ndarray:
        """Return the sum of `values`, one for each of `trades`, on each bar after the first close."""
        return np.bincount(trades["bar_index"].to_numpy() - self.first_index, values, len(self.equity))[1:]
