"""Extends a finished run's walk-forward to bars after its last date."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from datafeeds.common.cache import Cache
from datafeeds.common.calendars import format_timestamp
from datafeeds.common.errors import DataError, RunDirectoryError, SettingsError
from datafeeds.forecasts import Forecasts
from datafeeds.tables.symbols import format_names
from morrow.live.run_consistency import check_settings_match_results
from morrow.live.track_record import ForecastLog
from morrow.pipeline.plan import Plan, make_plan
from morrow.pipeline.walk_forward.predict import (
    calibrate_external_forecasts,
    calibrate_model_scores,
    hash_predictor_code,
    run_predictors,
)
from morrow.pipeline.walk_forward.storage import read_header
from morrow.results.tables import Results
from morrow.runtime.context import RuntimeContext
from morrow.runtime.fingerprint import hash_market
from morrow.settings import Settings, validate_settings
from morrow.settings.catalogue import PredictorSpec, parse_predictors
from morrow.settings.external_forecasts import is_external, name_forecast_sources
from predictors.ensemble import blend_forecasts
from predictors.registry import ENSEMBLE, NAIVE
from strategies.point_in_time.estimate_cache import EstimateCache

_MAX_MEDIAN_REVISION = 0.002
"""The largest median absolute change in an asset's log returns that still counts as the same history."""
_MAX_ROUNDING_ERROR = 1e-4
"""The largest change in one log return that is attributed to the rounding of readjusted prices."""
_MAX_ESTIMATE_BYTES = 1e8
"""Any positive limit lets the plans of the resumed models share the first estimate, `Plan.conditions`."""


def resolve_predictor(run: Results, name: str | None) -> str:
    """Return `name` if it is a predictor of `run`, or the run's first predictor if `name` is None."""
    return resolve_choice(name, run.predictors, "--predictor")


def resolve_choice(name: str | None, choices: list[str], option: str) -> str:
    """Return `name`, or the first of `choices` if it is None.

    Raises `UserError`, naming the command-line `option`, if `name` is not in `choices`.
    """
    if name is not None and name not in choices:
        raise SettingsError(f"The run has no {option} {name}. It has: {', '.join(choices)}.")
    return name or choices[0]


def build_live_settings(run: Results, predictor_name: str, overrides: Mapping[str, Any]) -> Settings:
    """Return the settings of `run` for forecasting with `predictor_name` up to the newest bar.

    `overrides` maps field names to values that replace the run's.
    """
    check_settings_match_results(run)
    inherited = run.settings.model_dump(exclude_unset=True) | {"end": None, "seeds": 1}
    if run.settings.device == "cuda":
        inherited["device"] = "auto"
    if is_external(predictor_name):
        if (source := name_forecast_sources(run.settings.forecasts).get(predictor_name)) is not None:
            inherited["forecasts"] = source
    else:
        inherited |= {"forecasts": (), "predictor": run.settings.predictor or NAIVE}
    if predictor_name == NAIVE:
        inherited |= {"predictor": NAIVE, "set": (), "add_inputs": (), "drop_inputs": ()}
    if "tickers" in overrides and "data" not in overrides:
        inherited["data"] = ()
    return validate_settings(Settings, inherited | dict(overrides))


def build_live_plan(run: Results, settings: Settings, cache: Cache) -> Plan:
    """Return a plan for the current data of `settings`, loaded through `cache`.

    The plan keeps the symbols of `run` and any listed since, and drops all others. Raises `UserError`
    if the data does not contain the run's price history.
    """
    plan = make_plan(settings, cache, include_trading=False)
    market, run_symbols = plan.market, set(run.summary["symbols"])
    was_listed = np.isfinite(market.close[: _find_run_end_index(run, plan) + 1]).any(axis=0)
    asset_indices = [
        asset_index
        for asset_index, symbol in enumerate(market.symbols)
        if symbol in run_symbols or not was_listed[asset_index]
    ]
    _check_same_history(run, plan)
    market = replace(market, given_order=tuple(run.summary.get("given_order", ())))
    external = plan.map_external_forecasts(lambda panel: panel[:, asset_indices])
    return replace(
        plan,
        market=market.select_symbols(tuple(market.symbols[asset_index] for asset_index in asset_indices)),
        external_forecasts=external,
        estimates=EstimateCache(_MAX_ESTIMATE_BYTES),
    )


