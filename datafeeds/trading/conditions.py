"""Tradability and fill price of each bar, shared by fills, labels, forecast shrinkage and metrics.

Every panel has shape (bars, assets), and its row `t` depends only on bars up to `t`.
"""

from functools import cached_property

import bottleneck
import numpy as np

from datafeeds.market import Market
from datafeeds.trading.price_limits import detect_price_limits
from datafeeds.trading.rolling import accumulate_rows, compute_rolling_sum
from datafeeds.trading.volatility import compute_trailing_volatility

STALE_OPEN_WINDOW = 60
MIN_STALE_OPEN_COUNT = 15
STALE_STREAK_LENGTH, COARSE_TICK_STALE_STREAK_LENGTH = 4, 12
COARSE_TICK_UNCHANGED_FRACTION = 0.05
"""The fraction of unchanged closes above which the tick size is a large part of a typical return."""
STALE_OPENS_PER_UNCHANGED_CLOSE = 3
"""Overnight returns are smaller, so a coarse tick causes this many unchanged opens per unchanged close."""
REPEATED_OPEN_WINDOW, MAX_REPEATS_PER_UNCHANGED_CLOSE = 1000, 4
MAX_CHANCE_REPEATS = 8
"""The repeated opens beyond the expected number that chance can give."""
MAX_STALE_OPEN_FRACTION = 0.9
MIN_GAP_TO_RETURN_RATIO = 0.1
VOLUME_WINDOW = 20
MIN_RETURN_COUNT = 5
PRICE_TOLERANCE = 1e-5  # relative; adjustment factors are rounded, so a repeated price is not exactly equal
PLACEHOLDER_PRICE = 1.0  # before a listing, where a NaN would propagate into the account's equity
DEFAULT_ANNUAL_VOLATILITY = 0.3


def fill_forward(panel: np.ndarray) -> np.ndarray:
    """Forward-fill the NaNs of `panel` along its first axis. Leading NaNs remain."""
    return bottleneck.push(panel, axis=0)


def get_previous_values(panel: np.ndarray) -> np.ndarray:
    """Return the last non-NaN value of `panel` before each row."""
    return np.vstack([np.full_like(panel[:1], np.nan), fill_forward(panel)[:-1]])


def count_bars_since(event_mask: np.ndarray) -> np.ndarray:
    """Return the bars since `event_mask` was last true: 0 where it is, at least 2**30 if it never was."""
    bar_indices = np.arange(len(event_mask), dtype=np.int32)[:, None]
    return bar_indices - accumulate_rows(np.maximum, np.where(event_mask, bar_indices, np.int32(-(2**30))))


def _count_events_since_reset(event_mask: np.ndarray, reset_mask: np.ndarray) -> np.ndarray:
    """Return the cumulative count of `event_mask` since `reset_mask` was last true."""
    total = accumulate_rows(np.add, event_mask)
    return total - accumulate_rows(np.maximum, total * reset_mask)


