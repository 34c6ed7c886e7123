"""The expected figures of a tear sheet, computed from equity without QuantStats."""

from itertools import groupby

import numpy as np
import pandas as pd
from scipy import stats


class ReferenceAccount:
    def __init__(self, values, annual_rates, periods_per_year, cash_rate):
        self.values, self.periods_per_year, self.rates = (
            values / values.iloc[0],
            periods_per_year,
            annual_rates.iloc[:-1],
        )
        self.returns = values.pct_change().iloc[1:].fillna(0)
        self.excess = self.returns - ((1 + self.rates.to_numpy()) ** (1 / periods_per_year) - 1)
        self.drawdown = self.values / self.values.cummax() - 1
        cash_rates = self.rates if cash_rate is None else [cash_rate] * len(self.rates)
        self.cash_values = np.cumprod([1, *(1 + np.array(cash_rates)) ** (1 / periods_per_year)])
        self.net_values = self.values / self.cash_values
        self.net_returns = self.net_values.pct_change().iloc[1:].fillna(0).round(13)

    def compute_period_returns(self, key, values=None):
        """Return the return of each period that `key` maps dates to, until ruin."""
        period_end_values = (self.values if values is None else values).iloc[1:].groupby(key).last()
        return (period_end_values / period_end_values.shift(fill_value=1.0) - 1).dropna()

    def compute_monthly_returns(self, values=None):
        return self.compute_period_returns(lambda date: 100 * date.year + date.month, values)

    def compute_yearly_returns(self, values=None):
        return self.compute_period_returns(lambda date: date.year, values)

    def find_drawdown_periods(self):
        """Return (depth, peak, valley, recovery or None, days) for each drawdown, deepest first."""
        periods, peak, valley = [], self.values.index[0], None
        for date, value in self.values.items():
            if value < self.values[peak] * (1 - 1e-12):
                valley = date if valley is None or value < self.values[valley] else valley
                continue
            if valley is not None:
                periods.append(
                    (self.drawdown[valley], peak, valley, date, (date - peak).total_seconds() / 86400)
                )
            peak, valley = date, None
        if valley is not None:
            periods.append((self.drawdown[valley], peak, valley, None, (date - peak).total_seconds() / 86400))
        return sorted(periods)

    def compute_trailing_returns(self):
        first_date, last_date = self.values.index[[0, -1]]
        months = {"3M": 3, "6M": 6, "1Y": 12, "3Y (ann.)": 36, "5Y (ann.)": 60, "10Y (ann.)": 120}
        metrics = {}
        for name, month_count in months.items():
            if len(earlier_values := self.values[: last_date - pd.DateOffset(months=month_count)]):
                metrics[name] = (self.values[last_date] / earlier_values.iloc[-1]) ** min(
                    1, 12 / month_count
                ) - 1
        for name, start in (("MTD", last_date.replace(day=1)), ("YTD", last_date.replace(month=1, day=1))):
            if first_date < start.normalize():
                metrics[name] = (
                    self.values[last_date] / self.values[self.values.index < start.normalize()].iloc[-1] - 1
                )
        return metrics

    def compute_metrics(self):
        returns, excess, bar_count, drawdown_periods = (
            self.returns.to_numpy(),
            self.excess.to_numpy(),
            len(self.returns),
            self.find_drawdown_periods(),
        )
        sharpe, cagr = (
            excess.mean() / excess.std(ddof=1),
            self.values.iloc[-1] ** (self.periods_per_year / bar_count) - 1,
        )
        skew, kurtosis = stats.skew(excess, bias=False), stats.kurtosis(excess, bias=False) + 3
        standard_error = np.sqrt((1 - skew * sharpe + (kurtosis - 1) / 4 * sharpe**2) / (bar_count - 1))
        autocorrelation = abs(np.corrcoef(excess[1:], excess[:-1])[0, 1])
        penalty = np.sqrt(
            1 + 2 * sum((bar_count - lag) / bar_count * autocorrelation**lag for lag in range(1, bar_count))
        )
        net = self.net_returns.to_numpy()
        net_cagr = self.net_values.iloc[-1] ** (self.periods_per_year / bar_count) - 1
        streaks = [(sign, len(list(streak))) for sign, streak in groupby(np.sign(net))]
        metrics = {
            "Risk-Free Rate": self.rates.mean(),
            "Cumulative Return": self.values.iloc[-1] - 1,
            "CAGR": cagr,
            "Sharpe": sharpe * self.periods_per_year**0.5,
            "Prob. Sharpe Ratio": stats.norm.cdf(sharpe / standard_error),
            "Smart Sharpe": sharpe * self.periods_per_year**0.5 / penalty,
            "Sortino": compute_sortino(excess, self.periods_per_year),
            "Omega": excess[excess > 0].sum() / -excess[excess < 0].sum(),
            "Calmar": net_cagr / -self.drawdown.min(),
            "Max Drawdown": self.drawdown.min(),
            "Longest DD Days": max(period[-1] for period in drawdown_periods),
            "Avg. Drawdown": np.mean([period[0] for period in drawdown_periods]),
            "Ulcer Index": np.sqrt((self.drawdown**2).sum() / (bar_count - 1)),
            "Volatility (ann.)": returns.std(ddof=1) * self.periods_per_year**0.5,
            "Skew": stats.skew(returns, bias=False),
            "Excess Kurtosis": stats.kurtosis(returns, bias=False),
            "Daily Value-at-Risk": np.percentile(returns, 5),
            "Expected Shortfall (cVaR)": returns[returns <= np.percentile(returns, 5)].mean(),
            "Max Consecutive Wins": max(length for sign, length in streaks if sign > 0),
            "Max Consecutive Losses": max(length for sign, length in streaks if sign < 0),
            "Payoff Ratio": net[net > 0].mean() / -net[net < 0].mean(),
            "Profit Factor": net[net > 0].sum() / -net[net < 0].sum(),
            "Tail Ratio": abs(np.percentile(net, 95) / np.percentile(net, 5)),
        }
        for name, period_returns, net_returns in (
            ("Day", self.returns, net),
            ("Month", self.compute_monthly_returns(), self.compute_monthly_returns(self.net_values)),
            ("Year", self.compute_yearly_returns(), self.compute_yearly_returns(self.net_values)),
        ):
            metrics |= {f"Best {name}": max(period_returns), f"Worst {name}": min(period_returns)}
            metrics[f"Win {name}s"] = sum(net_returns > 1e-12) / sum(abs(net_returns) > 1e-12)
        return metrics | self.compute_trailing_returns()

    def compute_relative_metrics(self, benchmark):
        regression, active_returns = (
            stats.linregress(benchmark.excess, self.excess),
            self.returns - benchmark.returns,
        )
        return {
            "Beta": regression.slope,
            "Alpha (ann.)": regression.intercept * self.periods_per_year,
            "Correlation": np.corrcoef(self.returns, benchmark.returns)[0, 1],
            "Tracking Error (ann.)": active_returns.std() * self.periods_per_year**0.5,
            "Information Ratio (ann.)": active_returns.mean()
            / active_returns.std()
            * self.periods_per_year**0.5,
            "Treynor Ratio (ann.)": self.excess.mean() * self.periods_per_year / regression.slope,
        }


