"""Compute a model's features and labels for a whole market."""

from collections.abc import Callable
from functools import partial

import numpy as np

from datafeeds.common.cache import Cache
from datafeeds.common.errors import PluginError
from datafeeds.common.memory import release_free_memory
from datafeeds.cross_section import CrossSection, compute_breadth
from datafeeds.market import Market
from datafeeds.trading.conditions import TradingConditions
from datafeeds.trading.styles import MAX_YEAR_BARS, StyleModel
from predictors.factors.normalization import (
    FactorMatrix,
    get_base_feature_name,
    get_library_factors,
    normalize_factors,
)
from predictors.inputs.bars import INPUT_LIMIT, Bars, iter_asset_bars
from predictors.inputs.emd import compute_trailing_modes
from predictors.inputs.feature_table import FeatureTable
from predictors.inputs.indicators import INDICATORS, Indicator, make_exog_indicators
from predictors.inputs.labels import build_labels, compute_cell_returns, compute_next_close_targets
from predictors.inputs.names import EXOG, IMFS, WINDOW_FEATURES
from predictors.inputs.sample_index import SampleIndex
from predictors.model import Model
from predictors.workers import Workers

_TYPICAL_IMF_AMPLITUDE = 1.5  # in volatilities, on a random walk
FeatureFunction = Callable[[Bars], np.ndarray]
"""Maps one asset's bars to a feature's value on each bar."""


def build_feature_table(
    conditions: TradingConditions,
    model: Model,
    workers: Workers,
    cache: Cache,
    factor_start_index: int = 0,
    sample_index: SampleIndex | None = None,
) -> FeatureTable:
    """Return the window features, factors and labels of `model` for every bar of every asset.

    Args:
        conditions: The market, and the fill rules that define tradable returns.
        model: Determines the features, the window length and the target.
        workers: Runs the empirical mode decomposition, if `model` reads it. Its concurrency also limits
            the threads that normalize the factors.
        cache: Stores that decomposition.
        factor_start_index: First bar with factors. If positive, the table can forecast from that bar on,
            but cannot be used for training.
        sample_index: The market's index for `model`, if the caller has one to share.
    """
    market = conditions.market
    sample_index = sample_index or SampleIndex.from_market(market, model.options.train_window)
    cross_section, row_indices = sample_index.find_forecastable_cells(len(market))
    # The steps with the highest peak memory run first, before the other arrays are allocated.
    with np.errstate(all="ignore"):  # Missing or constant data gives NaN, which marks a missing value.
        library = (
            get_library_factors(market, cross_section, factor_start_index, workers.max_concurrency)
            if model.uses_factors
            else None
        )
        # The market's own year is inferred from later bars too, so the labels use a fixed one.
        needs_styles = model.uses_neutral_labels and compute_breadth(cross_section.counts).any()
        styles = (
            StyleModel(conditions, MAX_YEAR_BARS).extract_panels()
            if needs_styles and not factor_start_index
            else None
        )
        returns = {
            horizon: compute_cell_returns(conditions, horizon, cross_section)
            for horizon in model.target.horizons
        }
        conditions.release_price_panels()
        names, first_valid_indices, features, (close, target, volatility) = _compute_window_features(
            market, sample_index, model, workers, cache, factor_start_index
        )
        labels = build_labels(
            sample_index, cross_section, row_indices, target, volatility, returns, styles, factor_start_index
        )
        del target, volatility, returns
        release_free_memory()
        custom_features = {name: features[:, names.index(name)] for name in model.own_inputs if name in names}
        factors = _combine_factors(
            library, market, sample_index, custom_features, cross_section, factor_start_index
        )
    if not model.target.is_price:
        for asset_slice in sample_index.asset_slices:
            values = features[asset_slice]
            values.clip(-INPUT_LIMIT, INPUT_LIMIT, out=values)[np.isnan(values)] = 0
    skipped_row_count = int(cross_section.counts[:factor_start_index].sum())
    factor_row_indices = np.full(len(sample_index), -1, np.int32)
    factor_row_indices[row_indices] = np.arange(len(row_indices), dtype=np.int32) - skipped_row_count
    return FeatureTable(
        sample_index,
        model.target,
        model.window,
        names,
        first_valid_indices,
        features,
        labels,
        close,
        factors,
        factor_row_indices,
        styles,
    )


def _combine_factors(
    library: FactorMatrix | None,
    market: Market,
    sample_index: SampleIndex,
    custom_features: dict[str, np.ndarray],
    cross_section: CrossSection,
    factor_start_index: int,
) -> FactorMatrix:
    """Return `library` followed by `custom_features` and the exogenous series that vary across assets."""
    if library is None:
        return normalize_factors((), 0, cross_section, start_index=factor_start_index)
    panels = {
        name: sample_index.to_panel(values.astype(float), len(market))
        for name, values in custom_features.items()
    }
    for name, panel in market.exog.items():
        level = cross_section.take_cells(panel)
        differences = cross_section.subtract_means(level)
        panels[f"{EXOG}:{name}"] = cross_section.to_panel(
            differences * (np.abs(differences) > 1e-9 * np.abs(level))
        )
    library_names = tuple(name for name in library.names if get_base_feature_name(name) not in panels)
    extra_factors = normalize_factors(
        panels.items(), len(panels), cross_section, start_index=factor_start_index
    )
    return library.select_columns(library_names).append_columns(extra_factors)


