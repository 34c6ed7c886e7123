"""Read DataFrames and Parquet data through Arrow, and store DataFrames as Parquet.

A DataFrame and its stored copy are converted through the same Arrow table, so they load alike.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from datafeeds.common.column_names import ROLE_ALIASES, match_alias
from datafeeds.common.errors import DataError
from datafeeds.tables.files import MAX_BYTES, check_limit, check_shape, read_file_bytes
from datafeeds.tables.raw_table import RawTable, join_field_and_symbol


def format_frame_name(field: str, source_index: int) -> str:
    """Return the name of the DataFrame at `source_index` of the setting `field`: data, data2, ..."""
    return f"{field}{source_index + 1}" if source_index else field


def convert_frames(source: Any, name: str) -> dict[str, RawTable]:
    """Convert `source`, a DataFrame, Series or dict of them, to raw tables by stem.

    The stems derive from `name`, and equal those of the files that `store_frames` writes.
    """
    return {
        stem: _convert_arrow_table("DataFrame", table)
        for stem, table in _build_arrow_tables(source, name).items()
    }


def store_frames(source: Any, directory: Path, name: str) -> Path:
    """Write `source` under `directory` as Parquet, and return the path that reads it back.

    A DataFrame or Series becomes the file `name`.parquet, and a dict of them the subdirectory `name`.
    """
    from pyarrow import parquet

    output_directory = directory / name if isinstance(source, dict) else directory
    output_directory.mkdir(parents=True, exist_ok=True)
    for stem, table in _build_arrow_tables(source, name).items():
        parquet.write_table(table, output_directory / f"{stem}.parquet")
    return output_directory if isinstance(source, dict) else output_directory / f"{name}.parquet"


def _convert_arrow_table(format_name: str, table: pa.Table) -> RawTable:
    """Convert an Arrow `table` to a raw table whose format is described as `format_name`."""
    columns = [_simplify_column_type(column.combine_chunks()) for column in table.columns]
    return RawTable(format_name, table.column_names, columns, np.arange(len(table)) + 1)


def _simplify_column_type(column: pa.Array) -> pa.Array:
    """Cast `column` to numbers, timestamps or strings; nested and extension types become empty."""
    data_type = column.type
    if pa.types.is_dictionary(data_type):
        values = _simplify_column_type(column.dictionary)
        if values.type == pa.string():
            byte_count = pc.sum(pc.binary_length(values).take(column.indices), min_count=0).as_py()
            check_limit(byte_count, MAX_BYTES, "decompressed bytes")
        return _simplify_column_type(values.take(column.indices))
    if pa.types.is_integer(data_type) or pa.types.is_floating(data_type) or pa.types.is_timestamp(data_type):
        return column
    if pa.types.is_decimal(data_type):  # as a string, 1.234 could be parsed as 1234
        return column.cast(pa.string()).cast(pa.float64())
    if pa.types.is_nested(data_type) or isinstance(data_type, pa.BaseExtensionType):
        return pa.repeat("", len(column))
    return column.cast(pa.string()).fill_null("")


def _build_arrow_tables(source: Any, name: str) -> dict[str, pa.Table]:
    """Convert a frame, or a dict of frames by symbol, to Arrow tables by stem."""
    if not isinstance(source, dict):
        return {name: _flatten_frame(source)}
    return {
        f"{name}-{number:05d}": _convert_symbol_frame(key, source[key])
        for number, key in enumerate(source, 1)
    }


def _convert_symbol_frame(symbol: str, frame: Any) -> pa.Table:
    """Convert `frame` to an Arrow table whose values all belong to `symbol`."""
    if isinstance(frame, pd.Series):
        return _flatten_frame(frame.rename(symbol))
    if isinstance(frame.columns, pd.MultiIndex):  # yfinance uses one even for a single ticker
        field_level = max(range(frame.columns.nlevels), key=lambda level: len(frame.columns.unique(level)))
        frame = frame.set_axis(frame.columns.get_level_values(field_level), axis=1)
    table = _flatten_frame(frame)
    kept_indices = [
        index
        for index, name in enumerate(table.column_names)
        if match_alias(name) not in ROLE_ALIASES["symbol"]
    ]
    return table.select(kept_indices).append_column("symbol", pa.repeat(symbol, len(table)))


def _flatten_frame(frame: Any) -> pa.Table:
    """Convert `frame` to an Arrow table with its index levels as columns, except unnamed integers."""
    if isinstance(frame, pd.Series):
        frame = frame.to_frame("value" if frame.name is None else frame.name)
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    kept_levels = [level for level in levels if level.name is not None or level.dtype.kind not in "iu"]
    named_columns = [(level.name, level) for level in kept_levels if level.name not in list(frame.columns)]
    named_columns += list(frame.items())
    return pa.table(
        [_to_arrow_array(values) for _, values in named_columns],
        names=[_format_column_label(name) for name, _ in named_columns],
    )


def _format_column_label(name: Any) -> str:
    if isinstance(name, tuple) and len(name) == 2:
        return join_field_and_symbol(*map(str, name))
    return "" if name is None else str(name)


def _to_arrow_array(values: Any) -> pa.Array:
    """Convert pandas `values` to Arrow: periods to their start times, mixed types to strings."""
    if isinstance(values.dtype, pd.PeriodDtype):
        return pa.array(pd.PeriodIndex(values).to_timestamp())
    try:
        return pa.array(values, from_pandas=True)
    except pa.ArrowException, OverflowError, TypeError:  # an object column of mixed types
        return pa.array(values.astype("string"), from_pandas=True)


def read_parquet(content: bytes) -> RawTable:
    """Read the bytes `content` of a Parquet file as a raw table."""
    with _translate_parquet_errors():
        return _convert_arrow_table("Parquet", _decode_parquet(content))


def read_partitioned_parquet(directory: Path) -> RawTable:
    """Read the partitioned Parquet dataset in `directory` as one raw table.

    A Hive-style `key=value` subdirectory adds a string column, which preserves leading zeros.
    """
    parts, row_count, byte_count = [], 0, 0
    with _translate_parquet_errors():
        for file in sorted(directory.rglob("*.parquet")):
            names = file.relative_to(directory).parts
            if any(name.startswith((".", "_")) for name in names) or not file.is_file():
                continue
            part = _decode_parquet(read_file_bytes(file))
            for key, _, value in (name.partition("=") for name in names[:-1]):
                if value and key not in part.column_names:
                    part = part.append_column(key, pa.repeat(unquote(value), len(part)))
            parts.append(part)
            check_shape(row_count := row_count + len(part), part.num_columns)
            check_limit(byte_count := byte_count + part.nbytes, MAX_BYTES, "decompressed bytes")
        return _convert_arrow_table(
            "partitioned Parquet", pa.concat_tables(parts, promote_options="permissive")
        )


@contextmanager
def _translate_parquet_errors() -> Iterator[None]:
    """Re-raise the errors that corrupt Parquet data causes as `DataError`."""
    try:
        yield
    except MemoryError:
        raise
    except pa.ArrowException, OSError, ValueError:
        raise DataError("the Parquet data is corrupt or truncated. Export it again.") from None


def _decode_parquet(content: bytes) -> pa.Table:
    """Decode and validate Parquet `content`; raise `DataError` if its metadata exceeds the size limits.

    String columns are dictionary-encoded, pandas periods become timestamps, and an unnamed index is named "".
    """
    from pyarrow import parquet

    metadata = parquet.read_metadata(pa.BufferReader(content))
    check_shape(metadata.num_rows, metadata.num_columns)
    byte_count = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    check_limit(byte_count, MAX_BYTES, "decompressed bytes")
    string_columns = [column.path for column in metadata.schema if column.physical_type == "BYTE_ARRAY"]
    file = parquet.ParquetFile(pa.BufferReader(content), read_dictionary=string_columns)
    table = file.read(use_threads=False)
    table.validate(full=True)
    names = ["" if name.startswith("__index_level_") else name for name in table.column_names]
    return _convert_period_columns(table).rename_columns(names)


def _convert_period_columns(table: pa.Table) -> pa.Table:
    """Convert pandas period columns, stored as ordinals with a unit in the metadata, to timestamps."""
    for column in (table.schema.pandas_metadata or {}).get("columns", []):
        numpy_type, index = column["numpy_type"], table.schema.get_field_index(str(column["field_name"]))
        if numpy_type.startswith("period[") and index >= 0:
            ordinals = table[index].cast(pa.int64()).fill_null(pd.NaT.value).to_numpy()
            periods = pd.PeriodIndex.from_ordinals(ordinals, freq=pd.PeriodDtype(numpy_type).freq)
            table = table.set_column(index, table.column_names[index], pa.array(periods.to_timestamp()))
    return table
