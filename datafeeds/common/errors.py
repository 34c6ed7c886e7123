"""The exceptions for errors that the user can correct."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

PLUGIN_MODULE = "morrow_plugin"
"""The module name of every plug-in. Nothing can import it, so workers receive plug-ins by value."""


class UserError(Exception):
    """An error that the user can correct. Its message names the cause and is shown without a traceback."""


class SettingsError(UserError):
    """An option, a settings file or a combination of settings is invalid."""


class DataError(UserError):
    """An input file, DataFrame or download is unreadable, ambiguous or insufficient."""


class PluginError(UserError):
    """A user's model, tuner, input or strategy failed to load, raised, or broke its contract."""


class RunDirectoryError(UserError):
    """A run's directory cannot be opened or written."""


class UnsafeOrderError(UserError):
    """A pre-trade check rejected the prices, the holdings or the resulting orders."""


class ResourceError(UserError):
    """The run needs more memory than there is, or a worker, cluster or device failed."""


@contextmanager
def report_plugin_errors(module: str = PLUGIN_MODULE) -> Iterator[None]:
    """Raise a failure inside `module` or a plug-in as a `PluginError` with its line. Others pass through."""
    try:
        yield
    except UserError, MemoryError:
        raise
    except Exception as error:
        for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
            if frame.f_globals.get("__name__") in (module, PLUGIN_MODULE):
                location = frame.f_globals.get("__file__", frame.f_code.co_qualname)  # A notebook has none.
                raise PluginError(f"{location}, line {line}: {error!r}") from error
        raise
