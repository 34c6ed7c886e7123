"""Moves arrays out of a page's JSON, so that each is stored once and decoded on first use."""

import base64
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from isal import isal_zlib


class Float64Values(NamedTuple):
    """Marks `values` for storage as float64. Other arrays become float32, with about seven digits."""

    values: Any


class ArrayPacker:
    """Compresses and deduplicates the arrays of a payload. `arrays.js` decodes them."""

    def __init__(self) -> None:
        self.array_indices: dict[tuple[str, str], int] = {}
        """The position of each array, by its type and its text."""

    def pack_arrays(self, value: Any) -> Any:
        """Store each array nested in `value`, and return a copy with references in place of the arrays."""
        if isinstance(value, Float64Values):
            return self._store_array("f8", np.asarray(value.values, "<f8"))
        if isinstance(value, dict):
            return {key: self.pack_arrays(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.pack_arrays(item) for item in value]
        if isinstance(value, pd.DatetimeIndex):
            return self._store_array("dates", value.to_numpy("M8[ms]").astype("<f8"))
        if isinstance(value, np.ndarray | pd.Series | pd.Index):
            numbers = np.asarray(value, float)
            finite_numbers = np.where(np.abs(numbers) < np.finfo("f4").max, numbers, np.nan)
            return self._store_array("f4", finite_numbers.astype("<f4"))
        return value

    def _store_array(self, type_code: str, array: np.ndarray) -> dict[str, int]:
        """Store `array` and return a reference to it. A byte shuffle before zlib improves compression."""
        byte_planes = np.ascontiguousarray(array).view("u1").reshape(-1, array.itemsize).T
        encoded = base64.b64encode(isal_zlib.compress(byte_planes.tobytes(), 1)).decode()
        return {"packed": self.array_indices.setdefault((type_code, encoded), len(self.array_indices))}
