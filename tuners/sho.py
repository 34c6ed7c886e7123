"""The Spotted Hyena Optimizer (Dhiman and Kumar, 2017), with a scale-invariant cluster rule."""

from dataclasses import dataclass

import numpy as np

from tuners.base import Search, Tuner
from tuners.operators import EliteArchive, encircle_leaders


@dataclass(eq=False, kw_only=True)
class SpottedHyena(Tuner):
    """The Spotted Hyena Optimizer. `invariant` removes its origin bias, which suits large budgets."""

    invariant: bool = False

    def search(self) -> Search:
        """Yield populations that encircle a cluster of the best points, with a decaying step."""
        archive = EliteArchive(self.population, self.dimensions)
        points, costs = yield self.sample_population()
        while True:
            archive.add_points(points, costs)
            cluster = archive.points[: compute_cluster_size(archive.costs, self.rng.uniform(0.5, 1))]
            points, costs = yield encircle_leaders(
                self.rng, points, cluster, 5 * (1 - self.progress), self.invariant
            )


def compute_cluster_size(sorted_costs: np.ndarray, gap_fraction: float) -> int:
    """Count the `sorted_costs` that are within `gap_fraction` of the gap from best to median.

    Infinite costs are excluded, and the count is at most half of all costs.
    """
    costs = sorted_costs[sorted_costs < np.inf]
    if not len(costs):
        return 1
    median = costs[(len(costs) - 1) // 2] / 2 + costs[len(costs) // 2] / 2
    member_count = costs.searchsorted(costs[0] + gap_fraction * (median - costs[0]), side="right")
    return min(int(member_count), len(sorted_costs) // 2)
