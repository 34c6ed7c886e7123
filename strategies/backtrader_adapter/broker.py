"""The broker of a user's `bt.Strategy`.

Backtrader decides when an order triggers, and at what quote. The `Exchange` and the account's buying power
decide how much of it fills, and the `Ledger` does the accounting of each bar.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from strategies.backtrader_adapter.entry_bar import find_entry_bar_exit
from strategies.backtrader_adapter.fill_rules import TriggeredOrder
from strategies.backtrader_adapter.fixed_price_broker import BacktraderAccount, FixedPriceBroker
from strategies.backtrader_adapter.library import bt
from strategies.backtrader_adapter.private_api import HookedBroker, place_unchecked_order
from strategies.rebalancing.rebalancer import RebalanceDecision, TradingEvent, build_liquidation_event
from strategies.simulation.backtest import FILL
from strategies.simulation.exchange import REFUSED_ORDER, SUSPENDED
from strategies.simulation.ledger import ArrayAccount, Ledger
from strategies.simulation.sizing import Fills

Order = bt.Order
_LIMIT_TYPES = (Order.Limit, Order.StopLimit, Order.StopTrailLimit)
_STOP_TYPES = (Order.Stop, Order.StopTrail)
_IGNORED_SETTERS = (
    "add_cash addcommissioninfo set_cash set_coc set_coo set_checksubmit set_filler set_shortcash "
    "set_slippage_fixed set_slippage_perc setcash setcommission"
)


class RestingFill(NamedTuple):
    """A fill of `shares` by a limit, stop or close `order`, with the account's size before it."""

    order: TriggeredOrder
    shares: float
    previous_position: float
    equity: float
    """The account's value at the previous close."""


def is_market_order(order: Any) -> bool:
    """Return whether `order` will trade on the next bar at any price, as a triggered stop also does."""
    if order.exectype in _STOP_TYPES:
        return order.triggered
    return order.exectype == Order.Market and order.active()


