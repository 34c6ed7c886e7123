"""The built-in features: as levels for the paper protocol, and in stationary form by default."""

from collections.abc import Callable
from typing import NamedTuple

import bottleneck
import numpy as np
import talib

from datafeeds.trading.volatility import compute_trailing_volatility
from predictors.factors.rolling import shift_values
from predictors.inputs.bars import WARM_UP_BARS, Bars, compute_log_returns

_BARS_PER_YEAR = 250
_MIN_PERIODS = 10
_MEAN_TOLERANCE = 1e-13  # Above the relative rounding error of the mean of a constant window.


class Indicator(NamedTuple):
    """A feature's level and its stationary transform. Neither may use later bars."""

    compute_level: Callable[[Bars], np.ndarray]
    make_stationary: Callable[[np.ndarray, Bars], np.ndarray] = lambda level, bars: level


def _make_column_getter(name: str) -> Callable[[Bars], np.ndarray]:
    return lambda bars: bars[name]


def _normalize_by_close(price: np.ndarray, bars: Bars) -> np.ndarray:
    """Return the log ratio of `price` to the close, in units of volatility."""
    return np.log(price / bars["close"]) / bars.volatility


def _compute_standardized_returns(price: np.ndarray, bars: Bars) -> np.ndarray:
    """Return the log returns of `price`, divided by the previous bar's trailing volatility."""
    returns = compute_log_returns(price)
    return returns / shift_values(compute_trailing_volatility(returns))


def _compute_rolling_z_score(values: np.ndarray, window_bars: int) -> np.ndarray:
    """Return the deviation of `values` from their `window_bars` mean, over its one-year RMS."""
    deviation = values - _compute_moving_mean(values, window_bars, _MIN_PERIODS)
    deviation[np.abs(deviation) < _MEAN_TOLERANCE * np.abs(values)] = 0
    return deviation / np.sqrt(_compute_moving_mean(deviation**2, _BARS_PER_YEAR, 1))


def _compute_moving_mean(values: np.ndarray, window_bars: int, min_count: int) -> np.ndarray:
    """Return the mean of the last `window_bars` of `values`; NaN with fewer than `min_count` finite ones.

    Each window is summed separately, since a running sum never recovers from an outlier in user data.
    """
    padded = np.concatenate([np.full(window_bars, np.nan), values])
    is_finite = np.isfinite(padded)
    sums = _sum_windows(np.where(is_finite, padded, 0), window_bars)[1:]
    counts = bottleneck.move_sum(is_finite.astype(float), window_bars)[window_bars:]
    return sums / np.where(counts >= min_count, counts, np.nan)


def _sum_windows(values: np.ndarray, window_bars: int) -> np.ndarray:
    """Return the sum of every `window_bars` consecutive `values`, by adding the sums of half windows."""
    if window_bars == 1:
        return values
    if window_bars % 2:
        return _sum_windows(values[:-1], window_bars - 1) + values[window_bars - 1 :]
    half_sums = _sum_windows(values, window_bars // 2)
    return half_sums[: -window_bars // 2] + half_sums[window_bars // 2 :]


def _compute_activity_z_score(amount: np.ndarray, bars: Bars) -> np.ndarray:
    """Return the rolling z-score of the log of `amount`, such as volume; NaN unless it is positive."""
    amount = np.where(amount > 0, amount, np.nan)
    return _compute_rolling_z_score(np.log(amount / amount[np.argmax(amount > 0)]), WARM_UP_BARS)


def _compute_traded_value(bars: Bars) -> np.ndarray:
    """Return the `value` column, or close × volume where it is missing."""
    return np.where(np.isfinite(bars["value"]), bars["value"], bars["close"] * bars["volume"])


def _make_moving_average(average_function: Callable[..., np.ndarray], window_bars: int) -> Indicator:
    """Return the indicator that applies `average_function` to `window_bars` closes."""
    # A random walk deviates from its moving average by about sqrt(window_bars / 3) volatilities.
    return Indicator(
        lambda bars: average_function(bars["close"], window_bars),
        lambda price, bars: _normalize_by_close(price, bars) / np.sqrt(window_bars / 3),
    )


def _compute_bollinger_position(bars: Bars) -> np.ndarray:
    """Return the close's distance from its 20-bar mean, in standard deviations."""
    std = talib.STDDEV(bars["close"], 20)
    return (bars["close"] - talib.SMA(bars["close"], 20)) / np.where(std > 0, std, np.nan)


def _make_lagged_indicator(indicator: Indicator, lag: int) -> Indicator:
    """Return `indicator` delayed by `lag` bars."""
    return Indicator(
        lambda bars: shift_values(indicator.compute_level(bars), lag),
        lambda _, bars: shift_values(indicator.make_stationary(indicator.compute_level(bars), bars), lag),
    )


def make_exog_indicators(name: str) -> dict[str, Indicator]:
    """Return two features of the exogenous series `name`: its level and its one-bar change."""
    get_level = _make_column_getter(f"exog:{name}")
    return {
        f"exog:{name}": Indicator(
            get_level, lambda values, bars: _compute_rolling_z_score(values, _BARS_PER_YEAR)
        ),
        f"exog:{name}:change": Indicator(
            lambda bars: get_level(bars) - shift_values(get_level(bars)),
            lambda change, bars: _compute_rolling_z_score(change, _BARS_PER_YEAR),
        ),
    }


INDICATORS: dict[str, Indicator] = {
    **{
        name: Indicator(_make_column_getter(name), _normalize_by_close)
        for name in ("open", "high", "low", "last")
    },
    "close": Indicator(
        _make_column_getter("close"), lambda _, bars: bars.returns / shift_values(bars.volatility)
    ),
    "index": Indicator(_make_column_getter("index"), _compute_standardized_returns),
    **{
        name: Indicator(_make_column_getter(name), _compute_activity_z_score)
        for name in ("volume", "trades", "preopen")
    },
    "value": Indicator(_compute_traded_value, _compute_activity_z_score),
    "return": Indicator(lambda bars: bars.returns),
    **{f"ma{window_bars}": _make_moving_average(talib.SMA, window_bars) for window_bars in (5, 12, 26)},
    **{f"ema{window_bars}": _make_moving_average(talib.EMA, window_bars) for window_bars in (12, 26)},
    "rsi": Indicator(lambda bars: talib.RSI(bars["close"], 14), lambda rsi, bars: (rsi - 50) / 12),
    "macd": Indicator(
        lambda bars: talib.MACD(bars["close"])[0], lambda macd, bars: macd / bars["close"] / bars.volatility
    ),
    "bollinger": Indicator(_compute_bollinger_position),
    "volatility": Indicator(
        lambda bars: bars.volatility,
        lambda level, bars: _compute_rolling_z_score(np.log(level), WARM_UP_BARS),
    ),
}
INDICATORS |= {f"close_lag{lag}": _make_lagged_indicator(INDICATORS["close"], lag) for lag in range(1, 6)}
