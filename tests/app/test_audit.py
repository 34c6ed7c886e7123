import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from datafeeds.trading.conditions import TradingConditions
from morrow.pipeline.walk_forward.tasks import TrainingTask
from predictors.factors.library import LIBRARY, FactorDefinition
from predictors.registry import ENSEMBLE, MODELS
from tests.app.cli_runner import TINY_OPTIONS, run_cli
from tests.markets import make_random_market, write_prices

LEAKY_MODELS_SOURCE = """
import numpy as np

from predictors.models.ridge import RidgeRegression


class SavedRidge(RidgeRegression):
    has_serializable_state = True

    def fit(self, past, settings, seed):
        return {"weights": super().fit(past, settings, seed)}

    def predict(self, state, samples, settings):
        return super().predict(state["weights"], samples, settings)


class CentredAverage(SavedRidge):
    own_inputs = {"smooth": lambda bars: np.convolve(bars["close"], np.ones(5) / 5, "same") / bars["close"]}


class WholeSeriesScaler(SavedRidge):
    own_inputs = {"level": lambda bars: bars["close"] / bars["close"].max()}


class CentresItsForecasts(SavedRidge):
    def predict(self, state, samples, settings):
        forecasts = super().predict(state, samples, settings)
        return forecasts - forecasts.mean()


class UsesSeriesLength(SavedRidge):
    own_inputs = {"age": lambda bars: np.linspace(0, 5, len(bars))}


class ScalesEarlyBarsByMaximum(SavedRidge):
    reads_factors, holds_out_validation = False, True
    own_inputs = {"x": lambda bars: (np.arange(len(bars)) < 100) * (bars["close"].max() / bars["close"] - 1)}


class LearnsLaterLabels(SavedRidge):
    first_leaking_index = 0

    def fit(self, past, settings, seed):
        state = super().fit(past, settings, seed)
        if past.bar_indices.max() < self.first_leaking_index:
            return state
        later_mean = past._table.labels.next_close[:, 0].mean()
        return {name: weights * (1 + later_mean) for name, weights in state.items()}


class LearnsLaterLabelsInRefits(LearnsLaterLabels):
    first_leaking_index = 0  # replaced


class Unseeded(SavedRidge):
    def predict(self, state, samples, settings):
        return np.random.default_rng().normal(size=(len(samples), len(state["weights"])))
"""
EXPECTED_FINDINGS = {
    "CentredAverage": "scrambled, the forecast of CentredAverage for S0",
    "WholeSeriesScaler": "the forecast of WholeSeriesScaler",
    "CentresItsForecasts": "scrambled, the forecast of CentresItsForecasts",
    "UsesSeriesLength": "deleted, the forecast of UsesSeriesLength",
    "LearnsLaterLabels": "the forecast of LearnsLaterLabels",
    "LearnsLaterLabelsInRefits": "deleted, the forecast of LearnsLaterLabelsInRefits",
    "Unseeded": "Two runs on the same data differ",
}


def run_audit(prices, *options):
    return run_cli(
        "audit", "--data", prices, "--jobs=1", "--strategy=top-k", "--cuts=2", *TINY_OPTIONS, *options
    )


def test_audit_passes_causal_predictors_and_strategies(prices):
    result = run_audit(
        prices, "--predictor=birnn-msoa,ridge", "--strategy=markowitz-guarded", "--refit-every=30"
    )
    assert (result.code, result.out.count("With everything after")) == (0, 4), result.out


@pytest.mark.slow
def test_audit_passes_every_builtin_predictor(prices):
    result = run_audit(prices, "--predictor", ",".join(["all", ENSEMBLE, *MODELS]), "--refit-every=30")
    assert result.code == 0, result.out


