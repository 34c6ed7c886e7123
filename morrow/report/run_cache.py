"""Memoizes the values that several sections of a report derive from its run."""

from collections.abc import Callable
from functools import wraps
from weakref import WeakKeyDictionary

from morrow.results.tables import Results


def cache_by_run[Value](function: Callable[[Results], Value]) -> Callable[[Results], Value]:
    """Return `function` with its result kept until its run is freed. Callers must not modify the result.

    Pages and exports use a shallow copy of the user's run, whose tables may be edited between calls.
    """
    values: WeakKeyDictionary[Results, Value] = WeakKeyDictionary()

    @wraps(function)
    def get_value(run: Results) -> Value:
        if run not in values:
            values[run] = function(run)
        return values[run]

    return get_value
