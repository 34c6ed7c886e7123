"""Keeps the fills of a rebalancing within `--max-turnover`, although prices move after the decision."""

import math

import numpy as np

from strategies.simulation.sizing import Fills, OrderSizer, compute_market_value

BREACH_TOLERANCE = 0.01  # Relative to the limit. It covers slippage, which the traded value includes.


class TurnoverBudget:
    """The value that may be traded until the next rebalancing: `max_turnover` times `equity`."""

    def __init__(self, max_turnover: float = math.inf, equity: float = 1.0) -> None:
        self.max_turnover, self._equity = max_turnover, equity
        self.is_enforced = math.isfinite(max_turnover)
        """Whether orders are scaled to the budget. A breach is reported either way."""
        self._traded_value = 0.0
        self._is_breach_reported = False

    def fit_orders(
        self, quantities: np.ndarray, planned_quantities: np.ndarray, sizer: OrderSizer
    ) -> np.ndarray:
        """Return `quantities` if they fit the budget, and otherwise `planned_quantities` scaled to fit.

        Orders that close a position are never scaled. The others are scaled so as to leave the same cash
        as `quantities` would. Both arrays hold signed adjusted shares, shape (assets,).

        Args:
            quantities: The orders that reach the target weights at the fill prices, and so also undo
                the price moves since the decision.
            planned_quantities: The same orders, sized at the last close.
            sizer: The account and the fill prices.
        """
        if not self.is_enforced:
            return quantities
        budget = max(0.0, self.max_turnover * min(self._equity, sizer.equity) - self._traded_value)
        if compute_market_value(np.abs(quantities), sizer.quotes) <= budget:
            return quantities
        is_closing = planned_quantities == -sizer.shares
        is_sale, is_purchase = planned_quantities < 0, planned_quantities > 0
        closing_sales, other_sales, closing_purchases, other_purchases = (
            compute_market_value(np.abs(planned_quantities) * (is_side & is_group), sizer.quotes)
            for is_side in (is_sale, is_purchase)
            for is_group in (is_closing, ~is_closing)
        )
        net_purchases = compute_market_value(quantities, sizer.quotes)
        purchases = closing_purchases + other_purchases
        sales = min((budget - net_purchases) / 2, purchases - net_purchases, budget - closing_purchases)
        sales = max(sales, closing_sales) if other_sales else closing_sales
        purchases = max(min(sales + net_purchases, budget - sales), closing_purchases)
        sale_scale = (sales - closing_sales) / (other_sales or 1)
        purchase_scale = (purchases - closing_purchases) / (other_purchases or 1)
        scaled_quantities = planned_quantities * np.where(is_sale, sale_scale, purchase_scale)
        # Scaling up must not carry a position through zero.
        is_reversed = (sizer.shares + scaled_quantities) * (sizer.shares + planned_quantities) < 0
        is_reversed &= np.abs(scaled_quantities) > np.abs(planned_quantities)
        return np.where(is_closing | is_reversed, planned_quantities, scaled_quantities)

    def record_fills(self, fills: Fills) -> float | None:
        """Deduct `fills` from the budget. Return the turnover if they are the first to exceed it."""
        self._traded_value += float(np.abs(fills.shares * fills.prices).sum())
        turnover = self._traded_value / self._equity
        if self._is_breach_reported or turnover <= self.max_turnover * (1 + BREACH_TOLERANCE):
            return None
        self._is_breach_reported = True
        return turnover
