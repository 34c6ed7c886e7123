"""Small end-to-end runs, and a reader of their CSV files that uses only pandas."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import morrow
from morrow.run import save_run
from predictors.workers import InProcessWorkers
from tests.markets import make_random_market, remove_bars, write_prices
from tests.scoring.outcomes import add_index

STRATEGY_FILE = Path(__file__).with_name("weight_strategies.py")
DATE_COLUMNS = ("date", "start", "end", "opened", "closed")


def prepare_edge_run(directory):
    """Return settings for a positive verdict, with shorts, an index, a suspension and ablations."""
    market = make_random_market(12, 640, reversal=0.4)
    is_suspended = np.zeros(market.close.shape, bool)
    is_suspended[400:404, 2] = True
    index = pd.DataFrame({"Date": market.dates, "Close": add_index(market).benchmark.close})
    index.to_csv(directory / "index.csv", index=False)
    return {
        "data": write_prices(remove_bars(market, is_suspended), directory / "prices"),
        "benchmark": directory / "index.csv",
        "predictor": "ridge-pso,drift",
        "strategy": f"{STRATEGY_FILE}:trade_long_short",
        "test_start": str(market.dates[340].date()),
        **{"ablate": True, "shorts": True, "risk_free": 0.04, "features": "paper", "refit_every": 150},
    }


def prepare_intraday_run(directory):
    days = pd.bdate_range("2020-01-06", periods=12).to_numpy()[:, None]
    times = days + pd.timedelta_range("9h30min", periods=26, freq="15min").to_numpy()
    market = replace(make_random_market(3, times.size, reversal=0.4), dates=pd.DatetimeIndex(times.ravel()))
    return {
        "data": write_prices(market, directory / "prices"),
        "predictor": "ridge",
        "strategy": "markowitz-guarded",
    }


def prepare_ruin_run(directory):
    market = make_random_market(3, 300)
    price_multiplier = np.ones(market.close.shape)
    price_multiplier[265:, 0] = 1.28
    market = replace(
        market,
        **{name: getattr(market, name) * price_multiplier for name in ("open", "high", "low", "close")},
    )
    settings = {
        "predictor": "drift",
        "strategy": f"{STRATEGY_FILE}:trade_leveraged_short",
        "shorts": True,
        "max_gross": 6,
    }
    return {"data": write_prices(market, directory / "prices"), **settings}


def prepare_cash_run(directory):
    """Return settings for an account mostly in cash. Before the test, S03 is delisted and S04 is removed."""
    market = make_random_market(5, 400)
    is_delisted = np.zeros(market.close.shape, bool)
    is_delisted[200:, 3] = True
    end_dates = ["2030-01-01"] * 4 + ["2015-10-01"]
    universe = pd.DataFrame({"symbol": market.symbols, "start": "2015-01-01", "end": end_dates})
    universe.to_csv(directory / "universe.csv", index=False)
    return {
        "data": write_prices(remove_bars(market, is_delisted), directory / "prices"),
        "universe": directory / "universe.csv",
        "predictor": "drift",
        "strategy": f"{STRATEGY_FILE}:trade_one_week",
        "test_start": "2016-01-04",
        "risk_free": 0.05,
    }


RUN_BUILDERS = {"edge": prepare_edge_run, "intraday": prepare_intraday_run, "ruin": prepare_ruin_run}


@cache
def create_saved_run(name, base_directory):
    directory = base_directory / f"report-{name}"
    directory.mkdir()
    settings = (RUN_BUILDERS | {"cash": prepare_cash_run})[name](directory)
    run = morrow.backtest(**settings, budget="quick", jobs=1, no_cache=True)
    save_run(run, directory / "run", InProcessWorkers())
    return run


class RunFiles:
    """A run directory, whose CSV files are read on first access to the attribute of the same name."""

    def __init__(self, directory):
        self.directory, self.summary = directory, json.loads((directory / "summary.json").read_text("utf-8"))
        self.periods_per_year = self.summary["periods_per_year"]

    def __getattr__(self, name):
        table = pd.read_csv(self.directory / f"{name}.csv", engine="pyarrow")
        table = table.assign(
            **{column: pd.to_datetime(table[column]) for column in DATE_COLUMNS if column in table}
        )
        setattr(self, name, table)
        return table

    def select_rows(self, table_name, **column_values):
        table = getattr(self, table_name)
        return table[(table[list(column_values)] == pd.Series(column_values)).all(axis=1)]

    def get_balances(self, predictor, strategy):
        return self.select_rows("equity", predictor=predictor, strategy=strategy).set_index("date")
