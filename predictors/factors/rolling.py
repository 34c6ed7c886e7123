"""Rolling statistics of each asset. A value is NaN unless at least half of its window is available."""

import math
from collections.abc import Callable

import bottleneck
import numpy as np

type Panel = np.ndarray
"""An array of shape (bars, assets). Rolling statistics are five times as fast if it is column-major."""
_BLOCK_CELLS = 100_000
_GRID_RESOLUTION = 2.0**20


def round_to_grid(log_values: np.ndarray) -> np.ndarray:
    """Round `log_values` to multiples of 2**-20, about 1e-6.

    Without the rounding, adjusting prices for a later dividend could reorder near ties.
    """
    scaled = log_values * _GRID_RESOLUTION
    return np.multiply(np.rint(scaled, out=scaled), 1 / _GRID_RESOLUTION, out=scaled)


def _make_rolling_function(statistic: Callable[..., Panel]) -> Callable[[Panel, int], Panel]:
    """Wrap the bottleneck moving `statistic` as a function of (panel, window_bars)."""

    def compute_statistic(panel: Panel, window_bars: int) -> Panel:
        """Return the statistic of `panel` over the last `window_bars` bars, for each bar and asset."""
        if window_bars == 1:
            return panel
        if window_bars > len(panel):
            padded = np.pad(panel, ((0, window_bars), (0, 0)), constant_values=np.nan)
            return compute_statistic(padded, window_bars)[: len(panel)]
        return statistic(panel.T, window_bars, min_count=(window_bars + 1) // 2).T

    return compute_statistic


compute_rolling_mean, compute_rolling_max, compute_rolling_min = map(
    _make_rolling_function, (bottleneck.move_mean, bottleneck.move_max, bottleneck.move_min)
)


def compute_rolling_std(panel: Panel, window_bars: int) -> Panel:
    """Return the population standard deviation of `panel` over the last `window_bars` bars."""
    variance = compute_rolling_covariance(panel, panel, window_bars)
    return np.sqrt(variance.clip(min=0, out=variance), out=variance)


def compute_rolling_covariance(first: Panel, second: Panel, window_bars: int) -> Panel:
    """Return the population covariance of `first` and `second` over the last `window_bars` bars.

    A bar counts only if both panels have a value on it.
    """
    if first is second:
        product_of_means = compute_rolling_mean(first, window_bars) ** 2
    else:
        product_of_means = compute_rolling_mean(0 * second + first, window_bars)
        product_of_means *= compute_rolling_mean(0 * first + second, window_bars)
    return compute_rolling_mean(first * second, window_bars) - product_of_means


def compute_rolling_correlation(first: Panel, second: Panel, window_bars: int) -> Panel:
    """Return the Pearson correlation of `first` and `second` over the last `window_bars` bars."""
    correlation = np.empty(first.shape, order="F")
    # The many intermediate panels of a few assets fit in the CPU cache.
    asset_count = math.ceil(_BLOCK_CELLS / len(first))
    for start_index in range(0, first.shape[1], asset_count):
        x, y, output = (
            panel[:, start_index : start_index + asset_count] for panel in (first, second, correlation)
        )
        stds = compute_rolling_std(x, window_bars) * compute_rolling_std(y, window_bars)
        np.clip(compute_rolling_covariance(x, y, window_bars) / stds, -1, 1, out=output)
    return correlation


def shift_values(values: Panel, lag_bars: int = 1) -> Panel:
    """Shift `values` later by `lag_bars` along axis 0, filling the first entries with NaN."""
    shifted = np.empty_like(values, float)
    shifted[:lag_bars] = np.nan
    shifted[lag_bars:] = values[: max(0, len(values) - lag_bars)]
    return shifted
