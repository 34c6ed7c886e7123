"""Lots, taxes, fees, suspensions and mixed calendars, and the baselines under them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.markets import make_random_market, remove_bars
from tests.strategies.reference_ledger import replay_ledger
from tests.strategies.scenarios import (
    FIRST_INDEX,
    ZERO_COSTS,
    add_spread,
    build_forecasts,
    build_predictive_forecasts,
    load_builtin_strategy,
    pivot_to_panel,
    plan_test_orders,
    replace_fields,
    resolve_settings,
    run_backtest,
    scale_prices,
    truncate_inputs,
)

MARKET = make_random_market(4, FIRST_INDEX + 40)
BAR_INDICES = np.arange(len(MARKET))[:, None]
IS_FIRST_ASSET = np.arange(4) == 0
SUSPENSION_INDEX = FIRST_INDEX + 10


def build_naive_forecasts(market):
    return build_forecasts(market, np.zeros(market.close.shape), predictor="naive")


def scale_first_asset(market, bar_index, factor):
    """The first stock's prices are multiplied from that row on."""
    return scale_prices(market, np.where((bar_index <= BAR_INDICES) & IS_FIRST_ASSET, factor, 1.0))


@pytest.mark.parametrize(("last_move", "recovery"), [(0.4, 0.3), (1.3, 1.0), (0.9, 1.0)])
@pytest.mark.parametrize("flat_bars", [False, True])
def test_write_off_recovery_distinguishes_collapse_from_takeover(last_move, recovery, flat_bars):
    market = scale_first_asset(MARKET, SUSPENSION_INDEX - 1, last_move)
    last_close = market.close[SUSPENSION_INDEX - 1, 0]
    flat = replace_fields(
        market,
        slice(SUSPENSION_INDEX, None),
        0,
        volume=0,
        **dict.fromkeys(("open", "high", "low", "close"), last_close),
    )
    market = flat if flat_bars else remove_bars(market, (BAR_INDICES >= SUSPENSION_INDEX) & IS_FIRST_ASSET)
    trades = run_backtest(market, build_naive_forecasts(market), "long-flat", write_off_bars=25).trades
    assert trades.query("kind == 'write-off'")["price"].tolist() == pytest.approx([recovery * last_close])


@pytest.mark.parametrize("fill", ["open", "close"])
@pytest.mark.parametrize("factor", [0.5, 1.5])
def test_resumed_asset_settles_price_difference(factor, fill):
    resume_index = SUSPENSION_INDEX + 15
    market = remove_bars(
        scale_first_asset(MARKET, resume_index, factor),
        (BAR_INDICES >= SUSPENSION_INDEX) & (resume_index > BAR_INDICES) & IS_FIRST_ASSET,
    )
    backtest = run_backtest(
        market, build_naive_forecasts(market), "equal-weight", write_off_bars=5, fill=fill, **ZERO_COSTS
    )
    write_off, reversal, sale = backtest.trades.query("kind != 'fill'").itertuples()
    assert (write_off.shares, write_off.price) == (-reversal.shares, reversal.price)
    assert (sale.shares, sale.price) == (write_off.shares, getattr(market, fill)[resume_index, 0])
    equity = backtest.equity.set_index("date")
    change = equity["equity"].diff()[market.dates[resume_index]]
    assert change == pytest.approx(sale.shares * (write_off.price - sale.price), rel=0.2)
    assert equity["cash"][market.dates[resume_index + 1] :].min() >= 0


def test_settlement_waits_while_limit_down():
    resume_index = SUSPENSION_INDEX + 15
    market = remove_bars(
        scale_first_asset(MARKET, resume_index, 0.5),
        (BAR_INDICES >= SUSPENSION_INDEX) & (resume_index > BAR_INDICES) & IS_FIRST_ASSET,
    )
    locked = dict.fromkeys(("open", "high", "low", "close"), 0.7 * MARKET.close[SUSPENSION_INDEX - 1, 0])
    market = replace_fields(market, resume_index, 0, **locked)
    trades = run_backtest(market, build_naive_forecasts(market), "long-flat", write_off_bars=5).trades
    assert trades.query("kind == 'settlement'")["date"].tolist() == [market.dates[resume_index + 1]]


@pytest.mark.parametrize("name", ["top-k", "markowitz-msoa", "equal-weight"])
def test_lots_taxes_spreads_and_suspension_match_reference_ledger(name):
    market = add_spread(scale_first_asset(MARKET, SUSPENSION_INDEX + 15, 0.7), 0.05 * (np.arange(4) == 1))
    market = remove_bars(
        market, (BAR_INDICES >= SUSPENSION_INDEX) & (BAR_INDICES < SUSPENSION_INDEX + 15) & IS_FIRST_ASSET
    )
    market = replace(market, raw_close=market.close * np.where(BAR_INDICES < SUSPENSION_INDEX + 20, 1.03, 1))
    options = {"lot": 10, "sell_tax_bps": 10, "write_off_bars": 5, "cash": 1e6}
    backtest = run_backtest(market, build_forecasts(market, np.array([0.02, 0.06, 0, 0])), name, **options)
    expected = replay_ledger(market, backtest, resolve_settings(market, **options))
    np.testing.assert_allclose(backtest.equity["equity"], expected["equity"], rtol=1e-9)
    assert "settlement" in set(backtest.trades["kind"])
    assert backtest.trades.query("symbol == 'S01'")["price"].iloc[0] > 1.015 * market.open[FIRST_INDEX + 1, 1]


