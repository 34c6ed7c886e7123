"""Derive corporate actions and delisting prices from columns of returns, such as CRSP's RET and DLRET."""

import numpy as np

from datafeeds.common.errors import DataError
from datafeeds.prices.bars import PriceHistory, fill_positive_forward, lag_values

RETURN_ROLES = ("return", "delisting_return")
MIN_LOG_STEP = 1e-4
"""A return that is closer than this to the change in the close differs only by rounding."""
MAX_DIVIDEND_LOG_STEP = 0.02
MIN_DELISTING_RATIO = 0.001
"""The fraction of the last price that stands for a total loss, since a close must be positive."""


def apply_return_columns(bars: PriceHistory) -> PriceHistory:
    """Replace the return columns of `bars` by `return_factor` and by a delisting price.

    `return_factor` is the cumulative product of the steps by which the returns exceed the changes
    in the close.

    Raises:
        DataError: The returns do not follow the closes.
    """
    if not bars.columns.keys() & set(RETURN_ROLES):
        return bars
    returns, delisting_returns = (bars[role] for role in RETURN_ROLES)
    bars = bars.remove_columns(*RETURN_ROLES)
    return _apply_delisting_returns(_assign_return_factors(bars, returns), delisting_returns)


def find_return_rows(bars: PriceHistory) -> np.ndarray:
    """Return a mask of the first row of each date in `bars`, if it has a close.

    CRSP repeats a row for each distribution of its date.
    """
    return (bars["close"] > 0) & np.r_[True, bars.dates[1:] != bars.dates[:-1]][: len(bars)]


def compute_single_bar_steps(close: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """Return the log steps by which `returns` exceed the changes in `close`.

    All are NaN if `returns` do not follow `close`, or are an index, which spans any missing row.
    """
    log_changes = np.log(close / lag_values(close))
    log_steps = _compute_log_steps(returns, log_changes)
    index_steps = np.log(returns / lag_values(returns)) - log_changes
    is_index = np.array_equal(log_steps, index_steps, equal_nan=True)
    return log_steps if _is_consistent(log_steps, log_changes) and not is_index else close * np.nan


def _assign_return_factors(bars: PriceHistory, returns: np.ndarray) -> PriceHistory:
    """Add the `return_factor` that `returns` imply to `bars`."""
    is_used = find_return_rows(bars)
    close, returns = bars["close"][is_used], returns[is_used]
    if len(close) < 2 or np.isnan(returns[1:]).all():
        return bars
    log_changes = np.log(close / lag_values(close))
    log_steps = _compute_log_steps(returns, log_changes)
    if not _is_consistent(log_steps, log_changes):
        if "adj_close" in bars.columns:
            return bars.add_note("returns", "Left out a column of returns that do not follow the closes")
        if _is_consistent(_compute_log_steps(lag_values(returns), log_changes), log_changes):
            return bars.add_note("returns", "Left out a column that holds each next bar's return")
        raise DataError(
            f"{bars.source}: the return column of {bars.symbol} does not follow its closes, so it cannot "
            "show their splits and dividends. Correct it, or leave it out with --columns ignore=HEADER."
        )
    steps = np.ones(len(bars))
    steps[is_used] = np.where(np.abs(log_steps) > MIN_LOG_STEP, np.exp(log_steps), 1)
    return bars.assign_columns(return_factor=np.cumprod(steps))


def _compute_log_steps(values: np.ndarray, log_changes: np.ndarray) -> np.ndarray:
    """Return the log returns in `values` minus `log_changes`; NaN where either is unknown.

    `values` are read as whichever fits best: simple or log returns, as fractions or percentages,
    gross returns, or a total-return index.
    """
    fractions = (values, values / 100)
    hypotheses = (*map(np.log1p, fractions), *fractions, np.log(values), np.log(values / lag_values(values)))
    candidates = [log_returns - log_changes for log_returns in hypotheses]
    # The cap keeps corporate actions from deciding, and rounding favours the earlier form on a tie.
    log_steps = min(
        candidates, key=lambda steps: np.fmin(np.abs(steps), MAX_DIVIDEND_LOG_STEP).mean().round(9)
    )
    return np.where(np.isfinite(log_steps), log_steps, np.nan)


def _is_consistent(log_steps: np.ndarray, log_changes: np.ndarray) -> bool:
    """Return whether most `log_steps` are rounding errors, or nearly all are small distributions."""
    is_known = ~np.isnan(log_steps)
    if not is_known.any():
        return False
    log_steps, typical_change = log_steps[is_known], np.abs(log_changes[is_known]).mean()
    is_rounding = np.abs(log_steps) < max(0.1 * typical_change, MIN_LOG_STEP)
    is_distribution = (log_steps > 0) & (log_steps < MAX_DIVIDEND_LOG_STEP)
    return bool(is_rounding.mean() >= 0.5 or (is_rounding | is_distribution).mean() > 0.9)


def _apply_delisting_returns(bars: PriceHistory, returns: np.ndarray) -> PriceHistory:
    """Compound the delisting `returns` into their rows' closes, or into the last close if they have none."""
    last_close = fill_positive_forward(bars["close"])
    is_delisting = (returns >= -1) & (returns != 0) & (last_close > 0)
    if not is_delisting.any():
        return bars
    ratios = np.maximum(1 + returns, MIN_DELISTING_RATIO)
    columns = {
        role: np.where(is_delisting, fill_positive_forward(bars[role]) * ratios, bars[role])
        for role in bars.columns.keys() & {"close", "adj_close"}
    }
    columns |= {
        role: np.where(is_delisting, bound(bars[role], columns["close"]), bars[role])
        for role, bound in {"high": np.maximum, "low": np.minimum}.items()
        if role in bars.columns
    }
    return bars.assign_columns(**columns, real_move=np.where(is_delisting, 1, bars["real_move"])).add_note(
        "delisting", "Included the delisting return in the close", is_delisting
    )
