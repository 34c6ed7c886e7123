"""The Snake Optimizer (Hashim and Hussien, 2022)."""

import math

import numpy as np

from tuners.base import Search, Tuner
from tuners.operators import replace_if_better

FOOD_THRESHOLD = 0.25
HOT_THRESHOLD = 0.6
EXPLORATION_RATE = 0.05  # c2
EXPLOITATION_RATE = 2.0  # c3
FIGHT_PROBABILITY = 0.4
REINITIALIZATION_PROBABILITY = 0.5


def compute_food_quantity(progress: float) -> float:
    """Return the paper's schedule Q ("food quantity") at `progress`, the budget fraction used."""
    return 0.5 * math.exp(progress - 1)


def sample_around_best(tuner: Tuner, points: np.ndarray, step_scale: np.ndarray | float) -> np.ndarray:
    """Return the hot-phase candidates, on a random side of the best point of `tuner`.

    Each offset is at most `step_scale` times the distance from that row of `points` to the best.
    """
    signs = np.sign(tuner.rng.random((tuner.population, 1)) - 0.5)
    return tuner.best_point + signs * step_scale * tuner.sample_uniform() * (tuner.best_point - points)


def compute_ability(peer_costs: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Return the paper's step factor `exp(-peer_costs / costs)`, clipped to stay finite.

    `peer_costs` and `costs` broadcast together. Two infinite costs count as equal.
    """
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        ratio = peer_costs / (costs + np.finfo(float).eps)
    ratio[np.isnan(ratio)] = 1
    return np.exp(-ratio.clip(-700, 700))


class SnakeOptimizer(Tuner):
    """The Snake Optimizer, with two subpopulations: the paper's males (first half) and females.

    In an odd population, the last female is paired with the first male.
    """

    def search(self) -> Search:
        """Yield candidates from the exploration, hot, fight or mating phase, with greedy selection."""
        points, costs = yield self.sample_population()
        subpopulations = np.split(np.arange(self.population), [self.population // 2])
        while True:
            temperature = math.exp(-self.progress)
            if compute_food_quantity(self.progress) < FOOD_THRESHOLD:
                candidates = self._propose_exploration_moves(points, costs, subpopulations)
            elif temperature > HOT_THRESHOLD:
                candidates = sample_around_best(self, points, EXPLOITATION_RATE * temperature)
            elif self.rng.random() < FIGHT_PROBABILITY:
                candidates = self._propose_fight_moves(points, costs, subpopulations)
            else:
                candidates = self._propose_mating_moves(points, costs, subpopulations)
            replace_if_better(points, costs, *(yield candidates))

    def _propose_exploration_moves(
        self, points: np.ndarray, costs: np.ndarray, subpopulations: list[np.ndarray]
    ) -> np.ndarray:
        """Return random steps from coordinates of random members of the same subpopulation."""
        peer_indices = np.concatenate(
            [
                self.rng.integers(
                    member_indices[0], member_indices[-1] + 1, (len(member_indices), self.dimensions)
                )
                for member_indices in subpopulations
            ]
        )
        # A uniform sample of [-1, 1] already includes the equation's random sign.
        steps = (
            EXPLORATION_RATE * compute_ability(costs[peer_indices], costs[:, None]) * self.sample_population()
        )
        return points[peer_indices, np.arange(self.dimensions)] + steps

    def _propose_fight_moves(
        self, points: np.ndarray, costs: np.ndarray, subpopulations: list[np.ndarray]
    ) -> np.ndarray:
        """Return steps towards the best member of the other subpopulation."""
        best_male_index, best_female_index = (
            member_indices[costs[member_indices].argmin()] for member_indices in subpopulations
        )
        return self._step_towards_peers(
            points,
            costs,
            np.repeat(
                [best_female_index, best_male_index],
                [len(member_indices) for member_indices in subpopulations],
            ),
        )

    def _propose_mating_moves(
        self, points: np.ndarray, costs: np.ndarray, subpopulations: list[np.ndarray]
    ) -> np.ndarray:
        """Return steps towards each member's partner; at random, resample the two worst members."""
        male_indices, female_indices = subpopulations
        partner_indices = np.concatenate(
            [female_indices[: len(male_indices)], np.arange(len(female_indices)) % len(male_indices)]
        )
        candidates = self._step_towards_peers(points, costs, partner_indices)
        if self.rng.random() < REINITIALIZATION_PROBABILITY:
            candidates[
                [member_indices[costs[member_indices].argmax()] for member_indices in subpopulations]
            ] = self.sample_population(2)
        return candidates

    def _step_towards_peers(
        self, points: np.ndarray, costs: np.ndarray, peer_indices: np.ndarray
    ) -> np.ndarray:
        """Return `points` after a random step towards the rows `peer_indices`, scaled by Q."""
        directions = compute_food_quantity(self.progress) * points[peer_indices] - points
        return (
            points
            + EXPLOITATION_RATE
            * compute_ability(costs[peer_indices], costs)[:, None]
            * self.sample_uniform()
            * directions
        )
