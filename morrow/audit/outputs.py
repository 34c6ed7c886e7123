"""The forecasts, target weights and trades of a run, and the first difference between two runs."""

import numpy as np
import pandas as pd

from datafeeds.common.calendars import format_timestamp
from morrow.pipeline.stages import PipelineOutput

# A plug-in's rounding error may depend on the series length; a leak exceeds these tolerances by far.
_TOLERANCES = {"trade": 1e-5, "forecast": 1e-7, "target weight": 1e-5}
"""By kind of output, in their order within a bar."""
OutputTables = dict[tuple[str, str], pd.DataFrame]
"""A table of dates by symbols for each kind of output and each source."""


def collect_outputs(output: PipelineOutput, cutoff_index: int) -> OutputTables:
    """Return the forecasts, target weights and trades of `output` up to the bar `cutoff_index`."""
    market, tables = output.market, {}
    bars = slice(output.fold_start_indices[0], cutoff_index + 1)
    for forecasts in (prediction.forecasts for prediction in output.predictions):
        name = forecasts.predictor
        panels = {f"{name} over {horizon} bars": panel for horizon, panel in forecasts.tradable.items()}
        for source, panel in {name: forecasts.returns, **panels}.items():
            values = np.where(np.isfinite(forecasts.returns[bars]), panel[bars], 0)
            tables["forecast", source] = pd.DataFrame(values, market.dates[bars], list(market.symbols))
    for backtest in output.backtests:
        weights, trades = backtest.weights, backtest.trades
        for kind, rows in {
            "target weight": weights.assign(value=weights["weight"]),
            "trade": trades.assign(value=trades["shares"] * trades["price"] / output.settings.cash),
        }.items():
            table = rows.groupby(["date", "symbol"])["value"].sum().unstack()
            table = table.reindex(market.dates[bars], columns=list(market.symbols))
            tables[kind, f"{backtest.strategy} on {backtest.predictor}"] = table
    return tables


def describe_first_difference(baseline: OutputTables, rerun: OutputTables, cutoff_date: pd.Timestamp) -> str:
    """Describe the earliest output of `rerun` that differs from `baseline`, or return "" if none does.

    Only dates up to `cutoff_date` count, and a missing value counts as 0.
    """
    differences = []
    for (kind, source), table in rerun.items():
        before, after = (part.fillna(0).loc[:cutoff_date] for part in baseline[kind, source].align(table))
        is_changed = ((before - after).abs() > _TOLERANCES[kind]).to_numpy()
        if is_changed.any():
            row_index, column_index = cell = tuple(np.argwhere(is_changed)[0])
            date, symbol = before.index[row_index], before.columns[column_index]
            description = (
                f"the {kind} of {source} for {symbol} on {format_timestamp(date)} "
                f"moved from {before.iat[cell]:.6g} to {after.iat[cell]:.6g}"
            )
            differences.append((date, list(_TOLERANCES).index(kind), source, description))
    return min(differences)[-1] if differences else ""
