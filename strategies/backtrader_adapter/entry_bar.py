"""The exits of a bracket on the bar of its entry, which Backtrader would first test on the following bar."""

import math
from collections.abc import Sequence
from typing import Any

from strategies.backtrader_adapter.library import bt

_STOP_LIMIT_TYPES = (bt.Order.StopLimit, bt.Order.StopTrailLimit)
_STOP_TYPES = (bt.Order.Stop, bt.Order.StopTrail, *_STOP_LIMIT_TYPES)


def find_entry_bar_exit(entry: Any, entry_quote: float, exits: Sequence[Any]) -> tuple[Any, float] | None:
    """Return which of `exits` must have triggered after `entry` filled at `entry_quote`, with its quote.

    A stop takes precedence over a limit. Returns `None` if none is certain to have triggered.
    """
    stops = [order for order in exits if order.exectype in _STOP_TYPES]
    limits = [order for order in exits if order.exectype == bt.Order.Limit]
    for order in (*stops, *limits):
        if (quote := _find_exit_quote(entry, entry_quote, order)) is not None:
            return order, quote
    return None


def _find_exit_quote(entry: Any, entry_quote: float, order: Any) -> float | None:
    """Return the quote at which the exit `order` trades in the rest of the bar, or `None` if it may not."""
    feed, price, is_stop = order.data, order.created.price, order.exectype in _STOP_TYPES
    direction = 1 if order.isbuy() == is_stop else -1  # The direction of the move that triggers it.
    extreme, close = (feed.high if direction > 0 else feed.low)[0], feed.close[0]
    # The extreme follows an entry at the open, or one at the first touch of a price on the way to it.
    is_extreme_later = math.isclose(entry_quote, feed.open[0]) or (
        entry_quote == entry.created.price and direction * (entry_quote - feed.open[0]) > 0
    )
    if direction * (entry_quote - price) >= 0:
        quote = entry_quote
    elif direction * ((extreme if is_extreme_later else close) - price) < 0:
        return None
    else:
        # A stop that only the close proves gets the close: its own price would be chosen with hindsight.
        quote = close if is_stop and not is_extreme_later else price
    is_past_limit = order.exectype in _STOP_LIMIT_TYPES and direction * (quote - order.created.pricelimit) > 0
    return None if is_past_limit else quote
