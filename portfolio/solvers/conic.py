"""The general convex mean-variance problem in cvxpy, compiled once per problem structure."""

import threading
import warnings
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from portfolio.problem import (
    IDLE_CASH_PENALTY,
    NEUTRALITY_PENALTY,
    TURNOVER_PENALTY,
    AllocationProblem,
    NoPortfolioError,
    SolveError,
)
from portfolio.risk import FactorRiskModel

IMPACT_TANGENT_POINTS = (0.0, *(0.5**halvings for halvings in range(11)))
CLARABEL_OPTIONS = {
    "direct_solve_method": "qdldl",  # one thread
    "input_sparse_dropzeros": True,
    # Far tighter than Clarabel's defaults, so that the status "almost solved" is still accurate.
    **dict.fromkeys(("reduced_tol_gap_abs", "reduced_tol_gap_rel", "reduced_tol_feas"), 1e-7),
}
CLARABEL_ATTEMPTS = (
    {"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "max_step_fraction": 0.99},
    {"tol_gap_abs": 1e-8, "tol_gap_rel": 1e-8, "max_step_fraction": 0.8},
)
"""Options to try in order. The first is more accurate, but can stall on a cone constraint."""
_PROGRAM_LOCK = threading.Lock()
"""Held from building a program to reading its solution: a cached program stores its parameter values."""


class ProgramStructure(NamedTuple):
    """The dimensions and optional terms that determine a compiled program; its cache key."""

    asset_count: int
    factor_count: int
    sector_count: int
    neutrality_count: int
    has_shorts: bool
    has_turnover_cap: bool
    has_impact: bool
    has_volatility_cap: bool
    max_sharpe: bool


def solve_conic(problem: AllocationProblem, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Solve `problem` within the weight bounds `lower` and `upper`; return Clarabel's raw weights.

    Daily returns are too small for the solver's tolerances, so the objective is expressed in units
    of `objective_scale`, and risk in units of the volatility cap or of a typical asset's volatility.

    Raises:
        NoPortfolioError: In a maximum-Sharpe problem, no portfolio has a positive net return.
        SolveError: The problem is infeasible, or the solver did not converge.
    """
    limits, risk, scale = problem.limits, problem.risk, problem.objective_scale
    if risk.loadings.shape[1] > len(problem):
        risk = FactorRiskModel.from_covariance(risk.covariance)
    has_volatility_cap = limits.max_volatility is not None
    volatility_unit = (
        problem.volatility_cap if has_volatility_cap else np.sqrt(problem.risk.variances.sum() / len(problem))
    )
    structure = ProgramStructure(
        asset_count=len(problem),
        factor_count=risk.loadings.shape[1],
        sector_count=0 if limits.max_sector is None else len(problem.sector_membership),
        neutrality_count=0 if limits.neutral_loadings is None else limits.neutral_loadings.shape[1],
        has_shorts=bool(lower.min() < 0),
        has_turnover_cap=limits.max_turnover is not None,
        has_impact=bool(problem.impact.any()),
        has_volatility_cap=has_volatility_cap,
        max_sharpe=problem.max_sharpe,
    )
    parameter_values = {
        name: getattr(problem, name) / scale
        for name in ("expected_returns", "linear_costs", "liquidation_cost", "borrow_cost", "impact")
    }
    parameter_values |= {
        "current_weights": problem.current_weights,
        "lower": lower,
        "upper": upper,
        "budget": min(problem.budget, upper.sum()),
        "penalize_cash": float(not limits.allow_cash),
        "gross_cap": problem.gross_cap,
        "max_turnover": limits.max_turnover,
        "neutral_loadings": limits.neutral_loadings,
        "loadings": risk.loadings.T / volatility_unit,
        "specific_volatilities": np.sqrt(risk.specific_variances) / volatility_unit,
        "factor_risk_coefficient": problem.risk_aversion * volatility_unit**2 / scale,
        "specific_risk_coefficients": problem.risk_aversion * risk.specific_variances / scale,
    }
    if structure.sector_count:
        parameter_values |= {
            "sector_membership": problem.sector_membership,
            "sector_caps": problem.sector_caps,
        }
    with _PROGRAM_LOCK:
        solution = _run_solver(_build_program(structure), parameter_values)
    weights = solution["weights"]
    if problem.max_sharpe:
        # If a positive net return is feasible, the homogenizer grows until the risk cap is active.
        is_risk_cap_active = risk.compute_variance(weights) > 0.98 * volatility_unit**2
        if (
            not is_risk_cap_active
            or replace(problem, fee=0).compute_net_return(weights := weights / solution["homogenizer"]) <= 0
        ):
            raise NoPortfolioError("no portfolio expects to beat cash")
    return weights


def _run_solver(program: cp.Problem, parameter_values: dict) -> dict[str, np.ndarray]:
    """Solve `program` and return its variables by name. Cold starts make solves independent."""
    for name, parameter in program.param_dict.items():
        parameter.value = parameter_values[name]
    for attempt_options in CLARABEL_ATTEMPTS:
        with suppress(cp.SolverError), warnings.catch_warnings(action="ignore", category=UserWarning):
            program.solve(
                cp.CLARABEL, warm_start=False, enforce_dpp=True, **CLARABEL_OPTIONS, **attempt_options
            )
            if program.status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
                return {name: np.array(variable.value) for name, variable in program.var_dict.items()}
            if program.status == cp.INFEASIBLE:
                raise SolveError("no weights fit the limits")
    raise SolveError("Clarabel found no accurate answer")


@lru_cache(maxsize=64)
def _build_program(structure: ProgramStructure) -> cp.Problem:
    """Build the parametrised cvxpy program for `structure`.

    The Sharpe ratio is maximised by homogenisation: the weights are scaled by a free variable under
    a unit risk cap, and divided by it afterwards. For other objectives that variable is 1.
    """

    def create_vector_parameter(name: str) -> cp.Parameter:
        return cp.Parameter(structure.asset_count, name=name)

    def create_scalar_parameter(name: str) -> cp.Parameter:
        return cp.Parameter(name=name)

    weights, trades = cp.Variable(structure.asset_count, name="weights"), cp.Variable(structure.asset_count)
    homogenizer = cp.Variable(name="homogenizer") if structure.max_sharpe else cp.Constant(1.0)
    idle_cash = cp.Variable()
    weight_changes = weights - homogenizer * create_vector_parameter("current_weights")
    net_return = (
        create_vector_parameter("expected_returns") @ weights
        - create_vector_parameter("linear_costs") @ trades
        - homogenizer * create_scalar_parameter("liquidation_cost")
    )
    penalty = IDLE_CASH_PENALTY * create_scalar_parameter("penalize_cash") * idle_cash
    constraints = [
        weights >= homogenizer * create_vector_parameter("lower"),
        weights <= homogenizer * create_vector_parameter("upper"),
        trades >= weight_changes,
        trades >= -weight_changes,
        cp.sum(weights) + idle_cash == homogenizer * create_scalar_parameter("budget"),
        idle_cash >= 0,
    ]
    absolute_weights: cp.Expression = weights
    if structure.has_shorts:
        shorts = cp.Variable(structure.asset_count)
        absolute_weights = weights + 2 * shorts
        net_return -= create_scalar_parameter("borrow_cost") * cp.sum(shorts)
        constraints += [
            shorts >= 0,
            shorts >= -weights,
            cp.sum(absolute_weights) <= homogenizer * create_scalar_parameter("gross_cap"),
        ]
    if structure.sector_count:
        sector_membership = cp.Parameter(
            (structure.sector_count, structure.asset_count), name="sector_membership"
        )
        constraints.append(
            sector_membership @ absolute_weights
            <= homogenizer * cp.Parameter(structure.sector_count, name="sector_caps")
        )
    if structure.neutrality_count:
        neutral_loadings = cp.Parameter(
            (structure.asset_count, structure.neutrality_count), name="neutral_loadings"
        )
        penalty += NEUTRALITY_PENALTY * cp.norm1(weights @ neutral_loadings)
    if structure.has_turnover_cap:
        excess_turnover = cp.Variable()
        penalty += TURNOVER_PENALTY * excess_turnover
        constraints += [
            excess_turnover >= 0,
            cp.sum(trades) <= homogenizer * create_scalar_parameter("max_turnover") + excess_turnover,
        ]
    if structure.has_impact:
        # Tangents approximate trades^1.5 within 5%. An exact cone leaves tiny trades in untraded assets.
        impact_terms = cp.Variable(structure.asset_count)
        net_return -= create_vector_parameter("impact") @ impact_terms
        constraints += [
            impact_terms >= 1.5 * point**0.5 * trades - 0.5 * point**1.5 * homogenizer
            for point in IMPACT_TANGENT_POINTS
        ]

    exposures = cp.Variable(structure.factor_count)
    constraints.append(
        exposures == cp.Parameter((structure.factor_count, structure.asset_count), name="loadings") @ weights
    )
    if structure.max_sharpe or structure.has_volatility_cap:
        constraints.append(
            cp.norm(
                cp.hstack([exposures, cp.multiply(create_vector_parameter("specific_volatilities"), weights)])
            )
            <= 1
        )
    if structure.max_sharpe:
        return cp.Problem(cp.Minimize(penalty - net_return), [*constraints, homogenizer >= 0])
    factor_risk = cp.Parameter(name="factor_risk_coefficient", nonneg=True) * cp.sum_squares(exposures)
    specific_risk = cp.Parameter(
        structure.asset_count, name="specific_risk_coefficients", nonneg=True
    ) @ cp.square(weights)
    return cp.Problem(cp.Minimize((factor_risk + specific_risk) / 2 + penalty - net_return), constraints)
