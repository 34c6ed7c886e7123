"""The Holdings section: positions over time, forecast shrinkage and cardinality search gains."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from datafeeds.trading.conditions import fill_forward
from morrow.formatting import format_count, get_bar_name
from morrow.report.blocks import (
    ACCOUNT_COLUMN,
    ChartBlock,
    DateLookupBlock,
    Figure,
    SectionItem,
    TableBlock,
    TableColumn,
)
from morrow.report.figures import (
    DARK_GREY,
    LIGHT_GREY,
    PALETTE,
    build_axis,
    build_line_trace,
    build_time_series_figure,
    build_two_panel_figure,
    get_palette_colour,
)
from morrow.report.labels import get_account_labels, label_account_rows
from morrow.report.lookup_data import build_close_panel, group_trades_by_account
from morrow.results.tables import Results, uses_forecasts

OTHER_STOCKS_LABEL = "other stocks"
SEARCH_GAIN_HEADINGS = {"swap_gain": "Found by swaps"}


def build_holdings_section(run: Results) -> Iterator[SectionItem]:
    """Yield the holdings chart, the date lookup, the shrinkage chart and the search gains of `run`."""
    yield _build_holdings_chart(run)
    note = (
        "These are the positions after the fills. Targets chosen at one close, as in weights.csv, are "
        f"filled at the next {run.settings.fill or 'open'}, so they become holdings a "
        f"{get_bar_name(run)} later."
    )
    yield DateLookupBlock("Look up a date", note)
    yield _build_shrinkage_chart(run)
    yield _build_search_gain_table(run)


def _build_holdings_chart(run: Results) -> ChartBlock:
    """Return a chart of each account's weights over time, computed from fills and not from targets."""
    labels, balances = (
        get_account_labels(run),
        run.equity.set_index("date").groupby(["predictor", "strategy"]),
    )
    closes, views = build_close_panel(run).ffill(), {}
    for pair, trades in group_trades_by_account(run).items():
        balance = balances.get_group(pair)
        assets, columns = np.unique(trades["asset_index"].to_numpy(), return_inverse=True)
        shares = np.full((len(closes), len(assets)), np.nan)
        shares[trades["bar_index"].to_numpy(), columns] = trades["held"]  # The last trade of a bar remains.
        rows, equity = closes.index.get_indexer(balance.index), balance[["equity"]].to_numpy(float)
        shares = np.where(equity > 0, np.nan_to_num(fill_forward(shares)[rows]), 0)
        weights = shares * closes.to_numpy()[np.ix_(rows, assets)] / np.where(equity > 0, equity, np.inf)
        traces = list(
            _build_weight_traces(
                pd.DataFrame(np.nan_to_num(weights), balance.index, closes.columns[assets]), balance
            )
        )
        counts = pd.Series(np.count_nonzero(shares, axis=1), balance.index)
        traces.append(build_line_trace("stocks held", counts, DARK_GREY, 1, yaxis="y2", showlegend=False))
        y_axes = (
            build_axis("Weight", ".0%", hoverformat=".1%"),
            build_axis("Stocks", ",.1~f", rangemode="tozero"),
        )
        views[labels[pair]] = build_two_panel_figure(traces, *y_axes, 320, meta={"selects_date": True})
    note = (
        "The colours show the stocks that were held most, as shares of the account's value at each close. "
        "The lower panel counts the stocks held. Click a date to look it up."
    )
    return ChartBlock("Holdings through time", note, views, menu="Account")


def _build_weight_traces(weights: pd.DataFrame, balance: pd.DataFrame) -> Iterator[Figure]:
    """Yield stacked area traces of `weights`, with long positions above zero and short ones below."""
    equity = balance["equity"].where(balance["equity"] > 0)
    top_symbols, legend_names = sorted(weights.abs().sum().nlargest(len(PALETTE)).index), set()
    other_weights = weights.drop(columns=top_symbols).to_numpy()
    for side, sign in (("long", 1), ("short", -1)):
        side_weights = np.maximum(sign * weights[top_symbols], 0)
        if (sign * other_weights > 0).any():
            side_exposure = (balance["gross"] + sign * (equity - balance["cash"])) / 2 / equity
            side_weights[OTHER_STOCKS_LABEL] = (
                (side_exposure - side_weights.sum(axis=1)).clip(lower=0).fillna(0)
            )
        for (name, weight_series), fill_colour in zip(
            side_weights.items(), [*PALETTE[: len(top_symbols)], LIGHT_GREY], strict=False
        ):
            if weight_series.any():
                style = {"stackgroup": side, "fillcolor": fill_colour, "showlegend": name not in legend_names}
                yield build_line_trace(str(name), sign * weight_series, fill_colour, 0, **style)
                legend_names.add(name)


def _build_shrinkage_chart(run: Results) -> ChartBlock:
    """Return a chart of each account's forecast shrinkage factor (`trust`), overall and by horizon."""
    decisions = label_account_rows(run, run.decisions.dropna(subset="trust")).set_index("date")
    horizons = {name: name.removeprefix("trust_") for name in decisions if str(name).startswith("trust_")}
    views = {}
    for name, rows in decisions.groupby("label", sort=False):
        if uses_forecasts((rows["predictor"].iloc[0], rows["strategy"].iloc[0])):
            traces = [build_line_trace("trust", rows["trust"], DARK_GREY, 1.8)]
            for horizon_index, (column, horizon) in enumerate(horizons.items()):
                if rows[column].notna().any():
                    traces.append(
                        build_line_trace(
                            f"over {format_count(int(horizon), get_bar_name(run))}",
                            rows[column],
                            get_palette_colour(horizon_index),
                            1.1,
                        )
                    )
            views[str(name)] = build_time_series_figure(
                traces, build_axis("Trust", hoverformat=".2f", rangemode="tozero"), 240
            )
    note = (
        "Trust is the share of each forecast that markowitz-guarded acts on. It grows when earlier "
        "forecasts have come true. At zero, the forecasts are not used."
    )
    return ChartBlock("Earned trust", note, views, menu="Account", is_collapsed=True)


def _build_search_gain_table(run: Results) -> TableBlock:
    """Return the table of the objective gained by the cardinality search, in basis points a year."""
    gain_columns = [name for name in SEARCH_GAIN_HEADINGS if name in run.decisions]
    mean_gains = (
        run.decisions.groupby(["predictor", "strategy"], sort=False)[gain_columns].mean().dropna(how="all")
    )
    return TableBlock(
        "What the search added to the allocator",
        "When the number of holdings is limited, a simple answer is to keep the largest positions of the "
        "best unlimited portfolio. This table shows how much searching for other stocks improved on that, "
        "in basis points a year. The gain is in forecast return, less a penalty for risk and costs. It is "
        "not money that was earned.",
        label_account_rows(run, (mean_gains * run.summary["periods_per_year"] * 1e4).reset_index()),
        [
            ACCOUNT_COLUMN,
            *(TableColumn(name, heading, ",.2f") for name, heading in SEARCH_GAIN_HEADINGS.items()),
        ],
        is_collapsed=True,
    )
