"""Loading of plug-ins: the user's models, tuners and strategies, given as objects or as `file.py:Name`."""

import hashlib
import re
import runpy
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import distributions, packages_distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from datafeeds.common.errors import PLUGIN_MODULE, PluginError, report_plugin_errors
from morrow.settings.plugin_dependencies import PluginDependencies
from morrow.settings.plugin_modules import MODULE_TRACKER
from morrow.settings.plugin_objects import get_plugin_object, is_object_reference

_REFERENCE_PATTERN = re.compile(r"(?P<path>.+\.py):(?P<name>\w+)", re.IGNORECASE)


def is_plugin(name: str) -> bool:
    """Return whether `name` is a plug-in reference: `file.py:Name`, or that of an object."""
    return bool(_REFERENCE_PATTERN.fullmatch(name)) or is_object_reference(name)


def get_short_name(reference: str) -> str:
    """Return `reference` without its file path. A registry name is returned unchanged."""
    return reference.rpartition(":")[2]


def load_plugin(reference: str) -> Any:
    """Return a new copy of the object `reference`, or execute its file and return the named object."""
    if is_object_reference(reference):
        return get_plugin_object(reference).load_object()
    path, name = _split_reference(reference)
    if not path.is_file():
        raise PluginError(
            f"There is no file {path} for {reference}. Give its path from the current directory."
        )
    MODULE_TRACKER.unload_edited_modules()
    preloaded_names = set(sys.modules)
    with report_plugin_errors(), _allow_sibling_imports(path.resolve().parent):
        try:
            namespace = runpy.run_path(str(path), run_name=PLUGIN_MODULE)
        except SyntaxError as error:
            raise PluginError(f"{error.filename or path}, line {error.lineno}: {error.msg}.") from error
        finally:
            files = PluginDependencies.from_file(path).module_files
            MODULE_TRACKER.track_modules({key: files[key] for key in files.keys() - preloaded_names})
    if name not in namespace:
        defined_names = [
            key for key, value in namespace.items() if getattr(value, "__module__", "") == PLUGIN_MODULE
        ]
        raise PluginError(
            f"{path} defines no {name}. It has: {', '.join(defined_names) or 'no class or function'}."
        )
    return namespace[name]


def hash_plugin_source(reference: str) -> str:
    """Return a SHA-256 of `reference`, its file, and the user's modules and the libraries that it imports.

    The plug-in must have been loaded, since it may extend `sys.path`. An object's reference holds its hash.
    """
    path, dependencies = _split_reference(reference)[0], _find_dependencies(reference)
    files: set[Path] = set()
    if not is_object_reference(reference):
        files = {path, *dependencies.module_files.values()}
        if dependencies.untracked_inputs:  # It may import the modules beside it dynamically.
            files.update(path.parent.glob("*.py"))
    records = [record for name in sorted(dependencies.libraries) for record in _read_library_records(name)]
    parts = [reference.encode(), *map(Path.read_bytes, sorted(files)), *records]
    return hashlib.sha256(b"\0".join(parts)).hexdigest()


def list_untracked_inputs(reference: str) -> list[str]:
    """Describe each dependency of the loaded plug-in `reference` that `hash_plugin_source` does not cover."""
    dependencies = _find_dependencies(reference)
    return dependencies.untracked_inputs + [
        f"the module {name} was imported before the plug-in, and may differ from its file"
        for name, file in dependencies.module_files.items()
        if name in sys.modules and not MODULE_TRACKER.is_tracked(name, file)
    ]


def map_plugin_paths(name: str, transform: Callable[[str], str]) -> str:
    """Apply `transform` to each plug-in path in `name`, which may be MODEL-TUNER with two plug-ins."""
    if not (match := re.fullmatch(r"(.+?\.py)(:\w+)(?:-(.+))?", name, re.IGNORECASE)):
        return name
    path, attribute, tuner = match.groups()
    if tuner:
        return f"{transform(path)}{attribute}-{map_plugin_paths(tuner, transform)}"
    splits = [(path[: dash.end()], path[dash.end() :]) for dash in re.finditer(r"^|-", path)]
    return next(
        (
            model_prefix + new_path + attribute
            for model_prefix, plugin_path in splits
            if (new_path := transform(plugin_path)) != plugin_path
        ),
        name,
    )


def _find_dependencies(reference: str) -> PluginDependencies:
    """Return the dependencies of the plug-in `reference`, with its directory on `sys.path`."""
    if is_object_reference(reference):
        plugin = get_plugin_object(reference)
        if plugin.snapshot:
            return plugin.snapshot.dependencies
        return PluginDependencies(untracked_inputs=[plugin.copy_error])
    path = _split_reference(reference)[0].resolve()
    with _allow_sibling_imports(path.parent):
        return PluginDependencies.from_file(path)


def _read_library_records(module_name: str) -> list[bytes]:
    """Return the file checksums, or else the version, of each distribution that provides `module_name`."""
    found = list(distributions(name=module_name)) or [
        distribution
        for name in _map_distribution_names().get(module_name, ())
        for distribution in distributions(name=name)
    ]
    return [(distribution.read_text("RECORD") or distribution.version).encode() for distribution in found]


_map_distribution_names = cache(packages_distributions)


@contextmanager
def _allow_sibling_imports(directory: Path) -> Iterator[None]:
    """Put `directory` on `sys.path`, and unload its modules on exit so that they are pickled by value.

    A package stays loaded if it can still be imported, since not every package can be pickled by value.
    """
    preloaded_names = set(sys.modules)
    sys.path.append(str(directory))
    try:
        yield
    finally:
        del sys.path[-1 - sys.path[::-1].index(str(directory))]
        new_names = set(sys.modules) - preloaded_names
        for root_name in [name for name in new_names if "." not in name]:
            module = sys.modules[root_name]
            if getattr(module, "__file__", None) == str(directory / f"{root_name}.py"):
                del sys.modules[root_name]
            elif (directory / root_name).is_dir() and hasattr(module, "__path__"):
                _unload_unless_importable(root_name, new_names)


def _unload_unless_importable(package_name: str, module_names: set[str]) -> None:
    """Unload `package_name` and its submodules among `module_names`, unless `sys.path` can import it."""
    package = sys.modules.pop(package_name)
    if find_spec(package_name):
        sys.modules[package_name] = package
        return
    for name in module_names:
        if name.startswith(f"{package_name}."):
            del sys.modules[name]


def _split_reference(reference: str) -> tuple[Path, str]:
    """Split `reference` into its file path and its attribute name."""
    path, _, name = reference.rpartition(":")
    return Path(path), name
