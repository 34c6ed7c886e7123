"""An autoregressive mean, estimated together with a GARCH(1, 1) variance."""

import numpy as np
from arch import arch_model

from predictors.model import Settings
from predictors.models.baselines import UnivariateModel
from tuners.space import Choice, Integer


class Garch(UnivariateModel):
    """AR(`lags`)-GARCH(1, 1) on one asset's log returns. Only the conditional mean is forecast."""

    fixed: Settings = {"lags": 5, "errors": "t"}
    space = {"lags": Integer(1, 10), "errors": Choice(("normal", "t"))}
    param_upper_bounds = {"lags": UnivariateModel.window - 1}

    def estimate_parameters(self, returns: np.ndarray, settings: Settings, seed: int) -> np.ndarray:
        """Fit the model in `settings` to `returns`, and return the AR coefficients. `seed` is unused."""
        model = arch_model(returns, mean="ar", lags=settings["lags"], dist=settings["errors"], rescale=False)
        return model.fit(disp="off", show_warning=False).params.to_numpy()[: 1 + settings["lags"]]

    def forecast_next_return(self, parameters: np.ndarray, windows: np.ndarray) -> np.ndarray:
        """Return the one-step AR forecast of `parameters` after each row of `windows` (samples, bars)."""
        intercept, *slopes = parameters
        return intercept + (windows[:, : -len(slopes) - 1 : -1] * slopes).sum(axis=1)
