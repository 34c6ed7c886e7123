"""Normalize and match symbols, and infer them from file names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

NON_TICKER_WORDS = {"EQ", "NSE", "BSE", "NYSE", "BATS", "AMEX", "OHLC", "OHLCV", "EOD", "CSV"}
RELISTING_SEPARATOR = "~"
"""Separates a reused ticker from the month of its new listing, as in AAA~2019-06."""
_SECURITY_CLASS_PATTERN = re.compile(
    r"^([A-Z]+(?=[a-z][A-Z]{1,2}(?![A-Za-z]))|[A-Z]{2,}(?=(?:p[A-Z]?w?|rw?|w)(?![A-Za-z])))"
)
"""The root of a US ticker whose lower-case letter marks a preferred share, a right or a warrant."""


def get_ticker(symbol: str) -> str:
    """Return `symbol` without its relisting suffix: AAA for AAA~2019-06."""
    return re.sub(rf"{RELISTING_SEPARATOR}\d{{4}}-\d\d$", "", symbol)


def map_symbols_to_tickers(symbols: Sequence[str]) -> tuple[tuple[str, ...], np.ndarray | slice]:
    """Return the distinct tickers of `symbols`, and each symbol's index among them.

    Dated rows of the user's files are matched by ticker, since their dates identify the listing.
    """
    tickers = tuple(dict.fromkeys(map(get_ticker, symbols)))
    if len(tickers) == len(symbols):
        return tickers, slice(None)
    return tickers, find_symbol_indices(map(get_ticker, symbols), tickers)


def clean_symbol(text: str) -> str:
    """Return `text` in NFKC form, without surrounding whitespace or Excel's leading apostrophe."""
    return unicodedata.normalize("NFKC", text).strip().removeprefix("'").strip()


def normalize_symbol(symbol: str) -> str:
    """Return the comparison key of `symbol`, which is equal for BRK.B, brk-b and BRK/B.

    Case is ignored, except for a lower-case letter that marks a class of security, as in BCpC.
    """
    marked = _SECURITY_CLASS_PATTERN.sub(r"\1^", clean_symbol(symbol))
    return re.sub(r"[-./_*]", "-", marked.casefold().rstrip("."))


def find_symbol_indices(names: Iterable[str], symbols: Sequence[str]) -> np.ndarray:
    """Return the index in `symbols` of each of `names`, or -1 if it is absent.

    Matching ignores case and punctuation style. Spreadsheets turn 000001 into 1, so a numeric code
    also matches without its leading zeros, if that is unambiguous.
    """
    index_by_key = {normalize_symbol(symbol): index for index, symbol in enumerate(symbols)}
    codes = [(key.lstrip("0"), index) for key, index in index_by_key.items() if key.isdecimal()]
    code_counts = Counter(code for code, _ in codes)
    index_by_key = {code: index for code, index in codes if code and code_counts[code] == 1} | index_by_key
    return np.array([index_by_key.get(normalize_symbol(name), -1) for name in names], int)


def infer_file_symbols(stems: Iterable[str]) -> dict[str, str]:
    """Map each of the file `stems` to a symbol. Stems that differ only in digits share one."""
    ticker_by_stem = {stem: _extract_ticker(clean_symbol(stem)) for stem in stems}
    templates: dict[str, set[str]] = {}
    for stem, symbol in ticker_by_stem.items():
        templates.setdefault(symbol, set()).add(re.sub(r"[\d\W]", "", stem))
    return {stem: symbol if len(templates[symbol]) == 1 else stem for stem, symbol in ticker_by_stem.items()}


def format_names(names: Iterable[str], max_count: int = 8) -> str:
    """Join up to `max_count` of `names` for a message, shortening long ones and counting the rest."""
    names = [name if len(name) <= 60 else name[:57] + "..." for name in names]
    return ", ".join(names[:max_count]) + (
        f" and {len(names) - max_count} more" if len(names) > max_count else ""
    )


def _extract_ticker(stem: str) -> str:
    """Return the only upper-case word of a `stem` such as `VOO Historical Data`, or else `stem`."""
    if stem == stem.upper() and " " not in stem:
        return stem
    words = [
        part for word in re.split(r"[_ ,]+", stem) for part in ([word] if word.isupper() else word.split("-"))
    ]
    tickers = [word for word in words if word.isupper() and not re.fullmatch(r"\d+[A-Z]", word)]
    tickers = [word for word in tickers if word not in NON_TICKER_WORDS]
    return tickers[0] if len(tickers) == 1 and len(tickers[0]) > 1 else stem
