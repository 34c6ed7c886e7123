"""The Sharpe ratio, its bootstrap interval and the deflated Sharpe ratio."""

import math

import numpy as np
from scipy.special import ndtr, ndtri

from morrow.metrics.bootstrap import bootstrap_means
from morrow.metrics.inference import MIN_TEST_DATES

RESAMPLE_COUNT = 2000
MIN_SHARPE_BARS = 20
MIN_DEVIATION = 1e-12


def compute_sharpe_ratio(excess: np.ndarray, periods_per_year: float) -> float:
    """Return the Sharpe ratio of `excess`, annualized by `periods_per_year`; NaN if short or constant."""
    if len(excess) < MIN_SHARPE_BARS or excess.std() < MIN_DEVIATION:
        return np.nan
    return float(excess.mean() / excess.std(ddof=1) * np.sqrt(periods_per_year))


def bootstrap_sharpe_ratios(excess: np.ndarray, periods_per_year: float, seed: int) -> np.ndarray:
    """Return bootstrapped Sharpe ratios, annualized by `periods_per_year`.

    `excess` has shape (series, bars). All share the blocks drawn from `seed`, so differences are paired.
    """
    series_count, bar_count = excess.shape
    if bar_count < MIN_TEST_DATES:
        return np.full((2, series_count), np.nan)
    mean, square = np.hsplit(bootstrap_means(np.concatenate([excess, excess**2]), RESAMPLE_COUNT, seed), 2)
    deviation = np.sqrt(np.maximum(square - mean**2, 0) * bar_count / (bar_count - 1))
    ratio = np.divide(mean, deviation, out=np.zeros_like(mean), where=deviation > MIN_DEVIATION)
    return ratio * np.sqrt(periods_per_year)


def compute_bootstrap_interval(estimate: float, resamples: np.ndarray) -> tuple[float, float, float]:
    """Return the 95% interval and two-sided p-value of `estimate`, from the deviation of `resamples`."""
    error = resamples.std()
    if not error > MIN_DEVIATION:
        return np.nan, np.nan, np.nan
    margin = ndtri(0.975) * error
    return estimate - margin, estimate + margin, 2 * ndtr(-abs(estimate) / error)


def compute_deflated_sharpe(
    sharpe: float, bar_count: int, skew: float, kurtosis: float, trial_count: int, trial_variance: float
) -> float:
    """Return Bailey and López de Prado's probability that `sharpe` exceeds the best of unskilled trials.

    Args:
        sharpe: The per-bar Sharpe ratio.
        bar_count: The number of returns.
        skew: Their skewness.
        kurtosis: Their kurtosis, which is 3 for a normal distribution.
        trial_count: The number of variants tried.
        trial_variance: The variance of the variants' per-bar Sharpe ratios.
    """
    expected_maximum = 0.0
    if trial_count > 1:
        extremes = -ndtri(np.array([1 / trial_count, 1 / (trial_count * math.e)]))
        expected_maximum = np.sqrt(trial_variance) * np.average(
            extremes, weights=[1 - np.euler_gamma, np.euler_gamma]
        )
    variance = (1 - skew * sharpe + (kurtosis - 1) / 4 * sharpe**2) / (bar_count - 1)
    return float(ndtr((sharpe - expected_maximum) / np.sqrt(variance)))


def compute_deflated_sharpes(excess: np.ndarray, prior_trial_count: int) -> np.ndarray:
    """Return the deflated Sharpe ratio of each row of `excess`, with `prior_trial_count` further trials."""
    bar_count = excess.shape[1]
    sharpes = np.array([compute_sharpe_ratio(series, 1) for series in excess])
    defined = np.flatnonzero(~np.isnan(sharpes))
    deflated = np.full(len(excess), np.nan)
    if bar_count < MIN_TEST_DATES:
        return deflated
    # Unskilled variants differ by sampling noise. The observed variance would add real differences, such as
    # those of costs, and so deflate a skilled variant for the sake of a poor one.
    variance = 1 / (bar_count - 1)
    for i in defined:
        z = (excess[i] - excess[i].mean()) / excess[i].std()
        trial_count = len(excess) + prior_trial_count
        deflated[i] = compute_deflated_sharpe(
            sharpes[i], bar_count, np.mean(z**3), np.mean(z**4), trial_count, variance
        )
    return deflated
