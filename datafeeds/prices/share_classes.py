"""Distinguish a US share class, as in MKC.V, from the exchange suffix with the same letters."""

import re

import numpy as np

from datafeeds.common.calendars import floor_to_days, infer_frequency
from datafeeds.prices.bars import PriceHistory, lag_values
from datafeeds.tables.symbols import get_ticker

_US_CALENDAR = "XNYS"
_CALENDAR_BY_SUFFIX = {"V": "XTSE", "F": "XFRA", "T": "XTKS", "PR": "XPRA"}
"""The exchange suffixes that also mark a class of US security. `.L` needs a stated unit in any case."""
_AMBIGUOUS_PATTERN = re.compile(rf"[A-Z]{{1,4}}\.({'|'.join(_CALENDAR_BY_SUFFIX)})")
_CALENDAR_RANGE = np.datetime64("1998-01-01"), np.datetime64("2100-01-01")
_MIN_HOLIDAY_COUNT = 2
_MAX_CONTRARY_FRACTION = 0.1


def find_ambiguous_suffix(symbol: str) -> str | None:
    """Return the suffix of `symbol` if it may be either a US share class or an exchange."""
    match = _AMBIGUOUS_PATTERN.fullmatch(get_ticker(symbol).upper())
    return match[1] if match else None


def is_us_listing(bars: PriceHistory, suffix: str) -> bool | None:
    """Return whether `bars` trade in the US or on the exchange of `suffix`; `None` if they do not show it.

    The evidence is a change of the close on days when only one of the two markets was open.
    """
    from exchange_calendars import get_calendar

    days = np.unique(floor_to_days(bars.dates[np.abs(bars["raw_close"] - lag_values(bars["raw_close"])) > 0]))
    days = days[(days >= _CALENDAR_RANGE[0]) & (days < _CALENDAR_RANGE[1])]
    if len(days) < _MIN_HOLIDAY_COUNT or infer_frequency(bars.dates) not in ("daily", "intraday"):
        return None
    # Whole years let symbols share the calendars that `get_calendar` caches.
    first_year, last_year = days[[0, -1]].astype("M8[Y]")
    is_us_session, is_foreign_session = (
        np.isin(days, get_calendar(name, f"{first_year}-01-01", f"{last_year}-12-31").sessions.to_numpy())
        for name in (_US_CALENDAR, _CALENDAR_BY_SUFFIX[suffix])
    )
    us_count, foreign_count = (
        (is_us_session > is_foreign_session).sum(),
        (is_foreign_session > is_us_session).sum(),
    )
    contrary_count, holiday_count = sorted((us_count, foreign_count))
    if holiday_count < _MIN_HOLIDAY_COUNT or contrary_count > _MAX_CONTRARY_FRACTION * holiday_count:
        return None
    return bool(us_count > foreign_count)
