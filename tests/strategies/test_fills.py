"""Fills and costs, checked against closed-form values."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from strategies.resolve import build_trading_notes
from tests.markets import make_random_market, remove_bars
from tests.strategies.reference_ledger import compute_reference_volatility
from tests.strategies.scenarios import (
    FIRST_INDEX,
    ZERO_COSTS,
    build_forecasts,
    pivot_to_panel,
    replace_fields,
    resolve_settings,
    run_backtest,
    scale_prices,
)

MARKET = make_random_market(2, FIRST_INDEX + 30)
FILL_INDEX = FIRST_INDEX + 1
PREVIOUS_CLOSES = np.roll(MARKET.close, 1, axis=0)


def run_strategy(market, strategy, **options):
    return run_backtest(market, build_forecasts(market, np.zeros(market.close.shape)), strategy, **options)


def build_buy_and_hold(weights):
    return lambda now: (
        now.held if now.held.any() else {symbol: weights.get(symbol, 0) for symbol in now.symbols}
    )


def get_bar_indices(market, table):
    return market.dates.get_indexer(table["date"]).tolist()


BUY_FIRST_ASSET = build_buy_and_hold({"S00": 1})


def test_full_investment_fills_at_next_open_after_gap_up():
    open_ = MARKET.close[FIRST_INDEX, 0] * 1.05
    backtest = run_strategy(replace_fields(MARKET, FILL_INDEX, 0, open=open_), BUY_FIRST_ASSET)
    price = open_ * 1.0003
    shares = 100_000 / (price * 1.0002)
    assert get_bar_indices(MARKET, backtest.trades) == [FILL_INDEX]
    fill = backtest.trades.iloc[0]
    assert [fill.shares, fill.price, fill.commission] == pytest.approx(
        [shares, price, shares * price * 2e-4], 1e-9
    )
    balances = backtest.equity.iloc[1]
    assert [balances.equity, balances.traded] == pytest.approx(
        [shares * MARKET.close[FILL_INDEX, 0], shares * price], 1e-9
    )
    assert balances.costs == pytest.approx(100_000 - shares * open_, 1e-6)
    assert 0 <= balances.cash < 1e-6


def test_fully_invested_portfolio_reaches_targets_at_every_open():
    market = make_random_market(5, FIRST_INDEX + 100)
    backtest = run_strategy(market, "equal-weight", **ZERO_COSTS)
    values = (pivot_to_panel(backtest.trades, "shares", market).cumsum(axis=0) * market.open)[FILL_INDEX:]
    np.testing.assert_allclose(values / values.sum(axis=1, keepdims=True), 0.2, atol=2e-6)
    assert backtest.equity["cash"][1:].between(0, 0.2).all()
    assert backtest.weights["date"].iloc[-1] == market.dates[-1]


def test_fractional_position_closes_without_residual():
    market = scale_prices(MARKET, 10_000)
    backtest = run_strategy(
        market, lambda now: [0, 0] if now.date > market.dates[FIRST_INDEX + 5] else [0.3, 0.3]
    )
    assert 0 < backtest.trades["shares"].iloc[0] < 1
    assert backtest.equity["gross"].iloc[-1] == 0


def test_long_to_short_reversal_pays_one_fee():
    backtest = run_strategy(
        MARKET, lambda now: [-0.5 if now.held[0] > 0 else 0.5, 0], shorts=True, fee=7, **ZERO_COSTS
    )
    assert (backtest.trades["commission"] == 7).all()
    flows = -(backtest.trades["shares"] * backtest.trades["price"]).sum() - 7 * 29
    assert backtest.equity["cash"].iloc[-1] == pytest.approx(100_000 + flows)


def test_impact_follows_square_root_law_on_past_volume():
    market = replace_fields(
        replace(MARKET, volume=np.full(MARKET.close.shape, 5000.0)), FILL_INDEX, 0, volume=1e9
    )
    fill = run_strategy(
        market, build_buy_and_hold({"S00": 0.5}), impact=1, max_volume_share=0, **ZERO_COSTS
    ).trades.iloc[0]
    volatility = compute_reference_volatility(market.close[:FILL_INDEX, 0])
    share = 50_000 / (5000 * market.close[FIRST_INDEX, 0])
    assert fill.price == pytest.approx(market.open[FILL_INDEX, 0] * (1 + volatility * share**0.5))


def test_order_above_volume_cap_fills_over_several_bars():
    market = replace(MARKET, volume=np.full(MARKET.close.shape, 1000.0))
    backtest = run_strategy(
        market, build_buy_and_hold({"S00": 0.5}), max_volume_share=0.1, rebalance="monthly"
    )
    assert get_bar_indices(market, backtest.trades) == [
        FILL_INDEX,
        FILL_INDEX + 1,
    ]  # April's first close replaces the order
    assert backtest.trades["shares"].tolist() == [100, 100]
    assert backtest.events["kind"].tolist() == ["partial-fill"]


def test_all_cash_run_earns_risk_free_rate():
    backtest = run_strategy(replace(MARKET, risk_free=np.full(len(MARKET), 0.05)), lambda now: {})
    np.testing.assert_allclose(backtest.equity["equity"], 100_000 * 1.05 ** (np.arange(30) / 252))
    assert list(backtest.trades)[:5] == ["date", "symbol", "shares", "price", "commission"]
    assert backtest.trades.empty and backtest.weights.empty and backtest.events.empty
    assert len(backtest.decisions) == 30


@pytest.mark.parametrize("fee", [0, 3])
@pytest.mark.parametrize("seed", range(4))
def test_small_borrow_fees_are_funded_by_small_sales(seed, fee):
    market = make_random_market(2, FIRST_INDEX + 90, seed=seed)
    options = ZERO_COSTS | {"borrow_bps": 400, "fee": fee, "shorts": True, "max_gross": 3}
    backtest = run_strategy(market, build_buy_and_hold({"S00": -0.01, "S01": 1.01}), **options)
    sale_values = -(backtest.trades["shares"] * backtest.trades["price"])[2:]
    assert backtest.equity["cash"].min() >= 0
    # The reserve is 21 bars of about 0.16.
    assert len(sale_values) >= 3 and sale_values.between(2 + fee, 5 + fee).all()


def test_borrow_fees_are_charged_without_overdraft():
    market = make_random_market(2, FIRST_INDEX + 90)
    options = ZERO_COSTS | {"borrow_bps": 2520, "shorts": True, "max_gross": 3}
    backtest = run_strategy(market, build_buy_and_hold({"S00": -0.3, "S01": 1.3}), **options)
    short = -backtest.trades["shares"].iloc[0] * market.close[FILL_INDEX:-1, 0]
    np.testing.assert_allclose(backtest.equity["costs"][2:], short * 0.001)
    assert backtest.equity["cash"].min() >= 0


@pytest.mark.parametrize(
    ("move", "weight", "delay_bars"), [(1.05, 1, 2), (0.95, 1, 1), (0.95, -0.5, 2), (1.05, -0.5, 1)]
)
def test_locked_bar_blocks_only_adverse_side(move, weight, delay_bars):
    price = MARKET.close[FIRST_INDEX, 0] * move
    market = replace_fields(MARKET, FILL_INDEX, 0, open=price, high=price, low=price, close=price)
    backtest = run_strategy(market, build_buy_and_hold({"S00": weight}), shorts=True, rebalance="monthly")
    assert get_bar_indices(market, backtest.trades)[0] == FIRST_INDEX + delay_bars
    assert backtest.trades["price"].iloc[0] == pytest.approx(
        market.open[FIRST_INDEX + delay_bars, 0] * (1 + 3e-4 * np.sign(weight))
    )
    assert backtest.events["kind"].tolist() == ["blocked-fill"] * (delay_bars - 1)


def test_close_only_bars_are_not_locked():
    market = replace(MARKET, high=MARKET.close, low=MARKET.close, volume=np.zeros(MARKET.close.shape))
    backtest = run_strategy(market, "equal-weight")
    assert backtest.events.empty
    assert len(backtest.trades) == 2 * 29


@pytest.mark.parametrize("gap", [{"volume": 0}, {"open": np.nan, "close": np.nan}], ids=str)
def test_order_waits_through_suspension_and_fills_once(gap):
    market = replace_fields(MARKET, slice(FILL_INDEX, FILL_INDEX + 3), 0, **gap)
    backtest = run_strategy(market, build_buy_and_hold({"S00": 0.25}), rebalance="weekly", **ZERO_COSTS)
    assert get_bar_indices(market, backtest.trades) == [FILL_INDEX + 3]
    assert backtest.trades["shares"].iloc[0] == pytest.approx(25_000 / market.open[FILL_INDEX + 3, 0])
    assert backtest.equity["equity"].notna().all()


def test_late_listing_does_not_delay_others_or_trade_early():
    market = remove_bars(MARKET, (np.arange(len(MARKET)) < FIRST_INDEX + 10)[:, None] & [False, True])
    first_fills = run_strategy(market, "equal-weight").trades.drop_duplicates("symbol")
    assert get_bar_indices(market, first_fills) == [FILL_INDEX, FIRST_INDEX + 11]


@pytest.mark.parametrize(
    "opens",
    [PREVIOUS_CLOSES, 0.95 * PREVIOUS_CLOSES + 0.05 * MARKET.close, MARKET.close * np.nan],
    ids=["stale", "an index's", "missing"],
)
def test_invalid_opens_select_close_fills_with_note(opens):
    market = replace(MARKET, open=opens)
    assert run_strategy(market, BUY_FIRST_ASSET, **ZERO_COSTS).trades["price"].tolist() == [
        market.close[FILL_INDEX, 0]
    ]
    assert "next close" in build_trading_notes(resolve_settings(market))[0]
    assert not build_trading_notes(resolve_settings(MARKET))


def test_first_stale_open_switches_to_close_fills():
    market = replace_fields(
        MARKET, slice(FIRST_INDEX + 10, None), slice(None), open=PREVIOUS_CLOSES[FIRST_INDEX + 10 :]
    )
    prices = pivot_to_panel(run_strategy(market, "equal-weight", **ZERO_COSTS).trades, "price", market)
    np.testing.assert_array_equal(
        prices[FILL_INDEX : FIRST_INDEX + 10], market.open[FILL_INDEX : FIRST_INDEX + 10]
    )
    later = prices[FIRST_INDEX + 10 :] > 0
    assert later[0].all()
    np.testing.assert_array_equal(prices[FIRST_INDEX + 10 :][later], market.close[FIRST_INDEX + 10 :][later])


def test_close_fill_of_one_asset_does_not_affect_open_fills():
    market = replace_fields(MARKET, slice(1, None), 1, open=MARKET.close[:-1, 1])
    backtest = run_strategy(market, "equal-weight", **ZERO_COSTS)
    assert backtest.trades["price"][:2].tolist() == [market.open[FILL_INDEX, 0], market.close[FILL_INDEX, 1]]
    assert backtest.events[["symbol", "kind"]].to_numpy().tolist() == [["S01", "close-fill"]]
    bar_index = FILL_INDEX + 1
    other = run_strategy(
        replace_fields(market, bar_index, 1, close=market.close[bar_index, 1] / 2),
        "equal-weight",
        **ZERO_COSTS,
    )
    expected, actual = (
        result.trades[result.trades["price"] == market.open[bar_index, 0]] for result in (backtest, other)
    )
    assert len(expected) == 1
    assert expected["shares"].tolist() == actual["shares"].tolist()


def test_universe_exit_liquidates_at_next_open():
    market = replace_fields(MARKET, slice(FIRST_INDEX + 10, None), 0, member=False)
    backtest = run_strategy(market, "equal-weight", rebalance="monthly", **ZERO_COSTS)
    sale = backtest.trades[backtest.trades["date"] == market.dates[FIRST_INDEX + 11]]
    assert sale[["symbol", "price"]].to_numpy().tolist() == [["S00", market.open[FIRST_INDEX + 11, 0]]]
    assert pivot_to_panel(backtest.trades, "shares", market)[: FIRST_INDEX + 12, 0].sum() == pytest.approx(0)
    assert backtest.events["kind"].tolist() == ["left-universe"]


def test_delisted_position_is_written_off_after_write_off_bars():
    market = remove_bars(MARKET, (np.arange(len(MARKET)) >= FIRST_INDEX + 10)[:, None] & [True, False])
    backtest = run_strategy(market, BUY_FIRST_ASSET, write_off_bars=5, write_off_recovery=0.25)
    assert get_bar_indices(market, backtest.trades) == [FILL_INDEX, FIRST_INDEX + 14]
    assert get_bar_indices(market, backtest.events.query("kind == 'write-off'")) == [FIRST_INDEX + 14]
    equity = backtest.equity["equity"]
    assert equity[9] == equity[13] == pytest.approx(4 * equity[14])


def test_ruin_stops_trading():
    market = scale_prices(MARKET, np.where(np.arange(len(MARKET)) >= FIRST_INDEX + 10, 5.0, 1.0)[:, None])
    backtest = run_strategy(market, lambda now: [-1, 0], shorts=True)
    assert get_bar_indices(market, backtest.events.query("kind == 'ruin'")) == [FIRST_INDEX + 10]
    assert (backtest.equity["equity"][:10] > 0).all() and (backtest.equity["equity"][10:] == 0).all()
    assert max(get_bar_indices(market, backtest.trades)) <= FIRST_INDEX + 10


def test_intraday_bars_each_have_fills():
    market = replace(MARKET, dates=pd.date_range("2024-01-02 09:15", periods=len(MARKET), freq="min"))
    backtest = run_strategy(market, "equal-weight")
    assert get_bar_indices(market, backtest.trades.drop_duplicates("date")) == list(
        range(FILL_INDEX, len(market))
    )
