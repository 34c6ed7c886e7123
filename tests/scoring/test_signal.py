"""The scores of tradable forecasts, and what the verdict makes of them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import morrow
from morrow.metrics.inference import run_mean_test
from morrow.verdict.outcome import Outcome, classify_outcome
from tests.markets import make_random_market, write_prices

DAYS = 400


def to_price_frames(market):
    fields = ("open", "high", "low", "close", "volume")
    return {
        symbol: pd.DataFrame(
            {name: getattr(market, name)[:, index] for name in fields}, market.dates.rename("date")
        )
        for index, symbol in enumerate(market.symbols)
    }


def evaluate_scores(market, scores, column="score", **settings):
    table = pd.DataFrame(scores, market.dates.rename("date"), pd.Index(market.symbols, name="symbol"))
    forecasts = table.stack().dropna().rename(column).reset_index()
    return morrow.walkforward(
        data=to_price_frames(market), forecasts=forecasts, test_start=market.dates[130], jobs=1, **settings
    )


def make_reversal_scores(market):
    return -pd.DataFrame(np.log(market.close)).diff()


def compute_tradable_returns(market, bars):
    opens = pd.DataFrame(np.log(market.open))
    return (opens.shift(-1 - bars) - opens.shift(-1)).iloc[130:].dropna()


@pytest.fixture(scope="module")
def wide():
    """A weak edge between stocks, in scores whose common part is large and useless."""
    market = make_random_market(40, DAYS, reversal=0.08)
    scores = make_reversal_scores(market).mul(70).add(np.random.default_rng(0).normal(0, 20, DAYS), axis=0)
    return market, scores, evaluate_scores(market, scores.to_numpy(), "forecast_return")


@pytest.mark.parametrize("bars", [1, 5, 20])
def test_the_figures_are_daily_correlations_across_stocks(bars, wide):
    market, scores, run = wide
    returns = compute_tradable_returns(market, bars)
    ic, rank_ic = (
        scores.loc[returns.index].corrwith(returns, axis=1, method=method)
        for method in ("pearson", "spearman")
    )
    row = run.signal.set_index("horizon").loc[bars]
    expected = [ic.mean(), rank_ic.mean(), rank_ic.mean() / rank_ic.std(), len(ic)]
    assert row[["ic", "rank_ic", "icir", "dates"]].tolist() == pytest.approx(expected, abs=1e-5)
    np.testing.assert_allclose(run.signal_by_date.query("horizon == @bars")["rank_ic"], rank_ic, atol=1e-3)


def test_quantiles_are_formed_within_each_date(wide):
    market, scores, run = wide
    returns = np.expm1(compute_tradable_returns(market, 1))
    fifths = scores.loc[returns.index].apply(pd.qcut, axis=1, args=(5,), labels=False)
    expected = returns.sub(returns.mean(axis=1), axis=0).stack().groupby(fifths.stack()).mean()
    np.testing.assert_allclose(run.quantiles.query("horizon == 1")["mean_return"], expected, atol=1e-9)


def test_ranking_stocks_is_skill_and_scores_come_out_as_returns(wide):
    run = wide[2]
    assert classify_outcome(run) is Outcome.FORECASTING_SKILL
    assert "external predicts which stocks" in " ".join(run.verdict)
    assert run.forecasts[["forecast_return", "tradable_1"]].abs().max().max() < 0.01


def test_a_few_stocks_are_each_scored_through_time():
    market = make_random_market(3, DAYS, reversal=0.4)
    run, returns = (
        evaluate_scores(market, make_reversal_scores(market).to_numpy()),
        compute_tradable_returns(market, 1),
    )
    predicted = run.forecasts.query("predictor == 'external'").pivot(
        index="date", columns="symbol", values="tradable_1"
    )
    each = [np.corrcoef(predicted.iloc[: len(returns), index], returns[index])[0, 1] for index in range(3)]
    row = run.signal.iloc[0]
    assert (row["across"], row["ic"]) == ("time", pytest.approx(np.mean(each), abs=1e-6))
    assert row["p_skill"] < 0.001


def add_drift(market, drift):
    growth = np.exp(np.arange(len(market))[:, None] * drift)
    return replace(
        market, **{name: getattr(market, name) * growth for name in ("open", "high", "low", "close")}
    )


@pytest.mark.parametrize("predictor", ["drift", "ridge"])
def test_drift_beats_the_naive_forecast_and_is_no_skill(predictor, tmp_path):
    data = write_prices(add_drift(make_random_market(6, 1500), 0.003), tmp_path)
    run = morrow.walkforward(data=data, predictor=predictor, jobs=1)
    assert run.beats_naive[predictor]
    assert classify_outcome(run) is Outcome.NO_SKILL
    assert "drift" in " ".join(run.verdict[2:])


def test_constant_ranking_by_true_mean_return_is_skill():
    drift = np.linspace(-0.002, 0.002, 40)
    run = evaluate_scores(add_drift(make_random_market(40, DAYS), drift), np.broadcast_to(drift, (DAYS, 40)))
    assert run.signal["p_value"].iloc[0] < 0.001
    assert classify_outcome(run) is Outcome.FORECASTING_SKILL


@pytest.mark.parametrize("bars", [1, 5, 20])
def test_mean_test_has_nominal_size_on_overlapping_noise(bars):
    shocks = np.random.default_rng(bars).normal(size=(600, 900))
    passed = [run_mean_test(np.convolve(series, np.ones(bars), "valid"), bars)[1] < 0.05 for series in shocks]
    assert 0.025 < np.mean(passed) < 0.075


def test_saved_forecasts_round_trip_at_every_horizon():
    data = to_price_frames(make_random_market(3, DAYS, reversal=0.3))
    original = morrow.walkforward(data=data, predictor="ridge", horizons=[2, 7], jobs=1).forecasts
    again = morrow.walkforward(data=data, forecasts=original, horizons="7,2", jobs=1).forecasts
    columns = ["forecast_return", "tradable_2", "tradable_7"]
    np.testing.assert_array_equal(again[columns], original[columns])
