"""Portfolio constraints, and greedy allocation up to them. Weights are fractions of equity."""

from dataclasses import dataclass

import numpy as np

WEIGHT_TOLERANCE = 1e-7
"""The amount by which a weight, or a sum of weights, may exceed a limit without a breach."""


@dataclass(frozen=True, eq=False)
class PortfolioLimits:
    """Constraints on a portfolio's weights. `None` disables a constraint."""

    max_weight: float = 1.0
    min_weight: float = 0.0
    """The minimum absolute weight of a nonzero position."""
    max_holdings: int | None = None
    """The cardinality constraint: the maximum number of nonzero positions."""
    max_sector: float | None = None
    """The maximum gross exposure of one sector."""
    max_turnover: float | None = None
    """The maximum two-way turnover of one rebalancing: purchases plus sales."""
    max_gross: float = 1.0
    max_volatility: float | None = None
    """The maximum standard deviation of one bar's return."""
    tracking_error: float | None = None
    """The maximum standard deviation of one bar's return relative to the benchmark."""
    shorts: bool = False
    allow_cash: bool = False
    neutral_loadings: np.ndarray | None = None
    """The equality constraints `weights @ neutral_loadings == 0`, shape (assets, constraints). They take
    priority over full investment, turnover and the limits on the number and minimum size of positions."""

    @property
    def budget(self) -> float:
        """The net exposure when fully invested. It is at most 1, since cash is never borrowed."""
        return min(1.0, self.max_gross)

    def compute_neutrality_error(self, weights: np.ndarray) -> np.ndarray:
        """Return the largest absolute constrained exposure of `weights`, (assets,) or (batch, assets)."""
        if self.neutral_loadings is None:
            return np.zeros(weights.shape[:-1])
        return np.abs(weights @ self.neutral_loadings).max(axis=-1)

    def find_breaches(
        self, weights: np.ndarray, current_weights: np.ndarray, sectors: np.ndarray, **risk_values: float
    ) -> dict[str, float]:
        """Return the name and attained value of each limit that `weights` violate.

        Args:
            weights: Target weights, shape (assets,).
            current_weights: Weights from which turnover is measured, shape (assets,).
            sectors: Zero-based sector index of each asset.
            **risk_values: The portfolio's `max_volatility` and `tracking_error` values, per bar.
        """
        absolute_weights = np.abs(weights)
        position_sizes = absolute_weights[absolute_weights > 0]
        values = {
            "max_weight": absolute_weights.max(initial=0),
            "max_gross": absolute_weights.sum(),
            **risk_values,
            "max_holdings": len(position_sizes),
        }
        if self.max_sector is not None:
            values["max_sector"] = np.bincount(sectors, absolute_weights).max(initial=0)
        if self.max_turnover is not None:
            values["max_turnover"] = np.abs(weights - current_weights).sum()
        breaches = {
            name: float(value)
            for name, value in values.items()
            if (limit := getattr(self, name)) is not None and value > limit + WEIGHT_TOLERANCE
        }
        if (min_position_size := position_sizes.min(initial=1)) < self.min_weight - WEIGHT_TOLERANCE:
            breaches["min_weight"] = float(min_position_size)
        if (neutrality_error := self.compute_neutrality_error(weights)) > WEIGHT_TOLERANCE:
            breaches["neutral"] = float(neutrality_error)
        return breaches


def fill_greedily(total: float, capacities: np.ndarray, priority_indices: np.ndarray) -> np.ndarray:
    """Allocate `total` in the order of `priority_indices`, up to each entry of `capacities`.

    Negative capacities count as 0. The result sums to less than `total` if capacity runs out.
    """
    sorted_capacities, allocations = np.maximum(capacities[priority_indices], 0), np.zeros(len(capacities))
    allocations[priority_indices] = np.clip(
        total - (sorted_capacities.cumsum() - sorted_capacities), 0, sorted_capacities
    )
    return allocations
