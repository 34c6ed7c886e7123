"""The order of a strategy's feeds, and what it sees of them before every asset has listed.

Backtrader keeps the given order and waits for the last listing. To start earlier, the later listings move to
the end of `datas`, where they can be hidden without changing any index. A feed that the strategy addresses by
index is pinned: it keeps its given index, and the strategy waits for it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from datafeeds.trading.conditions import TradingConditions

NO_RESAMPLING_HINT = (
    "Morrow gives one feed for each stock and no resampled ones. Compute longer periods from the stock's own "
    "bars, or resample run.feeds() in your own Cerebro"
)


class MissingFeedError(IndexError, AttributeError):
    """A strategy addressed a feed that the run does not have."""


class PinRequest(BaseException):
    """Restarts the run with `pinned_count` feeds pinned. A strategy's `except Exception` cannot catch it."""

    def __init__(self, pinned_count: int) -> None:
        super().__init__(pinned_count)
        self.pinned_count = pinned_count


class FeedOrder:
    """Keeps the first `pinned_count` of `given_feeds`, and sorts the rest by `listing_indices` (assets,)."""

    def __init__(self, given_feeds: Sequence[Any], listing_indices: np.ndarray, pinned_count: int) -> None:
        self.pinned_count = pinned_count
        self.feeds = [
            *given_feeds[:pinned_count],
            *sorted(given_feeds[pinned_count:], key=lambda feed: listing_indices[feed.p.asset_index]),
        ]
        is_moved = [feed is not given for feed, given in zip(self.feeds, given_feeds, strict=True)]
        self.unmoved_count = [*is_moved, True].index(True)
        """The number of leading feeds that have their given index."""

    def check_index(self, index: int, visible_count: int) -> None:
        """Raise unless `index` addresses its given feed in a list of the first `visible_count` feeds."""
        feed_count = len(self.feeds)
        if not -feed_count <= index < feed_count:
            raise MissingFeedError(
                f"it reads datas[{index}], but len(datas) is {feed_count}. {NO_RESAMPLING_HINT}."
            )
        required_count = index + 1 if index >= 0 else feed_count
        if required_count > min(self.unmoved_count, visible_count):
            raise PinRequest(required_count)


class FeedList(list):
    """A strategy's `datas`: the first `visible_count` feeds of `order`, whose indexing is checked."""

    def __init__(self, order: FeedOrder, visible_count: int) -> None:
        super().__init__(order.feeds[:visible_count])
        self._order = order

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, slice):
            self._order.check_index(key, len(self))
        elif min(key.start or 0, key.stop or 0) < 0:
            self._order.check_index(-1, len(self))
        elif boundary := max(key.start or 0, key.stop or 0):
            self._order.check_index(min(boundary, len(self)) - 1, len(self))
        return super().__getitem__(key)


def find_listing_indices(conditions: TradingConditions, first_index: int) -> np.ndarray:
    """Return each asset's first bar in `conditions`, or `first_index` if that is later; shape (assets,)."""
    has_bar = conditions.has_bar
    return np.maximum(np.where(has_bar.any(axis=0), has_bar.argmax(axis=0), len(has_bar) - 1), first_index)
