"""Finds the predictors and backtests that pass the verdict's tests, and selects the one to describe."""

from collections.abc import Mapping
from enum import Enum, auto

import pandas as pd
from scipy.special import ndtri

from morrow.metrics.inference import SIGNIFICANCE_LEVEL
from morrow.results.tables import VERSUS_EQUAL, BacktestKey, Results
from strategies.registry import select_order_strategy

MIN_DEFLATED_SHARPE = 0.95
MIN_CHECK_T = float(ndtri(1 - SIGNIFICANCE_LEVEL))
"""The t-statistic that each robustness check of a significant active return must reach."""
MIN_STYLE_SHARE = 0.25
"""The share of the scores' variance from which styles can be named as the cause of a result."""


class Finding(Enum):
    """How a backtest's Sharpe ratio compares with a baseline's."""

    BETTER = auto()
    WORSE = auto()
    SAME = auto()
    INSIGNIFICANT = auto()


class Check(Enum):
    """A robustness check of a significant active return. The value is its column in `performance.csv`."""

    SPREADS = "stressed_t"
    STYLES = "style_neutral_t"
    MARKET = "alpha_t"
    NO_FORECASTS = "forecast_gain_t"


def classify_comparison(comparison: Mapping) -> Finding:
    """Return what `comparison`, a row of `comparisons.csv`, shows."""
    if comparison["p_adjusted"] < SIGNIFICANCE_LEVEL:
        return Finding.BETTER if comparison["sharpe_difference"] > 0 else Finding.WORSE
    is_same = comparison["sharpe_difference"] == comparison["cagr_difference"] == 0
    return Finding.SAME if is_same else Finding.INSIGNIFICANT


def list_skilled_predictors(run: Results) -> list[str]:
    """Return the predictors of `run` that show skill. Format 1 tested only the next close."""
    tests = run.significance
    return tests["predictor"][tests["has_skill" if "has_skill" in tests else "beats_naive"]].tolist()


def list_style_predictors(run: Results) -> list[str]:
    """Return the predictors of `run` without skill that follow styles, and owe a significant result to them.

    That result is a slope before controls, an active return, or a lead in Sharpe ratio over equal weights.
    """
    if "style_share" not in run.signal:
        return []
    leaders = {key[0] for key in list_significant_keys(run)} | {
        row["predictor"]
        for row in run.comparisons.to_dict("records")
        if row["baseline"] == VERSUS_EQUAL and classify_comparison(row) is Finding.BETTER
    }
    signal = run.signal[~run.signal["predictor"].isin(list_skilled_predictors(run))]
    has_result = (signal["p_raw"] < SIGNIFICANCE_LEVEL) | signal["predictor"].isin(leaders)
    return signal["predictor"][has_result & (signal["style_share"] >= MIN_STYLE_SHARE)].unique().tolist()


def list_significant_keys(run: Results) -> list[BacktestKey]:
    """Return the backtests of `run` with a significantly positive active return, the strongest first."""
    if "active_t" not in run.performance:
        return []
    columns = (run.performance[name] for name in ("predictor", "strategy", "active_t", "active_p_adjusted"))
    statistics = {
        (predictor, strategy): t
        for predictor, strategy, t, p_value in zip(*columns, strict=True)
        if t > 0 and p_value < SIGNIFICANCE_LEVEL
    }
    return sorted(statistics, key=statistics.__getitem__, reverse=True)


def list_failed_checks(performance: pd.Series) -> list[Check]:
    """Return the robustness checks that `performance`, a row of `performance.csv`, does not pass."""
    return [check for check in Check if not performance[check.value] >= MIN_CHECK_T]


def list_winning_keys(run: Results) -> list[BacktestKey]:
    """Return the backtests of `run` whose significant active return passes every robustness check."""
    results = run.results
    return [key for key in list_significant_keys(run) if not list_failed_checks(results.loc[key])]


def list_skilled_keys(run: Results) -> list[BacktestKey]:
    """Return the winning backtests of `run` whose forecasts show skill."""
    skilled = list_skilled_predictors(run)
    return [key for key in list_winning_keys(run) if key[0] in skilled]


def list_proven_keys(run: Results) -> list[BacktestKey]:
    """Return the skilled winners of `run` whose deflated Sharpe ratio reaches `MIN_DEFLATED_SHARPE`."""
    results = run.results
    return [key for key in list_skilled_keys(run) if results["deflated_sharpe"][key] >= MIN_DEFLATED_SHARPE]


def list_leading_keys(run: Results) -> list[BacktestKey]:
    """Return the backtests of `run` that its outcome rests on, the strongest first."""
    if list_skilled_predictors(run):
        return list_proven_keys(run) or list_skilled_keys(run)
    return list_winning_keys(run)


def select_featured_key(run: Results) -> BacktestKey:
    """Return the backtest of `run` that the verdict describes, or that a stored verdict described.

    Its strategy is the one that `morrow orders` trades. Its predictor is the first, unless only others lead.
    """
    if "active_t" not in run.performance:
        sentences = " ".join(run.verdict)
        described = (key for key in run.backtest_keys if f"are for {key[1]} on {key[0]}." in sentences)
        return next(described, run.backtest_keys[0])
    strategy = select_order_strategy([strategy for _, strategy in run.backtest_keys])
    leading_keys = list_leading_keys(run)
    leading_predictors = {predictor for predictor, _ in leading_keys}
    return min(
        (key for key in run.backtest_keys if key[1] == strategy),
        key=lambda key: (key not in leading_keys, key[0] not in leading_predictors),
    )


def select_featured_predictor(run: Results) -> str:
    """Return the featured backtest's predictor or, if `run` did not trade, its first skilled one."""
    if run.backtest_keys:
        return select_featured_key(run)[0]
    return (list_skilled_predictors(run) or run.predictors)[0]
