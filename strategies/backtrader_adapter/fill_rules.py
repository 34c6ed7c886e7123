"""The account's checks on a Backtrader order that the `Exchange` has matched: limit price, cash, leverage.

Shares and prices are adjusted.
"""

from dataclasses import dataclass

import numpy as np

from strategies.simulation.exchange import (
    REFUSED_ORDER,
    RELATIVE_TOLERANCE,
    SHORT_OF_CASH,
    Exchange,
    FillResult,
    OrderNotice,
)
from strategies.simulation.sizing import ROUNDING_MARGIN, Fills, compute_market_value, price_fills

MAX_REDUCTION_FRACTION = 0.1
"""An order that exceeds the cash by more than this fraction of equity is an error, not a price gap."""


@dataclass(frozen=True)
class TriggeredOrder:
    """An order in `asset_index` that triggered at `quote` on `bar_index`, and the account that placed it."""

    exchange: Exchange
    bar_index: int
    asset_index: int
    quote: float
    limit_price: float | None
    shares: np.ndarray
    """The account's positions, shape (assets,)."""
    cash: float
    at_close: bool
    """Whether the order fills at the closing price."""

    def compute_fill(self, quantity: float) -> FillResult:
        """Return how much of the signed `quantity` the exchange, the limit price and the account allow."""
        result = self.exchange.match_order(
            self.asset_index, quantity, self.shares[self.asset_index], self.at_close
        )
        if not result.shares:
            return result
        if not self._is_within_limit_price(result.shares):
            return FillResult(0, True, result.notice if result.keeps_working else None)
        return self._reduce_to_buying_power(result)

    def build_fills(self, quantity: float) -> Fills:
        """Return the fill of the signed `quantity`, with slippage but never beyond the limit price."""
        fills = self._price_fill(quantity)
        if self.limit_price is None or (fills.prices[0] - self.limit_price) * quantity <= 0:
            return fills
        prices = np.array([self.limit_price])
        quotes = fills.quotes * prices / fills.prices
        commissions = self.exchange.pit_data.costs.compute_commissions(quantity * prices)
        return Fills(fills.asset_indices, fills.shares, quotes, prices, commissions)

    def _price_fill(self, quantity: float) -> Fills:
        """Return the fill of `quantity` at `quote` plus slippage, ignoring the limit price."""
        costs, quotes = self.exchange.pit_data.costs, np.broadcast_to(self.quote, self.shares.shape)
        return price_fills(
            costs, self.bar_index - 1, np.array([self.asset_index]), np.array([quantity]), quotes
        )

    def _is_within_limit_price(self, quantity: float) -> bool:
        """Return whether the bar's best price passes the limit price by at least the slippage."""
        if self.limit_price is None:
            return True
        market, cell = self.exchange.pit_data.market, (self.bar_index, self.asset_index)
        best_price = (
            np.fmin(market.low[cell], self.quote) if quantity > 0 else np.fmax(market.high[cell], self.quote)
        )
        slipped_price = best_price * self._price_fill(quantity).prices[0] / self.quote
        return (slipped_price - self.limit_price) * np.sign(quantity) <= RELATIVE_TOLERANCE * best_price

    def _reduce_to_buying_power(self, result: FillResult) -> FillResult:
        """Reduce `result` to what cash and `max_gross` allow. The part that closes a position is kept."""
        pit_data, quantity, held_shares = self.exchange.pit_data, result.shares, self.shares[self.asset_index]
        settings, max_gross = pit_data.settings, pit_data.settings.gross_limit
        closing_quantity = float(np.clip(quantity, min(0, -held_shares), max(0, -held_shares)))
        prices = pit_data.conditions.last_close[self.bar_index - 1].copy()
        prices[self.asset_index] = self.quote
        equity, fills = self.cash + compute_market_value(self.shares, prices), self.build_fills(quantity)

        max_opening_shares, constraint = np.inf, "the cash"
        if quantity > 0 and -fills.compute_cash_flow() > self.cash - ROUNDING_MARGIN * equity:
            spendable_cash = self.cash - settings.fee - ROUNDING_MARGIN * equity
            cost_per_share = fills.prices[0] * (1 + pit_data.costs.purchase_rate)
            max_opening_shares = spendable_cash / cost_per_share - closing_quantity
        gross_headroom = max_gross * equity - compute_market_value(np.abs(self.shares), prices)
        max_gross_shares = gross_headroom / self.quote + abs(closing_quantity)
        if (settings.shorts or max_gross < 1) and max_gross_shares < max_opening_shares:
            max_opening_shares, constraint = max_gross_shares, "--max-gross"
        max_opening_shares = max(max_opening_shares, 0)
        if (excess_shares := abs(quantity - closing_quantity) - max_opening_shares) <= 0:
            return result

        opening_shares = max_opening_shares * (excess_shares * self.quote <= MAX_REDUCTION_FRACTION * equity)
        quantity = closing_quantity + np.sign(quantity) * opening_shares
        quantity = self.exchange.round_order(self.asset_index, quantity, held_shares)
        if quantity == closing_quantity:
            notice = OrderNotice(REFUSED_ORDER, f"it is larger than {constraint} allows")
        else:
            notice = OrderNotice(SHORT_OF_CASH, f"the order was cut to what {constraint} allowed")
        return FillResult(quantity, False, notice)
