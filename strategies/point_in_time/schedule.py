"""The rebalancing schedule."""

import numpy as np
import pandas as pd

from datafeeds.common.calendars import infer_trading_weekdays
from datafeeds.trading.conditions import count_bars_since

REBALANCES_PER_YEAR = {"weekly": 52, "monthly": 12}
MONDAY = 0
WEEKDAY_LOOKBACK_BARS, MAX_HOLIDAY_BARS = 28, 10  # For a calendar of seven bars a week.


def find_rebalancing_bars(
    dates: pd.DatetimeIndex, first_index: int, rebalance: str, has_bar: np.ndarray, has_forecast: np.ndarray
) -> np.ndarray:
    """Return a mask over `dates`: `first_index`, then each period's first bar with forecasts.

    All exchanges must be open on that bar. A later bar of the period also rebalances if its forecasts
    cover over twice the fraction of the assets, so a few early forecasts do not displace the rest.
    `rebalance` is daily, weekly or monthly. `has_bar` and `has_forecast` have shape (bars, assets).
    """
    is_rebalancing = np.arange(len(dates)) >= first_index
    if rebalance == "daily":
        return is_rebalancing
    if rebalance == "monthly":
        periods = np.asarray(dates.year * 12 + dates.month)
    else:
        days = (dates.normalize() - pd.Timestamp("1900-01-01")).days  # a Monday
        periods = (np.asarray(days) - _infer_week_start(dates[: first_index + 1])) // 7
    is_rebalancing &= ~_find_exchange_closures(dates, has_bar)
    coverages = (has_bar & has_forecast).sum(axis=1) / np.maximum(has_bar.sum(axis=1), 1)
    coverage_by_period: dict[int, float] = {}
    for bar_index in np.flatnonzero(is_rebalancing).tolist():
        if coverages[bar_index] > 2 * coverage_by_period.get(periods[bar_index], 0):
            coverage_by_period[periods[bar_index]] = coverages[bar_index]
        else:
            is_rebalancing[bar_index] = False
    is_rebalancing[first_index] = True
    return is_rebalancing


def compute_rebalance_bars(rebalance: str, periods_per_year: float) -> float:
    """Return the mean number of bars in a `rebalance` period, given `periods_per_year` bars a year."""
    return max(1.0, periods_per_year / REBALANCES_PER_YEAR.get(rebalance, periods_per_year))


def _find_exchange_closures(dates: pd.DatetimeIndex, has_bar: np.ndarray) -> np.ndarray:
    """Return a mask of the dates on which one of several exchanges is closed.

    Assets that never trade on a weekday when others do (stocks beside a cryptocurrency) form an
    exchange. It is closed when most of them have no bar.
    """
    is_listed = (count_bars_since(has_bar) <= MAX_HOLIDAY_BARS) & (has_bar.cumsum(axis=0) > MAX_HOLIDAY_BARS)
    is_closed = np.zeros(len(dates), bool)
    for weekday in range(7):
        is_weekday = np.asarray(dates.day_of_week == weekday)[:, None]
        skips_weekday = (
            is_listed
            & (count_bars_since(has_bar & is_weekday) > WEEKDAY_LOOKBACK_BARS)
            & (count_bars_since(is_weekday) < 7)
        )
        is_closed |= 2 * (skips_weekday & has_bar).sum(axis=1) < skips_weekday.sum(axis=1)
    return is_closed


def _infer_week_start(dates: pd.DatetimeIndex) -> int:
    """Return the weekday after the exchange's weekend: Sunday in Cairo, Saturday in Tehran."""
    is_trading_day = infer_trading_weekdays(dates.to_numpy())
    return next(
        (weekday for weekday in range(7) if is_trading_day[weekday] and not is_trading_day[weekday - 1]),
        MONDAY,
    )
