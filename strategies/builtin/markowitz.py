"""Mean-variance (Markowitz) strategies, with optional forecast shrinkage and cardinality search."""

import math
from dataclasses import replace

import bottleneck
import numpy as np

from portfolio.allocation import allocate_portfolio
from portfolio.problem import AllocationProblem
from portfolio.solvers.convex import to_min_variance_problem
from strategies.point_in_time.alpha import AlphaTermStructure, amortize_returns
from strategies.point_in_time.costs import LOT_CASH_BUFFER
from strategies.point_in_time.hyperparameters import AllocatorHyperparameters, compute_guard_scale
from strategies.point_in_time.risk import PRIOR_BIAS
from strategies.situation import Situation, TargetWeights, TradedForecast

TIE_BREAK_RISK_AVERSION = 0.01  # Under a volatility cap, breaks ties in favour of lower variance.


def allocate_markowitz(now: Situation) -> TargetWeights:
    """Return the untuned convex mean-variance portfolio for `now`: no cardinality, minimum weight or lots."""
    problem = _build_problem(
        now, now.term_structure.subtract_rate(now.cash_return), now.default_hyperparameters
    )
    limits = replace(problem.limits, max_holdings=None, min_weight=0.0)
    return _solve_targets(
        now, replace(problem, limits=limits, lot_weight=0.0, cash_reserve_rate=0.0), {}, is_relaxed=True
    )


def allocate_markowitz_msoa(now: Situation) -> TargetWeights:
    """Return the tuned, cardinality-constrained mean-variance portfolio for the raw forecasts of `now`."""
    hyperparameters = now.tune_hyperparameters(is_guarded=False)
    problem = _build_problem(now, now.term_structure.subtract_rate(now.cash_return), hyperparameters)
    return _solve_targets(now, problem, hyperparameters._asdict())


def allocate_markowitz_guarded(now: Situation) -> TargetWeights:
    """Return the tuned mean-variance portfolio for the shrunk forecasts of `now`.

    Shrunk cross-sectional differences are added to the implied returns of equal weights, which
    therefore stay the benchmark. The market-wide forecast instead replaces the prior's mean, in
    proportion to the shrinkage factor.
    """
    hyperparameters = now.tune_hyperparameters(is_guarded=True)
    prior = _compute_prior_returns(now, hyperparameters.risk_aversion)
    alphas = now.shrink_forecasts(now.term_structure.subtract_rate(now.cash_return + prior.mean()))
    problem = _build_problem(now, alphas, hyperparameters, prior, _compute_guard_scale(now, hyperparameters))
    if now.settings.objective == "utility" and (risk := now.active_risk) is not now.risk:
        # The style factors penalize active exposures, so the benchmark's own are priced in.
        benchmark = now.benchmark_weights
        added_covariances = risk.multiply_covariance(benchmark) - now.risk.multiply_covariance(benchmark)
        expected_returns = problem.expected_returns + problem.risk_aversion * added_covariances
        problem = replace(problem, risk=risk, expected_returns=expected_returns)
    trusts = {"trust": now.trust} | {f"trust_{horizon}": trust for horizon, trust in now.trusts.items()}
    return _solve_targets(now, problem, trusts | hyperparameters._asdict())


def _compute_prior_returns(now: Situation, risk_aversion: float) -> np.ndarray:
    """Return the implied excess returns of equal weights; for a single asset, its trailing mean."""
    if len(now.asset_indices) == 1:
        returns = now.past("returns", now.settings.risk_window)
        return np.nansum(returns, axis=0) / max(1, np.isfinite(returns).sum()) - now.cash_return
    return risk_aversion * now.risk.multiply_covariance(now.benchmark_weights)[: len(now.held)]


def _compute_guard_scale(now: Situation, hyperparameters: AllocatorHyperparameters) -> float:
    """Return the factor on the guard's forecasts and costs, which tracks equal weights without trust."""
    if len(now.asset_indices) == 1:
        return 1.0
    holding_bars, cost_weight, risk_aversion = hyperparameters
    position_count = min(len(now.held), now.explicit_limits.max_holdings or len(now.held))
    unit_cost = bottleneck.median(now.estimate_trade_costs(1 / position_count))
    variance = bottleneck.median(now.risk.compute_residual_variances(now.benchmark_weights))
    # A tracking-error limit is corrected for the bias itself. Without confidence, the estimate is unused.
    risk_bias = now.risk_bias if now.confidence and not now.settings.tracking_error else PRIOR_BIAS
    costs = unit_cost, cost_weight / holding_bars / risk_aversion
    return float(compute_guard_scale(now.confidence, risk_bias, costs, variance, 1 / position_count))


