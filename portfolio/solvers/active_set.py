"""A batched active-set solver for small dense quadratic programs (QPs) with a budget constraint.

Each row minimises `w'Qw / 2 - expected_returns'w + linear_costs * |w - current_weights|` within
its bounds, subject to `sum(w) = budget`.

1. Let p be the budget's Lagrange multiplier. At the optimum, a weight that is neither on a bound
   nor at its current value has `(Qw)_i + p = r_i`. The net return r_i is the expected return
   plus the cost below the current weight, where buying avoids a sale, and minus the cost above it.
2. With the other weights fixed, that equation is linear in w_i with slope Q_ii. So w_i is its
   lower bound plus two segments, one up to the current weight and one beyond it. A segment that
   begins at `start` contributes `clip((threshold - p) / Q_ii, 0, width)`, where
   `threshold = r_i - (Qw)_i + Q_ii * (w_i - start)`.
3. The sum of all segments is piecewise linear and non-increasing in p. Sorting its breakpoints
   finds the p that meets the budget exactly. If cash is allowed, p cannot be negative. The
   segments at that p give the candidate weights.
4. The candidate determines the free set: the weights in the interior of a segment. Solving the
   equations of step 1 for that set, with the budget, gives the next w. This is a Newton step.

When the candidate equals w, the KKT conditions hold and the row is solved.
"""

import numpy as np

MAX_ITERATIONS = 12
CONVERGENCE_TOLERANCE = 1e-10
_SLOPE_SIGNS = np.array([[1.0], [1.0], [-1.0], [-1.0]])  # At the starts of both segments, then at their ends.


def solve_dense_qp_batch(
    hessians: np.ndarray,
    expected_returns: np.ndarray,
    current_weights: np.ndarray,
    bounds: tuple[np.ndarray, np.ndarray],
    linear_costs: np.ndarray | float,
    budget: float,
    allow_cash: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Solve a batch of dense QPs; return the weights and a mask of the rows that converged.

    Args:
        hessians: Risk aversion times covariance, shape (batch, assets, assets).
        expected_returns: Shape (batch, assets).
        current_weights: Weights from which trades are measured, shape (batch, assets).
        bounds: Lower and upper weight bounds, each of shape (batch, assets).
        linear_costs: Cost per unit of weight traded, broadcastable to (batch, assets).
        budget: The required sum of weights, clipped to what each row's bounds allow.
        allow_cash: Whether the weights may sum to less than `budget`.
    """
    lower, upper = bounds
    batch_size, asset_count = lower.shape
    no_trade_weights = np.minimum(np.maximum(current_weights, lower), upper)
    # A weight is its lower bound plus two segments: one up to the current weight, and one beyond it.
    segment_starts, segment_widths, net_returns = np.array(
        [
            [lower, no_trade_weights],
            [no_trade_weights - lower, upper - no_trade_weights],
            [expected_returns + linear_costs, expected_returns - linear_costs],
        ]
    ).swapaxes(1, 2)
    hessian_diagonal = np.diagonal(hessians, axis1=1, axis2=2)[:, None]
    feasible_budget = np.minimum(np.maximum(budget, lower.sum(axis=1)), upper.sum(axis=1))
    remaining_budget = feasible_budget - lower.sum(axis=1)
    kkt_matrices, right_hand_sides = (
        np.zeros((batch_size, asset_count + 1, asset_count + 1)),
        np.zeros((batch_size, asset_count + 1, 1)),
    )
    identity = np.eye(asset_count)

    weights = no_trade_weights
    for _ in range(MAX_ITERATIONS):
        risk_gradient = (hessians @ weights[..., None])[:, None, :, 0]
        thresholds = net_returns - risk_gradient + hessian_diagonal * (weights[:, None] - segment_starts)
        budget_multiplier = _solve_budget_multiplier(
            thresholds, hessian_diagonal, segment_widths, remaining_budget
        )
        if allow_cash:
            budget_multiplier = np.maximum(budget_multiplier, 0)
        segment_weights = np.minimum(
            np.maximum((thresholds - budget_multiplier[:, None, None]) / hessian_diagonal, 0), segment_widths
        )
        candidate_weights = lower + segment_weights.sum(axis=1)
        is_solved = np.abs(candidate_weights - weights).max(axis=1) < CONVERGENCE_TOLERANCE
        if is_solved.all():
            break
        is_interior = (segment_weights > 0) & (segment_weights < segment_widths)
        is_free = is_interior.any(axis=1)
        is_budget_active = is_free.any(axis=1) & ((budget_multiplier > 0) | (not allow_cash))
        kkt_matrices[:, :asset_count, :asset_count] = np.where(is_free[..., None], hessians, identity)
        (
            kkt_matrices[:, :asset_count, asset_count],
            kkt_matrices[:, asset_count, :asset_count],
            kkt_matrices[:, asset_count, asset_count],
        ) = is_free, is_budget_active[:, None], ~is_budget_active
        right_hand_sides[:, :asset_count, 0] = np.where(
            is_free, (net_returns * is_interior).sum(axis=1), candidate_weights
        )
        right_hand_sides[:, asset_count, 0] = feasible_budget * is_budget_active
        weights = np.linalg.solve(kkt_matrices, right_hand_sides)[:, :asset_count, 0]
    return np.where(
        np.abs(candidate_weights - no_trade_weights) < CONVERGENCE_TOLERANCE,
        no_trade_weights,
        np.minimum(candidate_weights, upper),
    ), is_solved


def _solve_budget_multiplier(
    thresholds: np.ndarray,
    hessian_diagonal: np.ndarray,
    segment_widths: np.ndarray,
    remaining_budget: np.ndarray,
) -> np.ndarray:
    """Return the p at which each row's segments sum to `remaining_budget`.

    A segment contributes `clip((threshold - p) / hessian_diagonal, 0, width)`.
    """
    row_indices = np.arange(len(remaining_budget))
    breakpoints = np.concatenate(
        [thresholds, thresholds - hessian_diagonal * segment_widths], axis=1
    ).reshape(len(remaining_budget), -1)
    slope_changes = _SLOPE_SIGNS / hessian_diagonal
    flat_indices = (-breakpoints).argsort(axis=1, kind="stable") + breakpoints.shape[1] * row_indices[:, None]
    breakpoints, slopes = breakpoints.take(flat_indices), slope_changes.take(flat_indices).cumsum(axis=1)
    increments = slopes[:, :-1] * (breakpoints[:, :-1] - breakpoints[:, 1:])
    cumulative_weights = increments.cumsum(axis=1)
    interval_indices = np.minimum(
        (cumulative_weights < remaining_budget[:, None] - 1e-13).sum(axis=1), increments.shape[1] - 1
    )
    slope = np.maximum(slopes[row_indices, interval_indices], 1e-300)
    excess = cumulative_weights[row_indices, interval_indices] - remaining_budget
    overshoot = np.maximum(np.minimum(excess, increments[row_indices, interval_indices]), 0)
    return breakpoints[row_indices, interval_indices + 1] + overshoot / slope
