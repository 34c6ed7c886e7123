"""Load exchange rates, from files or Yahoo, and convert prices to the account currency."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from datafeeds.common.cache import Cache
from datafeeds.common.calendars import (
    DAY,
    FREQUENCIES,
    compute_period_ends,
    floor_to_days,
    format_timestamp,
    infer_frequency,
    join_asof,
)
from datafeeds.common.currency_codes import (
    DOLLAR,
    get_major_unit,
    parse_currency_code,
)
from datafeeds.common.errors import DataError
from datafeeds.load_log import LoadLog
from datafeeds.prices.bars import PRICE_ROLES, PriceHistory
from datafeeds.prices.cleaning import concatenate_histories
from datafeeds.prices.exchange_rate_closes import correct_stale_closes
from datafeeds.prices.layouts import RANGE_ROLES
from datafeeds.prices.preprocessing import preprocess_histories
from datafeeds.prices.quote_units import get_quote_currency
from datafeeds.prices.yahoo import load_yahoo_history
from datafeeds.settings import DataSettings
from datafeeds.tables.read import read_tables
from datafeeds.tables.source_table import SourceTable, find_date_column, parse_row_dates
from datafeeds.tables.symbols import format_names

CurrencyPair = tuple[str, str]
"""(base, quote): the pair's rate is the price of one unit of base, in quote."""
ExchangeRates = dict[CurrencyPair, PriceHistory]
_RateSeries = tuple[np.ndarray, dict[str, np.ndarray]]
_PAIR_PATTERN = re.compile(r"(?<![A-Z])([A-Z]{3})(?:[ _]?(PER)[ _]?|[-/_ .]?)([A-Z]{3})(?![A-Z])")
_NEAR_DOLLAR_PARITY = {"USD", "EUR", "GBP", "CHF", "CAD", "AUD", "NZD", "SGD"}
_FAR_BELOW_DOLLAR_PARITY = {
    "JPY",
    "KRW",
    "INR",
    "CNY",
    "HKD",
    "TWD",
    "SEK",
    "NOK",
    "DKK",
    "HUF",
    "IDR",
    "THB",
}


def read_exchange_rates(settings: DataSettings, account_currency: str, log: LoadLog) -> ExchangeRates:
    """Read the exchange rates in `settings.fx`, and record each table in `log`.

    A column named with a single currency code is paired with `account_currency`.
    """
    segments_by_pair: dict[CurrencyPair, list[PriceHistory]] = {}
    for table in read_tables(settings.fx, "fx", settings):
        series = dict(_iter_rate_series(table))
        for pair, bars in zip(_infer_pairs(table, series, account_currency), series.values(), strict=True):
            segments_by_pair.setdefault(pair, []).append(PriceHistory("".join(pair), table.name, *bars))
        log.add_table(table)
    return {
        pair: preprocess_rates(_select_closes(concatenate_histories(segments)), settings)
        for pair, segments in segments_by_pair.items()
    }


def _select_closes(rates: PriceHistory) -> PriceHistory:
    """Keep only the closes of `rates`, corrected if many repeat their open, as in an export from Yahoo."""
    is_repeated = (rates["close"] == rates["open"]) & (rates["high"] > rates["low"])
    if is_repeated.mean() > 0.05 and infer_frequency(rates.dates) == "daily":
        rates = correct_stale_closes(rates)
    return rates.remove_columns(*RANGE_ROLES)


def preprocess_rates(rates: PriceHistory, settings: DataSettings) -> PriceHistory:
    """Clean and validate `rates` like prices, since a bad rate also produces a false return.

    `settings.start` is ignored, so that the first bar can use an earlier rate.
    """
    return preprocess_histories(
        [rates], settings.model_copy(update={"start": None}), detect_relistings=False
    )[0]


def get_rates_asof(dates: np.ndarray, rates: ExchangeRates, source: str, target: str) -> np.ndarray | None:
    """Return the price of currency `source` in `target` at each of `dates`, NaN where unknown.

    The pair is taken from `rates` directly, inverted, or as a cross rate through a third currency.
    Return `None` if none of these is available.
    """

    def get_pair_rates(base: str, quote: str) -> np.ndarray | None:
        if (base, quote) in rates:
            return _join_rates_asof(rates[base, quote], dates)
        return 1 / _join_rates_asof(rates[quote, base], dates) if (quote, base) in rates else None

    if (direct := get_pair_rates(source, target)) is not None:
        return direct
    for intermediate in sorted({code for pair in rates for code in pair}):
        if (first_leg := get_pair_rates(source, intermediate)) is not None and (
            second_leg := get_pair_rates(intermediate, target)
        ) is not None:
            return first_leg * second_leg
    return None


