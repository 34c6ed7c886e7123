"""Classify each large price gap as a real move, a unit error (pence for pounds) or an anomaly.

Whether a gap is kept or repaired depends only on its own bar and earlier ones. Later bars can only
cause it to be reported as an anomaly.
"""

from itertools import islice

import numpy as np
import pandas as pd

from datafeeds.common.calendars import format_timestamp
from datafeeds.prices.anomalies import PriceAnomaly
from datafeeds.prices.bars import PriceHistory, lag_values
from datafeeds.prices.corporate_actions import (
    apply_adjustment_steps,
    apply_missed_splits,
    compute_applied_steps,
    compute_opening_gaps,
)
from datafeeds.prices.gap_statistics import GAP_WINDOW_BARS, PriceGap, get_fold_change
from datafeeds.prices.split_overrides import apply_split_overrides
from datafeeds.settings import DataSettings

UNCERTAIN_QUOTE_RULE = "unsure quote"
"""The `rule` of the note on a stock whose last quoted price may be in the wrong unit."""
MAX_UNIT_ERROR_BARS = 250
"""The number of bars after which a changed unit counts as the stock's quote unit."""
MIN_SPLIT_GAP, LARGE_GAP, EXTREME_GAP = 1.85, 4, 8
THREE_FOR_TWO_GAP_RANGE = (0.645, 0.69)
LARGE_MOVE_THRESHOLDS = (0.7, 1.5)
MAX_ANOMALIES_PER_SYMBOL = 200
MIN_EXAMINED_MOVE = 1.25
"""No rule applies to a smaller fold change in the close."""
MIN_LARGE_ACTION_STEP, MAX_RESIDUAL_GAP = 1.05, 1.28
"""After a corporate action of at least the first fold change, a gap beyond the second is suspect."""


def classify_price_gaps(
    bars: PriceHistory, is_split_adjusted: bool, settings: DataSettings
) -> tuple[PriceHistory, list[PriceAnomaly]]:
    """Apply missed splits and overrides, repair unit errors, and report the unresolved gaps.

    Args:
        bars: A history that is already adjusted for the corporate actions in its source.
        is_split_adjusted: Whether the source accounts for splits.
        settings: Supplies the overrides in `splits`. With `adjusted`, only spikes are reported.

    Returns:
        The repaired bars and their anomalies.
    """
    bars, is_overridden = apply_split_overrides(apply_missed_splits(bars), settings)
    close_ratios = bars["close"] / lag_values(bars["close"])
    has_large_move = (get_fold_change(close_ratios) > MIN_EXAMINED_MOVE).any()
    if not (has_large_move or (bars["high"] > EXTREME_GAP * bars["low"]).any()):
        return bars, []
    if settings.adjusted:
        anomalous = [gap for gap in _find_large_gaps(bars, is_overridden) if _is_spike(gap)]
    else:
        bars, has_mixed_units = _repair_mixed_units(bars, is_overridden)
        gaps, exponents = _find_large_gaps(bars, is_overridden), np.zeros(len(bars))
        exponents[[gap.bar_index for gap in gaps]] = [_infer_unit_exponent(gap) for gap in gaps]
        anomalous = _select_anomalous_gaps(gaps, exponents, has_mixed_units, is_split_adjusted)
        bars = _undo_unit_changes(bars, exponents)
    close_ratios = bars["close"] / lag_values(bars["close"])
    is_large = (close_ratios < LARGE_MOVE_THRESHOLDS[0]) | (close_ratios > LARGE_MOVE_THRESHOLDS[1])
    bars = bars.add_note("large move", "Kept as real a fall of over 30% or a rise of over 50%", is_large)
    return bars, [_build_anomaly(gap, is_split_adjusted) for gap in anomalous]


def find_suspect_gap_indices(bars: PriceHistory) -> list[int]:
    """Return the indices of the `bars` that loading them as unadjusted prices may repair or report."""
    with np.errstate(all="ignore"):
        gaps = _find_large_gaps(bars, np.zeros(len(bars), bool))
        return [
            gap.bar_index
            for gap in gaps
            if _infer_unit_exponent(gap) or not _is_real_move(gap, is_split_adjusted=False)
        ]


def _find_large_gaps(bars: PriceHistory, is_overridden: np.ndarray) -> list[PriceGap]:
    """Return the split-sized opening gaps that persist to the close, and all extreme moves."""
    close_ratios = bars["close"] / lag_values(bars["close"])
    open_ratios = compute_opening_gaps(bars)
    is_split_sized = (
        (open_ratios < 1 / MIN_SPLIT_GAP)
        | (open_ratios > MIN_SPLIT_GAP)
        | (np.digitize(open_ratios, THREE_FOR_TWO_GAP_RANGE) == 1)
    )
    persists = (close_ratios < 0.8) | (close_ratios > 1.4)
    is_residual = (get_fold_change(compute_applied_steps(bars)) > MIN_LARGE_ACTION_STEP) & (
        np.minimum(get_fold_change(open_ratios), get_fold_change(close_ratios)) > MAX_RESIDUAL_GAP
    )
    is_large = persists & is_split_sized | (get_fold_change(close_ratios) > EXTREME_GAP) | is_residual
    return [
        PriceGap(bars, int(index), open_ratios, close_ratios, bool(is_residual[index]))
        for index in np.flatnonzero(is_large & ~is_overridden)
    ]


