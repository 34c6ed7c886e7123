"""Calendar inference from timestamps: bar frequency, period boundaries, annualisation and as-of joins."""

from datetime import datetime
from enum import StrEnum

import numpy as np

DAY = np.timedelta64(1, "D")
FREQUENCIES = ("intraday", "daily", "weekly", "monthly", "quarterly", "yearly")
_FREQUENCY_THRESHOLD_DAYS = np.array([0.6, 4.5, 20, 45, 135])
_LONG_GAP_THRESHOLD = 270 * DAY
MONTHS_PER_PERIOD = {"monthly": 1, "quarterly": 3, "yearly": 12}
_NOMINAL_BARS_PER_YEAR = {"weekly": 52, "monthly": 12, "quarterly": 4, "yearly": 1}


class PeriodAnchor(StrEnum):
    """Where in its week or month a bar is dated. The value is the phrase used in messages."""

    START = "at the start"
    END = "at the end"
    MID_MONTH = "in mid-month"
    TUESDAY = "on Tuesdays"
    WEDNESDAY = "on Wednesdays"
    THURSDAY = "on Thursdays"
    SATURDAY = "on Saturdays"
    SUNDAY = "on Sundays"


_ANCHOR_BY_WEEKDAY = (
    PeriodAnchor.START,
    PeriodAnchor.TUESDAY,
    PeriodAnchor.WEDNESDAY,
    PeriodAnchor.THURSDAY,
    PeriodAnchor.END,
    PeriodAnchor.SATURDAY,
    PeriodAnchor.SUNDAY,
)


def classify_intervals(interval_days: np.ndarray) -> np.ndarray:
    """Return the index into `FREQUENCIES` of each interval in `interval_days`."""
    return np.digitize(interval_days, _FREQUENCY_THRESHOLD_DAYS)


def infer_frequency(timestamps: np.ndarray) -> str:
    """Return the member of `FREQUENCIES` that fits the sorted `timestamps`; "daily" if there is only one.

    It uses the lower quartile of the intervals, so suspensions and market closures have no effect.
    """
    intervals = np.diff(timestamps.astype("M8[us]", copy=False).view(np.int64))
    intervals = intervals[intervals > 0]
    if not len(intervals):
        return "daily"
    quartile_index = len(intervals) // 4
    return FREQUENCIES[classify_intervals(np.partition(intervals, quartile_index)[quartile_index] / 86_400e6)]


def floor_to_days(timestamps: np.ndarray) -> np.ndarray:
    """Return `timestamps` truncated to midnight, as `datetime64[us]`."""
    return timestamps.astype("M8[D]").astype("M8[us]")


def find_long_gaps(dates: np.ndarray) -> np.ndarray:
    """Return a mask of the intervals between sorted `dates` that exceed 270 days and 4 times the median."""
    intervals = np.diff(dates)
    is_long = intervals > _LONG_GAP_THRESHOLD
    return is_long & (intervals > 4 * np.median(intervals)) if is_long.any() else is_long


def infer_period_anchor(dates: np.ndarray, frequency: str) -> PeriodAnchor:
    """Return where in their period most of `dates` fall, for a weekly or monthly `frequency`."""
    if frequency == "weekly":
        modal_weekday = int(np.bincount(_get_weekdays(dates)).argmax())
        return _ANCHOR_BY_WEEKDAY[modal_weekday]
    median_day = np.median(_get_month_offsets(dates))
    if median_day < 4:
        return PeriodAnchor.START
    return PeriodAnchor.END if median_day > 22 else PeriodAnchor.MID_MONTH


def compute_period_numbers(dates: np.ndarray, frequency: str) -> np.ndarray:
    """Return the ordinal of the week or month, according to `frequency`, of each of `dates`.

    A week begins on Monday, unless most dates are Saturdays or Sundays: then it begins on that day.
    """
    if frequency == "monthly":
        return dates.astype("M8[M]").view(np.int64)
    anchor = infer_period_anchor(dates, frequency)
    first_weekday = {PeriodAnchor.SATURDAY: 5, PeriodAnchor.SUNDAY: 6}.get(anchor, 0)
    return (dates.astype("M8[D]").view(np.int64) + 3 - first_weekday) // 7


