"""Cardinality, fixed-fee and lot constraints, and the attribution of the search's gains."""

from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest

from portfolio.allocation import allocate_portfolio
from portfolio.solvers.convex import solve_convex
from tests.markets import needs_shared
from tests.portfolio.problems import (
    build_problem,
    build_random_problem,
    build_reference_solver,
    enumerate_utilities,
    sample_real_returns,
)

FOUR_HOLDING_LIMITS = {"max_holdings": 4, "max_weight": 0.4, "min_weight": 0.05}


@pytest.mark.parametrize("seed", range(6))
def test_whole_lots_match_brute_force(seed):
    lot_weights = np.random.default_rng(seed).uniform(0.07, 0.2, 6)
    problem = build_random_problem(
        seed, 6, return_std=2e-4, cost=2e-5, max_holdings=4, max_weight=0.4, allow_cash=True
    )
    problem = replace(
        problem,
        expected_returns=problem.expected_returns + 5e-4,
        current_weights=lot_weights * [1, 2, 0, 0, 1, 0],
        lot_weight=lot_weights,
        fee=2e-6,
    )
    portfolios = (
        np.array(list(product(*(range(int(0.4 / lot_weight) + 1) for lot_weight in lot_weights))))
        * lot_weights
    )
    portfolios = portfolios[(portfolios.sum(axis=1) <= 1) & (np.count_nonzero(portfolios, axis=1) <= 4)]
    weights = allocate_portfolio(problem).weights
    np.testing.assert_allclose(weights / lot_weights, np.round(weights / lot_weights), atol=1e-9)
    assert weights.sum() <= 1
    optimal_utility, no_trade_utility = (
        problem.compute_utility(portfolios).max(),
        problem.compute_utility(problem.current_weights),
    )
    assert problem.compute_utility(weights) - no_trade_utility == pytest.approx(
        optimal_utility - no_trade_utility, rel=0.01
    )


def test_asset_with_lot_above_max_weight_is_excluded():
    problem = build_random_problem(0, 12, max_weight=0.3)
    best_index = problem.expected_returns.argmax()
    weights = allocate_portfolio(
        replace(problem, lot_weight=np.where(np.arange(12) == best_index, 0.31, 0.02))
    ).weights
    assert allocate_portfolio(problem).weights[best_index] > 0 == weights[best_index]
    assert weights.sum() > 0.97


def compute_truncated_utility(problem):
    """Return the utility of the convex solution's four largest positions, re-solved."""
    convex_weights = solve_convex(problem)
    is_selected = np.isin(np.arange(len(problem)), np.argsort(-convex_weights)[:4]) & (convex_weights > 0)
    return build_reference_solver(problem)(0.05 * is_selected, 0.4 * is_selected)[0]


@pytest.mark.parametrize(
    ("asset_count", "options"),
    [
        (6, {"return_std": 0}),
        (9, {"return_std": 1e-4}),
        (9, {"return_std": 1e-4, "holding_count": 7, "cost": 5e-5}),
        (9, {"return_std": 2e-4, "max_sector": 0.45}),
        (8, {"return_std": 2e-3, "max_volatility": 0.0105}),
    ],
    ids=str,
)
def test_search_matches_brute_force(asset_count, options):
    problem = build_random_problem(asset_count, asset_count, **FOUR_HOLDING_LIMITS, **options)
    weights = allocate_portfolio(problem).weights
    assert not problem.limits.find_breaches(weights, problem.current_weights, problem.sectors)
    assert problem.compute_utility(weights) == pytest.approx(
        max(enumerate_utilities(problem, (3, 4)).values()), abs=1e-9
    )


def test_swap_gain_is_utility_above_truncation():
    problems = [build_random_problem(seed, 30, return_std=5e-5, **FOUR_HOLDING_LIMITS) for seed in range(12)]
    allocations = [allocate_portfolio(problem) for problem in problems]
    for problem, allocation in zip(problems, allocations, strict=True):
        assert allocation.swap_gain == pytest.approx(
            problem.compute_utility(allocation.weights) - compute_truncated_utility(problem), abs=1e-9
        )
    gains = [allocation.swap_gain for allocation in allocations]
    assert min(gains) >= 0
    assert max(gains) > 1e-6


