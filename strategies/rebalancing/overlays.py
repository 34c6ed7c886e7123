"""Overlays on any strategy's weights: volatility target, limits, turnover and no-trade band.

Arrays here cover `Situation.asset_indices`.
"""

import math
from dataclasses import replace

import numpy as np

from portfolio.allocation import allocate_portfolio
from portfolio.cardinality.diving import MIN_GROSS_RATIO
from portfolio.cardinality.refinement import Allocation
from portfolio.limits import WEIGHT_TOLERANCE, PortfolioLimits
from portfolio.problem import AllocationProblem
from portfolio.risk import FactorRiskModel
from strategies.rebalancing.turnover import limit_turnover
from strategies.situation import Situation, TargetWeights

TIE_BREAK_SCALE = 0.01
RESCALING_BAND = 0.05  # Relative to the position; stops a volatility target from trading on every bar.
MAX_RELATIVE_BAND = 0.5
BAND_WIDTH_SPREADS = 10  # The relative no-trade band, in multiples of the asset's bid-ask spread.


def apply_overlays(now: Situation, targets: TargetWeights) -> Allocation:
    """Return the final weights of `now.asset_indices`, given a strategy's `targets` for its symbols."""
    limits, target_volatility = targets.limits, now.settings.volatility_target
    weights = np.concatenate([targets.weights, now.fixed_weights])
    if limits is None:
        return Allocation(
            _apply_no_trade_band(now, weights, PortfolioLimits(max_gross=np.inf), is_optimized=False)
        )
    if target_volatility:
        weights[: len(now.held)] *= _compute_volatility_scale(now, targets.weights, limits, target_volatility)
    allocation = Allocation(weights)
    if target_volatility or not targets.is_optimized:
        allocation = _enforce_limits(now, weights, limits)
    return allocation._replace(
        weights=_apply_no_trade_band(now, allocation.weights, limits, targets.is_optimized)
    )


def _enforce_limits(now: Situation, weights: np.ndarray, limits: PortfolioLimits) -> Allocation:
    """Enforce `limits` on `weights`. Turnover is limited last, and yields to the other limits."""
    other_limits = replace(limits, max_turnover=None)
    allocation = _project_onto_limits(now, _scale_to_budget(now, weights, other_limits), other_limits)
    if allocation.failure or limits.max_turnover is None:
        return allocation
    weights = limit_turnover(now, allocation.weights, other_limits, limits.max_turnover)
    if limits.neutral_loadings is None or weights is allocation.weights:
        return _project_onto_limits(now, weights, other_limits)
    # Restoring neutrality also uses turnover. If whole positions cannot, all move part of the way.
    replaced = _project_onto_limits(now, weights, limits)
    is_invested = np.abs(replaced.weights).sum() >= MIN_GROSS_RATIO * np.abs(weights).sum()
    if is_invested and "max_turnover" not in now.find_breaches(replaced.weights, limits):
        return replaced
    return _solve_projection(now, allocation.weights, limits, is_excluded=np.zeros(len(now.held), bool))


def _compute_volatility_scale(
    now: Situation, weights: np.ndarray, limits: PortfolioLimits, target_volatility: float
) -> float:
    """Return the factor that scales `weights` to the annual `target_volatility`, within `limits`."""
    if not weights.any():
        return 1.0
    variance = now.risk.compute_variance(np.concatenate([weights, np.zeros(len(now.fixed_weights))]))
    sizes = np.abs(weights)
    max_scale = min(
        limits.max_weight / sizes.max(), (limits.max_gross - np.abs(now.fixed_weights).sum()) / sizes.sum()
    )
    if weights.sum() > WEIGHT_TOLERANCE:
        max_scale = min(max_scale, now.budget / weights.sum())
    return min(target_volatility / math.sqrt(variance * now.periods_per_year), max(max_scale, 1.0))


def _scale_to_budget(now: Situation, weights: np.ndarray, limits: PortfolioLimits) -> np.ndarray:
    """Scale down the purchases in `weights` to the available cash."""
    excess = weights.sum() - max(limits.budget, now.fixed_weights.sum())
    if excess <= WEIGHT_TOLERANCE:
        return weights
    purchases = np.maximum(weights - np.maximum(now.all_current_weights, 0), 0)
    return weights - purchases * min(1.0, excess / purchases.sum()) if purchases.any() else weights


