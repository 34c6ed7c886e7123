"""The disk cache of risk models."""

from dataclasses import replace

import numpy as np

from datafeeds.common.cache import NullCache
from datafeeds.trading.conditions import TradingConditions
from morrow.runtime.cache import DiskCache
from portfolio.risk import estimate_risk
from strategies.point_in_time import risk_cache
from strategies.point_in_time.estimate_cache import EstimateCache
from tests.markets import make_random_market


def test_cached_risk_model_equals_a_new_fit_of_the_same_returns(tmp_path, monkeypatch):
    market = make_random_market(risk_cache.MIN_CACHED_ASSET_COUNT + 1, 70, seed=0)
    restated_close = market.close.copy()
    restated_close[30, 5] *= 1.01
    indices = np.arange(risk_cache.MIN_CACHED_ASSET_COUNT)
    cases = [
        (market, 65, indices),
        (market, 66, indices),
        (market, 65, indices + 1),
        (replace(market, close=restated_close), 65, indices),
    ]

    def fit_covariances(cache):
        return [
            risk_cache.TrailingRiskFitter(TradingConditions(market, "open"), 60, EstimateCache(), cache)
            .fit_model(bar_index, asset_indices, "factor")
            .covariance
            for market, bar_index, asset_indices in cases
        ]

    expected, fits = fit_covariances(NullCache()), []
    monkeypatch.setattr(risk_cache, "estimate_risk", lambda *args: fits.append(args) or estimate_risk(*args))
    for _ in range(2):
        np.testing.assert_array_equal(fit_covariances(DiskCache(directory=tmp_path)), expected)
    assert len(fits) == len(cases)