@pytest.mark.parametrize("seed", range(4))
def test_fixed_fee_solution_matches_brute_force(seed):
    problem = replace(
        build_random_problem(seed, 5, return_std=3e-4, holding_count=4, cost=2e-5, max_weight=0.6), fee=1e-5
    )
    solve, current_weights = build_reference_solver(problem), problem.current_weights
    optimal_utility = max(
        solve(np.where(traded, 0, current_weights), np.where(traded, 0.6, current_weights))[0]
        - problem.fee * sum(traded)
        for traded in product([False, True], repeat=5)
    )
    assert problem.compute_utility(allocate_portfolio(problem).weights) == pytest.approx(
        optimal_utility, abs=1e-9
    )


def test_fixed_position_counts_towards_max_holdings():
    problem = build_random_problem(0, 12, return_std=0, holding_count=1, **FOUR_HOLDING_LIMITS)
    current_weights = problem.current_weights * 0.02
    weights = allocate_portfolio(
        replace(
            problem,
            current_weights=current_weights,
            fixed_weights=np.where(current_weights, current_weights, np.nan),
        ),
    ).weights
    assert weights[current_weights > 0] == 0.02
    assert np.count_nonzero(weights) == 4
    assert weights.sum() == pytest.approx(1)


def compute_optimal_utility(problem, cardinality):
    """Return the optimal utility without costs, by enumerating all subsets and active sets."""
    subsets = np.array(list(combinations(range(len(problem)), cardinality)))
    hessians, expected_returns = (
        5 * problem.risk.covariance[subsets[:, :, None], subsets[:, None, :]],
        problem.expected_returns[subsets],
    )
    optimal_utility = -np.inf
    for pattern in product([0.05, 0.4, np.nan], repeat=cardinality):
        if (is_free := np.isnan(pattern)).any():
            kkt_matrices, right_hand_sides = (
                np.zeros((len(subsets), cardinality + 1, cardinality + 1)),
                np.ones((len(subsets), cardinality + 1)),
            )
            kkt_matrices[:, :cardinality, :cardinality] = np.where(
                is_free[:, None], hessians, np.eye(cardinality)
            )
            kkt_matrices[:, :cardinality, cardinality], kkt_matrices[:, cardinality, :cardinality] = (
                is_free,
                1,
            )
            right_hand_sides[:, :cardinality] = np.where(is_free, expected_returns, pattern)
            weights = np.linalg.solve(kkt_matrices, right_hand_sides[..., None])[:, :cardinality, 0]
            utility = (expected_returns * weights).sum(axis=1) - np.einsum(
                "si,sij,sj->s", weights, hessians, weights
            ) / 2
            optimal_utility = utility[(np.abs(weights - 0.225) <= 0.175 + 1e-12).all(axis=1)].max(
                initial=optimal_utility
            )
    return optimal_utility


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize("views", ["forecasts", "none", "equal weights"])
def test_search_finds_optimal_four_of_twelve_real_stocks(views):
    optimal_count = truncation_optimal_count = 0
    for seed in range(100):
        rng = np.random.default_rng(seed)
        problem = build_problem(
            sample_real_returns(rng, 12), rng, return_std=3e-4 * (views == "forecasts"), **FOUR_HOLDING_LIMITS
        )
        if views == "equal weights":
            problem = replace(
                problem, expected_returns=5 * problem.risk.multiply_covariance(np.full(12, 1 / 12))
            )
        optimal_utility = (
            max(compute_optimal_utility(problem, 3), compute_optimal_utility(problem, 4)) - 1e-10
        )
        allocation = allocate_portfolio(problem)
        assert problem.compute_utility(allocation.weights) < optimal_utility + 1e-9
        optimal_count += problem.compute_utility(allocation.weights) >= optimal_utility
        truncation_optimal_count += (
            problem.compute_utility(allocation.weights) - allocation.swap_gain >= optimal_utility
        )
    print(f"{views=}: optimal in {optimal_count} of 100; truncation alone in {truncation_optimal_count}.")
    assert optimal_count >= 95
