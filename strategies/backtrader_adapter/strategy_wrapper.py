"""Adapts a user's `bt.Strategy` to a market with late listings, suspensions and delistings."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from strategies.backtrader_adapter.feed_order import NO_RESAMPLING_HINT, FeedList, FeedOrder
from strategies.backtrader_adapter.lookahead_guard import (
    check_indicator_alignment,
    install_lookahead_guard,
    relax_lookahead_guard,
)
from strategies.backtrader_adapter.private_api import (
    add_strategy_hooks,
    get_warm_up_bars,
    get_warm_up_bars_by_feed,
)
from strategies.simulation.exchange import REFUSED_ORDER

LATE_LISTING = "late-listing"
_FEED_ATTRIBUTE_PATTERN = re.compile(r"data(\d*)(_\w+)?")  # Backtrader's aliases, such as data1_close.


def wrap_strategy(strategy: Any, feed_order: FeedOrder) -> type:
    """Return a subclass of the `bt.Strategy` class `strategy` that runs on a `StrategyBroker`.

    It starts on the first forecast date, once the pinned feeds of `feed_order` are ready, and sees the other
    feeds when their indicators are. It cannot read future bars, and records an event for each order that
    Backtrader would drop silently.
    """
    base_class: Any = add_strategy_hooks(strategy)
    feeds, pinned_count = feed_order.feeds, feed_order.pinned_count

    class WrappedStrategy(base_class):
        """Added names are mangled or prefixed, so that they cannot clash with the user's."""

        datas: list[Any]
        morrow_is_active = False
        """Whether the test period has begun. Analyzers would count the warm-up as bars of zero return."""
        __ready_bar_count = 0

        def __init__(self) -> None:
            for name in list(vars(self)):
                match = _FEED_ATTRIBUTE_PATTERN.fullmatch(name)
                if match and int(match[1] or 0) >= feed_order.unmoved_count:
                    delattr(self, name)  # `__getattr__` then detects its use.
            install_lookahead_guard(self)
            with self.__expose_feeds(len(feeds)):
                super().__init__()

        def __getattr__(self, name: str) -> Any:
            if match := _FEED_ATTRIBUTE_PATTERN.fullmatch(name):
                feed_order.check_index(int(match[1] or 0), len(feeds))
            return super().__getattr__(name)

        def start(self) -> None:
            """Check the indicators and pad every feed to their warm-up length, around the user's `start`."""
            check_indicator_alignment(self)
            for feed in feeds:
                feed.pad_lines(get_warm_up_bars(self))
            with self.__expose_feeds(len(feeds)):
                super().start()
            relax_lookahead_guard(self)

        def stop(self) -> None:
            """Call the user's `stop` with every feed."""
            with self.__expose_feeds(len(feeds)):
                super().stop()

        def getdatabyname(self, name: str) -> Any:
            """Return the feed of the symbol `name`."""
            try:
                return super().getdatabyname(name)
            except KeyError:
                raise KeyError(f"No feed is named {name}. {NO_RESAMPLING_HINT}.") from None

        def morrow_run_bar(self, run_bar: Callable[[], None]) -> None:
            """Call `run_bar` under the look-ahead guard, and record the resulting target weights."""
            if not len(self):  # Backtrader has now computed the indicators.
                install_lookahead_guard(self)
            if self.broker.has_started and not self.morrow_is_active:
                self.morrow_is_active = True
                if feed_order.unmoved_count < len(feeds):
                    detail = "self.datas is not in the given order, because the later listings come last"
                    self.broker.record_event(None, LATE_LISTING, detail)
            with self.__expose_feeds(self.__count_visible_feeds()):
                run_bar()
            if self.morrow_is_active:
                self.broker.record_decision()

        def morrow_count_ready_bars(self) -> int:
            """Count the test bars since the oldest feed and the pinned feeds warmed up."""
            if self.morrow_is_active and (self.__ready_bar_count or self.__check_warm_up()):
                self.__ready_bar_count += 1
            return self.__ready_bar_count

        def prenext(self) -> None:
            """Call the user's `prenext` only in the test period, since many strategies trade from it."""
            if self.morrow_is_active:
                super().prenext()

        def notify_timer(self, *arguments: Any, **options: Any) -> None:
            """Pass a timer's `arguments` and `options` to the user's strategy, in the test period only."""
            if self.broker.has_started:
                with self.__expose_feeds(self.__count_visible_feeds()):
                    super().notify_timer(*arguments, **options)

        def buy(self, data: Any = None, *arguments: Any, **options: Any) -> Any:
            """Buy the feed `data` with Backtrader's `arguments` and `options`, reporting a zero size."""
            return self.__report_empty_order(data, super().buy(data, *arguments, **options))

        def sell(self, data: Any = None, *arguments: Any, **options: Any) -> Any:
            """Sell the feed `data` with Backtrader's `arguments` and `options`, reporting a zero size."""
            return self.__report_empty_order(data, super().sell(data, *arguments, **options))

        def order_target_size(self, data: Any = None, target: float = 0, **options: Any) -> Any:
            """Trade the feed `data` to `target` shares with `options`, reporting a NaN target."""
            self.__report_nan_target(data, target)
            return super().order_target_size(data, target, **options)

        def order_target_value(
            self, data: Any = None, target: float = 0, price: Any = None, **options: Any
        ) -> Any:
            """Trade the feed `data` to the value `target` at `price` with `options`, reporting a NaN."""
            self.__report_nan_target(data, target)
            if not len(self.__get_feed(data)):  # Backtrader cannot size it without a price.
                self.__record_rejection(data, "it was placed before the stock's first bar")
                return None
            return super().order_target_value(data, target, price, **options)

        def __check_warm_up(self) -> bool:
            """Return whether `next` can start. Record an event if a pinned feed delays it."""
            for feed, warm_up_bars in zip(feeds[:pinned_count], get_warm_up_bars_by_feed(self), strict=False):
                if len(feed) < warm_up_bars:
                    symbol = self.broker.pit_data.market.symbols[feed.p.asset_index]
                    detail = f"prenext ran instead of next until {symbol} had bars for its indicators"
                    self.broker.record_event(feed.p.asset_index, LATE_LISTING, detail)
                    return False
            return max(map(len, feeds)) >= get_warm_up_bars(self)

        def __count_visible_feeds(self) -> int:
            """Return the number of feeds without the unpinned ones at the end that are not ready."""
            feed_count, warm_up_bars = len(feeds), get_warm_up_bars_by_feed(self)
            while (
                feed_count > max(1, pinned_count)
                and len(feeds[feed_count - 1]) < warm_up_bars[feed_count - 1]
            ):
                feed_count -= 1
            return feed_count

        @contextmanager
        def __expose_feeds(self, feed_count: int) -> Iterator[None]:
            """Let the user's code see the first `feed_count` feeds as `datas`."""
            previous_feeds, self.datas = self.datas, FeedList(feed_order, feed_count)
            try:
                yield
            finally:
                self.datas = previous_feeds

        def __report_empty_order(self, data: Any, order: Any) -> Any:
            """Return `order`, and record a rejection if it is `None` although no position is open."""
            if order is None and not self.getposition(self.__get_feed(data)):
                self.__record_rejection(data, "its size came to less than one share")
            return order

        def __report_nan_target(self, data: Any, target: float) -> None:
            if math.isnan(target):
                self.__record_rejection(data, "its target is not a number")

        def __record_rejection(self, data: Any, reason: str) -> None:
            self.broker.record_event(self.__get_feed(data).p.asset_index, REFUSED_ORDER, reason)

        def __get_feed(self, data: Any) -> Any:
            """Return the feed that `data` denotes: a feed, a symbol, or `None` for the first feed."""
            return self.getdatabyname(data) if isinstance(data, str) else self.data if data is None else data

    return WrappedStrategy
