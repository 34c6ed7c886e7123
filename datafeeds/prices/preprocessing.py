"""The preprocessing pipeline from source tables to each symbol's cleaned, adjusted bars."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from datafeeds.common.errors import DataError
from datafeeds.common.memory import check_load_memory
from datafeeds.load_log import LoadLog
from datafeeds.prices.adjustment_factors import apply_factor_columns
from datafeeds.prices.anomalies import PriceAnomaly, UnresolvedAnomalyError
from datafeeds.prices.bars import PriceHistory
from datafeeds.prices.boards import select_main_boards
from datafeeds.prices.cleaning import (
    check_negative_prices,
    clean_bars,
    concatenate_histories,
    drop_suspended_bars,
    merge_same_date_actions,
    select_date_range,
    separate_listings,
)
from datafeeds.prices.corporate_actions import adjust_for_corporate_actions
from datafeeds.prices.gap_classification import classify_price_gaps
from datafeeds.prices.layouts import extract_histories
from datafeeds.prices.missing_rows import mask_steps_after_missing_rows
from datafeeds.prices.periods import merge_partial_last_bar
from datafeeds.prices.quote_units import assign_quote_currency
from datafeeds.prices.split_overrides import find_overridden_bars, mask_dropped_bars
from datafeeds.prices.stated_returns import apply_return_columns
from datafeeds.settings import DataSettings
from datafeeds.tables.source_table import SourceTable
from datafeeds.tables.symbols import infer_file_symbols, normalize_symbol

BYTES_PER_BAR = 90
"""The memory that one bar occupies until the market's panels are built."""


def read_raw_histories(tables: Iterable[SourceTable], log: LoadLog) -> list[PriceHistory]:
    """Return each symbol's unadjusted history in `tables`, sorted by symbol.

    Each table is recorded in `log`.
    """
    stems_and_segments, bar_count = [], 0
    for table in tables:
        segments = extract_histories(table)
        stems_and_segments += [(table.stem, segment) for segment in segments]
        bar_count += sum(map(len, segments))
        check_load_memory(BYTES_PER_BAR * bar_count)
        log.add_table(table)
    symbol_by_stem = infer_file_symbols(stem for stem, segment in stems_and_segments if not segment.symbol)
    segments_by_symbol: dict[str, list[PriceHistory]] = {}
    for stem, segment in stems_and_segments:
        named = segment if segment.symbol else replace(segment, symbol=symbol_by_stem[stem])
        segments_by_symbol.setdefault(normalize_symbol(named.symbol), []).append(named)
    log.symbols += [segments[0].symbol for segments in segments_by_symbol.values()]
    histories = select_main_boards(list(map(concatenate_histories, segments_by_symbol.values())))
    return sorted(histories, key=lambda bars: bars.symbol)


def preprocess_histories(
    raw_histories: Sequence[PriceHistory], settings: DataSettings, detect_relistings: bool = True
) -> list[PriceHistory]:
    """Restrict `raw_histories` to the dates in `settings`, clean and adjust them, and set their currency.

    A history may end up empty. With `detect_relistings`, a reused ticker yields one history per
    listing.

    Raises:
        UnresolvedAnomalyError: A price gap needs an override from the user.
    """
    with np.errstate(all="ignore"):  # `_check_finite` rejects any overflow
        # Subtractive adjustment distorts every return, even if prices are negative only before `start`.
        unbounded_settings = settings.model_copy(update={"start": None})
        for bars in raw_histories:
            check_negative_prices(select_date_range(bars, unbounded_settings))
        histories = [select_date_range(bars, settings) for bars in raw_histories]
        results = [
            _adjust_history(listing, settings)
            for bars in mask_steps_after_missing_rows(histories)
            for listing in _clean_history(bars, settings, detect_relistings)
        ]
    if anomalies := [anomaly for _, anomalies in results for anomaly in anomalies]:
        raise UnresolvedAnomalyError(anomalies, settings.splits)
    return [assign_quote_currency(bars, settings) for bars, _ in results]


def _clean_history(bars: PriceHistory, settings: DataSettings, detect_relistings: bool) -> list[PriceHistory]:
    """Clean `bars`, and return one history per listing."""
    bars = apply_return_columns(apply_factor_columns(merge_same_date_actions(bars)))
    bars = merge_partial_last_bar(clean_bars(mask_dropped_bars(bars, settings)))
    return separate_listings(bars, find_overridden_bars(bars, settings)) if detect_relistings else [bars]


def _adjust_history(bars: PriceHistory, settings: DataSettings) -> tuple[PriceHistory, list[PriceAnomaly]]:
    """Adjust `bars` for corporate actions and unit errors, and return it with its anomalies."""
    if not len(bars):
        return bars, []
    bars, is_split_adjusted = adjust_for_corporate_actions(drop_suspended_bars(bars))
    _check_finite(bars)
    # A suspended row whose close was restated for an action is unchanged only after adjustment.
    bars, anomalies = classify_price_gaps(drop_suspended_bars(bars), is_split_adjusted, settings)
    _check_finite(bars)
    return bars, anomalies


def _check_finite(bars: PriceHistory) -> None:
    """Raise `DataError` if adjustment made a value of `bars` overflow or a close underflow."""
    if not (bars["close"] > 1e-100).all() or any(np.isinf(values).any() for values in bars.columns.values()):
        raise DataError(
            f"{bars.source}: adjusting {bars.symbol} for its splits and dividends overflows or underflows. "
            "Correct them."
        )
