"""Content hashes of values, source code and market data, for cache keys and the run's summary."""

import hashlib
import json
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from importlib.metadata import distributions
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from datafeeds.market import Market

HASH_DECIMALS = 7
"""The decimals of log prices that are hashed. Readjusting a history changes only later digits."""

_FORECASTING_MODULES = (
    "predictors",
    "tuners",
    "morrow.pipeline.folds",
    "morrow.pipeline.walk_forward",
    "datafeeds.trading.volatility",
    "datafeeds.trading.conditions",
    "datafeeds.trading.price_limits",
    "datafeeds.trading.rolling",
    "datafeeds.trading.styles",
    "datafeeds.cross_section",
)
_FORECASTING_LIBRARIES = (
    "numpy pandas scipy torch scikit-learn statsmodels arch hmmlearn optuna "
    "TA-Lib EMD-signal lightgbm bottleneck"
)
_HISTORY_HASHES: WeakKeyDictionary[Market, dict[int, str]] = WeakKeyDictionary()


def hash_values(*parts: Any) -> str:
    """Return the SHA-256 hex digest of `parts`: arrays and JSON-serialisable values."""
    return hashlib.sha256(json.dumps(parts, default=_hash_array).encode()).hexdigest()


@cache
def hash_forecasting_code() -> str:
    """Return a hash of the source code and the library versions that determine the forecasts."""
    versions = [get_installed_version(name) for name in _FORECASTING_LIBRARIES.split()]
    return hash_values(hash_source_code(*_FORECASTING_MODULES), versions)


@cache
def hash_source_code(*module_names: str) -> str:
    """Return a hash of the source code of the modules and packages `module_names`."""
    files = [file for name in module_names for file in _list_source_files(name)]
    return hash_values([file.read_text(encoding="utf-8") for file in files])


def get_installed_version(distribution_name: str) -> str | None:
    """Return the version of `distribution_name`, or `None` if it is not installed."""
    return next((distribution.version for distribution in distributions(name=distribution_name)), None)


def _list_source_files(module_name: str) -> list[Path]:
    """Return the files of the module or package `module_name`. A stale name raises `ImportError`."""
    file = Path(str(import_module(module_name).__file__))
    return sorted(file.parent.rglob("*.py")) if file.name == "__init__.py" else [file]


def _hash_array(array: np.ndarray) -> list:
    """Return the shape and the SHA-256 of `array`, as a JSON-serialisable list."""
    return [array.shape, hashlib.sha256(np.ascontiguousarray(array).tobytes()).hexdigest()]


def hash_market(market: Market) -> str:
    """Return a hash of the whole history of `market` and of its risk-free rate."""
    last_index = len(market) - 1
    return hash_values(hash_histories(market, [last_index])[last_index], market.risk_free)


def hash_histories(market: Market, bar_indices: Iterable[int]) -> dict[int, str]:
    """Return, for each of `bar_indices`, a hash of all that a model could know of `market` at that close.

    Later bars, later corporate actions and later listings leave it unchanged.
    """
    bar_indices, hashes = sorted(set(bar_indices)), _HISTORY_HASHES.setdefault(market, {})
    if new_indices := [bar_index for bar_index in bar_indices if bar_index not in hashes]:
        hashes |= _compute_history_hashes(market, new_indices)
    return {bar_index: hashes[bar_index] for bar_index in bar_indices}


def _compute_history_hashes(market: Market, bar_indices: list[int]) -> dict[int, str]:
    """Return the result of `hash_histories` for the ascending `bar_indices`, in one pass over `market`."""
    panels = market.get_panels() | {"traded_value": market.traded_value}
    del panels["raw_close"]
    benchmark_close = market.benchmark.close if market.benchmark else np.zeros(len(market))
    calendar = np.column_stack(
        [
            market.dates.as_unit("s").asi8,
            _quantize_log_ratios(benchmark_close, _find_first_positive(benchmark_close)),
        ]
    )
    hashers = {
        bar_index: hashlib.sha256(repr(list(panels)).encode() + calendar[: bar_index + 1].tobytes())
        for bar_index in bar_indices
    }
    for asset_index, symbol in enumerate(market.symbols):
        asset_bar_indices = np.flatnonzero(np.isfinite(market.close[:, asset_index]))
        columns = {name: panel[asset_bar_indices, asset_index] for name, panel in panels.items()}
        bars = np.column_stack([asset_bar_indices, *_normalize_columns(columns)])
        asset_hasher, hashed_count = hashlib.sha256(repr((symbol, market.sectors.get(symbol))).encode()), 0
        for bar_index, bar_count in zip(
            bar_indices, np.searchsorted(asset_bar_indices, bar_indices, side="right").tolist(), strict=True
        ):
            asset_hasher.update(bars[hashed_count:bar_count].tobytes())
            if hashed_count := bar_count:
                hashers[bar_index].update(asset_hasher.digest())
    return {bar_index: hasher.hexdigest() for bar_index, hasher in hashers.items()}


def _normalize_columns(columns: dict[str, np.ndarray]) -> Iterable[np.ndarray]:
    """Rescale the prices and volumes in `columns` by their first value, which corporate actions scale too."""
    units = dict.fromkeys(
        ("open", "high", "low", "close", "extras.last"), _find_first_positive(columns["close"])
    )
    units |= {
        name: _find_first_positive(columns[name]) for name in ("volume", "extras.preopen") if name in columns
    }
    units["traded_value"] = 1.0
    return (
        _quantize_log_ratios(values, units[name]) if name in units else values
        for name, values in columns.items()
    )


def _find_first_positive(values: np.ndarray) -> float:
    """Return the first positive element of `values`, or 1."""
    return next(iter(values[values > 0]), 1.0)


def _quantize_log_ratios(values: np.ndarray, unit: float) -> np.ndarray:
    """Return log(`values` / `unit`) rounded, with one byte representation for zero and one for NaN."""
    with np.errstate(all="ignore"):
        logs = np.log(values / unit).round(HASH_DECIMALS) + 0.0
    return np.where(np.isnan(logs), np.inf, logs)
