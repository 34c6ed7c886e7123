"""The convex solvers and the tracking-error limit, against closed forms and plain cvxpy."""

from dataclasses import replace

import clarabel
import cvxpy as cp
import numpy as np
import pytest

from portfolio.allocation import allocate_portfolio
from portfolio.limits import PortfolioLimits
from portfolio.risk import FactorRiskModel
from portfolio.solvers.active_set import solve_dense_qp_batch
from portfolio.solvers.convex import solve_convex, solve_qp_batch, to_min_variance_problem
from tests.portfolio.problems import build_random_problem, build_reference_solver

UNBOUNDED_LIMITS = {"shorts": True, "max_gross": 100.0, "max_weight": 10.0}


@pytest.mark.parametrize("allow_cash", [False, True])
@pytest.mark.parametrize("risk_aversion", [0.01, 5.0, 500.0])
def test_solve_qp_batch_matches_cvxpy_for_each_row(allow_cash, risk_aversion):
    problem = build_random_problem(
        0, 120, holding_count=60, cost=3e-4, method="factor", allow_cash=allow_cash
    )
    problem = replace(problem, risk_aversion=risk_aversion)
    is_selected = np.random.default_rng(0).random((4, 120)) < 0.7
    lower, upper = 0.002 * is_selected, 0.04 * is_selected
    weights, is_solved = solve_qp_batch(problem, (lower, upper), 1.0, problem.current_weights)
    assert is_solved.all()
    assert ((weights >= lower) & (weights <= upper)).all() and weights.sum(axis=1).max() < 1 + 1e-9
    solve = build_reference_solver(problem)
    expected_utilities = [solve(*bounds)[0] for bounds in zip(lower, upper, strict=True)]
    np.testing.assert_allclose(problem.compute_utility(weights), expected_utilities, atol=1e-9)


@pytest.mark.parametrize(("allow_cash", "invested"), [(False, 1.0), (False, 0.8), (True, 1.0), (True, 0.8)])
@pytest.mark.parametrize("cost", [3e-4, 1e-3, 3e-3, 1e-2])
def test_solve_convex_keeps_holdings_only_if_no_trade_repays_its_cost(cost, allow_cash, invested):
    problem = build_random_problem(2, 6, holding_count=4, cost=cost, allow_cash=allow_cash)
    problem = replace(problem, current_weights=invested * problem.current_weights)
    _, expected_weights = build_reference_solver(problem)(*problem.bounds)
    weights = solve_convex(problem)
    np.testing.assert_allclose(weights, expected_weights, atol=1e-5)
    if np.allclose(expected_weights, problem.current_weights, atol=1e-5):
        np.testing.assert_array_equal(weights, problem.current_weights)


def build_tracking_problem(limit, **limits):
    problem = build_random_problem(
        1, 80, holding_count=80, cost=2e-4, method="factor", tracking_error=limit, **limits
    )
    return replace(problem, benchmark_weights=np.full(80, 1 / 80))


@pytest.mark.parametrize("limit", [0.0005, 0.002, 0.1])
def test_tracking_error_limit_matches_cone_constraint(limit):
    problem, weights = build_tracking_problem(limit), cp.Variable(80, nonneg=True)
    cholesky_factor = np.linalg.cholesky(problem.risk.covariance).T
    utility = problem.expected_returns @ weights - 2.5 * cp.sum_squares(cholesky_factor @ weights)
    utility -= problem.linear_cost * cp.norm1(weights - problem.current_weights)
    constraints = [
        cp.sum(weights) == 1,
        cp.norm(cholesky_factor @ (weights - problem.benchmark_weights)) / limit <= 1,
    ]
    cp.Problem(cp.Maximize(1e4 * utility), constraints).solve(cp.CLARABEL)
    actual_weights = allocate_portfolio(problem, is_relaxed=True).weights
    assert problem.compute_tracking_error(actual_weights) <= limit
    np.testing.assert_allclose(actual_weights, weights.value, atol=5e-4)


