"""An approximate solver for a batch of similar factor-model quadratic programs (QPs).

Each row minimises `w'Σw / 2 - scaled_returns'w + scaled_costs * |w - current_weights|` within its
bounds, subject to `constraints'w = 0`. The objective is divided by the risk aversion, so all rows share
Σ, and `w` is the active weight: the difference from a portfolio that satisfies the constraints.

The dual is that of `dual_newton`. Its Hessian is largest when no weight is at a bound or untraded, so
the inverse of that one matrix is a safe preconditioner for every row. An accelerated gradient step then
costs two small matrix products, and a few steps from the previous bar's multipliers suffice.
"""

import numpy as np

ITERATION_COUNT = 10
RIDGE = 1e-6  # Keeps the Hessian invertible if the constraints are collinear.


class DualGradientSolver:
    """Solves QPs that share one covariance matrix and one constraint matrix, in single precision.

    Args:
        loadings: Factor loadings, shape (assets, factors).
        specific_variances: Idiosyncratic variances, shape (assets,).
        constraints: Shape (assets, constraints). The last column is the budget.
        allow_cash: Whether the last constraint is an upper bound instead of an equality.
    """

    def __init__(
        self, loadings: np.ndarray, specific_variances: np.ndarray, constraints: np.ndarray, allow_cash: bool
    ) -> None:
        coupling = np.column_stack([loadings, constraints]).astype(float)
        is_factor = np.arange(coupling.shape[1]) < loadings.shape[1]
        weight_responses = coupling.T / specific_variances
        inverse_hessian = np.linalg.inv(weight_responses @ coupling + np.diag(is_factor + RIDGE))
        self._inverse_variances = (1 / specific_variances).astype(np.float32)
        self._weight_responses = np.ascontiguousarray(weight_responses, np.float32)
        self._weight_steps = (coupling @ inverse_hessian).astype(np.float32)
        self._decay = (np.eye(len(is_factor)) - is_factor[:, None] * inverse_hessian).astype(np.float32)
        self._projection = (inverse_hessian[-1] / inverse_hessian[-1, -1]).astype(np.float32)
        self._allow_cash = allow_cash

    def solve_batch(
        self,
        scaled_returns: np.ndarray,
        scaled_costs: np.ndarray,
        current_weights: np.ndarray,
        bounds: tuple[np.ndarray, np.ndarray],
        multipliers: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the active weights, shape (batch, assets), and the Lagrange multipliers.

        Args:
            scaled_returns: Expected returns divided by the risk aversion, shape (batch, assets).
            scaled_costs: Linear trading costs divided by the risk aversion, shape (batch, assets).
            current_weights: The active weights from which trades are measured.
            bounds: The lower and upper bounds of the active weights.
            multipliers: The warm start, shape (batch, factors + constraints). Without that shape,
                the start is zero.
        """
        shape = len(current_weights), len(self._decay)
        if multipliers is None or multipliers.shape != shape:
            multipliers = np.zeros(shape, np.float32)
        buy_targets = (scaled_returns - scaled_costs) * self._inverse_variances
        sell_targets = (scaled_returns + scaled_costs) * self._inverse_variances

        def compute_weights(multipliers: np.ndarray) -> np.ndarray:
            shifts = multipliers @ self._weight_responses
            weights = np.maximum(current_weights, buy_targets - shifts)
            np.minimum(weights, np.subtract(sell_targets, shifts, out=shifts), out=weights)
            return np.minimum(np.maximum(weights, bounds[0], out=weights), bounds[1], out=weights)

        extrapolated = multipliers
        for iteration in range(1, ITERATION_COUNT + 1):
            updated = extrapolated @ self._decay + compute_weights(extrapolated) @ self._weight_steps
            if self._allow_cash:
                updated -= np.minimum(updated[:, -1:], 0) * self._projection
            extrapolated = updated + iteration / (iteration + 3) * (updated - multipliers)
            multipliers = updated
        return compute_weights(multipliers), multipliers
