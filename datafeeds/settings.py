"""`DataSettings`: the data sources and their parsing options, with their validators."""

import os
import re
from collections.abc import Mapping
from datetime import date
from typing import Annotated, Any, Literal, NamedTuple, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from datafeeds.common.column_names import parse_column_roles
from datafeeds.common.currency_codes import get_major_unit, parse_currency_code
from datafeeds.common.options import NameList, Options

SOURCE_FIELDS = ("data", "benchmark", "exog", "universe", "sectors", "risk_free", "fx", "doubts")
REAL_MOVE, DROP_BAR = "real", "drop"
MAX_BARE_RATE = 0.2
"""Above this, a bare number is as likely to be a percentage as a fraction."""


class SplitOverride(NamedTuple):
    """One `--splits` entry: the user's classification of the price gap of `symbol` on `ex_date`."""

    symbol: str
    ex_date: date
    ratio: float | None
    """New shares per old share; 1 for a real move, and `None` to drop the bar."""


def parse_split_override(text: str) -> SplitOverride:
    """Parse `text`, written as SYMBOL:YYYY-MM-DD=ANSWER. Raise `ValueError` if it is malformed."""
    try:
        location, _, answer = text.rpartition("=")
        symbol, _, date_text = location.rpartition(":")
        split = SplitOverride(
            symbol.strip(), date.fromisoformat(date_text.strip()), _parse_split_ratio(answer.strip().lower())
        )
        if split.symbol and (split.ratio is None or 1e-6 <= split.ratio <= 1e6):
            return split
    except ValueError, ZeroDivisionError:
        pass
    raise ValueError(f"write {text!r} as SYMBOL:YYYY-MM-DD=RATIO, in new shares for each old one")


def _parse_split_ratio(answer: str) -> float | None:
    """Parse `answer`, such as "2", "3/2", "1-for-10", "real" or "drop", into `SplitOverride.ratio`."""
    if answer in (REAL_MOVE, DROP_BAR):
        return 1.0 if answer == REAL_MOVE else None
    new_shares, _, old_shares = re.sub(r"[- ]*for[- ]*", "/", answer).partition("/")
    return float(new_shares) / float(old_shares or 1)


def _validate_currency(text: str | None) -> str | None:
    """Return the canonical code for `text`, which must name a major currency unit."""
    code = text and parse_currency_code(text)
    if text is not None and not (code and get_major_unit(code)[1] == 1):
        raise ValueError("give the three letters of a whole currency, such as USD or GBP")
    return code


def parse_quote_currency(text: str) -> tuple[str, str]:
    """Parse `text`, written as CODE or SYMBOL=CODE, into (symbol, code). The symbol may be ""."""
    symbol, _, code_text = text.rpartition("=")
    if not (code := parse_currency_code(code_text)):
        raise ValueError(f"write {text!r} as a currency code or as SYMBOL=CODE, such as GBp or VUSA.L=GBP")
    return symbol.strip(), code


def _validate_quote_currencies(entries: tuple[str, ...]) -> tuple[str, ...]:
    """Check that each of `entries` is a valid CODE or SYMBOL=CODE."""
    for text in entries:
        parse_quote_currency(text)
    return entries


def _validate_splits(splits: tuple[str, ...]) -> tuple[str, ...]:
    """Check that `splits` parse and that no symbol and date occurs twice."""
    if len({parse_split_override(text)[:2] for text in splits}) < len(splits):
        raise ValueError("give one ratio for each symbol and date")
    return splits


def _validate_columns(pairs: tuple[str, ...]) -> tuple[str, ...]:
    """Check that each of `pairs` is a valid ROLE=HEADER."""
    parse_column_roles(pairs)
    return pairs


def _validate_timezone(zone: str | None) -> str | None:
    """Return the IANA key of `zone`."""
    try:
        return ZoneInfo(zone).key if zone else None
    except KeyError, ValueError, OSError:
        raise ValueError("give a time zone such as Asia/Tokyo or UTC") from None


def is_frame(value: Any) -> bool:
    """Return whether `value` is a pandas DataFrame or Series, without importing pandas."""
    return hasattr(value, "iloc")


def _validate_source(value: Any) -> Any:
    """Return `value` as a path string, a DataFrame or `None`."""
    if isinstance(value, str | os.PathLike):
        if not str(value).strip() or "\0" in str(value):
            raise ValueError("give the name of a file")
        return os.fspath(value)
    if value is None or is_frame(value):
        return value
    raise ValueError("give a path or a pandas DataFrame")


def _validate_sources(value: Any) -> tuple[Any, ...]:
    """Return `value` as a tuple of paths, DataFrames and dicts of DataFrames."""
    items = value if isinstance(value, list | tuple) else [value]
    return tuple(_get_named_frames(item) or _validate_source(item) for item in items if item is not None)


def _get_named_frames(value: Any) -> dict[str, Any]:
    """Return `value` with string keys if it is a mapping of DataFrames, and otherwise an empty dict."""
    if isinstance(value, Mapping) and all(map(is_frame, value.values())):
        return {str(name): frame for name, frame in value.items()}
    return {}


