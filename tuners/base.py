"""The ask/tell interface. Every tuner minimises a cost over the hypercube [-1, 1]^dimensions."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from dataclasses import dataclass

import numpy as np

CUBE_WIDTH = 2.0

Search = Generator[np.ndarray, tuple[np.ndarray, np.ndarray]]
"""A generator that yields candidates, shape (batch, dimensions), and receives (points, costs)."""


@dataclass(eq=False)
class Tuner(ABC):
    """Base class of population-based black-box optimisers, used for hyperparameter search.

    It enforces the budget and the bounds and tracks the best point. Subclasses implement `search`.

    Attributes:
        dimensions: The number of coordinates of a point.
        population: The maximum number of points in a batch; at least 2.
        budget: The total number of evaluations.
        seed: The seed of `rng`.
        start: Optional points, shape (count, dimensions), that replace the first rows of the
            first batch.
        evaluations: The number of costs reported so far.
        best_point: The evaluated point with the lowest cost.
        best_cost: The cost of `best_point`.
    """

    dimensions: int
    population: int
    budget: int
    seed: int
    start: np.ndarray | None = None

    def __post_init__(self) -> None:
        if self.dimensions < 1 or self.population < 2 or self.budget < 1:
            raise ValueError(
                "`dimensions` must be at least 1, `population` at least 2 and `budget` at least 1; got "
                f"dimensions={self.dimensions}, population={self.population}, budget={self.budget}."
            )
        if self.start is not None:
            self.start = np.array(self.start, dtype=float, ndmin=2)
            if self.start.shape[1:] != (self.dimensions,) or len(self.start) > self.population:
                raise ValueError(
                    f"`start` must have at most population={self.population} rows and "
                    f"dimensions={self.dimensions} columns; got shape {self.start.shape}."
                )
        self.rng = np.random.default_rng(self.seed)
        self.evaluations = 0
        self.best_point = np.zeros(self.dimensions)
        self.best_cost = math.inf
        self._search = self.search()
        self._pending_points: np.ndarray | None = None
        self._last_evaluation: tuple[np.ndarray, np.ndarray] | None = None

    @abstractmethod
    def search(self) -> Search:
        """Run the algorithm as an infinite loop around `points, costs = yield candidates`.

        `points` are the candidates as evaluated, clipped to the cube. A failed evaluation costs +inf.
        """

    @property
    def done(self) -> bool:
        """Whether the evaluation budget is exhausted."""
        return self.evaluations >= self.budget

    @property
    def progress(self) -> float:
        """The fraction of the evaluation budget that has been used."""
        return self.evaluations / self.budget

    def ask(self) -> np.ndarray:
        """Return the next points to evaluate, shape (batch, dimensions). Idempotent until `tell`."""
        if self.done:
            raise RuntimeError(f"budget={self.budget} is exhausted; check `done` before calling `ask`.")
        if self._pending_points is None:
            self._pending_points = self._generate_batch()
        return self._pending_points.copy()

    def tell(self, costs: np.ndarray) -> None:
        """Report `costs`, one per point from `ask`. Non-finite costs are failures, which rank last."""
        points = self._pending_points
        if points is None:
            raise RuntimeError("Call `ask` before `tell`.")
        costs = np.array(costs, dtype=float)
        if costs.shape != (len(points),):
            raise ValueError(f"Expected {len(points)} costs, one for each point; got shape {costs.shape}.")
        costs[~np.isfinite(costs)] = math.inf
        best_index = costs.argmin()
        if costs[best_index] < self.best_cost or not self.evaluations:
            self.best_point, self.best_cost = points[best_index].copy(), float(costs[best_index])
        self.evaluations += len(points)
        self._pending_points, self._last_evaluation = None, (points, costs)

    def _generate_batch(self) -> np.ndarray:
        """Advance `search`, truncate its candidates to the remaining budget and clip them to the cube."""
        if self._last_evaluation is not None:
            candidates = self._search.send(self._last_evaluation)
        else:
            candidates = np.array(next(self._search), dtype=float)
            if self.start is not None:
                candidates[: len(self.start)] = self.start[: len(candidates)]
        return np.minimum(np.maximum(candidates[: self.budget - self.evaluations], -1.0), 1.0)

    def sample_population(self, count: int | None = None) -> np.ndarray:
        """Return `count` uniform random points of the cube; `population` points by default."""
        return self.rng.uniform(-1, 1, (self.population if count is None else count, self.dimensions))

    def sample_uniform(self) -> np.ndarray:
        """Return U(0, 1) samples of shape (population, dimensions)."""
        return self.rng.random((self.population, self.dimensions))


def minimise(tuner: Tuner, batch_cost: Callable[[np.ndarray], np.ndarray]) -> None:
    """Run `tuner` until its budget is exhausted.

    `batch_cost` maps points of shape (batch, dimensions) to costs of shape (batch,).
    """
    while not tuner.done:
        tuner.tell(batch_cost(tuner.ask()))
