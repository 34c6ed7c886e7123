"""Irregular calendars and ambiguous tickers."""

import numpy as np
import pandas as pd

import morrow

QUICK_SETTINGS = {"jobs": 1, "budget": "quick", "quiet": True}


def make_random_walk(dates, seed=0):
    return pd.Series(50 * np.exp(np.random.default_rng(seed).normal(0, 0.01, len(dates)).cumsum()), dates)


def test_periods_per_year_follows_test_period_and_symbol_all_keeps_its_row():
    data = {
        "ALL": make_random_walk(pd.bdate_range("2015", "2020")),
        "BTC-USD": make_random_walk(pd.date_range("2018", "2020"), 1),
    }
    run = morrow.walkforward(data=data, predictor="naive", **QUICK_SETTINGS)
    assert run.summary["periods_per_year"] == 365
    assert list(run.accuracy["symbol"]) == ["ALL", "ALL (stock)", "BTC-USD"]


def test_external_forecasts_map_to_latest_listing_of_reused_ticker():
    dates = pd.bdate_range("2015", periods=800)
    data = {"A": make_random_walk(dates).drop(dates[100:400]), "B": make_random_walk(dates, 1)}
    forecasts = pd.DataFrame({"A": 0.001, "B": -0.001}, dates[700:])
    run = morrow.walkforward(data=data, forecasts=forecasts, **QUICK_SETTINGS)
    assert set(run.forecasts.query("predictor == 'external'")["symbol"]) == {"A~2016-07", "B"}


def test_weekly_bars_with_different_weekdays_are_traded():
    mondays = pd.date_range("2015", periods=300, freq="W-MON")
    data = {"A": make_random_walk(mondays), "B": make_random_walk(mondays + pd.Timedelta(days=4), 1)}
    run = morrow.backtest(data=data, predictor="naive", strategy="top-k", **QUICK_SETTINGS)
    assert (run.summary["periods_per_year"], set(run.trades["symbol"])) == (52, {"A", "B"})
