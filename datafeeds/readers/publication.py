"""The period that each row of a series describes, and the time at which it became public."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from datafeeds.common.calendars import (
    DAY,
    FREQUENCIES,
    MONTHS_PER_PERIOD,
    classify_intervals,
    floor_to_days,
    format_timestamp,
    infer_frequency,
    join_asof,
)
from datafeeds.common.column_names import match_alias
from datafeeds.market import DataNote
from datafeeds.readers.date_columns import (
    find_unused_date_columns,
    is_date_column,
    reject_unused_date_columns,
)
from datafeeds.tables.numbers import match_regex
from datafeeds.tables.source_table import (
    CategoricalColumn,
    SourceTable,
    find_date_column,
    parse_optional_dates,
    parse_row_dates,
)

DEFAULT_PUBLICATION_LAG_DAYS = {
    "intraday": 0,
    "daily": 1,
    "weekly": 7,
    "monthly": 45,
    "quarterly": 90,
    "yearly": 120,
}
"""The assumed publication lag for each frequency, in days from the end of the period."""
_MONTHLY = FREQUENCIES.index("monthly")
_INTERVAL_WINDOW = 8
"""The number of recent intervals between periods from which a row's frequency is inferred."""


class _RowDates(NamedTuple):
    """The dates that a table gives for each row, with NaT where it gives none."""

    periods: np.ndarray
    period_role: str
    """The role of the column of `periods`: "date", "period_end", or "published" if there is no other."""
    published: np.ndarray
    period_starts: np.ndarray
    """The first day of the period, if the table gives both ends."""
    earliest_times: np.ndarray
    """A plain date beside the period's end. It may or may not be the publication, so it is a lower bound."""


@dataclass(frozen=True, eq=False)
class ReleaseSchedule:
    """The reference period of each row of a table, and the time from which the row may be used.

    Attributes:
        interval_days: The length of each row's period.
        delay_days: The lag of a row without a publication date; `None` selects its frequency's default.
        has_intraday_bars: Whether the market's bars are shorter than a day.
    """

    table: SourceTable
    symbols: CategoricalColumn | None
    row_dates: _RowDates
    interval_days: np.ndarray
    delay_days: int | None
    has_intraday_bars: bool

    @property
    def periods(self) -> np.ndarray:
        """The date that identifies each row's period."""
        return self.row_dates.periods

    @cached_property
    def available_times(self) -> np.ndarray:
        """The time from which each row may be used, in a series that has no missing values."""
        return self._compute_available_times(np.arange(len(self.periods)), self.interval_days)

    def align_series(self, values: np.ndarray, row_indices: np.ndarray, dates: np.ndarray) -> np.ndarray:
        """Return, at each of `dates`, the value of the latest period published by then.

        `values` is a column of the table, of which only `row_indices` are used. NaN values are skipped,
        so a monthly series in a table of daily rows is lagged as a monthly one.
        """
        has_value = ~np.isnan(values[row_indices])
        row_indices = row_indices[has_value]
        available_times = self.available_times[row_indices]
        if has_value.any() and not has_value.all():
            row_intervals = self.interval_days[row_indices]
            series_intervals = np.fmax(_compute_recent_intervals(self.periods[row_indices]), row_intervals)
            if (classify_intervals(series_intervals) > classify_intervals(row_intervals)).any():
                available_times = self._compute_available_times(row_indices, series_intervals)
        order = np.lexsort((self.periods[row_indices], available_times))
        row_indices, available_times = row_indices[order], available_times[order]
        periods = self.periods[row_indices]
        is_conflict = (
            (periods[1:] == periods[:-1])
            & (available_times[1:] == available_times[:-1])
            & (np.diff(values[row_indices]) != 0)
        )
        if is_conflict.any():
            row_index = int(row_indices[1:][is_conflict.argmax()])
            raise self.table.build_error(
                f"a second, different value for {format_timestamp(self.periods[row_index])}. Keep one, "
                "give each series its own column, or name the column of symbols with "
                "--columns symbol=HEADER.",
                row_index,
            )
        is_latest = periods >= np.maximum.accumulate(periods)
        return join_asof(available_times[is_latest], values[row_indices][is_latest], dates)

    def _compute_available_times(self, row_indices: np.ndarray, interval_days: np.ndarray) -> np.ndarray:
        """Return when each of `row_indices` may be used, given its period length in `interval_days`."""
        periods, published = self.periods[row_indices], self.row_dates.published[row_indices]
        period_role, frequency_codes = self.row_dates.period_role, classify_intervals(interval_days)
        period_ends = _infer_period_ends(periods, interval_days) if period_role == "date" else periods
        is_premature = published < period_ends
        if period_role == "period_end":  # a monthly or longer period is not reported on its own last day
            is_premature |= (published == period_ends) & (frequency_codes >= _MONTHLY)
        is_assumed = np.isnat(published) | is_premature
        _add_lag_notes(self.table, frequency_codes[is_assumed], is_premature.any(), self.delay_days)
        times = np.fmax(
            np.where(
                is_assumed, _apply_publication_lag(period_ends, interval_days, self.delay_days), published
            ),
            self.row_dates.earliest_times[row_indices],
        )
        if self.has_intraday_bars:  # a date without a time may mean the end of that day
            return np.where((times == floor_to_days(times)) & (frequency_codes > 0), times + DAY, times)
        return times


