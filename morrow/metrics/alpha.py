"""Tests of whether forecasts predict mean tradable returns, net of styles, the market and bid-ask bounce."""

import numpy as np
import pandas as pd

from datafeeds.cross_section import MIN_CROSS_SECTION_SIZE, CrossSection, compute_expanding_means
from datafeeds.trading.styles import NEUTRALIZED_STYLES, StyleModel, StyleRegression, select_controls
from morrow.metrics.inference import run_intercept_test, run_mean_test, to_one_sided

_ROUNDING_TOLERANCE = 1e-6
"""Scores that differ by less than this fraction of their size are equal."""
_MIN_PERIODS_FOR_STYLE_RETURNS = 30
_EXPOSURE_RELIABILITY = 0.8
"""The assumed share of an estimated exposure's variance that is not noise."""


class AlphaEvaluation:
    """One predictor's scores at one horizon, as positions that earn simple tradable returns."""

    def __init__(
        self,
        model: StyleModel,
        scores: np.ndarray,
        log_returns: np.ndarray,
        horizon: int,
        spreads: np.ndarray,
    ) -> None:
        """Select the cells in which `scores` and the `log_returns` over `horizon` bars are both known.

        `model` gives the styles, and `spreads` the estimated full spreads. Panels have shape (bars, assets).
        """
        self._model, self._horizon, self._score_panel = model, horizon, scores
        self._cells = cells = CrossSection(np.isfinite(scores) & np.isfinite(log_returns))
        self._scores = cells.take_cells(scores).astype(float)
        self._half_spreads = cells.take_cells(spreads) / 2
        # Bounce in the entry price biases a simple return upwards by the squared half-spread.
        self._returns = np.expm1(cells.take_cells(log_returns)) - self._half_spreads**2
        self._is_controlled = select_controls(model, cells, self._scores)

    @np.errstate(divide="ignore", invalid="ignore")
    def compute_selection_payoffs(self) -> tuple[pd.DataFrame, dict[str, float]]:
        """Return the Fama-MacBeth slopes of the returns on the scores, and two figures on the scores.

        Returns:
            A table by bar index, for `run_selection_tests`, and these figures. `neutral_ic` is the mean daily
            correlation of scores and simple returns, both net of the styles. `style_share` is the mean
            adjusted share of the scores' variance that the styles explain.
        """
        cells = self._cells
        plain = StyleRegression(self._model, cells, use_sectors=False)
        styled = StyleRegression(self._model, cells, NEUTRALIZED_STYLES, self._is_controlled)
        raw_scores, neutral_scores = (fit.compute_residuals(self._scores) for fit in (plain, styled))
        neutral_returns = styled.compute_residuals(self._returns)
        total, raw_variance, neutral_variance, return_variance = (
            plain.compute_inner_products(values, values)
            for values in (self._scores, raw_scores, neutral_scores, neutral_returns)
        )
        is_ranked, is_neutral = (
            variance > _ROUNDING_TOLERANCE**2 * total for variance in (raw_variance, neutral_variance)
        )

        def compute_slopes(scores: np.ndarray, variance: np.ndarray, is_valid: np.ndarray) -> pd.Series:
            scale = np.where(is_valid, (variance * cells.compute_sums(plain.weights)) ** -0.5, 0)
            return self._compute_payoffs(plain.weights * scores * cells.broadcast_to_cells(scale), is_valid)

        slopes = compute_slopes(neutral_scores, neutral_variance, is_neutral)
        correlations = plain.compute_inner_products(neutral_scores, neutral_returns) / np.sqrt(
            neutral_variance * return_variance
        )
        adjustment = (cells.counts - 1) / (cells.counts - styled.parameter_counts)
        style_share = _compute_finite_mean((1 - adjustment * neutral_variance / raw_variance)[is_ranked])
        style_slopes = cells.compute_sums(plain.weights * (raw_scores - neutral_scores) * self._returns) / (
            raw_variance - neutral_variance
        )
        neutral_deviations = np.sqrt(neutral_variance / cells.compute_sums(plain.weights))
        has_styles = raw_variance - neutral_variance > _ROUNDING_TOLERANCE * raw_variance
        style_payoffs = np.where(has_styles, style_slopes * neutral_deviations, 0)[is_neutral]
        corrected_slopes = slopes - _estimate_style_leakage(style_share) * style_payoffs * (
            style_payoffs.sum() > 0
        )
        payoffs = {
            "raw": compute_slopes(raw_scores, raw_variance, is_ranked),
            "neutral": slopes,
            "corrected": corrected_slopes,
        }
        factor_returns = np.column_stack(
            [cells.compute_means(self._returns), styled.compute_slopes(self._returns)]
        )
        return pd.DataFrame(factor_returns).add_prefix("factor_").assign(**payoffs), {
            "neutral_ic": _compute_finite_mean(correlations[is_neutral]),
            "style_share": style_share,
        }

    def compute_timing_payoffs(self) -> pd.DataFrame:
        """Return, by bar index, the returns after unusually high scores, with and without the drift.

        A broad market is timed as a whole, and so is a narrow one whose scores follow a style. Otherwise
        each asset is timed. A rising asset rewards any positive score, so scores are taken less their
        expanding mean, and the test must pass both with and without the past mean return. Means over the
        whole test would look ahead, and would make any slow score seem skilled.
        """
        cells, conditions = self._cells, self._model.conditions
        levels = cells.compute_means(self._scores)
        is_market_wide = (cells.counts >= MIN_CROSS_SECTION_SIZE) | self._is_controlled.any(axis=1)
        deviations = cells.broadcast_to_cells(subtract_expanding_mean(levels))
        if cells.counts[~is_market_wide].any():
            asset_deviations = cells.take_cells(subtract_expanding_mean(self._score_panel))
            deviations = np.where(cells.broadcast_to_cells(is_market_wide), deviations, asset_deviations)
        positions = deviations * cells.take_cells(self._model.weights)
        drift = compute_expanding_means(conditions.returns, np.isfinite(conditions.returns))
        drift_payoffs = cells.compute_sums(positions * np.nan_to_num(cells.take_cells(drift))) * self._horizon
        is_scored = cells.counts > 0
        payoffs = self._compute_payoffs(positions, is_scored)
        return pd.DataFrame({"timing": payoffs, "timing_net": payoffs - drift_payoffs[is_scored]})

    def _compute_payoffs(self, positions: np.ndarray, is_valid: np.ndarray) -> pd.Series:
        """Return the return of `positions` on each date in `is_valid`, less what bounce could contribute.

        Bounce pays at most the half-spread, and only to positions that bet against the last bar's move.
        """
        cells = self._cells
        payoffs = pd.Series(cells.compute_sums(positions * self._returns))[is_valid]
        if not (self._half_spreads.any() and len(payoffs)):
            return payoffs
        last_returns = np.nan_to_num(cells.take_cells(self._model.conditions.returns))
        reversal = -(positions * last_returns)[self._half_spreads > 0].sum()
        bounce = min(reversal, (np.abs(positions) * self._half_spreads).sum(), payoffs.sum())
        return payoffs - max(bounce, 0) / len(payoffs)


