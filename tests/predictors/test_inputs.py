"""Window features, scaling and the look-ahead guard."""

from dataclasses import replace

import numpy as np
import pytest
from PyEMD import EMD

from datafeeds.common.cache import NullCache
from datafeeds.common.errors import PluginError
from datafeeds.trading.conditions import TradingConditions
from datafeeds.trading.volatility import compute_trailing_volatility
from morrow.runtime.cache import DiskCache
from predictors.build_features import build_feature_table
from predictors.inputs import emd
from predictors.inputs.bars import iter_asset_bars
from predictors.inputs.indicators import INDICATORS
from predictors.inputs.labels import Target
from predictors.inputs.samples import Samples
from predictors.inputs.sifting import FastSplineEMD
from predictors.model import Model
from predictors.settings import ModelSettings
from predictors.workers import InProcessWorkers
from tests.markets import make_random_market, remove_bars
from tests.walk_forward import run_walk_forward


def make_table(market, inputs=("close",), **options):
    model = Model(ModelSettings(**options))
    model.inputs = inputs
    return build_feature_table(TradingConditions(market, None), model, InProcessWorkers(), NullCache())


def test_trailing_volatility_is_rms_over_sixty_bars():
    returns = np.r_[np.nan, np.tile([0.02, -0.02], 10), 0.5, np.full(70, 0.01)]
    volatility = compute_trailing_volatility(returns)
    np.testing.assert_allclose(volatility[1:21], 0.02)
    assert volatility[80] > 0.011
    np.testing.assert_allclose(volatility[81:], 0.01)


def test_stationary_features_have_unit_scale():
    names = tuple(name for name in INDICATORS if name not in ("return", "last", "trades", "preopen"))
    samples = Samples.select_labelled_as_of(make_table(make_random_market(2, 1500), names), None, 1499)
    newest = samples.windows[:, -1]
    assert samples.names == names
    assert ((newest.std(axis=0) > 0.3) & (newest.std(axis=0) < 1.6)).all()


def test_sample_window_and_label_skip_suspension():
    market = make_random_market(2, 100)
    market = remove_bars(
        market, (np.arange(100)[:, None] == [-1, 80]) | (np.arange(100)[:, None] == [-1, 81])
    )
    table, close = make_table(market, ("return",)), market.close[:, 1]
    assert Samples.select_labelled_as_of(table, "S01", 81).panel_indices[0].max() == 78
    latest = Samples.select_labelled_as_of(table, "S01", 82)[-1:]
    assert latest.returns[0] == pytest.approx(np.log(close[82] / close[79]), abs=2e-7)
    np.testing.assert_allclose(latest.windows[0, :, 0], np.diff(np.log(close[69:80])), atol=2e-7)


def test_split_holds_out_last_fifth_after_all_training_dates():
    table = make_table(make_random_market(2, 500))
    (training, validation), (_, later) = (
        Samples.select_labelled_as_of(table, None, cutoff_index).split() for cutoff_index in (360, 361)
    )
    assert (len(training), len(validation)) == (480, 120)
    assert (
        training.panel_indices[0].max() + 1
        <= validation.panel_indices[0].min()
        <= later.panel_indices[0].min()
    )


def test_forecast_samples_reject_label_access():
    samples = Samples.select_for_forecast(make_table(make_random_market()), None, 300, 320)
    with pytest.raises(PluginError):
        _ = samples.targets
    with pytest.raises(PluginError):
        samples.blend_tradable_targets(0.5, 0.5)


def test_non_members_are_excluded_from_training_and_forecasts():
    market = make_random_market(2, 300)
    member = np.arange(300)[:, None] >= [0, 250]
    market = replace(market, member=member)
    assert set(Samples.select_labelled_as_of(make_table(market), None, 250).panel_indices[1]) == {0}
    np.testing.assert_array_equal(
        np.isfinite(run_walk_forward(market, "ridge", 200).forecasts.returns[200:]), member[200:]
    )