class StrategyBroker(FixedPriceBroker, HookedBroker):
    """Validates, sequences and fills a strategy's orders, and records the account in `ledger`."""

    def __init__(self, ledger: Ledger) -> None:
        super().__init__(len(ledger.pit_data.market.symbols), ledger.pit_data.settings.cash)
        self.ledger, self.exchange, self.pit_data = ledger, ledger.exchange, ledger.pit_data
        self.bar_index = -1
        self.events: list[TradingEvent] = []
        self.resting_fills: dict[int, list[RestingFill]] = {}
        """By bar index, the fills that the previous close's `decision` did not include."""
        self._market_order_refs: set[int] = set()
        self._first_index = self.pit_data.forecasts.start_index
        self._last_event_indices: dict[tuple[int | None, str, str], int] = {}
        self._entry_bar_quotes: dict[int, float] = {}
        """By order reference, the quote of each exit that has triggered on the bar of its entry."""

    @property
    def has_started(self) -> bool:
        """Whether the current bar is on or after the first forecast date."""
        return self.bar_index >= self._first_index

    def start(self) -> None:
        """Initialize the account, and disable the setters that would override the run's settings."""
        super().start()
        self.equity = 0.0
        self.account, self.decision = BacktraderAccount(self), RebalanceDecision(self.shares * 0)
        self._bar_indices = iter(np.flatnonzero(self.pit_data.conditions.has_bar.any(axis=1)).tolist())
        for name in _IGNORED_SETTERS.split():
            setattr(self, name, partial(self._ignore_setter, name))

    def next(self) -> None:
        """Fill the orders and do the accounting of the next bar. Backtrader then calls the strategy."""
        previous_index, self.bar_index = max(self.bar_index, self._first_index), next(self._bar_indices)
        if self.bar_index > self._first_index:
            self._accrue_skipped_bars(range(previous_index + 1, self.bar_index))
            self.ledger.open_bar(self.bar_index, self.account)
            self._cancel_orders(self.pit_data.must_write_off[self.bar_index])
            self.ledger.write_off_positions(self.bar_index, self.account)
            self._entry_bar_quotes.clear()
            super().next()
        if self.has_started:
            self._close_bar()

    def finish_run(self) -> None:
        """Hold the positions to the market's last bar, if the strategy stopped the run early."""
        if self.equity:
            self._accrue_skipped_bars(range(self.bar_index + 1, len(self.pit_data.market)))

    def record_decision(self) -> None:
        """Log, as this bar's targets, the weights that the account will have once its market orders fill."""
        shares = self.shares.copy()
        orders = list(filter(is_market_order, self.get_working_orders()))
        self._market_order_refs = {order.ref for order in orders}
        for order in orders:
            shares[order.data.p.asset_index] += order.executed.remsize * order.data.p.adjustment_factor
        shares = shares if self.pit_data.settings.shorts else np.maximum(shares, 0)
        closes = self.pit_data.conditions.last_close[self.bar_index]
        self.decision = RebalanceDecision(shares * closes / self.equity)
        self.ledger.log.record_decision(self.bar_index, self.decision)

    def record_event(self, asset_index: int | None, kind: str, detail: str) -> None:
        """Record an event of `kind` with `detail`, unless it also occurred on this or the previous bar.

        `asset_index` is `None` for an event that concerns the whole account.
        """
        key = asset_index, kind, detail
        if self._last_event_indices.get(key, -math.inf) < self.bar_index - 1:
            symbol = "" if asset_index is None else self.pit_data.market.symbols[asset_index]
            self.events.append(TradingEvent(max(self.bar_index, self._first_index), symbol, kind, detail))
        self._last_event_indices[key] = self.bar_index

    def get_working_orders(self) -> list[Any]:
        """Return the pending and submitted orders that are not about to be rejected."""
        return [
            order
            for order in (*self.pending, *self.submitted)
            if not (order.rejection_reason or (order.parent is not None and order.parent.rejection_reason))
        ]

    def transmit(self, order: Any, check: bool = True) -> Any:
        """Submit `order`. If `check` is set, validate it, and let it replace a waiting market order."""
        order.rejection_reason = self._find_rejection_reason(order) if check else None
        if order.rejection_reason:
            self.record_event(order.data.p.asset_index, REFUSED_ORDER, order.rejection_reason)
        elif check and order.exectype == Order.Market and order.parent is None:
            self._cancel_replaced_orders(order.data)
        return super().transmit(order, check)

    def check_submitted(self) -> None:
        """Accept the valid submitted orders, and sort the pending ones into execution order.

        Cash is checked at the fill. Backtrader's check would reject every order after an unaffordable one.
        """
        while self.submitted:
            order = self.submitted.popleft()
            if order.rejection_reason or (order.parent is not None and order.parent.status == Order.Rejected):
                order.reject()
                self.notify(order)
            else:
                self.submit_accept(order)
        sorted_orders = sorted(self.pending, key=self._get_priority)
        self.pending.clear()
        self.pending.extend(sorted_orders)

    def process_order(self, order: Any) -> None:
        """Test `order` against the current bar, if its asset trades and it was placed on an earlier bar."""
        feed = order.data
        if order.exectype == Order.Historical:
            self.book_fill(order, order.created.price)
        elif not self.exchange.is_trading(feed.p.asset_index):
            if order.exectype == Order.Market:
                self.record_event(feed.p.asset_index, *SUSPENDED)
        elif order.ref in self._entry_bar_quotes:
            self.record_event(
                feed.p.asset_index, "entry-bar-exit", "a bracket's exit triggered on the bar of its entry"
            )
            order.triggered = order.exectype != Order.Limit
            self.fill_order(order, self._entry_bar_quotes[order.ref])
        elif order.exectype == Order.Close:
            # Backtrader would book an intraday close on the next day, past its price limit and settlement.
            if order.created.dt < feed.datetime[0] and self.exchange.is_session_close(feed.p.asset_index):
                self.fill_order(order, feed.close[0])
        elif order.created.dt < feed.datetime[0]:
            fill_price = self.pit_data.conditions.fill_price[self.bar_index, feed.p.asset_index]
            feed.tick_open = float(fill_price) * feed.p.adjustment_factor
            if order.triggered and order.exectype in _STOP_TYPES:
                self.fill_order(order, feed.tick_open)
            else:
                self.check_trigger(order)

    def fill_order(self, order: Any, quote: float) -> None:
        """Fill as much of `order` as the rules allow. It triggered at `quote`, in its feed's units."""
        asset_index, factor = order.data.p.asset_index, order.data.p.adjustment_factor
        limit_price = order.created.price if order.exectype == Order.Limit else order.created.pricelimit
        limit_price = limit_price / factor if order.exectype in _LIMIT_TYPES else None
        triggered_order = TriggeredOrder(
            self.exchange,
            self.bar_index,
            asset_index,
            quote / factor,
            limit_price,
            self.shares,
            self.cash,
            at_close=math.isclose(quote, order.data.close[0]),
        )
        result = triggered_order.compute_fill(order.executed.remsize * factor)
        order.triggered |= order.exectype in _STOP_TYPES  # The remainder of a stop is a market order.
        if result.notice:
            self.record_event(asset_index, *result.notice)
        if result.shares:
            if order.ref not in self._market_order_refs:
                fill = RestingFill(triggered_order, result.shares, self.shares[asset_index], self.equity)
                self.resting_fills.setdefault(self.bar_index, []).append(fill)
            fills = triggered_order.build_fills(result.shares)
            self._apply_fills(order, fills, result.keeps_working)
            self.ledger.log.record_fills(self.bar_index, fills, FILL)
            self.exchange.record_fills(fills)
            if order.parent is None and order.status == Order.Completed:
                self._activate_entry_bar_exit(order, quote)
        elif not result.keeps_working:
            self._terminate_order(order)

    def _accrue_skipped_bars(self, bar_indices: range) -> None:
        """Do the accounting of `bar_indices`, which Backtrader does not deliver."""
        account = ArrayAccount(len(self.shares), self.cash)
        account.shares = self.shares
        for bar_index in bar_indices:
            self.ledger.open_bar(bar_index, account)
            account.mark_to_market(self.pit_data.conditions.last_close[bar_index])
            self.ledger.close_bar(bar_index, account)
        self.cash = account.cash

    def _close_bar(self) -> None:
        """Value the account and stop on ruin; otherwise update `choosable` and order forced liquidations."""
        self.equity = self.ledger.close_bar(self.bar_index, self.account) or 0.0
        if not self.equity:
            self.cerebro.runstop()
            return
        has_bar, must_liquidate = (
            self.pit_data.conditions.has_bar,
            self.pit_data.must_liquidate[self.bar_index],
        )
        for asset_index in np.flatnonzero(~has_bar[self.bar_index]).tolist():
            if asset_index in self.feeds and has_bar[self.bar_index - 1, asset_index]:
                self.feeds[asset_index].choosable[0] = 0  # A feed's last bar stays current until its next.
        self._cancel_orders(must_liquidate)
        for asset_index in np.flatnonzero(must_liquidate & (self.shares != 0)).tolist():
            feed = self.feeds[asset_index]
            place_unchecked_order(self, feed, -self.getposition(feed).size)
            event = build_liquidation_event(self.pit_data, self.bar_index, asset_index)
            self.record_event(asset_index, event.kind, event.detail)

    def _find_rejection_reason(self, order: Any) -> str | None:
        """Return why the newly submitted `order` is invalid, or `None` if it is valid."""
        asset_index, created = order.data.p.asset_index, order.created
        if not self.has_started or not len(order.data):
            return "it was placed before the first forecast date, or before the stock's first bar"
        if not math.isfinite(created.size + (created.price or 0) + (created.pricelimit or 0)):
            return "its size or its price is not a number"
        if order.exectype == Order.Historical:
            return "a Historical order chooses its own price"
        if self.pit_data.must_write_off[self.bar_index, asset_index]:
            return "the stock has stopped trading"
        if self.pit_data.must_liquidate[self.bar_index, asset_index]:
            return "the stock is outside the universe, or its forecasts have ended"
        return None

    def _get_priority(self, order: Any) -> tuple[int, bool]:
        """Return the sort key of `order`: 0 if it fills at the open, 1 intrabar, 2 at the close.

        At the open and the close, sales precede purchases. Intrabar (limit and stop) orders all tie.
        """
        if order.exectype not in (Order.Market, Order.Close):
            return 1, False
        at_open = self.pit_data.conditions.fills_at_open[self.bar_index, order.data.p.asset_index]
        return 0 if at_open and order.exectype == Order.Market else 2, order.isbuy()

    def _cancel_orders(self, asset_mask: np.ndarray) -> None:
        """Cancel the pending orders in the assets where `asset_mask` is true."""
        for order in [order for order in self.pending if asset_mask[order.data.p.asset_index]]:
            self.cancel(order)

    def _cancel_replaced_orders(self, feed: Any) -> None:
        """Cancel the waiting market orders in `feed`, so that orders repeated in a suspension fill once."""
        for order in [
            order for order in self.pending if order.data is feed and order.exectype == Order.Market
        ]:
            if order.transmit or not order.executed.size:  # A partly filled bracket keeps its stop.
                self.cancel(order)
                self.record_event(
                    feed.p.asset_index, "replaced-order", "a new market order replaced a waiting one"
                )

    def _apply_fills(self, order: Any, fills: Fills, keeps_working: bool) -> None:
        """Book `fills` against `order`, which completes unless `keeps_working` is set."""
        shares, price = fills.shares.item(), fills.prices.item() * order.data.p.adjustment_factor
        size = self.to_feed_size(order.data, shares)
        if not keeps_working:
            order.executed.remsize = size
        order.fill_terms = shares, fills.commissions.item()
        # Cash is already checked. Backtrader's own check would reject a short sale on an overdraft.
        overdraft = min(self.cash, 0)
        self.cash -= overdraft
        self.book_fill(order, price)
        self.cash += overdraft
        self._resize_bracket(order, size)

    def _activate_entry_bar_exit(self, entry: Any, quote: float) -> None:
        """Activate an exit of `entry` that the rest of the bar triggers. It is later in `pending`."""
        at_open = self.pit_data.conditions.fills_at_open[self.bar_index, entry.data.p.asset_index]
        if entry.transmit or entry.exectype == Order.Close or not at_open:
            return
        exits = [
            order
            for order in self.pending
            if order is not None and order.parent is entry and order.data is entry.data
        ]
        if triggered_exit := find_entry_bar_exit(entry, quote, exits):
            order, exit_quote = triggered_exit
            self._entry_bar_quotes[order.ref] = exit_quote
            order.activate()

    def _resize_bracket(self, order: Any, size: float) -> None:
        """Size a bracket's exits to its entry's fills, minus what the other exit has closed."""
        for child in (other for other in self.pending if other is not None and other.parent is not None):
            if child.parent is order:
                child.executed.remsize = child.size * (order.executed.size / order.size)
            elif child.parent is order.parent:
                child.executed.remsize -= size

    def _terminate_order(self, order: Any) -> None:
        """Reject `order`, or complete it if it is partly filled, so that its bracket's exits activate."""
        if order.executed.size:
            order.completed()
            self.notify(order)
            return
        order.margin() if order.isbuy() else order.reject()
        self.notify(order)
        self.cancel_linked_orders(order)

    def _ignore_setter(self, name: str, *_: Any, **__: Any) -> None:
        """Record that the strategy called the disabled setter `name`."""
        self.record_event(
            None, "ignored-setting", f"broker.{name} was ignored; the run's options set the cash and costs"
        )
