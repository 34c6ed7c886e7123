"""The convex relaxation, without cardinality limit, minimum weight, lots or fixed fees.

Dispatches between the active-set, dual Newton, projected Newton and conic solvers.
"""

from dataclasses import replace

import numpy as np

from portfolio.limits import WEIGHT_TOLERANCE
from portfolio.problem import AllocationProblem, Bounds, SolveError
from portfolio.solvers.active_set import CONVERGENCE_TOLERANCE, solve_dense_qp_batch
from portfolio.solvers.dual_newton import solve_factor_qp_batch
from portfolio.solvers.projected_newton import solve_constrained_qp

MAX_DENSE_ASSET_COUNT = 24  # With more positions, the dense solver is slower than the factor solver.
MIN_SPECIFIC_FRACTION = 1e-4  # The factor solver divides by the specific variances.
SOLVER_TOLERANCE = 2e-6  # The interior-point solver stops within this distance of a bound.


def solve_convex(problem: AllocationProblem, bounds: Bounds | None = None) -> np.ndarray:
    """Return the optimal weights of the convex relaxation of `problem`, checked against its limits.

    `bounds` overrides `problem.bounds`. The solvers run from the fastest to the most general: a
    solution that satisfies the constraints that its solver ignores is optimal.

    Raises:
        SolveError: No accurate, feasible solution was found.
    """
    lower, upper = bounds or problem.bounds
    if lower.sum() > problem.budget + WEIGHT_TOLERANCE:
        raise SolveError("the smallest positions are more than the budget")
    is_quadratic = not (problem.max_sharpe or problem.impact.any())
    if is_quadratic and problem.limits.neutral_loadings is None and not ((lower < 0) & (upper > 0)).any():
        weights = problem.current_weights.copy()
        if not (is_solved := _is_no_trade_optimal(problem, lower, upper)):
            initial_weights = weights if weights.any() else upper / (upper.sum() or 1)
            (weights,), (is_solved,) = solve_qp_batch(
                problem, (lower[None], upper[None]), problem.budget, initial_weights
            )
        if is_solved and (
            problem.is_separable or (problem.is_within_caps(weights) and not problem.compute_penalty(weights))
        ):
            return weights
    if is_quadratic and problem.limits.max_volatility is None and _has_specific_risk(problem):
        solution = solve_constrained_qp(problem, lower, upper)
        if solution is not None and _is_feasible(problem, solution):
            return solution
    return _solve_conic_and_validate(problem, lower, upper)


def _is_no_trade_optimal(problem: AllocationProblem, lower: np.ndarray, upper: np.ndarray) -> bool:
    """Return whether the current weights satisfy the KKT conditions of `solve_qp_batch`, as on most bars.

    They do if no purchase gains more than a sale loses, both net of costs. Cash has a marginal return of 0.
    """
    weights, allow_cash = problem.current_weights, problem.limits.allow_cash
    cash = problem.budget - weights.sum()
    has_cash = cash > CONVERGENCE_TOLERANCE
    if cash < -CONVERGENCE_TOLERANCE or (has_cash and not allow_cash):
        return False
    if ((weights < lower) | (weights > upper)).any():
        return False
    gradient = problem.compute_utility_gradient(weights) + problem.borrow_cost * (lower < 0)
    max_gain = (gradient - problem.linear_cost)[weights < upper].max(initial=0 if allow_cash else -np.inf)
    min_loss = (gradient + problem.linear_cost)[weights > lower].min(initial=0 if has_cash else np.inf)
    return bool(max_gain <= min_loss)


def _has_specific_risk(problem: AllocationProblem) -> bool:
    """Return whether every specific variance of `problem` is large enough for the dual solvers."""
    return bool((problem.risk.specific_variances > MIN_SPECIFIC_FRACTION * problem.risk.variances).all())


def _is_feasible(problem: AllocationProblem, weights: np.ndarray) -> bool:
    """Return whether `weights` satisfy the budget and the caps of `problem`."""
    return bool(weights.sum() <= problem.budget + WEIGHT_TOLERANCE and problem.is_within_caps(weights))


def to_min_variance_problem(problem: AllocationProblem) -> AllocationProblem:
    """Return `problem` with zero expected returns and the utility objective."""
    return replace(problem, expected_returns=np.zeros(len(problem)), max_sharpe=False)


