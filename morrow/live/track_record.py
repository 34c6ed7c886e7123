"""The log of a run's live forecasts, and their accuracy compared with the backtest's."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import ndtri

from datafeeds.common.calendars import format_timestamp
from datafeeds.common.csv_io import read_written_csv, write_csv
from datafeeds.common.errors import RunDirectoryError
from datafeeds.cross_section import MIN_CROSS_SECTION_SIZE, CrossSection
from datafeeds.trading.conditions import TradingConditions
from morrow.metrics.accuracy import RealizedOutcomes
from morrow.metrics.intervals import LEVELS
from morrow.results.atomic_files import replace_file
from morrow.results.output_directory import make_safe_file_names
from morrow.results.tables import Results

TRACK_RECORD_COLUMNS = ["measure", "days", "live", "backtest", "low", "high", "days_to_tell"]
_Z_95 = ndtri(0.975)
RatioMetric = tuple[str, np.ndarray, np.ndarray, float | None, int]
"""A name, each date's numerator and denominator, the no-skill ratio, and the horizon in bars."""


@dataclass(frozen=True)
class ForecastLog:
    """An append-only log of one predictor's live forecasts: one CSV file per date in `directory`."""

    directory: Path

    @classmethod
    def from_run(cls, run: Results, predictor: str) -> ForecastLog:
        """Return the log of `predictor`, under `live/` in the directory of the saved `run`."""
        assert run.path
        return cls(run.path / "live" / make_safe_file_names(run.predictors)[run.predictors.index(predictor)])

    def append_forecasts(self, forecasts: pd.DataFrame) -> Path:
        """Add `forecasts`, which all have one date, to that date's file atomically, and return its path.

        Symbols already in the file keep their first forecast, so none is revised with hindsight.
        """
        path = (
            self.directory / f"{make_safe_file_names([format_timestamp(forecasts['date'].iloc[0])])[0]}.csv"
        )
        if path.exists():
            logged = _read_log_file(path, list(forecasts))
            forecasts = pd.concat([logged, forecasts]).drop_duplicates("symbol")
            if len(forecasts) == len(logged):
                return path
        with replace_file(path) as temporary_path:
            write_csv(forecasts, temporary_path)
        return path

    def read_forecasts(self, columns: list[str]) -> pd.DataFrame:
        """Return the `columns` of all logged forecasts, with one row per date and symbol."""
        # A predictor called "account" shares its directory with the live account's tables.
        tables = [_read_log_file(path, columns) for path in sorted(self.directory.glob("[0-9]*.csv"))]
        return (
            pd.concat(tables).drop_duplicates(["date", "symbol"]) if tables else pd.DataFrame(columns=columns)
        )


def _read_log_file(path: Path, columns: list[str]) -> pd.DataFrame:
    """Return the `columns` of the log file `path`. Raise `RunDirectoryError` if it is malformed."""
    try:
        table = read_written_csv(path)[columns]
        if table["date"].dtype.kind == "M" and table["symbol"].dtype.kind == "O":
            return table.astype({name: float for name in columns if name not in ("date", "symbol", "rank")})
    except OSError, ValueError, KeyError:
        pass
    raise RunDirectoryError(f"{path} was edited or saved again by a spreadsheet. Restore it, or delete it.")


