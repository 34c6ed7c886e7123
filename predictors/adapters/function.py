"""Adapt a function of one stock's bars to `Model`, by regressing each output on its value."""

from typing import Any

import numpy as np
from sklearn.linear_model import LinearRegression

from datafeeds.common.errors import PluginError
from predictors.adapters.estimator import EstimatorModel
from predictors.inputs.bars import INPUT_LIMIT
from predictors.inputs.samples import Samples
from predictors.model import Settings

_MAX_CLIPPED_FRACTION = 0.25


class FunctionModel(EstimatorModel):
    """A linear regression on the last value of the only function in `own_inputs`."""

    prototype = LinearRegression
    fixed: Settings = {}
    inputs = ()
    window = 1
    reads_factors = False
    has_fixed_features = True
    paper_target = None

    def fit(self, past: Samples, settings: Settings, seed: int) -> list[Any]:
        """Check the function's values in `past`, and fit each output with `settings` and `seed`."""
        name = type(self).__name__
        if not past.names:
            raise PluginError(f"{name} is NaN or infinite on every bar before the test period.")
        clipped_fraction = np.mean(np.abs(past.flat_windows) >= INPUT_LIMIT) if len(past) else 0
        if clipped_fraction > _MAX_CLIPPED_FRACTION:
            raise PluginError(
                f"{clipped_fraction:.0%} of the values of {name} are outside ±{INPUT_LIMIT:g}, where they "
                "are clipped. Centre and rescale them to about unit scale."
            )
        return super().fit(past, settings, seed)
