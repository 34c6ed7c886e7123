"""Conversion of prices to the account currency."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from datafeeds.common.cache import NullCache
from datafeeds.common.errors import DataError, SettingsError
from datafeeds.settings import DataSettings
from morrow.cli.commands.data import show_data
from tests.datafeeds.helpers import load_test_market, make_daily_frame

STOCKS = {
    "AAPL": make_daily_frame(close=[150.0, 150], volume=10),
    "SHEL.L": make_daily_frame(close=[2500.0, 2500], volume=10),
    "TOYOTA": make_daily_frame(close=[3000.0, 3000], volume=10, Currency="JPY"),
}
GBPUSD, USDJPY = np.array([1.25, 1.3]), np.array([150.0, 125])
EXPECTED_USD_PRICES = np.c_[[150, 150], 25 * GBPUSD, 3000 / USDJPY]
WIDE_RATES = make_daily_frame(GBPUSD=GBPUSD, USDJPY=USDJPY)
RATES_BY_LAYOUT = {
    "pairs": WIDE_RATES,
    "other spellings": make_daily_frame(**{"USDperGBP": GBPUSD, "JPY=X": USDJPY}),
    "through a third": make_daily_frame(**{"EUR/USD": 1.1, "EUR/GBP": 1.1 / GBPUSD, "EUR/JPY": 1.1 * USDJPY}),
    "a long table": WIDE_RATES.melt(ignore_index=False, var_name="pair", value_name="rate"),
    "a table a pair": {name: make_daily_frame(Close=WIDE_RATES[name].to_numpy()) for name in WIDE_RATES},
    "bare codes": make_daily_frame(GBP=GBPUSD, JPY=1 / USDJPY),
    "bare codes for one euro": make_daily_frame(USD=1.1, GBP=1.1 / GBPUSD, JPY=1.1 * USDJPY),
}


def test_mixed_currencies_without_rates_raise():
    with pytest.raises(DataError, match=r"GBP \(SHEL.L\), JPY \(TOYOTA\).*--fx.*date,GBPUSD,JPYUSD"):
        load_test_market(STOCKS)


@pytest.mark.parametrize("layout", RATES_BY_LAYOUT)
def test_exchange_rates_convert_prices_and_traded_value(layout):
    market = load_test_market(STOCKS, fx=RATES_BY_LAYOUT[layout])
    assert market.currency == "USD"
    for values in (market.close, market.raw_close, market.traded_value / 10):
        assert_allclose(values, EXPECTED_USD_PRICES)


def test_account_currency_applies_to_benchmark(write_file):
    write_file("date,value\n2024-01-15,150\n2024-01-16,125\n", "fx/USDJPY.csv")
    directory = write_file("date,rate\n2024-01-15,1.25\n2024-01-16,1.3\n", "fx/GBP_USD history.csv").parent
    market = load_test_market(STOCKS, fx=directory, currency="gbp", benchmark="TOYOTA")
    assert_allclose(market.raw_close, EXPECTED_USD_PRICES / GBPUSD[:, None])
    assert_allclose(market.benchmark.close, market.close[:, 2])


def test_pence_convert_to_pounds_unless_column_overrides():
    data = {
        "A.L": make_daily_frame(close=[2500.0, 2510]),
        "B.L": make_daily_frame(close=[80.0, 81], currency="GBP"),
    }
    market = load_test_market(data | {"C": make_daily_frame(close=[250, 2.6], currency=["GBp", "GBP"])})
    assert market.currency == "GBP"
    assert_allclose(market.raw_close, [[25, 80, 2.5], [25.1, 81, 2.6]])


@pytest.mark.parametrize(("suffix", "unit", "currency"), [("L", "GBp", "GBP"), ("JO", "ZAC", "ZAR")])
def test_unstated_minor_unit_raises_until_given(suffix, unit, currency):
    data = {f"{name}.{suffix}": make_daily_frame(close=[75.0, 75]) for name in ("BANK", "FUND")}
    with pytest.raises(DataError, match=rf"BANK.{suffix}, FUND.{suffix} .*--quote-currency {unit}"):
        load_test_market(data)
    market = load_test_market(data, quote_currency=f"{unit},fund.{suffix}={currency}")
    assert_allclose(market.raw_close[-1], [0.75, 75])
    with pytest.raises(SettingsError, match="--quote-currency names FUDN"):
        load_test_market(data, quote_currency=f"{unit},FUDN.{suffix}={currency}")


def test_export_states_a_given_unit_but_not_an_assumed_one(tmp_path):
    data, path = {"A.L": make_daily_frame(close=[75.0, 75])}, tmp_path / "clean.csv"
    show_data(DataSettings(data=data, quote_currency="GBp"), NullCache(), path)
    assert_allclose(load_test_market(path).raw_close, 0.75)
    show_data(DataSettings(data=data), NullCache(), path)
    with pytest.raises(DataError, match="--quote-currency"):
        load_test_market(path)


def test_exported_rates_whose_close_repeats_the_open_use_next_open():
    opens = np.array([1.2, 1.25, 1.3])
    rates = make_daily_frame(Open=opens, High=opens + 0.1, Low=opens - 0.1, Close=opens)
    market = load_test_market(STOCKS, tickers="AAPL,SHEL.L", fx={"GBPUSD": rates})
    assert_allclose(market.raw_close, EXPECTED_USD_PRICES[:, :2])


def test_stale_friday_rate_ignores_monday_open():
    def load_friday_close(monday_open):
        dates, opens = (
            pd.to_datetime(["2024-01-11", "2024-01-12", "2024-01-15"]),
            np.array([1.2, 1.25, monday_open]),
        )
        rates = pd.DataFrame(
            {"Date": dates, "Open": opens, "High": opens + 0.03, "Low": opens - 0.01, "Close": opens}
        )
        prices = pd.DataFrame({"Date": dates, "Close": 10.0, "Currency": "GBP"})
        return load_test_market({"AAA": prices}, currency="USD", fx={"GBPUSD": rates}).raw_close[1, 0]

    assert [load_friday_close(1.27), load_friday_close(1.35)] == pytest.approx([12.7, 12.7])


@pytest.mark.parametrize("start", ["2024-01-16", "2023-12-01"], ids=["late", "stale"])
def test_missing_or_stale_rates_raise(start):
    with pytest.raises(DataError, match=r"SHEL\.L .*GBP.*USD.*2024-01-15"):
        load_test_market(STOCKS, fx=make_daily_frame(start, GBPUSD=GBPUSD, USDJPY=USDJPY))


def test_ambiguous_rate_direction_raises():
    with pytest.raises(DataError, match=r"'GBP'.*CHFUSD.*USDCHF"):
        load_test_market(STOCKS, tickers="AAPL,SHEL.L", fx=make_daily_frame(GBP=GBPUSD))


@pytest.mark.parametrize("settings", [{"fx": WIDE_RATES}, {"tickers": "SHEL.L"}, {"tickers": "TOYOTA"}])
def test_exported_file_is_not_converted_twice(tmp_path, settings):
    show_data(DataSettings(data=STOCKS, **settings), NullCache(), tmp_path / "clean.csv")
    before, after = load_test_market(STOCKS, **settings), load_test_market(tmp_path / "clean.csv")
    assert before.currency == after.currency
    assert_allclose(after.close, before.close)
    assert pd.read_csv(tmp_path / "clean.csv")["close"][0] in (150, 2500, 3000)


@pytest.mark.parametrize("frequency", ["W-MON", "MS", "QS"])
def test_rate_dated_at_period_start_applies_from_period_end(frequency):
    rate_dates = pd.date_range(end="2024-04-01", periods=4, freq=frequency)
    rates = pd.Series([1.0, 1.1, 1.2, 1.3], rate_dates, name="EURUSD")
    market = load_test_market(
        {"SAP.DE": make_daily_frame("2024-04-01", close=[10.0] * 3)}, fx=rates, currency="USD"
    )
    assert_allclose(market.close[:, 0], 12)


def test_benchmark_needs_no_rate_before_the_first_bar():
    benchmark = make_daily_frame("2024-01-12", close=[90.0, 100, 100], Currency="GBP")
    assert_allclose(
        load_test_market(STOCKS, fx=WIDE_RATES, benchmark=benchmark).benchmark.close, 100 * GBPUSD
    )


def make_frame_without(*holidays):
    """Return rising closes on the weekdays from May to August 2024, except `holidays`."""
    return make_daily_frame("2024-05-01", close=np.arange(100.0, 185)).drop(pd.to_datetime(holidays))


US_BARS = make_frame_without("2024-05-27", "2024-06-19", "2024-07-04")
CANADIAN_BARS = make_frame_without("2024-05-20", "2024-07-01", "2024-08-05")


def test_trading_days_distinguish_share_class_from_exchange():
    rates = make_daily_frame("2024-05-01", CADUSD=[0.75] * 85)
    market = load_test_market({"AAPL": US_BARS, "MINE.V": CANADIAN_BARS, "MKC.V": US_BARS}, fx=rates)
    assert market.quote_currencies == {"AAPL": "USD", "MINE.V": "CAD", "MKC.V": "USD"}
    assert_allclose(market.raw_close[0], [100, 75, 100])


def test_padded_holidays_are_no_evidence_of_an_exchange():
    padded = CANADIAN_BARS.reindex(US_BARS.index).ffill()
    with pytest.raises(DataError, match="trading days do not show"):
        load_test_market({"MINE.V": padded})


@pytest.mark.parametrize(
    ("symbol", "code"), [("MKC.V", "CAD"), ("ABC.F", "EUR"), ("RY.T", "JPY"), ("TY.PR", "CZK")]
)
def test_ambiguous_suffix_without_evidence_raises_until_given(symbol, code):
    bars = make_daily_frame(close=[75.0, 76])
    with pytest.raises(DataError, match=f"--quote-currency {symbol}=USD or {symbol}={code}"):
        load_test_market({symbol: bars})
    assert load_test_market({symbol: bars}, quote_currency=f"{symbol}=USD").currency == "USD"
    assert load_test_market({symbol: bars}, quote_currency=code).currency == code
    assert load_test_market({symbol: bars.assign(Currency="USD")}).currency == "USD"


def test_numeric_ticker_is_no_share_class():
    assert load_test_market({"7203.T": make_daily_frame(close=[3000.0, 3010])}).currency == "JPY"
