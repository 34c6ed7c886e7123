"""`Results`, the tables and the verdict of a scored run, and the tables' schemas."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from morrow.settings import Settings
from predictors.registry import NAIVE
from strategies.registry import EQUAL_WEIGHT

FORMAT_VERSION = 3
VERSUS_NO_FORECASTS, VERSUS_EQUAL, VERSUS_INDEX = "no-forecasts", "equal-weights", "index"
"""The values of the `baseline` column of the comparisons."""
VERSUS_CASH = "cash"
"""With `VERSUS_EQUAL`, the values of the `benchmark` column of the performance table."""
EQUAL_WEIGHT_KEY = NAIVE, EQUAL_WEIGHT
BacktestKey = tuple[str, str]
"""The (predictor, strategy) names that identify one backtest."""


def uses_forecasts(key: BacktestKey) -> bool:
    """Return whether the backtest `key` depends on forecasts: neither naive nor equal-weight."""
    predictor, strategy = key
    return predictor != NAIVE and strategy != EQUAL_WEIGHT


FORECASTING_TABLES = {
    "forecasts": "predictor date symbol close forecast_return forecast_close actual_close",
    "accuracy": "predictor symbol",
    "significance": "predictor",
    "paired_tests": "predictor rival relation measure horizon dates gain t p_value p_adjusted",
    "signal": "predictor horizon ic rank_ic icir t p_value",
    "signal_by_date": "predictor horizon date ic rank_ic",
    "signal_by_group": "predictor horizon grouping group stocks ic rank_ic t",
    "quantiles": "predictor horizon quantile mean_return",
    "importance": "predictor input importance",
    "folds": "predictor fold",
    "trials": "predictor fold symbol stage generation trial settings validation_score samples chosen "
    "evaluations parameter_count",
    "seeds": "predictor strategy metric seeds mean sd min max",
    "notes": "symbol rule detail",
}
TRADING_TABLES = {
    "trades": "predictor strategy date symbol shares price commission",
    "round_trips": "predictor strategy symbol opened closed bars profit return",
    "equity": "predictor strategy date cash equity gross traded costs",
    "weights": "predictor strategy date symbol weight",
    "decisions": "predictor strategy date trust msoa_gain",
    "events": "predictor strategy date symbol kind detail",
    "performance": "predictor strategy sharpe cagr volatility max_drawdown turnover cost_per_year "
    "time_invested mean_trust",
    "comparisons": "predictor strategy baseline",
    "costs": "predictor strategy cost_bps sharpe",
    "capacity": "predictor strategy cash annual_return sharpe",
    "attribution": "predictor strategy source annual_return risk_share mean_exposure",
    "exposures": "predictor strategy date long short net",
    "benchmark": "date level risk_free",
    "frontier": "symbol volatility mean_return",
}
REQUIRED_COLUMNS = FORECASTING_TABLES | TRADING_TABLES
"""The space-separated columns that each table has even when it is empty, by table name."""
FIRST_FORMAT = dict.fromkeys(
    ("paired_tests", "signal", "signal_by_date", "quantiles", "importance", "round_trips"), 2
) | dict.fromkeys(("signal_by_group", "capacity", "attribution", "exposures"), 3)
"""The format in which each later table first appeared. In an older run it is empty."""
OPTIONAL_COLUMNS = {"trials": ("evaluations", "parameter_count")}
"""The required columns that an older run's file may lack, by table. They are then read as NaN."""


def create_empty_table(name: str) -> pd.DataFrame:
    """Return a frame with no rows and the required columns of the table `name`."""
    return pd.DataFrame(columns=REQUIRED_COLUMNS[name].split())


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """The tables, summary and model weights of a scored run.

    Each table is saved as the CSV file of its name. A run without trading has empty trading tables.
    """

    settings: Settings
    summary: dict[str, Any]
    forecasts: pd.DataFrame
    accuracy: pd.DataFrame
    significance: pd.DataFrame
    paired_tests: pd.DataFrame
    signal: pd.DataFrame
    signal_by_date: pd.DataFrame
    signal_by_group: pd.DataFrame
    quantiles: pd.DataFrame
    importance: pd.DataFrame
    folds: pd.DataFrame
    trials: pd.DataFrame
    seeds: pd.DataFrame
    notes: pd.DataFrame
    trades: pd.DataFrame
    round_trips: pd.DataFrame
    equity: pd.DataFrame
    weights: pd.DataFrame
    decisions: pd.DataFrame
    events: pd.DataFrame
    performance: pd.DataFrame
    comparisons: pd.DataFrame
    costs: pd.DataFrame
    capacity: pd.DataFrame
    attribution: pd.DataFrame
    exposures: pd.DataFrame
    benchmark: pd.DataFrame
    frontier: pd.DataFrame
    models: Mapping[str, Mapping[str, np.ndarray]]
    """The last fold's network weights, by predictor."""
    path: Path | None = None
    """The directory that the run was loaded from or last saved to."""

    @property
    def verdict(self) -> tuple[str, ...]:
        """The sentences that open the report."""
        return tuple(self.summary["verdict"])

    @property
    def beats_naive(self) -> dict[str, bool]:
        """Whether each predictor beat the naive forecast, by name."""
        return dict(self.summary["beats_naive"])

    @property
    def predictors(self) -> list[str]:
        """The predictor names, the headline first and `naive` last, without the repeats of `--seeds`."""
        return list(self.summary["predictors"])

    @property
    def backtest_keys(self) -> list[BacktestKey]:
        """The (predictor, strategy) of each backtest, the headline first, without `--seeds` repeats."""
        keys = zip(self.performance["predictor"], self.performance["strategy"], strict=True)
        return [key for key in keys if key[0] in self.summary["predictors"]]

    @property
    def pooled_accuracy(self) -> pd.DataFrame:
        """The pooled `ALL` rows of `accuracy`, indexed by predictor. They precede a stock named ALL."""
        return self.accuracy.drop_duplicates("predictor").set_index("predictor")

    @property
    def results(self) -> pd.DataFrame:
        """`performance`, indexed by predictor and strategy."""
        return self.performance.set_index(["predictor", "strategy"])
