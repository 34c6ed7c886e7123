"""Scores a run's forecasts and backtests, and words its verdict."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from datafeeds.common.cache import Cache, NullCache
from datafeeds.common.memory import release_free_memory
from datafeeds.forecasts import Forecasts
from datafeeds.market import DataNote, Market
from morrow.metrics.accuracy import (
    build_accuracy_table,
    build_fold_table,
    compute_realized_outcomes,
    shift_to_next_bar,
)
from morrow.metrics.frames import concatenate_tables, prepend_labels
from morrow.metrics.intervals import compute_error_quantiles, scale_error_quantiles
from morrow.metrics.paired import build_paired_table
from morrow.metrics.seeds import average_seeds, build_seed_table, group_seeds
from morrow.metrics.signal import build_signal_tables
from morrow.metrics.signal_groups import build_group_signal_table
from morrow.metrics.significance import build_significance_table
from morrow.metrics.skill import add_skill_tests, compute_next_close_timing
from morrow.pipeline.stages import PipelineOutput
from morrow.pipeline.walk_forward.results import WalkForwardResult
from morrow.results.tables import REQUIRED_COLUMNS, Results, create_empty_table
from morrow.scoring.summary import build_summary
from morrow.scoring.table_cache import ForecastTableCache, Tables
from morrow.scoring.trading_tables import (
    build_account_tables,
    build_trading_tables,
    concatenate_backtest_logs,
)
from morrow.verdict.answer import write_verdict
from morrow.verdict.caveats import list_caveats
from morrow.verdict.outcome import classify_outcome
from predictors.registry import NAIVE


def collect_accounts(output: PipelineOutput) -> Results:
    """Return the part of the results of `output` that needs no scoring, which suffices for tear sheets."""
    tables = {name: create_empty_table(name) for name in REQUIRED_COLUMNS}
    return Results(
        output.settings,
        build_summary(output),
        models={p.forecasts.predictor: p.saved_model for p in output.predictions if p.saved_model},
        **tables | (build_account_tables(output) if output.backtests else {}),
    )


def score_run(output: PipelineOutput, cache: Cache | None = None, accounts: Results | None = None) -> Results:
    """Return the tables, summary and verdict for the forecasts and backtests in `output`.

    `cache` keeps the statistics of the forecasts. `accounts` is `collect_accounts(output)`, if already known.
    """
    release_free_memory()
    run = accounts or collect_accounts(output)
    tables = build_trading_tables(output) if output.backtests else {}
    tables |= _build_forecasting_tables(output, ForecastTableCache(cache or NullCache(), output))
    tables |= concatenate_backtest_logs(output, ("trades", "weights", "decisions", "events"))
    run = replace(run, **{name: table for name, table in tables.items() if not table.columns.empty})
    # A model without a parameter count records `None`, which would leave the column with dtype object.
    run.trials["parameter_count"] = pd.to_numeric(run.trials["parameter_count"])
    tested = run.significance[run.significance["predictor"] != NAIVE]
    beats_naive = dict(zip(tested["predictor"], tested["beats_naive"].tolist(), strict=True))
    run = replace(run, summary=run.summary | {"beats_naive": beats_naive})
    run = replace(run, seeds=build_seed_table(run), paired_tests=build_paired_table(run))
    caveats = list_caveats(run)
    verdict = {
        "outcome": classify_outcome(average_seeds(run)).value,
        "verdict": [*write_verdict(run), *caveats],
    }
    return replace(run, summary=run.summary | verdict | {"caveats": caveats})


@np.errstate(over="ignore", invalid="ignore")  # an absurd forecast has an infinite error
def _build_forecasting_tables(output: PipelineOutput, cache: ForecastTableCache) -> dict[str, Any]:
    """Return, by name, the tables on the forecasts, their accuracy and skill, the models and data notes.

    The statistics go through `cache`. Frees the cached panels of `output.costs`, to limit peak memory.
    """
    market, costs = output.market, output.costs
    costs.release_cost_panels()
    volatility = costs.conditions.volatility
    tables = cache.get_or_compute("statistics", partial(_compute_forecast_statistics, output))
    costs.release_panels()
    release_free_memory()
    next_close = shift_to_next_bar(market.close)
    quantiles = tables.pop("error_quantiles").to_numpy().reshape(len(output.predictions), len(market), -1)
    return tables | {
        "forecasts": concatenate_tables(
            _build_forecast_table(p.forecasts, next_close, scale_error_quantiles(rows, volatility), market)
            for p, rows in zip(output.predictions, quantiles, strict=True)
        ),
        "importance": concatenate_tables(map(_build_importance_table, output.predictions)),
        "trials": concatenate_tables(
            prepend_labels(p.trials, predictor=p.forecasts.predictor) for p in output.predictions
        ),
        "notes": pd.DataFrame(list(market.notes), columns=DataNote._fields),
    }


def _compute_forecast_statistics(output: PipelineOutput) -> Tables:
    """Return the tables on the accuracy and skill of the forecasts in `output`, which ignore trading costs.

    `error_quantiles` stacks each predictor's result of `compute_error_quantiles`.
    """
    market, costs, tries, repeats = output.market, output.costs, output.settings.tries, output.repeats
    predictors = {p.forecasts.predictor: p.forecasts for p in output.predictions}
    all_forecasts = list(predictors.values())
    tables = build_signal_tables(all_forecasts, costs.styles, costs.spreads.bounce, repeats)
    tables["signal_by_group"] = build_group_signal_table(all_forecasts, costs.styles, repeats)
    realized = compute_realized_outcomes(costs.conditions)
    costs.release_panels()
    significance = build_significance_table(all_forecasts, realized, output.settings.seed, tries, repeats)
    seeds = group_seeds(predictors, repeats).values()
    significance["p_timing"] = compute_next_close_timing(seeds, realized, costs.conditions)
    quantiles = [compute_error_quantiles(forecasts, realized) for forecasts in all_forecasts]
    return tables | {
        **add_skill_tests(significance, tables["signal"], tries),
        "accuracy": concatenate_tables(
            build_accuracy_table(
                forecasts, realized, scale_error_quantiles(rows, realized.volatility), market.symbols
            )
            for forecasts, rows in zip(all_forecasts, quantiles, strict=True)
        ),
        "folds": concatenate_tables(
            build_fold_table(forecasts, realized, market.dates, output.fold_start_indices)
            for forecasts in all_forecasts
        ),
        "error_quantiles": pd.DataFrame(np.concatenate(quantiles)),
    }


def _build_importance_table(prediction: WalkForwardResult) -> pd.DataFrame:
    table = pd.DataFrame(prediction.importance.items(), columns=["input", "importance"])
    table = table.sort_values("importance", ascending=False, kind="stable")
    return prepend_labels(table, predictor=prediction.forecasts.predictor)


def _build_forecast_table(
    forecasts: Forecasts, next_close: np.ndarray, widths: Mapping[int, np.ndarray], market: Market
) -> pd.DataFrame:
    """Return one row per date and symbol that has a forecast and a close, with the actual `next_close`.

    `widths` maps each level to half-widths in log return, which give the `lower_` and `upper_` price bounds.
    """
    cells = np.nonzero(np.isfinite(forecasts.returns) & np.isfinite(market.close))
    close, forecast = market.close[cells], forecasts.returns[cells].astype(float)
    columns = {
        "date": market.dates[cells[0]],
        "symbol": pd.Index(market.symbols).take(cells[1]),
        "close": close,
        "forecast_return": forecast,
        "forecast_close": close * np.exp(forecast),
        "actual_close": next_close[cells],
    }
    for level, width in widths.items():
        columns[f"lower_{level}"] = close * np.exp(forecast - width[cells])
        columns[f"upper_{level}"] = close * np.exp(forecast + width[cells])
    columns |= {f"tradable_{horizon}": panel[cells] for horizon, panel in forecasts.tradable.items()}
    return prepend_labels(pd.DataFrame(columns, copy=False), predictor=forecasts.predictor)
