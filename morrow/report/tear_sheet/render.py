"""Selects the accounts that get a tear sheet, and renders the sheets on workers."""

from collections.abc import Iterator, Sequence
from itertools import batched, chain

import numpy as np
import pandas as pd

from morrow.formatting import format_pair_name, get_benchmark_name
from morrow.metrics.returns import ReturnSeries, to_bar_rates
from morrow.report.tear_sheet.dated_returns import DatedReturns
from morrow.report.templating import TEMPLATE_ENVIRONMENT
from morrow.results.output_directory import make_safe_file_names
from morrow.results.tables import BacktestKey, Results
from morrow.runtime.gc_tuning import pause_gc_for_imports
from predictors.registry import NAIVE
from predictors.workers import Workers

SHEETS_PER_TASK = 12
"""A worker takes as long to import QuantStats as to render this many sheets."""


def _render_batch(
    benchmark: DatedReturns, accounts: Sequence[tuple[str, DatedReturns]]
) -> list[tuple[str, str]]:
    """Return the path and the HTML of the tear sheet of each (path, account) in `accounts`."""
    with pause_gc_for_imports():
        from morrow.report.tear_sheet.page import render_statistics_pages

    paths, series = zip(*accounts, strict=True)
    return list(zip(paths, render_statistics_pages(series, benchmark), strict=True))


def get_tear_sheet_paths(run: Results) -> dict[BacktestKey, str]:
    """Return the path of each tear sheet of `run`, relative to the run directory.

    Baseline accounts get a tear sheet only if the run has no other account.
    """
    pairs = [pair for pair in run.backtest_keys if pair[0] != NAIVE] or run.backtest_keys
    names = make_safe_file_names([".".join(pair) for pair in pairs])
    return {pair: f"tearsheets/{name}.html" for pair, name in zip(pairs, names, strict=True)}


def render_tear_sheets(run: Results, workers: Workers) -> Iterator[tuple[str, str]]:
    """Return an iterator over the relative path and the HTML of each tear sheet of `run`.

    The `workers` start rendering before the first item is requested. An account that has no Sharpe ratio
    and was not ruined gets a placeholder.
    """
    paths_by_account = get_tear_sheet_paths(run)
    if not paths_by_account:
        return iter(())
    equity, has_statistics = (
        run.equity.groupby(["predictor", "strategy"])["equity"],
        run.results["sharpe"].notna() | (run.results["total_return"] <= -1),
    )
    accounts, placeholders = [], []
    for pair, path in paths_by_account.items():
        account = build_dated_returns(run, format_pair_name(pair), equity.get_group(pair))
        if has_statistics[pair]:
            accounts.append((path, account))
        else:
            placeholders.append(
                (path, TEMPLATE_ENVIRONMENT.get_template("no_tearsheet.html").render(account=account))
            )
    benchmark = build_dated_returns(run, get_benchmark_name(run), run.benchmark["level"])
    batches = workers.map_unordered(
        _render_batch, benchmark, list(batched(accounts, SHEETS_PER_TASK, strict=False))
    )
    return chain(placeholders, (page for _, pages in batches for page in pages))


def build_dated_returns(run: Results, name: str, levels: pd.Series) -> DatedReturns:
    """Return the returns of `levels`, which has one value per test close of `run`, labelled `name`."""
    dates = pd.DatetimeIndex(run.benchmark["date"]).tz_localize(None).rename(None)
    annual_rates = run.benchmark["risk_free"].to_numpy(float)[:-1]
    periods_per_year = run.summary["periods_per_year"]
    performance = ReturnSeries.from_levels(levels.to_numpy(float), annual_rates, periods_per_year)
    cash_rate = run.settings.cash_rate
    cash_rates = annual_rates if cash_rate is None else np.full_like(annual_rates, cash_rate)
    cash_returns = to_bar_rates(cash_rates, periods_per_year)
    return DatedReturns(name, dates, performance, pd.Series(annual_rates).mean(), cash_returns)
