"""The Modified Snake Optimization Algorithm of the Bi-RNN paper, with its cold phase repaired."""

import math
from dataclasses import dataclass

import numpy as np

from tuners.base import Search, Tuner
from tuners.operators import rank_costs, replace_if_better
from tuners.so import FOOD_THRESHOLD, HOT_THRESHOLD, compute_food_quantity, sample_around_best

COOLING_RATE = 0.1  # the paper's α
MAX_STEP_RATE = 2.0  # the paper's c3max


@dataclass(eq=False, kw_only=True)
class MSOA(Tuner):
    """The Modified Snake Optimization Algorithm.

    Cold-phase steps scale with `(1 - progress) ** shrink`; `shrink=2` suits large budgets.
    """

    shrink: float = 1.0

    def search(self) -> Search:
        """Yield a Latin hypercube sample, then rank-scaled steps around the best point."""
        points, costs = yield 2 * self._sample_latin_hypercube() - 1
        rate_by_rank = MAX_STEP_RATE * np.exp(-np.arange(1, self.population + 1) / self.population)
        while True:
            progress = self.progress
            temperature = math.exp(-progress) * (1 - COOLING_RATE * progress)
            rates = rate_by_rank[rank_costs(costs), None]
            if temperature > HOT_THRESHOLD and compute_food_quantity(progress) > FOOD_THRESHOLD:
                candidates = sample_around_best(self, points, rates * temperature)
            else:
                candidates = self._perturb_best_point(rates)
            replace_if_better(points, costs, *(yield candidates))

    def _sample_latin_hypercube(self) -> np.ndarray:
        """Return a population in the unit cube. Importing `scipy.stats.qmc` for this would take a second."""
        (rng,) = self.rng.spawn(1)
        offsets = rng.random((self.population, self.dimensions))
        strata = rng.permuted(np.tile(np.arange(1, self.population + 1), (self.dimensions, 1)), axis=1)
        return (strata.T - offsets) / self.population

    def _perturb_best_point(self, rates: np.ndarray) -> np.ndarray:
        """Return the repaired cold-phase candidates: signed, decaying steps in ever fewer coordinates."""
        is_perturbed = self.sample_uniform() < -math.log(self.progress) / math.log(self.budget)
        forced_indices = (self.rng.random(self.population) * self.dimensions).astype(int)
        is_perturbed[np.arange(self.population), forced_indices] = True
        step_scales = rates * (1 - self.progress) ** self.shrink
        return self.best_point + is_perturbed * step_scales * self.sample_population()
