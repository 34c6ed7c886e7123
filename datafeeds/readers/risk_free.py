"""The reader of the risk-free rate: a constant, or a series of annual or per-period rates."""

import re

import numpy as np

from datafeeds.common.calendars import format_timestamp, infer_frequency, infer_periods_per_year
from datafeeds.common.column_names import normalize_name
from datafeeds.load_log import LoadLog
from datafeeds.readers.publication import read_release_schedule
from datafeeds.settings import DataSettings, parse_constant_rate
from datafeeds.tables.numbers import match_regex
from datafeeds.tables.read import read_table
from datafeeds.tables.source_table import SourceTable
from datafeeds.tables.symbols import format_names

PLAUSIBLE_RATE_RANGE = (-0.1, 2.0)
_MAX_ANNUALIZED_RATE, _MAX_RATE_PER_PERIOD = 0.6, 0.015
"""A series that exceeds either of these, if read as rates per period, holds annual rates."""
_FACTOR_HEADERS = {"mktrf", "rmrf", "rmkt", "smb", "hml", "rmw", "cma"}
"""The factors of the Fama-French and q-factor libraries, whose risk-free rate is a return per period."""
_ANNUAL_HEADER_PATTERN = re.compile(
    r"yield|annual|yearly|peryear|(percent|rate)pa$|^(adj)?close$|sofr|sonia|estr$|eonia|[ih]bor|fedfunds|irx"
    r"|^(dgs|dtb|gs|tb)\d|^dff$|^effr$"
)


def load_risk_free(settings: DataSettings, dates: np.ndarray, log: LoadLog) -> np.ndarray:
    """Return the annual risk-free rate, as a fraction, at each of `dates`.

    `settings.risk_free` is a constant or a source. A series is 0 before its first value, noted in `log`.
    """
    constant = parse_constant_rate(settings.risk_free)
    if constant is not None:
        return np.full(len(dates), constant)
    table = read_table(settings.risk_free, "risk_free", settings)
    schedule = read_release_schedule(table, dates, delay_days=None)
    column, values = _find_rate_column(table)
    quoted_rates = values * _infer_rate_scale(table, column, values)
    annual_rates = _annualize_rates(table, column, quoted_rates, np.unique(schedule.periods))
    rates = schedule.align_series(annual_rates, np.arange(len(table)), dates)
    is_missing = np.isnan(rates)
    if is_missing.all():
        raise table.build_error(
            f"it has no rate up to {format_timestamp(dates[-1])}. Give another --risk-free."
        )
    if ((rates < PLAUSIBLE_RATE_RANGE[0]) | (rates > PLAUSIBLE_RATE_RANGE[1])).any():
        raise table.build_error(
            "it has annual rates outside -10% to 200%. "
            "Check the file, --risk-free-unit and --risk-free-basis."
        )
    log.add_table(table)
    if is_missing.any():
        log.add_note(
            "risk-free", f"The rate is taken as zero before {format_timestamp(dates[is_missing.argmin()])}."
        )
    return np.nan_to_num(rates)


def _find_rate_column(table: SourceTable) -> tuple[int, np.ndarray]:
    """Return the index and the values of the rate column of `table`."""
    is_value_named = "value" in table.role_overrides.values()
    for role in ("value", "close") if is_value_named else ("close", "value"):
        if (column := table.find_column(role)) is not None:
            return column, table.read_numbers(column)
    if _find_factor_columns(table):
        for column, header in enumerate(table.headers):
            if normalize_name(header) == "rf":
                table.used_columns[column] = "value"
                return column, table.read_numbers(column)
    columns = table.read_numeric_columns()
    if len(columns) > 1:
        headers = format_names(table.headers[column] for column in columns)
        raise table.build_error(f"it has several series ({headers}). Choose one with --columns value=HEADER.")
    return next(iter(columns.items()))


def _infer_rate_scale(table: SourceTable, column: int, values: np.ndarray) -> float:
    """Return the factor that converts `values` to fractions. Cells with "%" are parsed as fractions."""
    has_percent_sign = match_regex(table.get_strings(column), "%")
    if has_percent_sign.any():
        if (lacks_percent_sign := ~has_percent_sign & (np.abs(values) > 0)).any():
            raise table.build_error(
                "this rate lacks the percent sign that others have. Add it.", int(lacks_percent_sign.argmax())
            )
        return 1.0
    unit = table.settings.risk_free_unit
    # Factor returns share the rate's unit, and are large enough to show it.
    samples = np.concatenate([values, *map(table.read_numbers, _find_factor_columns(table))])
    above_one_count = (np.abs(samples) > 1).sum()
    if unit is None and (
        above_one_count > 1 or re.search("%|percent|pct", table.headers[column], re.IGNORECASE)
    ):
        unit = "percent"
    if unit is None:
        raise table.build_error(
            "its rates could be percentages or fractions. Give --risk-free-unit percent or fraction."
        )
    table.format_details.append(f"rates as {'percentages' if unit == 'percent' else 'fractions'}")
    return 0.01 if unit == "percent" else 1.0


def _find_factor_columns(table: SourceTable) -> list[int]:
    """Return the indices of the columns of `table` that hold the returns of well-known factors."""
    return [column for column, name in enumerate(table.headers) if normalize_name(name) in _FACTOR_HEADERS]


def _annualize_rates(table: SourceTable, column: int, rates: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """Return the fractions `rates` from `column` as annual rates, compounding any that are per period.

    `periods` holds the table's distinct dates, sorted.
    """
    periods_per_year = infer_periods_per_year(periods) if len(periods) > 1 else 1
    basis = table.settings.risk_free_basis or _infer_rate_basis(table, column, rates, periods_per_year)
    if basis == "annual":
        return rates
    table.format_details.append(
        f"{infer_frequency(periods)} rates, compounded {periods_per_year:g} times a year"
    )
    with np.errstate(over="ignore", invalid="ignore"):
        return (1 + rates) ** periods_per_year - 1


def _infer_rate_basis(table: SourceTable, column: int, rates: np.ndarray, periods_per_year: float) -> str:
    """Return "annual" or "period" for the fractions `rates`. Raise `DataError` if both are plausible."""
    if _find_factor_columns(table):
        return "period"
    header, max_rate = table.headers[column], np.nanmax(np.abs(rates), initial=0)
    could_be_per_period = 0 < max_rate <= min(_MAX_RATE_PER_PERIOD, _MAX_ANNUALIZED_RATE / periods_per_year)
    if (
        periods_per_year == 1
        or not could_be_per_period
        or _ANNUAL_HEADER_PATTERN.search(normalize_name(header))
    ):
        return "annual"
    raise table.build_error(
        f"the rates under {header!r} reach only {max_rate:.3%}, so they could be annual, or earned in each "
        f"of {periods_per_year:g} periods a year. Give --risk-free-basis annual or period."
    )
