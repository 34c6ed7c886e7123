"""Benchmark markets: simulated ones with a known oracle forecast, and real ones."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import BENCHMARKS_DIRECTORY, WORK_DIRECTORY
from benchmarks.measure import Measurement, measure_call
from datafeeds.common.cache import NullCache
from datafeeds.forecasts import Forecasts
from datafeeds.readers.external_forecasts import NEXT_CLOSE, read_forecasts
from datafeeds.trading.styles import StyleModel
from morrow.metrics.signal import SignalEvaluation
from morrow.pipeline.plan import Plan, make_plan
from morrow.pipeline.walk_forward.predict import run_predictors
from morrow.pipeline.walk_forward.results import WalkForwardResult
from morrow.runtime.context import RuntimeContext, open_runtime
from morrow.settings import Settings, SimulationSettings
from morrow.simulated_market import write_market
from predictors.build_features import build_feature_table
from predictors.inputs.samples import Samples
from predictors.model import Model
from predictors.workers import InProcessWorkers

DATA_DIRECTORY = Path(os.environ.get("MORROW_MARKETS", BENCHMARKS_DIRECTORY.parents[1] / "shared" / "data"))
TEST_STARTS = {"china": "2017-01-03", "us500": "2012-01-03"}
SPLIT_OVERRIDES = {"us500": ("JCI:2007-07-02=2.17", "EXPE:2011-12-21=1.53")}
"""The spin-offs that each market's adjusted closes cover only in part."""
SINGLE_FOLD_SETTINGS = {"horizons": 1, "refit_every": 10**6, "no_cache": True, "quiet": True}
ORACLE_METRIC = "correlation with the oracle"


@dataclass(frozen=True)
class RealMarket:
    """A real market with point-in-time index membership, named by a key of `TEST_STARTS`."""

    name: str

    def build_settings(self) -> dict[str, Any]:
        """Return the settings that select this market. Exit if its directory is missing."""
        market_directory = DATA_DIRECTORY / self.name
        if not market_directory.is_dir():
            sys.exit(
                f"{market_directory} does not exist. Set MORROW_MARKETS to a directory that contains "
                f"{self.name}/prices.parquet and {self.name}/universe.csv."
            )
        files = {"data": market_directory / "prices.parquet", "universe": market_directory / "universe.csv"}
        return files | {
            "test_start": TEST_STARTS[self.name],
            "splits": SPLIT_OVERRIDES.get(self.name, ()),
            "quiet": True,
        }

    def build_options(self) -> list[str]:
        """Return the command-line options that select this market, from any working directory."""
        settings = self.build_settings()
        options = [f"--{name}={settings[name].resolve()}" for name in ("data", "universe")]
        options.append(f"--test-start={settings['test_start']}")
        return [*options, f"--splits={','.join(settings['splits'])}"] if settings["splits"] else options


def measure_walk_forward(plan: Plan) -> tuple[Measurement, WalkForwardResult]:
    """Time the first predictor of `plan`, from prices in memory to forecasts, and return its result too."""
    results = []
    with _open_warm_runtime(plan) as runtime:
        measurement = measure_call(lambda: results.extend(run_predictors(plan, runtime)) or 0)
    return measurement, results[0]


def compute_ics(scores: np.ndarray, plan: Plan) -> dict[str, float]:
    """Return the `neutral_ic` and the `rank_ic` of `scores`, shape (bars, assets), at one bar in `plan`."""
    forecasts, conditions = Forecasts("", plan.test_start_index, scores, {1: scores}), plan.conditions
    signal = SignalEvaluation(forecasts, 1, conditions.compute_tradable_returns(1), conditions)
    figures, _ = signal.summarize(StyleModel(conditions), np.zeros(scores.shape))
    return {name: figures[name] for name in ("neutral_ic", "rank_ic")}


def is_correlation_acceptable(morrow_correlation: float, peer_correlation: float) -> bool:
    """Return whether `morrow_correlation` is at most 0.02 below `peer_correlation`."""
    return morrow_correlation >= peer_correlation - 0.02


