"""Point-in-time exogenous series (macro data, fundamentals), lagged to publication."""

import re
from collections import Counter

import numpy as np

from datafeeds.common.calendars import DAY, format_timestamp
from datafeeds.common.column_names import match_alias, normalize_name
from datafeeds.load_log import LoadLog
from datafeeds.market import DataNote
from datafeeds.readers.publication import ReleaseSchedule, read_release_schedule
from datafeeds.settings import DataSettings
from datafeeds.tables.raw_table import BAR_COLUMN_NAMES
from datafeeds.tables.read import read_tables
from datafeeds.tables.source_table import SourceTable
from datafeeds.tables.symbols import find_symbol_indices, format_names, get_ticker

GENERIC_HEADERS = {"value", "values", "obsvalue", "level", "rate", "index", "actual"}
STALE_SERIES = "stale series"


def load_exog(
    settings: DataSettings, dates: np.ndarray, symbols: tuple[str, ...], log: LoadLog
) -> dict[str, np.ndarray]:
    """Return each series in `settings.exog` as a point-in-time panel of `dates` by `symbols`, by name.

    Assumed publication lags and stale series are noted in `log`.
    """
    named_panels = []
    for table in read_tables(settings.exog, "exog", settings):
        panels = _build_exog_panels(read_release_schedule(table, dates, settings.exog_delay), dates, symbols)
        if all(np.isnan(panel[-1]).all() for _, panel in panels):
            table.notes.append(
                DataNote("", "exog", f"{table.name}: nothing was public by {format_timestamp(dates[-1])}.")
            )
        named_panels += [(_make_slug(table.stem), name, panel) for name, panel in panels]
        log.add_table(table)
    name_counts = Counter(name for _, name, _ in named_panels)
    exog: dict[str, np.ndarray] = {}
    for stem, name, panel in named_panels:
        unique_name = name if name_counts[name] == 1 or name == stem else f"{stem}_{name}"
        exog[f"{unique_name}_{len(exog) + 1}" if unique_name in exog else unique_name] = panel
    for name, panel in exog.items():
        if (last_change := _find_stale_since(panel, dates)) is not None:
            log.add_note(
                STALE_SERIES, f"--exog series {name} has not changed since {format_timestamp(last_change)}."
            )
    return exog


def _find_stale_since(panel: np.ndarray, dates: np.ndarray) -> np.datetime64 | None:
    """Return the date of the last change in `panel` if the series is stale, and otherwise `None`.

    It is stale after twice the longest of the last 20 intervals between changes, and at least 7 days.
    """
    change_dates = dates[1:][((panel[1:] != panel[:-1]) & np.isfinite(panel[1:])).any(axis=1)][-21:]
    if len(change_dates) < 3:
        return None
    return (
        change_dates[-1]
        if dates[-1] - change_dates[-1] > max(2 * np.diff(change_dates).max(), 7 * DAY)
        else None
    )


def _build_exog_panels(
    schedule: ReleaseSchedule, dates: np.ndarray, symbols: tuple[str, ...]
) -> list[tuple[str, np.ndarray]]:
    """Return (name, panel) for each series of a long, a wide or a market-wide table."""
    table, labels = schedule.table, schedule.symbols
    columns, all_rows = table.read_numeric_columns(), np.arange(len(table))
    shape = (len(dates), len(symbols))

    def align_by_symbol(asset_indices: np.ndarray, parts: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        """Return a (bars, assets) panel of `parts` aligned to `dates`, NaN for assets without a part.

        Each part is (values, row indices), and is skipped if its entry in `asset_indices` is negative.
        """
        panel = np.full(shape, np.nan)
        for asset_index, (values, row_indices) in zip(asset_indices, parts, strict=True):
            if asset_index >= 0:
                series = schedule.align_series(values, row_indices, dates)
                np.copyto(panel[:, asset_index], series, where=~np.isnan(series))  # Listings share a ticker.
        return panel

    names = [_make_series_name(table, column, len(columns)) for column in columns]
    if labels:
        asset_indices = find_symbol_indices(map(get_ticker, labels.names), symbols)
        groups = labels.group_row_indices()
        if (asset_indices < 0).all():
            raise table.build_error(
                f"none of its symbols ({format_names(labels.names)}) is among the prices. "
                "If it describes the whole market, leave that column out with --columns ignore=HEADER."
            )
        panels = [
            align_by_symbol(asset_indices, [(values, row_indices) for row_indices in groups])
            for values in columns.values()
        ]
        return list(zip(names, panels, strict=True))
    asset_indices = find_symbol_indices((get_ticker(table.headers[column]) for column in columns), symbols)
    if (asset_indices >= 0).sum() >= min(2, len(symbols)):
        return [
            (
                _make_slug(table.stem),
                align_by_symbol(asset_indices, [(values, all_rows) for values in columns.values()]),
            )
        ]
    series = (schedule.align_series(values, all_rows, dates) for values in columns.values())
    return [
        (name, np.broadcast_to(aligned[:, None], shape)) for name, aligned in zip(names, series, strict=True)
    ]


def _make_series_name(table: SourceTable, column: int, series_count: int) -> str:
    """Name the series in `column` after its header, or after the file if the header is generic."""
    header = table.headers[column]
    if normalize_name(header) in GENERIC_HEADERS or match_alias(header) in BAR_COLUMN_NAMES:
        return _make_slug(table.stem if series_count == 1 else f"{table.stem} {header}")
    return _make_slug(header)


def _make_slug(text: str) -> str:
    """Convert `text` to a lower-case identifier."""
    return re.sub(r"\W+", "_", text.lower()).strip("_") or "series"
