"""`morrow forecast`, the live track record, and Backtrader strategies through the CLI and the API."""

import shutil
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import morrow
from datafeeds.common.csv_io import read_written_csv
from datafeeds.trading.conditions import TradingConditions
from datafeeds.trading.price_limits import detect_price_limits
from morrow.live.track_record import compute_track_record
from morrow.metrics.accuracy import compute_realized_outcomes
from strategies.backtrader_adapter.library import bt
from tests.app.cli_runner import ROOT, run_cli, run_python
from tests.markets import make_random_market, write_prices
from tests.walk_forward import MINIMAL_BUDGET

RUN_END_INDEX, LIVE_BAR_COUNT = 215, 21
STOP_LOSS = f"{ROOT / 'examples' / 'my_backtrader_strategy.py'}:StopLoss"


@pytest.fixture(scope="module")
def daily_runs(market, prices, tmp_path_factory):
    """A run used daily through a refit and a retune, a later run, and each day's output."""
    directory = tmp_path_factory.mktemp("daily")
    settings = MINIMAL_BUDGET | {"predictor": "birnn-pso", "test_start": market.dates[170], "jobs": 1}
    settings |= {"refit_every": 12, "retune_every": 60, "networks": 1}
    run = morrow.walkforward(
        data=write_prices(market.truncate_at(RUN_END_INDEX), directory / "prices"),
        out=directory / "run",
        **settings,
    )
    outputs = []
    for bar_index in range(RUN_END_INDEX, RUN_END_INDEX + LIVE_BAR_COUNT + 1):
        write_prices(market.truncate_at(bar_index), directory / "prices")
        outputs.append(run_cli("forecast", run.path, "--jobs=1"))
        assert outputs[-1].code == 0, outputs[-1].err
    return run, morrow.walkforward(data=prices, no_cache=True, **settings), [result.out for result in outputs]


def read_live_forecasts(run):
    return pd.concat(map(read_written_csv, sorted((run.path / "live" / "birnn-pso").iterdir())))


def test_daily_forecasts_match_later_backtest(daily_runs):
    run, later_run, _ = daily_runs
    record = read_live_forecasts(run).set_index(["date", "symbol"])
    expected = (
        later_run.forecasts.query("predictor == 'birnn-pso'").set_index(["date", "symbol"]).loc[record.index]
    )
    assert len(record) == 5 * (LIVE_BAR_COUNT + 1)
    pd.testing.assert_frame_equal(record.drop(columns="rank"), expected[record.columns[:-1]], rtol=1e-12)
    assert (record["rank"] == record.groupby("date")["tradable_1"].rank(ascending=False)).all()


def test_track_record_matches_manual_calculation(daily_runs):
    run, later_run, outputs = daily_runs
    merged = read_live_forecasts(run).merge(
        later_run.forecasts.query("predictor == 'birnn-pso'")[["date", "symbol", "actual_close"]]
    )
    matured = merged[merged["date"] < merged["date"].max()]
    hit_rate = ((matured["actual_close"] > matured["close"]) == (matured["forecast_return"] > 0)).mean()
    coverage = matured["actual_close"].between(matured["lower_80"], matured["upper_80"]).mean()
    backtest_accuracy = run.pooled_accuracy.iloc[0]
    lines = [" ".join(line.split()) for line in outputs[-1].splitlines()]
    assert any(
        line.startswith(
            f"Direction right {LIVE_BAR_COUNT} {hit_rate:.1%} {backtest_accuracy['hit_rate']:.1%}"
        )
        for line in lines
    )
    assert any(
        f"80% interval {LIVE_BAR_COUNT} {coverage:.1%} {backtest_accuracy['coverage_80']:.1%}" in line
        for line in lines
    )
    assert "No live forecast has come due" in outputs[0] and "The record is too short" in outputs[1]