@pytest.mark.parametrize("by_window", [False, True])
def test_min_max_scaling_uses_past_range_and_inverts_to_returns(by_window):
    market = make_random_market(1, 300)
    table, close = make_table(market, protocol="paper"), market.close[:, 0]
    table = replace(table, target=Target("window range" if by_window else "past range")).scale_as_of(200)
    latest = Samples.select_labelled_as_of(table, None, 299)[-1:]
    scaling_closes = close[289:299] if by_window else close[60:201]
    scaled = (close[289:] - scaling_closes.min()) / np.ptp(scaling_closes)
    np.testing.assert_allclose(np.r_[latest.windows[0, :, 0], latest.targets], scaled, atol=1e-5)
    assert latest.returns[0] == pytest.approx(np.log(close[299] / close[298]), abs=1e-6)


def test_centring_uses_past_median_and_inverts_to_returns():
    market = make_random_market(1, 300)
    table, close = make_table(market, protocol="paper"), market.close[:, 0]
    table = replace(table, target=Target("past range", centred=True)).scale_as_of(200)
    latest, scaling_closes = Samples.select_labelled_as_of(table, None, 299)[-1:], close[60:201]
    centred = (close[289:] - np.median(scaling_closes)) / np.ptp(scaling_closes)
    np.testing.assert_allclose(np.r_[latest.windows[0, :, 0], latest.targets], centred, atol=1e-5)
    assert latest.uncentred_targets[0] == pytest.approx(
        (close[299] - scaling_closes.min()) / np.ptp(scaling_closes), abs=1e-5
    )
    assert latest.returns[0] == pytest.approx(np.log(close[299] / close[298]), abs=1e-6)


def test_emd_modes_sum_to_zero_and_are_cached(monkeypatch, tmp_path):
    monkeypatch.setenv("MORROW_CACHE_DIR", str(tmp_path))
    asset_bars, cache = list(iter_asset_bars(make_random_market(1, 120))), DiskCache(1)
    (modes,) = emd.compute_trailing_modes(asset_bars, InProcessWorkers(), cache)
    assert np.isnan(modes[: emd.EMD_WINDOW - 1]).all()
    assert modes[emd.EMD_WINDOW - 1 :, 0].std() > 0.003
    np.testing.assert_allclose(modes[emd.EMD_WINDOW - 1 :].sum(axis=1), 0, atol=1e-12)
    monkeypatch.setattr(emd, "_decompose_block", None)
    np.testing.assert_array_equal(emd.compute_trailing_modes(asset_bars, InProcessWorkers(), cache)[0], modes)


@pytest.mark.parametrize(("delay", "skilled"), [(0, True), (1, False)])
def test_exogenous_series_gives_skill_only_without_delay(delay, skilled):
    market = make_random_market(2, 1200)
    next_returns = np.diff(np.log(market.close), axis=0, append=np.nan)
    market = replace(market, exog={"tip": np.roll(next_returns, delay, axis=0)})
    returns = run_walk_forward(market, "ridge", 800).forecasts.returns
    correlation = np.corrcoef(returns[800:-1].ravel(), next_returns[800:-1].ravel())[0, 1]
    assert correlation > 0.8 if skilled else abs(correlation) < 0.1


def test_notes_name_missing_features():
    market = replace(make_random_market(1, 200), volume=np.zeros((200, 1)))
    assert "volume" in run_walk_forward(market, "ridge", 150).notes[0]


def test_fast_spline_emd_matches_pyemd():
    for path in np.random.default_rng(0).normal(size=(30, emd.EMD_WINDOW)).cumsum(axis=1):
        np.testing.assert_allclose(FastSplineEMD(FIXE=2).emd(path), EMD(FIXE=2).emd(path), atol=1e-9)


def test_index_feature_lags_one_bar():
    """On another exchange, that close may come hours after this stock's."""
    market = make_random_market(2, 200)
    perturbed = replace(market, close=market.close * np.where(np.arange(200)[:, None] >= [200, 150], 1.2, 1))
    before, after = (
        Samples.select_for_forecast(make_table(variant, ("index",)), "S00", 150, 151)
        for variant in (market, perturbed)
    )
    assert (before.windows[:, -1, 0] == after.windows[:, -1, 0]).tolist() == [True, False]
