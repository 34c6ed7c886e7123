"""Terminal and JSON output of the daily commands."""

from itertools import compress
from typing import TYPE_CHECKING

import pandas as pd

from datafeeds.common.calendars import format_timestamp
from datafeeds.market import Market
from datafeeds.readers.exogenous import STALE_SERIES
from datafeeds.tables.symbols import format_names, get_ticker
from datafeeds.trading.sessions import DataFreshness
from morrow.cli.json_output import JsonObject
from morrow.live.pre_trade_checks import find_lagging_assets
from morrow.metrics.intervals import LEVELS
from morrow.results.tables import Results
from morrow.verdict.selection import list_skilled_predictors
from strategies.registry import DEFAULT_ORDER_STRATEGY

if TYPE_CHECKING:  # `morrow forecast` does not import the portfolio optimiser.
    from strategies.orders import OrderSheet

_ORDER_COLUMNS = {
    "order_shares": ("Order", "{:+,.10g}"),
    "order_value": ("Value", "{:+z,.2f}"),
    "price": ("Price", "{:,.2f}"),
    "traded_forecast": ("Forecast", "{:+z.3%}"),
    "current_weight": ("Weight", "{:z.1%}"),
    "target_weight": ("Target", "{:z.1%}"),
    "held_shares": ("Held", "{:,.10g}"),
}
OPEN_ORDERS_NOTE = "These orders replace any that you have working. Place them after those above."
_PROPORTION_PREFIXES = ("Direction", "Inside")


def format_forecast_table(table: pd.DataFrame) -> list[str]:
    """Return the lines that display `table`, the latest forecasts, followed by its legend."""
    format_price = "{:,.2f}".format if table["close"].min() >= 1 else "{:,.4g}".format
    columns = {
        "Rank": table["rank"],
        "Symbol": table["symbol"],
        "Close": table["close"].map(format_price),
        "Next close": table["forecast_close"].map(format_price),
        "Change": (table["forecast_close"] / table["close"] - 1).map("{:+.2%}".format),
    }
    for level in LEVELS:
        low, high = (
            table[f"{bound}_{level}"].map(format_price, na_action="ignore") for bound in ("lower", "upper")
        )
        columns[f"{level}% interval"] = low.astype("string") + " to " + high.astype("string")
    for name, returns in table.filter(like="tradable_").items():
        columns[f"Hold {str(name).rpartition('_')[2]}"] = returns.map("{:+.2%}".format)
    return [
        _format_table(pd.DataFrame(columns)),
        "",
        "Each Hold column is the log return expected from buying on the next bar and holding that many bars.",
        "The stocks are ranked by the first of those columns.",
    ]


def format_skill_note(run: Results, predictor: str) -> str:
    """Return sentences that say whether `predictor` beat the naive forecast and showed skill in `run`."""
    verb = "beat" if run.beats_naive.get(predictor) else "did not beat"
    skill = "skill" if predictor in list_skilled_predictors(run) else "no skill"
    return (
        f"In the run's test, these next closes {verb} the naive forecast, which is today's close. "
        f"The verdict found {skill} in this predictor."
    )


def format_track_record(track_record: pd.DataFrame) -> list[str]:
    """Return the lines that display `track_record`, the live metrics beside the backtest's."""
    table, notes = tabulate_track_record(track_record)
    return notes if table.empty else [_format_table(table), *notes]