def solve_qp_batch(
    problem: AllocationProblem, bounds: Bounds, budget: float, initial_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Solve `problem` for each row of `bounds`, with only the budget, risk and linear costs.

    Args:
        problem: Supplies returns, risk and costs. Its other constraints are ignored.
        bounds: Lower and upper weight bounds, each of shape (batch, assets).
        budget: The sum of weights; an upper bound if cash is allowed.
        initial_weights: A warm start, shape (assets,).

    Returns:
        Weights of shape (batch, assets), and a mask of the rows that converged.
    """
    lower, upper = bounds
    risk, is_excluded = problem.risk, (lower == 0) & (upper == 0)
    max_position_count = max(1, len(problem) - is_excluded.sum(axis=1).min())
    can_use_factor_solver = _has_specific_risk(problem) and lower.min() >= 0
    weights, is_solved = np.zeros(lower.shape), np.zeros(len(lower), bool)
    if max_position_count <= max(MAX_DENSE_ASSET_COUNT, risk.loadings.shape[1]) or not can_use_factor_solver:
        asset_indices = is_excluded.argsort(axis=1, kind="stable")[:, :max_position_count]
        cell_indices = np.arange(len(lower))[:, None], asset_indices
        weights[cell_indices], is_solved = solve_dense_qp_batch(
            problem.risk_aversion * risk.covariance[asset_indices[:, :, None], asset_indices[:, None, :]],
            problem.expected_returns[asset_indices] + problem.borrow_cost * (lower[cell_indices] < 0),
            problem.current_weights[asset_indices],
            (lower[cell_indices], upper[cell_indices]),
            problem.linear_costs[asset_indices],
            budget,
            problem.limits.allow_cash,
        )
    if can_use_factor_solver and len(unsolved_indices := np.flatnonzero(~is_solved)):
        weights[unsolved_indices], is_solved[unsolved_indices] = solve_factor_qp_batch(
            np.sqrt(problem.risk_aversion) * risk.loadings,
            problem.risk_aversion * risk.specific_variances,
            problem.expected_returns,
            problem.current_weights,
            (lower[unsolved_indices], upper[unsolved_indices]),
            problem.linear_costs,
            budget,
            problem.limits.allow_cash,
            initial_weights,
        )
    return weights, is_solved


def _solve_conic_and_validate(problem: AllocationProblem, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Run the conic solver, remove its numerical residue, and check the result's feasibility."""
    from portfolio.solvers.conic import solve_conic  # cvxpy is slow to import, and most runs never need it

    raw_weights = solve_conic(problem, lower, upper)
    if not ((raw_weights >= lower - SOLVER_TOLERANCE) & (raw_weights <= upper + SOLVER_TOLERANCE)).all():
        raise SolveError("the solver's weights are out of bounds")
    raw_weights = np.minimum(np.maximum(raw_weights, lower), upper)
    for weights in (_snap_to_bounds(raw_weights, problem, lower, upper), raw_weights):
        if _is_feasible(problem, weights):
            penalty = problem.compute_penalty(weights)
            if not penalty or penalty <= problem.compute_penalty(raw_weights) * 1.001:
                return weights
    raise SolveError("the solver's weights break a limit")


def _snap_to_bounds(
    weights: np.ndarray, problem: AllocationProblem, lower: np.ndarray, upper: np.ndarray
) -> np.ndarray:
    """Snap `weights` to a nearby current weight, bound or zero, preserving their exposures."""
    snap_targets = np.array([problem.current_weights, lower, upper, np.zeros(len(weights))])
    is_near = (
        (np.abs(weights - snap_targets) < SOLVER_TOLERANCE)
        & (snap_targets >= lower)
        & (snap_targets <= upper)
    )
    is_free = ~is_near.any(axis=0)
    snapped_weights = np.where(
        is_free, weights, snap_targets[is_near.argmax(axis=0), np.arange(len(weights))]
    )
    loadings = np.column_stack([np.ones(len(weights)), np.sign(weights)])
    if problem.limits.neutral_loadings is not None:
        loadings = np.column_stack([loadings, problem.limits.neutral_loadings])
    snapped_weights[is_free] += np.linalg.lstsq(loadings[is_free].T, (weights - snapped_weights) @ loadings)[
        0
    ]
    return np.minimum(np.maximum(snapped_weights, lower), upper)
