"""Each account's active return over the benchmark that fits it, and the tests of that return."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from morrow.metrics.inference import adjust_holm, run_intercept_test, run_mean_test
from morrow.metrics.positions import PositionHistory
from morrow.metrics.returns import ReturnSeries, build_account_returns
from morrow.metrics.seeds import Repeats, list_seed_names
from morrow.metrics.sharpe import compute_deflated_sharpes
from morrow.results.tables import EQUAL_WEIGHT_KEY, VERSUS_CASH, VERSUS_EQUAL, BacktestKey, uses_forecasts
from predictors.registry import NAIVE

MIN_LONG_BIAS = 0.5
"""An account is long if its mean net exposure is this fraction of its gross exposure or of its equity."""
_COLUMNS = [
    *("benchmark", "excess_return", "tracking_error", "information_ratio", "active_t", "active_p_adjusted"),
    *(
        "deflated_sharpe",
        "alpha",
        "alpha_t",
        "forecast_gain_t",
        "stressed_excess_return",
        "stressed_t",
        "style_neutral_t",
    ),
    *("untuned_excess_return", "untuned_information_ratio", "tuning_t"),
]


def select_benchmark(
    equity: pd.DataFrame, account: ReturnSeries, equal_weight: ReturnSeries
) -> tuple[str, ReturnSeries]:
    """Return the name and the returns of the benchmark for `account`, whose balances are in `equity`.

    It is `equal_weight` if the account is long, and otherwise cash.
    """
    levels = equity["equity"].where(equity["equity"] > 0)
    net, gross = (1 - equity["cash"] / levels).mean(), (equity["gross"] / levels).mean()
    if gross > 0 and net >= MIN_LONG_BIAS * min(gross, 1):
        return VERSUS_EQUAL, equal_weight
    return VERSUS_CASH, replace(account, returns=account.returns - account.excess)


def build_active_table(
    histories: Sequence[PositionHistory],
    accounts: Mapping[BacktestKey, ReturnSeries],
    style_returns: Sequence[np.ndarray],
    judged_keys: Collection[BacktestKey],
    prior_trial_count: int,
    repeats: Repeats,
) -> pd.DataFrame:
    """Return the columns of `performance.csv` on active returns, with a row for each of `histories`.

    Args:
        histories: The positions of the backtests, among them the baselines.
        accounts: Their returns.
        style_returns: The part of each one's per-bar return that is attributed to known styles.
        judged_keys: The backtests that the verdict judges, over which p-values are corrected.
        prior_trial_count: The number of variants tried before this run.
        repeats: The additional seeds. The tests in a first seed's row pool them, and they are not variants.
    """
    equal_weight, rows, series = accounts[EQUAL_WEIGHT_KEY], {}, {}
    periods_per_year, market_returns = equal_weight.periods_per_year, equal_weight.excess[:, None]
    for history, account_style_returns in zip(histories, style_returns, strict=True):
        backtest = history.backtest
        key = backtest.predictor, backtest.strategy
        account = accounts[key]
        benchmark_name, benchmark = select_benchmark(backtest.equity, account, equal_weight)
        row = rows[key] = {"benchmark": benchmark_name, **account.compute_active_metrics(benchmark)}
        if account.is_ruined or not uses_forecasts(key):
            continue
        untuned = account
        if backtest.untuned_equity is not None:
            untuned = build_account_returns(backtest.untuned_equity, history.costs.conditions.market)
            metrics = untuned.compute_active_metrics(benchmark)
            row |= {f"untuned_{name}": metrics[name] for name in ("excess_return", "information_ratio")}
        active, unpaid_spreads = account.returns - benchmark.returns, _compute_unpaid_spreads(history)
        gain = account.returns - accounts[NAIVE, key[1]].returns
        series[key] = [account.excess, active, active - account_style_returns, gain, active - unpaid_spreads]
        series[key].append(
            _normalize_returns(active) - _normalize_returns(untuned.returns - benchmark.returns)
        )
        row["alpha"] = run_intercept_test(account.excess, market_returns)[0] * periods_per_year
        row["stressed_excess_return"] = row["excess_return"] - unpaid_spreads.sum() * (
            periods_per_year / max(len(active), 1)
        )
    active_returns = {}
    for key in series:
        seed_keys = [(name, key[1]) for name in list_seed_names(key[0], repeats)]
        if not all(seed_key in series for seed_key in seed_keys):  # A seed was ruined.
            continue
        excess, active, style_neutral, gain, stressed, tuning_gain = np.mean(
            [series[k] for k in seed_keys], axis=0
        )
        row = rows[key]
        row["active_t"], row["active_p_adjusted"] = run_mean_test(active)
        row["alpha_t"] = run_intercept_test(excess, market_returns)[1]
        row["style_neutral_t"] = run_mean_test(style_neutral)[0]
        row["forecast_gain_t"] = run_intercept_test(gain, market_returns)[1]
        row["stressed_t"] = run_mean_test(stressed)[0]
        row["tuning_t"] = run_mean_test(tuning_gain)[0] if tuning_gain.any() else np.nan
        if key in judged_keys:
            active_returns[key] = active
    if active_returns:
        trial_count = prior_trial_count + len(judged_keys) - len(active_returns)
        deflated = compute_deflated_sharpes(np.array(list(active_returns.values())), trial_count)
        for key, probability in zip(active_returns, deflated, strict=True):
            rows[key]["deflated_sharpe"] = probability
    table = pd.DataFrame(list(rows.values())).reindex(columns=_COLUMNS)
    p_values = table["active_p_adjusted"].where([key in judged_keys for key in rows])
    return table.assign(active_p_adjusted=adjust_holm(p_values.to_numpy(float), prior_trial_count))


def _compute_unpaid_spreads(history: PositionHistory) -> np.ndarray:
    """Return each bar's extra cost, as a fraction of equity, at the largest spreads that the bars support."""
    fills, costs = history.fills, history.costs
    cells = fills["bar_index"].to_numpy() - 1, fills["asset_index"].to_numpy()
    rates = np.maximum(costs.max_half_spreads[cells] - costs.half_spreads[cells], 0)
    return history.sum_by_bar(fills, rates * fills["weight"].to_numpy(float))


def _normalize_returns(returns: np.ndarray) -> np.ndarray:
    """Return `returns` scaled to unit variance, so that their mean is a ratio per bar."""
    return returns / (returns.std() or 1) if len(returns) else returns
