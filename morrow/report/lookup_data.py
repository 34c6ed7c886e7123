"""The closes, forecasts and trades that the report's stock and date lookups read."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from morrow.formatting import MAX_DAYS_PER_YEAR
from morrow.metrics.frames import select_predictor_rows, split_by_account
from morrow.metrics.round_trips import compute_positions
from morrow.report.labels import get_account_labels, get_predictor_colour, get_predictor_labels
from morrow.report.packing import Float64Values
from morrow.report.run_cache import cache_by_run
from morrow.results.tables import BacktestKey, Results
from predictors.registry import NAIVE

MAX_FORECAST_COUNT, MAX_TRADE_COUNT = 12_000_000, 2_000_000
"""Beyond these, further predictors and accounts are left out, so that a browser can still open the page."""
TRADE_COLUMNS, QUOTED_TRADE_COLUMNS = (
    ["shares", "price", "commission", "held"],
    ["quoted_shares", "quoted_price"],
)
EXCLUSION_REASONS = {
    "no_prices": "it has no prices in the test period",
    "not_member": "it was not in the universe on any date of the test on which it has a price",
}
DEFAULT_EXCLUSION_REASON = "it was never in the universe with enough prices for a forecast"
LOG_RETURN_QUANTUM = 2.0**-20
"""Log returns are rounded to this, which halves their compressed size and changes no displayed price."""


def build_lookup_payload(run: Results) -> dict[str, Any]:
    """Return the dates, closes, forecasts and trades of `run` for the stock and date lookups.

    Panels of shape (bars, assets) are flattened in column-major order, so each asset is contiguous.
    """
    closes = build_close_panel(run)
    predictors = [name for name in get_predictor_labels(run) if name != NAIVE] or [NAIVE]
    included_predictors = predictors[: max(1, MAX_FORECAST_COUNT // max(closes.size, 1))]
    has_quoted_prices = "quoted_price" in run.trades and not np.allclose(
        run.trades["quoted_price"], run.trades["price"]
    )
    accounts = list(
        _build_account_payloads(
            run, closes, TRADE_COLUMNS + QUOTED_TRADE_COLUMNS if has_quoted_prices else TRADE_COLUMNS
        )
    )
    return {
        "dates": closes.index,
        "is_intraday": run.summary["periods_per_year"] > MAX_DAYS_PER_YEAR,
        "symbols": run.summary["symbols"],
        "exclusion_reasons": list_exclusion_reasons(run),
        "closes": closes.to_numpy().ravel("F"),
        "predictors": [_build_forecast_payload(run, name, closes) for name in included_predictors],
        "accounts": accounts,
        "has_quoted_prices": has_quoted_prices,
        "is_complete": included_predictors == predictors and len(accounts) == len(run.backtest_keys),
    }


@cache_by_run
def list_exclusion_reasons(run: Results) -> list[str]:
    """Return, for each symbol of `run`, why it was not tested, or "" if a forecast of it was scored."""
    reasons = {
        symbol: EXCLUSION_REASONS[code]
        for code, symbols in run.summary.get("excluded_symbols", {}).items()
        for symbol in symbols
    }
    reasons |= dict.fromkeys(run.forecasts["symbol"].unique(), "no close followed its only forecast")
    reasons |= dict.fromkeys(run.forecasts["symbol"][run.forecasts["actual_close"].notna()].unique(), "")
    return [reasons.get(symbol, DEFAULT_EXCLUSION_REASON) for symbol in run.summary["symbols"]]


@cache_by_run
def build_close_panel(run: Results) -> pd.DataFrame:
    """Return the closes of `run`, shape (bars, assets), with NaN where an asset was not forecast."""
    forecasts = run.forecasts
    dates = pd.DatetimeIndex(sorted({*forecasts["date"].unique(), *run.benchmark["date"]}))
    template = pd.DataFrame(np.nan, dates, run.summary["symbols"])
    return pd.DataFrame(_scatter_to_panel(forecasts, forecasts["close"], template), dates, template.columns)


def _scatter_to_panel(rows: pd.DataFrame, values: Any, template: pd.DataFrame) -> np.ndarray:
    """Return an array shaped like `template`, with `values` at the dates and symbols of `rows`."""
    panel = np.full(template.shape, np.nan)
    panel[_get_panel_indices(rows, template)] = values
    return panel


def _get_panel_indices(rows: pd.DataFrame, panel: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the bar indices and asset indices in `panel` of the dates and symbols of `rows`."""
    symbol_codes, symbols = pd.factorize(rows["symbol"])
    return panel.index.get_indexer(pd.Index(rows["date"])), panel.columns.get_indexer(symbols)[symbol_codes]


