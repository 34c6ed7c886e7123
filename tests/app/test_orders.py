"""`morrow orders` reproduces the decisions of a backtest."""

import numpy as np
import pandas as pd
import pytest

import morrow
from tests.app.cli_runner import ROOT, run_cli
from tests.markets import make_random_market, write_prices
from tests.walk_forward import MINIMAL_BUDGET

pytestmark = pytest.mark.usefixtures("without_pages")

STRATEGY, RUN_END_INDEX = "markowitz-guarded", 215


@pytest.fixture(scope="module")
def runs(market, prices, tmp_path_factory):
    """A backtest on all the data, and the directory of one that ends earlier."""
    settings = MINIMAL_BUDGET | {
        "data": prices,
        "predictor": "ensemble",
        "members": "fastrnn-sho,ridge-pso",
        "strategy": STRATEGY,
    }
    settings |= {
        "test_start": market.dates[170],
        "refit_every": 20,
        "retune_every": 80,
        "jobs": 1,
        "no_cache": True,
    }
    run_directory = tmp_path_factory.mktemp("orders") / "run"
    morrow.backtest(**settings, end=market.dates[RUN_END_INDEX].date(), out=run_directory)
    return morrow.backtest(**settings), run_directory


def select_rows(table, predictor, date):
    return table[(table["predictor"] == predictor) & (table["date"] == date)]


@pytest.mark.parametrize(
    "bar_index", [190, RUN_END_INDEX, 222, 230, 255], ids=["earlier", "same", "no-refit", "refit", "retune"]
)
def test_orders_match_backtest_target_weights(bar_index, runs, market, tmp_path):
    (full_run, run_directory), date = runs, market.dates[bar_index]
    shares = (
        full_run.trades.query("predictor == 'ensemble' and date <= @date").groupby("symbol")["shares"].sum()
    )
    shares = shares.where(shares.abs() > 1e-9, 0)
    shares["CASH"], shares["OTHER"] = select_rows(full_run.equity, "ensemble", date)["cash"].item(), 7
    shares.to_csv(tmp_path / "holdings.csv")
    data = write_prices(market.truncate_at(bar_index), tmp_path / "fresh")
    result = run_cli(
        "orders",
        run_directory,
        "--data",
        data,
        "--holdings",
        tmp_path / "holdings.csv",
        "--out",
        tmp_path / "orders.csv",
        "--jobs=1",
        "--no-cache",
    )
    assert result.code == 0, result.err
    orders = pd.read_csv(tmp_path / "orders.csv", index_col="symbol")
    targets = (
        select_rows(full_run.weights, "ensemble", date)
        .set_index("symbol")["weight"]
        .reindex(orders.index, fill_value=0)
    )
    np.testing.assert_allclose(
        orders["forecast_return"],
        select_rows(full_run.forecasts, "ensemble", date)["forecast_return"],
        atol=1e-14,
    )
    np.testing.assert_allclose(orders["target_weight"], targets, atol=1e-7)
    assert "STALE DATA" in result.out
    assert "left alone: OTHER" in result.out


def test_orders_reuse_saved_networks_between_refits(runs, market, trained):
    result = run_cli(
        "orders",
        runs[1],
        "--predictor=fastrnn-sho",
        "--end",
        market.dates[222].date(),
        "--jobs=1",
        "--no-cache",
    )
    assert (result.code, trained) == (0, [])
    assert len(list((runs[1] / "orders").iterdir())) == 1


def test_orders_reject_different_price_history(runs, tmp_path):
    result = run_cli(
        "orders", runs[1], "--data", write_prices(make_random_market(5, 260, seed=9), tmp_path), "--jobs=1"
    )
    assert result.code == 2
    assert "prices of S00" in result.err


def test_orders_reject_data_missing_a_symbol(runs):
    result = run_cli("orders", runs[1], "--tickers=S00,S01,S02,S04", "--data", runs[0].settings.data[0])
    assert result.code == 2
    assert "The data lacks S03" in result.err


def test_new_external_forecasts_replace_stored_ones(runs, prices, tmp_path):
    forecasts = runs[0].forecasts.query("predictor == 'ridge-pso'")[["date", "symbol", "forecast_return"]]
    morrow.backtest(data=prices, forecasts=forecasts, strategy="top-k", jobs=1, out=tmp_path / "run")
    forecasts.assign(forecast_return=-forecasts["forecast_return"]).to_csv(tmp_path / "new.csv", index=False)
    result = run_cli(
        "orders", tmp_path / "run", "--forecasts", tmp_path / "new.csv", "--out", tmp_path / "o.csv"
    )
    assert result.code == 0, result.err
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "o.csv")["forecast_return"], -forecasts["forecast_return"][-5:]
    )


def test_orders_exclude_symbols_outside_run_and_report_stale_exog(market, prices, tmp_path):
    oil = pd.DataFrame({"date": market.dates[:220], "oil": np.arange(220.0)})
    settings = {"predictor": "ridge", "strategy": "top-k", "exog": oil, "jobs": 1, "out": tmp_path / "run"}
    morrow.backtest(
        data=write_prices(market.select_symbols(market.symbols[:4]), tmp_path / "four"), **settings
    )
    result = run_cli("orders", tmp_path / "run", "--data", prices)
    assert "S03" in result.out
    assert "S04" not in result.out
    assert "series oil has not changed since" in result.out


@pytest.mark.parametrize("strategy", ["top-k", "equal-weight"])
def test_only_new_account_invests_between_rebalances(strategy, prices, tmp_path):
    settings = {"predictor": "ridge", "strategy": "top-k", "rebalance": "monthly", "end": "2015-12-16"}
    run = morrow.backtest(data=prices, jobs=1, out=tmp_path / "run", **settings)
    (tmp_path / "cash.csv").write_text("symbol,shares\nCASH,100000\n", encoding="utf-8")
    invested_weights = []
    for name, holdings in {"new": [], "waiting": ["--holdings", tmp_path / "cash.csv"]}.items():
        options = ["--strategy", strategy, "--end", settings["end"], "--out", tmp_path / f"{name}.csv"]
        assert run_cli("orders", run.path, *options, *holdings).code == 0
        invested_weights.append(pd.read_csv(tmp_path / f"{name}.csv")["target_weight"].sum())
    assert invested_weights == pytest.approx([1, 0])


def test_edited_network_is_retrained(market, prices, tmp_path, trained):
    source = (ROOT / "docs" / "extending.md").read_text("utf-8").split("```python")[1].split("```")[0]
    (tmp_path / "net.py").write_text(source, encoding="utf-8")
    settings = {"data": prices, "predictor": f"{tmp_path / 'net.py'}:LastBar", "strategy": "top-k", "jobs": 1}
    run = morrow.backtest(**settings, end=market.dates[RUN_END_INDEX].date(), out=tmp_path / "run")
    (tmp_path / "net.py").write_text(source.replace("relu", "tanh"), encoding="utf-8")
    trained.clear()
    result = run_cli("orders", run.path, "--out", tmp_path / "orders.csv", "--jobs=1")
    assert trained and "fitted again" in result.err
    edited = morrow.walkforward(**settings, test_start=run.settings.test_start)
    expected = select_rows(edited.forecasts, "LastBar", market.dates[-1])["forecast_return"]
    np.testing.assert_allclose(pd.read_csv(tmp_path / "orders.csv")["forecast_return"], expected, atol=1e-14)
