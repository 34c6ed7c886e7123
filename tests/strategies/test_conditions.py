"""Inference of daily price limits and stale opens, on synthetic markets."""

from dataclasses import replace

import numpy as np
import pytest

from datafeeds.trading.conditions import TradingConditions
from datafeeds.trading.rolling import accumulate_rows
from tests.markets import make_random_market
from tests.strategies.scenarios import replace_fields, scale_prices

PRICE_FIELDS = ("open", "high", "low", "close")


def build_price_limited_market(limits, bar_count=600, asset_count=6):
    """Wild moves that the exchange clips at each day's limit, in cents. Also gives the limit prices."""
    rng, limits = np.random.default_rng(0), np.broadcast_to(limits, bar_count)
    bars, bounds, last_closes = (
        np.empty((4, bar_count, asset_count)),
        np.empty((2, bar_count, asset_count)),
        np.full(asset_count, 30.0),
    )
    for bar_index, limit in enumerate(limits):
        bounds[:, bar_index] = np.round(np.outer([1 - limit, 1 + limit], last_closes), 2)
        moves = rng.normal(0, 0.55 * limit, (4, asset_count)) + 0.03 * np.log(30 / last_closes)
        path = np.clip(np.round(last_closes * (1 + moves), 2), *bounds[:, bar_index])
        bars[:, bar_index], last_closes = (path[0], path.max(axis=0), path.min(axis=0), path[-1]), path[-1]
    return replace(
        make_random_market(asset_count, bar_count), **dict(zip(PRICE_FIELDS, bars, strict=True))
    ), bounds


@pytest.mark.parametrize("limit", [0.05, 0.07, 0.1, 0.2])
@pytest.mark.parametrize("fill", ["open", "close"])
def test_price_limits_block_buys_at_upper_and_sales_at_lower(limit, fill):
    market, (lower, upper) = build_price_limited_market(limit)
    conditions, price = TradingConditions(market, fill), getattr(market, fill)
    later = np.arange(len(market))[:, None] > 60
    up, down = (price == upper) & later, (price == lower) & later
    assert (up & (market.low < upper)).sum() > 50
    assert not conditions.can_buy[up].any() and conditions.can_sell[up].all()
    assert not conditions.can_sell[down].any() and conditions.can_buy[down].all()
    inside = np.abs(price / conditions.previous_close - 1) < 0.93 * limit
    assert (conditions.can_buy & conditions.can_sell)[inside].mean() > 0.995


def test_widened_price_limit_replaces_old_limit():
    market, _ = build_price_limited_market(np.repeat([0.1, 0.2], 300))
    conditions = TradingConditions(market, "open")
    at_old_limit = np.abs(market.open / conditions.previous_close - 1.1)[320:] < 0.004
    assert at_old_limit.sum() > 10
    assert conditions.can_buy[320:][at_old_limit].all()


def test_price_limits_are_causal_and_scale_invariant():
    market, _ = build_price_limited_market(0.1)
    expected = TradingConditions(market, "open").can_buy
    np.testing.assert_array_equal(TradingConditions(scale_prices(market, 0.37), "open").can_buy, expected)
    for bar_index in (3, 10, 200):
        np.testing.assert_array_equal(
            TradingConditions(market.truncate_at(bar_index), "open").can_buy, expected[: bar_index + 1]
        )


@pytest.mark.parametrize("fill", ["open", "close"])
def test_market_without_price_limits_is_rarely_blocked(fill):
    assert TradingConditions(make_random_market(20, 1000), fill).can_buy.mean() > 0.9995


def test_close_at_limit_is_reported_when_orders_fill_at_open():
    market, (lower, upper) = build_price_limited_market(0.1)
    conditions = TradingConditions(market, "open")
    np.testing.assert_array_equal(conditions.can_buy_at_close[60:][market.close[60:] == upper[60:]], False)
    np.testing.assert_array_equal(conditions.can_sell_at_close[60:][market.close[60:] == lower[60:]], False)
    is_inside = np.abs(conditions.returns) < 0.09
    assert (conditions.can_buy_at_close & conditions.can_sell_at_close)[is_inside].all()


