"""Snapshots of plug-ins that are given as Python objects.

A run uses copies of a snapshot, never the user's object. What is hashed is therefore what runs, in this
process and in the workers alike. A snapshot is a pickle, and is never written to a run or to the cache.
"""

import dis
import io
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import lru_cache, update_wrapper
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any
from weakref import WeakValueDictionary

import cloudpickle

from datafeeds.common.errors import PLUGIN_MODULE
from morrow.settings.plugin_dependencies import PluginDependencies, is_user_file, is_user_module
from morrow.settings.plugin_hashing import hash_object
from morrow.settings.plugin_modules import MODULE_TRACKER

_LRU_CACHE_TYPE = type(lru_cache(len))
_IMPORT_ATTRIBUTES = ("__builtins__", "__cached__", "__loader__", "__spec__")
_SNAPSHOTS: WeakValueDictionary[bytes, ObjectSnapshot] = WeakValueDictionary()
"""The snapshots in use, by payload, so that the combinations of a sweep share one copy of large data."""


@dataclass(frozen=True, eq=False)
class ObjectSnapshot:
    """An object, with the user's code and data that it refers to, as they were when it was given."""

    payload: bytes
    digest: str
    """The SHA-256 of the content. It is the same in every process."""
    dependencies: PluginDependencies

    @classmethod
    def from_object(cls, plugin: Any) -> ObjectSnapshot:
        """Take a snapshot of `plugin`. Raises the pickler's exception if that is impossible.

        The user's modules are copied too. If one cannot be, they are imported and count as untracked.
        """
        with suppress(Exception):  # A `__reduce__` method may raise any type.
            return cls._serialize_object(plugin, copies_modules=True)
        return cls._serialize_object(plugin, copies_modules=False)

    @classmethod
    def _serialize_object(cls, plugin: Any, copies_modules: bool) -> ObjectSnapshot:
        """Pickle `plugin`, with the user's modules if `copies_modules` is true, and hash a copy of it."""
        with io.BytesIO() as stream, ExitStack() as registrations:
            _SnapshotPickler(stream, registrations if copies_modules else None).dump(plugin)
            payload = stream.getvalue()
        dependencies = PluginDependencies()
        digest = hash_object(_RecordingUnpickler(payload, dependencies).load(), dependencies)
        if dependencies.untracked_inputs:  # Running workers may hold an outdated module or environment.
            MODULE_TRACKER.generation += 1
            return cls(payload, digest, dependencies)
        return _SNAPSHOTS.setdefault(payload, cls(payload, digest, dependencies))

    def create_copy(self) -> Any:
        """Return a new copy of the object, which shares no state with the original or with other copies."""
        return pickle.loads(self.payload)


class _SnapshotPickler(cloudpickle.Pickler):
    """Pickles by value all code of the user's, where cloudpickle does so only for `__main__`."""

    def __init__(self, stream: io.BytesIO, registrations: ExitStack | None) -> None:
        """Write to `stream`. `registrations` unregisters the copied modules; with `None`, none is copied."""
        super().__init__(stream)
        self._registrations = registrations

    def reducer_override(self, value: Any) -> Any:
        """Return the reduction of `value`, or `NotImplemented` for the default one."""
        if isinstance(value, ModuleType) and self._registrations and is_user_module(value.__name__):
            attributes = {name: item for name, item in vars(value).items() if name not in _IMPORT_ATTRIBUTES}
            return SimpleNamespace, (), attributes
        if isinstance(value, _LRU_CACHE_TYPE) and is_user_module(value.__module__):
            return _CachedFunction, (value.__wrapped__, value.cache_parameters())
        if not isinstance(value, type | FunctionType):
            return NotImplemented
        self._register_module(value.__module__)
        if (reduction := super().reducer_override(value)) is NotImplemented or len(reduction) == 2:
            return reduction
        constructor, arguments, *state = reduction
        if isinstance(value, type):
            # With its tracking id, loading would return the user's class and replace its methods by copies,
            # which would then ignore later changes to global variables.
            arguments = (*arguments[:-2], None, arguments[-1])
        elif is_user_file(value.__code__.co_filename):
            arguments[1]["__name__"] = PLUGIN_MODULE  # The copy's globals, for `report_plugin_errors`.
            names = [name for name in _iter_indirect_globals(value.__code__) if name in value.__globals__]
            state[0][1]["__globals__"] |= {name: value.__globals__[name] for name in names}
        return constructor, arguments, *state

    def _register_module(self, name: str) -> None:
        """Have the definitions in the module `name` pickled by value, if it is the user's."""
        is_new = name in sys.modules and name not in cloudpickle.list_registry_pickle_by_value()
        if self._registrations and is_new and is_user_module(name):
            cloudpickle.register_pickle_by_value(sys.modules[name])
            self._registrations.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])


def _iter_indirect_globals(code: CodeType) -> Iterator[str]:
    """Yield the names that `code` may look up in a nested class body or by text. cloudpickle omits them."""
    evaluates_text = not {"eval", "globals", "query"}.isdisjoint(code.co_names)
    for instruction in dis.get_instructions(code):
        if isinstance(argument := instruction.argval, CodeType):
            yield from _iter_indirect_globals(argument)
        elif instruction.opname == "LOAD_NAME" or (evaluates_text and instruction.opname == "LOAD_CONST"):
            yield from re.findall(r"\b(?!__)\w+", str(argument))


class _RecordingUnpickler(pickle.Unpickler):
    """Records each name that a snapshot imports."""

    def __init__(self, payload: bytes, dependencies: PluginDependencies) -> None:
        """Read `payload`, and add its imports to `dependencies`."""
        super().__init__(io.BytesIO(payload))
        self._dependencies = dependencies

    def find_class(self, module_name: str, name: str) -> Any:
        """Import `name` from `module_name`, and record it."""
        self._dependencies.add_import(module_name, name)
        return super().find_class(module_name, name)


class _CachedFunction:
    """Replaces a `functools.lru_cache` wrapper, which can be pickled only by name."""

    def __init__(self, function: Callable[..., Any], parameters: dict[str, Any]) -> None:
        """Memoize `function`, with the `parameters` of `lru_cache`."""
        self._arguments, self._cached = (function, parameters), lru_cache(**parameters)(function)
        update_wrapper(self, function, updated=())

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._cached(*arguments, **keywords)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments
