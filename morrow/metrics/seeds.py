"""Pools the seeds of `--seeds`: the mean and the deviation of each figure, and tests between predictors.

Seeds share their dates, so they are not independent evidence. Every test first averages a per-date
statistic over the seeds, and then counts each date once.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType

import numpy as np
import pandas as pd
from scipy.special import stdtr

from datafeeds.market import POOLED_SYMBOL
from morrow.metrics.accuracy import PRICE_METRICS
from morrow.metrics.inference import run_mean_test
from morrow.results.tables import Results

Repeats = Mapping[str, str]
"""The predictor of each additional seed, by that seed's name, as in {"ridge@1": "ridge"}."""
NO_REPEATS: Repeats = MappingProxyType({})
_AVERAGED_TABLES = {
    "accuracy": ["symbol"],
    "folds": ["fold"],
    "signal": ["horizon"],
    "signal_by_date": ["horizon", "date"],
    "quantiles": ["horizon", "quantile"],
    "performance": ["strategy"],
    "costs": ["strategy", "cost_bps"],
    "capacity": ["strategy", "cash"],
    "attribution": ["strategy", "source"],
    "exposures": ["strategy", "date"],
}
"""The columns that identify a row within one seed, by table."""
_TEST_COLUMN_PATTERN = r"^t$|_t$|^p_|_p_|^deflated_"
"""In the first seed's row, these columns already pool all seeds."""
_UNBOUNDED_COLUMN_PATTERN = r"^break_even_|^capacity$"
"""One seed can make these columns infinite, so they take the median."""


def group_seeds[Value](values: Mapping[str, Value], repeats: Repeats) -> dict[str, list[Value]]:
    """Return, for each predictor in `values`, its value followed by those of its `repeats`."""
    groups: dict[str, list[Value]] = {}
    for name, value in values.items():
        groups.setdefault(repeats.get(name, name), []).append(value)
    return groups


def list_seed_names(predictor: str, repeats: Repeats) -> list[str]:
    """Return `predictor`, which names its first seed, followed by the names of its `repeats`."""
    return [predictor, *(name for name, base_name in repeats.items() if base_name == predictor)]


