"""Replays the Markowitz allocator on past forecasts, for a batch of hyperparameters at once.

The replay is a fast approximation of a backtest. It has the costs, blocked fills, volume caps, neutral
exposures, and the limits on weights, turnover and tracking error. It has no integer or sector limits.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from portfolio.risk import FactorRiskModel
from portfolio.solvers.dual_gradient import DualGradientSolver
from strategies.point_in_time.alpha import amortize_returns, compute_survival_fractions
from strategies.point_in_time.hyperparameters import compute_guard_scale
from strategies.point_in_time.replay_inputs import ReplayInputs, ReplayPanels
from strategies.point_in_time.risk import PRIOR_BIAS, add_style_factors

REFIT_INTERVAL_BARS = 11
MAX_AVERSION_STEP = 2.0  # The largest factor by which one bar changes an aversion multiplier.
MAX_AVERSION_MULTIPLIER = 1e4
MIN_GROWTH = 0.1  # Keeps the weights of a ruined account finite.


class ReplayState(NamedTuple):
    """The replayed accounts of a batch of hyperparameters, one to a row."""

    weights: np.ndarray
    """Shape (batch, the market's assets)."""
    aversion_multipliers: np.ndarray
    """The factor on the risk aversion that keeps the tracking error within its limit, shape (batch, 1)."""


class _ReplayModel(NamedTuple):
    """The estimates that serve `REFIT_INTERVAL_BARS` decisions."""

    risk: FactorRiskModel
    solver: DualGradientSolver
    risk_bias: float
    median_cost: float
    median_residual_variance: float


class ReplaySegment:
    """Replays the allocator of `inputs` over the decisions of `panels`."""

    def __init__(self, inputs: ReplayInputs, panels: ReplayPanels) -> None:
        self._inputs, self.panels = inputs, panels
        settings, limits = inputs.costs.settings, inputs.limits
        self._budget = 0.0 if settings.is_dollar_neutral else limits.budget
        self._allow_cash = limits.allow_cash and not settings.is_dollar_neutral
        periods_per_year = inputs.costs.conditions.market.periods_per_year
        self._max_active_risk = (settings.tracking_error or 0) / periods_per_year**0.5
        self._free_weights = _to_equal_weights(panels.is_tradable)
        self._mean_returns = (self._free_weights * panels.returns).sum(axis=1)
        self._is_fixed = panels.is_open & ~panels.is_tradable
        self._max_weights = panels.is_open * np.float32(limits.max_weight)
        # This replaces the gross limit, which is reached when half of the assets are at this bound.
        max_shorts = (limits.max_gross - self._budget) * limits.shorts * self._free_weights
        self._min_weights = -np.minimum(max_shorts, self._max_weights)
        self._max_sales = np.where(panels.is_open, panels.max_sales, np.float32(np.inf))
        self._max_purchases = np.where(panels.is_open, panels.max_purchases, np.float32(np.inf))

    @cached_property
    def _models(self) -> list[_ReplayModel]:
        return [self._fit_model(index) for index in range(0, len(self.panels.returns), REFIT_INTERVAL_BARS)]

    def _fit_model(self, index: int) -> _ReplayModel:
        """Return the estimates at decision `index`."""
        inputs, panels, bar_index = self._inputs, self.panels, self.panels.start_index + index
        costs, asset_count = inputs.costs, len(panels.asset_indices)
        risk = inputs.risk_fitter.fit_model(bar_index, panels.asset_indices, "factor")
        residual_variances = risk.compute_residual_variances(self._budget * self._free_weights[index])
        if inputs.shrinkages is not None:
            risk = add_style_factors(risk, costs.styles, bar_index, panels.asset_indices)
        loadings = risk.loadings
        constraints = np.column_stack([panels.exposures, np.ones(asset_count)])
        uses_bias = self._max_active_risk or inputs.shrinkages is not None
        return _ReplayModel(
            FactorRiskModel(loadings.astype(np.float32), risk.specific_variances.astype(np.float32)),
            DualGradientSolver(loadings, risk.specific_variances, constraints, self._allow_cash),
            inputs.get_risk_bias(bar_index) if uses_bias else PRIOR_BIAS,
            float(np.median(panels.unit_costs[index])),
            float(np.median(residual_variances)),
        )

    def create_state(self, batch_size: int, asset_count: int) -> ReplayState:
        """Return `batch_size` accounts that hold the benchmark, in a market of `asset_count` assets."""
        weights = np.zeros((batch_size, asset_count), np.float32)
        weights[:, self.panels.asset_indices] = _to_equal_weights(self.panels.is_open[:1]) * self._budget
        return ReplayState(weights, np.ones((batch_size, 1), np.float32))

    def replay_batch(self, hyperparameters: np.ndarray, state: ReplayState) -> tuple[ReplayState, np.ndarray]:
        """Advance the accounts of `state`, whose `hyperparameters` have shape (batch, 3).

        Returns:
            The final state, and the returns after costs, shape (batch, decisions).
        """
        panels = self.panels
        weights = np.ascontiguousarray(state.weights[:, panels.asset_indices])
        aversion_multipliers, multipliers = state.aversion_multipliers, None
        net_returns = np.zeros((len(weights), len(panels.returns)), np.float32)
        for index, is_rebalancing in enumerate(panels.is_rebalancing):
            model_index, offset = divmod(index, REFIT_INTERVAL_BARS)
            model, targets = self._models[model_index], weights * panels.is_open[index]
            if not offset:
                objectives = self._scale_objectives(
                    slice(index, index + REFIT_INTERVAL_BARS), hyperparameters
                )
            if is_rebalancing:
                benchmark_weights = self._compute_benchmark_weights(index, weights)
                scaled_returns, scaled_costs = objectives[:, offset] / aversion_multipliers
                active_weights, multipliers = model.solver.solve_batch(
                    scaled_returns,
                    scaled_costs,
                    weights - benchmark_weights,
                    self._compute_bounds(index, weights, benchmark_weights),
                    multipliers,
                )
                targets += self._limit_turnover(active_weights + benchmark_weights - targets)
                if self._max_active_risk:
                    active_risks = np.sqrt(model.risk.compute_variance(active_weights))[:, None]
                    ratios = active_risks * (model.risk_bias / self._max_active_risk)
                    steps = ratios.clip(1 / MAX_AVERSION_STEP, MAX_AVERSION_STEP)
                    aversion_multipliers = (aversion_multipliers * steps).clip(1, MAX_AVERSION_MULTIPLIER)
            weights, net_returns[:, index] = self._advance_accounts(index, weights, targets)
        return ReplayState(self._to_market_weights(weights, state.weights), aversion_multipliers), net_returns

    def replay_benchmark(self, market_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Advance the benchmark account `market_weights`; return its final weights and its net returns."""
        panels = self.panels
        weights, net_returns = market_weights[:, panels.asset_indices], np.zeros(len(panels.returns))
        for index, is_rebalancing in enumerate(panels.is_rebalancing):
            targets = (
                self._compute_benchmark_weights(index, weights)
                if is_rebalancing
                else weights * panels.is_open[index]
            )
            targets = targets.clip(weights - self._max_sales[index], weights + self._max_purchases[index])
            weights, (net_returns[index],) = self._advance_accounts(index, weights, targets)
        return self._to_market_weights(weights, market_weights), net_returns

    def _scale_objectives(self, decisions: slice, hyperparameters: np.ndarray) -> np.ndarray:
        """Return the expected returns and the costs over the aversion to active risk.

        The `decisions` share one model. The result has shape (2, decisions, batch, assets).
        """
        inputs, panels = self._inputs, self.panels
        model, period_bars = self._models[decisions.start // REFIT_INTERVAL_BARS], inputs.rebalance_bars
        survival = [
            compute_survival_fractions(tuple(inputs.forecasts), bars, period_bars)
            for bars in (period_bars, *hyperparameters[:, 0].tolist())
        ]
        holding_bars, cost_weights, aversions = hyperparameters.T[:, :, None].astype(np.float32)
        returns = np.array(survival, np.float32) @ panels.alpha_increments[decisions]
        free_weights = self._free_weights[decisions, None]
        costs = cost_weights * panels.unit_costs[decisions, None]
        expected_returns, amortization_bars = amortize_returns(
            returns[:, :1], returns[:, 1:], costs, (period_bars, holding_bars), free_weights, self._allow_cash
        )
        scales = 1 / aversions
        if inputs.shrinkages is None:  # The aversion is to total risk, which penalizes the beta.
            expected_returns -= aversions * model.risk.multiply_covariance(self._budget * free_weights)
        else:
            scales = scales * compute_guard_scale(
                panels.confidence[decisions, None, None],
                PRIOR_BIAS if self._max_active_risk else model.risk_bias,
                (model.median_cost, cost_weights / holding_bars / aversions),
                model.median_residual_variance,
                1 / panels.is_tradable[decisions].sum(axis=1).clip(1)[:, None, None],
            )
        scales = scales.astype(np.float32)
        return np.array([scales * expected_returns, scales / amortization_bars * costs], np.float32)

    def _compute_benchmark_weights(self, index: int, weights: np.ndarray) -> np.ndarray:
        """Return equal weights at decision `index`, beside the untradable positions in `weights`."""
        fixed_weights = weights * self._is_fixed[index]
        free_budgets = self._budget - fixed_weights.sum(axis=1, keepdims=True)
        return free_budgets * self._free_weights[index] + fixed_weights

    def _compute_bounds(
        self, index: int, weights: np.ndarray, benchmark_weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds that `weights` can reach at decision `index`, less `benchmark_weights`."""
        lowest, highest = weights - self._max_sales[index], weights + self._max_purchases[index]
        return (
            np.minimum(np.maximum(lowest, self._min_weights[index]), highest) - benchmark_weights,
            np.minimum(np.maximum(lowest, self._max_weights[index]), highest) - benchmark_weights,
        )

    def _limit_turnover(self, trades: np.ndarray) -> np.ndarray:
        """Scale each row of `trades` down to the turnover limit."""
        if not (max_turnover := self._inputs.limits.max_turnover):
            return trades
        return trades * (max_turnover / np.maximum(np.abs(trades).sum(axis=1, keepdims=True), max_turnover))

    def _advance_accounts(
        self, index: int, weights: np.ndarray, targets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Trade from `weights` to `targets` at decision `index`; return the next weights and net returns."""
        returns = self.panels.returns[index]
        net_returns = targets @ returns - np.abs(targets - weights) @ self.panels.unit_costs[index]
        if self._inputs.limits.shorts:
            net_returns += np.minimum(targets, 0).sum(axis=1) * self._inputs.costs.borrow_rate
        next_weights = targets * (1 + returns) / np.maximum(1 + net_returns, MIN_GROWTH)[:, None]
        if not self._allow_cash:  # The solver's small error in the budget must not time the market.
            net_returns += (self._budget - targets.sum(axis=1)) * self._mean_returns[index]
        return next_weights, net_returns

    def _to_market_weights(self, weights: np.ndarray, previous_weights: np.ndarray) -> np.ndarray:
        """Return `weights` with a column for each of the market's assets, as in `previous_weights`."""
        market_weights = np.zeros_like(previous_weights)
        market_weights[:, self.panels.asset_indices] = weights
        return market_weights


def _to_equal_weights(mask: np.ndarray) -> np.ndarray:
    """Return weights that are equal where `mask` is true, and sum to 1 in each row that has any."""
    return (mask / np.maximum(mask.sum(axis=1, keepdims=True), 1)).astype(np.float32)
