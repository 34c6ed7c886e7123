"""Schedule one walk-forward: in each fold, train on the past and forecast until the next fold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain

import numpy as np

from datafeeds.common.cache import Cache
from datafeeds.trading.conditions import TradingConditions
from morrow.pipeline.folds import Fold
from morrow.pipeline.plan import Plan
from morrow.pipeline.walk_forward.notes import build_fold_notes, describe_selections
from morrow.pipeline.walk_forward.results import FoldResult, SparseScores
from morrow.pipeline.walk_forward.tasks import (
    FeatureSelectionTask,
    FoldTask,
    HoldoutPredictionTask,
    PermutationImportanceTask,
    PredictionTask,
    TaskCoroutine,
    TrainingTask,
    request_results,
    take_results,
)
from morrow.settings.catalogue import PredictorSpec
from predictors.budget import DataSize
from predictors.coroutines import delegate_requests, gather_requests
from predictors.factors.normalization import FACTOR_PREFIX
from predictors.feature_importance import sum_importances
from predictors.inputs.feature_table import FeatureTable
from predictors.inputs.names import EXOG
from predictors.inputs.sample_index import SampleIndex
from predictors.model import FitResult, Model, TrainingJob
from predictors.registry import MODELS
from predictors.settings import MIN_TRAINING_BARS
from predictors.tuning.search import FittedEnsemble, HyperparameterSearch, Population
from predictors.workers import Workers

EnsemblesBySymbol = Mapping[str | None, FittedEnsemble]
PopulationsBySymbol = Mapping[str | None, Population]


@dataclass(eq=False)
class LazyFeatureTable:
    """One model's feature table, shared by all its tuners and seeds.

    It is built on first use, so that a fully cached walk-forward never builds it.
    """

    conditions: TradingConditions
    workers: Workers
    cache: Cache
    _table: FeatureTable | None = None
    _factor_start_index: int = 0
    _sample_index: SampleIndex | None = None

    def get_sample_index(self, model: Model) -> SampleIndex:
        """Return the index of the rows of the table of `model`, without building the table."""
        if self._sample_index is None:
            self._sample_index = SampleIndex.from_market(self.conditions.market, model.options.train_window)
        return self._sample_index

    def get_table(self, model: Model, factor_start_index: int = 0) -> FeatureTable:
        """Return the table of `model`, with factors from bar `factor_start_index` or earlier.

        The factors' values do not depend on `factor_start_index`, bit for bit.
        """
        from predictors.build_features import build_feature_table

        if self._table is None or factor_start_index < self._factor_start_index:
            self._table = build_feature_table(
                self.conditions,
                model,
                self.workers,
                self.cache,
                factor_start_index,
                self.get_sample_index(model),
            )
            self._factor_start_index = factor_start_index
        return self._table


@dataclass(eq=False)
class WalkForward:
    """Schedules the folds of one predictor under one seed. It yields tasks and runs none itself.

    The model is built on first use, so a fully cached walk-forward imports no model library.
    """

    predictor: PredictorSpec
    seed: int
    plan: Plan
    lazy_table: LazyFeatureTable
    is_resumed: bool = False
    """Whether it continues a saved run on new bars, in which case importance is not computed."""

    @cached_property
    def model(self) -> Model:
        """The predictor's model, before it is sized for a fold. The workers start their imports for it."""
        if self.is_resumed:  # Most days train nothing, and start no worker.
            return self.predictor.build_model(self.plan.settings)
        workers = self.lazy_table.workers
        if self.predictor.model in MODELS:
            workers.preload_modules([MODELS[self.predictor.model][0].partition(":")[0]])
        model = self.predictor.build_model(self.plan.settings)
        if model.uses_network_trainer and model.device == "cpu":
            workers.preload_modules(["torch"])
        return model

    @property
    def sample_index(self) -> SampleIndex:
        """The index of the market's samples."""
        return self.lazy_table.get_sample_index(self.model)

    def get_table_for_tasks(self, tasks: Sequence[FoldTask[object]]) -> FeatureTable:
        """Return a feature table that suffices for `tasks`.

        Trained models need no factors from before their folds, which halves the time to build it.
        """
        factor_start_index = min(
            task.fold.start_index if isinstance(task, PredictionTask | PermutationImportanceTask) else 0
            for task in tasks
        )
        return self.lazy_table.get_table(self.model, factor_start_index)

    def schedule_fold(
        self, fold: Fold, previous: FoldResult | None, populations: PopulationsBySymbol
    ) -> TaskCoroutine[FoldResult]:
        """Yield the tasks that train and forecast `fold`, and return its result.

        It refits the models of `previous`, or selects features and hyperparameters if that is `None`,
        starting from the `populations` of the last search.
        """
        feature_names = previous.feature_names if previous else (yield from self._select_features(fold))
        model = self._size_model(fold, feature_names)
        models = yield from self._fit_models(
            model, fold, feature_names, previous.models if previous else {}, populations
        )
        include_holdout = fold == self.plan.folds[0]
        return (yield from self._forecast_fold(model, fold, feature_names, models, include_holdout))

    def resume_fold(
        self, fold: Fold, feature_names: tuple[str, ...], saved_models: EnsemblesBySymbol
    ) -> TaskCoroutine[FoldResult]:
        """Yield the tasks that forecast `fold` with `saved_models` on `feature_names`; return its result.

        A model without a serializable state was saved as hyperparameters only, so it is refitted.
        """
        model = self._size_model(fold, feature_names)
        models = (
            saved_models
            if model.has_serializable_state
            else (yield from self._fit_models(model, fold, feature_names, saved_models, {}))
        )
        return (yield from self._forecast_fold(model, fold, feature_names, models, include_holdout=False))

    def extend_fold(self, fold: Fold, partial_result: FoldResult) -> TaskCoroutine[FoldResult]:
        """Yield the tasks that forecast the now longer `fold` with the models of `partial_result`."""
        model, include_holdout = (
            self._size_model(fold, partial_result.feature_names),
            fold == self.plan.folds[0],
        )
        result = yield from self._forecast_fold(
            model, fold, partial_result.feature_names, partial_result.models, include_holdout
        )
        return replace(result, trials=partial_result.trials)

    def _size_model(self, fold: Fold, feature_names: Sequence[str]) -> Model:
        """Return the model for `feature_names`, with the data size at the tuning date of `fold`."""
        row_indices = self.sample_index.select_labelled_as_of(fold.tuning_index)
        date_count = int(np.count_nonzero(np.bincount(self.sample_index.bar_index[row_indices]))) or 1
        sample_count = date_count if self.model.per_stock else len(row_indices)
        has_factors = any(name.startswith(FACTOR_PREFIX) for name in feature_names)
        return self.model.copy_with_data_size(
            DataSize(sample_count, date_count, len(row_indices) / date_count, has_factors)
        )

    def _select_features(self, fold: Fold) -> TaskCoroutine[tuple[str, ...]]:
        """Return the window features and the selected factors, among those with data at the fold's start."""
        model, table = self._size_model(fold, ()), self.lazy_table.get_table(self.model)
        available_names = tuple(filter(model.is_feature_enabled, table.get_names_as_of(fold.start_index)))
        window_names = model.select_features(tuple(name for name in available_names if name in table.names))
        if factor_names := tuple(name for name in available_names if name not in table.names):
            required_names = (*model.own_inputs, *(f"{EXOG}:{name}" for name in self.plan.market.exog))
            task = FeatureSelectionTask(model, fold, window_names + factor_names, required_names)
            (factor_names,) = yield from request_results([task])
        return window_names + factor_names

    def _fit_models(
        self,
        model: Model,
        fold: Fold,
        feature_names: tuple[str, ...],
        previous_models: EnsemblesBySymbol,
        populations: PopulationsBySymbol,
    ) -> TaskCoroutine[EnsemblesBySymbol]:
        """Run one hyperparameter search or refit per model, all in step, and return the fitted ensembles."""
        sample_counts = self.sample_index.count_labelled_as_of(fold.start_index)
        symbols = self._select_symbols(sample_counts >= MIN_TRAINING_BARS) if model.per_stock else (None,)
        if not (symbols and sample_counts.any()):
            return {}
        epoch_size = model.training_budget.compute_epoch_size(
            int(sample_counts.sum()), len(symbols), model.validation_fraction, model.epochs
        )
        searches = [
            HyperparameterSearch(model, symbol, self._derive_fold_seed(fold), epoch_size).schedule_jobs(
                previous_models.get(symbol), populations.get(symbol, ())
            )
            for symbol in symbols
        ]
        schedule_training = partial(self._schedule_training, model, fold, feature_names, 1 / len(symbols))
        ensembles = yield from delegate_requests(schedule_training, gather_requests(searches))
        # Only a tuning fold passes a population on, so that a resumed run sees the same ones as a full run.
        return {
            symbol: ensemble
            if fold.start_index == fold.tuning_index or symbol in previous_models
            else replace(ensemble, population=())
            for symbol, ensemble in zip(symbols, ensembles, strict=True)
        }

    def _schedule_training(
        self,
        model: Model,
        fold: Fold,
        feature_names: tuple[str, ...],
        model_fraction: float,
        jobs: Sequence[TrainingJob],
    ) -> TaskCoroutine[list[FitResult]]:
        """Yield `jobs` grouped into training tasks, and return their results in the order of `jobs`."""
        groups = model.group_jobs(
            jobs, sum(name in self.lazy_table.get_table(self.model).names for name in feature_names)
        )
        tasks = [
            TrainingTask(
                model, fold, feature_names, tuple(jobs[index] for index in job_indices), cost, model_fraction
            )
            for cost, job_indices in groups
        ]
        results = yield from request_results(tasks)
        fits: dict[int, FitResult] = {}
        for (_, job_indices), group_fits in zip(groups, results, strict=True):
            fits.update(zip(job_indices, group_fits, strict=True))
        return [fits[job_index] for job_index in range(len(jobs))]

    def _forecast_fold(
        self,
        model: Model,
        fold: Fold,
        feature_names: tuple[str, ...],
        models: EnsemblesBySymbol,
        include_holdout: bool,
    ) -> TaskCoroutine[FoldResult]:
        """Yield the prediction, importance and holdout tasks of `fold`, and assemble its result."""
        market = self.plan.market
        holdout_tasks = [
            HoldoutPredictionTask(
                model,
                fold,
                feature_names,
                ensemble,
                TrainingJob(symbol, ensemble.hyperparameters, self.seed, sample_count=0),
            )
            for symbol, ensemble in (models if include_holdout else {}).items()
        ]
        evaluated_models = {} if self.is_resumed or self.plan.is_audit else models
        importance_tasks = [
            PermutationImportanceTask(model, fold, feature_names, symbol, ensemble, 1 / len(models))
            for symbol, ensemble in evaluated_models.items()
        ]
        prediction_tasks = yield from self._update_models(model, fold, feature_names, models)
        responses = iter((yield [*prediction_tasks, *holdout_tasks, *importance_tasks]))
        test_cells = take_results(prediction_tasks, responses)
        holdout_cells = take_results(holdout_tasks, responses)
        evaluations = take_results(importance_tasks, responses)
        targets = np.concatenate([np.empty(0), *(scaled_prices for _, scaled_prices in evaluations)])
        naive_asset_indices = np.concatenate([cells[-1].asset_indices for cells in test_cells])
        unmodelled_symbols = [market.symbols[index] for index in np.unique(naive_asset_indices)]
        is_tuning_fold = fold.start_index == fold.tuning_index
        return FoldResult(
            feature_names,
            {
                symbol: ensemble if model.has_serializable_state else replace(ensemble, states=())
                for symbol, ensemble in models.items()
            },
            SparseScores.from_cells(
                market, *map(np.concatenate, zip(*holdout_cells, *chain(*test_cells), strict=True))
            ),
            sum_importances(importance for importance, _ in evaluations),
            [{"fold": fold.number, **trial} for ensemble in models.values() for trial in ensemble.trials],
            build_fold_notes(model, fold, feature_names, tuple(market.exog), unmodelled_symbols, targets),
            describe_selections(model, fold, feature_names, models) if is_tuning_fold else [],
        )

    def _update_models(
        self, model: Model, fold: Fold, feature_names: tuple[str, ...], models: EnsemblesBySymbol
    ) -> TaskCoroutine[list[PredictionTask]]:
        """Yield the monthly updates of `models` within `fold`, and return a prediction task for each part.

        Every update starts from the fold's own weights. Chained updates overfit the dates that they share.
        """
        first_part, *later_parts = fold.split_at_updates()
        if not (model.has_factor_stage and models and later_parts):
            return [PredictionTask(model, fold, feature_names, models)]
        update_tasks = []
        for part in later_parts:
            seed = self._derive_fold_seed(fold) * 2**32 + part.start_index - fold.start_index
            jobs = HyperparameterSearch(model, None, seed, epoch_size=0).create_update_jobs(models[None])
            update_tasks.append(TrainingTask(model, part, feature_names, jobs, cost=1, model_fraction=1))
        tasks = [PredictionTask(model, first_part, feature_names, models)]
        for part, fits in zip(later_parts, (yield from request_results(update_tasks)), strict=True):
            updated = replace(models[None], states=tuple(fit.state for fit in fits), trials=[])
            tasks.append(PredictionTask(model, part, feature_names, {None: updated}))
        return tasks

    def _derive_fold_seed(self, fold: Fold) -> int:
        return self.seed * 2**32 + fold.number

    def _select_symbols(self, mask: np.ndarray) -> tuple[str, ...]:
        return tuple(self.plan.market.symbols[asset_index] for asset_index in np.flatnonzero(mask))
