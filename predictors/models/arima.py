"""ARIMA(p, 1, q) on log prices, which is ARMA(p, q) on log returns."""

import numpy as np
from scipy.signal import lfilter
from statsmodels.tsa.arima.model import ARIMA

from predictors.model import Settings
from predictors.models.baselines import UnivariateModel
from tuners.space import Integer

ArmaParameters = tuple[float, np.ndarray, np.ndarray]
"""The mean, the AR lag polynomial and the MA lag polynomial."""


class Arima(UnivariateModel):
    """ARMA(`p`, `q`) on one asset's demeaned log returns, estimated by statsmodels."""

    fixed: Settings = {"p": 2, "q": 1}
    space = {"p": Integer(0, 5), "q": Integer(0, 2)}

    def estimate_parameters(self, returns: np.ndarray, settings: Settings, seed: int) -> ArmaParameters:
        """Fit an ARMA model of the orders `p` and `q` in `settings` to `returns`. `seed` is unused."""
        mean, order = returns.mean(), (settings["p"], 0, settings["q"])
        fitted = ARIMA(returns - mean, order=order, trend="n").fit(cov_type="none", low_memory=True)
        return mean, fitted.polynomial_ar, fitted.polynomial_ma

    def forecast_next_return(self, parameters: ArmaParameters, windows: np.ndarray) -> np.ndarray:
        """Return the one-step ARMA forecast of `parameters` after each row of `windows` (samples, bars)."""
        mean, ar, ma = parameters
        # If the next return were the mean, its innovation would be minus the forecast.
        return mean - lfilter(ar, ma, np.pad(windows - mean, ((0, 0), (0, 1))))[:, -1]
