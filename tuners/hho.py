"""Harris Hawks Optimization (HHO; Heidari and others, 2019), and its chaotic variant."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tuners.base import CUBE_WIDTH, Search, Tuner

LEVY_SCALE = 0.01 * 0.69657  # Mantegna's σ for an exponent of 1.5, times the published step
BURN_IN_STEPS = 100


class HarrisHawks(Tuner):
    """Harris Hawks Optimization. A generation is one batch, plus a second for failed dives."""

    def search(self) -> Search:
        """Yield HHO candidates. A dive that does not improve is retried with a Lévy flight."""
        points, costs = yield self.sample_initial_points()
        while True:
            candidates, is_dive = self._propose_candidates(points)
            trial_points, trial_costs = yield candidates
            needs_retry = is_dive & (trial_costs >= costs)
            if needs_retry.any():
                trial_points[needs_retry], trial_costs[needs_retry] = yield self._add_levy_flight(
                    trial_points[needs_retry]
                )
            is_rejected = is_dive & (trial_costs >= costs)
            points, costs = (
                np.where(is_rejected[:, None], points, trial_points),
                np.where(is_rejected, costs, trial_costs),
            )

    def sample_initial_points(self) -> np.ndarray:
        """Return a uniform random initial population."""
        return self.sample_population()

    def sample_exploration_coefficients(self) -> np.ndarray:
        """Return the paper's r1 to r4: values in [0, 1] of shape (4, population, 1)."""
        return self.rng.random((4, self.population, 1))

    def _propose_candidates(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return one candidate for each of `points`, and a mask of those that are rapid dives."""
        energy_sample, jump_sample, branch_sample, peer_sample = self.rng.random((4, self.population, 1))
        energy = (2 * energy_sample - 1) * (2 * (1 - self.progress))
        is_exploring, is_soft, is_direct = np.abs(energy) >= 1, np.abs(energy) >= 0.5, branch_sample >= 0.5
        best_point, centroid = self.best_point, points.sum(axis=0) / self.population

        # The four exploitation rules differ in the jump strength, the reference point and the origin.
        jump_strength = np.where(is_direct & ~is_soft, 1, 2 * (1 - jump_sample))
        reference_points = np.where(is_direct | is_soft, points, centroid)
        candidates = (
            best_point
            - (is_direct & is_soft) * points
            - energy * np.abs(jump_strength * best_point - reference_points)
        )

        if is_exploring.any():
            r1, r2, r3, r4 = self.sample_exploration_coefficients()
            peers = points[(peer_sample[:, 0] * self.population).astype(int)]
            peer_moves = peers - r1 * np.abs(peers - 2 * r2 * points)
            centroid_moves = best_point - centroid - r3 * (r4 * CUBE_WIDTH - 1)
            candidates = np.where(is_exploring, np.where(is_direct, peer_moves, centroid_moves), candidates)
        return candidates, ~(is_exploring | is_direct)[:, 0]

    def _add_levy_flight(self, points: np.ndarray) -> np.ndarray:
        """Return `points` plus a Lévy-distributed step, by Mantegna's algorithm."""
        u, v = self.rng.standard_normal((2, *points.shape))
        return points + self.rng.random(points.shape) * LEVY_SCALE * u / np.cbrt(v * v)


def iterate_quadratic_map(rng: np.random.Generator, shape: tuple[int, ...], a: float) -> Iterator[np.ndarray]:
    """Yield arrays of `shape` from independent orbits of z ← a − z², initialised by `rng`.

    Values are rescaled from [a − a², a] to [0, 1]. `a` is the map's parameter, from 1 to 2.
    """
    z = rng.uniform(0.05, 0.95, shape)
    # Orbits alternate between low and high, so a random half take one more step.
    z = np.where(rng.random(shape) < 0.5, a - z * z, z)
    for _ in range(BURN_IN_STEPS):
        z = a - z * z
    while True:
        z = a - z * z
        yield (z - a + a * a) / (a * a)


@dataclass(eq=False, kw_only=True)
class ChaoticHawks(HarrisHawks):
    """The ANFIS paper's chaotic HHO: a quadratic map replaces some of the uniform samples.

    The paper's `a` of 1.4 gives a cycle of 32 values; `a=2` is chaotic.
    """

    a: float = 1.4

    def __post_init__(self) -> None:
        if not 1 <= self.a <= 2:
            raise ValueError(f"`a` must be from 1 to 2, where the map fills its range; got a={self.a}.")
        super().__post_init__()
        self._orbits = iterate_quadratic_map(self.rng, (4, self.population, 1), self.a)

    def sample_initial_points(self) -> np.ndarray:
        """Return an initial population sampled from the quadratic map."""
        return 2 * next(iterate_quadratic_map(self.rng, (self.population, self.dimensions), self.a)) - 1

    def sample_exploration_coefficients(self) -> np.ndarray:
        """Return r1 to r4 from the next step of the quadratic map."""
        return next(self._orbits)
