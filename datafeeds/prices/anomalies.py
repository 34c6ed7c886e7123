"""Price anomalies that only the user can resolve, and the `--doubts` file that resolves them."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from datafeeds.common.calendars import format_timestamp
from datafeeds.common.errors import DataError
from datafeeds.settings import DROP_BAR, REAL_MOVE, DataSettings, parse_split_override
from datafeeds.tables.read import read_table
from datafeeds.tables.source_table import find_date_column, parse_row_dates
from datafeeds.tables.symbols import format_names, normalize_symbol


class PriceAnomaly(NamedTuple):
    """A price gap that may be an unadjusted split, a bad tick or a real move."""

    source: str
    symbol: str
    date: str
    close_ratio: float
    """The close divided by the previous close."""
    relative_volume: float
    """The volume divided by its trailing median."""
    split_ratio: float | None
    """The common split ratio that fits best, or `None` if the bar resembles a bad tick."""
    is_split_adjusted: bool
    """Whether the source claims to account for splits."""

    def format_option(self, answer: str) -> str:
        """Return the shell-quoted `--splits` option that resolves this anomaly as `answer`."""
        argument = f"{self.symbol}:{self.date}={answer}"
        is_shell_safe = argument.replace("*", " ").replace("~", " ").split() == [argument]
        return f"--splits {argument}" if is_shell_safe else f'--splits "{argument}"'


class UnresolvedAnomalyError(DataError):
    """The prices contain `anomalies` that the `--splits` values in `overrides` do not resolve."""

    def __init__(self, anomalies: Sequence[PriceAnomaly], overrides: Sequence[str]) -> None:
        super().__init__(anomalies, overrides)
        self.anomalies, self.overrides = anomalies, overrides

    def __str__(self) -> str:
        first, *rest = self.anomalies
        others = [f"{anomaly.symbol} {anomaly.date} ({anomaly.close_ratio - 1:+.0%})" for anomaly in rest]
        if first.split_ratio is None:
            advice = f"a bad tick. If it is one, correct it or give {first.format_option(DROP_BAR)}."
        else:
            ratio = f"{first.split_ratio:g}" if first.split_ratio > 1 else f"1/{1 / first.split_ratio:g}"
            advice = (
                "a split or spin-off that the prices are not fully adjusted for. If it was one, look up the "
                "ratio of new shares to old, or of the whole value to the part that remains, and give it, "
                f"such as {first.format_option(ratio)}."
            )
        alternative = "" if first.is_split_adjusted else ", or --adjusted if all prices are split-adjusted"
        return (
            f"{first.source}: {first.symbol} moves {first.close_ratio - 1:+.0%} on {first.date}, which "
            f"looks like {advice} If the move was real, give {first.format_option('1')}{alternative}."
            + (f" Other anomalies: {format_names(others, 30)}." if others else "")
        )

    @property
    def table(self) -> pd.DataFrame:
        """The anomalies, then the existing overrides. With `answer` filled in, it serves as `doubts`."""
        resolved = [
            {"symbol": symbol, "date": str(day), "answer": _format_answer(ratio)}
            for symbol, day, ratio in map(parse_split_override, self.overrides)
        ]
        unresolved = [
            {
                "symbol": anomaly.symbol,
                "date": anomaly.date,
                "price_factor": float(f"{anomaly.close_ratio:.4g}"),
                "volume_factor": float(f"{anomaly.relative_volume:.3g}"),
                "looks_like": _format_answer(anomaly.split_ratio),
                "answer": None,
                "file": anomaly.source,
            }
            for anomaly in self.anomalies
        ]
        return pd.DataFrame(unresolved + resolved)


def merge_doubts_file(settings: DataSettings) -> DataSettings:
    """Return `settings` with the answers of its `doubts` file merged into `splits`.

    An existing entry of `splits` takes precedence over an answer for the same symbol and date.
    """
    if settings.doubts is None:
        return settings
    table = read_table(settings.doubts, "doubts", settings.model_copy(update={"columns": ()}))
    dates = parse_row_dates(table, find_date_column(table))
    symbols = table.read_symbols(table.require_column("symbol"))
    answers = table.get_strings(table.require_column("answer"))
    overrides = []
    for row_index, answer in enumerate(map(str.strip, answers.to_pylist())):
        if answer:
            symbol, date = symbols.names[symbols.codes[row_index]], format_timestamp(dates[row_index])[:10]
            overrides.append(f"{symbol}:{date}={answer}")
            try:
                parse_split_override(overrides[-1])
            except ValueError:
                problem = (
                    f"{answer[:60]!r} is not a valid answer. "
                    f"Write {REAL_MOVE}, {DROP_BAR}, or a split such as 1 for 20."
                )
                raise table.build_error(problem, row_index) from None
    override_by_key = {
        (normalize_symbol(parse_split_override(text).symbol), parse_split_override(text).ex_date): text
        for text in (*overrides, *settings.splits)
    }
    return settings.model_copy(update={"splits": tuple(override_by_key.values()), "doubts": None})


def _format_answer(ratio: float | None) -> str:
    """Format `ratio` as `real`, `drop` or `1 for 10`; a spreadsheet would parse 1/10 as a date."""
    if ratio is None or ratio == 1:
        return REAL_MOVE if ratio else DROP_BAR
    return f"{ratio:.12g} for 1" if ratio > 1 else f"1 for {1 / ratio:.12g}"
