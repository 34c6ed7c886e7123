"""Tests of next-close errors: Diebold-Mariano and the model confidence set."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from datafeeds.forecasts import Forecasts
from morrow.metrics.accuracy import RealizedOutcomes, find_scored_cells
from morrow.metrics.bootstrap import run_model_confidence_set
from morrow.metrics.inference import (
    MIN_TEST_DATES,
    SIGNIFICANCE_LEVEL,
    adjust_holm,
    run_mean_test,
    to_one_sided,
)
from morrow.metrics.seeds import NO_REPEATS, Repeats, group_seeds

CONFIDENCE_SET_SIZE = 0.10


def build_significance_table(
    predictors: Sequence[Forecasts],
    realized: RealizedOutcomes,
    seed: int,
    prior_trial_count: int = 0,
    repeats: Repeats = NO_REPEATS,
) -> pd.DataFrame:
    """Test each of `predictors`, `naive` included, against the naive forecast of `realized` returns.

    `seed` drives the bootstrap of the model confidence set. P-values allow for `prior_trial_count` more.
    Each date's loss is the mean over a predictor and its `repeats`, which get no row.
    """
    groups = group_seeds({forecasts.predictor: forecasts for forecasts in predictors}, repeats)
    gains = [compute_loss_differentials(seeds, realized) for seeds in groups.values()]
    table = pd.DataFrame([run_diebold_mariano(gain) for gain in gains], columns=["dm_statistic", "p_value"])
    table.insert(0, "predictor", list(groups))
    table.insert(1, "dates", [len(gain) for gain in gains])
    table["p_adjusted"] = adjust_holm(table["p_value"].to_numpy(), prior_trial_count)
    table["beats_naive"] = table["p_adjusted"] < SIGNIFICANCE_LEVEL
    table["mcs_p_value"] = compute_mcs_p_values(_compute_common_losses(list(groups.values()), realized), seed)
    return table


def compute_loss_differentials(seeds: Sequence[Forecasts], realized: RealizedOutcomes) -> np.ndarray:
    """Return each date's squared error on `realized` of the naive forecast, less the mean of `seeds`.

    Stocks are correlated, so each date gives one observation, summed over the predictor's own cells. A sum
    rather than a mean keeps the sign of the total that `rmse_vs_naive` shows.
    """
    scored = np.logical_and.reduce([find_scored_cells(forecasts, realized) for forecasts in seeds])
    gain = realized.returns**2 - _compute_mean_squared_errors(seeds, realized)
    return np.where(scored, gain, 0.0).sum(axis=1)[scored.any(axis=1)]


def run_diebold_mariano(gain: np.ndarray) -> tuple[float, float]:
    """Return the statistic and the one-sided p-value for a mean `gain` above zero."""
    statistic, p_value = run_mean_test(gain)
    return statistic, to_one_sided(statistic, p_value)


def compute_mcs_p_values(losses: np.ndarray, seed: int) -> np.ndarray:
    """Return Hansen, Lunde and Nason's model confidence set p-value for each column of `losses`.

    `losses` has shape (dates, models), identical columns share a p-value, and `seed` drives the bootstrap.
    """
    if len(losses) < MIN_TEST_DATES or not np.isfinite(losses).all():
        return np.full(losses.shape[1], np.nan)
    is_identical = [[np.array_equal(a, b) for b in losses.T] for a in losses.T]
    distinct, distinct_indices = np.unique(np.argmax(is_identical, axis=1), return_inverse=True)
    if len(distinct) == 1:
        return np.ones(losses.shape[1])
    return run_model_confidence_set(losses.T[distinct], seed)[distinct_indices]


def _compute_mean_squared_errors(seeds: Sequence[Forecasts], realized: RealizedOutcomes) -> np.ndarray:
    """Return each cell's squared error on `realized`, as a mean over `seeds`."""
    return sum((realized.returns - forecasts.returns) ** 2 for forecasts in seeds) / len(seeds)


def _compute_common_losses(groups: Sequence[Sequence[Forecasts]], realized: RealizedOutcomes) -> np.ndarray:
    """Return each date's squared error for each of `groups` of seeds, over the cells that all forecast."""
    common = np.logical_and.reduce([find_scored_cells(f, realized) for seeds in groups for f in seeds])
    losses = [
        np.where(common, _compute_mean_squared_errors(seeds, realized), 0.0).sum(axis=1) for seeds in groups
    ]
    return np.column_stack(losses)[common.any(axis=1)]
