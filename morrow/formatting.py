"""Formats numbers, lists and names for the verdict, the terminal and the pages."""

import math
import re
from collections.abc import Sequence

from morrow.results.tables import BacktestKey, Results
from predictors.registry import NAIVE
from strategies.registry import EQUAL_WEIGHT

UNDEFINED = "n/a"
MAX_NUMBER_LENGTH = 12
MAX_DAYS_PER_YEAR = 366
MAX_PAIRS_IN_ANSWER = 3


def format_number(value: float | None, spec: str = ".2f") -> str:
    """Format `value` by the format `spec`, with words for NaN and infinity and no sign on zero."""
    if value is None or math.isnan(value):
        return UNDEFINED
    if math.isinf(value):
        return "too large"
    text = format(value, spec)
    if len(text) > MAX_NUMBER_LENGTH:
        return f"{100 * value:.1e}%" if spec.endswith("%") else f"{value:.1e}"
    return text if re.search("[1-9]", text) else text.lstrip("+-")


def format_amounts(values: Sequence[float], start: float) -> list[str]:
    """Format `values` to three significant digits, or as many as distinguish them and `start`."""
    distinct = len({round(value, 2) for value in (*values, start)})
    for digits in range(3, MAX_NUMBER_LENGTH):
        rounded = [float(f"{value:.{digits}g}") for value in values]
        if len({*rounded, start}) >= distinct:
            break
    return [format_number(value, ",.0f" if value.is_integer() else ",.2f") for value in rounded]


def format_rounded_amount(value: float) -> str:
    """Format the estimate `value` to two significant digits, with thousands separators."""
    return f"{float(f'{value:.2g}'):,.0f}"


def format_interval(low: float, high: float) -> str:
    """Format the interval from `low` to `high`."""
    return UNDEFINED if math.isnan(low) else f"{format_number(low)} to {format_number(high)}"


def format_p_value(value: float) -> str:
    """Format the p-value `value` for a table cell."""
    return "<0.001" if value < 0.001 else format_number(value, ".3f" if value < 0.1 else ".2f")


def format_p_clause(value: float) -> str:
    """Format the p-value `value` as "p = ..." or "p < 0.001"."""
    return "p < 0.001" if value < 0.001 else f"p = {format_p_value(value)}"


def format_count(count: int, noun: str) -> str:
    """Format `count` followed by `noun`, in the plural where needed."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_probability(value: float) -> str:
    """Format `value` as a percentage, rounded down so that it never seems to reach a threshold."""
    if math.isnan(value):
        return ""
    return "over 99%" if value > 0.99 else f"{int(100 * value)}%"


def format_list(items: Sequence[str], max_items: int = 12, conjunction: str = "and") -> str:
    """Join `items` with commas and `conjunction`, counting those beyond `max_items` as "others"."""
    if len(items) > max_items:
        items = [*items[: max_items - 1], f"{len(items) - max_items + 1} others"]
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def format_pair_name(pair: BacktestKey) -> str:
    """Return the display name of the backtest `pair`."""
    predictor, strategy = pair
    if predictor != NAIVE:
        return f"{strategy} on {predictor}"
    return "equal weights" if strategy == EQUAL_WEIGHT else f"{strategy} without forecasts"


def format_seed_clause(run: Results) -> str:
    """Return a parenthesis that says how many seeds the figures of `run` average, or "" for one seed."""
    seed_count = run.seeds["seeds"].max()
    return f" (mean of {seed_count} seeds)" if run.summary.get("pools_seeds") else ""


def get_equal_weights_name(run: Results) -> str:
    """Return the name of the equal-weight baseline of `run`, which is buy and hold for one stock."""
    return "buying and holding" if run.summary["stocks"] == 1 else "equal weights"


def get_benchmark_name(run: Results) -> str:
    """Return the name of the benchmark of `run`, with a remark if it may lack dividends."""
    index = run.summary["index"]
    if not index:
        return "equal weights"
    return (
        index["name"]
        + {True: "", False: " (no dividends)", None: " (dividends unknown)"}[index["has_dividends"]]
    )


def get_bar_name(run: Results) -> str:
    """Return "day" if `run` has daily bars, and otherwise "bar"."""
    return "day" if 200 <= run.summary["periods_per_year"] <= MAX_DAYS_PER_YEAR else "bar"
