from .output_directory import (
    check_output_directory,
    create_output_directory,
    find_unused_path,
    make_safe_file_names,
)
from .run_directory import read_results, write_results
from .tables import Results, create_empty_table, uses_forecasts

__all__ = [
    "Results",
    "check_output_directory",
    "create_empty_table",
    "create_output_directory",
    "find_unused_path",
    "make_safe_file_names",
    "read_results",
    "uses_forecasts",
    "write_results",
]
