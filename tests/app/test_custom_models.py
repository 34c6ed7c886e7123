"""Torch modules, estimators, --set, feature selection and multiple external forecasts."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import morrow
from datafeeds.common.errors import PluginError
from predictors.inputs.indicators import INDICATORS
from predictors.inputs.names import EXOG, IMFS, WINDOW_FEATURES
from tests.app.cli_runner import ROOT, run_cli
from tests.markets import make_random_market
from tests.walk_forward import MINIMAL_BUDGET, run_walk_forward

pytestmark = pytest.mark.usefixtures("without_pages")

IMPORTS_SOURCE = """import numpy as np, torch
from torch import nn
from lightgbm import LGBMRegressor
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from tuners.space import Real
"""
MODULE_SOURCE = """class Mine(nn.Module):
    def __init__(self, n_inputs, n_outputs, hidden=4):
        super().__init__()
        self.rnn, self.spare = nn.GRU(n_inputs, hidden, batch_first=True), nn.Parameter(torch.tensor(1.0))
        self.head = nn.Sequential(nn.BatchNorm1d(hidden), nn.Dropout(0.1), nn.Linear(hidden, n_outputs))
    def forward(self, x):
        return self.head(self.rnn(x)[0][:, -1])
"""


def write_plugin(directory, source, name="Mine"):
    (directory / "mine.py").write_text(IMPORTS_SOURCE + source, encoding="utf-8")
    return f"{directory / 'mine.py'}:{name}"


@pytest.fixture(scope="module")
def simulated_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("linear") / "market"
    assert run_cli("simulate", directory, "--stocks=10", "--days=1500").code == 0
    return directory


@pytest.mark.parametrize(
    "source", [None, "Mine = LGBMRegressor(n_estimators=60, num_leaves=4)", "Mine = Ridge"]
)
def test_module_and_estimator_learn_simulated_signal(source, simulated_directory, tmp_path, capfd):
    predictor = (
        write_plugin(tmp_path, source) if source else f"{ROOT / 'examples' / 'my_transformer.py'}:Transformer"
    )
    settings = {"budget": "quick", "refit_every": 1000, "networks": 1, "jobs": 1, "quiet": True}
    run = morrow.walkforward(data=simulated_directory / "prices", predictor=predictor, **settings)
    assert run.pooled_accuracy["ic"].iloc[0] > 0.1
    assert run.signal.query("horizon == 1")["p_value"].item() < 0.01
    assert capfd.readouterr().out == ""


def test_module_is_tuned_saved_and_reproducible_in_workers(prices, tmp_path):
    settings = MINIMAL_BUDGET | {
        "data": prices,
        "predictor": write_plugin(tmp_path, MODULE_SOURCE) + "-pso",
        "refit_every": 40,
    }
    run = morrow.walkforward(**settings, set={"hidden": 6}, jobs=1, no_cache=True)
    weights = run.models["Mine-pso"]
    assert weights["0/0/rnn.weight_hh_l0"].shape == (18, 6)
    assert np.abs(weights["0/0/head.0.running_var"] - 1).max() > 0.01
    assert run.trials["settings"].str.contains('"hidden": 6').all() and run.trials["settings"].nunique() > 2
    repeated_run = morrow.walkforward(**settings, set="hidden=6", jobs=2, no_cache=True)
    pd.testing.assert_frame_equal(repeated_run.forecasts, run.forecasts, check_exact=True)


@pytest.mark.parametrize("source", [MODULE_SOURCE, "Mine = ExtraTreesRegressor(3, min_samples_leaf=30)"])
def test_only_tradable_forecasts_use_factors_without_lookahead(source, tmp_path, monkeypatch):
    from predictors.inputs.samples import Samples

    market, predictor = make_random_market(14, 330, seed=1), write_plugin(tmp_path, source)
    full, truncated = (
        run_walk_forward(data, predictor, 300).forecasts for data in (market, market.truncate_at(310))
    )
    np.testing.assert_array_equal(truncated.tradable[5], full.tradable[5][:311])
    factors = Samples.factors.fget
    negated = property(
        lambda self: factors(self) * np.where(self.panel_indices[0] >= 300, -1, 1).astype("f4")[:, None]
    )
    monkeypatch.setattr(Samples, "factors", negated)
    perturbed = run_walk_forward(market, predictor, 300).forecasts
    np.testing.assert_array_equal(perturbed.returns, full.returns)
    assert not np.allclose(perturbed.tradable[1][300:], full.tradable[1][300:])


@pytest.mark.parametrize("options", [{"protocol": "paper"}, {"per_stock": True, "set": "window=4"}])
def test_module_with_window_argument_supports_other_protocols(options, market, tmp_path):
    source = """class Mine(nn.Sequential):
    def __init__(self, n_inputs, n_outputs, window=3):
        super().__init__(nn.Flatten(), nn.Linear(window * n_inputs, n_outputs))
