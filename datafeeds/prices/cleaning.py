"""Concatenate, validate and clean a symbol's bars, and separate the listings of a reused ticker.

Each rule that drops or repairs a bar uses only that bar and earlier ones, to avoid look-ahead.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from datafeeds.common.calendars import DAY, find_long_gaps, floor_to_days, format_timestamp, infer_frequency
from datafeeds.common.errors import DataError
from datafeeds.prices.bars import PriceHistory, lag_values
from datafeeds.prices.corporate_actions import find_stale_bars
from datafeeds.settings import DataSettings
from datafeeds.tables.symbols import RELISTING_SEPARATOR, format_names, get_ticker

MAX_PRICE_LOG_CHANGE = 0.3
"""The median bar-to-bar change in log magnitude is above this for returns, below for prices."""
MAX_DUPLICATE_PRICE_RATIO = 1.02
MAX_SIDE_BOARD_VOLUME_SHARE = 0.1
VALID_PRICE_RANGE = (1e-30, 1e30)
_UFUNC_BY_ACTION_ROLE = {"split": np.multiply, "applied_split": np.multiply, "dividend": np.add}


def concatenate_histories(segments: list[PriceHistory]) -> PriceHistory:
    """Concatenate one symbol's `segments` in date order, dropping the time of day unless intraday."""
    bars = segments[0]
    if len(segments) > 1:
        roles = dict.fromkeys(role for segment in segments for role in segment.columns)
        sources = format_names(dict.fromkeys(segment.source for segment in segments), 3)
        if len({"adj_close" in segment.columns for segment in segments}) > 1:
            raise DataError(
                f"{bars.symbol} is in {sources}, of which only some have an adj_close column. "
                "Add it to all of them, or remove it."
            )
        if len(currencies := {segment.currency for segment in segments} - {None}) > 1:
            raise DataError(
                f"{bars.symbol} is in {sources}, in different currencies "
                f"({format_names(sorted(map(str, currencies)))}). Keep one."
            )
        dates = np.concatenate([segment.dates for segment in segments])
        columns = {role: np.concatenate([segment[role] for segment in segments]) for role in roles}
        bars = PriceHistory(bars.symbol, sources, dates, columns, True, currency=next(iter(currencies), None))
        bars = bars.add_note("joined", f"Joined {sources}")
    if (np.diff(bars.dates.view(np.int64)) < 0).any():
        bars = bars.select_rows(np.argsort(bars.dates, kind="stable"))
    return (
        bars if infer_frequency(bars.dates) == "intraday" else replace(bars, dates=floor_to_days(bars.dates))
    )


def select_date_range(bars: PriceHistory, settings: DataSettings) -> PriceHistory:
    """Return the `bars` from `settings.start` to `settings.end`, both inclusive."""
    if not (settings.start or settings.end):
        return bars
    start_index = settings.start and np.searchsorted(bars.dates, np.datetime64(settings.start))
    end_index = settings.end and np.searchsorted(bars.dates, np.datetime64(settings.end) + DAY)
    return bars.select_rows(slice(start_index, end_index))


def merge_same_date_actions(bars: PriceHistory) -> PriceHistory:
    """Give each priced row of `bars` the total of the distinct splits and dividends of its date.

    CRSP repeats a row for each distribution, and overlapping files repeat the same one.
    """
    if not (bars.dates[1:] == bars.dates[:-1]).any():
        return bars
    _, start_indices, date_indices = np.unique(bars.dates, return_index=True, return_inverse=True)
    columns, is_priced = {}, bars["close"] > 0
    for role, ufunc in _UFUNC_BY_ACTION_ROLE.items():
        if role in bars.columns:
            events = np.where(is_priced & (bars[role] > 0), bars[role], ufunc.identity)
            events[pd.MultiIndex.from_arrays([date_indices, events.round(4)]).duplicated()] = ufunc.identity
            columns[role] = np.where(
                is_priced, ufunc.reduceat(events, start_indices)[date_indices], bars[role]
            )
    return bars.assign_columns(**columns)


def clean_bars(bars: PriceHistory) -> PriceHistory:
    """Drop the unpriced and duplicate rows of `bars`, and mask inconsistent prices and volumes."""
    bars = _drop_unpriced_rows(bars)
    return _clean_price_ranges(_drop_duplicate_dates(bars)) if len(bars) else bars


