"""Align weekly and monthly bars, which vendors date at either end of the period."""

from dataclasses import replace

import numpy as np

from datafeeds.common.calendars import (
    PeriodAnchor,
    compute_period_numbers,
    infer_frequency,
    infer_period_anchor,
)
from datafeeds.common.errors import DataError
from datafeeds.prices.bars import PriceHistory
from datafeeds.prices.cleaning import merge_same_date_actions

MIN_BARS_FOR_FREQUENCY = 8
_ADDITIVE_ROLES = ("volume", "value", "trades", "preopen")


def merge_partial_last_bar(bars: PriceHistory) -> PriceHistory:
    """Merge the last of weekly or monthly `bars` into the previous one if they share a period.

    A download in mid-period ends with an extra row for the day of the download. That row stays if it
    has a split, since the two rows' prices may then be in different units.
    """
    bar_frequency = infer_frequency(bars.dates) if len(bars) >= MIN_BARS_FOR_FREQUENCY else ""
    if bar_frequency not in ("weekly", "monthly"):
        return bars
    is_same_period = np.diff(compute_period_numbers(bars.dates, bar_frequency)) == 0
    if not is_same_period[-1] or is_same_period[:-1].any() or 0 < bars["split"][-1] != 1:
        return bars
    is_last = np.arange(len(bars)) == len(bars) - 1
    merged = {role: bars[role][-1] for role in ("close", "adj_close", "last", "return_factor")}
    merged |= {"high": np.fmax(*bars["high"][-2:]), "low": np.fmin(*bars["low"][-2:])}
    merged["open"] = bars["open"][-1 if np.isnan(bars["open"][-2]) else -2]
    combine = np.nanmax if _is_last_row_overlapping(bars) else np.nansum
    merged |= {
        role: combine(bars[role][-2:]) for role in _ADDITIVE_ROLES if np.isfinite(bars[role][-2:]).any()
    }
    bars = bars.add_note(
        "extra row", f"Counted the last row in the {bar_frequency[:-2]} that it belongs to", is_last
    )
    bars = merge_same_date_actions(replace(bars, dates=np.where(is_last, bars.dates[-2], bars.dates)))
    columns = {role: np.r_[bars[role][:-2], value] for role, value in merged.items() if role in bars.columns}
    return bars.select_rows(~is_last).assign_columns(**columns)


def _is_last_row_overlapping(bars: PriceHistory) -> bool:
    """Return whether one of the last two rows of `bars` already counts the other's trades.

    Yahoo's live row holds only its own day, which the period's row lacks until it has the same close. A
    later export of the whole period repeats its open, and has at least its range and volume.
    """
    open_, high, low, close, volume = (bars[role][-2:] for role in ("open", "high", "low", "close", "volume"))
    is_included = close[0] == close[1] and not (high[1] > high[0] or low[1] < low[0] or volume[1] > volume[0])
    is_cumulative = open_[0] == open_[1] and not (
        high[1] < high[0] or low[1] > low[0] or volume[1] < volume[0]
    )
    return bool(is_included or is_cumulative)


def align_period_dates(histories: list[PriceHistory]) -> list[PriceHistory]:
    """Date the bars of each week or month at the latest date that any of `histories` gives it.

    Other frequencies are unchanged. Overlapping periods would cause look-ahead, and raise `DataError`.
    """
    long_histories = [bars for bars in histories if len(bars) >= MIN_BARS_FOR_FREQUENCY]
    bar_frequency = infer_frequency(long_histories[0].dates) if long_histories else ""
    if bar_frequency not in ("weekly", "monthly") or any(
        infer_frequency(bars.dates) != bar_frequency for bars in long_histories
    ):
        return histories
    symbol_by_anchor = {
        infer_period_anchor(bars.dates, bar_frequency): bars.symbol for bars in long_histories
    }
    if len(symbol_by_anchor) > 1 and symbol_by_anchor.keys() != {PeriodAnchor.START, PeriodAnchor.END}:
        mixture = " and ".join(f"{symbol} {anchor}" for anchor, symbol in symbol_by_anchor.items())
        raise DataError(
            f"The {bar_frequency} bars are dated differently ({mixture}), so their periods may overlap "
            "and cause look-ahead. Export them for the same periods, or by day."
        )
    dates = np.unique(np.concatenate([bars.dates for bars in histories]))
    return [_shift_to_latest_dates(bars, dates, bar_frequency) for bars in histories]


def _shift_to_latest_dates(bars: PriceHistory, dates: np.ndarray, bar_frequency: str) -> PriceHistory:
    """Move each period's last bar to the latest of the sorted `dates` in that period."""
    periods = compute_period_numbers(dates, bar_frequency)
    bar_periods = periods[dates.searchsorted(bars.dates)]
    latest_dates = dates[periods.searchsorted(bar_periods, side="right") - 1]
    new_dates = np.where(np.r_[np.diff(bar_periods) > 0, True], latest_dates, bars.dates)
    detail = f"Dated bars like the other stocks' of the same {bar_frequency[:-2]}"
    return replace(bars.add_note("dating", detail, new_dates != bars.dates), dates=new_dates)
