"""A Backtrader broker that books fills whose size, price and commission Morrow has computed."""

import math
from typing import Any

import numpy as np

from strategies.backtrader_adapter.library import bt
from strategies.backtrader_adapter.private_api import place_unchecked_order
from strategies.simulation.sizing import Fills


class _CommissionScheme(bt.CommInfoBase):
    def getvaluesize(self, size: float, price: float) -> float:
        """Return `size` times `price`, or zero without a position: an unlisted asset's price is NaN."""
        return size and size * price


class FixedPriceBroker(bt.brokers.BackBroker):
    """A broker for `asset_count` assets and `starting_cash` that fills each order on preset terms.

    Before a fill, the order's `fill_terms` must hold its signed adjusted shares and its commission.
    """

    cash: float

    def __init__(self, asset_count: int, starting_cash: float) -> None:
        super().__init__()
        self.shares = np.zeros(asset_count)
        """The positions in adjusted shares."""
        self._scheme = _CommissionScheme(percabs=True, stocklike=True, commtype=bt.CommInfoBase.COMM_PERC)
        self.set_cash(starting_cash)
        self.addcommissioninfo(self._scheme)
        self.set_filler(self._apply_fill_terms)

    def start(self) -> None:
        """Index the run's feeds by asset."""
        super().start()
        self.feeds = {feed.p.asset_index: feed for feed in self.cerebro.datas}

    def to_feed_size(self, feed: Any, shares: float) -> float:
        """Convert signed adjusted `shares` to the units of `feed`. A closing trade leaves no residual."""
        if shares == -self.shares[feed.p.asset_index]:
            return -self.getposition(feed).size
        return shares / feed.p.adjustment_factor

    def _apply_fill_terms(self, order: Any, price: float, ago: int) -> float:
        """Set the commission and return the size to fill. Backtrader calls this just before each fill."""
        shares, commission = order.fill_terms
        size = abs(self.to_feed_size(order.data, shares))
        self._scheme.p.commission = commission and commission / (size * price)
        self.shares[order.data.p.asset_index] += shares
        return size


class BacktraderAccount:
    """The cash and positions of `broker`, as a `BrokerAccount`."""

    def __init__(self, broker: FixedPriceBroker) -> None:
        self._broker, self.shares = broker, broker.shares

    @property
    def cash(self) -> float:
        """The broker's cash balance."""
        return self._broker.getcash()

    @cash.setter
    def cash(self, amount: float) -> None:
        """Set the broker's cash balance to `amount`."""
        self._broker.cash = amount

    @property
    def equity(self) -> float:
        """The account's value at the latest close."""
        return self._broker.getvalue()

    def submit_fills(self, fills: Fills) -> None:
        """Place `fills` as `Historical` orders, which Backtrader executes at a given price."""
        broker, columns = self._broker, (fills.asset_indices, fills.shares, fills.prices, fills.commissions)
        for asset_index, shares, price, commission in zip(
            *(column.tolist() for column in columns), strict=True
        ):
            feed = broker.feeds[asset_index]
            # A write-off's price may be zero, which Backtrader would replace with the close.
            feed_price = max(price * feed.p.adjustment_factor, np.finfo(float).tiny)
            size = math.copysign(broker.to_feed_size(feed, shares), shares)
            order = place_unchecked_order(
                broker, feed, size, price=feed_price, exectype=bt.Order.Historical, histnotify=True
            )
            order.fill_terms = shares, commission
