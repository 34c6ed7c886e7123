"""Choose the adapter for a model plug-in."""

import inspect
import sys
from typing import Any

from datafeeds.common.errors import PluginError
from predictors.model import Model

_FORWARDED_ATTRIBUTES = ("window", "inputs", "own_inputs", "space")
"""A module or an estimator may declare these, as a `Model` does."""


def to_model_class(name: str, plugin: Any) -> type[Model]:
    """Return a `Model` subclass for `plugin`: a model class, a torch module, an estimator or a function.

    A function of no arguments returns one of these, a function of `bars` is a signal, and a function of
    `(n_inputs, n_outputs)` returns a torch module. An adapter class is called `name`. Raises `PluginError`
    for any other object.
    """
    plugin_class = plugin if isinstance(plugin, type) else type(plugin)
    if issubclass(plugin_class, Model) and plugin_class is plugin:
        return plugin_class
    attributes = {
        attribute: getattr(source, attribute)
        for source in (getattr(plugin, "func", None), plugin)  # A partial inherits those of its class.
        for attribute in _FORWARDED_ATTRIBUTES
        if hasattr(source, attribute)
    }
    is_module = (torch := sys.modules.get("torch")) and issubclass(plugin_class, torch.nn.Module)
    argument_count = None if is_module or plugin_class is plugin else _count_required_arguments(plugin)
    is_estimator = hasattr(plugin, "fit") and hasattr(plugin, "predict")
    if is_estimator and not (is_module or issubclass(plugin_class, Model)):
        from predictors.adapters.estimator import EstimatorModel

        return type(name, (EstimatorModel,), attributes | {"prototype": staticmethod(plugin)})
    if is_module or argument_count == 2:
        from predictors.adapters.module import ModuleNetwork

        return type(name, (ModuleNetwork,), attributes | {"module_factory": staticmethod(plugin)})
    if argument_count == 1:
        from predictors.adapters.function import FunctionModel

        return type(name, (FunctionModel,), {"own_inputs": {name: plugin}})
    if argument_count == 0:
        return type(name, (to_model_class(name, plugin()),), attributes)
    raise PluginError(
        f"{name} is not a model. Give a torch.nn.Module class that is built as {name}(n_inputs, n_outputs), "
        "an estimator with fit(X, y) and predict(X), a function of one stock's bars, or a subclass of "
        "predictors.model.Model."
    )


def _count_required_arguments(function: Any) -> int | None:
    """Return the number of parameters of `function` without a default, or `None` if it has no signature."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except TypeError, ValueError:
        return None
    return sum(
        parameter.default is parameter.empty and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
        for parameter in parameters
    )