def _repair_mixed_units(bars: PriceHistory, is_overridden: np.ndarray) -> tuple[PriceHistory, np.ndarray]:
    """Repair the bars with an extreme high-low range, unless high volume indicates a real crash."""
    is_suspect = (bars["high"] > EXTREME_GAP * bars["low"]) & ~is_overridden
    if not is_suspect.any():
        return bars, is_suspect
    open_ratios = compute_opening_gaps(bars)
    for bar_index in np.flatnonzero(is_suspect):
        is_suspect[bar_index] = not PriceGap(bars, int(bar_index), open_ratios, open_ratios).has_high_volume
    return _rescale_to_close_unit(bars, is_suspect)


def _infer_unit_exponent(gap: PriceGap) -> int:
    """Return the power of ten by which the unit of the whole bar appears to change, or 0."""
    exponent = round(np.log10(gap.open_ratio))
    is_whole_bar = exponent == round(np.log10(gap.close_ratio))
    return (
        exponent
        if is_whole_bar
        and gap.is_close_to(10.0**exponent, 1.02)
        and not (gap.has_high_volume and gap.has_wide_range)
        else 0
    )


def _select_anomalous_gaps(
    gaps: list[PriceGap], exponents: np.ndarray, has_mixed_units: np.ndarray, is_split_adjusted: bool
) -> list[PriceGap]:
    """Return the `gaps` that are neither clearly real moves nor clearly unit errors."""
    is_reverted = _find_reverted_unit_changes(exponents)

    def is_anomalous(gap: PriceGap, previous_index: int) -> bool:
        """Return whether `gap` is neither a real move nor a reverted or isolated change of price unit.

        `previous_index` is the bar index of the preceding gap.
        """
        if not exponents[gap.bar_index]:
            return not _is_real_move(gap, is_split_adjusted)
        # A 100-fold split or crash would change the volume, so at normal volume it is a unit error.
        is_ordinary = gap.has_normal_volume and not (gap.has_wide_range or has_mixed_units[gap.bar_index])
        is_isolated = gap.bar_index - previous_index > GAP_WINDOW_BARS and not gap.has_split_volume_shift
        return not (
            is_reverted[gap.bar_index] or (abs(exponents[gap.bar_index]) > 1 and is_ordinary and is_isolated)
        )

    previous_indices = [0, *(gap.bar_index for gap in gaps)]
    anomalous = (
        gap
        for gap, previous_index in zip(gaps, previous_indices, strict=False)
        if is_anomalous(gap, previous_index)
    )
    return list(islice(anomalous, MAX_ANOMALIES_PER_SYMBOL))


def _is_spike(gap: PriceGap) -> bool:
    """Return whether `gap` is an extreme move that a nearby gap reverses."""
    return get_fold_change(gap.close_ratio) >= EXTREME_GAP and gap.is_reversed


def _is_news_driven(gap: PriceGap) -> bool:
    """Return whether `gap` has a wide range and high volume that a split would not explain."""
    if not (gap.has_wide_range and gap.has_high_volume) or gap.open_ratio >= EXTREME_GAP:
        return False
    return (gap.has_volume_beyond_split and gap.open_ratio < LARGE_GAP) or not gap.has_split_volume_shift


def _is_real_move(gap: PriceGap, is_split_adjusted: bool) -> bool:
    """Return whether `gap` is accepted as a real return rather than a split or a data error.

    A news-driven gap is, unless it is a reversed spike. Any other must be below `EXTREME_GAP`, not be the
    residual of a corporate action (except after a suspension), and be plausible in split-adjusted prices.
    """
    if _is_news_driven(gap):
        return not _is_spike(gap)
    if get_fold_change(gap.close_ratio) >= EXTREME_GAP:
        return False
    if gap.is_action_residual and not gap.is_after_suspension:
        return False
    return _is_plausible_after_adjustment(gap) if is_split_adjusted else _is_drop_in_adjusted_closes(gap)


def _is_plausible_after_adjustment(gap: PriceGap) -> bool:
    """Accept `gap` in a split-adjusted source, unless it indicates a missed split or spin-off."""
    if get_fold_change(gap.open_ratio) < MIN_SPLIT_GAP or gap.has_frequent_large_moves:
        return True
    if gap.has_volume_beyond_split and not gap.has_split_volume_shift:
        return True
    if gap.is_reversed:
        return False
    if gap.is_after_suspension or gap.relative_volume == 0:
        return True
    if gap.has_narrow_range and gap.has_normal_volume:  # News of this size raises range or volume.
        return False
    ratio = gap.nearest_split_ratio if gap.open_ratio > 1 else 1 / gap.nearest_split_ratio
    return get_fold_change(gap.open_ratio) < LARGE_GAP and not (
        gap.has_split_volume_shift or (gap.relative_volume > 0 and gap.is_close_to(ratio, 1.05))
    )