def _build_problem(
    now: Situation,
    term_structure: AlphaTermStructure,
    hyperparameters: AllocatorHyperparameters,
    prior: np.ndarray | None = None,
    scale: float = 1.0,
) -> AllocationProblem:
    """Build the allocation problem, with returns and costs amortized over the holding period.

    `scale` multiplies the returns of `term_structure` and the costs, but not the guard's `prior` returns.
    """
    settings, fixed_zeros = now.settings, np.zeros(len(now.fixed_weights))
    holding_bars, cost_weight, risk_aversion = hyperparameters
    limits = now.limits if prior is None else now.explicit_limits
    costs = now.estimate_trade_costs(1 / min(len(now.held), now.holding_count))
    holding_returns = term_structure.compute_holding_returns(holding_bars, now.rebalance_bars)
    excess_returns = holding_returns if prior is None else holding_returns + prior.mean() * holding_bars
    now.traded_forecast = (
        TradedForecast(excess_returns, holding_bars, "cash")
        if now.limits.allow_cash
        else TradedForecast(excess_returns - excess_returns.mean(), holding_bars, "the average stock")
    )
    expected, amortization_bars = amortize_returns(
        term_structure.interpolate_returns(now.rebalance_bars),
        holding_returns,
        cost_weight * costs,
        (now.rebalance_bars, holding_bars),
        np.full(len(costs), 1 / len(costs)),
        now.limits.allow_cash and not settings.is_dollar_neutral,
    )
    expected, cost_rate = scale * expected, scale * cost_weight / amortization_bars.item()
    if settings.objective == "min-variance":  # The forecasts must not set the weight of its costs either.
        cost_rate = cost_weight / holding_bars
    if prior is not None:
        # The prior is a long-term view. A few bars of it cannot repay the entry cost, so that is waived.
        waived_cost = ((costs - now.spreads).max() + now.spreads.min()) * now.limits.allow_cash
        expected = expected + prior + waived_cost * cost_rate
    problem = AllocationProblem(
        expected_returns=np.concatenate([expected, fixed_zeros]),
        risk=now.risk,
        current_weights=now.all_current_weights,
        fixed_weights=np.concatenate([np.full(len(expected), np.nan), now.fixed_weights]),
        sectors=now.sector_ids,
        impact=now.impact * cost_rate,
        limits=now.add_neutrality(limits, settings.neutral),
        risk_aversion=risk_aversion,
        linear_cost=(now.cost + now.all_spreads) * cost_rate,
        max_trade_weight=now.max_trade_weights,
        fee=settings.fee / now.equity * cost_rate,
        borrow_cost=now.borrow_rate * now.limits.shorts,
        benchmark_weights=now.benchmark_weights,
    )
    if settings.lot and not settings.volatility_target:  # Rescaled weights would not be whole lots.
        lot_weights = np.concatenate([now.lot_values / now.equity, fixed_zeros + 1])
        reserve_rate = LOT_CASH_BUFFER + bottleneck.median(costs)
        problem = replace(problem, lot_weight=lot_weights, cash_reserve_rate=reserve_rate)
    return _apply_objective(now, problem)


def _solve_targets(
    now: Situation, problem: AllocationProblem, diagnostics: dict[str, float], is_relaxed: bool = False
) -> TargetWeights:
    """Return the solution of `problem`, or the current weights if the solver fails, with `diagnostics`."""
    net_exposure = problem.current_weights.sum()
    if now.settings.volatility_target and not problem.limits.allow_cash and net_exposure > 0:
        # Undo the holdings' volatility scaling, so that costs compare them with unscaled targets.
        problem = replace(
            problem,
            current_weights=np.where(
                problem.is_free,
                problem.current_weights * problem.budget / net_exposure,
                problem.current_weights,
            ),
        )
    allocation = allocate_portfolio(problem, is_relaxed)
    weights = now.held if allocation.failure else allocation.weights[: len(now.held)]
    # The selection search does not run MSOA. Its column is 0, or NaN where `swap_gain` is.
    gains = {"msoa_gain": 0 * allocation.swap_gain, "swap_gain": allocation.swap_gain}
    return TargetWeights(weights, problem.limits, gains | diagnostics, allocation.failure, is_optimized=True)


def _apply_objective(now: Situation, problem: AllocationProblem) -> AllocationProblem:
    """Return `problem` with the objective and the per-bar risk limits of the settings."""
    settings = now.settings
    if settings.tracking_error:
        limit = settings.tracking_error / math.sqrt(now.periods_per_year) / now.risk_bias
        problem = replace(problem, limits=replace(problem.limits, tracking_error=limit))
    if settings.objective == "utility":
        return problem
    if settings.max_volatility is not None:
        cap = settings.max_volatility / math.sqrt(now.periods_per_year)
        return replace(
            problem, limits=replace(problem.limits, max_volatility=cap), risk_aversion=TIE_BREAK_RISK_AVERSION
        )
    # With cash allowed, the minimum variance is zero and the maximum-Sharpe scale is undetermined.
    fully_invested = replace(problem, limits=replace(problem.limits, allow_cash=False))
    return (
        replace(fully_invested, max_sharpe=True)
        if settings.objective == "max-sharpe"
        else to_min_variance_problem(fully_invested)
    )
