"""Next-bar orders for a live account."""

from dataclasses import replace

import numpy as np
import pytest

from datafeeds.common.errors import UnsafeOrderError
from tests.markets import make_random_market
from tests.strategies.scenarios import (
    FIRST_INDEX,
    build_forecasts,
    build_predictive_forecasts,
    load_builtin_strategy,
    plan_test_orders,
    resolve_settings,
)

QUOTES = np.array([50.0, 20.0, 300.0])
MARKET = replace(make_random_market(3, FIRST_INDEX + 9), raw_close=np.tile(QUOTES, (FIRST_INDEX + 9, 1)))
RANKED_FORECASTS = build_forecasts(MARKET, np.array([-0.01, 0.02, 0.01]))


def build_order_sheet(shares, cash, name="top-k", forecasts=RANKED_FORECASTS, **options):
    return plan_test_orders(
        MARKET,
        forecasts,
        name,
        load_builtin_strategy(name),
        resolve_settings(MARKET, **options),
        0,
        shares,
        cash,
    )


def test_orders_use_whole_quoted_shares_and_skip_unknown_holdings():
    sheet = build_order_sheet({"s00": 100.5, "GLD": 7}, 4975, swap=1)
    assert sheet.equity == 10_000
    assert sheet.table["target_weight"].tolist() == [0, 0.5, 0.5]
    assert sheet.table["order_shares"].tolist() == [-100.5, 250, 16]
    assert sheet.table["order_value"].tolist() == [-5025, 5000, 4800]
    assert sheet.costs == pytest.approx(5e-4 * 14_825, rel=1e-3)
    assert sheet.cash_after == pytest.approx(200 - sheet.costs)
    assert sheet.unknown_holdings == {"GLD": 7}
    assert sheet.is_rebalancing


@pytest.mark.parametrize("seed", range(20))
def test_orders_are_affordable_after_costs(seed):
    rng = np.random.default_rng(seed)
    shares, cash = (
        dict(zip(MARKET.symbols, rng.integers(0, 30, 3).tolist(), strict=True)),
        rng.uniform(1, 900),
    )
    sheet = build_order_sheet(
        shares, cash, "markowitz-msoa", build_predictive_forecasts(MARKET, seed), fee=1, slippage_bps=5
    )
    orders = sheet.table["order_shares"].to_numpy()
    values = np.abs(orders) * QUOTES * (1 + 5e-4 * np.sign(orders))
    remaining_cash = cash - (np.sign(orders) * values + 2e-4 * values + (orders != 0)).sum()
    assert (orders == orders.round()).all()
    assert (orders + sheet.table["held_shares"] >= 0).all()
    assert sheet.cash_after == pytest.approx(remaining_cash)
    assert remaining_cash >= 0


def test_no_orders_between_rebalancings():
    sheet = build_order_sheet({"S00": 10}, 500, rebalance="monthly")
    assert not sheet.is_rebalancing
    assert not sheet.table["order_shares"].any()
    assert "monthly" in sheet.notes[0]


def test_holding_without_forecast_is_unchanged():
    sheet = build_order_sheet(
        {"S00": 10}, 500, forecasts=build_forecasts(MARKET, np.array([np.nan, 0.02, 0.01])), write_off_bars=2
    )
    assert sheet.table["order_shares"].tolist() == [0, 24, 0]
    assert "S00" in sheet.notes[0]


def test_target_below_one_share_adds_note():
    sheet = build_order_sheet({}, 500)
    assert sheet.table["target_weight"][2] > 0 == sheet.table["order_shares"][2]
    assert "S02" in sheet.notes[0]


def test_zero_equity_is_rejected():
    with pytest.raises(UnsafeOrderError, match="CASH"):
        build_order_sheet({"GLD": 7}, 0)
