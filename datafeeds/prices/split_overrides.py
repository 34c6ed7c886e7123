"""Apply the user's overrides of price gaps, from `--splits`, `--doubts` or a `real_move` column."""

import numpy as np

from datafeeds.common.calendars import DAY, format_timestamp
from datafeeds.common.errors import DataError
from datafeeds.prices.bars import PriceHistory
from datafeeds.prices.corporate_actions import apply_adjustment_steps, compute_opening_gaps
from datafeeds.settings import DataSettings, SplitOverride, parse_split_override
from datafeeds.tables.symbols import find_symbol_indices, get_ticker


def mask_dropped_bars(bars: PriceHistory, settings: DataSettings) -> PriceHistory:
    """Set the close to NaN on the `bars` that `settings.splits` marks as `drop`."""
    is_dropped = np.zeros(len(bars), bool)
    for split, day_slice in _locate_overrides(bars, settings):
        if split.ratio is None:
            is_dropped[day_slice] = bars.dates[day_slice] < np.datetime64(split.ex_date) + DAY
    return bars.mask_values("close", is_dropped, "dropped", "Left out as asked")


def find_overridden_bars(bars: PriceHistory, settings: DataSettings) -> np.ndarray:
    """Return a mask of the `bars` whose gap `settings.splits` or the `real_move` column explains."""
    is_overridden = bars["real_move"] > 0
    for split, day_slice in _locate_overrides(bars, settings):
        is_overridden[day_slice] |= split.ratio is not None
    return is_overridden


def apply_split_overrides(bars: PriceHistory, settings: DataSettings) -> tuple[PriceHistory, np.ndarray]:
    """Adjust `bars` for `settings.splits`, and return them with the mask of overridden bars.

    A split applies at the largest gap of its date. One that contradicts the gap raises `DataError`.
    """
    steps = np.ones(len(bars))
    for split, day_slice in _locate_overrides(bars, settings):
        if split.ratio is None or day_slice.stop <= 1:
            continue
        log_gaps = np.nan_to_num(np.log(compute_opening_gaps(bars)[day_slice]))
        bar_index, log_gap = day_slice.start + np.abs(log_gaps).argmax(), max(log_gaps, key=abs)
        if abs(log_gap + np.log(split.ratio)) > abs(log_gap) + 0.2:
            raise DataError(
                f"{bars.source}: {bars.symbol} moves {np.expm1(log_gap):+.0%} on "
                f"{format_timestamp(bars.dates[bar_index])}, which contradicts a split ratio of "
                f"{split.ratio:g}. Check the date and the ratio in --splits or --doubts."
            )
        steps[bar_index] *= split.ratio
    if (steps != 1).any():
        bars = apply_adjustment_steps(
            bars.add_note("split", "Applied the splits that were given", steps != 1), steps, steps
        )
    return bars, find_overridden_bars(bars, settings)


def _locate_overrides(bars: PriceHistory, settings: DataSettings) -> list[tuple[SplitOverride, slice]]:
    """Return this ticker's overrides, each with the slice of the first trading day from its date."""
    if not settings.splits:
        return []
    splits = [parse_split_override(text) for text in settings.splits]
    indices = find_symbol_indices((get_ticker(split.symbol) for split in splits), [get_ticker(bars.symbol)])
    located = []
    for split in (split for split, index in zip(splits, indices, strict=True) if index == 0):
        start_index = int(bars.dates.searchsorted(np.datetime64(split.ex_date)))
        if start_index < len(bars) and bars.dates[0] < np.datetime64(split.ex_date) + DAY:
            end_index = bars.dates.searchsorted(bars.dates[start_index].astype("M8[D]") + DAY)
            located.append((split, slice(start_index, int(end_index))))
    return located
