"""The style model against pandas and statsmodels, and the verdict on markets whose true skill is known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import morrow
from benchmarks.verdict import SKILL_OUTCOMES
from benchmarks.verdict_markets import KINDS, NULL_KINDS, SIGNAL_KINDS, simulate_backtest_settings
from datafeeds.cross_section import CrossSection
from datafeeds.trading.conditions import TradingConditions
from datafeeds.trading.styles import NEUTRALIZED_STYLES, StyleModel, StyleRegression
from morrow import Outcome
from tests.markets import make_random_market

MARKET = make_random_market(24, 320)
MARKET = replace(MARKET, sectors={symbol: "ABC"[index % 3] for index, symbol in enumerate(MARKET.symbols)})
MODEL = StyleModel(TradingConditions(MARKET, None))


def run_scenario(kind, asset_count=30, run=morrow.backtest, seed=2000, **overrides):
    return run(**simulate_backtest_settings(kind, asset_count, seed) | overrides, jobs=1, quiet=True)


def test_exposures_match_pandas():
    returns = pd.DataFrame(MARKET.close).pct_change()
    market_returns = returns.mean(axis=1)
    expected = {
        "beta": returns.rolling(250).cov(market_returns),
        "volatility": np.log(returns.rolling(60).std()),
        "momentum": np.log1p(returns).rolling(230).mean().shift(20),
        "size": np.log(pd.DataFrame(MARKET.traded_value).rolling(60).mean()),
        "reversal": -np.log1p(returns).rolling(5).sum(),
    }
    for style, panel in expected.items():
        values = panel.iloc[-1]
        z_scores = (values - values.mean()) / values.std(ddof=0)
        np.testing.assert_allclose(MODEL.exposures[style][-1], z_scores, atol=1e-5, err_msg=style)


@pytest.mark.parametrize("bar_index", [3, 70, 260])
def test_exposures_do_not_look_ahead(bar_index):
    truncated = StyleModel(TradingConditions(MARKET.truncate_at(bar_index), None))
    np.testing.assert_array_equal(truncated.weights, MODEL.weights[: bar_index + 1])
    for style, panel in truncated.exposures.items():
        np.testing.assert_array_equal(panel, MODEL.exposures[style][: bar_index + 1])


def test_regression_matches_weighted_least_squares_with_sector_dummies():
    cells, values = CrossSection(MARKET.member), np.random.default_rng(0).normal(size=MARKET.close.shape)
    regression = StyleRegression(MODEL, cells, NEUTRALIZED_STYLES)
    styles = [MODEL.exposures[style][-1] for style in NEUTRALIZED_STYLES]
    fit = sm.WLS(values[-1], np.column_stack([*styles, np.eye(3)[MODEL.sector_ids]]), MODEL.weights[-1]).fit()
    np.testing.assert_allclose(regression.compute_slopes(values.ravel())[-1], fit.params[:4])
    np.testing.assert_allclose(regression.compute_residuals(values.ravel())[-24:], fit.resid)
    assert regression.parameter_counts[-1] == 7


@pytest.mark.parametrize("kind", NULL_KINDS)
def test_null_market_shows_no_skill(kind):
    assert run_scenario(kind, run=morrow.walkforward).summary["outcome"] not in SKILL_OUTCOMES


@pytest.mark.parametrize("kind", SIGNAL_KINDS)
def test_planted_signal_shows_skill(kind):
    assert run_scenario(kind, 60, morrow.walkforward).summary["outcome"] == Outcome.FORECASTING_SKILL


def test_beta_premium_is_known_style_and_earns_no_trust(monkeypatch):
    def make_large_beta_premium(scenario):
        scenario.sessions += 0.003 * scenario.beta
        return lambda _: scenario.beta

    monkeypatch.setitem(KINDS, "large-premium", make_large_beta_premium)
    run = run_scenario("large-premium", seed=2001, strategy="markowitz-guarded", rebalance="monthly")
    assert run.signal["raw_t"][0] > 3
    assert run.summary["outcome"] == Outcome.KNOWN_STYLES
    assert run.performance["mean_trust"][0] < 0.02


def test_neutral_account_is_judged_against_cash():
    run = run_scenario("market-neutral", risk_free=0.03)
    performance = run.performance.iloc[0]
    returns = run.equity.pivot(index="date", columns=["predictor", "strategy"], values="equity").pct_change()
    excess = returns.iloc[1:] - (1.03 ** (1 / run.summary["periods_per_year"]) - 1)
    fit = sm.OLS(
        excess["external", "long-short"], sm.add_constant(excess["naive", "equal-weight"].values)
    ).fit()
    assert run.performance["benchmark"].tolist() == ["cash", "cash", "equal-weights"]
    assert performance["information_ratio"] == pytest.approx(performance["sharpe"])
    assert performance["alpha"] == pytest.approx(fit.params.iloc[0] * run.summary["periods_per_year"])


def test_leak_of_tradable_return_is_implausible():
    settings = simulate_backtest_settings("random-scores", 20, 0)
    closes = settings["data"].pivot(index="date", columns="symbol", values="close")
    leak = closes.pct_change().shift(-2).stack().dropna().rename("score").reset_index()
    run = morrow.walkforward(data=closes, forecasts=leak, jobs=1, quiet=True)
    assert not run.beats_naive["external"]
    assert any("plausible" in caveat for caveat in run.summary["caveats"])


def test_style_premium_beside_untraded_skill_does_not_pay(monkeypatch):
    def make_mixed_scores(scenario):
        fast_scores, volatility = scenario.sample_scores(0.1), scenario.volatility
        exposures = (volatility - volatility.mean()) / volatility.std()
        scenario.plant_signal(fast_scores)
        scenario.add_premium(exposures, 0.0008, 0.003)
        return lambda _: fast_scores + 2 * exposures

    monkeypatch.setitem(KINDS, "mixed", make_mixed_scores)
    run = run_scenario("mixed", rebalance="monthly")
    assert run.performance["active_t"][0] > 3 > 1.6 > run.performance["style_neutral_t"][0]
    assert run.summary["outcome"] not in SKILL_OUTCOMES[:2]
