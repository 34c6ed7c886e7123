"""Allocation problems for tests, and an independent reference solver."""

from dataclasses import replace
from functools import cache
from itertools import combinations

import cvxpy as cp
import numpy as np
import pandas as pd

from portfolio.limits import PortfolioLimits
from portfolio.problem import AllocationProblem
from portfolio.risk import estimate_risk
from tests.markets import SHARED_DIRECTORY


def simulate_factor_returns(rng, asset_count, bar_count=252):
    common_returns = rng.normal(0, 0.008, (bar_count, 2)) @ rng.uniform(
        [[0.5], [-1]], [[1.5], [1]], (2, asset_count)
    )
    return common_returns + rng.normal(0, 0.012, (bar_count, asset_count)) * rng.uniform(
        0.6, 1.6, asset_count
    )


@cache
def load_real_returns():
    """Return the daily returns of the shared US stocks that traded from 2005 on."""
    closes = {
        path.name: pd.read_csv(path, index_col="Date")["Adj Close"]
        for path in sorted((SHARED_DIRECTORY / "data/us").iterdir())
    }
    return pd.DataFrame(closes).sort_index().loc["2005":].dropna(axis=1).pct_change().to_numpy()[1:]


def sample_real_returns(rng, asset_count):
    returns = load_real_returns()
    start_index = rng.integers(len(returns) - 252)
    return returns[start_index : start_index + 252, rng.choice(returns.shape[1], asset_count, replace=False)]


def build_problem(returns, rng, return_std=1e-3, holding_count=0, cost=0.0, method="ledoit-wolf", **limits):
    asset_count = returns.shape[1]
    current_weights = np.zeros(asset_count)
    current_weights[rng.choice(asset_count, holding_count, replace=False)] = (
        rng.dirichlet(np.full(holding_count, 5.0)) if holding_count else 0
    )
    risk = estimate_risk(returns, method, 1e-4)
    problem = AllocationProblem.from_cash(
        rng.normal(3e-4, return_std, asset_count), risk, PortfolioLimits(**limits), risk_aversion=5.0
    )
    return replace(
        problem, current_weights=current_weights, linear_cost=cost, sectors=np.arange(asset_count) % 3
    )


def build_random_problem(seed, asset_count, **options):
    rng = np.random.default_rng(seed)
    return build_problem(simulate_factor_returns(rng, asset_count), rng, **options)


def build_reference_solver(problem):
    """Return a function from weight bounds to the optimal utility and weights, by plain cvxpy."""
    limits, asset_count = problem.limits, len(problem)
    weights, lower, upper = cp.Variable(asset_count), cp.Parameter(asset_count), cp.Parameter(asset_count)
    trades, variance = (
        cp.abs(weights - problem.current_weights),
        cp.quad_form(weights, problem.risk.covariance),
    )
    utility = (
        problem.expected_returns @ weights
        - problem.risk_aversion / 2 * variance
        - problem.linear_cost * cp.sum(trades)
    )
    utility -= problem.borrow_cost * cp.sum(cp.neg(weights))
    if problem.impact.any():
        utility -= problem.impact @ trades**1.5
    constraints = [weights >= lower, weights <= upper, cp.norm1(weights) <= limits.max_gross]
    constraints.append(cp.sum(weights) <= 1 if limits.allow_cash else cp.sum(weights) == 1)
    if limits.max_sector:
        constraints += [
            cp.norm1(weights[problem.sectors == sector_index]) <= limits.max_sector
            for sector_index in range(3)
        ]
    if limits.neutral_loadings is not None:
        constraints.append(weights @ limits.neutral_loadings == 0)
    if limits.max_turnover:
        constraints.append(cp.sum(trades) <= limits.max_turnover)
    if limits.max_volatility:
        constraints.append(variance / limits.max_volatility**2 <= 1)
    program = cp.Problem(cp.Maximize(1e4 * utility), constraints)

    def solve_within_bounds(low, high):
        lower.value, upper.value = low, high
        program.solve(cp.CLARABEL)
        return program.value / 1e4, weights.value

    return solve_within_bounds


def enumerate_utilities(problem, cardinalities):
    """Return the optimal utility of every set of assets whose size is in `cardinalities`."""
    solve, limits, utilities = build_reference_solver(problem), problem.limits, {}
    for cardinality in cardinalities:
        for asset_indices in combinations(range(len(problem)), cardinality):
            is_selected = np.isin(np.arange(len(problem)), asset_indices)
            utilities[asset_indices] = solve(
                is_selected * limits.min_weight, is_selected * limits.max_weight
            )[0]
    return utilities
