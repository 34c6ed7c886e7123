import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import morrow
from tests.app.cli_runner import read_files, run_cli

FINAL_EQUITY = {1: "96,100", 2: "106,600"}


@pytest.fixture(
    params=sorted(Path(__file__).parent.glob("format-*")), ids=lambda run_directory: run_directory.name
)
def run_directory(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "run")


def assert_tables_match(run, run_directory):
    for file in run_directory.glob("*.csv"):
        stored, loaded = pd.read_csv(file), getattr(run, file.stem)
        assert len(loaded) == len(stored), file.name
        assert set(stored) <= set(loaded), file.name
        for column in stored.dropna(axis=1, how="all").select_dtypes("number"):
            np.testing.assert_allclose(loaded[column].astype(float), stored[column], rtol=1e-12, atol=1e-15)


def test_released_run_loads_all_tables_and_models(run_directory):
    run = morrow.load_run(run_directory)
    assert_tables_match(run, run_directory)
    assert set(run.models) == {file.stem for file in (run_directory / "models").iterdir()}
    assert run.verdict[0] in repr(run)
    assert run.trials[["evaluations", "parameter_count"]].isna().all(axis=None)


def test_released_run_renders_report(run_directory, tmp_path):
    run = morrow.load_run(run_directory)
    copy = run.save(tmp_path / "copy")
    page = (copy / "report.html").read_text("utf-8")
    assert run.verdict[0] in page
    assert f"100,000 became {FINAL_EQUITY[run.summary['format']]} after costs" in page
    assert all("Key Performance" in sheet.read_text("utf-8") for sheet in (copy / "tearsheets").iterdir())
    assert len(list((copy / "tearsheets").iterdir())) == 6
    assert_tables_match(morrow.load_run(copy), run_directory)


def test_released_settings_reproduce_run(run_directory):
    released = morrow.load_run(run_directory)
    repeated = morrow.backtest(run_directory / "settings.toml", jobs=1)
    key_columns = ["predictor", "date", "symbol"]
    assert (
        repeated.forecasts[key_columns].to_numpy().tolist()
        == released.forecasts[key_columns].to_numpy().tolist()
    )
    np.testing.assert_allclose(repeated.forecasts["close"], released.forecasts["close"])
    assert set(released.backtest_keys) <= set(repeated.backtest_keys)
    cell = ("naive", "equal-weight"), "total_return"
    assert repeated.results.loc[cell] == pytest.approx(released.results.loc[cell], abs=1e-3)


@pytest.mark.parametrize("predictor", ["birnn-msoa", "ridge"])
def test_orders_refit_models_of_released_run(predictor, run_directory, tmp_path):
    out = tmp_path / "orders.csv"
    result = run_cli("orders", run_directory, "--predictor", predictor, "--out", out, "--jobs=1")
    assert result.code == 0, result.err
    assert "fitted again" in result.err and "earlier version of markowitz-guarded" in result.out
    orders = pd.read_csv(out)
    assert set(orders["date"]) == {"2013-03-01"}
    assert orders["forecast_return"].abs().between(1e-9, 0.05).all()
    assert orders["target_weight"].sum() == pytest.approx(1)


def test_orders_preserve_released_live_record(tmp_path):
    run_directory = shutil.copytree(Path(__file__).parent / "format-2", tmp_path / "run")
    before = read_files(run_directory)
    result = run_cli("orders", run_directory, "--end=2013-02-07", "--jobs=1")
    assert result.code == 0, result.err
    after = read_files(run_directory)
    assert before.items() <= after.items()
    assert after.keys() - before.keys() == {
        "live/birnn-msoa/2013-02-07.csv",
        "orders/2013-02-07-birnn-msoa.markowitz-guarded.csv",
    }
    assert re.search(r"Direction right +4 ", result.out)
