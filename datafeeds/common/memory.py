"""The process's memory limit, and the check that the prices can be read within it."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

import psutil

from datafeeds.common.errors import ResourceError

_BASE_RUN_BYTES, _RUN_BYTES_PER_BAR = 0.4e9, 500  # for a backtest with one worker
_BARS_PER_DECADE = 2520


@cache
def get_memory_limit() -> int:
    """Return the physical memory in bytes, or the cgroup limit of a container or batch job if lower."""
    return min([psutil.virtual_memory().total, *read_cgroup_limits(Path("/"))])


def release_free_memory() -> None:
    """Return freed memory to the system. Arrow and glibc each retain about as much as a market takes."""
    import pyarrow

    pyarrow.default_memory_pool().release_unused()
    if sys.platform == "linux":
        with suppress(AttributeError):  # musl has no `malloc_trim`.
            ctypes.CDLL(None).malloc_trim(0)


def read_cgroup_limits(root: Path) -> Iterator[int]:
    """Yield the memory limits, in bytes, of this process's Linux cgroups and of their ancestors.

    `root` is the file system's root. Each line of /proc/self/cgroup is `number:controllers:path`, and
    cgroup v2 names no controllers. Inside a container the path may not exist, because the container's
    cgroup is mounted as the top one.
    """
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text(encoding="utf-8").splitlines():
            _, controllers, path = line.split(":", 2)
            file_name = "memory.limit_in_bytes" if controllers else "memory.max"
            group = PurePosixPath(path.lstrip("/"))
            for ancestor in (group, *group.parents) if controllers in ("", "memory") else ():
                with suppress(OSError, ValueError):  # A group without a limit has no file, or says "max".
                    yield int((root / "sys/fs/cgroup" / controllers / ancestor / file_name).read_bytes())


def check_load_memory(required_bytes: float) -> None:
    """Raise `ResourceError` if `required_bytes` exceeds the memory limit, to avoid an OOM kill."""
    if required_bytes > (memory_limit := get_memory_limit()):
        max_bar_count = max(0, memory_limit - _BASE_RUN_BYTES) / _RUN_BYTES_PER_BAR
        raise ResourceError(
            f"These prices are too many even to read in this machine's {format_gigabytes(memory_limit)} of "
            f"memory. A backtest has room for about {max_bar_count // _BARS_PER_DECADE:,.0f} stocks of ten "
            "years' daily bars. Give --data fewer or shorter files."
        )


def format_gigabytes(byte_count: float) -> str:
    """Format `byte_count` in decimal gigabytes, such as "1.5 GB"."""
    return f"{byte_count / 1e9:,.1f} GB"
