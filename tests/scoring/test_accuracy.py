from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

from morrow.metrics.accuracy import compute_price_metrics, compute_return_metrics
from morrow.metrics.intervals import compute_conformal_quantile
from morrow.scoring.score import score_run
from tests.markets import make_random_market, remove_bars
from tests.scoring.outcomes import make_noise_forecasts, make_output, make_reversal_forecasts


def make_market_with_gaps(stocks=3, days=400):
    market = make_random_market(stocks, days, reversal=0.2)
    missing = np.random.default_rng(0).random(market.close.shape) < 0.05
    missing[:150, 1] = missing[330:, 2] = True
    return remove_bars(market, missing)


def test_price_metrics_by_hand():
    assert compute_price_metrics(np.array([100, 200]), np.array([110, 160])) == pytest.approx(
        {
            "mse": 850,
            "rmse": 850**0.5,
            "mae": 25,
            "mape": 0.15,
            "mspe": 0.025,
            "rmsre": 0.025**0.5,
            "rmspe": 100 * 0.025**0.5,
            "theil_u": 850**0.5 / (25000**0.5 + 18850**0.5),
            "sd": 1250**0.5,
        }
    )


def test_hit_rate_counts_only_calls_followed_by_moves():
    actual, forecast = np.array([1.0, -1, 1, 0, 1]), np.array([1.0, -1, -1, 1, 0])
    assert compute_return_metrics(actual, forecast)["hit_rate"] == pytest.approx(2 / 3)


def test_each_stocks_row_matches_libraries_on_the_forecast_table():
    market = make_market_with_gaps()
    run = score_run(make_output(market, {"model": make_reversal_forecasts(market)}))
    accuracy = run.accuracy.set_index(["predictor", "symbol"])
    for symbol, rows in run.forecasts.query("predictor == 'model'").dropna().groupby("symbol"):
        prices = rows["actual_close"], rows["forecast_close"]
        returns = np.log(rows["actual_close"] / rows["close"]), rows["forecast_return"]
        expected = {
            "rmse": metrics.root_mean_squared_error(*prices),
            "mae": metrics.mean_absolute_error(*prices),
            "mape": metrics.mean_absolute_percentage_error(*prices),
            "ic": stats.pearsonr(*returns).statistic,
            "rank_ic": stats.spearmanr(*returns).statistic,
            "coverage_80": rows["actual_close"].between(rows["lower_80"], rows["upper_80"]).mean(),
            "count": len(rows),
        }
        assert accuracy.loc[("model", symbol), list(expected)].to_dict() == pytest.approx(expected)


def test_actual_close_is_next_close_of_same_stock():
    run = score_run(make_output(make_market_with_gaps(), {}))
    following = run.forecasts.groupby("symbol")["close"].shift(-1)
    pd.testing.assert_series_equal(run.forecasts["actual_close"], following, check_names=False)


def test_pooled_row_ignores_price_level():
    market = make_random_market()
    rescaled = replace(market, **{name: getattr(market, name) * [1, 1000, 1] for name in ("open", "close")})
    pooled = [
        score_run(make_output(m, {"model": make_noise_forecasts(market)})).pooled_accuracy
        for m in (market, rescaled)
    ]
    pd.testing.assert_frame_equal(*pooled)


def test_naive_comparison_uses_only_predictor_cells():
    market = make_random_market()
    calm_days = np.abs(np.diff(np.log(market.close), axis=0, append=np.nan)) < 0.005
    run = score_run(make_output(market, {"picky": np.where(calm_days, 0.0, np.nan)}))
    assert run.pooled_accuracy.loc["picky", "rmse_vs_naive"] == 1
    assert run.beats_naive == {"picky": False}


def test_knowing_the_overnight_gap_is_not_tradable():
    market = make_random_market(5, 800)
    gaps = np.log(np.roll(market.open, -1, axis=0) / market.close)
    sessions = np.roll(np.log(market.close / market.open), -1, axis=0)
    pooled = score_run(make_output(market, {"gap": gaps, "session": sessions})).pooled_accuracy
    assert pooled.loc["gap", "ic"] > 0.3
    assert abs(pooled.loc["gap", "ic_tradable"]) < 0.05
    assert pooled.loc["session", "ic_tradable"] > 0.85


def test_folds_partition_the_forecasts():
    market = make_market_with_gaps(days=700)
    run = score_run(make_output(market, {"model": make_noise_forecasts(market)}))
    folds = run.folds.query("predictor == 'model'")
    assert folds["start"].tolist() == market.dates[[100, 352, 604]].tolist()
    assert folds["count"].sum() == run.pooled_accuracy.loc["model", "count"]


@pytest.mark.parametrize(("count", "level", "expected"), [(19, 95, 19), (18, 95, np.nan), (99, 80, 80)])
def test_conformal_quantile_is_the_finite_sample_order_statistic(count, level, expected):
    np.testing.assert_equal(compute_conformal_quantile(np.arange(count, 0.0, -1), level), expected)


@pytest.mark.parametrize("size", [0.001, 0.05])
def test_intervals_have_nominal_coverage(size):
    market = make_random_market(10, 1200)
    run = score_run(make_output(market, {"model": make_noise_forecasts(market, seed=1, size=size)}))
    assert run.forecasts["lower_95"].notna().all()
    coverage = run.pooled_accuracy.loc["model", ["coverage_80", "coverage_95"]]
    assert coverage.tolist() == pytest.approx([0.8, 0.95], abs=0.02)


@pytest.mark.parametrize("row", [100, 120, 121, 152, 163, 331])
def test_intervals_do_not_look_ahead(row):
    market = make_market_with_gaps()
    scrambled = market.close.copy()
    scrambled[row + 1 :] = np.random.default_rng(1).uniform(1, 500, scrambled[row + 1 :].shape)
    known = []
    for variant in (market, market.truncate_at(row), replace(market, close=scrambled)):
        table = score_run(make_output(variant, {"model": make_reversal_forecasts(variant)})).forecasts
        known.append(
            table[table["date"] <= market.dates[row]].drop(columns="actual_close").to_csv(index=False)
        )
    assert known[0] == known[1] == known[2]
