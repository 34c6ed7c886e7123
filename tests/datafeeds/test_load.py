"""The sample, selection, calendars, the benchmark and the settings."""

import subprocess
import sys
from pathlib import Path

import arch.data.sp500
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pydantic import ValidationError

from datafeeds.common.cache import NullCache
from datafeeds.common.errors import DataError, SettingsError
from datafeeds.load import SAMPLE_PATH, load_market
from datafeeds.readers import read_forecasts
from datafeeds.settings import DataSettings
from morrow.settings import Settings
from morrow.settings.toml_file import read_settings, write_settings
from tests.datafeeds.helpers import (
    assert_same_market,
    get_date_strings,
    get_note_rules,
    load_test_market,
    make_daily_frame,
)


def test_sample_is_adjusted_and_has_benchmark():
    market, source = load_test_market(), pd.read_csv(SAMPLE_PATH)
    apple = source[source["Ticker"] == "AAPL"]
    assert market.symbols == ("AAPL", "FB", "GOOG", "IBM", "MSFT")
    assert np.isfinite(market.close[:, 1]).sum() == 196
    assert_allclose(market.open[:, 0], apple["Open"] * apple["Adj Close"] / apple["Close"])
    assert_allclose(market.volume[0, 0], apple["Volume"].iloc[0] * 4, rtol=1e-6)
    assert_allclose(market.benchmark.close, arch.data.sp500.load()["Close"].reindex(market.dates))
    assert market.benchmark.has_dividends is False
    assert "sample" in get_note_rules(market) and market.periods_per_year == 252


def test_tickers_and_dates_select_inclusively():
    data = make_daily_frame(**{"BRK-B": [1.0] * 5, "AAA": 20, "ZZZ": 300})
    market = load_test_market(data, tickers="zzz,brk.b", start="2024-01-16", end="2024-01-18")
    assert (market.symbols, get_date_strings(market)) == (
        ("BRK-B", "ZZZ"),
        ["2024-01-16", "2024-01-17", "2024-01-18"],
    )
    with pytest.raises(SettingsError, match=r"--tickers.*NOPE"):
        load_test_market(data, tickers="AAA,NOPE")
    with pytest.raises(DataError, match=r"2024-01-15.*2024-01-19"):
        load_test_market(data, start="2025-01-01")


def test_missing_path_error_names_path_and_option(tmp_path):
    with pytest.raises(DataError, match=r"nowhere\.csv.*--data"):
        load_test_market(tmp_path / "nowhere.csv")


def test_calendar_is_union_of_exchange_dates():
    cairo = pd.Series([5.0, 5.5], pd.to_datetime(["2024-01-14", "2024-01-15"]).tz_localize("Africa/Cairo"))
    market = load_test_market({"CAIRO": cairo, "NY": make_daily_frame(close=[10, 11])})
    assert_array_equal(market.close, [[5, np.nan], [5.5, 10], [np.nan, 11]])


@pytest.mark.parametrize(("freq", "expected"), [("B", 252), ("D", 365), ("W", 52), ("ME", 12), ("h", 8760)])
def test_periods_per_year_follows_frequency(freq, expected):
    prices = pd.Series(10.0, pd.date_range("2000-01-01", periods=400, freq=freq))
    assert load_test_market(prices).periods_per_year == expected
    assert load_test_market(prices, periods_per_year=7).periods_per_year == 7


def test_periods_per_year_counts_irregular_calendar():
    dates = pd.bdate_range("2010", "2020", freq="C", weekmask="Sun Mon Tue Wed Thu")
    assert load_test_market(pd.Series(10.0, dates[dates.month != 3])).periods_per_year == 239


def test_separate_date_and_time_columns_are_joined(load_content):
    market = load_content("<DATE>,<TIME>,<CLOSE>\n20240115,93000,10\n20240115,93500,11\n", end="2024-01-15")
    assert list(market.dates.strftime("%H:%M")) == ["09:30", "09:35"]


def test_utc_timestamps_on_previous_date_require_timezone(load_content):
    timestamps = pd.bdate_range("2024-01-15", periods=5, tz="Asia/Tokyo")
    content = "time,close\n" + "".join(f"{timestamp.timestamp():.0f},10\n" for timestamp in timestamps)
    with pytest.raises(DataError, match="--timezone"):
        load_content(content)
    assert get_date_strings(load_content(content, timezone="Asia/Tokyo"))[0] == "2024-01-15"


WINTER_HOURS, SUMMER_HOURS = (
    pd.date_range(f"2024-{month}-15 10:00", periods=4, freq="h", tz="America/New_York") for month in (1, 7)
)


@pytest.mark.parametrize("zone", ["Europe/Paris", "America/Chicago"])
@pytest.mark.parametrize("field", ["data", "exog", "benchmark", "fx"])
def test_intraday_sources_in_two_timezones_require_timezone(zone, field):
    hours = WINTER_HOURS.append(SUMMER_HOURS)
    prices, other = pd.Series(10.0, hours, name="AAA"), pd.Series(1.0, hours.tz_convert(zone), name="EURUSD")
    sources = {"data": [prices, other]} if field == "data" else {"data": prices, field: other}
    with pytest.raises(DataError, match="--timezone"):
        load_test_market(**sources)
    assert len(load_test_market(**sources, timezone="UTC")) == 8


