"""Joins the tables of several predictors or strategies into one, and selects the rows of each."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

LABELS_PER_CHUNK = 1 << 15


def prepend_labels(table: pd.DataFrame, **labels: str | int) -> pd.DataFrame:
    """Return `table` with a constant column in front for each of `labels`."""
    columns = {name: _repeat_label(label, len(table)) for name, label in labels.items()}
    return pd.concat([pd.DataFrame(columns, table.index, copy=False), table], axis=1)


def _repeat_label(label: str | int, row_count: int) -> pd.Index:
    """Return `label` repeated `row_count` times. The Arrow chunks of a string label share one buffer."""
    chunk = pd.Index([label]).repeat(min(row_count, LABELS_PER_CHUNK))
    if row_count <= LABELS_PER_CHUNK:
        return chunk
    return chunk.append([chunk] * (row_count // LABELS_PER_CHUNK))[:row_count]


def _take_rows(table: pd.DataFrame, indices: ArrayLike) -> pd.DataFrame:
    """Return the rows of `table` at the ascending `indices`, without a copy if they are consecutive."""
    rows = np.asarray(indices, int)
    is_consecutive = len(rows) and rows[-1] - rows[0] < len(rows)
    return table.iloc[rows[0] : rows[-1] + 1] if is_consecutive else table.iloc[rows]


def select_predictor_rows(table: pd.DataFrame, predictor: str) -> pd.DataFrame:
    """Return the rows of `predictor` in `table`."""
    return _take_rows(table, np.flatnonzero(table["predictor"] == predictor))


def split_by_account(table: pd.DataFrame, keys: Iterable[tuple[str, str]]) -> Iterator[pd.DataFrame]:
    """Yield the rows in `table` of each (predictor, strategy) of `keys`; none if the table lacks it."""
    indices = table.groupby(["predictor", "strategy"]).indices
    return (_take_rows(table, indices.get(key, [])) for key in keys)


def concatenate_tables(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate `tables`, skipping empty ones, whose column types are arbitrary."""
    filled: Sequence[pd.DataFrame] = [table for table in tables if len(table)]
    return pd.concat(filled, ignore_index=True) if filled else pd.DataFrame()
