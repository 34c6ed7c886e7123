"""Validate a plug-in model's definition before any training."""

import inspect
import json

from datafeeds.common.errors import PluginError
from predictors.inputs.bars import WARM_UP_BARS
from predictors.model import Model
from tuners.space import Choice, Integer, Real

_REQUIRED_NETWORK_HYPERPARAMETERS = ("batch", "learning_rate", "optimiser")


def check_model(model: Model) -> None:
    """Raise `PluginError` if the interface, hyperparameters or output shape of `model` are invalid."""
    error = _find_interface_error(model) or _find_hyperparameter_error(model) or model.find_dry_run_error()
    if error:
        raise PluginError(f"The model {type(model).__name__} {error}.")


def _find_interface_error(model: Model) -> str | None:
    """Describe the first invalid attribute or missing method of `model`, or return `None`."""
    if not (isinstance(model.window, int) and 1 <= model.window <= WARM_UP_BARS):
        return f"needs a `window` of 1 to {WARM_UP_BARS} bars, not {model.window!r}"
    if isinstance(model.inputs, str):
        return f"needs a tuple of `inputs`, such as ({model.inputs!r},)"
    for name, compute_feature in model.own_inputs.items():
        try:
            inspect.signature(compute_feature).bind("bars")
        except TypeError, ValueError:
            return f"needs its input {name} to be a function of one stock's bars, as in `def {name}(bars):`"
    # The base class that declares `required_methods` has only stubs of them.
    base_class = next(cls for cls in type(model).__mro__ if "required_methods" in vars(cls))
    for name, arguments in model.required_methods.items():
        method = getattr(model, name)
        try:
            inspect.signature(method).bind(*arguments.split(", "))
            is_defined = getattr(method, "__func__", method) is not getattr(base_class, name)
        except TypeError:
            is_defined = False
        if not is_defined:
            return f"must define {name}(self, {arguments})"
    return None


def _find_hyperparameter_error(model: Model) -> str | None:
    """Describe the first error in `model.fixed` or `model.space`, or return `None`."""
    if model.tuner and not (model.space or model.tunes_weights):
        return "has no `space` to search, or --set has fixed all of it. Leave out the tuner"
    if not all(isinstance(dimension, Real | Integer | Choice) for dimension in model.space.values()):
        return "needs a Real, Integer or Choice from tuners.space for each entry of `space`"
    if model.uses_network_trainer and not set(_REQUIRED_NETWORK_HYPERPARAMETERS) <= set(model.fixed):
        return f"needs {', '.join(_REQUIRED_NETWORK_HYPERPARAMETERS)} in `fixed`"
    try:
        json.dumps([dict(model.fixed), [vars(dimension) for dimension in model.space.values()]])
    except TypeError as error:
        return f"needs plain numbers, text or booleans in `fixed` and `space` ({error})"
    return None