def read_release_schedule(table: SourceTable, dates: np.ndarray, delay_days: int | None) -> ReleaseSchedule:
    """Determine when each row of `table` became available, for a market with the calendar `dates`.

    A row without a plausible publication date is available `delay_days` after its period ends. `None`
    selects the default lag of its frequency.
    """
    row_dates = _read_row_dates(table)
    symbol_column = table.find_column("symbol")
    symbols = None if symbol_column is None else table.read_symbols(symbol_column)
    reject_unused_date_columns(
        table, {"published": "when each value became public", "period_end": "the last day of each period"}
    )
    stated_days = (row_dates.periods - row_dates.period_starts) / DAY
    interval_days = np.fmax(_infer_intervals(row_dates.periods, symbols), stated_days)
    has_intraday_bars = infer_frequency(dates) == "intraday"
    return ReleaseSchedule(table, symbols, row_dates, interval_days, delay_days, has_intraday_bars)


def _read_row_dates(table: SourceTable) -> _RowDates:
    """Assign roles to the date columns of `table`, and parse them. The latest publication date counts."""
    published_columns = table.columns_by_role.get("published", [])
    table.used_columns |= dict.fromkeys(published_columns, "published")
    end_column = table.find_column("period_end")
    if end_column is None:
        end_column = next(iter(_claim_date_columns(table, "end", "period_end", max_count=1)), None)
    if end_column is not None:
        periods, period_role = parse_row_dates(table, end_column), "period_end"
    elif published_columns and "date" not in table.columns_by_role and not find_unused_date_columns(table):
        periods, period_role = parse_row_dates(table, published_columns[0]), "published"
    else:
        periods, period_role = _parse_period_dates(table), "date"
    has_end = end_column is not None
    start_columns = _claim_date_columns(table, "start", "period_start") if has_end else []
    date_columns = _claim_date_columns(table, "date", "date") if has_end else []
    published, period_starts, earliest_times = (
        np.fmax.reduce(parse_optional_dates(table, columns))
        if columns
        else np.full(len(periods), np.datetime64("NaT", "us"))
        for columns in (published_columns, start_columns, date_columns)
    )
    if period_role == "published":
        published = np.fmax(published, periods)
    return _RowDates(periods, period_role, published, period_starts, earliest_times)


def _claim_date_columns(
    table: SourceTable, header_role: str, role: str, max_count: int | None = None
) -> list[int]:
    """Assign `role` to up to `max_count` unused columns of dates whose headers match `header_role`."""
    candidates = table.columns_by_role.get(header_role, [])
    columns = [
        column for column in candidates if column not in table.used_columns and is_date_column(table, column)
    ][:max_count]
    table.used_columns |= dict.fromkeys(columns, role)
    return columns


def _parse_period_dates(table: SourceTable) -> np.ndarray:
    """Parse the date column of `table`, joining a column of years to one of quarters or months."""
    date_column = find_date_column(table)
    periods = parse_row_dates(table, date_column)
    if not match_regex(table.get_strings(date_column), r"^\s*\d{4}\s*$").all():
        return periods
    for column in table.get_unused_columns():
        month_count = {"month": 1, "quarter": 3}.get(match_alias(table.headers[column]))
        numbers = pc.utf8_trim(table.get_strings(column), " QqMm")
        if month_count and match_regex(numbers, r"^(0?[1-9]|1[0-2])$").all():
            table.used_columns[column] = "date"
            month_offsets = month_count * (numbers.cast("int64").to_numpy() - 1)
            return (periods.astype("M8[M]") + month_offsets.astype("m8[M]")).astype("M8[us]")
    return periods