def extend_forecasts(run: Results, predictor_name: str, plan: Plan, runtime: RuntimeContext) -> Forecasts:
    """Return the forecasts of `predictor_name` in `run`, extended to the last bar of `plan`.

    A model's last fold is forecast again from the current data, so that corrected bars take effect. Later
    bars use its saved weights until the schedule refits it, on the workers of `runtime`. New external
    forecasts take precedence over stored ones.
    """
    _check_universe_is_current(plan)
    if is_external(predictor_name):
        external, *others = plan.external_forecasts.values()
        if others:
            raise SettingsError(f"Give --forecasts once, with the fresh forecasts of {predictor_name}.")
        return _merge_forecasts(
            calibrate_external_forecasts(predictor_name, external, plan),
            load_stored_forecasts(_append_logged_forecasts(run, predictor_name), predictor_name, plan),
        )
    predictor = next(candidate for candidate in plan.predictors if candidate.name == predictor_name)
    if predictor.model == ENSEMBLE:
        members = parse_predictors(plan.settings.members)
        return blend_forecasts(
            predictor_name,
            [_extend_model_forecasts(run, member, plan, runtime) for member in members],
            plan.conditions,
        )
    return _extend_model_forecasts(run, predictor, plan, runtime)


def _append_logged_forecasts(run: Results, predictor_name: str) -> Results:
    """Return `run` with the live forecasts of `predictor_name`, which today's external file may omit."""
    columns = ["date", "symbol", *run.forecasts.filter(regex=r"^(forecast_return|tradable_\d+)$")]
    logged = ForecastLog.from_run(run, predictor_name).read_forecasts(columns)
    if logged.empty:
        return run
    table = pd.concat([run.forecasts, logged.assign(predictor=predictor_name)])
    return replace(run, forecasts=table.drop_duplicates(["predictor", "date", "symbol"]))


def _extend_model_forecasts(
    run: Results, predictor: PredictorSpec, plan: Plan, runtime: RuntimeContext
) -> Forecasts:
    """Extend one model's stored forecasts, retraining it if its code has changed since the run."""
    name, run_end_index = predictor.name, _find_run_end_index(run, plan)
    stored = load_stored_forecasts(run, name, plan)
    if np.isfinite(stored.returns[-1]).any() and not _is_data_revised(run, plan):
        return stored
    if name not in run.models:
        raise RunDirectoryError(
            f"{run.path} has lost its models/ file for {name}. Repeat the run with --config."
        )
    saved_state = dict(run.models[name])
    folds = [fold for fold in plan.folds if fold.end_index >= run_end_index]
    header, first_new_index = read_header(saved_state), folds[0].start_index
    if "index" in header["inputs"]:
        _check_same_benchmark(run, name, plan)
    is_code_changed = header.get("code") != hash_predictor_code(predictor, plan)
    if is_code_changed or header["fold"] != folds[0].number:
        cause = (
            "Morrow, a library or a plug-in has changed since this run"
            if is_code_changed
            else "The data has changed since this run, and the saved model belongs to another fold"
        )
        runtime.progress.print_message(
            f"{cause}, so {name} is tuned and fitted again from the run's settings."
        )
        first_new_index = run_end_index
        # Each search starts from the previous one's population, so a tuned model repeats them all.
        first_index = 0 if predictor.tuner else folds[0].tuning_index
        saved_state, folds = {}, [fold for fold in plan.folds if fold.start_index >= first_index]
    (prediction,) = run_predictors(
        replace(plan, predictors=[predictor], folds=folds, external_forecasts={}),
        runtime,
        {name: saved_state},
    )
    is_new = np.arange(len(plan.market))[:, None] >= first_new_index
    return _merge_forecasts(
        stored.map_panels(lambda panel: np.where(is_new, np.nan, panel)), prediction.forecasts
    )


def _is_data_revised(run: Results, plan: Plan) -> bool:
    """Return whether the data of `plan`, which ends within `run`, differs from the data that `run` saw.

    The run's hash covers every model input. If the data ends earlier, only the closes can be compared.
    """
    if plan.market.dates[-1] == pd.Timestamp(run.summary["last_date"]):
        return hash_market(plan.market) != run.summary["data_hash"]
    return bool((_compute_return_revisions(run, plan) > _MAX_ROUNDING_ERROR).any(axis=None))