def drop_suspended_bars(bars: PriceHistory) -> PriceHistory:
    """Drop the `bars` that have zero volume and an unchanged price, deferring their corporate actions.

    Vendors pad trading suspensions with such bars, on which no order could have filled.
    """
    if "volume" not in bars.columns:
        return bars
    is_untraded = bars["volume"] == 0
    if not is_untraded.any() or not (is_suspended := is_untraded & find_stale_bars(bars)).any():
        return bars
    deferred = _defer_corporate_actions(bars, ~is_suspended)
    if "previous_close" in bars.columns:
        # The bar that ends a suspension takes the last previous close that was restated during it.
        stated = bars["previous_close"]
        is_restated = np.abs(stated / lag_values(bars["close"]) - 1) > 1e-4
        suspension_ids = np.r_[0, np.cumsum(~is_suspended)[:-1]]
        restated = pd.Series(np.where(is_restated, stated, np.nan)).groupby(suspension_ids).ffill()
        deferred = deferred.assign_columns(previous_close=np.where(restated.isna(), stated, restated))
    return deferred.drop_rows(is_suspended, "halt", "Left out bars with no volume and an unchanged price")


def _is_valid_price(values: np.ndarray) -> np.ndarray:
    return (values > VALID_PRICE_RANGE[0]) & (values < VALID_PRICE_RANGE[1])


def _drop_unpriced_rows(bars: PriceHistory) -> PriceHistory:
    """Drop the rows without a valid close, or without an adjusted close once that column starts."""
    close = bars["close"]
    is_priced = _is_valid_price(close)
    if "adj_close" in bars.columns and not (has_adjusted := _is_valid_price(bars["adj_close"])).all():
        is_priced &= has_adjusted | ~np.maximum.accumulate(has_adjusted)
        bars = bars.assign_columns(adj_close=np.where(has_adjusted, bars["adj_close"], np.nan))
    if is_priced.all():
        return bars
    is_listed = np.maximum.accumulate(is_priced) & np.maximum.accumulate(is_priced[::-1])[::-1]
    is_nonpositive = (close <= 0) & ~is_priced
    bars = bars.add_note("zero price", "Left out rows whose close is zero or negative", is_nonpositive)
    bars = bars.add_note(
        "null row", "Left out rows without a close", ~is_priced & ~is_nonpositive & is_listed
    )
    return _defer_corporate_actions(bars, is_priced).select_rows(is_priced)


def _defer_corporate_actions(bars: PriceHistory, is_kept: np.ndarray) -> PriceHistory:
    """Move the splits and dividends of the rows outside `is_kept` to the next kept row."""
    columns, kept_indices = {}, np.flatnonzero(is_kept)
    for role, ufunc in _UFUNC_BY_ACTION_ROLE.items():
        if role in bars.columns and len(kept_indices):
            events = np.where(bars[role] > 0, bars[role], ufunc.identity)
            columns[role] = np.full(len(bars), np.nan)
            columns[role][kept_indices] = ufunc.reduceat(
                events[: kept_indices[-1] + 1], np.r_[0, kept_indices[:-1] + 1]
            )
    if "previous_close" in bars.columns:  # invalid after a dropped row, whose close it refers to
        columns["previous_close"] = np.where(np.r_[True, is_kept[:-1]], bars["previous_close"], np.nan)
    return bars.assign_columns(**columns)


def _drop_duplicate_dates(bars: PriceHistory) -> PriceHistory:
    """Keep the highest-volume row of each date, or raise `DataError` if the prices conflict."""
    if not (is_duplicate := bars.dates[1:] == bars.dates[:-1]).any():
        return bars
    is_duplicate = np.r_[is_duplicate, False]
    bars = bars.select_rows(np.lexsort((bars["close"], np.nan_to_num(bars["volume"]), bars.dates)))
    log_prices = [np.log(bars[role]) for role in ("close", "adj_close")]
    log_differences = np.fmax(*(np.abs(np.diff(values, append=0)) for values in log_prices)) * is_duplicate
    # Odd lots and other side boards trade a small share of the volume, and their prices may differ.
    max_volume_indices = np.searchsorted(bars.dates, bars.dates, side="right") - 1
    log_differences[bars["volume"] < MAX_SIDE_BOARD_VOLUME_SHARE * bars["volume"][max_volume_indices]] = 0
    is_systematic = (log_differences > 1e-4).sum() > max(3, 0.2 * len(bars))
    if is_systematic or log_differences.max() > np.log(MAX_DUPLICATE_PRICE_RATIO):
        date = format_timestamp(bars.dates[log_differences.argmax()])
        raise DataError(
            f"{bars.source}: {bars.symbol} has different prices for {date}. Remove the wrong row or, "
            "if a column distinguishes the rows, give --columns symbol=HEADER or time=HEADER."
        )
    return bars.drop_rows(is_duplicate, "duplicate", "Kept the row with the most volume of repeated dates")