def _join_rates_asof(rates: PriceHistory, dates: np.ndarray) -> np.ndarray:
    """Return the latest rate known at the close of each of `dates`, or NaN if it is stale.

    A rate is known at the end of its day or longer period. It expires after 10 days or 1.5 median
    intervals, whichever is longer, so it is forward-filled over holidays only.
    """
    known_times, query_times = rates.dates, compute_period_ends(dates)
    bar_frequency, rate_frequency = infer_frequency(dates), infer_frequency(rates.dates)
    if FREQUENCIES.index(rate_frequency) > FREQUENCIES.index(bar_frequency):
        known_times = np.maximum.accumulate(compute_period_ends(known_times))
        known_times = known_times + DAY * (bar_frequency == "intraday")
    elif bar_frequency != "intraday":
        known_times = floor_to_days(known_times)
    max_age = max(10 * DAY, 1.5 * np.median(np.diff(known_times))) if len(known_times) > 1 else 10 * DAY
    expiry_ticks = join_asof(known_times, (known_times + max_age).view(np.int64), query_times)
    return np.where(
        query_times.view(np.int64) <= expiry_ticks,
        join_asof(known_times, rates["close"], query_times),
        np.nan,
    )


def _iter_rate_series(table: SourceTable) -> Iterator[tuple[str, _RateSeries]]:
    """Yield each rate series of `table`, named by a symbol column, its header or the file's stem."""
    dates = parse_row_dates(table, find_date_column(table))
    names_column = (
        table.find_column("symbol") if "symbol" in table.columns_by_role else table.find_column("currency")
    )
    column = table.find_column("close")
    columns = table.read_numeric_columns("rate") if column is None else {column: table.read_numbers(column)}
    ranges = {
        role: table.read_numbers(range_column)
        for role in RANGE_ROLES
        if column is not None and (range_column := table.find_column(role)) is not None
    }
    if names_column is not None and len(columns) == 1:
        categories, (values,) = table.read_symbols(names_column), columns.values()
        bars = PriceHistory("", "", dates, ranges | {"close": values})
        for name, row_indices in zip(categories.names, categories.group_row_indices(), strict=True):
            yield name, (dates[row_indices], bars.select_rows(row_indices).columns)
        return
    for column, values in columns.items():
        use_stem = len(columns) == 1 and not _parse_pair(table.headers[column])
        use_stem &= bool(_parse_pair(table.stem)) or not parse_currency_code(table.headers[column])
        yield table.stem if use_stem else table.headers[column], (dates, ranges | {"close": values})


def _parse_pair(name: str) -> CurrencyPair | None:
    """Parse a `name` such as EURUSD, USDperGBP or JPY=X as (base, quote), or return `None`."""
    if match := _PAIR_PATTERN.search(name.upper()):
        return (match[3], match[1]) if match[2] else (match[1], match[3])
    return ("USD", name[:3].upper()) if re.fullmatch(r"[A-Z]{3}=X", name.upper()) else None


def _infer_pairs(
    table: SourceTable, series: dict[str, _RateSeries], account_currency: str
) -> list[CurrencyPair]:
    """Return the currency pair of each of `series`.

    The direction of a single code is ambiguous, unless the table includes a currency whose unit is
    worth far less than one of `account_currency`.
    """
    pairs = [_parse_pair(name) for name in series]
    if all(pairs):
        return list(filter(None, pairs))
    medians = {
        parse_currency_code(name) or "": np.nanmedian(columns["close"])
        for name, (_, columns) in series.items()
    }
    low_value_codes = (
        medians.keys() & _FAR_BELOW_DOLLAR_PARITY if account_currency in _NEAR_DOLLAR_PARITY else set()
    )
    inversions = {medians[code] > medians.get(account_currency, 1) for code in low_value_codes}
    are_major_units = all(code and get_major_unit(code)[1] == 1 for code in medians)
    if len(inversions) != 1 or not are_major_units or len(medians) != len(series):
        name = next(name for name, pair in zip(series, pairs, strict=True) if not pair)
        raise table.build_error(
            f"{name[:60]!r} does not identify the base and quote currencies. Name each rate as a pair: "
            f"CHF{account_currency} is the price of one CHF in {account_currency}, "
            f"and {account_currency}CHF the inverse."
        )
    # A table with a rate for the account currency is quoted against an unnamed third currency, XXX.
    reference = "XXX" if account_currency in medians else account_currency
    return [(reference, code) if True in inversions else (code, reference) for code in medians]


