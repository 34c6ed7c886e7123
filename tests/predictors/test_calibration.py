"""Calibration and blending, on markets with known expected returns."""

from dataclasses import replace

import numpy as np
import pytest

from datafeeds.forecasts import Forecasts
from datafeeds.trading.conditions import TradingConditions
from predictors.calibration import Calibrator
from predictors.ensemble import blend_forecasts
from tests.markets import make_random_market

BAR_COUNT, ASSET_COUNT, LATE_BARS = 900, 40, slice(700, None)


def sample_noise(seed, asset_count=ASSET_COUNT):
    return np.random.default_rng(seed).normal(size=(BAR_COUNT, asset_count))


def make_conditions(expected_returns, overnight=False):
    """Return conditions in which each row of `expected_returns` is earned in the next session or gap."""
    market = make_random_market(expected_returns.shape[1], BAR_COUNT)
    close_drift = np.cumsum(np.vstack([0 * expected_returns[:1], expected_returns[:-1]]), axis=0)
    open_drift = close_drift if overnight else np.vstack([0 * expected_returns[:1], close_drift[:-1]])
    open_, close = market.open * np.exp(open_drift), market.close * np.exp(close_drift)
    bars = {
        "open": open_,
        "close": close,
        "high": np.maximum(open_, close) * 1.002,
        "low": np.minimum(open_, close),
    }
    return TradingConditions(replace(market, **bars), None)


def calibrate_scores(scores, conditions, horizon=1):
    return Calibrator(conditions, 100).calibrate_tradable(scores, {}, [horizon])[horizon]


def fit_slope(forecasts, scores):
    return np.polyfit(scores[LATE_BARS].ravel(), forecasts[LATE_BARS].ravel(), 1)[0]


@pytest.mark.parametrize("asset_count", [1, ASSET_COUNT])
def test_calibration_recovers_true_slope(asset_count):
    scores = sample_noise(1, asset_count)
    assert fit_slope(calibrate_scores(scores, make_conditions(0.005 * scores)), scores) == pytest.approx(
        0.005, rel=0.2
    )


def test_one_bar_alpha_is_not_scaled_by_horizon():
    scores = sample_noise(1)
    assert fit_slope(calibrate_scores(scores, make_conditions(0.005 * scores), 5), scores) == pytest.approx(
        0.005, rel=0.25
    )


def test_calibration_is_invariant_to_scale_and_offset():
    scores, conditions = sample_noise(1), make_conditions(0.003 * sample_noise(1))
    np.testing.assert_allclose(
        calibrate_scores(1e6 * scores + 5e7, conditions), calibrate_scores(scores, conditions), atol=1e-10
    )


@pytest.mark.parametrize(("edge", "overnight"), [(0, False), (-0.003, False), (0.003, True)])
def test_untradable_scores_shrink_to_zero_and_keep_their_order(edge, overnight):
    scores = sample_noise(1)
    forecasts = calibrate_scores(scores, make_conditions(edge * scores, overnight))
    assert 0 < fit_slope(forecasts, scores) < 0.0002
    np.testing.assert_array_equal(forecasts[1:].argsort(axis=1), scores[1:].argsort(axis=1))


def test_common_component_has_separate_slope():
    relative, common = sample_noise(1), sample_noise(2, 1)
    relative -= relative.mean(axis=1, keepdims=True)
    for edge in (0, 0.003):
        forecasts = calibrate_scores(relative + common, make_conditions(0.003 * relative + edge * common))
        assert fit_slope(forecasts.mean(axis=1), common[:, 0]) == pytest.approx(edge, abs=0.0003)


def test_realized_return_is_first_used_on_its_exit_bar():
    scores, conditions = sample_noise(1), make_conditions(0.003 * sample_noise(1))
    perturbed_open = conditions.market.open * np.where(
        np.arange(BAR_COUNT)[:, None] == 500, np.exp(0.001 * sample_noise(3)), 1
    )
    perturbed_conditions = TradingConditions(replace(conditions.market, open=perturbed_open), None)
    has_changed = (
        calibrate_scores(scores, conditions, 5) != calibrate_scores(scores, perturbed_conditions, 5)
    ).any(axis=1)
    assert np.flatnonzero(has_changed)[0] == 500


def test_blend_starts_equal_sums_independent_members_and_drops_noise():
    first, second, noise = (0.003 * sample_noise(seed) for seed in (1, 2, 3))
    members = [
        Forecasts("", 0, np.zeros((BAR_COUNT, ASSET_COUNT)), {1: panel}) for panel in (first, second, noise)
    ]
    blended = blend_forecasts("e", members, make_conditions(first + second)).tradable[1]
    np.testing.assert_allclose(blended[0], (first + second + noise)[0] / 3)
    assert [fit_slope(blended, panel) for panel in (first, second, noise)] == pytest.approx(
        [1, 1, 0], abs=0.1
    )


def test_constant_scores_give_constant_shrunk_drift():
    forecasts = calibrate_scores(
        np.ones((BAR_COUNT, ASSET_COUNT)), make_conditions(np.full((BAR_COUNT, ASSET_COUNT), 0.01))
    )
    assert np.ptp(forecasts) == 0
    assert forecasts[0, 0] == pytest.approx(0.01 * 96 / (96 + 2500), rel=0.1)
