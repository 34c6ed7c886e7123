"""`morrow live` keeps an account equal to a backtest, through corporate actions, corrections and crashes."""

import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import morrow
from morrow.pipeline.plan import make_plan
from morrow.pipeline.stages import run_pipeline
from morrow.results.run_directory import write_results
from morrow.runtime.context import open_runtime
from morrow.settings.toml_file import build_settings
from strategies.rebalancing.rebalancer import Rebalancer
from tests.app.cli_runner import ROOT, read_files, run_cli
from tests.app.live_vendor import (
    DIVIDEND_INDEX,
    DIVIDEND_YIELD,
    MARKET,
    RUN_END_INDEX,
    SPLIT_INDEX,
    build_prices,
    get_date,
)

OPTIONS = {"jobs": 1, "quiet": True, "no_cache": True}
SETTINGS = OPTIONS | {"predictor": "naive", "budget": "quick", "test_start": get_date(225), "max_holdings": 3}
LAST_INDEX = RUN_END_INDEX + 60
MISSED_INDICES = range(SPLIT_INDEX - 2, SPLIT_INDEX + 3)
KILL_SCRIPT = """
import os, pathlib, signal, sys
from morrow.__main__ import main
replace = pathlib.Path.replace
def kill_before_replacing(path, target):
    if target.name == "trades.csv":
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(path, target)
pathlib.Path.replace = kill_before_replacing
main(sys.argv[1:])
"""
BRACKETS_SOURCE = """import datetime, backtrader as bt
class Brackets(bt.Strategy):
    orders = ()
    def next(self):
        close = self.data.close[0]
        if len(self.data) == 265:
            self.buy(self.datas[3], size=100)
        elif 240 <= len(self.data) < 264 and not any(order.alive() for order in self.orders):
            prices = {"price": close * 0.998, "stopprice": close * 0.985, "limitprice": close * 1.01}
            self.orders = self.buy_bracket(size=100, oargs={"valid": datetime.timedelta(4)}, **prices)
"""


def save_backtest(directory, **settings):
    """Backtest up to `RUN_END_INDEX`, and save the run under `directory` without its slow pages."""
    build_prices(RUN_END_INDEX).to_csv(directory / "prices.csv", index=False)
    return write_results(morrow.backtest(data=directory / "prices.csv", **settings), directory / "run", [])


def simulate_backtest(last_index, **values):
    """Return the first predictor's backtest up to `last_index`, without the cache and the slow scoring."""
    with open_runtime(settings := build_settings(values | {"data": build_prices(last_index)})) as runtime:
        return run_pipeline(make_plan(settings, runtime.cache, True), runtime, True).backtests[0]


@pytest.fixture(scope="module")
def saved_run(tmp_path_factory):
    return save_backtest(tmp_path_factory.mktemp("live"), **SETTINGS, strategy="equal-weight,top-k")


@pytest.fixture
def run(saved_run, tmp_path):
    return shutil.copytree(saved_run, tmp_path / "run")


def advance_to(run, bar_index, restates_closes=False, **options):
    return morrow.advance_account(run, data=build_prices(bar_index, restates_closes), **OPTIONS, **options)


def build_holdings(cash, **shares):
    return pd.DataFrame({"symbol": [*shares, "CASH"], "shares": [*shares.values(), cash]})


def build_fills(*rows):
    table = pd.DataFrame(rows, columns=["date", "symbol", "shares", "price", "commission"])
    return table.assign(date=table["date"].map(get_date))


def get_positions(account):
    return account.holdings.set_index("symbol")["shares"].to_dict()


def kill_call(run, bar_index):
    build_prices(bar_index).to_csv(path := run.parent / "killed.csv", index=False)
    command = [sys.executable, "-c", KILL_SCRIPT, "live", run, "--data", path, "--jobs=1", "--quiet"]
    assert subprocess.run(command, cwd=ROOT, capture_output=True).returncode == -signal.SIGKILL


