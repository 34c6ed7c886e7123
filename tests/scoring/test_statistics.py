"""Each statistic against a published example or an independent implementation."""

import numpy as np
import pytest
import statsmodels.api as sm
from arch.bootstrap import MCS, StationaryBootstrap
from scipy import stats
from statsmodels.stats.multitest import multipletests

from morrow.metrics.bootstrap import choose_block_length
from morrow.metrics.inference import adjust_holm, run_intercept_test
from morrow.metrics.sharpe import (
    RESAMPLE_COUNT,
    bootstrap_sharpe_ratios,
    compute_bootstrap_interval,
    compute_deflated_sharpe,
    compute_deflated_sharpes,
    compute_sharpe_ratio,
)
from morrow.metrics.significance import compute_mcs_p_values, run_diebold_mariano


def compute_annual_sharpe(returns):
    return returns.mean() / returns.std(ddof=1) * np.sqrt(252)


def test_diebold_mariano_is_a_regression_on_a_constant_with_newey_west_errors():
    gain = np.convolve(np.random.default_rng(0).normal(0.05, 1, 402), [1, 0.5, 0.2], "valid")
    fit = sm.OLS(gain, np.ones(400)).fit(cov_type="HAC", cov_kwds={"maxlags": 5, "use_correction": False})
    expected = fit.tvalues[0] * np.sqrt(399 / 400)
    assert run_diebold_mariano(gain) == pytest.approx((expected, stats.t.sf(expected, 399)))


def test_diebold_mariano_has_its_nominal_size():
    gains = np.random.default_rng(1).standard_t(5, (2000, 250))
    assert np.mean([run_diebold_mariano(gain)[1] < 0.05 for gain in gains]) == pytest.approx(0.05, abs=0.015)


@pytest.mark.parametrize("gain", [np.arange(10.0), np.zeros(100), np.array([])])
def test_diebold_mariano_declines_short_or_constant_gains(gain):
    assert np.isnan(run_diebold_mariano(gain)).all()


def test_holm_by_hand_and_without_untested_rows():
    adjusted = adjust_holm(np.array([0.01, 0.04, np.nan, 0.03, 0.005]))
    np.testing.assert_allclose(adjusted, [0.03, 0.06, np.nan, 0.06, 0.02])


def test_holm_counts_earlier_tests_as_statsmodels_would():
    p_values = np.random.default_rng(0).uniform(0, 0.02, 6)
    expected = multipletests([*p_values, *np.ones(40)], method="holm")[1][:6]
    np.testing.assert_allclose(adjust_holm(p_values, 40), expected)


def test_intercept_test_matches_hac_regression():
    rng = np.random.default_rng(0)
    regressors = rng.normal(0.3, 1, (400, 2))
    values = 0.1 + regressors @ [0.5, -1] + np.convolve(rng.normal(size=401), [1, 0.4], "valid")
    fit = sm.OLS(values, sm.add_constant(regressors)).fit(cov_type="HAC", cov_kwds={"maxlags": 5})
    expected = fit.params[0], fit.tvalues[0] * np.sqrt(399 / 400 * 398 / 400)
    assert run_intercept_test(values, regressors)[:2] == pytest.approx(expected)


def test_confidence_set_of_two_models_is_a_two_sided_t_test():
    losses = np.random.default_rng(2).normal([1.0, 1.05], 1, (2000, 2))
    assert sorted(compute_mcs_p_values(losses, 0)) == pytest.approx(
        [stats.ttest_rel(*losses.T).pvalue, 1], abs=0.04
    )


def test_confidence_set_drops_the_worse_model_and_keeps_twins():
    good, bad = np.random.default_rng(3).normal([1, 2], 1, (300, 2)).T
    assert compute_mcs_p_values(np.column_stack([bad, good, bad, good]), 0).tolist() == [0, 1, 0, 1]
    assert compute_mcs_p_values(np.column_stack([good, good]), 0).tolist() == [1, 1]


def test_confidence_set_equals_archs_own():
    losses = np.random.default_rng(6).normal([1.1, 1, 1.2, 1.05, 1.3], 1, (300, 5))
    expected = MCS(losses, 0.1, block_size=choose_block_length(300), seed=7)
    expected.compute()
    assert compute_mcs_p_values(losses, 7).tolist() == expected.pvalues["Pvalue"].sort_index().tolist()


def test_intervals_equal_archs_own():
    a, b = np.random.default_rng(4).normal(0.0005, 0.01, (2, 500))
    actual = bootstrap_sharpe_ratios(np.array([a, b]), 252, seed=7)

    def compute_statistics(a, b):
        return np.array([compute_annual_sharpe(a), compute_annual_sharpe(a) - compute_annual_sharpe(b)])

    expected = StationaryBootstrap(choose_block_length(500), a, b, seed=7).conf_int(
        compute_statistics, RESAMPLE_COUNT, method="norm"
    )
    alone, lead = compute_statistics(a, b)
    assert compute_bootstrap_interval(alone, actual[:, 0])[:2] == pytest.approx(expected[:, 0])
    assert compute_bootstrap_interval(lead, actual[:, 0] - actual[:, 1])[:2] == pytest.approx(expected[:, 1])


def test_standard_error_of_a_difference_matches_jobson_korkie():
    returns = np.random.default_rng(5).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 3000).T
    resamples = bootstrap_sharpe_ratios(returns, 1, seed=0)
    assert (resamples[:, 0] - resamples[:, 1]).std() == pytest.approx(np.sqrt(2 * 0.2 / 3000), rel=0.1)


def test_deflated_sharpe_matches_bailey_and_lopez_de_prados_example():
    example = {"sharpe": 2.5 / np.sqrt(250), "bar_count": 1250, "trial_variance": 0.5 / 250}
    assert compute_deflated_sharpe(**example, skew=-3, kurtosis=10, trial_count=100) == pytest.approx(
        0.9004, abs=1e-4
    )
    assert compute_deflated_sharpe(**example, skew=-3, kurtosis=10, trial_count=46) == pytest.approx(
        0.9505, abs=1e-4
    )


def test_best_null_variant_deflates_to_one_half():
    null_returns = np.random.default_rng(6).normal(0, 0.01, (40, 50, 250))
    assert np.mean(
        [compute_deflated_sharpes(variants, 0).max() for variants in null_returns]
    ) == pytest.approx(0.5, abs=0.08)


def test_earlier_tries_deflate_even_a_lone_variant():
    lone = np.random.default_rng(7).normal(0.0015, 0.01, (1, 1000))
    assert compute_deflated_sharpes(lone, 1000) < 0.6 < 0.95 < compute_deflated_sharpes(lone, 0)


@pytest.mark.parametrize("returns", [[0.01, 0.012], [0.0] * 100, [1e-4] * 100])
def test_no_sharpe_ratio_from_two_bars_or_no_risk(returns):
    assert np.isnan(compute_sharpe_ratio(np.array(returns), 252))
