"""The results of a walk-forward: raw scores, one fold's result, and a predictor's combined result."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from datafeeds.forecasts import Forecasts
from datafeeds.market import Market
from predictors.feature_importance import PermutationImportance
from predictors.tuning.search import FittedEnsemble


@dataclass(frozen=True, eq=False)
class SparseScores:
    """Uncalibrated model outputs for some (date, symbol) cells.

    They are keyed by date and symbol, so they stay valid when later data adds bars or assets. The field
    names are keys in saved `.npz` files.
    """

    dates: np.ndarray
    symbols: np.ndarray
    filled: np.ndarray
    """Whether each cell has scores, shape (dates, symbols)."""
    values: np.ndarray
    """The scores of the filled cells in date order, shape (cells, 1 + horizons)."""

    @classmethod
    def from_cells(
        cls, market: Market, bar_indices: np.ndarray, asset_indices: np.ndarray, values: np.ndarray
    ) -> SparseScores:
        """Return the scores `values`, shape (cells, outputs), keyed by the dates and symbols of `market`.

        `bar_indices` and `asset_indices` locate each cell.
        """
        (unique_bars, rows), (unique_assets, columns) = (
            np.unique(indices, return_inverse=True) for indices in (bar_indices, asset_indices)
        )
        filled = np.zeros((len(unique_bars), len(unique_assets)), bool)
        filled[rows, columns] = True
        symbols = np.array(market.symbols)[unique_assets]
        return cls(market.dates.to_numpy()[unique_bars], symbols, filled, values[np.lexsort((columns, rows))])

    @classmethod
    def from_panels(cls, market: Market, panels: np.ndarray) -> SparseScores:
        """Return the finite cells of `panels`, shape (outputs, bars, assets) on the axes of `market`."""
        bar_indices, asset_indices = np.nonzero(np.isfinite(panels[0]))
        return cls.from_cells(market, bar_indices, asset_indices, panels[:, bar_indices, asset_indices].T)

    def select_before(self, date: np.datetime64) -> SparseScores:
        """Return the scores that are dated before `date`."""
        date_count = np.searchsorted(self.dates, date)
        filled = self.filled[:date_count]
        return SparseScores(self.dates[:date_count], self.symbols, filled, self.values[: filled.sum()])


def merge_score_panels(parts: Iterable[SparseScores], market: Market) -> np.ndarray:
    """Merge `parts` into shape (outputs, bars, assets) on the axes of `market`. Later parts overwrite."""
    parts = list(parts)
    panels = np.full((parts[-1].values.shape[1], *market.close.shape), np.nan)
    for part in parts:
        rows, columns = np.nonzero(part.filled)
        bar_indices, asset_indices = (
            market.dates.get_indexer(part.dates)[rows],
            pd.Index(market.symbols).get_indexer(part.symbols)[columns],
        )
        is_in_market = (bar_indices >= 0) & (asset_indices >= 0)
        panels[:, bar_indices[is_in_market], asset_indices[is_in_market]] = part.values[is_in_market].T
    return panels


@dataclass(frozen=True, eq=False)
class FoldResult:
    """The models, scores and diagnostics of one fold."""

    feature_names: tuple[str, ...]
    models: Mapping[str | None, FittedEnsemble]
    """By symbol, or under `None` when pooled. States are kept only if they are serializable."""
    scores: SparseScores
    """In the first fold, these begin with held-out training dates, which initialize the calibration."""
    importance: PermutationImportance
    trials: list[dict[str, Any]]
    notes: list[str]
    selections: list[dict[str, Any]]
    """What a tuning fold selected: `fold`, `symbols`, `settings` (with the window), `inputs`, `factors`."""


@dataclass(frozen=True, eq=False)
class WalkForwardResult:
    """The result of one predictor's walk-forward under one seed."""

    forecasts: Forecasts
    base_predictor: str | None = None
    """For an additional seed of `--seeds`, such as `birnn-msoa@1`: the name without the suffix."""
    trials: pd.DataFrame = field(default_factory=pd.DataFrame)
    """One row per candidate and stage: `fold, symbol` (`ALL` when pooled), `stage` (`screen` or `final`),
    `generation, trial, settings` (JSON), `validation_score` (loss over the naive forecast's),
    `samples` (of training) and `chosen`."""
    saved_model: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The last fold's hyperparameters and weights, and the uncalibrated scores of all folds."""
    importance: Mapping[str, float] = field(default_factory=dict)
    """Permutation importance by feature: the increase in squared error over the naive error."""
    selections: tuple[dict[str, Any], ...] = ()
    """The `FoldResult.selections` of all folds."""
    notes: tuple[str, ...] = ()
    """Sentences for the report, such as which inputs were left out."""
