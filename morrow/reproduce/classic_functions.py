"""The 23 classic benchmark functions for optimisers, F1 to F23, with their domains and minima."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from morrow.reproduce import classic_formulas as formulas

CostFunction = Callable[[np.ndarray], np.ndarray]
SHIFT_RANGE = (0.2, 0.8)  # A shifted minimum's distance from the centre, as a fraction of the half-range.


@dataclass(frozen=True)
class BenchmarkFunction:
    """A `formula` on the box from `low` to `high`, whose global `minimum` is at `minimiser`."""

    name: str
    formula: CostFunction
    low: ArrayLike
    high: ArrayLike
    minimiser: tuple[float, ...]
    minimum: float = 0.0
    is_noisy: bool = False
    """Whether each evaluation adds uniform noise in [0, 1)."""

    @property
    def dimensions(self) -> int:
        """The number of coordinates of a point."""
        return len(self.minimiser)

    def make_cost_function(self, seed: int, shifted: bool) -> CostFunction:
        """Return the function with its domain mapped to [-1, 1]^d.

        If `shifted`, the minimum moves to a random off-centre point. `seed` fixes the shift and any noise.
        """
        rng = np.random.default_rng([seed, 1])  # Independent of a tuner's stream with the same seed.
        half_range = (np.asarray(self.high) - np.asarray(self.low)) / 2
        centre = np.add(self.high, self.low) / 2
        if shifted:
            minimum_location = rng.uniform(*SHIFT_RANGE, self.dimensions) * rng.choice(
                [-1, 1], self.dimensions
            )
            centre = np.array(self.minimiser) - minimum_location * half_range

        def compute_costs(points: np.ndarray) -> np.ndarray:
            values = self.formula(centre + half_range * points)
            return values + rng.random(values.shape) if self.is_noisy else values

        return compute_costs


def _define_30d_function(
    name: str,
    formula: CostFunction,
    bound: float,
    minimiser_coordinate: float = 0.0,
    minimum: float = 0.0,
    is_noisy: bool = False,
) -> BenchmarkFunction:
    """Return a benchmark on [-`bound`, `bound`]^30 whose minimiser has all coordinates equal."""
    return BenchmarkFunction(name, formula, -bound, bound, (minimiser_coordinate,) * 30, minimum, is_noisy)


def _define_shekel_function(
    minimum_count: int, minimiser: tuple[float, ...], minimum: float
) -> BenchmarkFunction:
    """Return the Shekel benchmark on [0, 10]^4 with `minimum_count` local minima."""
    return BenchmarkFunction(
        f"Shekel {minimum_count}", partial(formulas.compute_shekel, minimum_count), 0, 10, minimiser, minimum
    )


_ORDERED_FUNCTIONS = (
    _define_30d_function("Sphere", formulas.compute_sphere, 100),
    _define_30d_function("Schwefel 2.22", formulas.compute_schwefel_2_22, 10),
    _define_30d_function("Schwefel 1.2", formulas.compute_schwefel_1_2, 100),
    _define_30d_function("Schwefel 2.21", formulas.compute_schwefel_2_21, 100),
    _define_30d_function("Rosenbrock", formulas.compute_rosenbrock, 30, minimiser_coordinate=1),
    _define_30d_function("Step, unrounded", formulas.compute_unrounded_step, 100, minimiser_coordinate=-0.5),
    _define_30d_function("Noisy quartic", formulas.compute_quartic, 1.28, is_noisy=True),
    _define_30d_function(
        "Schwefel 2.26",
        formulas.compute_schwefel_2_26,
        500,
        minimiser_coordinate=420.968746,
        minimum=-12569.486618173,
    ),
    _define_30d_function("Rastrigin", formulas.compute_rastrigin, 5.12),
    _define_30d_function("Ackley", formulas.compute_ackley, 32),
    _define_30d_function("Griewank", formulas.compute_griewank, 600),
    _define_30d_function("Penalised 1", formulas.compute_penalised_1, 50, minimiser_coordinate=-1),
    _define_30d_function("Penalised 2", formulas.compute_penalised_2, 50, minimiser_coordinate=1),
    BenchmarkFunction(
        "Foxholes", formulas.compute_foxholes, -65.536, 65.536, (-31.97833, -31.97833), 0.998003838
    ),
    BenchmarkFunction(
        "Kowalik", formulas.compute_kowalik, -5, 5, (0.192833, 0.190836, 0.123117, 0.135766), 3.07486e-4
    ),
    BenchmarkFunction(
        "Six-hump camel", formulas.compute_six_hump_camel, -5, 5, (0.089842, -0.712656), -1.031628453
    ),
    BenchmarkFunction("Branin", formulas.compute_branin, (-5, 0), (10, 15), (np.pi, 2.275), 0.397887358),
    BenchmarkFunction("Goldstein-Price", formulas.compute_goldstein_price, -2, 2, (0, -1), 3),
    BenchmarkFunction(
        "Hartmann 3", formulas.compute_hartmann_3, 0, 1, (0.114614, 0.555649, 0.852547), -3.862782148
    ),
    BenchmarkFunction(
        "Hartmann 6",
        formulas.compute_hartmann_6,
        0,
        1,
        (0.20169, 0.150011, 0.476874, 0.275332, 0.311652, 0.6573),
        -3.322368011,
    ),
    _define_shekel_function(5, (4.00004, 4.00013, 4.00004, 4.00013), -10.153199679),
    _define_shekel_function(7, (4.00057, 4.00069, 3.99949, 3.99961), -10.402940567),
    _define_shekel_function(10, (4.00075, 4.00059, 3.99966, 3.99951), -10.536409817),
)
BENCHMARK_FUNCTIONS = {f"F{number}": function for number, function in enumerate(_ORDERED_FUNCTIONS, start=1)}