@dataclass(frozen=True, eq=False)
class CurrencyConverter:
    """Converts price histories to the account currency at point-in-time exchange rates."""

    account_currency: str | None = None
    """`None` if no source states a currency; all prices are then assumed to share one."""
    quote_currencies: dict[str, str] = field(default_factory=dict)
    """The currency code, possibly of a minor unit, in which each symbol is quoted."""
    rates: ExchangeRates = field(default_factory=dict)

    def convert_prices(self, bars: PriceHistory, code: str | None) -> PriceHistory:
        """Convert the prices and traded value of `bars` from currency `code` to the account currency.

        Yahoo bars before the first rate are dropped. Any other bar without a rate raises `DataError`.
        """
        if self.account_currency is None or code in (None, self.account_currency):
            return bars
        currency, unit_scale = get_major_unit(str(code))
        rates = get_rates_asof(bars.dates, self.rates, currency, self.account_currency)
        rates = np.ones(len(bars)) if currency == self.account_currency else rates
        assert rates is not None
        if (is_unknown := np.isnan(rates)).any():
            is_before_first_rate = ~np.maximum.accumulate(~is_unknown)
            if is_unknown.all() or (is_unknown != is_before_first_rate).any() or bars.source != "Yahoo":
                raise DataError(
                    f"{bars.symbol} needs a rate from {currency} to {self.account_currency} on "
                    f"{format_timestamp(bars.dates[is_unknown.argmax()])}, and has no recent one. "
                    "Give --fx rates for all its dates, or narrow them with --start and --end."
                )
            bars, rates = (
                bars.drop_rows(is_before_first_rate, "currency", "Left out bars before the first rate"),
                rates[~is_before_first_rate],
            )
        price_roles = bars.columns.keys() & {*PRICE_ROLES, "raw_close"}
        columns = {role: bars[role] * rates * unit_scale for role in price_roles}
        columns |= {"value": bars["value"] * rates} if "value" in bars.columns else {}
        return bars.assign_columns(**columns).add_note(
            "currency", f"Converted from {code} to {self.account_currency}"
        )

    def can_convert(self, code: str) -> bool:
        """Return whether currency `code` is the account currency or has exchange rates to it."""
        currency, no_dates = get_major_unit(code)[0], np.array([], "M8[us]")
        return self.account_currency in (None, currency) or (
            get_rates_asof(no_dates, self.rates, currency, str(self.account_currency)) is not None
        )


def build_converter(
    histories: list[PriceHistory], settings: DataSettings, cache: Cache, log: LoadLog
) -> CurrencyConverter:
    """Choose the account currency, and load the exchange rates that `histories` need.

    Args:
        histories: Non-empty price histories, in their quote currencies.
        settings: Supplies `currency` and `fx`. With only `tickers`, rates come from Yahoo.
        cache: Stores Yahoo downloads.
        log: Receives the tables read and the assumptions made.
    """
    stated = {
        bars.symbol: get_quote_currency(bars) for bars in sorted(histories, key=lambda bars: bars.dates[0])
    }
    if not (any(stated.values()) or settings.fx):
        if settings.currency:
            log.add_note(
                "currency", f"No file names a currency, so all are taken to be in {settings.currency}."
            )
        return CurrencyConverter(settings.currency)
    if unstated_symbols := [symbol for symbol, code in stated.items() if not code]:
        log.add_note(
            "currency",
            f"Taken as {DOLLAR}, for having no suffix or currency column: {format_names(unstated_symbols)}.",
        )
    quote_currencies = {symbol: code or DOLLAR for symbol, code in stated.items()}
    currencies = list(dict.fromkeys(get_major_unit(code)[0] for code in quote_currencies.values()))
    account_currency = settings.currency or (DOLLAR if DOLLAR in currencies else currencies[0])
    foreign = [currency for currency in currencies if currency != account_currency]
    if settings.tickers and not (settings.data or settings.fx):
        rates = {
            (currency, account_currency): _download_rates(currency + account_currency, settings, cache)
            for currency in foreign
        }
    else:
        rates = read_exchange_rates(settings, account_currency, log)
    converter = CurrencyConverter(account_currency, quote_currencies, rates)
    _check_rates_available(converter, unstated_symbols)
    return converter


def _download_rates(pair: str, settings: DataSettings, cache: Cache) -> PriceHistory:
    """Download and clean the rates of `pair`, such as GBPUSD, from Yahoo."""
    try:
        return preprocess_rates(load_yahoo_history(f"{pair}=X", settings, cache), settings)
    except DataError as error:
        raise DataError(f"{error} It is an exchange rate, which --fx can take from a file.") from None


def _check_rates_available(converter: CurrencyConverter, unstated_symbols: list[str]) -> None:
    """Raise `DataError` if `converter` has no rates for one of its quote currencies."""
    examples = {
        get_major_unit(code)[0]: symbol for symbol, code in reversed(converter.quote_currencies.items())
    }
    if missing := sorted(currency for currency in examples if not converter.can_convert(currency)):
        description = format_names(f"{currency} ({examples[currency]})" for currency in missing)
        headers = ",".join(f"{currency}{converter.account_currency}" for currency in missing)
        message = (
            f"The account is in {converter.account_currency}, and there are no exchange rates for "
            f"{description}. Give --fx a file with the columns date,{headers}; "
            "--currency sets the account currency."
        )
        if unstated_symbols:
            message += f" Without a suffix or a Currency column, {unstated_symbols[0]} counts as {DOLLAR}."
        raise DataError(message)