def test_tracking_error_limit_holds_under_cardinality_constraint():
    problem = build_tracking_problem(0.003, max_holdings=20, max_weight=0.1)
    weights = allocate_portfolio(problem).weights
    assert (
        np.count_nonzero(weights)
        <= 20
        < np.count_nonzero(allocate_portfolio(problem, is_relaxed=True).weights)
    )
    assert 0.85 * 0.003 < problem.compute_tracking_error(weights) <= 0.003


def compute_frontier(problem):
    """Return the minimum-variance weights, and the direction of the efficient frontier from them."""
    covariance = problem.risk.covariance
    min_variance_weights = np.linalg.solve(covariance, np.ones(len(problem)))
    min_variance_weights /= min_variance_weights.sum()
    return min_variance_weights, np.linalg.solve(
        covariance, problem.expected_returns - problem.expected_returns @ min_variance_weights
    )


@pytest.mark.parametrize("loading_scale", [1.0, 0.1, 0.001])
def test_min_variance_matches_closed_form_at_any_scale(loading_scale):
    problem = build_random_problem(0, 50, **UNBOUNDED_LIMITS)
    problem = to_min_variance_problem(
        replace(
            problem,
            risk=FactorRiskModel(problem.risk.loadings * loading_scale, problem.risk.specific_variances),
        )
    )
    assert np.abs(solve_convex(problem) - compute_frontier(problem)[0]).sum() < 1e-5


def test_max_utility_matches_closed_form():
    problem = build_random_problem(1, 20, **UNBOUNDED_LIMITS)
    min_variance_weights, direction = compute_frontier(problem)
    np.testing.assert_allclose(solve_convex(problem), min_variance_weights + direction / 5, atol=1e-5)


def test_volatility_cap_matches_closed_form():
    problem = replace(
        build_random_problem(2, 20, max_volatility=0.01, **UNBOUNDED_LIMITS), risk_aversion=0.01
    )
    min_variance_weights, direction = compute_frontier(problem)
    distance = np.sqrt(
        (0.01**2 - problem.risk.compute_variance(min_variance_weights))
        / problem.risk.compute_variance(direction)
    )
    np.testing.assert_allclose(solve_convex(problem), min_variance_weights + distance * direction, atol=1e-5)


def test_max_sharpe_matches_closed_form():
    problem = replace(build_random_problem(3, 20, return_std=1e-4, **UNBOUNDED_LIMITS), max_sharpe=True)
    tangent = np.linalg.solve(problem.risk.covariance, problem.expected_returns)
    np.testing.assert_allclose(solve_convex(problem), tangent / tangent.sum(), atol=1e-5)


def test_allow_cash_gives_merton_fraction():
    problem = replace(build_random_problem(4, 1, allow_cash=True), expected_returns=np.array([2e-4]))
    assert solve_convex(problem)[0] == pytest.approx(2e-4 / 5 / problem.risk.variances[0], abs=1e-6)


def test_max_sharpe_falls_back_to_min_variance_for_negative_returns():
    problem = build_random_problem(5, 8)
    negative_problem = replace(problem, expected_returns=-np.abs(problem.expected_returns), max_sharpe=True)
    np.testing.assert_allclose(
        allocate_portfolio(negative_problem).weights, solve_convex(to_min_variance_problem(problem))
    )


@pytest.mark.parametrize(
    "limits",
    [
        {},
        {"allow_cash": True},
        {"max_sector": 0.36},
        {"max_turnover": 0.3},
        {"max_volatility": 0.0095},
        {"shorts": True, "max_gross": 1.5, "max_sector": 0.6},
    ],
    ids=str,
)
@pytest.mark.parametrize(("asset_count", "return_std"), [(9, 2e-3), (90, 2e-3), (90, 0)])
def test_solve_convex_matches_cvxpy_with_costs_and_limits(limits, asset_count, return_std):
    problem = build_random_problem(
        6, asset_count, return_std=return_std, holding_count=8, cost=3e-5, max_weight=0.3, **limits
    )
    problem = replace(problem, borrow_cost=1e-4)
    expected_utility, expected_weights = build_reference_solver(problem)(*problem.bounds)
    actual_weights = solve_convex(problem)
    np.testing.assert_allclose(actual_weights, expected_weights, atol=1e-4)
    assert problem.compute_utility(actual_weights) == pytest.approx(expected_utility, abs=1e-9)


