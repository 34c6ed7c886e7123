"""The Grey Wolf Optimizer (Mirjalili, Mirjalili and Lewis, 2014)."""

from dataclasses import dataclass

from tuners.base import Search, Tuner
from tuners.operators import EliteArchive, encircle_leaders, replace_if_better


@dataclass(eq=False, kw_only=True)
class GreyWolf(Tuner):
    """The Grey Wolf Optimizer.

    As published, every move is accepted. With `greedy`, only improvements are, as in mealpy.
    """

    greedy: bool = False

    def search(self) -> Search:
        """Yield populations that encircle the three best points, with a linearly decaying step."""
        leaders = EliteArchive(3, self.dimensions)
        points, costs = yield self.sample_population()
        leaders.add_points(points, costs)
        while True:
            evaluation = yield encircle_leaders(self.rng, points, leaders.points, 2 * (1 - self.progress))
            leaders.add_points(*evaluation)
            if self.greedy:
                replace_if_better(points, costs, *evaluation)
            else:
                points, costs = evaluation
