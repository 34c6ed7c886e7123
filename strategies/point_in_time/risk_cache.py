"""Fits and caches the risk models that all backtests and reruns on one market have in common."""

import functools
import hashlib
import inspect

import numpy as np
import scipy

import portfolio.risk
from datafeeds.common.cache import Cache
from datafeeds.trading.conditions import DEFAULT_ANNUAL_VOLATILITY, TradingConditions
from portfolio.risk import FactorRiskModel, estimate_risk
from strategies.point_in_time.estimate_cache import EstimateCache

MIN_CACHED_ASSET_COUNT = 100  # With fewer assets, a fit takes about as long as reading it.


class TrailingRiskFitter:
    """Fits risk models to the last `window_bars` returns of `conditions`.

    Other backtests reuse the fits through `estimates` in this process, and through `cache` in others.
    """

    def __init__(
        self, conditions: TradingConditions, window_bars: int, estimates: EstimateCache, cache: Cache
    ) -> None:
        self._conditions, self._window_bars = conditions, window_bars
        self._estimates, self._cache = estimates, cache
        self._fallback_variance = DEFAULT_ANNUAL_VOLATILITY**2 / conditions.market.periods_per_year
        self._bar_digests = [b""] * len(conditions.market)

    def fit_model(self, bar_index: int, asset_indices: np.ndarray, method: str) -> FactorRiskModel:
        """Return the model that `method` fits to the returns of `asset_indices` up to `bar_index`."""
        bars = slice(max(0, bar_index + 1 - self._window_bars), bar_index + 1)
        key = FactorRiskModel, method, bars.start, bars.stop, asset_indices.tobytes()
        return self._estimates.get_or_compute(key, lambda: self._load_or_fit(bars, asset_indices, method))

    def _load_or_fit(self, bars: slice, asset_indices: np.ndarray, method: str) -> FactorRiskModel:
        """Return the model of `asset_indices` over `bars` from the cache, or else fit and store it."""
        # The other methods' loadings are as large as the returns, and would fill the cache.
        is_cacheable = method == "factor" and len(asset_indices) >= MIN_CACHED_ASSET_COUNT
        key = self._build_key(bars, asset_indices) if is_cacheable else None
        if key and (arrays := self._cache.load(key)) is not None:
            return FactorRiskModel(**arrays)
        risk = estimate_risk(self._get_returns(bars, asset_indices), method, self._fallback_variance)
        if key:
            self._cache.store(key, {"loadings": risk.loadings, "specific_variances": risk.specific_variances})
        return risk

    def _build_key(self, bars: slice, asset_indices: np.ndarray) -> str:
        """Return the cache key of a factor model. Windows overlap, so each bar is hashed only once."""
        digests, all_indices = self._bar_digests, np.arange(len(self._conditions.market.symbols))
        for bar_index in range(bars.start, bars.stop):
            if not digests[bar_index]:
                digests[bar_index] = hashlib.sha256(self._get_returns(bar_index, all_indices)).digest()
        parts = b"".join(digests[bars]), asset_indices.tobytes()
        data_digests = [hashlib.sha256(data).hexdigest() for data in parts]
        return repr((_hash_estimator(), self._fallback_variance, data_digests))

    def _get_returns(self, bars: slice | int, asset_indices: np.ndarray) -> np.ndarray:
        """Return the returns of `asset_indices` on `bars`.

        A suspension repeats the last price, which is no evidence of low risk, so its bars count as missing.
        """
        returns = self._conditions.returns[bars].take(asset_indices, axis=-1)
        returns[~self._conditions.is_traded[bars].take(asset_indices, axis=-1) & (returns == 0)] = np.nan
        return returns


@functools.cache
def _hash_estimator() -> str:
    """Return a hash of the source code and the library versions that determine a fit."""
    parts = inspect.getsource(portfolio.risk), np.__version__, scipy.__version__
    return hashlib.sha256(repr(parts).encode()).hexdigest()
