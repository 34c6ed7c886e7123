"""The content hash of a plug-in object: its bytecode and every value that it refers to."""

import hashlib
import os
import re
import sys
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, TypeVar

import cloudpickle
from pandas.api.extensions import ExtensionArray

from morrow.settings.plugin_dependencies import PluginDependencies, is_user_file

_IGNORED_GLOBALS = frozenset(("__builtins__", "__file__", "__name__", "__package__", "__path__"))
_IGNORED_CLASS_ATTRIBUTE_PATTERN = re.compile(
    r"__(annotate_func|annotations_cache|classdictcell|dict|doc|firstlineno|slotnames|weakref)__|_abc_impl"
)
"""The attributes that Python adds to a class, some of them on first use."""


def hash_object(value: Any, dependencies: PluginDependencies) -> str:
    """Return the SHA-256 of `value`, a copy from a snapshot, and add what it reads to `dependencies`.

    The globals of a function in such a copy are only those that its module's copied functions use.
    """
    hasher = hashlib.sha256()
    _CanonicalPickler(SimpleNamespace(write=hasher.update), dependencies).dump(value)
    return hasher.hexdigest()


class _CanonicalPickler(cloudpickle.Pickler):
    """Writes the same bytes for the same content in every process. They cannot be loaded.

    A plain pickle also depends on memory addresses, string interning, the order of sets, line numbers, and
    the temporary file names of notebook cells.
    """

    def __init__(self, stream: Any, dependencies: PluginDependencies) -> None:
        """Write to `stream`, and add imports, file names and reading calls to `dependencies`."""
        super().__init__(stream)
        self._dependencies = dependencies

    def persistent_id(self, value: Any) -> Any:
        """Return the canonical form of `value` if it is a string or a set, and otherwise `None`."""
        if type(value) is str:
            self._dependencies.add_string(value)
            return value.encode(errors="surrogatepass")
        if type(value) in (set, frozenset):
            return [type(value), sorted(hash_object(item, self._dependencies) for item in value)]
        return None

    def reducer_override(self, value: Any) -> Any:
        """Return the canonical reduction of `value`, or `NotImplemented` for the default one."""
        if isinstance(value, CodeType):
            portable_code = value.replace(co_filename="", co_firstlineno=1, co_linetable=b"")
            return self.dispatch_table[CodeType](portable_code)
        if isinstance(value, ModuleType):
            self._dependencies.add_import(value.__name__)
        elif isinstance(value, os.PathLike):
            self._dependencies.add_string(os.fsdecode(value))
        elif isinstance(value, type(os.environ)):
            self._dependencies.untracked_inputs.append("it reads environ")
        elif isinstance(value, ExtensionArray):
            vars(value).pop("_cache", None)  # Merely reading a column can fill it.
        elif isinstance(value, TypeVar):
            return str, (value.__name__,)
        elif (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            return list, (), _describe_tensor(value)
        if (reduction := super().reducer_override(value)) is NotImplemented or len(reduction) == 2:
            return reduction
        # As the state of an empty list, the content may refer to `value` itself.
        return (
            list,
            (),
            self._describe_function(value) if isinstance(value, FunctionType) else _describe_class(value),
        )

    def _describe_function(self, function: FunctionType) -> list[Any]:
        """Return everything that determines the behaviour of `function`."""
        if is_user_file(function.__code__.co_filename):
            self._dependencies.add_code(function.__code__)
        ignored_names = _IGNORED_GLOBALS.difference(function.__code__.co_names)
        variables = [item for item in function.__globals__.items() if item[0] not in ignored_names]
        defaults = function.__defaults__, function.__kwdefaults__
        return [function.__code__, defaults, function.__closure__, vars(function), sorted(variables)]


def _describe_class(cls: type) -> list[Any]:
    """Return the metaclass, the name, the bases and the attributes of `cls`."""
    attributes = [
        item for item in vars(cls).items() if not _IGNORED_CLASS_ATTRIBUTE_PATTERN.fullmatch(item[0])
    ]
    return [type(cls), cls.__name__, cls.__bases__, sorted(attributes)]


def _describe_tensor(tensor: Any) -> list[Any]:
    """Return the type and the content of the torch `tensor`, whose own pickle holds a memory address."""
    import torch

    description = [type(tensor), tensor.dtype, tensor.requires_grad]
    if torch.nn.parameter.is_lazy(tensor):
        return description
    elements = tensor.detach().cpu().to_dense().contiguous().reshape(-1)
    return [*description, tuple(tensor.shape), elements.view(torch.uint8).numpy()]
