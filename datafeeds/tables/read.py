"""Read the files, directories and DataFrames that a setting names as source tables."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from datafeeds.common.column_names import parse_column_roles
from datafeeds.common.errors import DataError, SettingsError
from datafeeds.market import DataNote
from datafeeds.settings import DataSettings, is_frame
from datafeeds.tables.arrow_io import (
    convert_frames,
    format_frame_name,
    read_parquet,
    read_partitioned_parquet,
)
from datafeeds.tables.continuations import join_continuations
from datafeeds.tables.delimited_text import read_delimited_text
from datafeeds.tables.files import (
    expand_path,
    find_table_files,
    get_table_stem,
    is_file,
    is_qlib_instrument,
    read_file_bytes,
)
from datafeeds.tables.qlib_directory import read_qlib_instrument
from datafeeds.tables.raw_table import RawTable
from datafeeds.tables.sections import describe_section
from datafeeds.tables.source_table import SourceTable
from datafeeds.tables.symbols import format_names
from datafeeds.tables.workbooks import XLS_MAGIC, ZIP_MAGIC, read_workbook


def read_tables(sources: tuple[Any, ...], field: str, settings: DataSettings) -> Iterator[SourceTable]:
    """Yield the tables in `sources` one at a time, reading each file once.

    Args:
        sources: Paths of files or directories, DataFrames, Series, or dicts of frames by symbol.
        field: The name of the setting that holds `sources`, for error messages.
        settings: Parsing options, such as `columns`, `date_order` and `decimal`.
    """
    seen_paths: set[Path] = set()
    for source_index, source in enumerate(sources):
        if isinstance(source, str | Path):
            paths, skipped_names = find_table_files(str(source), _format_option_name(field))
            for path in paths:
                tables = [] if path.resolve() in seen_paths else _read_file_tables(path, settings)
                seen_paths.add(path.resolve())
                if skipped_names and tables:
                    tables[0].notes.append(
                        DataNote("", "skipped files", f"{source}: left out {format_names(skipped_names)}.")
                    )
                    skipped_names = []
                yield from tables
        elif isinstance(source, dict) or is_frame(source):
            raw_tables = convert_frames(source, format_frame_name(field, source_index))
            keys = source if isinstance(source, dict) else [_format_option_name(field)]
            for key, (name, raw_table) in zip(keys, raw_tables.items(), strict=True):
                yield SourceTable(f"The DataFrame for {key}", name, raw_table, settings)
        else:
            raise SettingsError(
                f"{_format_option_name(field)} needs a path or a pandas DataFrame, "
                f"not {type(source).__name__}."
            )


def read_table(source: Any, field: str, settings: DataSettings) -> SourceTable:
    """Read the single table in `source`, parsed with `settings`; errors name the setting `field`."""
    tables = read_tables((source,), field, settings)
    table, extra = next(tables, None), next(tables, None)
    if table is None or extra is not None:
        raise DataError(
            f"{_format_option_name(field)} takes one table: a single file, with a single sheet of data."
        )
    return table


def read_sections(source: Any, field: str, settings: DataSettings) -> list[SourceTable]:
    """Read each section of `source` as a table of its own, without joining or omitting any.

    `settings` gives the parsing options, and errors name the setting `field`.
    """
    if not (isinstance(source, str | Path) and is_file(str(source))):
        return [read_table(source, field, settings)]
    path = expand_path(str(source))
    with _prefix_errors(path):
        sheets = _read_sheets(path, parse_column_roles(settings.columns))
    return [
        SourceTable(*_get_table_names(path, sheet, len(sheets)), section, settings)
        for sheet, sections in sheets.items()
        for section in sections
    ]


def _format_option_name(field: str) -> str:
    return "--" + field.replace("_", "-")


@contextmanager
def _prefix_errors(path: Path) -> Iterator[None]:
    """Re-raise a `DataError` from the `with` block with `path` prefixed to its message."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{path}: {error}") from None


def _get_table_names(path: Path, sheet: str, sheet_count: int) -> tuple[str, str]:
    """Return the name and the stem of a table on `sheet`, one of `sheet_count` at `path`."""
    return (str(path), get_table_stem(path)) if sheet_count == 1 else (f"{path}, sheet {sheet}", sheet)


def _read_file_tables(path: Path, settings: DataSettings) -> list[SourceTable]:
    """Read the main table of each sheet at `path`, with a note for each omitted section."""
    with _prefix_errors(path):
        sheets = _read_sheets(path, parse_column_roles(settings.columns))
        joined_sheets = {sheet: join_continuations(sections) for sheet, sections in sheets.items()}
    tables = []
    for sheet, (raw_table, omitted_sections) in joined_sheets.items():
        tables.append(table := SourceTable(*_get_table_names(path, sheet, len(sheets)), raw_table, settings))
        if omitted_sections:
            descriptions = format_names(map(describe_section, omitted_sections))
            table.notes.append(DataNote("", "skipped tables", f"{table.name}: left out {descriptions}."))
    return tables


def _read_sheets(path: Path, role_overrides: Mapping[str, str]) -> dict[str, list[RawTable]]:
    """Detect the format of `path`, and return its sections by sheet name."""
    if is_qlib_instrument(path):
        instrument = read_qlib_instrument(path)
        return {"": [instrument]} if len(instrument.line_numbers) else {}
    if path.is_dir():
        return {"": [read_partitioned_parquet(path)]}
    content = read_file_bytes(path)
    if content.startswith((ZIP_MAGIC, XLS_MAGIC)):
        return read_workbook(content, role_overrides)
    if content.startswith(b"PAR1"):
        return {"": [read_parquet(content)]}
    return {"": read_delimited_text(content, role_overrides)}
