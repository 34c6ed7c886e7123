"""Read qlib's binary data directory, as one table for each instrument.

`features/SYMBOL/FIELD.FREQUENCY.bin` is an array of little-endian float32. Its first element is the
index in `calendars/FREQUENCY.txt` of the date of the second.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa

from datafeeds.common.errors import DataError
from datafeeds.tables.files import check_shape, read_file_bytes
from datafeeds.tables.raw_table import RawTable

_RESERVED_NAME_PREFIX = "_qlib_"
"""qlib prepends this to the symbols that Windows reserves as file names, such as PRN."""


def read_qlib_instrument(directory: Path) -> RawTable:
    """Read the features in `directory`, `features/SYMBOL` of a qlib data directory, as a raw table.

    Daily features are preferred to other frequencies. Dates on which every field is NaN are omitted.
    """
    paths = sorted(directory.glob("[!.]*.*.bin"))
    frequency = min((path.name.split(".")[-2] for path in paths), key=lambda name: (name != "day", name))
    calendar_path = directory.parent.parent / "calendars" / f"{frequency}.txt"
    if not calendar_path.is_file():
        raise DataError(f"the calendar {calendar_path} is missing. Download the data again.")
    calendar = read_file_bytes(calendar_path).decode("utf-8-sig", "replace").strip().splitlines()
    suffix = f".{frequency}.bin"
    paths = [path for path in paths if path.name.endswith(suffix)]
    check_shape(len(calendar), len(paths))
    features = np.array([_read_feature(path, len(calendar)) for path in paths])
    date_indices = np.flatnonzero(~np.isnan(features).all(axis=0))
    symbol = directory.name.removeprefix(_RESERVED_NAME_PREFIX).upper()
    return RawTable(
        "qlib binary data",
        ["date", "symbol", *(path.name.removesuffix(suffix) for path in paths)],
        [
            pa.array(calendar, pa.string()).take(date_indices),
            pa.repeat(symbol, len(date_indices)),
            # The shortest decimal form restores 55.9, which as float32 is 55.900001525...
            *(pa.array(values[date_indices]).cast(pa.string()).cast(pa.float64()) for values in features),
        ],
        date_indices + 1,
    )


def _read_feature(path: Path, date_count: int) -> np.ndarray:
    """Return the feature in `path` on a calendar of `date_count` dates, with NaN outside its range."""
    content, values = read_file_bytes(path), np.full(date_count, np.nan, np.float32)
    stored = np.frombuffer(content, "<f4", len(content) // 4)
    if not content:
        return values
    if len(content) % 4 or not (stored[0].is_integer() and 0 <= stored[0] <= date_count - len(stored) + 1):
        raise DataError(
            f"{path.name} is corrupt, or does not fit the calendar of {date_count:,} dates. "
            "Download the data again."
        )
    values[int(stored[0]) :][: len(stored) - 1] = stored[1:]
    return values