"""
    prediction = run_walk_forward(market, write_plugin(tmp_path, source), 250, **options)
    assert np.isfinite(prediction.forecasts.returns[250:]).all()
    assert prediction.selections[0]["settings"]["window"] == (4 if "set" in options else 3)


def test_estimator_with_search_space_is_tuned(prices, tmp_path):
    source = "class Mine(Ridge):\n    space = {'alpha': Real(10, 1e4, log=True)}"
    run = morrow.walkforward(
        data=prices, predictor=write_plugin(tmp_path, source) + "-msoa", jobs=1, **MINIMAL_BUDGET
    )
    (chosen,) = run.summary["model_settings"]["Mine-msoa"]
    default_alpha, *alphas = (json.loads(text)["alpha"] for text in run.trials["settings"])
    assert default_alpha == 1 and len(alphas) > 2 and all(10 <= alpha <= 1e4 for alpha in alphas)
    assert chosen["settings"]["alpha"] == [default_alpha, *alphas][run.trials["chosen"].argmax()]


INVALID_MODELS = {
    MODULE_SOURCE.replace("[:, -1])", "[:, -1])[:, 0]"): "to (3,), not to (3, 4)",
    MODULE_SOURCE.replace("n_outputs, hidden=4", "n_outputs, hidden"): "Name(n_inputs, n_outputs)",
    MODULE_SOURCE.replace("GRU(n_inputs", "GRU(5"): "(batch, bars, inputs)",
    MODULE_SOURCE.replace("first=True", "first=False").replace(
        "[0][:, -1]", "[0].flip(0)[:, -1]"
    ): "batch_first=True",
    "Mine = LogisticRegression": "is a classifier",
    "class Mine:\n    def fit(self, X): pass\n    def predict(self, X): pass": "fit(X, y)",
    "class Mine:\n    def fit(self, X, y): pass\n    def predict(self, X): return X": "one number for each",
    "def Mine(x, y, z): pass": "torch.nn.Module class",
}
INVALID_STRATEGIES = {
    "def Mine(prices, forecasts): pass": "is not a strategy",
    "class Mine:\n    def next(self): pass": "backtrader.Strategy",
    "def Mine(now): return [1]": "Return 5 weights",
    "import backtrader as bt\nclass Mine(bt.Strategy):\n    def next(self): self.data.rank[0]": "rank",
    "import backtrader as bt\nclass Mine(bt.Strategy):\n    def next_open(self): pass": "next(self)",
}
INVALID_FEATURES = {
    "def Mine(): pass": "def Mine(bars)",
    "def Mine(bars): return 1.0": "one value for each bar",
}
INVALID_PLUGINS = {
    "predictor": INVALID_MODELS,
    "strategy": INVALID_STRATEGIES,
    "add_inputs": INVALID_FEATURES,
}


@pytest.mark.parametrize(
    ("option", "source", "message"),
    [(option, *case) for option, cases in INVALID_PLUGINS.items() for case in cases.items()],
)
def test_invalid_plugin_fails_before_training(option, source, message, prices, tmp_path, trained):
    reference = write_plugin(tmp_path, source)
    settings = {"predictor": "ridge"} | {option: ["ridge", reference] if option == "predictor" else reference}
    with pytest.raises(PluginError, match=re.escape(message)):
        morrow.backtest(data=prices, jobs=1, no_cache=True, **settings)
    assert trained == []


def test_set_overrides_hyperparameters_and_records_them(prices, tmp_path):
    overrides = ["hidden=7", "window=4", "ridge.window=2"]
    options = {"data": prices, "predictor": "birnn-pso,ridge", "jobs": 1, "out": tmp_path / "run"}
    run = morrow.load_run(morrow.walkforward(set=overrides, **MINIMAL_BUDGET | options).path)
    recorded = {name: entries[0]["settings"] for name, entries in run.summary["model_settings"].items()}
    assert (recorded["birnn-pso"]["hidden"], recorded["birnn-pso"]["window"]) == (7, 4)
    assert recorded["ridge"] == {"window": 2, "alpha": 5000}
    assert run.models["birnn-pso"]["0/0/head"].shape[-1] == 7
    assert run.trials["settings"].nunique() > 2 and run.settings.set == tuple(overrides)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--set hiden=3", "Did you mean hidden?"),
        ("--set hidden", "NAME=VALUE"),
        ("--set hidden=0", "more than 0"),
        ("--set hidden=1e9", "a whole number"),
        ("--set dropout=1", "less than 1"),
        ("--set activation=swish", "one of tanh"),
        ("--set window=61", "1 to 60"),
        ("--set layers=4 --predictor fastrnn", "at most 3"),
        ("--set alpha=1 --predictor ridge-pso", "Leave out the tuner"),
        ("--drop-inputs rsii", "Did you mean rsi?"),
        ("--drop-inputs close --predictor gan", "cannot do without"),
        ("--add-inputs ema13", "Did you mean ema12?"),
    ],
)
def test_invalid_model_option_is_reported(options, message, prices, trained, tmp_path):
    result = run_cli("walkforward", "--data", prices, "--out", tmp_path / "run", *options.split())
    assert (result.code, trained) == (2, []) and message in result.err


def test_window_feature_names_match_implementations():
    assert sorted(WINDOW_FEATURES) == sorted([*INDICATORS, *IMFS, EXOG])


def test_features_are_dropped_and_added_by_name(tmp_path):
    market = make_random_market(12, 400, seed=2)
    reference = write_plugin(tmp_path, "def body(bars): return bars.returns * 50", "body")
    default_features = set(run_walk_forward(market, "ridge", 380).importance)
    factor = min(default_features - set(WINDOW_FEATURES))
    family = factor.rpartition("_")[0]
    selected_features = set(
        run_walk_forward(
            market, "ridge", 380, drop_inputs=["rsi", family], add_inputs=["ema12", reference]
        ).importance
    )
    assert {"ema12", "body", "close"} <= selected_features
    assert "rsi" in default_features and not {"rsi", factor} & selected_features


def test_multiple_external_forecasts_are_scored_on_common_cells(market, prices, tmp_path):
    next_returns = pd.DataFrame(
        np.log(market.close[1:] / market.close[:-1]), market.dates[:-1].rename("date"), market.symbols
    )
    tables = {"good": 0.3 * next_returns[150:], "bad one": -0.3 * next_returns[190:240].iloc[:, :4]}
    run = morrow.backtest(data=prices, forecasts=tables, strategy="top-k", jobs=1, out=tmp_path / "run")
    assert run.predictors == ["external-good", "external-bad_one", "naive"]
    assert run.pooled_accuracy["count"].tolist() == [200] * 3
    assert run.pooled_accuracy["ic"][:2].tolist() == pytest.approx([1, -1])
    repeated_run = morrow.backtest(config=run.path / "settings.toml", jobs=1)
    pd.testing.assert_frame_equal(repeated_run.equity, run.equity)
    result = run_cli("orders", run.path, "--predictor=external-bad_one", "--end", market.dates[239].date())
    assert result.code == 0, result.err
