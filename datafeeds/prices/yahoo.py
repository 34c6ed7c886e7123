"""Download daily bars from Yahoo Finance through yfinance, with caching and retries."""

import re
import time
import warnings
from collections.abc import Mapping
from json import JSONDecodeError
from typing import Any

import numpy as np
import pandas as pd

from datafeeds.common.cache import Cache
from datafeeds.common.calendars import DAY, floor_to_days, format_timestamp, join_asof
from datafeeds.common.currency_codes import get_major_unit, parse_currency_code
from datafeeds.common.errors import DataError
from datafeeds.prices.bars import PriceHistory, fill_positive_forward
from datafeeds.prices.cleaning import concatenate_histories
from datafeeds.prices.exchange_rate_closes import correct_stale_closes
from datafeeds.prices.yahoo_actions import restore_quoted_prices
from datafeeds.settings import DataSettings

YAHOO_COLUMN_BY_ROLE = {
    "open": "Open",
    "high": "High",
    "low": "Low",
    "close": "Close",
    "adj_close": "Adj Close",
    "volume": "Volume",
    "applied_split": "Stock Splits",
    "dividend": "Dividends",
    "capital_gain": "Capital Gains",
}
RETRY_DELAYS_SECONDS = (2, 8, 30, 60)
"""The backoff before each retry after a rate limit. Other transient errors use the first two."""
CACHE_TTL_SECONDS = 6 * 3600
FEED_DELAY_SECONDS = 30 * 60
"""The time after the session's close during which a delayed feed may still change its bar."""


def load_yahoo_history(ticker: str, settings: DataSettings, cache: Cache) -> PriceHistory:
    """Return the full unadjusted history of `ticker`, from `cache` or else from Yahoo.

    A cached snapshot is used until it expires, or indefinitely if it reaches `settings.end`. It is then
    replaced and never extended, because each dividend rescales the whole adjusted history.
    """
    symbol = ticker.upper()
    snapshot = _load_snapshot(symbol, settings, cache)
    dates, currency = snapshot["dates"].astype("M8[us]"), parse_currency_code(str(snapshot["currency"][0]))
    columns = {role: snapshot[role] for role in YAHOO_COLUMN_BY_ROLE}
    bars = PriceHistory(symbol, "Yahoo", dates, columns, currency=currency)
    bars = _convert_dividends(bars, snapshot["dividend_currency"], settings, cache)
    return restore_quoted_prices(concatenate_histories([bars]))


def _load_snapshot(symbol: str, settings: DataSettings, cache: Cache) -> dict[str, np.ndarray]:
    """Return the snapshot of `symbol` from `cache`, or else download and store it."""
    key = f"yahoo-3-{symbol.encode().hex()}"
    snapshot = cache.load(key)
    if snapshot is None or not _is_snapshot_usable(snapshot, settings):
        snapshot = _build_snapshot(symbol, *_download_with_retries(symbol))
        cache.store(key, snapshot)
    return snapshot


def _is_snapshot_usable(snapshot: Mapping[str, np.ndarray], settings: DataSettings) -> bool:
    """Return whether `snapshot` reaches `settings.end` or has not expired."""
    if settings.end and (snapshot["dates"].astype("M8[us]") >= np.datetime64(settings.end)).any():
        return True
    return bool(time.time() < snapshot["expires"][0])


def _download_with_retries(symbol: str) -> tuple[pd.DataFrame, Any]:
    """Download the history and metadata of `symbol`, retrying transient errors with backoff."""
    import yfinance

    hide_exceptions, yfinance.config.debug.hide_exceptions = yfinance.config.debug.hide_exceptions, False
    try:
        attempt = 0
        while True:
            try:
                return _fetch_history(yfinance.Ticker(symbol))
            except Exception as error:  # yfinance propagates arbitrary network and parsing errors
                max_retries, message = _classify_download_error(symbol, error)
                if attempt >= max_retries:
                    raise DataError(message) from None
            time.sleep(RETRY_DELAYS_SECONDS[attempt])
            attempt += 1
    finally:
        yfinance.config.debug.hide_exceptions = hide_exceptions


def _classify_download_error(symbol: str, error: Exception) -> tuple[int, str]:
    """Return the number of retries that `error` allows, and the message to raise if it persists."""
    from yfinance.exceptions import YFDataException, YFRateLimitError, YFTickerMissingError

    response = getattr(error, "response", None)
    status = getattr(response, "status_code", None) or 0
    if isinstance(error, YFRateLimitError) or status == 429:
        advice = "Try again later; finished downloads are cached."
        return len(
            RETRY_DELAYS_SECONDS
        ), f"Yahoo's rate limit was reached while downloading {symbol}. {advice}"
    description = re.search(r'"description":\s*"([^"]+)', getattr(response, "text", ""))
    reason = str(description[1] if description else getattr(error, "rationale", error))[:200]
    if status == 404 or isinstance(error, YFTickerMissingError):
        advice = (
            "Check its spelling at finance.yahoo.com; outside the US it needs a suffix, as in RELIANCE.NS."
        )
        is_server_error = re.search(r"(?i)internal|server|time.?out|unavailable|status_code = 5", reason)
        return 2 * bool(is_server_error), f"Yahoo has no prices for {symbol} ({reason}). {advice}"
    advice = "Check the symbol and the connection, or give files with --data."
    is_transient = isinstance(error, OSError | YFDataException | JSONDecodeError) and not 400 <= status < 500
    return (
        2 * is_transient,
        f"Could not download {symbol} from Yahoo ({type(error).__name__}: {reason}). {advice}",
    )


