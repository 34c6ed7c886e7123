"""The CSV files that commands write outside a run directory."""

from pathlib import Path

import pandas as pd

from datafeeds.common.csv_io import write_csv
from datafeeds.common.errors import SettingsError, UserError
from datafeeds.prices.anomalies import UnresolvedAnomalyError
from datafeeds.tables.files import DOUBTS_FILE_STEM
from morrow.results.output_directory import find_unused_path


def check_output_is_new(path: Path | None) -> None:
    """Raise `SettingsError` if `path` exists. A `path` of None is accepted."""
    if path and path.exists():
        raise SettingsError(f"{path} exists, and nothing is overwritten. Give --out a new file.")


def save_table(table: pd.DataFrame, path: Path) -> None:
    """Write `table` to the CSV file `path`, creating its directory. Raise `SettingsError` on failure."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_csv(table, path)
    except OSError as error:
        raise SettingsError(
            f"Cannot write {path}: {error.strerror or error}. Give --out a file that you can write."
        ) from None


def save_anomalies(error: UserError) -> str:
    """Write the unresolved price anomalies of `error` to a CSV file in the working directory.

    Returns the text to append to the error message, which explains how to resolve them with
    `--doubts`. If `error` has fewer than two anomalies, writes nothing and returns "".
    """
    if not isinstance(error, UnresolvedAnomalyError) or len(error.anomalies) < 2:
        return ""
    path = find_unused_path(Path(), DOUBTS_FILE_STEM)
    try:
        write_csv(error.table, path)
    except OSError as write_error:
        return f" Cannot list them in {path.absolute()}: {write_error.strerror}."
    return (
        f"\nAll {len(error.anomalies):,} doubts are in {path}. Under answer, write real for a real move, "
        f"drop for a wrong bar, or a split such as 4 for 1 or 1 for 20. Then add --doubts {path}."
    )
