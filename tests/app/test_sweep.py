"""`morrow sweep`: its grid, its equality with separate runs, its verdict and its walk-forward choice."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import morrow
from morrow.settings.toml_file import read_settings
from morrow.sweeps import planning
from morrow.sweeps.grid import build_combinations, parse_vary_options
from strategies.registry import STRATEGIES
from strategies.settings import TradingSettings
from tests.app.cli_runner import run_cli
from tests.markets import make_random_market, write_prices

OTHER_TRADING_VALUES = {
    **{"strategy": "top-k", "rebalance": "monthly", "fill": "close", "objective": "min-variance"},
    **{"risk_aversion": 50, "tracking_error": 0.02, "max_volatility": 0.1, "covariance": "factor"},
    **{"risk_window": 30, "max_holdings": 3, "max_weight": 0.3, "min_weight": 0.15, "max_sector": 0.55},
    **{
        "max_turnover": 0.2,
        "swap": 1,
        "max_gross": 0.8,
        "shorts": True,
        "neutral": "beta",
        "allow_cash": True,
    },
    **{"band": 0.05, "volatility_target": 0.05, "cash": 1e8, "commission_bps": 30, "slippage_bps": 25},
    **{"buy_tax_bps": 30, "sell_tax_bps": 30, "lot": 100, "settlement_days": 8, "fee": 50, "impact": 5},
    **{"max_volume_share": 0.0001, "borrow_bps": 900, "cash_rate": 0.1, "write_off_bars": 2},
    **{"write_off_recovery": 0.5, "holding_bars": 15, "cost_weight": 20},
}


@pytest.fixture(scope="module")
def settings(market, prices):
    """Settings whose forecasts are the market's true reversal, so that they earn trust."""
    reversal = -0.4 * np.log(pd.DataFrame(market.close, market.dates, market.symbols)).diff()
    forecasts = (
        reversal.rename_axis(index="date", columns="symbol").stack().dropna().rename("forecast_return")
    )
    return {
        "data": prices,
        "forecasts": forecasts.reset_index(),
        "test_start": market.dates[140],
        "horizons": 1,
        "jobs": 1,
        "quiet": True,
    }


def assert_equals_separate_runs(result, vary, settings, **selected_values):
    """Compare `result` exactly with a backtest for each combination of `vary` that has `selected_values`."""
    actual = result.performance
    for name, value in selected_values.items():
        actual, vary = actual[actual[name] == value], vary | {name: [value]}
    combinations = pd.MultiIndex.from_product([range(len(values)) for values in vary.values()])
    expected = pd.concat(
        morrow.backtest(
            **settings | {name: vary[name][index] for name, index in zip(vary, indices, strict=True)}
        ).performance
        for indices in combinations
    )
    pd.testing.assert_frame_equal(
        actual.iloc[:, len(vary) :].reset_index(drop=True), expected.reset_index(drop=True), check_exact=True
    )


def test_sweep_equals_separate_runs_and_repeats_no_backtest(settings, monkeypatch):
    from strategies.simulation import simulator

    names, simulate = [], simulator.simulate_strategy
    monkeypatch.setattr(
        simulator, "simulate_strategy", lambda *args: names.append(args[1]) or simulate(*args)
    )
    vary = {"risk_aversion": [2, 40], "commission_bps": [1, 20]}
    settings = settings | {"strategy": "markowitz-guarded,top-k", "rebalance": "monthly"}
    settings["test_start"] = "2015-10-05"
    result = morrow.sweep(vary=vary, **settings)
    assert [names.count(name) for name in ("markowitz-guarded", "top-k", "equal-weight")] == [8, 4, 2]
    assert result.performance["risk_aversion"].tolist() == [2] * 10 + [40] * 10
    assert_equals_separate_runs(result, vary, settings, risk_aversion=40)  # These reuse earlier backtests.
    assert result.variant_count == 6
    assert result.choice["commission_bps"] == 20  # A cost is an assumption, and the highest comes first.


@pytest.fixture(scope="module")
def baseline(settings, market):
    """The settings of a run of every built-in strategy, and its performance table."""
    sectors = pd.DataFrame({"symbol": market.symbols, "sector": list("aabbc")})
    settings = settings | {"strategy": list(STRATEGIES), "sectors": sectors, "rebalance": "weekly"}
    return settings, morrow.backtest(**settings).performance


@pytest.mark.slow
@pytest.mark.parametrize("name", TradingSettings.model_fields)
def test_shared_work_is_not_reused_across_a_setting_that_changes_it(name, baseline):
    (settings, performance), other_value = baseline, OTHER_TRADING_VALUES[name]
    result = morrow.sweep(vary={name: [settings.get(name), other_value]}, **settings)
    other_performance = morrow.backtest(**settings | {name: other_value}).performance
    expected = pd.concat([performance, other_performance], ignore_index=True)
    pd.testing.assert_frame_equal(result.performance.iloc[:, 1:], expected, check_exact=True)