def _fetch_history(ticker: Any) -> tuple[pd.DataFrame, Any]:
    """Fetch the unrepaired daily bars of `ticker`, with each dividend's currency, and its metadata."""
    with warnings.catch_warnings(action="ignore"):
        frame = ticker.history(period="max", interval="1d", auto_adjust=False, actions=True, repair=False)
        if frame.empty:
            raise ValueError("the response has no bars")
        metadata = ticker.get_history_metadata()
        # `history` drops the currency of a dividend without converting it.
        dividends = ticker.get_dividends() if frame["Dividends"].any() else pd.Series()
    dates = floor_to_days(frame.index.tz_localize(None).to_numpy())
    return frame.assign(dividend_currency=_get_dividend_currencies(dividends, dates)), metadata


def _build_snapshot(symbol: str, frame: pd.DataFrame, metadata: Any) -> dict[str, np.ndarray]:
    """Convert `frame` to cacheable arrays with an expiry time, omitting an incomplete last bar."""
    session = metadata.get("currentTradingPeriod", {}).get("regular")
    now, timezone = time.time(), frame.index.tz
    today = pd.Timestamp(now, unit="s", tz=timezone).normalize()
    close_time = (
        session["end"].tz_convert(timezone) if session else today + pd.Timedelta(hours=23, minutes=59)
    )
    final_time, expiry_time = close_time.timestamp() + FEED_DELAY_SECONDS, now + CACHE_TTL_SECONDS
    dates = floor_to_days(frame.index.tz_localize(None).to_numpy())
    is_complete = np.ones(len(dates), bool)
    if now < final_time:
        is_complete = dates < np.datetime64((close_time - pd.Timedelta(seconds=1)).date())
        expiry_time = min(expiry_time, final_time)
    values = frame.reindex(columns=list(YAHOO_COLUMN_BY_ROLE.values()), fill_value=0)
    columns = {role: values[name].to_numpy(float) for role, name in YAHOO_COLUMN_BY_ROLE.items()}
    bars = PriceHistory(symbol, "Yahoo", dates, columns)
    bars = correct_stale_closes(bars) if symbol.endswith("=X") else bars
    return {
        "dates": dates[is_complete].view(np.int64),
        "expires": np.array([expiry_time]),
        "currency": np.array([str(metadata.get("currency"))]),
        "dividend_currency": frame["dividend_currency"].to_numpy(str)[is_complete],
        **bars.select_rows(is_complete).columns,
    }


def _get_dividend_currencies(dividends: pd.Series | pd.DataFrame, dates: np.ndarray) -> np.ndarray:
    """Return the currency that yfinance's `dividends` state for each of `dates`, or "" if none."""
    if isinstance(dividends, pd.Series):
        return np.full(len(dates), "")
    currencies = dividends["currency"].groupby(
        pd.DatetimeIndex(dividends.index).tz_localize(None).normalize()
    )
    return currencies.last().reindex(dates).fillna("").to_numpy(str)


def _convert_dividends(
    bars: PriceHistory, codes: np.ndarray, settings: DataSettings, cache: Cache
) -> PriceHistory:
    """Convert each dividend of `bars` from its entry of `codes`, at the last rate before its ex-date."""
    dividends = bars["dividend"].copy()
    quote_currency, quote_scale = get_major_unit(bars.currency or "")
    is_needed = dividends > 0
    if settings.start:
        is_needed &= bars.dates > np.datetime64(settings.start)
    for text in np.unique(codes[is_needed]):
        if not (bars.currency and (code := parse_currency_code(str(text)))):
            continue
        (currency, scale), is_selected = get_major_unit(code), is_needed & (codes == text)
        dividends[is_selected] *= scale / quote_scale
        if currency != quote_currency:
            rates = _load_snapshot(f"{currency}{quote_currency}=X", settings, cache)
            dividends[is_selected] *= join_asof(
                rates["dates"].astype("M8[us]") + DAY,
                fill_positive_forward(rates["close"]),
                bars.dates[is_selected],
            )
            if (has_no_rate := is_selected & np.isnan(dividends)).any():
                date = format_timestamp(bars.dates[has_no_rate][-1])
                raise DataError(
                    f"{bars.symbol} paid a dividend in {currency} on {date}, before Yahoo's first rate to "
                    f"{quote_currency}. Give --start {date} or a later date."
                )
    return bars.assign_columns(dividend=dividends)