def run_selection_tests(payoffs: pd.DataFrame, horizon: int) -> dict[str, float]:
    """Test whether assets with higher scores have higher mean returns than others on the same date.

    Estimated exposures are noisy, so some of a style's premium survives the cross-sectional regression.
    Two tests remove it, and both must pass. One regresses the slopes on the returns of the market and
    the styles; alone it would credit low beta when all means are equal. The other corrects the slopes
    for attenuation.

    Args:
        payoffs: The table from `AlphaEvaluation.compute_selection_payoffs`.
        horizon: The number of bars that each payoff spans.

    Returns:
        `alpha_t`, the HAC t-statistic of the slope net of the styles, the market's return and bounce, and
        `p_alpha`, the larger one-sided p-value of the two tests. `raw_t` and `p_raw` have no such controls.
    """
    raw_t, raw_p_value = run_mean_test(payoffs["raw"].dropna().to_numpy(), horizon)
    payoffs = payoffs.dropna(subset="neutral")
    factor_returns = payoffs.filter(like="factor_").to_numpy()
    if len(payoffs) < _MIN_PERIODS_FOR_STYLE_RETURNS * horizon:
        factor_returns = factor_returns[:, :1]
    _, alpha_t, p_value = run_intercept_test(payoffs["neutral"].to_numpy(), factor_returns, horizon)
    corrected_test = run_mean_test(payoffs["corrected"].to_numpy(), horizon)
    return {
        "alpha_t": alpha_t,
        "p_alpha": np.maximum(to_one_sided(alpha_t, p_value), to_one_sided(*corrected_test)),
        "raw_t": raw_t,
        "p_raw": to_one_sided(raw_t, raw_p_value),
    }


def run_timing_tests(payoffs: pd.DataFrame, horizon: int) -> tuple[float, float]:
    """Return the weaker t-statistic and one-sided p-value of the timing `payoffs` over `horizon` bars."""
    tests = [run_mean_test(payoffs[name].dropna().to_numpy(), horizon) for name in ("timing", "timing_net")]
    return np.min([t for t, _ in tests]), np.max([to_one_sided(*test) for test in tests])


def _estimate_style_leakage(style_share: float) -> float:
    """Return the fraction of neutralized scores that may be a style which the noisy exposures missed.

    This is the errors-in-variables correction for scores of which the exposures explain `style_share`.
    """
    share = np.clip(np.nan_to_num(style_share), 0, _EXPOSURE_RELIABILITY)
    return share * (1 - _EXPOSURE_RELIABILITY) / (_EXPOSURE_RELIABILITY * (1 - share))


def subtract_expanding_mean(scores: np.ndarray) -> np.ndarray:
    """Return `scores` less their mean so far along the first axis; exactly 0 where they are constant."""
    deviations = scores - compute_expanding_means(scores, np.isfinite(scores))
    return np.where(np.abs(deviations) <= _ROUNDING_TOLERANCE * np.abs(scores), 0, deviations)


def _compute_finite_mean(values: np.ndarray) -> float:
    finite_values = values[np.isfinite(values)]
    return float(finite_values.mean()) if len(finite_values) else np.nan
