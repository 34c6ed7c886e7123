"""Limits a rule's turnover to `--max-turnover` while keeping it invested.

Moving every weight part of the way would leave a small position in every past target. So whole
positions are replaced, worst forecast first, which preserves the position limits.
"""

from dataclasses import dataclass

import numpy as np

from portfolio.limits import WEIGHT_TOLERANCE, PortfolioLimits, fill_greedily
from strategies.situation import Situation


def limit_turnover(
    now: Situation, weights: np.ndarray, limits: PortfolioLimits, max_turnover: float
) -> np.ndarray:
    """Return `weights` moved back towards the holdings of `now`, to trade at most `max_turnover`.

    `weights` cover `now.asset_indices`, and the result respects the position `limits`. A fully
    invested target is bought at once from an all-cash account, as in the Markowitz strategies.
    """
    tradable_count = len(now.held)
    current_weights, targets = now.held, weights[:tradable_count]
    turnover_budget = max_turnover - np.abs(weights - now.all_current_weights)[tradable_count:].sum()
    is_fully_invested = weights.sum() > limits.budget - WEIGHT_TOLERANCE
    if np.abs(targets - current_weights).sum() <= max(turnover_budget, 0) + WEIGHT_TOLERANCE or (
        is_fully_invested and not current_weights.any()
    ):
        return weights
    # Price moves can push the holdings above max_gross, and correcting that also uses turnover.
    turnover_budget -= max(0.0, np.abs(now.all_current_weights).sum() - limits.max_gross)
    sides = [_build_side(now, targets, limits, sign) for sign in (1, -1)]
    amounts = _split_turnover_budget(
        np.array([side.required_turnover for side in sides]), max(turnover_budget, 0.0), is_fully_invested
    )
    longs, shorts = (
        side.apply_turnover(*side_amounts) for side, side_amounts in zip(sides, amounts, strict=True)
    )
    return np.concatenate([longs - shorts, weights[tradable_count:]])


def _split_turnover_budget(
    changes: np.ndarray, turnover_budget: float, is_fully_invested: bool
) -> np.ndarray:
    """Return the sales and purchases to make on each side, shape (2, 2).

    To stay invested, free cash is spent first, and the remaining budget goes to swaps.
    """
    swaps = changes.min(axis=1, keepdims=True) * np.ones(2) * is_fully_invested
    amounts = np.zeros(changes.shape)
    for part in (changes - swaps, swaps):
        amounts += part * min(1.0, max(0.0, turnover_budget - amounts.sum()) / (part.sum() or 1))
    return amounts


def _build_side(now: Situation, targets: np.ndarray, limits: PortfolioLimits, sign: int) -> _PortfolioSide:
    """Return the long (`sign` 1) or short (-1) side. An asset held on the other side cannot open."""
    opposite_count = max(np.count_nonzero(sign * weights < 0) for weights in (now.held, targets))
    max_positions = (
        (limits.max_holdings or 2 * len(now.asset_indices))
        - np.count_nonzero(now.fixed_weights)
        - opposite_count
    )
    current_sizes, target_sizes = np.maximum(sign * now.held, 0), np.maximum(sign * targets, 0)
    return _PortfolioSide(
        current_sizes,
        target_sizes,
        sign * now.held < 0,
        sign * now.holding_period_alpha,
        int(max_positions),
        limits,
    )


@dataclass(frozen=True, eq=False)
class _PortfolioSide:
    """The long or the short positions, as unsigned weights."""

    current_sizes: np.ndarray
    target_sizes: np.ndarray
    is_blocked: np.ndarray
    alpha: np.ndarray
    max_positions: int
    limits: PortfolioLimits

    @property
    def required_turnover(self) -> list[float]:
        """The total sales and total purchases that would reach the targets."""
        return [
            np.maximum(direction * (self.current_sizes - self.target_sizes), 0).sum() for direction in (1, -1)
        ]

    def apply_turnover(self, sales: float, purchases: float) -> np.ndarray:
        """Return the position sizes after selling a total of `sales` and buying `purchases`."""
        descending_indices = np.argsort(-self.alpha, kind="stable")
        after_exits = self._close_positions(sales, descending_indices[::-1])
        trim_order = np.lexsort((after_exits, self.target_sizes > 0))
        min_sizes = np.maximum(self.target_sizes, self.limits.min_weight)
        trims = fill_greedily(
            sales - (self.current_sizes - after_exits).sum(), after_exits - min_sizes, trim_order
        )
        sizes = after_exits - trims
        total = self.current_sizes.sum() - sales + purchases
        sizes = np.where(sizes > 0, np.maximum(sizes, self.limits.min_weight), 0.0)
        sizes = self._open_positions(sizes, total - sizes.sum(), descending_indices)
        sizes += fill_greedily(
            total - sizes.sum(), (self.target_sizes - sizes) * (sizes > 0), descending_indices
        )
        if np.count_nonzero(after_exits) == np.count_nonzero(self.current_sizes):
            # No exit fitted the budget, so one is reduced, and the other holdings receive its proceeds.
            sizes += self._distribute_cash(
                min(total - sizes.sum(), trims[self.target_sizes == 0].sum()), sizes, trims == 0
            )
        sizes += fill_greedily(total - sizes.sum(), trims, trim_order[::-1])
        sizes += self._distribute_cash(total - sizes.sum(), sizes, self.target_sizes > 0)
        return np.where(
            np.abs(sizes - self.current_sizes) < WEIGHT_TOLERANCE / 1000, self.current_sizes, sizes
        )

    def _distribute_cash(self, cash: float, sizes: np.ndarray, is_eligible: np.ndarray) -> np.ndarray:
        """Split `cash` in proportion to each eligible holding's headroom below `max_weight`."""
        headroom = np.maximum(min(self.limits.max_weight, 1.0) - sizes, 0) * (sizes > 0) * is_eligible
        return (
            headroom * min(1.0, cash / headroom.sum())
            if min(cash, headroom.sum()) > WEIGHT_TOLERANCE / 1000
            else 0 * headroom
        )

    def _close_positions(self, sales: float, ascending_indices: np.ndarray) -> np.ndarray:
        """Return the sizes after capping at `max_weight` and closing the exits that fit in `sales`."""
        sizes = np.minimum(self.current_sizes, self.limits.max_weight)
        sizes[(self.target_sizes == 0) & (sizes < self.limits.min_weight)] = 0.0
        sales -= (self.current_sizes - sizes).sum()
        for asset_index in ascending_indices[((sizes > 0) & (self.target_sizes == 0))[ascending_indices]]:
            if sizes[asset_index] <= sales + WEIGHT_TOLERANCE / 10:
                sales, sizes[asset_index] = sales - sizes[asset_index], 0.0
        return sizes

    def _open_positions(self, sizes: np.ndarray, cash: float, descending_indices: np.ndarray) -> np.ndarray:
        """Return `sizes` plus the best new positions that `cash` and `max_positions` allow."""
        entry_indices = descending_indices[
            ((sizes == 0) & (self.target_sizes > 0) & ~self.is_blocked)[descending_indices]
        ]
        entry_sizes = fill_greedily(
            cash, self.target_sizes, entry_indices[: max(0, self.max_positions - np.count_nonzero(sizes))]
        )
        return sizes + entry_sizes * (
            entry_sizes >= max(self.limits.min_weight - WEIGHT_TOLERANCE / 10, WEIGHT_TOLERANCE)
        )