def average_by_date(seeds: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Return the mean of `seeds`, which are indexed by date, over those that have a value on each date."""
    return seeds[0] if len(seeds) == 1 else pd.concat(seeds).groupby(level=0).mean()


def fill_undefined_sharpes(sharpes: pd.Series, total_returns: pd.Series) -> pd.Series:
    """Return the `sharpes` of one account's seeds, ready to be averaged.

    A seed that never left cash counts as zero. All are NaN if none is defined, or if any of `total_returns`
    is a ruin, because the mean of the survivors would be biased.
    """
    return sharpes.fillna(0) if sharpes.notna().any() and total_returns.min() > -1 else sharpes * np.nan


def _label_accounts_by_predictor(run: Results) -> pd.DataFrame:
    """Return the performance table of `run` with each seed under its predictor's name."""
    accounts = run.performance.replace({"predictor": run.summary["repeats"]})
    for _, rows in accounts.groupby(["predictor", "strategy"]):
        accounts.loc[rows.index, "sharpe"] = fill_undefined_sharpes(rows["sharpe"], rows["total_return"])
    return accounts


def average_seeds[Run: Results](run: Run) -> Run:
    """Return `run` with one row for each predictor in its tables of figures: the mean over its seeds.

    The verdict and the report present this view. A run that was scored on its first seed alone is unchanged.
    """
    if not run.summary.get("pools_seeds"):
        return run
    repeats = run.summary["repeats"]
    tables = {
        name: _average_rows(table, keys, repeats)
        for name, keys in _AVERAGED_TABLES.items()
        if (table := getattr(run, name))["predictor"].isin(repeats).any()
    }
    if "performance" in tables:
        tables["performance"] = _average_rows(_label_accounts_by_predictor(run), ["strategy"], repeats)
    return replace(run, **tables)


def _average_rows(table: pd.DataFrame, keys: list[str], repeats: Repeats) -> pd.DataFrame:
    """Replace the rows of `table` that share their `keys` and differ in seed by their mean."""
    table, keys = table.replace({"predictor": repeats}), ["predictor", *keys]
    groups = table.groupby(keys, sort=False)
    figures = {
        name: groups[name].transform("median" if re.search(_UNBOUNDED_COLUMN_PATTERN, name) else "mean")
        for name in table.select_dtypes("floating").columns.difference(keys)
        if not re.search(_TEST_COLUMN_PATTERN, name)
    }
    table = table.assign(**figures).drop_duplicates(keys, ignore_index=True)
    if "date" not in keys:
        return table
    # A later seed can supply dates that the first lacks.
    return table.iloc[np.lexsort((table["date"], table.groupby(keys[:-1], sort=False).ngroup()))]


def add_seed_variance(
    error: float, degrees_of_freedom: float, seeds: np.ndarray, rival_seeds: np.ndarray
) -> tuple[float, float]:
    """Return the standard error and degrees of freedom of a difference, with dates and seeds both random.

    This is Clark's min F': the variances add, and the degrees of freedom are Satterthwaite's.

    Args:
        error: The standard error, over dates, of the difference between the means over seeds.
        degrees_of_freedom: Those of `error`.
        seeds: The figure under each seed.
        rival_seeds: The rival's figure under each seed. Equally many seeds are paired.
    """
    samples = [seeds - rival_seeds] if len(seeds) == len(rival_seeds) else [seeds, rival_seeds]
    parts = [(sample.var(ddof=1) / len(sample), len(sample) - 1) for sample in samples if len(sample) > 1]
    if not parts:
        return error, degrees_of_freedom
    variances, degrees = np.transpose([(error**2, degrees_of_freedom), *parts])
    return np.sqrt(variances.sum()), 1 / ((variances / variances.sum()) ** 2 / degrees).sum()


def run_difference_test(
    seeds: pd.DataFrame, rival_seeds: pd.DataFrame, horizon: int = 1
) -> tuple[float, float]:
    """Return the t-statistic and two-sided p-value of the mean of `seeds` less that of `rival_seeds`.

    Both have shape (dates, seeds), on the same dates, and each value spans `horizon` bars. Both results are
    NaN if the two differ only by rounding.
    """
    values, rival_values = (table.mean(axis=1).to_numpy(float) for table in (seeds, rival_seeds))
    if np.allclose(values, rival_values, rtol=1e-9, atol=0):
        return np.nan, np.nan
    differences = values - rival_values
    statistic, p_value = run_mean_test(differences, horizon)
    if not abs(statistic) > 0:
        return statistic, p_value
    error, degrees_of_freedom = add_seed_variance(
        differences.mean() / statistic,
        len(differences) / horizon - 1,
        *(table.mean().dropna().to_numpy(float) for table in (seeds, rival_seeds)),
    )
    statistic = differences.mean() / error
    return float(statistic), float(2 * stdtr(degrees_of_freedom, -abs(statistic)))


def build_seed_table(run: Results) -> pd.DataFrame:
    """Return the rows of `seeds.csv` for `run`: one per repeated predictor, metric and strategy."""
    repeats, keys = run.summary["repeats"], ["predictor", "strategy"]
    if not repeats:
        return run.seeds
    pooled = run.pooled_accuracy.reset_index().assign(strategy=POOLED_SYMBOL)
    parts = [pooled.melt(keys, ["rmse_vs_naive", "ic", "hit_rate", *PRICE_METRICS], "metric")]
    if len(run.signal):
        ranked = run.signal.assign(
            strategy=POOLED_SYMBOL, metric="rank_ic_" + run.signal["horizon"].astype(str)
        )
        parts.append(ranked[[*keys, "metric"]].assign(value=run.signal["rank_ic"]))
    if len(run.performance):
        parts.append(_label_accounts_by_predictor(run).melt(keys, ["sharpe", "cagr"], "metric"))
    values = pd.concat(parts).replace({"predictor": repeats})
    values = values[values["predictor"].isin(set(repeats.values()))]
    groups = values.groupby([*keys, "metric"], sort=False)["value"]
    return groups.agg(seeds="size", mean="mean", sd="std", min="min", max="max").reset_index()
