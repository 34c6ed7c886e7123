"""Detects edits to a run directory, by the record in its checksums.json."""

import hashlib
import json
from collections.abc import Collection
from pathlib import Path

from datafeeds.common.errors import RunDirectoryError
from morrow.settings.toml_file import read_portable_values

CHECKSUMS_FILE = "checksums.json"
SETTINGS_FILE = "settings.toml"


def write_checksums(directory: Path, checksums: dict[str, str]) -> None:
    """Record the `checksums`, by file name, in `directory`, and the values in its settings.toml.

    The settings are recorded by value, so that paths stay editable and an error can name the edit.
    """
    text = json.dumps(checksums | {SETTINGS_FILE: read_portable_values(directory / SETTINGS_FILE)}, indent=2)
    (directory / CHECKSUMS_FILE).write_text(text + "\n", encoding="utf-8", newline="\n")


def verify_checksums(directory: Path, skipped_names: Collection[str] = ()) -> None:
    """Check the files in `directory`, except `skipped_names`, against its checksums.json, if it has one.

    Raises:
        ValueError: A recorded file was modified.
        RunDirectoryError: A setting other than a path was edited.
    """
    if not (directory / CHECKSUMS_FILE).exists():
        return
    record = dict(json.loads((directory / CHECKSUMS_FILE).read_text(encoding="utf-8")))
    expected_values = record.pop(SETTINGS_FILE, None)
    if modified_names := [
        name
        for name, checksum in record.items()
        if name not in skipped_names
        and (directory / name).is_file()
        and checksum != compute_checksum(directory / name)
    ]:
        raise ValueError(f"{', '.join(modified_names)}: truncated, edited, or saved again by a spreadsheet")
    if expected_values is not None:
        _check_settings_unchanged(directory, dict(expected_values))


def _check_settings_unchanged(directory: Path, expected_values: dict[str, object]) -> None:
    """Raise `RunDirectoryError` if the settings in `directory` differ from `expected_values`."""
    values = read_portable_values(directory / SETTINGS_FILE)
    edits = [
        f"{name} was {expected_values.get(name, 'unset')} and is now {values.get(name, 'unset')}"
        for name in expected_values | values
        if expected_values.get(name) != values.get(name)
    ]
    if edits:
        raise RunDirectoryError(
            f"The {SETTINGS_FILE} of the run {directory} was edited, so it no longer describes the results: "
            f"{'; '.join(edits[:5])}. Undo the edit, or start a new run with --config and that file."
        )


def compute_checksum(file: Path) -> str:
    """Return the SHA-256 of `file` without carriage returns, since Git may convert line endings."""
    hasher = hashlib.sha256()
    with file.open("rb") as stream:
        while chunk := stream.read(1 << 22):
            hasher.update(chunk.replace(b"\r", b""))
    return hasher.hexdigest()