@pytest.mark.slow
def test_workers_and_plugin_strategies_change_no_result(settings, tmp_path):
    (tmp_path / "rule.py").write_text(
        "def markowitz(now):\n    return (now.forecasts > 0) / now.settings.risk_aversion\n", encoding="utf-8"
    )
    for strategies in (["top-k", "markowitz-guarded"], ["markowitz", f"{tmp_path / 'rule.py'}:markowitz"]):
        vary = {"strategy": strategies, "risk_aversion": [5, 10]}
        assert_equals_separate_runs(morrow.sweep(vary=vary, **settings | {"jobs": 2}), vary, settings)


@pytest.mark.slow
def test_objects_vary_on_several_workers(prices, tmp_path):
    from sklearn.linear_model import Ridge

    settings = {"data": prices, "strategy": "top-k", "budget": "quick", "quiet": True}
    vary = {"predictor": [Ridge(), Ridge(alpha=1e4)], "max_holdings": np.array([1, 2])}
    result = morrow.sweep(vary=vary, **settings, jobs=2, out=tmp_path)
    assert result.variants["predictor_setting"].unique().tolist() == ["Ridge()", "Ridge(alpha=10000.0)"]
    assert_equals_separate_runs(result, vary, settings | {"jobs": 1})


@pytest.mark.slow
def test_seeds_and_test_periods_that_differ(prices):
    settings = {"data": prices, "predictor": "gbm", "strategy": "top-k", "seeds": 2, "budget": "quick"}
    settings |= {"jobs": 1, "quiet": True}
    vary = {"test_start": ["2015-08-03", "2015-09-01"]}
    result = morrow.sweep(vary=vary, **settings)
    assert_equals_separate_runs(result, vary, settings)
    assert result.variant_count == len(result.variants) == 2
    assert result.choices["date"].min() > pd.Timestamp("2015-10-01")
    assert any("test periods differ" in sentence for sentence in result.verdict)


def test_each_model_is_trained_once_without_the_cache(prices, trained, empty_cache, monkeypatch):
    loads, load_market = [], planning.load_market
    monkeypatch.setattr(planning, "load_market", lambda *args: loads.append(1) or load_market(*args))
    settings = {"data": prices, "predictor": "ridge", "budget": "quick", "features": "common", "jobs": 1}
    settings |= {"strategy": "top-k", "rebalance": "monthly", "no_cache": True, "quiet": True}
    settings["test_start"] = "2015-11-16"
    vary = {"risk_free": [0, 0.03], "horizons": [[1], [1, 5]]}
    result = morrow.sweep(vary=vary, **settings)
    sweep_task_count = len(trained)
    assert len(loads) == 2
    assert not empty_cache.exists()
    assert_equals_separate_runs(result, vary, settings, risk_free=0.03)
    assert len(trained) == 2 * sweep_task_count > 0


def test_verdict_equals_that_of_a_run_with_the_other_variants_as_tries(settings, tmp_path):
    """The second strategy checks Holm's later steps, whose multipliers grow faster than the first's."""
    settings = settings | {"strategy": "top-k,long-flat", "tries": 2}
    result = morrow.sweep(vary={"max_holdings": [1, 2]}, **settings, out=tmp_path / "sweep")
    assert "the 4 variants tried in 2 combinations, and 2 before" in result.verdict[1]
    assert read_settings(result.path / "settings.toml").tries == 4
    run = morrow.backtest(result.path / "settings.toml", jobs=1, quiet=True)
    variants = result.variants[result.variants["max_holdings"] == result.choice["max_holdings"]]
    columns = ["active_p_adjusted", "deflated_sharpe"]
    np.testing.assert_allclose(variants[columns], run.performance.loc[:1, columns], rtol=1e-9)
    np.testing.assert_allclose(variants["p_skill"], run.significance["p_skill"][0], rtol=1e-9)
    assert {*variants["outcome"], run.summary["outcome"], result.outcome} == {"skill_after_costs"}


def test_answer_says_when_skill_needs_low_costs(settings):
    result = morrow.sweep(
        vary={"commission_bps": [0, 300]}, **settings, strategy="top-k", max_holdings=2, swap=0
    )
    assert result.verdict[0].endswith("; that does not hold at the highest costs tried.")
    assert result.verdict[1].endswith("It holds for 1 of them, only with commission_bps=0.")


