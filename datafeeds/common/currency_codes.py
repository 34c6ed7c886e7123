"""ISO 4217 currency codes, their minor units, and the ticker suffixes that imply them."""

import re

DOLLAR = "USD"
_MINOR_UNITS = {
    **dict.fromkeys(("GBp", "GBX"), ("GBP", 0.01)),
    "ZAC": ("ZAR", 0.01),
    "ILA": ("ILS", 0.01),
    "KWF": ("KWD", 0.001),
    "USX": (DOLLAR, 0.01),
}
_CURRENCY_ALIASES = {"RMB": "CNY", "SUR": "RUB", "USDT": DOLLAR, "USDC": DOLLAR}
_CURRENCY_ALIASES |= {"US$": DOLLAR, "€": "EUR", "EURO": "EUR", "£": "GBP", "PENCE": "GBp"}
_SUFFIXES = {
    "USD": "US N O OQ",
    "EUR": "AS AT BE BR DE DU F HA HE HM IR LS MC MI MU PA RG SG TL VI VS FP GY",
    "GBp": "L UK LN",
    "JPY": "T JP",
    "CNY": "SS SH SZ BJ",
    "CAD": "TO V NE",
    "INR": "NS BO",
    "KRW": "KS KQ",
    "TWD": "TW TWO",
    **{"HKD": "HK", "SGD": "SI", "MYR": "KL", "IDR": "JK", "THB": "BK", "VND": "VN", "PHP": "PS"},
    **{"AUD": "AX", "NZD": "NZ", "BRL": "SA", "MXN": "MX", "ARS": "BA", "CLP": "SN", "RUB": "ME"},
    **{"CHF": "SW", "SEK": "ST", "NOK": "OL", "DKK": "CO", "ISK": "IC", "PLN": "WA", "HUF": "BD"},
    **{"CZK": "PR", "RON": "RO", "TRY": "IS", "EGP": "CA", "SAR": "SR", "QAR": "QA", "AED": "AE"},
    **{"ZAc": "JO", "ILA": "TA", "KWF": "KW"},
}
_CURRENCY_BY_SUFFIX = {suffix: code for code, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_SUFFIX_PATTERN = re.compile(r"\.([A-Z]+)$| ([A-Z]{2}) EQUITY$|-(USD[TC]?|EUR|GBP|JPY|CAD|AUD|INR|KRW)$")
_FOREIGN_LISTING_PATTERNS = {
    "USD": r"900\d{3}\.S[SH]|.+[-.]U\.(TO|NE)",
    "HKD": r"20[01]\d{3}\.SZ",
    "CNY": r"8\d{4}\.HK",
}
"""Tickers that are not quoted in their exchange's currency: B shares, and second currency counters."""


def parse_currency_code(text: str) -> str | None:
    """Return the canonical currency code for `text`, or `None` if it is not one.

    Matching ignores case, except that "GBp" (pence) is distinct from "GBP".
    """
    code = text.strip() if text.strip() == "GBp" else text.strip().upper()
    code = _CURRENCY_ALIASES.get(code, code)
    return code if re.fullmatch(r"[A-Za-z]{3}", code) and code != "NAN" else None


def get_major_unit(code: str) -> tuple[str, float]:
    """Return the major currency of `code` and the value of one `code` in it: ("GBP", 0.01) for "GBp"."""
    return _MINOR_UNITS.get(code, (code, 1.0))


def infer_currency_from_suffix(symbol: str) -> str | None:
    """Return the currency implied by the exchange suffix of `symbol`, such as JPY for 7203.T, or `None`."""
    for code, pattern in _FOREIGN_LISTING_PATTERNS.items():
        if re.fullmatch(pattern, symbol.upper()):
            return code
    match = _SUFFIX_PATTERN.search(symbol.upper())
    return (
        parse_currency_code(match[3] or _CURRENCY_BY_SUFFIX.get(match[1] or match[2], "")) if match else None
    )
