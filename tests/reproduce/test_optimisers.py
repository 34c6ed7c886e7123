import numpy as np
import pytest
from scipy.optimize import differential_evolution, minimize, rosen

from morrow.reproduce import optimisers
from morrow.reproduce.classic_functions import BENCHMARK_FUNCTIONS
from predictors.workers import InProcessWorkers

pytestmark = pytest.mark.filterwarnings("error")
LOW_DIMENSIONAL_KEYS = [f"F{number}" for number in range(14, 24)]


@pytest.mark.parametrize("key", BENCHMARK_FUNCTIONS)
def test_minimiser_attains_global_minimum(key):
    function, rng = BENCHMARK_FUNCTIONS[key], np.random.default_rng(0)
    minimiser = np.array(function.minimiser, dtype=float)
    assert function.formula(minimiser) == pytest.approx(function.minimum, rel=1e-6, abs=1e-12)
    points = minimiser + rng.normal(size=(3000, function.dimensions)) * np.logspace(-4, 3, 3000)[:, None]
    assert function.formula(points).min() >= function.minimum - 1e-8
    assert function.formula(points[:5]) == pytest.approx([function.formula(point) for point in points[:5]])


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize("key", LOW_DIMENSIONAL_KEYS)
def test_global_search_finds_known_minimum(key, shifted):
    function = BENCHMARK_FUNCTIONS[key]
    cost_function, bounds = function.make_cost_function(0, shifted), [(-1, 1)] * function.dimensions
    settings = {
        "strategy": "rand1bin",
        "vectorized": True,
        "updating": "deferred",
        "tol": 1e-7,
        "polish": False,
    }
    best_value = min(
        differential_evolution(lambda x: cost_function(x.T), bounds, rng=seed, **settings).fun
        for seed in range(4)
    )
    assert best_value == pytest.approx(function.minimum, rel=1e-5)


@pytest.mark.parametrize(
    ("key", "point", "value"),
    [
        ("F1", [1, -2, 3], 14),
        ("F2", [1, -2, 4], 15),
        ("F3", [1, -2, 3], 6),
        ("F4", [1, -5, 3], 5),
        ("F5", [1, -2, 3], rosen([1, -2, 3])),
        ("F6", [1.5, -2.5], 8),
        ("F7", [1, -2, 3], 276),
        ("F8", [4, -9], 9 * np.sin(3) - 4 * np.sin(2)),
        ("F9", [1, 0.5], 21.25),
        ("F10", [1, -1], 20 - 20 * np.exp(-0.2)),
        ("F11", [0, np.pi * np.sqrt(2)], 2 + np.pi**2 / 2000),
        ("F12", [1, 11], np.pi / 2 * (10 + 0.25 + 9) + 100),
        ("F13", [0.5, 7], 0.1 * (1 + 0.25 + 36) + 1600),
    ],
)
def test_formula_matches_reference_value(key, point, value):
    assert BENCHMARK_FUNCTIONS[key].formula(np.array(point, dtype=float)) == pytest.approx(value)


def test_shift_moves_minimum_off_centre_in_every_coordinate():
    minimiser = minimize(BENCHMARK_FUNCTIONS["F1"].make_cost_function(3, shifted=True), np.zeros(30)).x
    assert ((np.abs(minimiser) > 0.2) & (np.abs(minimiser) < 0.8)).all()
    assert 5 < (minimiser > 0).sum() < 25
    assert BENCHMARK_FUNCTIONS["F1"].make_cost_function(3, shifted=False)(np.zeros(30)) == 0


def test_quartic_adds_uniform_noise():
    noise = BENCHMARK_FUNCTIONS["F7"].make_cost_function(0, shifted=False)(np.zeros((4000, 30)))
    assert np.quantile(noise, [0, 0.5, 1]) == pytest.approx([0, 0.5, 1], abs=0.03)


def test_differential_evolution_uses_exact_budget():
    batch_sizes, cost_function = [], BENCHMARK_FUNCTIONS["F1"].make_cost_function(0, shifted=True)
    optimisers.run_differential_evolution(
        lambda points: cost_function(batch_sizes.append(len(points)) or points), 30, 600, 0
    )
    assert sum(batch_sizes) == 600


def test_find_impossible_figures_flags_means_and_deviations():
    impossible = optimisers.find_impossible_figures().reset_index()
    flagged = impossible.groupby(["figure", "optimiser"])["function"].agg(list)
    assert flagged["mean", "MSOA"] == ["F14", "F15", "F17", "F18"]
    assert flagged["mean", "WSO"] == ["F14", "F17", "F18"]
    assert flagged["mean", "PRO"] == ["F17", "F18"]
    assert flagged["deviation", "MSOA"] == ["F1", "F2", "F3", "F4", "F6"]


def test_benchmark_is_deterministic_and_tables_are_consistent():
    tables, rerun_tables = (
        optimisers.run_benchmark(0, InProcessWorkers(), run_count=2, budget=300) for _ in range(2)
    )
    assert all(table.equals(rerun_tables[title]) for title, table in tables.items())
    summary, centred, shifted, *_ = tables.values()
    assert list(centred.index) == list(shifted.index) == list(BENCHMARK_FUNCTIONS)
    assert centred.loc["F18", ["minimum", "paper MSOA"]].tolist() == [3, 1.26]
    assert centred.loc[["F1", "F14"], "impossible"].tolist() == ["", "WSO MSOA"]
    errors = tables["Median error"].loc["shifted"]
    assert errors["random"].to_numpy() == pytest.approx(shifted["random"] - shifted["minimum"])  # two runs
    assert summary.loc[("shifted", "msoa"), "beats random"] == (errors["msoa"] < errors["random"]).sum() >= 15
