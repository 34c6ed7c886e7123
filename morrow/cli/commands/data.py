"""Handler of `morrow data`: reports how the price files were parsed, and exports the adjusted bars."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from datafeeds.common.cache import Cache
from datafeeds.common.calendars import find_long_gaps, format_timestamp, infer_frequency
from datafeeds.common.csv_io import write_csv
from datafeeds.common.currency_codes import DOLLAR, get_major_unit, infer_currency_from_suffix
from datafeeds.common.errors import SettingsError
from datafeeds.load import load_market_with_summaries
from datafeeds.load_log import ParseSummary
from datafeeds.market import BAR_FIELDS, Market
from datafeeds.prices.bars import PriceHistory
from datafeeds.prices.gap_classification import find_suspect_gap_indices
from datafeeds.prices.quote_units import check_quote_units, find_assumed_unit_symbols
from datafeeds.settings import DataSettings
from datafeeds.tables.files import TABLE_SUFFIXES
from datafeeds.tables.symbols import format_names, get_ticker
from morrow.report.terminal_text import sanitize_text

MAX_LISTED_SYMBOLS = 1000
"""Rendering a row of the symbol table takes longer than loading a short history."""


def show_data(settings: DataSettings, cache: Cache, output_path: Path | None) -> None:
    """Load the market of `settings` through `cache`, and print its files, symbols and repairs.

    If `output_path` is not None, the adjusted bars are also written to that CSV file.
    """
    market, summaries = load_market_with_summaries(settings, cache)
    if output_path is not None:
        _export_bars(market, output_path, summaries)
    console = Console(markup=False, emoji=False, highlight=False)

    def print_lines(lines: Iterable[str]) -> None:
        for line in lines:
            console.print(_to_console_text(line, console), soft_wrap=True)

    print_lines(_format_parse_summaries(summaries))
    console.print(_build_symbol_table(market, console))
    print_lines(_format_market_summary(market))
    if output_path is not None:
        print_lines([f"Wrote {output_path}"])


def _to_console_text(text: str, console: Console) -> Text:
    return Text(sanitize_text(text, console.encoding))


def _format_parse_summaries(summaries: list[ParseSummary]) -> Iterable[str]:
    """Yield the row count and column mapping of each group of files with the same layout."""
    groups: dict[tuple, list[ParseSummary]] = {}
    for summary in summaries:
        groups.setdefault((summary.format_description, summary.columns, summary.ignored), []).append(summary)
    for (layout, columns, ignored), group in groups.items():
        yield _format_file_names(group)
        yield f"  {sum(summary.row_count for summary in group):,} rows of {layout}"
        headers: dict[str, list[str]] = {}
        for header, role in columns:
            headers.setdefault(role, []).append(header or "(unnamed)")
        yield "  " + "; ".join(f"{role} = {format_names(names, 3)}" for role, names in headers.items())
        if ignored:
            yield f"  not used: {format_names(ignored)}"


def _format_file_names(group: list[ParseSummary]) -> str:
    return group[0].name + (f" and {len(group) - 1} more like it" if len(group) > 1 else "")


def _build_symbol_table(market: Market, console: Console) -> Table:
    """Return a table of each symbol's bar count, date range, last close and quote unit."""
    units = _get_quote_units(market)
    price_columns = (Column(name, justify="right", overflow="fold") for name in ("Last close", "Adjusted"))
    label_columns = (Column(name, overflow="fold") for name in ("Symbol", "Bars", "First", "Last"))
    table = Table(
        *label_columns, *price_columns, *(["Currency"] if market.currency else []), box=None, pad_edge=False
    )
    dates, subunit_ratios = market.dates.to_numpy(), _get_subunit_ratios(units)
    for asset_index, symbol in enumerate(market.symbols[:MAX_LISTED_SYMBOLS]):
        bar_indices = np.flatnonzero(~np.isnan(market.close[:, asset_index]))
        closes = (
            f"{panel[bar_indices[-1], asset_index] / subunit_ratios[asset_index]:.8g}"
            for panel in (market.raw_close, market.close)
        )
        date_range = (format_timestamp(dates[bar_indices[0]]), format_timestamp(dates[bar_indices[-1]]))
        table.add_row(
            _to_console_text(symbol, console),
            str(len(bar_indices)),
            *date_range,
            *closes,
            *filter(None, [units[symbol]]),
        )
    return table


