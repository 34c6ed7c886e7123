"""`morrow.compare`, and the comparison that it returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd

from datafeeds.common.calendars import format_timestamp
from datafeeds.common.errors import SettingsError
from morrow.comparison.findings import ComparisonFindings, format_comparison
from morrow.comparison.forecast_table import compare_forecasts
from morrow.comparison.sentences import describe_forecasts, describe_trading
from morrow.comparison.settings_table import compare_settings
from morrow.comparison.trading_table import compare_trading
from morrow.results.run_directory import read_results
from morrow.results.tables import Results

MAX_RUNS = 100
_MAX_FREQUENCY_RATIO = 1.5  # Daily bars number 252 a year on an exchange and 365 in a continuous market.


@dataclass(frozen=True, eq=False, repr=False)
class RunComparison(ComparisonFindings):
    """The result of `morrow.compare`: the runs' settings, forecasts and trading on their common dates."""

    def save(self, path: str | Path) -> Path:
        """Write the comparison to the new HTML file `path`, and return that path."""
        from morrow.comparison.page import render_comparison_page

        page, path = render_comparison_page(self), Path(path).expanduser()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8", newline="\n") as file:
                file.write(page)
        except OSError as error:
            raise SettingsError(
                f"Cannot write {path}: {error.strerror or error}. Give --out a new file."
            ) from None
        return path

    def __repr__(self) -> str:
        return format_comparison(self)


def compare(*runs: Results | str | Path) -> RunComparison:
    """Compare `runs` on their common dates, testing each row against its counterpart in the first.

    Each of the 2 to 100 `runs` is a `Run` or the path of a run directory. Raises `SettingsError` if they
    differ in bar frequency or have fewer than two test dates in common.
    """
    if not 2 <= len(runs) <= MAX_RUNS:
        raise SettingsError(f"Give 2 to {MAX_RUNS} runs to compare, not {len(runs)}.")
    results = [run if isinstance(run, Results) else read_results(run, include_trades=False) for run in runs]
    runs_by_label = dict(zip(_make_labels(results), results, strict=True))
    dates = _find_common_dates(runs_by_label)
    backtests = {label: run for label, run in runs_by_label.items() if run.summary["traded"]}
    forecasts, table, growth, tries = compare_forecasts(runs_by_label), pd.DataFrame(), pd.DataFrame(), 0
    start, end = format_timestamp(dates[0]), format_timestamp(dates[-1])
    verdict = [f"The {len(runs)} runs share {len(dates):,} dates, from {start} to {end}."]
    verdict += describe_forecasts(forecasts)
    if backtests:
        trading = compare_trading(backtests, dates)
        sentences, named_accounts = describe_trading(trading.table, trading.trial_count)
        table, growth, tries = trading.table, trading.growth[named_accounts], trading.trial_count
        verdict += sentences
        if trading.has_different_rates:
            verdict.append(
                f"The risk-free rates differ, so every Sharpe ratio uses that of {next(iter(backtests))}, "
                "also for the interest that cash earned at that rate."
            )
    settings = compare_settings(runs_by_label)
    return RunComparison(list(runs_by_label), dates, verdict, settings, forecasts, table, growth, tries)


def _make_labels(runs: Sequence[Results]) -> list[str]:
    """Return the names of the runs' directories, numbered if they are not unique."""
    names = [run.path.resolve().name if run.path else "run" for run in runs]
    if len({*names, "setting"}) > len(names):
        return names
    return [f"{name} {number}" for number, name in enumerate(names, 1)]


def _find_common_dates(runs: dict[str, Results]) -> pd.DatetimeIndex:
    """Return the test dates that all `runs` have."""
    frequencies = [run.summary["periods_per_year"] for run in runs.values()]
    if max(frequencies) > _MAX_FREQUENCY_RATIO * min(frequencies):
        raise SettingsError(
            f"The runs have {min(frequencies):g} and {max(frequencies):g} bars a year. "
            "Compare runs of one frequency."
        )
    dates_by_run = [
        (run.benchmark if run.summary["traded"] else run.forecasts)["date"].unique() for run in runs.values()
    ]
    if len(dates := reduce(np.intersect1d, dates_by_run)) < 2:
        test_periods = (
            f"{label} from {run.summary['test_start']} to {run.summary['last_date']}"
            for label, run in runs.items()
        )
        raise SettingsError(
            f"The runs share no test period: {', '.join(test_periods)}. Give them the same --test-start."
        )
    return pd.DatetimeIndex(dates)
