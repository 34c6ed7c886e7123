"""A dual projected Newton solver for factor-model quadratic programs (QPs) with coupling constraints.

It extends `dual_newton` to shorts, neutrality, and the caps on gross exposure, sectors and turnover.

1. A weight is its lower bound plus three segments, split at zero and at the current weight. Within a
   segment, the costs and every constraint are linear.
2. Given a Lagrange multiplier for each factor and each constraint, every segment has a closed form. The
   constraints' residuals are the gradient of the dual, which is convex and piecewise quadratic.
3. The multipliers are bounded. An inequality's is at least 0, and a soft constraint's is at most its
   penalty coefficient, so the dual has a minimum even if the constraints conflict.
4. Each iteration takes a Newton direction in the multipliers that are not held by a bound, with an exact
   line search.
"""

from typing import NamedTuple

import numpy as np

from portfolio.problem import IDLE_CASH_PENALTY, NEUTRALITY_PENALTY, TURNOVER_PENALTY, AllocationProblem
from portfolio.solvers.dual_newton import CONVERGENCE_TOLERANCE, find_step_size

MAX_ITERATIONS = 200
HARD_PENALTY = 1e6
REGULARIZATION = 1e-9  # Keeps the Hessian invertible with redundant constraints or few free segments.


class _Coupling(NamedTuple):
    """Terms that couple the assets, each with one bounded multiplier."""

    slopes: np.ndarray
    """The derivative of each term by each segment, shape (segments, terms)."""
    offsets: np.ndarray
    """The value of each term at the lower bounds, less its limit."""
    min_multiplier: float
    max_multiplier: float


def solve_constrained_qp(
    problem: AllocationProblem, lower: np.ndarray, upper: np.ndarray
) -> np.ndarray | None:
    """Return the optimal weights of `problem` from `lower` to `upper`, or `None` without convergence.

    Market impact, the volatility cap and the maximum-Sharpe objective are ignored.
    """
    knots = np.sort(np.clip([lower, 0 * lower, problem.current_weights, upper], lower, upper), axis=0)
    knot_indices, asset_indices = np.nonzero(np.diff(knots, axis=0))
    if not len(asset_indices):
        return lower
    starts, ends = knots[knot_indices, asset_indices], knots[knot_indices + 1, asset_indices]
    sides = np.where(starts < 0, -1.0, 1.0)
    trade_signs = np.where(starts < problem.current_weights[asset_indices], -1.0, 1.0)
    # Dividing the objective by its scale makes the multipliers dimensionless.
    curvatures = (
        problem.risk_aversion * problem.risk.specific_variances[asset_indices] / problem.objective_scale
    )
    net_returns = (
        problem.expected_returns[asset_indices]
        - problem.linear_costs[asset_indices] * trade_signs
        + problem.borrow_cost * (sides < 0)
    ) / problem.objective_scale
    couplings = _build_couplings(problem, lower, upper, asset_indices, sides, trade_signs)
    fills = _minimize_dual(couplings, net_returns / curvatures - starts, ends - starts, curvatures)
    if fills is None:
        return None
    weights = lower + np.bincount(asset_indices, fills, len(lower))
    for knot in knots:
        weights = np.where(np.abs(weights - knot) < CONVERGENCE_TOLERANCE, knot, weights)
    return weights + 0.0


