"""Whether a market's last bar is current, according to the sessions of its exchanges."""

import re
from collections import defaultdict
from contextlib import suppress
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
import pandas as pd

from datafeeds.common.cache import Cache
from datafeeds.common.calendars import infer_frequency, infer_trading_weekdays
from datafeeds.market import Market

_SUFFIXES_BY_CALENDAR = {  # The largest markets come first, because they are matched in this order.
    **{"XNYS": "US N O OQ", "XSHG": "SS SH SZ BJ CH", "XBOM": "NS BO", "XTKS": "T JP", "XLON": "L UK LN"},
    **{"XHKG": "HK", "XETR": "DE F BE DU HA HM MU SG GY", "XPAR": "PA AS BR LS FP", "XTSE": "TO V NE"},
    **{"XASX": "AX", "XTAI": "TW TWO", "XMOS": "ME", "XWAR": "WA", "BVMF": "SA", "XKRX": "KS KQ"},
    **{"XSWX": "SW", "XMIL": "MI", "XMAD": "MC", "XSTO": "ST", "XOSL": "OL", "XCSE": "CO", "XHEL": "HE"},
    **{"XDUB": "IR", "XWBO": "VI", "ASEX": "AT", "XICE": "IC", "XBUD": "BD", "XPRA": "PR", "XBSE": "RO"},
    **{"XIST": "IS", "XSES": "SI", "XKLS": "KL", "XIDX": "JK", "XBKK": "BK", "XPHS": "PS", "XNZE": "NZ"},
    **{"XMEX": "MX", "XBUE": "BA", "XSGO": "SN", "XJSE": "JO", "XTAE": "TA", "XSAU": "SR", "XDFM": "AE"},
    **{"XTAL": "TL", "XRIS": "RG", "XLIT": "VS"},
}
_CALENDAR_BY_SUFFIX = {
    suffix: name for name, suffixes in _SUFFIXES_BY_CALENDAR.items() for suffix in suffixes.split()
}
_SUFFIX_PATTERN = re.compile(r"[. ]([A-Z]+)(?: EQUITY)?(?:~[\d-]+)?$")
_PERIOD_CODES = {"weekly": "W", "monthly": "M", "quarterly": "Q", "yearly": "Y"}
MATCHED_DAY_COUNT, MAX_MISMATCH_COUNT = 240, 2
"""A calendar matches if it differs from this many of the latest trading days on at most so many dates."""
RECENT_BAR_COUNT = 10
MIN_EXCHANGE_SHARE = 0.1
"""An exchange counts if it has this fraction of the symbols of the largest, so that MKC.V is not Canadian."""


class DataFreshness(NamedTuple):
    """The state of a market's last bar at one moment."""

    missing_session: pd.Timestamp | None
    """The date of the first session whose bar is due but absent, or `None` if the data is current."""
    is_session_open: bool
    """Whether the last daily bar belongs to a session that has not closed, so that it is provisional."""
    has_holidays: bool
    """Whether the holidays of every exchange are known. If not, each usual weekday counts as a session."""

    @property
    def is_stale(self) -> bool:
        """Whether a session has closed since the last bar."""
        return self.missing_session is not None


def assess_freshness(
    market: Market, now: pd.Timestamp, cache: Cache, timezone: str | None = None
) -> DataFreshness:
    """Return whether the bar after the last one of `market` is due at the time-zone-aware `now`.

    A bar is due once every exchange that trades on its period's last session has closed. Intraday bars are
    judged by their date. `cache` holds the calendars, which take up to seconds to construct. A session of an
    unknown exchange, or beyond its calendar's bounds, closes at midnight in `timezone` (default: UTC).
    """
    frequency, last_day = infer_frequency(market.dates.to_numpy()), market.dates[-1].normalize()
    period_code = _PERIOD_CODES.get(frequency)
    days = pd.date_range(last_day, f"{last_day.year + 1}-12-31")
    midnights = (days + pd.Timedelta(days=1)).tz_localize(
        timezone or "UTC", ambiguous=np.zeros(len(days), bool), nonexistent="shift_forward"
    )
    schedules = []
    for name, bar_days in _group_by_exchange(market).items():
        weekdays = np.arange(7) < 5 if period_code else infer_trading_weekdays(bar_days.to_numpy())
        closes = (
            _load_closes(name, last_day.year, cache)
            if name or period_code
            else _match_calendar(bar_days, weekdays, last_day.year, cache)
        )
        is_assumed = weekdays[days.day_of_week] & ~(days <= closes.index.max())
        assumed = pd.Series(midnights.tz_convert(None), days)[is_assumed]
        schedules += [
            closes.to_frame("close").assign(known=True),
            assumed.to_frame("close").assign(known=False),
        ]
    sessions = pd.concat(schedules).groupby(level=0).agg({"close": "max", "known": "all"})
    if period_code:
        # A weekly bar that is dated on a weekend may cover the following week.
        period = (
            last_day + pd.Timedelta(days=2 * (period_code == "W" and last_day.day_of_week > 4))
        ).to_period(period_code)
        next_session = sessions.loc[: (period + 1).end_time].iloc[-1]
    else:
        next_session = sessions[sessions.index > last_day].iloc[0]
    utc_now = now.tz_convert(None)
    is_open = sessions["known"] & (sessions["close"] > utc_now)
    return DataFreshness(
        next_session.name if next_session["close"] <= utc_now else None,
        frequency == "daily" and bool(is_open.get(last_day, False)),
        bool(next_session["known"]),
    )


