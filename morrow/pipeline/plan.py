"""Loads the data and resolves every default, so that invalid input is reported before training."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from datafeeds.common.cache import Cache
from datafeeds.common.calendars import format_timestamp, infer_periods_per_year
from datafeeds.common.errors import DataError, SettingsError
from datafeeds.load import load_market
from datafeeds.market import Market
from datafeeds.readers.external_forecasts import ExternalForecasts, read_forecasts
from datafeeds.trading.conditions import TradingConditions
from morrow.pipeline.folds import Fold, check_history_length, find_test_start_index, make_folds
from morrow.pipeline.model_options import check_model_options
from morrow.settings import Settings
from morrow.settings.catalogue import DEFAULT_PREDICTOR, PredictorSpec, resolve_predictors, resolve_strategies
from morrow.settings.external_forecasts import name_forecast_sources
from morrow.settings.toml_file import resolve_paths
from strategies.point_in_time.costs import CostModel
from strategies.point_in_time.estimate_cache import EstimateCache
from strategies.resolve import resolve_trading
from strategies.settings import TradingSettings


@dataclass(frozen=True, eq=False)
class Plan:
    """The inputs of a run: resolved settings, market data, walk-forward folds and predictors."""

    settings: Settings
    market: Market
    test_start_index: int
    """The bar index of the first out-of-sample forecast."""
    folds: list[Fold]
    predictors: list[PredictorSpec]
    external_forecasts: Mapping[str, ExternalForecasts] = field(default_factory=dict)
    """By predictor name. Calibration also uses any that are dated before the test period."""
    estimates: EstimateCache = field(default_factory=EstimateCache)
    """What a sweep shares between plans that differ only in trading settings other than `fill`."""
    audit_end_index: int | None = None
    """In an audit, the last bar to trade. Permutation importance and the untuned account are then omitted."""

    @property
    def is_audit(self) -> bool:
        """Whether only the forecasts, target weights and trades of the run are needed."""
        return self.audit_end_index is not None

    def map_external_forecasts(
        self, transform: Callable[[np.ndarray], np.ndarray]
    ) -> dict[str, ExternalForecasts]:
        """Return the external forecasts with `transform` applied to each (bars, assets) panel."""
        return {name: forecasts.map_panels(transform) for name, forecasts in self.external_forecasts.items()}

    @cached_property
    def conditions(self) -> TradingConditions:
        """The tradability and fill prices of the market."""
        return self.estimates.get_or_compute(
            TradingConditions, lambda: TradingConditions(self.market, self.settings.fill)
        )

    @cached_property
    def costs(self) -> CostModel:
        """The transaction cost model, shared by trading and scoring."""
        return CostModel(
            self.conditions, extract_trading_settings(self.settings), self.test_start_index, self.estimates
        )


def extract_trading_settings(settings: Settings) -> TradingSettings:
    """Return only the trading fields of `settings`.

    Workers receive these instead of all settings, whose data fields may hold whole DataFrames.
    """
    return TradingSettings.model_construct(
        **{name: getattr(settings, name) for name in TradingSettings.model_fields}
    )


def make_plan(settings: Settings, cache: Cache, include_trading: bool, market: Market | None = None) -> Plan:
    """Validate `settings`, load the market through `cache`, and schedule the folds.

    The defaults of the trading settings are resolved only if `include_trading` is true. A `market` that
    was already loaded with the same data settings is not loaded again.
    """
    if not settings.predictor and not settings.forecasts:
        settings = settings.model_copy(update={"predictor": (DEFAULT_PREDICTOR,)})
    predictors = resolve_predictors(settings)
    resolve_strategies(settings.strategy)
    market = load_market(settings, cache) if market is None else market
    check_model_options(settings, predictors, market)
    sources = name_forecast_sources(resolve_paths(settings).forecasts)
    external = {name: read_forecasts(source, market, settings) for name, source in sources.items()}
    first_forecast_index = max(
        (int(forecasts.forecast_bar_indices[0]) for forecasts in external.values()), default=0
    )
    test_start_index = find_test_start_index(market, settings.test_start, first_forecast_index)
    check_history_length(market, test_start_index)
    if external:
        market = market.truncate_at(
            min(_find_test_end_index(forecasts, market, test_start_index) for forecasts in external.values())
        )
        bar_count = len(market)
        external = {
            name: forecasts.map_panels(lambda panel: panel[:bar_count])
            for name, forecasts in external.items()
        }
        _check_forecast_overlap(external, test_start_index)
    if settings.periods_per_year is None:
        market = replace(
            market, periods_per_year=infer_periods_per_year(market.dates.to_numpy(), test_start_index)
        )
    resolved = {
        "test_start": format_timestamp(market.dates[test_start_index]),
        "periods_per_year": market.periods_per_year,
        "device": _resolve_device(settings),
    }
    if settings.tickers and not settings.data:
        resolved["end"] = market.dates[-1].date()
    settings = resolve_paths(settings).model_copy(update=resolved)
    if include_trading:
        settings = resolve_trading(settings, market, test_start_index)
    folds = make_folds(test_start_index, len(market), settings.refit_every, settings.retune_every)
    return Plan(settings, market, test_start_index, folds, predictors, external)


def _find_test_end_index(forecasts: ExternalForecasts, market: Market, test_start_index: int) -> int:
    """Return the index of the bar after the last forecast; later bars would score stale positions."""
    last_forecast_index = int(forecasts.forecast_bar_indices[-1])
    if last_forecast_index < test_start_index:
        raise DataError(
            f"The --forecasts end on {format_timestamp(market.dates[last_forecast_index])}, before the test "
            f"starts on {format_timestamp(market.dates[test_start_index])}. Give an earlier --test-start."
        )
    return last_forecast_index + 1


def _check_forecast_overlap(external: Mapping[str, ExternalForecasts], test_start_index: int) -> None:
    """Raise `DataError` unless all `external` forecasts share an asset and a test date."""
    coverage_masks = [
        np.isfinite(np.stack(list(forecasts.panels.values()))).any(axis=0) for forecasts in external.values()
    ]
    if not np.stack(coverage_masks).all(axis=0)[test_start_index:].any():
        raise DataError("The --forecasts have no stock and test date in common, so they cannot be compared.")


def _resolve_device(settings: Settings) -> str:
    """Return "cpu" or "cuda". "auto" uses a GPU only at the paper budget, whose stacks are large."""
    if settings.device == "cpu" or (settings.device == "auto" and settings.budget != "paper"):
        return "cpu"
    import torch

    if settings.device == "cuda" and not torch.cuda.is_available():
        raise SettingsError("--device cuda needs a GPU and a CUDA build of PyTorch. Use --device cpu.")
    return "cuda" if torch.cuda.is_available() else "cpu"
