"""The contract of every tuner, including the example plug-in."""

import re
import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from tests.tuners.problems import compute_sphere_cost, load_tuner_class, record_batches
from tuners.registry import TUNERS

pytestmark = pytest.mark.filterwarnings("error")

EXAMPLE_PATH = str(Path(__file__).resolve().parents[2] / "examples" / "my_tuner.py")
TUNER_FACTORIES = {name: load_tuner_class(name) for name in TUNERS} | {
    "msoa, shrink 2": partial(load_tuner_class("msoa"), shrink=2),
    "sho, invariant": partial(load_tuner_class("sho"), invariant=True),
    "chhho, a = 2": partial(load_tuner_class("chhho"), a=2),
    "gwo, greedy": partial(load_tuner_class("gwo"), greedy=True),
    "example": runpy.run_path(EXAMPLE_PATH)["CrossEntropy"],
}


@pytest.fixture(params=TUNER_FACTORIES)
def tuner_factory(request):
    return TUNER_FACTORIES[request.param]


@pytest.mark.parametrize(
    ("dimensions", "population", "budget"),
    [(1, 2, 41), (3, 3, 50), (5, 7, 61), (4, 10, 4), (2, 2, 1), (2, 4, 5)],
)
def test_tuner_evaluates_exactly_budget_points_within_bounds(tuner_factory, dimensions, population, budget):
    tuner = tuner_factory(dimensions, population, budget, 0)
    batches = record_batches(
        tuner, lambda points: -np.abs(points).sum(axis=1)
    )  # The optimum is on the bounds.
    points = np.concatenate(batches)
    assert points.shape == (budget, dimensions)
    assert (np.abs(points) <= 1).all()
    assert all(1 <= len(batch) <= population for batch in batches)
    with pytest.raises(RuntimeError, match=f"budget={budget}"):
        tuner.ask()


def test_best_point_has_lowest_evaluated_cost(tuner_factory):
    tuner = tuner_factory(4, 6, 63, 1)
    points = np.concatenate(record_batches(tuner))
    assert tuner.best_cost == compute_sphere_cost(points).min()
    np.testing.assert_array_equal(tuner.best_point, points[compute_sphere_cost(points).argmin()])


def test_seed_determines_points(tuner_factory):
    points, same_seed_points, other_seed_points = (
        np.concatenate(record_batches(tuner_factory(3, 5, 40, seed))) for seed in (7, 7, 8)
    )
    np.testing.assert_array_equal(points, same_seed_points)
    assert not np.array_equal(points, other_seed_points)


@pytest.mark.parametrize("failure", [np.nan, np.inf, -np.inf])
def test_non_finite_costs_rank_last(tuner_factory, failure):
    tuner = tuner_factory(3, 8, 80, 2)
    points = np.concatenate(
        record_batches(
            tuner, lambda points: np.where(points[:, 0] > -0.3, failure, compute_sphere_cost(points))
        )
    )
    assert np.isfinite(points).all()
    assert tuner.best_cost == compute_sphere_cost(points[points[:, 0] <= -0.3]).min()


def test_points_stay_finite_if_all_evaluations_fail(tuner_factory):
    tuner = tuner_factory(3, 4, 60, 3)
    points = np.concatenate(record_batches(tuner, lambda points: np.full(len(points), np.nan)))
    assert np.isfinite(points).all()
    assert tuner.best_cost == np.inf
    np.testing.assert_array_equal(tuner.best_point, points[0])


@pytest.mark.parametrize(("scale", "offset"), [(1, -100), (1, -0.5), (1e-12, 0), (1e200, 0)])
def test_tuner_finds_minimum_for_any_cost_scale_and_offset(tuner_factory, scale, offset):
    tuner = tuner_factory(2, 10, 150, 4)
    assert np.isfinite(
        np.concatenate(record_batches(tuner, lambda points: scale * compute_sphere_cost(points) + offset))
    ).all()
    assert np.abs(tuner.best_point - 0.4).max() < 0.2


def test_points_stay_finite_for_constant_zero_cost(tuner_factory):
    assert np.isfinite(
        np.concatenate(record_batches(tuner_factory(2, 5, 60, 5), lambda points: np.zeros(len(points))))
    ).all()


def test_start_replaces_first_rows_of_first_batch(tuner_factory):
    start = np.array([[0.4, 0.4, 0.4], [-1, 0, 1]])
    tuner = tuner_factory(3, 5, 30, 6, start)
    first_batch = record_batches(tuner)[0]
    np.testing.assert_array_equal(first_batch[:2], start)
    np.testing.assert_array_equal(first_batch[2:], tuner_factory(3, 5, 30, 6).ask()[2:])
    assert tuner.best_cost == 0


def test_ask_and_tell_copy_their_arrays(tuner_factory):
    tuner, reference_tuner = tuner_factory(3, 4, 40, 7), tuner_factory(3, 4, 40, 7)
    for expected in record_batches(reference_tuner):
        tuner.ask().fill(np.nan)
        np.testing.assert_array_equal(tuner.ask(), expected)
        costs = compute_sphere_cost(expected)
        tuner.tell(costs)
        costs.fill(-1)
    assert tuner.best_cost == reference_tuner.best_cost


def test_tuner_prints_and_logs_nothing(tuner_factory, capfd, caplog):
    record_batches(tuner_factory(2, 4, 16, 0))
    assert capfd.readouterr() == ("", "")
    assert not caplog.records


def test_tuner_rejects_invalid_arguments_and_call_order(tuner_factory):
    tuner = tuner_factory(2, 4, 16, 0)
    with pytest.raises(RuntimeError, match="`ask`"):
        tuner.tell(np.zeros(4))
    tuner.ask()
    with pytest.raises(ValueError, match=r"4 .*\(3,\)"):
        tuner.tell(np.zeros(3))
    for sizes in [(0, 4, 16), (2, 1, 16), (2, 4, 0)]:
        with pytest.raises(ValueError, match="dimensions={}, population={}, budget={}".format(*sizes)):
            tuner_factory(*sizes, 0)
    for shape in [(5, 2), (1, 3)]:
        with pytest.raises(ValueError, match=re.escape(str(shape))):
            tuner_factory(2, 4, 16, 0, np.zeros(shape))


def test_example_tuner_finds_optimum(capsys):
    runpy.run_path(EXAMPLE_PATH, run_name="__main__")
    assert capsys.readouterr().out.strip("[]\n").split() == ["0.5", "-0.25", "0.75"]
