"""Returns indexed by date, with their calendar periods and drawdown periods."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from morrow.metrics.returns import ReturnSeries, compute_drawdown

DRAWDOWN_COLUMNS = ["peak", "valley", "recovered", "depth", "days"]
ROUNDING_TOLERANCE = 1e-12


@dataclass(frozen=True, eq=False)
class DatedReturns:
    """A `ReturnSeries` with a name and dates, which exposes its arrays as pandas Series.

    Attributes:
        name: The label of the account or benchmark.
        dates: The date of each close, shape (bars + 1,). A return is dated by the close that ends it.
        performance: The returns and their performance metrics.
        mean_risk_free_rate: The mean annual risk-free rate over the bars.
        cash_returns: The interest that cash earns in each bar, shape (bars,).
    """

    name: str
    dates: pd.DatetimeIndex
    performance: ReturnSeries
    mean_risk_free_rate: float
    cash_returns: np.ndarray

    @property
    def periods_per_year(self) -> float:
        """The number of bars in a year."""
        return self.performance.periods_per_year

    @cached_property
    def returns(self) -> pd.Series:
        """The simple return of each bar."""
        return pd.Series(self.performance.returns, self.dates[1:])

    @cached_property
    def excess(self) -> pd.Series:
        """The return of each bar over the risk-free rate."""
        return pd.Series(self.performance.excess, self.dates[1:])

    @cached_property
    def net_of_interest(self) -> DatedReturns:
        """The returns relative to cash, which are exactly zero while the account holds only cash."""
        returns = (1 + self.performance.returns) / (1 + self.cash_returns) - 1
        returns[(np.abs(returns) < ROUNDING_TOLERANCE) | (self.performance.wealth[:-1] <= 0)] = 0
        performance = replace(self.performance, returns=returns)
        return replace(self, performance=performance, cash_returns=np.zeros_like(returns))

    @cached_property
    def wealth(self) -> pd.Series:
        """The value of an initial investment of 1 at each close."""
        return pd.Series(self.performance.wealth, self.dates)

    @cached_property
    def drawdown(self) -> pd.Series:
        """The decline from the previous peak at each close, as a non-positive fraction."""
        return pd.Series(compute_drawdown(self.performance.wealth), self.dates)

    def compound_by_period(self, frequency: str) -> pd.Series:
        """Return the compounded return of each calendar period of the pandas `frequency` that has a bar.

        Periods after ruin are omitted.
        """
        solvent_returns = self.returns[self.wealth.to_numpy()[:-1] > 0]
        periods = pd.DatetimeIndex(solvent_returns.index).to_period(frequency)
        return (1 + solvent_returns).groupby(periods).prod() - 1

    @cached_property
    def drawdown_periods(self) -> pd.DataFrame:
        """The drawdown periods, deepest first, with the columns `DRAWDOWN_COLUMNS`.

        A period that is still open has a null `recovered` date, and its `days` run to the last bar.
        QuantStats' own list reports that period as recovered, and can miss the first period.
        """
        depth = self.drawdown
        is_at_peak, dates = depth > -ROUNDING_TOLERANCE, pd.Series(depth.index)
        peak_dates = dates[is_at_peak.to_numpy()].reset_index(drop=True)
        periods = depth[~is_at_peak].groupby(is_at_peak.cumsum()[~is_at_peak] - 1)
        table = periods.agg(valley="idxmin", depth="min").join(
            pd.DataFrame({"peak": peak_dates, "recovered": peak_dates.shift(-1)})
        )
        table["days"] = (table["recovered"].fillna(dates.iloc[-1]) - table["peak"]) / pd.Timedelta(days=1)
        return table.sort_values("depth", kind="stable")[DRAWDOWN_COLUMNS]
