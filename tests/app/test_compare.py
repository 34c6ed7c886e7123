"""`morrow compare`, checked against values computed from the runs' tables."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import morrow
from datafeeds.common.errors import SettingsError
from tests.app.cli_runner import ROOT, run_cli
from tests.markets import make_random_market, write_prices


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    market, directory = make_random_market(12, 420, seed=3, reversal=0.4), tmp_path_factory.mktemp("compared")
    settings = {
        "data": write_prices(market, directory / "prices"),
        "strategy": "top-k",
        "swap": 1,
        "risk_free": 0.03,
        "jobs": 1,
    }
    return [
        morrow.backtest(predictor="drift", test_start=market.dates[250], tries=5, **settings),
        morrow.backtest(predictor="ridge", test_start=market.dates[280], **settings),
    ]


def compute_excess_returns(run, start):
    rows = run.equity[(run.equity["predictor"] == run.predictors[0]) & (run.equity["date"] >= start)]
    return rows["equity"].pct_change().dropna().to_numpy() - (
        1.03 ** (1 / run.summary["periods_per_year"]) - 1
    )


def test_compare_scores_runs_on_common_dates(runs):
    comparison, start = morrow.compare(*runs), pd.Timestamp(runs[1].summary["test_start"])
    for index, run in enumerate(runs):
        excess = compute_excess_returns(run, start)
        sharpe = excess.mean() / excess.std(ddof=1) * run.summary["periods_per_year"] ** 0.5
        assert comparison.trading["sharpe"][index] == pytest.approx(sharpe)
        forecasts = run.forecasts.query("predictor != 'naive' and date >= @start").dropna(
            subset="actual_close"
        )
        actual = np.log(forecasts["actual_close"] / forecasts["close"])
        error = (((actual - forecasts["forecast_return"]) ** 2).sum() / (actual**2).sum()) ** 0.5
        assert comparison.forecasts["rmse_vs_naive"][index] == pytest.approx(error)
    assert comparison.forecasts["rank_ic_1"][1] == pytest.approx(runs[1].signal["rank_ic"][0])
    assert set(comparison.settings["setting"]) >= {"--predictor", "--test-start", "--tries"}
    assert "--strategy" not in set(comparison.settings["setting"])


def test_compare_finds_planted_signal_significant(runs):
    comparison = morrow.compare(*runs)
    assert comparison.forecasts.loc[1, ["p_error", "p_rank_ic_1"]].max() < 0.01
    assert comparison.trading["p_value"][1] < 0.01 and comparison.trading["low"][1] > 0
    assert "top-k on ridge (run 2) has the highest Sharpe ratio" in " ".join(comparison.verdict)


def test_deflated_sharpe_counts_distinct_trials(runs):
    comparison = morrow.compare(*runs, runs[1])
    extremes = stats.norm.ppf([1 - 1 / 7, 1 - 1 / (7 * np.e)])
    expected = []
    for run in [*runs, runs[1]]:
        equity = run.equity.pivot(index="date", columns=["predictor", "strategy"], values="equity")
        returns = equity.loc[runs[1].summary["test_start"] :].pct_change().dropna()
        active = returns[run.predictors[0], "top-k"] - returns["naive", "equal-weight"]
        ratio, degrees = active.mean() / active.std(), len(active) - 1
        expected_max = extremes @ [1 - np.euler_gamma, np.euler_gamma] / np.sqrt(degrees)
        variance = 1 - stats.skew(active) * ratio + (stats.kurtosis(active) + 2) / 4 * ratio**2
        expected.append(stats.norm.cdf((ratio - expected_max) * np.sqrt(degrees / variance)))
    assert comparison.tries == 7
    assert comparison.trading["deflated_sharpe"].dropna().tolist() == pytest.approx(expected)


def test_compare_command_escapes_html_and_never_overwrites(prices, tmp_path):
    first = morrow.walkforward(data=prices, predictor="ridge", jobs=1, out=tmp_path / "a&b").path
    second = morrow.backtest(
        data=prices, predictor="ridge", strategy="top-k", set="alpha=5", jobs=1, out=tmp_path / "b"
    ).path
    result = run_cli("compare", first, second, "--out", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert result.code == 0 and "alpha=5" in result.out and "alpha=5" in page
    assert "a&amp;b" in page and "a&b" not in page and "http" not in page
    assert run_cli("compare", first, second, "--out", tmp_path / "page.html").code == 2
    assert run_cli("compare", first).code == 2


def test_compare_accepts_released_run_and_rejects_disjoint_dates(runs):
    released = ROOT / "tests" / "released" / "format-1"
    comparison = morrow.compare(released, released)
    assert comparison.settings.empty and comparison.verdict[0] in repr(comparison)
    with pytest.raises(SettingsError, match="--test-start"):
        morrow.compare(released, runs[1])
