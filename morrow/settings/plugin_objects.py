"""References to plug-ins that are given as Python objects, of the form `python@DIGEST:Name`.

Settings hold only such strings, so they compare by content and are saved as text. The strings that the API
creates also carry the object; those read from a saved run do not.
"""

import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import count
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

from datafeeds.common.errors import PluginError
from datafeeds.common.options import split_commas

if TYPE_CHECKING:
    from morrow.settings.plugin_snapshots import ObjectSnapshot

OBJECT_PREFIX_PATTERN = r"python@[0-9a-f]{12}"
_REFERENCE_PATTERN = re.compile(rf"{OBJECT_PREFIX_PATTERN}:\w+")


@dataclass(frozen=True, eq=False)
class PluginObject:
    """A snapshot of the user's object or, if it cannot be copied, the object itself."""

    snapshot: ObjectSnapshot | None
    original: Any = None
    copy_error: str = ""
    """Why no snapshot could be taken. It is empty for a Backtrader strategy, which no worker runs."""

    @classmethod
    def from_object(cls, plugin: Any) -> PluginObject:
        """Take a snapshot of `plugin` if that is possible."""
        from morrow.settings.plugin_snapshots import ObjectSnapshot
        from strategies.rebalancing.plugins import is_backtrader_strategy

        if is_backtrader_strategy(plugin):
            return cls(None, plugin)
        try:
            return cls(ObjectSnapshot.from_object(plugin))
        except Exception as error:  # A `__reduce__` method may raise any type.
            return cls(None, plugin, f"it cannot be pickled ({error!s:.200})")

    @property
    def digest(self) -> str:
        """Twelve hexadecimal digits that identify the content or, without a snapshot, the object."""
        return self.snapshot.digest[:12] if self.snapshot else f"{id(self.original):012x}"[-12:]

    def load_object(self) -> Any:
        """Return a new copy of the snapshot, or else the original."""
        return self.snapshot.create_copy() if self.snapshot else self.original


class ObjectReference(str):
    """A name that contains a reference to an object, and carries that object as `plugin`."""

    plugin: PluginObject

    def __new__(cls, text: str, plugin: PluginObject) -> Self:
        reference = super().__new__(cls, text)
        reference.plugin = plugin
        return reference

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return (type(self), (str(self), self.plugin)) if self.plugin.snapshot else (str, (str(self),))


def is_object_reference(name: str) -> bool:
    """Return whether `name` has the form `python@DIGEST:Name`."""
    return bool(_REFERENCE_PATTERN.fullmatch(name))


def is_object_missing(name: str) -> bool:
    """Return whether `name` refers to an object of another process, as in a saved run."""
    return is_object_reference(name) and not isinstance(name, ObjectReference)


def get_plugin_object(reference: str) -> PluginObject:
    """Return the object that `reference` carries. Raise `PluginError` if it is from a saved run."""
    if isinstance(reference, ObjectReference):
        return reference.plugin
    name = reference.rpartition(":")[2]
    raise PluginError(
        f"{name} was given as a Python object, and a saved run holds no code. Pass the object again from "
        f"Python, or define {name} in a file and replace {reference} with file.py:{name} in the run's "
        "settings.toml."
    )


def attach_object(text: str, source: str) -> str:
    """Return `text`, which is derived from the name `source`, with the object that `source` carries."""
    if isinstance(source, ObjectReference) and _REFERENCE_PATTERN.search(text):
        return ObjectReference(text, source.plugin)
    return text


def convert_plugin_list(value: Any) -> tuple[str, ...]:
    """Return a tuple of names for `value`: a name, an object, a dict of objects by name, or a list of those.

    Different objects with the same default name are numbered, as in `Ridge` and `Ridge_2`.

    Raises:
        ValueError: An entry cannot be a plug-in, or a dict key is not a valid name.
    """
    names: list[str] = []
    digests_by_name: dict[str, str] = {}
    for key, item in _iter_entries(value):
        if key is None and isinstance(item, str):
            names += [item] if isinstance(item, ObjectReference) else split_commas(item)
            continue
        if not (callable(item) or hasattr(item, "fit")):
            raise ValueError("it must be a class, an instance or a function, or else a name outside a dict")
        plugin = PluginObject.from_object(item)
        if key is None:
            stem = _get_default_name(item)
            candidates = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
            key = next(
                name
                for name in candidates
                if digests_by_name.setdefault(name, plugin.digest) == plugin.digest
            )
        names.append(ObjectReference(_format_reference(key, plugin.digest, item), plugin))
    return tuple(dict.fromkeys(names))


def _iter_entries(value: Any) -> Iterator[tuple[str | None, Any]]:
    """Yield (dict key or `None`, item) for each item in `value`."""
    for entry in value if isinstance(value, list | tuple) else [value]:
        if isinstance(entry, Mapping):
            yield from ((str(key), item) for key, item in entry.items())
        else:
            yield None, str(entry) if isinstance(entry, PathLike) else entry


def _get_default_name(plugin: Any) -> str:
    """Return the name of the function or class `plugin`, or of the class of the instance `plugin`."""
    while isinstance(plugin, partial) and not hasattr(plugin, "__name__"):
        plugin = plugin.func
    return re.sub(r"\W", "", str(getattr(plugin, "__name__", type(plugin).__name__))) or "plugin"


def _format_reference(name: str, digest: str, plugin: Any) -> str:
    """Return `name` with `digest` before the part that names `plugin`: NAME, NAME-TUNER or MODEL-NAME."""
    tuners = sys.modules.get("tuners.base")
    is_tuner = tuners and isinstance(plugin, type) and issubclass(plugin, tuners.Tuner)
    if match := re.fullmatch(r"(.+-)(\w+)" if is_tuner else r"()(\w+(?:-.+)?)", name):
        return f"{match[1]}python@{digest}:{match[2]}"
    raise ValueError(
        f"a tuner needs a model, as in {{'ridge-mine': {plugin.__name__}}}"
        if is_tuner
        else f"the name {name!r} must consist of letters, digits and underscores"
    )