def test_choice_follows_past_returns_rather_than_hindsight(tmp_path):
    market = make_random_market(2, 418, seed=1)
    # The first stock leads until after the last choice, and the second gains more in the final bars.
    drifts = np.column_stack([np.full(418, 0.004), np.where(np.arange(418) < 382, 0, 0.05)])
    growth = np.exp(drifts.cumsum(axis=0))
    market = replace(
        market, **{name: getattr(market, name) * growth for name in ("open", "high", "low", "close")}
    )
    index = pd.MultiIndex.from_product([market.dates, market.symbols], names=["date", "symbol"])
    tables = [
        pd.DataFrame({"forecast_return": np.tile(forecasts, 418)}, index).reset_index()
        for forecasts in ([0.01, -0.01], [-0.01, 0.01])
    ]
    settings = {"data": write_prices(market, tmp_path), "test_start": market.dates[121], "strategy": "top-k"}
    settings |= {"max_holdings": 1, "rebalance": "monthly", "horizons": 1, "jobs": 1, "quiet": True}
    result = morrow.sweep(vary={"forecasts": tables}, **settings)
    assert result.performance.query("predictor == 'external'")["sharpe"].argmax() == 1
    assert result.choice == {"forecasts": "table #1"}
    assert result.choices["date"].tolist() == market.dates[[269, 306, 343, 380]].tolist()
    returns = pd.Series(market.close[:, 0]).pct_change()[271:].to_numpy(copy=True)
    returns[0] -= 5e-4  # The commission and slippage of the first purchase.
    expected_sharpe = returns.mean() / returns.std(ddof=1) * np.sqrt(result.choice_settings.periods_per_year)
    assert f"with a Sharpe ratio of {expected_sharpe:.2f}." in " ".join(result.verdict)


def test_command_writes_the_tables_and_the_page(prices, tmp_path):
    options = [
        "--data",
        prices,
        "--predictor=naive",
        "--jobs=1",
        "--test-start=2015-11-02",
        "--out",
        tmp_path,
    ]
    result = run_cli("sweep", "--vary", "strategy=top-k,[long-flat,top-k]", *options)
    assert result.code == 0, result.err
    assert "too few for a walk-forward" in result.out and str(tmp_path / "sweep.html") in result.out
    table = pd.read_csv(tmp_path / "sweep.csv")
    assert table.columns[:4].tolist() == ["strategy_setting", "predictor", "strategy", "sharpe"]
    assert table["strategy_setting"].tolist() == ["top-k"] * 2 + ["[long-flat,top-k]"] * 3
    assert json.loads((tmp_path / "sweep.json").read_text("utf-8"))["choice"] is None


def test_vary_options_parse_lists_flags_defaults_and_hyperparameters():
    options = ["horizons=[1,5],20", "--max-holdings=3,default", "shorts=true,false", "set.hidden=8,default"]
    combinations = build_combinations(
        parse_vary_options(options), {"set": "hidden=4,window=9", "shorts": False}, None
    )
    first, last = combinations[0].settings, combinations[-1].settings
    assert (first.horizons, first.max_holdings, first.shorts, first.set) == (
        (1, 5),
        3,
        True,
        ("window=9", "hidden=8"),
    )
    assert (last.horizons, last.max_holdings, last.shorts, last.set) == ((20,), None, False, ("window=9",))
    assert combinations[1].label == "horizons=[1,5], max_holdings=3, shorts=true, set.hidden=default"


@pytest.mark.parametrize(("name", "expected"), [("benchmark", "none"), ("sectors", None), ("neutral", ())])
def test_varied_none_means_what_the_option_means(name, expected):
    (combination,) = build_combinations({name: "none"}, {}, None)
    assert getattr(combination.settings, name) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "needs a setting to vary"),
        (["band"], "as NAME=A,B"),
        (["comission_bps=1,2"], "Did you mean commission_bps?"),
        (["jobs=1,2"], "jobs changes no backtest"),
        (["band=0", "band=0.1"], "names band twice"),
        (["fee=5,5.0"], "lists 5 twice"),
        (["fee=1,,2"], "empty value"),
        (["fee=1,-2"], "--fee cannot be '-2'"),
        (["strategy=top-k,top-j"], "With strategy=top-j: There is no strategy"),
        (["seed=0,1", "max_weight=0.5,0.1"], "With seed=0, max_weight=0.1: --max-weight 0.1 needs 10 stocks"),
        (["start=2015-01-05,2030-01-01"], "With start=2030-01-01: "),
        (
            [f"{name}={','.join(map(str, range(1, 101)))}" for name in ("fee", "lot", "seed")],
            "1,000,000 comb",
        ),
    ],
)
def test_invalid_grid_is_refused_before_training(options, message, prices, trained, tmp_path):
    arguments = [f"--vary={option}" for option in options]
    result = run_cli(
        "sweep", *arguments, "--data", prices, "--predictor=ridge", "--jobs=1", "--out", tmp_path
    )
    assert (result.code, trained, list(tmp_path.iterdir())) == (2, [], [])
    assert message in result.err


@pytest.mark.parametrize("values", [range(10**12), 5, []])
def test_python_values_must_be_a_list_within_the_limit(values):
    with pytest.raises(morrow.SettingsError, match="values"):
        morrow.sweep(vary={"seed": values})
