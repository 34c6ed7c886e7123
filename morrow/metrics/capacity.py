"""Each account's performance at other sizes, and the largest size that keeps it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from morrow.metrics.frames import concatenate_tables, prepend_labels
from morrow.metrics.positions import PositionHistory
from morrow.metrics.resizing import ResizedAccounts, build_orders, get_impact_coefficient, get_volume_share
from morrow.metrics.returns import ReturnSeries

MAX_PERFORMANCE_LOSS = 0.1
"""The fraction of a small account's mean excess return, or of its Sharpe ratio, that is lost at capacity."""
MAX_CAPPED_SHARE = 0.1  # of the value traded
SIZE_STEPS = np.arange(-2, 7)
"""The sizes on a curve, in half powers of ten from a first estimate of the capacity."""


def compute_capacity(
    histories: Sequence[PositionHistory], accounts: Sequence[ReturnSeries]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the table `capacity`, and the capacity columns of `performance.csv`.

    `accounts` holds the returns of `histories`. An account that did not beat cash has no curve and no
    capacity. One whose stocks report no volume has no curve and an infinite capacity.
    """
    orders = [build_orders(history) for history in histories]
    volume_limits = np.array(list(map(_compute_volume_limit, histories, orders, strict=True)))
    estimates = np.minimum(
        volume_limits, list(map(_estimate_impact_limit, histories, orders, accounts, strict=True))
    )
    capacities, curves = estimates.copy(), []
    if indices := np.flatnonzero(np.isfinite(estimates)).tolist():
        cash = histories[0].equity[0]
        sizes = np.array([[0, cash, *_list_sizes(estimates[index])] for index in indices])
        returns, fee_savings = ResizedAccounts(
            [histories[index] for index in indices],
            [orders[index] for index in indices],
            [accounts[index] for index in indices],
        ).compute_returns(sizes)
        for column, index in enumerate(indices):
            backtest = histories[index].backtest
            curve, capacity = _build_curve(
                accounts[index], sizes[column], returns[:, column], fee_savings[:, column]
            )
            capacities[index] = np.minimum(capacity, volume_limits[index])
            curves.append(prepend_labels(curve, predictor=backtest.predictor, strategy=backtest.strategy))
    capped_shares = [
        table["weight"][table["is_capped"]].sum() / (table["weight"].sum() or np.inf) for table in orders
    ]
    return concatenate_tables(curves), pd.DataFrame({"capacity": capacities, "capped_share": capped_shares})


def _compute_volume_limit(history: PositionHistory, orders: pd.DataFrame) -> float:
    """Return the starting cash at which `MAX_CAPPED_SHARE` of the `orders` of `history` reach the cap."""
    if not orders["weight"].sum() > 0:
        return np.inf
    participation = ((orders["shares"] + orders["unfilled"]).abs() / orders["volume"]).to_numpy()
    quantile = np.quantile(
        participation, 1 - MAX_CAPPED_SHARE, weights=orders["weight"].to_numpy(), method="inverted_cdf"
    )
    return history.equity[0] * get_volume_share(history.costs) / quantile if quantile else np.inf


def _estimate_impact_limit(history: PositionHistory, orders: pd.DataFrame, account: ReturnSeries) -> float:
    """Return the starting cash at which the impact of `orders` costs `MAX_PERFORMANCE_LOSS` of `account`.

    It ignores volume caps and compounding. It is NaN unless the account made a profit and beat cash.
    """
    cash_growth = np.prod(1 + account.returns - account.excess)
    if not (account.sharpe > 0 and account.wealth[-1] > max(1, cash_growth)):
        return np.nan
    unit_cost = (orders["weight"] * orders["impact"]).sum()
    if not unit_cost > 0:
        return np.inf
    earned = account.excess.sum() + history.costs.settings.impact * unit_cost
    multiple = (MAX_PERFORMANCE_LOSS * earned / get_impact_coefficient(history.costs) / unit_cost) ** 2
    return history.equity[0] * multiple


def _list_sizes(estimate: float) -> np.ndarray:
    """Return the sizes of `SIZE_STEPS` around `estimate`, each 1 or 3 times a power of ten."""
    exponents, is_odd = np.divmod(round(2 * np.log10(estimate)) + SIZE_STEPS, 2)
    return (1 + 2 * is_odd) * 10.0**exponents


def _build_curve(
    account: ReturnSeries, sizes: np.ndarray, returns: np.ndarray, fee_savings: np.ndarray
) -> tuple[pd.DataFrame, float]:
    """Return the curve and the capacity of `account` from its `returns` at `sizes`, shape (bars, sizes).

    The capacity leaves out `fee_savings`, or fixed fees would make a small account seem too large.
    """
    sizes, size_indices = np.unique(sizes, return_index=True)
    resized, without_savings = (
        [_replace_returns(account, panel[:, size_index]) for size_index in size_indices]
        for panel in (returns, returns - fee_savings)
    )
    curve = pd.DataFrame(
        [(series.cagr, series.sharpe) for series in resized], sizes, ["annual_return", "sharpe"]
    )
    return curve.iloc[1:].reset_index(names="cash"), _interpolate_capacity(sizes, without_savings)


def _replace_returns(account: ReturnSeries, returns: np.ndarray) -> ReturnSeries:
    """Return `account` with other `returns`, over the same risk-free rate."""
    return replace(account, returns=returns, excess=account.excess + returns - account.returns)


def _interpolate_capacity(sizes: np.ndarray, resized: Sequence[ReturnSeries]) -> float:
    """Return the first size at which `resized`, at the ascending `sizes`, loses `MAX_PERFORMANCE_LOSS`.

    The first size is zero. Impact, and so the interpolation, is linear in the square root of the size.
    """
    performance = np.nan_to_num(np.array([(series.excess.mean(), series.sharpe) for series in resized]))
    if not (performance[0] > 0).all():
        return np.nan
    losses = 1 - (performance / performance[0]).min(axis=1)
    if not (index := int(np.argmax(losses > MAX_PERFORMANCE_LOSS))):
        return sizes[-1]
    bracket = slice(index - 1, index + 1)
    return np.interp(MAX_PERFORMANCE_LOSS, losses[bracket], np.sqrt(sizes[bracket])) ** 2
