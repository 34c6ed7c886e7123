"""Parse dates and times in the formats that vendors and spreadsheets export."""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from datafeeds.common.errors import DataError
from datafeeds.tables.numbers import match_regex, normalize_text

NAT = np.datetime64("NaT", "us")
EXCEL_SERIAL_OF_1904, EXCEL_SERIAL_OF_1970 = 1462, 25569
_DAYLIGHT_SAVING_MINUTES = 60
ROC_YEAR_OFFSET = 1911
"""Offset of Taiwan's Republic of China calendar, to which a three-digit year belongs."""
_MONTH_NAMES = (
    "jan ene gen|feb fev fév|mar mär mrz|apr abr avr|may mai mag|jun giu|jul lug|aug ago aoû|"
    "sep set|oct okt out ott|nov|dec dez dic déc"
)
MONTH_BY_ABBREVIATION = {
    name: month for month, names in enumerate(_MONTH_NAMES.split("|"), 1) for name in names.split()
}
FIELD_INDICES_BY_ORDER = {"ymd": (0, 1, 2), "dmy": (2, 1, 0), "mdy": (2, 0, 1)}
_NORMALIZATION_RULES = (
    (r"^'|^(mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]?\s+", ""),
    (r"jui([nl])", r"ju\1"),
    (r"(\d)(st|nd|rd|th)\b", r"\1"),
    (r"^(\d\d)[,. ](\d{3})[,. ](\d{3})$", r"\1\2\3"),
    (r"^(\d{4})(\d\d)(\d\d)(\.0+$|$|([ t]))", r"\1-\2-\3\5"),
    (r"^(1[0-4]\d)([01]\d)([0-3]\d)$", r"\1-\2-\3"),
    (r"^(\d\d?)([a-zäéû]{3})(\d{4})", r"\1-\2-\3"),
    (r"^(\d{4})(?:[-/m]?(\d\d)|[-/m](\d))$", r"\1-\2\3-1"),
    (r"^([a-zäéû]{3,9}|\d\d?)[-/ ](\d{4})$", r"\2-\1-1"),
    (r"^q([1-4])[- ]?(\d{4})$", r"\2q\1"),
    *((rf"^(\d{{4}})[- ]?q{quarter + 1}$", rf"\1-{3 * quarter + 1}-1") for quarter in range(4)),
    (r"^(\d{4})$", r"\1-1-1"),
)
_TIMESTAMP_PATTERN = (
    r"^(?P<a>\d{1,4}|[a-zäéû]{3,9})[-/., 年]+(?P<b>\d\d?|[a-zäéû]{3,9})[-/., 月]+(?P<c>\d{1,4})[.日]?"
    r"(?:[t, ]+(?P<hour>[01]?\d|2[0-3]):?(?P<minute>[0-5]\d)(?::?(?P<second>[0-5]\d)(?:\.\d+)?)?"
    r" ?(?P<meridiem>[ap]m)? ?(?P<utc>z|utc|gmt)?"
    r"(?:(?P<offset_hour>[-+]\d\d):?(?P<offset_minute>\d\d)?)?(?: [a-z]{1,3}t)?)?$"
)


class ParsedTimestamps(NamedTuple):
    """A parsed column of timestamps.

    Attributes:
        times: Wall-clock times as written, `datetime64[us]`; NaT for a cell that is not a date.
        utc_offsets: Minutes east of UTC, NaN where unstated; `None` if no cell can state one.
        date_order: The field order that was used: "ymd", "dmy" or "mdy".
    """

    times: np.ndarray
    utc_offsets: np.ndarray | None = None
    date_order: str = "ymd"


def parse_dates(cells: pa.Array, date_order: str | None, uses_1904_epoch: bool = False) -> ParsedTimestamps:
    """Parse `cells` as timestamps, with NaT where a cell is not a date.

    Args:
        cells: Strings, Excel serial numbers, Unix times or Arrow timestamps.
        date_order: "dmy", "mdy" or "ymd", to resolve an ambiguous column; `None` infers it.
        uses_1904_epoch: Whether Excel serial numbers count days from 1904 instead of 1900.

    Raises:
        DataError: The field order is ambiguous and `date_order` does not resolve it.
    """
    if pa.types.is_timestamp(cells.type):
        return _convert_arrow_timestamps(cells)
    cells = cells.cast(pa.string()).fill_null("")
    try:
        times = cells.cast(pa.timestamp("us")).to_numpy()
        if times.view(np.int64).min() > np.datetime64("1700", "us").view(np.int64):
            return ParsedTimestamps(times)
    except pa.ArrowInvalid:
        pass
    encoded = cells.dictionary_encode()
    times, utc_offsets, date_order = _parse_date_strings(
        normalize_text(encoded.dictionary), date_order, uses_1904_epoch
    )
    codes = encoded.indices.to_numpy()
    return ParsedTimestamps(times[codes], utc_offsets[codes], date_order)


