"""The baselines' forecasts against their libraries' forecasts, and against synthetic signals."""

import numpy as np
import pytest
from arch import arch_model
from statsmodels.tsa.arima.model import ARIMA

from predictors.models.arima import Arima
from predictors.models.garch import Garch
from predictors.models.hmm import Hmm
from predictors.models.ridge import CrossProducts
from predictors.settings import ModelSettings
from tests.markets import make_random_market
from tests.walk_forward import run_walk_forward


@pytest.fixture(scope="module")
def returns():
    log_returns = np.diff(np.log(make_random_market(1, 800, reversal=0.3).close[:, 0]))
    return log_returns / log_returns.std()


def fit_and_forecast(model_class, returns, **overrides):
    model = model_class(ModelSettings())
    parameters = model.estimate_parameters(returns, {**model.fixed, **overrides}, 0)
    return model.forecast_next_return(parameters, returns[None, -model.window :])[0], parameters


def test_arima_matches_statsmodels(returns):
    fitted = ARIMA(returns - returns.mean(), order=(1, 0, 1), trend="n").fit()
    assert fit_and_forecast(Arima, returns, p=1, q=1)[0] == pytest.approx(
        returns.mean() + fitted.forecast()[0], abs=1e-4
    )


def test_garch_matches_arch(returns):
    fitted = arch_model(returns, mean="AR", lags=5, dist="t").fit(disp="off")
    assert fit_and_forecast(Garch, returns)[0] == pytest.approx(fitted.forecast().mean.iloc[-1, 0], abs=1e-8)


def test_hmm_filter_matches_hmmlearn_smoother_at_last_bar(returns):
    forecast, fitted = fit_and_forecast(Hmm, returns)
    fitted.startprob_ = np.full(3, 1 / 3)
    state_probabilities = fitted.predict_proba(returns[-Hmm.window :, None])[-1]
    assert forecast == pytest.approx(state_probabilities @ fitted.transmat_ @ fitted.means_[:, 0], abs=1e-9)


def test_drift_equals_mean_return_as_of_refit():
    market = make_random_market(2, 300)
    expected = np.log(market.close[200] / market.close[60]) / 140
    np.testing.assert_allclose(
        run_walk_forward(market, "drift", 200).forecasts.returns[250], expected, rtol=1e-4
    )


@pytest.mark.parametrize("name", ["ridge", "gbm", "arima", "garch", "anfis", "anfis-pso"])
def test_model_detects_synthetic_reversal(name):
    market = make_random_market(2, 1500, reversal=0.4)
    true_signal = -np.diff(np.log(market.close), axis=0, prepend=np.nan)[1300:]
    predicted = run_walk_forward(market, name, 1300).forecasts.returns[1300:]
    assert np.corrcoef(predicted.ravel(), true_signal.ravel())[0, 1] > 0.8


@pytest.mark.parametrize(("gram_stride", "max_relative_error"), [(1, 1e-4), (5, 0.06)])
def test_cross_products_match_ridge_solution(gram_stride, max_relative_error):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(50_000, 20)).cumsum(axis=1) + 1).astype("f4")
    y = (0.02 * x[:, :1] + 3 + rng.normal(size=(50_000, 1))).astype("f4")
    centred = x - x.mean(axis=0, dtype=float)
    expected = centred @ np.linalg.solve(centred.T @ centred + 5000 * np.eye(20), centred.T @ y[:, 0])
    chunks = zip(np.array_split(x, 7), np.array_split(y, 7), strict=True)
    coefficients = CrossProducts(chunks, gram_stride=gram_stride).solve_ridge(0, 20, 5000)
    errors = x @ coefficients[:-1] + coefficients[-1] - (expected + y.mean(dtype=float))
    assert np.linalg.norm(errors) < max_relative_error * np.linalg.norm(expected)
