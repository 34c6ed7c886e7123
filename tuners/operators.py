"""Selection and variation operators that several tuners share.

Selection uses only the order of costs, so it is invariant to their scale and offset.
"""

import numpy as np


def rank_costs(costs: np.ndarray) -> np.ndarray:
    """Return the zero-based ascending rank of each of `costs`. Ties go to the lower index."""
    return costs.argsort(kind="stable").argsort()


def replace_if_better(
    points: np.ndarray, costs: np.ndarray, candidates: np.ndarray, candidate_costs: np.ndarray
) -> None:
    """Apply greedy selection to `points` and `costs`, in place.

    A row is replaced by that of `candidates` where `candidate_costs` is strictly lower.
    """
    is_better = candidate_costs < costs
    np.copyto(points, candidates, where=is_better[:, None])
    np.copyto(costs, candidate_costs, where=is_better)


class EliteArchive:
    """The `capacity` lowest-cost points evaluated so far, best first."""

    def __init__(self, capacity: int, dimensions: int) -> None:
        """Create an empty archive for up to `capacity` points of `dimensions` coordinates."""
        self.capacity = capacity
        self.points = np.empty((0, dimensions))
        self.costs = np.empty(0)

    def add_points(self, points: np.ndarray, costs: np.ndarray) -> None:
        """Merge `points` and their `costs` into the archive, and keep the best `capacity`."""
        points, costs = np.concatenate([self.points, points]), np.concatenate([self.costs, costs])
        elite_indices = costs.argsort(kind="stable")[: self.capacity]
        self.points, self.costs = points[elite_indices], costs[elite_indices]


def encircle_leaders(
    rng: np.random.Generator,
    points: np.ndarray,
    leaders: np.ndarray,
    step_scale: float,
    invariant: bool = False,
) -> np.ndarray:
    """Apply the encircling update of GWO and SHO: average one random step around each leader.

    Args:
        rng: The random generator.
        points: The population, shape (population, dimensions).
        leaders: The best points, shape (leaders, dimensions).
        step_scale: The maximum step, as a multiple of the distance to a leader.
        invariant: Use the translation-invariant distance `|C * (leader - point)|`, with C drawn
            from U(0, 2). The published `|C * leader - point|` is biased towards the origin.
    """
    # Steps are random anyway, so single precision loses nothing; positions keep double precision.
    distances, steps = rng.random((2, len(leaders), *points.shape), dtype=np.float32)
    if invariant:
        distances *= (2 * (leaders[:, None] - points)).astype(np.float32)
    else:
        distances *= 2 * leaders[:, None].astype(np.float32)
        distances -= points.astype(np.float32)
    steps -= 0.5
    steps *= np.abs(distances, out=distances)
    return (leaders.sum(axis=0) - 2 * step_scale * steps.sum(axis=0)) / len(leaders)
