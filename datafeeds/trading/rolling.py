"""Rolling statistics of panels. Later rows and other columns do not affect their rounding."""

from itertools import accumulate, pairwise

import bottleneck
import numpy as np

_MIN_ROW_LOOP_WIDTH = 200


def accumulate_rows(operation: np.ufunc, values: np.ndarray) -> np.ndarray:
    """Return `operation.accumulate` of `values` along the first axis, with booleans as integers.

    NumPy accumulates column by column, which takes four times as long in a wide row-major panel.
    """
    totals = values.astype(np.result_type(values, np.int32))
    if values.ndim == 1 or values.shape[1] < _MIN_ROW_LOOP_WIDTH or totals.flags.f_contiguous:
        return operation.accumulate(totals, axis=0, out=totals)
    for previous, current in pairwise(totals):
        operation(previous, current, out=current)
    return totals


def compute_rolling_sum(values: np.ndarray, window: int) -> np.ndarray:
    """Return the sum of `values` over the last `window` rows, the current one included.

    Booleans are counted.
    """
    total = accumulate_rows(np.add, values)
    total[window:] = total[window:] - total[:-window]
    return total


def compute_rolling_mean(values: np.ndarray, window: int, min_count: int) -> np.ndarray:
    """Return the mean of the finite `values` in the last `window` rows; NaN with fewer than `min_count`."""
    if len(values) < min_count:
        return np.full(values.shape, np.nan)
    if (is_infinite := np.isinf(values)).any():
        values = np.where(is_infinite, np.nan, values)
    return bottleneck.move_mean(values, min(window, len(values)), min_count, axis=0)


def compute_decayed_sum(values: np.ndarray, decay: float) -> np.ndarray:
    """Return the cumulative sum of the rows of `values`, which is multiplied by `decay` before each row.

    It equals `scipy.signal.lfilter`, whose import takes far longer than this loop.
    """
    rows = values.tolist() if values.ndim == 1 else values
    return np.array(list(accumulate(rows, lambda total, row: row + decay * total)), float)
