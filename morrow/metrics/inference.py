"""Hypothesis tests on serially correlated series, and the correction for multiple testing."""

import numpy as np
from scipy.special import stdtr
from statsmodels.stats.sandwich_covariance import S_hac_simple, weights_uniform

SIGNIFICANCE_LEVEL = 0.05
MIN_TEST_DATES = 30
_MIN_INDEPENDENT_PERIODS = 5


def run_mean_test(values: np.ndarray, horizon: int = 1) -> tuple[float, float]:
    """Return the HAC t-statistic and two-sided p-value of the mean of `values`, each over `horizon` bars.

    Overlapping values share their noise. The variance is Newey and West's, or Hansen and Hodrick's over the
    overlap if that is larger, with Harvey, Leybourne and Newbold's correction for short samples.
    """
    n = len(values)
    if n < max(MIN_TEST_DATES, _MIN_INDEPENDENT_PERIODS * horizon) or not np.ptp(values):
        return np.nan, np.nan
    centred = values - values.mean()
    variance = S_hac_simple(centred).item()
    if horizon > 1:
        variance = max(variance, S_hac_simple(centred, horizon - 1, weights_uniform).item())
    correction = (n + 1 - 2 * horizon + horizon * (horizon - 1) / n) / n
    statistic = values.sum() * np.sqrt(correction / variance)
    return float(statistic), float(2 * stdtr(n / horizon - 1, -abs(statistic)))


def to_one_sided(statistic: float, p_value: float) -> float:
    """Convert the two-sided `p_value` of `statistic` into the p-value for a mean above zero."""
    return p_value / 2 if statistic > 0 else 1 - p_value / 2


def run_intercept_test(
    values: np.ndarray, regressors: np.ndarray, horizon: int = 1
) -> tuple[float, float, float]:
    """Regress `values` on `regressors`, shape (dates, columns), where each row spans `horizon` bars.

    Returns:
        The intercept, its HAC t-statistic and its two-sided p-value, as in `run_mean_test`.
    """
    date_count, design = len(values), np.column_stack([np.ones(len(values)), regressors])
    if date_count < max(MIN_TEST_DATES, _MIN_INDEPENDENT_PERIODS * horizon) or not np.ptp(values):
        return np.nan, np.nan, np.nan
    # einsum, unlike BLAS, rounds the same with any number of threads.
    moments = np.einsum("ti,tj->ij", design, design)
    estimator = np.einsum("ij,tj->it", np.linalg.pinv(moments, hermitian=True), design)
    coefficients = np.einsum("it,t->i", estimator, values)
    residuals = values - np.einsum("ti,i->t", design, coefficients)
    if residuals.std() <= 1e-9 * values.std():
        return float(coefficients[0]), np.nan, np.nan
    period_count = date_count / horizon
    correction = np.sqrt(period_count / (period_count - regressors.shape[1]))
    # The mean of this series is the intercept, and its variance that of the intercept's estimator.
    influences = coefficients[0] + correction * date_count * estimator[0] * residuals
    return float(coefficients[0]), *run_mean_test(influences, horizon)


def adjust_holm(p_values: np.ndarray, prior_test_count: int = 0) -> np.ndarray:
    """Return `p_values` with Holm's correction for themselves and for `prior_test_count` earlier tests.

    NaN marks a test that was not made, and does not count.
    """
    tested_count = np.count_nonzero(~np.isnan(p_values))
    order, adjusted = np.argsort(p_values)[:tested_count], np.full(len(p_values), np.nan)
    multipliers = prior_test_count + np.arange(tested_count, 0.0, -1)
    adjusted[order] = np.minimum(np.maximum.accumulate(multipliers * p_values[order]), 1)
    return adjusted
