"""Spreads and volume caps in fills, the optimizer and forecast shrinkage."""

from dataclasses import replace

import numpy as np
import pytest

from strategies.point_in_time.data import PointInTimeData
from tests.markets import make_random_market
from tests.strategies.scenarios import (
    FIRST_INDEX,
    add_spread,
    build_forecasts,
    pivot_to_panel,
    replace_fields,
    resolve_settings,
    run_backtest,
)

LIQUID_MARKET = make_random_market(8, 500)
WARM_UP_BARS = 300


def make_illiquid(market, traded_value=5000.0):
    return replace(market, volume=traded_value / market.close)


def build_bid_ask_bounce():
    """Each open is close to the last close, so buying after a close at the bid seems to pay."""
    market = add_spread(LIQUID_MARKET, 0.03)
    open_ = np.roll(market.close, 1, axis=0) * (LIQUID_MARKET.open / np.roll(LIQUID_MARKET.close, 1, axis=0))
    high, low = np.maximum(open_, market.close) * 1.002, np.minimum(open_, market.close) / 1.002
    market = make_illiquid(replace(market, open=open_, high=high, low=low))
    return market, -0.5 * np.diff(np.log(market.close), axis=0, prepend=market.close[:1] * np.nan)


def test_explicit_slippage_overrides_estimated_spread():
    market = add_spread(LIQUID_MARKET, 0.04).truncate_at(WARM_UP_BARS + 1)
    zero_forecast = build_forecasts(market, np.zeros(market.close.shape), WARM_UP_BARS)
    estimated, given = (
        run_backtest(market, zero_forecast, "equal-weight", slippage_bps=bps).trades for bps in (None, 7)
    )
    np.testing.assert_allclose(estimated["price"], market.open[-1] * 1.02, rtol=0.004)
    np.testing.assert_allclose(given["price"], market.open[-1] * 1.0007)


@pytest.mark.parametrize(("share", "filled"), [(None, [50, 10, 48]), (0.1, [100, 20, 96])])
def test_fill_is_capped_by_average_and_bar_volume(share, filled):
    market = (
        replace(LIQUID_MARKET, volume=np.full(LIQUID_MARKET.close.shape, 1000.0))
        .select_symbols(("S00",))
        .truncate_at(FIRST_INDEX + 3)
    )
    market = replace_fields(market, FIRST_INDEX + 2, 0, volume=200)
    backtest = run_backtest(
        market, build_forecasts(market, 0 * market.close), "equal-weight", max_volume_share=share
    )
    assert backtest.trades["shares"].tolist() == pytest.approx(filled)


@pytest.mark.parametrize("name", ["markowitz", "markowitz-msoa"])
def test_optimizer_respects_volume_cap(name):
    market = replace_fields(
        LIQUID_MARKET, slice(None), 0, volume=1.2e5 / LIQUID_MARKET.close[:, 0]
    ).truncate_at(FIRST_INDEX + 3)
    forecasts = build_forecasts(market, 0.01 * (np.arange(8) == 0))
    weights = pivot_to_panel(run_backtest(market, forecasts, name, slippage_bps=3).weights, "weight", market)[
        FIRST_INDEX:
    ]
    assert weights[:, 0] == pytest.approx([0.06, 0.12, 0.18, 0.24], rel=0.1)
    assert weights.sum(axis=1) == pytest.approx(1)


def test_bid_ask_bounce_gives_no_trust_and_low_turnover():
    market, reversal = build_bid_ask_bounce()
    forecasts = build_forecasts(market, reversal, WARM_UP_BARS)
    with_spreads, without_spreads = (
        PointInTimeData.from_market(
            market, forecasts, resolve_settings(market, slippage_bps=bps)
        ).shrinkage_factors
        for bps in (None, 3)
    )
    assert without_spreads[-1] > 0.5 > 0.05 > with_spreads.max()
    with_spreads, without_spreads = (
        run_backtest(market, forecasts, "markowitz", cash=500, slippage_bps=bps).equity for bps in (None, 3)
    )
    assert without_spreads["equity"].iloc[-1] > 2 * with_spreads["equity"].iloc[-1]
    assert (with_spreads["traded"] / with_spreads["equity"]).sum() < (
        without_spreads["traded"] / without_spreads["equity"]
    ).sum() / 2


def test_illiquid_alpha_gives_no_trust():
    real, noise = make_random_market(10, 600, reversal=0.3), make_random_market(10, 600, seed=1)
    is_predictable = np.arange(10) < 5
    fields = ("open", "high", "low", "close", "raw_close")
    market = replace(
        real, **{name: np.where(is_predictable, getattr(real, name), getattr(noise, name)) for name in fields}
    )
    forecasts = build_forecasts(market, -0.3 * np.diff(np.log(market.close), axis=0, prepend=np.nan))
    markets = market, replace(market, volume=np.where(is_predictable, 10.0, market.volume))
    liquid_factor, illiquid_factor = (
        PointInTimeData.from_market(
            variant, forecasts, resolve_settings(variant, slippage_bps=3)
        ).shrinkage_factors[-1]
        for variant in markets
    )
    assert liquid_factor > 0.3 > 0.05 > illiquid_factor
