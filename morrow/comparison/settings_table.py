"""The settings and the data that differ between runs."""

from collections.abc import Mapping
from copy import copy
from typing import Any

import pandas as pd

from datafeeds.settings import is_frame
from morrow.report.lookup_data import list_exclusion_reasons
from morrow.results.tables import Results
from morrow.settings import RuntimeSettings, Settings, format_option_name
from strategies.settings import TradingSettings


def compare_settings(runs: Mapping[str, Results]) -> pd.DataFrame:
    """Return a row for each setting that differs between `runs`, with a column for each run's label.

    Trading settings are compared only if every run traded.
    """
    excluded_fields = set(RuntimeSettings.model_fields)
    if not all(run.summary["traded"] for run in runs.values()):
        excluded_fields |= set(TradingSettings.model_fields)
    table = pd.DataFrame({label: _describe_run(run, excluded_fields) for label, run in runs.items()})
    return table[table.nunique(axis=1) > 1].rename_axis("setting").reset_index()


def _describe_run(run: Results, excluded_fields: set[str]) -> dict[str, str]:
    """Return the settings and data provenance of `run` as text, by display name."""
    names = [name for name in Settings.model_fields if name not in excluded_fields]
    return {format_option_name(name): _format_setting(getattr(run.settings, name)) for name in names} | {
        "stocks tested": str(list_exclusion_reasons(copy(run)).count("")),
        "last date": run.summary["last_date"],
        "hash of the data": run.summary["data_hash"][:8],
        "version of Morrow": str(run.summary["versions"].get("morrow")),
    }


def _format_setting(value: Any) -> str:
    """Format the setting `value` for a table cell; `None` and the empty tuple become "none"."""
    if is_frame(value) or isinstance(value, Mapping):
        return "a DataFrame"
    if isinstance(value, tuple):
        return ", ".join(map(_format_setting, value)) or "none"
    return "none" if value is None else f"{value:.10g}" if isinstance(value, float) else str(value)
