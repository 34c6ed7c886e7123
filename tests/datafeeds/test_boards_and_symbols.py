"""Tables in which one ticker, or one spelling of it, stands for several securities."""

import numpy as np
import pandas as pd
import pytest

from datafeeds.common.errors import DataError
from datafeeds.readers import read_fills, read_forecasts, read_holdings
from datafeeds.settings import DataSettings
from datafeeds.tables.symbols import find_symbol_indices
from tests.datafeeds.helpers import load_test_market, make_daily_frame


@pytest.mark.parametrize("symbols", [("BCPC", "BCpC"), ("TPC", "TpC"), ("AANW", "AANw")])
def test_lower_case_class_marker_distinguishes_securities(symbols):
    frames = [
        make_daily_frame(close=[close] * 2, ticker=name)
        for name, close in zip(symbols, (99, 25), strict=True)
    ]
    market = load_test_market(pd.concat(frames))
    assert (market.symbols, market.close[-1].tolist()) == (symbols, [99, 25])
    assert find_symbol_indices([*symbols, symbols[0].lower()], symbols).tolist() == [0, 1, 0]


def test_other_differences_in_case_are_ignored():
    assert find_symbol_indices(["Bp", "Aapl", "RDSa.L"], ["BP", "AAPL", "RDSA.L"]).tolist() == [0, 1, 2]


def test_daily_exchange_files_keep_share_series(write_file):
    for day, series in {4: "EQ", 5: "BE", 6: None, 7: "EQ"}.items():
        rows = [f"AAA, N1, 0{day}-Jan-2021, 1000, 9000"]
        rows += [f"AAA, {series}, 0{day}-Jan-2021, 8{day}, 50"] if series else []
        path = write_file(
            "\n".join(["SYMBOL, SERIES, DATE1, CLOSE_PRICE, TTL_TRD_QNTY", *rows]), f"all/{day}.csv"
        )
    market = load_test_market(path.parent)
    assert (market.close[:, 0].tolist(), market.volume[:, 0].tolist()) == ([84, 85, 87], [50] * 3)


@pytest.mark.parametrize(("old_board", "main_board"), [("EQBR", "TQBR"), ("GROWTH", "PRIME")])
def test_block_trade_is_dropped_and_board_transfer_is_kept(old_board, main_board):
    main = make_daily_frame(close=[100, 101, 102, 103], volume=100, BOARDID=[old_board, *[main_board] * 3])
    block = make_daily_frame("2024-01-17", close=[90], volume=150, BOARDID="SPEQ")
    assert load_test_market(pd.concat([main, block])).close[:, 0].tolist() == [100, 101, 102, 103]


def test_bonds_without_shares_do_not_stop_an_exchange_file():
    rows = [("AAA", "EQ", 80, 50), ("ROAD", "N1", 1000, 9), ("ROAD", "N2", 1100, 9)]
    frames = [
        make_daily_frame(close=[close] * 2, symbol=symbol, series=series, volume=volume)
        for symbol, series, close, volume in rows
    ]
    assert load_test_market(pd.concat(frames)).close[-1].tolist() == [80, 1100]


def test_series_column_that_names_different_stocks_raises():
    frames = [make_daily_frame(close=[close] * 2, series=f"S{close}", volume=5) for close in (40, 150)]
    with pytest.raises(DataError, match="--columns symbol=HEADER"):
        load_test_market(pd.concat(frames))


@pytest.mark.parametrize("ticker", ["SUM", "NAT", "NA", "NAN"])
def test_ticker_that_spells_a_total_or_a_null_is_kept(ticker, write_file):
    rows = (
        f"symbol,shares,sector,start,end\nAAA,1,Banks,2020-01-01,\n{ticker},2,Energy,2020-01-01,\nSum,3,,,\n"
    )
    path, prices = write_file(rows), {name: make_daily_frame(close=[10, 11]) for name in ("AAA", ticker)}
    assert read_holdings(path, DataSettings()).shares == {"AAA": 1, ticker: 2}
    snapshots = make_daily_frame(symbol=[f"AAA,{ticker}"])
    for universe in (path, snapshots):
        market = load_test_market(prices, sectors=path, universe=universe)
        assert market.member.all() and market.sectors[ticker] == "Energy"
    trades = make_daily_frame(symbol=[ticker], shares=2, price=10)
    assert read_fills(trades, DataSettings(), tuple(market.dates))["symbol"].tolist() == [ticker]


@pytest.mark.parametrize("later_name", ["AAA", "AAA~2022-01"])
def test_files_may_name_a_later_listing_by_symbol_or_ticker(later_name):
    dates = pd.bdate_range("2020-01-06", periods=5).append(pd.bdate_range("2022-01-03", periods=5))
    rows = pd.DataFrame({"date": dates, "symbol": ["AAA"] * 5 + [later_name] * 5})
    market = load_test_market(
        {"AAA": pd.Series(10.0, dates)},
        universe=rows.assign(end=dates).rename(columns={"date": "start"}),
        exog=rows.assign(earnings=np.arange(10)).rename(columns={"date": "published"}),
        sectors=pd.DataFrame({"symbol": ["AAA", "AAA~2022-01"], "sector": ["Banks", "Energy"]}),
    )
    has_bar = np.isfinite(market.close)
    assert market.sectors == {"AAA": "Banks", "AAA~2022-01": "Energy"}
    assert market.member[has_bar].all()
    assert market.exog["earnings"][has_bar].tolist() == list(range(10))
    forecasts = read_forecasts(rows.assign(forecast_return=np.arange(10) / 1000), market, DataSettings())
    np.testing.assert_allclose(forecasts.panels[0][has_bar], np.arange(10) / 1000)
