"""Exogenous series, the risk-free rate, universes and sectors."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from datafeeds.common.errors import DataError
from tests.datafeeds.helpers import get_note_rules, load_test_market, make_daily_frame

CALENDAR_DAY_PRICES = pd.DataFrame({"AAA": 10.0, "BBB": 50.0}, pd.date_range("2024-01-01", "2025-12-31"))
ONE_WEEK_PRICES = make_daily_frame(AAA=[10.0] * 5, BBB=50.0)


def find_first_date(market, name, value, asset_index=0):
    return f"{market.dates[market.exog[name][:, asset_index] == value][0]:%Y-%m-%d}"


@pytest.mark.parametrize(
    ("dates", "expected_date"),
    [
        (["2024-03-04", "2024-03-05", "2024-03-06"], "2024-03-06"),
        (["2024-03-04", "2024-03-11", "2024-03-18"], "2024-03-24"),
        (["2024-02-01", "2024-03-01", "2024-04-01"], "2024-05-15"),
        (["2024-02-29", "2024-03-31", "2024-04-30"], "2024-05-15"),
        (["2023Q4", "2024Q1", "2024Q2"], "2024-06-29"),
        (["2022", "2023", "2024"], "2024-04-29"),
    ],
)
def test_exog_without_publication_date_lags_period_end(write_file, dates, expected_date):
    path = write_file("date,value\n" + "".join(f"{date},{n}\n" for n, date in enumerate(dates)), "CPI.csv")
    market = load_test_market(CALENDAR_DAY_PRICES, exog=path)
    assert find_first_date(market, "cpi", 1) == expected_date
    assert set(market.exog["cpi"][~np.isnan(market.exog["cpi"])]) <= {0, 1, 2}


def test_exog_delay_overrides_default_lag(write_file):
    path = write_file("date,cpi\n2024-02-01,0\n2024-03-01,1\n", "macro.csv")
    assert (
        find_first_date(load_test_market(CALENDAR_DAY_PRICES, exog=path, exog_delay=10), "cpi", 1)
        == "2024-04-10"
    )


def test_fundamentals_are_point_in_time(write_file):
    path = write_file(
        "ticker,period_end,available_date,eps,currency\n"
        "AAA,2024-03-31,2024-05-02,1,USD\n"
        "AAA,2024-06-30,2024-06-20,2,USD\n"  # published before the period ends
        "AAA,2024-09-30,2024-11-01,,USD\n"
        "AAA,2024-03-31,2024-12-01,9,USD\n"  # a late revision of an old quarter
        "ZZZ,2024-03-31,2024-04-01,5,USD\n",
        "filings.csv",
    )
    market = load_test_market(CALENDAR_DAY_PRICES, exog=path)
    assert list(market.exog) == ["eps"]
    assert (find_first_date(market, "eps", 1), find_first_date(market, "eps", 2)) == (
        "2024-05-02",
        "2024-09-28",
    )
    assert market.exog["eps"][-1, 0] == 2
    assert np.isnan(market.exog["eps"][:, 1]).all()


@pytest.mark.parametrize("dated", [False, True])
def test_next_day_return_in_exog_does_not_leak(dated):
    returns = np.random.default_rng(0).normal(0, 0.01, 300)
    prices = make_daily_frame(close=np.exp(returns.cumsum()))
    leak = pd.DataFrame({"leak": returns[1:]}, prices.index[:-1])
    market = load_test_market(prices, exog=leak.assign(published=prices.index[1:]) if dated else leak)
    assert_array_equal(market.exog["leak"][1:, 0], returns[1:])


def test_daily_exog_is_unavailable_intraday():
    hours = pd.Series(10.0, pd.date_range("2024-01-15", periods=72, freq="h"))
    market = load_test_market(hours, exog=make_daily_frame(oil=[1, 2]), exog_delay=0)
    assert find_first_date(market, "oil", 1) == "2024-01-16"


def test_exog_name_collisions_are_prefixed_with_file_stem(write_file):
    write_file("date,value,rate2\n2024-01-15,1,2\n", "macro/one.csv")
    directory = write_file("date,rate2\n2024-01-15,3\n", "macro/two.csv").parent
    exog = load_test_market(CALENDAR_DAY_PRICES, exog=directory).exog
    assert {name: panel[-1, 0] for name, panel in exog.items()} == {
        "one_value": 1,
        "one_rate2": 2,
        "two_rate2": 3,
    }


def test_wide_exog_table_is_one_series():
    market = load_test_market(ONE_WEEK_PRICES, exog=make_daily_frame(BBB=[2, 2], AAA=[1, 1]))
    assert market.exog["exog"][-1].tolist() == [1, 2]


def test_conflicting_exog_values_raise(write_file):
    with pytest.raises(DataError, match="2024-01-15"):
        load_test_market(ONE_WEEK_PRICES, exog=write_file("date,oil\n2024-01-15,1\n2024-01-15,2\n"))


@pytest.mark.parametrize(
    ("values", "unit"), [(("4.5", "5"), None), (("4.5%", "5%"), None), (("0.045", "0.05"), "fraction")]
)
def test_risk_free_series_loads_in_each_unit(write_file, values, unit):
    path = write_file("date,yield\n2024-01-15,{}\n2024-01-16,{}\n".format(*values))
    market = load_test_market(ONE_WEEK_PRICES, risk_free=path, risk_free_unit=unit)
    assert_allclose(market.risk_free, [0, 0.045, 0.05, 0.05, 0.05])


@pytest.mark.parametrize(
    ("header", "frequency", "rate", "settings", "expected"),
    [
        (",Mkt-RF,RF", "B", 0.02, {}, 1.0002**252 - 1),
        (",Mkt-RF,RF", "MS", 0.3, {}, 1.003**12 - 1),
        ("date,other,rate", "B", 0.02, {"risk_free_basis": "period"}, 1.0002**252 - 1),
        ("date,other,rate", "B", 0.02, {"risk_free_basis": "annual"}, 0.0002),
        ("date,other,DGS3MO", "B", 0.02, {}, 0.0002),
        ("date,other,rate", "B", 0.9, {}, 0.009),
    ],
)
def test_risk_free_rate_is_annualized(write_file, header, frequency, rate, settings, expected):
    dates = pd.date_range("2023-01-01", "2024-02-01", freq=frequency)
    path = write_file(header + "".join(f"\n{date:%Y%m%d},1.5,{rate}" for date in dates))
    if "other" in header:
        settings = {"columns": ("ignore=other",), "risk_free_unit": "percent", **settings}
    assert_allclose(load_test_market(ONE_WEEK_PRICES, risk_free=path, **settings).risk_free, expected)


def test_ambiguous_risk_free_basis_raises():
    with pytest.raises(DataError, match=r"0\.020%.*--risk-free-basis"):
        load_test_market(ONE_WEEK_PRICES, risk_free=make_daily_frame(rf=[0.02] * 3), risk_free_unit="percent")


def test_ambiguous_risk_free_unit_raises():
    with pytest.raises(DataError, match="--risk-free-unit"):
        load_test_market(ONE_WEEK_PRICES, risk_free=make_daily_frame(rate=[0.05, 0.04]))
    with pytest.raises(DataError, match="outside -10% to 200%"):
        load_test_market(ONE_WEEK_PRICES, risk_free=make_daily_frame(rate=[5, 4]), risk_free_unit="fraction")
    assert_allclose(load_test_market(ONE_WEEK_PRICES, risk_free="4%").risk_free, 0.04)


@pytest.mark.parametrize(
    "content",
    [
        "symbol,start,end\nAAA,,2024-01-16\nBBB,2024-01-16\nAAA,2024-01-19,9999-12-31\n",
        "Ticker;Added;Removed\naaa;13.05.2001;17.01.2024\nbbb;16.01.2024;\naaa;19.01.2024;present\n",
        "date,symbol,action\n2020-01-01,AAA,add\n2024-01-16,BBB,Add\n2024-01-17,AAA,remove\n2024-01-19,AAA,add\n",
        'date,tickers\n2020-01-01,AAA\n2024-01-16,"AAA,BBB"\n2024-01-17,BBB\n2024-01-19,"AAA,BBB"\n',
        "date,symbol\n2020-01-01,AAA\n2024-01-16,AAA\n2024-01-16,BBB\n2024-01-17,BBB\n2024-01-19,AAA\n2024-01-19,BBB\n",
        'date,add,remove\n2020-01-01,"AAA,ZZZ",\n2024-01-16,BBB,\n2024-01-17,,"ZZZ, AAA"\n2024-01-19,AAA,-\n',
        "Date,Added Ticker,Name,Removed Ticker\n2024-01-19,AAA,A,\n2024-01-17,,,aaa\n2024-01-16,BBB,B,\n"
        "2020-01-01,['AAA'],A,[]\n",
        "date,symbol,member\n2020-01-01,AAA,1\n2024-01-16,AAA,1\n2024-01-16,BBB,1\n2024-01-17,BBB,1\n"
        "2024-01-19,AAA,1\n2024-01-19,BBB,1\n",
        "AAA\t2020-01-01\t2024-01-16\nBBB\t2024-01-16\t2024-01-17\nBBB\t2024-01-18\t2099-12-31\n"
        "AAA\t2024-01-19\t2099-12-31\n",
        '"AAA", "20200101", "20240116"\nBBB,20240116,\nAAA,20240119,\n',
        "date,AAA,BBB\n2020-01-01,1,0\n2024-01-16,1,1\n2024-01-17,0,1\n2024-01-19,1,1\n",
    ],
)
def test_universe_layouts_load_identical_membership(write_file, content):
    market = load_test_market(ONE_WEEK_PRICES, universe=write_file(content))
    assert market.member.T.tolist() == [[1, 1, 0, 0, 1], [0, 1, 1, 1, 1]]
    assert "universe" in get_note_rules(market)


def test_members_without_prices_add_survivorship_note(write_file):
    market = load_test_market(
        ONE_WEEK_PRICES, universe=write_file("symbol,start\nAAA,2020-01-01\nGONE,2020-01-01\n")
    )
    assert any(note.rule == "survivorship" and "GONE" in note.detail for note in market.notes)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("symbol,start,end\nAAA,2024-01-18,2024-01-15\n", "ends before it starts"),
        ("symbol,start,end\nZZZ,2020-01-01,\n", "none of AAA, BBB"),
        ("symbol,start,finish\nAAA,2020-01-01,2024-01-16\n", "--columns end="),
        ("date,symbol,action\n2024-01-16,AAA,remove\n", "never added"),
        ("date,added,removed\n2024-01-16,BBB,AAA\n", "row 2: AAA is removed but was never added"),
        ("date,effective,symbol,action\n2024-01-10,2024-01-17,AAA,add\n", "--columns date=effective"),
        ("date,symbol\n2020-01-01,AAA\n2024-01-16,BBB\n", "name the column start"),
    ],
)
def test_invalid_universe_raises(write_file, content, message):
    with pytest.raises(DataError, match=message):
        load_test_market(ONE_WEEK_PRICES, universe=write_file(content))


def test_sectors_match_case_insensitively(write_file):
    path = write_file("Symbol,GICS Sector\naaa,Energy\nBBB,energy\nZZZ,Utilities\n")
    assert load_test_market(ONE_WEEK_PRICES, sectors=path).sectors == {"AAA": "Energy", "BBB": "Energy"}
