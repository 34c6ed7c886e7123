"""Each algorithm's update rules, against its published equations."""

import math

import numpy as np
import pytest

from tests.tuners.problems import compute_sphere_cost, load_tuner_class, record_batches
from tuners.hho import iterate_quadratic_map
from tuners.hoa import assign_age_classes
from tuners.operators import encircle_leaders
from tuners.sho import compute_cluster_size
from tuners.so import compute_ability


class StubGenerator:
    """A random generator stub that returns `draws` in order, and then repeats the last."""

    def __init__(self, *draws):
        self.draws = list(draws)

    def random(self, size=(), dtype=float):
        return np.full(size, self.draws.pop(0) if len(self.draws) > 1 else self.draws[0], dtype=dtype)

    def uniform(self, low, high, size=()):
        return low + (high - low) * self.random(size)

    def standard_normal(self, size):
        return np.full(size, 8.0)


def build_tuner_after_first_batch(name, coordinates, costs, budget, *draws):
    """Return a one-dimensional tuner that has been told `costs`, with `draws` as its next samples."""
    tuner = load_tuner_class(name)(1, len(coordinates), budget, 0, np.array(coordinates)[:, None])
    tuner.ask()
    tuner.tell(costs)
    tuner.rng = StubGenerator(*draws)
    return tuner


def test_msoa_initial_population_is_latin_hypercube():
    strata = ((load_tuner_class("msoa")(6, 9, 90, 0).ask() + 1) / 2 * 9).astype(int)
    assert (np.arange(9) == np.sort(strata, axis=0).T).all()
    assert len({tuple(column) for column in strata.T}) > 1


def test_msoa_hot_phase_matches_equation():
    tuner = build_tuner_after_first_batch("msoa", [0.2, -0.4], [1, 2], 5, 0.75)  # progress 0.4
    step_scale = 2 * math.exp(-2 / 2) * math.exp(-0.4) * (1 - 0.1 * 0.4)
    assert tuner.ask()[:, 0] == pytest.approx([0.2, 0.2 + step_scale * 0.75 * 0.6])


def test_msoa_cold_phase_matches_equation():
    tuner = build_tuner_after_first_batch("msoa", [-0.4, 0.2], [2, 1], 4, 0.25)  # progress 0.5
    expected = [0.2 + 2 * math.exp(-rank / 2) * (2 * 0.25 - 1) * 0.5 for rank in (2, 1)]
    assert tuner.ask()[:, 0] == pytest.approx(expected)


def test_msoa_perturbed_coordinate_count_decays_to_one():
    batches = record_batches(load_tuner_class("msoa")(200, 20, 400, 0), lambda points: np.zeros(len(points)))
    early_counts, late_counts = ((batches[step] != batches[0][0]).sum(axis=1) for step in (1, 19))
    assert early_counts.mean() == pytest.approx(200 * math.log(20) / math.log(400), rel=0.05)
    assert late_counts.min() == 1
    assert late_counts.mean() < 4


@pytest.mark.parametrize("name", ["msoa", "hoa", "sho", "hho", "chhho", "pso", "gwo"])
def test_search_is_invariant_to_cost_scale_and_offset(name):
    batches = record_batches(load_tuner_class(name)(4, 8, 160, 0))
    rescaled_batches = record_batches(
        load_tuner_class(name)(4, 8, 160, 0), lambda points: 1e-6 * (compute_sphere_cost(points) - 3)
    )
    np.testing.assert_array_equal(np.concatenate(batches), np.concatenate(rescaled_batches))


@pytest.mark.parametrize(("draws", "peer_indices"), [((0.25,), [3, 3, 0, 0]), ((0.75,), [2, 3, 0, 1])])
def test_so_fight_and_mating_phases_match_equations(draws, peer_indices):
    points, costs = np.array([0.1, -0.2, 0.3, -0.4]), np.array([1.0, 2, 4, 3])
    tuner = load_tuner_class("so")(1, 4, 100, 0, points[:, None])
    tuner.ask()
    tuner.tell(costs)
    tuner.rng, tuner.evaluations = StubGenerator(*draws), 80
    food_quantity = 0.5 * math.exp(-0.2)
    expected = points + 2 * np.exp(-costs[peer_indices] / costs) * draws[0] * (
        food_quantity * points[peer_indices] - points
    )
    assert tuner.ask()[:, 0] == pytest.approx(expected)


def test_compute_ability_is_finite_for_extreme_costs():
    costs = np.array([-1e300, -1, -np.finfo(float).eps, 0, 1, np.inf])
    assert np.isfinite(compute_ability(costs[:, None], costs)).all()


def build_hho_draws(energy, branch_sample):
    """Return draws that give `energy`, a jump strength of 1.5 and peer index 0, at progress 0.25."""
    return np.array([(energy / 1.5 + 1) / 2, 0.25, branch_sample, 0])[:, None, None]