def convert_timezone(timestamps: ParsedTimestamps, timezone: str) -> ParsedTimestamps:
    """Convert the `timestamps` that have a UTC offset to wall-clock times in the IANA `timezone`."""
    if timestamps.utc_offsets is None:
        return timestamps
    utc = pd.DatetimeIndex(timestamps.times - np.nan_to_num(timestamps.utc_offsets).astype("m8[m]"), tz="UTC")
    local = utc.tz_convert(timezone).tz_localize(None).to_numpy()
    return ParsedTimestamps(
        np.where(np.isnan(timestamps.utc_offsets), timestamps.times, local), None, timestamps.date_order
    )


def merge_utc_offsets(sources: Sequence[pd.Series]) -> tuple[pd.Series, ...]:
    """Merge `sources`, named series of each day's UTC offset in minutes, into at most one.

    Raises:
        DataError: The offsets differ on one day, or by more than daylight saving time.
    """
    if not sources:
        return ()
    offsets = pd.concat(sources)
    by_day = offsets.groupby(level=0)
    if by_day.nunique().max() > 1 or offsets.max() - offsets.min() > _DAYLIGHT_SAVING_MINUTES:
        names = {f"UTC{source.iloc[0] / 60:+g}": source.name for source in sources}
        examples = ", ".join(f"{offset} in {name}" for offset, name in names.items())
        raise DataError(f"The intraday data mixes time zones ({examples}). Give one --timezone.")
    return (by_day.first().rename("the prices"),)


def _convert_arrow_timestamps(cells: pa.Array) -> ParsedTimestamps:
    """Split Arrow timestamps into wall-clock times and UTC offsets."""
    index = pd.DatetimeIndex(cells.to_pandas()).as_unit("us")
    times = index.tz_localize(None).to_numpy()
    if index.tz is None:
        return ParsedTimestamps(times)
    return ParsedTimestamps(times, (times - index.tz_convert(None).to_numpy()) / np.timedelta64(1, "m"))


def _parse_date_strings(
    text: pa.Array, date_order: str | None, uses_1904_epoch: bool
) -> tuple[np.ndarray, np.ndarray, str]:
    """Parse normalized `text`, and return the times, the UTC offsets in minutes and the field order."""
    for pattern, replacement in _NORMALIZATION_RULES:
        text = pc.replace_substring_regex(text, pattern, replacement)
    extracted = pc.extract_regex(text, _TIMESTAMP_PATTERN)
    parts = {field.name: pc.struct_field(extracted, field.name).fill_null("") for field in extracted.type}
    dates, date_order = _resolve_date_order([parts[name] for name in "abc"], date_order, text)
    hour, minute, second, offset_hour, offset_minute = (
        _parse_integers(parts[name]) for name in ("hour", "minute", "second", "offset_hour", "offset_minute")
    )
    hour = np.where(
        match_regex(parts["meridiem"], "m"), hour % 12 + 12 * match_regex(parts["meridiem"], "p"), hour
    )
    times = dates + (3600 * hour + 60 * minute + second).astype("m8[s]")
    has_offset = match_regex(parts["utc"], ".") | match_regex(parts["offset_hour"], ".")
    utc_offsets = np.where(has_offset, 60 * offset_hour + np.copysign(offset_minute, offset_hour), np.nan)
    serial_times, is_unix = _parse_serial_dates(
        text, EXCEL_SERIAL_OF_1970 - uses_1904_epoch * EXCEL_SERIAL_OF_1904
    )
    return np.where(np.isnat(times), serial_times, times), np.where(is_unix, 0, utc_offsets), date_order


def _parse_integers(cells: pa.Array) -> np.ndarray:
    """Parse `cells` as integers, with 0 for any other text."""
    digits = pc.if_else(pa.array(match_regex(cells, r"^[-+]?\d+$")), cells, "0")
    return digits.cast(pa.float64()).to_numpy().astype(int)


