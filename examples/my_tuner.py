"""A tuner of your own: the cross-entropy method. Run this file to see it find a hidden point."""

import numpy as np

from tuners.base import Search, Tuner, minimise


class CrossEntropy(Tuner):
    """Samples a normal cloud, then moves the cloud towards the best third of its points."""

    def search(self) -> Search:
        centre, spread = np.zeros(self.dimensions), np.full(self.dimensions, 0.6)
        while True:
            points, costs = yield self.rng.normal(centre, spread, (self.population, self.dimensions))
            elite = points[costs.argsort()[: max(2, self.population // 3)]]
            spread = (spread + np.sqrt(np.square(elite - centre).mean(axis=0))) / 2
            centre = elite.mean(axis=0)


if __name__ == "__main__":
    tuner = CrossEntropy(dimensions=3, population=20, budget=1000, seed=0)
    minimise(tuner, lambda points: np.square(points - [0.5, -0.25, 0.75]).sum(axis=1))
    print(tuner.best_point.round(2))
