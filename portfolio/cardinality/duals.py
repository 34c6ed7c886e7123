"""Estimates of the Lagrange multipliers at given weights."""

import numpy as np

from portfolio.problem import AllocationProblem


def estimate_budget_multiplier(problem: AllocationProblem, weights: np.ndarray) -> float:
    """Estimate the Lagrange multiplier of the budget constraint of `problem` at `weights`.

    It is the mean marginal utility, net of costs, of the positions that are not at a bound.
    """
    is_interior = _find_interior_positions(problem, weights)
    is_included = is_interior if is_interior.any() else problem.is_free & (weights != 0)
    if not is_included.any() or (problem.limits.allow_cash and weights.sum() < 0.99 * problem.budget):
        return 0.0
    marginal_returns = problem.compute_utility_gradient(weights) - problem.linear_costs * np.sign(
        weights - problem.current_weights
    )
    multiplier = float(marginal_returns[is_included].mean())
    return max(multiplier, 0.0) if problem.limits.allow_cash else multiplier


def estimate_implied_risk_aversion(problem: AllocationProblem, optimal_weights: np.ndarray) -> float:
    """Estimate the risk aversion at which `optimal_weights` maximise mean-variance utility.

    It exceeds or replaces the risk aversion of `problem` only under a binding volatility cap or the
    maximum-Sharpe objective.
    """
    if problem.limits.max_volatility is None and not problem.max_sharpe:
        return problem.risk_aversion
    variance = problem.risk.compute_variance(optimal_weights)
    if problem.max_sharpe:
        return max(
            float(problem.compute_net_return(optimal_weights) / variance), problem.risk_aversion / 1000
        )
    is_interior, is_fully_invested = (
        _find_interior_positions(problem, optimal_weights),
        optimal_weights.sum() > 0.999 * problem.budget,
    )
    if variance < 0.99 * problem.volatility_cap**2 or is_interior.sum() <= is_fully_invested:
        return problem.risk_aversion
    # For each interior position: net return = budget multiplier + risk aversion * covariance.
    net_returns = problem.expected_returns - problem.linear_costs * np.sign(
        optimal_weights - problem.current_weights
    )
    regressors = np.column_stack(
        [
            problem.risk.multiply_covariance(optimal_weights),
            np.full(len(problem), variance * is_fully_invested),
        ]
    )
    return max(
        float(np.linalg.lstsq(regressors[is_interior], net_returns[is_interior])[0][0]), problem.risk_aversion
    )


def _find_interior_positions(problem: AllocationProblem, weights: np.ndarray) -> np.ndarray:
    """Return a mask of the traded weights that lie strictly inside their bounds."""
    lower, upper = problem.bounds
    exceeds_min_weight = np.abs(weights) > problem.limits.min_weight
    return exceeds_min_weight & (weights > lower) & (weights < upper) & (weights != problem.current_weights)
