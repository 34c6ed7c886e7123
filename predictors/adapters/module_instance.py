"""Copy an instance of a torch module for one fit: resized for the run, and with new weights."""

import re
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

_INPUT_SIZE_ATTRIBUTES = {nn.Linear: "in_features", nn.Conv1d: "in_channels", nn.RNNBase: "input_size"}


def copy_module_instance(prototype: nn.Module, windows: Tensor, output_count: int) -> nn.Module:
    """Return a copy of `prototype` that maps `windows`, shape (batch, bars, inputs), to `output_count`.

    Its trainable weights are drawn again, because `prototype` may have been trained on the test period.
    """
    module = deepcopy(prototype).cpu().eval()
    linear_layers: list[nn.Linear] = []

    def resize_input(layer: nn.Module, arguments: tuple[Any, ...]) -> None:
        """Resize `layer` for its first argument, and record the order of the linear layers."""
        attribute = next(name for cls, name in _INPUT_SIZE_ATTRIBUTES.items() if isinstance(layer, cls))
        if arguments and isinstance(arguments[0], Tensor):
            size = arguments[0].shape[1 if isinstance(layer, nn.Conv1d) else -1]
            _resize_parameters(layer, attribute, size, r"weight(_ih_l0(_reverse)?)?", axis=1)
        if isinstance(layer, nn.Linear):
            linear_layers.append(layer)

    hooks = [
        layer.register_forward_pre_hook(resize_input)
        for layer in module.modules()
        if isinstance(layer, tuple(_INPUT_SIZE_ATTRIBUTES))
    ]
    output_shape = getattr(module(windows), "shape", None)
    for hook in hooks:
        hook.remove()
    if linear_layers and output_shape != (len(windows), output_count):
        _resize_parameters(linear_layers[-1], "out_features", output_count, "weight|bias", axis=0)
    for layer in module.modules():
        _reinitialize_layer(layer)
    return module


def _resize_parameters(layer: nn.Module, attribute: str, size: int, name_pattern: str, axis: int) -> None:
    """Set `attribute` of `layer` to `size`, and likewise `axis` of each parameter matching `name_pattern`."""
    if getattr(layer, attribute) == size:
        return
    setattr(layer, attribute, size)
    for name, parameter in list(layer.named_parameters(recurse=False)):
        if re.fullmatch(name_pattern, name):
            shape = [size if index == axis else length for index, length in enumerate(parameter.shape)]
            setattr(layer, name, nn.Parameter(torch.zeros(shape)))


def _reinitialize_layer(layer: nn.Module) -> None:
    """Draw new values for the parameters that `layer` itself holds, unless all of them are frozen.

    Without `reset_parameters`, each is drawn from a normal distribution with its own mean and deviation.
    """
    parameters = list(layer.parameters(recurse=False))
    trainable_parameters = [parameter for parameter in parameters if parameter.requires_grad]
    if parameters and not trainable_parameters:
        return
    if callable(reset_parameters := getattr(layer, "reset_parameters", None)):
        reset_parameters()
        return
    for parameter in trainable_parameters:
        nn.init.normal_(parameter, parameter.mean().item(), parameter.std(correction=0).item())
