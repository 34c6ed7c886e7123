"""Determine the currency or minor unit in which each symbol is quoted."""

from dataclasses import replace

from datafeeds.common.currency_codes import DOLLAR, get_major_unit, infer_currency_from_suffix
from datafeeds.common.errors import DataError
from datafeeds.market import DataNote
from datafeeds.prices.bars import PriceHistory
from datafeeds.prices.share_classes import find_ambiguous_suffix, is_us_listing
from datafeeds.settings import DataSettings, parse_quote_currency
from datafeeds.tables.symbols import find_symbol_indices, format_names, get_ticker

ASSUMED_UNIT_RULE = "assumed unit"
"""The `rule` of the note on a symbol whose minor unit only its exchange suffix suggests."""
_MAX_MAJOR_UNIT_PRICES = {"GBp": 2000, "ZAC": 10_000, "ILA": 10_000, "KWF": 50}
"""For each minor unit, a price above which a quote on its exchange is not in a whole currency."""


def get_quote_currency(bars: PriceHistory) -> str | None:
    """Return the currency of `bars`, from its source or else its ticker's exchange suffix."""
    return bars.currency or infer_currency_from_suffix(get_ticker(bars.symbol))


def assign_quote_currency(bars: PriceHistory, settings: DataSettings) -> PriceHistory:
    """Set the currency of `bars` from `settings.quote_currency`, or note that its unit is only assumed.

    London, Johannesburg, Tel Aviv and Kuwait quote most securities in a minor unit, but not all.
    """
    entries = [parse_quote_currency(text) for text in settings.quote_currency]
    indices = (
        find_symbol_indices((symbol for symbol, _ in entries), [get_ticker(bars.symbol)]) if entries else []
    )
    if codes := [code for (_, code), index in zip(entries, indices, strict=True) if index == 0]:
        return replace(bars, currency=codes[-1])
    if not bars.currency and len(bars) and (suffix := find_ambiguous_suffix(bars.symbol)):
        default_codes = [code for symbol, code in entries if not symbol]
        return replace(bars, currency=_resolve_ambiguous_currency(bars, suffix, default_codes))
    unit = get_quote_currency(bars)
    if bars.currency or unit not in _MAX_MAJOR_UNIT_PRICES or not len(bars):
        return bars
    if bars["raw_close"][0] > _MAX_MAJOR_UNIT_PRICES[unit]:
        return replace(bars, currency=unit)
    currency = get_major_unit(unit)[0]
    if codes := [code for symbol, code in entries if not symbol and get_major_unit(code)[0] == currency]:
        return replace(bars, currency=codes[-1])
    return bars.add_note(
        ASSUMED_UNIT_RULE,
        f"Shown in {unit}, but the file does not say whether it is in {unit} or {currency}. "
        "A run needs a Currency column or --quote-currency",
    )


def _resolve_ambiguous_currency(bars: PriceHistory, suffix: str, default_codes: list[str]) -> str:
    """Return the currency of `bars`, whose `suffix` is either a US share class or an exchange.

    The trading days decide, or else one of `default_codes`. Raise `DataError` if neither does.
    """
    ticker = get_ticker(bars.symbol)
    foreign_code = str(infer_currency_from_suffix(ticker))
    if (is_us := is_us_listing(bars, suffix)) is not None:
        return DOLLAR if is_us else foreign_code
    if codes := [code for code in default_codes if code in (DOLLAR, foreign_code)]:
        return codes[-1]
    raise DataError(
        f"{bars.source}: the currency of {ticker} is not stated. Its suffix .{suffix} is either a US share "
        f"class ({DOLLAR}) or an exchange ({foreign_code}), and its trading days do not show which. Add a "
        f"Currency column, or give --quote-currency {ticker}={DOLLAR} or {ticker}={foreign_code}. "
        "A bare code covers all such symbols."
    )


def find_assumed_unit_symbols(notes: tuple[DataNote, ...], symbols: tuple[str, ...]) -> list[str]:
    """Return the `symbols` whose unit is only assumed, according to `notes`."""
    noted_symbols = {note.symbol for note in notes if note.rule == ASSUMED_UNIT_RULE}
    return [symbol for symbol in symbols if symbol in noted_symbols or "" in noted_symbols]


def check_quote_units(notes: tuple[DataNote, ...], symbols: tuple[str, ...]) -> None:
    """Raise `DataError` if, according to `notes`, the unit of one of `symbols` is only assumed."""
    if assumed := [get_ticker(symbol) for symbol in find_assumed_unit_symbols(notes, symbols)]:
        unit = str(infer_currency_from_suffix(assumed[0]))
        currency, scale = get_major_unit(unit)
        unit_name = "pence" if currency == "GBP" else f"1/{1 / scale:g} {currency}"
        raise DataError(
            f"The unit of {format_names(dict.fromkeys(assumed), 30)} is not stated. The exchange quotes most "
            f"securities in {unit} ({unit_name}), but some in {currency} or another currency, and a wrong "
            f"unit makes orders {1 / scale:g} times too large. Add a Currency column, or give "
            f"--quote-currency {unit} followed by any exceptions, as in {unit},{assumed[-1]}={currency}."
        )
