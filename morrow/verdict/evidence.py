"""The statistics behind a verdict, as sentences about the featured predictor and backtest."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from morrow.formatting import (
    MAX_PAIRS_IN_ANSWER,
    UNDEFINED,
    format_count,
    format_interval,
    format_list,
    format_number,
    format_p_clause,
    format_pair_name,
    format_probability,
    get_bar_name,
    get_benchmark_name,
    get_equal_weights_name,
)
from morrow.metrics.inference import SIGNIFICANCE_LEVEL
from morrow.metrics.paired import FAMILY, OTHER_TUNER, UNTUNED
from morrow.results.tables import EQUAL_WEIGHT_KEY, BacktestKey, Results, uses_forecasts
from morrow.verdict.headline import format_benchmark_name
from morrow.verdict.selection import (
    MIN_DEFLATED_SHARPE,
    list_leading_keys,
    list_proven_keys,
    list_significant_keys,
    list_skilled_predictors,
    list_style_predictors,
    select_featured_key,
    select_featured_predictor,
)
from predictors.registry import NAIVE
from strategies.registry import EQUAL_WEIGHT

_MIN_UNREPORTED_STRESS_RATIO = 0.9
"""The verdict gives the active return at the largest spreads if it keeps less than this fraction."""


def describe_evidence(run: Results) -> Iterator[str]:
    """Yield a sentence for each statistical test of `run`."""
    if run.backtest_keys:
        featured_key, leading_keys = select_featured_key(run), list_leading_keys(run)
        yield _describe_sharpe(run, featured_key)
        candidates = leading_keys or list(filter(uses_forecasts, run.backtest_keys)) or [featured_key]
        yield from _describe_active_return(run, featured_key if featured_key in candidates else candidates[0])
    if run.beats_naive:
        predictor = select_featured_predictor(run)
        yield from _describe_signal(run, predictor)
        yield from _describe_styles(run)
        yield _describe_naive_comparison(run, predictor)
        yield from _describe_untradable_accuracy(run)
    if len(proven_keys := list_proven_keys(run)) > MAX_PAIRS_IN_ANSWER:
        yield f"These passed every test: {format_list([format_pair_name(key) for key in proven_keys])}."
    yield from describe_tuner_tests(run)


def _describe_sharpe(run: Results, key: BacktestKey) -> str:
    """Give the Sharpe ratio of the backtest `key` beside those of its baselines."""
    performance, sharpes = run.results.loc[key], run.results["sharpe"]
    opening = f"After costs, {format_pair_name(key)}"
    if np.isnan(performance["sharpe"]) or performance["total_return"] <= -1:
        total_return = format_number(performance["total_return"], ".2%")
        return f"{opening} returned {total_return}; a Sharpe ratio would mean nothing."
    bounds = format_interval(performance["sharpe_low"], performance["sharpe_high"])
    baselines = {}
    if uses_forecasts(key):
        baselines["without forecasts"] = sharpes[NAIVE, key[1]]
    if key[1] != EQUAL_WEIGHT:
        baselines[f"for {get_equal_weights_name(run)}"] = sharpes[EQUAL_WEIGHT_KEY]
    if run.summary["index"]:
        baselines[f"for {get_benchmark_name(run)}"] = run.summary["index"]["sharpe"]
    texts = [f"{format_number(sharpe)} {name}" for name, sharpe in baselines.items() if pd.notna(sharpe)]
    return (
        f"{opening} has a Sharpe ratio of {format_number(performance['sharpe'])}"
        + ("" if bounds == UNDEFINED else f" (95% interval {bounds})")
        + (f", against {format_list(texts)}." if texts else ".")
    )


def _describe_active_return(run: Results, key: BacktestKey) -> Iterator[str]:
    """Give the active return of the backtest `key` and, if it is significant, its further tests."""
    performance = run.results.loc[key]
    if np.isnan(performance["active_t"]):
        return
    active_return, stressed_return = performance["excess_return"], performance["stressed_excess_return"]
    yield (
        f"{format_pair_name(key)} earned {format_number(abs(active_return), '.1%')} a year "
        f"{'more' if active_return > 0 else 'less'} than {format_benchmark_name(run, performance)}: an "
        f"information ratio of {format_number(performance['information_ratio'])}, corrected "
        f"{format_p_clause(performance['active_p_adjusted'])}."
    )
    if key not in list_significant_keys(run):
        return
    variants = format_count(sum(map(uses_forecasts, run.results.index)), "variant")
    earlier = f" and {run.settings.tries:,} before" if run.settings.tries else ""
    probability = performance["deflated_sharpe"]
    yield (
        f"Once deflated to allow for the {variants} tried here{earlier}, that ratio is above zero with a "
        f"probability of {format_probability(probability)}"
        + ("." if probability >= MIN_DEFLATED_SHARPE else f", short of the usual {MIN_DEFLATED_SHARPE:.0%}.")
    )
    if stressed_return < _MIN_UNREPORTED_STRESS_RATIO * active_return:
        yield (
            "At the largest bid-ask spreads that the prices support, that lead would be "
            f"{format_number(stressed_return, '.1%')} a year."
        )


def _describe_signal(run: Results, predictor: str) -> Iterator[str]:
    """Describe the horizon with the smallest p-value, which is corrected for that selection."""
    if run.signal.empty:
        return
    tested = run.signal.dropna(subset="p_skill").sort_values(["p_skill", "horizon"])
    skilled, predictor_rows = list_skilled_predictors(run), tested[tested["predictor"] == predictor]
    if predictor_rows.empty and not skilled:
        return
    best = (predictor_rows if len(predictor_rows) else tested).iloc[0]
    name, p_clause = best["predictor"], format_p_clause(best["p_skill"])
    ahead = f"looking {format_count(best['horizon'], get_bar_name(run))} ahead"
    if name not in skilled:
        *shorter, longest = sorted(predictor_rows["horizon"])
        horizons = format_list(
            [*map(str, shorter), format_count(longest, get_bar_name(run))], conjunction="or"
        )
        claim = f"does not clearly predict the returns that an order could earn, looking {horizons} ahead"
    elif best["timing_t"] > np.nan_to_num(best["alpha_t"]):
        claim = f"predicts when returns will be higher or lower than usual, {ahead}"
    else:
        claim = (
            f"predicts which stocks will earn more than the others, {ahead}, with a correlation of "
            f"{format_number(best['neutral_ic'], '.3f')} net of known styles"
        )
    yield f"{name} {claim}: corrected {p_clause}.{_describe_other_predictors(run, name, skilled)}"


def _describe_styles(run: Results) -> Iterator[str]:
    """Say how much of their forecasts the styles explain, for predictors whose result is due to styles."""
    for predictor in list_style_predictors(run):
        share = run.signal["style_share"][run.signal["predictor"] == predictor].max()
        styles = ["beta", "volatility", "momentum", "size", *["sector"] * (run.settings.sectors is not None)]
        yield (
            f"The stocks' {format_list(styles)} explain {format_number(share, '.0%')} of how {predictor} "
            "ranks them. Such styles are well known, and following them needs no model."
        )


def _describe_naive_comparison(run: Results, predictor: str) -> str:
    """Return text on whether `predictor` beats the naive forecast (RMSE ratio, p-value), then on the others.

    If `predictor` has no such test, the first tested predictor replaces it.
    """
    p_values = run.significance.set_index("predictor")["p_adjusted"].drop(NAIVE)
    predictor = predictor if predictor in p_values else p_values.index[0]
    ratio, p = run.pooled_accuracy["rmse_vs_naive"][predictor], p_values[predictor]
    test = (
        "not testable" if np.isnan(p) else ("corrected " if p_values.count() > 1 else "") + format_p_clause(p)
    )
    figures = f"{format_number(ratio, '.4f')} times the naive error, {test}"
    winners = [name for name, beats in run.beats_naive.items() if beats]
    verb = "beats" if predictor in winners else "does not clearly beat" if ratio < 1 else "does not beat"
    return (
        f"{predictor} {verb} the naive forecast (the next close equals this one): "
        f"{'no forecast was followed by a move' if np.isnan(ratio) else figures}."
        + _describe_other_predictors(run, predictor, winners)
    )


def _describe_other_predictors(run: Results, predictor: str, passed: list[str]) -> str:
    """Say which predictors besides `predictor` are among those that `passed` the same test."""
    if len(run.beats_naive) < 2:
        return ""
    if not (others := [name for name in passed if name != predictor]):
        return " No other predictor clearly does."
    verb = "does" if len(others) == 1 else "do"
    return (
        f" So {verb} {format_list(others)}." if predictor in passed else f" But {format_list(others)} {verb}."
    )


def _describe_untradable_accuracy(run: Results) -> Iterator[str]:
    """Explain why predictors that beat the naive forecast are not credited with skill."""
    tests = run.significance[run.significance["beats_naive"] & ~run.significance["has_skill"]]
    has_timing = tests["p_timing"] < SIGNIFICANCE_LEVEL
    if names := list(tests["predictor"][~has_timing]):
        yield (
            f"The gain of {format_list(names)} over the naive forecast may be only drift: stocks that move "
            "one way on average reward such forecasts, and their timing shows no skill."
        )
    if names := list(tests["predictor"][has_timing]):
        yield (
            f"The gain of {format_list(names)} over the naive forecast does not count as skill. It may lie "
            "in the move before an order can fill, in the bounce between bid and ask, or in a known style."
        )


def describe_tuner_tests(run: Results) -> Iterator[str]:
    """Yield, for each tuned predictor of `run`, a sentence on how it compares with its rivals."""
    tests = run.paired_tests[run.paired_tests["relation"] != FAMILY]
    for predictor, predictor_tests in tests.groupby("predictor", sort=False):
        rivals: dict[str, list[str]] = {}
        for (relation, rival), rows in predictor_tests.groupby(["relation", "rival"], sort=False):
            name = {UNTUNED: "no tuning", OTHER_TUNER: f"that of {rival}"}.get(str(relation), str(relation))
            min_p_value = rows["p_adjusted"].min()
            evidence = "" if np.isnan(min_p_value) else f" (corrected {format_p_clause(min_p_value)})"
            rivals.setdefault(format_tuner_finding(rows), []).append(name + evidence)
        clauses = [
            f"{finding} {format_list(names, conjunction='or' if ' not ' in finding else 'and')}"
            for finding, names in rivals.items()
        ]
        yield f"Out of sample, the tuner of {predictor} {', and '.join(clauses)}."


def format_tuner_finding(tests: pd.DataFrame) -> str:
    """Summarize the `tests` of one match as a verb phrase."""
    if tests["p_adjusted"].isna().all():
        return "gave the same forecasts as" if (tests["gain"] == 0).all() else "could not be tested against"
    gains = set(tests["gain"][tests["p_adjusted"] < SIGNIFICANCE_LEVEL] > 0)
    if len(gains) == 2:
        return "did better on one measure and worse on the other than"
    return (
        f"did {'better' if gains.pop() else 'worse'} than"
        if gains
        else "did not clearly do better or worse than"
    )
