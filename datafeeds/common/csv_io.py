"""Lossless CSV writing and reading, with escaping against formula injection in spreadsheets."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

ROWS_PER_CHUNK = 50_000
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n", "'")
UNQUOTED_TEXT_PATTERN = re.compile(
    r"(?!(?:true|false|nan|inf|infinity)$)[^\W\d][^,;\t\"\r\n]*", re.IGNORECASE
)
CELL_PATTERN = re.compile(r'((?:"[^"]*")+|[^,\r\n]*)(,|\r?\n|)')


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write the columns of `frame` to `path`, without the index.

    Text that a spreadsheet would evaluate as a formula is prefixed with an apostrophe.
    """
    columns = [_convert_column(column) for _, column in frame.items()]
    with Path(path).open("wb") as file:
        file.write((",".join(_escape_cells([str(name) for name in frame.columns])) + "\n").encode())
        for start_index in range(0, len(frame), ROWS_PER_CHUNK):
            cells = [_format_cells(column.slice(start_index, ROWS_PER_CHUNK)) for column in columns]
            lines = pc.binary_join_element_wise(*cells, ",", null_handling="replace")
            text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0]
            file.write(text.as_buffer())
            file.write(b"\n")


def read_written_csv(path: Path) -> pd.DataFrame:
    """Read the file at `path`, written by `write_csv`, back into its frame. Empty text becomes missing."""
    with Path(path).open(encoding="utf-8", newline="") as file:
        cells = CELL_PATTERN.finditer(file.read(1 << 22))
    names = [_unescape_cell(cell) for cell in _read_row(cells)]
    # A text column that could be parsed as another type is quoted in every row, so the first row suffices.
    quoted_names = [name for name, cell in zip(names, _read_row(cells), strict=False) if cell.startswith('"')]
    table = csv.read_csv(
        str(path),
        parse_options=csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        convert_options=csv.ConvertOptions(
            column_types=dict.fromkeys(quoted_names, pa.string()), null_values=[""], strings_can_be_null=True
        ),
    )
    return pa.table([_restore_column(column) for column in table.columns], names=names).to_pandas()


def _convert_column(column: pd.Series) -> pa.Array:
    """Convert `column` to Arrow: numbers as they are, anything else as a dictionary of encoded cells."""
    if column.dtype.kind in "iub":
        return pa.array(column)
    if column.dtype.kind == "f":
        return pa.array(column.to_numpy(np.float64, na_value=np.nan), from_pandas=True)
    codes, values = pd.factorize(column)
    if column.dtype.kind == "M":
        cells = list(values.astype(str))
    elif pd.api.types.infer_dtype(values) in ("integer", "floating", "mixed-integer-float", "boolean"):
        cells = [str(value) for value in values]
    else:
        cells = _escape_cells([str(value) for value in values])
    missing_cell = '""' if cells and cells[0].startswith('"') else ""
    codes[codes < 0] = len(cells)
    return pa.DictionaryArray.from_arrays(
        codes.astype(np.min_scalar_type(len(cells))), [*cells, missing_cell]
    )


def _escape_cells(texts: list[str]) -> list[str]:
    """Escape and quote all `texts`, unless every one is safe without quotes."""
    if all(map(UNQUOTED_TEXT_PATTERN.fullmatch, texts)):
        return texts
    escaped = ("'" + text if text.startswith(FORMULA_PREFIXES) else text for text in texts)
    return ['"' + text.replace('"', '""') + '"' for text in escaped]


def _format_cells(column: pa.Array) -> pa.Array:
    """Cast `column` to strings, keeping the ".0" of integral floats."""
    cells = column.cast(pa.string())
    if not (pa.types.is_floating(column.type) and pc.any(pc.equal(pc.floor(column), column)).as_py()):
        return cells
    # Arrow formats 2.0 as 2, which would read back as an integer.
    is_integral = pc.ascii_is_decimal(pc.ascii_ltrim(cells, "-"))
    return pc.binary_join_element_wise(cells, pc.if_else(is_integral, ".0", ""), "")


def _read_row(cells: Iterator[re.Match[str]]) -> list[str]:
    """Consume the matches in `cells` up to the end of a row, and return their text."""
    row = []
    for cell in cells:
        row.append(cell[1])
        if cell[2] != ",":
            break
    return row


def _unescape_cell(cell: str) -> str:
    """Remove the quotes and the formula escape from `cell`."""
    return cell[1:-1].replace('""', '"').removeprefix("'") if cell.startswith('"') else cell


def _restore_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Undo the formula escapes in `column`, and normalise timestamp and all-null types."""
    if pa.types.is_string(column.type):
        return pc.if_else(pc.starts_with(column, "'"), pc.utf8_slice_codeunits(column, 1), column)
    if pa.types.is_temporal(column.type):
        return column.cast(pa.timestamp("us"))
    return column.cast(pa.float64()) if pa.types.is_null(column.type) else column
