"""The loading pipeline, from `DataSettings` to a validated `Market`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from datafeeds.common.cache import Cache
from datafeeds.common.calendars import format_timestamp, infer_frequency, infer_periods_per_year
from datafeeds.common.currency_codes import DOLLAR
from datafeeds.common.errors import DataError, SettingsError
from datafeeds.common.memory import check_load_memory, release_free_memory
from datafeeds.load_log import LoadLog, ParseSummary
from datafeeds.market import BAR_FIELDS, DataNote, Market
from datafeeds.prices.anomalies import merge_doubts_file
from datafeeds.prices.bars import EXTRA_ROLES, PriceHistory
from datafeeds.prices.currencies import build_converter
from datafeeds.prices.periods import align_period_dates
from datafeeds.prices.preprocessing import BYTES_PER_BAR, preprocess_histories, read_raw_histories
from datafeeds.prices.quote_units import check_quote_units
from datafeeds.prices.yahoo import load_yahoo_history
from datafeeds.readers.benchmark import load_benchmark
from datafeeds.readers.exogenous import load_exog
from datafeeds.readers.risk_free import load_risk_free
from datafeeds.readers.sectors import load_sectors
from datafeeds.readers.universe import load_membership
from datafeeds.settings import DataSettings, parse_quote_currency, parse_split_override
from datafeeds.tables.dates import merge_utc_offsets
from datafeeds.tables.read import read_tables
from datafeeds.tables.symbols import find_symbol_indices, format_names, get_ticker, map_symbols_to_tickers

SAMPLE_PATH = Path(__file__).parent / "sample" / "stocks.csv.gz"
SAMPLE_NOTE = (
    "Using the built-in sample: five US stocks, 2000 to 2013, from Quandl's public-domain WIKI table. "
    "For your own, add --tickers AAPL,MSFT or --data PATH."
)
MAX_PANEL_CELLS = 40_000_000
_BYTES_PER_CELL = 80  # peak usage while the panels are built


def load_market(settings: DataSettings, cache: Cache) -> Market:
    """Load, clean and align the data that `settings` names. Downloads are stored in `cache`."""
    market, _ = load_market_with_summaries(settings, cache)
    check_quote_units(market.notes, market.symbols)
    release_free_memory()
    return market


def load_market_with_summaries(settings: DataSettings, cache: Cache) -> tuple[Market, list[ParseSummary]]:
    """Return the market that `settings` names, and a parse summary of each source table.

    Downloads are stored in `cache`. A quote unit that is only assumed yields a note, not an error.
    """
    log = LoadLog()
    settings = merge_doubts_file(settings)
    raw_histories = _load_source_histories(settings, cache, log)
    histories = _drop_empty_histories(
        preprocess_histories(_select_tickers(raw_histories, settings), settings), raw_histories, settings, log
    )
    converter = build_converter(histories, settings, cache, log)
    histories = align_period_dates(
        [
            converter.convert_prices(history, converter.quote_currencies.get(history.symbol))
            for history in histories
        ]
    )
    dates, symbols = _build_calendar(histories), tuple(history.symbol for history in histories)
    log.notes += _merge_common_notes(
        [note for history in histories for note in history.notes], len(histories)
    )
    benchmark = load_benchmark(settings, raw_histories, dates, converter, cache, log)
    known_symbols = [history.symbol for history in (*raw_histories, *converter.rates.values())]
    _check_option_symbols(settings, [*known_symbols, *([benchmark.name] if benchmark else [])])
    del raw_histories
    panels = _build_panels(histories, dates)
    later_splits = _compute_split_factors(panels["volume"], panels.pop("raw_volume"))
    tickers, ticker_indices = map_symbols_to_tickers(symbols)
    market = Market(
        dates=pd.DatetimeIndex(dates),
        symbols=symbols,
        **{name: panels.pop(name) for name in (*BAR_FIELDS, "raw_close")},
        extras=panels,
        member=load_membership(settings, dates, tickers, log)[:, ticker_indices],
        risk_free=load_risk_free(settings, dates, log),
        periods_per_year=settings.periods_per_year or infer_periods_per_year(dates),
        exog={
            name: panel[:, ticker_indices] for name, panel in load_exog(settings, dates, tickers, log).items()
        },
        benchmark=benchmark,
        sectors=load_sectors(settings, symbols, log),
        notes=tuple(dict.fromkeys(log.notes)),
        later_splits=later_splits,
        currency=converter.account_currency,
        quote_currencies=converter.quote_currencies,
        given_order=settings.tickers or (tuple(log.symbols) if len(settings.data) > 1 else ()),
        utc_offsets=merge_utc_offsets(log.utc_offsets) if infer_frequency(dates) == "intraday" else (),
    )
    return market, log.parse_summaries


def _load_source_histories(settings: DataSettings, cache: Cache, log: LoadLog) -> list[PriceHistory]:
    """Read the unadjusted price histories from `settings.data`, from Yahoo or from the sample."""
    if settings.data:
        return read_raw_histories(read_tables(settings.data, "data", settings), log)
    if settings.tickers:
        tickers = sorted({ticker.upper() for ticker in settings.tickers})
        return [load_yahoo_history(ticker, settings, cache) for ticker in tickers]
    log.add_note("sample", SAMPLE_NOTE)
    sample = read_raw_histories(read_tables((SAMPLE_PATH,), "data", DataSettings()), log)
    return [replace(history, currency=DOLLAR) for history in sample]


def _select_tickers(raw_histories: list[PriceHistory], settings: DataSettings) -> list[PriceHistory]:
    """Return the `raw_histories` that `settings.tickers` selects from `settings.data`."""
    if not (settings.data and settings.tickers):
        return raw_histories
    indices = _find_option_symbols(
        "--tickers", settings.tickers, [history.symbol for history in raw_histories]
    )
    return [raw_histories[index] for index in np.unique(indices)]


def _drop_empty_histories(
    histories: list[PriceHistory], raw_histories: list[PriceHistory], settings: DataSettings, log: LoadLog
) -> list[PriceHistory]:
    """Drop `histories` without bars. Raise `DataError` if tickers were requested or none would remain."""
    empty_histories = [history for history in histories if not len(history)]
    if not empty_histories:
        return histories
    names = format_names(history.symbol for history in empty_histories)
    if not settings.tickers and len(empty_histories) < len(histories):
        log.add_note("no prices", f"Left out for having no prices in these dates: {names}.")
        return [history for history in histories if len(history)]
    raw_history = next(history for history in raw_histories if history.symbol == empty_histories[0].symbol)
    if not (len(raw_history) and (settings.start or settings.end)):
        raise DataError(f"{raw_history.source} has no positive closing price for {names}. Check the data.")
    raise DataError(
        f"{raw_history.source} has no prices for {names} between --start and --end. "
        f"The rows of {raw_history.symbol} run from {format_timestamp(raw_history.dates[0])} "
        f"to {format_timestamp(raw_history.dates[-1])}."
    )


def _build_calendar(histories: list[PriceHistory]) -> np.ndarray:
    """Return the sorted union of the dates of `histories`, after checking frequency and panel size."""
    history_by_frequency = {
        infer_frequency(history.dates): history for history in histories if len(history) > 12
    }
    if len(history_by_frequency) > 1:
        description = " and ".join(
            f"{history.symbol} is {frequency}" for frequency, history in history_by_frequency.items()
        )
        raise DataError(f"{description}. Use one frequency, or choose with --tickers.")
    timestamps = np.concatenate([history.dates.view(np.int64) for history in histories])
    dates = np.sort(pd.unique(timestamps)).view("M8[us]")
    if len(dates) * len(histories) > MAX_PANEL_CELLS:
        raise DataError(
            f"{len(histories):,} symbols on {len(dates):,} dates exceed the limit of "
            f"{MAX_PANEL_CELLS:,} bars. Narrow it with --tickers, --start or --end."
        )
    check_load_memory(BYTES_PER_BAR * len(timestamps) + _BYTES_PER_CELL * len(dates) * len(histories))
    return dates


def _build_panels(histories: list[PriceHistory], dates: np.ndarray) -> dict[str, np.ndarray]:
    """Align each field of `histories` on `dates`, as panels of shape (bars, assets)."""
    extras = [name for name in EXTRA_ROLES if any(name in history.columns for history in histories)]
    bar_indices = [
        np.searchsorted(dates.view(np.int64), history.dates.view(np.int64)) for history in histories
    ]
    panels, transposed_panel = {}, np.empty((len(histories), len(dates)))
    for name in (*BAR_FIELDS, "raw_close", "raw_volume", *extras):
        transposed_panel.fill(np.nan)
        for values, history, indices in zip(transposed_panel, histories, bar_indices, strict=True):
            values[indices] = history[name]
        panels[name] = transposed_panel.T.copy()
    return panels


def _compute_split_factors(volume: np.ndarray, raw_volume: np.ndarray) -> np.ndarray | None:
    """Return `volume / raw_volume`, the cumulative factor of later splits, or `None` if it is all 1."""
    factors = np.divide(volume, raw_volume, out=np.ones_like(volume), where=(volume > 0) & (raw_volume > 0))
    return factors if (factors != 1).any() else None


def _merge_common_notes(notes: list[DataNote], asset_count: int) -> list[DataNote]:
    """Clear the symbol of each of `notes` that applies to all `asset_count` assets."""
    note_counts = Counter(note[1:] for note in notes)
    return [note._replace(symbol="") if note_counts[note[1:]] == asset_count > 1 else note for note in notes]


def _check_option_symbols(settings: DataSettings, symbols: list[str]) -> None:
    """Raise `SettingsError` if an option in `settings` names a symbol that is not in `symbols`."""
    _find_option_symbols(
        "--splits", [get_ticker(parse_split_override(text).symbol) for text in settings.splits], symbols
    )
    if settings.data:  # Yahoo states the unit of every download.
        entries = map(parse_quote_currency, settings.quote_currency)
        _find_option_symbols("--quote-currency", [symbol for symbol, _ in entries if symbol], symbols)


def _find_option_symbols(option: str, names: Sequence[str], symbols: list[str]) -> np.ndarray:
    """Return the index in `symbols` of each of `names`, given in `option`, or raise `SettingsError`."""
    indices = find_symbol_indices(names, symbols)
    if unknown := [name for name, index in zip(names, indices, strict=True) if index < 0]:
        raise SettingsError(
            f"{option} names {format_names(unknown)}, but the data holds {format_names(symbols, 20)}."
        )
    return indices
