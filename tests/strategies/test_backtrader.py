"""Backtrader strategies, checked against plain Backtrader and closed-form values."""

import runpy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from datafeeds.common.errors import PluginError
from datafeeds.market import BAR_FIELDS
from strategies.backtrader_adapter.library import bt, register_plugin_module
from strategies.backtrader_adapter.runner import run_in_backtrader
from strategies.point_in_time.data import PointInTimeData
from strategies.rebalancing.plugins import LookAheadError
from tests.app.cli_runner import ROOT
from tests.markets import make_random_market, remove_bars
from tests.strategies.reference_ledger import replay_ledger
from tests.strategies.scenarios import (
    FIRST_INDEX,
    ZERO_COSTS,
    build_irregular_market,
    build_predictive_forecasts,
    load_builtin_strategy,
    plan_test_orders,
    replace_fields,
    resolve_settings,
    run_backtest,
    sample_options,
    truncate_inputs,
)

MARKET = make_random_market(3, FIRST_INDEX + 12)
StopLoss = runpy.run_path(str(ROOT / "examples" / "my_backtrader_strategy.py"), run_name="morrow_plugin")[
    "StopLoss"
]


def run_with_analyzers(strategy, market=MARKET, forecasts=None, analyzers=(), **options):
    pit_data = PointInTimeData.from_market(
        market, forecasts or build_predictive_forecasts(market), resolve_settings(market, **options)
    )
    return run_in_backtrader(pit_data, "plugin", strategy, 0, analyzers)


def run_strategy(strategy, market=MARKET, **options):
    return run_with_analyzers(strategy, market, **options).backtest


def build_one_shot_strategy(action):
    """A strategy that acts on the first forecast date."""
    return type("Once", (bt.Strategy,), {"nextstart": action, "__module__": __name__})


def build_daily_strategy(action):
    return type("Daily", (bt.Strategy,), {"next": action, "__module__": __name__})


class AllOrderTypesStrategy(bt.Strategy):
    """Limit and stop entries that expire, brackets on both sides, a trailing stop, a sizer and state."""

    def __init__(self):
        self.average, self.orders, self.log = bt.ind.EMA(period=30), {}, []
        self.sizer = bt.sizers.PercentSizer(percents=10)

    def notify_order(self, order):
        self.log.append((len(self), order.getordername(), order.getstatusname(), order.executed.size))

    def notify_trade(self, trade):
        self.log.append((len(self), "trade", str(trade.isclosed), trade.pnlcomm))

    def next(self):
        if len(self) <= FIRST_INDEX:
            return
        for phase, feed in enumerate(self.datas, len(self)):
            if any(order.alive() for order in self.orders.get(feed, ())):
                continue
            price = feed.close[0]
            if self.getposition(feed):
                orders = [self.close(feed, exectype=bt.Order.StopTrail, trailpercent=0.02)]
            elif phase % 4 == 0:
                entry = {"price": price * 0.997, "stopprice": price * 0.97, "limitprice": price * 1.03}
                orders = self.buy_bracket(feed, oargs={"valid": 3}, **entry)
            elif phase % 4 == 1 and self.data.close[0] < self.average[0]:
                orders = self.sell_bracket(feed, price=price, stopprice=price * 1.02, limitprice=price * 0.98)
            elif phase % 4 == 2:
                orders = [
                    self.buy(
                        feed, exectype=bt.Order.StopLimit, price=price * 1.005, plimit=price * 1.01, valid=4
                    )
                ]
            else:
                orders = [self.buy(feed, exectype=bt.Order.Close)]
            self.orders[feed] = orders

    def stop(self):
        self.analyzers[0].rets["log"] = self.log