@pytest.mark.parametrize(
    ("predictor", "bar_indices", "killed_index"),
    [
        ("ridge", [247, 262, 272, LAST_INDEX], None),
        pytest.param("birnn-msoa", range(RUN_END_INDEX + 1, LAST_INDEX + 1), 280, marks=pytest.mark.slow),
    ],
)
def test_sixty_days_end_as_a_backtest_from_the_same_account(predictor, bar_indices, killed_index, tmp_path):
    settings = SETTINGS | {"predictor": predictor, "strategy": "markowitz-msoa", "refit_every": 90}
    settings |= {"test_start": get_date(200), "shorts": True, "seed": 1}
    run = morrow.load_run(save_backtest(tmp_path, **settings))
    backtest = simulate_backtest(LAST_INDEX, **settings)
    expected, trades = backtest.equity[backtest.equity["date"] >= get_date(RUN_END_INDEX)], backtest.trades
    if predictor == "ridge":  # The allocator is tuned again while the account is live.
        assert backtest.decisions["risk_aversion"][-60:].nunique() > 1
    shares = run.trades[run.trades["predictor"] == predictor].groupby("symbol")["quoted_shares"].sum()
    holdings = build_holdings(expected["cash"].iloc[0], **shares[shares.abs() > 1e-6])
    for bar_index in (RUN_END_INDEX, *(index for index in bar_indices if index not in MISSED_INDICES)):
        if bar_index == killed_index:
            kill_call(run.path, bar_index)
        data = build_prices(bar_index)
        account = morrow.advance_account(run.path, data=data, holdings=holdings, jobs=1, quiet=True)
    saved = pd.read_csv(account.directory / "equity.csv")
    np.testing.assert_allclose(saved["equity"], expected["equity"], rtol=1e-9)
    assert list(saved) == list(run.equity) and list(account.trades) == list(run.trades)
    assert len(account.trades) == (trades["date"] > get_date(RUN_END_INDEX)).sum() > 60


def test_cash_account_follows_restated_closes_as_a_backtest_from_the_last_bar(run):
    for bar_index in (245, 255, 280):
        account = advance_to(run, bar_index, restates_closes=True)
    settings = SETTINGS | {"strategy": "equal-weight", "test_start": get_date(RUN_END_INDEX)}
    expected = simulate_backtest(280, **settings).equity
    np.testing.assert_allclose(account.equity["equity"], expected["equity"], rtol=1e-9)


def test_second_call_changes_no_file(run):
    fills = build_fills((240, "S00", 10, MARKET.open[240, 0], 1))
    first = advance_to(run, 245, fills=fills)
    files = read_files(run / "live")
    second = advance_to(run, 245, fills=fills)
    assert (first.new_bar_count, second.new_bar_count) == (6, 0)
    assert read_files(run / "live") == files
    pd.testing.assert_frame_equal(first.orders.table, second.orders.table)


def test_stored_decisions_are_not_made_again(run, monkeypatch):
    advance_to(run, DIVIDEND_INDEX - 1)
    bar_indices, decide_targets = [], Rebalancer.decide_targets

    def record_call(rebalancer, bar_index, *arguments):
        bar_indices.append(bar_index)
        return decide_targets(rebalancer, bar_index, *arguments)

    monkeypatch.setattr(Rebalancer, "decide_targets", record_call)
    advance_to(run, DIVIDEND_INDEX)
    assert bar_indices == [DIVIDEND_INDEX]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_call_after_a_kill_restores_every_table(run):
    advance_to(run, 243)
    kill_call(run, 245)
    account = advance_to(run, 245)
    assert len(pd.read_csv(account.directory / "trades.csv")) == len(account.trades)
    assert len(account.equity) == 7 and not list(account.directory.glob(".*"))


def test_concurrent_calls_keep_the_fills_of_both(run):
    exports = [
        build_fills((240 + index, f"S0{index}", 10, MARKET.open[240 + index, index], 1)) for index in (0, 1)
    ]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda fills: advance_to(run, 241, fills=fills), exports))
    assert pd.read_csv(run / "live/account/trades.csv")["symbol"].tolist() == ["S00", "S01"]


@pytest.mark.parametrize("restates_closes", [False, True])
def test_broker_account_has_whole_shares_and_cash_dividends(run, restates_closes):
    advance_to(run, RUN_END_INDEX, holdings=build_holdings(50_000, S00=100))
    prices = MARKET.open[245, 1] * 1.001, MARKET.open[265, 0] / 2 * (1 - DIVIDEND_YIELD) * 0.998
    fills = build_fills(
        (240, "S00", 0, 0, 0),
        (241, "OTHER", 1, 1, 0),
        (245, "S01", 30, prices[0], 2),
        (265, "S00", -50, prices[1], 3),
    )
    account = advance_to(run, 265, restates_closes, fills=fills)
    dividends = DIVIDEND_YIELD * MARKET.close[DIVIDEND_INDEX - 1, :2] @ [100, 30]
    cash = 50_000 - 30 * prices[0] + 50 * prices[1] - 5 + dividends
    assert get_positions(account) == pytest.approx({"S00": 150, "S01": 60, "CASH": cash}, rel=1e-12)
    assert account.slippage["slippage_bps"].tolist() == pytest.approx([10, 20])
    assert account.slippage["assumed_commission_bps"].tolist() == pytest.approx([2, 2], rel=1e-2)
    assert "OTHER" in account.notes[0]