def tabulate_track_record(track_record: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Return `track_record` as formatted cells, and the notes that explain them."""
    if track_record.empty:
        return track_record, [
            "No live forecast has come due yet. Each is scored once its outcome is in the data."
        ]
    rows = []
    for metric in track_record.to_dict("records"):
        is_proportion = metric["measure"].startswith(_PROPORTION_PREFIXES)
        format_value = "{:.1%}".format if is_proportion else "{:.3f}".format
        low, high = metric["low"], metric["high"]
        if is_proportion:
            low, high = max(low, 0), min(high, 1)
        rows.append(
            (
                metric["measure"],
                metric["days"],
                format_value(metric["live"]),
                format_value(metric["backtest"]),
                f"{format_value(low)} to {format_value(high)}",
            )
        )
    table = pd.DataFrame(rows, columns=["Live record", "Days", "Live", "Backtest", "Chance allows"])
    return table, _format_track_record_notes(track_record)


def _format_track_record_notes(track_record: pd.DataFrame) -> list[str]:
    """Return notes on metrics outside their 95% prediction interval, and on a too short record."""
    outliers = track_record["measure"][
        (track_record["live"] < track_record["low"]) | (track_record["live"] > track_record["high"])
    ]
    lines = [
        "If the forecasts were as good as in the backtest, each live figure would fall within the range "
        "that chance allows 19 times out of 20."
    ]
    if len(outliers):
        lines.append(
            f"Outside that range: {'; '.join(outliers)}. With several measures, chance often puts one out."
        )
    testable = track_record.dropna(subset="days_to_tell")
    if (testable["days_to_tell"] > testable["days"]).all():
        required_days = track_record["days_to_tell"].min()
        duration_note = (
            f" That takes about {required_days:,.0f} days or more." if required_days < 10_000 else ""
        )
        lines.append(f"The record is too short to show whether the forecasts have skill.{duration_note}")
    return lines


def _format_table(table: pd.DataFrame) -> str:
    padded = table.astype("string").fillna("unknown").map(" {}".format)
    return padded.to_string(index=False)


def format_default_strategy_note(first_strategy: str) -> str:
    """Return a note that the orders use `markowitz-guarded` instead of the run's `first_strategy`."""
    return (
        f"These orders come from {DEFAULT_ORDER_STRATEGY}, which follows the forecasts only as far as "
        "their record justifies. For the orders of the run's first strategy, "
        f"add --strategy {first_strategy}."
    )


def collect_data_warnings(market: Market) -> list[str]:
    """Return warnings about stale exogenous series and symbols without a last bar in `market`."""
    warnings = [f"STALE DATA: {note.detail}" for note in market.notes if note.rule == STALE_SERIES]
    if lagging_symbols := list(compress(market.symbols, find_lagging_assets(market))):
        warnings.append(
            f"These stocks have no bar on {format_timestamp(market.dates[-1])}, "
            f"so they are not traded: {format_names(lagging_symbols, 30)}."
        )
    return warnings


def format_staleness_warning(market: Market, freshness: DataFreshness) -> list[str]:
    """Return the lines of a warning if `freshness` finds the last bar of `market` stale or provisional."""
    last_date = format_timestamp(market.dates[-1])
    if freshness.is_session_open:
        return [f"The session of {last_date} has not closed, so its bar is provisional.", ""]
    if freshness.missing_session is None:
        return []
    caveat = "" if freshness.has_holidays else " (this market's holidays are unknown)"
    return [
        f"STALE DATA: the last bar is {last_date}, but the session of "
        f"{format_timestamp(freshness.missing_session)} has closed{caveat}. Give fresh --data or --tickers.",
        "",
    ]


def format_order_table(sheet: OrderSheet) -> str:
    """Return the sales, purchases and other holdings in `sheet` as a text table, with its legend."""
    table, legend = tabulate_orders(sheet)
    return legend if table.empty else f"{_format_table(table)}\n\n{legend}"


def tabulate_orders(sheet: OrderSheet, traded_only: bool = False) -> tuple[pd.DataFrame, str]:
    """Return the orders in `sheet` as formatted cells, and their legend.

    The holdings that do not trade follow the orders, unless `traded_only` is true.
    """
    table = sheet.table.sort_values(
        "order_value", key=lambda values: values.where(values != 0), kind="stable"
    )
    table = table[(table["order_shares"] != 0) | (table["held_shares"] != 0) & (not traded_only)]
    cells = pd.DataFrame({"Symbol": table["symbol"].map(get_ticker)})
    for name, (heading, pattern) in _ORDER_COLUMNS.items():
        cells[heading] = table[name].map(pattern.format).where(table[name].notna(), "none")
    if cells.empty:
        return cells, "No orders."
    cells.loc[table["order_shares"] == 0, ["Order", "Value"]] = ""
    _, holding_bars, baseline = sheet.forecast
    horizon = (
        "the first horizon at which it repays the trade"
        if pd.isna(holding_bars)
        else f"{round(holding_bars, 1):g} bar{'' if round(holding_bars, 1) == 1 else 's'}"
    )
    return cells, (
        f"Forecast is the return that the strategy expects from the next fill, over {horizon}"
        + (f", in excess of {baseline}." if baseline else ".")
    )


def tabulate_open_orders(sheet: OrderSheet) -> pd.DataFrame:
    """Return the limit and stop orders in `sheet` as formatted cells."""
    if (table := sheet.open_orders).empty:
        return table
    numbers = table[["shares", "price", "limit"]].map("{:,.8g}".format, na_action="ignore")
    return table.assign(symbol=table["symbol"].map(get_ticker), **numbers.astype("string").fillna(""))


def format_open_orders(sheet: OrderSheet) -> list[str]:
    """Return the lines that display the limit and stop orders in `sheet`; none if it has none."""
    table = tabulate_open_orders(sheet)
    return [] if table.empty else [OPEN_ORDERS_NOTE, _format_table(table), ""]


def format_version_notes(run: Results, strategy: str) -> list[str]:
    """Return a warning if `run` backtested `strategy` before the allocator's hyperparameters were tuned."""
    if strategy not in ("markowitz-msoa", "markowitz-guarded") or "holding_bars" in run.decisions:
        return []
    return [
        f"This run backtested an earlier version of {strategy}, so its results do not describe these orders. "
        "Repeat it with --config and its settings.toml."
    ]


def format_verdict(run: Results) -> str:
    """Return the first sentence of the verdict on `run`, with a label."""
    return f"The run's verdict: {run.verdict[0]}"


def build_order_fields(sheet: OrderSheet) -> JsonObject:
    """Return the JSON fields that describe `sheet`. Its `orders` has only the rows that trade."""
    orders: object
    open_orders: object
    orders, open_orders = (
        table.assign(symbol=table["symbol"].map(get_ticker)) if len(table) else []
        for table in (sheet.table[sheet.table["order_shares"] != 0], sheet.open_orders)
    )
    names = ("date", "is_rebalancing", "trust", "equity", "costs", "cash_after")
    return {name: getattr(sheet, name) for name in names} | {
        "holding_bars": sheet.forecast.holding_bars,
        "orders": orders,
        "open_orders": open_orders,
    }


def format_sheet_notes(sheet: OrderSheet) -> list[str]:
    """Return the notes that `sheet` alone determines: shrinkage, totals and skipped orders."""
    notes = [
        f"Trust that the forecasts have earned: {sheet.trust:.2f} of 1"
        + ("." if sheet.trust else ". Their record so far shows no skill that could be traded."),
        f"Equity {sheet.equity:,.2f}; estimated costs {sheet.costs:,.2f}; "
        f"cash afterwards {sheet.cash_after:,.2f}.",
    ]
    if unknown_symbols := ", ".join(sheet.unknown_holdings):
        notes.append(f"These holdings are not in the run, so they are left alone: {unknown_symbols}.")
    return [*notes, *sheet.notes]
