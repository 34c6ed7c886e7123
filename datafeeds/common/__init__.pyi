from .cache import Cache, NullCache
from .calendars import (
    PeriodAnchor,
    classify_intervals,
    compute_period_ends,
    compute_period_numbers,
    find_long_gaps,
    floor_to_days,
    format_timestamp,
    infer_frequency,
    infer_period_anchor,
    infer_periods_per_year,
    infer_trading_weekdays,
    join_asof,
)
from .column_names import find_role_candidates, match_alias, normalize_name, parse_column_roles
from .csv_io import read_written_csv, write_csv
from .currency_codes import get_major_unit, infer_currency_from_suffix, parse_currency_code
from .errors import (
    DataError,
    PluginError,
    ResourceError,
    RunDirectoryError,
    SettingsError,
    UnsafeOrderError,
    UserError,
    report_plugin_errors,
)
from .memory import check_load_memory, format_gigabytes, get_memory_limit
from .options import Options, split_commas

__all__ = [
    "Cache",
    "DataError",
    "NullCache",
    "Options",
    "PeriodAnchor",
    "PluginError",
    "ResourceError",
    "RunDirectoryError",
    "SettingsError",
    "UnsafeOrderError",
    "UserError",
    "check_load_memory",
    "classify_intervals",
    "compute_period_ends",
    "compute_period_numbers",
    "find_long_gaps",
    "find_role_candidates",
    "floor_to_days",
    "format_gigabytes",
    "format_timestamp",
    "get_major_unit",
    "get_memory_limit",
    "infer_currency_from_suffix",
    "infer_frequency",
    "infer_period_anchor",
    "infer_periods_per_year",
    "infer_trading_weekdays",
    "join_asof",
    "match_alias",
    "normalize_name",
    "parse_column_roles",
    "parse_currency_code",
    "read_written_csv",
    "report_plugin_errors",
    "split_commas",
    "write_csv",
]
