"""Read Excel and OpenDocument workbooks."""

import io
import re
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice

from python_calamine import CalamineError, CalamineSheet, load_workbook

from datafeeds.common.errors import DataError
from datafeeds.tables.files import check_limit, check_shape, compute_decompression_limit
from datafeeds.tables.raw_table import MAX_HEADER_SEARCH_ROWS, RawTable, find_header, score_header_rows
from datafeeds.tables.sections import split_sections

ZIP_MAGIC, XLS_MAGIC = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_XLSX_WORKBOOK_PART = "xl/workbook.xml"


def read_workbook(content: bytes, role_overrides: Mapping[str, str]) -> dict[str, list[RawTable]]:
    """Read the data sheets in the bytes `content` of a workbook, as sections by sheet title.

    The data sheets are the one with the best header score, and any that recognize nearly as many
    columns. `role_overrides` maps normalized headers to the roles given in `--columns`.
    """
    try:
        _check_decompressed_size(content)
        with load_workbook(io.BytesIO(content)) as workbook:
            sheets = [
                workbook.get_sheet_by_name(title, load_merged_cells=False) for title in workbook.sheet_names
            ]
        uses_1904_epoch = _uses_1904_epoch(content)
    except (CalamineError, zipfile.BadZipFile, NotImplementedError, OSError, ValueError) as error:
        raise DataError(
            f"the file is a zip archive, or an encrypted, oversized or corrupt workbook ({error}). "
            "Extract it, or save it as CSV."
        ) from None
    heads = [list(islice(_iter_text_rows(sheet), MAX_HEADER_SEARCH_ROWS)) for sheet in sheets]
    scores = [max(score_header_rows(head, role_overrides), default=(0, 0)) for head in heads]
    return {
        sheet.name: [
            replace(section, is_truncated=False, uses_1904_epoch=uses_1904_epoch)
            for section in split_sections(
                f"workbook, sheet {sheet.name}",
                find_header(head, role_overrides),
                _iter_text_rows(sheet),
                role_overrides,
            )
        ]
        for sheet, head, score in zip(sheets, heads, scores, strict=True)
        if score == max(scores) or score[0] >= max(2, max(scores)[0] - 1)
    }


def _check_decompressed_size(content: bytes) -> None:
    """Raise `DataError` if `content` is a ZIP archive whose declared size exceeds the decompression limit."""
    if content.startswith(ZIP_MAGIC):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            byte_count = sum(member.file_size for member in archive.infolist())
        check_limit(byte_count, compute_decompression_limit(len(content)), "decompressed bytes")


def _uses_1904_epoch(content: bytes) -> bool:
    """Return whether the workbook `content` counts days from 1904.

    calamine applies the epoch to cells formatted as dates, but does not expose it for other cells.
    """
    if content.startswith(XLS_MAGIC):
        date_mode_record = re.search(rb"\x22\x00\x02\x00([\x00\x01])\x00", content)
        return date_mode_record is not None and date_mode_record[1] == b"\x01"
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        properties = archive.read(_XLSX_WORKBOOK_PART) if _XLSX_WORKBOOK_PART in archive.namelist() else b""
    return re.search(rb"date1904=.(1|true)", properties) is not None


def _iter_text_rows(sheet: CalamineSheet) -> Iterator[list[str]]:
    """Yield the rows of `sheet` as text, from row 1."""
    if sheet.start is not None:
        check_shape(sheet.height, sheet.width)
        yield from ([_format_cell(cell) for cell in row] for row in sheet.iter_rows())


def _format_cell(cell: object) -> str:
    """Return `cell` as text; an integral float has no decimals, and three decimals are padded to four."""
    if not isinstance(cell, float):
        return str(cell)
    text = str(int(cell)) if cell.is_integer() else str(cell)
    # A fourth decimal prevents a float such as 1.234 from being parsed as 1234.
    return text + "0" if text[-4:-3] == "." and "e" not in text else text
