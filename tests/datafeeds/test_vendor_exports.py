"""Files exported by terminals, exchanges and libraries."""

from datetime import date, datetime
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlwt
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from datafeeds.common.errors import DataError
from tests.datafeeds.helpers import assert_same_market, get_date_strings, load_test_market, make_daily_frame

DATES, CLOSES = ["2024-01-15", "2024-01-16", "2024-01-17"], [10.5, 10.75, 11.0]
STOCKS = {
    "000001": make_daily_frame(Open=[9.0, 10], Close=[10.0, 11], Volume=[5, 6]),
    "BBB": make_daily_frame(Open=[19.0, 20], Close=[20.0, 21], Volume=[7, 8]),
}


def format_csv(header, row_template, date_format="%Y-%m-%d"):
    dates = pd.to_datetime(DATES).strftime(date_format)
    return (
        header + "\n" + "".join(row_template.format(*pair) + "\n" for pair in zip(dates, CLOSES, strict=True))
    )


EXPORTS = {
    "polish": (
        format_csv("Data,Otwarcie,Najwyższy,Najniższy,Zamknięcie,Wolumen", "{},10,12,9,{},5"),
        "utf-8",
    ),
    "a suffix on each field": (format_csv("mdate,open_d,close_d,volume", "{},10,{},5"), "utf-8"),
    "signed midpoints": (format_csv("date,PRC,VOL", "{},-{},5", "%Y%m%d").replace("-11", "11"), "utf-8"),
    "two separators": (
        format_csv("600001 示例 日线\n   日期\t   开盘\t   收盘\t  成交量", "{},10,{},5", "%Y/%m/%d")
        + "数据来源\n",
        "gbk",
    ),
    "japanese": (format_csv("日付,始値,終値,出来高", "{},10,{},5"), "shift_jis"),
    "japanese on unix": (format_csv("日付,始値,終値,出来高", "{},10,{},5"), "euc_jp"),
    "korean": (format_csv("날짜,시가,종가,거래량", "{},10,{},5"), "cp949"),
    "taiwanese": (format_csv("日期,開盤價,收盤價,成交股數", "{},10,{},5", "113/%m/%d"), "big5"),
    "compact taiwanese years": (format_csv("date,close,volume", "{},{},5", "113%m%d"), "utf-8"),
    "a side board": (format_csv("BOARD,TRADEDATE,CLOSE,VOLUME", "ODD,{0},9,0.1\nMAIN,{0},{1},5"), "utf-8"),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_vendor_exports_load_identical_bars(write_file, export):
    content, encoding = EXPORTS[export]
    market = load_test_market(write_file(content, encoding=encoding))
    assert (market.symbols, get_date_strings(market)) == (("ACME",), DATES)
    assert (market.close[:, 0].tolist(), market.volume[:, 0].tolist()) == (CLOSES, [5] * 3)


def test_roc_years_parse_with_two_or_three_digits(load_content):
    assert get_date_strings(load_content("date,close\n99/12/31,10\n100/01/03,10\n")) == [
        "2010-12-31",
        "2011-01-03",
    ]


def test_short_row_has_nan_volume(load_content):
    market = load_content(format_csv("Date,Close,Volume", "{},{},5").replace("10.75,5", "10.75"))
    np.testing.assert_array_equal(np.c_[market.close, market.volume].T, [CLOSES, [5, np.nan, 5]])


def test_conflicting_boards_of_similar_volume_raise(load_content):
    with pytest.raises(DataError, match=r"ACME .* 2024-01-17.*--columns"):
        load_content(format_csv("BOARD,TRADEDATE,CLOSE,VOLUME", "B,{0},9,4\nA,{0},{1},5"))


def test_london_midnights_in_utc_require_timezone(load_content):
    dates = pd.bdate_range("2023-03-20", periods=10, tz="Europe/London")
    content = "Date,Close\n" + "".join(f"{day},10\n" for day in dates.tz_convert("UTC"))
    with pytest.raises(DataError, match="--timezone"):
        load_content(content)
    assert get_date_strings(load_content(content, timezone="Europe/London")) == list(
        dates.strftime("%Y-%m-%d")
    )


def write_workbook(path, rows, epoch=None):
    workbook = openpyxl.Workbook()
    workbook.epoch = epoch or workbook.epoch
    for row in rows:
        workbook.active.append(row)
    workbook.save(path)
    return path


def test_header_detection_skips_description_row(tmp_path):
    rows = [
        ["Start Date", date(2024, 1, 15)],
        [],
        [None, "AAA US Equity", None, "BBB US Equity"],
        [None, "Last Price", "Volume", "Last Price", "Volume"],
        ["Dates", "PX_LAST", "PX_VOLUME", "PX_LAST", "PX_VOLUME"],
        [date(2024, 1, 15), 10.5, 5, 20.5, 7],
    ]
    market = load_test_market(write_workbook(tmp_path / "book.xlsx", rows))
    assert market.symbols == ("AAA US Equity", "BBB US Equity")
    assert (market.close.tolist(), market.volume.tolist()) == ([[10.5, 20.5]], [[5, 7]])


def test_header_detection_skips_ticker_row_above_wide_table(tmp_path):
    rows = [["Ticker", "A", "B"], [], ["Dates", "A US Equity", "B US Equity"], [date(2024, 1, 15), 10, 20]]
    assert load_test_market(write_workbook(tmp_path / "book.xlsx", rows)).symbols == (
        "A US Equity",
        "B US Equity",
    )


@pytest.mark.parametrize("swap", [False, True])
def test_yfinance_frame_round_trips_through_excel(tmp_path, swap):
    frame = pd.concat(STOCKS, axis=1, names=["Ticker", "Price"])
    (frame.swaplevel(axis=1).sort_index(axis=1) if swap else frame).to_excel(tmp_path / "all.xlsx")
    assert_same_market(load_test_market(tmp_path / "all.xlsx"), load_test_market(STOCKS))


def test_serial_dates_use_workbook_epoch(tmp_path):
    serial = (date(2024, 1, 15) - date(1904, 1, 1)).days
    path = write_workbook(tmp_path / "mac.xlsx", [["Date", "Close"], [serial, 10]], CALENDAR_MAC_1904)
    assert get_date_strings(load_test_market(path)) == DATES[:1]


def test_xls_workbook_loads(tmp_path):
    workbook = xlwt.Workbook()
    sheet, as_date = workbook.add_sheet("Prices"), xlwt.easyxf(num_format_str="DD/MM/YYYY")
    for column, cells in enumerate([("Date", datetime(2024, 2, 1)), ("Code", 7203), ("Close", 1.234)]):
        sheet.write(0, column, cells[0])
        sheet.write(1, column, cells[1], *([] if column else [as_date]))
    workbook.save(tmp_path / "old.xls")
    market = load_test_market(tmp_path)
    assert (market.symbols, get_date_strings(market), market.close[0, 0]) == (
        ("7203",),
        ["2024-02-01"],
        1.234,
    )


@pytest.mark.parametrize("keys", [["symbol"], ["year", "symbol"], ["date"]])
def test_partitioned_parquet_loads(tmp_path, keys):
    table = pd.concat(STOCKS, names=["symbol"]).reset_index().assign(year=2024)
    table.to_parquet(tmp_path / "prices", partition_cols=keys)
    assert_same_market(load_test_market(tmp_path / "prices"), load_test_market(STOCKS))


def test_parquet_periods_and_decimals_load(tmp_path):
    months = pd.period_range("2024-01", periods=2, freq="M", name="month")
    pd.DataFrame({"close": [Decimal("1.234"), Decimal("1.240")]}, months).to_parquet(tmp_path / "A.parquet")
    market = load_test_market(tmp_path)
    assert (get_date_strings(market), market.close[:, 0].tolist()) == (
        ["2024-01-01", "2024-02-01"],
        [1.234, 1.24],
    )
