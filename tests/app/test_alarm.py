"""The live alarm's error rates, and its messages."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.alarm import NOISE_MODELS, simulate_alarm_bars
from morrow.live.alarm import describe_ranges
from morrow.metrics.prediction_range import compute_account_ranges
from morrow.report.live_page import PageSection, render_live_page

BACKTEST_RETURNS = np.random.default_rng(0).normal(0.0005, 0.01, 500)


def evaluate_returns(live_returns, backtest_returns=BACKTEST_RETURNS):
    growth = np.cumprod([1000, *(1 + backtest_returns), *(1 + np.array(live_returns))])
    equity = pd.Series(growth, pd.bdate_range(end="2024-03-29", periods=len(growth)))
    backtest, live = equity.iloc[: len(backtest_returns) + 1], equity.iloc[len(backtest_returns) :]
    return describe_ranges(compute_account_ranges(backtest, live, equity * 0, 252), live.index, 252)


@pytest.mark.parametrize("path_count", [250, pytest.param(5000, marks=pytest.mark.slow)])
def test_false_alarms_are_rare_after_short_backtest_of_clustered_returns(path_count):
    assert np.isfinite(simulate_alarm_bars(NOISE_MODELS["autocorrelated"], path_count, 1)).mean() <= 0.05


def test_reversed_edge_is_detected_within_months():
    alarm_bars = simulate_alarm_bars(NOISE_MODELS["clustering"], 30, information_ratio=5, reversal_year=0)
    assert np.median(alarm_bars) < 60


@pytest.mark.parametrize(
    ("live_returns", "expected_status", "expected_text"),
    [
        ([], "inside", "does not prove"),
        ([0.001, -0.03], "inside", "does not prove"),
        ([0.001, -0.4], "below", "fell below its range on 2024-03-29, and is outside it now"),
        ([0.001, -1.2, 0.0], "below", "fell below its range on 2024-03-28"),
        ([-0.4, 0.6, 0.0], "below", "was last outside it on 2024-03-27"),
        ([0.001, 0.6], "above", "rose above"),
        ([-0.4, 0.6] + [0.0005] * 260, "inside", "does not prove"),
    ],
)
def test_alarm_names_the_breach(live_returns, expected_status, expected_text):
    alarm = evaluate_returns(live_returns)
    assert alarm.status == expected_status
    assert expected_text in alarm.details[0]


@pytest.mark.parametrize("backtest_returns", [BACKTEST_RETURNS[:59], np.zeros(100), np.full(100, 1e-4)])
def test_short_or_constant_backtest_predicts_no_range(backtest_returns):
    assert evaluate_returns([0.01], backtest_returns).status == "untested"


def test_page_escapes_user_text():
    equity = pd.DataFrame({"date": pd.bdate_range("2024-03-28", periods=2), "equity": [1000, 1010]})
    section = PageSection("Holdings", ["<script>"], pd.DataFrame({"Symbol": ["<script>"]}))
    page = render_live_page("<script>", "inside", section, evaluate_returns([0.01]).ranges, equity, [section])
    assert "<script>" not in page
    assert "Now 1,010, against" in page