@pytest.mark.parametrize(
    ("energy", "branch_sample", "expected"),
    [
        (1.2, 0.9, 0.2 - 0.1 * abs(0.2 - 2 * 0.2 * -0.4)),
        (-1.2, 0.1, 0.2 - -0.1 - 0.3 * (-1 + 0.4 * 2)),
        (0.7, 0.9, (0.2 - -0.4) - 0.7 * abs(1.5 * 0.2 - -0.4)),
        (-0.3, 0.9, 0.2 + 0.3 * abs(0.2 - -0.4)),
        (-0.7, 0.1, 0.2 + 0.7 * abs(1.5 * 0.2 - -0.4)),
        (0.3, 0.1, 0.2 - 0.3 * abs(1.5 * 0.2 - -0.1)),
    ],
)
def test_hho_six_update_rules_match_equations(energy, branch_sample, expected):
    r1_to_r4 = np.array([0.1, 0.2, 0.3, 0.4])[:, None, None]
    tuner = build_tuner_after_first_batch(
        "hho", [0.2, -0.4], [1, 2], 8, build_hho_draws(energy, branch_sample), r1_to_r4
    )
    assert tuner.ask()[1, 0] == pytest.approx(expected)


def test_hho_retries_failed_dive_once_with_levy_flight():
    tuner = build_tuner_after_first_batch(
        "hho", [0.2, -0.4], [1, 2], 8, build_hho_draws(0.3, 0.1), 0.5, build_hho_draws(0.3, 0.9)
    )
    dives = tuner.ask()
    tuner.tell([0.5, 2])
    assert tuner.ask() == pytest.approx(dives[1:] + 0.5 * 0.01 * 0.69657 * 8 / 8 ** (2 / 3))
    tuner.tell([3])
    best_coordinate = dives[0, 0]
    assert tuner.ask()[1, 0] == pytest.approx(
        best_coordinate - 0.15 * abs(best_coordinate - -0.4)
    )  # energy has halved


def test_quadratic_map_has_period_32_by_default_and_is_chaotic_at_2():
    def count_distinct_values(a):
        orbits = iterate_quadratic_map(np.random.default_rng(0), (1,), a)
        values = np.array([next(orbits) for _ in range(6000)])
        assert ((values >= 0) & (values <= 1)).all()
        return len(np.unique(values[-1000:].round(8)))

    assert count_distinct_values(1.4) == 32
    assert count_distinct_values(2) > 990


def test_chhho_initial_population_covers_both_bands_of_map():
    quantiles = (load_tuner_class("chhho")(40, 50, 100, 0).ask() + 1) / 2
    assert not ((quantiles > 0.42) & (quantiles < 0.78)).any()
    assert np.abs((quantiles > 0.5).mean(axis=0) - 0.5).max() < 0.3
    with pytest.raises(ValueError, match=r"a=2\.5"):
        load_tuner_class("chhho")(2, 4, 8, 0, a=2.5)


def test_assign_age_classes_rounds_boundaries_up():
    assert np.bincount(assign_age_classes(20)).tolist() == [2, 4, 6, 8]
    assert np.bincount(assign_age_classes(7)).tolist() == [1, 2, 2, 2]


def test_hoa_velocity_matches_equation_for_each_age_class():
    tuner = build_tuner_after_first_batch("hoa", [0.3, 0.1, -0.1, 0.2], [4, 1, 3, 2], 40, 0.5)
    best, mean, worst = 0.1, 0.125, 0.3
    alpha = 0.1 + 0.5 * (-0.5 * 0.1)
    beta = 0.2 + 0.5 * (0.9 * (best - 0.2) + 0.2 * (mean - 0.2) - 0.2 * (worst - 0.2))
    gamma = -0.1 + 0.5 * ((0.5 + 0.3) * (best + 0.1) + 0.1 * (mean + 0.1) - 0.1 * (worst + 0.1) - 0.05 * 0.1)
    assert tuner.ask()[:, 0] == pytest.approx([alpha, beta, gamma, 0.3 + 0.5 * 0.1 * 0.3])


@pytest.mark.parametrize(
    ("costs", "gap_fraction", "expected_size"),
    [
        ([0, 1, 3, 5, 8, 9], 0.5, 2),
        ([0, 1, 3, 5, 8, 9], 0.8, 3),
        ([2, 2, 2, 2, 2, 2], 0.5, 3),
        ([1, np.inf, np.inf, np.inf], 1, 1),
        ([np.inf, np.inf], 1, 1),
    ],
)
def test_compute_cluster_size_counts_costs_within_gap_fraction(costs, gap_fraction, expected_size):
    assert compute_cluster_size(np.array(costs, dtype=float), gap_fraction) == expected_size


@pytest.mark.parametrize(("invariant", "distances"), [(False, (0.7, 0.5)), (True, (0.9, 0.3))])
def test_encircle_leaders_matches_equation(invariant, distances):
    candidates = encircle_leaders(
        StubGenerator(0.75), np.array([[-0.4]]), np.array([[0.2], [-0.6]]), 2, invariant
    )
    assert candidates[0, 0] == pytest.approx(np.mean([0.2 - distances[0], -0.6 - distances[1]]), abs=1e-6)


def test_pso_clips_velocity_and_reflects_at_bounds():
    tuner = build_tuner_after_first_batch("pso", [0.95, 0.75, -1], [1, 2, 3], 30, 0.9, 0.9, 0)
    velocity = 1.4962 * 0.9 * 0.2
    assert tuner.ask()[:, 0] == pytest.approx([0.95, 1, -0.6])
    tuner.tell([1, 2, 3])
    assert tuner.ask()[:, 0] == pytest.approx([0.95, 1 - 0.7298 * velocity, -0.6 + 0.7298 * 0.4])
