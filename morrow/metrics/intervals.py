"""Conformal intervals: quantiles of past errors, in units of trailing volatility."""

import numpy as np

from datafeeds.forecasts import Forecasts
from morrow.metrics.accuracy import RealizedOutcomes

LEVELS = (80, 95)
WINDOW_BARS = 500
RECALIBRATION_BARS = 21
MIN_PREDICTOR_ERRORS = 200


def compute_half_widths(forecasts: Forecasts, realized: RealizedOutcomes) -> dict[int, np.ndarray]:
    """Return, by level, the half-widths in log return around `forecasts`, from errors against `realized`."""
    return scale_error_quantiles(compute_error_quantiles(forecasts, realized), realized.volatility)


def scale_error_quantiles(quantiles: np.ndarray, volatility: np.ndarray) -> dict[int, np.ndarray]:
    """Return, by level, the half-widths of `quantiles`, shape (bars, levels), at each cell's `volatility`."""
    return {level: quantiles[:, [i]] * volatility for i, level in enumerate(LEVELS)}


def compute_error_quantiles(forecasts: Forecasts, realized: RealizedOutcomes) -> np.ndarray:
    """Return the quantiles of the past errors of `forecasts`, in volatilities, shape (bars, levels).

    All stocks share one pool of errors against `realized`. The naive forecast's errors from before the
    first forecast are included until the predictor has `MIN_PREDICTOR_ERRORS`.
    """
    start_index = forecasts.start_index
    scores = np.abs(realized.returns - forecasts.returns)
    scores[:start_index] = np.abs(realized.returns[:start_index])
    scores /= realized.volatility

    def collect_known_scores(start: int, bar_index: int) -> np.ndarray:
        past = scores[start:bar_index]
        return past[np.isfinite(past) & (realized.next_bar_index[start:bar_index] <= bar_index)]

    quantiles = np.full((len(scores), len(LEVELS)), np.nan)
    for bar_index in range(start_index, len(scores), RECALIBRATION_BARS):
        pool = collect_known_scores(max(bar_index - WINDOW_BARS, start_index), bar_index)
        if len(pool) < MIN_PREDICTOR_ERRORS:
            pool = collect_known_scores(max(bar_index - WINDOW_BARS, 0), bar_index)
        quantiles[bar_index : bar_index + RECALIBRATION_BARS] = [
            compute_conformal_quantile(pool, level) for level in LEVELS
        ]
    return quantiles


def compute_conformal_quantile(scores: np.ndarray, percent: int) -> float:
    """Return the ⌈(n + 1) × `percent` / 100⌉-th smallest of n `scores`; NaN if there are too few."""
    rank = -(-(len(scores) + 1) * percent // 100)
    return np.partition(scores, rank - 1)[rank - 1] if rank <= len(scores) else np.nan