def _project_onto_limits(now: Situation, weights: np.ndarray, limits: PortfolioLimits) -> Allocation:
    """Return the nearest weights that satisfy `limits`, or that breach as few as is feasible."""
    if weights.sum() <= limits.budget + WEIGHT_TOLERANCE and not now.find_breaches(weights, limits):
        return Allocation(weights)
    is_zero = weights[: len(now.held)] == 0
    if limits.neutral_loadings is None:
        return _solve_projection(now, weights, limits, is_excluded=is_zero & (now.held == 0))
    allocation = _solve_projection(now, weights, limits, is_excluded=is_zero)
    if limits.compute_neutrality_error(allocation.weights) > WEIGHT_TOLERANCE:
        # A holding that cannot be traded needs a hedge from outside the targets.
        return _solve_projection(now, weights, limits, is_excluded=np.zeros(len(now.held), bool))
    return allocation


def _solve_projection(
    now: Situation,
    weights: np.ndarray,
    limits: PortfolioLimits,
    is_excluded: np.ndarray,
    bands: np.ndarray | float = 0.0,
) -> Allocation:
    """Minimize the squared distance to `weights` under `limits`, without the symbols in `is_excluded`.

    A position is not traded while it is within its entry of `bands` of its optimum. An asset that has
    neither a position nor a target is used only if neutrality requires it.
    """
    tradable_count = len(now.held)
    # Equal weights tie under a cardinality limit. Prefer the higher alpha, then the lower variance.
    ranks = np.lexsort(
        (-now.risk.variances[:tradable_count], now.holding_period_alpha * np.sign(weights[:tradable_count]))
    ).argsort()
    hessian_diagonal = 1 + TIE_BREAK_SCALE * np.concatenate(
        [ranks / max(1, tradable_count), np.zeros(len(now.fixed_weights))]
    )
    max_weight = min(limits.max_weight, limits.max_gross)
    projection = AllocationProblem.from_cash(
        hessian_diagonal * weights,
        FactorRiskModel(np.zeros((len(weights), 1)), hessian_diagonal),
        replace(limits, allow_cash=True, max_weight=max_weight, max_volatility=None, tracking_error=None),
        risk_aversion=1.0,
    )
    is_unused = (weights == 0) & (now.all_current_weights == 0) & (limits.neutral_loadings is not None)
    fixed_weights = np.concatenate([np.where(is_excluded, 0.0, np.nan), now.fixed_weights])
    return allocate_portfolio(
        replace(
            projection,
            current_weights=now.all_current_weights,
            fixed_weights=fixed_weights,
            sectors=now.sector_ids,
            linear_cost=np.where(is_unused, max_weight, bands),
        )
    )


def _apply_no_trade_band(
    now: Situation, weights: np.ndarray, limits: PortfolioLimits, is_optimized: bool
) -> np.ndarray:
    """Skip small changes to open positions, unless a limit requires them.

    Optimized weights already account for spreads, so spreads do not widen their band.
    """
    current_weights, target_volatility = now.all_current_weights, now.settings.volatility_target
    if is_optimized and not (target_volatility or now.settings.band):
        return weights
    relative_band = np.maximum(
        RESCALING_BAND * bool(target_volatility),
        2 * BAND_WIDTH_SPREADS * now.all_spreads * (not is_optimized),
    )
    band = np.maximum(
        now.settings.band, np.minimum(relative_band, MAX_RELATIVE_BAND) * np.abs(current_weights)
    )
    if not band.any():
        return weights
    is_within_band = (np.abs(weights - current_weights) < band) & (weights * current_weights > 0)
    is_within_band &= (np.abs(current_weights) <= limits.max_weight) & (
        np.abs(current_weights) >= limits.min_weight
    )
    banded = _scale_to_budget(now, np.where(is_within_band, current_weights, weights), limits)
    if limits.compute_neutrality_error(banded) > WEIGHT_TOLERANCE and is_within_band.any():
        is_excluded = weights[: len(now.held)] == 0
        banded = _solve_projection(now, weights, limits, is_excluded, band * is_within_band).weights
    old_breaches, new_breaches = (now.find_breaches(candidate, limits) for candidate in (weights, banded))
    exceeds_budget = banded.sum() > max(limits.budget, weights.sum()) + WEIGHT_TOLERANCE
    # A small suspended position may already breach min_weight, which would hide a new breach of it.
    is_below_minimum = ((np.abs(banded) < limits.min_weight - WEIGHT_TOLERANCE) & (banded != weights)).any()
    return (
        weights if exceeds_budget or is_below_minimum or new_breaches.keys() - old_breaches.keys() else banded
    )
