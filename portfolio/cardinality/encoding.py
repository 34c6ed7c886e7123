"""Random-key encoding of a selection: which assets to hold, and which holdings to leave untraded."""

import math
from functools import cache
from itertools import product

import numpy as np

from portfolio.cardinality import duals
from portfolio.cardinality.evaluation import EXCLUDED, INCLUDED, UNTRADED, SelectionEvaluator
from portfolio.limits import WEIGHT_TOLERANCE


class SelectionEncoding:
    """Maps real-valued points to selections that satisfy the cardinality constraint.

    A point has one key per free asset, and the assets with the highest positive keys are held. With
    a fixed fee it also has one key per holding that may stay unchanged; a positive key leaves that
    holding untraded.

    Attributes:
        free_count: The number of free assets, which precede the fixed ones.
        keepable_indices: The holdings that may be left untraded.
        min_holdings: The minimum number of free assets in a selection.
        max_holdings: The maximum number of free assets in a selection.
    """

    def __init__(self, evaluator: SelectionEvaluator, slot_count: int) -> None:
        """Encode selections for the problem of `evaluator`, with at most `slot_count` free assets."""
        self._evaluator, problem = evaluator, evaluator.problem
        limits, self.free_count = problem.limits, int(problem.is_free.sum())
        current_sizes = np.abs(problem.current_weights[: self.free_count])
        is_keepable = (current_sizes >= max(limits.min_weight, WEIGHT_TOLERANCE)) & (
            current_sizes <= limits.max_weight
        )
        is_keepable &= limits.shorts | (problem.current_weights[: self.free_count] > 0)
        self.keepable_indices = np.flatnonzero(is_keepable & (problem.fee > 0))
        free_budget = self._free_budget = problem.budget - problem.fixed_portfolio.sum()
        free_gross_budget = (
            problem.gross_cap - np.abs(problem.fixed_portfolio).sum() if limits.shorts else free_budget
        )
        self.max_holdings = int(
            min(
                slot_count,
                self.free_count,
                (free_gross_budget + WEIGHT_TOLERANCE / 2) / max(limits.min_weight, 1e-12),
            )
        )
        required_count = math.ceil(free_budget / limits.max_weight - WEIGHT_TOLERANCE)
        self.min_holdings = 0 if limits.allow_cash else min(self.max_holdings, required_count)

    def __len__(self) -> int:
        return self.free_count + len(self.keepable_indices)

    def decode_points(self, points: np.ndarray) -> np.ndarray:
        """Decode `points`, shape (batch, len(self)), into selections of shape (batch, assets)."""
        keys = points[:, : self.free_count]
        order = (-keys).argsort(axis=1, kind="stable")
        states = np.full((len(points), len(self._evaluator.problem)), INCLUDED, np.int8)
        states[:, self.keepable_indices] = np.where(points[:, self.free_count :] > 0, UNTRADED, INCLUDED)
        min_weights = self._evaluator.lower[np.take_along_axis(states, order, axis=1), order]
        affordable_counts = (min_weights.cumsum(axis=1) <= self._free_budget + WEIGHT_TOLERANCE / 2).sum(
            axis=1
        )
        holding_counts = np.minimum(
            np.clip((keys > 0).sum(axis=1), self.min_holdings, self.max_holdings), affordable_counts
        )
        states[:, : self.free_count] *= order.argsort(axis=1) < holding_counts[:, None]
        states[:, self.free_count :] = EXCLUDED  # Fixed weights are independent of the state.
        return states

    def encode_selection(self, selection: np.ndarray) -> np.ndarray:
        """Return a point with coordinates of +1 and -1 that decodes to `selection`."""
        return np.where(
            np.r_[selection[: self.free_count] != EXCLUDED, selection[self.keepable_indices] == UNTRADED],
            1.0,
            -1.0,
        )

    def build_initial_selections(self, convex_weights: np.ndarray) -> np.ndarray:
        """Return four starting selections.

        They are the largest positions of `convex_weights`, the same without the undersized positions,
        the current holdings untraded, and the current holdings rebalanced.
        """
        problem, relative_ranks = (
            self._evaluator.problem,
            np.arange(self.free_count) / max(1, self.free_count),
        )
        convex_sizes, current_sizes = (
            np.abs(convex_weights[: self.free_count]),
            np.abs(problem.current_weights[: self.free_count]),
        )
        min_size_threshold = np.maximum(problem.limits.min_weight, problem.lot_weights[: self.free_count]) / 2
        holding_keys = np.where(
            [convex_sizes > 0, convex_sizes > min_size_threshold, current_sizes > 0, current_sizes > 0],
            1 - relative_ranks,
            -relative_ranks - 0.01,
        )
        trade_sizes = np.abs(convex_sizes - current_sizes)[self.keepable_indices]
        median_trade_size = np.median(trade_sizes) if len(trade_sizes) else 0.0
        no_trade_keys = (
            np.array([trade_sizes == 0, trade_sizes <= median_trade_size, trade_sizes >= 0, trade_sizes == 0])
            - 0.5
        )
        return self.decode_points(np.hstack([holding_keys, no_trade_keys]))

    def enumerate_selections(self) -> np.ndarray:
        """Return all selections that satisfy the bounds on the number of holdings."""
        asset_count = len(self._evaluator.problem)
        return _enumerate_selections(
            asset_count, self.free_count, tuple(self.keepable_indices), self.min_holdings, self.max_holdings
        )

    def estimate_state_values(self, weights: np.ndarray) -> np.ndarray:
        """Estimate the utility change from `weights` of each (state, asset) pair, shape (3, assets).

        Each asset is optimised alone, as if the rest of the portfolio absorbed the change in budget.
        """
        evaluator = self._evaluator
        problem, lower, upper = evaluator.surrogate_problem, evaluator.lower, evaluator.upper
        reduced_gradient = problem.compute_utility_gradient(weights) - duals.estimate_budget_multiplier(
            problem, weights
        )
        hessian_diagonal = problem.risk_aversion * problem.risk.compute_residual_variances(weights)
        unconstrained_weights = weights + reduced_gradient / hessian_diagonal
        no_trade_band = problem.linear_costs / hessian_diagonal
        optimal_weights = np.clip(
            np.clip(
                problem.current_weights,
                unconstrained_weights - no_trade_band,
                unconstrained_weights + no_trade_band,
            ),
            lower,
            upper,
        )
        weight_changes = optimal_weights - weights
        costs = problem.compute_trading_costs(np.abs(optimal_weights - problem.current_weights))
        return reduced_gradient * weight_changes - hessian_diagonal * weight_changes**2 / 2 - costs

    def compute_marginal_gains(self, state_values: np.ndarray) -> np.ndarray:
        """Return a point whose keys are each decision's estimated gain, given `state_values`.

        If the cardinality constraint binds, holding gains are relative to the marginal asset's.
        """
        holding_values = state_values[INCLUDED].copy()
        holding_values[self.keepable_indices] = state_values[INCLUDED:, self.keepable_indices].max(axis=0)
        holding_gains = (holding_values - state_values[EXCLUDED])[: self.free_count]
        if 0 < self.max_holdings < self.free_count:
            holding_gains = holding_gains - max(
                0.0, np.sort(holding_gains)[::-1][self.max_holdings - 1 : self.max_holdings + 1].mean()
            )
        return np.r_[holding_gains, (state_values[UNTRADED] - state_values[INCLUDED])[self.keepable_indices]]


@cache
def _enumerate_selections(
    asset_count: int, free_count: int, keepable_indices: tuple[int, ...], min_holdings: int, max_holdings: int
) -> np.ndarray:
    """Return all selections of `min_holdings` to `max_holdings` assets, one per row."""
    allowed_states = [
        (EXCLUDED, INCLUDED, UNTRADED)[: (1 + (asset_index < free_count) + (asset_index in keepable_indices))]
        for asset_index in range(asset_count)
    ]
    selections = np.array(list(product(*allowed_states)), np.int8)
    holding_counts = np.count_nonzero(selections, axis=1)
    return selections[(holding_counts >= min_holdings) & (holding_counts <= max_holdings)]
