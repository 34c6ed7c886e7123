"""Handler of `morrow live`."""

from pathlib import Path
from typing import Any

import pandas as pd

from datafeeds.common.calendars import format_timestamp
from datafeeds.common.errors import RunDirectoryError
from datafeeds.trading.sessions import assess_freshness
from morrow.cli.json_output import JsonObject
from morrow.cli.live_output import (
    OPEN_ORDERS_NOTE,
    build_order_fields,
    collect_data_warnings,
    format_open_orders,
    format_order_table,
    format_sheet_notes,
    format_staleness_warning,
    format_track_record,
    format_verdict,
    format_version_notes,
    tabulate_open_orders,
    tabulate_orders,
    tabulate_track_record,
)
from morrow.live.account import LiveAccount, advance_account
from morrow.live.alarm import LiveAlarm, evaluate_alarm
from morrow.live.broker_fills import describe_slippage
from morrow.report.live_page import PageSection, render_live_page
from morrow.report.terminal_text import sanitize_text
from morrow.results.atomic_files import replace_file
from morrow.runtime.context import open_cache

STALE_DATA_EXIT_CODE = 3
MAX_LISTED_FILLS = 200
_HOLDING_COLUMNS = {
    "symbol": ("Symbol", "{}"),
    "weight": ("Weight", "{:z.1%}"),
    "value": ("Value", "{:z,.0f}"),
    "shares": ("Shares", "{:z,.2f}"),
    "price": ("Price", "{:,.2f}"),
}
_SLIPPAGE_COLUMNS = {
    "date": ("Date", "{:%Y-%m-%d}"),
    "symbol": ("Symbol", "{}"),
    "slippage_bps": ("Slippage, bps", "{:z.1f}"),
    "assumed_slippage_bps": ("Assumed", "{:z.1f}"),
    "shares": ("Shares", "{:+,.10g}"),
    "price": ("Price", "{:,.2f}"),
    "quote": ("Quote", "{:,.2f}"),
}


def show_account(run_directory: Path, **options: Any) -> JsonObject:
    """Advance the account of `run_directory` with the `options` of `advance_account`, and print it.

    Also writes the account's page. Returns the same content and the exit status, for `--json`.
    """
    account = advance_account(run_directory, **options)
    equity, sheet = account.equity, account.orders
    market, settings = account.plan.market, account.plan.settings
    freshness = assess_freshness(market, pd.Timestamp.now("UTC"), open_cache(settings), settings.timezone)
    warning, alarm = format_staleness_warning(market, freshness), evaluate_alarm(account)
    total_return = equity["equity"].iloc[-1] / equity["equity"].iloc[0] - 1
    heading = f"{account.strategy} on {account.predictor}, at the close of {format_timestamp(sheet.date)}"
    summary = (
        f"Equity {sheet.equity:,.2f}{f' {market.currency}' if market.currency else ''}: "
        f"{total_return:+z.2%} since {format_timestamp(equity['date'].iloc[0])}."
    )
    warnings = format_version_notes(account.run, account.strategy) + collect_data_warnings(market)
    warnings += account.fill_warnings
    notes = [*account.notes, *warnings]
    if freshness.is_stale:
        order_notes = ["No orders are listed, since the data is stale."]
        order_sections, order_lines = [PageSection("Next orders", order_notes)], order_notes
    else:
        order_notes = format_sheet_notes(sheet)
        order_table, legend = tabulate_orders(sheet, traded_only=True)
        order_sections = [PageSection("Next orders", [legend, *order_notes], order_table)]
        if len(open_orders := tabulate_open_orders(sheet)):
            order_sections.append(PageSection("Limit and stop orders", [OPEN_ORDERS_NOTE], open_orders))
        order_lines = [format_order_table(sheet), "", *format_open_orders(sheet), *order_notes]
    paragraphs = [*warning[:1], summary, format_verdict(account.run), *warnings]
    page_path = _write_page(account, alarm, heading, paragraphs, order_sections)
    lines = [
        *warning,
        heading,
        f"{summary} New bars: {account.new_bar_count}.",
        alarm.headline,
        *alarm.details,
        format_verdict(account.run),
        *notes,
        "",
        *order_lines,
        "",
        *format_track_record(account.update.track_record),
        f"The account is in {account.directory}. Nothing was sent to a broker.",
        f"Open {page_path}",
    ]
    print(sanitize_text("\n".join(lines)))
    return build_order_fields(sheet) | {
        **({"orders": [], "open_orders": []} if freshness.is_stale else {}),
        "is_stale": freshness.is_stale,
        "exit_status": STALE_DATA_EXIT_CODE if freshness.is_stale else 0,
        "predictor": account.predictor,
        "strategy": account.strategy,
        "currency": market.currency,
        "verdict": account.run.verdict[0],
        "total_return": total_return,
        "new_bar_count": account.new_bar_count,
        "range_status": alarm.status,
        "holdings": account.holdings.drop(columns=["predictor", "strategy", "date"]),
        "track_record": account.update.track_record,
        "notes": [*warning[:1], *notes, *order_notes],
        "path": account.directory,
        "report": page_path,
    }


def _write_page(
    account: LiveAccount, alarm: LiveAlarm, heading: str, paragraphs: list[str], orders: list[PageSection]
) -> Path:
    """Write the page of `account`, from `heading`, `alarm`, `paragraphs` and `orders`. Return its path."""
    record, record_notes = tabulate_track_record(account.update.track_record)
    holdings = account.holdings.sort_values("value", key=abs, ascending=False)
    fills = account.slippage[::-1][:MAX_LISTED_FILLS]
    slippage_notes = ["Every fill is simulated. To measure slippage, give your broker's trades with --fills."]
    if len(fills):
        slippage_notes = [
            *describe_slippage(account.slippage),
            "The latest fills follow. Positive slippage is a cost.",
        ]
    sections = [
        *orders,
        PageSection("Holdings", [], _format_columns(holdings, _HOLDING_COLUMNS)),
        PageSection("The forecasts' record", record_notes, record),
        PageSection("Slippage", slippage_notes, _format_columns(fills, _SLIPPAGE_COLUMNS)),
    ]
    opening = PageSection(alarm.headline, [*alarm.details, *paragraphs])
    page = render_live_page(heading, alarm.status, opening, alarm.ranges, account.equity, sections)
    page_path = account.directory.with_name("report.html")
    try:
        with replace_file(page_path) as temporary_path:
            temporary_path.write_text(page, encoding="utf-8", newline="\n")
    except OSError as error:
        raise RunDirectoryError(
            f"Cannot write {page_path}: {error.strerror or error}. The account itself is saved."
        ) from None
    return page_path


def _format_columns(table: pd.DataFrame, columns: dict[str, tuple[str, str]]) -> pd.DataFrame:
    """Return the `columns` of `table` as text. They map each name to a heading and a format string."""
    if table.empty:
        return table
    return pd.DataFrame(
        {title: table[name].map(pattern.format) for name, (title, pattern) in columns.items()}
    )
