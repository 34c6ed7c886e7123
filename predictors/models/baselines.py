"""The naive and drift forecasts, and the base class of the univariate time-series models."""

import warnings
from typing import Any

import numpy as np

from predictors.inputs.bars import WARM_UP_BARS
from predictors.inputs.samples import Samples
from predictors.model import Model, Settings
from predictors.settings import ModelSettings
from tuners.base import Tuner
from tuners.space import Integer


class Naive(Model):
    """The random-walk forecast: the next close equals the current one. It is always one pooled model."""

    window = 1
    inputs = ()
    has_fixed_features = True
    paper_target = None

    def __init__(self, options: ModelSettings, tuner: type[Tuner] | None = None) -> None:
        super().__init__(options.model_copy(update={"per_stock": False}), tuner)

    def fit(self, past: Samples, settings: Settings, seed: int) -> None:
        """Return no state. `past`, `settings` and `seed` are unused."""
        return

    def predict(self, state: None, samples: Samples, settings: Settings) -> np.ndarray:
        """Return a zero log return for each of `samples`. `state` and `settings` are unused."""
        return np.zeros(len(samples))


class Drift(Model):
    """Forecasts an asset's mean log return over the last `lookback` bars of its training window."""

    window = 1
    inputs = ()
    has_fixed_features = requires_per_stock = True
    paper_target = None
    fixed: Settings = {"lookback": 2520}
    space = {"lookback": Integer(20, 2520)}

    def fit(self, past: Samples, settings: Settings, seed: int) -> float:
        """Return the mean of the last `lookback` (in `settings`) log returns of `past`. `seed` is unused."""
        return past.returns[-settings["lookback"] :].mean()

    def predict(self, state: float, samples: Samples, settings: Settings) -> np.ndarray:
        """Return the mean log return `state` divided by the volatility of `samples`. `settings` is unused."""
        return state / samples.scale


class UnivariateModel(Model):
    """The base of the classical time-series models, which read only one asset's log returns.

    Subclasses receive returns divided by their training standard deviation, a scale at which their
    libraries converge.
    """

    window = WARM_UP_BARS
    inputs = ("return",)
    has_fixed_features = requires_per_stock = True
    paper_target = None

    def estimate_parameters(self, returns: np.ndarray, settings: Settings, seed: int) -> Any:
        """Estimate the parameters from scaled `returns` (bars,), given `settings` and `seed`."""
        raise NotImplementedError

    def forecast_next_return(self, parameters: Any, windows: np.ndarray) -> np.ndarray:
        """Return the forecast of `parameters` for the return after each row of `windows` (samples, bars)."""
        raise NotImplementedError

    def fit(self, past: Samples, settings: Settings, seed: int) -> tuple[float, Any]:
        """Return the standard deviation of the returns in `past`, and the estimated parameters.

        `settings` and `seed` are passed to `estimate_parameters`. Constant returns give (0, None).
        """
        returns = past.fill_membership_gaps().returns
        if not (return_std := returns.std()):
            return 0, None
        # On noise the likelihood is flat, and the libraries warn of non-convergence, which is harmless.
        with warnings.catch_warnings(action="ignore"):
            return return_std, self.estimate_parameters(returns / return_std, settings, seed)

    def predict(self, state: tuple[float, Any], samples: Samples, settings: Settings) -> np.ndarray:
        """Return the scaled next-return forecast of `state` for each of `samples`. `settings` is unused."""
        return_std, parameters = state
        if not return_std:
            return np.zeros(len(samples))
        return (
            self.forecast_next_return(parameters, samples.flat_windows.astype(float) / return_std)
            * return_std
            / samples.scale
        )
