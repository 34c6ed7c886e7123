"""Static analysis of a plug-in: the modules that it imports, and whether it reads anything else."""

import ast
import dis
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import all_suffixes
from importlib.util import find_spec
from pathlib import Path
from types import CodeType

from morrow.shadowing import SIBLING_PACKAGES

_MORROW_PACKAGES = ("morrow", *SIBLING_PACKAGES)
_LIBRARY_DIRECTORIES = tuple(
    Path(directory).resolve()
    for directory in (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
)
_READING_FUNCTION_PATTERN = re.compile(
    r"_*(read|load|open|scan|fetch|download)(_\w+|lines?|txt|mat)?|\w+_from_(file|disk)\w*|urlopen|connect"
    r"|from_?(file|pretrained)|genfromtxt|memmap|\w*File|[ir]?glob|listdir|iterdir|DataReader|Ticker"
    r"|getenv|Popen|check_output|import_module|__import__|run_path|run_module|exec"
)
"""The names of functions that read files, the environment or the network, or that import dynamically."""
_IO_MODULES = frozenset(("requests", "httpx", "urllib", "subprocess", "sqlite3", "duckdb", "yfinance"))
_FILE_NAME_PATTERN = re.compile(r"[^\n]{1,200}\.[A-Za-z]\w{0,11}")


@dataclass
class PluginDependencies:
    """What a plug-in depends on, directly or through the user's other modules."""

    module_files: dict[str, Path] = field(default_factory=dict)
    """The user's modules, by name."""
    libraries: set[str] = field(default_factory=set)
    """The top-level names of the installed third-party packages."""
    untracked_inputs: list[str] = field(default_factory=list)
    """A description of each dependency whose content cannot be hashed, such as a file that is read."""

    @classmethod
    def from_file(cls, path: Path) -> PluginDependencies:
        """Analyze the plug-in file at `path`, resolving its imports on the current `sys.path`."""
        dependencies = cls()
        dependencies._scan_file(path, "")
        return dependencies

    def add_import(self, module_name: str, attribute: str = "") -> None:
        """Add an object's reference by name to the module `module_name`, or to its `attribute`."""
        root_name = module_name.partition(".")[0]
        is_reader = _READING_FUNCTION_PATTERN.fullmatch(attribute) and attribute != "_load_from_bytes"
        if is_reader or root_name in _IO_MODULES or is_user_module(module_name):
            self.untracked_inputs.append(f"it imports {module_name}{attribute and '.'}{attribute}")
        elif root_name not in (*_MORROW_PACKAGES, *sys.stdlib_module_names):
            self.libraries.add(root_name)

    def add_code(self, code: CodeType) -> None:
        """Add the imports and the reading calls in the bytecode `code`, and in the functions nested in it."""
        for instruction in dis.get_instructions(code):
            name = instruction.argval
            if isinstance(name, CodeType):
                self.add_code(name)
            elif instruction.opname == "IMPORT_NAME":
                self.add_import(name)
            elif instruction.opcode in dis.hasname and (
                name in ("environ", "argv") or _READING_FUNCTION_PATTERN.fullmatch(name)
            ):
                self.untracked_inputs.append(f"{code.co_qualname} uses {name}")

    def add_string(self, text: str) -> None:
        """Add the string `text` of an object, if it is the name of a data file."""
        if _is_data_file(text, Path()):
            self.untracked_inputs.append(f"it names the file {text}")

    def _scan_file(self, path: Path, package: str) -> None:
        """Add the dependencies of the module at `path`, whose relative imports start from `package`."""
        try:
            tree = ast.parse(path.read_bytes())
        except SyntaxError:  # Importing the module reports the error.
            return
        for node in _walk_imported_code(tree):
            module_names = _list_imported_names(node, package)
            unresolved_names = [name for name in module_names if not self._add_module(name)]
            description = (
                f"imports {unresolved_names[0]}" if unresolved_names else _describe_read(node, path.parent)
            )
            if description:
                self.untracked_inputs.append(f"{path.name}, line {getattr(node, 'lineno', 1)}, {description}")

    def _add_module(self, name: str) -> bool:
        """Add the module `name` and its parent packages. Return whether its effect can be hashed."""
        root_name, *parts = name.split(".")
        if root_name in _IO_MODULES:
            return False
        if root_name in (*_MORROW_PACKAGES, *sys.stdlib_module_names):
            return True
        try:
            spec = find_spec(root_name)
        except ImportError, ValueError:
            return False
        if spec is None:
            return False
        directories = [Path(location).resolve() for location in spec.submodule_search_locations or ()]
        file = Path(spec.origin).resolve() if spec.origin and spec.has_location else None
        if all(map(_is_installed, [file] if file else directories)):
            self.libraries.add(root_name)
            return True
        self._add_user_module(root_name, file)
        for part_count, part in enumerate(parts, 1):
            directories = [directory / part for directory in directories]
            self._add_user_module(".".join([root_name, *parts[:part_count]]), _find_module_file(directories))
        return True

    def _add_user_module(self, name: str, file: Path | None) -> None:
        """Add and scan the module `name`, unless `file` is `None`, as for a namespace or an attribute."""
        if file and name not in self.module_files:
            self.module_files[name] = file
            if file.suffix == ".py":
                self._scan_file(file, name if file.stem == "__init__" else name.rpartition(".")[0])


def is_user_module(name: str) -> bool:
    """Return whether the module `name` is the user's, and not part of Python, Morrow or a library."""
    root_name = name.partition(".")[0]
    if root_name in ("__main__", ""):  # The latter is a relative import.
        return True
    if root_name in _MORROW_PACKAGES:
        return False
    module = sys.modules.get(root_name) or find_spec(root_name)
    locations = [getattr(module, attribute, None) for attribute in ("__file__", "origin")]
    location = next(filter(None, [*locations, *getattr(module, "__path__", ())]), None)
    if location and Path(location).is_absolute():
        return is_user_file(location)
    return module is not None and root_name not in sys.stdlib_module_names


@cache
def is_user_file(file_name: str) -> bool:
    """Return whether the source file `file_name`, which may be a notebook's cell, is outside libraries."""
    return not (file_name.startswith("<frozen ") or _is_installed(Path(file_name).resolve()))


def _is_data_file(text: str, directory: Path) -> bool:
    """Return whether `text` names a file other than a module, from the working directory or `directory`."""
    if not _FILE_NAME_PATTERN.fullmatch(text) or text.endswith(".py"):
        return False
    return Path(text).is_file() or (directory / text).is_file()


def _is_installed(path: Path) -> bool:
    """Return whether `path` is in the standard library or in a site-packages directory."""
    return "site-packages" in path.parts or any(map(path.is_relative_to, _LIBRARY_DIRECTORIES))


def _find_module_file(stems: Iterable[Path]) -> Path | None:
    """Return the file of the package or module at the first of `stems`, paths without a suffix, to exist."""
    candidates = (
        Path(f"{base}{suffix}")
        for stem in stems
        for base in (stem / "__init__", stem)
        for suffix in all_suffixes()
    )
    return next(filter(os.path.isfile, candidates), None)


def _walk_imported_code(node: ast.AST) -> Iterator[ast.AST]:
    """Yield `node` and its descendants, except the body of `if __name__ == "__main__":`."""
    yield node
    children: Iterable[ast.AST] = ast.iter_child_nodes(node)
    if isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
        children = node.orelse
    for child in children:
        yield from _walk_imported_code(child)


def _list_imported_names(node: ast.AST, package: str) -> list[str]:
    """Return the absolute names that `node` imports in `package`. Some may be attributes, not modules."""
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        parents = package.rsplit(".", node.level - 1)[:1] if node.level else []
        return [".".join(filter(None, [*parents, node.module, alias.name])) for alias in node.names]
    return []


def _describe_read(node: ast.AST, directory: Path) -> str | None:
    """Describe how `node` reads outside data, or return `None`. File names may be relative to `directory`."""
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name)) if _READING_FUNCTION_PATTERN.fullmatch(name):
            return f"calls {name}"
        case ast.alias(name, asname=str()) if _READING_FUNCTION_PATTERN.fullmatch(name):
            return f"imports {name}"
        case ast.Name("environ" | "argv" as name) | ast.Attribute(attr="environ" | "argv" as name):
            return f"reads {name}"
        case ast.Constant(str(text)) if _is_data_file(text, directory):
            return f"names the file {text}"
    return None
