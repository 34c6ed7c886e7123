"""Target weights of each strategy, the rebalancing schedule, overlays and forecast shrinkage."""

import numpy as np
import pandas as pd
import pytest

from portfolio.problem import SolveError
from portfolio.solvers import conic
from strategies.point_in_time.data import PointInTimeData
from strategies.point_in_time.schedule import find_rebalancing_bars
from tests.markets import make_random_market
from tests.strategies.scenarios import (
    FIRST_INDEX,
    ZERO_COSTS,
    build_forecasts,
    build_predictive_forecasts,
    pivot_to_panel,
    replace_fields,
    resolve_settings,
    run_backtest,
)

MARKET = make_random_market(6, FIRST_INDEX + 40)
RANKED_FORECASTS = build_forecasts(MARKET, np.array([0.003, -0.002, 0.005, 0.001, -0.004, 0.002]))


def compute_targets(market, forecasts, name, **options):
    return pivot_to_panel(run_backtest(market, forecasts, name, **options).weights, "weight", market)[
        forecasts.start_index :
    ]


def build_single_asset_inputs(forecasts):
    market = make_random_market(1, FIRST_INDEX + len(forecasts))
    return market, build_forecasts(market, np.r_[np.zeros(FIRST_INDEX), forecasts][:, None])


def test_top_k_holds_highest_forecasts_equally():
    np.testing.assert_allclose(
        compute_targets(MARKET, RANKED_FORECASTS, "top-k", max_holdings=2, swap=0),
        [[0.5, 0, 0.5, 0, 0, 0]] * 40,
    )


def test_long_short_is_dollar_neutral_at_max_gross():
    weights = compute_targets(MARKET, RANKED_FORECASTS, "long-short", max_gross=1.2)
    np.testing.assert_allclose(weights, [[0.3, -0.3, 0.3, 0, -0.3, 0]] * 40)


def test_long_flat_trades_only_when_forecast_exceeds_cost():
    market, forecasts = build_single_asset_inputs([4e-4, 6e-4, 1e-4, -4e-4, -6e-4, 4e-4, 0])
    backtest = run_backtest(market, forecasts, "long-flat")
    assert pivot_to_panel(backtest.weights, "weight", market)[FIRST_INDEX:, 0] == pytest.approx(
        [0, 1, 1, 1, 0, 0, 0]
    )
    assert len(backtest.trades) == 2


def test_long_flat_completes_volume_capped_purchase():
    market, forecasts = build_single_asset_inputs([0.01] * 4)
    backtest = run_backtest(market, forecasts, "long-flat", max_volume_share=1e-5)
    assert len(backtest.trades) == 3


def test_long_short_single_asset_follows_forecast_sign():
    market, forecasts = build_single_asset_inputs([0.01, -0.01, 0.01])
    assert compute_targets(market, forecasts, "long-short")[:, 0].tolist() == [1, -1, 1]


def test_markowitz_switches_only_above_round_trip_cost():
    market = make_random_market(2, FIRST_INDEX + 30)

    def has_switched(edge, **options):
        returns = np.where(np.arange(len(market))[:, None] == FIRST_INDEX, [0.05, 0], [0, edge])
        weights = compute_targets(
            market,
            build_forecasts(market, returns),
            "markowitz",
            risk_aversion=0.001,
            max_weight=1,
            **options,
        )
        return weights[:, 1].max() > 0.99

    for rebalance in ("daily", "monthly"):
        assert has_switched(11e-4, rebalance=rebalance)
        assert not has_switched(9e-4, rebalance=rebalance)


def test_missing_forecasts_keep_position_until_expiry():
    returns = RANKED_FORECASTS.returns.copy()
    returns[FIRST_INDEX + 5 :, 2] = np.nan
    backtest = run_backtest(
        MARKET, build_forecasts(MARKET, returns), "top-k", max_holdings=2, write_off_bars=10, swap=0
    )
    dates = backtest.trades.query("symbol == 'S02'")["date"]
    assert MARKET.dates.get_indexer(dates)[-2:].tolist() == [FIRST_INDEX + 5, FIRST_INDEX + 15]
    assert set(backtest.weights["symbol"][-2:]) == {"S00", "S05"}


def test_failed_solve_keeps_holdings_and_records_event(monkeypatch):
    solve, calls = conic.solve_conic, []

    def fail_after_first_call(*arguments):
        calls.append(1)
        if len(calls) > 1:
            raise SolveError("no luck")
        return solve(*arguments)

    monkeypatch.setattr(conic, "solve_conic", fail_after_first_call)
    backtest = run_backtest(MARKET, build_predictive_forecasts(MARKET), "markowitz", impact=0.01)
    assert backtest.trades["date"].nunique() == 1
    assert (backtest.events["kind"] == "failed-solve").sum() == len(calls) - 1 > 30


