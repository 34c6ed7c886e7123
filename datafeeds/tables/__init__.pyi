from .arrow_io import format_frame_name, store_frames
from .dates import parse_dates
from .files import is_file
from .numbers import is_missing, is_missing_symbol, is_numeric_column, match_regex, normalize_text
from .raw_table import split_field_and_symbol
from .read import read_sections, read_table, read_tables
from .sections import concatenate_sections, describe_section, get_column_keys
from .source_table import (
    CategoricalColumn,
    SourceTable,
    count_matching_cells,
    find_date_column,
    parse_optional_dates,
    parse_row_dates,
    select_symbol_rows,
)
from .symbols import (
    clean_symbol,
    find_symbol_indices,
    format_names,
    get_ticker,
    infer_file_symbols,
    map_symbols_to_tickers,
    normalize_symbol,
)

__all__ = [
    "CategoricalColumn",
    "SourceTable",
    "clean_symbol",
    "concatenate_sections",
    "count_matching_cells",
    "describe_section",
    "find_date_column",
    "find_symbol_indices",
    "format_frame_name",
    "format_names",
    "get_column_keys",
    "get_ticker",
    "infer_file_symbols",
    "is_file",
    "is_missing",
    "is_missing_symbol",
    "is_numeric_column",
    "map_symbols_to_tickers",
    "match_regex",
    "normalize_symbol",
    "normalize_text",
    "parse_dates",
    "parse_optional_dates",
    "parse_row_dates",
    "read_sections",
    "read_table",
    "read_tables",
    "select_symbol_rows",
    "split_field_and_symbol",
    "store_frames",
]
