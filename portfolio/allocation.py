"""The allocator's entry point: solve an `AllocationProblem` under all of its constraints."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
import scipy

from portfolio.cardinality.refinement import Allocation, refine_allocation
from portfolio.problem import AllocationProblem, NoPortfolioError, SolveError
from portfolio.solvers.convex import solve_convex, to_min_variance_problem

MAX_RISK_AVERSION = 1e5
TRACKING_ERROR_TARGET_FRACTION = 0.998  # Keeps an approximate root within the limit.
MAX_RETRIES = 4


def allocate_portfolio(problem: AllocationProblem, is_relaxed: bool = False) -> Allocation:
    """Return the optimal allocation for `problem`, or the current weights if the solver fails.

    With `is_relaxed`, return the solution of the convex relaxation, which ignores the cardinality limit,
    the minimum weight, fixed fees and lots. If no portfolio has a positive expected excess return, a
    maximum-Sharpe problem falls back to minimum variance.
    """

    def build_allocation(problem: AllocationProblem, convex_weights: np.ndarray) -> Allocation:
        return Allocation(convex_weights) if is_relaxed else refine_allocation(problem, convex_weights)

    if not problem.is_free.any():
        return Allocation(problem.fixed_portfolio)
    try:
        if problem.limits.tracking_error is not None:
            return allocate_within_tracking_error(problem, build_allocation)
        return build_allocation(problem, solve_convex(problem))
    except SolveError as error:
        if problem.max_sharpe and isinstance(error, NoPortfolioError):
            return allocate_portfolio(to_min_variance_problem(problem), is_relaxed)
        if problem.limits.max_volatility is not None and isinstance(error, NoPortfolioError):
            return Allocation(
                problem.fixed_portfolio
            )  # Even the minimum position exceeds the volatility cap.
        return Allocation(
            np.where(problem.is_free, problem.current_weights, problem.fixed_portfolio), failure=str(error)
        )


def allocate_within_tracking_error(
    problem: AllocationProblem, build_allocation: Callable[[AllocationProblem, np.ndarray], Allocation]
) -> Allocation:
    """Solve `problem` under its tracking-error limit, by root finding on a Lagrange multiplier.

    `build_allocation` maps a problem and its convex solution to the final allocation, which may
    have a larger tracking error. If the limit is infeasible, return the closest allocation found.
    """
    limit = problem.limits.tracking_error
    assert limit is not None

    @cache
    def solve_penalized(log_multiplier: float) -> np.ndarray:
        return solve_convex(_add_tracking_penalty(problem, log_multiplier))

    def compute_log_excess(log_multiplier: float) -> float:
        """Solve at `log_multiplier`, and return log(tracking error / its target), at least log(0.001)."""
        return math.log(
            max(
                problem.compute_tracking_error(solve_penalized(log_multiplier))
                / (TRACKING_ERROR_TARGET_FRACTION * limit),
                1e-3,
            )
        )

    log_multiplier, max_log_multiplier = 0.0, math.log(MAX_RISK_AVERSION / problem.risk_aversion)
    while compute_log_excess(log_multiplier) > 0 and log_multiplier < max_log_multiplier:
        log_multiplier += 2
    if log_multiplier and compute_log_excess(log_multiplier) < 0:
        log_multiplier = scipy.optimize.brentq(
            compute_log_excess, log_multiplier - 2, log_multiplier, xtol=1e-3
        )

    best_allocation = build_allocation(
        _add_tracking_penalty(problem, log_multiplier), solve_penalized(log_multiplier)
    )
    for _ in range(MAX_RETRIES):
        if (
            tracking_error := problem.compute_tracking_error(best_allocation.weights)
        ) <= limit or log_multiplier >= max_log_multiplier:
            break
        log_multiplier += min(0.3 + 4 * math.log(tracking_error / limit), 1.5)
        candidate = build_allocation(
            _add_tracking_penalty(problem, log_multiplier), solve_penalized(log_multiplier)
        )
        if problem.compute_tracking_error(candidate.weights) >= tracking_error:
            break
        best_allocation = candidate
    return best_allocation


def _add_tracking_penalty(problem: AllocationProblem, log_multiplier: float) -> AllocationProblem:
    """Scale the risk aversion by `exp(log_multiplier)`, applying the increase to active risk only.

    This equals raising each expected return by the increase times the asset's covariance with the
    benchmark.
    """
    added_aversion = problem.risk_aversion * math.expm1(log_multiplier)
    expected_returns = problem.expected_returns + added_aversion * problem.risk.multiply_covariance(
        problem.benchmark_portfolio
    )
    return replace(
        problem, expected_returns=expected_returns, risk_aversion=problem.risk_aversion + added_aversion
    )
