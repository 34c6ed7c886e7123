"""Handler of `morrow forecast`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from datafeeds.common.calendars import format_timestamp
from datafeeds.tables.symbols import get_ticker
from datafeeds.trading.sessions import assess_freshness
from morrow.cli.json_output import JsonObject
from morrow.cli.live_output import (
    collect_data_warnings,
    format_forecast_table,
    format_skill_note,
    format_staleness_warning,
    format_track_record,
)
from morrow.cli.output_files import check_output_is_new, save_table
from morrow.live.daily_update import open_live_plan, run_daily_update
from morrow.live.incremental_forecast import resolve_predictor
from morrow.report.terminal_text import sanitize_text
from morrow.results.run_directory import read_results


def show_forecast(
    run_directory: Path, overrides: Mapping[str, Any], predictor: str | None, output_path: Path | None
) -> JsonObject:
    """Print and record a finished run's forecasts for the next bar, with its live track record.

    Args:
        run_directory: The saved backtest or walk-forward.
        overrides: Settings that replace the run's, by field name.
        predictor: One of the run's predictors, or None for its first.
        output_path: A new CSV file for the forecasts, or None.

    Returns:
        The same content, for `--json`.
    """
    check_output_is_new(output_path)
    run = read_results(run_directory, include_trades=False)
    predictor = resolve_predictor(run, predictor)
    with open_live_plan(run, predictor, overrides) as (plan, runtime):
        update = run_daily_update(run, predictor, plan, runtime)
    market, warnings = plan.market, collect_data_warnings(plan.market)
    table = update.forecasts.assign(symbol=update.forecasts["symbol"].map(get_ticker))
    if output_path:
        save_table(table, output_path)
    freshness = assess_freshness(market, pd.Timestamp.now("UTC"), runtime.cache, plan.settings.timezone)
    staleness_warning = format_staleness_warning(market, freshness)
    lines = [
        *staleness_warning,
        f"{predictor}, at the close of {format_timestamp(market.dates[-1])}"
        + (f", in {market.currency}" if market.currency else ""),
        "",
        *format_forecast_table(table),
        format_skill_note(run, predictor),
        *warnings,
        "",
        *format_track_record(update.track_record),
        update.log_message,
        *([f"Saved in {output_path}."] if output_path else []),
    ]
    print(sanitize_text("\n".join(lines)))
    return {
        "date": market.dates[-1],
        "is_stale": freshness.is_stale,
        "predictor": predictor,
        "currency": market.currency,
        "verdict": run.verdict[0],
        "forecasts": table,
        "track_record": update.track_record,
        "notes": [*staleness_warning[:1], *warnings],
    }
