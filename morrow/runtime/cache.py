"""The disk cache: one .npz file per entry, written atomically, with LRU eviction."""

import hashlib
import os
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import platformdirs

from morrow.settings import DEFAULT_CACHE_GB

# Eviction deletes only files that match `_ENTRY_GLOB`, never other files in the directory.
_PREFIX = "morrow-"
_ENTRY_GLOB = f"{_PREFIX}{'[0-9a-f]' * 32}.npz*"


def get_cache_directory() -> Path:
    """Return `MORROW_CACHE_DIR` if it is set, and otherwise the platform's user cache directory."""
    return Path(os.environ.get("MORROW_CACHE_DIR") or platformdirs.user_cache_dir("morrow")).expanduser()


class DiskCache:
    """A size-limited `Cache` on disk that concurrent runs can share."""

    def __init__(
        self,
        limit_gb: float = DEFAULT_CACHE_GB,
        warn: Callable[[str], None] | None = None,
        directory: Path | None = None,
    ) -> None:
        """Limit the cache to `limit_gb` gigabytes. `warn` receives a message on the first failed write.

        `directory` replaces that of `get_cache_directory`.
        """
        self.directory = directory or get_cache_directory()
        self._limit_bytes = limit_gb * 1e9
        self._size_bytes: int | None = None
        self._warn = warn

    def __getstate__(self) -> dict[str, object]:
        """Return the state for a worker's copy, which has no display to warn on."""
        return vars(self) | {"_warn": None}

    def load(self, key: str) -> dict[str, np.ndarray] | None:
        """Return the arrays under `key` and mark them as recently used; `None` if missing or corrupt."""
        path = self._get_entry_path(key)
        try:
            # The zip format checks each array's CRC as it is read.
            with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                entry = dict(arrays)
        except Exception:  # corruption raises many exception types, and each is a cache miss
            return None
        with suppress(OSError):
            path.touch()
        return entry if entry.pop("_count", None) == len(entry) else None

    def store(self, key: str, arrays: Mapping[str, np.ndarray]) -> None:
        """Write `arrays` under `key` atomically, and evict entries if the cache exceeds its limit."""
        path = self._get_entry_path(key)
        temporary_path = path.with_name(f"{path.name}.{uuid.uuid4().hex}")
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            with temporary_path.open("wb") as file:
                np.savez(file, allow_pickle=False, _count=len(arrays), **arrays)
            entry_bytes = temporary_path.stat().st_size
            temporary_path.replace(path)
            self._size_bytes = (
                self.measure_size() if self._size_bytes is None else self._size_bytes + entry_bytes
            )
            if self._size_bytes > self._limit_bytes:
                self.evict_entries(0.8 * self._limit_bytes)
        except OSError as error:  # a full or read-only disk costs only the time to recompute
            self._warn_once(error)
        finally:
            with suppress(OSError):
                temporary_path.unlink()

    def measure_size(self) -> int:
        """Return the total size of the entries, in bytes."""
        return sum(size for _, size, _ in self._list_entries())

    def evict_entries(self, target_bytes: float) -> None:
        """Delete the least recently used entries until at most `target_bytes` remain; 0 deletes all."""
        entries = sorted(self._list_entries())
        self._size_bytes = sum(entry_bytes for _, entry_bytes, _ in entries)
        for _, entry_bytes, path in entries:
            if target_bytes and self._size_bytes <= target_bytes:
                break
            path.unlink(missing_ok=True)
            self._size_bytes -= entry_bytes

    def _warn_once(self, error: OSError) -> None:
        """Report the write failure `error`, unless one has been reported already."""
        warn, self._warn = self._warn, None
        if warn:
            warn(
                f"Cannot write the cache in {self.directory}: {error.strerror or error}. "
                "This run continues, but a rerun will repeat its work. "
                "Free some space, or set MORROW_CACHE_DIR."
            )

    def _list_entries(self) -> list[tuple[float, int, Path]]:
        """Return the (modification time, size in bytes, path) of each entry."""
        entries = []
        for path in self.directory.glob(_ENTRY_GLOB):
            with suppress(FileNotFoundError):  # another run may be evicting concurrently
                status = path.stat()
                entries.append((status.st_mtime, status.st_size, path))
        return entries

    def _get_entry_path(self, key: str) -> Path:
        return self.directory / f"{_PREFIX}{hashlib.sha256(key.encode()).hexdigest()[:32]}.npz"
