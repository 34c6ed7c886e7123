"""A broad universe: the equal-weight benchmark, tracking error, the risk model and lots."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from strategies.point_in_time import risk
from strategies.point_in_time.data import PointInTimeData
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
    truncate_inputs,
)

BROAD_MARKET = make_random_market(60, FIRST_INDEX + 30, seed=3)


def compute_returns(backtest):
    return backtest.equity["equity"].pct_change().to_numpy()[1:]


@pytest.mark.parametrize("tracking_error", [0.02, 0.05])
def test_realized_tracking_error_matches_limit(tracking_error):
    market = make_random_market(60, 450, seed=1, reversal=0.1)
    oracle = build_forecasts(
        market, -0.1 * np.diff(np.log(market.close), axis=0, prepend=np.nan), first_index=250
    )
    backtest = run_backtest(market, oracle, "markowitz-guarded", tracking_error=tracking_error)
    active_returns = (
        compute_returns(backtest) - compute_returns(run_backtest(market, oracle, "equal-weight"))
    )[50:]
    assert active_returns.std() * 252**0.5 == pytest.approx(tracking_error, rel=0.2)
    assert backtest.events.empty


def test_uniform_forecast_with_full_trust_gives_equal_weights():
    returns = build_predictive_forecasts(BROAD_MARKET).returns.copy()
    returns[-1] = 0.01
    backtest = run_backtest(
        BROAD_MARKET, build_forecasts(BROAD_MARKET, returns), "markowitz-guarded", **ZERO_COSTS
    )
    assert backtest.decisions["trust_1"].iloc[-1] > 0.9
    np.testing.assert_allclose(
        pivot_to_panel(backtest.weights, "weight", BROAD_MARKET)[-1], 1 / 60, atol=1e-6
    )


def build_data(market, forecasts, **options):
    return PointInTimeData.from_market(market, forecasts, resolve_settings(market, **options))


def test_guard_hedges_style_exposure_of_forecasts(monkeypatch):
    market = make_random_market(60, FIRST_INDEX + 60, seed=3)
    signal = build_predictive_forecasts(market)
    exposures = build_data(market, signal).costs.styles.exposures["volatility"]
    forecasts = build_forecasts(market, signal.returns + 0.5 * np.nanstd(signal.returns) * exposures)
    mean_exposures = []
    for ratio in (risk.STYLE_VARIANCE_RATIO, 0):
        monkeypatch.setattr(risk, "STYLE_VARIANCE_RATIO", ratio)
        backtest = run_backtest(market, forecasts, "markowitz-guarded", risk_aversion=200)
        weights = pivot_to_panel(backtest.weights, "weight", market)
        mean_exposures.append((weights * exposures).sum(axis=1)[-30:].mean())
    assert abs(mean_exposures[0]) < 0.6 * mean_exposures[1]


@pytest.mark.parametrize(("asset_count", "expected"), [(60, [1, 1 / 1.5, 0.5]), (20, [1, 1, 1])])
def test_dispersion_is_capped_at_its_recent_mean(asset_count, expected):
    market = make_random_market(asset_count, FIRST_INDEX + 200)
    sizes = np.append(np.ones(len(market) - 3), [0.9, 1.5, 10])
    forecasts = build_forecasts(market, np.outer(sizes, np.linspace(-1e-3, 1e-3, asset_count)))
    scales = build_data(market, forecasts).shrinkages[1].dispersion_scale
    assert scales[-3:] == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(("cost_bps", "expected_bars"), [(5, 5), (25, 10), (80, 20)])
def test_guard_starts_with_longer_holding_period_at_higher_costs(cost_bps, expected_bars):
    forecasts = build_forecasts(BROAD_MARKET, 0.0)
    forecasts = replace(forecasts, tradable=dict.fromkeys([1, 20], forecasts.returns))
    spaces = build_data(BROAD_MARKET, forecasts, commission_bps=cost_bps, slippage_bps=0).search_spaces
    assert (spaces[True].default, spaces[False].default) == ((expected_bars, 0.7, 20), (5, 1, 20))


def test_later_bars_affect_no_target_of_broad_guard():
    market = replace(BROAD_MARKET, periods_per_year=52)
    forecasts = build_predictive_forecasts(market)
    full, truncated = (
        run_backtest(*inputs, "markowitz-guarded").weights
        for inputs in ((market, forecasts), truncate_inputs(market, forecasts, len(market) - 3))
    )
    pd.testing.assert_frame_equal(full[: len(truncated)], truncated, check_exact=True)


def test_broad_universe_defaults_are_diversified():
    market = make_random_market(300, 70)
    settings = build_data(market, build_forecasts(market, 0.0)).settings
    assert (settings.max_holdings, settings.max_weight, settings.risk_aversion) == (None, 0.03, 100)
    assert set(
        run_backtest(BROAD_MARKET, build_predictive_forecasts(BROAD_MARKET), "top-k")
        .weights.groupby("date")
        .size()
    ) == {10}


@pytest.mark.parametrize("covariance", ["factor", "ledoit-wolf"])
def test_non_members_do_not_affect_weights(covariance):
    market = replace_fields(BROAD_MARKET, slice(None), slice(40, None), member=False)
    members, forecasts = market.select_symbols(market.symbols[:40]), build_predictive_forecasts(market)
    actual = run_backtest(market, forecasts, "markowitz", covariance=covariance)
    expected = run_backtest(
        members, forecasts.map_panels(lambda values: values[:, :40]), "markowitz", covariance=covariance
    )
    pd.testing.assert_frame_equal(actual.weights, expected.weights, check_exact=True)


def test_markowitz_targets_are_whole_lots():
    market = make_random_market(12, FIRST_INDEX + 12, seed=2)
    market = replace(market, raw_close=market.close)
    lot = int(0.05 * 100_000 / np.median(market.close[FIRST_INDEX]))
    backtest = run_backtest(market, build_predictive_forecasts(market), "markowitz-msoa", lot=lot, fee=5)
    equity = backtest.equity["equity"].to_numpy()[:, None]
    lots = (
        pivot_to_panel(backtest.weights, "weight", market)[FIRST_INDEX:]
        * equity
        / market.close[FIRST_INDEX:]
        / lot
    )
    np.testing.assert_allclose(lots, lots.round(), atol=1e-6)
    filled = pivot_to_panel(backtest.trades, "shares", market).cumsum(axis=0)[FIRST_INDEX + 1 :] / lot
    assert np.isclose(filled, lots[:-1]).mean() > 0.97
    assert (backtest.equity["gross"] / backtest.equity["equity"])[1:].min() > 0.85
