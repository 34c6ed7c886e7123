"""Adapt a scikit-learn style estimator to `Model`, by fitting one clone per output."""

import inspect
import sys
import warnings
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from threadpoolctl import threadpool_limits

from datafeeds.common.errors import PluginError
from predictors.adapters.hyperparameters import select_scalar_arguments
from predictors.inputs.samples import Samples
from predictors.model import Model, Settings

ESTIMATOR_INTERFACE_HELP = (
    "An estimator is a regressor with fit(X, y), and a predict(X) that gives one number for each row."
)
_MIN_LABEL_COUNT = 30
_DRY_RUN_ROW_COUNT = 200
_THREAD_COUNT_PARAMS = ("n_jobs", "num_threads", "num_thread", "nthreads", "nthread")


class EstimatorModel(Model):
    """Wraps an estimator. The next close uses only the window; the horizons also use the factors."""

    prototype: Any
    """The user's estimator class or instance."""
    reads_factors = learns_horizons = validates_hyperparameters = True
    window = 5

    @cached_property
    def fixed(self) -> Settings:  # type: ignore[override]
        """The estimator's scalar parameters."""
        return select_scalar_arguments(_get_params(self._create_estimator()))

    def find_dry_run_error(self) -> str | None:
        """Fit the estimator on random data, and describe any violation of the regressor interface."""
        rng = np.random.default_rng(0)
        x, y = rng.normal(size=(_DRY_RUN_ROW_COUNT, 4)), rng.normal(size=_DRY_RUN_ROW_COUNT)
        try:
            estimator = self._create_configured_estimator(self.fixed, 0)
            inspect.signature(estimator.fit).bind(x, y)
            inspect.signature(estimator.predict).bind(x)
        except (TypeError, ValueError) as error:
            return (
                f"cannot be used ({error}). {ESTIMATOR_INTERFACE_HELP} "
                "A class must need no arguments, or else name an instance"
            )
        if hasattr(estimator, "__sklearn_tags__") and is_classifier(estimator):
            return f"is a classifier. {ESTIMATOR_INTERFACE_HELP[:-1]}"
        if unknown := self.space.keys() - _get_params(estimator).keys():
            return f"has no parameter {min(unknown)}, which its `space` names"
        # A valid estimator may reject so few rows, so only a prediction of the wrong size is an error.
        with suppress(Exception), warnings.catch_warnings(action="ignore"), threadpool_limits(1):
            estimator.fit(x, y)
            if np.size(predicted := estimator.predict(x)) != len(x):
                return f"predicts {np.shape(predicted)} for {len(x)} rows. {ESTIMATOR_INTERFACE_HELP[:-1]}"
        return None

    def fit(self, past: Samples, settings: Settings, seed: int) -> list[Any]:
        """Return an estimator fitted on `past` for each output, or `None` where labels are too few.

        Each has the hyperparameters `settings`, and `seed` unless it sets its own `random_state`.
        """
        estimators = []
        for output_index, targets in enumerate(past.all_targets.T):
            is_labelled = np.isfinite(targets)
            estimator = (
                self._create_configured_estimator(settings, seed)
                if is_labelled.sum() >= _MIN_LABEL_COUNT
                else None
            )
            if estimator is not None:
                self._call_estimator(
                    estimator.fit, _get_design_matrix(past[is_labelled], output_index), targets[is_labelled]
                )
            estimators.append(estimator)
        return estimators

    def predict(self, state: list[Any], samples: Samples, settings: Settings) -> np.ndarray:
        """Return the forecasts of the estimators in `state` for `samples`; 0 for an output without one.

        `settings` is unused, since the estimators hold their hyperparameters.
        """
        outputs = np.zeros((len(samples), len(state)))
        for output_index, estimator in enumerate(state):
            if estimator is not None:
                predictions = (
                    self._call_estimator(estimator.predict, _get_design_matrix(chunk, output_index))
                    for chunk in samples.chunks()
                )
                outputs[:, output_index] = np.concatenate([np.ravel(predicted) for predicted in predictions])
        return outputs

    def _create_estimator(self) -> Any:
        """Return a new, unfitted estimator."""
        try:
            return self.prototype() if isinstance(self.prototype, type) else clone(self.prototype, safe=False)
        except TypeError as error:
            raise PluginError(
                f"{type(self).__name__} cannot be built ({error}). Name an instance. "
                f"{ESTIMATOR_INTERFACE_HELP}"
            ) from error

    def _create_configured_estimator(self, settings: Settings, seed: int) -> Any:
        """Return a new estimator with `settings`; by default with `seed`, one core and no LightGBM logs."""
        estimator = self._create_estimator()
        params = _get_params(estimator)
        changes = {
            name: value for name, value in settings.items() if name not in params or params[name] != value
        }
        for suffix, value in {"random_state": seed % 2**31, "n_jobs": 1}.items():
            changes |= {
                name: value for name in params if name.endswith(suffix) and settings.get(name, 0) is None
            }
        if sys.platform == "darwin":  # OpenMP threads crash there if several libraries load their own libomp.
            changes |= {name: 1 for name in params if name.endswith(_THREAD_COUNT_PARAMS)}
        for name in params:
            prefix = name.removesuffix("boosting_type")
            if prefix != name and not {f"{prefix}verbose", f"{prefix}verbosity"} & params.keys():
                changes[f"{prefix}verbose"] = -1
        if changes:
            estimator.set_params(**changes)
        return estimator

    def _call_estimator(self, method: Any, *arguments: np.ndarray) -> Any:
        """Call `method`, wrapping errors in `PluginError`, since their traceback omits the plug-in."""
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "X does not have valid feature names")
                return method(*arguments)
        except MemoryError:
            raise
        except Exception as error:
            raise PluginError(f"{type(self).__name__}.{method.__name__} failed: {error!r:.400}") from error


def _get_params(estimator: Any) -> dict[str, Any]:
    return estimator.get_params() if hasattr(estimator, "get_params") else {}


def _get_design_matrix(samples: Samples, output_index: int) -> np.ndarray:
    """Return the windows of `samples` for output 0, and the windows and factors for the horizons."""
    return samples.features if output_index else samples.flat_windows
