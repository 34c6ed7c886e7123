"""Correct daily exchange rates whose close repeats the open, as Yahoo's often do."""

import numpy as np

from datafeeds.common.calendars import DAY
from datafeeds.prices.bars import PriceHistory

MAX_STALE_RANGE_SHARE = 0.1
"""A close within this fraction of the day's range from the open counts as a copy of the open."""


def correct_stale_closes(rates: PriceHistory) -> PriceHistory:
    """Replace each close of the sorted daily `rates` that repeats its open by the next day's open.

    Currencies trade without a break, so that open is the rate at which the day ended. Otherwise each
    day's move would appear in the next day's return, and make it predictable. The open after a weekend
    holds later news, so a bar without a next day gets its high plus its low less its open, which estimates
    the close of a random walk.
    """
    next_open = np.r_[rates["open"][1:], np.nan]
    has_next_day = np.r_[np.diff(rates.dates) <= DAY, False] & (next_open > 0)
    day_end = np.where(has_next_day, next_open, rates["high"] + rates["low"] - rates["open"])
    is_stale = np.abs(rates["close"] - rates["open"]) <= MAX_STALE_RANGE_SHARE * (
        rates["high"] - rates["low"]
    )
    is_stale &= rates["high"] > rates["low"]
    columns = {
        role: np.where(is_stale, day_end, rates[role])
        for role in rates.columns.keys() & {"close", "adj_close"}
    }
    return rates.assign_columns(**columns)