def compute_track_record(
    live_forecasts: pd.DataFrame,
    backtest_forecasts: pd.DataFrame,
    conditions: TradingConditions,
    realized: RealizedOutcomes,
) -> pd.DataFrame:
    """Return one row for each accuracy metric with a live outcome, beside its backtest value.

    `low` to `high` is the 95% prediction interval for a record of this length if the backtest's value
    still holds. Each date is one observation, because assets are correlated. `days_to_tell` is the
    record length at which the no-skill value falls outside that interval.

    Args:
        live_forecasts: The logged forecasts, with the columns of `forecasts.csv`.
        backtest_forecasts: The run's out-of-sample forecasts, with the same columns.
        conditions: The market and its tradable returns.
        realized: The realized next-bar returns.
    """
    backtest_terms = {
        metric[0]: metric[1:3] for metric in _iter_ratio_metrics(backtest_forecasts, conditions, realized)
    }
    rows = []
    for name, numerators, denominators, null_value, horizon in _iter_ratio_metrics(
        live_forecasts, conditions, realized
    ):
        if (
            (live_day_count := int(np.count_nonzero(denominators)))
            and name in backtest_terms
            and np.count_nonzero(backtest_terms[name][1]) > 1
        ):
            backtest_value, daily_std, backtest_day_count = _estimate_ratio(*backtest_terms[name])
            margin = (
                _Z_95
                * daily_std
                * np.sqrt(horizon * (1 / max(live_day_count, horizon) + 1 / backtest_day_count))
            )
            edge = np.nan if null_value is None else backtest_value - null_value
            required_days = np.ceil(horizon * (_Z_95 * daily_std / edge) ** 2) if edge else np.nan
            rows.append(
                (
                    name,
                    live_day_count,
                    numerators.sum() / denominators.sum(),
                    backtest_value,
                    backtest_value - margin,
                    backtest_value + margin,
                    required_days,
                )
            )
    return pd.DataFrame(rows, columns=TRACK_RECORD_COLUMNS)


def _estimate_ratio(numerators: np.ndarray, denominators: np.ndarray) -> tuple[float, float, int]:
    """Return the ratio of sums, its per-date standard deviation (delta method) and the date count."""
    numerators, denominators = numerators[denominators > 0], denominators[denominators > 0]
    ratio = numerators.sum() / denominators.sum()
    return ratio, (numerators - ratio * denominators).std(ddof=1) / denominators.mean(), len(denominators)


def _iter_ratio_metrics(
    table: pd.DataFrame, conditions: TradingConditions, realized: RealizedOutcomes
) -> Iterator[RatioMetric]:
    """Yield the hit rate, relative squared error, interval coverages and rank ICs of `table`."""
    market = conditions.market
    bar_indices = market.dates.get_indexer(pd.Index(table["date"]))
    asset_indices = pd.Index(market.symbols).get_indexer(pd.Index(table["symbol"]))
    is_in_market = (bar_indices >= 0) & (asset_indices >= 0)
    table, cells = table[is_in_market], (bar_indices[is_in_market], asset_indices[is_in_market])
    actual, expected = realized.returns[cells], table["forecast_return"].to_numpy(float)

    def sum_by_date(values: np.ndarray) -> np.ndarray:
        return np.bincount(cells[0], np.where(np.isfinite(actual), values, 0), len(market))

    sign_agreement = np.sign(actual) * np.sign(expected)
    yield "Direction right", sum_by_date(sign_agreement > 0), sum_by_date(sign_agreement != 0), 0.5, 1
    yield "Squared error over naive", sum_by_date((actual - expected) ** 2), sum_by_date(actual**2), 1, 1
    for level in (candidate for candidate in LEVELS if f"upper_{candidate}" in table):
        width = np.log(table[f"upper_{level}"] / table["forecast_close"]).to_numpy(float)
        is_covered = np.abs(actual - expected) <= width
        yield (
            f"Inside the {level}% interval",
            sum_by_date(is_covered),
            sum_by_date(np.isfinite(width)),
            None,
            1,
        )
    for name in table.filter(regex=r"^tradable_\d+$"):
        horizon, panel = int(str(name).rpartition("_")[2]), np.full(market.close.shape, np.nan)
        panel[cells] = table[name]
        ic = _compute_rank_ics(panel, conditions.compute_tradable_returns(horizon))
        yield f"Rank IC, horizon {horizon}", np.nan_to_num(ic), np.isfinite(ic) * 1.0, 0, horizon


def _compute_rank_ics(forecasts: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """Return each date's Spearman correlation of two panels of shape (bars, assets)."""
    is_valid = np.isfinite(forecasts + returns)
    cross_section = CrossSection(is_valid & (is_valid.sum(axis=1, keepdims=True) >= MIN_CROSS_SECTION_SIZE))
    return cross_section.compute_correlations(
        *(cross_section.compute_ranks(cross_section.take_cells(panel)) for panel in (forecasts, returns))
    )
