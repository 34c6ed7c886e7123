"""Round trips, capacity, borrow fees, and what the verdict says of size, spreads and assumed values."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from morrow.metrics.performance import compute_sharpe_at_cost
from morrow.metrics.returns import ReturnSeries, build_account_returns
from morrow.metrics.round_trips import build_round_trips
from morrow.pipeline.stages import PipelineOutput
from morrow.pipeline.walk_forward.results import WalkForwardResult
from morrow.report.sections.costs import RepricedAccount
from morrow.scoring.score import score_run
from morrow.settings import Settings
from strategies.point_in_time.costs import CostModel
from strategies.resolve import resolve_trading
from tests.markets import make_random_market, remove_bars
from tests.strategies import scenarios
from tests.strategies.scenarios import (
    FIRST_INDEX,
    build_forecasts,
    build_predictive_forecasts,
    run_backtest,
    scale_prices,
)

MARKET = make_random_market(5, FIRST_INDEX + 130)
ROWS = np.arange(len(MARKET))[:, None]
FIRST_STOCK_BEST = np.array([0.002, 0.001, 0.001, 0.001, 0])


def run_top_k(market, returns, **options):
    forecasts, naive = (
        build_forecasts(market, returns),
        build_forecasts(market, 0 * market.close, predictor="naive"),
    )
    pairs = [(forecasts, "top-k"), (naive, "top-k"), (naive, "equal-weight")]
    backtests = tuple(run_backtest(market, *pair, swap=0, **options) for pair in pairs)
    settings = resolve_trading(Settings(**options), market, FIRST_INDEX)
    costs = CostModel.from_market(market, settings, FIRST_INDEX)
    return score_run(
        PipelineOutput(
            settings,
            costs,
            (FIRST_INDEX,),
            (WalkForwardResult(forecasts), WalkForwardResult(naive)),
            backtests,
        )
    )


def find_sentence(results, words):
    return next((sentence for sentence in results.verdict if words in sentence), "")


def test_round_trips_by_hand():
    market = replace(MARKET, close=np.full(MARKET.close.shape, 8.0))
    legs = [(1, 10, 10, 1), (2, 10, 12, 1), (5, -30, 13, 3), (9, 10, 11, 1), (20, 5, 10, 0)]
    trades = pd.DataFrame(legs, columns=["date", "shares", "price", "commission"], dtype=float)
    trades = trades.assign(date=market.dates[[leg[0] for leg in legs]], symbol="S01", kind="fill")
    trips = build_round_trips(trades, market)
    assert trips["bars"].tolist() == [4, 4, len(market) - 21]
    assert trips["closed"].isna().tolist() == [False, False, True]
    assert trips["profit"].tolist() == pytest.approx([260 - 220 - 4, 130 - 110 - 2, -10])
    assert trips["return"].tolist() == pytest.approx([36 / 222, 18 / 129, -0.2])


@pytest.mark.parametrize("name", ["long-short", "equal-weight"])
def test_the_profits_of_round_trips_add_up_to_the_accounts(name):
    market = scenarios.build_irregular_market(1)
    backtest = run_backtest(
        market, build_predictive_forecasts(market), name, cash_rate=0, borrow_bps=0, write_off_bars=5, fee=1
    )
    profit = backtest.equity["equity"].iloc[-1] - 100_000
    assert build_round_trips(backtest.trades, market)["profit"].sum() == pytest.approx(profit, rel=1e-9)


def test_the_verdict_says_what_the_assumed_recovery_is_worth():
    first = np.arange(5) == 0
    market = scale_prices(MARKET, np.where((ROWS >= FIRST_INDEX + 20) & first, 0.4, 1.0))
    market = remove_bars(market, (ROWS > FIRST_INDEX + 20) & first)
    assumed, bare = (run_top_k(market, FIRST_STOCK_BEST, write_off_recovery=share) for share in (None, 0))
    actual, expected = (each.performance.iloc[0] for each in (assumed, bare))
    kept = (1 + actual["total_return"]) * (1 - actual["assumed_share"])
    assert kept == pytest.approx(1 + expected["total_return"], rel=1e-3)
    assert f"instead of {actual['cagr']:.1%}" in find_sentence(assumed, "assumed recovery")
    assert not find_sentence(bare, "assumed recovery")


def compute_performance(returns, market=MARKET, **options):
    backtest = run_backtest(market, build_forecasts(market, returns), "top-k", swap=0, **options)
    return build_account_returns(backtest.equity, market)


def test_performance_at_capacity_is_close_to_a_small_accounts():
    returns = build_predictive_forecasts(MARKET).returns
    results = run_top_k(MARKET, returns)
    assert find_sentence(results, "worse with a starting account") and not find_sentence(results, "too small")
    small = compute_performance(returns)
    large = compute_performance(returns, cash=results.performance["capacity"][0], impact=1)
    assert large.excess.mean() / small.excess.mean() == pytest.approx(0.9, abs=0.01)
    assert large.sharpe > 0.89 * small.sharpe


@pytest.mark.parametrize(
    "options", [{}, {"impact": 0.5, "fee": 5, "cash_rate": 0.05}, {"cash": 3e7, "impact": 1}]
)
def test_capacity_curve_matches_reruns(options):
    returns = build_predictive_forecasts(MARKET).returns
    curve = run_top_k(MARKET, returns, **options).capacity.query("predictor == 'test'")
    assert len(curve) >= 9 and curve["annual_return"].iloc[-1] < 0.1 * curve["annual_return"].max()
    for row in curve.iloc[::4].itertuples():
        rerun = compute_performance(returns, **{"impact": 1} | options | {"cash": row.cash})
        assert row.annual_return == pytest.approx(rerun.cagr, rel=0.1, abs=0.03), row.cash
        assert row.sharpe == pytest.approx(rerun.sharpe, rel=0.1, abs=0.3), row.cash


def test_large_account_writes_off_shares_that_it_failed_to_sell():
    is_first = np.arange(5) == 0
    market = remove_bars(MARKET, (ROWS > FIRST_INDEX + 61) & is_first)
    returns = build_predictive_forecasts(MARKET).returns
    returns = np.where(is_first, np.where(ROWS < FIRST_INDEX + 60, 1.0, -1.0), returns)
    options = {"write_off_bars": 5, "write_off_recovery": 0, "max_holdings": 2}
    curve = run_top_k(market, returns, **options).capacity.query("predictor == 'test'")
    rerun = compute_performance(returns, market, **options, impact=1, cash=1e8)
    assert rerun.cagr < -0.5
    assert curve.set_index("cash")["annual_return"][1e8] == pytest.approx(rerun.cagr, abs=0.05)


def test_losing_account_has_no_capacity():
    results = run_top_k(MARKET, -build_predictive_forecasts(MARKET).returns)
    assert results.performance["total_return"][0] < 0 and np.isnan(results.performance["capacity"][0])
    assert "test" not in set(results.capacity["predictor"])
    assert not find_sentence(results, "starting account")


def test_capacity_is_infinite_without_volume():
    results = run_top_k(
        replace(MARKET, volume=np.nan * MARKET.volume), build_predictive_forecasts(MARKET).returns
    )
    assert results.performance["capacity"][0] == np.inf and results.capacity.empty


def test_ruined_account_has_no_sharpe_ratio_although_its_mean_return_is_positive():
    account = ReturnSeries.from_levels(np.append(1.02 ** np.arange(200), -5), np.zeros(200), 252)
    assert account.excess.mean() > 0
    assert np.isnan([account.sharpe, compute_sharpe_at_cost(account, 0)]).all()


def test_cost_curves_keep_borrow_fees():
    forecasts, options = build_predictive_forecasts(MARKET), {"shorts": True, "borrow_bps": 2000}
    paid, free = (
        run_backtest(MARKET, forecasts, "long-short", commission_bps=bps, slippage_bps=0, **options).equity
        for bps in (5, 0)
    )
    account, expected = build_account_returns(paid, MARKET), build_account_returns(free, MARKET)
    short_weights = (paid["gross"] - paid["equity"] + paid["cash"]) / 2 / paid["equity"]
    borrowing = account.compute_activity_metrics()["borrowing_per_year"]
    assert borrowing == pytest.approx(0.2 * short_weights[:-1].mean()) and borrowing > 0.05
    assert compute_sharpe_at_cost(account, 0) == pytest.approx(expected.sharpe, rel=2e-3)
    assert RepricedAccount(paid).compute_growth_factor(0) == pytest.approx(expected.wealth[-1], rel=2e-3)


def test_the_verdict_says_when_the_account_is_too_large_and_what_spreads_cost():
    market = scenarios.add_spread(replace(MARKET, volume=2000 / MARKET.close), 0.03)
    results = run_top_k(market, FIRST_STOCK_BEST)
    assert find_sentence(results, "already too large") and find_sentence(results, "Bid-ask spreads")
    paid = results.performance.iloc[0]
    assert paid["spreads_per_year"] == pytest.approx(
        paid["cost_per_year"] - 5e-4 * paid["turnover"], rel=0.03
    )


def test_the_verdict_says_when_a_target_is_less_than_a_share():
    market = scale_prices(MARKET, np.where(np.arange(5) == 0, 5000 / MARKET.close[FIRST_INDEX, 0], 1))
    assert "a target of 25% was less than one share" in find_sentence(
        run_top_k(market, FIRST_STOCK_BEST, cash=10_000), "too small"
    )
