"""Weekly and monthly bars, and periods per year."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from datafeeds.common.calendars import infer_periods_per_year
from datafeeds.common.errors import DataError
from tests.datafeeds.helpers import get_note_rules, load_test_market

DAILY = pd.Series(
    100 * np.exp(np.random.default_rng(0).normal(0, 0.01, 520).cumsum()), pd.bdate_range("2018", periods=520)
)
FRIDAYS, MONTH_ENDS = DAILY.resample("W-FRI").last(), DAILY.resample("ME").last()
MONDAYS, MONTH_STARTS = FRIDAYS.shift(-4, freq="D"), DAILY.resample("MS").last()


@pytest.mark.parametrize(
    ("starts", "ends", "expected_periods"), [(MONDAYS, FRIDAYS, 52), (MONTH_STARTS, MONTH_ENDS, 12)]
)
def test_start_and_end_dated_periods_are_aligned(starts, ends, expected_periods):
    market = load_test_market({"A": starts, "B": ends})
    assert (list(market.dates), market.periods_per_year) == (list(ends.index), expected_periods)
    assert_allclose(market.close, np.c_[ends, ends])


def test_overlapping_weeks_raise():
    with pytest.raises(DataError, match="A on Wednesdays and B at the end"):
        load_test_market({"A": DAILY.resample("W-WED").last(), "B": FRIDAYS})


@pytest.mark.parametrize("bars", [MONDAYS, FRIDAYS, MONTH_STARTS, MONTH_ENDS])
def test_daily_benchmark_is_sampled_at_period_end(bars):
    assert_allclose(load_test_market(bars, benchmark=DAILY).benchmark.close, bars)


def test_partial_last_bar_merges_into_its_week():
    market = load_test_market(
        pd.concat([MONDAYS, pd.Series(99.0, MONDAYS.index[-1:] + pd.Timedelta(days=3))])
    )
    assert (market.dates[-1], market.close[-1, 0]) == (MONDAYS.index[-1], 99)
    assert "extra row" in get_note_rules(market)


@pytest.mark.parametrize(
    ("role", "values", "close"), [("dividend", [0, 2], 98), ("dividend", [2, 2], 98), ("split", [0, 2], 50)]
)
def test_partial_last_bar_keeps_its_corporate_action(role, values, close):
    dates = MONDAYS.index.append(MONDAYS.index[-1:] + pd.Timedelta(days=3))
    bars = pd.DataFrame({"close": [*MONDAYS.iloc[:-3], 100, 100, 100, close], role: 0.0}, dates)
    bars.loc[dates[-2:], role] = values
    market = load_test_market(bars)
    assert_allclose(market.close[-1] / market.close[-3], 1)


def test_periods_per_year_uses_scored_period():
    dates = pd.bdate_range("2000", "2015").append(pd.date_range("2015-01-02", "2020")).to_numpy()
    assert [infer_periods_per_year(dates, len(dates) - bar_count) for bar_count in (1500, 3)] == [365, 365]
    assert infer_periods_per_year(dates) < 300


@pytest.mark.parametrize(
    ("last_row", "expected_volume"),
    [
        ((101, 103, 100, 102, 200), 800),
        ((100, 102, 100, 101, 200), 600),
        ((99, 104, 98, 103, 900), 900),
        ((101, 103, 100, 102, np.nan), 600),
    ],
    ids=["one more day", "a day already counted", "the whole week", "unknown volume"],
)
def test_partial_last_bar_counts_each_trade_once(last_row, expected_volume):
    dates = MONDAYS.index.append(MONDAYS.index[-1:] + pd.Timedelta(days=3))
    rows = [(99, 102, 98, 101, 600)] * len(MONDAYS) + [last_row]
    bars = pd.DataFrame(rows, dates, ["open", "high", "low", "close", "volume"])
    market = load_test_market(bars.assign(trades=bars["volume"] / 10))
    assert (market.open[-1, 0], market.close[-1, 0]) == (99, last_row[3])
    assert (market.volume[-1, 0], market.extras["trades"][-1, 0]) == (expected_volume, expected_volume / 10)
