"""Date and number formats are inferred per column; only ambiguous ones need an option."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from datafeeds.common.errors import DataError
from datafeeds.tables.dates import parse_dates
from datafeeds.tables.numbers import InvalidCellError, parse_numbers
from tests.datafeeds.helpers import get_date_strings


@pytest.mark.parametrize(
    "date_format",
    [
        *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%m/%d/%y", "%y-%m-%d", "%Y%m%d", "%Y/%m/%d", "%d-%b-%y"),
        *("%b %d, %Y", "%A, %d %B %Y", "%d%b%Y", "%Y年%m月%d日", "%m/%d/%Y %I:%M:%S %p"),
    ],
)
@pytest.mark.parametrize("freq", ["B", "MS"])
def test_parse_dates_infers_order_of_regular_dates(date_format, freq):
    dates = pd.date_range("2019-01-01", periods=70, freq=freq)
    cells = pa.array([date.strftime(date_format) for date in dates])
    np.testing.assert_array_equal(parse_dates(cells, None).times, dates)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2020Q3", "2020-07-01"),
        ("2020-03", "2020-03-01"),
        ("Mar 2020", "2020-03-01"),
        ("2020", "2020-01-01"),
        ("3 juillet 2020", "2020-07-03"),
        ("March 3rd, 2020", "2020-03-03"),
        ("3/13/2020 1:05 PM", "2020-03-13T13:05"),
        ("2020-03-13T09:15:00+05:30", "2020-03-13T09:15"),
        ("2020-02-30", "NaT"),
        ("1399/01/15", "NaT"),
    ],
)
def test_parse_dates_accepts_single_value(text, expected):
    np.testing.assert_array_equal(parse_dates(pa.array([text]), None).times, np.datetime64(expected, "us"))


def test_ambiguous_date_order_requires_option(load_content):
    content = "Date,Close\n01/02/2024,10\n02/02/2024,11\n"
    with pytest.raises(DataError, match=r"01/02/2024.*--date-order"):
        load_content(content)
    assert get_date_strings(load_content(content, date_order="dmy")) == ["2024-02-01", "2024-02-02"]
    assert get_date_strings(load_content(content, date_order="mdy")) == ["2024-01-02", "2024-02-02"]


def test_mixed_date_orders_raise(load_content):
    with pytest.raises(DataError, match="row 4: '02/15/2024'"):
        load_content("Date,Close\n13/02/2024,10\n14/02/2024,11\n02/15/2024,12\n")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "1,234"], [1234.5, 1234]),
        (["1.234,5", "1.234"], [1234.5, 1234]),
        (["1\xa0234,5", "0,125"], [1234.5, 0.125]),
        (["1'234.50", "€ 3", "R$ 4"], [1234.5, 3, 4]),
        (["(2.5)", "−3", "1.5e3", "2.5%", "１２"], [-2.5, -3, 1500, 0.025, 12]),
        (["1.5K", "2M", "3B"], [1500, 2e6, 3e9]),
        (["", "null", "N/A", "#DIV/0!", "-", "inf"], [np.nan] * 6),
    ],
)
def test_parse_numbers_accepts_locale_formats(cells, expected):
    np.testing.assert_allclose(parse_numbers(pa.array(cells), pytest.fail), expected)


def test_parse_numbers_rejects_mixed_decimal_separators():
    with pytest.raises(InvalidCellError):
        parse_numbers(pa.array(["1.5", "2.5", "3,5"]), pytest.fail)


def test_ambiguous_decimal_separator_is_inferred_or_requires_option(load_content):
    assert load_content("Date;Close;Change\n2024-01-15;109.069;-1,02%\n").close[0, 0] == 109069
    assert load_content("Date,Close\n2024-01-15,109.069\n").close[0, 0] == 109.069
    content = "Date;Close\n2024-01-15;109.069\n"
    with pytest.raises(DataError, match=r"109\.069.*--decimal"):
        load_content(content)
    assert load_content(content, decimal="comma").close[0, 0] == 109069
