"""The `--json` option, the explanations beside the orders, and the output of `morrow live`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import morrow
from morrow.cli.json_output import convert_to_json
from morrow.results.run_directory import write_results
from tests.app.cli_runner import read_files, run_cli, run_python

PRINTING_PLUGIN = """import atexit, os, sys
print("on import")
atexit.register(print, "on exit")
def allocate(now):
    os.write(1, b"on descriptor")
    print("on original stream", file=sys.__stdout__)
    return now.held * 0 + 0.2
"""
MAIN_WITHOUT_PAGES = """import sys, morrow.run, morrow.__main__
morrow.run._render_with_fallback = lambda *_: ()
morrow.__main__.main(sys.argv[1:])
"""


def parse_json(result, expected_code=0):
    assert result.code == expected_code, result.err
    return json.loads(result.out, parse_constant=pytest.fail)


def save_backtest(directory, **settings):
    """Backtest ridge, and save the run under `directory` without its slow pages."""
    return write_results(morrow.backtest(predictor="ridge", jobs=1, **settings), directory / "run", [])


@pytest.fixture(scope="module")
def weekly_run(prices, tmp_path_factory):
    settings = {"strategy": "top-k", "max_holdings": 2, "rebalance": "weekly"}
    return morrow.load_run(save_backtest(tmp_path_factory.mktemp("weekly"), data=prices, **settings))


@pytest.fixture(scope="module")
def saved_run(market, prices, tmp_path_factory):
    settings = {"strategy": "top-k", "max_holdings": 2, "swap": 0, "slippage_bps": 5}
    dates = {"test_start": market.dates[180], "end": market.dates[245].date()}
    return save_backtest(tmp_path_factory.mktemp("daily"), data=prices, **settings, **dates)


@pytest.fixture
def run(saved_run, tmp_path):
    return shutil.copytree(saved_run, tmp_path / "run")


def test_values_are_converted_to_json_types():
    table = pd.DataFrame({"date": pd.to_datetime(["2024-01-02", None]), "value": [np.inf, 1.5]})
    assert json.dumps(
        convert_to_json({1: table, "rest": (np.True_, np.float32("nan"), pd.NA, Path("a"))})
    ) == (
        '{"1": [{"date": "2024-01-02", "value": null}, {"date": null, "value": 1.5}], '
        '"rest": [true, null, null, "a"]}'
    )


def test_plugin_output_stays_out_of_json(prices, tmp_path):
    (tmp_path / "printing.py").write_text(PRINTING_PLUGIN, encoding="utf-8")
    options = ["--predictor=naive", "--jobs=1", "--strategy", f"{tmp_path / 'printing.py'}:allocate"]
    result = run_python(
        "-c", MAIN_WITHOUT_PAGES, "backtest", "--json", "--data", prices, *options, "--out", tmp_path / "run"
    )
    assert parse_json(result)["performance"][0]["strategy"] == "allocate"
    assert all(f"on {event}" in result.err for event in ("import", "exit", "descriptor", "original stream"))


def test_walkforward_forecast_and_compare_print_json(weekly_run, prices, tmp_path, monkeypatch):
    monkeypatch.setattr("morrow.run._render_with_fallback", lambda *_: ())
    options = ["--data", prices, "--predictor=ridge", "--jobs=1", "--out", tmp_path / "run"]
    summary = parse_json(run_cli("walkforward", "--json", *options))
    assert (summary["path"], summary["performance"]) == (str(tmp_path / "run"), [])
    forecast = parse_json(run_cli("forecast", tmp_path / "run", "--json"))
    assert (forecast["date"], forecast["is_stale"], len(forecast["forecasts"])) == ("2016-01-01", True, 5)
    assert forecast["notes"][0].startswith("STALE DATA")
    arguments = [weekly_run.path, tmp_path / "run", "--out", tmp_path / "comparison.html"]
    assert len(parse_json(run_cli("compare", *arguments, "--json"))["runs"]) == 2


def test_user_error_is_printed_as_json(tmp_path):
    assert "no such directory" in parse_json(run_cli("orders", tmp_path / "absent", "--json"), 2)["error"]


def test_orders_show_traded_forecast_and_verdict_without_empty_rows(weekly_run):
    result = run_cli("orders", weekly_run.path, "--json")
    output = parse_json(result)
    forecasts = weekly_run.forecasts.query("predictor == 'ridge' and actual_close.isna()").set_index("symbol")
    returns = np.expm1(forecasts[["tradable_1", "tradable_5", "tradable_20"]])
    expected = returns.apply(lambda row: np.interp(output["holding_bars"], [1, 5, 20], row), axis=1).nlargest(
        2
    )
    assert {row["symbol"]: row["traded_forecast"] for row in output["orders"]} == pytest.approx(
        dict(expected)
    )
    assert [symbol for symbol in forecasts.index if symbol in result.err] == sorted(expected.index)
    assert f"{expected.iloc[0]:+.3%}" in result.err
    assert weekly_run.verdict[0] in result.err


def test_account_catches_up_between_rebalancings_on_request(weekly_run, tmp_path):
    (tmp_path / "cash.csv").write_text("symbol,shares\nCASH,100000\n", encoding="utf-8")
    arguments = ["orders", weekly_run.path, "--holdings", tmp_path / "cash.csv", "--json"]
    waiting = parse_json(run_cli(*arguments))
    assert waiting["orders"] == [] and "--rebalance-now" in " ".join(waiting["notes"])
    assert len(parse_json(run_cli(*arguments, "--rebalance-now"))["orders"]) == 2


@pytest.mark.parametrize(("now", "expected_code"), [("2016-01-04 12:00", 0), ("2016-01-05 00:00", 3)])
def test_live_account_advances_but_lists_orders_only_for_current_data(now, expected_code, run, monkeypatch):
    monkeypatch.setattr(pd.Timestamp, "now", lambda timezone: pd.Timestamp(now, tz=timezone))
    output = parse_json(run_cli("live", "--jobs=1", run, "--json"), expected_code)
    assert (output["date"], output["new_bar_count"], output["range_status"]) == ("2016-01-01", 14, "inside")
    assert (output["is_stale"], bool(output["orders"])) == (expected_code == 3, expected_code == 0)
    page = Path(output["report"]).read_text("utf-8")
    assert f"Now {output['equity']:,.0f}, against" in page
    assert ("<th>Order</th>" in page) != output["is_stale"] == ("STALE DATA" in page)
    files = read_files(run / "live")
    assert run_cli("live", "--jobs=1", run).code == expected_code
    assert read_files(run / "live") == files


def test_live_page_shows_broker_slippage_and_forecast_record(market, run, tmp_path):
    assert run_cli("live", "--jobs=1", run, "--end", market.dates[-3].date()).code == 3
    fill = {"date": market.dates[-2], "symbol": "S00", "shares": 10, "price": market.open[-2, 0] * 1.002}
    pd.DataFrame([fill]).to_csv(tmp_path / "fills.csv", index=False)
    output = parse_json(run_cli("live", "--jobs=1", run, "--fills", tmp_path / "fills.csv", "--json"), 3)
    page = Path(output["report"]).read_text("utf-8")
    assert "<td>Direction right</td><td>1</td>" in page
    assert "No export covers 2016-01-01" in page
    assert "20.0 bps, where the backtest assumes 5.0" in page
    assert "<td>S00</td><td>20.0</td><td>5.0</td>" in page
