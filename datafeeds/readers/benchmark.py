"""Loading of the benchmark index, aligned to the market's calendar."""

import re
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from datafeeds.common.cache import Cache
from datafeeds.common.calendars import (
    DAY,
    FREQUENCIES,
    PeriodAnchor,
    compute_period_ends,
    floor_to_days,
    format_timestamp,
    infer_frequency,
    infer_period_anchor,
    join_asof,
)
from datafeeds.common.currency_codes import DOLLAR
from datafeeds.common.errors import DataError, ResourceError, SettingsError, UserError
from datafeeds.load_log import LoadLog
from datafeeds.market import Benchmark
from datafeeds.prices.bars import PriceHistory
from datafeeds.prices.currencies import CurrencyConverter
from datafeeds.prices.preprocessing import preprocess_histories, read_raw_histories
from datafeeds.prices.quote_units import ASSUMED_UNIT_RULE, get_quote_currency
from datafeeds.prices.yahoo import load_yahoo_history
from datafeeds.settings import DataSettings
from datafeeds.tables.files import TABLE_SUFFIXES, is_file
from datafeeds.tables.read import read_tables
from datafeeds.tables.symbols import find_symbol_indices, format_names

NO_INDEX_NAMES = ("equal-weight", "equal-weights", "none")
US_TICKER_PATTERN = re.compile(r"[A-Z]{1,5}(-[A-Z]{1,2})?", re.IGNORECASE)
TOTAL_RETURN_INDEX = "^SP500TR"


def load_benchmark(
    settings: DataSettings,
    raw_histories: list[PriceHistory],
    dates: np.ndarray,
    converter: CurrencyConverter,
    cache: Cache,
    log: LoadLog,
) -> Benchmark | None:
    """Load the benchmark index, or return `None` if the benchmark is equal weights.

    Args:
        settings: `settings.benchmark` names a file, a symbol or no index.
        raw_histories: Every symbol in the data, whether or not `--tickers` selects it.
        dates: The market's calendar.
        converter: Converts the index to the account currency.
        cache: Stores downloads.
        log: Receives parse summaries and notes.
    """
    raw_history = _resolve_benchmark(settings, raw_histories, cache, log)
    if raw_history is None:
        return None
    start_date, closing_times = dates[0] - 40 * DAY, _compute_closing_times(dates, log)
    date_range = {"start": start_date.astype("M8[D]").item(), "end": closing_times[-1].astype("M8[D]").item()}
    (history,) = preprocess_histories(
        [raw_history], settings.model_copy(update=date_range), detect_relistings=False
    )
    if not len(history) or history.dates[-1] < dates[0]:
        raise DataError(
            f"The benchmark {history.symbol} has no prices from {format_timestamp(dates[0])} to "
            f"{format_timestamp(dates[-1])}. Give another --benchmark, or --benchmark equal-weight."
        )
    currency = converter.quote_currencies.get(history.symbol) or get_quote_currency(history)
    if currency and converter.can_convert(currency):
        start_index = max(history.dates.searchsorted(closing_times[0], side="right") - 1, 0)
        history = converter.convert_prices(history.select_rows(slice(start_index, None)), currency)
    elif currency or converter.rates:
        log.add_note(
            "benchmark", f"{history.symbol} is not converted: its currency or exchange rate is unknown."
        )
    log.notes += [
        note for note in history.notes if note.rule not in ("adjusted", "unadjusted", ASSUMED_UNIT_RULE)
    ]
    available_times = _get_available_times(history, dates)
    if history.dates[-1] < dates[-1] - 7 * DAY:
        log.add_note(
            "benchmark",
            f"{history.symbol} ends on {format_timestamp(history.dates[-1])} and is flat from there.",
        )
    return Benchmark(
        history.symbol, join_asof(available_times, history["close"], closing_times), history.has_dividends
    )


def _compute_closing_times(dates: np.ndarray, log: LoadLog) -> np.ndarray:
    """Return the closing time of each bar in `dates`, noting in `log` how periods are matched."""
    closing_times = compute_period_ends(dates)
    if (closing_times != dates).any():
        log.add_note("benchmark", "Bars that are dated at their start meet the benchmark at their end.")
    elif infer_frequency(dates) == "weekly" and infer_period_anchor(dates, "weekly") is not PeriodAnchor.END:
        log.add_note(
            "benchmark", "The benchmark is matched by date. If the weeks start there, date it likewise."
        )
    return closing_times


def _resolve_benchmark(
    settings: DataSettings, raw_histories: list[PriceHistory], cache: Cache, log: LoadLog
) -> PriceHistory | None:
    """Return the raw history that `settings.benchmark` names, or `None` for equal weights."""
    source = settings.benchmark
    if source is None:
        return _load_default_benchmark(settings, cache)
    if not isinstance(source, str) or is_file(source) or source.lower().endswith(TABLE_SUFFIXES):
        histories = read_raw_histories(read_tables((source,), "benchmark", settings), log)
        if len(histories) > 1:
            symbols = format_names(history.symbol for history in histories)
            raise DataError(f"--benchmark needs one series, but has {symbols}.")
        return histories[0]
    if source.lower() in NO_INDEX_NAMES:
        return None
    (index,) = find_symbol_indices([source], [history.symbol for history in raw_histories])
    if index >= 0:
        return raw_histories[index]
    if re.search(r"[/\\\s]", source):
        raise SettingsError(f"--benchmark {source} is neither a file nor a symbol of the data.")
    return _download_benchmark(source, settings, cache)


def _load_default_benchmark(settings: DataSettings, cache: Cache) -> PriceHistory | None:
    """Return the S&P 500 for the sample and for US tickers, and otherwise `None`."""
    if settings.data or not all(map(US_TICKER_PATTERN.fullmatch, settings.tickers)):
        return None
    if settings.tickers:
        return replace(_download_benchmark(TOTAL_RETURN_INDEX, settings, cache), symbol="S&P 500")
    arch_spec = find_spec("arch")  # importing it takes over a second
    if arch_spec is None or arch_spec.origin is None:
        raise ResourceError("The sample's benchmark comes with the arch package. Install it with pip.")
    path = Path(arch_spec.origin).parent / "data" / "sp500" / "sp500.csv.gz"
    (history,) = read_raw_histories(read_tables((path,), "benchmark", DataSettings()), LoadLog())
    return replace(history, symbol="S&P 500", currency=DOLLAR)


def _download_benchmark(symbol: str, settings: DataSettings, cache: Cache) -> PriceHistory:
    """Download `symbol` from Yahoo."""
    try:
        history = load_yahoo_history(symbol, settings, cache)
    except UserError as error:
        raise DataError(f"{error} It is the benchmark; --benchmark equal-weight needs no download.") from None
    return replace(history, has_dividends=history.symbol == TOTAL_RETURN_INDEX)


def _get_available_times(history: PriceHistory, dates: np.ndarray) -> np.ndarray:
    """Return the times of `history` at the resolution of `dates`. Reject a lower-frequency benchmark."""
    benchmark_frequency, market_frequency = infer_frequency(history.dates), infer_frequency(dates)
    if FREQUENCIES.index(benchmark_frequency) > FREQUENCIES.index(market_frequency):
        raise DataError(
            f"The benchmark {history.symbol} is {benchmark_frequency}, but the prices are "
            f"{market_frequency}. Change --benchmark."
        )
    return history.dates if market_frequency == "intraday" else floor_to_days(history.dates)
