"""The real yfinance code, against in-process mock responses."""

import json

import curl_cffi
import numpy as np
import pandas as pd
import pytest
import yfinance
from curl_cffi.requests import Response
from numpy.testing import assert_allclose
from yfinance.data import YfData
from yfinance.exceptions import YFRateLimitError

from datafeeds.common.errors import DataError
from datafeeds.load import load_market
from datafeeds.prices import yahoo
from datafeeds.settings import DataSettings
from morrow.runtime.fingerprint import hash_histories
from tests.datafeeds.helpers import get_close_ratios, get_date_strings

DATES = ["2024-01-15", "2024-01-16", "2024-01-17"]
NEW_YORK = "America/New_York"
TIMEZONES = {"AAPL": NEW_YORK, "^SP500TR": NEW_YORK, "AIR.NZ": "Pacific/Auckland", "SHEL.L": "Europe/London"}
TIMEZONES["GBPUSD=X"] = "Europe/London"


class FakeYahoo:
    """A mock of Yahoo's chart endpoint, which also acts as the cache and the `time` module."""

    def __init__(self):
        self.now = pd.Timestamp("2024-01-17 20:00", tz=NEW_YORK).timestamp()
        self.requests, self.sleep_durations, self.failures, self.entries = [], [], [], {}
        self.days, self.close, self.adjusted = DATES, [100.0, 102.0, 104.0], [95.0, 96.9, 104.0]
        self.volume, self.dividends, self.splits = 7000, {}, {}
        self.capital_gains, self.dividend_currency, self.rate_opens = {}, {}, None
        self.load, self.store, self.sleep = (
            self.entries.get,
            self.entries.__setitem__,
            self.sleep_durations.append,
        )

    def set_closes(self, close, adjusted=None):
        """Serve `close` and `adjusted` on consecutive weekdays, and expire the cached snapshots."""
        self.days = pd.bdate_range("2023-01-02", periods=len(close)).strftime("%Y-%m-%d")
        self.close, self.adjusted = list(close), list(close if adjusted is None else adjusted)
        self.now += 86_400

    def time(self):
        return self.now

    def load_tickers(self, tickers, **settings):
        return load_market(DataSettings(tickers=tickers, **{"benchmark": "none", **settings}), self)

    def get(self, url, params=None, **_):
        symbol = url.rsplit("/", 1)[1]
        self.requests.append(symbol)
        if params.get("interval") != "1d":
            symbol = "no finer bars"
        if self.failures and "period1" in params:
            raise self.failures.pop()
        missing = {"result": None, "error": {"code": "Not Found", "description": "No data found"}}
        reply = {
            "chart": {"result": [self.build_chart(symbol)], "error": None} if symbol in TIMEZONES else missing
        }
        response = Response()
        response.content, response.status_code = (
            json.dumps(reply).encode(),
            200 if symbol in TIMEZONES else 404,
        )
        response.ok = symbol in TIMEZONES
        return response

    def build_chart(self, symbol):
        opens = [int(pd.Timestamp(f"{day} 10:00", tz=TIMEZONES[symbol]).timestamp()) for day in self.days]
        session = {"start": opens[-1], "end": opens[-1] + 6 * 3600, "timezone": "X", "gmtoffset": 0}
        meta = {
            "currency": "GBp" if symbol == "SHEL.L" else "USD",
            "symbol": symbol,
            "instrumentType": "MUTUALFUND" if self.capital_gains else "EQUITY",
            "exchangeTimezoneName": TIMEZONES[symbol],
            "priceHint": 2,
            "validRanges": ["1d", "5d", "max"],
            "currentTradingPeriod": {part: dict(session) for part in ("pre", "regular", "post")},
        }
        close, adjusted = ([1.25] * len(opens),) * 2 if "=" in symbol else (self.close, self.adjusted)
        price_factors = {"open": 0.99, "high": 1.01, "low": 0.98, "close": 1}
        quote = {name: [price * factor for price in close] for name, factor in price_factors.items()}
        if "=" in symbol and self.rate_opens is not None:
            adjusted = quote["open"] = quote["close"] = list(self.rate_opens)
            quote["high"], quote["low"] = list(self.rate_opens * 1.02), list(self.rate_opens * 0.98)
        quote["volume"] = np.broadcast_to(self.volume, len(close)).tolist()
        events = {
            "dividends": {
                index: {"date": opens[index], "amount": amount, **self.dividend_currency}
                for index, amount in self.dividends.items()
            },
            "capitalGains": {
                index: {"date": opens[index], "amount": amount}
                for index, amount in self.capital_gains.items()
            },
            "splits": {
                index: {
                    "date": opens[index],
                    "numerator": ratio,
                    "denominator": 1,
                    "splitRatio": f"{ratio}:1",
                }
                for index, ratio in self.splits.items()
            },
        }
        indicators = {"quote": [quote], "adjclose": [{"adjclose": adjusted}]}
        events = {kind: entries for kind, entries in events.items() if entries}
        return {"meta": meta, "timestamp": opens, "indicators": indicators, "events": events}


