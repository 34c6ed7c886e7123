"""Each backtest's performance, its comparison with its baselines, and its sensitivity to costs."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import scipy

from morrow.metrics.inference import adjust_holm
from morrow.metrics.returns import ReturnSeries
from morrow.metrics.seeds import Repeats, list_seed_names
from morrow.metrics.sharpe import (
    bootstrap_sharpe_ratios,
    compute_bootstrap_interval,
    compute_sharpe_ratio,
)
from morrow.results.tables import VERSUS_EQUAL, VERSUS_INDEX, VERSUS_NO_FORECASTS, BacktestKey, uses_forecasts
from predictors.registry import NAIVE
from strategies.registry import EQUAL_WEIGHT
from strategies.simulation.backtest import Backtest

COSTS_BPS = (0.0, 1.0, 2.0, 3.0, 5.0, 7.5, 10.0, 15.0, 20.0, 25.0, 30.0)
MAX_BREAK_EVEN_BPS = 1000.0


def compute_sharpe_at_cost(account: ReturnSeries, cost_bps: float) -> float:
    """Return the Sharpe ratio of `account` if its trades had paid `cost_bps` a side; NaN after a ruin."""
    if account.is_ruined:
        return np.nan
    return compute_sharpe_ratio(account.compute_excess_at_cost(cost_bps), account.periods_per_year)


def find_break_even_cost(account: ReturnSeries, benchmark: ReturnSeries | None = None) -> float:
    """Return the cost a side, in bps, at which the Sharpe ratio of `account` falls to that of `benchmark`.

    Without a benchmark the target is zero. The result is zero if the account is no better without costs,
    and infinite if it is still better at `MAX_BREAK_EVEN_BPS`.
    """

    def compute_margin(cost_bps: float) -> float:
        return compute_sharpe_at_cost(account, cost_bps) - (
            np.nan_to_num(compute_sharpe_at_cost(benchmark, cost_bps)) if benchmark else 0.0
        )

    margin_at_zero, margin_at_max = compute_margin(0.0), compute_margin(MAX_BREAK_EVEN_BPS)
    if np.isnan(margin_at_zero + margin_at_max):
        return np.nan
    if margin_at_zero <= 0:
        return 0.0
    return np.inf if margin_at_max > 0 else scipy.optimize.brentq(compute_margin, 0.0, MAX_BREAK_EVEN_BPS)


INDEX_PAIR = ("", VERSUS_INDEX)


def bootstrap_accounts(
    accounts: Mapping[BacktestKey, ReturnSeries], seed: int
) -> dict[BacktestKey, np.ndarray]:
    """Return bootstrap samples of the Sharpe ratio of each of `accounts`, drawn jointly with `seed`."""
    excess = np.array([account.excess for account in accounts.values()])
    periods_per_year = next(iter(accounts.values())).periods_per_year
    return dict(zip(accounts, bootstrap_sharpe_ratios(excess, periods_per_year, seed).T, strict=True))


def build_performance_table(
    backtests: Sequence[Backtest],
    accounts: Mapping[BacktestKey, ReturnSeries],
    resamples: Mapping[BacktestKey, np.ndarray],
) -> pd.DataFrame:
    """Return a row of `performance.csv` for each of `backtests`.

    `accounts` and `resamples` hold their returns and bootstrapped Sharpe ratios.
    """
    equal_weight = accounts.get((NAIVE, EQUAL_WEIGHT))
    rows = []
    for backtest in backtests:
        pair = backtest.predictor, backtest.strategy
        account = accounts[pair]
        growth = account.compute_growth_metrics()
        total_return = growth.pop("total_return")
        low, high, _ = compute_bootstrap_interval(account.sharpe, resamples[pair])
        rows.append(
            {
                "predictor": backtest.predictor,
                "strategy": backtest.strategy,
                **growth,
                **account.compute_activity_metrics(),
                "mean_trust": backtest.decisions["trust"].astype(float).mean(),
                "total_return": total_return,
                "sharpe_low": low,
                "sharpe_high": high,
                "break_even_bps": find_break_even_cost(account),
                "break_even_vs_equal_bps": find_break_even_cost(account, equal_weight)
                if uses_forecasts(pair)
                else np.nan,
                "mean_msoa_gain": backtest.decisions["msoa_gain"].astype(float).mean(),
                "mean_swap_gain": backtest.decisions["swap_gain"].astype(float).mean(),
                **{
                    f"{name}_index": value
                    for name, value in account.compute_active_metrics(accounts.get(INDEX_PAIR)).items()
                },
            }
        )
    return pd.DataFrame(rows)


def build_comparison_table(
    pairs: Sequence[BacktestKey],
    accounts: Mapping[BacktestKey, ReturnSeries],
    resamples: Mapping[BacktestKey, np.ndarray],
    prior_trial_count: int,
    repeats: Repeats,
) -> pd.DataFrame:
    """Return a row of `comparisons.csv` for each of `pairs` and each baseline present in `accounts`.

    Intervals and p-values come from the paired bootstrap samples in `resamples`. The corrected p-values
    allow for `prior_trial_count` earlier variants. Each row is the mean over a predictor and its `repeats`.
    """
    rows = []
    for pair in pairs:
        seed_keys = [(name, pair[1]) for name in list_seed_names(pair[0], repeats)]
        seeds, pooled_resamples = (
            [accounts[key] for key in seed_keys],
            np.mean([resamples[key] for key in seed_keys], axis=0),
        )
        baselines = {
            VERSUS_NO_FORECASTS: (NAIVE, pair[1]),
            VERSUS_EQUAL: (NAIVE, EQUAL_WEIGHT),
            VERSUS_INDEX: INDEX_PAIR,
        }
        for baseline, other in baselines.items():
            if other in accounts:
                sharpe_difference = _compute_sharpe_difference(seeds, accounts[other])
                cagr_difference = np.mean([account.cagr - accounts[other].cagr for account in seeds])
                rows.append(
                    (
                        *pair,
                        baseline,
                        cagr_difference,
                        sharpe_difference,
                        *compute_bootstrap_interval(sharpe_difference, pooled_resamples - resamples[other]),
                    )
                )
    figures = ["cagr_difference", "sharpe_difference", "low", "high", "p_value"]
    table = pd.DataFrame(rows, columns=["predictor", "strategy", "baseline", *figures])
    return correct_comparisons(table, prior_trial_count)


def correct_comparisons(comparisons: pd.DataFrame, prior_trial_count: int) -> pd.DataFrame:
    """Return `comparisons` with `p_adjusted`: Holm's correction by baseline, for `prior_trial_count` more."""
    p_values = comparisons.groupby("baseline")["p_value"]
    return comparisons.assign(
        p_adjusted=p_values.transform(lambda p: adjust_holm(p.to_numpy(float), prior_trial_count))
    )


def _compute_sharpe_difference(seeds: Sequence[ReturnSeries], baseline: ReturnSeries) -> float:
    """Return the mean Sharpe ratio of `seeds` less that of `baseline`, or NaN if a seed is ruined.

    Cash and a ruined `baseline` count as zero.
    """
    sharpes = [account.sharpe for account in seeds]
    if any(account.is_ruined for account in seeds) or np.isnan([*sharpes, baseline.sharpe]).all():
        return np.nan
    return np.mean(np.nan_to_num(sharpes) - np.nan_to_num(baseline.sharpe))


def build_cost_table(accounts: Mapping[BacktestKey, ReturnSeries]) -> pd.DataFrame:
    """Return the rows of `costs.csv`: the Sharpe ratio of each of `accounts` at each of `COSTS_BPS`."""
    rows = [
        (*pair, cost, compute_sharpe_at_cost(account, cost))
        for pair, account in accounts.items()
        if pair != INDEX_PAIR
        for cost in COSTS_BPS
    ]
    return pd.DataFrame(rows, columns=["predictor", "strategy", "cost_bps", "sharpe"])
