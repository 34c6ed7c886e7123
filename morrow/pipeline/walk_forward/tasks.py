"""The tasks that workers run. Each slices the feature table by date before a model sees it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from morrow.pipeline.folds import Fold
from predictors.coroutines import BatchCoroutine
from predictors.feature_importance import (
    PermutationImportance,
    compute_permutation_importance,
    select_factors,
)
from predictors.inputs.feature_table import FeatureTable
from predictors.inputs.samples import Samples
from predictors.model import FitResult, Model, TrainingJob
from predictors.tuning.search import FittedEnsemble


class ScoredCells(NamedTuple):
    """Scores, shape (cells, outputs), and the bar index and asset index of each cell."""

    bar_indices: np.ndarray
    asset_indices: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class FoldTask[Result]:
    """A picklable unit of work on one fold, whose `run` returns `Result`."""

    model: Model
    fold: Fold
    feature_names: tuple[str, ...]

    def run(self, table: FeatureTable) -> Result:
        """Execute the task on the feature `table` of the whole market, and return its result."""
        raise NotImplementedError

    def prepare_table(self, table: FeatureTable, symbols: Collection[str | None] = (None,)) -> FeatureTable:
        """Return `table` with the task's features, scaled as of the fold's start.

        It is restricted to `symbols`, unless they include `None`, which denotes a pooled model.
        """
        if None not in symbols:
            table = table.select_assets(tuple(filter(None, symbols)))
        return table.select_features(self.feature_names).scale_as_of(self.fold.start_index)

    def score_samples(self, ensemble: FittedEnsemble, samples: Samples) -> ScoredCells:
        """Return the mean scores of the members of `ensemble` on `samples`."""
        total = sum(
            self.model.predict_outputs(state, samples, ensemble.hyperparameters) for state in ensemble.states
        )
        return ScoredCells(*samples.panel_indices, samples.to_scores(np.divide(total, len(ensemble.states))))


@dataclass(frozen=True)
class FeatureSelectionTask(FoldTask[tuple[str, ...]]):
    """Selects factors on the training dates only, so that the validation set stays out of sample."""

    required_names: tuple[str, ...]

    def run(self, table: FeatureTable) -> tuple[str, ...]:
        """Return the names of the selected factors of `table`."""
        train_samples, _ = self.model.split_samples(
            Samples.select_labelled_as_of(self.prepare_table(table), None, self.fold.start_index)
        )
        return select_factors(
            train_samples,
            self.model.target.horizons,
            self.model.data_size.max_factor_count,
            self.required_names,
        )


@dataclass(frozen=True)
class TrainingTask(FoldTask[list[FitResult]]):
    """Trains one group of jobs together."""

    jobs: tuple[TrainingJob, ...]
    cost: float
    """A relative estimate of the run time, or 0 if the model gives none."""
    model_fraction: float
    """1 over the number of models in the fold, which is 1 unless they are per-stock."""

    def run(self, table: FeatureTable) -> list[FitResult]:
        """Train `jobs` on the rows of `table` that are labelled at the fold's start."""
        symbols = dict.fromkeys(job.symbol for job in self.jobs)
        table = self.prepare_table(table, symbols)
        samples_by_symbol = {
            symbol: Samples.select_labelled_as_of(table, symbol, self.fold.start_index) for symbol in symbols
        }
        return self.model.train(self.jobs, [samples_by_symbol[job.symbol] for job in self.jobs])


