"""Data-dependent trading defaults and feasibility checks."""

import subprocess
import sys
import tomllib
from dataclasses import replace

import numpy as np
import pytest
import tomli_w

from datafeeds.common.errors import SettingsError
from strategies.settings import TradingSettings
from tests.markets import make_random_market, remove_bars
from tests.strategies.scenarios import FIRST_INDEX, resolve_settings

MARKET = replace(
    make_random_market(6, 70), sectors={f"S0{asset_index}": "AB"[asset_index % 2] for asset_index in range(6)}
)


@pytest.mark.parametrize("asset_count", [1, 2, 3, 4, 5, 17, 100, 500])
def test_defaults_are_feasible_and_selective(asset_count):
    market = make_random_market(asset_count, 70)
    settings = resolve_settings(market)
    holding_count = settings.get_holding_count(asset_count)
    limited = settings.resolve_cardinality(asset_count)
    assert holding_count * limited.min_weight < 1 <= holding_count * settings.max_weight
    assert holding_count < asset_count or asset_count <= 2
    assert limited.max_holdings == (holding_count if asset_count <= 50 else None)
    assert settings.strategy[0] == ("long-flat" if asset_count == 1 else "markowitz-msoa")
    saved = tomllib.loads(tomli_w.dumps(settings.model_dump(mode="json", exclude_none=True)))
    assert resolve_settings(market, **saved) == TradingSettings(**saved) == settings


@pytest.mark.parametrize(
    "options",
    [
        {"max_weight": "0.17"},
        {"min_weight": "0.45"},
        {"min_weight": "0.6"},
        {"max_holdings": "1"},
        {"max_holdings": "900"},
        {"max_sector": "0.5"},
    ],
    ids=str,
)
def test_defaults_adapt_to_explicit_limit(options):
    settings = resolve_settings(MARKET, **options).resolve_cardinality(6)
    counts = np.arange(1, min(6, settings.max_holdings) + 1)
    assert ((counts * settings.min_weight <= 1) & (counts * settings.max_weight >= 1)).any()


def test_later_listings_do_not_affect_defaults():
    late = remove_bars(MARKET, (np.arange(70) <= FIRST_INDEX)[:, None] & (np.arange(6) >= 3))
    assert (
        resolve_settings(late)
        == resolve_settings(MARKET.select_symbols(MARKET.symbols[:3]))
        != resolve_settings(MARKET)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_weight": 0.1}, "--max-weight 0.1 .* 10 .* 6 .* 2015-03-30"),
        ({"max_weight": 0.2, "max_holdings": 3}, "--max-holdings 3 .* 60%"),
        ({"max_weight": 0.2, "min_weight": 0.3}, "--min-weight 0.3 .* --max-weight 0.2"),
        ({"max_weight": 0.45, "min_weight": 0.4}, "--min-weight 0.4 .* --max-weight 0.45"),
        ({"max_sector": 0.4}, "--max-sector 0.4 .* 80%"),
        ({"objective": "volatility-cap"}, "--max-volatility 0.2"),
        ({"objective": "max-sharpe", "max_volatility": 0.1}, "--max-volatility .* --objective max-sharpe"),
        ({"volatility_target": 0.1, "max_volatility": 0.1}, "--max-volatility .* --volatility-target"),
        ({"strategy": "long-short", "max_holdings": 1}, "long-short .* --max-holdings"),
        ({"tracking_error": 0.04, "max_volatility": 0.1}, "--tracking-error and --objective volatility-cap"),
        ({"tracking_error": 0.04, "volatility_target": 0.1}, "--tracking-error and --volatility-target"),
        ({"tracking_error": 0.04, "strategy": "top-k"}, "--tracking-error .* --strategy"),
        ({"fee": 200_000}, "--fee .* 200000.* --cash"),
    ],
)
def test_infeasible_limits_are_rejected(options, message):
    with pytest.raises(SettingsError, match=message):
        resolve_settings(MARKET, **options)


def test_allow_cash_makes_tight_limits_feasible():
    assert resolve_settings(MARKET, max_weight=0.1, allow_cash=True).max_weight == 0.1


def test_options_requiring_missing_data_are_rejected():
    incomplete_market = replace(MARKET, sectors={}, volume=np.where(np.arange(6) == 4, np.nan, MARKET.volume))
    with pytest.raises(SettingsError, match="--sectors"):
        resolve_settings(incomplete_market, max_sector=0.5)
    with pytest.raises(SettingsError, match=r"S04 .* --impact"):
        resolve_settings(incomplete_market, impact=1)


def test_heavy_libraries_are_imported_lazily():
    script = """
import sys, strategies.settings, strategies.registry
assert "pandas" not in sys.modules
import strategies.resolve, strategies.builtin.markowitz, strategies.builtin.rules, strategies.orders
assert not {"cvxpy", "backtrader", "sklearn"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
