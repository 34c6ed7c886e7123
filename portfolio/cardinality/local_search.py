"""Local search over selections, by swaps from the best selections found so far."""

import numpy as np

from portfolio.cardinality.encoding import SelectionEncoding
from portfolio.cardinality.evaluation import INCLUDED, MAX_CONIC_SOLVES, ScoredSelection, SelectionEvaluator
from portfolio.cardinality.neighbourhood import generate_neighbours
from portfolio.problem import AllocationProblem

MAX_ENUMERATED_DIMENSIONS = 7  # Up to this size, exhaustive enumeration takes one batch.
MAX_COUPLED_POSITIONS = 40  # With more positions, decisions are nearly independent: one round suffices.
MAX_SWAP_ROUNDS, MAX_STALLED_ROUNDS = 40, 14
MIN_RELATIVE_IMPROVEMENT = 1e-4  # relative to `objective_scale`
OPTIMALITY_GAP = 0.001  # relative to the convex solution's gain, which is an upper bound


class SelectionSearch:
    """Searches for the best selection of assets in a cardinality-constrained problem."""

    def __init__(
        self, problem: AllocationProblem, convex_weights: np.ndarray, is_short: np.ndarray, slot_count: int
    ) -> None:
        """Prepare a search for at most `slot_count` free assets of `problem`.

        `convex_weights` solve the relaxation. `is_short` marks the assets that would be held short.
        """
        self.problem, self.convex_weights, self.evaluator = (
            problem,
            convex_weights,
            SelectionEvaluator(problem, convex_weights, is_short),
        )
        self.encoding = SelectionEncoding(self.evaluator, slot_count)
        self._min_improvement = (
            MIN_RELATIVE_IMPROVEMENT
            * problem.objective_scale
            * (np.count_nonzero(convex_weights) > MAX_COUPLED_POSITIONS)
        )
        self._visited_keys: set[bytes] = set()

    def run(self) -> None:
        """Search, and leave the result in `evaluator.best`.

        The truncated convex solution is scored first, as the baseline.
        """
        evaluator, initial_selections = (
            self.evaluator,
            self.encoding.build_initial_selections(self.convex_weights),
        )
        if len(self.encoding) <= MAX_ENUMERATED_DIMENSIONS:
            evaluator.score_selections(
                np.concatenate([initial_selections, self.encoding.enumerate_selections()]),
                len(initial_selections),
                MAX_CONIC_SOLVES,
            )
            return
        evaluator.score_selections(initial_selections, len(initial_selections), len(initial_selections))
        if not evaluator.elites:  # Untraded holdings can exceed the budget once a short position is closed.
            evaluator.score_selections(np.minimum(initial_selections, INCLUDED))
        initial_score, has_lots = evaluator.best.score, self.problem.lot_weights.any()
        self._run_swap_rounds(1)
        if evaluator.best.score == initial_score > -np.inf and not (self.problem.fee or has_lots):
            return  # One swap round did not improve on the initial selections.
        if np.count_nonzero(evaluator.best.weights) > MAX_COUPLED_POSITIONS:
            return
        self._run_swap_rounds(MAX_STALLED_ROUNDS - 1)

    def _run_swap_rounds(self, max_stalled_rounds: int) -> None:
        """Score the neighbours of the best unvisited elite, until `max_stalled_rounds` fail in a row."""
        evaluator, stalled_rounds = self.evaluator, 0
        for _ in range(MAX_SWAP_ROUNDS + max_stalled_rounds):
            unvisited = (
                elite
                for elite in evaluator.elites
                if _build_visit_key(elite, self.problem) not in self._visited_keys
            )
            if (
                stalled_rounds >= max_stalled_rounds
                or self._is_finished()
                or (centre := next(unvisited, None)) is None
            ):
                break
            self._visited_keys.add(_build_visit_key(centre, self.problem))
            previous_score = evaluator.best.score
            evaluator.score_selections(
                generate_neighbours(self.problem, self.encoding, centre.selection, centre.weights)
            )
            stalled_rounds = (
                0 if evaluator.best.score > previous_score + self._min_improvement else stalled_rounds + 1
            )

    def _is_finished(self) -> bool:
        """Return whether the solver budget is spent or the best score is within `OPTIMALITY_GAP`."""
        if self.evaluator.remaining_solves <= 0:
            return True
        problem = self.problem
        score_bound = problem.compute_utility(self.convex_weights) + problem.fee * np.count_nonzero(
            self.convex_weights != problem.current_weights
        )
        max_gain = (
            score_bound - problem.compute_utility(problem.current_weights)
            if problem.current_weights.any()
            else 0.0
        )
        return bool(score_bound - self.evaluator.best.score <= OPTIMALITY_GAP * max_gain)


def _build_visit_key(candidate: ScoredSelection, problem: AllocationProblem) -> bytes:
    """Return a key that is equal for selections that hold and trade the same assets."""
    return np.packbits([candidate.weights != 0, candidate.weights != problem.current_weights]).tobytes()