@pytest.fixture
def server(monkeypatch, tmp_path):
    server = FakeYahoo()
    monkeypatch.setattr(YfData, "get", staticmethod(server.get))
    monkeypatch.setattr(YfData, "cache_get", staticmethod(server.get))
    monkeypatch.setattr(curl_cffi.Curl, "perform", lambda *_, **__: pytest.fail("a real connection"))
    monkeypatch.setattr(yahoo, "time", server)
    yfinance.set_tz_cache_location(str(tmp_path))
    return server


def test_bars_are_adjusted_and_dated_in_exchange_timezone(server):
    market = server.load_tickers("air.nz,AAPL")
    assert (market.symbols, get_date_strings(market)) == (("AAPL", "AIR.NZ"), DATES)
    assert_allclose(market.open[:, 1], np.array([99 * 0.95, 100.98 * 0.95, 102.96]), rtol=1e-4)
    assert_allclose(market.raw_close[:, 0], [100, 102, 104])
    assert get_date_strings(server.load_tickers("AAPL", end="2024-01-16")) == DATES[:2]


def test_default_total_return_benchmark_requires_us_tickers(server):
    assert server.load_tickers("AAPL", benchmark=None).benchmark.has_dividends
    assert server.load_tickers("AAPL,AIR.NZ", benchmark=None).benchmark is None


def test_incomplete_bar_is_omitted_until_close(server):
    server.now = pd.Timestamp("2024-01-17 15:00", tz="America/New_York").timestamp()
    assert get_date_strings(server.load_tickers("AAPL")) == DATES[:2]
    server.now += 2 * 3600
    assert get_date_strings(server.load_tickers("AAPL")) == DATES


def test_snapshot_is_cached_then_replaced(server):
    server.load_tickers("AAPL")
    server.requests.clear()
    server.adjusted = [80.0, 81.6, 104.0]
    assert server.load_tickers("AAPL").close[0, 0] == pytest.approx(95, rel=1e-4)
    assert not server.requests
    server.now += 86_400
    assert_allclose(server.load_tickers("AAPL").close[:, 0], server.adjusted)


def test_rate_limit_is_retried_then_raised(server):
    server.failures = [YFRateLimitError()] * 2
    assert len(server.load_tickers("AAPL")) == 3
    assert server.sleep_durations == [2, 8]
    server.failures = [YFRateLimitError()] * 9
    with pytest.raises(DataError, match=r"rate limit.*AIR\.NZ"):
        server.load_tickers("AAPL,AIR.NZ")


def test_download_error_names_ticker(server):
    with pytest.raises(DataError, match=r"NOPE \(No data found"):
        server.load_tickers("AAPL,NOPE")
    server.failures = [ConnectionError("no route")] * 3
    with pytest.raises(DataError, match=r"download AIR\.NZ .*no route"):
        server.load_tickers("AIR.NZ")
    assert yfinance.config.debug.hide_exceptions


def test_transient_error_is_retried(server):
    server.failures = [ConnectionError("reset"), TimeoutError()]
    assert (len(server.load_tickers("AAPL")), server.sleep_durations) == (3, [2, 8])


RANDOM_WALK = 100 * np.exp(np.random.default_rng(0).normal(0, 0.01, 120).cumsum())
IS_BEFORE_EVENT = np.arange(120) < 60


