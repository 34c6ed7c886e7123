"""The tear sheet's table of key performance metrics, under QuantStats' names.

Metrics that the run's tables also report come from `ReturnSeries`, so that both agree. QuantStats
computes most of the others. It is given excess returns, because it accepts no series of risk-free
rates, and one account at a time, because it mixes up the columns of a DataFrame.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd

from morrow.report.tear_sheet.dated_returns import DatedReturns

# Importing QuantStats would otherwise change the user's Matplotlib style.
with matplotlib.rc_context():
    import quantstats

QUANTSTATS_VERSION = quantstats.__version__
stats: Any = quantstats.stats
"""Typed as Any: QuantStats annotates the periods per year as int, but its arithmetic accepts floats."""

PERCENT_FORMAT, RATIO_FORMAT, INTEGER_FORMAT = ",.2%", ",.2f", ",.0f"
TRAILING_MONTHS = {"3M": 3, "6M": 6, "1Y": 12, "3Y (ann.)": 36, "5Y (ann.)": 60, "10Y (ann.)": 120}
MIN_TRACKING_ERROR = 1e-9


class MetricRow(NamedTuple):
    """A metric's displayed name, its value and the format specification for that value."""

    name: str
    value: float
    number_format: str = PERCENT_FORMAT


def compute_metric_groups(account: DatedReturns) -> list[list[MetricRow]]:
    """Return the metrics of `account` that need no benchmark, in the table's groups of rows."""
    return [
        list(compute_group(account))
        for compute_group in (
            _compute_growth_metrics,
            _compute_risk_adjusted_ratios,
            _compute_risk_metrics,
            _compute_per_bar_metrics,
            _compute_trailing_returns,
            _compute_calendar_metrics,
        )
    ]


def _compute_growth_metrics(account: DatedReturns) -> Iterator[MetricRow]:
    """Yield the mean risk-free rate, the total return and the CAGR."""
    yield MetricRow("Risk-Free Rate", account.mean_risk_free_rate)
    yield MetricRow("Cumulative Return", account.performance.total_return)
    yield MetricRow("CAGR", account.performance.cagr)


def _compute_risk_adjusted_ratios(account: DatedReturns) -> Iterator[MetricRow]:
    """Yield the Sharpe, Sortino, Omega and Calmar ratios, and variants of the Sharpe ratio.

    A ruined account has only the Calmar ratio, since the mean of its returns can be positive.
    """
    excess, periods_per_year = account.excess, account.periods_per_year
    yield MetricRow("Sharpe", account.performance.sharpe, RATIO_FORMAT)
    for row in (
        MetricRow("Prob. Sharpe Ratio", stats.probabilistic_sharpe_ratio(excess)),
        MetricRow("Smart Sharpe", stats.smart_sharpe(excess, periods=periods_per_year), RATIO_FORMAT),
        MetricRow("Sortino", stats.sortino(excess, periods=periods_per_year), RATIO_FORMAT),
        MetricRow("Omega", stats.omega(excess), RATIO_FORMAT),
    ):
        yield row._replace(value=np.nan) if account.performance.is_ruined else row
    # QuantStats' Calmar ratio raises ZeroDivisionError for a series without a drawdown.
    drawdown_depth = abs(account.performance.max_drawdown)
    growth_over_cash = account.net_of_interest.performance.cagr
    yield MetricRow("Calmar", growth_over_cash / (drawdown_depth or np.nan), RATIO_FORMAT)


def _compute_risk_metrics(account: DatedReturns) -> Iterator[MetricRow]:
    """Yield drawdown statistics, the volatility, and the skewness and kurtosis of the returns."""
    returns, drawdown_periods = account.returns, account.drawdown_periods
    yield MetricRow("Max Drawdown", account.performance.max_drawdown)
    yield MetricRow("Longest DD Days", drawdown_periods["days"].max(), INTEGER_FORMAT)
    yield MetricRow("Avg. Drawdown", drawdown_periods["depth"].mean())
    yield MetricRow("Ulcer Index", stats.ulcer_index(returns))
    yield MetricRow("Volatility (ann.)", account.performance.volatility)
    yield MetricRow("Skew", stats.skew(returns), RATIO_FORMAT)
    yield MetricRow("Excess Kurtosis", stats.kurtosis(returns), RATIO_FORMAT)


