"""Perturbations of all data after a cutoff bar: random scrambling and truncation."""

from dataclasses import replace

import numpy as np
import pandas as pd

from datafeeds.common.cache import Cache
from datafeeds.load import load_market
from datafeeds.market import Market
from datafeeds.settings import parse_split_override
from datafeeds.tables.symbols import find_symbol_indices
from datafeeds.trading.conditions import fill_forward
from morrow.pipeline.plan import Plan


def scramble_plan(plan: Plan, cutoff_index: int) -> Plan:
    """Return `plan` with all market data after `cutoff_index` randomized, and later folds dropped."""
    return _replace_market(plan, scramble_market(plan.market, cutoff_index), cutoff_index)


def truncate_plan(plan: Plan, cutoff_index: int, cache: Cache) -> Plan:
    """Return `plan` with its data reloaded, through `cache`, only up to the bar `cutoff_index`.

    The files are parsed again, so cleaning and corporate-action adjustment cannot use later data either.
    """
    settings, truncated = plan.settings, plan.market.truncate_at(cutoff_index)
    overrides: dict = {"end": truncated.dates[-1].date()}
    if settings.tickers:
        listed_symbols = tuple(np.array(truncated.symbols)[np.isfinite(truncated.close).any(axis=0)].tolist())
        splits = [
            split
            for split in settings.splits
            if find_symbol_indices([parse_split_override(split).symbol], listed_symbols)[0] >= 0
        ]
        overrides |= {"tickers": listed_symbols, "splits": tuple(splits)}
    market = load_market(settings.model_copy(update=overrides), cache)
    market = replace(market, given_order=plan.market.given_order)
    return _replace_market(plan, _rebase_adjusted_prices(market.truncate_at(cutoff_index)), cutoff_index)


def scramble_market(market: Market, cutoff_index: int) -> Market:
    """Return `market` with independent random noise in every value after the bar `cutoff_index`."""
    rng = np.random.default_rng(cutoff_index)
    is_future = (np.arange(len(market)) > cutoff_index)[:, None]

    def draw_noise(std: float) -> np.ndarray:
        return rng.normal(0, std, market.close.shape) * is_future

    price_factor = np.exp(np.cumsum(draw_noise(0.03), axis=0) + draw_noise(0.05))
    open_, close = market.open * price_factor * np.exp(draw_noise(0.02)), market.close * price_factor
    high = market.high * price_factor * np.exp(abs(draw_noise(0.01)))
    low = market.low * price_factor / np.exp(abs(draw_noise(0.01)))
    return replace(
        market,
        open=open_,
        high=np.where(is_future, np.fmax(high, open_) + 0 * high, high),
        low=np.where(is_future, np.fmin(low, open_) + 0 * low, low),
        close=close,
        raw_close=market.raw_close * price_factor,
        volume=market.volume * np.exp(draw_noise(1)),
        extras={name: panel * np.exp(draw_noise(0.1)) for name, panel in market.extras.items()},
        exog={name: panel * np.exp(draw_noise(1)) + draw_noise(1) for name, panel in market.exog.items()},
        risk_free=market.risk_free + abs(draw_noise(0.02)[:, 0]),
        benchmark=market.benchmark
        and replace(market.benchmark, close=market.benchmark.close * price_factor[:, 0]),
    )


def _rebase_adjusted_prices(market: Market) -> Market:
    """Rescale adjusted prices so that each last close equals its quote.

    A vendor's adjusted closes embed later dividends, which point-in-time data would not.
    """
    factor = np.nan_to_num(fill_forward(market.raw_close / market.close)[-1], nan=1)
    prices: dict = {name: getattr(market, name) * factor for name in ("open", "high", "low", "close")}
    extras = {name: panel * factor if name == "last" else panel for name, panel in market.extras.items()}
    return replace(market, **prices, extras=extras)


def _replace_market(plan: Plan, market: Market, cutoff_index: int) -> Plan:
    """Return `plan` on `market`, with only the folds that start by `cutoff_index`."""
    folds = [
        replace(fold, end_index=min(fold.end_index, len(market) - 1))
        for fold in plan.folds
        if fold.start_index <= cutoff_index
    ]
    asset_indices = pd.Index(plan.market.symbols).get_indexer(market.symbols)
    external = plan.map_external_forecasts(lambda panel: panel[: len(market), asset_indices])
    return replace(plan, market=market, folds=folds, external_forecasts=external)