def test_forecast_log_keeps_first_forecast_and_skips_test_period(daily_runs, market, tmp_path):
    run, before = daily_runs[0], read_live_forecasts(daily_runs[0])
    revised = write_prices(market.truncate_at(RUN_END_INDEX + 3), tmp_path / "revised")
    bars = pd.read_csv(revised / "S00.csv")
    bars.iloc[-1, 1:] *= 1.05
    bars.to_csv(revised / "S00.csv", index=False)
    assert run_cli("forecast", run.path, "--data", revised, "--jobs=1", "--out", tmp_path / "f.csv").code == 0
    assert "not recorded" in run_cli("forecast", run.path, "--end", market.dates[200].date(), "--jobs=1").out
    pd.testing.assert_frame_equal(read_live_forecasts(run), before)
    assert pd.read_csv(tmp_path / "f.csv", index_col="symbol")["close"]["S00"] == pytest.approx(
        bars["Close"].iloc[-1]
    )


def test_incremental_forecast_uses_same_factors_as_backtest(tmp_path):
    market = make_random_market(20, 420, seed=6)
    settings = MINIMAL_BUDGET | {
        "data": write_prices(market, tmp_path / "prices"),
        "predictor": "fastrnn",
        "jobs": 1,
    }
    settings |= {"test_start": market.dates[380], "refit_every": 20, "networks": 1}
    run = morrow.walkforward(end=market.dates[390].date(), out=tmp_path / "run", **settings)
    assert run.summary["model_settings"]["fastrnn"][0]["factors"] > 0
    assert run_cli("forecast", run.path, "--jobs=1", "--out", tmp_path / "f.csv").code == 0
    expected = morrow.walkforward(**settings).forecasts.query("predictor == 'fastrnn'")[-20:]
    live_forecasts = read_written_csv(tmp_path / "f.csv").sort_values("symbol")
    np.testing.assert_array_equal(live_forecasts["tradable_5"], expected["tradable_5"])


def test_track_record_interval_has_95_percent_coverage():
    market, rng = make_random_market(12, 1500, seed=5), np.random.default_rng(0)
    conditions = TradingConditions(market, None)
    realized = compute_realized_outcomes(conditions)
    predicted = 0.1 * np.nan_to_num(realized.returns) + rng.normal(0, 0.004, market.close.shape)
    cells = pd.MultiIndex.from_product([market.dates, market.symbols], names=["date", "symbol"])
    table = pd.DataFrame(
        {"forecast_return": predicted.ravel(), "tradable_1": predicted.ravel()}, cells
    ).reset_index()
    records = pd.concat(
        compute_track_record(
            table[12 * bar_index : 12 * (bar_index + 10)], table[: 12 * 800], conditions, realized
        )
        for bar_index in range(800, 1490, 10)
    )
    assert 0.9 < records["live"].between(records["low"], records["high"]).mean() < 0.99


@pytest.fixture(scope="module")
def stop_loss_run(prices, tmp_path_factory):
    cost_free_settings = {"commission_bps": 0, "slippage_bps": 0, "analyzers": [bt.analyzers.DrawDown]}
    directory = tmp_path_factory.mktemp("stops") / "run"
    return morrow.backtest(
        data=prices,
        predictor="ridge",
        strategy=[STOP_LOSS, "top-k"],
        jobs=1,
        out=directory,
        **cost_free_settings,
    )


def test_backtrader_strategy_gets_baselines_tear_sheet_and_analyzers(stop_loss_run):
    assert {("ridge", "StopLoss"), ("naive", "StopLoss"), ("naive", "equal-weight")} <= set(
        stop_loss_run.backtest_keys
    )
    assert list(stop_loss_run.path.rglob("*ridge*StopLoss*.html"))
    for key in [("ridge", "StopLoss"), ("ridge", "top-k")]:
        max_drawdown = stop_loss_run.analyses[key]["drawdown"].max.drawdown
        assert max_drawdown == pytest.approx(-100 * stop_loss_run.results["max_drawdown"][key])


def test_run_feeds_reproduce_equity_in_user_cerebro(stop_loss_run):
    from morrow.settings.plugins import load_plugin

    cerebro = bt.Cerebro()
    cerebro.broker.setcash(100_000)
    for feed in morrow.load_run(stop_loss_run.path).feeds(warm_up=100):
        cerebro.adddata(feed)
    cerebro.addstrategy(type("Mine", (load_plugin(STOP_LOSS),), {"__module__": __name__}))
    (strategy,) = cerebro.run()
    last_forecast = stop_loss_run.forecasts.query("predictor == 'ridge' and symbol == 'S03'").iloc[-1]
    assert strategy.getdatabyname("S03").tradable_5[0] == last_forecast["tradable_5"]
    total_return = stop_loss_run.results["total_return"]["ridge", "StopLoss"]
    assert (
        cerebro.broker.getvalue() == pytest.approx(100_000 * (1 + total_return), rel=1e-4)
        and abs(total_return) > 1e-3
    )


