"""Back-adjust prices and volumes for corporate actions: splits and dividends.

A step is the factor by which a corporate action multiplies a holding on its ex-date, so it changes
that bar's return and no other.
"""

from dataclasses import replace

import numpy as np

from datafeeds.common.calendars import format_timestamp
from datafeeds.common.errors import DataError
from datafeeds.prices.bars import PRICE_ROLES, PriceHistory, lag_values

MIN_SPLIT_RATIO = 1.15
"""A step of unstated cause counts as a split, and so rescales volume, above this ratio."""
MIN_DETECTABLE_SPLIT_RATIO = 1.4
"""From this ratio up, the opening gap shows whether a listed split is already applied."""
_MAX_ROUNDING_RATIO = 1.01


def adjust_for_corporate_actions(bars: PriceHistory) -> tuple[PriceHistory, bool]:
    """Back-adjust `bars` from its adjusted close, its event columns or its previous close.

    The first of these that exists is used, except on the bars where `return_factor` steps. The quotes
    are kept as `raw_close` and `raw_volume`.
    Also return whether the source accounts for splits, which makes any remaining gap likely real.
    """
    bars = bars.assign_columns(raw_close=bars["close"], raw_volume=bars["volume"])
    if "return_factor" not in bars.columns:
        return _adjust_by_first_source(bars)
    return_steps = np.nan_to_num(bars["return_factor"] / lag_values(bars["return_factor"]), nan=1)
    adjusted, has_splits = _adjust_by_first_source(bars.remove_columns("return_factor"))
    if (return_steps == 1).all():
        return adjusted, has_splits
    steps = np.where(return_steps == 1, 1, return_steps / compute_applied_steps(adjusted))
    notes = tuple(note for note in adjusted.notes if note.rule != "unadjusted")
    adjusted = replace(adjusted, has_dividends=True, notes=notes).add_note(
        "adjusted", "Morrow adjusts its copy for splits and dividends, using the file's returns"
    )
    has_splits |= bool((return_steps > MIN_SPLIT_RATIO).any())
    return apply_adjustment_steps(adjusted, steps, _infer_share_steps(steps)), has_splits


def compute_applied_steps(bars: PriceHistory) -> np.ndarray:
    """Return the step by which each of the adjusted `bars` differs from its quote; 1 if unknown."""
    factors = bars["close"] / bars["raw_close"]
    return np.nan_to_num(factors / lag_values(factors), nan=1)


def find_stale_bars(bars: PriceHistory) -> np.ndarray:
    """Return a mask of the `bars` that repeat the previous close, with no volume and no new range."""
    if (is_traded := bars["volume"] > 0).all():
        return ~is_traded
    is_repeated = {
        role: np.isclose(bars[role], lag_values(bars[role]), rtol=1e-6, atol=0)
        for role in ("high", "low", "close")
    }
    has_new_range = (bars["high"] > bars["low"]) & ~(is_repeated["high"] & is_repeated["low"])
    return is_repeated["close"] & ~is_traded & ~has_new_range


def apply_adjustment_steps(
    bars: PriceHistory, steps: np.ndarray, share_steps: np.ndarray | None = None
) -> PriceHistory:
    """Back-adjust `bars` to the last bar's basis: prices by `steps`, volumes by `share_steps`.

    Both have one factor per bar, 1 where there is no action. `None` leaves the volumes unchanged.
    """
    with np.errstate(all="ignore"):  # preprocessing checks the result for overflow
        return _rescale_bars(
            bars,
            _compute_cumulative_factors(steps),
            1.0 if share_steps is None else _compute_cumulative_factors(share_steps),
        )


def compute_opening_gaps(bars: PriceHistory) -> np.ndarray:
    """Return each open of `bars` (or close, if it has no open) divided by the previous close."""
    return np.where(np.isnan(bars["open"]), bars["close"], bars["open"]) / lag_values(bars["close"])


