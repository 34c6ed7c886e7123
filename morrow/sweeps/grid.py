"""Parses the varied settings of a sweep, and expands them into validated combinations."""

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np

from datafeeds.common.errors import SettingsError
from datafeeds.settings import is_frame
from morrow.settings import PLUGIN_FIELDS, RuntimeSettings, Settings, format_suggestion, validate_settings
from morrow.settings.toml_file import build_settings

MAX_COMBINATIONS = 1000
DEFAULT = "default"
HYPERPARAMETER_PREFIX = "set."
_SEPARATOR_PATTERN = re.compile(r",(?![^\[]*\])")  # A comma outside brackets.


@dataclass(frozen=True, eq=False)
class Combination:
    """One point of the grid."""

    values: dict[str, Any]
    """The value of each varied setting, by name: a number or a bool as it is, and anything else as text."""
    settings: Settings

    @property
    def label(self) -> str:
        """The varied settings as text, such as "swap=2, rebalance=weekly"."""
        return format_assignments(self.values)


def format_value(value: Any) -> str:
    """Format `value`, an entry of `Combination.values`, as it is written after `--vary`."""
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def format_assignments(values: Mapping[str, Any]) -> str:
    """Format `values`, by setting name, as comma-separated NAME=VALUE pairs."""
    return ", ".join(f"{name}={format_value(value)}" for name, value in values.items())


def parse_vary_options(options: Sequence[str]) -> dict[str, str]:
    """Split each of `options`, written as NAME=A,B, into its setting name and the text of its values."""
    pairs = [option.partition("=") for option in options]
    if malformed := [name for name, separator, _ in pairs if not separator]:
        raise SettingsError(f"Write --vary {malformed[0]!r:.60} as NAME=A,B, such as rebalance=daily,weekly.")
    _normalize_names(name for name, _, _ in pairs)
    return {name: text for name, _, text in pairs}


def build_combinations(
    vary: Mapping[str, Any], fixed_values: Mapping[str, Any], config: str | Path | None
) -> list[Combination]:
    """Return every combination of the values in `vary`, with the last setting changing fastest.

    The varied values override `fixed_values`, which override the TOML file `config`.

    Raises:
        SettingsError: If a name or a value is invalid, or there are over `MAX_COMBINATIONS` combinations.
    """
    if not isinstance(vary, Mapping) or not vary:
        raise SettingsError(
            "A sweep needs a setting to vary, such as --vary rebalance=daily,weekly, or in Python "
            'vary={"rebalance": ["daily", "weekly"]}.'
        )
    names = _normalize_names(vary)
    axes = [_list_values(name, values) for name, values in zip(names, vary.values(), strict=True)]
    if (count := math.prod(map(len, axes))) > MAX_COMBINATIONS:
        raise SettingsError(
            f"--vary gives {count:,} combinations, and the limit is {MAX_COMBINATIONS:,}. Give fewer values."
        )
    fixed_values = {name: _snapshot_plugins(name, value) for name, value in fixed_values.items()}
    snapshot_axes = [
        [_snapshot_plugins(name, value) for value in axis] for name, axis in zip(names, axes, strict=True)
    ]
    grid_settings = [
        _build_combination_settings(dict(zip(names, values, strict=True)), fixed_values, config)
        for values in product(*snapshot_axes)
    ]
    strides = [math.prod(map(len, axes[index + 1 :])) for index in range(len(axes))]
    labelled_axes = [
        _label_values(name, values, grid_settings[::stride])
        for name, values, stride in zip(names, axes, strides, strict=True)
    ]
    return [
        Combination(dict(zip(names, labels, strict=True)), settings)
        for labels, settings in zip(product(*labelled_axes), grid_settings, strict=True)
    ]


def _normalize_names(names: Iterable[str]) -> list[str]:
    """Return `names` as settings fields or `set.NAME`. Raise `SettingsError` if one cannot vary."""
    normalized: list[str] = []
    for name in (str(name).strip().removeprefix("--") for name in names):
        if not name.startswith(HYPERPARAMETER_PREFIX):
            name = name.replace("-", "_").lower()
            if name not in Settings.model_fields:
                suggestion = format_suggestion(name, Settings.model_fields)
                raise SettingsError(
                    f"There is no setting {name!r:.60} to vary.{suggestion} For a hyperparameter, write "
                    "set.NAME, such as set.hidden=32,64."
                )
        if name in RuntimeSettings.model_fields or name == "tries":
            raise SettingsError(f"{name} changes no backtest, so it cannot vary. Give it one value.")
        if name in normalized:
            raise SettingsError(f"--vary names {name} twice. List all its values once, as in {name}=A,B.")
        normalized.append(name)
    return normalized