def test_orders_saves_stop_orders_and_logs_forecasts(stop_loss_run, tmp_path):
    result = run_cli("orders", stop_loss_run.path, "--out", tmp_path / "o.csv", "--jobs=1")
    assert result.code == 0, result.err
    bought = pd.read_csv(tmp_path / "o.csv", index_col="symbol").query("order_shares > 0")["order_shares"]
    stops = pd.read_csv(tmp_path / "o-resting.csv", index_col="symbol").query("type == 'Stop'")["shares"]
    assert len(bought) and (-stops).to_dict() == bought.to_dict()
    assert len(list((stop_loss_run.path / "live" / "ridge").iterdir())) == 1


EXIT_CODES_BY_RULE = {
    "self.data.close[1] > self.data.close[0]": 1,
    "len(self) < self.data.buflen() and self.data.close[1] > self.data.close[0]": 1,
    "self.ahead[0] > self.data.close[0]": 1,
    "self.data.close[-1] > self.data.close[0]": 0,
}


@pytest.mark.parametrize(("rule", "exit_code"), EXIT_CODES_BY_RULE.items())
def test_audit_detects_backtrader_lookahead(rule, exit_code, prices, tmp_path):
    source = f"""import backtrader as bt
class Mine(bt.Strategy):
    def __init__(self): self.ahead = self.data.close(1)
    def next(self): self.order_target_percent(target=0.5 + 0.4 * ({rule}))
"""
    (tmp_path / "mine.py").write_text(source, encoding="utf-8")
    options = ["--data", prices, "--predictor=naive", "--jobs=1", "--cuts=2"]
    result = run_cli("audit", *options, "--strategy", tmp_path / "mine.py:Mine")
    assert (result.code, "LEAK" in result.out) == (exit_code, bool(exit_code)), result


def test_rejected_orders_and_exog_delay_are_reported(market, prices, tmp_path, capsys):
    source = "import backtrader as bt\nclass Mine(bt.Strategy):\n    def next(self): self.sell()"
    (tmp_path / "mine.py").write_text(source, encoding="utf-8")
    oil = pd.DataFrame({"date": market.dates, "oil": market.close[:, 0]})
    morrow.backtest(data=prices, predictor="naive", strategy=f"{tmp_path / 'mine.py'}:Mine", exog=oil, jobs=1)
    stderr = " ".join(capsys.readouterr().err.split())
    assert "needs --shorts" in stderr and "used 1 day after" in stderr and "--exog-delay 0" in stderr


def test_ordinary_day_starts_no_worker_and_estimates_conditions_once(
    daily_runs, market, tmp_path, monkeypatch
):
    run, later_run, _ = daily_runs
    run_directory = shutil.copytree(run.path, tmp_path / "run", ignore=shutil.ignore_patterns("live"))
    data = write_prices(market.truncate_at(RUN_END_INDEX + 1), tmp_path / "prices")
    detect_limits = Mock(wraps=detect_price_limits)
    monkeypatch.setattr("datafeeds.trading.conditions.detect_price_limits", detect_limits)
    monkeypatch.setattr("morrow.runtime.pool._create_executor", Mock(side_effect=AssertionError))
    result = run_cli("forecast", run_directory, f"--data={data}", "--jobs=2", "--no-cache")
    assert result.code == 0, result.err
    assert detect_limits.call_count == 1
    (record,) = map(read_written_csv, (run_directory / "live" / "birnn-pso").iterdir())
    expected = record[["date", "symbol"]].merge(later_run.forecasts.query("predictor == 'birnn-pso'"))
    np.testing.assert_allclose(record["forecast_return"], expected["forecast_return"], rtol=1e-12)


def test_live_command_and_tuner_import_no_slow_scipy_package():
    script = "import sys, morrow.cli.commands.live, tuners.msoa; print(*sys.modules)"
    result = run_python("-c", script)
    assert result.code == 0, result.err
    assert not {"scipy.stats", "scipy.optimize"} & set(result.out.split())
