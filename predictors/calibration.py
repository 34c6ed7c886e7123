"""Calibrate scores of any scale to expected log returns, by their out-of-sample record.

    forecast = market drift + a × common component of the scores + b × demeaned score

The slopes a and b are re-estimated at every close from the returns known by then. Both are positive,
so calibration never reorders a date's assets: scores with a poor record are shrunk towards zero.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from datafeeds.cross_section import CrossSection, compute_breadth, compute_expanding_means
from datafeeds.trading.conditions import TradingConditions
from datafeeds.trading.rolling import compute_decayed_sum
from predictors.inputs.bars import TARGET_LIMIT

_HALF_LIFE_BARS = 1000  # Alpha decays, so evidence is exponentially weighted.
_CORRELATION_GRID = np.geomspace(0.001, 1, 200)
"""The support of the prior on the correlation between score and realized return."""
_LOG_PRIOR = -0.5 * np.log(_CORRELATION_GRID)
"""Favours weak correlations. The prior mean is 0.03."""
_DRIFT_PRIOR_BARS = 2500  # The mean return is shrunk as if this many more bars had returned zero.
_MIN_CALIBRATION_DATES = 5  # Fewer dates give no reliable estimate of the variance.


class RealizedReturns(NamedTuple):
    """The return that followed each close, and the lag after which it became known."""

    returns: np.ndarray
    """Log returns of universe members, shape (bars, assets), winsorized to limit one bar's influence."""
    horizon: int
    """The number of bars that each return spans."""
    lag_bars: int
    """The number of bars from a return's date until it is known."""

    @classmethod
    def from_tradable_returns(cls, conditions: TradingConditions, horizon: int) -> RealizedReturns:
        """Return the fill-to-fill returns over `horizon` bars under `conditions`."""
        returns = conditions.compute_tradable_returns(horizon)
        return cls(_winsorize_returns(returns, horizon, conditions), horizon, horizon + 1)

    @classmethod
    def from_next_close(cls, conditions: TradingConditions) -> RealizedReturns:
        """Return the close-to-close returns of the market in `conditions`."""
        returns = np.diff(np.log(conditions.market.close), axis=0, append=np.nan)
        return cls(_winsorize_returns(returns, 1, conditions), 1, 1)

    def compute_lagged_ewm_sum(self, values: np.ndarray, power: int = 1) -> np.ndarray:
        """Return, at each bar, the exponentially weighted sum of the `values` that are known by then.

        `values` has bars on its first axis. The weights are raised to `power`, which is 2 for variances.
        """
        padding = np.zeros((self.lag_bars, *values.shape[1:]))
        lagged_values = np.concatenate([padding, np.nan_to_num(values)])[: len(values)]
        return compute_decayed_sum(lagged_values, 0.5 ** (power / _HALF_LIFE_BARS))


def _winsorize_returns(returns: np.ndarray, horizon: int, conditions: TradingConditions) -> np.ndarray:
    """Clip `returns` over `horizon` bars at `TARGET_LIMIT` volatilities, and set non-members to NaN."""
    limit = TARGET_LIMIT * np.sqrt(horizon) * conditions.volatility
    return np.where(conditions.market.member, returns.clip(-limit, limit), np.nan)