def test_coincidental_round_moves_do_not_establish_limit():
    market = make_random_market(5, 300)
    for bar_index, move in [(100, 1.097), (150, 1.103), (200, 1.099), (250, 1.1)]:
        price = market.close[bar_index - 1, 0] * move
        market = replace_fields(market, bar_index, 0, open=price, high=price)
    assert TradingConditions(market, "open").can_buy.all()


def build_penny_market():
    market = make_random_market(4, 300)
    market = scale_prices(market, 0.45 / market.close.mean(axis=0))
    return replace(market, **{name: getattr(market, name).round(2) for name in PRICE_FIELDS})


def test_opens_repeated_by_coarse_tick_are_valid():
    conditions = TradingConditions(build_penny_market(), "open")
    assert conditions.lacks_open.mean() > 0.6
    assert conditions.fills_at_open.mean() > 0.9


def test_always_repeated_penny_opens_are_stale():
    market = build_penny_market()
    stale = replace(market, open=np.roll(market.close, 1, axis=0))
    assert not TradingConditions(stale, "open").fills_at_open[13:].any()


def test_suspension_bars_do_not_mark_later_opens_stale():
    market = make_random_market(1, 200)
    flat = dict.fromkeys(PRICE_FIELDS, market.close[99, 0])
    suspended = replace_fields(market, slice(100, 170), 0, volume=0, **flat)
    assert TradingConditions(suspended, "open").fills_at_open[170:].all()


@pytest.mark.parametrize("copied_fraction", [0.05, 0.35, 0.6])
def test_copied_opens_give_no_fill_and_no_label(copied_fraction):
    market = make_random_market(6, 600)
    is_copied = np.random.default_rng(1).random(market.close.shape) < copied_fraction
    is_copied[0] = False
    stale = replace(market, open=np.where(is_copied, np.roll(market.close, 1, axis=0), market.open))
    conditions = TradingConditions(stale, "open")
    np.testing.assert_array_equal(conditions.fill_price[is_copied], market.close[is_copied])
    if copied_fraction < 0.1:
        assert conditions.fills_at_open[~is_copied].mean() > 0.99
    labels = conditions.compute_tradable_returns(1)[:-2]
    is_single_copy = (is_copied & conditions.has_reliable_open)[1:-1]
    assert is_single_copy.any()
    assert np.isnan(labels[is_single_copy]).all()
    assert np.isfinite(labels[~is_single_copy]).mean() > 0.99


def test_opens_that_start_to_be_copied_are_detected_within_weeks():
    market = scale_prices(make_random_market(4, 1000), 0.1)
    open_, close = market.open.round(2), market.close.round(2)
    is_copied = (np.arange(1000) >= 900) & (np.arange(1000) % 3 == 0)
    open_[is_copied] = np.roll(close, 1, axis=0)[is_copied]
    conditions = TradingConditions(replace(market, open=open_, close=close, raw_close=close), "open")
    assert conditions.fills_at_open[:900].mean() > 0.98
    assert conditions.fills_at_open[960:][is_copied[960:]].mean() < 0.3


def test_opens_close_to_previous_close_by_chance_are_valid():
    conditions = TradingConditions(make_random_market(20, 1000), "open")
    assert conditions.lacks_open.any()
    assert conditions.fills_at_open.all()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("asset_count", [3, 300])
def test_accumulate_rows_equals_numpy_bit_for_bit(order, asset_count):
    values = np.asarray(np.random.default_rng(0).normal(size=(50, asset_count)), order=order)
    np.testing.assert_array_equal(accumulate_rows(np.add, values), values.cumsum(axis=0))
    np.testing.assert_array_equal(accumulate_rows(np.add, values > 0), (values > 0).cumsum(axis=0))
    np.testing.assert_array_equal(accumulate_rows(np.maximum, values), np.maximum.accumulate(values))
