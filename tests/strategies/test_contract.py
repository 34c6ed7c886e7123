"""The strategy contract, on irregular markets under random costs and limits."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from datafeeds.common.cache import NullCache
from datafeeds.load import load_market
from datafeeds.settings import DataSettings
from strategies.point_in_time.data import PointInTimeData
from strategies.registry import STRATEGIES
from strategies.simulation.simulator import simulate_strategy
from tests.markets import make_random_market
from tests.strategies import scenarios
from tests.strategies.reference_ledger import replay_ledger
from tests.strategies.scenarios import (
    FIRST_INDEX,
    build_forecasts,
    build_predictive_forecasts,
    load_builtin_strategy,
    pivot_to_panel,
    plan_test_orders,
    resolve_settings,
    run_backtest,
    truncate_inputs,
)

TABLES = ("equity", "trades", "weights", "decisions", "events")
QUICK_SEED_COUNT, SEED_COUNT = 14, 140
REGRESSION_SEEDS = 21, 46


def build_case(seed):
    marks = [pytest.mark.slow] if seed >= QUICK_SEED_COUNT and seed not in REGRESSION_SEEDS else []
    return pytest.param(seed, id=f"{list(STRATEGIES)[seed % len(STRATEGIES)]}-{seed}", marks=marks)


class ContractRun:
    def __init__(self, seed):
        self.seed, self.name = seed, list(STRATEGIES)[seed % len(STRATEGIES)]
        self.market = scenarios.build_irregular_market(seed)
        self.forecasts = build_predictive_forecasts(self.market, seed)
        self.settings = resolve_settings(self.market, **scenarios.sample_options(seed))
        self.backtest = self.simulate_market(self.market, self.forecasts)
        self.equity = self.backtest.equity.set_index("date").reindex(self.market.dates)
        self.shares = pivot_to_panel(self.backtest.trades, "shares", self.market).cumsum(axis=0)
        self.shares[np.abs(self.shares) < 1e-9] = 0
        self.last_closes = pd.DataFrame(self.market.close).ffill().fillna(0).to_numpy()
        self.current_weights = self.shares * self.last_closes / self.equity[["equity"]].to_numpy()
        self.targets = pivot_to_panel(self.backtest.weights, "weight", self.market)
        self.decision_indices = self.market.dates.get_indexer(self.backtest.decisions["date"])

    def simulate_market(self, market, forecasts):
        return simulate_strategy(
            PointInTimeData.from_market(market, forecasts, self.settings),
            self.name,
            load_builtin_strategy(self.name),
            self.seed,
        )


@pytest.fixture(scope="module", params=[build_case(seed) for seed in range(SEED_COUNT)])
def run(request):
    return ContractRun(request.param)


def test_account_matches_reference_ledger(run):
    expected, equity = replay_ledger(run.market, run.backtest, run.settings), run.backtest.equity
    assert len(run.backtest.trades) > 0
    np.testing.assert_allclose(equity["equity"], expected["equity"], rtol=1e-9)
    np.testing.assert_allclose(equity["cash"], expected["cash"], atol=1e-9 * run.settings.cash)
    np.testing.assert_allclose(
        equity["gross"], np.abs(run.shares * run.last_closes).sum(axis=1)[FIRST_INDEX:], atol=1e-6
    )
    # Only the write-off of a short position, or a settlement, can take more cash than there is.
    forced = run.backtest.trades.query("kind != 'fill' and shares > 0 or kind == 'reversal'")["date"]
    assert (equity[equity["date"] < forced.min()] if len(forced) else equity)["cash"].min() >= 0


def test_limits_hold_or_forced_breach_is_recorded(run):
    settings, market, events = run.settings, run.market, run.backtest.events
    if run.name != "markowitz-guarded":
        settings = PointInTimeData.from_market(market, run.forecasts, settings).settings
    assert "failed-solve" not in set(events["kind"])
    is_convex, sectors = run.name == "markowitz", np.arange(len(market.symbols)) % 3
    for bar_index in run.decision_indices[
        run.decision_indices >= (len(market) if run.name == "equal-weight" else 0)
    ]:
        targets, current_weights, sizes = (
            run.targets[bar_index],
            run.current_weights[bar_index],
            np.abs(run.targets[bar_index]),
        )
        if settings.rebalance != "daily" and bar_index != FIRST_INDEX and market.dates[bar_index].day_of_week:
            continue  # a forced sale between rebalancings
        no_volume = (market.volume[bar_index] == 0) & (market.volume[:bar_index] > 0).any(axis=0)
        is_suspended = (np.isnan(market.close[bar_index]) | no_volume) & market.member[bar_index]
        np.testing.assert_allclose(targets[is_suspended], current_weights[is_suspended], atol=1e-9)
        assert not targets[~market.member[bar_index]].any()
        assert settings.shorts or run.name == "long-short" or targets.min() >= 0
        assert targets.sum() <= max(1, targets[is_suspended].sum()) + 1e-6 - min(
            0, current_weights[~market.member[bar_index]].sum()
        )

        tradable_sizes = sizes[~is_suspended & (sizes > 0)]
        assert (tradable_sizes <= settings.max_weight + 1e-7).all()
        assert sizes.sum() <= max(settings.gross_limit, sizes[is_suspended].sum()) + 1e-6
        caps = np.maximum(settings.max_sector or np.inf, np.bincount(sectors, sizes * is_suspended))
        assert (np.bincount(sectors, sizes) <= caps + 1e-6).all()

        recorded = " ".join(
            events[(events["date"] == market.dates[bar_index]) & (events["kind"] == "limit-breach")]["detail"]
        )
        assert sizes.max() <= settings.max_weight + 1e-6 or "--max-weight" in recorded
        may_hedge = run.name == "long-short" and targets[is_suspended].any()
        if len(tradable_sizes) and not is_convex:
            if np.count_nonzero(sizes) > (settings.max_holdings or np.inf):
                assert may_hedge and "--max-holdings" in recorded
            if tradable_sizes.min() < (settings.min_weight or 0) - 1e-7:
                assert may_hedge and "--min-weight" in recorded
        turnover = np.abs(targets - current_weights)[
            market.member[bar_index] | (market.volume[bar_index] > 0)
        ].sum()
        assert turnover <= (settings.max_turnover or np.inf) + 1e-6 or "--max-turnover" in recorded


def test_future_data_does_not_affect_earlier_results(run):
    bar_index = FIRST_INDEX + 20 + run.seed % 20  # before the first column's stock lists
    is_future = np.arange(len(run.market))[:, None] > bar_index
    noise = np.random.default_rng(run.seed).uniform(0.8, 1.2, run.market.close.shape)
    scrambled = scenarios.scale_prices(run.market, np.where(is_future, noise, 1.0))
    for market, forecasts in [
        truncate_inputs(run.market, run.forecasts, bar_index),
        (scrambled, run.forecasts),
    ]:
        assert resolve_settings(market, **scenarios.sample_options(run.seed)) == run.settings
        other = run.simulate_market(market, forecasts)
        for name in TABLES:
            expected_table, actual_table = (getattr(backtest, name) for backtest in (run.backtest, other))
            expected_table, actual_table = (
                table[table["date"] <= market.dates[bar_index]] for table in (expected_table, actual_table)
            )
            pd.testing.assert_frame_equal(expected_table, actual_table, check_exact=True)


def test_planned_orders_match_backtest_targets(run):
    for bar_index in run.decision_indices[run.seed % 4 :: 4]:
        market, forecasts = truncate_inputs(run.market, run.forecasts, bar_index)
        raw = pd.DataFrame(run.market.raw_close).ffill().fillna(1).to_numpy()[bar_index]
        shares = dict(
            zip(run.market.symbols, run.shares[bar_index] * run.last_closes[bar_index] / raw, strict=True)
        )
        cash = run.equity["cash"].iloc[bar_index]
        sheet = plan_test_orders(
            market, forecasts, run.name, load_builtin_strategy(run.name), run.settings, run.seed, shares, cash
        )
        targets = sheet.table.set_index("symbol")["target_weight"].reindex(run.market.symbols, fill_value=0)
        np.testing.assert_allclose(targets, run.targets[bar_index], atol=1e-6)
        assert sheet.cash_after >= min(cash, 0)


@pytest.mark.parametrize("name", ["markowitz-msoa", "top-k"])
def test_sample_data_matches_reference_ledger(name):
    market = load_market(DataSettings(), NullCache())
    first_index = len(market) - 260  # FB lists after this
    backtest = run_backtest(market, build_predictive_forecasts(market, first_index=first_index), name)
    expected = replay_ledger(market, backtest, resolve_settings(market, first_index))
    np.testing.assert_allclose(backtest.equity["equity"], expected["equity"], rtol=1e-9)
    assert backtest.equity["cash"].min() >= 0
    assert set(backtest.events["kind"]) <= {"close-fill"} and "FB" in set(backtest.trades["symbol"])


@pytest.mark.parametrize("name", STRATEGIES)
def test_later_dividends_do_not_affect_weights_or_quoted_trades(name):
    market = scenarios.build_irregular_market(1)
    adjusted = replace(scenarios.scale_prices(market, 1 / 4), raw_close=market.raw_close)
    expected, actual = (
        run_backtest(variant, build_predictive_forecasts(market), name) for variant in (market, adjusted)
    )
    quoted = ["date", "symbol", "quoted_shares", "quoted_price", "commission"]
    pd.testing.assert_frame_equal(expected.trades[quoted], actual.trades[quoted], check_exact=True)
    pd.testing.assert_frame_equal(expected.weights, actual.weights, check_exact=True)


@pytest.mark.parametrize("name", STRATEGIES)
def test_naive_run_is_invariant_to_symbol_order(name):
    market = make_random_market(6, 90, seed=3)
    naive = build_forecasts(market, np.zeros(market.close.shape), predictor="naive")
    expected, actual = (
        run_backtest(variant, naive, name)
        for variant in (market, market.select_symbols(market.symbols[::-1]))
    )
    np.testing.assert_allclose(expected.equity["equity"], actual.equity["equity"], rtol=1e-6)
    invested = expected.equity["gross"].iloc[-1] / expected.equity["equity"].iloc[-1]
    assert invested == pytest.approx(0 if name == "long-short" else 1, abs=1e-6)


@pytest.mark.parametrize("name", STRATEGIES)
@pytest.mark.parametrize("asset_count", [1, 3])
@pytest.mark.filterwarnings("error")
def test_constant_close_only_prices_lose_only_costs(name, asset_count):
    market = make_random_market(asset_count, 12)
    missing = np.full(market.close.shape, np.nan)
    market = replace(
        market, open=missing, high=missing, low=missing, volume=missing, close=np.ones_like(missing)
    )
    backtest = run_backtest(
        market, build_forecasts(market, np.full(missing.shape, 0.01), first_index=0), name
    )
    assert backtest.events.empty
    assert backtest.equity["equity"].iloc[-1] == pytest.approx(100_000 - backtest.equity["costs"].sum())
    assert backtest.equity["costs"].sum() < 60
