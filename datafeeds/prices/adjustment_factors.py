"""Convert columns of adjustment factors to quoted prices and an adjusted close.

Vendors use three conventions, each with a column role: the quotes are multiplied by the factor
(`price_multiplier`), are divided by it (`price_divisor`), or already include it (`applied_factor`).
The roles `adj_factor` and `factor` leave the convention to be inferred from the prices.
"""

import numpy as np

from datafeeds.common.errors import DataError
from datafeeds.prices.bars import PriceHistory, fill_positive_forward, lag_values
from datafeeds.prices.corporate_actions import compute_opening_gaps, find_stale_bars
from datafeeds.prices.stated_returns import find_return_rows

INFERRED_FACTOR_ROLES = ("adj_factor", "factor")
FACTOR_ROLES = ("price_multiplier", "price_divisor", "applied_factor", *INFERRED_FACTOR_ROLES)
MIN_LOG_STEP = 1e-3
"""A smaller change in a factor may be rounding error, and is no evidence of its convention."""
MIN_GAP_NOISE = 0.003
MAX_SLOPE_ERROR = 0.15


def apply_factor_columns(bars: PriceHistory) -> PriceHistory:
    """Replace the factor columns of `bars` by `adj_close`, and restore quotes that include a factor.

    Raises:
        DataError: The prices do not show a factor's convention, or it is not an adjustment factor.
    """
    if not (roles := [role for role in FACTOR_ROLES if role in bars.columns]):
        return bars
    source = bars
    bars = bars.remove_columns(*roles)
    if "adj_close" in bars.columns:  # The factor is redundant, unless the close is adjusted too.
        roles = [
            role
            for role in roles
            if role == "applied_factor" or (role == "factor" and _is_close_adjusted(source))
        ]
    factors_by_role: dict[str, np.ndarray] = {}
    for role in roles:
        if (source[role] > 0).any():
            factors = _get_cumulative_factors(source, role)
            if role in INFERRED_FACTOR_ROLES:
                role = _infer_convention(source, role, factors)
            factors_by_role.setdefault(role, factors)
    if "applied_factor" in factors_by_role:
        return _restore_quotes(bars, factors_by_role["applied_factor"])
    if not factors_by_role or "adj_close" in bars.columns:
        return bars
    factors = factors_by_role.get("price_multiplier", 1) / factors_by_role.get("price_divisor", 1)
    factors = fill_positive_forward(np.where(find_stale_bars(bars), np.nan, factors))
    # A factor that covers only splits, as CRSP's does, does not step on a dividend's date.
    is_omitted = (bars["dividend"] > 0) & find_return_rows(bars) & (factors == lag_values(factors))
    factors = factors * np.cumprod(np.where(is_omitted, 1 + bars["dividend"] / bars["close"], 1))
    return bars.assign_columns(adj_close=bars["close"] * factors / factors[-1])


def _is_close_adjusted(bars: PriceHistory) -> bool:
    """Return whether `adj_close / close` is a constant other than `factor`, as in qlib's tables."""
    ratios = bars["adj_close"] / bars["close"]
    is_known = (ratios > 0) & (bars["factor"] > 0)
    return bool(
        is_known.any()
        and np.ptp(np.log(ratios[is_known])) < MIN_LOG_STEP
        and not np.allclose(ratios[is_known], bars["factor"][is_known], rtol=MIN_LOG_STEP)
    )


def _get_cumulative_factors(bars: PriceHistory, role: str) -> np.ndarray:
    """Return column `role` without missing values, compounded if it has a value only for each event."""
    values = bars[role]
    is_event = (values > 0) & (values != 1)
    is_isolated = is_event.any() and not (is_event[1:] & is_event[:-1]).any()
    if role in INFERRED_FACTOR_ROLES and is_isolated and (values == 1).any():
        return np.cumprod(np.where(is_event, values, 1))
    if role in INFERRED_FACTOR_ROLES and 2 * (values > 0).sum() < (bars["close"] > 0).sum():
        raise _build_convention_error(bars, "is blank, zero or negative on most rows")
    factors = fill_positive_forward(values)
    return np.where(np.isnan(factors), values[(values > 0).argmax()], factors)