def run_plain_backtrader(strategy, market, forecasts):
    class WithForecasts(bt.feeds.PandasData):
        lines = ("forecast", "choosable")
        params = (("forecast", -1), ("choosable", -1))

    cerebro = bt.Cerebro(stdstats=False)
    cerebro.broker.setcash(100_000)
    for asset_index in range(len(market.symbols)):
        bars = pd.DataFrame(
            {name: getattr(market, name)[:, asset_index] for name in BAR_FIELDS}, market.dates
        )
        predicted = forecasts.returns[:, asset_index]
        cerebro.adddata(
            WithForecasts(
                dataname=bars.assign(forecast=predicted, choosable=1.0 * np.isfinite(predicted)).dropna(
                    subset="close"
                )
            )
        )
    cerebro.addstrategy(strategy)
    cerebro.addanalyzer(bt.Analyzer)
    with register_plugin_module():
        (instance,) = cerebro.run()
    return cerebro.broker.getvalue(), instance.analyzers[0].rets.get("log", [])


@pytest.mark.parametrize("strategy", [StopLoss, AllOrderTypesStrategy])
def test_zero_cost_run_matches_plain_backtrader_except_for_entry_bar_exits(strategy, monkeypatch):
    monkeypatch.setattr("strategies.backtrader_adapter.broker.find_entry_bar_exit", lambda *_: None)
    market = make_random_market(3, 320, seed=4)
    backtest, analyses = run_with_analyzers(
        strategy, market, analyzers=[(bt.Analyzer, {})], shorts=True, **ZERO_COSTS
    )
    value, log = run_plain_backtrader(strategy, market, build_predictive_forecasts(market))
    assert len(backtest.trades) > 20
    assert backtest.equity["equity"].iloc[-1] == pytest.approx(value, abs=1e-7)
    notifications, expected = sorted(analyses["analyzer"].get("log", [])), sorted(log)
    assert [entry[:3] for entry in notifications] == [entry[:3] for entry in expected]
    np.testing.assert_allclose(
        [entry[3] for entry in notifications], [entry[3] for entry in expected], atol=1e-7
    )


@pytest.mark.parametrize("seed", range(4))
def test_weight_strategy_matches_between_array_account_and_backtrader(seed):
    market, options = build_irregular_market(seed), sample_options(seed)
    name = ["equal-weight", "long-short", "top-k", "long-flat"][seed]
    expected, actual = (
        run_backtest(market, build_predictive_forecasts(market), name, **options),
        run_strategy(load_builtin_strategy(name), market, **options),
    )
    assert len(expected.trades) > 20
    pd.testing.assert_frame_equal(actual.equity, expected.equity, rtol=1e-9, atol=1e-6)
    pd.testing.assert_frame_equal(actual.trades, expected.trades, rtol=1e-7, atol=1e-6)


def follow_forecast_signs(self):
    for feed in self.datas:
        self.order_target_percent(feed, np.sign(feed.forecast[0]) / len(self.datas))


@pytest.mark.parametrize("seed", range(4))
def test_backtrader_strategy_matches_reference_ledger_without_lookahead(seed):
    market, options = build_irregular_market(seed), sample_options(seed)
    full_backtest = run_strategy(build_daily_strategy(follow_forecast_signs), market, **options)
    expected = replay_ledger(market, full_backtest, resolve_settings(market, **options))
    np.testing.assert_allclose(full_backtest.equity[["cash", "equity"]], expected, rtol=1e-9, atol=1e-6)
    assert {"write-off", "blocked-fill"} & set(full_backtest.events["kind"]) and len(
        full_backtest.trades
    ) > 50
    history, forecasts = truncate_inputs(market, build_predictive_forecasts(market), 95)
    truncated_backtest = run_strategy(
        build_daily_strategy(follow_forecast_signs), history, forecasts=forecasts, **options
    )
    pd.testing.assert_frame_equal(
        truncated_backtest.equity, full_backtest.equity[: len(truncated_backtest.equity)]
    )