def _group_by_exchange(market: Market) -> dict[str, pd.DatetimeIndex]:
    """Return the days with a bar, by the calendar that the suffixes of the active symbols name, or by ""."""
    has_bar, groups = np.isfinite(market.close), defaultdict(list)
    for asset_index in np.flatnonzero(has_bar[-RECENT_BAR_COUNT:].any(axis=0)):
        match = _SUFFIX_PATTERN.search(market.symbols[asset_index].upper())
        groups[_CALENDAR_BY_SUFFIX.get(match[1], "") if match else ""].append(asset_index)
    min_size = MIN_EXCHANGE_SHARE * max(map(len, groups.values()))
    return {
        name: market.dates[has_bar[:, asset_indices].any(axis=1)].normalize().unique()
        for name, asset_indices in groups.items()
        if len(asset_indices) >= min_size
    }


def _match_calendar(bar_days: pd.DatetimeIndex, weekdays: np.ndarray, year: int, cache: Cache) -> pd.Series:
    """Return the closes around `year` of the calendar that best fits `bar_days`; empty if none fits.

    Data that has a bar on nearly all of its `weekdays`, such as a cryptocurrency's, fits none.
    """
    bar_days = bar_days[bar_days.year >= year - 1][-MATCHED_DAY_COUNT:]
    best_closes, best_count = _load_closes("", year, cache), MAX_MISMATCH_COUNT + 1
    if not len(bar_days) or weekdays.sum() > 5:
        return best_closes
    holiday_count = weekdays[pd.date_range(bar_days[0], bar_days[-1]).day_of_week].sum() - len(bar_days)
    for name in _SUFFIXES_BY_CALENDAR if holiday_count > MAX_MISMATCH_COUNT else ():
        closes = _load_closes(name, year, cache)
        covered_days = bar_days[bar_days <= closes.index.max()]
        if len(covered_days) < len(bar_days) / 4:
            continue
        mismatch_count = len(closes[bar_days[0] : bar_days[-1]].index.symmetric_difference(covered_days))
        if mismatch_count < best_count:
            best_closes, best_count = closes, mismatch_count
        if best_count <= 1:
            break
    return best_closes


def _load_closes(name: str, year: int, cache: Cache) -> pd.Series:
    """Return the UTC closing times of the calendar `name`, by session, for `year` and the adjacent years.

    Years beyond the calendar's bounds are omitted. The result is empty if `name` is "".
    """
    arrays = dict.fromkeys(("days", "closes"), np.array([], "M8[us]"))
    if name:
        key = f"sessions {name} {year} {version('exchange_calendars')}"
        if not (cached := cache.load(key)):
            from exchange_calendars import get_calendar

            for last_year in (year + 1, year, year - 1):
                with suppress(ValueError):  # `last_year` is out of bounds
                    closes = get_calendar(name, start=f"{year - 1}-01-01", end=f"{last_year}-12-31").closes
                    arrays = {"days": closes.index.to_numpy("M8[us]"), "closes": closes.to_numpy("M8[us]")}
                    break
            cache.store(key, arrays)
        arrays = cached or arrays
    return pd.Series(arrays["closes"], pd.DatetimeIndex(arrays["days"]))
