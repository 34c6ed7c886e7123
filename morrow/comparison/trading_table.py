"""The performance of several runs' accounts on their common dates, at one risk-free rate."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from morrow.comparison.counterparts import adjust_p_values, match_counterparts
from morrow.formatting import format_pair_name, get_benchmark_name
from morrow.metrics.active import select_benchmark
from morrow.metrics.inference import SIGNIFICANCE_LEVEL
from morrow.metrics.performance import INDEX_PAIR
from morrow.metrics.returns import ReturnSeries, to_bar_rates
from morrow.metrics.seeds import add_seed_variance, fill_undefined_sharpes, list_seed_names
from morrow.metrics.sharpe import MIN_DEVIATION, bootstrap_sharpe_ratios, compute_deflated_sharpes
from morrow.results.tables import EQUAL_WEIGHT_KEY, BacktestKey, Results, uses_forecasts
from morrow.verdict.selection import list_proven_keys, select_featured_key
from predictors.registry import NAIVE
from strategies.registry import EQUAL_WEIGHT

MIN_SHARPE_DIFFERENCE = 0.005
"""Smaller differences, such as those from rounding to whole shares, are displayed as zero and not tested."""


@dataclass(frozen=True, eq=False)
class TradingComparison:
    """The trading performance of several runs on their common dates."""

    table: pd.DataFrame
    """A row for each run and account, tested against its counterpart in the first run. Baselines are last."""
    growth: pd.DataFrame
    """The growth of one unit, shape (dates, accounts), by the accounts' labels."""
    trial_count: int
    """The number of distinct accounts plus prior trials, used to deflate the Sharpe ratios."""
    has_different_rates: bool
    """Whether any run's risk-free rate differs from the first run's."""


class _Account(NamedTuple):
    """One row of the table, with the returns of each seed and their mean active return."""

    row: dict[str, Any]
    seeds: list[ReturnSeries]
    active_returns: np.ndarray


def compare_trading(runs: Mapping[str, Results], dates: pd.DatetimeIndex) -> TradingComparison:
    """Return the performance on `dates` of the accounts in `runs`, which maps labels to runs.

    Figures are means over seeds. Every Sharpe ratio uses the first run's risk-free rate and bars per year.
    The deflated Sharpe ratio is of active returns, and identical accounts count as one trial.
    """
    first_run = next(iter(runs.values()))
    accounts = [
        account for label, run in runs.items() for account in _iter_accounts(label, run, first_run, dates)
    ]
    accounts.sort(key=lambda account: account.row["is_baseline"])
    table, sharpes, metrics = pd.DataFrame([account.row for account in accounts]), [], []
    for account in accounts:
        seeds = pd.DataFrame([series.compute_growth_metrics() for series in account.seeds])
        seeds["sharpe"] = fill_undefined_sharpes(seeds["sharpe"], seeds["total_return"])
        metrics.append(seeds.mean())
        sharpes.append(seeds["sharpe"].fillna(0 if seeds["total_return"].min() > -1 else np.nan).to_numpy())
    table = table.join(pd.DataFrame(metrics))

    active = np.array([account.active_returns for account in accounts if not account.row["is_baseline"]])
    unique_active, unique_indices = np.unique(active, axis=0, return_inverse=True)
    prior_trial_count = max(run.settings.tries for run in runs.values())
    deflated = pd.Series(compute_deflated_sharpes(unique_active, prior_trial_count)[unique_indices])
    table["deflated_sharpe"] = deflated.where(table["sharpe"].notna())

    excess = np.array([series.excess for account in accounts for series in account.seeds])
    draws = bootstrap_sharpe_ratios(excess, first_run.summary["periods_per_year"], seed=0)
    resamples = [part.mean(axis=1) for part in np.hsplit(draws, np.cumsum(list(map(len, sharpes)))[:-1])]
    test_columns = ["sharpe_difference", "low", "high", "p_value"]
    table = table.assign(against=None, **dict.fromkeys(test_columns, np.nan))
    for index, rival in match_counterparts(table, ["strategy", "predictor"]):
        if table["strategy"][index] == table["strategy"][rival] or table["predictor"][index] != INDEX_PAIR[0]:
            table.loc[index, "against"] = table["label"][rival]
            error = (resamples[index] - resamples[rival]).std()
            table.loc[index, test_columns] = _run_sharpe_test(sharpes[index], sharpes[rival], error)
    table["p_value"] = adjust_p_values(table, "p_value")
    growth = {
        account.row["label"]: np.mean([s.wealth for s in account.seeds], axis=0) for account in accounts
    }
    return TradingComparison(
        table,
        pd.DataFrame(growth, dates),
        len(unique_active) + prior_trial_count,
        any(not np.allclose(_get_rates(run, dates), _get_rates(first_run, dates)) for run in runs.values()),
    )


