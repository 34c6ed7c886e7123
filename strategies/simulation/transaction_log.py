"""Records the balances, trades, decisions and events of a simulation, and builds its tables."""

import numpy as np
import pandas as pd

from datafeeds.trading.liquidity import Liquidity
from strategies.rebalancing.rebalancer import RebalanceDecision, TradingEvent
from strategies.simulation.backtest import REVERSAL, SETTLEMENT, Backtest
from strategies.simulation.sizing import Fills

DECISION_COLUMNS = ("date", "trust", "msoa_gain", "swap_gain")
QUOTED_DECIMALS = 8  # Removes the rounding error of the adjustment from whole share counts.


class TransactionLog:
    """The records of one backtest on the market of `liquidity`, from bar `first_index`."""

    def __init__(self, liquidity: Liquidity, first_index: int) -> None:
        self._liquidity, self._market, self._first_index = liquidity, liquidity.market, first_index
        self._balances = {
            name: np.zeros(len(self._market))
            for name in ("cash", "equity", "gross", "traded", "costs", "borrowing")
        }
        self._trades: list[tuple] = []
        self._kinds: list[str] = []
        self._weights: list[tuple] = []
        self._decisions: list[dict[str, float]] = []
        self.events: list[TradingEvent] = []

    def record_balances(self, bar_index: int, cash: float, equity: float, gross: float) -> None:
        """Record `cash`, `equity` and the `gross` exposure at the close of `bar_index`."""
        self._balances["cash"][bar_index], self._balances["equity"][bar_index] = cash, equity
        self._balances["gross"][bar_index] = gross

    def record_borrow_fee(self, bar_index: int, amount: float) -> None:
        """Add `amount` to the borrow fees of `bar_index`, and to its costs."""
        self._balances["borrowing"][bar_index] += amount
        self._balances["costs"][bar_index] += amount

    def record_fills(self, bar_index: int, fills: Fills, kind: str) -> None:
        """Record `fills` on `bar_index` as trades of type `kind`, with their value and costs."""
        self._append_trades(bar_index, fills, kind)
        self._balances["traded"][bar_index] += np.abs(fills.shares * fills.prices).sum()
        slippage = fills.shares * (fills.prices - fills.quotes)
        self._balances["costs"][bar_index] += (slippage + fills.commissions).sum()

    def record_settlement(self, bar_index: int, reversal: Fills, trade: Fills) -> None:
        """Record on `bar_index` the `reversal` of a write-off and the `trade` that replaces it."""
        self._append_trades(bar_index, reversal, REVERSAL)
        self.record_fills(bar_index, trade, SETTLEMENT)

    def _append_trades(self, bar_index: int, fills: Fills, kind: str) -> None:
        """Append `fills` to the trade list, in both adjusted and quoted units."""
        adjustment_factors = self._liquidity.adjusted_shares_per_share[bar_index, fills.asset_indices]
        quoted = (fills.shares / adjustment_factors).round(QUOTED_DECIMALS), fills.prices * adjustment_factors
        self._trades.append(
            (bar_index, fills.asset_indices, fills.shares, fills.prices, fills.commissions, *quoted)
        )
        self._kinds += [kind] * len(fills.asset_indices)

    def record_decision(self, bar_index: int, decision: RebalanceDecision) -> None:
        """Record the targets, diagnostics and events of `decision`, made at `bar_index`."""
        asset_indices = decision.weights.nonzero()[0]
        self._weights.append((bar_index, asset_indices, decision.weights[asset_indices]))
        self._decisions.append({"date": bar_index, **decision.diagnostics})
        self.events += decision.events

    def build_backtest(self, predictor: str, strategy: str) -> Backtest:
        """Return the recorded tables, labelled with the names `predictor` and `strategy`."""
        decisions = pd.DataFrame(self._decisions, dtype=float)
        decisions = decisions.reindex(columns=list(dict.fromkeys([*DECISION_COLUMNS, *decisions])))
        events = pd.DataFrame(
            sorted(self.events, key=lambda event: event.bar_index), columns=TradingEvent._fields, dtype=str
        )
        equity = pd.DataFrame({"date": self._market.dates, **self._balances})
        trades = self._build_long_table(
            self._trades, ("shares", "price", "commission", "quoted_shares", "quoted_price")
        )
        return Backtest(
            predictor,
            strategy,
            equity=equity.iloc[self._first_index :].reset_index(drop=True),
            trades=trades.assign(kind=pd.Series(self._kinds, dtype=str)),
            weights=self._build_long_table(self._weights, ("weight",)),
            decisions=self._convert_dates(decisions),
            events=self._convert_dates(events.rename(columns={"bar_index": "date"})),
        )

    def _build_long_table(self, batches: list[tuple], column_names: tuple[str, ...]) -> pd.DataFrame:
        """Concatenate `batches`, each a bar index, asset indices and an array per column name."""
        bar_indices = np.repeat([batch[0] for batch in batches], [len(batch[1]) for batch in batches] or 0)
        asset_indices, *columns = (
            np.concatenate([[], *(batch[field_index] for batch in batches)])
            for field_index in range(1, len(column_names) + 2)
        )
        symbols = pd.Index(self._market.symbols)[asset_indices.astype(int)]
        return self._convert_dates(
            pd.DataFrame(
                {"date": bar_indices, "symbol": symbols, **dict(zip(column_names, columns, strict=True))}
            )
        )

    def _convert_dates(self, table: pd.DataFrame) -> pd.DataFrame:
        """Replace the bar indices in the `date` column of `table` with timestamps."""
        return table.assign(date=self._market.dates[table["date"].astype(int).to_numpy()])
