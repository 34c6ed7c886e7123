"""Reading and writing settings as TOML. Relative paths in a file are relative to its directory."""

import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from datafeeds.common.errors import SettingsError
from datafeeds.settings import SOURCE_FIELDS, is_frame
from morrow.settings import PLUGIN_FIELDS, RuntimeSettings, Settings, validate_settings
from morrow.settings.external_forecasts import EXTERNAL, name_forecast_sources
from morrow.settings.plugin_objects import OBJECT_PREFIX_PATTERN, attach_object, convert_plugin_list
from morrow.settings.plugins import map_plugin_paths

_PATH_FIELDS = (*SOURCE_FIELDS, "forecasts")
_MAX_FILE_BYTES = 1_000_000


def build_settings(values: Mapping[str, Any], config: str | Path | None = None) -> Settings:
    """Return the validated settings from the TOML file `config`, if any, overridden by `values`."""
    file_values = {} if config is None else _read_values(Path(config))
    return validate_settings(Settings, file_values | dict(values))


def read_settings(path: Path) -> Settings:
    """Read and validate the TOML settings file at `path`."""
    return build_settings({}, path)


def read_portable_values(path: Path) -> dict[str, Any]:
    """Return the values in the TOML file at `path` that stay the same when the user's files are moved.

    Data paths are omitted, and a reference to plug-ins is reduced to their names.
    """
    values = {name: value for name, value in _read_values(path).items() if name not in _PATH_FIELDS}
    for name in values.keys() & PLUGIN_FIELDS:
        values[name] = [
            re.findall(rf"(?:\.py|{OBJECT_PREFIX_PATTERN}):(\w+)", item) or item for item in values[name]
        ]
    return values


def resolve_paths(settings: Settings) -> Settings:
    """Return a copy of `settings` whose file paths are absolute, so independent of the working directory."""
    values = {name: getattr(settings, name) for name in (*_PATH_FIELDS, *PLUGIN_FIELDS)}
    return settings.model_copy(
        update=_map_paths(values, lambda path: _resolve_existing_path(Path.cwd(), path))
    )


def write_settings(settings: Settings, directory: Path) -> None:
    """Write `settings` to `directory`/settings.toml, without the runtime settings.

    In-memory tables are saved under `directory`/inputs and referenced by relative paths.
    """
    settings = _store_input_frames(settings, directory / "inputs")
    values = settings.model_dump(mode="json", exclude_none=True, exclude=set(RuntimeSettings.model_fields))
    values |= _map_paths(values, lambda path: _make_relative_path(directory.resolve(), path))
    (directory / "settings.toml").write_text(tomli_w.dumps(values), encoding="utf-8", newline="\n")


def _store_input_frames(settings: Settings, directory: Path) -> Settings:
    """Save each in-memory table of `settings` under `directory`, and return a copy with their paths."""

    def store_source(field: str, index: int, source: Any) -> Any:
        """Write an in-memory `source` as Parquet and return its absolute path; return others unchanged."""
        if not (is_frame(source) or isinstance(source, dict)):
            return source
        from datafeeds.tables.arrow_io import format_frame_name, store_frames

        return str(store_frames(source, directory, format_frame_name(field, index)).resolve())

    update: dict[str, Any] = {
        "forecasts": _store_forecast_frames(settings.forecasts, directory / "forecasts")
    }
    for field in SOURCE_FIELDS:
        value = getattr(settings, field)
        is_tuple = isinstance(value, tuple)
        update[field] = (
            tuple(store_source(field, *indexed_source) for indexed_source in enumerate(value))
            if is_tuple
            else store_source(field, 0, value)
        )
    return settings.model_copy(update=update)


def _store_forecast_frames(sources: tuple[Any, ...], directory: Path) -> tuple[Any, ...]:
    """Save the in-memory `sources` under `directory`, in files that preserve their predictor names."""
    if all(isinstance(source, str) for source in sources):
        return sources
    from datafeeds.tables.arrow_io import store_frames

    return tuple(
        str(store_frames(source, directory, name.removeprefix(f"{EXTERNAL}-")).resolve())
        if is_frame(source)
        else source
        for name, source in name_forecast_sources(sources).items()
    )


def _read_values(path: Path) -> dict[str, Any]:
    """Read and validate the TOML file at `path`, and resolve its relative paths."""
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise SettingsError(f"{path} is over 1 MB, too large for a settings file.")
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"Cannot read the settings file {path}: {error.strerror}.") from None
    except ValueError as error:
        raise SettingsError(
            f'{path} is not UTF-8 TOML: {error}. Write lines such as budget = "quick".'
        ) from None
    values = {name.replace("-", "_").lower(): value for name, value in document.items()}
    validate_settings(Settings, values, f"In {path}: ")
    return values | _map_paths(values, lambda name: _resolve_existing_path(path.parent, name))


def _map_paths(values: Mapping[str, Any], transform: Callable[[str], str]) -> dict[str, Any]:
    """Return the path and plug-in fields of `values`, with `transform` applied to each path."""

    def transform_paths(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(map(transform_paths, value))
        return transform(value) if isinstance(value, str) else value

    transformed = {name: transform_paths(values[name]) for name in _PATH_FIELDS if name in values}
    for name in values.keys() & PLUGIN_FIELDS:
        transformed[name] = tuple(
            attach_object(map_plugin_paths(item, transform), item)
            for item in convert_plugin_list(values[name])
        )
    return transformed


def _resolve_existing_path(directory: Path, name: str) -> str:
    """Return the absolute path of `name` in `directory` if it exists.

    Otherwise return `name` unchanged: it may be a symbol, or an error to report as typed.
    """
    try:
        path = directory / Path(name).expanduser()
        return str(path.resolve()) if path.exists() else name
    except OSError, RuntimeError, ValueError:
        return name


def _make_relative_path(directory: Path, name: str) -> str:
    """Return the path `name` relative to `directory` if it is inside it, and otherwise unchanged."""
    return Path(name).relative_to(directory).as_posix() if Path(name).is_relative_to(directory) else name
