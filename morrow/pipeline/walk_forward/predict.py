"""Produce every predictor's calibrated out-of-sample forecasts, on the same folds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from datafeeds.common.cache import Cache, NullCache
from datafeeds.forecasts import Forecasts
from datafeeds.readers.external_forecasts import NEXT_CLOSE, ExternalForecasts
from morrow.pipeline.plan import Plan
from morrow.pipeline.walk_forward.progress import WalkForwardProgress
from morrow.pipeline.walk_forward.results import (
    FoldResult,
    SparseScores,
    WalkForwardResult,
    merge_score_panels,
)
from morrow.pipeline.walk_forward.runner import WalkForwardRunner
from morrow.pipeline.walk_forward.storage import (
    NamedArrays,
    WalkForwardCache,
    read_scores,
    serialize_saved_model,
)
from morrow.pipeline.walk_forward.walk import LazyFeatureTable, WalkForward
from morrow.runtime.context import RuntimeContext
from morrow.runtime.fingerprint import hash_forecasting_code, hash_histories, hash_values
from morrow.runtime.progress import StageTracker
from morrow.settings.catalogue import PredictorSpec, parse_predictors
from predictors.calibration import Calibrator
from predictors.ensemble import blend_forecasts
from predictors.factors.normalization import clear_library_cache
from predictors.feature_importance import sum_importances
from predictors.registry import ENSEMBLE, NAIVE
from predictors.settings import ModelSettings


def run_predictors(
    plan: Plan, runtime: RuntimeContext, resumed_models: Mapping[str, NamedArrays] | None = None
) -> list[WalkForwardResult]:
    """Run the walk-forward of every predictor in `plan`, on the workers and the cache of `runtime`.

    The result lists external forecasts first, then each predictor followed by its additional seeds.
    `resumed_models` holds a finished run's saved models by predictor name, to continue from.
    """
    runs = [
        (predictor, seed_offset)
        for predictor in plan.predictors
        for seed_offset in range(_count_seeds(predictor, plan))
    ]
    saved_models = {
        predictor: (resumed_models or {}).get(predictor.name, {}) for predictor in plan.predictors
    }
    with runtime.progress.track_stage("Forecasting", 1) as stage:
        fold_results = dict(_run_walk_forwards(plan, runtime, stage, saved_models))
    clear_library_cache(plan.market)
    predictions = {
        run: _combine_fold_results(*run, results, saved_models[run[0]], plan)
        for run, results in fold_results.items()
    }
    for predictor, seed_offset in set(runs) - set(predictions):
        members = [
            predictions.get((member_predictor, seed_offset)) or predictions[member_predictor, 0]
            for member_predictor in parse_predictors(plan.settings.members)
        ]
        blended = blend_forecasts(
            _format_predictor_label(predictor, seed_offset),
            [member.forecasts for member in members],
            plan.conditions,
        )
        predictions[predictor, seed_offset] = WalkForwardResult(blended)
    model_predictions = [
        replace(predictions[predictor, seed_offset], base_predictor=predictor.name if seed_offset else None)
        for predictor, seed_offset in runs
    ]
    external_forecasts = [
        calibrate_external_forecasts(name, external, plan)
        for name, external in plan.external_forecasts.items()
    ]
    if external_forecasts:
        return _merge_external_forecasts(model_predictions, external_forecasts)
    return model_predictions


def _run_walk_forwards(
    plan: Plan,
    runtime: RuntimeContext,
    stage: StageTracker,
    saved_models: Mapping[PredictorSpec, NamedArrays],
) -> Iterator[tuple[tuple[PredictorSpec, int], list[FoldResult]]]:
    """Yield the fold results of each (predictor, seed offset).

    Each predictor has its own estimate of the remaining time, because the data and the budget can change
    the relative speed of two models tenfold.
    """
    start_indices = [part.start_index for fold in plan.folds for part in fold.split_at_updates()]
    data_hashes = hash_histories(plan.market, [*start_indices, *(fold.end_index for fold in plan.folds)])
    model_names = dict.fromkeys(
        predictor.model for predictor in plan.predictors if predictor.model != ENSEMBLE
    )
    groups = [
        [predictor for predictor in plan.predictors if predictor.model == model_name]
        for model_name in model_names
    ]
    trained_predictors = [predictor for group in groups for predictor in group if predictor.name != NAIVE]
    for group in groups:
        lazy_table = LazyFeatureTable(plan.conditions, runtime.pool, runtime.cache)
        for predictor in group:
            stage.start_phase(
                _format_stage_title(predictor, trained_predictors), _count_seeds(predictor, plan)
            )
            predictor_cache = _select_cache(predictor, plan, runtime)
            for seed_offset in range(_count_seeds(predictor, plan)):
                seed = plan.settings.seed + seed_offset
                cache = WalkForwardCache(
                    predictor_cache,
                    _hash_configuration(predictor, plan, seed, saved_models[predictor]),
                    data_hashes,
                )
                walk_forward = WalkForward(
                    predictor, seed, plan, lazy_table, is_resumed=bool(saved_models[predictor])
                )
                runner = WalkForwardRunner(
                    walk_forward,
                    runtime.pool,
                    cache,
                    WalkForwardProgress(stage, plan.folds),
                    saved_models[predictor],
                )
                yield (predictor, seed_offset), runner.run_folds()
        # Free this model's table before the next is built: on a large market, both may not fit in memory.
        del runner, walk_forward, lazy_table
        runtime.pool.release_shared()


def _select_cache(predictor: PredictorSpec, plan: Plan, runtime: RuntimeContext) -> Cache:
    """Return the cache of `runtime`, or none if a plug-in of `predictor` has inputs that no key covers."""
    if plan.settings.no_cache or not (untracked_inputs := predictor.list_untracked_inputs(plan.settings)):
        return runtime.cache
    runtime.progress.print_message(
        f"{predictor.name} is not cached, since Morrow cannot tell whether all that it reads is unchanged: "
        f"{untracked_inputs[0]}."
    )
    return NullCache()


def _format_stage_title(predictor: PredictorSpec, trained_predictors: list[PredictorSpec]) -> str:
    """Return the progress title: "Training NAME (1 of 2)", or "Forecasting" if `predictor` is not trained."""
    if predictor not in trained_predictors:
        return "Forecasting"
    counter = (
        f" ({trained_predictors.index(predictor) + 1} of {len(trained_predictors)})"
        if len(trained_predictors) > 1
        else ""
    )
    return f"Training {predictor.name}{counter}"


def hash_predictor_code(predictor: PredictorSpec, plan: Plan) -> str:
    """Return a hash of the forecasting code, its libraries and the plug-ins of `predictor` in `plan`."""
    return hash_values(hash_forecasting_code(), predictor.compute_cache_identity(plan.settings))


def _hash_configuration(predictor: PredictorSpec, plan: Plan, seed: int, saved_arrays: NamedArrays) -> str:
    """Return a hash of everything except the data that determines a walk-forward's result."""
    options = [
        getattr(plan.settings, name) for name in (*ModelSettings.model_fields, "refit_every", "retune_every")
    ]
    return hash_values(
        hash_predictor_code(predictor, plan),
        options,
        plan.settings.fill == "close",
        plan.folds[0].start_index,
        seed,
        saved_arrays,
    )