@pytest.mark.parametrize(
    ("action", "reason"),
    [
        (lambda self: self.buy(size=1e5), "larger than the cash"),
        (lambda self: self.sell(size=5), "--shorts"),
        (lambda self: self.buy(size=np.nan), "not a number"),
        (lambda self: self.order_target_percent(target=np.nan), "not a number"),
        (lambda self: self.order_target_value(target=1), "less than one share"),
        (lambda self: self.buy(price=1, exectype=bt.Order.Historical), "its own price"),
        (
            lambda self: self.buy_bracket(size=1e5, price=1e3, stopprice=1, limitprice=1e4),
            "larger than the cash",
        ),
    ],
)
def test_rejected_order_records_event(action, reason):
    backtest = run_strategy(build_one_shot_strategy(action), max_volume_share=0)
    assert backtest.trades.empty
    assert backtest.events["kind"].tolist() == ["refused-order"] and reason in backtest.events["detail"][0]


def test_short_above_max_gross_is_rejected_without_blocking_later_orders():
    backtest = run_strategy(
        build_one_shot_strategy(lambda self: (self.order_target_percent(target=-10), self.buy("S01"))),
        shorts=True,
    )
    assert backtest.trades["symbol"].tolist() == ["S01"]
    assert "--max-gross" in backtest.events["detail"].item()


def test_bracket_is_scaled_to_cash_after_opening_gap():
    close = MARKET.close[FIRST_INDEX, 0]
    market = replace_fields(MARKET, FIRST_INDEX + 1, 0, open=1.02 * close, high=1.1 * close)
    market = replace_fields(market, FIRST_INDEX + 3, 0, low=0.5 * close)

    def buy_with_all_cash(self):
        self.buy_bracket(
            size=1e5 / close, exectype=bt.Order.Market, stopprice=0.8 * close, limitprice=9 * close
        )

    backtest = run_strategy(
        build_one_shot_strategy(buy_with_all_cash), market, commission_bps=10, slippage_bps=20
    )
    bought = 1e5 / (1.02 * close * 1.002 * 1.001)
    np.testing.assert_allclose(backtest.trades["shares"], [bought, -bought])
    assert backtest.equity["equity"].iloc[-1] == pytest.approx(bought * 0.8 * close * 0.998 * 0.999)
    assert backtest.events["kind"].tolist() == ["short-of-cash"]


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize(
    ("entry_type", "entry", "bar", "expected"),
    [
        ("Market", 0, (1, 2, -6, 0), [1, -5]),
        ("Market", 0, (1, 9, -1, 0), [1, 8]),
        ("Market", 0, (1, 9, -6, 0), [1, -5]),  # Both triggered, in an unknown order.
        ("Market", 0, (-7, 1, -8, 0), [-7, -7]),
        ("Market", 0, (1, 2, -4, 0), [1]),
        ("Limit", -2, (1, 2, -6, 0), [-2, -5]),
        ("Limit", -2, (1, 9, -3, 0), [-2]),  # The high may precede the entry.
        ("Limit", -2, (1, 9, -3, 9), [-2, 8]),
        ("Stop", 2, (1, 3, -6, 0), [2]),  # The low may precede the entry.
        ("Stop", 2, (1, 3, -7, -6), [2, -6]),
        ("Close", 0, (1, 9, -6, 3), [3]),
    ],
)
def test_bracket_exit_fills_on_entry_bar_if_certain(side, entry_type, entry, bar, expected):
    """Prices are percentage moves in the position's favour. `bar` is the open, best, worst and close."""

    def to_prices(*moves):
        return (MARKET.close[FIRST_INDEX, 0] * (1 + side * np.array(moves) / 100)).tolist()

    def place_bracket(self):
        prices = dict(zip(("price", "stopprice", "limitprice"), to_prices(entry, -5, 8), strict=True))
        (self.buy_bracket if side > 0 else self.sell_bracket)(
            size=10, exectype=getattr(bt.Order, entry_type), **prices
        )

    prices = to_prices(*bar)
    fields = {"open": prices[0], "high": max(prices), "low": min(prices), "close": prices[3]}
    market = replace_fields(MARKET.truncate_at(FIRST_INDEX + 1), FIRST_INDEX + 1, 0, **fields)
    backtest = run_strategy(build_one_shot_strategy(place_bracket), market, shorts=True, **ZERO_COSTS)
    assert backtest.trades["price"].tolist() == pytest.approx(to_prices(*expected))
    assert backtest.events["kind"].tolist() == ["entry-bar-exit"] * (len(expected) - 1)