def test_no_trade_band_skips_small_trades_and_bounds_drift():
    banded, plain = (run_backtest(MARKET, RANKED_FORECASTS, "equal-weight", band=band) for band in (0.01, 0))
    assert 6 < len(banded.trades) < len(plain.trades) / 4
    assert np.abs(banded.weights["weight"] - 1 / 6).max() < 0.02


@pytest.mark.parametrize("name", ["top-k", "markowitz-msoa", "long-short"])
def test_volatility_target_is_met_out_of_sample(name):
    market = make_random_market(6, 500)
    noise = np.random.default_rng(0).normal(0, 0.002, market.close.shape)
    backtest = run_backtest(
        market, build_forecasts(market, noise, first_index=250), name, volatility_target=0.05, min_weight=0
    )
    assert backtest.equity["equity"].pct_change().std() * 252**0.5 == pytest.approx(0.05, rel=0.15)


WIDE_MARKET = make_random_market(30, FIRST_INDEX + 80)
NOISE_FORECASTS = build_forecasts(
    WIDE_MARKET, np.random.default_rng(0).normal(0, 0.002, WIDE_MARKET.close.shape)
)


@pytest.mark.parametrize("limit", [0.1, 0.3, 0.5, 1.0])
def test_turnover_limit_keeps_top_k_fully_invested(limit):
    backtest = run_backtest(WIDE_MARKET, NOISE_FORECASTS, "top-k", max_turnover=limit, **ZERO_COSTS)
    equity = backtest.equity[2:]
    assert (equity["gross"] / equity["equity"]).min() > 0.99  # An exit's overnight gain may stay in cash.
    turnover = equity["traded"] / backtest.equity["equity"].shift()
    assert turnover.mean() > 0.5 * limit and turnover.max() < limit + 1e-9
    assert backtest.weights.groupby("date").size().max() == 6
    assert backtest.weights["symbol"].nunique() > 20
    breaches = backtest.events.query("kind == 'limit-breach'")
    assert (breaches["date"] == WIDE_MARKET.dates[FIRST_INDEX]).all()  # the first purchase


@pytest.mark.parametrize("name", ["top-k", "long-short"])
def test_turnover_limited_rule_converges_to_constant_targets(name):
    ranks = np.where(np.arange(len(WIDE_MARKET))[:, None] < FIRST_INDEX + 20, 1e-4, -1e-4) * np.arange(30)
    limited, unlimited = (
        compute_targets(WIDE_MARKET, build_forecasts(WIDE_MARKET, ranks), name, max_turnover=cap, swap=0)
        for cap in (0.3, None)
    )
    assert np.abs(limited[21] - unlimited[21]).sum() > 1
    np.testing.assert_allclose(limited[50:], unlimited[50:], atol=1e-9)


@pytest.mark.parametrize(("rebalance", "expected_count"), [("daily", 1), ("weekly", 3)])
def test_top_k_replaces_its_holdings_once_a_month_by_default(rebalance, expected_count):
    weights = compute_targets(WIDE_MARKET, NOISE_FORECASTS, "top-k", max_holdings=10, rebalance=rebalance)
    is_held = weights[weights.any(axis=1)] > 0
    assert (is_held[1:] & ~is_held[:-1]).sum(axis=1).max() == expected_count


def test_top_k_with_few_holdings_replaces_one_every_few_bars():
    is_held = compute_targets(WIDE_MARKET, NOISE_FORECASTS, "top-k", max_holdings=4) > 0
    entry_counts = (is_held[1:] & ~is_held[:-1]).sum(axis=1)
    assert entry_counts.tolist() == [int(bar % 5 == 0) for bar in range(1, len(is_held))]


def test_swap_replaces_worst_holdings_with_best_candidates():
    backtest = run_backtest(WIDE_MARKET, NOISE_FORECASTS, "top-k", swap=2)
    is_held = pivot_to_panel(backtest.weights, "weight", WIDE_MARKET)[FIRST_INDEX:] > 0
    for before, after, forecasts in zip(
        is_held, is_held[1:], NOISE_FORECASTS.returns[FIRST_INDEX + 1 :], strict=False
    ):
        ranked = np.argsort(-forecasts)
        entry_indices = [asset_index for asset_index in ranked if not before[asset_index]][:2]
        best = [asset_index for asset_index in ranked if before[asset_index] or asset_index in entry_indices][
            :6
        ]
        assert set(np.flatnonzero(after)) == set(best)
    assert (backtest.equity["gross"] / backtest.equity["equity"])[1:].min() > 0.99
    assert len(backtest.trades) < 5 * len(is_held)


