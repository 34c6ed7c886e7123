"""The result of a study, and tables that compare its errors with the published figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from datafeeds.market import Market
from morrow.metrics.accuracy import compute_price_metrics
from morrow.metrics.seeds import Repeats
from morrow.settings import Settings
from predictors.registry import NAIVE

PublishedFigures = Mapping[str, Sequence[float]]
"""For each model, one published value for each metric."""
SCALING_DESCRIPTION = "scaled so that each stock's lowest close in the data is 0 and its highest 1"
CONVERGENCE_TITLE = "Convergence"
"""The title of the table that is saved and drawn, but not printed."""


@dataclass(frozen=True, eq=False)
class StudyResult:
    """The tables and notes of a reproduction study, ready to be printed and saved."""

    settings: Settings
    """The fully resolved settings of the study."""
    tables: Mapping[str, pd.DataFrame]
    """Tables by title. The words of a title before any parenthesis give its file name."""
    notes: Sequence[str]


def compute_scaled_errors(forecasts: pd.DataFrame, market: Market) -> pd.DataFrame:
    """Return the error metrics of `forecasts` on min-max scaled closes, by predictor and symbol.

    The scaling uses each asset's whole history in `market`. It is only a reporting unit, and no model
    sees it.
    """
    rows = {}
    for key, group in forecasts.dropna(subset="actual_close").groupby(["predictor", "symbol"], sort=False):
        close = market.close[:, market.symbols.index(key[1])]
        low, high = np.nanmin(close), np.nanmax(close)
        actual, forecast = ((group[name] - low) / (high - low) for name in ("actual_close", "forecast_close"))
        with np.errstate(divide="ignore", invalid="ignore"):
            metrics = compute_price_metrics(actual, forecast)
        # The lowest close scales to 0, where a percentage error is undefined.
        rows[key] = metrics | {
            "mape": compute_price_metrics(actual[actual > 0], forecast[actual > 0])["mape"]
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["predictor", "symbol"])


def compare_with_published(
    errors: pd.DataFrame, models: Sequence[str], papers: Mapping[str, PublishedFigures]
) -> pd.DataFrame:
    """Return a row for each of `models` and each metric of `errors` (by predictor and symbol).

    The columns are the published figures of each of `papers`, the model's mean over assets (`ours`)
    and the naive forecast's.
    """
    means = errors.groupby("predictor").mean()
    index = pd.MultiIndex.from_product([models, errors.columns], names=["predictor", "metric"])
    missing_values = [np.nan] * len(errors.columns)
    table = pd.DataFrame(
        {
            title: np.ravel([paper.get(model, missing_values) for model in models])
            for title, paper in papers.items()
        },
        index=index,
    )
    return table.assign(ours=np.ravel(means.loc[list(models)]), naive=np.tile(means.loc[NAIVE], len(models)))


def average_errors(errors: pd.DataFrame, repeats: Repeats) -> pd.DataFrame:
    """Return the mean of `errors`, whose index has a `predictor` level, over each predictor's `repeats`."""
    return errors.rename(repeats, level="predictor").groupby(level=errors.index.names, sort=False).mean()


def build_deviation_table(errors: pd.DataFrame, repeats: Repeats) -> pd.DataFrame:
    """Return each model's mean and deviation over seeds of the metrics in `errors`, averaged over stocks.

    `errors` is indexed by predictor and symbol, with rows for the `repeats`.
    """
    by_seed = errors.groupby("predictor", sort=False).mean().drop(NAIVE).rename(repeats)
    values = by_seed.rename_axis(columns="metric").stack().groupby(["predictor", "metric"], sort=False)
    return values.agg(mean="mean", sd="std", min="min", max="max")


def sort_by_symbol(errors: pd.DataFrame) -> pd.DataFrame:
    """Reindex `errors` by (symbol, predictor), sorted by symbol and keeping the predictors' order."""
    return errors.swaplevel().sort_index(level="symbol", sort_remaining=False, kind="stable")
