"""Serialize folds, fits and saved models as plain arrays, and cache them by content hash."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, fields, replace
from typing import Any

import numpy as np

from datafeeds.common.cache import Cache
from morrow.pipeline.folds import Fold
from morrow.pipeline.walk_forward.results import FoldResult, SparseScores
from morrow.pipeline.walk_forward.tasks import TrainingTask
from morrow.runtime.fingerprint import hash_values
from predictors.model import FitResult
from predictors.tuning.search import FittedEnsemble

NamedArrays = dict[str, np.ndarray]
FOLD_KEY, MODELS_KEY = "fold", "models"
"""A cache key is `<one of these>/<index of the last bar that the entry may depend on>/<hash>`."""


def serialize_fold(result: FoldResult) -> NamedArrays:
    """Convert the fold `result` to named arrays for the cache."""
    metadata = {
        "inputs": result.feature_names,
        "importance": result.importance,
        "trials": result.trials,
        "notes": result.notes,
        "chosen": result.selections,  # The key "settings" holds each model's hyperparameters.
    }
    return _serialize_models(metadata, result.models) | _serialize_scores(result.scores)


def deserialize_fold(arrays: NamedArrays) -> FoldResult:
    """Rebuild a fold result from the `arrays` of `serialize_fold`."""
    metadata, models, scores = read_header(arrays), read_models(arrays), read_scores(arrays)
    return FoldResult(
        tuple(metadata["inputs"]),
        models,
        scores,
        metadata["importance"],
        metadata["trials"],
        metadata["notes"],
        metadata["chosen"],
    )


def serialize_saved_model(
    last_fold: FoldResult, fold_number: int, code_digest: str, scores: SparseScores
) -> NamedArrays:
    """Return the arrays of a predictor's file in a run's `models/` directory.

    They hold the models of `last_fold`, its `fold_number`, the `scores` of all folds, and `code_digest`,
    which identifies the source code that the weights belong to.
    """
    header = {"fold": fold_number, "code": code_digest, "inputs": last_fold.feature_names}
    return _serialize_models(header, last_fold.models) | _serialize_scores(scores)


def read_scores(arrays: Mapping[str, np.ndarray]) -> SparseScores:
    """Return the scores stored in `arrays`."""
    return SparseScores(*(arrays[f"scores.{field.name}"] for field in fields(SparseScores)))


def read_header(arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Return the JSON header stored in `arrays`."""
    return json.loads(arrays["header"].tobytes())


def read_models(arrays: Mapping[str, np.ndarray]) -> dict[str | None, FittedEnsemble]:
    """Return the fitted ensembles stored in `arrays`, by symbol, or under `None` when pooled."""
    header, states = _unpack_states(arrays)
    populations = header.get("populations", [()] * len(states))  # Formats 1 and 2 have none.
    ensembles = map(FittedEnsemble, header["settings"], states, populations, strict=True)
    return dict(zip(header["symbols"], ensembles, strict=True))


def serialize_fits(fits: Sequence[FitResult]) -> NamedArrays:
    """Convert the training results `fits` to named arrays for the cache."""
    metadata = [vars(replace(fit, state=None)) for fit in fits]
    return _pack_states({"fits": metadata}, [() if fit.state is None else (fit.state,) for fit in fits])


def deserialize_fits(arrays: NamedArrays) -> list[FitResult]:
    """Rebuild the training results from the `arrays` of `serialize_fits`."""
    header, states = _unpack_states(arrays)
    fits = [FitResult(**fit_fields) for fit_fields in header["fits"]]
    return [
        replace(fit, state=fit_states[0]) if fit_states else fit
        for fit, fit_states in zip(fits, states, strict=True)
    ]


def _serialize_scores(scores: SparseScores) -> NamedArrays:
    return {f"scores.{name}": array for name, array in vars(scores).items()}


def _serialize_models(header: dict[str, Any], models: Mapping[str | None, FittedEnsemble]) -> NamedArrays:
    """Pack the states of `models`, and add their symbols and hyperparameters to `header`."""
    model_header = {
        "symbols": list(models),
        "settings": [ensemble.hyperparameters for ensemble in models.values()],
        "populations": [ensemble.population for ensemble in models.values()],
    }
    return _pack_states(header | model_header, [ensemble.states for ensemble in models.values()])


