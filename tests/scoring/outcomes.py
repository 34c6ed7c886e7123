"""Pipeline outputs built by hand, without training or Backtrader."""

from dataclasses import replace

import numpy as np
import pandas as pd

from datafeeds.forecasts import Forecasts
from datafeeds.market import Benchmark
from morrow.pipeline.stages import PipelineOutput
from morrow.pipeline.walk_forward.results import WalkForwardResult
from morrow.run import Run
from morrow.scoring.score import score_run
from morrow.settings import Settings
from predictors.registry import NAIVE
from strategies.point_in_time.costs import CostModel
from strategies.registry import EQUAL_WEIGHT
from strategies.simulation.backtest import Backtest


def compute_past_returns(market):
    return np.log(pd.DataFrame(market.close).ffill()).diff().fillna(0).to_numpy()


def make_reversal_forecasts(market, strength=0.3):
    return -strength * compute_past_returns(market)


def make_noise_forecasts(market, seed=0, size=0.001):
    return np.random.default_rng(seed).normal(0, size, market.close.shape)


def add_index(market, name="Index"):
    level = 100 * np.exp(compute_past_returns(market).mean(axis=1).cumsum())
    return replace(market, benchmark=Benchmark(name, level, has_dividends=False))


def make_forecasts(market, name, returns, start_index):
    is_missing = np.isnan(market.close) | (np.arange(len(market)) < start_index)[:, None]
    return Forecasts(name, start_index, np.where(is_missing, np.nan, returns))


def weight_equally(forecasts):
    known = np.isfinite(forecasts)
    return known / np.maximum(known.sum(axis=1, keepdims=True), 1)


def weight_rising_stocks(forecasts):
    """Equal weights in the stocks forecast to rise, or in all of them if none is."""
    return weight_equally(
        np.where((forecasts > 0) | ~(forecasts > 0).any(axis=1, keepdims=True), forecasts, np.nan)
    )


def make_backtest(market, forecasts, strategy, rule, cost_bps=5.0):
    """Trades at the close itself. A strategy named `guarded` has no trust, and so ignores its forecasts."""
    start_index = forecasts.start_index
    dates, guarded = market.dates[start_index:], strategy == "guarded"
    weights = rule(forecasts.returns[start_index:] * (not guarded))
    moves = np.abs(np.diff(weights, axis=0, prepend=0)).sum(axis=1)[:-1]
    gains = (weights[:-1] * np.expm1(compute_past_returns(market)[start_index + 1 :])).sum(axis=1)
    equity = 1e5 * np.cumprod([1, *np.maximum(1 + gains - moves * cost_bps / 1e4, 0)])
    flow, gross = np.append(0, moves * equity[:-1]), np.append(0, np.abs(weights[:-1]).sum(axis=1)) * equity
    ledger = {"cash": equity - gross, "equity": equity, "gross": gross, "traded": flow, "borrowing": 0.0}
    rows, columns = np.nonzero(weights)
    cells = pd.DataFrame({"date": dates[rows], "symbol": np.array(market.symbols)[columns]})
    return Backtest(
        forecasts.predictor,
        strategy,
        equity=pd.DataFrame({"date": dates, **ledger, "costs": flow * cost_bps / 1e4}),
        trades=cells[rows > 0].head(50).assign(shares=1.5, price=10.0, commission=0.01, kind="fill"),
        weights=cells.assign(weight=weights[rows, columns]),
        decisions=pd.DataFrame(
            {"date": dates, "trust": 0.0 if guarded else np.nan, "msoa_gain": np.nan, "swap_gain": np.nan}
        ),
        events=cells.head(1).assign(kind="blocked", detail="The bar was locked."),
    )


def make_trials():
    scores = np.random.default_rng(0).uniform(0.99, 1.03, 24)
    table = pd.DataFrame({"fold": np.repeat([0, 2], 12), "symbol": "ALL", "stage": "screen"})
    table = table.assign(generation=table.index % 12 // 4, trial=table.index % 12)
    table = table.assign(settings='{"hidden": 64, "rate": 0.00123456}', validation_score=scores, samples=1000)
    table = table.assign(evaluations=table["trial"] + 1, parameter_count=None)
    return table.assign(chosen=scores == table.groupby("fold")["validation_score"].transform("min"))


def make_output(market, predictors, strategies=None, start_index=100, **settings):
    """`predictors` maps names to forecast panels, and `strategies` names to rules; none is a walk-forward."""
    tuned = {"trials": make_trials(), "saved_model": {"layer.weight": np.eye(2, dtype="f4")}}
    predictions = [
        WalkForwardResult(
            make_forecasts(market, name, panel, start_index), name.rpartition("@")[0] or None, **tuned
        )
        for name, panel in predictors.items()
    ]
    predictions.append(WalkForwardResult(make_forecasts(market, NAIVE, 0.0, start_index)))
    backtests = [
        make_backtest(market, prediction.forecasts, name, rule)
        for prediction in predictions
        for name, rule in (strategies or {}).items()
    ]
    if strategies and EQUAL_WEIGHT not in strategies:
        backtests.append(make_backtest(market, predictions[-1].forecasts, EQUAL_WEIGHT, weight_equally))
    folds = tuple(range(start_index, max(len(market) - 1, start_index + 1), 252))
    run_settings = Settings(**settings)
    return PipelineOutput(
        run_settings,
        CostModel.from_market(market, run_settings, start_index),
        folds,
        tuple(predictions),
        tuple(backtests),
    )


def score_as_run(output):
    return Run.from_results(score_run(output))
