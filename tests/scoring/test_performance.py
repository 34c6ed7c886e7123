from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

from datafeeds.market import Benchmark
from morrow.metrics.frontier import build_frontier_table
from morrow.metrics.returns import build_account_returns
from morrow.scoring.score import score_run
from strategies.point_in_time.costs import CostModel
from tests.markets import make_random_market
from tests.scoring.outcomes import (
    add_index,
    make_backtest,
    make_output,
    make_reversal_forecasts,
    weight_equally,
    weight_rising_stocks,
)

MARKET = add_index(make_random_market(5, 600, reversal=0.3))
OUTPUT = make_output(MARKET, {"model": make_reversal_forecasts(MARKET)}, {"rule": weight_rising_stocks})


@pytest.fixture(scope="module")
def run():
    return score_run(OUTPUT)


def test_an_account_by_hand():
    ledger = {
        "equity": [100, 90, 99, 121],
        "gross": [0, 90, 0, 0],
        "traded": [0, 100, 90, 0],
        "costs": [0, 1, 0.9, 0],
        "borrowing": [0, 0, 0.45, 0],
    }
    two_years = pd.DataFrame(ledger).iloc[[0, 1, 2, *[3] * 22]]
    account = build_account_returns(two_years, replace(make_random_market(bar_count=25), periods_per_year=12))
    assert (
        account.compute_growth_metrics()["cagr"],
        account.compute_growth_metrics()["max_drawdown"],
    ) == pytest.approx((0.1, -0.1))
    assert account.compute_activity_metrics() == pytest.approx(
        {"turnover": 1, "cost_per_year": 0.01, "borrowing_per_year": 0.0025, "time_invested": 1 / 24}
    )


def test_performance_matches_quantstats(run):
    import quantstats

    returns = OUTPUT.backtests[0].equity.set_index("date")["equity"].pct_change().dropna()
    names = ["sharpe", "cagr", "volatility", "max_drawdown"]
    expected = [getattr(quantstats.stats, name)(returns) for name in names]
    assert run.results.loc[("model", "rule"), names].tolist() == pytest.approx(expected)


def test_the_cost_curve_and_break_evens_match_trading_again_at_those_costs(run):
    def compute_sharpe(cost, rule=weight_rising_stocks):
        again = make_backtest(MARKET, OUTPUT.predictions[0].forecasts, "rule", rule, cost)
        return build_account_returns(again.equity, MARKET).sharpe

    curve = run.costs.query("predictor == 'model'")
    assert curve["sharpe"].tolist() == pytest.approx([compute_sharpe(cost) for cost in curve["cost_bps"]])
    to_zero, to_equal = run.results.loc[("model", "rule"), ["break_even_bps", "break_even_vs_equal_bps"]]
    assert compute_sharpe(to_zero) == pytest.approx(0, abs=1e-6)
    assert compute_sharpe(to_equal) == pytest.approx(compute_sharpe(to_equal, weight_equally))


def test_comparisons_are_differences_of_the_reported_ratios(run):
    sharpe = run.results["sharpe"]
    others = [sharpe["naive", "rule"], sharpe["naive", "equal-weight"], run.summary["index"]["sharpe"]]
    assert run.comparisons["baseline"].tolist() == ["no-forecasts", "equal-weights", "index"]
    np.testing.assert_allclose(
        run.comparisons["sharpe_difference"], sharpe["model", "rule"] - np.array(others)
    )


def test_late_index_falls_back_to_equal_weights():
    late = Benchmark("Late", np.where(np.arange(600) < 300, np.nan, 100.0), has_dividends=True)
    costs = CostModel.from_market(replace(MARKET, benchmark=late), OUTPUT.settings, OUTPUT.costs.first_index)
    run = score_run(replace(OUTPUT, costs=costs))
    assert run.summary["index"] is None
    assert run.benchmark["level"].tolist() == OUTPUT.backtests[-1].equity["equity"].tolist()
    assert "Late starts after" in run.summary["notes"][-1]


def test_frontier_has_minimum_variance_at_each_return():
    returns = pd.DataFrame(MARKET.close[100:]).pct_change().dropna()
    means, covariance = 252 * returns.mean().to_numpy(), 252 * returns.cov().to_numpy()
    edge = build_frontier_table(MARKET, 100).query("symbol.isna()")
    assert len(edge) > 10
    assert edge["mean_return"].max() == pytest.approx(means.max(), abs=1e-6)
    for point in edge.iloc[:-1:4].itertuples():
        target = {"type": "eq", "fun": lambda w, mean=point.mean_return: [w.sum() - 1, w @ means - mean]}
        best = minimize(
            lambda w: w @ covariance @ w, [0.2] * 5, bounds=[(0, 1)] * 5, constraints=target, tol=1e-12
        )
        assert point.volatility == pytest.approx(best.fun**0.5, abs=1e-4)


def test_the_information_ratio_is_annual_against_equal_weights_and_the_index(run):
    returns = run.equity.pivot(index="date", columns=["predictor", "strategy"], values="equity").pct_change()
    rivals = {
        "": returns["naive", "equal-weight"],
        "_index": run.benchmark.set_index("date")["level"].pct_change(),
    }
    for suffix, rival in rivals.items():
        lead = returns["model", "rule"] - rival
        excess, error = lead.mean() * 252, lead.std() * 252**0.5
        names = [name + suffix for name in ("excess_return", "tracking_error", "information_ratio")]
        assert run.results.loc[("model", "rule"), names].tolist() == pytest.approx(
            [excess, error, excess / error]
        )
