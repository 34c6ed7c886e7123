"""Blend predictors by their out-of-sample record so far (stacking), separately for each horizon."""

from collections.abc import Sequence

import numpy as np
import scipy

from datafeeds.cross_section import CrossSection, compute_breadth
from datafeeds.forecasts import Forecasts
from datafeeds.trading.conditions import TradingConditions
from predictors.calibration import RealizedReturns

_PRIOR_WEIGHT_STD = 0.3  # The prior standard deviation of a weight around equal weights.
_MIN_DATE_COUNT = 20


def blend_forecasts(name: str, members: Sequence[Forecasts], conditions: TradingConditions) -> Forecasts:
    """Return the weighted sum of the forecasts `members`, as a predictor called `name`.

    The weights at each bar use only the returns realized by then under `conditions`.
    """
    tradable = {
        horizon: _blend_panels(
            [member.tradable[horizon] for member in members],
            RealizedReturns.from_tradable_returns(conditions, horizon),
        )
        for horizon in members[0].tradable
    }
    returns = _blend_panels(
        [member.returns for member in members], RealizedReturns.from_next_close(conditions)
    )
    return Forecasts(name, members[0].start_index, returns, tradable)


def _blend_panels(panels: Sequence[np.ndarray], realized: RealizedReturns) -> np.ndarray:
    """Return the sum of `panels` under their point-in-time weights."""
    weights = _estimate_blend_weights(panels, realized)
    return np.asarray(sum(weights[:, index, None] * panel for index, panel in enumerate(panels)))


def _estimate_blend_weights(panels: Sequence[np.ndarray], realized: RealizedReturns) -> np.ndarray:
    """Return weights, shape (bars, members), from a non-negative ridge regression on the forecasts.

    The prior mean is equal weights. The weights of complementary members can sum to more than 1.
    """
    cross_section = CrossSection(np.isfinite(sum(panels) + realized.returns))
    breadth_weight = compute_breadth(cross_section.counts)[cross_section.bar_indices]
    *forecasts, returns = (
        values - breadth_weight * cross_section.compute_means(values)[cross_section.bar_indices]
        for values in map(cross_section.take_cells, (*panels, realized.returns))
    )
    daily_products = np.column_stack([cross_section.compute_sums(values * returns) for values in forecasts])
    gram_matrices = realized.compute_lagged_ewm_sum(
        np.array([[cross_section.compute_sums(a * b) for a in forecasts] for b in forecasts]).T
    )
    products = realized.compute_lagged_ewm_sum(daily_products)
    noise_variance = realized.horizon * realized.compute_lagged_ewm_sum(daily_products**2).sum(axis=1)
    date_count = realized.compute_lagged_ewm_sum(cross_section.counts > 0)
    weights = np.full(products.shape, 1 / len(panels))
    for bar_index in np.flatnonzero((date_count >= _MIN_DATE_COUNT) & (noise_variance > 0)):
        ridge_penalty = noise_variance[bar_index] / np.trace(gram_matrices[bar_index]) / _PRIOR_WEIGHT_STD**2
        cholesky_factor = np.linalg.cholesky(gram_matrices[bar_index] + ridge_penalty * np.eye(len(panels)))
        weights[bar_index] = scipy.optimize.nnls(
            cholesky_factor.T,
            np.linalg.solve(cholesky_factor, products[bar_index] + ridge_penalty * weights[bar_index]),
        )[0]
    return weights
