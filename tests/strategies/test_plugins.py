"""Weight strategy plug-ins: accepted outputs, isolation and errors."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from datafeeds.common.errors import PluginError
from tests.markets import make_random_market
from tests.strategies.reference_ledger import replay_ledger
from tests.strategies.scenarios import (
    FIRST_INDEX,
    build_irregular_market,
    build_predictive_forecasts,
    resolve_settings,
    run_backtest,
)

MARKET = make_random_market(3, FIRST_INDEX + 5)
EXAMPLE = Path(__file__).parents[2] / "examples" / "my_strategy.py"


def run_plugin(strategy, **options):
    return run_backtest(MARKET, build_predictive_forecasts(MARKET), strategy, **options)


def test_example_strategy_matches_reference_ledger():
    market = build_irregular_market(0)
    backtest = run_backtest(
        market, build_predictive_forecasts(market), runpy.run_path(str(EXAMPLE))["calm_winners"]
    )
    trade_counts = backtest.trades["symbol"].value_counts().reindex(market.symbols, fill_value=0)
    assert trade_counts["S04"] < trade_counts.median() / 3  # few forecasts pay for the wide spread
    np.testing.assert_allclose(
        backtest.equity["equity"], replay_ledger(market, backtest, resolve_settings(market))["equity"]
    )


class FixedWeightStrategy:
    def __call__(self, now):
        return {"S02": 0.9}


@pytest.mark.parametrize(
    "strategy", [FixedWeightStrategy, lambda now: [0, 0, 0.9], lambda now: pd.Series({"S02": 0.9, "S00": 0})]
)
def test_classes_lists_and_series_are_accepted(strategy):
    assert run_plugin(strategy).weights[["symbol", "weight"]].to_numpy().tolist() == [["S02", 0.9]] * 5


def test_history_is_read_only_copy_ending_at_current_bar():
    seen = {}

    def record_history(now):
        seen[now.date] = now.past("close"), now.past("returns", 2)
        return now.held

    run_plugin(record_history)
    closes, returns = seen[MARKET.dates[FIRST_INDEX + 2]]
    np.testing.assert_array_equal(closes, MARKET.close[: FIRST_INDEX + 3])
    np.testing.assert_allclose(returns, closes[-2:] / closes[-3:-1] - 1)
    assert closes.base is None and not closes.flags.writeable


def test_exposure_is_capped_at_max_gross():
    weights = run_plugin(lambda now: [-10, 0, 0], shorts=True).weights["weight"]
    np.testing.assert_allclose(weights, -1.6)


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        (lambda now: None, "3 weights"),
        (lambda now: [1, 0], "3 weights"),
        (lambda now: "S00", "'S00'"),
        (lambda now: {"IBM": 1}, "IBM"),
        (lambda now: [0, np.nan, 0], "S01 .*nan"),
        (lambda now: [0, -0.1, 0], "--shorts"),
        (lambda now: [50, 30, 20], " 100"),
        (lambda now: 1 / 0, "test_plugins.py.*ZeroDivisionError"),
        (lambda: 1, "Situation"),
    ],
)
def test_invalid_output_error_names_strategy_and_date(strategy, message):
    with pytest.raises(PluginError, match=f"plugin.*2015-03-30.*{message}"):
        run_plugin(strategy)