@pytest.mark.parametrize(("name", "finding"), EXPECTED_FINDINGS.items())
def test_audit_detects_leaky_plugin(name, finding, market, prices, tmp_path):
    source = LEAKY_MODELS_SOURCE.replace("0  # replaced", str(int(0.7 * len(market)) + 10))
    (tmp_path / "leaks.py").write_text(source, encoding="utf-8")
    result = run_audit(prices, "--predictor", tmp_path / f"leaks.py:{name}", "--refit-every=20")
    assert result.code == 1
    assert finding in result.out


def test_audit_detects_training_leak_that_truncation_leaves_unchanged(tmp_path):
    market = make_random_market(2, 300)
    factors = market.close**-0.9  # A narrow range, which the scrambled prices exceed.
    factors[0] = 1.01 * (market.close * factors).max(axis=0) / market.close[0]
    names = "open", "high", "low", "close", "raw_close"
    narrow = replace(market, **{name: getattr(market, name) * factors for name in names})
    (tmp_path / "leaks.py").write_text(LEAKY_MODELS_SOURCE, encoding="utf-8")
    result = run_audit(
        write_prices(narrow, tmp_path / "prices"),
        f"--predictor={tmp_path}/leaks.py:ScalesEarlyBarsByMaximum",
    )
    assert "scrambled, the forecast of ScalesEarlyBarsByMaximum" in result.out


@pytest.fixture(scope="module")
def broad_prices(tmp_path_factory):
    return write_prices(
        make_random_market(50, 260, reversal=0.3), tmp_path_factory.mktemp("broad") / "prices"
    )


def test_audit_reuses_models_after_the_first_cutoff(broad_prices, monkeypatch, tmp_path):
    (tmp_path / "models.py").write_text(LEAKY_MODELS_SOURCE, encoding="utf-8")
    last_and_start_indices, run_task = [], TrainingTask.run

    def record_training(task, table):
        if task.model.has_serializable_state:
            last_and_start_indices.append((table.sample_index.bar_index.max(), task.fold.start_index))
        return run_task(task, table)

    monkeypatch.setattr(TrainingTask, "run", record_training)
    result = run_audit(broad_prices, "--predictor", tmp_path / "models.py:SavedRidge", "--refit-every=30")
    assert result.code == 0, result.out
    assert last_and_start_indices == [(259, 182), (259, 212), (259, 242), (259, 182), (182, 182), (220, 212)]


def test_audit_detects_leaky_builtin_factor_in_broad_universe(broad_prices, monkeypatch):
    leaky_factor = FactorDefinition(lambda panels, _: np.roll(panels.returns, -2, axis=0), (1,))
    monkeypatch.setitem(LIBRARY, "beta", leaky_factor)
    result = run_audit(broad_prices, "--predictor=ridge")
    assert "scrambled, the forecast of ridge" in result.out


def test_audit_detects_leaky_builtin_strategy_input_in_broad_universe(broad_prices, monkeypatch):
    monkeypatch.setattr(
        TradingConditions, "can_buy", property(lambda self: np.roll(self.returns, -1, axis=0) > 0)
    )
    result = run_audit(broad_prices, "--predictor=naive", "--strategy=markowitz-guarded")
    assert result.code == 1
    assert ", the trade of " in result.out


@pytest.mark.parametrize(("option", "column"), [("--forecasts", "forecast_return"), ("--exog", "tip")])
def test_audit_detects_input_containing_future_returns(option, column, market, prices, tmp_path):
    closes = pd.DataFrame(
        np.log(market.close), market.dates.rename("date"), pd.Index(market.symbols, name="symbol")
    )
    table = closes.diff().shift(-1).stack().dropna().rename(column).reset_index()
    if option == "--exog":
        table["available_date"] = table["date"] = table["date"] - pd.Timedelta(days=1)
    table.to_csv(tmp_path / "tips.csv", index=False)
    result = run_audit(prices, option, tmp_path / "tips.csv", "--predictor=drift")
    assert result.code == 1
    assert re.search(r"(?m)^LEAK: .* correlate ", result.out)