def _compute_window_features(
    market: Market, sample_index: SampleIndex, model: Model, workers: Workers, cache: Cache, start_index: int
) -> tuple[tuple[str, ...], np.ndarray, np.ndarray, tuple[np.ndarray, ...]]:
    """Return the names, first valid bar indices and values of the non-empty features.

    The last item holds each row's close, next-close target and trailing volatility.
    Assets are processed one at a time, so that only one asset's bars are in memory beside the table.
    If `start_index` is positive, an asset without a sample from that bar on may have zeros instead.
    """
    feature_functions = _resolve_feature_functions(model, market, workers, cache)
    features = np.zeros((len(sample_index), len(feature_functions)), np.float32)
    target, volatility = (np.empty(len(sample_index)) for _ in range(2))
    close = np.empty(len(sample_index), float if model.target.is_price else np.float32)
    first_valid_indices = np.full(len(feature_functions), len(market))
    for bars, asset_slice in zip(iter_asset_bars(market), sample_index.asset_slices, strict=True):
        if not len(bars):
            continue
        close[asset_slice], volatility[asset_slice] = bars["close"], bars.volatility
        target[asset_slice] = compute_next_close_targets(bars)
        has_sample = sample_index.is_forecastable[asset_slice][bars.bar_indices >= start_index].any()
        for column_index, compute_feature in enumerate(feature_functions.values()):
            if not has_sample and first_valid_indices[column_index] < start_index:
                continue
            values = np.asarray(compute_feature(bars), float)
            is_finite = np.isfinite(values)
            features[asset_slice, column_index] = np.where(is_finite, values, np.nan)
            if is_finite[index := is_finite.argmax()]:
                first_valid_indices[column_index] = min(
                    first_valid_indices[column_index], bars.bar_indices[index]
                )
    kept_columns = np.flatnonzero(first_valid_indices < len(market))
    names = tuple(name for column_index, name in enumerate(feature_functions) if column_index in kept_columns)
    _check_added_inputs(model, market, feature_functions.keys() - set(names))
    if len(kept_columns) < len(feature_functions):
        features = features.take(kept_columns, axis=1)
    return names, first_valid_indices[kept_columns], features, (close, target, volatility)


def _check_added_inputs(model: Model, market: Market, empty_names: set[str]) -> None:
    """Raise `PluginError` if a function in the `--add-inputs` of `model` is among `empty_names`.

    The run would appear to test a factor that it never used. An exogenous series that `market` has not
    published yet is a valid cause, as in the audit's truncated runs.
    """
    names = sorted(empty_names.intersection(model.own_inputs, model.options.add_inputs))
    if names and all(np.isfinite(panel).any() for panel in market.exog.values()):
        raise PluginError(
            f"The input {names[0]!r} is NaN or infinite on every bar of every stock. Check that the price "
            "files have the columns that it reads, and that its window is shorter than the history."
        )


def _resolve_feature_functions(
    model: Model, market: Market, workers: Workers, cache: Cache
) -> dict[str, FeatureFunction]:
    """Return the function that computes each of `model.feature_names`."""

    def compute_indicator(indicator: Indicator, bars: Bars) -> np.ndarray:
        level = indicator.compute_level(bars)
        return level if model.target.is_price else indicator.make_stationary(level, bars)

    def compute_mode(name: str, bars: Bars) -> np.ndarray:
        """Return the intrinsic mode `name` of `bars`: in price units for a price target, else normalized."""
        values = modes[bars.symbol][:, IMFS.index(name)]
        if model.target.is_price:
            return (values + (name == "residue")) * bars["close"]
        return values / bars.volatility / _TYPICAL_IMF_AMPLITUDE

    modes: dict[str, np.ndarray] = {}
    if set(IMFS) & set(model.feature_names):
        asset_modes = compute_trailing_modes(list(iter_asset_bars(market)), workers, cache)
        modes.update(zip(market.symbols, asset_modes, strict=True))
    feature_functions: dict[str, FeatureFunction] = {}
    for name in model.feature_names:
        if name == EXOG:
            for series in market.exog:
                feature_functions |= {
                    label: partial(compute_indicator, indicator)
                    for label, indicator in make_exog_indicators(series).items()
                }
        elif name in model.own_inputs:
            feature_functions[name] = partial(_compute_custom_feature, name, model.own_inputs[name])
        elif name in IMFS:
            feature_functions[name] = partial(compute_mode, name)
        elif name in INDICATORS:
            feature_functions[name] = partial(compute_indicator, INDICATORS[name])
        else:
            known_names = ", ".join(WINDOW_FEATURES)
            raise PluginError(
                f"{type(model).__name__} asks for the unknown input {name!r}. Known: {known_names}."
            )
    return feature_functions


def _compute_custom_feature(name: str, compute_feature: FeatureFunction, bars: Bars) -> np.ndarray:
    """Return `compute_feature(bars)`, or raise `PluginError` unless it is one number per bar."""
    values = np.asarray(compute_feature(bars))
    if values.shape != (len(bars),) or values.dtype.kind not in "biuf":
        raise PluginError(
            f"The input {name!r} must have one value for each bar: {len(bars)} numbers for {bars.symbol}, "
            f"not an array of {values.dtype} shaped {values.shape}."
        )
    return values