def test_impact_approximation_is_close_to_exact_power_law():
    no_impact_problem = build_random_problem(7, 12, holding_count=6, max_weight=0.4)
    problem = replace(no_impact_problem, impact=np.full(12, 2e-3))
    optimal_utility, _ = build_reference_solver(problem)(*problem.bounds)
    actual_utility, no_impact_utility = (
        problem.compute_utility(solve_convex(variant)) for variant in (problem, no_impact_problem)
    )
    assert 0 <= optimal_utility - actual_utility < 0.05 * (optimal_utility - no_impact_utility)


def test_weights_inside_no_trade_region_are_exactly_unchanged():
    problem = build_random_problem(8, 12, return_std=3e-4, holding_count=12, cost=4e-4)
    trades = np.abs(solve_convex(problem) - problem.current_weights)
    assert 0 < np.count_nonzero(trades) < 12
    assert trades[trades > 0].min() > 1e-4


def test_conflicting_limits_keep_fixed_weights_and_minimise_excess_turnover():
    problem = build_random_problem(9, 4, max_weight=0.25, max_turnover=0.05)
    current_weights, fixed_weights = np.array([0.4, 0.5, 0.1, 0.0]), np.array([0.4, np.nan, np.nan, np.nan])
    weights = solve_convex(replace(problem, current_weights=current_weights, fixed_weights=fixed_weights))
    assert weights[:2].tolist() == [0.4, 0.25]
    assert np.abs(weights - current_weights).sum() == pytest.approx(0.5)
    breaches = problem.limits.find_breaches(weights, current_weights, problem.sectors)
    assert breaches == pytest.approx({"max_weight": 0.4, "max_turnover": 0.5})


def test_cap_below_min_volatility_is_met_with_cash():
    problem = build_random_problem(10, 6, max_volatility=0.002)
    weights = solve_convex(problem)
    assert np.sqrt(problem.risk.compute_variance(weights)) == pytest.approx(0.002, rel=1e-5)
    assert weights.sum() < 0.5


def test_solution_is_independent_of_earlier_solves():
    problem = build_random_problem(11, 10)
    expected_weights = solve_convex(problem)
    solve_convex(build_random_problem(12, 10))
    np.testing.assert_array_equal(solve_convex(problem), expected_weights)


def test_solver_failure_keeps_current_weights(monkeypatch):
    solver = clarabel.DefaultSolver

    def create_two_iteration_solver(*arguments):
        settings = clarabel.DefaultSettings()
        settings.verbose, settings.max_iter = False, 2
        return solver(*arguments[:-1], settings)

    monkeypatch.setattr(clarabel, "DefaultSolver", create_two_iteration_solver)
    problem = build_random_problem(13, 10, holding_count=3, shorts=True, max_volatility=0.01)
    allocation = allocate_portfolio(problem)
    np.testing.assert_array_equal(allocation.weights, problem.current_weights)
    assert allocation.failure


@pytest.mark.parametrize("allow_cash", [False, True])
def test_solve_dense_qp_batch_matches_cvxpy(allow_cash):
    problem = build_random_problem(14, 8, holding_count=5, cost=3e-4)
    problem = replace(problem, limits=PortfolioLimits(allow_cash=allow_cash), risk_aversion=25.0)
    is_selected = np.random.default_rng(0).random((30, 8)).argsort(axis=1) < 5
    lower, upper = 0.04 * is_selected, 0.35 * is_selected
    batched_arrays = [
        np.tile(array, (30, *[1] * array.ndim))
        for array in (25 * problem.risk.covariance, problem.expected_returns, problem.current_weights)
    ]
    weights, is_solved = solve_dense_qp_batch(
        *batched_arrays, (lower, upper), problem.linear_cost, 1.0, allow_cash
    )
    solve = build_reference_solver(problem)
    assert is_solved.all()
    np.testing.assert_allclose(
        weights, [solve(*bounds)[1] for bounds in zip(lower, upper, strict=True)], atol=1e-4
    )
