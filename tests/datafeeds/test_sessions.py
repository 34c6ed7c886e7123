"""Stale data is recognized from the sessions of the symbols' exchanges."""

from dataclasses import replace

import pandas as pd
import pytest

from datafeeds.trading.sessions import assess_freshness
from morrow.runtime.cache import DiskCache
from tests.markets import make_random_market

NYSE_HOLIDAYS_2024 = "01-01 01-15 02-19 03-29 05-27 06-19 07-04 09-02 11-28 12-25"
SHANGHAI_HOLIDAYS_2024 = (
    "01-01 02-09 02-12 02-13 02-14 02-15 02-16 04-04 04-05 05-01 05-02 05-03 06-10 09-16 09-17"
)


def assess_dates(dates, symbols, now, timezone=None):
    market = make_random_market(len(symbols.split()), len(dates), seed=0)
    market = replace(market, dates=dates, symbols=tuple(symbols.split()))
    return assess_freshness(market, pd.Timestamp(now, tz="UTC"), DiskCache(), timezone)


@pytest.mark.parametrize(
    ("symbols", "last_date", "frequency", "current_until", "missing_session"),
    [
        ("IBM.N", "2024-03-28", "B", "2024-04-01 20:00", "2024-04-01"),  # Good Friday
        ("IBM.N", "2024-11-27", "B", "2024-11-29 18:00", "2024-11-29"),  # an early close
        ("600000.SS", "2024-09-30", "B", "2024-10-08 07:00", "2024-10-08"),
        ("600000.SS", "2024-12-31", "B", "2025-01-02 07:00", "2025-01-02"),
        ("600000.SS IBM.N", "2024-03-28", "B", "2024-03-29 07:00", "2024-03-29"),
        ("600000.SS IBM.N", "2024-03-26", "B", "2024-03-27 20:00", "2024-03-27"),
        ("600000.SS", "2080-01-05", "B", "2080-01-09 00:00", "2080-01-08"),  # beyond the calendar
        ("BTC-USD", "2024-03-29", "D", "2024-03-31 00:00", "2024-03-30"),
        ("AAA", "2024-03-29", "B", "2024-04-02 00:00", "2024-04-01"),
        ("IBM.N", "2024-03-22", "W-FRI", "2024-03-28 20:00", "2024-03-28"),
        ("AAA", "2024-03-04", "W-MON", "2024-03-16 00:00", "2024-03-15"),
        ("AAA", "2024-03-03", "W-SUN", "2024-03-16 00:00", "2024-03-15"),
        ("AAA", "2024-03-01", "MS", "2024-05-01 00:00", "2024-04-30"),
        ("IBM.N", "2024-03-26 15:00", "h", "2024-03-27 20:00", "2024-03-27"),
    ],
)
def test_data_is_stale_from_next_close(symbols, last_date, frequency, current_until, missing_session):
    dates, close = pd.date_range(end=last_date, periods=60, freq=frequency), pd.Timestamp(current_until)
    assert not assess_dates(dates, symbols, close - pd.Timedelta(minutes=1)).is_stale
    assert assess_dates(dates, symbols, close).missing_session == pd.Timestamp(missing_session)


@pytest.mark.parametrize(
    ("holidays", "last_date", "next_session"),
    [(NYSE_HOLIDAYS_2024, "2024-08-30", "2024-09-03"), (SHANGHAI_HOLIDAYS_2024, "2024-09-30", "2024-10-08")],
)
def test_exchange_of_bare_symbols_is_inferred_from_holidays(holidays, last_date, next_session):
    holiday_dates = pd.to_datetime([f"2024-{day}" for day in holidays.split()])
    dates = pd.bdate_range("2024-01-02", last_date).difference(holiday_dates)
    assert assess_dates(dates, "AAA BBB", "2025-01-01") == (pd.Timestamp(next_session), False, True)


def test_unknown_exchange_follows_its_weekdays_and_timezone():
    dates = pd.bdate_range(end="2024-01-05", periods=60) - pd.Timedelta(days=1)
    assert not assess_dates(dates, "COMI.CA", "2024-01-07 21:59", timezone="Africa/Cairo").is_stale
    freshness = assess_dates(dates, "COMI.CA", "2024-01-07 22:00", timezone="Africa/Cairo")
    assert freshness == (pd.Timestamp("2024-01-07"), False, False)


def test_bar_of_open_session_is_provisional():
    dates = pd.bdate_range(end="2024-03-26", periods=60)
    assert assess_dates(dates, "IBM.N", "2024-03-26 19:59") == (None, True, True)
    assert assess_dates(dates, "IBM.N", "2024-03-26 20:00") == (None, False, True)


def test_cached_calendar_is_not_constructed_again(monkeypatch):
    arguments = pd.bdate_range(end="2024-03-28", periods=60), "IBM.N", "2024-04-02"
    expected = assess_dates(*arguments)
    monkeypatch.delattr("exchange_calendars.get_calendar")
    assert assess_dates(*arguments) == expected
