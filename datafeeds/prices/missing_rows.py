"""Distinguish missing rows from dividends in columns of returns or previous closes.

Both columns refer to the previous trading day. If the file lacks that day's row, its return appears
as a step: a difference between the stated return and the change in the close.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from datafeeds.prices.bars import PriceHistory, lag_values
from datafeeds.prices.corporate_actions import MIN_SPLIT_RATIO
from datafeeds.prices.stated_returns import compute_single_bar_steps, find_return_rows

MAX_ROUNDING_LOG_STEP = 0.002
MAX_MISSING_ROW_COUNT = 5
"""A longer run of skipped dates counts as a suspension, during which a dividend may be paid."""
DIVIDEND_TOLERANCE = 0.1
_STATED_ROLES = {"return", "previous_close"}

type _DateInterval = tuple[int, int]


class _Skip(NamedTuple):
    """A row at `row_index` that follows skipped dates, with the step that it states."""

    row_index: int
    interval: _DateInterval
    log_step: float
    is_plausible_dividend: bool
    """Whether the row ends a suspension, or implies nearly the cash amount of an earlier dividend."""


def mask_steps_after_missing_rows(histories: Sequence[PriceHistory]) -> list[PriceHistory]:
    """Clear the return and the previous close on the rows of `histories` that follow a missing row."""
    results = [_find_skips(bars) for bars in histories]
    skip_counts = Counter(interval for intervals, _ in results for interval in intervals)
    step_counts = Counter(skip.interval for _, skips in results for skip in skips)
    masked_histories = []
    for bars, (_, skips) in zip(histories, results, strict=True):
        if row_indices := [
            skip.row_index
            for skip in skips
            if _is_missing_row(skip, skip_counts[skip.interval], step_counts[skip.interval])
        ]:
            mask = np.isin(np.arange(len(bars)), row_indices)
            roles = bars.columns.keys() & _STATED_ROLES
            bars = bars.assign_columns(**{role: np.where(mask, np.nan, bars[role]) for role in roles})
            bars = bars.add_note("missing row", "Assumed a missing row, not a dividend, before", mask)
        masked_histories.append(bars)
    return masked_histories


def _is_missing_row(skip: _Skip, skip_count: int, step_count: int) -> bool:
    """Return whether `skip` shows a missing row rather than a dividend.

    `skip_count` symbols skip the same dates, and `step_count` of them then state a step.
    """
    if skip.log_step < 0:  # No corporate action raises the price slightly.
        return True
    if skip_count > 1:  # a holiday, unless most symbols step
        return 2 * step_count > skip_count
    return not skip.is_plausible_dividend


def _find_skips(bars: PriceHistory) -> tuple[list[_DateInterval], list[_Skip]]:
    """Return the intervals in which `bars` skip dates, and those that end in a dividend-sized step."""
    is_stated = "adj_close" not in bars.columns and not _STATED_ROLES.isdisjoint(bars.columns)
    if not is_stated or len(indices := np.flatnonzero(find_return_rows(bars))) < 3:
        return [], []
    close, days = bars["close"][indices], bars.dates[indices].astype("M8[D]")
    log_steps = np.log(lag_values(close) / bars["previous_close"][indices])
    if "return" in bars.columns:
        return_steps = compute_single_bar_steps(close, bars["return"][indices])
        log_steps = np.where(np.isnan(return_steps), log_steps, return_steps)
    weekmask = np.bincount(days.view(np.int64) % 7, minlength=7) > len(days) / 20
    day_counts = np.busday_count(days[:-1], days[1:], np.roll(weekmask, 3))  # day 0 is a Thursday
    bar_counts = np.r_[1, day_counts / max(np.median(day_counts), 1)]
    is_skip = bar_counts > 1.5
    is_step = (np.abs(log_steps) > MAX_ROUNDING_LOG_STEP) & (np.abs(log_steps) < np.log(MIN_SPLIT_RATIO))
    amounts, day_numbers = close * np.expm1(log_steps), days.view(np.int64)
    dividends = np.where(is_step & ~is_skip, amounts, np.nan)
    intervals = {
        index: (int(day_numbers[index - 1]), int(day_numbers[index])) for index in np.flatnonzero(is_skip)
    }
    return list(intervals.values()), [
        _Skip(
            int(indices[index]),
            intervals[index],
            log_steps[index],
            bar_counts[index] > MAX_MISSING_ROW_COUNT + 1
            or np.isclose(amounts[index], dividends[:index], rtol=DIVIDEND_TOLERANCE).any(),
        )
        for index in np.flatnonzero(is_skip & is_step)
    ]
