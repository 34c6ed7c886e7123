"""Attribution, exposures and the signal by group, against planted returns and independent calculations."""

from dataclasses import replace

import backtrader as bt
import numpy as np
import pandas as pd
import pytest

from datafeeds.trading.styles import STYLES
from morrow.metrics import factor_returns
from morrow.metrics.attribution import build_attribution_tables, format_sector_name
from morrow.metrics.positions import PositionHistory
from morrow.metrics.returns import build_account_returns
from morrow.metrics.signal_groups import build_group_signal_table
from strategies.backtrader_adapter.runner import run_in_backtrader
from strategies.point_in_time.costs import CostModel
from strategies.point_in_time.data import PointInTimeData
from tests.markets import make_random_market
from tests.strategies.scenarios import (
    FIRST_INDEX,
    ZERO_COSTS,
    build_forecasts,
    build_irregular_market,
    build_predictive_forecasts,
    pivot_to_panel,
    resolve_settings,
    run_backtest,
    scale_prices,
)


def build_cost_model(market, **options):
    return CostModel.from_market(market, resolve_settings(market, **options), FIRST_INDEX)


def attribute_backtest(market, backtest, **options):
    history = PositionHistory(backtest, build_cost_model(market, **options))
    tables, _ = build_attribution_tables([history], [build_account_returns(backtest.equity, market)])
    return tables["attribution"].set_index("source"), tables["exposures"]


def attribute_strategy(market, forecasts, strategy, **options):
    return attribute_backtest(market, run_backtest(market, forecasts, strategy, **options), **options)[0]


def make_sector_market(asset_count, bar_count, sector_count, seed=0):
    market = make_random_market(asset_count, bar_count, seed)
    sectors = {symbol: f"sector {index % sector_count}" for index, symbol in enumerate(market.symbols)}
    return replace(market, sectors=sectors)


def add_session_returns(market, log_returns):
    """Return `market` with `log_returns`, shape (bars, assets), added between each open and close."""
    scaled = scale_prices(market, np.exp(log_returns.cumsum(axis=0)))
    return replace(scaled, open=scaled.open / np.exp(log_returns))


@pytest.mark.parametrize("asset_count", [9, 30])
def test_sources_and_exposures_match_the_ledger(asset_count):
    market = build_irregular_market(1, asset_count)
    options = {"shorts": True, "borrow_bps": 400, "write_off_bars": 5, "fee": 1, "impact": 0.3}
    backtest = run_backtest(market, build_predictive_forecasts(market), "long-short", **options)
    sources, exposures = attribute_backtest(market, backtest, **options)
    ledger, annual_returns = backtest.equity, sources["annual_return"]
    assert annual_returns.sum() == pytest.approx(ledger["equity"].pct_change().mean() * 252, abs=1e-12)
    assert sources["risk_share"].sum() == pytest.approx(1)
    np.testing.assert_allclose(exposures["net"], 1 - ledger["cash"] / ledger["equity"], atol=1e-9)
    np.testing.assert_allclose(exposures["long"] + exposures["short"], ledger["gross"] / ledger["equity"])
    assert annual_returns["borrowing"] == pytest.approx(-0.04 * exposures["short"][:-1].mean())
    paid = (ledger["costs"] / ledger["equity"].shift()).mean() * 252
    assert annual_returns[["costs", "borrowing"]].sum() == pytest.approx(-paid)

    # The positions' own profit, before costs, is what the factors and selection share.
    shares = pivot_to_panel(backtest.trades, "shares", market).cumsum(axis=0)[FIRST_INDEX:]
    values = (shares * pd.DataFrame(market.close).ffill().fillna(0).to_numpy()[FIRST_INDEX:]).sum(axis=1)
    trades = backtest.trades.eval("outlay = shares * price + commission")
    outlays = pivot_to_panel(trades, "outlay", market).sum(axis=1)[FIRST_INDEX + 1 :]
    net_profit = np.mean((np.diff(values) - outlays) / ledger["equity"][:-1]) * 252
    assert annual_returns.drop(["cash", "borrowing"]).sum() == pytest.approx(net_profit)


@pytest.mark.parametrize("asset_count", [1, 5, 30])
def test_equal_weights_earn_only_the_market(asset_count):
    market = make_random_market(asset_count, 200)
    sources = attribute_strategy(market, build_forecasts(market, 0.0), "equal-weight", **ZERO_COSTS)
    assert list(sources.index) == ["market", *STYLES, "specific", "cash", "costs", "borrowing"]
    assert sources["risk_share"]["market"] == pytest.approx(1, abs=0.02)
    assert sources["annual_return"].drop("market").abs().max() < (1e-6 if asset_count == 1 else 0.01)


def test_planted_sector_premium_is_credited_to_its_sector():
    market = make_sector_market(60, 400, 4)
    is_favoured = np.arange(60) % 4 == 0
    # The other sectors lose what this one gains, so the market has no premium.
    market = add_session_returns(market, np.ones((400, 1)) * np.where(is_favoured, 0.003, -0.001))
    scores = is_favoured + np.random.default_rng(1).normal(0, 0.01, 60)
    sources = attribute_strategy(market, build_forecasts(market, scores / 1000), "top-k", max_holdings=10)
    assert sources["annual_return"]["sector 0"] == pytest.approx(0.003 * 252, rel=0.2)
    assert sources["mean_exposure"]["sector 0"] == pytest.approx(1, abs=0.01)
    assert sources["annual_return"].drop("sector 0").abs().max() < 0.1