@dataclass(frozen=True)
class SimulatedMarket:
    """A simulated market with a known optimal forecast. Fields are as in `SimulationSettings`."""

    signal: str
    seed: int = 0
    stocks: int = 20
    days: int = 3000
    strength: float = 0.2
    overnight: bool = False

    @property
    def directory(self) -> Path:
        """The directory of the market's files, which are generated on first access."""
        directory = WORK_DIRECTORY / "markets" / "-".join(map(str, vars(self).values()))
        if not (directory / "oracle.csv").exists():
            write_market(SimulationSettings(**vars(self)), directory)
        return directory

    def build_plan(self, **settings: Any) -> Plan:
        """Return a forecast-only plan for this market, with `settings` as further run settings."""
        run_settings = Settings(data=self.directory / "prices", **settings)
        return make_plan(run_settings, NullCache(), include_trading=False)

    def build_model(self, name: str, **settings: Any) -> Model:
        """Return the model of the predictor `name`, under the run `settings`."""
        plan = self.build_plan(predictor=name, **settings)
        return plan.predictors[0].build_model(plan.settings)

    def read_oracle(self, plan: Plan) -> np.ndarray:
        """Return the oracle's next-close forecasts, aligned with the market of `plan`."""
        return read_forecasts(self.directory / "oracle.csv", plan.market, plan.settings).panels[NEXT_CLOSE]

    def compute_oracle_correlation(self, plan: Plan, forecast_returns: np.ndarray) -> float:
        """Return the oracle's correlation with `forecast_returns`, shape (bars, assets), in `plan`."""
        has_forecast = np.isfinite(forecast_returns)
        return np.corrcoef(forecast_returns[has_forecast], self.read_oracle(plan)[has_forecast])[0, 1]

    def compute_run_correlation(self, run_directory: Path) -> float:
        """Return the oracle's correlation with the first predictor's forecasts in `run_directory`."""
        forecasts, oracle = (
            pd.read_csv(file, engine="pyarrow")
            for file in (run_directory / "forecasts.csv", self.directory / "oracle.csv")
        )
        first_forecasts = forecasts[forecasts["predictor"] == forecasts["predictor"].iloc[0]]
        merged = first_forecasts.merge(oracle, on=["date", "symbol"], suffixes=("", "_oracle"))
        return merged["forecast_return"].corr(merged["forecast_return_oracle"])

    def measure_morrow(self, **settings: Any) -> Measurement:
        """Time one fold with `settings`, from prices in memory to forecasts.

        Factors are disabled by default, since the peers use none.
        """
        plan = self.build_plan(seed=self.seed, **SINGLE_FOLD_SETTINGS, **{"features": "paper"} | settings)
        measurement, result = measure_walk_forward(plan)
        return replace(measurement, quality=self.compute_oracle_correlation(plan, result.forecasts.returns))

    def export_samples(self, model_name: str, **settings: Any) -> str:
        """Save the samples of `model_name` under `settings` for a peer, and return the file's path."""
        plan = self.build_plan(
            predictor=model_name, **SINGLE_FOLD_SETTINGS, **{"features": "paper"} | settings
        )
        model = plan.predictors[0].build_model(plan.settings)
        table = build_feature_table(plan.conditions, model, InProcessWorkers(), NullCache())
        table = table.select_features(model.select_features(table.names))
        table = table.scale_as_of(plan.test_start_index)
        training, validation = Samples.select_labelled_as_of(table, None, plan.test_start_index).split()
        test = Samples.select_for_forecast(table, None, plan.test_start_index, len(plan.market) - 1)
        arrays = {"oracle": self.read_oracle(plan)[test.panel_indices], "names": np.array(table.names)}
        for name, samples in {"train": training, "valid": validation, "test": test}.items():
            arrays |= {
                f"{name}_x": samples.windows,
                f"{name}_scale": samples.scale,
                f"{name}_stock": samples.panel_indices[1],
            }
            arrays |= {} if samples is test else {f"{name}_y": samples.targets}
        np.savez(self.directory / f"{model_name}.npz", **arrays)
        return str(self.directory / f"{model_name}.npz")


@contextmanager
def _open_warm_runtime(plan: Plan) -> Iterator[RuntimeContext]:
    """Open a runtime with started workers, so that start-up and imports are not timed."""
    with open_runtime(plan.settings) as runtime:
        runtime.pool.map(_warm_up_worker, plan.predictors[0].build_model(plan.settings), range(8))
        yield runtime


def _warm_up_worker(model: object, _: int) -> None:
    """Import PyTorch and the task modules in a worker, and block so that other workers receive tasks too."""
    import time

    import torch  # noqa: F401

    import morrow.pipeline.walk_forward.tasks  # noqa: F401

    time.sleep(0.5)
