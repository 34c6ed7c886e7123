"""Files that hold several tables, and qlib's binary directory."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from datafeeds.common.errors import DataError
from datafeeds.settings import DataSettings
from datafeeds.tables import numbers
from datafeeds.tables.read import read_table
from tests.datafeeds.helpers import get_date_strings, get_note_rules, load_test_market
from tests.datafeeds.test_vendor_exports import write_workbook

PRICES = "Date,Open,Close\n2024-01-15,9,10\n2024-01-16,10,11\n"
FACTORS = (
    "Monthly factors\n\n,Mkt-RF,SMB\n202301, 1.5, 2\n202302, -1, 3\n202303, 2, 4\n"
    "\n Annual Factors \n,Mkt-RF,SMB\n  2022, 9, 9\n  2023, 8, 8\n\nCopyright 2024 A. Author\n"
)


@pytest.mark.parametrize("layout", ["ragged", "padded", "workbook"])
def test_annual_table_below_monthly_table_is_omitted(write_file, tmp_path, layout):
    rows = [line.split(",") for line in FACTORS.splitlines()]
    padded = "".join(",".join([*row, "", ""][:3]) + "\n" for row in rows)
    path = (
        write_workbook(tmp_path / "factors.xlsx", rows)
        if layout == "workbook"
        else write_file(padded if layout == "padded" else FACTORS)
    )
    table = read_table(path, "exog", DataSettings())
    assert table.read_numbers(1).tolist() == [1.5, -1, 2]
    assert "left out the table in rows 10 to" in table.notes[0].detail


@pytest.mark.parametrize(
    "continuation",
    [
        "Date,Close,Open\n2024-01-17,12,11\n",
        "\nPage 2\nDate,Open,Close\n2024-01-17,11,12\n",
        "Date,Open,High,Close\n2024-01-17,11,13,12\n",
        "\nHalted at noon\n2024-01-17,11,12\n",
    ],
)
def test_continuation_is_joined_by_column_name(load_content, continuation):
    market = load_content(PRICES + continuation)
    assert (market.open[:, 0].tolist(), market.close[:, 0].tolist()) == ([9, 10, 11], [10, 11, 12])


def test_undated_summary_is_omitted_with_note(load_content):
    market = load_content(PRICES + "\nStatistic,Lowest,Highest\nOpening,9,10\nClosing,10,11\nRange,1,1\n")
    assert market.close[:, 0].tolist() == [10, 11]
    assert "skipped tables" in get_note_rules(market)


@pytest.mark.parametrize(
    ("second_table", "message"),
    [
        ("\nDate,Dividends\n2024-01-16,0.5\n", "rows 2 and 6 have different columns"),
        ("Date,Open,Close,Adj Close\n2024-01-17,11,12,6\n", "rows 2 and 5 have different columns"),
        ("\nOTHER\n" + PRICES, "rows 2 and 7 cover the same dates"),
    ],
)
def test_conflicting_tables_raise(load_content, second_table, message):
    with pytest.raises(DataError, match=message):
        load_content(PRICES + second_table)


@pytest.mark.parametrize(
    ("header", "first", "step"),
    [
        ("window_start", 1705294800 * 10**9, 86400 * 10**9),
        ("ts_event", 1705276800 * 10**9, 86400 * 10**9),
        ("t", 1705276800000, 86400000),
        ("asof", 20240115, 1),
    ],
)
def test_integer_dates_are_found_under_any_header(load_content, header, first, step):
    market = load_content(
        f"id,volume,close,{header}\n1705276801,1705276800,10,{first}\n7,6,11,{first + step}\n"
    )
    assert get_date_strings(market) == ["2024-01-15", "2024-01-16"]


@pytest.mark.parametrize(("cell", "expected"), [("1", 1), ('"1,5"', 1.5)])
def test_wide_table_is_parsed_in_batches(write_file, monkeypatch, cell, expected):
    patterns, match_regex = [], numbers.match_regex
    monkeypatch.setattr(
        numbers, "match_regex", lambda cells, pattern: patterns.append(pattern) or match_regex(cells, pattern)
    )
    header = ",".join(f"S{index}" for index in range(2000))
    table = read_table(write_file(f"date,{header}\n2024-01-15{f',{cell}' * 2000}\n"), "data", DataSettings())
    assert_array_equal(list(table.read_numeric_columns().values()), np.full((2000, 1), expected))
    assert len(patterns) < 50


def write_qlib_directory(directory, features):
    (directory / "calendars").mkdir()
    dates = pd.bdate_range("2024-01-15", periods=4).strftime("%Y-%m-%d")
    (directory / "calendars/day.txt").write_text("\n".join(dates) + "\n", encoding="utf-8")
    for name, values in features.items():
        path = directory / "features" / f"{name}.bin"
        path.parent.mkdir(parents=True, exist_ok=True)
        np.array(values, "<f4").tofile(path)
    return directory


def test_qlib_features_are_aligned_on_calendar(tmp_path):
    features = {
        "sh600000/close.day": [0, 10.1, np.nan, 10.3, 10.4],
        "sh600000/open.day": [2, 10.2, 10.3],
        "sh600000/close.1min": [0, 99],
        "_qlib_prn/close.day": [1, 55.9, 56.1],
        "empty/close.day": [],
    }
    market = load_test_market(write_qlib_directory(tmp_path, features))
    assert market.symbols == ("PRN", "SH600000")
    assert_array_equal(market.close.T, [[np.nan, 55.9, 56.1, np.nan], [10.1, np.nan, 10.3, 10.4]])
    assert market.open[2:, 1].tolist() == [10.2, 10.3]


@pytest.mark.parametrize("values", [[3, 10, 11], [-1, 10], [0.5, 10], [np.nan, 10]])
def test_qlib_feature_outside_calendar_raises(tmp_path, values):
    with pytest.raises(DataError, match=r"close\.day\.bin .* 4 dates"):
        load_test_market(write_qlib_directory(tmp_path, {"aaa/close.day": values}))
