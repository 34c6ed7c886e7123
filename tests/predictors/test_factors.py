"""The factor library against pandas, and the z-score and rank normalization of factors."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from datafeeds.common.cache import NullCache
from datafeeds.cross_section import CrossSection
from datafeeds.trading.conditions import TradingConditions
from predictors.build_features import build_feature_table
from predictors.factors.library import LIBRARY
from predictors.factors.normalization import QUANTIZATION_STEP, normalize_factors
from predictors.factors.panels import FactorPanels
from predictors.inputs.samples import Samples
from predictors.models.ridge import RidgeRegression
from predictors.settings import ModelSettings
from predictors.workers import InProcessWorkers
from tests.markets import make_random_market
from tests.walk_forward import run_walk_forward

MARKET = replace(
    make_random_market(12, 300), sectors={f"S{index:02d}": "ab"[index % 2] for index in range(12)}
)
OPEN, HIGH, LOW, CLOSE = (
    pd.DataFrame(np.log(getattr(MARKET, name))) for name in ("open", "high", "low", "close")
)
RETURNS, VALUE = CLOSE.diff(), pd.DataFrame(np.log(MARKET.close * MARKET.volume))
MARKET_RETURNS = RETURNS.mean(axis=1)
EXPECTED_FACTORS = {
    ("trend", 5): CLOSE.diff(5) / 5,
    ("momentum", 120): (CLOSE.shift(20) - CLOSE.shift(120)) / 100,
    ("below_high", 20): HIGH.rolling(20).max() - CLOSE,
    ("overnight", 5): (OPEN - CLOSE.shift()).rolling(5).mean(),
    ("session", 1): CLOSE - OPEN,
    ("volatility", 20): np.log(RETURNS.rolling(20).std(ddof=0)),
    ("bar_range", 5): (HIGH - LOW).rolling(5).mean(),
    ("activity", 1): VALUE - VALUE.rolling(20).mean(),
    ("price_volume", 20): CLOSE.rolling(20).corr(VALUE),
    ("beta", 1): RETURNS.rolling(120).cov(MARKET_RETURNS).div(MARKET_RETURNS.rolling(120).var(), axis=0),
    ("sector_trend", 1): RETURNS.T.groupby(np.arange(12) % 2).transform("mean").T.sub(MARKET_RETURNS, axis=0),
    ("market_trend", 5): (0 * CLOSE).add(MARKET_RETURNS.rolling(5).mean(), axis=0),
}


def build_last_bar_samples(market, **attributes):
    model = RidgeRegression(ModelSettings(**attributes.pop("options", {})))
    vars(model).update(attributes)
    table = build_feature_table(TradingConditions(market, None), model, InProcessWorkers(), NullCache())
    return Samples.select_for_forecast(table, None, len(market) - 1, len(market) - 1)


def get_factor(samples, name):
    return samples.factors[:, samples.factor_names.index(f"factor:{name}")]


@pytest.mark.parametrize(("name", "window_bars"), EXPECTED_FACTORS)
def test_factor_matches_pandas(name, window_bars):
    assert window_bars in LIBRARY[name].parameters
    expected = EXPECTED_FACTORS[name, window_bars].to_numpy()[150:]
    np.testing.assert_allclose(
        LIBRARY[name].compute(FactorPanels(MARKET), window_bars)[150:], expected, atol=1e-3 * np.std(expected)
    )


def test_peer_returns_recover_latent_industry_factor():
    market, rng = make_random_market(40, 500), np.random.default_rng(1)
    industry = rng.normal(0, 0.02, (500, 4))[:, np.arange(40) % 4]
    peer_returns = FactorPanels(
        replace(market, close=market.close * np.exp(industry.cumsum(axis=0)))
    ).peer_returns
    excess_returns = industry - industry.mean(axis=1, keepdims=True)
    assert np.corrcoef(peer_returns[300:].ravel(), excess_returns[300:].ravel())[0, 1] > 0.85


def test_rank_uses_current_universe_and_z_score_uses_history():
    is_member = np.ones((300, 12), bool)
    is_member[-1, 0] = False
    samples, last_returns = build_last_bar_samples(replace(MARKET, member=is_member)), RETURNS.iloc[-1, 1:]
    np.testing.assert_allclose(
        get_factor(samples, "trend_1:rank"),
        (last_returns.rank() - 6) / 11 * 12**0.5,
        atol=QUANTIZATION_STEP / 2,
    )
    past_returns = RETURNS.iloc[60:].to_numpy()
    np.testing.assert_allclose(
        get_factor(samples, "trend_1"), (last_returns - past_returns.mean()) / past_returns.std(), atol=0.1
    )


def test_normalized_factors_do_not_depend_on_thread_count():
    panels = {f"lag_{lag}": CLOSE.diff(lag).to_numpy() for lag in range(9)}
    cells = CrossSection(MARKET.member)
    expected, actual = (
        normalize_factors(panels.items(), len(panels), cells, thread_count=count) for count in (1, 3)
    )
    assert len(expected.names) == 16  # The constant panel of lag 0 has neither form.
    np.testing.assert_equal(vars(actual), vars(expected))


def test_custom_feature_of_any_scale_gets_z_score_and_rank():
    size = {"size": lambda bars: np.full(len(bars), 1e9 * int(bars.symbol[1:]) ** 2)}
    earnings = np.broadcast_to(-np.arange(12.0) * 1e-7, (300, 12))
    samples = build_last_bar_samples(
        replace(MARKET, exog={"eps": earnings, "oil": np.ones((300, 12))}), own_inputs=size
    )
    for name, sign in {"size": 1, "size:rank": 1, "exog:eps": -1, "exog:eps:rank": -1}.items():
        assert np.corrcoef(get_factor(samples, name), sign * np.arange(12))[0, 1] > 0.95
    assert not [name for name in samples.factor_names if "oil" in name]


@pytest.mark.parametrize("options", [{"features": "paper"}, {"features": "common"}, {"protocol": "paper"}])
def test_paper_and_common_features_exclude_factors(options):
    assert build_last_bar_samples(MARKET, options=options).factor_names == ()


def test_small_universe_without_sectors_omits_rank_and_sector_factors():
    names = build_last_bar_samples(make_random_market(3, 300)).factor_names
    assert "factor:trend_5" in names
    assert not [name for name in names if name.endswith(":rank") or "sector" in name]


def test_next_close_forecast_ignores_other_assets_same_day_close():
    """On another exchange, that close may come hours after this stock's."""
    market = make_random_market(8, 1300, reversal=0.3)
    perturbed = replace(
        market, close=market.close * np.where(np.arange(1300)[:, None] >= [1300] + [1299] * 7, 1.05, 1)
    )
    before, after = (run_walk_forward(variant, "ridge", 1290).forecasts for variant in (market, perturbed))
    assert before.returns[-1, 0] == after.returns[-1, 0]
    assert before.tradable[1][-1, 0] != after.tradable[1][-1, 0]


