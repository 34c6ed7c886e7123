"""Read CSV and other delimited text, detecting the encoding, delimiter and header."""

import csv
import io
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice

import chardetng_py
import numpy as np
import pyarrow as pa
import webencodings
from pyarrow import csv as arrow_csv

from datafeeds.common.errors import DataError
from datafeeds.tables.files import MAX_CELLS, MAX_COLUMNS, MEGABYTE, check_limit, check_shape
from datafeeds.tables.raw_table import (
    DATE_PATTERN,
    MAX_HEADER_SEARCH_ROWS,
    RawTable,
    TableHeader,
    find_header,
    score_header_rows,
)
from datafeeds.tables.sections import has_text_rows, split_sections

DELIMITER_NAMES = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar"}
MAX_LINE_LENGTH = MEGABYTE


def read_delimited_text(content: bytes, role_overrides: Mapping[str, str]) -> list[RawTable]:
    """Read the bytes `content` of a delimited text file, and return its sections.

    `role_overrides` maps normalized headers to the roles given in `--columns`.
    """
    content = _transcode_to_utf8(content)
    try:
        return _parse_delimited_text(content, role_overrides)
    except csv.Error as error:
        raise DataError(f"invalid CSV ({error}). Check for an unclosed quote.") from None


def _transcode_to_utf8(content: bytes) -> bytes:
    """Decode `content` as a web browser does, and encode it as UTF-8."""
    # Numbers are most of a table and are alike in every encoding, so the detector does not need them.
    encoding = chardetng_py.detect(content.translate(None, b"0123456789."), allow_utf8=True)
    try:
        text, _ = webencodings.decode(content, encoding, "strict")
    except UnicodeError, LookupError:
        raise DataError(
            "the file is not text, a workbook or a Parquet file. Save it as CSV in UTF-8."
        ) from None
    return text.encode()


def _parse_delimited_text(content: bytes, role_overrides: Mapping[str, str]) -> list[RawTable]:
    """Detect the delimiter and header of UTF-8 `content`, and parse its sections."""
    head = list(islice(_iter_lines(content), MAX_HEADER_SEARCH_ROWS))
    if not any(line.strip() for line in head):
        raise DataError("the file is empty. Export it again.")
    if head[0].lstrip().lower().startswith(("<!doctype", "<html", "<?xml", "{", "[{")):
        raise DataError("the file contains HTML, XML or JSON, not a table. Export it again as CSV.")
    head_text = "".join(head)
    rows_by_delimiter = {
        candidate: [_split_line(line, candidate) for line in head]
        for candidate in DELIMITER_NAMES
        if candidate in head_text
    }
    delimiter = max(
        rows_by_delimiter,
        key=lambda candidate: max(score_header_rows(rows_by_delimiter[candidate], role_overrides)),
        default=",",
    )
    head_rows = rows_by_delimiter.get(delimiter, [])
    header = find_header(head_rows, role_overrides)
    if len(content) * len(header.names) > MAX_CELLS or len(header.names) > MAX_COLUMNS:
        check_shape(max(content.count(b"\n"), content.count(b"\r")), len(header.names))
    body = memoryview(content)[len("".join(head[: header.row_count]).encode()) :]
    delimiter = _detect_body_delimiter(head[header.row_count :], delimiter, len(header.names))
    format_name = f"{DELIMITER_NAMES[delimiter]}-separated text"
    preamble = head_rows[: header.row_count]
    raw_table = (
        None if delimiter + ' "' in head_text else _parse_with_arrow(format_name, header, body, delimiter)
    )
    if raw_table is None or has_text_rows(raw_table):
        rows = csv.reader(_iter_lines(bytes(body)), delimiter=delimiter, skipinitialspace=True)
        sections = split_sections(format_name, header, chain(preamble, rows), role_overrides)
        if content.endswith((b"\n", b"\r")):  # a short last row then only omits empty cells
            sections[-1] = replace(sections[-1], is_truncated=False)
    else:
        leading_sections = split_sections(format_name, header, preamble, role_overrides)
        sections = [*(section for section in leading_sections if len(section.line_numbers)), raw_table]
    if b'"' in content:
        _check_quotes_closed(sections[-1])
        return sections
    return [replace(section, has_unquoted_commas=delimiter == ",") for section in sections]


def _detect_body_delimiter(lines: list[str], header_delimiter: str, column_count: int) -> str:
    """Return the delimiter of the data `lines`, which in some exports is not `header_delimiter`."""
    row = next(filter(DATE_PATTERN.match, lines), header_delimiter)
    matching = (
        candidate for candidate in DELIMITER_NAMES if len(_split_line(row, candidate)) == column_count
    )
    return header_delimiter if header_delimiter in row else next(matching, header_delimiter)


def _iter_lines(content: bytes) -> Iterator[str]:
    """Yield the lines of UTF-8 `content` with their endings; raise `DataError` beyond `MAX_LINE_LENGTH`."""
    file = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="")
    while line := file.readline(MAX_LINE_LENGTH + 1):
        check_limit(len(line), MAX_LINE_LENGTH, "characters per line")
        yield line


def _split_line(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _parse_with_arrow(
    format_name: str, header: TableHeader, body: memoryview, delimiter: str
) -> RawTable | None:
    """Fast path: parse `body` with Arrow, or return `None` if its rows differ in length."""
    names = [str(column) for column in range(len(header.names))]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(body),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=16 * MEGABYTE),
            arrow_csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    columns = [
        column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns
    ]
    return RawTable(format_name, header.names, columns, np.arange(len(table)) + header.row_count + 1)


def _check_quotes_closed(raw_table: RawTable) -> None:
    """Reject an unclosed quote, which puts the rest of the file into one cell of the last row."""
    if len(raw_table.line_numbers) and any(
        len(column[-1].as_py().splitlines()) > 2 for column in raw_table.columns
    ):
        raise DataError(f"row {raw_table.line_numbers[-1]} has an unclosed quote. Close or remove it.")