class TradingConditions:
    """Whether each bar of a market was tradable, and at what price. Panels are computed lazily."""

    def __init__(self, market: Market, fill: str | None) -> None:
        """Orders in `market` fill at the open where the opens are reliable, unless `fill` is "close"."""
        self.market, self.fill = market, fill
        self.has_bar = np.isfinite(market.close)
        self.previous_close = get_previous_values(market.close)

    def release_price_panels(self) -> None:
        """Free `returns` and `fill_price`, which are large, and quick to compute again."""
        for name in ("returns", "fill_price"):
            vars(self).pop(name, None)

    @cached_property
    def last_close(self) -> np.ndarray:
        """The latest close, or `PLACEHOLDER_PRICE` before the first."""
        return np.nan_to_num(fill_forward(self.market.close), copy=False, nan=PLACEHOLDER_PRICE)

    @cached_property
    def returns(self) -> np.ndarray:
        """Simple returns from the stock's previous close; NaN without a bar."""
        return self.market.close / self.previous_close - 1

    @cached_property
    def missing_bar_count(self) -> np.ndarray:
        """The number of consecutive missing bars, up to and including this one."""
        return count_bars_since(self.has_bar)

    @cached_property
    def lacks_open(self) -> np.ndarray:
        """Whether the bar's open is missing or equals the previous close."""
        return self.has_bar & ~(self.market.open > 0) | (self._overnight_gaps < PRICE_TOLERANCE)

    @cached_property
    def has_reliable_open(self) -> np.ndarray:
        """Whether the asset's opens are executable prices rather than stale ones, as judged at that open.

        An index's open mostly reflects the previous day's prices, so its overnight gap is a small fraction of
        the day's return. A penny stock's open often repeats the close only because its tick is coarse, and
        then many of its closes repeat too.
        """
        is_traded, absolute_returns = self.is_traded, np.abs(self.returns)
        is_stale = self.lacks_open | (self._overnight_gaps < MIN_GAP_TO_RETURN_RATIO * absolute_returns)
        stale_count, unchanged_count, bar_count = (
            compute_rolling_sum(mask, STALE_OPEN_WINDOW) - mask
            for mask in (is_stale & is_traded, (absolute_returns < PRICE_TOLERANCE) & is_traded, is_traded)
        )
        is_mostly_stale = (
            2 * (stale_count - STALE_OPENS_PER_UNCHANGED_CLOSE * unchanged_count) > bar_count
        ) | (stale_count > MAX_STALE_OPEN_FRACTION * bar_count)
        streak_limit = np.where(
            unchanged_count > COARSE_TICK_UNCHANGED_FRACTION * bar_count,
            COARSE_TICK_STALE_STREAK_LENGTH,
            STALE_STREAK_LENGTH,
        )
        streak_length = _count_events_since_reset(self.lacks_open & is_traded, ~self.lacks_open & is_traded)
        return ~(is_mostly_stale & (stale_count >= MIN_STALE_OPEN_COUNT)) & (streak_length < streak_limit)

    @cached_property
    def _is_copied_open(self) -> np.ndarray:
        """Whether the open repeats the previous close, in an asset that does so more than its tick explains.

        Unchanged closes measure the chance of a real repeat. Beyond that rate, some opens are copies, and
        since they cannot be told from real repeats, none of them is a price to fill at.
        """
        is_repeated = (self._overnight_gaps < PRICE_TOLERANCE) & self.is_traded
        is_unchanged = (np.abs(self.returns) < PRICE_TOLERANCE) & self.is_traded

        def count_excess_repeats(window: int) -> np.ndarray:
            """Return, per repeated open, the repeats in the last `window` bars beyond the chance count."""
            repeat_count, unchanged_count, bar_count = (
                (compute_rolling_sum(mask, window) - mask)[is_repeated]
                for mask in (is_repeated, is_unchanged, self.is_traded)
            )
            changed_fraction = 1 - unchanged_count / np.maximum(bar_count, 1)
            return repeat_count + 1 - bar_count * (1 - changed_fraction**MAX_REPEATS_PER_UNCHANGED_CLOSE)

        # Unrounded prices come within `PRICE_TOLERANCE` by chance, but never repeat exactly.
        market = self.market
        raw_open = (market.open * (market.raw_close / market.close))[is_repeated]
        previous_raw_close = get_previous_values(market.raw_close)[is_repeated]
        is_exact = np.isclose(raw_open, previous_raw_close, rtol=1e-9, atol=0)
        chance_count = np.where(is_exact, 0, MAX_CHANCE_REPEATS)
        is_copied = np.zeros_like(is_repeated)
        is_copied[is_repeated] = (count_excess_repeats(REPEATED_OPEN_WINDOW) > chance_count) | (
            count_excess_repeats(STALE_OPEN_WINDOW) > MAX_CHANCE_REPEATS
        )
        return is_copied

    @property
    def _overnight_gaps(self) -> np.ndarray:
        """The absolute simple return from the previous close to the open."""
        return np.abs(self.market.open / self.previous_close - 1)

    @cached_property
    def fills_at_open(self) -> np.ndarray:
        """Whether an order placed at the previous close fills at this bar's open rather than its close."""
        has_open = self.has_bar & (self.market.open > 0) & (self.fill != "close")
        return has_open & self.has_reliable_open & ~self._is_copied_open

    @cached_property
    def fill_price(self) -> np.ndarray:
        """The price, before costs, at which an order from the previous close fills; NaN without a bar."""
        return np.where(self.fills_at_open, self.market.open, self.market.close)

    @cached_property
    def is_traded(self) -> np.ndarray:
        """Whether there is a bar that is not a suspension. A series without any volume counts as traded."""
        bars_since_volume = count_bars_since(self.market.volume > 0)
        is_unchanged = (self.market.close == self.previous_close) & (bars_since_volume < len(self.market))
        return self.has_bar & ~(
            (self.market.volume == 0) & ((bars_since_volume <= VOLUME_WINDOW) | is_unchanged)
        )

    @cached_property
    def can_buy(self) -> np.ndarray:
        """Whether the bar is traded and its fill price is not limit-up."""
        return self.is_traded & ~(self._is_at_limit[0] & (self.fill_price > self.previous_close))

    @cached_property
    def can_sell(self) -> np.ndarray:
        """Whether the bar is traded and its fill price is not limit-down."""
        return self.is_traded & ~(self._is_at_limit[0] & (self.fill_price < self.previous_close))

    @cached_property
    def can_buy_at_close(self) -> np.ndarray:
        """Whether the bar is traded and its close is not limit-up."""
        return self.is_traded & ~(self._is_at_limit[1] & (self.market.close > self.previous_close))

    @cached_property
    def can_sell_at_close(self) -> np.ndarray:
        """Whether the bar is traded and its close is not limit-down."""
        return self.is_traded & ~(self._is_at_limit[1] & (self.market.close < self.previous_close))

    def get_exit_prices(self, cells: slice | tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        """Return the fill prices at the panel index `cells`, or the last close where there is no bar."""
        return np.where(self.has_bar[cells], self.fill_price[cells], self.previous_close[cells])

    def compute_tradable_returns(self, horizon: int) -> np.ndarray:
        """Return the log return from the fill after each close to the fill `horizon` bars later.

        It is NaN where the entry was not tradable, or was a single stale open. An asset without a bar at the
        exit is valued at its last close, so row `t` is known at the close of row `t + horizon + 1`.
        """
        is_stale_entry = self._is_copied_open & self.has_reliable_open & (self.fill != "close")
        entry_price = np.where(self.can_buy & self.can_sell & ~is_stale_entry, self.fill_price, np.nan)
        exit_price = self.get_exit_prices(slice(None))
        returns, realized_count = np.full(entry_price.shape, np.nan), max(0, len(entry_price) - horizon - 1)
        returns[:realized_count] = np.log(exit_price[horizon + 1 :] / entry_price[1 : realized_count + 1])
        return returns

    @cached_property
    def _is_at_limit(self) -> np.ndarray:
        """Whether the fill price and the close are at a daily price limit, shape (2, bars, assets).

        Orders queue at a limit, even if the price is there only briefly.
        """
        market, previous_close = self.market, self.previous_close
        extreme_moves = np.fmax(
            np.fmax(market.high, market.close) / previous_close - 1,
            1 - np.fmin(market.low, market.close) / previous_close,
        )
        moves = np.abs([self.fill_price / previous_close - 1, self.returns])
        return self._is_locked | detect_price_limits(moves, extreme_moves, market.member)

    @property
    def _is_locked(self) -> np.ndarray:
        """Whether high equals low, in an asset that has had a range before: some files copy the close."""
        high, low = self.market.high, self.market.low
        return (high == low) & np.logical_or.accumulate(high > low, axis=0)

    @cached_property
    def volatility(self) -> np.ndarray:
        """The trailing volatility per bar, forward-filled over gaps.

        `DEFAULT_ANNUAL_VOLATILITY` applies until the asset has `MIN_RETURN_COUNT` returns.
        """
        volatility = np.full(self.has_bar.shape, np.nan)
        for asset_index, has_bar in enumerate(self.has_bar.T):
            bar_indices = np.flatnonzero(has_bar)
            asset_volatility = compute_trailing_volatility(np.log1p(self.returns[bar_indices, asset_index]))
            volatility[bar_indices[MIN_RETURN_COUNT:], asset_index] = asset_volatility[MIN_RETURN_COUNT:]
        return np.nan_to_num(
            fill_forward(volatility), nan=DEFAULT_ANNUAL_VOLATILITY / np.sqrt(self.market.periods_per_year)
        )
