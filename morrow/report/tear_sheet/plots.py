"""The data of a tear sheet's plots, in QuantStats' order. The `drawing` module renders them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from morrow.report.coincidence import are_coincident
from morrow.report.tear_sheet.dated_returns import DatedReturns
from morrow.report.tear_sheet.metrics import stats

STRATEGY_LABEL, BENCHMARK_LABEL = "Strategy", "Benchmark"
MIN_WINDOW_BARS = 20
PERIOD_FREQUENCIES = {"Weekly": "W", "Monthly": "M", "Quarterly": "Q", "Yearly": "Y"}
MIN_RETURN_RANGE = 1e-9


@dataclass(frozen=True, eq=False)
class PlotSpec:
    """The content of one plot.

    Attributes:
        title: The heading.
        kind: The plot type.
        series: The data, keyed by legend label.
        is_percent: Whether the values are fractions that are displayed as percentages.
        shaded_ranges: The start and end dates of each range to highlight.
    """

    title: str
    kind: Literal["lines", "log", "area", "bars", "histogram", "boxes"]
    series: dict[str, pd.Series]
    is_percent: bool = True
    shaded_ranges: Sequence[tuple[pd.Timestamp, pd.Timestamp]] = ()

    @property
    def has_coincident_lines(self) -> bool:
        """Whether the strategy's line hides the benchmark's."""
        is_line_pair = self.kind in ("lines", "log") and BENCHMARK_LABEL in self.series
        return is_line_pair and are_coincident(*self.series.values())


def build_plot_specs(account: DatedReturns, benchmark: DatedReturns) -> Iterator[PlotSpec]:
    """Yield the plots of the tear sheet that compares `account` with `benchmark`."""
    accounts = {BENCHMARK_LABEL: benchmark, STRATEGY_LABEL: account}
    growth = {name: series.wealth - 1 for name, series in accounts.items()}
    yield PlotSpec("Cumulative Returns vs Benchmark", "lines", growth)
    positive_wealth = {name: series.wealth.where(series.wealth > 0) for name, series in accounts.items()}
    yield PlotSpec("Value of 1 vs Benchmark (Log Scaled)", "log", positive_wealth, is_percent=False)
    if benchmark.returns.std() > 0 and account.net_of_interest.returns.std() > 0:
        volatility_matched = growth | {STRATEGY_LABEL: _match_volatility(account, benchmark)}
        yield PlotSpec("Cumulative Returns vs Benchmark (Volatility Matched)", "lines", volatility_matched)
    yield PlotSpec(
        "EOY Returns vs Benchmark",
        "bars",
        {name: series.compound_by_period("Y") for name, series in accounts.items()},
    )
    monthly_returns = {name: series.compound_by_period("M") for name, series in accounts.items()}
    yield PlotSpec("Distribution of Monthly Returns", "histogram", monthly_returns)
    yield PlotSpec("Daily Returns", "lines", {STRATEGY_LABEL: account.returns})
    yield from (plot for plot in _build_rolling_plots(accounts) if plot.series[STRATEGY_LABEL].count() > 1)
    worst_drawdowns = account.drawdown_periods.head(5)
    drawdown_ranges = list(
        zip(worst_drawdowns["peak"], worst_drawdowns["recovered"].fillna(account.dates[-1]), strict=True)
    )
    yield PlotSpec(
        "Worst 5 Drawdown Periods",
        "lines",
        {STRATEGY_LABEL: growth[STRATEGY_LABEL]},
        shaded_ranges=drawdown_ranges,
    )
    yield PlotSpec("Underwater Plot", "area", {STRATEGY_LABEL: account.drawdown})
    period_returns = {
        name: account.compound_by_period(frequency) for name, frequency in PERIOD_FREQUENCIES.items()
    }
    yield PlotSpec("Return Quantiles", "boxes", {"Daily": account.returns} | period_returns)


def _match_volatility(account: DatedReturns, benchmark: DatedReturns) -> pd.Series:
    """Return the cumulative return of `account` with its positions levered to the volatility of `benchmark`.

    Leverage multiplies only the return over cash, since the added positions are financed at the cash rate.
    """
    net_returns = account.net_of_interest.returns
    leverage = benchmark.net_of_interest.returns.std() / net_returns.std()
    growth_factors = (1 + account.cash_returns) * (1 + leverage * net_returns).clip(lower=0)
    return (growth_factors.cumprod() - 1).reindex(account.dates, fill_value=0.0)


def _build_rolling_plots(accounts: dict[str, DatedReturns]) -> Iterator[PlotSpec]:
    """Yield rolling beta, volatility, Sharpe and Sortino plots over half a year, or half a shorter test."""
    account, benchmark = accounts[STRATEGY_LABEL], accounts[BENCHMARK_LABEL]
    periods_per_year = account.periods_per_year
    window_bars = max(round(min(periods_per_year, len(account.returns)) / 2), MIN_WINDOW_BARS)
    window_label = "(6-Months)" if window_bars == round(periods_per_year / 2) else f"({window_bars:,} Bars)"
    volatility = {
        name: stats.rolling_volatility(series.returns, window_bars, periods_per_year)
        for name, series in accounts.items()
    }
    beta = stats.rolling_greeks(account.excess, benchmark.excess, window_bars)["beta"]
    sharpe = stats.rolling_sharpe(
        account.excess, rolling_period=window_bars, periods_per_year=periods_per_year
    )
    sortino = stats.rolling_sortino(
        account.excess, rolling_period=window_bars, periods_per_year=periods_per_year
    )

    def build_ratio_plot(name: str, values: pd.Series, *inputs: DatedReturns) -> PlotSpec:
        """Return a plot of `values`, masked in windows where any of `inputs` earns only interest."""
        windows = [series.net_of_interest.returns.rolling(window_bars) for series in inputs]
        has_variation = np.all([window.max() - window.min() > MIN_RETURN_RANGE for window in windows], axis=0)
        return PlotSpec(
            f"Rolling {name} {window_label}",
            "lines",
            {STRATEGY_LABEL: values.where(has_variation & np.isfinite(values))},
            False,
        )

    yield build_ratio_plot("Beta to Benchmark", beta, account, benchmark)
    yield PlotSpec(f"Rolling Volatility {window_label}", "lines", volatility)
    yield build_ratio_plot("Sharpe", sharpe, account)
    yield build_ratio_plot("Sortino", sortino, account)