def _parse_serial_dates(text: pa.Array, serial_of_1970: int) -> tuple[np.ndarray, np.ndarray]:
    """Parse Excel serial numbers and Unix times (seconds to nanoseconds).

    Return the times, and a mask of the Unix times.
    """
    is_numeric = pa.array(match_regex(text, r"^\d{5,19}(\.\d*)?$"))
    number = pc.if_else(is_numeric, text, "nan").cast(pa.float64()).to_numpy()
    is_serial, is_unix = (number >= 1e4) & (number < 8e4), number >= 1e8
    is_unix &= is_unix.mean() >= 0.5  # in a minority, large numbers are invalid cells
    unix_seconds = number / 1000.0 ** np.digitize(number, [1e11, 1e14, 1e17])
    seconds = np.select(
        [is_serial, is_unix & (unix_seconds < 7e9)], [(number - serial_of_1970) * 86400, unix_seconds], np.nan
    )
    times = np.nan_to_num(seconds).round().astype("M8[s]").astype("M8[us]")
    return np.where(np.isnan(seconds), NAT, times), is_unix


def _resolve_date_order(
    parts: list[pa.Array], date_order: str | None, text: pa.Array
) -> tuple[np.ndarray, str]:
    """Return the dates in the three `parts` and their field order, the one that parses most cells.

    `date_order` breaks a tie, or else regular spacing does. `text` supplies the error's example.
    """
    dates_by_order = {
        name: _assemble_dates(*(parts[index] for index in indices))
        for name, indices in FIELD_INDICES_BY_ORDER.items()
    }
    # A cell with a leading year or a month name is unambiguous, so it is valid under every order.
    is_unambiguous = match_regex(parts[0], r"^(\d{4}|[a-zäéû]+)$") | match_regex(parts[1], r"[a-zäéû]")
    preferred = [dates_by_order[name] for name in (date_order or "dmy", "dmy", "mdy", "ymd")]
    unambiguous_dates = np.select([~np.isnat(dates) for dates in preferred], preferred, NAT)
    dates_by_order = {
        name: np.where(is_unambiguous, unambiguous_dates, dates) for name, dates in dates_by_order.items()
    }
    valid_counts = {name: int((~np.isnat(dates)).sum()) for name, dates in dates_by_order.items()}
    orders = [name for name in dates_by_order if valid_counts[name] == max(valid_counts.values())]
    first_ticks = dates_by_order[orders[0]].view(np.int64)
    differs = np.any([dates_by_order[name].view(np.int64) != first_ticks for name in orders], axis=0)
    if differs.any():
        orders = (
            [date_order]
            if date_order in orders
            else [name for name in orders if _is_regularly_spaced(dates_by_order[name])]
        )
        if len(orders) != 1:
            raise DataError(
                f"dates such as {text[int(differs.argmax())].as_py()!r} have an ambiguous field order. "
                "Give --date-order dmy, mdy or ymd."
            )
    return dates_by_order[orders[0]], orders[0]


def _assemble_dates(years: pa.Array, months: pa.Array, days: pa.Array) -> np.ndarray:
    """Combine the text columns `years`, `months` and `days` into dates, with NaT where invalid."""
    year, day = _parse_integers(years), _parse_integers(days)
    name_indices = pc.index_in(
        pc.utf8_slice_codeunits(months, 0, 3), pa.array(list(MONTH_BY_ABBREVIATION))
    ).fill_null(-1)
    month = _parse_integers(months) + np.array([*MONTH_BY_ABBREVIATION.values(), 0])[name_indices.to_numpy()]
    max_year = date.today().year + 5
    if match_regex(years, r"^(09|1[0-4])\d$").mean() > 0.01:
        year = np.where(match_regex(years, r"^\d{2,3}$"), year + ROC_YEAR_OFFSET, 0)
    else:
        year = np.where(match_regex(years, r"^\d\d$"), max_year - (max_year - year) % 100, year)
    month_start = (12 * (year - 1970) + month - 1).astype("M8[M]")
    dates = month_start + (day - 1).astype("m8[D]")
    is_valid = (year >= 1700) & (month >= 1) & (month <= 12) & (dates.astype("M8[M]") == month_start)
    return np.where(is_valid, dates, NAT)


def _is_regularly_spaced(dates: np.ndarray) -> bool:
    """Return whether `dates` has at least 12 intervals and no outlier among them.

    The wrong field order turns a year of regular dates into clusters separated by long gaps.
    """
    intervals = np.diff(np.unique(dates[~np.isnat(dates)])) / np.timedelta64(1, "D")
    return len(intervals) >= 12 and intervals.max() <= max(21, 4 * np.median(intervals))
