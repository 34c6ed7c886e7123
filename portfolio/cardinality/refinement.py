"""Refinement of a convex solution under cardinality, minimum-weight, fixed-fee and lot constraints."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from portfolio.cardinality import duals
from portfolio.cardinality.diving import round_by_diving
from portfolio.cardinality.local_search import SelectionSearch
from portfolio.cardinality.lots import compute_min_position_weights, round_bounds_to_lots
from portfolio.problem import AllocationProblem, NoPortfolioError
from portfolio.solvers.convex import solve_convex

EXTRA_CANDIDATE_COUNT = 12
TIE_BREAK_WEIGHT = 1e-5


class Allocation(NamedTuple):
    """Target weights, with the gain of the search that found them."""

    weights: np.ndarray
    swap_gain: float = math.nan
    """The utility per bar above the convex solution, truncated and re-solved. It is NaN if that baseline or
    the result violates a limit, since the two are then not comparable."""
    failure: str = ""
    """The solver's error message, if it failed. `weights` are then the current weights."""


def refine_allocation(problem: AllocationProblem, convex_weights: np.ndarray) -> Allocation:
    """Return an allocation that satisfies the non-convex constraints of `problem`.

    Args:
        problem: The cardinality-constrained mean-variance problem.
        convex_weights: The solution of its convex relaxation, shape (assets,).

    Raises:
        NoPortfolioError: No selection that was evaluated is feasible.
    """
    if problem.lot_weights.any():
        problem, convex_weights = _prepare_lot_problem(problem, convex_weights)
    limits, position_sizes = problem.limits, np.abs(convex_weights[problem.is_free & (convex_weights != 0)])
    slot_count = max(
        0, (limits.max_holdings or len(problem)) - int(np.count_nonzero(problem.fixed_portfolio))
    )
    has_discrete_trades = (problem.fee > 0 or problem.lot_weights.any()) and not np.array_equal(
        convex_weights, problem.current_weights
    )
    if (
        len(position_sizes) <= slot_count
        and (position_sizes >= limits.min_weight).all()
        and not has_discrete_trades
    ):
        return Allocation(convex_weights, 0.0)

    if limits.neutral_loadings is not None:
        return Allocation(round_by_diving(problem, convex_weights, slot_count))

    asset_indices, is_short = _select_candidates(problem, convex_weights, slot_count)
    if not len(asset_indices):
        return Allocation(problem.fixed_portfolio)
    search = SelectionSearch(
        problem.select_assets(asset_indices), convex_weights[asset_indices], is_short, slot_count
    )
    search.run()
    evaluator, subproblem = search.evaluator, search.problem
    if evaluator.best.score == -np.inf:
        raise NoPortfolioError("no selection of stocks fits the limits")
    weights = np.zeros(len(problem))
    weights[asset_indices] = evaluator.best.weights
    if (
        evaluator.baseline.score == -np.inf
        or subproblem.compute_penalty(evaluator.baseline.weights)
        or subproblem.compute_penalty(evaluator.best.weights)
    ):
        return Allocation(weights)
    gain_scale = math.sqrt(problem.risk.compute_variance(weights)) if problem.max_sharpe else 1.0
    return Allocation(weights, gain_scale * max(0.0, evaluator.best.score - evaluator.baseline.score))


def _prepare_lot_problem(
    problem: AllocationProblem, convex_weights: np.ndarray
) -> tuple[AllocationProblem, np.ndarray]:
    """Return `problem` and its convex solution, adapted for whole lots.

    Assets with no feasible lot count are fixed at 0. Expected returns are shifted so that the cash
    left by rounding does not count as a gain.
    """
    min_weights, max_weights = round_bounds_to_lots(
        problem, (compute_min_position_weights(problem), np.full(len(problem), problem.limits.max_weight))
    )
    has_no_feasible_lot = problem.is_free & (problem.current_weights >= 0) & (min_weights > max_weights)
    problem = replace(problem, fixed_weights=np.where(has_no_feasible_lot, 0.0, problem.fixed_weights))
    if convex_weights[has_no_feasible_lot].any():
        convex_weights = solve_convex(problem)
    if (
        problem.is_separable
        and (budget_multiplier := duals.estimate_budget_multiplier(problem, convex_weights)) < 0
    ):
        problem = replace(problem, expected_returns=problem.expected_returns - budget_multiplier)
    return problem, convex_weights


def _select_candidates(
    problem: AllocationProblem, convex_weights: np.ndarray, slot_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the asset indices to search, best first and fixed last, and a mask of the shorts."""
    risk_aversion = duals.estimate_implied_risk_aversion(problem, convex_weights)
    covariances = problem.risk.multiply_covariance(convex_weights)
    marginal_returns = problem.expected_returns - risk_aversion * covariances
    is_short = np.zeros(len(problem), bool)
    if problem.limits.shorts:
        marginal_returns = marginal_returns - np.median(marginal_returns)
        is_short = (
            np.where(
                convex_weights != 0,
                convex_weights,
                np.where(problem.current_weights != 0, problem.current_weights, marginal_returns),
            )
            < 0
        )
        marginal_returns = np.where(is_short, -marginal_returns, marginal_returns)
    # Break ties in favour of the asset with the lowest tracking variance against the portfolio.
    active_variances = problem.risk.variances - 2 * covariances * np.where(is_short, -1, 1)
    tie_break_scores = marginal_returns - risk_aversion / 2 * active_variances / max(1, slot_count)
    ranked_indices = np.argsort(
        -np.abs(convex_weights) - TIE_BREAK_WEIGHT * tie_break_scores / (np.abs(tie_break_scores).max() or 1),
        kind="stable",
    )
    ranked_indices = ranked_indices[problem.is_free[ranked_indices]]
    candidate_count = 2 * min(slot_count, int(np.count_nonzero(convex_weights))) + EXTRA_CANDIDATE_COUNT
    is_candidate = (np.arange(len(ranked_indices)) < candidate_count) | (
        problem.current_weights[ranked_indices] != 0
    )
    asset_indices = np.concatenate([ranked_indices[is_candidate], np.flatnonzero(problem.fixed_portfolio)])
    return asset_indices, is_short[asset_indices]
