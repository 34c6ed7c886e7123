"""Reduce the sections of one file to a single table: join continuations, and omit summaries."""

import re
from collections.abc import Sequence

from datafeeds.common.column_names import ROLE_ALIASES, match_alias
from datafeeds.common.errors import DataError
from datafeeds.tables.raw_table import DATE_PATTERN, RawTable
from datafeeds.tables.sections import concatenate_sections, get_column_keys

_SAMPLE_ROW_COUNT = 3
_PERIOD_PATTERNS = {
    "day": re.compile(rf"{DATE_PATTERN.pattern}|(19|20)\d\d[01]\d[0-3]\d$|\d{{10}}(\d{{3}})*$"),
    "month": re.compile(r"(19|20)\d\d[-/mM]?(0[1-9]|1[0-2])$"),
    "quarter": re.compile(r"(19|20)\d\d[- ]?[qQ][1-4]$"),
    "year": re.compile(r"(19|20)\d\d$"),
}


def join_continuations(sections: Sequence[RawTable]) -> tuple[RawTable, list[RawTable]]:
    """Return the main table in `sections`, joined to its continuations, and the omitted sections.

    The main table is the longest of those with dates. A continuation has dates of the same resolution,
    under headers that include the main table's or are among them. Both or neither have an adjusted close.

    Raises:
        DataError: Another section has dates of that resolution, but is not a continuation.
    """
    if len(sections) == 1:
        return sections[0], []
    resolutions = [_find_date_column(section)[1] for section in sections]
    main, resolution = max(
        zip(sections, resolutions, strict=True), key=lambda pair: (bool(pair[1]), len(pair[0].line_numbers))
    )
    main_keys = set(get_column_keys(main))
    joined, omitted = [], []
    for section, section_resolution in zip(sections, resolutions, strict=True):
        keys = set(get_column_keys(section))
        is_adjusted_alike = _has_role(section, "adj_close") == _has_role(main, "adj_close")
        is_nested = is_adjusted_alike and (keys <= main_keys or main_keys <= keys)
        is_metadata = section.line_numbers[0] < main.line_numbers[0] and (
            len(section.line_numbers) == 1 or not _has_role(section, "date")
        )
        if keys == main_keys and section_resolution in (resolution, ""):
            joined.append(section)
        elif section_resolution != resolution or (is_metadata and not is_nested):
            omitted.append(section)
        elif is_nested:
            joined.append(section)
        elif resolution:
            raise _build_conflict_error(main, section, "have different columns")
        else:
            omitted.append(section)
    if resolution and not _has_role(main, "symbol"):
        _check_titles_share_no_dates(joined)
    return concatenate_sections(joined), omitted


def _has_role(section: RawTable, role: str) -> bool:
    return any(match_alias(header) in ROLE_ALIASES[role] for header in section.headers)


def _find_date_column(section: RawTable) -> tuple[int, str]:
    """Return the index of the first column of `section` with dates, and their resolution, or (0, "")."""
    for index, (header, column) in enumerate(zip(section.headers, section.columns, strict=True)):
        may_be_date = index == 0 or match_alias(header) in ROLE_ALIASES["date"]
        for cell in column[:_SAMPLE_ROW_COUNT].to_pylist():
            for resolution, pattern in _PERIOD_PATTERNS.items():
                if (pattern if may_be_date else DATE_PATTERN).match(cell.strip()):
                    return index, resolution
    return 0, ""


def _check_titles_share_no_dates(sections: Sequence[RawTable]) -> None:
    """Raise `DataError` if a titled section mostly repeats dates, so that it is another series."""
    seen_dates: set[str] = set()
    for section in sections:
        dates = set(section.columns[_find_date_column(section)[0]].to_pylist()) - {""}
        if section.title and 2 * len(dates & seen_dates) > len(dates):
            raise _build_conflict_error(sections[0], section, "cover the same dates")
        seen_dates |= dates


def _build_conflict_error(main: RawTable, other: RawTable, problem: str) -> DataError:
    """Return a `DataError` that names the first rows of `main` and `other`, which conflict by `problem`."""
    first_line, second_line = sorted((main.line_numbers[0], other.line_numbers[0]))
    return DataError(
        f"the tables that start at rows {first_line} and {second_line} {problem}. "
        "Save each in its own file, or remove one."
    )
