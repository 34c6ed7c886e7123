"""The `--json` option: one JSON object on standard output, and all other output on standard error."""

import inspect
import json
import math
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from datetime import datetime
from functools import wraps
from typing import Annotated, Any, TextIO

import typer

from datafeeds.common.errors import UserError

JsonObject = dict[str, Any]
"""A command's result. Its values may hold DataFrames, NumPy scalars, timestamps and paths."""
_JSON_OPTION = typer.Option(
    "--json", help="Print one JSON object on standard output, and everything else on standard error."
)


def add_json_option(command: Callable[..., JsonObject]) -> Callable[..., None]:
    """Return `command` with a `--json` flag that prints its result, or `{"error": ...}` for a `UserError`.

    If the result has the key `exit_status`, the process exits with that value, with or without the flag.
    """

    @wraps(command)
    def invoke_command(*, as_json: bool, **values: Any) -> None:
        """Call `command` with `values`, and print its result if `as_json` is true."""
        if as_json:
            with _reserve_stdout() as stream:
                try:
                    result = command(**values)
                except UserError as error:
                    print(json.dumps({"error": str(error)}), file=stream)
                    raise
                print(json.dumps(convert_to_json(result), allow_nan=False), file=stream)
        else:
            result = command(**values)
        raise typer.Exit(result.get("exit_status", 0))

    flag = inspect.Parameter(
        "as_json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Annotated[bool, _JSON_OPTION]
    )
    parameters = sorted([*inspect.signature(command).parameters.values(), flag], key=lambda item: item.kind)
    invoke_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return invoke_command


def convert_to_json(value: Any) -> Any:
    """Return `value` in JSON's types: a table as a list of rows, and NaN and infinity as `None`."""
    if type(value) in (str, int, bool) or (type(value) is float and math.isfinite(value)):
        return value
    import numpy as np  # Deferred, so that `--help` starts fast.
    import pandas as pd

    from datafeeds.common.calendars import format_timestamp

    if isinstance(value, pd.DataFrame):
        value = value.to_dict("records")
    if isinstance(value, Mapping):
        return {str(key): convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_json(item) for item in value]
    if pd.isna(value) or value in (math.inf, -math.inf):
        return None
    if isinstance(value, datetime | np.datetime64):
        return format_timestamp(value)
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, int | float) else str(value)


@contextmanager
def _reserve_stdout() -> Iterator[TextIO]:
    """Yield the only stream that still writes to standard output.

    If that is the process's own, file descriptor 1 is redirected until exit. This covers worker processes,
    C extensions and a plug-in's exit handlers.
    """
    stream = sys.stdout
    with redirect_stdout(sys.stderr):
        if stream is not sys.__stdout__:
            yield stream
            return
        with os.fdopen(os.dup(1), "w") as original_stream:
            os.dup2(2, 1)
            yield original_stream
