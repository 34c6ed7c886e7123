"""Accounts and their per-bar accounting: interest, borrow fees, write-offs and ruin."""

from typing import Protocol

import numpy as np

from strategies.point_in_time.data import PointInTimeData
from strategies.rebalancing.rebalancer import TradingEvent
from strategies.simulation.backtest import WRITE_OFF, Backtest
from strategies.simulation.exchange import Exchange
from strategies.simulation.sizing import Fills, compute_market_value, compute_short_value
from strategies.simulation.transaction_log import TransactionLog
from strategies.simulation.write_offs import WriteOffTracker

MIN_EQUITY_FRACTION = 1e-9  # An account with at most this fraction of its starting cash is ruined.


class BrokerAccount(Protocol):
    """An account's cash and adjusted shares, as the simulator reads and updates them."""

    shares: np.ndarray
    cash: float

    @property
    def equity(self) -> float:
        """The account's value at the latest close."""

    def submit_fills(self, fills: Fills) -> None:
        """Submit `fills`, which are booked by the close of the current bar."""


class ArrayAccount:
    """An account of `asset_count` positions and `cash`, without Backtrader's slow order objects."""

    def __init__(self, asset_count: int, cash: float) -> None:
        self.shares, self.cash = np.zeros(asset_count), cash
        self._closes = np.zeros(asset_count)
        self._submitted: list[Fills] = []

    @property
    def equity(self) -> float:
        """The account's value at the latest close."""
        return self.cash + compute_market_value(self.shares, self._closes)

    def submit_fills(self, fills: Fills) -> None:
        """Queue `fills` until `mark_to_market`."""
        self._submitted.append(fills)

    def mark_to_market(self, closes: np.ndarray) -> None:
        """Book the queued fills, and value the positions at `closes`, shape (assets,)."""
        for fills in self._submitted:
            np.add.at(self.shares, fills.asset_indices, fills.shares)  # A broker may fill an order in parts.
            self.cash += fills.compute_cash_flow()
        self._closes, self._submitted = closes, []


class Ledger:
    """Does and logs the accounting of any strategy on `pit_data`, and advances its `exchange`.

    The log starts at `start_index`, by default the first forecast.
    """

    def __init__(self, pit_data: PointInTimeData, start_index: int | None = None) -> None:
        self.pit_data = pit_data
        self.log = TransactionLog(pit_data.costs.liquidity, start_index or pit_data.forecasts.start_index)
        self.exchange = Exchange(pit_data)
        self._write_offs = WriteOffTracker(self.exchange)

    def open_bar(self, bar_index: int, account: BrokerAccount) -> None:
        """Start `bar_index` for `account`: accrue interest and borrow fees, and settle at the open."""
        costs, closes = self.pit_data.costs, self.pit_data.conditions.last_close[bar_index - 1]
        borrow_fee = costs.borrow_rate * compute_short_value(account.shares, closes)
        account.cash += account.cash * costs.get_cash_return(bar_index - 1) - borrow_fee
        self.log.record_borrow_fee(bar_index, borrow_fee)
        self.exchange.open_bar(bar_index)
        self._settle_write_offs(bar_index, account, at_open=True)

    def write_off_positions(self, bar_index: int, account: BrokerAccount) -> None:
        """Write off the positions of `account` that are due for it on `bar_index`."""
        asset_indices = (self.pit_data.must_write_off[bar_index] & (account.shares != 0)).nonzero()[0]
        if len(asset_indices):
            fills = self._write_offs.write_off_positions(bar_index, asset_indices, account.shares)
            account.submit_fills(fills)
            self.log.record_fills(bar_index, fills, WRITE_OFF)

    def close_bar(self, bar_index: int, account: BrokerAccount) -> float | None:
        """Settle and log `account` at the close of `bar_index`. Return its equity, or `None` if ruined."""
        equity = account.equity + self._settle_write_offs(bar_index, account, at_open=False)
        if equity <= MIN_EQUITY_FRACTION * self.pit_data.settings.cash:
            detail = f"equity fell to {equity:.2f}; trading stopped"
            self.log.events.append(TradingEvent(bar_index, "", "ruin", detail))
            return None
        gross = compute_market_value(np.abs(account.shares), self.pit_data.conditions.last_close[bar_index])
        self.log.record_balances(bar_index, account.cash, equity, gross)
        return equity

    def build_backtest(self, strategy: str, events: list[TradingEvent]) -> Backtest:
        """Return the backtest of the strategy named `strategy`, including the order `events`."""
        self.log.events += events + self._write_offs.events
        return self.log.build_backtest(self.pit_data.forecasts.predictor, strategy)

    def _settle_write_offs(self, bar_index: int, account: BrokerAccount, at_open: bool) -> float:
        """Settle the written-off positions that trade again, and return the change in cash.

        The shares left the account at the write-off, so only the price difference is booked.
        """
        initial_cash = account.cash
        for reversal, trade in self._write_offs.settle_positions(bar_index, at_open):
            account.cash += reversal.compute_cash_flow() + trade.compute_cash_flow()
            self.log.record_settlement(bar_index, reversal, trade)
        return account.cash - initial_cash
