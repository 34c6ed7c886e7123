"""Rebuild quoted prices and an adjusted close from Yahoo's split-adjusted bars and its events.

yfinance's own repair is not used, because it reads later bars and today's exchange rates.
"""

import numpy as np

from datafeeds.common.currency_codes import get_major_unit
from datafeeds.prices.bars import PriceHistory, fill_positive_forward, lag_values
from datafeeds.prices.corporate_actions import apply_adjustment_steps, find_unapplied_splits

MIN_UNLISTED_STEP = 0.002
MAX_ORDINARY_DIVIDEND_YIELD = 0.25


def restore_quoted_prices(bars: PriceHistory) -> PriceHistory:
    """Undo Yahoo's split adjustment of `bars`, and rebuild the adjusted close from the events.

    Yahoo divides earlier prices and dividends by each split, but occasionally misses one. Its adjusted
    close varies in the fifth digit between requests, which would invalidate every cached model, so it
    only supplies the steps that the events lack.
    """
    with np.errstate(all="ignore"):
        close = fill_positive_forward(bars["close"])
        listed_splits = np.where(bars["applied_split"] > 0, bars["applied_split"], 1)
        missed_splits = find_unapplied_splits(bars.assign_columns(close=close), "applied_split")
        factors = fill_positive_forward(bars["adj_close"] / bars["close"])
        unlisted_steps = np.nan_to_num(factors / lag_values(factors), nan=1).round(4)
        bars = _correct_dividend_units(bars, close)
        distributions = _sum_distributions(bars, close)
        # An event on a row without prices steps the factor on the next priced row.
        event_numbers = 1 + np.cumsum((listed_splits != 1) | (distributions > 0))
        follows_event = event_numbers > lag_values(fill_positive_forward(event_numbers * (bars["close"] > 0)))
        unlisted_steps[(np.abs(unlisted_steps - 1) < MIN_UNLISTED_STEP) | follows_event] = 1
        dividend_steps = np.where(
            distributions > 0, np.nan_to_num(1 + distributions / close, nan=1), unlisted_steps
        )
    bars = apply_adjustment_steps(
        bars.remove_columns("dividend", "capital_gain", "applied_split"),
        missed_splits / listed_splits,
        missed_splits / listed_splits,
    )
    return bars.assign_columns(
        split=listed_splits, adj_close=apply_adjustment_steps(bars, listed_splits * dividend_steps)["close"]
    )


def _correct_dividend_units(bars: PriceHistory, close: np.ndarray) -> PriceHistory:
    """Rescale each dividend that is a huge part of a price in a minor unit, which it barely lowers."""
    unit_scale, previous_close = get_major_unit(bars.currency or "")[1], lag_values(close)
    is_too_large = (bars["dividend"] > MAX_ORDINARY_DIVIDEND_YIELD * previous_close) & (
        (previous_close - close < bars["dividend"] / 2) & (unit_scale != 1)
    )
    return bars.assign_columns(dividend=bars["dividend"] * np.where(is_too_large, unit_scale, 1)).add_note(
        "dividend unit",
        f"Divided by {1 / unit_scale:g} dividends that the price did not reflect",
        is_too_large,
    )


def _sum_distributions(bars: PriceHistory, close: np.ndarray) -> np.ndarray:
    """Return each bar's dividend plus its capital gain, counting the gain once.

    Yahoo often includes a fund's capital gain in its dividend. That is assumed wherever the dividend
    is large enough, unless the price falls by nearly their sum.
    """
    dividends, gains = bars["dividend"], bars["capital_gain"]
    is_included = (dividends >= gains) & ~(lag_values(close) - close > dividends + gains / 2)
    return np.where(is_included, dividends, dividends + gains)
