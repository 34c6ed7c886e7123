"""Executes target weights as orders, which a suspension or a volume cap can spread over many bars."""

from collections.abc import Iterator

import numpy as np

from strategies.rebalancing.rebalancer import TradingEvent
from strategies.simulation.exchange import SHORT_OF_CASH, Exchange, OrderNotice
from strategies.simulation.sizing import (
    BORROW_RESERVE_BARS,
    Fills,
    OrderSizer,
    compute_market_value,
    compute_short_value,
    is_cash_low,
    round_to_lots,
)
from strategies.simulation.turnover_budget import TurnoverBudget

MIN_SPLIT_RATIO = 1.15  # A broker restates an open order after an adjustment larger than this.
OVERDRAFT_COVER_RATIO = 1.1  # The excess pays the costs of the sale.
UNFILLED_TOLERANCE = 0.1  # Of an order. It covers the rounding of a real order to whole shares.
LOTS_REDUCED = OrderNotice(SHORT_OF_CASH, "prices moved, and the cash bought fewer lots")
FILLS_AT_CLOSE = OrderNotice("close-fill", "fills at the close whenever its opens are missing or stale")


class OrderExecutor:
    """Keeps one working order per asset on `exchange`, until its target weight is reached or replaced."""

    def __init__(self, exchange: Exchange) -> None:
        self.exchange, self.pit_data = exchange, exchange.pit_data
        self.events: list[TradingEvent] = []
        asset_count = len(self.pit_data.market.symbols)
        self._target_weights = np.zeros(asset_count)
        self._is_working, self._is_reported = np.zeros(asset_count, bool), np.zeros(asset_count, bool)
        self._has_filled_at_close = np.full(asset_count, self.pit_data.settings.fill == "close")
        self._lot_orders: np.ndarray | None = None
        """With lots, the quoted shares ordered at the last close. Without, orders are sized as they fill."""
        self._is_capped, self._is_unsettled = np.zeros(asset_count, bool), np.zeros(asset_count, bool)
        self.turnover_budget = TurnoverBudget()
        self._planned_shares = np.zeros(asset_count)
        """The positions that the working orders would reach at the last close's prices."""
        self._cash_sale: tuple[int, float] | None = None
        """The asset index and the value of this bar's sale to raise cash. As a target weight, it would
        turn into a purchase after a small fall in price."""

    def set_target_weights(self, bar_index: int, weights: np.ndarray, current_weights: np.ndarray) -> None:
        """Set the target `weights` decided at `bar_index`, given `current_weights`; both (assets,).

        A rebalancing replaces a working order only if its asset has a bar. A forced liquidation is
        added to the working orders.
        """
        is_changed, is_rebalancing = weights != current_weights, self.pit_data.is_rebalancing[bar_index]
        if is_rebalancing:
            self._is_working &= ~self.pit_data.conditions.has_bar[bar_index]
        is_waiting = self._is_working & ~is_changed
        self._target_weights = np.where(is_waiting, self._target_weights, weights)
        if is_rebalancing and (is_waiting & (self._target_weights > current_weights)).any():
            budget = max(self.pit_data.limits.budget, weights[weights != 0].sum())
            self._reserve_cash(is_waiting, current_weights, budget)
        self._is_working = is_waiting | (self._target_weights != current_weights)
        self._is_reported &= self._is_working

    def _reserve_cash(self, is_waiting: np.ndarray, current_weights: np.ndarray, budget: float) -> None:
        """Scale down the new purchases, which were decided as if the waiting orders' cash were free."""
        purchases = np.maximum(self._target_weights - current_weights, 0) * ~is_waiting
        excess = self._target_weights[self._target_weights != 0].sum() - budget
        if excess > 0 and purchases.any():
            scale = max(0.0, 1 - excess / purchases[purchases > 0].sum())
            self._target_weights = np.where(
                purchases > 0, current_weights + purchases * scale, self._target_weights
            )

    def place_orders(self, bar_index: int, shares: np.ndarray, cash: float) -> None:
        """Size the orders at the close of `bar_index`. With `--lot`, this fixes them, as a live order is.

        `shares` (adjusted, shape (assets,)) and `cash` are the account's balances.
        """
        if not (self.pit_data.settings.lot or self.pit_data.settings.max_turnover):
            return
        prices = self.pit_data.conditions.last_close[bar_index]
        adjustment_factors = self.pit_data.costs.liquidity.adjusted_shares_per_share[bar_index]
        equity = cash + compute_market_value(shares, prices)
        self._planned_shares = np.where(self._is_working, self._target_weights * equity / prices, shares)
        if self.pit_data.settings.lot:
            quantities = self._planned_shares - shares
            self._lot_orders, self._is_capped = self.exchange.size_lot_orders(
                bar_index, quantities / adjustment_factors, shares / adjustment_factors, cash
            )

    def execute_orders(self, bar_index: int, shares: np.ndarray, cash: float) -> Iterator[Fills]:
        """Yield the fills of `bar_index`, at the open and then at the close.

        `shares` (adjusted, shape (assets,)) and `cash` are the balances before the bar. An asset
        without a valid open is valued at its previous close until it closes again, so no order is
        sized from a price later than its own.
        """
        pit_data, conditions = self.pit_data, self.pit_data.conditions
        is_liquidated = pit_data.must_liquidate[bar_index - 1] & (shares == 0)
        self._is_working &= ~pit_data.must_write_off[bar_index] & ~is_liquidated
        self._raise_cash(bar_index, shares, cash)
        if not self._is_working.any():
            return
        shares, at_open = shares.copy(), conditions.fills_at_open[bar_index]
        open_quotes = np.where(
            at_open, conditions.fill_price[bar_index], conditions.last_close[bar_index - 1]
        )
        sessions = [(at_open, open_quotes)]
        if (fills_at_close := self._is_working & conditions.has_bar[bar_index] & ~at_open).any():
            self._report_close_fills(bar_index, fills_at_close)
            sessions.append((conditions.has_bar[bar_index], conditions.last_close[bar_index]))
        for has_quote, quotes in sessions:
            if (self._is_working & has_quote).any():
                lot_sizes = self.exchange.get_lot_sizes()
                sizer = OrderSizer(pit_data.costs, bar_index - 1, shares, quotes, cash, lot_sizes)
                fills = self._fill_orders(bar_index, has_quote, sizer)
                shares[fills.asset_indices] += fills.shares
                self.exchange.record_fills(fills)
                if turnover := self.turnover_budget.record_fills(fills):
                    detail = (
                        f"{turnover:.6g} filled against --max-turnover {pit_data.settings.max_turnover:g}"
                    )
                    self.events.append(TradingEvent(bar_index, "", "limit-breach", detail))
                cash += fills.compute_cash_flow()
                yield fills
        self._report_unfilled_orders(bar_index)

    def accept_fills(self, bar_index: int, shares: np.ndarray, cash: float, fills: Fills) -> Fills:
        """Count a real broker's `fills` on `bar_index` towards the working orders, and return them.

        `shares` (adjusted, shape (assets,)) and `cash` are the balances before the bar. An order keeps
        working if over `UNFILLED_TOLERANCE` of it remains.
        """
        quantities = self._compute_working_quantities(bar_index - 1, shares, cash)
        remainders = (quantities - fills.sum_shares_by_asset(len(shares))) * np.sign(quantities)
        self._is_working &= remainders > UNFILLED_TOLERANCE * np.abs(quantities)
        self.exchange.record_fills(fills)
        self.turnover_budget.record_fills(fills)
        return fills

    def has_whole_share_order(self, bar_index: int, shares: np.ndarray, cash: float) -> bool:
        """Return whether `shares` and `cash` give an order to list at the close of `bar_index`."""
        factors = self.pit_data.costs.liquidity.adjusted_shares_per_share[bar_index]
        quantities = self._compute_working_quantities(bar_index, shares, cash)
        return bool(
            self.exchange.size_lot_orders(bar_index, quantities / factors, shares / factors, cash)[0].any()
        )

    def _compute_working_quantities(self, bar_index: int, shares: np.ndarray, cash: float) -> np.ndarray:
        """Return the adjusted shares of the working orders, sized at the close of `bar_index`."""
        prices = self.pit_data.conditions.last_close[bar_index]
        target_shares = self._target_weights * (cash + compute_market_value(shares, prices)) / prices
        return np.where(self._is_working, target_shares - shares, 0.0)

    def get_working_targets(self) -> np.ndarray:
        """Return the target weight of each working order, shape (assets,); NaN for an asset without one."""
        return np.where(self._is_working, self._target_weights, np.nan)

    def _fill_orders(self, bar_index: int, has_quote: np.ndarray, sizer: OrderSizer) -> Fills:
        """Fill the working orders at the quotes of `sizer`, and update which of them keep working."""
        quantities = self._compute_order_quantities(bar_index, sizer)
        if self._lot_orders is None:
            is_active = has_quote & self._is_working
            fitted_quantities = self.turnover_budget.fit_orders(
                quantities * is_active, (self._planned_shares - sizer.shares) * is_active, sizer
            )
            quantities = np.where(is_active, fitted_quantities, quantities)
        can_fill = has_quote & self.exchange.can_fill(quantities)
        settled_quantities = self.exchange.cap_to_settled(quantities, sizer.shares)
        allowed_quantities = self.exchange.cap_to_volume(settled_quantities) * can_fill
        fills = sizer.size_orders(allowed_quantities)
        filled_quantities = fills.sum_shares_by_asset(len(quantities))
        is_restricted = allowed_quantities != quantities
        self._is_unsettled = settled_quantities != quantities
        self._is_capped &= self._lot_orders is not None
        self._is_capped |= can_fill & (allowed_quantities != settled_quantities)
        self._is_working &= is_restricted | self._is_capped
        # Purchases that were short of cash keep working while a sale is unfinished.
        if (self._is_working & (quantities < 0)).any():
            self._is_working |= quantities > filled_quantities
        if self._lot_orders is not None:
            self._lot_orders = self._lot_orders * np.divide(
                quantities - filled_quantities, quantities, where=quantities != 0, out=0 * quantities
            )
            is_reduced = ~self._is_working & (filled_quantities < quantities * (1 - 1e-9)) & (quantities > 0)
            for asset_index in np.flatnonzero(is_reduced).tolist():
                self._record_event(bar_index, asset_index, LOTS_REDUCED)
        return fills

    def _compute_order_quantities(self, bar_index: int, sizer: OrderSizer) -> np.ndarray:
        """Return the signed adjusted shares that each working order still has to trade."""
        if self._lot_orders is None:
            target_shares = self._target_weights * self._compute_sizing_equity(sizer) / sizer.quotes
            if self._cash_sale:
                asset_index, value = self._cash_sale
                target_shares[asset_index] = max(
                    0.0, sizer.shares[asset_index] - value / sizer.quotes[asset_index]
                )
            return np.where(self._is_working, target_shares - sizer.shares, 0.0)
        adjustment_factors = self.pit_data.costs.liquidity.adjusted_shares_per_share
        old_factors, new_factors = adjustment_factors[bar_index - 1 : bar_index + 1]
        has_split = np.maximum(old_factors / new_factors, new_factors / old_factors) > MIN_SPLIT_RATIO
        ordered_shares = self._lot_orders * np.where(has_split, old_factors, new_factors)
        is_closing = (self._target_weights == 0) & ~self._is_capped
        quantities = np.where(is_closing, -sizer.shares, ordered_shares)
        return round_to_lots(quantities * self._is_working, sizer.shares, sizer.lot_sizes)

    def _compute_sizing_equity(self, sizer: OrderSizer) -> float:
        """Return the equity by which target weights are multiplied, at the quotes of `sizer`.

        In a long-only portfolio, unchanged positions keep their price moves since the close, and the
        other targets share the remaining value in the decided proportions.
        """
        is_unchanged = ~self._is_working & (sizer.shares != 0)
        free_weight = 1 - self._target_weights[is_unchanged].sum()
        if free_weight < 1e-6 or (sizer.shares < 0).any() or (self._target_weights < 0).any():
            return max(0.0, sizer.equity)
        return (
            max(0.0, sizer.cash + compute_market_value(sizer.shares * self._is_working, sizer.quotes))
            / free_weight
        )

    def _raise_cash(self, bar_index: int, shares: np.ndarray, cash: float) -> None:
        """Trim the largest long position to clear an overdraft, or before borrow fees can cause one."""
        self._cash_sale = None
        prices = self.pit_data.conditions.last_close[bar_index - 1]
        if not is_cash_low(self.pit_data.costs, shares, prices, cash):
            return
        lot_sizes = self.pit_data.get_lot_sizes(bar_index - 1)
        borrow_fee = self.pit_data.costs.borrow_rate * compute_short_value(shares, prices)
        has_order = self._is_working if self._lot_orders is None else self._lot_orders != 0
        values = shares * prices * (self.exchange.can_fill(-1.0) & ~has_order)
        equity = cash + compute_market_value(shares, prices)
        if values.max() > 0 and equity > 0:
            asset_index = int(values.argmax())
            required_cash = (
                BORROW_RESERVE_BARS * borrow_fee
                + OVERDRAFT_COVER_RATIO * max(-cash, 0)
                + self.pit_data.settings.fee
            )
            if self._lot_orders is not None and lot_sizes is not None:
                lot_count = np.ceil(required_cash / prices[asset_index] / lot_sizes[asset_index])
                self._lot_orders[asset_index] = -lot_count * (self.pit_data.settings.lot or 1)
                required_cash = lot_count * lot_sizes[asset_index] * prices[asset_index]
            self._target_weights[asset_index] = max(0.0, values[asset_index] - required_cash) / equity
            self._is_working[asset_index], self._cash_sale = True, (asset_index, required_cash)
            self.turnover_budget.is_enforced = False

    def _report_close_fills(self, bar_index: int, fills_at_close: np.ndarray) -> None:
        """Record an event the first time that each asset fills at the close instead of the open."""
        for asset_index in np.flatnonzero(fills_at_close & ~self._has_filled_at_close).tolist():
            self._record_event(bar_index, asset_index, FILLS_AT_CLOSE)
        self._has_filled_at_close |= fills_at_close

    def _report_unfilled_orders(self, bar_index: int) -> None:
        """Record one event for each order that has to wait, however many bars it waits."""
        for asset_index in (self._is_working & ~self._is_reported).nonzero()[0].tolist():
            is_capped, is_unsettled = self._is_capped[asset_index], self._is_unsettled[asset_index]
            if notice := self.exchange.explain_delay(asset_index, is_capped, is_unsettled):
                self._record_event(bar_index, asset_index, notice)
        self._is_reported = self._is_working.copy()

    def _record_event(self, bar_index: int, asset_index: int, notice: OrderNotice) -> None:
        self.events.append(TradingEvent(bar_index, self.pit_data.market.symbols[asset_index], *notice))
