"""The steps that the daily commands share: load and check the data, then forecast, log and score."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from datafeeds.common.calendars import format_timestamp
from datafeeds.common.errors import DataError
from datafeeds.forecasts import Forecasts
from datafeeds.trading.conditions import TradingConditions
from morrow.live.incremental_forecast import build_live_plan, build_live_settings, extend_forecasts
from morrow.live.pre_trade_checks import check_last_date_coverage, check_last_prices
from morrow.live.track_record import ForecastLog, compute_track_record
from morrow.metrics.accuracy import RealizedOutcomes, compute_realized_outcomes
from morrow.metrics.intervals import compute_half_widths
from morrow.pipeline.plan import Plan
from morrow.results.tables import Results
from morrow.runtime.context import RuntimeContext, open_runtime
from morrow.settings.external_forecasts import is_external
from predictors.inputs.bars import WARM_UP_BARS


@contextmanager
def open_live_plan(
    run: Results, predictor: str, overrides: Mapping[str, Any]
) -> Iterator[tuple[Plan, RuntimeContext]]:
    """Yield a plan for `predictor` of `run` up to the newest bar, and its runtime.

    `overrides` replace the run's settings. Raises `UnsafeOrderError` if the last bar fails a pre-trade check.
    """
    settings = build_live_settings(run, predictor, overrides)
    with open_runtime(settings) as runtime:
        plan = build_live_plan(run, settings, runtime.cache)
        check_last_date_coverage(plan.market, settings)  # For a download, the plan's `end` is the last date.
        check_last_prices(plan.market, plan.settings)
        yield plan, runtime


def build_latest_forecasts(
    forecasts: Forecasts, conditions: TradingConditions, realized: RealizedOutcomes
) -> pd.DataFrame:
    """Return the last bar of `forecasts` as a table with the columns of `forecasts.csv` and a rank.

    Prices are quoted, not adjusted. Rows are sorted by the expected tradable return over the shortest
    horizon, highest first. `conditions` gives the market and the assets that have a last bar, and
    `realized` the past returns that calibrate the prediction intervals.
    """
    market = conditions.market
    asset_indices = np.flatnonzero(np.isfinite(forecasts.returns[-1]) & conditions.has_bar[-1])
    if not len(asset_indices):
        remedy = (
            "Give fresh --forecasts, or an --end."
            if is_external(forecasts.predictor)
            else f"No stock in the universe has the {WARM_UP_BARS} earlier bars that a model needs."
        )
        raise DataError(
            f"{forecasts.predictor} has no forecast for the last bar, {format_timestamp(market.dates[-1])}. "
            f"{remedy}"
        )
    close, expected_returns = market.raw_close[-1, asset_indices], forecasts.returns[-1, asset_indices]
    table = pd.DataFrame(
        {"date": market.dates[-1], "symbol": np.array(market.symbols)[asset_indices], "close": close}
    )
    table["forecast_return"], table["forecast_close"] = expected_returns, close * np.exp(expected_returns)
    for level, widths in compute_half_widths(forecasts, realized).items():
        table[f"lower_{level}"] = close * np.exp(expected_returns - widths[-1, asset_indices])
        table[f"upper_{level}"] = close * np.exp(expected_returns + widths[-1, asset_indices])
    for horizon, panel in forecasts.tradable.items():
        table[f"tradable_{horizon}"] = panel[-1, asset_indices]
    table["rank"] = (
        table[f"tradable_{min(forecasts.tradable)}"].rank(method="min", ascending=False).astype(int)
    )
    return table.sort_values("rank", kind="stable", ignore_index=True)


@dataclass(frozen=True, eq=False)
class DailyUpdate:
    """The last bar's forecasts, and the track record of the earlier live forecasts."""

    forecasts: pd.DataFrame
    track_record: pd.DataFrame
    log_message: str
    """A sentence that says where the forecasts were logged, or why they were not."""
    all_forecasts: Forecasts
    """The forecasts of every bar since the start of the test, which the strategies read."""


def run_daily_update(run: Results, predictor: str, plan: Plan, runtime: RuntimeContext) -> DailyUpdate:
    """Forecast up to the last bar of `plan` with `predictor` on `runtime`, log that bar, and score the log.

    The log is in the directory of `run`. A date inside its test period is not live, so it is not logged.
    """
    forecasts = extend_forecasts(run, predictor, plan, runtime)
    realized = compute_realized_outcomes(plan.conditions)
    forecast_log = ForecastLog.from_run(run, predictor)
    latest = build_latest_forecasts(forecasts, plan.conditions, realized)
    if plan.market.dates[-1] < pd.Timestamp(run.summary["last_date"]):
        log_message = "This date lies within the run's test, so its forecasts are not recorded as live ones."
    else:
        try:
            log_message = f"The forecasts are on record in {forecast_log.append_forecasts(latest)}."
        except OSError as error:
            log_message = (
                f"The forecasts could not be recorded in {forecast_log.directory}: {error.strerror or error}."
            )
    backtest_forecasts = run.forecasts[
        (run.forecasts["predictor"] == predictor) & run.forecasts["actual_close"].notna()
    ]
    return DailyUpdate(
        latest,
        compute_track_record(
            forecast_log.read_forecasts(list(latest)), backtest_forecasts, plan.conditions, realized
        ),
        log_message,
        forecasts,
    )