def find_unapplied_splits(bars: PriceHistory, role: str) -> np.ndarray:
    """Return, per bar, the split ratio in column `role` that the prices of `bars` still need.

    A detectable ratio is taken as listed, inverted or already applied (1), whichever best explains
    the opening gap. A smaller one is taken as listed, or as applied if `role` is "applied_split".
    """
    listed_ratios = np.where(bars[role] > 0, bars[role], 1)
    for index in np.flatnonzero((listed_ratios != 1) & (is_stale := find_stale_bars(bars))):
        # A stale price reflects the split only when it next changes.
        ratio, listed_ratios[index] = listed_ratios[index], 1
        listed_ratios[index + np.flatnonzero(~is_stale[index:])[:1]] *= ratio
    hypotheses = np.array([np.ones(len(bars)), listed_ratios, 1 / listed_ratios])
    best_indices = np.abs(np.log(hypotheses * np.nan_to_num(compute_opening_gaps(bars), nan=1))).argmin(
        axis=0
    )
    is_detectable = np.abs(np.log(listed_ratios)) >= np.log(MIN_DETECTABLE_SPLIT_RATIO)
    return np.where(
        is_detectable, np.choose(best_indices, hypotheses), 1 if role == "applied_split" else listed_ratios
    )


def find_split_steps(steps: np.ndarray, split_ratios: np.ndarray) -> np.ndarray:
    """Return a mask of the `steps` that equal their `split_ratios`, up to rounding and a dividend."""
    ratios = np.where(split_ratios > 0, split_ratios, 1)
    residuals = steps / ratios
    # A reverse split's residual more likely comes from a truncated ratio, such as 0.03, than a dividend.
    max_residuals = np.where(ratios > 1, MIN_SPLIT_RATIO, _MAX_ROUNDING_RATIO)
    is_nearer = np.abs(np.log(residuals)) < np.abs(np.log(steps))
    return is_nearer & (residuals > 1 / _MAX_ROUNDING_RATIO) & (residuals < max_residuals)


def apply_missed_splits(bars: PriceHistory) -> PriceHistory:
    """Apply the splits that `bars` lists and its adjusted close omits."""
    listed_ratios = np.fmax(bars["split"], bars["applied_split"])
    if not (listed_ratios > 0).any():
        return bars
    steps = find_unapplied_splits(bars.assign_columns(applied_split=listed_ratios), "applied_split")
    bars = bars.add_note("split", "Applied splits that were listed but not allowed for", steps != 1)
    return apply_adjustment_steps(bars, steps, steps) if (steps != 1).any() else bars


def _compute_cumulative_factors(steps: np.ndarray) -> np.ndarray:
    """Return each bar's adjustment factor: the reciprocal of the product of all later `steps`."""
    return 1 / np.r_[np.cumprod(steps[:0:-1])[::-1], 1]


def _rescale_bars(
    bars: PriceHistory, price_factors: np.ndarray, share_factors: np.ndarray | float
) -> PriceHistory:
    """Multiply the prices by `price_factors`, and divide the volumes by `share_factors`."""
    columns = {role: bars[role] * price_factors for role in PRICE_ROLES if role in bars.columns}
    columns |= {role: bars[role] / share_factors for role in ("volume", "preopen") if role in bars.columns}
    return bars.assign_columns(**columns)


def _infer_share_steps(steps: np.ndarray) -> np.ndarray:
    """Return the `steps` that are large enough to be splits, with 1 elsewhere."""
    return np.where((steps > MIN_SPLIT_RATIO) | (steps < 1 / MIN_SPLIT_RATIO), steps.round(9), 1)