def _list_values(name: str, values: Any) -> list[Any]:
    """Return `values` of the setting `name`, given as an iterable or as text, in a list."""
    if isinstance(values, str):
        values = [_parse_value(name, text.strip()) for text in _SEPARATOR_PATTERN.split(values)]
    if not isinstance(values, Iterable) or isinstance(values, Mapping) or getattr(values, "ndim", 1) != 1:
        raise SettingsError(f"vary[{name!r}] must be a list of values, not a {type(values).__name__}.")
    listed = list(islice(values, MAX_COMBINATIONS + 1))
    if not 0 < len(listed) <= MAX_COMBINATIONS:
        raise SettingsError(f"--vary {name} needs 1 to {MAX_COMBINATIONS:,} values, the limit of a sweep.")
    return [value.item() if isinstance(value, np.generic) else value for value in listed]


def _parse_value(name: str, text: str) -> Any:
    """Parse `text`, one value of the setting `name`: `None` for its default, and a list for [A,B]."""
    if not text:
        raise SettingsError(f"--vary {name} has an empty value. Write {DEFAULT} for the setting's default.")
    if text.lower() == DEFAULT:
        return None
    if name not in Settings.model_fields:
        return text
    # `--benchmark none` is a value of its own, since the default may be an index.
    if text.lower() == "none" and name != "benchmark" and Settings.model_fields[name].default in (None, ()):
        return None
    if text.startswith("[") and text.endswith("]"):
        return [item.strip() for item in text[1:-1].split(",") if item.strip()]
    return text


def _snapshot_plugins(name: str, value: Any) -> Any:
    """Convert any objects in `value` of the setting `name` to references, so that each is copied once."""
    if name not in PLUGIN_FIELDS or value is None:
        return value
    return getattr(validate_settings(Settings, {name: value, "jobs": 1}), name)


def _build_combination_settings(
    values: Mapping[str, Any], fixed_values: Mapping[str, Any], config: str | Path | None
) -> Settings:
    """Return the settings with the varied `values`. A `set.NAME` among them replaces one hyperparameter."""
    fields = {
        name: Settings.model_fields[name].default if value is None else value
        for name, value in values.items()
        if name in Settings.model_fields
    }
    settings = build_settings({**fixed_values, **fields}, config)
    hyperparameters = {
        name.removeprefix(HYPERPARAMETER_PREFIX): value
        for name, value in values.items()
        if name not in fields
    }
    kept = [entry for entry in settings.set if entry.partition("=")[0] not in hyperparameters]
    given = {name: value for name, value in hyperparameters.items() if value is not None}
    added = validate_settings(Settings, {"set": given}).set if given else ()
    return settings.model_copy(update={"set": (*kept, *added)})


def _label_values(name: str, values: Sequence[Any], grid_settings: Sequence[Settings]) -> list[Any]:
    """Return a unique table entry for each of `values` of `name`, as validated in `grid_settings`."""
    labels = []
    for value, settings in zip(values, grid_settings, strict=False):
        validated = getattr(settings, name, value)
        label = (
            validated if value is not None and isinstance(validated, int | float) else _describe_value(value)
        )
        if label in labels and isinstance(value, str | int | float | None):
            raise SettingsError(f"--vary {name} lists {format_value(label)} twice. Remove one.")
        labels.append(label)
    return [
        f"{label} #{number}" if labels.count(label) > 1 else label for number, label in enumerate(labels, 1)
    ]


def _describe_value(value: Any) -> str:
    """Return a short text for `value`, which may be a list, a DataFrame or a plug-in object."""
    if value is None:
        return DEFAULT
    if is_frame(value):
        return "table"
    if isinstance(value, Mapping):
        return _describe_value([f"{name}={_describe_value(item)}" for name, item in islice(value.items(), 5)])
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_describe_value, value))}]"
    if isinstance(value, str | int | float | date | os.PathLike):
        return format_value(value)
    return getattr(value, "__name__", None) or re.sub(r"^<.*>$", type(value).__name__, repr(value))[:80]
