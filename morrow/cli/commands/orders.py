"""Handler of `morrow orders`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from datafeeds.common.calendars import format_timestamp
from datafeeds.readers.holdings import read_holdings
from datafeeds.tables.symbols import get_ticker
from datafeeds.trading.sessions import assess_freshness
from morrow.cli.json_output import JsonObject
from morrow.cli.live_output import (
    build_order_fields,
    collect_data_warnings,
    format_default_strategy_note,
    format_open_orders,
    format_order_table,
    format_sheet_notes,
    format_staleness_warning,
    format_track_record,
    format_verdict,
    format_version_notes,
)
from morrow.cli.output_files import check_output_is_new, save_table
from morrow.live.daily_update import open_live_plan, run_daily_update
from morrow.live.incremental_forecast import resolve_predictor
from morrow.live.order_inputs import resolve_order_strategy
from morrow.live.pre_trade_checks import check_holdings, check_orders
from morrow.live.splits import resolve_splits
from morrow.report.terminal_text import sanitize_text
from morrow.results.output_directory import find_unused_path
from morrow.results.run_directory import read_results
from morrow.settings.catalogue import load_reference
from strategies.orders import OrderSheet, plan_orders
from strategies.point_in_time.data import PointInTimeData
from strategies.registry import STRATEGIES


def show_orders(
    run_directory: Path,
    overrides: Mapping[str, Any],
    holdings_path: Path | None,
    share_basis: str | None,
    predictor: str | None,
    strategy: str | None,
    output_path: Path | None,
    rebalance_now: bool,
) -> JsonObject:
    """Compute, check, save and print the orders for the next bar.

    Args:
        run_directory: The saved backtest.
        overrides: Settings that replace the run's, by field name.
        holdings_path: A file of current positions, or None to start from the run's initial cash.
        share_basis: "old" or "new": whether the holdings count pre-split or post-split shares.
            Required only if a split has occurred since the run.
        predictor: One of the run's predictors, or None for its first.
        strategy: One of the run's strategies, or None for `markowitz-guarded`, or else its first.
        output_path: A new CSV file for the orders, or None for one in `run_directory/orders`.
        rebalance_now: Whether to rebalance even if the schedule does not.

    Returns:
        The same content, for `--json`.
    """
    run = read_results(run_directory, include_trades=False)
    choice = resolve_order_strategy(run, strategy)
    check_output_is_new(output_path)
    predictor = resolve_predictor(run, predictor)
    strategy = choice.name
    notes = [format_default_strategy_note(choice.displaced_name)] if choice.displaced_name else []
    notes += format_version_notes(run, strategy)
    with open_live_plan(run, predictor, overrides) as (plan, runtime):
        market, settings = plan.market, plan.settings
        given = (
            read_holdings(holdings_path, settings, market.symbols, market.currency) if holdings_path else None
        )
        splits = resolve_splits(run, market, given, share_basis)
        notes += (
            collect_data_warnings(market) + splits.notes + check_holdings(holdings := splits.holdings, market)
        )
        update = run_daily_update(run, predictor, plan, runtime)
    strategy_function = load_reference(choice.reference, STRATEGIES)
    sheet = plan_orders(
        PointInTimeData(plan.costs, update.all_forecasts, runtime.cache),
        strategy,
        strategy_function,
        settings.seed,
        holdings.shares,
        holdings.cash,
        new_account=rebalance_now or not holdings_path,
    )
    check_orders(sheet, holdings.cash, settings, strategy)
    splits.save_answers(sheet.table)
    path = output_path or find_unused_path(
        run_directory / "orders", f"{format_timestamp(market.dates[-1])}-{predictor}.{strategy}"
    )
    open_order_lines = _save_orders(sheet, path)
    heading = f"{strategy} on {predictor}, decided at the close of {format_timestamp(market.dates[-1])}"
    if not holdings_path:
        notes.append(f"Without --holdings, the account starts as {settings.cash:,.0f} in cash.")
    notes += format_sheet_notes(sheet)
    freshness = assess_freshness(market, pd.Timestamp.now("UTC"), runtime.cache, settings.timezone)
    warning = format_staleness_warning(market, freshness)
    lines = [
        *warning,
        heading + (f", in {market.currency}" if market.currency else ""),
        format_verdict(run),
        "",
        format_order_table(sheet),
        "",
        *open_order_lines,
        *notes,
        f"Saved in {path}. Nothing was sent to a broker.",
        "",
        *format_track_record(update.track_record),
        update.log_message,
    ]
    print(sanitize_text("\n".join(lines)))
    return build_order_fields(sheet) | {
        "is_stale": freshness.is_stale,
        "predictor": predictor,
        "strategy": strategy,
        "currency": market.currency,
        "verdict": run.verdict[0],
        "track_record": update.track_record,
        "notes": [*warning[:1], *notes],
        "path": path,
    }


def _save_orders(sheet: OrderSheet, path: Path) -> list[str]:
    """Write the market orders to `path`, and any limit and stop orders to a second file.

    Returns the lines that display the limit and stop orders.
    """
    table = sheet.table.assign(
        symbol=sheet.table["symbol"].map(get_ticker), date=sheet.date, trust=sheet.trust
    )
    save_table(
        table[["date", *sheet.table.columns.drop("traded_forecast"), "trust", "traded_forecast"]], path
    )
    if sheet.open_orders.empty:
        return []
    open_orders = sheet.open_orders.assign(symbol=sheet.open_orders["symbol"].map(get_ticker))
    open_orders_path = find_unused_path(path.parent, f"{path.stem}-resting")
    save_table(open_orders, open_orders_path)
    return [*format_open_orders(sheet), f"The limit and stop orders are saved in {open_orders_path}."]
