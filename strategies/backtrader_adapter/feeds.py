"""A market and its forecasts as Backtrader feeds."""

from array import array
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from datafeeds.common.calendars import infer_frequency
from datafeeds.forecasts import Forecasts
from datafeeds.market import Market
from datafeeds.tables.symbols import find_symbol_indices
from datafeeds.trading.liquidity import Liquidity
from strategies.backtrader_adapter.feed_order import find_listing_indices
from strategies.backtrader_adapter.library import bt
from strategies.backtrader_adapter.private_api import HookedFeed

_TIME_FRAMES = {"intraday": "Minutes", "weekly": "Weeks", "monthly": "Months"}


class AssetFeed(HookedFeed):
    """One asset's bars and forecasts. The parameter `columns` has an array for each line."""

    lines: Any = ("forecast", "choosable")
    params = (("columns", None), ("asset_index", 0), ("adjustment_factor", 1.0))
    """`asset_index` is its column in the market. One feed share is `adjustment_factor` adjusted shares."""

    def start(self) -> None:
        """Rewind to the first bar."""
        super().start()
        self._bars = zip(*self.p.columns.values(), strict=True)

    def load_bar(self) -> bool:
        """Write the next bar to the lines. Return `False` if there is none."""
        bar = next(self._bars, None)
        for name, value in zip(self.p.columns, bar or (), strict=False):
            getattr(self.lines, name)[0] = value
        return bar is not None


class PreloadedFeed(AssetFeed):
    """A several times faster feed for Morrow's `Cerebro`, which has no filters and reads no ticks."""

    def preload(self) -> None:
        """Copy each column into its line at once, instead of bar by bar."""
        for name, values in self.p.columns.items():
            getattr(self.lines, name).array = array("d", values.tobytes())
        self.home()

    def advance(self, size: int = 1, datamaster: Any = None, ticks: bool = False) -> None:
        """Advance the lines by `size` bars, ignoring `datamaster` and `ticks`."""
        self.lines.advance(size)

    def pad_lines(self, bar_count: int) -> None:
        """Pad the lines to `bar_count` with bars that are never delivered.

        Backtrader crashes on a feed that is shorter than an indicator's period.
        """
        padding_count = max(0, bar_count - self.buflen())
        for line in self.lines:
            line.array.extend([np.inf if line is self.lines.datetime else np.nan] * padding_count)


def build_feeds(
    liquidity: Liquidity,
    forecasts: Forecasts,
    start_index: int,
    base_class: type = AssetFeed,
    forward_fill: bool = False,
) -> list[AssetFeed]:
    """Return one feed per asset, in the market's `given_order`. A feed may have no bars.

    Prices are scaled to equal the quotes on the first forecast date, so later corporate actions do
    not change them.

    Args:
        liquidity: The market with its volumes and adjustment factors.
        forecasts: The source of the `forecast` and `tradable_H` lines.
        start_index: The first bar to include.
        base_class: `AssetFeed` or a subclass.
        forward_fill: Repeat the last close on a missing bar, and leave adjusted prices unscaled.
    """
    conditions, market = liquidity.conditions, liquidity.market
    panels, times = _build_line_panels(liquidity, forecasts), _to_backtrader_times(market.dates)
    feed_class = _create_feed_class(base_class, tuple(forecasts.tradable))
    timeframe = getattr(bt.TimeFrame, _TIME_FRAMES.get(infer_frequency(market.dates.to_numpy()), "Days"))
    listing_indices, feeds = find_listing_indices(conditions, forecasts.start_index), []
    for asset_index in _sort_assets(market):
        bar_indices = start_index + np.flatnonzero(
            conditions.has_bar[start_index:, asset_index] | forward_fill
        )
        adjustment_factor = (
            1.0
            if forward_fill
            else float(liquidity.adjusted_shares_per_share[listing_indices[asset_index], asset_index])
        )
        scales = dict.fromkeys(("open", "high", "low", "close"), adjustment_factor)
        scales["volume"] = 1 / adjustment_factor
        columns = {
            name: panel[bar_indices, asset_index] * scales.get(name, 1.0) for name, panel in panels.items()
        }
        columns |= {"datetime": times[bar_indices], "openinterest": np.zeros(len(bar_indices))}
        feeds.append(
            feed_class(
                name=market.symbols[asset_index],
                timeframe=timeframe,
                columns=columns,
                asset_index=asset_index,
                adjustment_factor=adjustment_factor,
            )
        )
    return feeds


def _sort_assets(market: Market) -> list[int]:
    """Return the asset indices of `market` in its `given_order`, followed by any others."""
    given_indices = find_symbol_indices(market.given_order, market.symbols)
    return list(dict.fromkeys([*given_indices[given_indices >= 0].tolist(), *range(len(market.symbols))]))


def _build_line_panels(liquidity: Liquidity, forecasts: Forecasts) -> Mapping[str, np.ndarray]:
    """Return a (bars, assets) panel per line. NaN is replaced, as it would spread to indicators."""
    conditions, market = liquidity.conditions, liquidity.market
    close = conditions.last_close
    open_ = np.where(market.open > 0, market.open, close)
    return {
        "open": open_,
        "high": np.fmax(market.high, np.maximum(open_, close)),
        "low": np.fmin(market.low, np.minimum(open_, close)),
        "close": close,
        "volume": np.nan_to_num(liquidity.volume),
        "forecast": np.nan_to_num(forecasts.returns),
        "choosable": market.member & conditions.is_traded & np.isfinite(forecasts.returns),
        **{f"tradable_{horizon}": np.nan_to_num(panel) for horizon, panel in forecasts.tradable.items()},
    }


def _to_backtrader_times(dates: pd.DatetimeIndex) -> np.ndarray:
    return np.array([bt.date2num(timestamp) for timestamp in dates.to_pydatetime()])


@cache
def _create_feed_class(base_class: type, horizons: tuple[int, ...]) -> type:
    """Return a subclass of `base_class` with a `tradable_H` line for each of `horizons`."""
    lines = tuple(f"tradable_{horizon}" for horizon in horizons)
    return type(base_class)("StockFeed", (base_class,), {"lines": lines, "__module__": __name__})