def test_real_account_makes_no_trade_on_a_day_without_orders(tmp_path):
    run = save_backtest(tmp_path, **SETTINGS, strategy="equal-weight", rebalance="monthly")
    orders = advance_to(run, RUN_END_INDEX).orders.table
    rows = [(240, order.symbol, order.order_shares, order.price * 1.01, 0) for order in orders.itertuples()]
    account = advance_to(run, 243, fills=build_fills(*rows))
    assert len(account.trades) == len(rows) and get_positions(account)["CASH"] < 0


def test_late_and_overlapping_exports_replace_simulated_fills_once(run):
    rows = [(240 + index, "S02", 10, MARKET.open[240 + index, 2], 1) for index in range(3)]
    assert len(advance_to(run, 242).trades["symbol"].unique()) > 1
    advance_to(run, 242, fills=build_fills(*rows[:2]))
    account = advance_to(run, 242, fills=build_fills(*rows[1:]))
    assert get_positions(account) == pytest.approx(
        {"S02": 30, "CASH": 100_000 - 3 - 10 * MARKET.open[240:243, 2].sum()}
    )


@pytest.mark.parametrize(
    ("shares", "price_factor", "message"),
    [(-5, 1, "sell 5 more shares of S00"), (5, 3, "when it traded from"), (1e5, 1, "overdraw")],
)
def test_impossible_fills_leave_the_account_unchanged(run, shares, price_factor, message):
    fills = build_fills((240, "S00", shares, MARKET.open[240, 0] * price_factor, 0))
    with pytest.raises(morrow.DataError, match=message):
        advance_to(run, 240, fills=fills)
    assert not (run / "live/account").exists()


def test_options_that_conflict_with_the_account_are_refused(run):
    advance_to(run, 242)
    for options, message in [
        ({"strategy": "top-k"}, "trades equal-weight"),
        ({"holdings": build_holdings(5)}, "--fills"),
    ]:
        with pytest.raises(morrow.SettingsError, match=message):
            advance_to(run, 242, **options)
    with pytest.raises(morrow.DataError, match=f"the account is at {get_date(242)}"):
        advance_to(run, 241)


def test_holdings_are_checked_and_never_discard_stored_fills(run):
    fills = build_fills((240, "S00", -10, MARKET.open[240, 0], 0))
    account = advance_to(run, RUN_END_INDEX, holdings=build_holdings(0, S00=100), fills=fills)
    assert "The holdings have no cash" in account.notes[0]
    with pytest.raises(morrow.SettingsError, match="only --fills updates it"):
        advance_to(run, 240, holdings=build_holdings(0, S00=90))


def test_bars_that_arrive_late_are_not_taken_for_a_split(run):
    prices = build_prices(242)
    lagging_prices = prices[(prices["symbol"] != "S00") | (prices["date"] < get_date(241))]
    morrow.advance_account(run, data=lagging_prices, holdings=build_holdings(1000, S00=100), **OPTIONS)
    account = advance_to(run, 243, fills=build_fills((243, "S00", 0, 0, 0)))
    assert get_positions(account) == pytest.approx({"S00": 100, "CASH": 1000}, rel=1e-12)


def test_sale_of_a_whole_position_leaves_no_rounding_error_for_the_strategy(run, monkeypatch):
    prices = build_prices(270).round({"adj_close": 6})
    holdings, weights = build_holdings(0, **dict.fromkeys(MARKET.symbols, 137)), []
    morrow.advance_account(run, data=prices, end=get_date(255), holdings=holdings, shares="new", **OPTIONS)
    rows = [(256, "S00", 0, 0, 0)] + [
        (270, row.symbol, -137, row.open, 0) for row in prices[prices["date"] == get_date(270)].itertuples()
    ]
    monkeypatch.setattr(Rebalancer, "decide_targets", lambda *arguments: weights.append(arguments[2]))
    morrow.advance_account(run, data=prices, fills=build_fills(*rows), **OPTIONS)
    assert weights[-2].all() and not weights[-1].any()


