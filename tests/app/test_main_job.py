import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import morrow
from morrow.audit.perturbations import scramble_market
from morrow.verdict.outcome import Outcome, classify_outcome
from tests.app.cli_runner import TINY_OPTIONS, read_files, run_cli, run_python
from tests.markets import remove_bars, write_prices
from tests.walk_forward import MINIMAL_BUDGET

FOLD_SETTINGS = {"refit_every": 25, "retune_every": 50}


@pytest.fixture(scope="module")
def main_job(prices, tmp_path_factory):
    directory = tmp_path_factory.mktemp("main") / "run"
    options = [
        *TINY_OPTIONS,
        "--data",
        prices,
        "--refit-every=25",
        "--retune-every=50",
        "--strategy=markowitz-msoa",
    ]
    return directory, run_python(
        "run_backtest.py", "--predictor=birnn-msoa", *options, "--jobs=2", "--no-cache", "--out", directory
    )


def test_backtest_writes_run_directory_and_prints_path(main_job):
    directory, result = main_job
    assert result.code == 0, result.err
    tables = [
        f"{name}.csv"
        for name in ("forecasts", "accuracy", "trades", "equity", "weights", "performance", "trials")
    ]
    others = [
        "report.html",
        "settings.toml",
        "tearsheets/birnn-msoa.markowitz-msoa.html",
        "models/birnn-msoa.npz",
    ]
    assert {*tables, *others} <= set(read_files(directory))
    assert json.loads((directory / "summary.json").read_text("utf-8"))["format"] == 3
    assert set(pd.read_csv(directory / "trials.csv")["fold"]) == {0, 2}
    assert "Sharpe" in result.out
    assert str(directory / "report.html") in result.out
    assert "Warning" not in result.err


def test_saved_settings_reproduce_run_byte_for_byte_with_one_job(main_job, tmp_path):
    directory, _ = main_job
    result = run_cli(
        "backtest",
        "--config",
        directory / "settings.toml",
        "--jobs=1",
        "--no-cache",
        "--out",
        tmp_path / "again",
    )
    assert result.code == 0, result.err
    first, second = read_files(directory), read_files(tmp_path / "again")
    assert [name for name in first | second if first.get(name) != second.get(name)] == []


def test_perturbing_later_data_changes_no_earlier_output(market, prices, tmp_path):
    cutoff_index = 236
    settings = {
        "test_start": market.dates[180],
        "no_cache": True,
        "jobs": 1,
        **FOLD_SETTINGS,
        **MINIMAL_BUDGET,
    }
    original = morrow.backtest(data=prices, **settings)
    for name, perturbed in {
        "scrambled": scramble_market(market, cutoff_index),
        "deleted": market.truncate_at(cutoff_index),
    }.items():
        run = morrow.backtest(data=write_prices(perturbed, tmp_path / name), adjusted=True, **settings)
        pd.testing.assert_frame_equal(run.trials, original.trials, check_exact=True)
        for table in ("forecasts", "weights", "trades", "equity"):
            before, after = (
                getattr(item, table).drop(columns="actual_close", errors="ignore") for item in (original, run)
            )
            assert not before.equals(after)
            before, after = (
                item[item["date"] <= market.dates[cutoff_index]].reset_index(drop=True)
                for item in (before, after)
            )
            assert len(before) > 50
            pd.testing.assert_frame_equal(before, after, check_exact=True)


def test_walkforward_defaults_to_sample_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run_cli("walkforward", "--predictor=drift", "--jobs=1")
    assert "built-in sample" in result.err
    (directory,) = (tmp_path / "runs").iterdir()
    assert set(morrow.load_run(directory).accuracy["symbol"]) == {"AAPL", "FB", "GOOG", "IBM", "MSFT", "ALL"}