def _adjust_by_first_source(bars: PriceHistory) -> tuple[PriceHistory, bool]:
    """Adjust `bars` by their preferred source, and return whether that source accounts for splits."""
    if not (is_missing := np.isnan(bars["adj_close"])).all():
        return _adjust_by_adjusted_close(bars), not (bars.is_concatenated or is_missing.any())
    if bars.columns.keys() & {"split", "applied_split", "dividend"}:
        has_splits = bool(bars.columns.keys() & {"split", "applied_split"})
        return _adjust_by_events(bars), has_splits and not bars.is_concatenated
    if "previous_close" in bars.columns:
        steps = _infer_steps_from_previous_close(bars)
        bars = bars.add_note(
            "adjusted",
            "Morrow adjusts its copy for splits and dividends, using the exchange's previous close",
            steps != 1,
        )
        bars = replace(bars, has_dividends=bool((steps != 1).any()))
        has_splits = bool((steps > MIN_SPLIT_RATIO).any())
        return apply_adjustment_steps(bars, steps, _infer_share_steps(steps)), has_splits
    return replace(bars, has_dividends=bars.has_dividends or None).add_note(
        "unadjusted",
        "The file lists no splits or dividends. Unless its prices allow for them, add an Adj Close column",
    ), False


def _adjust_by_adjusted_close(bars: PriceHistory) -> PriceHistory:
    """Adjust `bars` by the ratio of the adjusted close to the close."""
    factors = bars["adj_close"] / bars["close"]
    factors[np.isnan(factors)] = factors[np.isnan(factors).argmin()]  # rows before the first adjusted close
    steps = np.r_[1, factors[1:] / factors[:-1]]
    share_steps = _infer_share_steps(steps)
    if "split" in bars.columns:
        share_steps = np.where(find_split_steps(steps, bars["split"]), bars["split"], share_steps)
    has_dividends = bool((np.abs(steps / share_steps - 1) > 1e-4).any()) or bool(bars.has_dividends)
    rescaled = _rescale_bars(
        bars, factors, _compute_cumulative_factors(share_steps) if (share_steps != 1).any() else 1.0
    )
    return replace(rescaled, has_dividends=has_dividends).add_note(
        "adjusted",
        "Morrow adjusts its copy for splits and dividends, using the file's adjusted close or factor",
    )


def _adjust_by_events(bars: PriceHistory) -> PriceHistory:
    """Adjust `bars` by its split and dividend columns."""
    # yfinance lists splits and dividends alongside prices that are already adjusted.
    is_preadjusted = "applied_split" in bars.columns
    splits = find_unapplied_splits(bars, "applied_split" if is_preadjusted else "split")
    dividends = np.where((bars["dividend"] > 0) & (not is_preadjusted), bars["dividend"], 0)
    steps = splits * (1 + dividends / bars["close"])
    bars = replace(bars, has_dividends=is_preadjusted or "dividend" in bars.columns)
    if is_preadjusted:
        bars = bars.add_note("adjusted", "Took the prices as adjusted already, as yfinance writes them")
    bars = bars.add_note(
        "adjusted", "Morrow adjusts its copy for the splits and dividends that the file lists", steps != 1
    )
    return apply_adjustment_steps(bars, steps, splits)


def _infer_steps_from_previous_close(bars: PriceHistory) -> np.ndarray:
    """Return the steps implied by the exchange's previous close, which is restated on ex-dates."""
    stated_previous = bars["previous_close"]
    steps = lag_values(bars["close"]) / np.where(stated_previous > 0, stated_previous, np.nan)
    differs = np.abs(steps - 1) > 1e-4
    if differs.sum() > max(3, 0.2 * len(bars)):
        first_date = format_timestamp(bars.dates[differs.argmax()])
        raise DataError(
            f"{bars.source}: the previous close of {bars.symbol} differs from the preceding row's close on "
            f"{differs.sum()} of {len(bars)} bars, first on {first_date}. "
            "Exclude the column with --columns ignore=HEADER."
        )
    # No corporate action raises the price slightly, so a step just below 1 indicates a missing row.
    return np.where(differs & ((steps > 1) | (steps < 1 / MIN_DETECTABLE_SPLIT_RATIO)), steps, 1)
