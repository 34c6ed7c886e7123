"""Median errors on shifted problems, against independent implementations. `pytest -s` prints them."""

import numpy as np
import pytest
from scipy.optimize import minimize

from morrow.reproduce.classic_functions import BENCHMARK_FUNCTIONS
from tests.tuners.problems import build_ellipsoid_cost, load_tuner_class
from tuners.base import minimise

# Problem: dimensions, population, budget and seeds.
SMALL_PROBLEMS = {"tiny": (11, 10, 60, 101), "mid": (17, 20, 1000, 15)}
LARGE_PROBLEMS = dict.fromkeys(["F1", "F5", "F9", "F10", "F11"], (30, 30, 15_000, 15))
REFERENCE_ERRORS = {
    "nas": (7, 8.8, 4.8e4, 1.8e8, 394, 20, 433),
    "msoa": (3.6, 0.048, 0.43, 166, 2.2, 0.2, 0.57),
    "msoa shrink=2": (4.7, 0.1, 5e-3, 143, 12, 0.018, 0.044),
    "so": (4.6, 0.88, 2.3, 1.4e3, 58, 3.8, 0.93),
    "hoa": (5.5, 3.4, 2.5e3, 4.5e5, 307, 10, 23),
    "sho": (2.4, 0.43, 5, 832, 35, 1, 1),
    "sho invariant=1": (2.7, 0.19, 0.32, 212, 51, 0.69, 0.36),
    "hho": (6.5, 8, 1.2e3, 2.2e5, 191, 20, 12),
    "chhho": (7.1, 7.8, 2.4e3, 6.8e4, 177, 20, 23),
    "chhho a=2": (7.8, 7.8, 897, 1.2e5, 182, 20, 9.1),
    "pso": (3.1, 0.088, 8e-6, 169, 113, 1.6, 7e-6),
    "gwo": (3.2, 0.81, 2.3e3, 8.4e5, 107, 12, 21),
    "gwo greedy=1": (3.2, 0.81, 2.3e3, 8.4e5, 107, 12, 21),
}
# The reference's F columns are medians of only five runs.
EXPECTED_FAILURES = {
    ("pso", "F11"): "a quarter of runs find Griewank's global basin; the reference's median run did",
    ("chhho", "F5"): "runs spread from 6e4 to 1e6; the reference is at the low end",
}


def compute_median_error(variant, problem, seed_count=None):
    name, *options = variant.split()
    options = {key: int(value) for key, value in (option.split("=") for option in options)}
    dimensions, population, budget, default_seed_count = (SMALL_PROBLEMS | LARGE_PROBLEMS)[problem]
    errors = []
    for seed in range(seed_count or default_seed_count):
        tuner = load_tuner_class(name)(dimensions, population, budget, seed, **options)
        minimise(
            tuner,
            build_ellipsoid_cost(dimensions, seed)
            if problem in SMALL_PROBLEMS
            else BENCHMARK_FUNCTIONS[problem].make_cost_function(seed, True),
        )
        errors.append(tuner.best_cost)
    print(f"\n{variant} on {problem}: {np.median(errors):.2g}", end=" ")
    return np.median(errors)


@pytest.mark.parametrize(
    "problem", [*SMALL_PROBLEMS, *(pytest.param(key, marks=pytest.mark.slow) for key in LARGE_PROBLEMS)]
)
@pytest.mark.parametrize("variant", REFERENCE_ERRORS)
def test_median_error_is_within_three_times_reference(variant, problem, request):
    if reason := EXPECTED_FAILURES.get((variant, problem)):
        request.applymarker(pytest.mark.xfail(reason=reason))
    reference = dict(zip(SMALL_PROBLEMS | LARGE_PROBLEMS, REFERENCE_ERRORS[variant], strict=True))[problem]
    assert compute_median_error(variant, problem) <= 3 * reference


@pytest.mark.parametrize("variant", [variant for variant in REFERENCE_ERRORS if variant != "nas"])
def test_tuner_beats_random_search_tenfold_on_shifted_sphere(variant):
    assert (
        compute_median_error(variant, "F1", seed_count=3)
        < compute_median_error("nas", "F1", seed_count=3) / 10
    )


def test_greedy_gwo_beats_gwo_on_shifted_sphere():
    assert (
        compute_median_error("gwo greedy=1", "F1", seed_count=5)
        < compute_median_error("gwo", "F1", seed_count=5) / 2
    )


def test_tpe_beats_random_search_on_tiny_budget():
    assert (
        compute_median_error("tpe", "tiny", seed_count=15)
        < compute_median_error("nas", "tiny", seed_count=15) / 1.5
    )


def test_msoa_reaches_mean_variance_optimum():
    rng = np.random.default_rng(0)
    returns, loadings = rng.normal(0.08, 0.04, 20), rng.normal(0, 0.1, (20, 3))
    covariance = loadings @ loadings.T + np.diag(rng.uniform(0.01, 0.06, 20))

    def compute_loss(weights):
        return 2.5 * (weights @ covariance * weights).sum(-1) - weights @ returns

    budget_constraint = {"type": "eq", "fun": lambda weights: weights.sum() - 1}
    optimum = minimize(
        compute_loss, np.full(20, 0.05), bounds=[(0, 1)] * 20, constraints=budget_constraint, tol=1e-14
    ).fun
    tuner = load_tuner_class("msoa")(20, 30, 15_000, 0)
    minimise(tuner, lambda points: compute_loss((points + 1) / (points + 1).sum(axis=1, keepdims=True)))
    assert tuner.best_cost == pytest.approx(optimum, abs=1e-6)  # a hundredth of a basis point