def _run_sharpe_test(sharpes: np.ndarray, rival_sharpes: np.ndarray, bootstrap_error: float) -> list[float]:
    """Return the mean of the seeds' `sharpes` less that of `rival_sharpes`, its interval and its p-value."""
    difference = sharpes.mean() - rival_sharpes.mean()
    if not (abs(difference) >= MIN_SHARPE_DIFFERENCE and bootstrap_error > MIN_DEVIATION):
        return [difference, np.nan, np.nan, np.nan]
    with np.errstate(divide="ignore"):
        error, degrees_of_freedom = add_seed_variance(bootstrap_error, np.inf, sharpes, rival_sharpes)
    margin = error * stdtrit(degrees_of_freedom, 1 - SIGNIFICANCE_LEVEL / 2)
    p_value = 2 * stdtr(degrees_of_freedom, -abs(difference) / error)
    return [difference, difference - margin, difference + margin, p_value]


def _iter_accounts(
    label: str, run: Results, first_run: Results, dates: pd.DatetimeIndex
) -> Iterator[_Account]:
    """Yield the accounts of `run`, called `label`, and its index, on `dates` at the rate of `first_run`."""
    ledgers = dict(iter(run.equity.groupby(["predictor", "strategy"])))
    rates, periods_per_year = _get_rates(first_run, dates), first_run.summary["periods_per_year"]
    interest_correction = np.zeros(len(rates))
    if run.settings.cash_rate is None:  # Cash earned the run's own risk-free rate.
        run_interest = to_bar_rates(_get_rates(run, dates), run.summary["periods_per_year"])
        interest_correction = to_bar_rates(rates, periods_per_year) - run_interest

    def build_series(key: BacktestKey) -> ReturnSeries:
        """Return the series of the backtest `key`, with excess returns as if cash had earned `rates`."""
        balances = ledgers[key].set_index("date").loc[dates]
        series = ReturnSeries.from_levels(balances["equity"].to_numpy(float), rates, periods_per_year)
        cash_weights = (
            (balances["cash"] / balances["equity"]).where(balances["equity"] > 0, 0).to_numpy()[:-1]
        )
        excess = series.excess + cash_weights * interest_correction
        return replace(series, excess=excess * balances[["gross", "traded"]].iloc[1:].any(axis=None))

    equal_weight, featured_key, proven_keys = (
        build_series(EQUAL_WEIGHT_KEY),
        select_featured_key(run),
        list_proven_keys(run),
    )
    featured_key = EQUAL_WEIGHT_KEY if featured_key[1] == EQUAL_WEIGHT else featured_key

    def build_row(key: BacktestKey, name: str) -> dict[str, Any]:
        return {
            "run": label,
            "predictor": key[0],
            "strategy": key[1],
            "label": f"{name} ({label})",
            "is_baseline": not uses_forecasts(key) and key != featured_key,
            "is_featured": key == featured_key,
            "has_skill": key in proven_keys
            if uses_forecasts(key) and "active_t" in run.performance
            else None,
        }

    for key in (key for key in run.backtest_keys if uses_forecasts(key) or key[0] == NAIVE):
        seeds = {
            seed_key: build_series(seed_key)
            for seed_key in ((name, key[1]) for name in list_seed_names(key[0], run.summary["repeats"]))
        }
        active = [
            series.returns - select_benchmark(ledgers[seed_key], series, equal_weight)[1].returns
            for seed_key, series in seeds.items()
        ]
        yield _Account(build_row(key, format_pair_name(key)), list(seeds.values()), np.mean(active, axis=0))
    if run.summary["index"]:
        levels = run.benchmark.set_index("date")["level"].loc[dates].to_numpy(float)
        series = ReturnSeries.from_levels(levels, rates, periods_per_year)
        yield _Account(
            build_row(INDEX_PAIR, get_benchmark_name(run)) | {"is_baseline": True, "has_skill": None},
            [series],
            series.excess,
        )


def _get_rates(run: Results, dates: pd.DatetimeIndex) -> np.ndarray:
    """Return the annual risk-free rate of `run` for each bar between `dates`."""
    return run.benchmark.set_index("date")["risk_free"].loc[dates].to_numpy(float)[:-1]
