"""Recover a split's exact ratio from an adjustment step, which is rounded and may include a dividend."""

import numpy as np
import pandas as pd

from datafeeds.market import Market
from datafeeds.prices.corporate_actions import MIN_SPLIT_RATIO, find_split_steps
from datafeeds.prices.gap_statistics import get_fold_change

_TOLERANCE_BY_DENOMINATOR = {2: 2e-3, 3: 3e-4, 4: 3e-4, 10: 3e-4, 100: 2e-6}
"""The largest relative error that counts as rounding. Finer fractions need stronger evidence."""
_MAX_STATED_DECIMALS = 6
_FLOAT_TOLERANCE = 1e-12


def match_split_ratio(ratio: float) -> float | None:
    """Return the fraction that equals `ratio` up to rounding, such as 7/2 or 148/100, or else `None`.

    Without a match, `ratio` may be an unusual split, a split with a dividend, or a spin-off.
    """
    fold_change, stated_ratio, max_error = get_fold_change(float(ratio)), None, np.inf
    if is_stated_ratio(ratio):  # A listed 0.3333 means 1/3, but a listed 2.003 does not mean 2.
        stated_ratio = round(float(ratio), _MAX_STATED_DECIMALS)
        max_error = 10.0 ** -len(f"{stated_ratio:f}".rstrip("0").partition(".")[2]) / 2
    for denominator, tolerance in _TOLERANCE_BY_DENOMINATOR.items():
        fraction = (round(fold_change * denominator) / denominator) ** (1 if ratio > 1 else -1)
        if abs(fraction / ratio - 1) < tolerance and abs(fraction - ratio) < max_error:
            return fraction
    return stated_ratio


def is_stated_ratio(ratio: float) -> bool:
    """Return whether `ratio` is a short decimal, as in a split column and unlike a quotient of prices."""
    return bool(abs(round(ratio, _MAX_STATED_DECIMALS) / ratio - 1) < _FLOAT_TOLERANCE)


def compute_share_steps(market: Market) -> np.ndarray:
    """Return the split ratio that was applied to the volume at each bar of `market`; 1 if none or unknown."""
    if market.later_splits is None:
        return np.ones(market.close.shape)
    factors = pd.DataFrame(np.where(market.volume > 0, market.later_splits, np.nan)).ffill()
    return (factors.shift() / factors).fillna(1).to_numpy()


def infer_split_ratios(steps: np.ndarray, share_steps: np.ndarray) -> np.ndarray:
    """Return the split in each of the price adjustment `steps`, or 1 where there is only a dividend.

    `share_steps`, from `compute_share_steps`, holds the ratios that the source lists, however small. A
    ratio that matches no fraction is returned as measured.
    """
    is_applied = find_split_steps(steps, share_steps)
    ratios = np.where(is_applied, share_steps, np.where(get_fold_change(steps) > MIN_SPLIT_RATIO, steps, 1.0))
    ratios[ratios != 1] = [match_split_ratio(ratio) or ratio for ratio in ratios[ratios != 1]]
    return ratios