def _infer_intervals(periods: np.ndarray, symbols: CategoricalColumn | None) -> np.ndarray:
    """Return the length in days of each of `periods`, from the spacing of its symbol's rows.

    A symbol with one period takes the median of the others, or else a year.
    """
    interval_days = np.empty(len(periods))
    for row_indices in symbols.group_row_indices() if symbols else [np.arange(len(periods))]:
        interval_days[row_indices] = _compute_recent_intervals(periods[row_indices])
    known_intervals = interval_days[~np.isnan(interval_days)]
    return np.nan_to_num(interval_days, nan=np.median(known_intervals) if len(known_intervals) else 365)


def _compute_recent_intervals(periods: np.ndarray) -> np.ndarray:
    """Return, for each of `periods`, the upper median of the recent intervals in days; NaN if alone.

    The median ignores holidays and extra rows. The first rows share one window. A row's own interval
    counts if it is longer and at least monthly, so that a drop in frequency takes effect at once.
    """
    distinct, period_indices = np.unique(periods, return_inverse=True)
    if len(distinct) == 1:
        return np.full(len(periods), np.nan)
    intervals = np.diff(distinct) / DAY
    window = min(_INTERVAL_WINDOW, len(intervals))
    medians = np.sort(np.lib.stride_tricks.sliding_window_view(intervals, window))[:, window // 2]
    long_intervals = np.where(classify_intervals(intervals) >= _MONTHLY, intervals, 0)
    return np.maximum(np.pad(medians, (window, 0), "edge"), np.pad(long_intervals, (1, 0)))[period_indices]


def _infer_period_ends(periods: np.ndarray, interval_days: np.ndarray) -> np.ndarray:
    """Return the last day of each of `periods`, whose lengths are `interval_days`.

    A date starts its period, unless that is a month or longer and the date is the 25th or later.
    """
    period_ends, frequency_codes = periods.copy(), classify_intervals(interval_days)
    days = periods.astype("M8[D]")
    months = days.astype("M8[M]")
    for code, frequency in enumerate(FREQUENCIES):
        if frequency == "weekly":
            ends = days + (np.maximum(interval_days, 7).astype(int) - 1) * DAY
        elif frequency in MONTHS_PER_PERIOD:
            month_counts = np.where(days - months >= 24 * DAY, 1, MONTHS_PER_PERIOD[frequency])
            ends = (months + month_counts.astype("m8[M]")) - DAY
        else:
            ends = days if frequency == "daily" else periods
        period_ends[frequency_codes == code] = ends[frequency_codes == code]
    return period_ends


def _apply_publication_lag(
    period_ends: np.ndarray, interval_days: np.ndarray, delay_days: int | None
) -> np.ndarray:
    """Return each of `period_ends` plus `delay_days`, or plus the default lag of its frequency."""
    frequency_codes = classify_intervals(interval_days)
    is_intraday = frequency_codes == 0
    ends = np.where(is_intraday, period_ends, floor_to_days(period_ends))
    if delay_days is not None:
        return ends + delay_days * DAY
    default_days = np.array([DEFAULT_PUBLICATION_LAG_DAYS[frequency] for frequency in FREQUENCIES])
    # An intraday timestamp may be the start of its bar.
    lag_days = np.where(is_intraday, interval_days, default_days[frequency_codes])
    return ends + (lag_days * 86_400).round().astype("m8[s]")


def _add_lag_notes(
    table: SourceTable, frequency_codes: np.ndarray, has_premature_dates: bool, delay_days: int | None
) -> None:
    """Add notes to `table` on ignored publication dates and on the lag assumed instead, once each."""
    details = []
    if has_premature_dates:
        details.append(
            "ignored the publication dates that are not after their period. "
            "A date starts its period unless its column is named period_end."
        )
    if len(frequency_codes):
        frequency = FREQUENCIES[np.bincount(frequency_codes).argmax()]
        lag_days = DEFAULT_PUBLICATION_LAG_DAYS[frequency] if delay_days is None else delay_days
        lag_text = "1 day" if lag_days == 1 else f"{lag_days} days"
        details.append(f"{frequency} values with no publication date are used {lag_text} after their period.")
    notes = (DataNote("", "publication", f"{table.name}: {detail}") for detail in details)
    table.notes += [note for note in notes if note not in table.notes]
