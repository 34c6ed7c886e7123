"""Evaluation of asset selections: each is scored by the optimal weights that it allows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from portfolio.cardinality import duals, lots
from portfolio.limits import WEIGHT_TOLERANCE
from portfolio.problem import AllocationProblem, Bounds, SolveError
from portfolio.solvers.convex import solve_convex, solve_qp_batch

EXCLUDED, INCLUDED, UNTRADED = 0, 1, 2
"""A selection assigns one of these states to each asset. An `UNTRADED` holding pays no fee."""
ELITES_PER_BATCH = 8
CONIC_SOLVES_PER_BATCH, MAX_CONIC_SOLVES = 3, 15  # One conic solve takes as long as a batch of QPs.
MAX_LOT_ADJUSTMENTS_PER_BATCH = 8


class ScoredSelection(NamedTuple):
    """A selection (one state per asset), its optimal weights, and their score."""

    score: float
    selection: np.ndarray
    weights: np.ndarray


class SelectionEvaluator:
    """Scores selections, caches the scores, and tracks the best selections.

    Attributes:
        lower: Lower weight bounds, indexed by (state, asset).
        upper: Upper weight bounds, indexed by (state, asset).
        remaining_solves: The remaining budget of calls to the general solver.
        baseline: The first selection scored, which is the truncated convex solution.
        best: The best selection so far.
    """

    def __init__(self, problem: AllocationProblem, convex_weights: np.ndarray, is_short: np.ndarray) -> None:
        """Prepare to score selections for `problem`, whose relaxation has solution `convex_weights`.

        `is_short` marks the assets that would be held short.
        """
        self.problem, self._convex_weights = problem, convex_weights
        self.surrogate_problem = replace(
            problem,
            risk_aversion=duals.estimate_implied_risk_aversion(problem, convex_weights),
            max_sharpe=False,
        )
        """The problem with a price on variance, in place of a cap on it or a ratio to it."""
        self.lower, self.upper = _compute_bounds_by_state(problem, is_short)
        self._budget = (
            problem.budget
            - problem.cash_reserve_rate * np.abs(convex_weights - problem.current_weights).sum()
        )
        self._scores: dict[bytes, float] = {}
        self.elites: list[ScoredSelection] = []
        """The best few of each batch, best first."""
        self.remaining_solves = MAX_CONIC_SOLVES
        self.baseline = self.best = ScoredSelection(
            -np.inf, np.zeros(len(problem), np.int8), np.zeros(len(problem))
        )

    def score_selections(
        self, selections: np.ndarray, priority_count: int = 0, max_solves: int = CONIC_SOLVES_PER_BATCH
    ) -> np.ndarray:
        """Return the score of each row of `selections`, shape (batch, assets); -inf if infeasible.

        At most `max_solves` rows go to the general solver: the first `priority_count` rows, then those
        with the highest upper bounds. Other rows that need that solver score -inf.
        """
        keys = [selection.tobytes() for selection in selections]
        if new_indices := {key: row_index for row_index, key in enumerate(keys) if key not in self._scores}:
            has_priority = np.array([key in keys[:priority_count] for key in new_indices])
            scores = self._score_uncached(selections[list(new_indices.values())], has_priority, max_solves)
            self._scores.update(zip(new_indices, scores.tolist(), strict=True))
        return np.array([self._scores[key] for key in keys])

    def add_elites(self, candidates: list[ScoredSelection]) -> None:
        """Merge `candidates` into `elites`, and update `best`."""
        self.elites = sorted(self.elites + candidates, key=lambda elite: -elite.score)
        self.best = self.elites[0] if self.elites else self.best

    def _score_uncached(
        self, selections: np.ndarray, has_priority: np.ndarray, max_solves: int
    ) -> np.ndarray:
        """Score new `selections`, calling the general solver only if a bound exceeds the incumbent."""
        problem, asset_indices, is_first_batch = self.problem, np.arange(len(self.problem)), not self._scores
        lower, upper = self.lower[selections, asset_indices], self.upper[selections, asset_indices]
        is_feasible = (lower.sum(axis=1) <= problem.budget + WEIGHT_TOLERANCE / 2) & (lower <= upper).all(
            axis=1
        )
        upper = np.maximum(lower, upper)
        weights, score_bounds, is_exact = self._solve_relaxation(lower, upper)
        scores = np.where(is_exact & is_feasible, score_bounds, -np.inf)
        reserved_solves = max(0, self.remaining_solves - max_solves)
        if len(inexact_indices := (is_feasible & ~is_exact).nonzero()[0]):
            estimates = self.surrogate_problem.compute_utility(weights) - problem.compute_min_penalty(
                (lower, upper)
            )
            priorities = np.where(
                has_priority, np.inf, np.where(np.isfinite(score_bounds), score_bounds, estimates)
            )
            inexact_indices = inexact_indices[np.argsort(-priorities[inexact_indices], kind="stable")]
        for row_index in inexact_indices:
            incumbent_score = max(self.best.score, scores.max())
            can_improve = score_bounds[row_index] > incumbent_score or (is_first_batch and row_index == 0)
            if can_improve and (self.remaining_solves > reserved_solves or incumbent_score == -np.inf):
                weights[row_index], scores[row_index] = self._solve_exactly(
                    lower[row_index], upper[row_index]
                )
                self.remaining_solves -= 1
        if problem.lot_weights.any() and problem.is_separable:
            weights, scores = self._round_and_rescore(weights, scores, (lower, upper))
        if is_first_batch:
            self.baseline = ScoredSelection(scores[0], selections[0], weights[0])
        elite_indices = np.argsort(-scores, kind="stable")[:ELITES_PER_BATCH]
        self.add_elites(
            [
                ScoredSelection(scores[row_index], selections[row_index], weights[row_index])
                for row_index in elite_indices
                if scores[row_index] > -np.inf
            ]
        )
        return scores

    def _solve_relaxation(
        self, lower: np.ndarray, upper: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Solve each row with only the bounds, the budget and linear costs.

        Return the weights, an upper bound on each score, and a mask of the bounds that are attained.
        """
        problem, surrogate_problem = self.problem, self.surrogate_problem
        initial_weights = self.best.weights if self.best.weights.any() else self._convex_weights
        weights, is_solved = solve_qp_batch(surrogate_problem, (lower, upper), self._budget, initial_weights)
        utility, penalty = surrogate_problem.compute_utility(weights), problem.compute_penalty(weights)
        if problem.is_separable:
            return weights, np.where(is_solved, utility - penalty, np.inf), is_solved
        is_exact = is_solved & problem.is_within_caps(weights) & (penalty == 0) & (not problem.impact.any())
        if problem.max_sharpe:
            is_solved = is_exact = np.zeros(len(lower), bool)
        elif volatility_multiplier := surrogate_problem.risk_aversion - problem.risk_aversion:
            # Lagrangian relaxation of the volatility cap, which gives an upper bound on the utility.
            utility, is_exact = (
                utility + volatility_multiplier / 2 * problem.volatility_cap**2,
                np.zeros(len(lower), bool),
            )
        trades = np.abs(weights - problem.current_weights) * ((lower != 0) | (upper != 0))
        nonlinear_costs = (problem.compute_trading_costs(trades) - problem.linear_cost * trades).sum(axis=1)
        score_bounds = utility + nonlinear_costs * ~is_exact - problem.compute_min_penalty((lower, upper))
        return weights, np.where(is_solved, score_bounds, np.inf), is_exact

    def _solve_exactly(self, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the optimal weights and score within one row of bounds; -inf if the solver fails."""
        problem, asset_indices = self.problem, np.flatnonzero((lower != 0) | (upper != 0))
        weights = np.zeros(len(problem))
        try:
            if len(asset_indices):
                weights[asset_indices] = solve_convex(
                    problem.select_assets(asset_indices), (lower[asset_indices], upper[asset_indices])
                )
        except SolveError:
            return weights, -np.inf
        return weights, float(problem.compute_score(weights))

    def _round_and_rescore(
        self, weights: np.ndarray, scores: np.ndarray, bounds: Bounds
    ) -> tuple[np.ndarray, np.ndarray]:
        """Round `weights` to whole lots, improve the most promising rows, and rescore them all."""
        problem, (lower, upper) = self.problem, bounds
        weights = lots.round_weights_to_lots(problem, weights, bounds)
        rounded_scores = np.where(scores > -np.inf, lots.compute_lot_score(problem, weights), scores)
        # A row's adjusted score lies between its scores before and after rounding.
        for row_index in np.argsort(-scores - rounded_scores, kind="stable")[:MAX_LOT_ADJUSTMENTS_PER_BATCH]:
            if scores[row_index] > max(self.best.score, rounded_scores.max()):
                adjusted_weights = lots.improve_by_lot_moves(
                    problem, weights[row_index], (lower[row_index], upper[row_index])
                )
                if (score := lots.compute_lot_score(problem, adjusted_weights)) > rounded_scores[row_index]:
                    weights[row_index], rounded_scores[row_index] = adjusted_weights, score
        return weights, rounded_scores


def _compute_bounds_by_state(problem: AllocationProblem, is_short: np.ndarray) -> Bounds:
    """Return weight bounds of shape (3, assets), for `EXCLUDED`, `INCLUDED` and `UNTRADED`."""
    min_weights, max_weight = lots.compute_min_position_weights(problem), problem.limits.max_weight
    position_bounds = (
        np.where(is_short, -max_weight, min_weights),
        np.where(is_short, -min_weights, max_weight),
    )
    bounds = np.clip(problem.bounds[0], *position_bounds), np.clip(problem.bounds[1], *position_bounds)
    if problem.lot_weights.any():
        # Like the minimum position, the first lot may exceed `max_trade_weight`.
        lot_position_bounds, bounds = (
            lots.round_bounds_to_lots(problem, position_bounds),
            lots.round_bounds_to_lots(problem, bounds),
        )
        bounds = np.minimum(bounds[0], lot_position_bounds[1]), np.maximum(bounds[1], lot_position_bounds[0])
        bounds = np.maximum(bounds[0], lot_position_bounds[0]), np.minimum(bounds[1], lot_position_bounds[1])
    state_bounds = (np.array([np.zeros(len(problem)), bound, problem.current_weights]) for bound in bounds)
    lower, upper = (np.where(problem.is_free, bound, problem.fixed_portfolio) for bound in state_bounds)
    return lower, upper
