"""Every use of Backtrader's private names, each behind a public hook or function.

No public hook can charge an asset its own spread, or start a strategy before the last asset lists. Review
this module before changing the pinned Backtrader version.
"""

import math
from functools import partial
from typing import Any

from strategies.backtrader_adapter.library import bt


class HookedFeed(bt.feed.DataBase):
    """A feed whose subclass delivers bars through `load_bar`."""

    def load_bar(self) -> bool:
        """Write the next bar to the lines. Return `False` if there is none."""
        raise NotImplementedError

    def _load(self) -> bool:
        return self.load_bar()


class HookedBroker(bt.brokers.BackBroker):
    """A broker whose subclass controls fills through `process_order` and `fill_order`."""

    def process_order(self, order: Any) -> None:
        """Handle the pending `order` on the current bar, usually by calling `check_trigger`."""
        raise NotImplementedError

    def fill_order(self, order: Any, quote: float) -> None:
        """Handle `order`, which triggered at `quote`, usually by calling `book_fill`."""
        raise NotImplementedError

    def check_trigger(self, order: Any) -> None:
        """Let Backtrader test `order` against the current bar, and call `fill_order` if it triggers."""
        super()._try_exec(order)

    def book_fill(self, order: Any, price: float) -> None:
        """Let Backtrader execute `order` at `price`: update cash and position, and notify the strategy."""
        super()._execute(order, ago=0, price=price)

    def cancel_linked_orders(self, order: Any) -> None:
        """Cancel the other orders in the one-cancels-other group and the bracket of `order`."""
        self._ococheck(order)
        self._bracketize(order, cancel=True)

    def is_same_oco_group(self, order: Any, other: Any) -> bool:
        """Return whether `order` and `other` belong to the same one-cancels-other group."""
        return self._ocos[order.ref] == self._ocos[other.ref]

    def _try_exec(self, order: Any) -> None:
        self.process_order(order)

    def _execute(self, order: Any, ago: int = 0, price: float = math.nan, **_: Any) -> None:
        self.fill_order(order, price)


def place_unchecked_order(broker: Any, feed: Any, size: float, **options: Any) -> Any:
    """Place and return an order for the signed `size` of `feed`, bypassing the checks of `broker`.

    The order belongs to the running strategy. `options` are passed to `broker.buy` or `broker.sell`.
    """
    (strategy,) = broker.cerebro.runningstrats
    place_order = broker.buy if size > 0 else broker.sell
    return place_order(strategy, feed, abs(size), _checksubmit=False, **options)


def add_strategy_hooks(strategy: Any) -> Any:
    """Return a subclass of the `bt.Strategy` class `strategy` that delegates its event loop to hooks.

    A further subclass defines the hooks, whose prefix avoids clashes with the user's names:

    - `morrow_run_bar(run_bar)` wraps Backtrader's processing of one bar, the callable `run_bar`.
    - `morrow_count_ready_bars()` is called once per bar, and returns the number of bars since warm-up
      ended. Backtrader calls `prenext` for 0, `nextstart` for 1 and `next` otherwise.
    - `morrow_is_active` says whether analyzers observe the current bar.
    """

    class HookedStrategy(strategy):
        def _oncepost(self, dt: float) -> None:
            self.morrow_run_bar(partial(super()._oncepost, dt))

        def _getminperstatus(self) -> int:
            return 1 - self.morrow_count_ready_bars()

        def _next_analyzers(self, *arguments: Any, **options: Any) -> None:
            if self.morrow_is_active:
                super()._next_analyzers(*arguments, **options)

    return HookedStrategy


def get_warm_up_bars(strategy: Any) -> int:
    """Return the number of bars that the slowest indicator of the running `strategy` needs."""
    return strategy._minperiod


def get_warm_up_bars_by_feed(strategy: Any) -> list[int]:
    """Return, for each feed of the running `strategy`, the number of bars that its indicators need."""
    return strategy._minperiods


def find_input_clocks(indicator: Any) -> list[Any]:
    """Return the distinct feeds, or the strategy, whose bars index `indicator` and each of its inputs."""
    clocks = {}
    for source in (
        indicator,
        *(indicator._datas if isinstance(indicator, bt.LineActions) else indicator.datas),
    ):
        while not isinstance(source, HookedFeed | bt.Strategy):
            if isinstance(source, bt.LineActions) and not source._datas:  # A constant fits every clock.
                break
            if isinstance(source, bt.LineSeriesStub):
                source = source.lines[0]
            else:
                source = (
                    source._clock if isinstance(source, bt.LineActions | bt.LineIterator) else source._owner
                )
        else:
            clocks[id(source)] = source
    return list(clocks.values())