def test_intraday_forecasts_in_another_timezone_require_timezone():
    prices = pd.Series(10.0, WINTER_HOURS, name="AAA")
    forecasts = pd.Series([0.001, 0.002], WINTER_HOURS[1:3].tz_convert("America/Chicago"), name="AAA")
    with pytest.raises(DataError, match=r"UTC-5 in the prices, UTC-6 in .*--forecasts.*--timezone"):
        read_forecasts(forecasts, load_test_market(prices), DataSettings())
    panels = read_forecasts(
        forecasts, load_test_market(prices, timezone="UTC"), DataSettings(timezone="UTC")
    ).panels
    assert_array_equal(panels[0][:, 0], [np.nan, 0.001, 0.002, np.nan])


def test_winter_and_summer_files_share_a_timezone():
    market = load_test_market([pd.Series(10.0, hours, name="AAA") for hours in (WINTER_HOURS, SUMMER_HOURS)])
    assert market.dates.hour.tolist() == [10, 11, 12, 13] * 2


def test_twelve_hour_bars_are_intraday():
    market = load_test_market(pd.Series(10.0 + np.arange(40), pd.date_range("2024", periods=40, freq="12h")))
    assert (len(market), market.periods_per_year) == (40, 730)


def test_mixed_frequencies_raise():
    data = {freq: pd.Series(10.0, pd.date_range("2020", periods=20, freq=freq)) for freq in ("B", "ME")}
    with pytest.raises(DataError, match=r"daily.*monthly"):
        load_test_market(data)


def test_benchmark_loads_from_symbol_or_file(write_file):
    data = make_daily_frame(AAA=[1, 1, 1, 1], INDEX=[100, 101, 102, 103])
    assert load_test_market(data).benchmark is None
    assert load_test_market(benchmark="equal-weight").benchmark is None
    assert_array_equal(
        load_test_market(data, tickers="AAA", benchmark="INDEX").benchmark.close, data["INDEX"]
    )
    path = write_file("Date,Close,Adj Close\n2024-01-16,50,49\n2024-01-18,51,51\n", "SPY.csv")
    benchmark = load_test_market(data, benchmark=path).benchmark
    assert_allclose(benchmark.close, [np.nan, 49, 49, 51])
    assert (benchmark.name, benchmark.has_dividends) == ("SPY", True)
    with pytest.raises(DataError, match=r"2024-01-15.*2024-01-18.*--benchmark"):
        load_test_market(data, benchmark=make_daily_frame("2020-01-06", close=[1, 1]))
    with pytest.raises(DataError, match=r"missing\.csv.*--benchmark"):
        load_test_market(data, benchmark="missing.csv")


@pytest.mark.parametrize(
    "invalid_settings",
    [
        *({"risk_free": rate} for rate in (4, "0.5", "nan", "500%", -1, "")),
        *({"splits": text} for text in ("ACME", "ACME:2024-01-15=0", "ACME:2024-01-15=1/0", "ACME:soon=2")),
        {"columns": "colour=Red"},
        {"timezone": "Mars/Olympus"},
        {"exog_delay": -1},
        {"periods_per_year": 0},
        {"start": "2024-02-01", "end": "2024-01-01"},
        {"data": 3},
    ],
)
def test_invalid_settings_raise(invalid_settings):
    with pytest.raises(ValidationError):
        DataSettings(**invalid_settings)


def test_settings_with_frames_round_trip_through_toml(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_daily_frame(close=[7.0, 8.0]).to_csv("OTHER.csv")
    settings = DataSettings(
        data=[
            {"000938": make_daily_frame(close=[10.1, 11.3]), "a/b": make_daily_frame(Close=[3, 4])["Close"]},
            tmp_path / "OTHER.csv",
        ],
        exog=make_daily_frame("2024-01-10", value=[1.5] * 4)["value"],
        benchmark=make_daily_frame(close=[1, 1.1]),
        universe=pd.DataFrame({"symbol": ["000938"], "start": [pd.Timestamp("2020")], "end": [pd.NaT]}),
        risk_free="35%",
        start="2024-01-01",
    )
    market = load_market(settings, NullCache())
    write_settings(Settings(**dict(settings)), Path())
    monkeypatch.chdir(tmp_path.parent)
    reloaded = read_settings(tmp_path / "settings.toml")
    assert_same_market(load_market(reloaded, NullCache()), market)
    assert market.risk_free[0] == 0.35


def test_settings_module_imports_no_numerical_library():
    check = (
        "import sys, datafeeds.settings; sys.exit(bool({'pandas', 'numpy', 'pyarrow'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", check], cwd=Path(__file__).parents[2]).returncode == 0


def test_benchmark_without_dividend_data_has_unknown_status():
    settings = DataSettings(
        data={"A": make_daily_frame(close=[10, 11])}, benchmark=make_daily_frame(close=[1, 1.1])
    )
    assert load_market(settings, NullCache()).benchmark.has_dividends is None