@dataclass(frozen=True)
class HoldoutPredictionTask(FoldTask[ScoredCells]):
    """Scores held-out training dates, which initialize the calibration of the first forecasts."""

    ensemble: FittedEnsemble
    job: TrainingJob

    def run(self, table: FeatureTable) -> ScoredCells:
        """Return out-of-sample scores for the validation rows of `table`, refitting if the model saw them."""
        symbol, ensemble = self.job.symbol, self.ensemble
        train_samples, validation_samples = self.model.split_samples(
            Samples.select_labelled_as_of(self.prepare_table(table, [symbol]), symbol, self.fold.start_index)
        )
        if not self.model.holds_out_validation:
            (fit,) = self.model.train([self.job], [train_samples])
            ensemble = FittedEnsemble(ensemble.hyperparameters, (fit.state,))
        elif self.model.validation_block_length:
            # Only the first member held out these blocks.
            ensemble = FittedEnsemble(ensemble.hyperparameters, ensemble.states[:1])
        bar_indices, asset_indices, values = self.score_samples(ensemble, validation_samples)
        # Purged labels overlap the training labels, so their scores would not be out of sample.
        values[np.isnan(validation_samples.all_targets)] = np.nan
        return ScoredCells(
            bar_indices, asset_indices + (table.sample_index.symbols.index(symbol) if symbol else 0), values
        )


@dataclass(frozen=True)
class PredictionTask(FoldTask[list[ScoredCells]]):
    """Scores the fold's test dates."""

    models: Mapping[str | None, FittedEnsemble]

    def run(self, table: FeatureTable) -> list[ScoredCells]:
        """Return each model's scores on `table`, then zeros for the cells of assets that have no model."""
        start_index, end_index = self.fold.start_index, self.fold.end_index
        prepared_table, scored_cells = self.prepare_table(table), []
        is_unscored = np.zeros((end_index + 1 - start_index, len(table.sample_index.symbols)), bool)
        bar_indices, asset_indices = Samples.select_for_forecast(
            table, None, start_index, end_index
        ).panel_indices
        is_unscored[bar_indices - start_index, asset_indices] = True
        for symbol, ensemble in self.models.items():
            if samples := Samples.select_for_forecast(prepared_table, symbol, start_index, end_index):
                cells = self.score_samples(ensemble, samples)
                scored_cells.append(cells)
                is_unscored[cells.bar_indices - start_index, cells.asset_indices] = False
        bar_indices, asset_indices = np.nonzero(is_unscored)
        return [
            *scored_cells,
            ScoredCells(
                bar_indices + start_index,
                asset_indices,
                np.zeros((len(bar_indices), 1 + len(self.model.target.horizons))),
            ),
        ]


@dataclass(frozen=True)
class PermutationImportanceTask(FoldTask[tuple[PermutationImportance, np.ndarray]]):
    """Evaluates a model on a completed fold. Its result never affects a forecast."""

    symbol: str | None
    ensemble: FittedEnsemble
    model_fraction: float

    def run(self, table: FeatureTable) -> tuple[PermutationImportance, np.ndarray]:
        """Return the permutation importance on `table`, and any scaled price targets realized in the fold."""
        table = self.prepare_table(table, [self.symbol])
        test_samples = Samples.select_labelled_between(
            table, self.symbol, self.fold.start_index, self.fold.end_index
        )
        scaled_prices = test_samples.uncentred_targets if self.model.target.is_price else np.empty(0)
        importance = compute_permutation_importance(
            self.model, self.ensemble, test_samples, self.model_fraction
        )
        return importance, scaled_prices


type TaskCoroutine[Result] = BatchCoroutine[FoldTask[object], object, Result]
"""Yields batches of tasks of any type, is sent their results in the same order, and returns `Result`."""


def take_results[Result](tasks: Sequence[FoldTask[Result]], responses: Iterator[object]) -> list[Result]:
    """Consume one of `responses` for each of `tasks`, and return them with the tasks' result type."""
    return [cast(Result, next(responses)) for _ in tasks]


def request_results[Result](tasks: Sequence[FoldTask[Result]]) -> TaskCoroutine[list[Result]]:
    """Yield `tasks` as one batch, and return their results in order."""
    responses = yield [*tasks]
    return take_results(tasks, iter(responses))


def run_tasks[Result](table: FeatureTable, tasks: Sequence[FoldTask[Result]]) -> list[Result]:
    """Run each of `tasks` on `table`, and return the results in order."""
    return [task.run(table) for task in tasks]