@pytest.mark.parametrize("name", ["top-k", "markowitz-msoa", "long-short"])
def test_lot_fills_match_planned_orders(name):
    market = make_random_market(6, FIRST_INDEX + 30)
    dividend_factors = 0.99 ** (np.arange(len(market))[:, None] // 7)
    market, forecasts = (
        replace(market, raw_close=market.close * 0.2 * dividend_factors),
        build_predictive_forecasts(market),
    )
    options = {"lot": 100, "sell_tax_bps": 10, "fee": 5, "cash": 300_000}
    options |= {"swap": 1} if name == "top-k" else {}
    backtest, settings = run_backtest(market, forecasts, name, **options), resolve_settings(market, **options)
    held_shares = (
        pivot_to_panel(backtest.trades, "shares", market).cumsum(axis=0).round(9)
        * market.close
        / market.raw_close
    )
    filled, compared_count = pivot_to_panel(backtest.trades, "quoted_shares", market), 0
    for bar_index, cash in enumerate(backtest.equity["cash"][:-1], FIRST_INDEX):
        if market.dates[bar_index + 1] in set(backtest.events["date"]):
            continue
        shares = dict(zip(market.symbols, held_shares[bar_index], strict=True))
        sheet = plan_test_orders(
            *truncate_inputs(market, forecasts, bar_index),
            name,
            load_builtin_strategy(name),
            settings,
            0,
            shares,
            cash,
        )
        orders = sheet.table["order_shares"].to_numpy()
        closing = orders == -held_shares[bar_index]
        dividend = (
            dividend_factors[bar_index, 0] / dividend_factors[bar_index + 1, 0]
        )  # reinvested, so there are more shares to close
        np.testing.assert_allclose(
            filled[bar_index + 1], np.where(closing, orders * dividend, orders), atol=1e-6
        )
        assert not (orders[~closing] % 100).any()
        compared_count += orders.any()
    assert compared_count > 24


def test_small_equal_weight_account_limits_fees():
    market = make_random_market(60, FIRST_INDEX + 500)
    free, paying = (
        run_backtest(market, build_naive_forecasts(market), "equal-weight", cash=10_000, fee=fee)
        for fee in (0, 2)
    )
    assert paying.equity["equity"].iloc[-1] == pytest.approx(free.equity["equity"].iloc[-1], rel=0.04)
    assert (paying.trades["shares"] * paying.trades["price"]).abs().min() > 39


@pytest.mark.parametrize("options", [{"fee": 10}, {"lot": 5}], ids=str)
def test_small_account_holds_sample_of_assets(options):
    market = make_random_market(60, FIRST_INDEX + 10)
    backtest = run_backtest(market, build_naive_forecasts(market), "equal-weight", cash=10_000, **options)
    assert 5 < backtest.trades["symbol"].nunique() <= 25
    assert backtest.equity["gross"].iloc[-1] > 7000


@pytest.mark.parametrize("asset_count", [1, 9])
def test_buy_and_hold_trades_once(asset_count):
    market = make_random_market(asset_count, FIRST_INDEX + 200)
    trades = run_backtest(market, build_naive_forecasts(market), "long-flat", fee=1, cash_rate=0.05).trades
    assert len(trades) == asset_count and trades["date"].nunique() == 1


def test_naive_top_k_equals_equal_weight():
    actual, equal = (
        run_backtest(MARKET, build_naive_forecasts(MARKET), name).weights
        for name in ("top-k", "equal-weight")
    )
    pd.testing.assert_frame_equal(actual, equal)


@pytest.mark.parametrize("name", ["long-flat", "top-k"])
@pytest.mark.parametrize("lot", [None, 1])
def test_friday_order_fills_on_monday_in_mixed_calendar(name, lot):
    market = replace(MARKET, dates=pd.date_range("2023-01-05", periods=len(MARKET)))
    weekday = market.dates.day_of_week.to_numpy()[:, None]
    market = remove_bars(market, (weekday >= 5) & (np.arange(4) < 3))
    returns = np.where(IS_FIRST_ASSET & (weekday == 4), 0.02, [-0.02, 0.01, 0.01, -0.01])
    backtest = run_backtest(market, build_forecasts(market, returns), name, max_holdings=3, lot=lot, swap=1)
    actual = backtest.trades.query("symbol == 'S00'")
    assert actual["date"].dt.day_name().tolist() == ["Monday", "Tuesday"] * 5
    assert (actual["shares"] * actual["price"]).abs().min() > 20_000
