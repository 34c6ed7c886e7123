"""The daily commands after the data or the run directory has changed."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import morrow
from datafeeds.prices.split_ratios import compute_share_steps
from morrow.live.splits import detect_splits
from tests.app.cli_runner import run_cli
from tests.markets import write_prices

pytestmark = pytest.mark.usefixtures("without_pages")

RUN_END_INDEX = 230


@pytest.fixture(scope="module")
def settings(market):
    return {"predictor": "ridge", "test_start": market.dates[170], "refit_every": 40, "jobs": 1}


@pytest.fixture(scope="module")
def expected_forecasts(prices, settings):
    return morrow.walkforward(data=prices, **settings).forecasts.query("predictor == 'ridge'")


def make_run_on_wrong_bar(market, settings, directory, columns, bar_index=RUN_END_INDEX):
    data = write_prices(market.truncate_at(RUN_END_INDEX), directory / "prices")
    bars = pd.read_csv(data / "S00.csv", dtype={"Volume": float})
    bars.loc[bar_index, columns] *= 1.05
    bars.to_csv(data / "S00.csv", index=False)
    return morrow.walkforward(data=data, out=directory / "run", **settings).path


@pytest.mark.parametrize(
    ("columns", "wrong_index", "last_indices"),
    [
        (["High", "Close", "Adj Close"], 230, [230, 232]),
        (["Volume"], 230, [230]),
        (["High", "Close", "Adj Close"], 200, [200]),
    ],
    ids=["close", "volume", "earlier-fold"],
)
def test_forecast_uses_corrected_bar(
    columns, wrong_index, last_indices, market, prices, settings, expected_forecasts, tmp_path
):
    run_directory = make_run_on_wrong_bar(market, settings, tmp_path, columns, wrong_index)
    for date in market.dates[last_indices]:
        output_path = tmp_path / f"{date.date()}.csv"
        options = ["--data", prices, "--end", date.date(), "--out", output_path, "--jobs=1"]
        result = run_cli("forecast", run_directory, *options)
        assert result.code == 0, result.err
        names = ["forecast_return", "tradable_1", "tradable_5"]
        np.testing.assert_allclose(
            pd.read_csv(output_path).sort_values("symbol")[names],
            expected_forecasts[expected_forecasts["date"] == date][names],
            rtol=1e-6,
        )


@pytest.fixture(scope="module")
def universe_run(market, prices, settings, tmp_path_factory):
    directory, end = tmp_path_factory.mktemp("universe"), market.dates[RUN_END_INDEX].date()
    spells = pd.DataFrame({"symbol": market.symbols, "start": "2015-01-01", "end": end})
    spells.to_csv(directory / "members.csv", index=False)
    options = {"universe": directory / "members.csv", "end": end, "strategy": "top-k"}
    return morrow.backtest(data=prices, out=directory / "run", **options, **settings).path


@pytest.mark.parametrize("command", ["orders", "forecast"])
def test_expired_universe_is_named(command, universe_run, market):
    result = run_cli(command, universe_run, "--jobs=1")
    assert result.code == 2
    assert f"No stock is in --universe on the last date, {market.dates[-1].date()}" in result.err
    assert f"ends on {market.dates[RUN_END_INDEX].date()}" in result.err


def edit_file(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text("utf-8"), count=1)
    assert count == 1
    path.write_text(text, encoding="utf-8")


@pytest.mark.parametrize("has_checksums", [True, False])
@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        ('"ridge"', '"gbm"', "predictor.*gbm"),
        ('"top-k"', '"markowitz-msoa"', "strateg.*markowitz-msoa"),
        (r"horizons = \[", "horizons = [3,", "horizons.*3"),
    ],
)
def test_edited_settings_are_refused(pattern, replacement, message, has_checksums, universe_run, tmp_path):
    directory = shutil.copytree(universe_run, tmp_path / "run")
    edit_file(directory / "settings.toml", pattern, replacement)
    if not has_checksums:
        (directory / "checksums.json").unlink()
    result = run_cli("orders", directory, "--jobs=1")
    assert result.code == 2
    assert re.search(f"settings.toml.*was edited.*{message}", result.err)


@pytest.mark.parametrize(
    ("file", "pattern", "replacement", "message"),
    [
        ("settings.toml", "refit_every = 40", "refit_every = 7", "refit_every was 40 and is now 7"),
        ("summary.json", '"last_date"', '"final_date"', "summary.json"),
    ],
)
def test_any_other_edit_is_refused(file, pattern, replacement, message, universe_run, tmp_path):
    directory = shutil.copytree(universe_run, tmp_path / "run")
    edit_file(directory / file, pattern, replacement)
    with pytest.raises(morrow.RunDirectoryError, match=message):
        morrow.load_run(directory)


def test_edited_path_is_accepted(universe_run, market, tmp_path):
    directory = shutil.copytree(universe_run, tmp_path / "run")
    pd.DataFrame({"symbol": market.symbols, "start": "2015-01-01", "end": ""}).to_csv(
        directory / "current.csv", index=False
    )
    edit_file(directory / "settings.toml", r'"[^"]*members\.csv"', '"current.csv"')
    result = run_cli("orders", directory, "--jobs=1")
    assert result.code == 0, result.err


@pytest.mark.parametrize(("first_index", "expected"), [(-1, {}), (0, {"S00": 2.0})])
def test_corrected_last_close_is_not_a_split(first_index, expected, market):
    closes = market.close[:, 0].copy()
    closes[first_index:] *= 2
    forecasts = pd.DataFrame({"symbol": "S00", "date": market.dates, "close": closes})
    assert detect_splits(forecasts, market, compute_share_steps(market)) == expected


@pytest.mark.parametrize("restates_closes", [False, True])
@pytest.mark.parametrize("ratios", [[3.5], [1 / 7.5], [1.48], [4 / 3], [1 / 20], [20], [1.5, 3], [1.3, 1.4]])
def test_split_ratio_is_exact_despite_a_dividend(ratios, restates_closes, market):
    (dividends, splits), expected = np.ones((2, len(market), 1)), np.prod(ratios)
    dividends[210], splits[220 : 220 + len(ratios), 0] = 1.0317, ratios
    quotes = market.close / dividends.cumprod(0) / (expected if restates_closes else splits.cumprod(0))
    adjusted = replace(market, close=market.close / 1.0317 / expected, raw_close=quotes)
    # A run with an earlier `end` has closes that are already adjusted for the dividend.
    for run_closes in (market.close[:200, 0], market.close[:200, 0] / 1.0317):
        forecasts = pd.DataFrame({"symbol": "S00", "date": market.dates[:200], "close": run_closes})
        actual = detect_splits(forecasts, adjusted, compute_share_steps(adjusted))
        assert actual["S00"] == pytest.approx(expected)
        # The run has no forecast of S01, as for a later member of the universe.
        assert actual.get("S01") == (None if restates_closes else pytest.approx(expected))
