"""The cache protocol through which lower layers use the application's cache."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np


class Cache(Protocol):
    """A key-value store whose entries are dicts of named arrays."""

    def load(self, key: str) -> dict[str, np.ndarray] | None:
        """Return the arrays stored under `key`, or `None` if the entry is missing or corrupt."""

    def store(self, key: str, arrays: Mapping[str, np.ndarray]) -> None:
        """Store `arrays` under `key`. An I/O failure does not raise."""


class NullCache:
    """A cache that stores nothing, for `--no-cache`."""

    def load(self, key: str) -> None:
        """Return `None`, a cache miss, for every `key`."""

    def store(self, key: str, arrays: Mapping[str, np.ndarray]) -> None:
        """Discard `arrays` without storing them under `key`."""
