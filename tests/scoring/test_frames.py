"""Labelling and selecting the rows of long tables, without needless copies."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from morrow.metrics.frames import LABELS_PER_CHUNK, prepend_labels, split_by_account


@pytest.mark.parametrize(
    "row_count", [0, 3, LABELS_PER_CHUNK, 2 * LABELS_PER_CHUNK, 2 * LABELS_PER_CHUNK + 1]
)
def test_labels_fill_every_row(row_count):
    table = pd.DataFrame({"value": np.arange(row_count)})
    expected = table.assign(predictor=pd.Series(["ridge"] * row_count, dtype=str), horizon=5)
    actual = prepend_labels(table, predictor="ridge", horizon=5)
    pd.testing.assert_frame_equal(actual, expected[["predictor", "horizon", "value"]])


def test_string_label_takes_the_memory_of_one_chunk():
    table = prepend_labels(pd.DataFrame(index=range(20 * LABELS_PER_CHUNK)), predictor="ridge")
    assert pa.array(table["predictor"]).get_total_buffer_size() < 20 * LABELS_PER_CHUNK


def test_split_by_account_copies_only_scattered_rows():
    table = pd.DataFrame({"predictor": list("abba"), "strategy": "top-k", "value": np.arange(4.0)})
    scattered, consecutive, missing = split_by_account(table, [(name, "top-k") for name in "abc"])
    assert [rows["value"].tolist() for rows in (scattered, consecutive, missing)] == [[0, 3], [1, 2], []]
    assert np.shares_memory(consecutive["value"], table["value"])