def calibrate_model_scores(name: str, scores: np.ndarray, plan: Plan) -> Forecasts:
    """Return the calibrated forecasts of the predictor `name` over the test period of `plan`.

    `scores` has shape (outputs, bars, assets): the next close, then each horizon that the model learns.
    """
    returns, horizon_scores, horizons = scores[0], scores[1:], plan.settings.horizons
    if name == NAIVE:
        return _mask_to_test_period(
            Forecasts(name, plan.test_start_index, returns, dict.fromkeys(horizons, returns))
        )
    calibrator = Calibrator(plan.conditions, plan.test_start_index)
    tradable = calibrator.calibrate_tradable(
        returns, dict(zip(horizons, horizon_scores, strict=False)), horizons
    )
    if len(horizon_scores):
        returns = calibrator.add_market_component(returns)
    return _mask_to_test_period(Forecasts(name, plan.test_start_index, returns, tradable))


def calibrate_external_forecasts(name: str, external: ExternalForecasts, plan: Plan) -> Forecasts:
    """Return the forecasts `external` as a predictor called `name`, over the test period of `plan`.

    Columns that hold returns are used unchanged. Other horizons are calibrated from the nearest column.
    """
    horizons, panels = plan.settings.horizons, external.panels
    nearest_panels = {
        horizon: panels[min(panels, key=lambda available_horizon: abs(available_horizon - horizon))]
        for horizon in (NEXT_CLOSE, *horizons)
    }
    calibrator = Calibrator(plan.conditions, plan.test_start_index)
    tradable = calibrator.calibrate_tradable(nearest_panels[NEXT_CLOSE], nearest_panels, horizons)
    tradable |= {horizon: panels[horizon] for horizon in horizons if horizon in external.return_horizons}
    returns = (
        panels[NEXT_CLOSE]
        if NEXT_CLOSE in external.return_horizons
        else calibrator.calibrate_next_close(nearest_panels[NEXT_CLOSE])
    )
    return _mask_to_test_period(Forecasts(name, plan.test_start_index, returns, tradable))


