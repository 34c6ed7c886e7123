"""Markets, forecasts and options for the trading tests."""

import pkgutil
from dataclasses import replace

import numpy as np

from datafeeds.forecasts import Forecasts
from datafeeds.market import BAR_FIELDS
from strategies.orders import plan_orders
from strategies.point_in_time.data import PointInTimeData
from strategies.registry import STRATEGIES
from strategies.resolve import resolve_trading
from strategies.settings import TradingSettings
from strategies.simulation.simulator import simulate_strategy
from tests.markets import make_random_market, remove_bars

FIRST_INDEX = 60
ZERO_COSTS = {"commission_bps": 0, "slippage_bps": 0, "borrow_bps": 0}


def load_builtin_strategy(name):
    return pkgutil.resolve_name(STRATEGIES[name][0])


def resolve_settings(market, first_index=FIRST_INDEX, **options):
    return resolve_trading(TradingSettings(**options), market, first_index)


def build_forecasts(market, returns, first_index=FIRST_INDEX, predictor="test"):
    returns = np.where(np.isfinite(market.close), returns, np.nan)
    returns[:first_index] = np.nan
    return Forecasts(predictor, first_index, returns)


def build_predictive_forecasts(market, seed=0, first_index=FIRST_INDEX):
    """Return noisy forecasts of the next bar's open-to-close return."""
    session = np.nan_to_num(np.roll(np.log(market.close / market.open), -1, axis=0))
    noise = np.random.default_rng(seed).normal(0, 0.002, session.shape)
    forecasts = build_forecasts(market, 0.2 * session + noise, first_index)
    return replace(forecasts, tradable={1: forecasts.returns, 5: forecasts.returns + noise[::-1] / 2})


def run_backtest(market, forecasts, strategy, **options):
    names = {"strategy": strategy} if strategy == "long-short" else {}
    settings = resolve_settings(market, forecasts.start_index, **names | options)
    name, function = (
        (strategy, load_builtin_strategy(strategy)) if isinstance(strategy, str) else ("plugin", strategy)
    )
    return simulate_strategy(PointInTimeData.from_market(market, forecasts, settings), name, function, 0)


def replace_fields(market, bar_index, asset_index, **values):
    """Return `market` with the fields in `values` replaced at `bar_index` and `asset_index`."""
    panels = {name: getattr(market, name).copy() for name in values}
    for name, value in values.items():
        panels[name][bar_index, asset_index] = value
    return replace(market, **panels)


def add_spread(market, spread, seed=0):
    """Each open and close is at the bid or the ask, each high at the ask and each low at the bid."""
    sides = np.random.default_rng([seed, 2]).choice([-0.5, 0.5], (2, *market.close.shape))
    open_, close = np.array([market.open, market.close]) * (1 + sides * spread)
    high, low = market.high * (1 + spread / 2), market.low * (1 - spread / 2)
    return replace(market, open=open_, high=high, low=low, close=close, raw_close=close)


def build_irregular_market(seed, asset_count=9, bar_count=130):
    """Missing days, a long halt, a late listing in the first column, a delisting, a stock that leaves the
    universe, locked bars, bars without volume, missing opens, a wide spread, dividends, sectors and a
    moving risk-free rate."""
    market, rng = make_random_market(asset_count, bar_count, seed), np.random.default_rng(seed)
    market = add_spread(market, 0.04 * (np.arange(asset_count) == 4), seed)
    shape = market.close.shape
    locked = rng.random(shape) < 0.03
    member = np.ones(shape, bool)
    member[rng.integers(FIRST_INDEX + 5, bar_count - 10) :, 3] = False
    market = replace(
        market,
        open=np.where(locked, market.close, np.where(rng.random(shape) < 0.02, np.nan, market.open)),
        high=np.where(locked, market.close, market.high),
        low=np.where(locked, market.close, market.low),
        volume=np.where(rng.random(shape) < 0.02, 0.0, market.volume / 1000),
        raw_close=market.close
        * rng.uniform(1, 8, asset_count)
        * 0.98 ** (np.arange(bar_count)[:, None] // 45),
        member=member,
        risk_free=rng.uniform(-0.01, 0.06, bar_count),
        sectors={symbol: f"sector {asset_index % 3}" for asset_index, symbol in enumerate(market.symbols)},
    )
    missing = rng.random(shape) < 0.03
    missing[: bar_count - 25, 0] = True
    missing[rng.integers(FIRST_INDEX + 5, bar_count - 20) :, 1] = True
    halt_index = rng.integers(FIRST_INDEX + 5, bar_count - 20)
    missing[halt_index : halt_index + (8, 15)[seed % 2], 2] = True
    return remove_bars(market, missing)


def plan_test_orders(market, forecasts, name, strategy, settings, seed, shares, cash, cache=None):
    pit_data = PointInTimeData.from_market(market, forecasts, settings, cache)
    return plan_orders(pit_data, name, strategy, seed, shares, cash)


def truncate_inputs(market, forecasts, bar_index):
    """Return the market and forecasts as of `bar_index`, without the assets that list later."""
    is_listed = np.isfinite(market.close[: bar_index + 1]).any(axis=0)
    history = market.truncate_at(bar_index).select_symbols(
        tuple(np.array(market.symbols)[is_listed].tolist())
    )
    return history, forecasts.map_panels(lambda panel: panel[: bar_index + 1, is_listed])


def scale_prices(market, factors):
    return replace(
        market, **{name: getattr(market, name) * factors for name in (*BAR_FIELDS[:4], "raw_close")}
    )


def pivot_to_panel(table, column, market):
    """Pivot `column` of a backtest's long `table` to shape (bars, assets)."""
    wide = table.pivot_table(column, "date", "symbol", aggfunc="sum")
    return wide.reindex(index=market.dates, columns=market.symbols).fillna(0.0).to_numpy(float)


def sample_options(seed):
    """Return trading options with a random subset of the costs and limits."""
    rng = np.random.default_rng([seed, 1])
    optional = {
        "fee": 3.0,
        "impact": 0.3,
        "max_volume_share": 0.1,
        "shorts": True,
        "allow_cash": True,
        "max_sector": 0.6,
        "max_turnover": 0.4,
        "band": 0.03,
        "rebalance": "weekly",
        "cash_rate": 0.03,
        "fill": "close",
        "min_weight": 0.12,
        "lot": 5,
        "sell_tax_bps": 10,
        "slippage_bps": 4,
        "write_off_recovery": 0.7,
        "buy_tax_bps": 50,
    }
    risk = [{}, {}, {"volatility_target": 0.08}, {"max_volatility": 0.13}]
    risk += [{"objective": "max-sharpe"}, {"objective": "min-variance"}]
    if list(STRATEGIES)[seed % len(STRATEGIES)].startswith("markowitz") and seed // len(STRATEGIES) % 3 == 1:
        risk = [{"tracking_error": 0.05}]
    return {
        "borrow_bps": 400,
        "write_off_bars": 12,
        "covariance": ["ledoit-wolf", "ewma", "factor"][seed % 3],
        **risk[rng.integers(len(risk))],
        **{name: value for name, value in optional.items() if rng.random() < 0.35},
    }
