"""The per-bar returns of a backtest or an index, and their performance metrics."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from datafeeds.market import Market
from morrow.metrics.sharpe import MIN_SHARPE_BARS, compute_sharpe_ratio


@dataclass(frozen=True, eq=False)
class ReturnSeries:
    """The per-bar returns of an account or an index, and the performance metrics computed from them.

    Every array has shape (bars,) and starts after the first close. Annualized metrics are NaN with
    fewer than `MIN_SHARPE_BARS` bars.

    Attributes:
        returns: Simple returns.
        excess: Returns over the risk-free rate; zero for an account that never left cash.
        traded: The traded value, as a fraction of the previous close's equity.
        costs: Transaction costs and borrow fees, as a fraction of the previous close's equity.
        borrowing: The part of `costs` that is borrow fees.
        invested: Whether any position is held at the close.
        periods_per_year: The number of bars in a year.
    """

    returns: np.ndarray
    excess: np.ndarray
    traded: np.ndarray
    costs: np.ndarray
    borrowing: np.ndarray
    invested: np.ndarray
    periods_per_year: float

    @classmethod
    def from_levels(cls, levels: np.ndarray, annual_rates: np.ndarray, periods_per_year: float) -> Self:
        """Return the series of holding an asset throughout, without trades or costs.

        Args:
            levels: The asset's value at each close, shape (bars + 1,).
            annual_rates: The annual risk-free rate that each bar earns, shape (bars,).
            periods_per_year: The number of bars in a year.
        """
        returns = compute_simple_returns(levels)
        excess = returns - to_bar_rates(annual_rates, periods_per_year)
        zeros = np.zeros_like(returns)
        return cls(returns, excess, zeros, zeros, zeros, np.ones(len(returns), bool), periods_per_year)

    @property
    def wealth(self) -> np.ndarray:
        """The value of an initial investment of 1 at each close, shape (bars + 1,)."""
        return np.cumprod(np.append(1.0, 1 + self.returns))

    @property
    def total_return(self) -> float:
        """The compounded return over all bars."""
        return self.wealth[-1] - 1

    @property
    def cagr(self) -> float:
        """The compound annual growth rate, or NaN if it overflows."""
        if not self._has_min_bars:
            return np.nan
        with np.errstate(over="ignore"):
            cagr = self.wealth[-1] ** (self.periods_per_year / len(self.returns)) - 1
        return cagr if np.isfinite(cagr) else np.nan

    @property
    def volatility(self) -> float:
        """The annualized standard deviation of the returns."""
        return compute_volatility(self.returns, self.periods_per_year) if self._has_min_bars else np.nan

    @property
    def max_drawdown(self) -> float:
        """The largest decline from a previous peak, as a non-positive fraction of that peak."""
        return compute_drawdown(self.wealth).min()

    @property
    def sharpe(self) -> float:
        """The annualized Sharpe ratio, or NaN after a ruin or if the excess returns are constant."""
        return np.nan if self.is_ruined else compute_sharpe_ratio(self.excess, self.periods_per_year)

    @property
    def is_ruined(self) -> bool:
        """Whether the equity fell to zero."""
        return bool((self.returns <= -1).any())

    @property
    def _has_min_bars(self) -> bool:
        return len(self.returns) >= MIN_SHARPE_BARS

    def compute_excess_at_cost(self, cost_bps: float) -> np.ndarray:
        """Return the excess returns if the same trades had paid `cost_bps` a side. Borrow fees stay."""
        return self.excess + self.costs - self.borrowing - self.traded * cost_bps / 1e4

    def compute_tracking_error(self, benchmark: ReturnSeries) -> float:
        """Return the annualized standard deviation of the returns in excess of `benchmark`."""
        return compute_volatility(self.returns - benchmark.returns, self.periods_per_year)

    def compute_information_ratio(self, benchmark: ReturnSeries) -> float:
        """Return the annualized mean return in excess of `benchmark`, divided by the tracking error."""
        return compute_sharpe_ratio(self.returns - benchmark.returns, self.periods_per_year)

    def compute_active_metrics(self, benchmark: ReturnSeries | None) -> dict[str, float]:
        """Return the annual active return, tracking error and information ratio against `benchmark`.

        All are NaN if `benchmark` is None. The information ratio of a ruined account is NaN.
        """
        if benchmark is None or not self._has_min_bars:
            return dict.fromkeys(("excess_return", "tracking_error", "information_ratio"), np.nan)
        return {
            "excess_return": (self.returns - benchmark.returns).mean() * self.periods_per_year,
            "tracking_error": self.compute_tracking_error(benchmark),
            "information_ratio": np.nan if self.is_ruined else self.compute_information_ratio(benchmark),
        }

    def compute_growth_metrics(self) -> dict[str, float]:
        """Return the Sharpe ratio, CAGR, annual volatility, maximum drawdown and total return."""
        return {
            "sharpe": self.sharpe,
            "cagr": self.cagr,
            "volatility": self.volatility,
            "max_drawdown": self.max_drawdown,
            "total_return": self.total_return,
        }

    def compute_activity_metrics(self) -> dict[str, float]:
        """Return the annual turnover, costs and borrow fees, and the fraction of bars with a position."""
        bar_count = max(len(self.returns), 1)
        return {
            "turnover": self.traded.sum() / bar_count * self.periods_per_year,
            "cost_per_year": self.costs.sum() / bar_count * self.periods_per_year,
            "borrowing_per_year": self.borrowing.sum() / bar_count * self.periods_per_year,
            "time_invested": self.invested.sum() / bar_count,
        }


def to_bar_rates(annual_rates: np.ndarray, periods_per_year: float) -> np.ndarray:
    """Convert `annual_rates` into the rates of one bar, of which a year has `periods_per_year`."""
    return (1 + annual_rates) ** (1 / periods_per_year) - 1


def compute_volatility(returns: np.ndarray, periods_per_year: float) -> float:
    """Return the sample standard deviation of `returns`, annualized with `periods_per_year`."""
    return returns.std(ddof=1) * np.sqrt(periods_per_year)


def compute_drawdown(levels: np.ndarray) -> np.ndarray:
    """Return the decline of `levels` from their running maximum, as non-positive fractions."""
    return levels / np.maximum.accumulate(levels) - 1


def compute_simple_returns(levels: np.ndarray) -> np.ndarray:
    """Return the simple returns of `levels`, floored at -1, and zero once a level is not positive."""
    return np.maximum(_divide_by_previous_level(np.diff(levels, prepend=levels[:1]), levels), -1.0)


def build_account_returns(equity: pd.DataFrame, market: Market) -> ReturnSeries:
    """Return the series of a backtest whose `equity` table covers the last dates of `market`."""
    levels = equity["equity"].to_numpy(float)
    series, invested = build_index_returns(levels, market), equity["gross"].to_numpy()[1:] > 0
    traded, costs, borrowing = (
        _divide_by_previous_level(equity[name].to_numpy(float), levels)
        for name in ("traded", "costs", "borrowing")
    )
    excess = series.excess if invested.any() or traded.any() else np.zeros_like(series.excess)
    return replace(series, excess=excess, traded=traded, costs=costs, borrowing=borrowing, invested=invested)


def build_index_returns(levels: np.ndarray, market: Market) -> ReturnSeries:
    """Return the series of holding, at no cost, an index with `levels` on the last dates of `market`.

    Each bar earns the risk-free rate known at the previous close.
    """
    annual_rates = market.risk_free[len(market) - len(levels) : -1]
    return ReturnSeries.from_levels(levels, annual_rates, market.periods_per_year)


def _divide_by_previous_level(amounts: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Divide each of `amounts` by the previous bar's level, giving zero where that is not positive."""
    return np.divide(amounts[1:], levels[:-1], out=np.zeros(len(levels) - 1), where=levels[:-1] > 0)