def compute_period_ends(dates: np.ndarray) -> np.ndarray:
    """Return the closing date of each bar in `dates`.

    A weekly or longer bar dated at its period's start closes at the period's end; others are unchanged.
    """
    frequency = infer_frequency(dates)
    if frequency == "weekly" and np.mean((weekdays := _get_weekdays(dates)) == 0) > 0.1:
        return np.where(weekdays < 2, dates + (6 - weekdays) * DAY, dates)
    if frequency in MONTHS_PER_PERIOD:
        next_months = dates.astype("M8[M]") + np.timedelta64(MONTHS_PER_PERIOD[frequency], "M")
        return np.where(_get_month_offsets(dates) < 5, next_months - DAY, dates)
    return dates


def infer_periods_per_year(dates: np.ndarray, start_index: int = 0) -> float:
    """Return the annualisation factor of `dates`, in bars per year.

    It is the conventional figure (252, 52, 12 and so on) if the observed rate is near it, and otherwise the
    observed rate. Bars are counted from `start_index`, or over the last year if that is longer.
    """
    dates = dates[min(start_index, max(int(dates.searchsorted(dates[-1] - 365 * DAY)) - 1, 0)) :]
    frequency = infer_frequency(dates)
    if frequency == "intraday":
        days, bar_counts = np.unique(floor_to_days(dates), return_counts=True)
        bars_per_day = float(bar_counts[1:-1].mean() if len(days) > 2 else bar_counts.max())
        return round(bars_per_day, 1) * _infer_days_per_year(days)
    if frequency == "daily":
        return _infer_days_per_year(dates)
    observed, nominal = _measure_bars_per_year(dates), _NOMINAL_BARS_PER_YEAR[frequency]
    return float(nominal if abs(observed / nominal - 1) < 0.1 else max(round(observed, 1), 1))


def infer_trading_weekdays(dates: np.ndarray) -> np.ndarray:
    """Return a Monday-to-Sunday mask of the weekdays traded in the last 250 days of `dates`.

    With fewer than 14 days, it is Monday to Friday.
    """
    days = np.unique(dates.astype("M8[D]"))[-250:]
    if len(days) < 14:
        return np.arange(7) < 5
    counts = np.bincount(_get_weekdays(days), minlength=7)
    return counts > counts.max() / 4


def join_asof(available_times: np.ndarray, values: np.ndarray, dates: np.ndarray) -> np.ndarray:
    """Return, for each of `dates`, the latest of `values` available by then; NaN before the first.

    `available_times` is sorted and gives the time at which each value became available.
    """
    return np.concatenate([[np.nan], values])[np.searchsorted(available_times, dates, side="right")]


def format_timestamp(timestamp: np.datetime64 | datetime) -> str:
    """Format `timestamp` as YYYY-MM-DD, followed by HH:MM:SS unless it is midnight."""
    return str(np.datetime64(timestamp).astype("M8[s]")).removesuffix("T00:00:00").replace("T", " ")


def _measure_bars_per_year(dates: np.ndarray) -> float:
    """Return the observed number of `dates` per year, excluding long gaps."""
    intervals = np.diff(dates)[~find_long_gaps(dates)]
    return float(len(intervals) * 365.25 / (intervals.sum() / DAY))


def _get_weekdays(dates: np.ndarray) -> np.ndarray:
    """Return the weekday of each of `dates`, with Monday as 0."""
    return (dates.astype("M8[D]").view(np.int64) + 3) % 7


def _get_month_offsets(dates: np.ndarray) -> np.ndarray:
    """Return the zero-based day of the month of each of `dates`."""
    return (dates - dates.astype("M8[M]")) // DAY


def _infer_days_per_year(days: np.ndarray) -> float:
    """Return the trading days per year of `days`; with under a year of data, infer it from the weekdays."""
    if np.diff(days)[~find_long_gaps(days)].sum() < 360 * DAY:
        return {7: 365.0, 6: 312.0}.get(len(np.unique(_get_weekdays(days))), 252.0)
    observed = _measure_bars_per_year(days)
    return 252.0 if 246 <= observed <= 263 else 365.0 if observed >= 358 else float(max(round(observed), 1))
