"""Matches each row of a comparison with its counterpart in the first run, and corrects their tests."""

from collections.abc import Iterator
from itertools import product

import pandas as pd

from morrow.metrics.inference import adjust_holm


def match_counterparts(table: pd.DataFrame, key_columns: list[str]) -> Iterator[tuple[int, int]]:
    """Yield the index of each row of `table` outside its first run, and that of its counterpart in that run.

    The counterpart has the same `key_columns` where possible, and otherwise takes the first run's featured
    predictor or strategy. Only a baseline is matched with a baseline.
    """
    first_run = table[table["run"] == table["run"].iloc[0]]
    featured = first_run[first_run["is_featured"]].iloc[0]
    for index, row in table.drop(first_run.index).iterrows():
        candidates = first_run if row["is_baseline"] else first_run[~first_run["is_baseline"]]
        indices = dict(zip(map(tuple, candidates[key_columns].to_numpy()), candidates.index, strict=True))
        keys = product(*((row[name], featured[name]) for name in key_columns))
        if matches := [indices[key] for key in keys if key in indices]:
            yield int(str(index)), matches[0]


def adjust_p_values(table: pd.DataFrame, column: str) -> pd.Series:
    """Return `column` of `table` with Holm's correction, for baselines and other rows separately."""
    return table.groupby("is_baseline")[column].transform(lambda p: adjust_holm(p.to_numpy(float)))