def _get_quote_units(market: Market) -> dict[str, str]:
    """Map each symbol to the account currency, or to its subunit if quoted in that; "" if unknown."""
    account_currency = market.currency or ""
    quote_codes = {symbol: market.quote_currencies.get(symbol, account_currency) for symbol in market.symbols}
    return {
        symbol: code if get_major_unit(code)[0] == account_currency else account_currency
        for symbol, code in quote_codes.items()
    }


def _get_subunit_ratios(units: dict[str, str]) -> np.ndarray:
    """Return the number of quote units per currency unit for each symbol, such as 100 for pence."""
    return np.array([get_major_unit(code)[1] for code in units.values()])


def _flag_real_moves(frame: pd.DataFrame) -> np.ndarray:
    """Return a mask of the rows of `frame` that a reload would query: price jumps and long gaps."""
    is_real_move = np.zeros(len(frame), bool)
    for _, symbol_bars in frame.groupby("symbol", observed=True):
        dates = symbol_bars["date"].to_numpy()
        history = PriceHistory("", "", dates, {name: symbol_bars[name].to_numpy() for name in BAR_FIELDS})
        is_real_move[symbol_bars.index[find_suspect_gap_indices(history)]] = True
        is_real_move[symbol_bars.index[1:][find_long_gaps(dates)]] = True
    return is_real_move


def _format_market_summary(market: Market) -> Iterable[str]:
    """Yield the bar frequency, benchmark, exogenous series and data notes of `market`."""
    if (unlisted_count := len(market.symbols) - MAX_LISTED_SYMBOLS) > 0:
        yield f"and {unlisted_count:,} more symbols. Select them with --tickers, or save all with --out."
    bar_frequency = infer_frequency(market.dates.to_numpy())
    yield f"{len(market):,} {bar_frequency} bars, {market.periods_per_year:,g} a year."
    if market.benchmark:
        dividends = {True: "with", False: "without", None: "perhaps without"}[market.benchmark.has_dividends]
        yield f"Benchmark: {market.benchmark.name}, {dividends} dividends."
    if market.exog:
        yield f"Outside series: {format_names(market.exog, 40)}."
    for note in market.notes:
        yield f"{note.symbol}: {note.detail}" if note.symbol else note.detail


def _export_bars(market: Market, output_path: Path, summaries: list[ParseSummary]) -> None:
    """Write the adjusted bars of `market` to `output_path` as a long-format CSV file."""
    if any(
        Path(summary.name.partition(", sheet ")[0]).resolve() == output_path.resolve()
        for summary in summaries
    ):
        raise SettingsError(f"--out {output_path} is one of the files being read. Choose another name.")
    if output_path.suffix.lower() in set(TABLE_SUFFIXES) - {".csv", ".txt"}:
        raise SettingsError(
            f"--out writes plain CSV, so {output_path} would be misnamed. End its name in .csv."
        )
    asset_indices, bar_indices = np.nonzero(~np.isnan(market.close.T))
    bars = {name: getattr(market, name)[bar_indices, asset_indices] for name in BAR_FIELDS}
    units = _get_quote_units(market)
    bars |= {
        name: bars[name] / _get_subunit_ratios(units)[asset_indices]
        for name in BAR_FIELDS
        if name != "volume"
    }
    symbols = pd.Categorical.from_codes(asset_indices, market.symbols)
    frame = pd.DataFrame({"symbol": symbols, "date": market.dates[bar_indices], **bars})
    # `real_move` and `currency` record what a reload could not infer from the bars.
    if (is_real_move := _flag_real_moves(frame)).any():
        frame["real_move"] = is_real_move.astype(int)
    assumed_symbols = find_assumed_unit_symbols(market.notes, market.symbols)
    converted_symbols = tuple(
        symbol for symbol in assumed_symbols if units[symbol] != market.quote_currencies[symbol]
    )
    check_quote_units(market.notes, converted_symbols)
    stated_units = {symbol: "" if symbol in assumed_symbols else unit for symbol, unit in units.items()}
    if any(
        unit != (infer_currency_from_suffix(get_ticker(symbol)) or DOLLAR) or get_major_unit(unit)[1] != 1
        for symbol, unit in stated_units.items()
        if unit
    ):
        frame["currency"] = frame["symbol"].map(stated_units)
    try:
        output_path.parent.mkdir(parents=True, exist_ok=True)
        write_csv(frame, output_path)
    except OSError as error:
        raise SettingsError(f"Cannot write {output_path}: {error.strerror}. Check --out.") from None