def test_row_of_zero_shares_deletes_a_mistaken_fill(run):
    advance_to(run, RUN_END_INDEX, fills=build_fills((240, "S00", -10, MARKET.open[240, 0], 0)))
    account = advance_to(run, 240, fills=build_fills((240, "S00", 0, 0, 0)))
    assert get_positions(account) == {"CASH": 100_000}


def test_account_fills_backtrader_orders_on_the_bars_of_the_backtest(tmp_path, monkeypatch):
    (tmp_path / "brackets.py").write_text(BRACKETS_SOURCE)
    settings = SETTINGS | {"strategy": f"{tmp_path / 'brackets.py'}:Brackets"}
    run, expected = save_backtest(tmp_path, **settings), simulate_backtest(265, **settings).trades
    advance_to(run, RUN_END_INDEX, holdings=build_holdings(50_000))
    build_prices(245).to_csv(tmp_path / "prices.csv", index=False)
    monkeypatch.setattr(pd.Timestamp, "now", lambda timezone: MARKET.dates[245].tz_localize(timezone))
    result = run_cli("live", run, "--jobs=1")
    assert "Stop" in result.out and "<td>Stop</td>" in (run / "live/report.html").read_text("utf-8")
    trades = advance_to(run, 265).trades
    assert len(expected) > 8
    pd.testing.assert_frame_equal(trades[["date", "symbol", "price"]], expected[["date", "symbol", "price"]])
    np.testing.assert_allclose(trades["shares"][:-1], expected["shares"][:-1] / 2, rtol=1e-9)
    # The last is a market order, which is sized by weight at the open.
    assert trades["shares"].iloc[-1] == pytest.approx(expected["shares"].iloc[-1] / 2, rel=0.02)


def test_top_k_of_an_older_run_replaces_any_number_of_stocks(run):
    assert advance_to(run, RUN_END_INDEX).plan.settings.swap is None
    (path := run / "settings.toml").write_text(path.read_text("utf-8").replace("neutral = []", ""), "utf-8")
    (run / "checksums.json").unlink()
    assert advance_to(run, RUN_END_INDEX).plan.settings.swap == 0


def test_daily_files_of_outside_forecasts_keep_the_weekly_schedule(tmp_path):
    index = pd.MultiIndex.from_product([MARKET.dates[100:251], MARKET.symbols], names=["date", "symbol"])
    returns = np.random.default_rng(0).normal(0, 0.01, len(index))
    forecasts = pd.DataFrame({"forecast_return": returns}, index).reset_index()
    forecasts.to_csv(path := tmp_path / "mine.csv", index=False)
    settings = OPTIONS | {"forecasts": path, "strategy": "top-k", "rebalance": "weekly", "max_holdings": 2}
    expected = simulate_backtest(246, **settings, test_start=get_date(RUN_END_INDEX)).equity
    run = save_backtest(tmp_path, **settings, test_start=get_date(225))
    for bar_index in range(RUN_END_INDEX + 1, 247):
        forecasts[forecasts["date"] == get_date(bar_index)].to_csv(path, index=False)
        account = advance_to(run, bar_index)
    np.testing.assert_allclose(account.equity["equity"], expected["equity"][: len(account.equity)], rtol=1e-9)


@pytest.fixture
def read_held_shares(run, tmp_path):
    build_prices(255, restates_closes=True).to_csv(tmp_path / "prices.csv", index=False)

    def run_orders(*options, **shares):
        build_holdings(50_000, **shares).to_csv(tmp_path / "holdings.csv", index=False)
        (path := tmp_path / "orders.csv").unlink(missing_ok=True)
        files = ["--data", tmp_path / "prices.csv", "--holdings", tmp_path / "holdings.csv", "--out", path]
        result = run_cli("orders", run, *files, "--jobs=1", *options)
        return result.err if result.code else pd.read_csv(path, index_col="symbol")["held_shares"]["S00"]

    return run_orders


def test_split_of_a_stock_that_is_not_held_needs_no_answer(read_held_shares):
    assert read_held_shares(S03=10) == 0
    assert read_held_shares(S00=70) == 70


def test_answer_about_a_split_holds_until_the_position_changes(read_held_shares):
    assert "S00 2 for 1" in read_held_shares(S00=101)
    assert read_held_shares("--shares=old", S00=101) == read_held_shares(S00=101) == 202
    assert read_held_shares(S00=210) == 210