@pytest.mark.parametrize(
    ("week", "first_day"),
    [
        ("Mon Tue Wed Thu Fri", "Mon"),
        ("Sun Mon Tue Wed Thu", "Sun"),
        ("Sat Sun Mon Tue Wed", "Sat"),
        ("1111111", "Mon"),
    ],
)
def test_weekly_schedule_starts_after_exchange_weekend(week, first_day):
    dates = pd.bdate_range("2021-01-01", periods=100, freq="C", weekmask=week)
    rebalances = dates[find_rebalancing_bars(dates, 52, "weekly", *np.ones((2, 100, 1), bool))]
    assert rebalances[0] == dates[52]
    assert set(rebalances[1:].strftime("%a")) == {first_day}


def test_monthly_schedule_starts_on_first_bar():
    dates = pd.bdate_range("2021-04-15", "2021-08-10").drop("2021-06-01")
    is_rebalancing = find_rebalancing_bars(dates, 3, "monthly", *np.ones((2, len(dates), 1), bool))
    assert dates[is_rebalancing].strftime("%m-%d").tolist() == [
        "04-20",
        "05-03",
        "06-02",
        "07-01",
        "08-02",
    ]


class TestShrinkage:
    market = make_random_market(20, FIRST_INDEX + 600, seed=1, reversal=0.2)
    oracle = -0.2 * np.diff(np.log(market.close), axis=0, prepend=np.nan)

    def estimate_factors(self, returns, market=market):
        return PointInTimeData.from_market(
            market, build_forecasts(market, returns), resolve_settings(market)
        ).shrinkage_factors

    def test_factor_equals_slope_of_returns_on_forecasts(self):
        assert self.estimate_factors(self.oracle)[-1] > 0.85
        assert self.estimate_factors(4 * self.oracle)[-1] == pytest.approx(0.25, abs=0.04)
        assert not self.estimate_factors(self.oracle)[: FIRST_INDEX + 5].any()

    @pytest.mark.parametrize("scale", [0, -1])
    def test_zero_and_inverted_forecasts_give_zero_factor(self, scale):
        assert not self.estimate_factors(scale * self.oracle).any()

    def test_overnight_gap_forecasts_give_zero_factor(self):
        market = make_random_market(20, FIRST_INDEX + 600, seed=2)
        gaps = np.log(np.roll(market.open, -1, axis=0) / market.close)
        assert self.estimate_factors(gaps, market).mean() < 0.01

    def test_locked_bars_give_zero_factor(self):
        locked = slice(FIRST_INDEX, None), slice(None)
        market = replace_fields(self.market, *locked, high=1.0, low=1.0)
        assert not self.estimate_factors(self.oracle, market).any()

    def test_guarded_strategy_ignores_inverted_and_follows_accurate_forecasts(self):
        market = self.market.truncate_at(FIRST_INDEX + 120)
        oracle = self.oracle[: len(market)]
        inverted, zero_forecast = (
            run_backtest(market, build_forecasts(market, scale * oracle), "markowitz-guarded")
            for scale in (-1, 0)
        )
        pd.testing.assert_frame_equal(inverted.trades, zero_forecast.trades)
        guarded = run_backtest(market, build_forecasts(market, oracle), "markowitz-guarded", **ZERO_COSTS)
        unshrunk = run_backtest(market, build_forecasts(market, oracle), "markowitz-msoa", **ZERO_COSTS)
        late_returns = [backtest.equity["equity"].pct_change()[60:] for backtest in (guarded, unshrunk)]
        assert np.corrcoef(late_returns)[0, 1] > 0.95

    def test_prior_alone_invests_in_equal_weights(self):
        market = MARKET.truncate_at(FIRST_INDEX + 1)
        zero_forecast = build_forecasts(market, np.zeros(market.close.shape))
        weights = compute_targets(market, zero_forecast, "markowitz-guarded", allow_cash=True, max_holdings=6)
        np.testing.assert_allclose(weights[0], 1 / 6, atol=1e-4)


@pytest.mark.parametrize("rebalance", ["weekly", "monthly"])
def test_rebalancing_waits_for_sparse_forecasts(rebalance):
    dates = pd.bdate_range("2023-01-31", "2023-05-03")
    has_forecast = np.zeros((len(dates), 5), bool)
    has_forecast[dates.is_month_end] = True
    has_forecast[dates.get_loc("2023-03-29"), 0] = True
    is_rebalancing = find_rebalancing_bars(dates, 0, rebalance, np.ones_like(has_forecast), has_forecast)
    assert dates[is_rebalancing].strftime("%m-%d").tolist() == ["01-31", "02-28", "03-29", "03-31", "04-28"]