@pytest.mark.parametrize(("settlement_days", "exit_offset"), [(0, 1), (1, 2)])
def test_entry_bar_stop_obeys_settlement_and_cancels_profit_target(settlement_days, exit_offset):
    close = MARKET.close[FIRST_INDEX, 0]
    market = replace_fields(MARKET, FIRST_INDEX + 1, 0, low=0.7 * close)
    market = replace_fields(market, FIRST_INDEX + 4, 0, high=1.6 * close)

    def place_bracket(self):
        self.buy_bracket(size=10, exectype=bt.Order.Market, stopprice=0.8 * close, limitprice=1.5 * close)

    trades = run_strategy(
        build_one_shot_strategy(place_bracket), market, shorts=True, settlement_days=settlement_days
    ).trades
    assert trades["date"].tolist() == list(market.dates[[FIRST_INDEX + 1, FIRST_INDEX + exit_offset]])


@pytest.mark.parametrize(("low", "fill_count"), [(0.9, 0), (0.89, 1)])
def test_limit_order_requires_slippage_and_respects_limit_price(low, fill_count):
    close = MARKET.close[FIRST_INDEX, 0]
    market = replace_fields(MARKET.truncate_at(FIRST_INDEX + 1), FIRST_INDEX + 1, 0, low=low * close)
    backtest = run_strategy(
        build_one_shot_strategy(lambda self: self.buy(exectype=bt.Order.Limit, price=0.9 * close)), market
    )
    assert backtest.trades["price"].tolist() == pytest.approx([0.9 * close] * fill_count)


def test_orders_repeated_during_suspension_fill_once():
    missing = np.zeros(MARKET.close.shape, bool)
    missing[FIRST_INDEX + 1 : FIRST_INDEX + 5, 0] = True
    backtest = run_strategy(
        build_daily_strategy(lambda self: self.order_target_size(target=200)), remove_bars(MARKET, missing)
    )
    assert backtest.trades[["date", "shares"]].to_numpy().tolist() == [[MARKET.dates[FIRST_INDEX + 5], 200]]


def test_volume_capped_stop_completes_without_overselling():
    close = MARKET.close[FIRST_INDEX, 0]
    market = replace_fields(
        replace(MARKET, volume=np.full(MARKET.close.shape, 2000.0)), FIRST_INDEX + 5, 0, low=0.5 * close
    )

    def place_bracket(self):
        self.buy_bracket(size=250, exectype=bt.Order.Market, stopprice=0.8 * close, limitprice=9 * close)

    assert run_strategy(build_one_shot_strategy(place_bracket), market, shorts=True).trades[
        "shares"
    ].tolist() == pytest.approx([100, 100, 50, -100, -100, -50])


def test_late_listing_is_hidden_until_indicators_are_ready():
    missing, seen = np.zeros(MARKET.close.shape, bool), []
    missing[: FIRST_INDEX + 3, 0] = missing[:-2, 1] = True

    class Watcher(bt.Strategy):
        def __init__(self):
            self.averages = [bt.ind.SMA(feed, period=5) for feed in self.datas]

        def next(self):
            assert not self.getpositionbyname("S01") and self.broker.getvalue() == 100_000
            seen.append(([feed._name for feed in self.datas], self.getdatabyname("S01").close[0]))

    run_strategy(Watcher, remove_bars(MARKET, missing))
    assert [names for names, _ in seen] == [["S02"]] * 7 + [["S02", "S00"]] * 5
    assert np.isnan(seen[0][1])


