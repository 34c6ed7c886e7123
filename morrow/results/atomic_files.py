"""Atomic replacement of one file, so that a killed process leaves the old content or the new."""

import filecmp
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from morrow.results.output_directory import STAGING_PREFIX


@contextmanager
def replace_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path, whose file replaces `path` on success unless their contents are equal."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{STAGING_PREFIX}{uuid.uuid4().hex}")
    try:
        yield temporary_path
        if not (path.exists() and filecmp.cmp(temporary_path, path, shallow=False)):
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