def compute_sortino(excess, periods_per_year):
    return excess.mean() / np.sqrt(np.mean(np.minimum(excess, 0) ** 2)) * periods_per_year**0.5


def compute_plot_series(strategy, benchmark):
    """Return the series of each plot, keyed by the prefix of its title."""
    accounts, periods_per_year = {"Benchmark": benchmark, "Strategy": strategy}, strategy.periods_per_year
    window_bars = max(20, round(min(periods_per_year, len(strategy.returns)) / 2))
    windows = [slice(end - window_bars, end) for end in range(window_bars, len(strategy.returns) + 1)]
    excess, benchmark_excess = strategy.excess.to_numpy(), benchmark.excess.to_numpy()

    def compute_rolling(compute_statistic, requires_variation=True):
        validity = [
            np.ptp(strategy.net_returns.to_numpy()[item]) > 0 or not requires_variation for item in windows
        ]
        return [np.nan] * (window_bars - 1) + [
            compute_statistic(window) if is_valid else np.nan
            for window, is_valid in zip(windows, validity, strict=True)
        ]

    def compute_rolling_volatility(account):
        return compute_rolling(
            lambda item: account.returns.to_numpy()[item].std(ddof=1) * periods_per_year**0.5,
            requires_variation=False,
        )

    scaled = np.maximum(
        1 + strategy.net_returns / strategy.net_returns.std() * benchmark.net_returns.std(), 0
    )
    return {
        "Cumulative Returns vs Benchmark (Vol": {
            "Benchmark": benchmark.values - 1,
            "Strategy": np.cumprod([1, *scaled]) * strategy.cash_values - 1,
        },
        "Cumulative Returns": {name: item.values - 1 for name, item in accounts.items()},
        "Value of 1": {name: item.values.replace(0, np.nan) for name, item in accounts.items()},
        "EOY Returns": {name: item.compute_yearly_returns() for name, item in accounts.items()},
        "Distribution of Monthly": {name: item.compute_monthly_returns() for name, item in accounts.items()},
        "Daily Returns": {"Strategy": strategy.returns},
        "Rolling Beta": {
            "Strategy": compute_rolling(lambda item: np.polyfit(benchmark_excess[item], excess[item], 1)[0])
        },
        "Rolling Volatility": {name: compute_rolling_volatility(item) for name, item in accounts.items()},
        "Rolling Sharpe": {
            "Strategy": compute_rolling(
                lambda item: excess[item].mean() / excess[item].std(ddof=1) * periods_per_year**0.5
            )
        },
        "Rolling Sortino": {
            "Strategy": compute_rolling(lambda item: compute_sortino(excess[item], periods_per_year))
        },
        "Worst 5": {"Strategy": strategy.values - 1},
        "Underwater": {"Strategy": strategy.drawdown},
        "Return Quantiles": {
            "Daily": strategy.returns,
            "Weekly": strategy.compute_period_returns(
                lambda date: 100 * date.isocalendar().year + date.isocalendar().week
            ),
            "Monthly": strategy.compute_monthly_returns(),
            "Quarterly": strategy.compute_period_returns(lambda date: 10 * date.year + date.quarter),
            "Yearly": strategy.compute_yearly_returns(),
        },
    }
