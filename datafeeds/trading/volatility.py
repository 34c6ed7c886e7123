"""Trailing volatility, used for label scaling, forecast intervals and market impact."""

import numpy as np

VOLATILITY_WINDOW = 60
MIN_VOLATILITY = 1e-6
# Half RiskMetrics exponential weights, half uniform, which balances a shock's impact and its persistence.
_VARIANCE_WEIGHTS = 0.06 * 0.94 ** np.arange(VOLATILITY_WINDOW) + 1 / VOLATILITY_WINDOW


def compute_trailing_volatility(returns: np.ndarray) -> np.ndarray:
    """Return the weighted root mean square of one asset's last 60 `returns`, the current one included."""
    is_finite = np.isfinite(returns)
    variance = _compute_weighted_sum(np.where(is_finite, returns, 0) ** 2)
    # The sum of the weights is constant from one window after the last missing return.
    end_index = np.flatnonzero(~is_finite).max(initial=0) + VOLATILITY_WINDOW + 1
    weight = np.maximum(_compute_weighted_sum(is_finite[:end_index]), _VARIANCE_WEIGHTS[-1])
    variance[:end_index] /= weight
    variance[end_index:] /= weight[-1:]
    return np.maximum(np.sqrt(variance), MIN_VOLATILITY)


def _compute_weighted_sum(values: np.ndarray) -> np.ndarray:
    """Return the rolling sum of `values` under `_VARIANCE_WEIGHTS`."""
    # Padding keeps each sum's order of addition the same, however long the history is.
    padded = np.concatenate([np.zeros(VOLATILITY_WINDOW), values])
    return np.convolve(padded, _VARIANCE_WEIGHTS, mode="valid")[1:]