def _build_couplings(
    problem: AllocationProblem,
    lower: np.ndarray,
    upper: np.ndarray,
    asset_indices: np.ndarray,
    sides: np.ndarray,
    trade_signs: np.ndarray,
) -> list[_Coupling]:
    """Return the factors, then the constraints, for segments with these assets, sides and trade signs."""
    limits, ones = problem.limits, np.ones((len(problem), 1))
    loadings = problem.risk.loadings * np.sqrt(problem.risk_aversion / problem.objective_scale)
    budget_offset = lower @ ones - min(problem.budget, upper.sum())
    couplings = [
        _Coupling(loadings[asset_indices], lower @ loadings, -np.inf, np.inf),
        _Coupling(
            ones[asset_indices], budget_offset, -IDLE_CASH_PENALTY * (not limits.allow_cash), HARD_PENALTY
        ),
    ]
    if (neutral_loadings := limits.neutral_loadings) is not None:
        offsets = lower @ neutral_loadings
        couplings.append(
            _Coupling(neutral_loadings[asset_indices], offsets, -NEUTRALITY_PENALTY, NEUTRALITY_PENALTY)
        )
    gross_caps = [(ones, problem.gross_cap)] if lower.min() < 0 else []
    sector_caps = [] if limits.max_sector is None else [(problem.sector_membership.T, problem.sector_caps)]
    couplings += [
        _Coupling(
            membership[asset_indices] * sides[:, None], np.abs(lower) @ membership - caps, 0, HARD_PENALTY
        )
        for membership, caps in [*gross_caps, *sector_caps]
    ]
    if limits.max_turnover is not None:
        offsets = np.abs(lower - problem.current_weights) @ ones - limits.max_turnover
        couplings.append(_Coupling(trade_signs[:, None], offsets, 0, TURNOVER_PENALTY))
    return couplings


def _minimize_dual(
    couplings: list[_Coupling], uncoupled_fills: np.ndarray, widths: np.ndarray, curvatures: np.ndarray
) -> np.ndarray | None:
    """Return the optimal fill of each segment, from 0 to its width, or `None` without convergence.

    `uncoupled_fills` are the unbounded optima when all multipliers are zero.
    """
    slopes = np.hstack([coupling.slopes for coupling in couplings])
    offsets = np.concatenate([coupling.offsets for coupling in couplings])
    term_counts = [len(coupling.offsets) for coupling in couplings]
    min_multipliers = np.repeat([coupling.min_multiplier for coupling in couplings], term_counts)
    max_multipliers = np.repeat([coupling.max_multiplier for coupling in couplings], term_counts)
    is_factor, sensitivities = np.arange(len(offsets)) < term_counts[0], slopes / curvatures[:, None]
    base_hessian = np.diag(np.where(is_factor, 1.0, REGULARIZATION / curvatures.mean()))
    multipliers = np.zeros(len(offsets))
    for _ in range(MAX_ITERATIONS):
        unclipped_fills = uncoupled_fills - sensitivities @ multipliers
        fills = np.minimum(np.maximum(unclipped_fills, 0), widths)
        gradient = multipliers * is_factor - offsets - fills @ slopes
        is_at_min, is_at_max = multipliers <= min_multipliers, multipliers >= max_multipliers
        is_free = ~(is_at_min & (gradient >= 0) | is_at_max & (gradient <= 0))
        if np.abs(gradient[is_free]).max(initial=0) < CONVERGENCE_TOLERANCE:
            return fills
        is_interior = fills == unclipped_fills
        hessian = base_hessian + slopes[is_interior].T @ sensitivities[is_interior]
        while True:
            direction = np.zeros(len(offsets))
            direction[is_free] = np.linalg.solve(hessian[is_free][:, is_free], -gradient[is_free])
            if not (is_blocked := is_at_min & (direction < 0) | is_at_max & (direction > 0)).any():
                break
            is_free &= ~is_blocked
        blocking_bounds = np.where(direction > 0, max_multipliers, min_multipliers)
        max_steps = np.divide(
            blocking_bounds - multipliers, direction, out=np.full(len(offsets), np.inf), where=direction != 0
        )
        max_step = min(1.0, max_steps.min())
        direction *= max_step
        (step,) = find_step_size(
            unclipped_fills[None, None],
            widths[None, None],
            -(sensitivities @ direction)[None],
            curvatures,
            np.array([gradient @ direction]),
            np.array([direction**2 @ is_factor]),
        )
        multipliers = np.where(max_steps <= step * max_step, blocking_bounds, multipliers + step * direction)
    return None
