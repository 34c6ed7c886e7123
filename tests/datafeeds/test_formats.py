"""The same two bars in many file formats and layouts."""

import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest

from datafeeds.common.errors import DataError
from datafeeds.tables.symbols import infer_file_symbols
from tests.datafeeds.helpers import assert_same_market, get_date_strings, load_test_market, make_daily_frame

HEADER = "Date,Open,High,Low,Close,Volume\n"
FIRST, SECOND = "2024-01-12,1010,1030,1000,1020.5,5000\n", "2024-01-15,1021,1050,1015,1040.25,1500000\n"
CLEAN = HEADER + FIRST + SECOND
CONTENT_BY_FORMAT = {
    "clean": CLEAN,
    "descending": HEADER + SECOND + FIRST,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", ", "),
    "trailing separator": HEADER + (FIRST + SECOND).replace("\n", ",\n"),
    "title": "Prices of ACME\nExported,2024-02-01\n\n" + CLEAN,
    "padded details": "Symbol,ACME,,,,\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "units": HEADER + ",USD,USD,USD,USD,shares\n" + FIRST + SECOND,
    "empty rows": HEADER + FIRST + "\n,,,,,\n  \n" + SECOND + "\n\n",
    "totals and footer": CLEAN + "Total,,,,,1505000\nDownloaded on 01-02-2024\n",
    "repeated header": HEADER + FIRST + HEADER + SECOND,
    "investing": '"Date","Price","Open","High","Low","Vol.","Change %"\n'
    '"Jan 15, 2024","1,040.25","1,021.00","1,050.00","1,015.00","1.50M","1.94%"\n'
    '"Jan 12, 2024","1,020.50","1,010.00","1,030.00","1,000.00","5.00K","-0.1%"\n',
    "portuguese": '"Data","Último","Abertura","Máxima","Mínima","Vol."\n'
    '"15.01.2024","1.040,25","1.021","1.050","1.015","1,5M"\n'
    '"12.01.2024","1.020,50","1.010","1.030","1.000","5K"\n',
    "german": "Datum;Erster;Hoch;Tief;Schlusskurs;Stuecke;Volumen\n"
    "2024-01-12;1010;1030;1000;1020,5;5.000;5.102.500\n2024-01-15;1021;1050;1015;1040,25;1.500.000;9.999\n",
    "nasdaq": "Date,Close/Last,Volume,Open,High,Low\n"
    "01/15/2024,$1040.25,1500000,$1021,$1050,$1015\n01/12/2024,$1020.50,5000,$1010,$1030,$1000\n",
    "tehran": "<TICKER>,<DTYYYYMMDD>,<FIRST>,<HIGH>,<LOW>,<CLOSE>,<VOL>,<OPEN>\n"
    "ACME,20240115,1021,1050,1015,1040.25,1500000,1020.5\nACME,20240112,1010,1030,1000,1020.5,5000,990\n",
    "nse": '"Date ","OPEN ","HIGH ","LOW ","PREV. CLOSE ","ltp ","close ","VOLUME "\n'
    '"12-Jan-2024","1,010","1,030","1,000","990","1,019","1,020.50","5,000"\n'
    '"15-Jan-2024","1,021","1,050","1,015","1,020.50","1,041","1,040.25","15,00,000"\n',
    "metatrader": "<DATE>\t<OPEN>\t<HIGH>\t<LOW>\t<CLOSE>\t<TICKVOL>\t<VOL>\n"
    "2024.01.12\t1010\t1030\t1000\t1020.5\t5000\t0\n2024.01.15\t1021\t1050\t1015\t1040.25\t1500000\t0\n",
    "unix": CLEAN.replace("Date", "time")
    .replace("2024-01-12", "1705069800")
    .replace("2024-01-15", "1705329000000"),
    "offsets": CLEAN.replace("-12,", "-12 00:00:00+09:00,").replace("-15,", "-15 00:00:00+09:00,"),
    "serial": CLEAN.replace("2024-01-12", "45303").replace("2024-01-15", "45306"),
    "unnamed index": CLEAN.replace("Date", ""),
    "yfinance": "Price,Open,High,Low,Close,Volume\nTicker,ACME,ACME,ACME,ACME,ACME\nDate,,,,,\n"
    + FIRST
    + SECOND,
    "yfinance by ticker": "Ticker,ACME,ACME,ACME,ACME,ACME\nPrice,Open,High,Low,Close,Volume\nDate,,,,,\n"
    + FIRST
    + SECOND,
    "quantmod": "Index,ACME.Open,ACME.High,ACME.Low,ACME.Close,ACME.Volume\n" + FIRST + SECOND,
}


@pytest.mark.parametrize("format_name", CONTENT_BY_FORMAT)
def test_text_formats_load_identical_bars(load_content, format_name):
    market = load_content(CONTENT_BY_FORMAT[format_name])
    assert (market.symbols, get_date_strings(market)) == (("ACME",), ["2024-01-12", "2024-01-15"])
    bars = np.hstack([market.open, market.high, market.low, market.close, market.volume])
    assert bars.tolist() == [[1010, 1030, 1000, 1020.5, 5000], [1021, 1050, 1015, 1040.25, 1500000]]


@pytest.mark.parametrize(
    ("encoding", "header", "symbol"),
    [
        ("gbk", "日期,股票代码,收盘价", "000938"),
        ("cp1252", "Data,Ticker,Último", "Itaú"),
        ("utf-16", "Date,Symbol,Close", "فولاد"),
        ("utf-8", "Date,Symbol,Close", "Naë Dôné-Veçtîbâ"),
        ("utf-8", "Date,Symbol,Close", "NA"),
    ],
)
def test_encoding_detection_preserves_symbol(write_file, encoding, header, symbol):
    market = load_test_market(write_file(f"{header}\n2024-01-15,'{symbol},12.5\n", encoding=encoding))
    assert (market.symbols, market.close[0, 0]) == ((symbol,), 12.5)