def _mask_to_test_period(forecasts: Forecasts) -> Forecasts:
    """Set `forecasts` to NaN before the test period and wherever the next close has no forecast."""
    has_forecast = (
        np.isfinite(forecasts.returns) & (np.arange(len(forecasts.returns)) >= forecasts.start_index)[:, None]
    )
    return forecasts.map_panels(lambda panel: np.where(has_forecast, np.nan_to_num(panel), np.nan))


def _merge_external_forecasts(
    predictions: list[WalkForwardResult], external_forecasts: list[Forecasts]
) -> list[WalkForwardResult]:
    """Prepend `external_forecasts`, and mask all predictors to the cells that every one of them covers."""
    is_covered = np.isfinite(np.stack([entry.returns for entry in external_forecasts])).all(axis=0)
    has_naive_forecast = np.isfinite(predictions[-1].forecasts.returns)
    coverage = (is_covered & has_naive_forecast)[:-1].sum() / max(1, int(has_naive_forecast[:-1].sum()))
    notes: tuple[str, ...] = ()
    if coverage < 0.995:
        verb = "covers" if len(external_forecasts) == 1 else "shares with the other outside forecasts"
        notes = (
            f"{verb} {coverage:.0%} of the test's stocks and dates; the baselines keep to the same ones.",
        )
    predictions = [*(WalkForwardResult(entry, notes=notes) for entry in external_forecasts), *predictions]
    masked = [
        entry.forecasts.map_panels(lambda panel: np.where(is_covered, panel, np.nan)) for entry in predictions
    ]
    masked[-1] = masked[-1].map_panels(lambda _: np.where(is_covered, 0.0, np.nan))
    return [replace(entry, forecasts=forecasts) for entry, forecasts in zip(predictions, masked, strict=True)]


def _count_seeds(predictor: PredictorSpec, plan: Plan) -> int:
    return 1 if predictor.name == NAIVE else plan.settings.seeds


def _format_predictor_label(predictor: PredictorSpec, seed_offset: int) -> str:
    return f"{predictor.name}@{seed_offset}" if seed_offset else predictor.name


def _combine_fold_results(
    predictor: PredictorSpec,
    seed_offset: int,
    results: Sequence[FoldResult],
    saved_arrays: NamedArrays,
    plan: Plan,
) -> WalkForwardResult:
    """Concatenate and calibrate the folds' `results`.

    The scores in `saved_arrays` cover the bars before the first fold of `plan`, so that calibration
    continues from the saved run's record.
    """
    start_date = plan.market.dates.to_numpy()[plan.folds[0].start_index]
    saved_scores = [read_scores(saved_arrays).select_before(start_date)] if saved_arrays else []
    scores = merge_score_panels([*saved_scores, *(result.scores for result in results)], plan.market)
    importance = sum_importances(result.importance for result in results)
    return WalkForwardResult(
        calibrate_model_scores(_format_predictor_label(predictor, seed_offset), scores, plan),
        trials=pd.DataFrame([trial for result in results for trial in result.trials]),
        saved_model=serialize_saved_model(
            results[-1],
            plan.folds[-1].number,
            hash_predictor_code(predictor, plan),
            SparseScores.from_panels(plan.market, scores),
        ),
        importance={
            name: error_increase / naive_error
            for name, (error_increase, naive_error) in importance.items()
            if naive_error
        },
        selections=tuple(entry for result in results for entry in result.selections),
        notes=tuple(dict.fromkeys(note for result in results for note in result.notes)),
    )