def _compute_per_bar_metrics(account: DatedReturns) -> Iterator[MetricRow]:
    """Yield the tail risk, streaks and win-to-loss ratios of single-bar returns.

    Value at risk is a historical quantile. QuantStats' assumes normality, which understates tails.
    Wins and losses are net of interest, so a bar in cash is neither.
    """
    returns, net_returns = account.returns, account.net_of_interest.returns
    yield MetricRow("Daily Value-at-Risk", returns.quantile(0.05))
    yield MetricRow(
        "Expected Shortfall (cVaR)", stats.conditional_value_at_risk(returns, method="historical")
    )
    yield MetricRow("Max Consecutive Wins", stats.consecutive_wins(net_returns), INTEGER_FORMAT)
    yield MetricRow("Max Consecutive Losses", stats.consecutive_losses(net_returns), INTEGER_FORMAT)
    yield MetricRow("Payoff Ratio", stats.payoff_ratio(net_returns), RATIO_FORMAT)
    yield MetricRow("Profit Factor", stats.profit_factor(net_returns), RATIO_FORMAT)
    yield MetricRow("Tail Ratio", stats.tail_ratio(net_returns), RATIO_FORMAT)


def _compute_trailing_returns(account: DatedReturns) -> Iterator[MetricRow]:
    """Yield the return of each trailing period that the test covers fully, annualized beyond a year."""
    wealth, end_date = account.wealth, account.dates[-1]
    period_starts = {
        name: (end_date.to_period(frequency).start_time - pd.Timedelta(seconds=1), 1.0)
        for name, frequency in (("MTD", "M"), ("YTD", "Y"))
    }
    period_starts |= {
        name: (end_date - pd.DateOffset(months=months), max(months / 12, 1))
        for name, months in TRAILING_MONTHS.items()
    }
    for name, (start_date, years) in period_starts.items():
        if start_date >= account.dates[0]:
            yield MetricRow(name, (wealth.iloc[-1] / np.float64(wealth.asof(start_date))) ** (1 / years) - 1)


def _compute_calendar_metrics(account: DatedReturns) -> Iterator[MetricRow]:
    """Yield the best return, the worst return and the rate of wins over cash per bar, month and year."""

    def compound_periods(series: DatedReturns) -> dict[str, pd.Series]:
        months, years = series.compound_by_period("M"), series.compound_by_period("Y")
        return {"Day": series.returns, "Month": months, "Year": years}

    for name, returns in compound_periods(account).items():
        yield MetricRow(f"Best {name}", returns.max())
        yield MetricRow(f"Worst {name}", returns.min())
    for name, returns in compound_periods(account.net_of_interest).items():
        yield MetricRow(f"Win {name}s", (returns[returns != 0] > 0).mean())


def compute_relative_metrics(account: DatedReturns, benchmark: DatedReturns) -> list[MetricRow]:
    """Return the metrics of `account` relative to `benchmark`, or none if the benchmark is constant.

    All are annualized, unlike QuantStats' own information and Treynor ratios.
    """
    if not benchmark.returns.std() > 0:
        return []
    periods_per_year = account.periods_per_year
    greeks = stats.greeks(account.excess, benchmark.excess, periods=periods_per_year)
    tracking_error = account.performance.compute_tracking_error(benchmark.performance)
    information_ratio = account.performance.compute_information_ratio(benchmark.performance)
    return [
        MetricRow("Beta", greeks["beta"], RATIO_FORMAT),
        MetricRow("Alpha (ann.)", greeks["alpha"]),
        MetricRow("Correlation", account.returns.corr(benchmark.returns), RATIO_FORMAT),
        MetricRow("Tracking Error (ann.)", tracking_error),
        MetricRow(
            "Information Ratio (ann.)",
            information_ratio if tracking_error > MIN_TRACKING_ERROR else np.nan,
            RATIO_FORMAT,
        ),
        MetricRow(
            "Treynor Ratio (ann.)", account.excess.mean() * periods_per_year / (greeks["beta"] or np.nan)
        ),
    ]
