"""Describe a fold for the report: caveats, and the selected hyperparameters and features."""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from datafeeds.market import POOLED_SYMBOL
from morrow.pipeline.folds import Fold
from predictors.factors.normalization import FACTOR_PREFIX, get_base_feature_name
from predictors.inputs.names import EXOG
from predictors.model import Model
from predictors.tuning.search import FittedEnsemble


def build_fold_notes(
    model: Model,
    fold: Fold,
    feature_names: tuple[str, ...],
    exog_names: tuple[str, ...],
    unmodelled_symbols: list[str],
    scaled_targets: np.ndarray,
) -> list[str]:
    """Return the caveats about `fold`, as clauses that follow the predictor's name.

    Args:
        model: The predictor's model.
        fold: The fold that was forecast.
        feature_names: The features that the model used.
        exog_names: The market's exogenous series.
        unmodelled_symbols: The assets that got the naive forecast for lack of history.
        scaled_targets: The min-max scaled price targets; empty for a return target.
    """
    notes = []
    requested_names = [name for name in model.select_features(model.feature_names) if name != EXOG]
    requested_names += [f"{EXOG}:{name}" for name in exog_names if EXOG in model.feature_names]
    if missing_names := [
        name.removeprefix(f"{EXOG}:")
        for name in requested_names
        if name not in feature_names and model.is_feature_enabled(name)
    ]:
        notes.append(f"left out inputs that the data lacked when it was tuned: {', '.join(missing_names)}.")
    if exog_names and model.feature_names and EXOG not in model.feature_names:
        notes.append("does not read the --exog series.")
    if unmodelled_symbols and model.feature_names:
        notes.append(
            f"gave the naive forecast for {', '.join(unmodelled_symbols)} "
            "until it had the history to fit a model."
        )
    if len(scaled_targets):
        out_of_range_fraction = compute_out_of_range_fraction(scaled_targets)
        notes.append(
            f"had {out_of_range_fraction:.0%} of its targets outside the scaled range 0 to 1 "
            f"in fold {fold.number}."
        )
    return notes


def describe_selections(
    model: Model, fold: Fold, feature_names: tuple[str, ...], models: Mapping[str | None, FittedEnsemble]
) -> list[dict[str, Any]]:
    """Return the hyperparameters and `feature_names` selected for `model` in `fold`, for `summary.json`.

    `models` holds the fitted ensembles by symbol. Those with equal hyperparameters share an entry.
    """
    symbols_by_settings = defaultdict(list)
    for symbol, ensemble in models.items():
        settings = json.dumps({"window": model.window, **ensemble.hyperparameters})
        symbols_by_settings[settings].append(symbol or POOLED_SYMBOL)
    return [
        {
            "fold": fold.number,
            "symbols": group_symbols if len(symbols_by_settings) > 1 else [POOLED_SYMBOL],
            "settings": json.loads(settings),
            "inputs": [name for name in feature_names if not name.startswith(FACTOR_PREFIX)],
            "factors": len(
                {get_base_feature_name(name) for name in feature_names if name.startswith(FACTOR_PREFIX)}
            ),
        }
        for settings, group_symbols in symbols_by_settings.items()
    ]


def compute_out_of_range_fraction(scaled_values: np.ndarray) -> float:
    """Return the fraction of `scaled_values` outside the range 0 to 1."""
    return float(np.mean((scaled_values < 0) | (scaled_values > 1)))