def _check_universe_is_current(plan: Plan) -> None:
    """Raise `DataError` if no asset with a price on the last bar of `plan` is in the universe."""
    market = plan.market
    has_member = (market.member & np.isfinite(market.close)).any(axis=1)
    if not has_member[-1]:
        last_member_date = format_timestamp(market.dates[has_member][-1])
        raise DataError(
            f"No stock is in --universe on the last date, {format_timestamp(market.dates[-1])}: its last "
            f"membership ends on {last_member_date}. Update that file, leaving the end date of each current "
            f"member empty, or give --end {last_member_date[:10]}."
        )


def load_stored_forecasts(run: Results, predictor_name: str, plan: Plan) -> Forecasts:
    """Return the forecasts of `predictor_name` saved in `run`, aligned with the market of `plan`.

    A format 1 run has no tradable forecasts, so they are calibrated from its next-close forecasts.
    """
    returns = _load_stored_panel(run, predictor_name, "forecast_return", plan)
    columns = {horizon: f"tradable_{horizon}" for horizon in plan.settings.horizons}
    if not set(columns.values()) <= set(run.forecasts):
        return calibrate_model_scores(predictor_name, returns[None], plan)
    return Forecasts(
        predictor_name,
        plan.test_start_index,
        returns,
        {
            horizon: _load_stored_panel(run, predictor_name, column, plan)
            for horizon, column in columns.items()
        },
    )


def _merge_forecasts(preferred: Forecasts, fallback: Forecasts) -> Forecasts:
    """Return `preferred`, with its missing forecasts filled from `fallback`."""
    has_forecast = np.isfinite(preferred.returns)
    tradable = {
        horizon: np.where(has_forecast, panel, fallback.tradable[horizon])
        for horizon, panel in preferred.tradable.items()
    }
    return replace(
        preferred, returns=np.where(has_forecast, preferred.returns, fallback.returns), tradable=tradable
    )


def _check_same_benchmark(run: Results, predictor_name: str, plan: Plan) -> None:
    """Raise `UserError` if the default benchmark, which depends on the data source, has changed."""
    run_benchmark, current_benchmark = run.summary["index"], plan.market.benchmark
    if plan.settings.benchmark is None and bool(run_benchmark) != bool(current_benchmark):
        benchmark_name = run_benchmark["name"] if run_benchmark else "equal weights"
        raise SettingsError(
            f"{predictor_name} learned from {benchmark_name} as its index, "
            "which is not this data's default. Give it with --benchmark."
        )


def _find_run_end_index(run: Results, plan: Plan) -> int:
    """Return the index in the market of `plan` of the last bar on or before the run's last date."""
    return int(plan.market.dates.searchsorted(pd.Timestamp(run.summary["last_date"]), side="right")) - 1


def _load_stored_panel(run: Results, predictor_name: str, column: str, plan: Plan) -> np.ndarray:
    """Return one `column` of the run's forecasts as an array of shape (bars, assets)."""
    rows = run.forecasts.loc[run.forecasts["predictor"] == predictor_name, ["date", "symbol", column]]
    table = rows.pivot(index="date", columns="symbol", values=column)
    values = table.reindex(index=plan.market.dates, columns=list(plan.market.symbols)).to_numpy(float)
    return np.where(np.isfinite(plan.market.close), values, np.nan)


def _compute_return_revisions(run: Results, plan: Plan) -> pd.DataFrame:
    """Return the absolute difference between the log returns of `run` and `plan`, by bar and symbol."""
    close_ratios = _load_stored_panel(run, NAIVE, "close", plan) / plan.market.close
    return pd.DataFrame(np.abs(np.diff(np.log(close_ratios), axis=0)), columns=list(plan.market.symbols))


def _check_same_history(run: Results, plan: Plan) -> None:
    """Raise `UserError` unless the data has the run's symbols, first test date and returns."""
    market = plan.market
    hint = "Give the run's stocks, with their history, or start a new backtest."
    run_symbols = run.forecasts["symbol"][run.forecasts["date"] <= market.dates[-1]].unique()
    if missing := sorted(set(run_symbols) - set(market.symbols)):
        raise DataError(f"The data lacks {format_names(missing)}. {hint}")
    if format_timestamp(market.dates[plan.test_start_index]) != run.settings.test_start:
        raise DataError(f"The data lacks the run's first test date, {run.settings.test_start}. {hint}")
    for symbol, revision in _compute_return_revisions(run, plan).dropna(axis=1, how="all").median().items():
        if revision > _MAX_MEDIAN_REVISION:
            raise DataError(
                f"The prices of {symbol} are not those that the run was made on: its returns differ by a "
                f"median of {revision:.2%}, and the limit is {_MAX_MEDIAN_REVISION:.2%}. {hint}"
            )
