"""Atomic creation of output directories: nothing is overwritten, and partial output never looks done."""

import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from datafeeds.common.errors import RunDirectoryError

RUNS_DIRECTORY = Path("runs")
SUMMARY_FILE = "summary.json"
STAGING_PREFIX = ".morrow-unfinished-"
MAX_FILE_NAME_LENGTH = 60
LOCK_TIMEOUT_SECONDS = 5  # committing the staged files takes milliseconds
WINDOWS_DEVICE_PATTERN = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


def check_output_directory(path: Path | None) -> None:
    """Raise `RunDirectoryError` if `path` is not empty or not writable. `None` means one under `./runs`."""
    directory = RUNS_DIRECTORY if path is None else path.expanduser()
    with _translate_write_errors(directory):
        if path is not None:
            _check_directory_empty(directory)
        target = Path(os.path.realpath(directory))
        existing_ancestor = next(
            (ancestor for ancestor in (target, *target.parents) if ancestor.exists()), target
        )
        with tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=existing_ancestor) as probe:
            (probe / target.relative_to(existing_ancestor)).mkdir(parents=True, exist_ok=True)


@contextmanager
def create_output_directory(path: Path | None, predictor: str) -> Iterator[tuple[Path, Path]]:
    """Yield (staging directory, output directory), and move the staged files to the output on success.

    The output directory is `path`, or if that is `None`, `./runs/<time>-<predictor>` for `predictor`.
    """
    check_output_directory(path)
    with _translate_write_errors(path or RUNS_DIRECTORY):
        directory = _create_timestamped_directory(predictor) if path is None else path.expanduser()
        is_new = path is None or not directory.exists()
        directory.mkdir(parents=True, exist_ok=True)
        staging_directory = Path(tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=directory))
        try:
            yield staging_directory, directory
            _commit_staged_files(staging_directory, directory)
        except FileNotFoundError:
            _check_directory_empty(directory)  # a concurrent run committed first and removed our staging
            raise
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)
            if is_new:
                with suppress(OSError):
                    directory.rmdir()


def make_safe_file_names(names: Sequence[str]) -> list[str]:
    """Convert `names` to portable file names that stay unique on a case-insensitive file system."""
    safe_names: list[str] = []
    for name in names:
        stem = re.sub(r"[^\w@+.-]", "_", name, flags=re.ASCII)[:MAX_FILE_NAME_LENGTH].strip(".") or "_"
        stem = "_" + stem if WINDOWS_DEVICE_PATTERN.match(stem) else stem
        used_names = {other.lower() for other in safe_names}
        safe_names.append(
            next(candidate for candidate in iter_numbered_names(stem) if candidate.lower() not in used_names)
        )
    return safe_names


def iter_numbered_names(stem: str) -> Iterator[str]:
    """Yield `stem`, then `stem` with the suffixes -2, -3 and so on."""
    return (stem if number == 1 else f"{stem}-{number}" for number in count(1))


def find_unused_path(directory: Path, name: str, suffix: str = ".csv") -> Path:
    """Return a path in `directory`, made of `name`, a number if needed and `suffix`, that does not exist."""
    paths = (
        directory / f"{candidate}{suffix}"
        for candidate in iter_numbered_names(make_safe_file_names([name])[0])
    )
    return next(path for path in paths if not os.path.lexists(path))


def _create_timestamped_directory(predictor: str) -> Path:
    """Create and return a new directory `./runs/<time>-<predictor>`."""
    RUNS_DIRECTORY.mkdir(exist_ok=True)
    names = iter_numbered_names(f"{time.strftime('%Y%m%d-%H%M%S')}-{make_safe_file_names([predictor])[0]}")
    while True:
        with suppress(FileExistsError):
            (directory := RUNS_DIRECTORY / next(names)).mkdir()
            return directory


def _commit_staged_files(staging_directory: Path, directory: Path) -> None:
    """Move the staged files into `directory` under a lock. The summary marks completion, so it is last."""
    lock_directory = directory / f"{STAGING_PREFIX}claim"
    if lock_directory.exists() and time.time() - lock_directory.stat().st_mtime > LOCK_TIMEOUT_SECONDS:
        lock_directory.rmdir()
    # mkdir is atomic, so only one of two concurrent runs acquires the lock.
    lock_directory.mkdir()
    try:
        _check_directory_empty(directory)
        for entry in sorted(staging_directory.iterdir(), key=lambda entry: entry.name == SUMMARY_FILE):
            entry.rename(directory / entry.name)
    finally:
        lock_directory.rmdir()
    for stale_directory in directory.glob(f"{STAGING_PREFIX}*"):
        shutil.rmtree(stale_directory, ignore_errors=True)


def _check_directory_empty(directory: Path) -> None:
    """Raise `RunDirectoryError` unless `directory` is absent or empty.

    A killed run's staging directory is ignored, so that the same command can resume.
    """
    if directory.exists() and not directory.is_dir():
        raise RunDirectoryError(f"{directory} is a file. Give --out a new or empty directory.")
    if directory.exists() and any(not entry.name.startswith(STAGING_PREFIX) for entry in directory.iterdir()):
        raise RunDirectoryError(
            f"{directory} already holds files, and a run overwrites nothing. "
            "Give --out a new or empty directory."
        )


@contextmanager
def _translate_write_errors(directory: Path) -> Iterator[None]:
    """Convert an `OSError` into a `RunDirectoryError` that names `directory`."""
    try:
        yield
    except OSError as error:
        remedy = "Free some space if the disk is full, or give --out a writable directory."
        raise RunDirectoryError(
            f"Cannot write the run to {directory}: {error.strerror or error}. {remedy}"
        ) from error