@dataclass(frozen=True)
class Calibrator:
    """Point-in-time calibration of score panels, shape (bars, assets), to expected log returns."""

    conditions: TradingConditions
    start_index: int
    """The bar index of the first forecast."""

    def calibrate_tradable(
        self,
        next_close_scores: np.ndarray,
        scores_by_horizon: Mapping[int, np.ndarray],
        horizons: Sequence[int],
    ) -> dict[int, np.ndarray]:
        """Return the expected fill-to-fill log returns for each of `horizons`.

        A horizon that is missing from `scores_by_horizon` uses `next_close_scores`. In a broad universe a
        horizon's scores are market-neutral, so the common component also comes from `next_close_scores`.
        """
        breadth_weight, tradable = self._compute_breadth_weight(next_close_scores), {}
        for horizon in horizons:
            scores = scores_by_horizon.get(horizon, next_close_scores)
            common_scores = scores + breadth_weight * np.nan_to_num(next_close_scores - scores)
            tradable[horizon] = self._calibrate(
                scores, common_scores, RealizedReturns.from_tradable_returns(self.conditions, horizon)
            )
        return tradable

    def calibrate_next_close(self, scores: np.ndarray) -> np.ndarray:
        """Return the expected close-to-close log returns, given `scores`."""
        return self._calibrate(scores, scores, RealizedReturns.from_next_close(self.conditions))

    def add_market_component(self, next_close_scores: np.ndarray) -> np.ndarray:
        """Return `next_close_scores` with the market's expected return restored.

        In a broad universe, models are trained on labels from which the market's return is removed.
        """
        breadth_weight = self._compute_breadth_weight(next_close_scores)
        if not breadth_weight.any():
            return next_close_scores
        calibrated = self.calibrate_next_close(next_close_scores)
        return next_close_scores + breadth_weight * (calibrated - next_close_scores)

    @np.errstate(divide="ignore", invalid="ignore")
    def _calibrate(
        self, scores: np.ndarray, common_scores: np.ndarray, realized: RealizedReturns
    ) -> np.ndarray:
        """Return expected returns: relative ones from `scores`, and the market's from `common_scores`."""
        conditions, drift = self.conditions, self._estimate_drift(realized)
        members = CrossSection(conditions.market.member & conditions.has_bar & np.isfinite(scores))
        member_scores, returns = members.take_cells(scores), members.take_cells(realized.returns)
        mean_score = members.compute_means(member_scores)
        common_level = members.compute_means(members.take_cells(common_scores))
        prior_return_std = np.sqrt(
            realized.horizon * members.compute_means(np.square(members.take_cells(conditions.volatility)))
        )

        demeaned_scores = members.subtract_means(member_scores)
        score_std = _mask_rounding_noise(
            np.sqrt(members.compute_running_means(demeaned_scores**2)), mean_score
        )
        relative_slope = _estimate_posterior_slopes(
            demeaned_scores,
            members.subtract_means(returns),
            members.compute_sums,
            score_std,
            prior_return_std,
            realized,
        )

        demeaned_level = common_level - compute_expanding_means(common_level, np.isfinite(common_level))
        score_std = _mask_rounding_noise(
            np.sqrt(compute_expanding_means(demeaned_level**2, np.isfinite(demeaned_level))), common_level
        )
        common_slope = _estimate_posterior_slopes(
            demeaned_level,
            members.compute_means(returns) - drift,
            np.asarray,
            score_std,
            prior_return_std,
            realized,
        )

        differences = scores - np.where(np.isnan(mean_score[:, None]), scores, mean_score[:, None])
        market_forecast = drift + common_slope * np.nan_to_num(demeaned_level)
        return market_forecast[:, None] + relative_slope[:, None] * differences

    def _estimate_drift(self, realized: RealizedReturns) -> float:
        """Return the exponentially weighted mean of the equal-weighted market's `realized` log returns.

        It uses the returns known at `start_index`, and is shrunk by `_DRIFT_PRIOR_BARS` bars of zero return.
        It is not updated afterwards, because the noise of a running mean would dominate a weak signal.
        """
        cross_section = CrossSection(np.isfinite(realized.returns))
        market_returns = cross_section.compute_means(cross_section.take_cells(realized.returns))
        return_sum = realized.compute_lagged_ewm_sum(market_returns)[self.start_index]
        bar_count = realized.compute_lagged_ewm_sum(cross_section.counts > 0)[self.start_index]
        return return_sum / (bar_count + _DRIFT_PRIOR_BARS)

    def _compute_breadth_weight(self, scores: np.ndarray) -> np.ndarray:
        """Return the breadth, from 0 to 1, of the members that have `scores`, shape (bars, 1)."""
        return compute_breadth(
            (np.isfinite(scores) & self.conditions.market.member).sum(axis=1, keepdims=True)
        )


def _estimate_posterior_slopes(
    x: np.ndarray,
    y: np.ndarray,
    sum_by_date: Callable[[np.ndarray], np.ndarray],
    score_std: np.ndarray,
    prior_return_std: np.ndarray,
    realized: RealizedReturns,
) -> np.ndarray:
    """Return, at each bar, the posterior mean slope of the returns `y` on the scores `x`.

    `prior_return_std` replaces the returns' standard deviation until enough are known. Assets are
    correlated, so each date is one observation, and overlapping returns count as one.
    """
    xy, xx, yy, observation_count = (
        sum_by_date(np.where(np.isfinite(x * y), terms, 0)) for terms in (x * y, x * x, y * y, 1.0)
    )
    products, squares, date_count = (
        realized.compute_lagged_ewm_sum(terms) for terms in (xy, xx, observation_count > 0)
    )
    return_std = np.sqrt(
        realized.compute_lagged_ewm_sum(yy) / realized.compute_lagged_ewm_sum(observation_count)
    )
    return_std = np.where(date_count >= _MIN_CALIBRATION_DATES, return_std, prior_return_std)
    slopes = (return_std / score_std)[:, None] * _CORRELATION_GRID
    variance = (
        realized.horizon
        * realized.compute_lagged_ewm_sum(xy**2, power=2)
        * (1 + _MIN_CALIBRATION_DATES / date_count)
    )
    chi_squared = np.square(products[:, None] - slopes * squares[:, None]) / variance[:, None]
    has_evidence = np.isfinite(chi_squared).all(axis=1) & (date_count >= _MIN_CALIBRATION_DATES)
    posterior = softmax(_LOG_PRIOR - np.where(has_evidence[:, None], chi_squared, 0) / 2, axis=1)
    return np.nan_to_num((posterior * slopes).sum(axis=1), posinf=0)


def _mask_rounding_noise(std: np.ndarray, level: np.ndarray) -> np.ndarray:
    """Return `std`, with NaN where it is only the rounding error of constant scores of size `level`."""
    return np.where(std > 1e-6 * np.abs(level), std, np.nan)
