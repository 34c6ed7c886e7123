"""The walk-forward schedule: the test period, and the bars at which models are refitted and retuned."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from datafeeds.common.calendars import format_timestamp
from datafeeds.common.errors import DataError, SettingsError
from datafeeds.market import Market
from predictors.inputs.bars import WARM_UP_BARS
from predictors.inputs.sample_index import SampleIndex
from predictors.settings import MIN_TRAINING_BARS

DEFAULT_TEST_FRACTION = 0.3
MIN_HISTORY_BARS = WARM_UP_BARS + MIN_TRAINING_BARS + 1
MAX_FOLDS = 10_000
UPDATE_INTERVAL_BARS = 21


@dataclass(frozen=True)
class Fold:
    """One walk-forward fold.

    Models train on the data known at the close of bar `start_index`, and forecast bars `start_index` to
    `end_index` inclusive. `number` counts the folds from 0.
    """

    number: int
    start_index: int
    end_index: int
    tuning_index: int
    """The `start_index` of the fold whose search chose this fold's hyperparameters."""

    def split_at_updates(self) -> list[Fold]:
        """Return the fold in parts of `UPDATE_INTERVAL_BARS`. An update precedes each part but the first."""
        return [
            replace(self, start_index=start, end_index=min(start + UPDATE_INTERVAL_BARS - 1, self.end_index))
            for start in range(self.start_index, self.end_index + 1, UPDATE_INTERVAL_BARS)
        ]


def make_folds(test_start_index: int, bar_count: int, refit_every: int, retune_every: int) -> list[Fold]:
    """Split the bars from `test_start_index` up to `bar_count` into folds of `refit_every` bars.

    Hyperparameters are tuned in the first fold of each block of `retune_every` bars.
    """
    start_indices = range(test_start_index, bar_count, refit_every)
    if len(start_indices) > MAX_FOLDS:
        raise SettingsError(
            f"--refit-every {refit_every} makes {len(start_indices):,} folds; the limit is {MAX_FOLDS:,}. "
            "Raise --refit-every."
        )
    tuning_indices: dict[int, int] = {}
    return [
        Fold(
            number,
            start_index,
            min(start_index + refit_every, bar_count) - 1,
            tuning_indices.setdefault((start_index - test_start_index) // retune_every, start_index),
        )
        for number, start_index in enumerate(start_indices)
    ]


def find_test_start_index(market: Market, test_start: str | None, min_default_index: int = 0) -> int:
    """Return the index of the first bar of `market` on or after the ISO 8601 date `test_start`.

    If `test_start` is None, the test is the last 30% of the bars, starting no earlier than
    `min_default_index`.
    """
    if test_start is None:
        return max(int(len(market) * (1 - DEFAULT_TEST_FRACTION)), min_default_index)
    try:
        timestamp = pd.to_datetime(test_start, format="ISO8601").tz_localize(None)
        if pd.isna(timestamp):
            raise ValueError(test_start)
        bar_index = int(market.dates.searchsorted(timestamp))
    except ValueError, OverflowError:
        raise SettingsError(f"--test-start cannot be {test_start!r}: write a date as YYYY-MM-DD.") from None
    if bar_index == len(market):
        raise SettingsError(
            f"--test-start {test_start} is after the last bar, {format_timestamp(market.dates[-1])}."
        )
    return bar_index


def check_history_length(market: Market, test_start_index: int) -> None:
    """Raise `DataError` if no asset of `market` has enough training samples by `test_start_index`."""
    if SampleIndex.from_market(market).count_labelled_as_of(test_start_index).max() >= MIN_TRAINING_BARS:
        return
    bar_counts = np.isfinite(market.close[: test_start_index + 1]).sum(axis=0)
    test_start = format_timestamp(market.dates[test_start_index])
    raise DataError(
        f"Too short a history: by the first test date, {test_start}, the longest is "
        f"{market.symbols[bar_counts.argmax()]}'s {bar_counts.max()} bars. A model needs {MIN_HISTORY_BARS}: "
        f"{WARM_UP_BARS} to warm up, the rest to learn from while the stock is in the universe. "
        "Give more data or a later --test-start."
    )
