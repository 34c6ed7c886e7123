"""The allocator's walk-forward tuning, and the guard's defaults without trust."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from portfolio.solvers import dual_gradient
from portfolio.solvers.dual_newton import solve_factor_qp_batch
from strategies.point_in_time.data import PointInTimeData
from strategies.point_in_time.hyperparameters import AllocatorHyperparameters, compute_guard_scale
from strategies.point_in_time.replay import ReplaySegment
from strategies.point_in_time.replay_inputs import build_panels
from strategies.point_in_time.risk import PRIOR_BIAS
from strategies.point_in_time.tuning import MIN_GAIN_T, AllocatorTuner, Checkpoint
from strategies.simulation.simulator import add_untuned_account, simulate_strategy
from tests.markets import make_random_market, remove_bars
from tests.strategies import scenarios
from tests.strategies.scenarios import (
    FIRST_INDEX,
    build_forecasts,
    load_builtin_strategy,
    pivot_to_panel,
    plan_test_orders,
    resolve_settings,
    run_backtest,
    truncate_inputs,
)

GUARD = "markowitz-guarded"
TUNING_INDICES = FIRST_INDEX + 64, FIRST_INDEX + 127, FIRST_INDEX + 190
LAST_INDEX = TUNING_INDICES[-1] + 2
OPTIONS = {"max_holdings": 20, "min_weight": 0, "commission_bps": 20}
COLUMNS = list(AllocatorHyperparameters._fields)


class MemoryCache(dict):
    load, store = dict.get, dict.__setitem__


def build_inputs():
    """Return a market with a late listing, and forecasts that know the next bar but fail at 5 bars."""
    market = make_random_market(20, LAST_INDEX + 1, seed=1)
    opens, rng = np.log(market.open), np.random.default_rng(0)
    realized = np.roll(opens, -2, axis=0) - np.roll(opens, -1, axis=0)
    signal = (realized + rng.normal(0, 3 * realized[:-2].std(), realized.shape)) / 10
    market = remove_bars(market, (np.arange(len(market)) < LAST_INDEX - 30)[:, None] & (np.arange(20) == 0))
    forecasts = build_forecasts(market, signal)
    noise = rng.normal(0, 0.02, signal.shape)
    return market, replace(forecasts, tradable={1: forecasts.returns, 5: forecasts.returns + noise})


MARKET, FORECASTS = build_inputs()


def build_data(market=MARKET, forecasts=FORECASTS, cache=None, **options):
    return PointInTimeData.from_market(market, forecasts, resolve_settings(market, **options), cache)


def compute_returns(equity):
    return equity["equity"].pct_change().to_numpy()[1:]


def compute_active_returns(equity, market=MARKET, forecasts=FORECASTS):
    return compute_returns(equity) - compute_returns(run_backtest(market, forecasts, "equal-weight").equity)


@pytest.fixture(scope="module")
def tuned_run():
    cache = MemoryCache()
    arguments = build_data(cache=cache, **OPTIONS), "markowitz-msoa"
    arguments += load_builtin_strategy("markowitz-msoa"), 0
    return add_untuned_account(simulate_strategy(*arguments), *arguments), cache


@pytest.mark.parametrize("allow_cash", [False, True])
def test_batch_solver_converges_to_exact_solution(monkeypatch, allow_cash):
    monkeypatch.setattr(dual_gradient, "ITERATION_COUNT", 400)
    rng, equal = np.random.default_rng(0), np.full(40, 1 / 40)
    loadings, variances = rng.normal(0.005, 0.004, (40, 3)), rng.uniform(1e-4, 4e-4, 40)
    alphas, costs, current = rng.normal(-3e-6, 1e-5, 40), np.full(40, 2e-6), rng.dirichlet(np.ones(40))
    prior, bounds = (
        loadings @ (equal @ loadings) + variances * equal,
        np.outer([0, 0.1], np.ones(40))[:, None],
    )
    expected, _ = solve_factor_qp_batch(
        loadings, variances, alphas + prior, current, bounds, costs, 1.0, allow_cash, current
    )
    solver = dual_gradient.DualGradientSolver(loadings, variances, np.ones((40, 1)), allow_cash)
    active, _ = solver.solve_batch(alphas, costs, (current - equal)[None], bounds - equal, np.zeros((1, 4)))
    np.testing.assert_allclose(active + equal, expected, atol=2e-4)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        (GUARD, {"risk_aversion": 100}),
        (GUARD, {"tracking_error": 0.05}),
        (GUARD, {"risk_aversion": 30, "rebalance": "weekly"}),
        ("markowitz", {"risk_aversion": 100}),
    ],
)
def test_replay_approximates_backtest(name, options):
    data = build_data(covariance="factor", **options)
    data = data.fix_hyperparameters()
    inputs = data.build_replay_inputs(is_guarded=name == GUARD)
    segment = ReplaySegment(inputs, build_panels(inputs, FIRST_INDEX, LAST_INDEX - 1))
    state = segment.create_state(1, 20)
    _, (net_returns,) = segment.replay_batch(np.array([data.search_spaces[True].default]), state)
    replayed = net_returns - segment.replay_benchmark(state.weights)[1]
    simulated = compute_active_returns(simulate_strategy(data, name, load_builtin_strategy(name), 0).equity)
    assert replayed.sum() == pytest.approx(simulated.sum(), rel=0.15)
    assert replayed.std() == pytest.approx(simulated.std(), rel=0.2)


def test_risk_bias_scales_the_guard_only_with_confidence():
    unbiased, biased = (
        compute_guard_scale(np.array([0, 0.5]), risk_bias, (0.001, 0.01), 4e-4, 0.05)
        for risk_bias in (PRIOR_BIAS, 2 * PRIOR_BIAS)
    )
    np.testing.assert_allclose(biased / unbiased, [1, 0.25])


def test_tuning_drops_useless_horizon_and_beats_fixed_settings(tuned_run):
    backtest, _ = tuned_run
    chosen = backtest.decisions[COLUMNS]
    assert chosen.iloc[0].tolist() == [5, 1, 5]
    assert chosen["holding_bars"].iloc[-1] < 2.5
    assert set(FIRST_INDEX + np.flatnonzero(chosen.diff().abs().sum(axis=1))) <= set(TUNING_INDICES)
    fixed = run_backtest(MARKET, FORECASTS, "markowitz-msoa", **OPTIONS, **chosen.iloc[0].to_dict())
    np.testing.assert_array_equal(backtest.decisions["untuned_equity"], fixed.equity["equity"])
    assert backtest.equity["equity"].iloc[-1] > fixed.equity["equity"].iloc[-1]


def test_untuned_account_keeps_defaults_if_plugin_first_allocates_after_a_tuning(tuned_run):
    def allocate_late(now):
        is_due = now.date >= MARKET.dates[TUNING_INDICES[-1]]
        return load_builtin_strategy("markowitz-msoa")(now) if is_due else now.held

    arguments = "late", allocate_late, 0
    data = build_data(cache=tuned_run[1], **OPTIONS)
    backtest = add_untuned_account(simulate_strategy(data, *arguments), data, *arguments)
    untuned_data = build_data(**OPTIONS, **data.search_spaces[False].default._asdict())
    expected = simulate_strategy(untuned_data, *arguments).equity
    assert not backtest.equity.equals(expected)
    pd.testing.assert_frame_equal(backtest.untuned_equity, expected)


@pytest.mark.parametrize(
    ("size", "ratio_factor", "is_adopted"),
    [(1, 1.2, True), (1, 1.005, False), (2, 1.2, False), (0.6, 1.5, True), (0.3, 1.6, False)],
)
def test_tuning_requires_gain_beyond_change_of_risk_and_keeps_return(size, ratio_factor, is_adopted):
    data, noise = build_data(), np.random.default_rng(0).normal(0, 1e-3, 250)
    space = data.search_spaces[True]
    tuner = AllocatorTuner(data.build_replay_inputs(is_guarded=True), space, 0, MemoryCache())
    returns = noise - noise.mean() + np.array([[3e-4], [3e-4 * ratio_factor]])
    segment = tuner._build_segment(0)
    weights = np.zeros((2, len(segment.panels.asset_indices)))
    candidates = Checkpoint(np.array([space.default, space.upper]), weights, None, returns * [[1], [size]])
    assert (tuner._test_gains(candidates, np.zeros(250), segment)[1][1] > MIN_GAIN_T) == is_adopted


def test_given_hyperparameters_stay_fixed():
    chosen = build_data(cost_weight=0.77, risk_aversion=12.5, **OPTIONS).get_hyperparameters(
        LAST_INDEX, False, 0
    )
    assert chosen.holding_bars < 5
    assert (chosen.cost_weight, chosen.risk_aversion) == (0.77, 12.5)


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed > 5)) for seed in range(60)]
)
def test_future_data_affects_no_checkpoint(seed):
    market = replace(scenarios.build_irregular_market(seed), periods_per_year=52)
    forecasts, options = scenarios.build_predictive_forecasts(market, seed), scenarios.sample_options(seed)
    options = options | {
        "objective": None,
        "neutral": "beta,sector" if seed % 5 == 4 else (),
        "max_sector": None,
    }
    options["strategy"], bar_index = GUARD, FIRST_INDEX + 40  # The third tuning, before a late listing.
    is_future = np.arange(len(market))[:, None] > bar_index
    factors = np.where(is_future, np.random.default_rng(1).uniform(0.8, 1.2, market.close.shape), 1.0)
    scrambled = scenarios.scale_prices(market, factors), forecasts.map_panels(lambda panel: panel * factors)
    caches = []
    for inputs in ((market, forecasts), truncate_inputs(market, forecasts, bar_index), scrambled):
        caches.append(cache := MemoryCache())
        build_data(*inputs, cache, **options).get_hyperparameters(bar_index, bool(seed % 2), seed)
        np.testing.assert_equal(dict(cache), dict(caches[0]))
    returns = [arrays["net_returns"] for arrays in caches[0].values()]
    assert len(returns) == 3
    assert all(np.abs(values).max(initial=0) < 0.2 for values in returns)
    assert seed % 2 or returns[-1].shape[1] == 39


def test_tuning_keeps_choice_while_no_asset_is_tradable():
    member = np.arange(len(MARKET))[:, None] < np.full(20, FIRST_INDEX + 60)
    data = build_data(replace(MARKET, member=member))
    first, last = (data.get_hyperparameters(TUNING_INDICES[index], True, 0) for index in (0, 2))
    assert first == last


def test_resumed_tuning_equals_uninterrupted_tuning(tuned_run):
    cache = MemoryCache()
    for bar_index in (TUNING_INDICES[0], LAST_INDEX):
        data = build_data(*truncate_inputs(MARKET, FORECASTS, bar_index), cache, **OPTIONS)
        data.get_hyperparameters(bar_index, False, 0)
    np.testing.assert_equal(dict(cache), dict(tuned_run[1]))


def test_orders_read_backtest_choice_from_cache(tuned_run, monkeypatch):
    backtest, cache = tuned_run
    monkeypatch.delattr(ReplaySegment, "replay_batch")
    holdings = (
        pivot_to_panel(backtest.trades, "shares", MARKET).sum(axis=0) * (MARKET.close / MARKET.raw_close)[-1]
    )
    sheet = plan_test_orders(
        MARKET,
        FORECASTS,
        "markowitz-msoa",
        load_builtin_strategy("markowitz-msoa"),
        resolve_settings(MARKET, **OPTIONS),
        0,
        dict(zip(MARKET.symbols, np.where(holdings > 1e-9, holdings, 0), strict=True)),
        backtest.equity["cash"].iloc[-1],
        cache=cache,
    )
    expected = pivot_to_panel(backtest.weights, "weight", MARKET)[-1]
    np.testing.assert_allclose(sheet.table["target_weight"], expected, atol=1e-7)


@pytest.mark.parametrize("change", ["costs", "forecast", "price"])
def test_changed_input_misses_cache(tuned_run, change):
    cache = MemoryCache(tuned_run[1])
    factors = np.ones(MARKET.close.shape)
    factors[FIRST_INDEX + 9, 3] = 1.01
    market = scenarios.scale_prices(MARKET, factors) if change == "price" else MARKET
    forecasts = FORECASTS.map_panels(lambda panel: panel * factors) if change == "forecast" else FORECASTS
    data = build_data(market, forecasts, cache, sell_tax_bps=int(change == "costs"), **OPTIONS)
    data.get_hyperparameters(TUNING_INDICES[0], False, 0)
    assert len(cache) == len(tuned_run[1]) + 1


@pytest.mark.parametrize(("asset_count", "options"), [(15, {}), (80, {}), (80, {"tracking_error": 0.04})])
def test_guard_without_trust_tracks_equal_weights_cheaply(asset_count, options):
    market = make_random_market(asset_count, FIRST_INDEX + 252, seed=4)
    member = np.ones(market.close.shape, bool)
    member[: FIRST_INDEX + 50, 0] = member[FIRST_INDEX + 100 :, 1] = False
    market = replace(market, member=member)
    noise = build_forecasts(market, np.random.default_rng(2).normal(0, 0.003, market.close.shape))
    backtest = run_backtest(market, noise, GUARD, **options)
    assert backtest.decisions["trust"].max() == 0
    assert len(backtest.decisions[COLUMNS].drop_duplicates()) == 1
    weights = pd.DataFrame(pivot_to_panel(backtest.weights, "weight", market)).where(member)[FIRST_INDEX:]
    relative_weights = weights.div(weights.mean(axis=1), axis=0)
    assert 0.5 < relative_weights.min(axis=None) <= relative_weights.max(axis=None) < 1.5
    assert compute_active_returns(backtest.equity, market, noise).std() * 252**0.5 < 0.012
    assert backtest.equity["costs"].sum() / 100_000 < 0.001


@pytest.mark.parametrize("options", [{}, {"commission_bps": 0, "slippage_bps": 0}])
def test_guard_without_trust_rebalances_few_assets(options):
    market = make_random_market(5, FIRST_INDEX + 252, seed=4)
    forecasts = build_forecasts(market, 0.0)
    backtest = run_backtest(market, forecasts, GUARD, **options)
    assert np.abs(backtest.weights["weight"] / 0.2 - 1).max() < 0.08
    assert compute_active_returns(backtest.equity, market, forecasts).std() * 252**0.5 < 0.005
    assert backtest.equity["costs"].iloc[2:].sum() / 100_000 < 0.001


def test_guard_obeys_given_cardinality_limit():
    backtest = run_backtest(*truncate_inputs(MARKET, FORECASTS, FIRST_INDEX + 3), GUARD, max_holdings=5)
    assert set(backtest.weights.groupby("date").size()) <= {4, 5}


@pytest.mark.parametrize("name", ["markowitz-msoa", GUARD])
def test_min_variance_ignores_forecasts(name):
    market = make_random_market(6, 100)
    forecasts = scenarios.build_predictive_forecasts(market)
    first, second = (
        run_backtest(market, variant, name, objective="min-variance", commission_bps=1, slippage_bps=0)
        for variant in (forecasts, forecasts.map_panels(lambda panel: -0.01 * panel))
    )
    np.testing.assert_allclose(first.equity["equity"], second.equity["equity"], rtol=1e-9)


def test_replay_charges_borrow_fee_on_shorts():
    market = make_random_market(6, 130)
    forecasts, mean_returns = scenarios.build_predictive_forecasts(market), []
    for borrow_bps in (0, 5000):
        settings = resolve_settings(market, shorts=True, borrow_bps=borrow_bps)
        data = PointInTimeData.from_market(market, forecasts, settings)
        inputs = data.build_replay_inputs(is_guarded=False)
        segment = ReplaySegment(inputs, build_panels(inputs, FIRST_INDEX, 120))
        _, returns = segment.replay_batch(
            np.array([data.search_spaces[True].default]), segment.create_state(1, 6)
        )
        mean_returns.append(returns.mean())
    max_short_weight = (inputs.limits.max_gross - 1) / 2
    assert 0 < mean_returns[0] - mean_returns[1] < 2.1 * max_short_weight * 0.5 / market.periods_per_year
