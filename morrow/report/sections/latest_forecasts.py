"""The Tomorrow section: the forecasts made at the last close, whose outcomes are not known yet."""

from collections.abc import Iterator

import numpy as np

from datafeeds.common.calendars import format_timestamp
from morrow.formatting import format_count, format_list, format_number, get_bar_name
from morrow.report.blocks import STOCK_COLUMN, SectionItem, TableBlock, TableColumn
from morrow.report.labels import label_predictor_rows
from morrow.results.tables import Results
from morrow.verdict.selection import list_skilled_predictors


def build_latest_forecasts_section(run: Results) -> Iterator[SectionItem]:
    """Yield the table of the forecasts made at the last close of `run`, highest return first."""
    last_date = run.forecasts["date"].max()
    rows = run.forecasts[
        (run.forecasts["date"] == last_date) & run.forecasts["predictor"].isin(run.beats_naive.keys())
    ]
    if rows.empty:
        return
    horizons = {
        name: int(name.removeprefix("tradable_")) for name in rows if str(name).startswith("tradable_")
    }
    sort_columns = [*sorted(horizons, key=horizons.__getitem__), "forecast_return"]
    rows = label_predictor_rows(run, rows.sort_values(sort_columns, ascending=False, kind="stable"))
    with np.errstate(over="ignore"):
        forecast_changes = {name: np.expm1(rows[name]) for name in sort_columns}
    skilled = list_skilled_predictors(run)
    yield TableBlock(
        f"Forecasts made at the close of {format_timestamp(last_date)}",
        (
            f"Skill was shown by {format_list(skilled)}. "
            if skilled
            else "No predictor showed skill, so these may be noise. "
        )
        + (
            "Prices are adjusted for splits and dividends. A tradable return starts when the next order is "
            "filled, and the stock with the highest comes first."
        ),
        rows.assign(view=rows["label"], role="", **forecast_changes),
        [
            STOCK_COLUMN,
            TableColumn("close", "Close", _format_price),
            TableColumn("forecast_close", "Next close", _format_price),
            TableColumn("forecast_return", "Change", "+.2%"),
            TableColumn("lower_95", "95% from", _format_price),
            TableColumn("upper_95", "95% to", _format_price),
            *(
                TableColumn(name, f"Tradable, {format_count(horizon, get_bar_name(run))}", "+.2%")
                for name, horizon in horizons.items()
            ),
        ],
        menu="Predictor",
    )


def _format_price(price: float) -> str:
    """Format `price` with two decimals, or with three significant digits if it is below 1."""
    return format_number(price, ",.2f" if price >= 1 else "#.3g")
