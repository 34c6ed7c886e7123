"""Writing a run directory, and reading it back with checksum verification."""

import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from datafeeds.common.csv_io import read_written_csv, write_csv
from datafeeds.common.errors import RunDirectoryError
from morrow.results.checksums import SETTINGS_FILE, compute_checksum, verify_checksums, write_checksums
from morrow.results.output_directory import SUMMARY_FILE, create_output_directory, make_safe_file_names
from morrow.results.tables import (
    FIRST_FORMAT,
    FORECASTING_TABLES,
    FORMAT_VERSION,
    OPTIONAL_COLUMNS,
    REQUIRED_COLUMNS,
    Results,
    create_empty_table,
)
from morrow.settings import Settings
from morrow.settings.toml_file import read_settings, write_settings

_WRITER_THREAD_COUNT = 2
_REQUIRED_SUMMARY_KEYS = (
    "traded",
    "predictors",
    "repeats",
    "symbols",
    "last_date",
    "data_hash",
    "index",
    "beats_naive",
    "verdict",
)


def write_results(results: Results, path: Path | None, pages: Iterable[tuple[str, str]]) -> Path:
    """Write `results` and each (file name, text) of `pages`, and return the run directory.

    The directory is `path`, or a new one under `./runs` if that is `None`.
    """
    with (
        create_output_directory(path, results.predictors[0]) as (staging_directory, directory),
        ExitStack() as stack,
    ):
        # Arrow and hashlib release the GIL, so the tables are written while the pages are rendered.
        executor = ThreadPoolExecutor(_WRITER_THREAD_COUNT)
        stack.callback(executor.shutdown, cancel_futures=True)
        tables = {f"{name}.csv": getattr(results, name) for name in _list_saved_tables(results.summary)}
        futures = {
            name: executor.submit(_write_table, table, staging_directory / name)
            for name, table in tables.items()
        }
        (staging_directory / "models").mkdir()
        for predictor, name in _map_model_files(results.summary).items():
            if predictor in results.models:
                np.savez(staging_directory / name, allow_pickle=False, **results.models[predictor])
        for name, page in pages:
            _write_text(staging_directory / name, page)
        write_settings(results.settings, staging_directory)
        _write_text(
            staging_directory / SUMMARY_FILE, json.dumps(results.summary, indent=2, allow_nan=False) + "\n"
        )
        model_files = [
            file for name, file in _map_model_files(results.summary).items() if name in results.models
        ]
        checksums = {name: future.result() for name, future in futures.items()}
        checksums |= {
            name: compute_checksum(staging_directory / name) for name in (*model_files, SUMMARY_FILE)
        }
        write_checksums(staging_directory, checksums)
    return directory


def _write_table(table: pd.DataFrame, file: Path) -> str:
    """Write `table` to `file`, and return the file's checksum."""
    write_csv(table, file)
    return compute_checksum(file)


def read_results(path: str | Path, include_trades: bool = True) -> Results:
    """Read the run directory at `path`. Raise `RunDirectoryError` if it is missing, incomplete or corrupt.

    Without `include_trades`, the large tables of trades and weights are neither read nor verified.
    """
    directory = Path(path).expanduser()
    if not (directory / SUMMARY_FILE).is_file():
        cause = (
            f"it has no {SUMMARY_FILE}, so it is unfinished or not a run"
            if directory.is_dir()
            else "no such directory"
        )
        raise RunDirectoryError(
            f"Cannot open the run {directory}: {cause}. Give the directory that a finished run printed."
        )
    try:
        summary = _read_summary(directory)
        models = {name: directory / file for name, file in _map_model_files(summary).items()}
        skipped_names = () if include_trades else ("trades", "round_trips", "weights")
        names = [name for name in _list_saved_tables(summary) if name not in skipped_names]
        tables = {name: _read_table(directory, name) for name in names}
        verify_checksums(directory, [f"{name}.csv" for name in skipped_names])
        return Results(
            _read_run_settings(directory),
            summary,
            models={name: _read_model(file) for name, file in models.items() if file.exists()},
            path=directory,
            **{name: create_empty_table(name) for name in REQUIRED_COLUMNS} | tables,
        )
    except (OSError, ValueError, KeyError, TypeError) as error:
        remedy = "Repeat it with --config and its settings.toml."
        cause = f"{SUMMARY_FILE} lacks {error}" if isinstance(error, KeyError) else str(error)
        raise RunDirectoryError(f"The run {directory} is damaged ({cause}). {remedy}") from error


def _read_run_settings(directory: Path) -> Settings:
    """Return the settings with which the run in `directory` was made.

    A settings.toml without the key `neutral` predates the default of `swap`, so its top-k had no limit.
    """
    settings = read_settings(directory / SETTINGS_FILE)
    is_unlimited = "neutral" not in settings.model_fields_set and "top-k" in settings.strategy
    return settings.model_copy(update={"swap": settings.swap or 0}) if is_unlimited else settings


def _read_summary(directory: Path) -> dict[str, Any]:
    """Read summary.json in `directory`, and check its format version."""
    try:
        summary = json.loads((directory / SUMMARY_FILE).read_text(encoding="utf-8"))
    except ValueError as error:
        raise ValueError(f"{SUMMARY_FILE}: {error}") from None
    format_version = summary.get("format") if isinstance(summary, dict) else None
    if format_version not in range(1, FORMAT_VERSION + 1):
        raise RunDirectoryError(
            f"{directory / SUMMARY_FILE} has format {format_version}, and this version of Morrow reads "
            f"up to {FORMAT_VERSION}. Open it with the version that wrote it."
        )
    if missing_keys := [key for key in _REQUIRED_SUMMARY_KEYS if key not in summary]:
        raise ValueError(f"{SUMMARY_FILE} lacks {', '.join(missing_keys)}")
    return summary


def _list_saved_tables(summary: dict[str, Any]) -> list[str]:
    """Return the names of the tables that the run described by `summary` has on disk."""
    names = REQUIRED_COLUMNS if summary["traded"] else FORECASTING_TABLES
    return [name for name in names if FIRST_FORMAT.get(name, 1) <= summary["format"]]


def _read_table(directory: Path, name: str) -> pd.DataFrame:
    """Read the table `name` from `directory`, and check that it has its required columns."""
    try:
        table = read_written_csv(directory / f"{name}.csv")
    except ValueError as error:
        raise ValueError(f"{name}.csv: {error!s:.200}") from None
    table = table.assign(
        **{column: np.nan for column in OPTIONAL_COLUMNS.get(name, ()) if column not in table}
    )
    if missing := [column for column in REQUIRED_COLUMNS[name].split() if column not in table]:
        raise ValueError(f"{name}.csv lacks {', '.join(missing)}")
    return table


def _map_model_files(summary: dict[str, Any]) -> dict[str, str]:
    """Return the relative path of the weights file of each predictor in `summary`."""
    names = [*summary["predictors"], *summary["repeats"]]
    return {name: f"models/{file}.npz" for name, file in zip(names, make_safe_file_names(names), strict=True)}


def _read_model(file: Path) -> dict[str, np.ndarray]:
    """Read the arrays in the .npz `file`, without unpickling anything."""
    try:
        with np.load(file, allow_pickle=False) as arrays:
            return dict(arrays)
    except ValueError, EOFError, BadZipFile:  # NumPy's own message advises unpickling it
        raise ValueError(f"{file.name} is not a file of arrays") from None


def _write_text(file: Path, text: str) -> None:
    file.parent.mkdir(exist_ok=True)
    file.write_text(text, encoding="utf-8", newline="\n")