@np.errstate(all="ignore")
def _build_forecast_payload(run: Results, predictor: str, closes: pd.DataFrame) -> dict[str, Any]:
    """Return the log-return forecasts of `predictor` and the half-widths of their 95% intervals.

    Each is aligned to its target bar. A forecast whose outcome is not in `closes` is omitted.
    """
    forecasts = select_predictor_rows(run.forecasts, predictor)
    is_outcome_in_panel = (
        _scatter_to_panel(forecasts, forecasts["actual_close"], closes) == closes.bfill().shift(-1).to_numpy()
    )
    has_close = closes.notna().to_numpy()
    previous_close_indices = (
        pd.DataFrame(np.where(has_close, np.arange(len(closes))[:, None], np.nan)).ffill().shift()
    )
    origin_indices, is_target_bar = (
        previous_close_indices.fillna(0).to_numpy(int),
        has_close & previous_close_indices.notna().to_numpy(),
    )

    def align_to_target_bars(values: pd.Series) -> np.ndarray:
        """Return `values`, quantized and moved from origin bars to target bars, as a flat panel."""
        values_at_origin = np.where(
            is_outcome_in_panel,
            _scatter_to_panel(forecasts, np.round(values / LOG_RETURN_QUANTUM) * LOG_RETURN_QUANTUM, closes),
            np.nan,
        )
        return np.where(
            is_target_bar, np.take_along_axis(values_at_origin, origin_indices, axis=0), np.nan
        ).ravel("F")

    return {
        "name": get_predictor_labels(run)[predictor],
        "colour": get_predictor_colour(run, predictor),
        "returns": align_to_target_bars(forecasts["forecast_return"]),
        "half_widths": align_to_target_bars(
            pd.Series(np.log(forecasts["upper_95"] / forecasts["forecast_close"]))
        ),
    }


@cache_by_run
def group_trades_by_account(run: Results) -> dict[BacktestKey, pd.DataFrame]:
    """Return each account's trades in `run` by date, with the resulting shares in a `held` column.

    Dates and symbols are replaced by their `bar_index` and `asset_index` in `build_close_panel`.
    """
    closes, pairs, tables = build_close_panel(run), get_account_labels(run), {}
    names = run.trades.columns.intersection(["kind", *TRADE_COLUMNS, *QUOTED_TRADE_COLUMNS])
    for pair, rows in zip(pairs, split_by_account(run.trades, pairs), strict=True):
        trades = rows.sort_values("date", kind="stable")
        bar_indices, asset_indices = _get_panel_indices(trades, closes)
        tables[pair] = trades[names].assign(
            bar_index=bar_indices,
            asset_index=asset_indices,
            held=compute_positions(trades["shares"].to_numpy(float), asset_indices),
        )
    return tables


def _build_account_payloads(
    run: Results, closes: pd.DataFrame, trade_columns: list[str]
) -> Iterator[dict[str, Any]]:
    """Yield each account's equity, cash and trades, skipping those that exceed `MAX_TRADE_COUNT`.

    The featured account is always included.
    """
    balances, labels, remaining_trade_count = (
        run.equity.groupby(["predictor", "strategy"]),
        get_account_labels(run),
        MAX_TRADE_COUNT,
    )
    for account_index, (pair, trades) in enumerate(group_trades_by_account(run).items()):
        if account_index and len(trades) > remaining_trade_count:
            continue
        remaining_trade_count -= len(trades)
        balance = balances.get_group(pair).set_index("date").reindex(closes.index)
        kind_codes, kind_names = pd.factorize(trades.get("kind", pd.Series("fill", trades.index)))
        yield {
            "name": labels[pair],
            "kinds": kind_names.tolist(),
            **{name: Float64Values(balance[name]) for name in ("equity", "cash")},
            "trades": {"kind": kind_codes}
            | {name: trades[name] for name in ("bar_index", "asset_index", *trade_columns)},
        }