def _infer_convention(bars: PriceHistory, role: str, factors: np.ndarray) -> str:
    """Return the role that states the convention of `factors`, which came from column `role`.

    Prices that are not whole cents show an applied factor if their quotients are, or if they start at 1
    as qlib's do. Next come the price gaps where the factor steps, and last the header.
    """
    is_traded = (bars["close"] > 0) & ~find_stale_bars(bars)
    bars, factors = bars.select_rows(is_traded), factors[is_traded]
    is_quoted = _is_in_cents(bars["close"])
    if not is_quoted and (_is_in_cents(bars["close"] / factors) or np.allclose(bars["close"][:1], 1)):
        return "applied_factor"
    log_steps = np.diff(np.log(factors))
    is_step = np.abs(log_steps) > MIN_LOG_STEP
    if is_step.sum() > max(3, len(log_steps) / 2):
        raise _build_convention_error(bars, "changes on most rows, unlike an adjustment factor")
    slope = _estimate_gap_slope(bars, np.where(is_step, log_steps, 0))
    is_qlib_form = role == "factor" and not is_quoted
    if slope in (-1, 1) and not is_qlib_form:
        return "price_multiplier" if slope < 0 else "price_divisor"
    if not slope and (is_qlib_form or np.allclose(factors, 1)):
        return "applied_factor" if is_qlib_form else "price_multiplier"
    if slope is not None or role == "factor":
        raise _build_convention_error(bars, "may or may not be included in its prices")
    # Dividends and most splits raise a multiplier and lower a divisor.
    return "price_divisor" if np.sign(log_steps[is_step]).sum() < 0 else "price_multiplier"


def _estimate_gap_slope(bars: PriceHistory, log_steps: np.ndarray) -> int | None:
    """Return the rounded slope of the log opening gaps on `log_steps`, or `None` if noise hides it."""
    if not log_steps.any():
        return None
    log_gaps = np.nan_to_num(np.log(compute_opening_gaps(bars)[1:]))
    ordinary_gaps = np.abs(log_gaps[log_steps == 0])
    noise = max(2 * ordinary_gaps.mean() if len(ordinary_gaps) else 0, MIN_GAP_NOISE)
    sum_of_squares = log_steps @ log_steps
    if noise > MAX_SLOPE_ERROR * np.sqrt(sum_of_squares):
        return None
    return round(log_gaps @ log_steps / sum_of_squares)


def _is_in_cents(prices: np.ndarray) -> bool:
    """Return whether nearly all `prices` are multiples of 0.01, up to the error of a six-digit factor."""
    cents = 100 * prices
    tolerance = np.minimum(5e-6 * cents, 0.1)
    return bool(len(cents) and np.mean(np.abs(cents - cents.round()) <= tolerance) > 0.9)


def _restore_quotes(bars: PriceHistory, factors: np.ndarray) -> PriceHistory:
    """Undo the `factors` by which the prices of `bars` were multiplied and its volume was divided."""
    price_roles = bars.columns.keys() & {"open", "high", "low", "close", "last", "previous_close"}
    columns = {role: bars[role] / factors for role in price_roles}
    columns |= {"volume": bars["volume"] * factors} if "volume" in bars.columns else {}
    return bars.assign_columns(**columns, adj_close=bars["close"] / factors[-1]).add_note(
        "adjusted", "Took the quoted prices as the file's prices divided by its factor"
    )


def _build_convention_error(bars: PriceHistory, problem: str) -> DataError:
    """Return a `DataError` that states the factor column's `problem` and the --columns roles that fix it."""
    return DataError(
        f"{bars.source}: the factor column of {bars.symbol} {problem}. Give its meaning with --columns: "
        "price_multiplier=HEADER or price_divisor=HEADER if the prices are as quoted, "
        "applied_factor=HEADER if the quote is the price divided by it, split=HEADER if it lists "
        "each split, or ignore=HEADER."
    )
