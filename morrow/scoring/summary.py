"""The facts about a run that go into `summary.json`."""

import platform
from typing import Any

import numpy as np
import pandas as pd

from datafeeds.common.calendars import format_timestamp
from datafeeds.market import Market
from morrow.metrics.returns import build_index_returns
from morrow.pipeline.stages import PipelineOutput
from morrow.results.tables import FORMAT_VERSION
from morrow.runtime.fingerprint import get_installed_version, hash_market
from strategies.resolve import build_trading_notes
from strategies.settings import RECENT_BARS

_WEEKDAYS_PER_YEAR = 262
_MIN_DELISTED_SHARE = 0.05
LIBRARIES = "morrow numpy pandas scipy torch scikit-learn cvxpy backtrader quantstats arch statsmodels"


def build_summary(output: PipelineOutput) -> dict[str, Any]:
    """Return the contents of `summary.json` for `output`, without the verdict and `beats_naive`."""
    market = output.market
    first, test_start, last = market.dates[[0, output.fold_start_indices[0], -1]].astype(str)
    return {
        "format": FORMAT_VERSION,
        "traded": bool(output.backtests),
        "versions": _collect_versions(),
        "data_hash": hash_market(market),
        "beats_naive": {},
        "predictors": [p.forecasts.predictor for p in output.predictions if not p.base_predictor],
        "repeats": output.repeats,
        "pools_seeds": bool(output.repeats),
        "model_settings": {
            p.forecasts.predictor: list(p.selections) for p in output.predictions if p.selections
        },
        "stocks": len(market.symbols),
        "symbols": list(market.symbols),
        "excluded_symbols": _list_excluded_symbols(market, output.fold_start_indices[0]),
        "given_order": list(market.given_order),
        "first_date": first,
        "test_start": test_start,
        "last_date": last,
        "test_bars": len(market) - 1 - int(output.fold_start_indices[0]),
        "periods_per_year": float(market.periods_per_year),
        "has_only_survivors": _has_only_survivors(market),
        "index": _summarize_index(output),
        "notes": _collect_notes(output),
    }


def get_index_levels(output: PipelineOutput) -> np.ndarray | None:
    """Return the benchmark index at each close of the backtests in `output`, if it spans them."""
    benchmark = output.market.benchmark
    if not (benchmark and output.backtests):
        return None
    levels = benchmark.close[-len(output.backtests[0].equity) :]
    return None if np.isnan(levels).any() else levels


def describe_refused_orders(output: PipelineOutput) -> list[str]:
    """Return a note for each reason for which a Backtrader order in `output` was refused."""
    notes = []
    for backtest in output.backtests:
        events = backtest.events[
            backtest.events["kind"].isin(["refused-order", "ignored-setting", "late-listing"])
        ]
        for (kind, detail), group in events.groupby(["kind", "detail"], sort=False):
            refused = f"an order was refused because {detail}" if kind == "refused-order" else detail
            where = f"{len(group):,} in events.csv, from {format_timestamp(group['date'].iloc[0])}"
            notes.append(f"{backtest.strategy} on {backtest.predictor}: {refused} ({where}).")
    return notes


def _list_excluded_symbols(market: Market, start_index: int) -> dict[str, list[str]]:
    """Return, by reason, the symbols of `market` that cannot be forecast from bar `start_index` on."""
    has_close, symbols = np.isfinite(market.close[start_index:]), np.array(market.symbols)
    is_priced, is_member = has_close.any(axis=0), (has_close & market.member[start_index:]).any(axis=0)
    return {"no_prices": symbols[~is_priced].tolist(), "not_member": symbols[is_priced & ~is_member].tolist()}


def _has_only_survivors(market: Market) -> bool:
    """Return whether `market` holds real stocks of which almost none was delisted.

    Every exchange has holidays, so if most prices move on every weekday of over a year, they are simulated.
    """
    is_simulated = (
        len(market) > _WEEKDAYS_PER_YEAR
        and np.array_equal(market.dates, pd.bdate_range(market.dates[0], market.dates[-1]))
        and (np.abs(np.diff(market.close, axis=0)) > 0).mean(axis=1).min() > 0.5
    )
    is_delisted = np.isnan(market.close[-RECENT_BARS:]).all(axis=0)
    return bool(not is_simulated and is_delisted.mean() < _MIN_DELISTED_SHARE)


def _summarize_index(output: PipelineOutput) -> dict[str, Any] | None:
    """Return the benchmark index's name, dividend flag and growth metrics; `None` without a usable index."""
    levels, benchmark = get_index_levels(output), output.market.benchmark
    if levels is None or benchmark is None:
        return None
    growth = build_index_returns(levels, output.market).compute_growth_metrics()
    figures = {name: None if np.isnan(value) else float(value) for name, value in growth.items()}
    return {"name": benchmark.name, "has_dividends": benchmark.has_dividends, **figures}


def _collect_notes(output: PipelineOutput) -> list[str]:
    """Return the summary's notes on predictors, trading, refused orders and a benchmark that starts late."""
    notes = [
        f"{p.forecasts.predictor}: {note}"
        for p in output.predictions
        if not p.base_predictor
        for note in p.notes
    ]
    if output.backtests:
        notes += [*build_trading_notes(output.settings), *describe_refused_orders(output)]
    benchmark = output.market.benchmark
    if output.backtests and benchmark and get_index_levels(output) is None:
        notes.append(
            f"{benchmark.name} starts after the first test date, so equal weights are the benchmark."
        )
    return notes


def _collect_versions() -> dict[str, str | None]:
    """Return the versions of Python and of each of `LIBRARIES`, with `None` for one that is not installed."""
    versions: dict[str, str | None] = {"python": platform.python_version()}
    for name in LIBRARIES.split():
        versions[name] = get_installed_version(name)
    return versions
