"""A diving heuristic for neutral portfolios: tighten the bounds of a few assets, solve again, and repeat.

A swap nearly always violates an equality constraint, so the local search cannot rank its moves there.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from portfolio.limits import WEIGHT_TOLERANCE
from portfolio.problem import AllocationProblem, Bounds, SolveError
from portfolio.solvers.convex import solve_convex

BATCH_DIVISORS = (2, 4, 8)
"""A step closes the excess number of positions divided by the first of these that adds no penalty."""
MAX_SINGLE_EXITS = 8
TRADES_PER_CONSTRAINT = (2, 4)
"""So many of the largest trades ignore a fixed fee, to keep neutrality feasible. Each count is tried."""
MIN_GROSS_RATIO = 0.8  # With too few positions for the constraints, the only neutral portfolio is cash.
MIN_REPLACEABILITY = 1e-6


class _Restriction(NamedTuple):
    """The decisions of a dive so far, each of shape (assets,)."""

    is_closed: np.ndarray
    floors: np.ndarray
    """The signed minimum size of each position; 0 if it has none."""

    def compute_bounds(self, problem: AllocationProblem, is_unused: np.ndarray | bool = False) -> Bounds:
        """Return the bounds of `problem` under these decisions, with zeros at `is_unused` too."""
        floors = self.floors
        lower, upper = np.clip(
            problem.bounds, np.where(floors > 0, floors, -np.inf), np.where(floors < 0, floors, np.inf)
        ) * ~(self.is_closed | is_unused)
        return lower, upper


def round_by_diving(problem: AllocationProblem, convex_weights: np.ndarray, slot_count: int) -> np.ndarray:
    """Return weights near `convex_weights` with at most `slot_count` free positions, none undersized.

    A position is undersized below the minimum weight of `problem` or below one lot. Where closing or
    enlarging one would violate neutrality, it stays. Trades that cannot repay a fixed fee are skipped.
    """
    min_sizes = np.maximum(problem.limits.min_weight, problem.lot_weights) * problem.is_free
    restriction, weights = _Restriction(np.zeros(len(problem), bool), np.zeros(len(problem))), convex_weights
    while proposals := list(_propose_restrictions(problem, restriction, weights, min_sizes, slot_count)):
        # Keeping the unused assets out takes fewer steps, so they enter only if that fails.
        bounds = (
            proposal.compute_bounds(problem, is_unused)
            for is_unused in (problem.is_free & (weights == 0), False)
            for proposal in proposals
        )
        if not (choice := _solve_best(problem, weights, bounds)):
            break
        restriction, weights = proposals[choice[0] % len(proposals)], choice[1]
    can_hold = problem.fee and _is_feasible(problem, problem.current_weights, slot_count)
    candidates = [weights, problem.current_weights] if can_hold else [weights]
    for trade_count in TRADES_PER_CONSTRAINT if problem.fee else ():
        fee_bounds = _fix_small_trades(problem, weights, min_sizes, trade_count)
        if choice := _solve_best(problem, weights, [fee_bounds]):
            candidates.append(choice[1])
    return max(candidates, key=lambda candidate: float(problem.compute_score(candidate)))


def _is_feasible(problem: AllocationProblem, weights: np.ndarray, slot_count: int) -> bool:
    """Return whether `weights` meet the limits of `problem`, with at most `slot_count` free positions."""
    sizes = np.abs(weights[problem.is_free & (weights != 0)])
    return (
        len(sizes) <= slot_count
        and bool((sizes >= problem.limits.min_weight - WEIGHT_TOLERANCE).all())
        and np.allclose(np.clip(weights, *problem.bounds), weights, rtol=0, atol=WEIGHT_TOLERANCE)
        and problem.limits.compute_neutrality_error(weights) <= WEIGHT_TOLERANCE
        and problem.is_within_caps(weights)
        and not problem.compute_penalty(weights)
    )


def _solve_best(
    problem: AllocationProblem, weights: np.ndarray, proposals: Iterable[Bounds]
) -> tuple[int, np.ndarray] | None:
    """Return the index and solution of one of `proposals`, or `None` if none is as neutral as `weights`.

    It is the first that adds no penalty and keeps most of the gross exposure, or else the best.
    """
    max_penalty = problem.compute_penalty(weights) + WEIGHT_TOLERANCE * problem.objective_scale
    max_error = problem.limits.compute_neutrality_error(weights) + WEIGHT_TOLERANCE / 100
    min_gross, choices = MIN_GROSS_RATIO * np.abs(weights).sum(), []
    for proposal_index, bounds in enumerate(proposals):
        try:
            solution = solve_convex(problem, bounds)
        except SolveError:
            continue
        if problem.limits.compute_neutrality_error(solution) <= max(max_error, WEIGHT_TOLERANCE):
            if problem.compute_penalty(solution) <= max_penalty and np.abs(solution).sum() >= min_gross:
                return proposal_index, solution
            choices.append((proposal_index, solution))
    return max(choices, key=lambda choice: float(problem.compute_score(choice[1])), default=None)


def _propose_restrictions(
    problem: AllocationProblem,
    restriction: _Restriction,
    weights: np.ndarray,
    min_sizes: np.ndarray,
    slot_count: int,
) -> Iterator[_Restriction]:
    """Yield extensions of `restriction` that correct violations of `weights`, the largest step first."""
    (is_closed, floors), sizes, asset_indices = restriction, np.abs(weights), np.arange(len(problem))
    is_open, signed_min_sizes = problem.is_free & (sizes > 0), min_sizes * np.sign(weights)
    if (excess_count := int(is_open.sum()) - slot_count) > 0:
        batch_sizes = dict.fromkeys(math.ceil(excess_count / divisor) for divisor in BATCH_DIVISORS)
        exit_order = _rank_exits(problem, weights, max(*batch_sizes, MAX_SINGLE_EXITS))
        batches = [exit_order[:batch_size] for batch_size in batch_sizes]
        if 1 in batch_sizes:
            batches += [[asset_index] for asset_index in exit_order[1:]]
        for batch in batches:
            yield _Restriction(is_closed | np.isin(asset_indices, batch), 0 * floors)
    elif (is_undersized := is_open & (sizes < min_sizes - WEIGHT_TOLERANCE / 2)).any():
        is_smallest = asset_indices == np.where(is_undersized, sizes, np.inf).argmin()
        is_negligible = is_undersized & (sizes < min_sizes / 2)
        yield _Restriction(is_closed | is_negligible, np.where(is_undersized, signed_min_sizes, floors))
        yield _Restriction(is_closed, np.where(is_smallest, signed_min_sizes, floors))
        yield _Restriction(is_closed | is_smallest, 0 * floors)


def _rank_exits(problem: AllocationProblem, weights: np.ndarray, exit_count: int) -> list[int]:
    """Return up to `exit_count` free positions of `weights`, in the order of least loss from closing them.

    The loss is divided by one minus the position's leverage in the constraints, which is 0 for a position
    that no other can replace, such as the last of its sector.
    """
    assert problem.limits.neutral_loadings is not None
    loadings = np.column_stack([problem.limits.neutral_loadings, np.ones(len(problem))])
    kept_sizes = np.minimum(np.abs(weights), np.maximum(problem.current_weights * np.sign(weights), 0))
    losses = problem.risk_aversion * problem.risk.specific_variances * weights**2 / 2
    losses += problem.linear_costs * kept_sizes
    open_indices = np.flatnonzero(problem.is_free & (weights != 0))
    loadings, losses = loadings[open_indices], losses[open_indices]
    inverse_moments = np.linalg.pinv(loadings.T @ loadings, rtol=1e-10, hermitian=True)
    exit_order = []
    for _ in range(min(exit_count, len(open_indices))):
        influences = loadings @ inverse_moments
        replaceabilities = np.maximum(1 - (influences * loadings).sum(axis=1), MIN_REPLACEABILITY)
        index = (losses / replaceabilities).argmin()
        if replaceabilities[index] > MIN_REPLACEABILITY:  # The Sherman-Morrison formula removes the row.
            inverse_moments += np.outer(influences[index], influences[index]) / replaceabilities[index]
        losses[index] = np.inf
        exit_order.append(int(open_indices[index]))
    return exit_order


def _fix_small_trades(
    problem: AllocationProblem, weights: np.ndarray, min_sizes: np.ndarray, trades_per_constraint: int
) -> Bounds:
    """Return bounds that cancel the trades to `weights` whose gain is below the fee, and add no position.

    The largest `trades_per_constraint` trades for each neutrality constraint stay free.
    """
    current_weights = problem.current_weights
    gains = problem.risk_aversion * problem.risk.specific_variances * (weights - current_weights) ** 2 / 2
    restriction = _Restriction(problem.is_free & (weights == 0), min_sizes * np.sign(weights))
    lower, upper = restriction.compute_bounds(problem)
    is_allowed = (current_weights == 0) | (current_weights >= lower) & (current_weights <= upper)
    is_fixed = problem.is_free & is_allowed & (gains < problem.fee)
    assert problem.limits.neutral_loadings is not None
    hedge_count = trades_per_constraint * problem.limits.neutral_loadings.shape[1]
    is_fixed[np.argsort(-gains, kind="stable")[:hedge_count]] = False
    return np.where(is_fixed, current_weights, lower), np.where(is_fixed, current_weights, upper)
