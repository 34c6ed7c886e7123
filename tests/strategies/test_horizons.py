"""Strategies use the tradable forecasts that match their holding period."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from strategies.point_in_time.alpha import AlphaTermStructure, amortize_returns
from strategies.point_in_time.data import PointInTimeData
from strategies.point_in_time.schedule import find_rebalancing_bars
from tests.markets import make_random_market, remove_bars
from tests.strategies.scenarios import (
    FIRST_INDEX,
    ZERO_COSTS,
    build_forecasts,
    pivot_to_panel,
    resolve_settings,
    run_backtest,
)

MARKET = make_random_market(3, FIRST_INDEX + 3)


def build_horizon_forecasts(market, next_close, **tradable):
    panels = {
        int(name[1:]): build_forecasts(market, np.array(values)).returns for name, values in tradable.items()
    }
    return replace(build_forecasts(market, np.array(next_close)), tradable=panels)


def get_top_symbol(forecasts, name, **options):
    weights = run_backtest(MARKET, forecasts, name, max_holdings=1, **options).weights
    return weights.loc[weights["weight"].head(1).idxmax(), "symbol"]


HORIZON_FORECASTS = build_horizon_forecasts(
    MARKET, [0.05, 0, 0], h1=[0, 0.004, 0.001], h5=[0, 0.004, 0.02], h20=[0, 0.004, 0.08]
)


@pytest.mark.parametrize("name", ["top-k", "long-flat", "markowitz", "markowitz-msoa"])
def test_horizon_matches_rebalancing_and_excludes_overnight_gap(name):
    forecasts = build_horizon_forecasts(MARKET, [0.05, 0, 0], h1=[0, 0.004, -0.001], h5=[0, 0.004, 0.02])
    assert get_top_symbol(forecasts, name, swap=0, **ZERO_COSTS) == "S01"
    assert get_top_symbol(forecasts, name, swap=0, rebalance="weekly", **ZERO_COSTS) == "S02"


def test_long_horizons_count_only_if_trading_is_costly():
    assert get_top_symbol(HORIZON_FORECASTS, "markowitz-msoa", **ZERO_COSTS) == "S01"
    assert get_top_symbol(HORIZON_FORECASTS, "markowitz-msoa", commission_bps=50) == "S02"
    assert get_top_symbol(HORIZON_FORECASTS, "markowitz-msoa", commission_bps=50, holding_bars=1) == "S01"


@pytest.mark.parametrize(
    ("cost", "expected_bars", "expected_total"), [(0, 1, 0.001), (0.002, 3, 0.003), (0.01, 5, 0.004)]
)
def test_later_returns_are_capped_at_trading_cost(cost, expected_bars, expected_total):
    signs = np.array([1.0, -1.0])
    returns, bars = amortize_returns(0.001 * signs, 0.004 * signs, cost, (1, 5), np.full(2, 0.5), False)
    assert bars == pytest.approx(expected_bars, abs=1e-5)
    assert returns * bars == pytest.approx(expected_total * signs)


def test_turnover_limited_rule_ranks_by_holding_period():
    assert get_top_symbol(HORIZON_FORECASTS, "top-k", max_turnover=0.4) == "S02"


def test_plugin_receives_next_close_and_tradable_forecasts():
    seen = []

    def record_forecasts(now):
        seen.append([now.forecasts, now.tradable(), now.tradable(3), np.expm1(now.past("tradable_20")[-1])])
        return now.held

    run_backtest(MARKET, HORIZON_FORECASTS, record_forecasts)
    expected = [[0.0513, 0, 0], [0, 0.004, 0.001], [0, 0.004, 0.0106], [0, 0.004, 0.0833]]
    np.testing.assert_allclose(seen[0], expected, atol=5e-5)


@pytest.mark.parametrize(("holding_bars", "period_bars"), [(1, 1), (4, 1), (5, 5), (8, 2)])
def test_holding_returns_are_weighted_by_survival_probability(holding_bars, period_bars):
    bar_returns = np.array([0.01] + [0.002] * 4 + [-0.001] * 15)
    term_structure = AlphaTermStructure(
        {horizon: bar_returns[:horizon].sum(keepdims=True) for horizon in (1, 5, 20)}
    )
    survival = (1 - period_bars / holding_bars) ** (np.arange(20) // period_bars)
    assert term_structure.compute_holding_returns(holding_bars, period_bars) == pytest.approx(
        bar_returns @ survival
    )


def test_shrinkage_is_estimated_per_horizon():
    market = make_random_market(20, FIRST_INDEX + 500, seed=1)
    opens, rng = np.log(market.open), np.random.default_rng(0)
    late = np.roll(opens, -6, axis=0) - np.roll(opens, -2, axis=0)
    late[-6:] = 0
    late -= late.mean(axis=1, keepdims=True)
    signal = (late + rng.normal(0, 3 * late.std(), late.shape)) / 10  # Its slope is one.
    shrinkages = PointInTimeData.from_market(
        market, build_horizon_forecasts(market, signal, h1=signal, h5=2 * signal), resolve_settings(market)
    ).shrinkages
    assert shrinkages[1].factor[-1] == 0
    assert shrinkages[5].factor[-1] == pytest.approx(0.5, abs=0.1)


def test_shrinkage_tracks_alpha_decay_within_one_year():
    market = make_random_market(40, FIRST_INDEX + 1000, seed=2)
    opens, rng = np.log(market.open), np.random.default_rng(0)
    realized = np.roll(opens, -2, axis=0) - np.roll(opens, -1, axis=0)
    realized -= realized.mean(axis=1, keepdims=True)
    realized[-250:] = 0
    signal = (realized + rng.normal(0, 5 * realized[:-250].std(), realized.shape)) / 26
    trust = PointInTimeData.from_market(
        market, build_forecasts(market, signal), resolve_settings(market)
    ).shrinkage_factors
    assert trust[-250] > 0.85
    assert trust[-1] < 0.4


@pytest.mark.parametrize("rebalance", ["weekly", "monthly"])
def test_mixed_calendar_period_starts_when_all_exchanges_open(rebalance):
    dates = pd.date_range("2022-09-01", "2023-01-20")
    closed = (dates.day_of_week > 4) | (dates == "2023-01-02")
    has_bar = np.column_stack([np.ones(len(dates), bool)] * 2 + [~closed])
    first_index = dates.get_loc("2022-12-28")
    is_rebalancing = find_rebalancing_bars(dates, first_index, rebalance, has_bar, has_bar)
    later = ["01-09", "01-16"] if rebalance == "weekly" else []
    assert dates[is_rebalancing].strftime("%m-%d").tolist() == ["12-28", "01-03", *later]


def test_mixed_calendar_rebalances_stocks_every_month():
    market = replace(make_random_market(3, 240), dates=pd.date_range("2022-06-01", periods=240))
    market = remove_bars(market, (market.dates.day_of_week > 4)[:, None] & (np.arange(3) > 0))
    zero_forecast = build_forecasts(market, np.zeros(market.close.shape), first_index=70)
    shares = pivot_to_panel(
        run_backtest(market, zero_forecast, "equal-weight", rebalance="monthly").trades, "shares", market
    )
    assert market.dates[shares[:, 1] != 0].month.tolist() == [8, 9, 10, 11, 12, 1]
