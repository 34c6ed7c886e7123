"""Reading forecasts and holdings, and round trips of the files that Morrow writes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from datafeeds.common.cache import NullCache
from datafeeds.common.csv_io import read_written_csv, write_csv
from datafeeds.common.errors import DataError, SettingsError
from datafeeds.market import BAR_FIELDS
from datafeeds.readers.external_forecasts import read_forecasts
from datafeeds.readers.holdings import Holdings, read_holdings
from datafeeds.settings import DataSettings
from morrow.cli.commands.data import show_data
from tests.datafeeds.helpers import load_test_market, make_daily_frame

EDGE_CASE_SYMBOLS = ["000938", "NA", "=1+1", "-X", "[bold]A", 'a,"b"']
SETTINGS = DataSettings()


@pytest.fixture(scope="module")
def market():
    return load_test_market(make_daily_frame(AAA=[10, 10.1, 10], BBB=[50, np.nan, 51]))


@pytest.mark.parametrize(
    "content",
    [
        "date,symbol,forecast_return\n2024-01-15,BBB,-0.02\n2024-01-16,aaa,0.01\n2024-01-16,BBB,0.03\n"
        "2024-01-16,ZZZ,0.5\n2030-01-01,AAA,0.01\n",
        "Date;BBB;AAA\n15.01.2024;-2%;\n16.01.2024;;1%\n",
        "predictor,date,symbol,close,forecast_return\nnaive,2024-01-15,BBB,50,0\n"
        "ridge,2024-01-15,BBB,50,-0.02\nridge,2024-01-16,AAA,10.1,0.01\n",
    ],
)
def test_read_forecasts_aligns_dates_and_symbols(write_file, market, content):
    expected = [[np.nan, -0.02], [0.01, np.nan], [np.nan, np.nan]]
    assert_array_equal(read_forecasts(write_file(content), market, SETTINGS).panels[0], expected)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,2024-01-15,AAA,10.2", "look like prices"),
        ("a,2024-01-15,ZZZ,0.01", "no forecast for AAA, BBB"),
        ("a,2024-01-15,AAA,0.01\na,2024-01-15,AAA,0.02", "different forecasts for AAA on 2024-01-15"),
        ("a,2024-01-15,AAA,0.01\nb,2024-01-15,AAA,0.02", "several predictors"),
    ],
)
def test_read_forecasts_rejects_invalid_rows(write_file, market, rows, message):
    with pytest.raises(DataError, match=message):
        read_forecasts(write_file(f"predictor,date,symbol,forecast_return\n{rows}\n"), market, SETTINGS)


def test_read_forecasts_rejects_dates_without_bars():
    shifted = pd.DataFrame({"AAA": 0.01}, pd.date_range("2024-01-15", periods=14))
    with pytest.raises(DataError, match="2024-01-20 has no bar"):
        read_forecasts(shifted, load_test_market(make_daily_frame(AAA=[10] * 10)), SETTINGS)


def test_read_holdings_sums_positions_and_reads_cash(write_file):
    path = write_file(
        'My account\nSymbol,Quantity\nbrk.b,5\nBRK.B,2.5\n000938,-3\nCash,"$1,000.50"\nTotal,9\n'
    )
    assert read_holdings(path, SETTINGS, ["BRK-B"]) == Holdings({"BRK-B": 7.5, "000938": -3}, 1000.5)
    with pytest.raises(DataError, match="row 2: AAA"):
        read_holdings(write_file("symbol,shares\nAAA,\nCASH,1\n"), SETTINGS)


def test_written_csv_round_trips_exactly(tmp_path):
    frame = pd.DataFrame(
        {
            "symbol": [None, *EDGE_CASE_SYMBOLS, "'quoted", "two\nlines"],
            "digits": [f"{number:03d}" for number in range(9)],
            "date": pd.date_range("2024-01-15", periods=9, unit="us"),
            "time": pd.date_range("2024-01-15", periods=9, freq="5min", unit="us"),
            "=name": [np.nan, np.inf, 1e-300, 1e22, *np.random.default_rng(0).normal(size=5)],
            "whole": -np.arange(9.0),
            "count": range(9),
            "flag": True,
        }
    )
    write_csv(frame, tmp_path / "table.csv")
    pd.testing.assert_frame_equal(read_written_csv(tmp_path / "table.csv"), frame, check_exact=True)
    unparsed = pd.read_csv(tmp_path / "table.csv")
    assert unparsed["symbol"][3] == "'=1+1"
    assert unparsed["date"][0] == "2024-01-15"
    assert "'=name" in unparsed


@pytest.mark.parametrize("last", [10.7, 4.9])
def test_data_command_output_round_trips(tmp_path, capsys, last):
    close = np.array([10.1, 10.3, last])
    data = {
        symbol: make_daily_frame(open=close * 0.99, close=close, adj_close=close / 3)
        for symbol in EDGE_CASE_SYMBOLS
    }
    show_data(DataSettings(data=data), NullCache(), tmp_path / "clean.csv")
    before, after = load_test_market(data), load_test_market(tmp_path / "clean.csv")
    assert after.symbols == before.symbols == tuple(sorted(EDGE_CASE_SYMBOLS))
    for name in BAR_FIELDS:
        assert_array_equal(getattr(after, name), getattr(before, name))
    assert list(read_written_csv(tmp_path / "clean.csv"))[:7] == ["symbol", "date", *BAR_FIELDS]
    printed = capsys.readouterr().out
    assert "[bold]A" in printed and "adj_close = adj_close" in printed


def test_data_command_does_not_overwrite_input(write_file):
    path = write_file("date,close\n2024-01-15,10\n")
    with pytest.raises(SettingsError, match=r"--out .*ACME\.csv"):
        show_data(DataSettings(data=path), NullCache(), path)
    assert path.read_text(encoding="utf-8") == "date,close\n2024-01-15,10\n"
