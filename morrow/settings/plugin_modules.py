"""Keeps the user's imported modules equal to their files, when one process makes several runs."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib import invalidate_caches
from importlib.util import cache_from_source
from pathlib import Path


class PluginModuleTracker:
    """Records the source of each module that a plug-in imports, and unloads the modules after an edit."""

    def __init__(self) -> None:
        self.generation = 0
        """Increases when the tracked modules change. Older workers may have outdated modules or paths."""
        self._sources: dict[tuple[str, Path], bytes] = {}

    def track_modules(self, files: Mapping[str, Path]) -> None:
        """Record the current content of `files`, which are keyed by module name, unless it is recorded."""
        if new_keys := files.items() - self._sources.keys():
            self._sources |= {(name, file): file.read_bytes() for name, file in new_keys}
            self.generation += 1

    def is_tracked(self, name: str, file: Path) -> bool:
        """Return whether the module `name`, if it is loaded, is known to match `file`."""
        return (name, file) in self._sources

    def unload_edited_modules(self) -> None:
        """Unload all tracked modules if any was edited, since the others may hold references to it."""
        invalidate_caches()
        edited_files = [
            file
            for (_, file), source in self._sources.items()
            if not file.is_file() or file.read_bytes() != source
        ]
        if not edited_files:
            return
        for file in edited_files:
            # Bytecode is validated by size and by whole seconds, so it can miss an edit.
            with suppress(OSError):
                Path(cache_from_source(str(file))).unlink()
        for name, file in self._sources:
            if file.suffix == ".py" and _get_module_file(name) == file:
                _unload_module(name)
        self._sources = {}
        self.generation += 1


def _get_module_file(name: str) -> Path | None:
    """Return the resolved path of the module `name`, or `None` if it is not loaded or has no file."""
    file = getattr(sys.modules.get(name), "__file__", None)
    return Path(file).resolve() if file else None


def _unload_module(name: str) -> None:
    """Remove the module `name` from `sys.modules` and from its parent, so that it is imported again."""
    del sys.modules[name]
    parent_name, _, attribute = name.rpartition(".")
    if parent := sys.modules.get(parent_name):
        vars(parent).pop(attribute, None)


MODULE_TRACKER = PluginModuleTracker()
