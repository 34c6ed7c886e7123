"""The reader of external forecasts (`--forecasts`): expected returns, or scores on any scale."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from datafeeds.common.calendars import floor_to_days, format_timestamp, infer_frequency
from datafeeds.common.column_names import normalize_name
from datafeeds.market import Market
from datafeeds.readers.date_columns import reject_unused_date_columns
from datafeeds.settings import DataSettings
from datafeeds.tables.dates import merge_utc_offsets
from datafeeds.tables.read import read_table
from datafeeds.tables.source_table import SourceTable, find_date_column, parse_row_dates
from datafeeds.tables.symbols import find_symbol_indices, format_names, get_ticker, map_symbols_to_tickers

MAX_UNMATCHED_DATE_FRACTION = 0.05
NEXT_CLOSE = 0
"""The horizon key of close-to-next-close forecasts."""
_MAX_NEXT_CLOSE_RATIO, _MAX_TRADABLE_RATIO = 5, 0.5
"""Above these ratios of mean absolute value to the market's mean absolute return, values are scores."""


@dataclass(frozen=True, eq=False)
class ExternalForecasts:
    """The forecasts of one `--forecasts` source, aligned to the market."""

    panels: Mapping[int, np.ndarray]
    """By horizon, shape (bars, assets). NaN where the file has no value or the asset has no bar."""
    return_horizons: frozenset[int]
    """The horizons whose values are log returns. The others hold scores."""

    @property
    def forecast_bar_indices(self) -> np.ndarray:
        """The indices of the bars that have at least one forecast."""
        return np.flatnonzero(
            np.any([np.isfinite(panel).any(axis=1) for panel in self.panels.values()], axis=0)
        )

    def map_panels(self, transform: Callable[[np.ndarray], np.ndarray]) -> ExternalForecasts:
        """Return a copy with `transform` applied to each horizon's panel."""
        return replace(self, panels={horizon: transform(panel) for horizon, panel in self.panels.items()})


def read_forecasts(source: Any, market: Market, settings: DataSettings) -> ExternalForecasts:
    """Read the forecasts in `source`, a path or a DataFrame, and align them to `market`.

    `settings` gives the parsing options. Values too large to be returns are treated as scores.
    """
    table = read_table(source, "forecasts", settings)
    timestamps = parse_row_dates(table, find_date_column(table))
    reject_unused_date_columns(table, {"date": "the close at which each forecast was made"})
    if market.utc_offsets:
        merge_utc_offsets([*market.utc_offsets, *table.utc_offsets])
    timestamps = timestamps[_keep_single_predictor(table)]
    tickers, ticker_indices = map_symbols_to_tickers(market.symbols)
    table_rows, asset_indices, values_by_horizon, may_be_returns = _extract_cells(table, tickers)
    bar_indices = _match_bar_indices(table, timestamps, market.dates.to_numpy("M8[us]"))[table_rows]
    panels = {}
    for horizon, values in values_by_horizon.items():
        valid_cells = np.flatnonzero((bar_indices >= 0) & (asset_indices >= 0) & np.isfinite(values))
        panel = np.full((len(market), len(tickers)), np.nan)
        panel[bar_indices[valid_cells], asset_indices[valid_cells]] = values[valid_cells]
        is_overwritten = panel[bar_indices[valid_cells], asset_indices[valid_cells]] != values[valid_cells]
        if is_overwritten.any():
            cell_index = valid_cells[is_overwritten.argmax()]
            symbol, row_index = tickers[asset_indices[cell_index]], int(table_rows[cell_index])
            location = f"{symbol} on {format_timestamp(timestamps[row_index])}"
            raise table.build_error(f"there are different forecasts for {location}. Keep one.", row_index)
        panel = panel[:, ticker_indices]
        panel[np.isnan(market.close)] = np.nan
        if not np.isnan(panel).all():
            _reject_price_forecasts(table, panel, market)
            panels[horizon] = panel
    if not panels:
        raise table.build_error(
            f"it has no forecast for {format_names(market.symbols)} between {market.dates[0]:%Y-%m-%d} and "
            f"{market.dates[-1]:%Y-%m-%d}. Check its symbols and dates against --data."
        )
    return ExternalForecasts(panels, _find_return_horizons(panels, market) if may_be_returns else frozenset())


def _keep_single_predictor(table: SourceTable) -> np.ndarray | slice:
    """Drop from `table` the naive rows that a run's forecasts.csv has, and return the rows kept."""
    column = table.find_column("predictor")
    labels = None if column is None else table.read_categories(column)
    if labels is None or len(labels.names) == 1:
        return slice(None)
    model_names = [name for name in labels.names if name.lower() != "naive"]
    if len(model_names) > 1:
        raise table.build_error(
            f"it holds several predictors ({format_names(model_names)}). Keep the rows of one."
        )
    is_kept = labels.codes == labels.names.index(model_names[0])
    table.filter_rows(is_kept)
    return is_kept