@pytest.mark.parametrize("sign", ["£", "€"])
def test_currency_sign_in_windows_1252_is_ignored(write_file, sign):
    path = write_file(f"Date,Close\n2024-01-15,{sign}12.5\n", encoding="cp1252")
    assert load_test_market(path).close[0, 0] == 12.5


def test_gzip_parquet_workbook_and_frame_agree(write_file, tmp_path):
    frame = pd.read_csv(write_file(CLEAN), parse_dates=["Date"], index_col="Date")
    frame.to_parquet(tmp_path / "ACME.parquet")
    with pd.ExcelWriter(tmp_path / "ACME.xlsx") as workbook:
        pd.DataFrame({"Notes": ["Exported by hand"]}).to_excel(workbook, sheet_name="Notes")
        frame.to_excel(workbook, sheet_name="Prices", startrow=2, startcol=1)
    compressed = write_file(gzip.compress(CLEAN.encode()), "ACME.csv.gz")
    for source in (compressed, tmp_path / "ACME.parquet", tmp_path / "ACME.xlsx", {"ACME": frame}):
        assert_same_market(load_test_market(source), load_test_market(tmp_path / "ACME.csv"))


def test_workbook_with_sheet_per_symbol_keeps_three_decimals(tmp_path):
    workbook = openpyxl.Workbook()
    for name in ("AAA", "BBB"):
        sheet = workbook.create_sheet(name)
        sheet.append(["Date", "Close"])
        sheet.append([pd.Timestamp("2024-01-15"), 1.234])
    workbook.save(tmp_path / "book.xlsx")
    market = load_test_market(tmp_path / "book.xlsx")
    assert (market.symbols, market.close.tolist()) == (("AAA", "BBB"), [[1.234, 1.234]])


def test_wide_table_accepts_tickers_that_match_column_names(load_content):
    market = load_content(
        "Date,LOW,DAY,AAA,BBB,CCC,Remarks\n2024-01-15,200,60,1,,7,ok\n2024-01-16,201,61,1,30,7,ok\n"
    )
    assert market.symbols == ("AAA", "BBB", "CCC", "DAY", "LOW")
    np.testing.assert_array_equal(market.close[0], [1, np.nan, 7, 60, 200])
    assert np.isnan(market.open).all() and np.isnan(market.volume).all()


@pytest.mark.parametrize("swap", [False, True])
def test_yfinance_frame_round_trips_through_csv_and_parquet(tmp_path, swap):
    stocks = {
        "LOW": make_daily_frame(Open=[9, 10], Close=[10, 11]),
        "AAA": make_daily_frame(Open=[19, 20], Close=[20, 21]),
    }
    frame = pd.concat(stocks, axis=1, names=["Ticker", "Price"])
    frame = frame.swaplevel(axis=1) if swap else frame
    frame.to_csv(tmp_path / "all.csv")
    frame.to_parquet(tmp_path / "all.parquet")
    for source in (frame, tmp_path / "all.csv", tmp_path / "all.parquet"):
        assert_same_market(load_test_market(source), load_test_market(stocks))


def test_unknown_headers_are_not_read_as_symbols(load_content):
    content = CLEAN.replace(HEADER, "Dag,Eka,Ylin,Alin,Vika,Kpl\n") + "2024-01-16,1041,1060,1035,1050,9000\n"
    with pytest.raises(DataError, match="--columns close="):
        load_content(content)
    assert load_content(content, columns="close=Vika").close[:, 0].tolist() == [1020.5, 1040.25, 1050]


def test_extra_columns_get_canonical_names(load_content):
    market = load_content(
        "<DTYYYYMMDD>,<FIRST>,<CLOSE>,<VALUE>,<OPENINT>,<OPEN>,<LAST>,Pre-open\n20240115,10,11,900,7,10,12,3\n"
    )
    assert {name: panel[0, 0] for name, panel in market.extras.items()} == {
        "last": 12,
        "value": 900,
        "trades": 7,
        "preopen": 3,
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (HEADER, "no rows"),
        (FIRST + SECOND, "header"),
        ("<!DOCTYPE html><p>Log in, please</p>", "HTML"),
        (CLEAN.replace("Close", "Px"), "--columns close="),
        (CLEAN.replace("Open", "Close"), "'Close'"),
        (CLEAN.replace("1020.5", "about 1020"), "row 2: 'about 1020'"),
        (CLEAN.replace("1040.25", "1,040.25"), "row 3 .*7 cells"),
        (CLEAN.replace("01-15", "13-45"), "row 3: '2024-13-45'"),
        (CLEAN[: CLEAN.index("40.25")], "row 3: .*truncated"),
        (HEADER + FIRST.replace("5000", '"5000') + SECOND * 3, "quote"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "gzip"),
        (b"PK\x03\x04 not a workbook", "workbook"),
        (b"PAR1 not Parquet", "Parquet"),
    ],
)
def test_invalid_file_error_names_path_and_cause(load_content, content, message):
    with pytest.raises(DataError, match=f"ACME.csv.*{message}"):
        load_content(content)


def test_infer_file_symbols_extracts_tickers():
    expected = {
        "BRK-B": "BRK-B",
        "RELIANCE.NS": "RELIANCE.NS",
        "VOO Historical Data": "VOO",
        "Quote-Equity-RVNL-EQ-22-11-2023": "RVNL",
        "MSFT_daily_2020": "MSFT",
        "MSFT_daily_2021": "MSFT",
        "US_apple": "US_apple",
        "US_intel": "US_intel",
    }
    assert infer_file_symbols(expected) == expected