@pytest.mark.parametrize(("asset_count", "sector_count"), [(15, 1), (30, 6)])
def test_planted_alpha_is_specific_although_factors_span_a_third_of_the_stocks(asset_count, sector_count):
    market = make_sector_market(asset_count, 400, sector_count)
    alphas = np.random.default_rng(1).normal(0, 0.01, market.close.shape)
    market = add_session_returns(market, alphas)
    forecasts = build_forecasts(market, np.roll(alphas, -1, axis=0))
    backtest = run_backtest(market, forecasts, "long-short", shorts=True, max_volume_share=0, **ZERO_COSTS)
    sources, _ = attribute_backtest(market, backtest, shorts=True, **ZERO_COSTS)
    planted = (pivot_to_panel(backtest.weights, "weight", market)[:-1] * alphas[1:]).sum(axis=1)
    assert sources["annual_return"]["specific"] == pytest.approx(planted[FIRST_INDEX:].mean() * 252, rel=0.12)


def test_planted_reversal_is_credited_to_the_style(monkeypatch):
    market = make_random_market(40, 300)
    noise, log_returns = (
        np.diff(np.log(market.close), axis=0, prepend=np.log(market.close[:1])),
        np.zeros((300, 40)),
    )
    for bar_index in range(5, 300):
        log_returns[bar_index] = -0.2 * (noise + log_returns)[bar_index - 5 : bar_index].sum(axis=0)
    market = add_session_returns(market, log_returns)
    forecasts = build_forecasts(market, np.roll(log_returns, -1, axis=0))
    backtest = run_backtest(market, forecasts, "long-short", shorts=True, **ZERO_COSTS)
    sources, _ = attribute_backtest(market, backtest, shorts=True, **ZERO_COSTS)
    assert sources["annual_return"]["reversal"] == pytest.approx(sources["annual_return"].sum(), rel=0.12)
    monkeypatch.setattr(factor_returns, "CELLS_PER_BATCH", 4000)
    pd.testing.assert_frame_equal(attribute_backtest(market, backtest, shorts=True, **ZERO_COSTS)[0], sources)


class DayTrader(bt.Strategy):
    def next(self):
        self.buy(size=100)
        self.sell(size=100, exectype=bt.Order.Close)


def test_backtrader_positions_within_a_bar_earn_the_market():
    market = make_random_market(1, 120)
    pit_data = PointInTimeData(build_cost_model(market), build_forecasts(market, 0.0))
    backtest = run_in_backtrader(pit_data, "day-trader", DayTrader, 0, ())[0]
    sources, exposures = attribute_backtest(market, backtest)
    profits = 100 * (market.close - market.open)[FIRST_INDEX + 1 :, 0] / backtest.equity["equity"][:-1]
    assert sources["annual_return"]["market"] == pytest.approx(profits.mean() * 252)
    assert sources["annual_return"]["specific"] == pytest.approx(0, abs=1e-9)
    assert not exposures["long"].any()


def test_sector_names_never_collide_with_other_sources():
    market = replace(make_random_market(4, 90), sectors={"S00": "cash", "S01": "cash", "S02": "Energy"})
    sources = attribute_strategy(market, build_forecasts(market, 0.0), "equal-weight")
    assert list(sources.index[6:-4]) == ["unclassified", "Energy", "cash (sector)"]
    assert format_sector_name("unclassified") != format_sector_name("")


def test_signal_by_group_matches_pandas():
    market = make_sector_market(12, 130, 2)
    market = replace(market, volume=1e6 * 3.0 ** np.arange(12) / market.close)
    costs = build_cost_model(market)
    returns = costs.conditions.compute_tradable_returns(1)
    scores = np.nan_to_num(returns) * (np.arange(12) < 4) + np.random.default_rng(1).normal(
        0, 0.01, (130, 12)
    )
    forecasts = build_forecasts(market, scores)
    forecasts = replace(forecasts, tradable={1: forecasts.returns})
    table = build_group_signal_table([forecasts], costs.styles).set_index("group")
    groups = {"sector 0": slice(0, 12, 2), "sector 1": slice(1, 12, 2)}
    groups |= {"least traded": slice(4), "middle": slice(4, 8), "most traded": slice(8, 12)}
    assert list(table.index) == list(groups)
    for name, columns in groups.items():
        x, y = (pd.DataFrame(panel[FIRST_INDEX:-2, columns]) for panel in (scores, returns))
        expected = [x.corrwith(y, axis=1).mean(), x.rank(axis=1).corrwith(y.rank(axis=1), axis=1).mean()]
        assert table.loc[name, ["ic", "rank_ic"]].tolist() == pytest.approx(expected)
    assert table["t"]["least traded"] > 5 > abs(table["t"]["most traded"])
