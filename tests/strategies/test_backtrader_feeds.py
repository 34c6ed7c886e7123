"""The order of a Backtrader strategy's feeds, late listings, and feeds that do not exist."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from datafeeds.common.cache import NullCache
from datafeeds.common.errors import PluginError
from datafeeds.load import load_market
from datafeeds.market import BAR_FIELDS
from datafeeds.settings import DataSettings
from datafeeds.trading.conditions import TradingConditions
from datafeeds.trading.liquidity import Liquidity
from strategies.backtrader_adapter.feeds import build_feeds
from strategies.backtrader_adapter.library import bt
from tests.markets import make_random_market, remove_bars
from tests.strategies.scenarios import FIRST_INDEX, ZERO_COSTS, build_predictive_forecasts
from tests.strategies.test_backtrader import (
    MARKET,
    build_daily_strategy,
    build_one_shot_strategy,
    run_plain_backtrader,
    run_strategy,
    run_with_analyzers,
)

LISTING_INDEX = FIRST_INDEX + 5


def delay_listing(asset_index, market=MARKET, **changes):
    is_missing = np.zeros(market.close.shape, bool)
    is_missing[:LISTING_INDEX, asset_index] = True
    return replace(remove_bars(market, is_missing), **changes)


@pytest.mark.parametrize(
    ("file_names", "tickers"), [("SPY ZZZ AAA", ()), ("AAA SPY ZZZ", ("spy", "ZZZ", "AAA"))]
)
def test_feeds_follow_order_of_tickers_or_files(tmp_path, file_names, tickers):
    paths = [tmp_path / f"{name}.csv" for name in file_names.split()]
    for asset_index, path in enumerate(paths):
        bars = {name: getattr(MARKET, name)[:, asset_index] for name in BAR_FIELDS}
        pd.DataFrame(bars, MARKET.dates.rename("date")).to_csv(path)
    market = load_market(DataSettings(data=tuple(map(str, paths)), tickers=tickers), NullCache())
    backtest = run_strategy(
        build_one_shot_strategy(lambda self: [self.buy(feed) for feed in self.datas]), market
    )
    assert backtest.trades["symbol"].tolist() == ["SPY", "ZZZ", "AAA"]


@pytest.mark.parametrize(
    ("select_feed", "expected_symbol", "expected_index"),
    [
        (lambda self: None, "S02", FIRST_INDEX),
        (lambda self: self.data, "S02", FIRST_INDEX),
        (lambda self: self.datas[1], "S00", LISTING_INDEX),
        (lambda self: self.data1, "S00", LISTING_INDEX),
        (lambda self: self.data2, "S01", LISTING_INDEX),
        (lambda self: self.datas[-1], "S01", LISTING_INDEX),
        (lambda self: self.datas[2:][0], "S01", LISTING_INDEX),
    ],
)
def test_indexed_feed_keeps_given_index_despite_late_listing(select_feed, expected_symbol, expected_index):
    market = delay_listing(0, given_order=("S02", "S00", "S01"))
    backtest = run_strategy(build_one_shot_strategy(lambda self: self.buy(select_feed(self))), market)
    assert backtest.trades[["symbol", "date"]].to_numpy().tolist() == [
        [expected_symbol, market.dates[expected_index + 1]]
    ]
    assert backtest.events["kind"].tolist() == ["late-listing"]


def test_iterating_strategy_does_not_wait_for_late_listing():
    seen = []
    strategy = build_daily_strategy(lambda self: seen.append([feed._name for feed in self.datas]))
    run_strategy(strategy, delay_listing(0, given_order=("S02", "S00", "S01")))
    assert seen == [["S02", "S01"]] * 5 + [["S02", "S01", "S00"]] * 7


def test_feed_without_bars_keeps_its_index():
    market = delay_listing(0, given_order=("S00", "S01", "S02")).truncate_at(FIRST_INDEX + 2)
    assert run_strategy(build_daily_strategy(lambda self: self.buy(self.datas[2])), market).trades.empty


class PhaseLogger(bt.Strategy):
    """Invests equally in the listed feeds, and logs which method Backtrader called."""

    def __init__(self):
        self.averages = [bt.ind.SMA(feed, period=3) for feed in self.datas]

    def prenext(self):
        self.rebalance("prenext")

    def nextstart(self):
        self.rebalance("nextstart")

    def next(self):
        self.rebalance("next")

    def rebalance(self, phase):
        if self.datetime.datetime() >= MARKET.dates[FIRST_INDEX]:
            self.analyzers[0].rets.setdefault("log", []).append((phase, [len(feed) for feed in self.datas]))
            for feed in filter(len, self.datas):
                self.order_target_percent(feed, 0.6 / sum(map(bool, map(len, self.datas))))


@pytest.mark.parametrize("late_index", [0, 2])
def test_prenext_and_nextstart_match_plain_backtrader(late_index):
    market = delay_listing(late_index)
    backtest, analyses = run_with_analyzers(PhaseLogger, market, analyzers=[(bt.Analyzer, {})], **ZERO_COSTS)
    expected_value, expected_log = run_plain_backtrader(
        PhaseLogger, market, build_predictive_forecasts(market)
    )
    assert [phase for phase, _ in expected_log] == ["prenext"] * 7 + ["nextstart"] + ["next"] * 4
    assert analyses["analyzer"]["log"] == expected_log
    assert backtest.equity["equity"].iloc[-1] == pytest.approx(expected_value, abs=1e-7)


def test_unlisted_feed_in_prenext_is_not_choosable_and_refuses_orders():
    class Eager(bt.Strategy):
        def prenext(self):
            assert self.data.choosable[0] == 0
            self.order_target_percent(target=0.5)

    backtest = run_strategy(Eager, delay_listing(0))
    assert backtest.trades.empty and "refused-order" in set(backtest.events["kind"])


@pytest.mark.parametrize(
    "select_feed",
    [
        lambda self: self.data1,
        lambda self: self.data1_close,
        lambda self: self.datas[1],
        lambda self: self.getdatabyname("weekly"),
    ],
)
def test_missing_feed_error_mentions_resampling(select_feed):
    strategy = type(
        "Weekly",
        (bt.Strategy,),
        {"__init__": lambda self: select_feed(self) and None, "__module__": __name__},
    )
    with pytest.raises(PluginError, match="one feed for each stock and no resampled ones"):
        run_strategy(strategy, MARKET.select_symbols(("S00",)))


@pytest.mark.filterwarnings("ignore:datetime.datetime.utcnow")
def test_exported_feed_can_be_resampled():
    market, weekly_closes = make_random_market(1, FIRST_INDEX + 12), {}
    (feed,) = build_feeds(Liquidity(TradingConditions(market, None)), build_predictive_forecasts(market), 0)
    cerebro = bt.Cerebro(stdstats=False)
    cerebro.adddata(feed)
    cerebro.resampledata(feed, timeframe=bt.TimeFrame.Weeks)
    cerebro.addstrategy(
        build_daily_strategy(lambda self: weekly_closes.update({len(self.data1): self.data1.close[0]}))
    )
    cerebro.run()
    expected = pd.Series(market.close[:, 0], market.dates).resample("W").last()
    np.testing.assert_allclose(list(weekly_closes.values())[:10], expected[:10])


@pytest.mark.parametrize("method_name", ["__init__", "start"])
def test_close_before_first_bar_is_not_the_last_close(method_name):
    closes = []
    methods = {method_name: lambda self: closes.append(self.data.close[0]), "__module__": __name__}
    run_strategy(type("Early", (bt.Strategy,), methods))
    assert np.isnan(closes).tolist() == [True]


def test_indicator_reads_first_close_before_first_bar():
    class Momentum(bt.Indicator):
        lines = ("ratio",)

        def next(self):
            self.lines.ratio[0] = self.data[0] / self.data[-2]

    class Reader(bt.Strategy):
        def __init__(self):
            self.momentum = Momentum(self.datas[-1])

        def next(self):
            ratios.append(self.momentum[0])

    ratios, close = [], MARKET.close[LISTING_INDEX:, 2]
    run_strategy(Reader, delay_listing(2))
    np.testing.assert_allclose(ratios[LISTING_INDEX - FIRST_INDEX :][:4], close[:4] / close[[0, 0, 0, 1]])


def build_indicator_strategy(build_indicator, values):
    """A strategy that appends each bar's value of `build_indicator(*feeds)` to `values`."""
    methods = {
        "__init__": lambda self: setattr(self, "indicator", build_indicator(*self.datas)),
        "next": lambda self: values.append(self.indicator[0]),
        "__module__": __name__,
    }
    return type("Combined", (bt.Strategy,), methods)