def build_slow_signal_market():
    """Return a market whose 60-bar mean overnight return predicts the intraday return, and that signal.

    No model's window is that long, so only a factor can expose it.
    """
    market = make_random_market(60, 700)
    overnight_returns = np.log(market.open[1:] / market.close[:-1])
    signal = (
        pd.DataFrame(np.vstack([overnight_returns[:1] * 0, overnight_returns]))
        .rolling(60, min_periods=1)
        .mean()
        .to_numpy()
        * 3
    )
    shift = np.cumsum(np.vstack([signal[:1] * 0, signal[:-1]]), axis=0)
    previous_shift = np.vstack([shift[:1] * 0, shift[:-1]])
    open_, close = market.open * np.exp(previous_shift), market.close * np.exp(shift)
    bars = {"open": open_, "close": close, "raw_close": close}
    market = replace(
        market, **bars, high=np.maximum(open_, close) * 1.003, low=np.minimum(open_, close) / 1.003
    )
    return market, signal


@pytest.mark.parametrize("name", ["birnn", "ridge", "anfis", "gbm"])
def test_factor_only_signal_is_learned_and_ranked_most_important(name):
    market, signal = build_slow_signal_market()
    prediction = run_walk_forward(market, name, 550, horizons=1, networks=1, epochs=4)
    assert np.corrcoef(prediction.forecasts.tradable[1][550:].ravel(), signal[550:].ravel())[0, 1] > 0.6
    assert max(prediction.importance, key=prediction.importance.get) == "overnight_60"


def test_factors_are_independent_of_block_size(monkeypatch):
    def build_factors(start_index=0):
        model, conditions = RidgeRegression(ModelSettings()), TradingConditions(replace(MARKET), None)
        return build_feature_table(conditions, model, InProcessWorkers(), NullCache(), start_index).factors

    expected = build_factors()
    monkeypatch.setattr("datafeeds.cross_section._BLOCK_CELLS", 12 * 7)
    np.testing.assert_equal(vars(build_factors()), vars(expected))
    np.testing.assert_array_equal(
        build_factors(start_index=290).select_columns(expected.names).quantized_values,
        expected.quantized_values[-10 * 12 :],
    )


def test_table_for_late_forecasts_has_the_same_samples():
    market = make_random_market(14, 300)
    has_left = (np.arange(300)[:, None] > 200) & (np.arange(14) % 5 == 1)
    conditions = TradingConditions(replace(market, member=~has_left), None)
    tables = [
        build_feature_table(
            conditions, RidgeRegression(ModelSettings()), InProcessWorkers(), NullCache(), start_index
        )
        for start_index in (0, 270)
    ]
    expected, actual = (Samples.select_labelled_between(table, None, 270, 299) for table in tables)
    for name in ("windows", "labels", "tradable_targets"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))
