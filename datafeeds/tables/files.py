"""Locate table files and read their bytes, within size limits."""

import io
import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from isal import igzip, igzip_lib

from datafeeds.common.errors import DataError

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".gz", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".parquet", ".pq")
DOUBTS_FILE_STEM = "morrow-doubts"
IGNORED_PREFIXES = (".", "~$", DOUBTS_FILE_STEM)
MEGABYTE = 1 << 20
MAX_BYTES = 1024 * MEGABYTE
MAX_CELLS = 100_000_000
MAX_COLUMNS = 30_000
MAX_COMPRESSION_RATIO = 100
MIN_DECOMPRESSION_LIMIT = 64 * MEGABYTE
"""Bytes to which any file may decompress, whatever its compression ratio."""


def expand_path(source: str) -> Path:
    """Return `source` as a path, with a leading `~` expanded."""
    return Path(os.path.expanduser(source))  # noqa: PTH111 (Path.expanduser raises on unknown users)


def is_file(source: str) -> bool:
    """Return whether `source` names an existing regular file."""
    return os.path.isfile(expand_path(source))  # noqa: PTH113 (Path.is_file raises on overlong names)


def find_table_files(source: str, option: str) -> tuple[list[Path], list[str]]:
    """Return the table paths at `source`, a file or directory, and the names of the skipped entries.

    `option` is the command-line option to name in errors.
    """
    path = expand_path(source)
    if is_file(source):
        return [path], []
    try:
        if _is_partitioned_parquet(path):
            return [path], []
        if instrument_directories := _find_qlib_instruments(path):
            return instrument_directories, []
        entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith(IGNORED_PREFIXES))
    except FileNotFoundError, NotADirectoryError, ValueError:
        raise DataError(f"There is no file or directory named {source}. Check {option}.") from None
    except OSError as error:
        raise DataError(f"Cannot open {source}: {error.strerror}. Check {option}.") from None
    table_paths = [entry for entry in entries if _is_table(entry)]
    if not table_paths:
        raise DataError(f"{source} contains no {', '.join(TABLE_SUFFIXES)} files. Check {option}.")
    return table_paths, [entry.name for entry in sorted(set(entries) - set(table_paths))]


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES and (path.is_file() or _is_partitioned_parquet(path))


def _is_partitioned_parquet(directory: Path) -> bool:
    """Return whether `directory` is a partitioned Parquet dataset, as Arrow, Spark and Dask write."""
    parts = chain(directory.glob("*=*/**/*.parquet"), directory.glob("part[-.]*.parquet"))
    return next(parts, None) is not None


def is_qlib_instrument(directory: Path) -> bool:
    """Return whether `directory` holds one instrument's features in a qlib data directory."""
    return directory.parent.name == "features" and next(directory.glob("[!.]*.*.bin"), None) is not None


def _find_qlib_instruments(directory: Path) -> list[Path]:
    """Return the instruments' subdirectories if `directory` is a qlib data directory."""
    return sorted(filter(is_qlib_instrument, directory.glob("features/*/")))


def get_table_stem(path: Path) -> str:
    """Return the file name of `path` without its table suffixes, such as `.csv.gz`."""
    while path.suffix.lower() in TABLE_SUFFIXES:
        path = path.with_suffix("")
    return path.name


def read_file_bytes(path: Path) -> bytes:
    """Return the content of `path`, decompressed if it is gzip data."""
    try:
        check_limit(path.stat().st_size, MAX_BYTES, "bytes")
        content = path.read_bytes()
        return _decompress_gzip(content) if content.startswith(b"\x1f\x8b") else content
    except igzip.BadGzipFile, EOFError, igzip_lib.IsalError:  # type: ignore[misc]  # incorrect stub
        raise DataError("the gzip data is corrupt or truncated. Download it again.") from None
    except OSError as error:
        raise DataError(f"the file cannot be opened: {error.strerror}.") from None


def compute_decompression_limit(compressed_size: int) -> int:
    """Return the maximum size, in bytes, to which `compressed_size` bytes may decompress."""
    return min(MAX_BYTES, max(MIN_DECOMPRESSION_LIMIT, MAX_COMPRESSION_RATIO * compressed_size))


def check_limit(count: int, limit: int, unit: str) -> None:
    """Raise `DataError` if `count` exceeds `limit`; `unit` names what is counted."""
    if count > limit:
        raise DataError(
            f"the table exceeds the limit of {limit:,} {unit}, with at least {count:,}. "
            "Split it into smaller uncompressed files."
        )


def check_shape(row_count: int, column_count: int) -> None:
    """Raise `DataError` if a `row_count` by `column_count` table has too many columns or cells."""
    check_limit(column_count, MAX_COLUMNS, "columns")
    check_limit(row_count * column_count, MAX_CELLS, "cells")


def _decompress_gzip(compressed: bytes) -> bytes:
    """Decompress gzip data, rejecting a decompression bomb before it is held in memory."""
    limit, size, chunks = compute_decompression_limit(len(compressed)), 0, []
    for chunk in _iter_gzip_chunks(compressed):
        size += len(chunk)
        check_limit(size, limit, "decompressed bytes")
        if size <= MIN_DECOMPRESSION_LIMIT:  # larger data is validated first, and then decompressed again
            chunks.append(chunk)
    return b"".join(chunks if size <= MIN_DECOMPRESSION_LIMIT else _iter_gzip_chunks(compressed))


def _iter_gzip_chunks(compressed: bytes) -> Iterator[bytes]:
    with igzip.open(io.BytesIO(compressed)) as file:
        while chunk := file.read(MEGABYTE):
            yield chunk
