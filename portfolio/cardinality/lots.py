"""Round-lot constraints: a weight is zero, or the current weight plus an integer number of lots."""

import numpy as np

from portfolio.limits import WEIGHT_TOLERANCE
from portfolio.problem import AllocationProblem, Bounds

LOT_TOLERANCE = 1e-7  # in lots
MAX_LOT_MOVES = 12
MAX_ADJUSTABLE_POSITIONS = 40  # With more positions, the gain from one lot is negligible.


def compute_min_position_weights(problem: AllocationProblem) -> np.ndarray:
    """Return the minimum weight of a nonzero position in each asset of `problem`.

    With lots it is positive, so that rounding it up gives a nonzero position.
    """
    return np.maximum(problem.limits.min_weight, problem.lot_weights / 1000)


def round_bounds_to_lots(problem: AllocationProblem, bounds: Bounds) -> Bounds:
    """Return `bounds` rounded inwards to weights that whole-lot trades in `problem` can reach."""
    lower, upper = ((bound - problem.current_weights) / problem.lot_weights for bound in bounds)
    return _convert_lots_to_weights(problem, np.ceil(lower - LOT_TOLERANCE)), _convert_lots_to_weights(
        problem, np.floor(upper + LOT_TOLERANCE)
    )


def round_weights_to_lots(problem: AllocationProblem, weights: np.ndarray, bounds: Bounds) -> np.ndarray:
    """Round `weights`, shape (batch, assets), to the lots of `problem` by largest remainder.

    Weights strictly inside `bounds` are rounded down, then up again while the row's cash allows.
    """
    is_interior = (weights > bounds[0]) & (weights < bounds[1])
    fractional_counts = (weights - problem.current_weights) / problem.lot_weights
    lot_counts = np.floor(fractional_counts + LOT_TOLERANCE)
    floor_weights = np.where(is_interior, _convert_lots_to_weights(problem, lot_counts), weights)
    remainders = (fractional_counts - lot_counts) * is_interior
    available_cash = compute_spare_cash(problem, floor_weights)
    if problem.limits.allow_cash:
        available_cash = np.minimum(
            available_cash, (weights - floor_weights).sum(axis=1) + problem.lot_weights.min() / 2
        )
    row_indices, order = np.arange(len(weights))[:, None], (-remainders).argsort(axis=1, kind="stable")
    cumulative_outlays = (problem.lot_weights * (1 + problem.cash_reserve_rate))[order].cumsum(axis=1)
    is_rounded_up = np.zeros(weights.shape, bool)
    is_rounded_up[row_indices, order] = cumulative_outlays <= available_cash[:, None]
    return np.where(
        is_rounded_up & (remainders > LOT_TOLERANCE),
        _convert_lots_to_weights(problem, lot_counts + 1),
        floor_weights,
    )


def improve_by_lot_moves(problem: AllocationProblem, weights: np.ndarray, bounds: Bounds) -> np.ndarray:
    """Return `weights`, shape (assets,), improved by greedy one-lot changes in one or two assets.

    Each change raises the utility of `problem`, stays within `bounds` and keeps the cash reserve.
    """
    asset_indices = np.flatnonzero(bounds[0] < bounds[1])
    if not 0 < len(asset_indices) <= MAX_ADJUSTABLE_POSITIONS:
        return weights
    # A move buys or sells one lot. The last move is a no-op, so that pairs include single moves.
    move_assets, move_signs = (
        np.r_[asset_indices, asset_indices, 0],
        np.r_[np.ones(len(asset_indices)), -np.ones(len(asset_indices)), 0],
    )
    move_weights = move_signs * problem.lot_weights[move_assets]
    interactions = (
        problem.risk_aversion
        * problem.risk.covariance[np.ix_(move_assets, move_assets)]
        * np.outer(move_weights, move_weights)
    )
    is_same_asset = (move_assets[:, None] == move_assets) & (np.outer(move_signs, move_signs) != 0)
    lot_counts, weights = np.round((weights - problem.current_weights) / problem.lot_weights), weights.copy()
    for _ in range(MAX_LOT_MOVES):
        target_weights = _convert_lots_to_weights(problem, lot_counts + np.array([[1], [-1]]))[
            (move_signs < 0).astype(int), move_assets
        ]
        trades_before, trades_after = (
            np.abs(weights - problem.current_weights)[move_assets],
            np.abs(target_weights - problem.current_weights[move_assets]),
        )
        extra_turnover = (trades_after - trades_before) * (move_signs != 0)
        costs = problem.linear_costs[move_assets] * extra_turnover + problem.fee * (
            np.sign(trades_after) - np.sign(trades_before)
        ) * (move_signs != 0)
        gains = (
            problem.compute_utility_gradient(weights)[move_assets] * move_weights
            - interactions.diagonal() / 2
            - costs
        )
        gains[
            ((target_weights < bounds[0][move_assets]) | (target_weights > bounds[1][move_assets]))
            & (move_signs != 0)
        ] = -np.inf
        outlays = move_weights + problem.cash_reserve_rate * extra_turnover
        is_affordable = outlays[:, None] + outlays <= max(0.0, compute_spare_cash(problem, weights))
        pair_gains = np.where(is_affordable & ~is_same_asset, gains[:, None] + gains - interactions, -np.inf)
        if pair_gains.max() <= LOT_TOLERANCE**2 * problem.objective_scale:
            break
        for move_index in divmod(int(pair_gains.argmax()), len(move_assets)):
            if move_signs[move_index]:
                lot_counts[move_assets[move_index]] += move_signs[move_index]
                weights[move_assets[move_index]] = target_weights[move_index]
    return weights


def compute_lot_score(problem: AllocationProblem, weights: np.ndarray) -> np.ndarray:
    """Return the score of `weights` in `problem`, penalised for any shortfall of the cash reserve.

    Orders that use the reserve might be cut. Weights above the budget score -inf.
    """
    scores = problem.compute_score(weights) - problem.objective_scale * np.maximum(
        -compute_spare_cash(problem, weights), 0
    )
    return np.where(weights.sum(axis=-1) <= problem.budget + WEIGHT_TOLERANCE / 2, scores, -np.inf)


def compute_spare_cash(problem: AllocationProblem, weights: np.ndarray) -> np.ndarray:
    """Return the budget of `problem` that `weights` leave after the cash reserve, per portfolio."""
    turnover = np.abs(weights - problem.current_weights).sum(axis=-1)
    return problem.budget - weights.sum(axis=-1) - problem.cash_reserve_rate * turnover


def _convert_lots_to_weights(problem: AllocationProblem, lot_counts: np.ndarray) -> np.ndarray:
    """Return the weights after trading `lot_counts` lots of each asset."""
    return problem.current_weights + lot_counts * problem.lot_weights