def _clean_price_ranges(bars: PriceHistory) -> PriceHistory:
    """Mask invalid opens, highs, lows and volumes, and drop closes far outside the high-low range."""
    if bars.columns.keys() == {"close"}:
        return bars
    for role in ("open", "high", "low", "last"):
        if role in bars.columns:
            is_invalid = ~_is_valid_price(bars[role]) & ~np.isnan(bars[role])
            bars = bars.mask_values(
                role, is_invalid, "zero price", f"Treated a zero or negative {role} as missing"
            )
    is_inverted = bars["high"] < bars["low"]
    for role in ("high", "low"):
        bars = bars.mask_values(
            role, is_inverted, "bad range", f"Treated the {role} as missing, where high < low"
        )
    is_outlier = _is_outside_range(bars, "open", 1.25)
    bars = bars.mask_values(
        "open", is_outlier, "bad range", "Treated an open far outside the bar's range as missing"
    )
    if "volume" in bars.columns and not (is_traded := bars["volume"] > 0).all():
        # Indexes and currencies report zero for "unknown".
        is_known = np.maximum.accumulate(is_traded) & (bars["volume"] >= 0)
        bars = bars.assign_columns(volume=np.where(is_known, bars["volume"], np.nan))
    is_outlier = _is_outside_range(bars, "close", 5)
    if is_outlier.mean() > 0.5:
        raise DataError(
            f"{bars.source}: the closes of {bars.symbol} lie far outside its highs and lows. "
            "Check the columns, and name them with --columns, such as close=HEADER."
        )
    return bars.drop_rows(
        is_outlier, "bad range", "Left out rows whose close is five times outside the bar's range"
    )


def _is_outside_range(bars: PriceHistory, role: str, factor: float) -> np.ndarray:
    """Return a mask of the bars whose `role` price is over `factor` times outside the range."""
    return (bars[role] > factor * bars["high"]) | (factor * bars[role] < bars["low"])


def check_negative_prices(bars: PriceHistory) -> None:
    """Raise `DataError` if the negative closes of `bars` are systematic.

    They then indicate returns or subtractive adjustment. Isolated ones are left to `clean_bars`.
    """
    for role in ("close", "adj_close"):
        is_negative = bars[role] < 0
        if is_negative.any() and (
            problem := _diagnose_negative_prices(bars[role][np.abs(bars[role]) > 0], role)
        ):
            first_date = format_timestamp(bars.dates[is_negative.argmax()])
            raise DataError(f"{bars.source}: {bars.symbol} is below zero on {first_date}. {problem}")


def _diagnose_negative_prices(values: np.ndarray, role: str) -> str:
    """Return the error text that explains the negative `values`, or "" if they are isolated errors."""
    is_negative, magnitudes = values < 0, np.abs(values)
    is_varied = len(np.unique(values[is_negative])) >= 3  # a repeated value is a null sentinel
    if (
        len(values) > 3
        and np.median(np.abs(np.diff(np.log(magnitudes)))) > MAX_PRICE_LOG_CHANGE
        and (is_varied or magnitudes.max() < 1)
    ):
        return (
            "These look like returns, not prices. Give prices, or compound the returns into a level, "
            "as (1 + returns).cumprod() does."
        )
    near_zero = np.maximum(magnitudes[1:], magnitudes[:-1]) < 0.1 * np.median(magnitudes)
    if not (is_varied or (near_zero & np.diff(is_negative)).any()):
        return ""
    return (
        "Prices cross zero when they are adjusted by subtraction, which makes their returns wrong at every "
        "date. Export them unadjusted or adjusted by ratio"
        + (", or leave the adjusted close out with --columns ignore=HEADER." if role == "adj_close" else ".")
        + " If a minus sign marks the midpoint of bid and ask, name the column PRC."
    )


def separate_listings(bars: PriceHistory, is_overridden: np.ndarray) -> list[PriceHistory]:
    """Divide `bars` at each long gap in its dates, since a delisted ticker may be reused.

    A gap that ends on a bar in the mask `is_overridden` is ignored. The first listing keeps the
    symbol, which must not depend on later data.
    """
    start_indices = np.flatnonzero(find_long_gaps(bars.dates) & ~is_overridden[1:]) + 1
    if not len(start_indices):
        return [bars]
    first, *later = (bars.select_rows(slice(*bounds)) for bounds in pairwise([0, *start_indices, len(bars)]))
    return [
        first,
        *(
            _rename_relisting(listing, bars.dates[index - 1])
            for listing, index in zip(later, start_indices, strict=True)
        ),
    ]


def _rename_relisting(bars: PriceHistory, previous_date: np.datetime64) -> PriceHistory:
    """Suffix the symbol of `bars` with its first month, and note the gap since `previous_date`."""
    ticker, first_date = get_ticker(bars.symbol), format_timestamp(bars.dates[0])[:10]
    gap_months = round((bars.dates[0] - previous_date) / np.timedelta64(731, "h"))
    return replace(bars, symbol=f"{ticker}{RELISTING_SEPARATOR}{first_date[:7]}", notes=()).add_note(
        "ticker reused",
        f"{ticker} has a gap of {gap_months} months before {first_date}, so the later rows count as "
        f"another firm. If it is the same one, give --splits {ticker}:{first_date}=1",
    )
