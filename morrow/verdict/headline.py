"""The sentences after the verdict's answer: the final equity, and which backtest it belongs to."""

import numpy as np
import pandas as pd

from morrow.formatting import (
    format_amounts,
    format_number,
    format_pair_name,
    format_seed_clause,
    get_equal_weights_name,
)
from morrow.metrics.inference import MIN_TEST_DATES, SIGNIFICANCE_LEVEL
from morrow.metrics.seeds import average_seeds
from morrow.results.tables import EQUAL_WEIGHT_KEY, VERSUS_CASH, BacktestKey, Results, uses_forecasts
from morrow.verdict.selection import (
    Check,
    list_failed_checks,
    list_leading_keys,
    list_proven_keys,
    list_skilled_predictors,
    select_featured_key,
    select_featured_predictor,
)
from predictors.registry import NAIVE
from strategies.registry import EQUAL_WEIGHT

_FAILED_CHECK_CLAUSES = {
    Check.SPREADS: "it would not survive the bid-ask spreads that the prices suggest",
    Check.STYLES: "known styles could explain it",
    Check.MARKET: "its exposure to the market could explain it",
    Check.NO_FORECASTS: "it is not shown that the forecasts helped",
}


def describe_headline(run: Results) -> list[str]:
    """Return the main result of `run`, then which backtest or predictor it is for.

    A backtest of format 2 keeps its stored sentences, which rest on other tests. Format 1 stored none.
    """
    run = average_seeds(run)
    if not run.backtest_keys:
        return _describe_forecast_error(run, select_featured_predictor(run))
    if run.summary["format"] == 2:
        return list(run.verdict[1:3])
    key = select_featured_key(run)
    return [_describe_final_equity(run, key), _describe_featured_backtest(run, key)]


def format_benchmark_name(run: Results, performance: pd.Series) -> str:
    """Return the name of the benchmark of `performance`, a row of the performance table of `run`."""
    return "cash" if performance.get("benchmark") == VERSUS_CASH else get_equal_weights_name(run)


def _compute_benchmark_growth(run: Results, key: BacktestKey) -> float:
    """Return the final equity of the benchmark of the backtest `key`, as a multiple of the starting cash."""
    if run.results.loc[key].get("benchmark") == VERSUS_CASH:
        rates = run.benchmark["risk_free"].iloc[:-1]
        return (1 + rates).pow(1 / run.summary["periods_per_year"]).prod()
    return 1 + run.results["total_return"][EQUAL_WEIGHT_KEY]


def _describe_final_equity(run: Results, key: BacktestKey) -> str:
    """Compare the final equity of the backtest `key` with its benchmark's."""
    performance, cash = run.results.loc[key], run.settings.cash
    growth, benchmark_growth = 1 + performance["total_return"], _compute_benchmark_growth(run, key)
    final_equity, benchmark_equity = format_amounts([cash * growth, cash * benchmark_growth], cash)
    start = " ".join(filter(None, [format_number(cash, ",.15g"), run.settings.currency]))
    text = f"{start} became {final_equity} after costs" if growth > 0 else f"All of the {start} was lost"
    if key[1] == EQUAL_WEIGHT:
        return f"{text}."
    clause = _format_significance_clause(run, key, is_ahead=growth > benchmark_growth)
    return f"{text}, against {benchmark_equity} with {format_benchmark_name(run, performance)}{clause}."


def _format_significance_clause(run: Results, key: BacktestKey, is_ahead: bool) -> str:
    """Say whether the gap to the benchmark is significant, and name the first test that a lead fails."""
    performance = run.results.loc[key]
    if run.summary["test_bars"] < MIN_TEST_DATES:
        return "; the test is too short to tell that from luck"
    if np.isnan(performance.get("active_t", np.nan)):
        return ""
    if not performance["active_p_adjusted"] < SIGNIFICANCE_LEVEL:
        is_corrected_away = abs(performance["active_t"]) > 2
        allowance = "allowing for the variants tried, " if is_corrected_away else ""
        return f"; {allowance}that {'lead could be luck' if is_ahead else 'shortfall could be bad luck'}"
    if (performance["active_t"] > 0) != is_ahead:
        return f"; but its mean return was clearly {'lower' if is_ahead else 'higher'}"
    if not is_ahead or key in list_proven_keys(run):
        return f"; that {'lead' if is_ahead else 'shortfall'} is unlikely to be luck"
    if failed_checks := list_failed_checks(performance):
        objection = _FAILED_CHECK_CLAUSES[failed_checks[0]]
    elif key[0] not in list_skilled_predictors(run):
        objection = "the forecasts show no skill"
    else:
        objection = "the deflated Sharpe ratio is too low to rule out luck"
    return f"; that is a clear lead, but {objection}"


def _describe_featured_backtest(run: Results, key: BacktestKey) -> str:
    """Name the backtest `key`, and give the final equity of its baseline and of a stronger backtest."""
    growth, cash = 1 + run.results["total_return"], run.settings.cash

    def format_equity(other_key: BacktestKey) -> str:
        equity, other_equity = cash * growth[key], cash * growth[other_key]
        if round(equity, 2) == round(other_equity, 2):
            # An equal amount keeps the precision that it has in `_describe_final_equity`.
            return format_amounts([equity, cash * _compute_benchmark_growth(run, key)], cash)[0]
        return format_amounts([equity, other_equity], cash)[1]

    text = f"These figures are for {format_pair_name(key)}{format_seed_clause(run)}"
    strategies = {strategy for _, strategy in filter(uses_forecasts, run.backtest_keys)}
    is_order_strategy = len(strategies) > 1 and "active_t" in run.performance
    text += "; morrow orders trades that strategy." if is_order_strategy else "."
    if uses_forecasts(key):
        text += f" Without forecasts, the same strategy ended with {format_equity((NAIVE, key[1]))}."
    if (leading_keys := list_leading_keys(run)) and key not in leading_keys:
        leader = leading_keys[0]
        text += f" The answer rests on {format_pair_name(leader)}, which ended with {format_equity(leader)}."
    return text


def _describe_forecast_error(run: Results, predictor: str) -> list[str]:
    """Compare the mean absolute percentage error of `predictor` with the naive forecast's."""
    errors = run.pooled_accuracy["mape"]
    if predictor == NAIVE or np.isnan(errors[predictor]):
        return []
    sentence = f"{predictor} missed the next close by {format_number(errors[predictor], '.3%')} on average"
    if run.pooled_accuracy["count"][predictor] == run.pooled_accuracy["count"][NAIVE]:
        sentence += f", against {format_number(errors[NAIVE], '.3%')} for a forecast of no change"
    if len(run.beats_naive) < 2:
        return [f"{sentence}."]
    among = f"of the {len(run.beats_naive)} predictors"
    reason = f"{among} to show skill" if list_skilled_predictors(run) else f"{among}, and none shows skill"
    return [f"{sentence}.", f"It is shown because it is the first {reason}."]