@pytest.mark.parametrize(
    "build_indicator",
    [
        lambda first, second, _: first.close - second.close,
        lambda first, second, _: bt.ind.CrossOver(bt.ind.SMA(first), bt.ind.EMA(second.high * 2)),
        lambda first, second, _: bt.If(first.close > 0, second.close(-1), 0),
        lambda first, *_: bt.Max(0, first.close),  # A leading constant takes the strategy's clock.
    ],
)
def test_indicator_of_feeds_with_different_dates_raises(build_indicator):
    strategy, is_missing = build_indicator_strategy(build_indicator, []), np.zeros(MARKET.close.shape, bool)
    run_strategy(strategy)
    is_missing[5:8, 0] = is_missing[-3:, 1] = True
    with pytest.raises(PluginError, match=r"(S00 and S01|the calendar and S00).*2015-01-12.*in next"):
        run_strategy(strategy, remove_bars(MARKET, is_missing))


def test_indicator_of_one_suspended_feed_and_constants_is_accepted():
    values, is_missing = [], np.zeros(MARKET.close.shape, bool)
    is_missing[5:8, 1] = True
    strategy = build_indicator_strategy(
        lambda _, feed, __: bt.Max(2 * feed.close, 0) + 0 * bt.ind.CrossOver(bt.ind.RSI(feed), 50), values
    )
    run_strategy(strategy, remove_bars(MARKET, is_missing))
    np.testing.assert_allclose(values, 2 * MARKET.close[FIRST_INDEX:, 1])
