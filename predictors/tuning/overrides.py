"""Apply `--set`, which fixes some hyperparameters and leaves the rest to the tuner."""

import json
import math
from typing import Any

from datafeeds.common.errors import SettingsError
from predictors.model import Model
from tuners.space import Choice

WINDOW = "window"
_OPTIMISERS = Choice(("adam", "rmsprop", "sgd"))
_MAX_RANGE_MULTIPLE = 100  # The default upper bound, as a multiple of the search range's maximum.
_TYPE_DESCRIPTIONS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def list_settable_names(model: Model) -> list[str]:
    """Return the hyperparameters of `model` that `--set` accepts, with `window` unless that is fixed."""
    return list(dict.fromkeys([*([] if model.has_fixed_features else [WINDOW]), *model.fixed, *model.space]))


def is_override_applicable(model: Model, model_name: str, entry: str) -> bool:
    """Return whether the `--set` value `entry` applies to `model`, which is called `model_name`.

    NAME=VALUE applies to every model that has that hyperparameter, and MODEL.NAME=VALUE to one model.
    """
    model_prefix, name, _ = _split_entry(entry)
    return name in list_settable_names(model) and model_prefix.lower() in ("", model_name.lower())


def apply_hyperparameter_overrides(model: Model, model_name: str) -> None:
    """Move the hyperparameters named by `--set` from `model.space` to `model.fixed`, in place.

    `model_name` selects the entries that name one model. Raises `SettingsError` for an invalid value.
    """
    entries = [
        _split_entry(entry) for entry in model.options.set if is_override_applicable(model, model_name, entry)
    ]
    if not entries:
        return
    fixed, space = dict(model.fixed), dict(model.space)
    # Model-specific entries are applied last, so they take precedence.
    for _, name, text in sorted(entries, key=lambda entry: bool(entry[0])):
        value = _parse_value(text)
        if requirement := _find_violated_requirement(name, value, model):
            raise SettingsError(
                f"--set {name}={text} does not suit {model_name}: {name} must be {requirement}."
            )
        if name == WINDOW:
            model.window = value
        if name != WINDOW or name in fixed:
            fixed[name] = value
        space.pop(name, None)
        model.overridden_names.add(name)
    model.fixed, model.space = fixed, space


def _split_entry(entry: str) -> tuple[str, str, str]:
    """Split `[MODEL.]NAME=VALUE` into its three parts."""
    qualified_name, _, text = entry.partition("=")
    model_prefix, _, name = qualified_name.rpartition(".")
    return model_prefix, name, text


def _parse_value(text: str) -> Any:
    """Parse `text` as JSON, a boolean or `none`; return any other text unchanged."""
    try:
        return json.loads({"none": "null", "true": "true", "false": "false"}.get(text.lower(), text))
    except ValueError:
        return text


def _find_violated_requirement(name: str, value: Any, model: Model) -> str | None:
    """Return the requirement on the hyperparameter `name` that `value` violates, or `None`."""
    if isinstance(value, float) and not math.isfinite(value):
        return "a finite number"
    if model.validates_hyperparameters:
        return None
    dimension = model.space.get(name)
    default_value = (
        model.window if name == WINDOW else dimension.decode_quantile(0.5) if dimension else model.fixed[name]
    )
    default_value = 0.0 if name == "dropout" else default_value  # A module's default may be written as 0.
    return _find_type_violation(value, default_value) or _find_range_violation(
        name, value, default_value, dimension, model
    )


def _find_type_violation(value: Any, default_value: Any) -> str | None:
    """Describe the type of `default_value` if `value` is incompatible with it, or return `None`."""
    is_compatible = type(value) is type(default_value) or (
        type(default_value) is float and type(value) is int
    )
    return None if is_compatible else _TYPE_DESCRIPTIONS.get(type(default_value))


def _find_range_violation(
    name: str, value: Any, default_value: Any, dimension: Any, model: Model
) -> str | None:
    """Describe the allowed range of `name` if `value` is outside it, or return `None`."""
    dimension = _OPTIMISERS if name == "optimiser" and model.uses_network_trainer else dimension
    if isinstance(dimension, Choice) and isinstance(default_value, str):
        return None if value in dimension.options else f"one of {', '.join(map(str, dimension.options))}"
    if type(default_value) not in (int, float):
        return None
    if name == "dropout":
        return None if 0 <= value < 1 else "at least 0 and less than 1"
    if dimension is None:
        return "more than 0" if name in ("batch", "learning_rate") and value <= 0 else None
    low, high = (
        (min(dimension.options), max(dimension.options))
        if isinstance(dimension, Choice)
        else (dimension.low, dimension.high)
    )
    upper_bound = model.param_upper_bounds.get(name, _MAX_RANGE_MULTIPLE * abs(high))
    if value > upper_bound:
        return f"at most {upper_bound:g}"
    return None if low < 0 or value > 0 or value == low else "more than 0" if low else "at least 0"