def _is_drop_in_adjusted_closes(gap: PriceGap) -> bool:
    """Return whether `gap` is a fall of about a third in a close-only series that looks adjusted.

    Such a fall is weak evidence of a split, and over 12 significant digits indicate adjustment.
    """
    if get_fold_change(gap.open_ratio) > MIN_SPLIT_GAP or not np.isnan(gap.bars["open"][gap.bar_index]):
        return False
    closes = gap.bars["close"][max(gap.bar_index - GAP_WINDOW_BARS, 0) : gap.bar_index]
    return any(float(f"{close:.12g}") != close for close in closes)


def _build_anomaly(gap: PriceGap, is_split_adjusted: bool) -> PriceAnomaly:
    """Describe `gap` as a bad tick, the nearest common split or the rest of a corporate action."""
    bars, next_ratio = gap.bars, gap.close_ratios[gap.bar_index + 1 :][:1]
    is_bad_tick = (get_fold_change(gap.open_ratio) < 1.4 and not gap.is_action_residual) or bool(
        (np.abs(np.log(next_ratio * gap.close_ratio)) < 0.2).any()
    )
    split_ratio = gap.nearest_split_ratio if gap.open_ratio < 1 else 1 / gap.nearest_split_ratio
    if gap.is_action_residual and not gap.is_close_to(1 / split_ratio, 1.05):
        split_ratio = float(f"{1 / gap.open_ratio:.3g}")
    ratio = None if is_bad_tick else split_ratio
    date = format_timestamp(bars.dates[gap.bar_index])[:10]
    return PriceAnomaly(
        bars.source, bars.symbol, date, gap.close_ratio, gap.relative_volume, ratio, is_split_adjusted
    )


def _rescale_to_close_unit(bars: PriceHistory, is_suspect: np.ndarray) -> tuple[PriceHistory, np.ndarray]:
    """Rescale the prices of `is_suspect` bars that differ from the close by a power of ten.

    Return the bars, and a mask of those that changed.
    """
    is_rescaled, close, columns = np.zeros(len(bars), bool), bars["close"], {}
    for role in bars.columns.keys() & {"open", "high", "low", "last"}:
        log_ratio = np.nan_to_num(np.log10(bars[role] / close))
        exponents = np.where(is_suspect & (np.abs(log_ratio - log_ratio.round()) < 0.1), log_ratio.round(), 0)
        columns[role] = bars[role] / 10.0**exponents
        is_rescaled |= exponents != 0
    bars = bars.assign_columns(**columns).add_note(
        "mixed units", "Put a bar's prices in one unit", is_rescaled
    )
    return bars, is_rescaled


def _find_reverted_unit_changes(exponents: np.ndarray) -> np.ndarray:
    """Return a mask of the bars from each unit change to its reversal within `GAP_WINDOW_BARS`."""
    indices, is_reverted = np.flatnonzero(exponents), np.zeros(len(exponents), bool)
    levels = exponents[indices].cumsum()
    for offset, index in enumerate(indices):
        window = slice(offset, indices.searchsorted(index + GAP_WINDOW_BARS + 1))
        reversions = indices[window][levels[window] == levels[offset] - exponents[index]]
        if reversions.size and not is_reverted[index]:
            is_reverted[index : reversions[0] + 1] = True
    return is_reverted


def _undo_unit_changes(bars: PriceHistory, exponents: np.ndarray) -> PriceHistory:
    """Remove the gaps of 10 ** `exponents`, and put `raw_close` in the trailing median unit."""
    if not exponents.any():
        return bars
    raw_close = bars["raw_close"]
    level = np.where(np.log10(raw_close / lag_values(raw_close)).round() == exponents, exponents, 0).cumsum()
    window = pd.Series(np.r_[np.zeros(GAP_WINDOW_BARS), level]).rolling(
        2 * MAX_UNIT_ERROR_BARS + 1, min_periods=1
    )
    unit_errors = level - window.quantile(0.5, interpolation="nearest").to_numpy()[GAP_WINDOW_BARS:]
    bars = bars.add_note("level flip", "Undid jumps by a power of ten", exponents != 0)
    if unit_errors[-1]:
        change_date = format_timestamp(bars.dates[np.flatnonzero(exponents)[-1]])
        detail = (
            f"{bars.symbol} is quoted at {10 ** unit_errors[-1]:g} times its earlier level from {change_date}"
        )
        bars = bars.add_note(UNCERTAIN_QUOTE_RULE, detail)
    return apply_adjustment_steps(bars, 10.0**-exponents).assign_columns(
        raw_close=raw_close / 10.0**unit_errors
    )
