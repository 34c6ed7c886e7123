"""Equality constraints on exposures, in the solvers and under the non-convex limits."""

from dataclasses import replace

import numpy as np
import pytest

from portfolio.allocation import allocate_portfolio
from portfolio.solvers import conic
from portfolio.solvers.convex import solve_convex
from portfolio.solvers.projected_newton import solve_constrained_qp
from tests.portfolio.problems import build_random_problem, build_reference_solver, enumerate_utilities

DOLLAR_NEUTRAL = {"shorts": True, "allow_cash": True, "max_gross": 1.6}


def build_neutral_problem(seed, asset_count, **options):
    """Return a problem that is neutral to a style and to three sectors, whose sum is redundant."""
    problem = build_random_problem(seed, asset_count, **{"method": "factor", "max_weight": 0.3, **options})
    style = np.random.default_rng(seed).normal(size=asset_count)
    loadings = np.column_stack([style, np.eye(3)[problem.sectors], np.ones(asset_count)])
    if not problem.limits.shorts:
        loadings -= loadings.mean(axis=0)
    return replace(problem, limits=replace(problem.limits, neutral_loadings=loadings), borrow_cost=1e-5)


@pytest.mark.parametrize(
    "limits",
    [
        {},
        {"max_sector": 0.4, "max_turnover": 1.2},
        DOLLAR_NEUTRAL,
        DOLLAR_NEUTRAL | {"max_sector": 0.4, "max_turnover": 1.5},
    ],
    ids=str,
)
@pytest.mark.parametrize(("asset_count", "return_std"), [(9, 2e-3), (90, 2e-3), (90, 1e-4)])
def test_projected_newton_matches_cvxpy(limits, asset_count, return_std):
    problem = build_neutral_problem(
        1, asset_count, return_std=return_std, holding_count=8, cost=3e-5, **limits
    )
    expected_utility, expected_weights = build_reference_solver(problem)(*problem.bounds)
    weights = solve_constrained_qp(problem, *problem.bounds)
    np.testing.assert_allclose(weights, expected_weights, atol=1e-4)
    assert problem.compute_utility(weights) == pytest.approx(expected_utility, abs=1e-9)
    assert np.abs(weights @ problem.limits.neutral_loadings).max() < 1e-9


def test_conic_solver_is_neutral_and_leaves_no_residual_positions():
    problem = build_neutral_problem(2, 60, max_volatility=0.006, **DOLLAR_NEUTRAL | {"max_gross": 0.8})
    weights = solve_convex(problem)
    np.testing.assert_allclose(weights, build_reference_solver(problem)(*problem.bounds)[1], atol=1e-4)
    assert np.abs(weights @ problem.limits.neutral_loadings).max() < 1e-7
    assert np.abs(weights[weights != 0]).min() > 1e-6


def test_turnover_limit_yields_to_neutrality(monkeypatch):
    monkeypatch.delattr(conic, "solve_conic")
    problem = build_neutral_problem(3, 30, holding_count=5, max_turnover=0.1, **DOLLAR_NEUTRAL)
    weights = solve_convex(problem)
    breaches = problem.limits.find_breaches(weights, problem.current_weights, problem.sectors)
    assert breaches == {"max_turnover": pytest.approx(1)}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("limits", [{}, DOLLAR_NEUTRAL], ids=str)
def test_holding_limits_keep_neutrality(seed, limits):
    problem = build_neutral_problem(seed, 80, return_std=5e-5, max_holdings=10, min_weight=0.04, **limits)
    weights = allocate_portfolio(problem).weights
    assert not problem.limits.find_breaches(weights, problem.current_weights, problem.sectors)
    assert np.count_nonzero(weights) >= 6
    assert weights.sum() == pytest.approx(0 if limits else 1, abs=1e-7)


def test_diving_is_close_to_brute_force():
    problem = build_neutral_problem(4, 9, return_std=1e-4, max_holdings=5, max_weight=0.4)
    utilities = np.array(list(enumerate_utilities(problem, [5]).values()))
    utility = problem.compute_utility(allocate_portfolio(problem).weights)
    assert np.count_nonzero(utilities > utility + 1e-9) <= 2


@pytest.mark.parametrize("seed", [3, 4, 5])
def test_fixed_fee_reduces_trades_and_never_loses_to_holding(seed):
    problem = build_neutral_problem(seed, 40, return_std=1e-4, **DOLLAR_NEUTRAL)
    current_weights = solve_convex(problem)
    innovations = np.random.default_rng(0).normal(0, 1e-5, 40)
    problem = replace(
        problem,
        current_weights=current_weights,
        expected_returns=problem.expected_returns + innovations,
        fee=1e-7,
    )
    weights, convex_weights = allocate_portfolio(problem).weights, solve_convex(problem)
    assert np.count_nonzero(weights != current_weights) < np.count_nonzero(convex_weights != current_weights)
    assert problem.compute_utility(weights) >= problem.compute_utility(current_weights)
    assert problem.limits.compute_neutrality_error(weights) < 1e-9