def _extract_cells(
    table: SourceTable, symbols: tuple[str, ...]
) -> tuple[np.ndarray, np.ndarray, dict[int, np.ndarray], bool]:
    """Return each cell's table row, its asset index or -1, and its values by horizon.

    The fourth item is false if the header shows that the values are not returns.
    """
    table_rows, symbol_column = np.arange(len(table)), table.find_column("symbol")
    if symbol_column is not None:
        labels = table.read_symbols(symbol_column)
        return (
            table_rows,
            find_symbol_indices(map(get_ticker, labels.names), symbols)[labels.codes],
            *_read_forecast_columns(table),
        )
    asset_indices = find_symbol_indices(map(get_ticker, table.headers), symbols)
    symbol_columns = [column for column in table.get_unused_columns() if asset_indices[column] >= 0]
    if len(symbols) == 1 and not symbol_columns:
        return table_rows, np.zeros(len(table), int), *_read_forecast_columns(table)
    if not symbol_columns:
        raise table.build_missing_column_error("symbol")
    values = np.concatenate([table.read_numbers(column) for column in symbol_columns])
    return (
        np.tile(table_rows, len(symbol_columns)),
        np.repeat(asset_indices[symbol_columns], len(table)),
        {NEXT_CLOSE: values},
        True,
    )


def _read_forecast_columns(table: SourceTable) -> tuple[dict[int, np.ndarray], bool]:
    """Return the values of `table` by horizon, and whether they may be returns.

    A column with an unrecognised header is read as scores, if it is the only numeric one.
    """
    return_column = table.find_column("forecast_return")
    columns = {} if return_column is None else {NEXT_CLOSE: return_column}
    for column in table.get_unused_columns():
        if match := re.fullmatch(r"tradable([1-9]\d{0,3})", normalize_name(table.headers[column])):
            columns[int(match[1])] = column
    if columns:
        return {horizon: table.read_numbers(column) for horizon, column in columns.items()}, True
    scores, *others = table.read_numeric_columns("score").values()
    if others:
        raise table.build_missing_column_error("forecast_return")
    return {NEXT_CLOSE: scores}, False


def _match_bar_indices(table: SourceTable, timestamps: np.ndarray, dates: np.ndarray) -> np.ndarray:
    """Return the index in `dates` of each of `timestamps`, or -1. Raise if too many have no bar."""
    timestamps = timestamps if infer_frequency(dates) == "intraday" else floor_to_days(timestamps)
    bar_indices = np.searchsorted(dates, timestamps).clip(max=len(dates) - 1)
    is_matched = dates[bar_indices] == timestamps
    is_in_range = (timestamps >= dates[0]) & (timestamps <= dates[-1])
    is_unmatched = is_in_range & ~is_matched
    if is_unmatched.sum() > MAX_UNMATCHED_DATE_FRACTION * is_in_range.sum():
        row_index = int(is_unmatched.argmax())
        raise table.build_error(
            f"{format_timestamp(timestamps[row_index])} has no bar, like "
            f"{is_unmatched.sum() / is_in_range.sum():.0%} of its dates. "
            "Date each forecast at the close when it was made.",
            row_index,
        )
    return np.where(is_matched, bar_indices, -1)


def _find_return_horizons(panels: Mapping[int, np.ndarray], market: Market) -> frozenset[int]:
    """Return the horizons whose `panels` are small enough to be log returns of `market`."""
    absolute_returns = np.abs(np.diff(np.log(market.close), axis=0))
    mean_absolute_return = max(
        np.nansum(absolute_returns) / max(np.isfinite(absolute_returns).sum(), 1), 0.01
    )

    def has_return_scale(horizon: int) -> bool:
        """Return whether the largest and mean absolute forecasts for `horizon` are plausible log returns."""
        max_ratio = _MAX_TRADABLE_RATIO * np.sqrt(horizon) if horizon else _MAX_NEXT_CLOSE_RATIO
        return (
            np.nanmax(np.abs(panels[horizon])) <= 10
            and np.nanmean(np.abs(panels[horizon])) <= max_ratio * mean_absolute_return
        )

    groups = (panels.keys() & {NEXT_CLOSE}, panels.keys() - {NEXT_CLOSE})
    return frozenset(horizon for group in groups if all(map(has_return_scale, group)) for horizon in group)


def _reject_price_forecasts(table: SourceTable, panel: np.ndarray, market: Market) -> None:
    """Raise if `panel` holds prices: read as scores, they would rank the assets by share price."""
    if min(np.nanmedian(np.abs(panel / close - 1)) for close in (market.close, market.raw_close)) < 0.1:
        raise table.build_error(
            "its forecasts look like prices. Write log returns to the next close, such as 0.01 for 1%, or "
            "scores in which higher is better."
        )
