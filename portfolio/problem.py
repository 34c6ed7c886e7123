"""The single-period mean-variance problem.

Returns, variances and costs are per bar and per unit of equity.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from portfolio.limits import WEIGHT_TOLERANCE, PortfolioLimits
from portfolio.risk import FactorRiskModel

# If constraints conflict, turnover is relaxed first, the budget second and neutrality last. These penalty
# coefficients are in units of `objective_scale`, and far exceed any gain from a violation.
TURNOVER_PENALTY = 10.0
IDLE_CASH_PENALTY = 100.0
NEUTRALITY_PENALTY = 10_000.0

_PER_ASSET_FIELDS = (
    "expected_returns",
    "current_weights",
    "fixed_weights",
    "sectors",
    "impact",
    "linear_cost",
    "max_trade_weight",
    "lot_weight",
    "benchmark_weights",
)

Bounds = tuple[np.ndarray, np.ndarray]
"""Lower and upper weight bounds, each of shape (assets,) or (batch, assets)."""


class SolveError(Exception):
    """The solver found no accurate solution. The message is recorded in the run's events."""


class NoPortfolioError(SolveError):
    """The solver succeeded, but no acceptable portfolio satisfies the limits."""


@dataclass(frozen=True, eq=False)
class AllocationProblem:
    """One date's mean-variance problem, with transaction costs and constraints.

    The objective is `expected return - costs - risk_aversion / 2 * variance`, or the Sharpe ratio
    if `max_sharpe` is set. Arrays have shape (assets,). Methods that evaluate `weights` accept
    shape (assets,) or (batch, assets), and return one value per portfolio.
    """

    expected_returns: np.ndarray
    """Expected returns in excess of the cash rate."""
    risk: FactorRiskModel
    current_weights: np.ndarray
    fixed_weights: np.ndarray
    """The weight of each position that the optimiser may not change; NaN for free assets."""
    sectors: np.ndarray
    """The zero-based sector index of each asset."""
    impact: np.ndarray
    """Market impact: trading a weight `d` costs `linear_cost * |d| + impact * |d|^1.5 + fee`."""
    limits: PortfolioLimits
    risk_aversion: float
    linear_cost: np.ndarray | float = 0.0
    max_trade_weight: np.ndarray | float = np.inf
    """The largest change of each weight that the volume allows. Opening or closing a position may
    exceed it, over several bars, where the position limits require that."""
    fee: float = 0.0
    lot_weight: np.ndarray | float = 0.0
    """The weight of one lot. Zero for all assets allows fractional shares."""
    cash_reserve_rate: float = 0.0
    """The cash that whole-lot orders must leave unspent, per unit of turnover."""
    benchmark_weights: np.ndarray | float = 0.0
    """The weights from which the tracking error is measured."""
    borrow_cost: float = 0.0
    """The cost per unit of short weight."""
    max_sharpe: bool = False
    liquidation_cost: float = 0.0
    """The cost of closing the positions that `select_assets` excluded."""

    @classmethod
    def from_cash(
        cls,
        expected_returns: np.ndarray,
        risk: FactorRiskModel,
        limits: PortfolioLimits,
        risk_aversion: float,
    ) -> AllocationProblem:
        """Build a problem that starts from cash, with no fixed weights, one sector and no costs.

        `expected_returns`, `risk`, `limits` and `risk_aversion` set the fields of the same names.
        """
        zeros = np.zeros(len(expected_returns))
        return cls(
            expected_returns, risk, zeros, zeros + np.nan, zeros.astype(int), zeros, limits, risk_aversion
        )

    def __len__(self) -> int:
        return len(self.expected_returns)

    @cached_property
    def is_free(self) -> np.ndarray:
        """The mask of assets whose weights the optimiser may choose."""
        return np.isnan(self.fixed_weights)

    @cached_property
    def fixed_portfolio(self) -> np.ndarray:
        """`fixed_weights`, with 0 for the free assets."""
        return np.where(self.is_free, 0.0, self.fixed_weights)

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The weight bounds implied by `max_weight`, `fixed_weights` and `max_trade_weight`."""
        max_weights = self.limits.max_weight * self.is_free
        lower, upper = (
            self.fixed_portfolio - max_weights * self.limits.shorts,
            self.fixed_portfolio + max_weights,
        )
        no_trade_weights = np.minimum(np.maximum(self.current_weights, lower), upper)
        trade_lower, trade_upper = (
            no_trade_weights - self.max_trade_weight,
            no_trade_weights + self.max_trade_weight,
        )
        if no_trade_weights.sum() > self.budget + WEIGHT_TOLERANCE or not self.is_within_caps(
            no_trade_weights
        ):
            trade_lower, trade_upper = (
                np.minimum(trade_lower, 0),
                np.maximum(trade_upper, 0),
            )  # Always allow correcting a violation.
        return np.maximum(lower, trade_lower), np.minimum(upper, trade_upper)

    @cached_property
    def linear_costs(self) -> np.ndarray:
        """`linear_cost`, broadcast to shape (assets,)."""
        return np.zeros(len(self)) + self.linear_cost

    @cached_property
    def lot_weights(self) -> np.ndarray:
        """`lot_weight`, broadcast to shape (assets,)."""
        return np.zeros(len(self)) + self.lot_weight

    @cached_property
    def benchmark_portfolio(self) -> np.ndarray:
        """`benchmark_weights`, broadcast to shape (assets,)."""
        return np.zeros(len(self)) + self.benchmark_weights

    @cached_property
    def budget(self) -> float:
        """The net exposure when fully invested; at least the sum of the fixed weights."""
        return max(self.limits.budget, self.fixed_portfolio.sum())

    @cached_property
    def objective_scale(self) -> float:
        """An approximate bound on the objective's gradient, which normalises it for the solvers."""
        risk_term = self.risk_aversion * self.risk.variances.max() * self.limits.max_weight
        return float(
            np.abs(self.expected_returns).max()
            + risk_term
            + self.linear_costs.max()
            + self.borrow_cost
            + self.impact.max()
        )

    @cached_property
    def is_separable(self) -> bool:
        """Whether only the budget constraint and the covariance couple the weights."""
        limits = self.limits
        coupling_limits = (
            limits.max_sector,
            limits.max_turnover,
            limits.max_volatility,
            limits.neutral_loadings,
        )
        has_coupling_limit = any(limit is not None for limit in coupling_limits)
        return not (has_coupling_limit or limits.shorts or self.max_sharpe or self.impact.any())

    @cached_property
    def sector_membership(self) -> np.ndarray:
        """The indicator matrix of shape (sectors, assets)."""
        return (np.unique(self.sectors)[:, None] == self.sectors).astype(float)

    @cached_property
    def sector_caps(self) -> np.ndarray:
        """Each sector's cap on gross exposure; at least that of its fixed weights."""
        return np.maximum(
            self.limits.max_sector or np.inf, self.sector_membership @ np.abs(self.fixed_portfolio)
        )

    @cached_property
    def gross_cap(self) -> float:
        """The cap on gross exposure; at least that of the fixed weights."""
        return max(self.limits.max_gross, np.abs(self.fixed_portfolio).sum())

    @cached_property
    def volatility_cap(self) -> float:
        """The cap on volatility per bar; at least that of the fixed weights."""
        return max(
            self.limits.max_volatility or np.inf,
            float(np.sqrt(self.risk.compute_variance(self.fixed_portfolio))),
        )

    def compute_trading_costs(self, trade_sizes: np.ndarray) -> np.ndarray:
        """Return the cost of each absolute weight change in `trade_sizes`."""
        return trade_sizes * (self.linear_cost + self.impact * np.sqrt(trade_sizes)) + self.fee * (
            trade_sizes > 0
        )

    def compute_net_return(self, weights: np.ndarray) -> np.ndarray:
        """Return the expected return of `weights`, net of trading, borrow and liquidation costs."""
        costs = self.compute_trading_costs(
            np.abs(weights - self.current_weights)
        ) - self.borrow_cost * np.minimum(weights, 0)
        return weights @ self.expected_returns - costs.sum(axis=-1) - self.liquidation_cost

    def compute_utility(self, weights: np.ndarray) -> np.ndarray:
        """Return the mean-variance utility of `weights`, or the Sharpe ratio if `max_sharpe`."""
        net_return, variance = self.compute_net_return(weights), self.risk.compute_variance(weights)
        if self.max_sharpe:
            return net_return / np.sqrt(np.maximum(variance, np.finfo(float).tiny))
        return net_return - self.risk_aversion / 2 * variance

    def compute_utility_gradient(self, weights: np.ndarray) -> np.ndarray:
        """Return the gradient of the mean-variance utility at `weights`, shape (assets,), before costs."""
        return self.expected_returns - self.risk_aversion * self.risk.multiply_covariance(weights)

    def compute_penalty(self, weights: np.ndarray) -> np.ndarray:
        """Return the soft-constraint penalty of `weights` for exposures, idle cash and excess turnover."""
        penalty = NEUTRALITY_PENALTY * _apply_tolerance(self.limits.compute_neutrality_error(weights))
        if not self.limits.allow_cash:
            unavoidable_cash = self.lot_weights[self.is_free].max(initial=0) + 2 * self.cash_reserve_rate
            penalty += IDLE_CASH_PENALTY * _apply_tolerance(
                self.budget - unavoidable_cash - weights.sum(axis=-1)
            )
        if self.limits.max_turnover is not None:
            turnover = np.abs(weights - self.current_weights).sum(axis=-1)
            penalty += TURNOVER_PENALTY * _apply_tolerance(turnover - self.limits.max_turnover)
        return penalty * (1.0 if self.max_sharpe else self.objective_scale)

    def compute_min_penalty(self, bounds: Bounds) -> np.ndarray | float:
        """Return a lower bound on the turnover penalty, for each row of weight `bounds`."""
        if self.limits.max_turnover is None:
            return 0.0
        no_trade_weights = np.clip(self.current_weights, *bounds)
        budget_excess = no_trade_weights.sum(axis=-1) - self.budget
        balancing_turnover = (
            np.maximum(budget_excess, 0)
            if self.limits.allow_cash or self.lot_weights.any()
            else np.abs(budget_excess)
        )
        turnover = np.abs(no_trade_weights - self.current_weights).sum(axis=-1) + balancing_turnover
        return TURNOVER_PENALTY * self.objective_scale * _apply_tolerance(turnover - self.limits.max_turnover)

    def compute_score(self, weights: np.ndarray) -> np.ndarray:
        """Return the utility of `weights` minus their penalty."""
        return self.compute_utility(weights) - self.compute_penalty(weights)

    def compute_tracking_error(self, weights: np.ndarray) -> float:
        """Return the per-bar tracking error of `weights`, shape (assets,), against the benchmark."""
        return float(np.sqrt(self.risk.compute_variance(weights - self.benchmark_weights)))

    def is_within_caps(self, weights: np.ndarray) -> np.ndarray:
        """Return whether `weights` satisfy the caps on gross exposure, sectors and volatility."""
        absolute_weights = np.abs(weights)
        is_within = absolute_weights.sum(axis=-1) <= self.gross_cap + WEIGHT_TOLERANCE
        if self.limits.max_sector is not None:
            is_within &= (
                absolute_weights @ self.sector_membership.T <= self.sector_caps + WEIGHT_TOLERANCE
            ).all(axis=-1)
        if self.limits.max_volatility is not None:
            is_within &= (
                self.risk.compute_variance(weights) <= (self.volatility_cap + WEIGHT_TOLERANCE / 10) ** 2
            )
        return is_within

    def select_assets(self, asset_indices: np.ndarray) -> AllocationProblem:
        """Return the subproblem over `asset_indices`, with all other positions liquidated."""
        liquidated_weights = np.abs(self.current_weights)
        liquidated_weights[asset_indices] = 0
        limits = self.limits
        if limits.max_turnover is not None:
            limits = replace(limits, max_turnover=limits.max_turnover - liquidated_weights.sum())
        if limits.neutral_loadings is not None:
            limits = replace(limits, neutral_loadings=limits.neutral_loadings[asset_indices])
        arrays = {
            name: values[asset_indices]
            for name in _PER_ASSET_FIELDS
            if isinstance(values := getattr(self, name), np.ndarray)
        }
        liquidation_cost = self.liquidation_cost + self.compute_trading_costs(liquidated_weights).sum()
        return replace(
            self,
            risk=self.risk.select_assets(asset_indices),
            limits=limits,
            liquidation_cost=liquidation_cost,
            **arrays,
        )


def _apply_tolerance(excess: np.ndarray) -> np.ndarray:
    """Return `excess`, with values up to `WEIGHT_TOLERANCE` set to 0."""
    return np.where(excess > WEIGHT_TOLERANCE, excess, 0.0)
