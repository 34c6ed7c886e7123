"""`--neutral`, and the net weight of long-short strategies under every limit and overlay."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from datafeeds.common.errors import SettingsError
from datafeeds.trading.conditions import TradingConditions
from datafeeds.trading.styles import NEUTRALIZED_STYLES, StyleModel
from morrow.live.pre_trade_checks import check_orders
from portfolio.solvers import conic
from tests.markets import make_random_market, remove_bars
from tests.strategies.scenarios import (
    add_spread,
    build_forecasts,
    load_builtin_strategy,
    pivot_to_panel,
    plan_test_orders,
    resolve_settings,
    run_backtest,
)

FIRST_INDEX, ASSET_COUNT = 100, 30
SECTOR_IDS = np.repeat([0, 1, 2, 3], [12, 9, 6, 3])
MARKET = make_random_market(ASSET_COUNT, FIRST_INDEX + 10)
MARKET = replace(MARKET, sectors=dict(zip(MARKET.symbols, map(str, SECTOR_IDS), strict=True)))
NOISE = np.random.default_rng(0).normal(0, 0.003, MARKET.close.shape)
FORECASTS = build_forecasts(MARKET, NOISE + 0.004 * (SECTOR_IDS == 0), FIRST_INDEX)
ALL_BUT_MARKET = "beta,volatility,momentum,size,sector"
LIMITS = [
    {},
    {"max_sector": 0.4},
    {"max_weight": 0.06},
    {"max_turnover": 0.3},
    {"max_holdings": 14, "min_weight": 0.04},
    {"max_holdings": 14, "max_turnover": 0.4},
    {"volatility_target": 0.02},
    {"band": 0.02},
    {"fee": 2, "lot": 5},
]


def compute_targets(strategy, market=MARKET, forecasts=FORECASTS, **options):
    backtest = run_backtest(market, forecasts, strategy, **options)
    assert not backtest.events["kind"].eq("failed-solve").any()
    return pivot_to_panel(backtest.weights, "weight", market)[FIRST_INDEX:]


def compute_exposures(weights, market=MARKET):
    """Return the sector and style exposures of `weights`, shape (bars, exposures)."""
    panels = StyleModel(TradingConditions(market, "open")).exposures
    styles = [(weights * panels[style][FIRST_INDEX:]).sum(axis=1) for style in NEUTRALIZED_STYLES]
    return np.column_stack([weights @ np.eye(4)[SECTOR_IDS], *styles])


def assert_within_limits(weights, limits):
    sizes = np.abs(weights)
    assert (sizes.sum(axis=1) > 0.05).all()
    assert sizes.max() <= limits.get("max_weight", 1) + 1e-7
    assert sizes[sizes > 0].min() >= limits.get("min_weight", 0) - 1e-7
    assert np.count_nonzero(sizes, axis=1).max() <= limits.get("max_holdings", ASSET_COUNT)
    assert (sizes @ np.eye(4)[SECTOR_IDS]).max() <= limits.get("max_sector", 2) + 1e-7
    # Price moves between two decisions add to the difference between their targets.
    assert np.abs(np.diff(weights, axis=0)).sum(axis=1).max() <= limits.get("max_turnover", 4) + 0.03


@pytest.mark.parametrize("limits", LIMITS, ids=str)
@pytest.mark.parametrize("strategy", ["long-short", "markowitz-msoa"])
def test_exposures_are_zero_with_shorts(strategy, limits, monkeypatch):
    monkeypatch.delattr(conic, "solve_conic")
    weights = compute_targets(
        strategy, neutral=f"market,{ALL_BUT_MARKET}", shorts=True, covariance="factor", **limits
    )
    np.testing.assert_allclose(compute_exposures(weights), 0, atol=1e-6)
    assert_within_limits(weights, limits)
    assert ((weights * NOISE[FIRST_INDEX:]).sum(axis=1) > 0).mean() > 0.5


@pytest.mark.parametrize("limits", [*LIMITS, {"tracking_error": 0.03}, {"impact": 0.5}], ids=str)
def test_exposures_match_equal_weights_without_shorts(limits):
    weights = compute_targets("markowitz-msoa", neutral=ALL_BUT_MARKET, **limits)
    invested = weights.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(compute_exposures(weights - invested / ASSET_COUNT), 0, atol=1e-6)
    assert_within_limits(weights, limits)
    assert weights.min() >= 0
    assert "volatility_target" in limits or invested.min() > 0.98


@pytest.mark.parametrize("limits", [*LIMITS, {"max_sector": 0.15, "allow_cash": True}], ids=str)
def test_limits_keep_long_short_dollar_neutral(limits):
    weights = compute_targets("long-short", add_spread(MARKET, 0.02), **limits)
    np.testing.assert_allclose(weights.sum(axis=1), 0, atol=1e-6)
    assert_within_limits(weights, limits)


def test_sector_limit_keeps_plugin_dollar_neutral():
    def buy_first_sector(now):
        is_first = np.array(now.sectors) == "0"
        return np.where(is_first, 0.5 / is_first.sum(), -0.5 / (~is_first).sum())

    weights = compute_targets(buy_first_sector, shorts=True, max_sector=0.3)
    np.testing.assert_allclose(weights[:, SECTOR_IDS == 0].sum(axis=1), 0.3, atol=1e-6)
    np.testing.assert_allclose(weights.sum(axis=1), 0, atol=1e-6)


@pytest.mark.parametrize("strategy", ["long-short", "markowitz-msoa"])
def test_suspended_holdings_are_hedged(strategy):
    options = {"neutral": "beta,volatility,momentum,size,sector", "shorts": True}
    is_missing = np.zeros(MARKET.close.shape, bool)
    is_missing[FIRST_INDEX + 3 :, compute_targets(strategy, **options)[1].argmax()] = True
    market = remove_bars(MARKET, is_missing)
    weights = compute_targets(strategy, market, **options)
    assert weights[-1, is_missing[-1]].any()
    np.testing.assert_allclose(compute_exposures(weights, market), 0, atol=1e-6)


def test_suspended_holding_counts_towards_its_sector_without_shorts():
    is_missing = np.zeros(MARKET.close.shape, bool)
    is_missing[FIRST_INDEX + 3 :, -1] = True
    forecasts = build_forecasts(MARKET, 0.01 * (np.arange(ASSET_COUNT) == ASSET_COUNT - 1), FIRST_INDEX)
    weights = compute_targets(
        "markowitz-msoa", remove_bars(MARKET, is_missing), forecasts, neutral="sector", max_weight=0.05
    )
    assert weights[-1, -1] > 0.04
    np.testing.assert_allclose(weights @ np.eye(4)[SECTOR_IDS], [[0.4, 0.3, 0.2, 0.1]] * 10, atol=1e-6)


@pytest.mark.parametrize("neutral", ["beta,volatility,momentum,size", ALL_BUT_MARKET])
def test_min_weight_leaves_long_short_enough_pairs(neutral):
    market = MARKET.select_symbols(MARKET.symbols[:20])
    forecasts = build_forecasts(market, NOISE[:, :20], FIRST_INDEX)
    sizes = np.abs(compute_targets("long-short", market, forecasts, neutral=neutral, min_weight=0.01))
    assert sizes.sum(axis=1).min() > 0.2
    assert sizes[sizes > 0].min() >= 0.01 - 1e-7


def test_long_short_closes_pair_when_one_asset_leaves_universe():
    market = make_random_market(2, FIRST_INDEX + 10)
    member = market.member.copy()
    member[FIRST_INDEX + 3 :, 0] = False
    market = replace(market, member=member)
    weights = compute_targets("long-short", market, build_forecasts(market, [0.01, 0.02], FIRST_INDEX))
    np.testing.assert_allclose(weights, [[-0.5, 0.5]] * 3 + [[0, 0]] * 7, atol=1e-6)


def test_long_short_needs_no_position_in_every_sector():
    weights = compute_targets("long-short", neutral="sector", max_holdings=2)
    np.testing.assert_allclose(np.abs(weights).sum(axis=1), 1, atol=1e-6)
    np.testing.assert_allclose(weights @ np.eye(4)[SECTOR_IDS], 0, atol=1e-6)


def test_band_reduces_trades_of_long_short():
    forecasts = build_forecasts(MARKET, NOISE[0], FIRST_INDEX)
    exact, banded = (run_backtest(MARKET, forecasts, "long-short", band=band) for band in (0, 0.03))
    assert len(banded.trades) < 0.7 * len(exact.trades)


@pytest.mark.parametrize("strategy", ["long-short", "markowitz-guarded"])
def test_neutral_account_without_forecasts_stays_in_cash(strategy):
    forecasts = build_forecasts(MARKET, 0.0, FIRST_INDEX, "naive")
    assert run_backtest(MARKET, forecasts, strategy, neutral="market,beta", shorts=True).trades.empty


def test_shorts_option_does_not_change_long_short():
    pd.testing.assert_frame_equal(
        *(run_backtest(MARKET, FORECASTS, "long-short", shorts=shorts).trades for shorts in (False, True))
    )


@pytest.mark.parametrize(("strategy", "shorts"), [("long-short", False), ("markowitz-msoa", True)])
def test_orders_match_first_backtest_decision(strategy, shorts):
    options = {"neutral": "market,beta,sector", "shorts": shorts}
    settings = resolve_settings(MARKET, FIRST_INDEX, strategy=strategy, **options)
    history, forecasts = (
        MARKET.truncate_at(FIRST_INDEX),
        FORECASTS.map_panels(lambda panel: panel[: FIRST_INDEX + 1]),
    )
    sheet = plan_test_orders(
        history, forecasts, strategy, load_builtin_strategy(strategy), settings, 0, {}, settings.cash
    )
    check_orders(sheet, settings.cash, settings, strategy)
    np.testing.assert_allclose(
        sheet.table["target_weight"], compute_targets(strategy, **options)[0], atol=1e-9
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"neutral": "beta", "strategy": "top-k"}, "long-short and the Markowitz"),
        ({"neutral": "beta", "strategy": "markowitz_plus.py:allocate"}, "long-short and the Markowitz"),
        ({"neutral": "beta", "strategy": "long-short", "max_holdings": 3}, "needs 4 positions"),
        ({"neutral": ALL_BUT_MARKET, "strategy": "long-short", "max_holdings": 9}, "needs 10 positions"),
        ({"neutral": "market"}, "Add --shorts"),
        ({"neutral": "sector", "shorts": True, "objective": "max-sharpe"}, "net weight of zero"),
        ({"neutral": "sector,beta", "max_holdings": 5}, "needs 6 positions"),
        ({"neutral": "sector", "max_sector": 0.3}, r"40\.0% in 0"),
    ],
)
def test_conflicting_options_are_rejected(options, message):
    with pytest.raises(SettingsError, match=message):
        resolve_settings(MARKET, FIRST_INDEX, **options)


def test_sector_neutrality_needs_sectors():
    with pytest.raises(SettingsError, match="--sectors FILE"):
        resolve_settings(replace(MARKET, sectors={}), FIRST_INDEX, neutral="sector")