@pytest.mark.parametrize("is_adjusted", [True, False])
@pytest.mark.parametrize("ratio", [2, 20])
def test_listed_split_preserves_returns_and_raw_close(server, is_adjusted, ratio):
    quoted = np.where(IS_BEFORE_EVENT, RANDOM_WALK * ratio, RANDOM_WALK)
    server.set_closes(RANDOM_WALK if is_adjusted else quoted)
    server.splits, server.volume = (
        {60: ratio},
        np.where(IS_BEFORE_EVENT & (not is_adjusted), 8000 // ratio, 8000),
    )
    market = server.load_tickers("AAPL")
    assert_allclose(get_close_ratios(market), RANDOM_WALK[1:] / RANDOM_WALK[:-1])
    assert_allclose(market.raw_close[:, 0], quoted)
    assert_allclose(market.traded_value[:, 0], RANDOM_WALK * 8000)


def test_real_crash_is_not_repaired(server):
    server.set_closes(close := np.where(IS_BEFORE_EVENT, RANDOM_WALK, RANDOM_WALK / 100))
    server.volume = np.where(np.arange(120) == 60, 280_000, 7000)
    market = server.load_tickers("AAPL", splits=f"AAPL:{server.days[60]}=1")
    assert_allclose(get_close_ratios(market), close[1:] / close[:-1])


def test_later_unit_change_leaves_earlier_bars_unchanged(server):
    close = np.where(IS_BEFORE_EVENT, RANDOM_WALK / 100, RANDOM_WALK)
    server.set_closes(close)
    market = server.load_tickers("AAPL")
    assert_allclose(get_close_ratios(market), RANDOM_WALK[1:] / RANDOM_WALK[:-1])
    assert_allclose(market.raw_close[:60, 0], close[:60])


@pytest.mark.parametrize(("dividend", "gain", "total"), [(1, 9, 10), (10, 9, 10), (6, 4, 10), (0, 10, 10)])
def test_capital_gain_counts_once(server, dividend, gain, total):
    server.set_closes([100, 100, 100 - total, 100 - total])
    server.dividends, server.capital_gains = {2: dividend}, {2: gain}
    assert_allclose(get_close_ratios(server.load_tickers("AAPL")), 1)


def test_zero_price_needs_no_hourly_bars(server):
    server.set_closes(np.where(np.arange(120) == 110, 0, RANDOM_WALK))
    server.days = pd.bdate_range(end=pd.Timestamp.now() - pd.Timedelta(days=2), periods=120).strftime(
        "%Y-%m-%d"
    )
    server.now = pd.Timestamp.now().timestamp()
    assert len(server.load_tickers("AAPL")) == 119


@pytest.mark.parametrize(("listed", "paid"), [(0.1, 0.1), (300, 3)])
def test_dividend_in_pence_is_rescaled_only_if_impossible(server, listed, paid):
    server.set_closes([100, 100, 90, 90])
    server.dividends = {2: listed}
    assert_allclose(get_close_ratios(server.load_tickers("SHEL.L")), [1, (90 + paid) / 100, 1])


def test_foreign_dividend_converts_at_rate_before_ex_date(server):
    server.set_closes([100.0] * 5)
    server.dividends, server.dividend_currency = {2: 2.0}, {"currency": "GBP"}
    server.rate_opens = np.array([1.2, 1.25, 1.3, 1.35, 1.4])
    assert_allclose(get_close_ratios(server.load_tickers("AAPL")), [1, 1.026, 1, 1])


def test_exchange_rate_move_lands_on_its_own_day(server):
    server.set_closes([100.0] * 120)
    server.rate_opens = RANDOM_WALK / 80
    market = server.load_tickers("SHEL.L", currency="USD")
    has_next_day = market.dates[:-1].day_of_week < 4
    assert_allclose(market.close[:-1, 0][has_next_day], server.rate_opens[1:][has_next_day])


def test_history_hash_ignores_noise_and_later_events(server):
    def compute_history_hash(close, seed):
        factors = np.ones(120)
        for index, amount in server.dividends.items():
            factors[:index] *= 1 - amount / close[index - 1]
        server.set_closes(close, close * factors * np.random.default_rng(seed).normal(1, 1e-5, 120))
        return hash_histories(server.load_tickers("AAPL"), [80])[80]

    server.dividends = {30: 1.0}
    first = compute_history_hash(RANDOM_WALK, 1)
    assert compute_history_hash(RANDOM_WALK, 2) == first
    server.dividends[100] = 0.8
    assert compute_history_hash(RANDOM_WALK, 3) == first
    server.dividends, server.splits, server.volume = {30: 0.5}, {110: 2}, 14_000
    assert compute_history_hash(RANDOM_WALK / 2, 4) == first
    assert compute_history_hash(RANDOM_WALK * np.where(IS_BEFORE_EVENT, 0.5, 0.501), 5) != first


def test_foreign_prices_convert_at_yahoo_rates(server):
    market = server.load_tickers("AAPL,SHEL.L")
    assert market.currency == "USD"
    assert_allclose(market.raw_close[-1], [104, 1.04 * 1.25])


def test_dividend_on_a_row_without_prices_counts_once(server):
    server.set_closes([100, np.nan, 98, 98], [98, np.nan, 98, 98])
    server.dividends = {1: 2.0}
    assert_allclose(get_close_ratios(server.load_tickers("AAPL")), [1, 1], atol=1e-3)
