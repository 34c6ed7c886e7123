"""Sends a value to workers so that its arrays arrive as plain `ndarray`s."""

import io
import pickle
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cloudpickle
import numpy as np


@dataclass(frozen=True, eq=False)
class SharedValue[T]:
    """Holds `value`, whose arrays are `ndarray`s after unpickling, even if they were memory-mapped.

    joblib shares a large array as a `numpy.memmap`. Indexing and arithmetic on that subclass run Python
    code, which slows a bar-by-bar backtest by a sixth. A plain view shares the same memory.
    """

    value: T

    def __reduce__(self) -> tuple:
        """Pickle the arrays apart from the rest of `value`, so that the outer pickler can share them."""
        return _restore_value, self._payload_and_arrays

    @cached_property
    def _payload_and_arrays(self) -> tuple[bytes, dict[int, np.ndarray]]:
        buffer = io.BytesIO()
        pickler = _ArrayCollector(buffer)
        pickler.dump(self.value)
        return buffer.getvalue(), pickler.arrays


class _ArrayCollector(cloudpickle.Pickler):
    """Writes each array's key to `buffer`, and keeps the array in `arrays` under that key."""

    def __init__(self, buffer: io.BytesIO) -> None:
        super().__init__(buffer)
        self.arrays: dict[int, np.ndarray] = {}

    def persistent_id(self, value: Any) -> int | None:
        if type(value) is not np.ndarray:
            return None
        self.arrays[id(value)] = value
        return id(value)


def _restore_value(payload: bytes, arrays: dict[int, np.ndarray]) -> SharedValue:
    """Unpickle `payload`, with a plain view of each of `arrays` in place of its key."""
    unpickler = pickle.Unpickler(io.BytesIO(payload))
    views = {key: np.asarray(array) for key, array in arrays.items()}
    unpickler.persistent_load = views.__getitem__  # type: ignore[method-assign]
    return SharedValue(unpickler.load())
