import numpy as np
import pandas as pd
import pytest
from sklearn.covariance import ledoit_wolf

from portfolio.risk import estimate_risk
from tests.portfolio.problems import simulate_factor_returns

METHODS = ("ledoit-wolf", "ewma", "factor")


def simulate_returns(asset_count, bar_count=252):
    return simulate_factor_returns(np.random.default_rng(0), asset_count, bar_count)


def test_ledoit_wolf_matches_sklearn_on_correlations():
    returns = simulate_returns(15)
    actual = estimate_risk(returns, "ledoit-wolf", 1e-4).covariance
    volatilities = returns.std(axis=0)
    expected = ledoit_wolf(returns / volatilities)[0] * np.outer(volatilities, volatilities)
    np.testing.assert_allclose(actual, expected, atol=1e-11)


@pytest.mark.parametrize("method", METHODS)
def test_low_volatility_asset_keeps_its_variance(method):
    returns = simulate_returns(8) * np.r_[0.005, np.ones(7)]
    assert estimate_risk(returns, method, 1e-4).variances[0] == pytest.approx(returns[:, 0].var(), rel=0.15)


def test_ewma_matches_pandas_for_one_asset():
    returns = simulate_returns(1) * np.linspace(1, 3, 252)[:, None]
    expected = pd.Series(returns[:, 0]).ewm(halflife=63).var(bias=True).iloc[-1]
    assert estimate_risk(returns, "ewma", 1e-4).variances[0] == pytest.approx(expected)


@pytest.mark.parametrize("asset_count", [60, 400])
def test_factor_model_preserves_asset_and_market_variances(asset_count):
    returns, equal_weights = simulate_returns(asset_count), np.full(asset_count, 1 / asset_count)
    risk = estimate_risk(returns, "factor", 1e-4)
    assert (risk.variances / returns.var(axis=0)).mean() == pytest.approx(1, abs=0.03)
    assert risk.compute_variance(equal_weights) == pytest.approx((returns @ equal_weights).var(), rel=0.05)


def test_factor_model_follows_recent_specific_variance():
    returns = simulate_returns(200)
    returns[:, :2] = np.random.default_rng(1).choice([-0.01, 0.01], (len(returns), 2))
    returns[:-80, 0] *= 2
    returns[-80:, 1] *= 2
    variances = estimate_risk(returns, "factor", 1e-4).variances
    # Over the whole window they are 3.0e-4 and 2.0e-4, and recently 1e-4 and 4e-4.
    assert variances[0] < 2.5e-4 < variances[1]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("bars", [1, 2, 60])
def test_covariance_is_positive_definite_for_degenerate_returns(method, bars):
    returns = simulate_returns(100, bars)
    returns[:, 0], returns[:, 1], returns[:, 2] = 0, returns[:, 3], np.nan
    assert np.linalg.eigvalsh(estimate_risk(returns, method, 1e-4).covariance).min() > 0


@pytest.mark.parametrize("method", METHODS)
def test_missing_returns_do_not_lower_variance(method):
    returns = simulate_returns(8)
    complete_variances = estimate_risk(returns, method, 1e-4).variances
    returns[::2, 0], returns[:-2, 1] = np.nan, np.nan
    incomplete_variances = estimate_risk(returns, method, 1e-4).variances
    assert incomplete_variances[0] == pytest.approx(complete_variances[0], rel=0.3)
    assert incomplete_variances[1] > 0.85 * incomplete_variances.max()
