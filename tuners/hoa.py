"""The Horse Herd Optimization Algorithm (MiarNaeimi, Azizyan and Rashki, 2021)."""

import math

import numpy as np

from tuners.base import CUBE_WIDTH, Search, Tuner
from tuners.operators import replace_if_better

GRAZING_COEFFICIENT = 1.5
# Rows: the classes α, β, γ and δ. Columns: hierarchy, sociability, imitation, defence and roaming.
BEHAVIOUR_COEFFICIENTS = np.array(
    [
        [1.5, 0.0, 0.0, 0.5, 0.0],
        [0.9, 0.2, 0.0, 0.2, 0.0],
        [0.5, 0.1, 0.3, 0.1, 0.05],
        [0.0, 0.0, 0.0, 0.0, 0.1],
    ]
)
CLASS_PERCENTILES = (10, 30, 60)
REFERENCE_GROUP_PERCENT = 2  # the FastRNN paper's phiI and phiD; its W1 is 1, so coefficients do not decay
MAX_VELOCITY = 0.1 * CUBE_WIDTH


def assign_age_classes(population: int) -> np.ndarray:
    """Return the age class, 0 to 3, of each rank in a population of size `population`."""
    class_boundaries = [math.ceil(percent * population / 100) for percent in CLASS_PERCENTILES]
    return np.searchsorted(class_boundaries, np.arange(population), side="right")


class HorseHerd(Tuner):
    """Horse Herd Optimization: a swarm whose velocity coefficients depend on a member's rank."""

    def search(self) -> Search:
        """Yield the population, sorted by personal best cost and moved by its velocities."""
        points, personal_best_costs = yield self.sample_population()
        personal_best = points.copy()
        age_classes = assign_age_classes(self.population)
        while True:
            # Sort by personal best cost, so that the row index determines the age class.
            order = personal_best_costs.argsort(kind="stable")
            points, personal_best, personal_best_costs = (
                points[order],
                personal_best[order],
                personal_best_costs[order],
            )
            points, costs = yield points + self._compute_velocity(points, personal_best, age_classes)
            replace_if_better(personal_best, personal_best_costs, points, costs)

    def _compute_velocity(
        self, points: np.ndarray, personal_best: np.ndarray, age_classes: np.ndarray
    ) -> np.ndarray:
        """Return the randomly weighted sum of the six behaviour terms, clipped to `MAX_VELOCITY`."""
        group_size = math.ceil(REFERENCE_GROUP_PERCENT * self.population / 100)
        centroid, best_centroid, worst_centroid = (
            group.sum(axis=0) / len(group)
            for group in (personal_best, personal_best[:group_size], personal_best[-group_size:])
        )
        defence_directions = np.where(age_classes[:, None] == 0, -points, points - worst_centroid)
        directions = np.array(
            [self.best_point - points, centroid - points, best_centroid - points, defence_directions, points]
        )
        velocity = np.einsum(
            "hu,uhd,uhd->hd",
            BEHAVIOUR_COEFFICIENTS[age_classes],
            self.rng.random(directions.shape),
            directions,
        )
        velocity += (
            GRAZING_COEFFICIENT
            * self.rng.uniform(0.95, 1.05, (self.population, 1))
            * (personal_best - points)
        )
        return velocity.clip(-MAX_VELOCITY, MAX_VELOCITY)
