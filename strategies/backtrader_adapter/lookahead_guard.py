"""Prevents look-ahead in a Backtrader strategy.

Backtrader holds each line's whole history in one array, so `line[1]` is the next bar's value, and
an index before the first bar wraps around to the last. An indicator pairs its inputs by array index.
"""

import math
from array import array
from collections.abc import Iterator
from typing import Any

import numpy as np

from datafeeds.common.calendars import format_timestamp
from datafeeds.common.errors import PluginError
from strategies.backtrader_adapter.library import bt
from strategies.backtrader_adapter.private_api import find_input_clocks


class FutureBarError(Exception):
    """A future bar was read. Not an `IndexError`, which a strategy might expect and catch."""


def install_lookahead_guard(strategy: Any) -> None:
    """Make the feeds and indicators of `strategy` raise `FutureBarError` on reading a future bar.

    Dates stay readable, since Backtrader reads the next.
    """
    for line in _iter_value_lines(strategy.datas, *_iter_indicators(strategy)):
        line.array = _GuardedArray("d", line.array)
        line.array.line = line
    for feed in strategy.datas:
        feed.lines.choosable.array.initial_value = 0.0  # NaN would be true.


def relax_lookahead_guard(strategy: Any) -> None:
    """Let Backtrader compute the indicators of `strategy`, which read the whole of its guarded feeds.

    An index before the first bar gives the first value, since NaN would propagate through an average.
    """
    for line in _iter_value_lines(strategy.datas):
        line.array.line, line.array.initial_value = None, next(iter(line.array))


def check_indicator_alignment(strategy: Any) -> None:
    """Raise `PluginError` if an indicator of `strategy` would pair the bars of different dates."""
    times = {id(feed): np.array(feed.lines.datetime.array) for feed in strategy.datas}
    times[id(strategy)] = np.unique(np.concatenate(list(times.values())))
    for indicator in _iter_indicators(strategy):
        clocks = find_input_clocks(indicator)
        for clock in clocks[1:]:
            pair = clocks[0], clock
            length = min(len(times[id(item)]) for item in pair)
            first, second = (times[id(item)][:length] for item in pair)
            if (differs := first != second).any():
                names = " and ".join("the calendar" if item is strategy else item.p.name for item in pair)
                date = format_timestamp(bt.num2date(np.minimum(first, second)[differs.argmax()]))
                raise PluginError(
                    f"an indicator combines {names}, of which only one has a bar on {date}. Backtrader would "
                    "pair their later bars by index, not by date. Combine the values in next instead."
                )


def _iter_value_lines(feeds: Any, *indicators: Any) -> Iterator[Any]:
    """Yield the lines of `feeds`, except their dates, and those of `indicators`."""
    yield from (line for feed in feeds for line in feed.lines if line is not feed.lines.datetime)
    yield from (line for indicator in indicators for line in indicator.lines)


def _iter_indicators(owner: Any) -> Iterator[Any]:
    """Yield the indicators of `owner`, recursively."""
    for indicator in owner.getindicators() if hasattr(type(owner), "getindicators") else ():
        yield indicator
        yield from _iter_indicators(indicator)


class _GuardedArray(array):
    """A buffer that rejects indices after the current bar of `line`, unless that is `None`.

    It gives `initial_value` before the first bar.
    """

    line: Any
    initial_value = math.nan

    def __getitem__(self, index: Any) -> Any:
        last_index = index
        if type(index) is slice:
            last_index = (len(self) if index.stop is None else index.stop) - 1
        if self.line is not None and last_index > self.line.idx:
            raise FutureBarError(
                f"it reads the future bar [{last_index - self.line.idx}]. The current bar is [0], and the "
                "previous one is [-1]"
            )
        if last_index >= 0:
            return array.__getitem__(self, index)
        return array("d") if type(index) is slice else self.initial_value
