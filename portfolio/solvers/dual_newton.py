"""A batched dual Newton solver for factor-model quadratic programs (QPs), linear in the asset count.

Each row minimises `|F'w|² / 2 + d'w² / 2 - expected_returns'w + linear_costs * |w - current_weights|`
within its bounds, subject to `sum(w) = budget`. F is `loadings` and d is `hessian_diagonal`.

1. Only the factors and the budget couple the assets. Given a Lagrange multiplier for each, every
   optimal weight depends only on its net return, `expected_returns - [F, 1] @ multipliers`. It is
   the lower bound plus two segments of slope `1 / d`, one up to the current weight and one beyond.
2. At the optimum, each factor's multiplier equals the exposure `F'w` and the budget is met. The
   residuals are the gradient of the dual, which is convex and piecewise quadratic.
3. Newton's method gives a step, which is taken in full if it lowers the dual enough. Otherwise,
   sorting the breakpoints of the piecewise linear directional derivative gives an exact line search.
   Once the active set is correct, one more step converges.
"""

import numpy as np

MAX_ITERATIONS = 60
CONVERGENCE_TOLERANCE = 1e-10  # in units of weight
MIN_DECREASE_FRACTION = 0.05  # Of the first-order decrease: the Armijo condition for a full step.


def solve_factor_qp_batch(
    loadings: np.ndarray,
    hessian_diagonal: np.ndarray,
    expected_returns: np.ndarray,
    current_weights: np.ndarray,
    bounds: tuple[np.ndarray, np.ndarray],
    linear_costs: np.ndarray,
    budget: float,
    allow_cash: bool,
    initial_weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Solve a batch of factor-model QPs; return the weights and a mask of the rows that converged.

    Args:
        loadings: Factor loadings times the square root of risk aversion, shape (assets, factors).
        hessian_diagonal: Specific variances times risk aversion, shape (assets,).
        expected_returns: Shape (assets,).
        current_weights: Weights from which trades are measured, shape (assets,).
        bounds: Lower and upper bounds, each (batch, assets). Only these differ between rows.
        linear_costs: Cost per unit of weight traded, shape (assets,).
        budget: The required sum of weights, clipped to what each row's bounds allow.
        allow_cash: Whether the weights may sum to less than `budget`.
        initial_weights: The warm start, shape (assets,).
    """
    lower, upper = bounds
    no_trade_weights = np.minimum(np.maximum(current_weights, lower), upper)
    feasible_budget = np.minimum(np.maximum(budget, lower.sum(axis=1)), upper.sum(axis=1))
    coupling_matrix = np.column_stack([loadings, np.ones(len(current_weights))])
    uncoupled_weights, bands = expected_returns / hessian_diagonal, linear_costs / hessian_diagonal
    multipliers = np.zeros((len(lower), coupling_matrix.shape[1]))
    multipliers[:, :-1] = initial_weights @ loadings
    is_budget_active = np.full(len(lower), not allow_cash)
    if not allow_cash and initial_weights.any():
        marginal_returns = (
            expected_returns
            - loadings @ multipliers[0, :-1]
            - hessian_diagonal * initial_weights
            - linear_costs * np.sign(initial_weights - current_weights)
        )
        multipliers[:, -1] = marginal_returns @ np.abs(initial_weights) / np.abs(initial_weights).sum()
    # Regularise the budget multiplier's curvature, so that the Hessian is invertible with no free weight.
    base_hessian = np.eye(coupling_matrix.shape[1])
    max_breakpoint = (hessian_diagonal * (np.abs(no_trade_weights - uncoupled_weights) + bands)).max()
    base_hessian[-1, -1] = CONVERGENCE_TOLERANCE / (max_breakpoint or 1)
    exposure_tolerance = 10 * CONVERGENCE_TOLERANCE * np.sqrt(hessian_diagonal.mean())

    def evaluate_dual(multipliers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the optimal weights without costs and bounds, those with them, and the dual's values."""
        targets = uncoupled_weights - multipliers @ coupling_matrix.T / hessian_diagonal
        weights = np.minimum(np.maximum(no_trade_weights, targets - bands), targets + bands)
        weights = np.minimum(np.maximum(weights, lower), upper)
        gains = weights * (targets - 0.5 * weights) - np.abs(weights - no_trade_weights) * bands
        exposures = multipliers[:, :-1]
        values = np.vecdot(gains, hessian_diagonal) + 0.5 * np.vecdot(exposures, exposures)
        return targets, weights, values + multipliers[:, -1] * feasible_budget

    targets, weights, values = evaluate_dual(multipliers)
    for _ in range(MAX_ITERATIONS):
        residuals = multipliers - weights @ coupling_matrix
        budget_gaps = feasible_budget - weights.sum(axis=1)
        has_converged_exposures = np.abs(residuals[:, :-1]).max(axis=1) < exposure_tolerance
        if allow_cash:  # Activate the budget once it is exceeded.
            is_budget_active |= has_converged_exposures & (budget_gaps < -CONVERGENCE_TOLERANCE)
        has_budget_gap = is_budget_active & (np.abs(budget_gaps) > CONVERGENCE_TOLERANCE)
        is_solved = has_converged_exposures & ~has_budget_gap
        if is_solved.all():
            break
        residuals[:, -1] = budget_gaps * has_budget_gap
        rows = np.flatnonzero(~is_solved) if is_solved.any() else slice(None)  # A slice makes no copy.
        is_free = ((weights != no_trade_weights) & (weights > lower) & (weights < upper))[rows]
        asset_indices = is_free.any(axis=0).nonzero()[0]
        free_rows = coupling_matrix.take(asset_indices, axis=0)
        sensitivities = (is_free / hessian_diagonal).take(asset_indices, axis=1)
        dual_hessians = base_hessian + (free_rows.T * sensitivities[:, None]) @ free_rows
        if allow_cash:
            dual_hessians[:, :-1, -1] *= is_budget_active[rows, None]
            dual_hessians[:, -1, :-1] *= is_budget_active[rows, None]
        directions = np.zeros(multipliers.shape)
        directions[rows] = np.linalg.solve(dual_hessians, -residuals[rows, :, None])[..., 0]
        slopes, previous_targets, previous_values = np.vecdot(residuals, directions), targets, values
        targets, weights, values = evaluate_dual(multipliers + directions)
        if len(rows := (values > previous_values + MIN_DECREASE_FRACTION * slopes).nonzero()[0]):
            segment_weights = np.array(
                [previous_targets + bands - lower, previous_targets - bands - no_trade_weights]
            )
            segment_widths = np.array([no_trade_weights - lower, upper - no_trade_weights])
            directions[rows] *= find_step_size(
                segment_weights.swapaxes(0, 1)[rows],
                segment_widths.swapaxes(0, 1)[rows],
                -directions[rows] @ coupling_matrix.T / hessian_diagonal,
                hessian_diagonal,
                slopes[rows],
                (directions[rows, :-1] ** 2).sum(axis=1),
            )[:, None]
            targets, weights, values = evaluate_dual(multipliers + directions)
        multipliers += directions
    weights = np.where(np.abs(weights - upper) < CONVERGENCE_TOLERANCE, upper, weights)
    return np.where(
        np.abs(weights - no_trade_weights) < CONVERGENCE_TOLERANCE, no_trade_weights, weights
    ), is_solved


@np.errstate(divide="ignore", invalid="ignore")
def find_step_size(
    unclipped_weights: np.ndarray,
    segment_widths: np.ndarray,
    weight_derivatives: np.ndarray,
    hessian_diagonal: np.ndarray,
    initial_slope: np.ndarray,
    base_curvature: np.ndarray,
) -> np.ndarray:
    """Return the step in [0, 1] at which the dual's directional derivative is 0 (exact line search).

    The derivative starts at `initial_slope` < 0. It rises at the rate `base_curvature`, plus one
    term for each weight in the interior of a segment. `unclipped_weights` and `segment_widths` have
    shape (batch, segments, assets), `weight_derivatives` (batch, assets), and `hessian_diagonal` (assets,).
    """
    row_indices = np.arange(len(initial_slope))[:, None]
    initial_fills, final_fills = (
        np.minimum(np.maximum(weights, 0), segment_widths)
        for weights in (unclipped_weights, unclipped_weights + weight_derivatives[:, None])
    )
    fill_changes = final_fills - initial_fills
    slope_changes = base_curvature + (fill_changes.sum(axis=1) * weight_derivatives) @ hessian_diagonal
    if (slope_changes <= -initial_slope * (1 + CONVERGENCE_TOLERANCE)).all():
        return np.ones(len(initial_slope))
    # Only a segment that the full step changes has breakpoints. With many assets, few do.
    segment_indices, asset_indices = fill_changes.any(axis=0).nonzero()
    starts, widths = (
        values[:, segment_indices, asset_indices] for values in (unclipped_weights, segment_widths)
    )
    derivatives = weight_derivatives[:, asset_indices]
    segment_ends = np.concatenate([-starts / derivatives, (widths - starts) / derivatives], axis=1)
    breakpoints = np.fmin(np.fmax(segment_ends, 0), 1)
    entry_changes = hessian_diagonal[asset_indices] * derivatives * np.abs(derivatives)
    curvature_changes = np.concatenate([entry_changes, -entry_changes], axis=1)
    order = breakpoints.argsort(axis=1)
    breakpoints = np.concatenate(
        [0.0 * row_indices, breakpoints[row_indices, order], 0.0 * row_indices + 1], axis=1
    )
    curvatures = np.concatenate(
        [base_curvature[:, None], curvature_changes[row_indices, order]], axis=1
    ).cumsum(axis=1)
    slopes = initial_slope[:, None] + (curvatures * (breakpoints[:, 1:] - breakpoints[:, :-1])).cumsum(axis=1)
    interval_indices = (slopes >= 0).argmax(axis=1)[:, None]
    step = (
        breakpoints[row_indices, interval_indices + 1]
        - slopes[row_indices, interval_indices] / curvatures[row_indices, interval_indices]
    )
    return np.where(
        slopes[row_indices, interval_indices] >= 0,
        np.fmax(step, breakpoints[row_indices, interval_indices]),
        1.0,
    )[:, 0]
