"""Spread estimates, against the spreads planted in random walks."""

from dataclasses import replace

import numpy as np
import pytest

from datafeeds.trading.conditions import TradingConditions
from datafeeds.trading.liquidity import Liquidity
from datafeeds.trading.spreads import estimate_spreads
from morrow.settings import SimulationSettings
from morrow.simulated_market import simulate_market
from strategies.point_in_time.costs import CostModel
from tests.markets import make_random_market, remove_bars
from tests.strategies.scenarios import add_spread, replace_fields, resolve_settings

START_INDEX = 600
MID_MARKET = make_random_market(20, 900)
PRICE_FIELDS = ("open", "high", "low", "close", "raw_close")


def estimate_test_spreads(market, kind="point_in_time"):
    return getattr(estimate_spreads(Liquidity(TradingConditions(market, "open")), START_INDEX), kind)[
        START_INDEX:
    ]


def build_bounce_market(spread, side_correlation=0.7, mid=MID_MARKET):
    """Return `mid` with a spread, where each open tends to be on the side of the previous close."""
    rng, market = np.random.default_rng(3), add_spread(mid, spread)
    previous_side = np.roll(market.close / mid.close, 1, axis=0)
    is_same_side = rng.random(mid.close.shape) < side_correlation
    return replace(market, open=np.where(is_same_side, mid.open * previous_side, market.open))


def remove_all_but_closes(market):
    return replace(market, **dict.fromkeys(("open", "high", "low", "volume"), market.close * np.nan))


def map_prices(market, transform):
    return replace(market, **{name: transform(getattr(market, name)) for name in PRICE_FIELDS})


@pytest.mark.parametrize("side_correlation", [0, 0.7, 1])
@pytest.mark.parametrize("spread", [0.008, 0.012, 0.1])
def test_planted_spread_is_recovered_in_liquid_stocks(spread, side_correlation):
    market = build_bounce_market(spread, side_correlation)
    charged, largest = estimate_test_spreads(market), estimate_test_spreads(market, "maximum")
    assert charged.mean() == pytest.approx(spread, rel=0.15)
    assert (largest >= charged).all()
    assert spread < largest.mean() < 1.3 * spread


def test_charged_spread_has_no_cliff():
    spreads = np.arange(0.003, 0.006, 0.00005)
    charged = np.array([estimate_test_spreads(build_bounce_market(spread)).mean() for spread in spreads])
    assert charged[0] < 1e-4 and charged[-1] > 0.005
    assert np.abs(np.diff(charged)).max() < 0.0004


def test_hindsight_finds_spread_too_small_to_charge():
    market = build_bounce_market(0.004, mid=make_random_market(60, 2000))
    settings = resolve_settings(market, slippage_bps=1)
    costs = CostModel.from_market(market, settings, START_INDEX)
    assert not costs.half_spreads.any()
    assert costs.max_half_spreads[START_INDEX:].mean() == pytest.approx(0.002, rel=0.3)


def test_closes_alone_show_which_stocks_have_spread():
    has_spread = np.arange(20) >= 16
    estimated = estimate_test_spreads(remove_all_but_closes(add_spread(MID_MARKET, 0.1 * has_spread)))
    np.testing.assert_allclose(estimated[:, has_spread].mean(axis=0), 0.1, rtol=0.2)
    assert estimated[:, ~has_spread].mean() < 1e-4


def test_thin_stocks_show_spread_that_highs_and_lows_miss():
    market = build_bounce_market(0.012, side_correlation=1)
    high, low = np.maximum(market.open, market.close), np.minimum(market.open, market.close)
    market = replace(market, high=high, low=low, volume=np.full(high.shape, 5000.0))
    assert estimate_test_spreads(market).mean() == pytest.approx(0.012, rel=0.2)


def test_currency_does_not_change_spreads():
    market = map_prices(build_bounce_market(0.005), lambda prices: (prices / 10).round(2))
    market = replace(market, volume=market.volume / 100)
    converted = map_prices(market, lambda prices: 150 * prices)
    np.testing.assert_allclose(estimate_test_spreads(converted), estimate_test_spreads(market), rtol=1e-8)


def test_tick_size_is_floor():
    market = map_prices(MID_MARKET, lambda prices: (10 * prices / prices[START_INDEX]).round(2))
    ratios = estimate_test_spreads(market) / (0.01 / market.close[START_INDEX:])
    assert np.isclose(ratios, 1).mean() > 0.95


@pytest.mark.parametrize("signal", ["none", "linear", "volume"])
def test_real_signals_are_not_taken_for_spreads(signal):
    table = simulate_market(SimulationSettings(signal=signal, stocks=20, days=900))
    panels = {name: table[name.removeprefix("raw_").title()].unstack().to_numpy() for name in PRICE_FIELDS}
    market = replace(MID_MARKET, **panels)
    for variant in (market, remove_all_but_closes(market)):
        assert estimate_test_spreads(variant, "maximum").mean() < 1e-4


def test_momentum_in_bars_without_range_is_not_taken_for_spread():
    market = make_random_market(20, 900, reversal=-0.2)
    market = replace(remove_all_but_closes(market), high=market.close, low=market.close)
    assert estimate_test_spreads(market, "maximum").mean() < 1e-4


def test_bad_tick_is_not_taken_for_spread():
    price = 2 * MID_MARKET.close[700, 0]
    assert not estimate_test_spreads(replace_fields(MID_MARKET, 700, 0, close=price, high=price)).any()


def test_later_bars_listings_and_members_do_not_change_rounding():
    market, is_later = build_bounce_market(0.006), np.zeros(MID_MARKET.close.shape, bool)
    is_later[:751, 3] = True
    member = ~is_later
    member[:751, 7] = False
    market = replace(remove_bars(market, is_later), member=member)
    asset_indices = [index for index in range(20) if index not in (3, 7)]
    history = market.truncate_at(750).select_symbols(tuple(market.symbols[index] for index in asset_indices))
    expected = estimate_test_spreads(history)
    assert expected.any()
    np.testing.assert_array_equal(estimate_test_spreads(market)[: len(expected), asset_indices], expected)