def _pack_states(header: dict[str, Any], states: Sequence[Sequence[NamedArrays]]) -> NamedArrays:
    """Return arrays named `<model index>/<member index>/<weight>`, and `header` as JSON bytes."""
    arrays = {
        f"{model_index}/{member_index}/{name}": array
        for model_index, member_states in enumerate(states)
        for member_index, state in enumerate(member_states)
        for name, array in state.items()
    }
    return {
        "header": _encode_json(header | {"repeats": [len(member_states) for member_states in states]}),
        **arrays,
    }


def _unpack_states(arrays: Mapping[str, np.ndarray]) -> tuple[dict[str, Any], list[tuple[NamedArrays, ...]]]:
    """Invert `_pack_states`."""
    header = read_header(arrays)
    states: list[tuple[NamedArrays, ...]] = [
        tuple({} for _ in range(member_count)) for member_count in header["repeats"]
    ]
    for key, array in arrays.items():
        if "/" in key:
            model_index, member_index, name = key.split("/", 2)
            states[int(model_index)][int(member_index)][name] = array
    return header, states


def _encode_json(value: Any) -> np.ndarray:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


@dataclass(frozen=True)
class WalkForwardCache:
    """Caches folds, for fast reruns, and training tasks, so that an interrupted search can resume."""

    cache: Cache
    configuration_hash: str
    """A hash of everything except the data that determines the result: code, settings and seed."""
    data_hashes: Mapping[int, str]
    """By bar index, a hash of the data up to each refit, each update and each fold's last bar."""

    def load_fold(self, fold: Fold) -> FoldResult | None:
        """Return the cached result of `fold`, or `None`."""
        arrays = self.cache.load(self._compute_fold_key(fold))
        return deserialize_fold(arrays) if arrays else None

    def store_fold(self, fold: Fold, result: FoldResult, is_extendable: bool) -> None:
        """Cache the `result` of `fold`; with `is_extendable`, also under a key that omits its last bar."""
        arrays = serialize_fold(result)
        self.cache.store(self._compute_fold_key(fold), arrays)
        if is_extendable:
            self.cache.store(self._compute_partial_fold_key(fold), arrays)

    def load_partial_fold(self, fold: Fold) -> FoldResult | None:
        """Return the result of `fold` from a run whose data ended within it, or `None`.

        Its models were trained on the same data, so they can forecast the new bars.
        """
        arrays = self.cache.load(self._compute_partial_fold_key(fold))
        return deserialize_fold(arrays) if arrays else None

    def load_fits(self, task: TrainingTask) -> list[FitResult] | None:
        """Return the cached results of the training `task`, or `None`."""
        arrays = _is_cacheable(task) and self.cache.load(self._compute_task_key(task))
        return deserialize_fits(arrays) if arrays else None

    def store_fits(self, task: TrainingTask, fits: list[FitResult]) -> None:
        """Cache `fits`, the results of `task`, if they are serializable."""
        if _is_cacheable(task):
            self.cache.store(self._compute_task_key(task), serialize_fits(fits))

    def _compute_fold_key(self, fold: Fold) -> str:
        return self._compute_key(FOLD_KEY, fold.end_index, astuple(fold))

    def _compute_partial_fold_key(self, fold: Fold) -> str:
        """Return a cache key for `fold` that omits its end, so it still matches after bars are appended."""
        return self._compute_key(MODELS_KEY, fold.start_index, fold.number, fold.tuning_index)

    def _compute_task_key(self, task: TrainingTask) -> str:
        """Return the cache key of `task`: a hash of the configuration, training data, features and jobs."""
        jobs = [vars(job) for job in task.jobs]
        return self._compute_key(MODELS_KEY, task.fold.start_index, task.feature_names, jobs)

    def _compute_key(self, kind: str, bar_index: int, *values: object) -> str:
        """Return the key of the entry of `kind` that `values` identify, given the data up to `bar_index`."""
        return (
            f"{kind}/{bar_index}/{hash_values(self.configuration_hash, self.data_hashes[bar_index], *values)}"
        )


def _is_cacheable(task: TrainingTask) -> bool:
    """Return whether the results of `task` can be stored without pickle. Screening keeps only scores."""
    return task.model.has_serializable_state or not task.jobs[0].is_final
