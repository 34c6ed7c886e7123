"""The purchase tax, the settlement rule and the turnover of fills."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from strategies.backtrader_adapter.library import bt
from strategies.simulation.exchange import UNSETTLED
from strategies.simulation.settlement import infer_settlement_days
from tests.markets import make_random_market
from tests.strategies.scenarios import (
    FIRST_INDEX,
    ZERO_COSTS,
    build_forecasts,
    build_predictive_forecasts,
    load_builtin_strategy,
    plan_test_orders,
    replace_fields,
    resolve_settings,
    run_backtest,
)
from tests.strategies.test_backtrader import build_daily_strategy, build_one_shot_strategy, run_strategy

MARKET = make_random_market(3, FIRST_INDEX + 12)
HOURS = pd.to_timedelta([10, 11, 14, 15], "h")


def build_hourly_market(symbols, day_count=24):
    dates = pd.DatetimeIndex(
        [day + hour for day in pd.bdate_range("2023-03-01", periods=day_count) for hour in HOURS]
    )
    market = make_random_market(len(symbols), len(dates))
    return replace(market, dates=dates, symbols=symbols, periods_per_year=252.0 * len(HOURS))


def find_same_day_sellers(trades):
    """Return the symbols of which one day's sales exceed the position at that day's start."""
    groups = [trades["symbol"], trades["date"].dt.normalize()]
    net_shares, sold_shares = (
        shares.groupby(groups).sum() for shares in (trades["shares"], -trades["shares"].clip(upper=0))
    )
    opening_shares = net_shares.groupby("symbol").cumsum() - net_shares
    return set(sold_shares[sold_shares > opening_shares + 1e-6].index.get_level_values("symbol"))


def test_buy_tax_is_charged_on_purchases_alone():
    sale_date = MARKET.dates[FIRST_INDEX + 3]

    def trade_round_trip(self):
        self.order_target_percent(target=float(self.datetime.datetime() < sale_date))

    options = {**ZERO_COSTS, "buy_tax_bps": 50, "max_volume_share": 0}
    weight_backtest = run_backtest(
        MARKET, build_predictive_forecasts(MARKET), lambda now: [now.date < sale_date, 0, 0], **options
    )
    growth = MARKET.open[FIRST_INDEX + 4, 0] / MARKET.open[FIRST_INDEX + 1, 0]
    assert weight_backtest.equity["equity"].iloc[-1] == pytest.approx(1e5 / 1.005 * growth)
    for backtest in (
        weight_backtest,
        run_strategy(build_daily_strategy(trade_round_trip), MARKET, **options),
    ):
        purchase_values = (backtest.trades["shares"] * backtest.trades["price"]).clip(lower=0)
        np.testing.assert_allclose(backtest.trades["commission"], 0.005 * purchase_values)
        assert backtest.equity["cash"].min() >= 0


def test_optimizer_trades_less_under_buy_tax():
    free, taxed = (
        run_backtest(MARKET, build_predictive_forecasts(MARKET), "markowitz", buy_tax_bps=bps)
        for bps in (0, 500)
    )
    assert taxed.equity["traded"][2:].sum() < 0.1 * free.equity["traded"][2:].sum()


def test_planned_orders_reserve_cash_for_buy_tax():
    settings = resolve_settings(MARKET, **ZERO_COSTS, buy_tax_bps=500)
    strategy = load_builtin_strategy("equal-weight")
    sheet = plan_test_orders(
        MARKET, build_predictive_forecasts(MARKET), "equal-weight", strategy, settings, 0, {}, 1e5
    )
    assert sheet.costs == pytest.approx(0.05 * sheet.table["order_value"].sum())
    assert 0 <= sheet.cash_after < 500


@pytest.mark.parametrize(
    ("symbols", "currency", "expected"),
    [
        ("600111.SS 000001.SZ SH600000 sz.300750 600519.XSHG 830799.BJ 600111.SS~2019-06 601318", None, 1),
        ("AAPL SH SZ 0700.HK 005930.KS 005930 113050.SS 513100.SS", None, 0),
        ("000660", "KRW", 0),
        ("FPT.VN", "VND", 3),
    ],
)
def test_settlement_days_follow_symbol_exchange(symbols, currency, expected):
    assert {infer_settlement_days(symbol, currency) for symbol in symbols.split()} == {expected}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"AAA"}),
        ({"lot": 100}, {"AAA"}),
        ({"settlement_days": 1}, set()),
        ({"settlement_days": 0}, {"600111.SS", "AAA"}),
    ],
)
def test_shares_are_not_sold_on_day_of_purchase(options, expected):
    market = build_hourly_market(("600111.SS", "AAA"))
    weights_by_hour = {10: 0.4, 11: 0.0, 14: 0.3, 15: 0.1}

    def follow_schedule(self):
        for feed in self.datas:
            self.order_target_percent(feed, weights_by_hour[self.datetime.time().hour])

    for backtest in (
        run_backtest(
            market,
            build_predictive_forecasts(market),
            lambda now: [weights_by_hour[now.date.hour]] * 2,
            **options,
        ),
        run_strategy(build_daily_strategy(follow_schedule), market, **options),
    ):
        assert find_same_day_sellers(backtest.trades) == expected
        assert set(backtest.trades.query("shares < 0")["symbol"]) == set(market.symbols)
        delayed_symbols = backtest.events["symbol"][backtest.events["detail"] == UNSETTLED.detail]
        assert set(delayed_symbols) == set(market.symbols) - expected


@pytest.mark.parametrize(("settlement_days", "sale_offset"), [(1, 2), (2, 3), (3, 4)])
def test_delayed_sale_fills_when_shares_settle(settlement_days, sale_offset):
    backtest = run_backtest(
        MARKET,
        build_predictive_forecasts(MARKET),
        lambda now: [now.date == MARKET.dates[FIRST_INDEX], 0, 0],
        settlement_days=settlement_days,
    )
    assert backtest.trades["date"].tolist() == list(
        MARKET.dates[[FIRST_INDEX + 1, FIRST_INDEX + sale_offset]]
    )


def test_planned_intraday_sales_warn_of_settlement():
    market = build_hourly_market(("600111.SS", "AAA"))
    forecasts, holdings = build_predictive_forecasts(market), dict.fromkeys(market.symbols, 100)
    sheet = plan_test_orders(
        market, forecasts, "plugin", lambda now: [0, 0], resolve_settings(market), 0, holdings, 0
    )
    assert any("--settlement-days" in note and note.endswith(": 600111.SS.") for note in sheet.notes)


@pytest.mark.parametrize(("direction", "sign"), [("buy", 1), ("sell", -1)])
def test_close_order_does_not_fill_at_limit_close(direction, sign):
    market, close = MARKET, MARKET.close[FIRST_INDEX - 7, 0]
    for bar_index in range(FIRST_INDEX - 6, FIRST_INDEX + 3):
        open_, close = close * 1.003, close * (1 + sign * (0.1 if bar_index <= FIRST_INDEX + 1 else 0.011))
        fields = {"open": open_, "high": max(open_, close), "low": min(open_, close), "close": close}
        market = replace_fields(market, bar_index, 0, raw_close=close, **fields)
    strategy = build_one_shot_strategy(lambda self: getattr(self, direction)(exectype=bt.Order.Close))
    backtest = run_strategy(strategy, market, shorts=True, **ZERO_COSTS)
    assert backtest.trades["date"].tolist() == [market.dates[FIRST_INDEX + 2]]
    assert backtest.trades["price"].item() == pytest.approx(close)
    assert backtest.events["kind"].tolist() == ["blocked-fill"]


@pytest.mark.parametrize("last_index", [FIRST_INDEX + 3, FIRST_INDEX + 8])
def test_intraday_close_order_fills_on_last_bar_of_session(last_index):
    market = build_hourly_market(("AAA",)).truncate_at(last_index)
    strategy = build_one_shot_strategy(lambda self: self.buy(exectype=bt.Order.Close))
    trades = run_strategy(strategy, market, **ZERO_COSTS).trades
    assert trades["date"].item() == market.dates[FIRST_INDEX + 3]
    assert trades["price"].item() == pytest.approx(market.close[FIRST_INDEX + 3, 0])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("top-k", {}),
        ("long-short", {}),
        ("markowitz", {}),
        ("top-k", {"lot": 10}),
        ("top-k", {"rebalance": "weekly"}),
    ],
)
def test_filled_turnover_is_within_limit_or_listed(name, options):
    market = make_random_market(12, FIRST_INDEX + 30)
    forecasts = build_forecasts(market, np.random.default_rng(0).normal(0, 0.01, market.close.shape))
    backtest = run_backtest(market, forecasts, name, max_turnover=0.12, fill="close", **options)
    equity = backtest.equity.set_index("date")
    turnover = equity["traded"] / equity["equity"].shift()
    is_listed = equity.index.to_series().isin(backtest.events.query("kind == 'limit-breach'")["date"])
    is_listed |= is_listed.shift(fill_value=False)
    assert 0.1 < turnover[~is_listed].max() <= (0.1212 if "lot" in options else 0.1201)
    assert "lot" in options or not backtest.events["detail"].str.contains("filled").any()