@pytest.mark.parametrize(
    "peek",
    [lambda self: self.data.close[1], lambda self: self.data.forecast.get(ago=1), lambda self: self.mean[1]],
)
def test_reading_future_bar_raises_lookahead_error(peek):
    class Cheat(bt.Strategy):
        def __init__(self):
            self.mean = (self.data.high + self.data.low) / 2

        next = peek

    with pytest.raises(LookAheadError, match=r"2015-03-30.*test_backtrader.py, line"):
        run_strategy(Cheat)


def test_broker_setters_are_ignored():
    backtest = run_strategy(
        build_one_shot_strategy(
            lambda self: (self.broker.setcash(1e9), self.broker.set_coc(True), self.buy())
        ),
        **ZERO_COSTS,
    )
    assert backtest.trades["price"].item() == MARKET.open[FIRST_INDEX + 1, 0]
    assert backtest.equity["equity"].max() < 2e5
    assert backtest.events["kind"].tolist() == ["ignored-setting"] * 2


def test_runstop_holds_position_to_last_bar():
    backtest = run_strategy(
        build_daily_strategy(lambda self: self.env.runstop() if self.position else self.buy()), **ZERO_COSTS
    )
    assert backtest.equity["equity"].iloc[-1] == pytest.approx(
        1e5 + MARKET.close[-1, 0] - MARKET.open[FIRST_INDEX + 1, 0]
    )


def test_indicator_zero_division_suggests_safediv():
    class Rising(bt.Strategy):
        def __init__(self):
            bt.ind.RSI()

    with pytest.raises(PluginError, match="safediv"):
        run_strategy(Rising, replace_fields(MARKET, slice(None), 0, close=np.arange(len(MARKET)) + 50.0))


def test_analyzers_exclude_warm_up_bars():
    backtest, analyses = run_with_analyzers(
        build_daily_strategy(follow_forecast_signs), analyzers=[(bt.analyzers.TimeReturn, {})]
    )
    expected = backtest.equity["equity"].pct_change().fillna(0)
    np.testing.assert_allclose(list(analyses["timereturn"].values()), expected, atol=1e-12)


def test_later_dividends_do_not_affect_trades():
    adjusted_market = replace(MARKET, **{name: getattr(MARKET, name) * 0.8 for name in BAR_FIELDS[:4]})
    before, after = (
        run_strategy(build_daily_strategy(follow_forecast_signs), market)
        for market in (MARKET, adjusted_market)
    )
    np.testing.assert_allclose(after.trades["quoted_shares"], before.trades["quoted_shares"])


def test_planned_orders_match_next_trades_and_include_exits():
    market = make_random_market(3, 140, seed=4)
    backtest, settings = run_strategy(StopLoss, market), resolve_settings(market)
    entry = backtest.trades.query("shares > 0").iloc[-1]
    bar_index = market.dates.get_loc(entry["date"]) - 1
    earlier = backtest.trades[backtest.trades["date"] < entry["date"]]
    shares, cash = (
        earlier.groupby("symbol")["shares"].sum().to_dict(),
        backtest.equity["cash"][bar_index - FIRST_INDEX],
    )
    sheet = plan_test_orders(
        *truncate_inputs(market, build_predictive_forecasts(market), bar_index),
        "plugin",
        StopLoss,
        settings,
        0,
        shares,
        cash,
    )
    assert sheet.table.set_index("symbol")["order_shares"][entry["symbol"]] == entry["shares"]
    exits = sheet.open_orders[sheet.open_orders["symbol"] == entry["symbol"]]
    assert exits[["type", "shares"]].to_numpy().tolist() == [
        ["Stop", -entry["shares"]],
        ["Limit", -entry["shares"]],
    ]
    close = market.close[bar_index, market.symbols.index(entry["symbol"])]
    assert (exits["price"].iloc[1] - close) == pytest.approx(2 * (close - exits["price"].iloc[0]))
