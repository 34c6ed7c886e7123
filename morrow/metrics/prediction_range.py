"""A range for a live account's cumulative log return that is valid at all bars simultaneously.

It is Robbins's normal-mixture boundary on the sum of the deviations from the backtest's mean. Each bar adds
a third of its squared deviation and two thirds of its conditional variance to the sum's variance, as in
Delyon's inequality, which allows for fat tails and volatility clustering. The sum restarts every year, so
that good years cannot hide a later reversal.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

FALSE_ALARM_RATE = 0.05
"""The probability that either range of an account is left in a year in which its backtest holds."""
MIN_BACKTEST_BARS = 60
MIXTURE_YEARS = 0.12
"""The mixture's precision, in years of variance. It optimizes the boundary for about one year."""
GARCH_ALPHA, GARCH_BETA = 0.08, 0.9
AUTOCORRELATION_LAGS = 5
MIN_RESIDUAL_SHARE = 0.01
"""An account with less of its variance unexplained by the market merely tracks it."""
MIN_GROWTH = 1e-6


@dataclass(frozen=True, eq=False)
class PredictionRange:
    """Cumulative log returns since a live account's start, each of shape (live bars + 1,), from zero."""

    actual: np.ndarray
    expected: np.ndarray
    half_width: np.ndarray

    @property
    def sides(self) -> np.ndarray:
        """-1 for each bar below the range, 1 above it, and 0 inside."""
        deviations = self.actual - self.expected
        return np.sign(deviations).astype(int) * (np.abs(deviations) > self.half_width)


def compute_account_ranges(
    backtest_equity: pd.Series, live_equity: pd.Series, market_returns: pd.Series, periods_per_year: float
) -> dict[str, PredictionRange]:
    """Return the ranges of the "total" return and of the "active" return, net of its beta to the market.

    A range is omitted if the backtest is too short or too constant to predict it.

    Args:
        backtest_equity: The backtest's equity, by date.
        live_equity: The live account's equity, by date.
        market_returns: The market's log returns, by date.
        periods_per_year: The number of bars in a year.
    """
    backtest, live = (
        np.log((equity / equity.shift()).iloc[1:].where(equity > 0).fillna(0).clip(MIN_GROWTH).to_numpy())
        for equity in (backtest_equity, live_equity)
    )
    if len(backtest) < MIN_BACKTEST_BARS or backtest.std() < 1e-12:
        return {}
    past_market, live_market = (
        market_returns.reindex(equity.index[1:]).fillna(0).to_numpy()
        for equity in (backtest_equity, live_equity)
    )
    samples = {"total": (backtest, live)}
    beta = np.cov(backtest, past_market)[0, 1] / (past_market.var(ddof=1) or np.inf)
    if beta and (residuals := backtest - beta * past_market).var() > MIN_RESIDUAL_SHARE * backtest.var():
        samples["active"] = residuals, live - beta * live_market
    return {
        name: compute_prediction_range(*returns, periods_per_year, FALSE_ALARM_RATE / len(samples))
        for name, returns in samples.items()
    }


def compute_prediction_range(
    backtest_returns: np.ndarray, live_returns: np.ndarray, periods_per_year: float, error_rate: float
) -> PredictionRange:
    """Return the range that the sum of `live_returns` leaves in at most `error_rate` of its years.

    That holds if they come from the same process as `backtest_returns`, whose mean is only an estimate.
    Both are log returns, with `periods_per_year` bars in a year.
    """
    mean, variance, sample_size = backtest_returns.mean(), backtest_returns.var(ddof=1), len(backtest_returns)
    deviations = backtest_returns - mean
    autocovariances = [
        (1 - lag / (AUTOCORRELATION_LAGS + 1)) * deviations[lag:] @ deviations[:-lag] / sample_size
        for lag in range(1, AUTOCORRELATION_LAGS + 1)
    ]
    variance_ratio = max(1.0, 1 + 2 * sum(autocovariances) / variance)
    # Without the cap, a loss far beyond any in the backtest would widen the range enough to contain itself.
    squares = np.minimum((live_returns - mean) ** 2, np.square(deviations).max())
    conditional_variances = [variance]
    for square in [*np.square(deviations[-MIN_BACKTEST_BARS:]).tolist(), *squares.tolist()]:
        conditional_variances.append(
            variance + GARCH_ALPHA * (square - variance) + GARCH_BETA * (conditional_variances[-1] - variance)
        )
    bar_variances = (squares + 2 * np.array(conditional_variances[-len(squares) - 1 : -1])) / 3
    actual, total_variances = (np.append(0, values.cumsum()) for values in (live_returns, bar_variances))
    bar_indices, year_bars = np.arange(len(actual)), round(periods_per_year)
    start_indices = np.maximum(bar_indices - 1, 0) // year_bars * year_bars
    bar_counts = bar_indices - start_indices
    sum_variances = total_variances - total_variances[start_indices] + variance * bar_counts**2 / sample_size
    # With an estimated mean, the sum of the deviations is a martingale once it is divided by this scale.
    scales = 1 + bar_counts / sample_size
    precision = MIXTURE_YEARS * periods_per_year * variance
    mixed_variances = sum_variances / scales**2 + precision
    boundary = np.sqrt(variance_ratio * mixed_variances * np.log(mixed_variances / precision / error_rate**2))
    return PredictionRange(actual, actual[start_indices] + mean * bar_counts, scales * boundary)