def parse_constant_rate(risk_free: Any) -> float | None:
    """Return the `risk_free` setting as an annual fraction, or `None` if it names a series."""
    if isinstance(risk_free, str) and re.fullmatch(r"[\d.]+%", risk_free):
        return float(risk_free[:-1]) / 100
    return float(risk_free) if isinstance(risk_free, int | float) else None


def _validate_risk_free(value: Any) -> Any:
    """Return `value` as a rate or a source. A rate above `MAX_BARE_RATE` keeps its percent sign."""
    if is_frame(value):
        return value
    text = str(value).strip()
    try:
        rate = float(text.removesuffix("%"))
    except ValueError:
        return _validate_source(value)
    if text.endswith("%") and -10 <= rate <= 100:
        return f"{rate!r}%" if rate / 100 > MAX_BARE_RATE else rate / 100
    if not -0.1 <= rate <= MAX_BARE_RATE:
        raise ValueError(
            f"give an annual fraction from -0.1 to {MAX_BARE_RATE}, such as 0.04, "
            "or a percentage from -10% to 100% with its sign, such as 4%"
        )
    return rate


def _validate_date(value: Any) -> Any:
    """Parse `value` as an ISO date. pydantic would read a bare number as Unix time."""
    try:
        return date.fromisoformat(str(value).strip()) if isinstance(value, str | int | float) else value
    except ValueError:
        raise ValueError("write a date as YYYY-MM-DD") from None


OptionalDate = Annotated[date | None, BeforeValidator(_validate_date)]
Source = Annotated[Any, BeforeValidator(_validate_source)]
Sources = Annotated[tuple[Any, ...], BeforeValidator(_validate_sources)]


class DataSettings(Options):
    """The data sources and the options for parsing them."""

    data: Sources = ()
    """A file of prices, or a directory of such files. The option may be repeated. Default: the built-in
    sample."""
    tickers: NameList = ()
    """The symbols to download from Yahoo, such as AAPL,MSFT. With --data, they are the symbols to keep."""
    benchmark: Source = None
    """The index to compare with: a symbol, a price file or equal-weight. Default: the S&P 500 for the sample
    and for US tickers, and otherwise equal-weight."""
    exog: Sources = ()
    """A file or directory of exogenous series for the models to read, such as interest rates or earnings.
    The option may be repeated."""
    exog_delay: int | None = Field(default=None, ge=0, le=3650)
    """The number of days after its period that an --exog value becomes known, if its file gives no
    publication date. The default runs from 1 for a daily series to 120 for a yearly one."""
    universe: Source = None
    """A file that says which stocks may be held on each date, such as one with the columns
    symbol,start,end."""
    sectors: Source = None
    """A file that gives each stock's sector, with the columns symbol,sector."""
    currency: Annotated[str | None, AfterValidator(_validate_currency)] = None
    """The account's currency, such as EUR. By default it is that of the prices, or USD if that is one of
    several."""
    quote_currency: Annotated[NameList, AfterValidator(_validate_quote_currencies)] = ()
    """The unit of prices whose file does not state it, as in GBp,VUSA.L=GBP. GBp is pence. A bare code
    covers every stock of its exchange that Morrow would ask about."""
    fx: Sources = ()
    """A file of exchange rates by date, with columns such as EURUSD. The option may be repeated. Downloads
    use Yahoo's rates by default."""
    start: OptionalDate = None
    """The first date to use, as YYYY-MM-DD."""
    end: OptionalDate = None
    """The last date to use, as YYYY-MM-DD."""
    risk_free: Annotated[Any, BeforeValidator(_validate_risk_free)] = 0.0
    """The annual risk-free rate, as 0.04 or 4%, or a file of rates by date."""
    risk_free_unit: Literal["percent", "fraction"] | None = None
    """The unit of the rates in a --risk-free file, if Morrow cannot tell."""
    risk_free_basis: Literal["annual", "period"] | None = None
    """Whether a --risk-free file holds annual rates or the return of each period, if Morrow cannot tell."""
    periods_per_year: float | None = Field(default=None, ge=1, le=40_000_000)
    """The number of bars in a year, for annual figures. By default it is found from the dates."""
    columns: Annotated[NameList, AfterValidator(_validate_columns)] = ()
    """The meaning of columns that Morrow does not recognise, as in close=Px,date=When."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """The order of day, month and year in dates such as 01/02/03, if Morrow cannot tell."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark in numbers such as 1,234, if Morrow cannot tell."""
    timezone: Annotated[str | None, AfterValidator(_validate_timezone)] = None
    """The time zone to convert Unix times and times with an offset to, such as Asia/Tokyo. By default they
    stay as written."""
    splits: Annotated[NameList, AfterValidator(_validate_splits)] = ()
    """Explain a jump in price, as SYMBOL:YYYY-MM-DD=ANSWER. The answer is a split's new shares for each old
    one, 1 if the move was real, or drop if the bar is wrong."""
    doubts: Source = None
    """The list of doubtful jumps that Morrow wrote, once you have filled in its answer column."""
    adjusted: bool = False
    """Declare that the prices already allow for splits, so that jumps are taken as real moves."""

    @model_validator(mode="after")
    def _check_date_range(self) -> Self:
        if self.start and self.end and self.start > self.end:
            raise ValueError(f"--start {self.start} is after --end {self.end}")
        return self
