"""The exchange's rules, and their use by both weight strategies and Backtrader strategies."""

import ast
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from strategies.backtrader_adapter import private_api
from strategies.backtrader_adapter.library import bt
from strategies.backtrader_adapter.runner import run_in_backtrader
from strategies.point_in_time.data import PointInTimeData
from strategies.simulation.exchange import (
    BELOW_ONE_LOT,
    PRICE_LOCKED,
    SHORT_SALE_DISABLED,
    SUSPENDED,
    VOLUME_CAPPED,
    Exchange,
    FillResult,
)
from strategies.simulation.simulator import simulate_strategy
from strategies.simulation.sizing import price_fills
from tests.markets import make_random_market
from tests.strategies.scenarios import FIRST_INDEX, build_forecasts, replace_fields, resolve_settings

FILL_INDEX = FIRST_INDEX + 1
BASE_MARKET = make_random_market(2, FILL_INDEX + 1)
MARKET = replace(BASE_MARKET, volume=np.full(BASE_MARKET.close.shape, 1000.0), raw_close=BASE_MARKET.close)
LIMIT_UP = dict.fromkeys(("open", "high", "low", "close"), 1.05 * MARKET.close[FIRST_INDEX, 0])


def build_pit_data(market=MARKET, **options):
    forecasts = build_forecasts(market, np.zeros(market.close.shape))
    return PointInTimeData.from_market(market, forecasts, resolve_settings(market, **options))


@pytest.mark.parametrize(
    ("quantity", "held_shares", "expected"),
    [
        (25, 0, FillResult(20)),
        (5, 0, FillResult(0, False, BELOW_ONE_LOT)),
        (-13, 13, FillResult(-13)),
        (-40, 13, FillResult(-13, False, SHORT_SALE_DISABLED)),
        (90, 0, FillResult(50, True, VOLUME_CAPPED)),
    ],
)
def test_match_order_applies_lots_short_sale_rule_and_volume_cap(quantity, held_shares, expected):
    exchange = Exchange(build_pit_data(lot=10))
    exchange.open_bar(FILL_INDEX)
    assert exchange.match_order(0, quantity, held_shares) == expected


def test_fills_on_one_bar_share_the_volume_cap():
    pit_data = build_pit_data()
    exchange = Exchange(pit_data)
    exchange.open_bar(FILL_INDEX)
    quotes = MARKET.open[FILL_INDEX]
    exchange.record_fills(price_fills(pit_data.costs, FIRST_INDEX, np.array([0]), np.array([-30.0]), quotes))
    assert exchange.cap_to_volume(np.array([99.0, -99.0])) == pytest.approx([20, -50])


class BuyHalf(bt.Strategy):
    def nextstart(self):
        self.order_target_percent(target=0.5)


@pytest.mark.parametrize(
    ("fields", "expected"), [({"volume": 0}, SUSPENDED), (LIMIT_UP, PRICE_LOCKED), ({}, VOLUME_CAPPED)]
)
def test_weight_and_backtrader_strategies_get_same_fill_and_notice(fields, expected):
    pit_data = build_pit_data(replace_fields(MARKET, FILL_INDEX, 0, **fields))
    backtests = [
        simulate_strategy(pit_data, "plugin", lambda now: [0.5, 0][-len(now.symbols) :], 0),
        run_in_backtrader(pit_data, "plugin", BuyHalf, 0).backtest,
    ]
    for backtest in backtests:
        assert backtest.events[["kind", "detail"]].to_numpy().tolist() == [list(expected)]
        assert backtest.trades["shares"].tolist() == pytest.approx([50] if expected == VOLUME_CAPPED else [])


def find_private_names(path):
    nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    names = {getattr(node, field, None) or "" for node in nodes for field in ("attr", "name", "arg")}
    return {name for name in names if isinstance(name, str) and name[:1] == "_" and name[1:2].isalpha()}


def test_private_backtrader_names_appear_only_in_private_api():
    library_files = [Path(module.__file__) for module in (bt.strategy, bt.feed, bt.brokers.bbroker)]
    library_names = set().union(*map(find_private_names, library_files))
    adapter_files = Path(private_api.__file__).parent.glob("*.py")
    offenders = {path.name for path in adapter_files if find_private_names(path) & library_names}
    assert offenders == {"private_api.py"}