def test_external_forecasts_trade_like_model_forecasts(prices):
    settings = {"data": prices, "strategy": "top-k", "jobs": 1}
    model_run = morrow.backtest(predictor="ridge", **settings)
    external_run = morrow.backtest(
        forecasts=model_run.forecasts.query("predictor == 'ridge'").filter(
            regex="date|symbol|return|tradable"
        ),
        **settings,
    )
    assert external_run.predictors == ["external", "naive"]
    np.testing.assert_array_equal(external_run.equity["equity"], model_run.equity["equity"])


def test_forecasts_are_independent_of_other_predictors(prices):
    settings = {"data": prices, "jobs": 1, "no_cache": True, **MINIMAL_BUDGET}
    single_run = morrow.walkforward(predictor="ridge-pso", **settings)
    combined_run = morrow.walkforward(predictor="drift,ridge-pso", ablate=True, seeds=2, **settings)
    assert combined_run.predictors == ["drift", "ridge-pso", "ridge", "ridge-nas", "naive"]
    assert "ridge-pso@1" in set(combined_run.forecasts["predictor"])
    np.testing.assert_array_equal(
        *(
            run.forecasts.query("predictor == 'ridge-pso'")["forecast_return"]
            for run in (single_run, combined_run)
        )
    )


def test_external_forecasts_are_scored_on_their_symbols_and_dates(market, prices, tmp_path):
    cells = pd.MultiIndex.from_product([market.dates[190:231], market.symbols[:2]], names=["date", "symbol"])
    constant = pd.DataFrame({"forecast_return": 1e-3}, cells).reset_index()
    run = morrow.backtest(data=prices, forecasts=constant, strategy="top-k", jobs=1)
    assert set(run.trades["symbol"]) == set(market.symbols[:2])
    assert (run.equity["date"].min(), run.equity["date"].max()) == (market.dates[190], market.dates[231])
    assert "covers 40%" in run.summary["notes"][0]
    repeated_run = morrow.backtest(run.save(tmp_path / "run") / "settings.toml", jobs=1)
    assert repeated_run.equity.equals(run.equity)


def test_nonbinding_volatility_target_adds_no_trades(market, prices):
    settings = {"data": prices, "predictor": "naive", "strategy": "markowitz-msoa", "fee": 10, "jobs": 1}
    settings["test_start"] = market.dates[-25]
    unconstrained, targeted = (
        morrow.backtest(**settings, volatility_target=target).trades for target in (None, 10)
    )
    assert (targeted["strategy"] == "markowitz-msoa").sum() <= (
        unconstrained["strategy"] == "markowitz-msoa"
    ).sum()


def test_infeasible_volatility_cap_holds_cash_without_skill_verdict(market, tmp_path):
    decline = np.exp(-0.01 * np.arange(len(market)))[:, None]
    falling = replace(
        market, **{name: getattr(market, name) * decline for name in ("open", "high", "low", "close")}
    )
    settings = {"data": write_prices(falling, tmp_path), "predictor": "drift", "jobs": 1}
    capped = morrow.backtest(
        **settings, strategy="markowitz-msoa", max_volatility=0.001, test_start=market.dates[-10]
    )
    assert "failed-solve" not in set(capped.events["kind"])
    negative_forecasts = pd.DataFrame({"date": market.dates, "symbol": "S00", "tradable_1": -0.01})
    cash_run = morrow.backtest(
        data=settings["data"], tickers="S00", forecasts=negative_forecasts, horizons=1, jobs=1
    )
    assert cash_run.performance["time_invested"].iloc[0] == capped.performance["time_invested"].iloc[0] == 0
    assert classify_outcome(cash_run) in (Outcome.NO_SKILL, Outcome.FORECASTING_SKILL)


def test_per_stock_fallback_for_short_history_is_reported(market, tmp_path):
    late_listing_market = remove_bars(market, np.arange(len(market))[:, None] < [150, 0, 0, 0, 0])
    run = morrow.walkforward(
        data=write_prices(late_listing_market, tmp_path), predictor="ridge", per_stock=True, jobs=1
    )
    assert "ridge: gave the naive forecast for S00" in run.summary["notes"][0]
