"""An in-memory cache of the estimates that backtests with different trading settings have in common."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np


class EstimateCache:
    """Memoizes estimates for one market, fill mode, test period and set of forecasts.

    It stops storing once its arrays reach `max_bytes`, so by default it stores nothing. Backtests read
    the entries in the same order, so evicting the least recently used would never give a hit.
    """

    def __init__(self, max_bytes: float = 0) -> None:
        self._free_bytes = max_bytes
        self._values: dict[Hashable, Any] = {}

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the value under `key`, or else `compute()`. `key` must hold every setting that it reads."""
        if key in self._values:
            return self._values[key]
        value = compute()
        if self._free_bytes > 0:
            self._values[key] = value
            members = value if isinstance(value, tuple) else [value, *getattr(value, "__dict__", {}).values()]
            self._free_bytes -= sum(member.nbytes for member in members if isinstance(member, np.ndarray))
        return value
