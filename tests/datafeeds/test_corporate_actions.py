"""Corporate actions, data cleaning, and unresolved price gaps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from datafeeds.common.errors import DataError, SettingsError
from datafeeds.prices.anomalies import UnresolvedAnomalyError
from tests.datafeeds.helpers import (
    get_close_ratios,
    get_date_strings,
    get_note_rules,
    load_test_market,
    make_daily_frame,
)

UNADJUSTED_BARS = {"open": [99, 101, 50, 51], "close": [100, 102, 52, 51], "volume": [10, 10, 20, 20]}
SPLIT_COLUMNS = {
    "adjusted close": {"adj_close": [50, 51, 52, 51]},
    "split column": {"split": [1, 1, 2, 1]},
    "inverted split column": {"split": [0, 0, 0.5, 0]},
    "previous close": {"prev_close": [98, 100, 51, 52]},
}


@pytest.mark.parametrize("source", SPLIT_COLUMNS)
def test_split_adjusts_prices_and_volume(source):
    market = load_test_market(make_daily_frame(**UNADJUSTED_BARS, **SPLIT_COLUMNS[source]))
    assert_allclose(market.close[:, 0], [50, 51, 52, 51])
    assert_allclose(market.open[:, 0], [49.5, 50.5, 50, 51])
    assert_allclose(market.volume[:, 0], 20)
    assert_allclose(market.raw_close[:, 0], UNADJUSTED_BARS["close"])


def test_dividend_adjusts_return_but_not_volume():
    market = load_test_market(make_daily_frame(close=[100, 98, 98], dividend=[0, 3, 0], volume=7))
    assert_allclose(get_close_ratios(market), [1.01, 1])
    assert_allclose(market.volume, 7)


def test_preadjusted_prices_are_not_adjusted_twice():
    table = make_daily_frame(Close=[50, 51, 52], Dividends=[0, 1, 0], **{"Stock Splits": [0, 0, 4]})
    assert_allclose(load_test_market(table).close[:, 0], [50, 51, 52])
    assert_allclose(
        load_test_market(make_daily_frame(close=[50, 51, 52], split=[1, 1, 4])).close[:, 0], [50, 51, 52]
    )


def test_split_on_null_row_moves_to_next_bar():
    assert_allclose(
        get_close_ratios(load_test_market(make_daily_frame(close=[100, np.nan, 50], split=[1, 2, 1]))), [1]
    )


def test_unlisted_split_raises_until_overridden():
    data = {"ACME": make_daily_frame(**UNADJUSTED_BARS, prev_close=[98, 100, 102, 52])}
    with pytest.raises(UnresolvedAnomalyError, match=r"ACME:2024-01-17=2\b.*ACME:2024-01-17=1\b"):
        load_test_market(data)
    assert_allclose(load_test_market(data, splits="acme:2024-01-17=2").close[:, 0], [50, 51, 52, 51])
    assert_allclose(load_test_market(data, splits="ACME:2024-01-17=1").close[:, 0], UNADJUSTED_BARS["close"])
    assert_allclose(load_test_market(data, adjusted=True).close[:, 0], UNADJUSTED_BARS["close"])
    with pytest.raises(DataError, match=r"ACME .* 2024-01-16.* 2\b"):
        load_test_market(data, splits="ACME:2024-01-16=2")
    with pytest.raises(SettingsError, match=r"--splits.*OTHER"):
        load_test_market(data, splits="OTHER:2024-01-17=2", adjusted=True)


@pytest.mark.parametrize("after", [66.5, 33, 10, 5, 300])
def test_unlisted_split_raises_for_other_ratios(after):
    with pytest.raises(UnresolvedAnomalyError) as raised:
        load_test_market(make_daily_frame(close=[100, 100, after, after]))
    (anomaly,) = raised.value.anomalies
    assert anomaly.split_ratio == pytest.approx(100 / after, rel=0.02)


def test_real_crash_is_not_adjusted():
    close = [100, 100, 50, 51]
    assert_allclose(load_test_market(make_daily_frame(close=close, adj_close=close)).close[:, 0], close)
    high_volume_crash = make_daily_frame(
        open=close, close=close, high=[101, 101, 58, 52], low=[99, 99, 48, 50], volume=[1, 1, 30, 9]
    )
    assert_allclose(load_test_market(high_volume_crash).close[:, 0], close)
    intraday_crash = make_daily_frame(open=[100, 100, 98, 50], close=close)
    assert_allclose(load_test_market(intraday_crash).close[:, 0], close)


def test_reverted_unit_changes_are_repaired():
    market = load_test_market(make_daily_frame(close=[20, 205, 21, 0.22, 23]))
    assert_allclose(get_close_ratios(market), [20.5 / 20, 21 / 20.5, 22 / 21, 23 / 22])
    assert_allclose(market.raw_close[:, 0], [20, 20.5, 21, 22, 23])
    assert "level flip" in get_note_rules(market)


def test_persistent_tenfold_drop_raises():
    close = [100, 100, 10, 10]
    with pytest.raises(UnresolvedAnomalyError, match="-90%"):
        load_test_market(make_daily_frame(close=close, adj_close=close))


def test_cleaning_drops_null_zero_and_suspended_bars():
    market = load_test_market(
        make_daily_frame(open=[0, 1, 1, 11, 12], close=[10, np.nan, 0, 10, 12], volume=[5, 5, 5, 0, 5])
    )
    assert get_date_strings(market) == ["2024-01-15", "2024-01-19"]
    assert np.isnan(market.open[0, 0])
    assert {"null row", "zero price", "halt"} <= get_note_rules(market)


def test_all_zero_volume_becomes_nan():
    market = load_test_market(make_daily_frame(close=[10, 10, 10], volume=0))
    assert len(market) == 3 and np.isnan(market.volume).all()


def test_limit_locked_range_is_kept_with_average_close():
    market = load_test_market(make_daily_frame(open=[105], high=105, low=105, close=102))
    assert market.high[0, 0] == market.low[0, 0] == 105


def test_inconsistent_ranges_become_nan():
    market = load_test_market(make_daily_frame(open=[10, 100], high=[9, 11], low=[11, 9], close=10))
    assert np.isnan([market.high[0, 0], market.low[0, 0], market.open[1, 0]]).all()


def test_duplicate_date_keeps_highest_volume_or_raises(load_content):
    content = "date,close,volume\n2024-01-15,10.01,9\n2024-01-15,10,5\n2024-01-16,11,5\n"
    assert load_content(content).close[:, 0].tolist() == [10.01, 11]
    with pytest.raises(DataError, match=r"ACME .* 2024-01-15"):
        load_content(content.replace("10.01", "12"))


def test_yearly_files_are_concatenated(write_file):
    write_file("date,close\n2023-12-29,10\n", "all/ACME_daily_2023.csv")
    directory = write_file("date,close\n2024-01-02,11\n", "all/ACME_daily_2024.csv").parent
    assert load_test_market(directory).close.tolist() == [[10], [11]]


def test_traded_value_is_invariant_to_later_corporate_actions():
    bars = make_daily_frame(
        close=[100.0, 101, 50, 49], volume=[10, 20, 60, 50], split=[1, 1, 2, 1], dividend=[0, 0, 0, 1]
    )
    market = load_test_market(data={"A": bars})
    np.testing.assert_allclose(market.volume[:, 0], [20, 40, 60, 50])
    np.testing.assert_allclose(market.traded_value[:, 0], [1000, 2020, 3000, 2450])
    np.testing.assert_allclose(market.truncate_at(1).traded_value[:, 0], [1000, 2020])


ACTIONS_DURING_SUSPENSION = {
    "split": {"split": [1, 1, 1.25, 1, 1]},
    "dividend": {"dividend": [0, 0, 20.25, 0, 0]},
    "adjusted close": {"adj_close": [80, 80, 100, 100, 81]},
    "factor": {"adj_factor": [1, 1, 1.25, 1.25, 1.25]},
    "previous close": {"prev_close": [100, 100, 80, 100, 100]},
}


@pytest.mark.parametrize("source", ACTIONS_DURING_SUSPENSION)
def test_action_during_suspension_applies_when_trading_resumes(source):
    frame = make_daily_frame(close=[100, 100, 100, 100, 81], volume=[5, 0, 0, 0, 5])
    market = load_test_market(frame.assign(**ACTIONS_DURING_SUSPENSION[source]))
    assert_allclose(get_close_ratios(market), [81 / 80])


@pytest.mark.parametrize("source", ["split", "factor"])
def test_action_on_stale_close_without_volume_applies_when_price_changes(source):
    frame = make_daily_frame(close=[100, 100, 100, 100, 81], **ACTIONS_DURING_SUSPENSION[source])
    assert_allclose(get_close_ratios(load_test_market(frame)), [1, 1, 1, 81 / 80])


@pytest.mark.parametrize(("close_ratio", "step"), [(0.39, 1.18), (0.6, 1.2), (0.44, 1), (1, 1.35)])
def test_unexplained_gap_in_adjusted_close_raises(close_ratio, step):
    is_later = np.arange(40) >= 30
    close = np.where(is_later, 70 * close_ratio, 70)
    frame = make_daily_frame(open=close, high=close * 1.01, low=close * 0.99, close=close, volume=100)
    data = {"ACME": frame.assign(adj_close=close * np.where(is_later, step, 1))}
    with pytest.raises(UnresolvedAnomalyError, match=r"2024-02-26.*spin-off"):
        load_test_market(data)
    market = load_test_market(data, splits=f"ACME:2024-02-26={1 / (close_ratio * step)}")
    assert_allclose(get_close_ratios(market), 1)


@pytest.mark.parametrize("factor_column", [{}, {"cfacpr": 1}])
@pytest.mark.parametrize("dividends", [(1, 3), (4, 4), (4, 0), (np.nan, 4)])
def test_distinct_dividends_of_a_repeated_date_are_summed(dividends, factor_column):
    bars = make_daily_frame(close=[100, 96, 96], **factor_column).iloc[[0, 1, 1, 2]]
    assert_allclose(get_close_ratios(load_test_market(bars.assign(dividend=[0, *dividends, 0]))), [1, 1])


def test_split_on_one_row_of_a_repeated_date_is_kept():
    bars = make_daily_frame(close=[100, 80, 80]).iloc[[0, 1, 1, 2]]
    assert_allclose(get_close_ratios(load_test_market(bars.assign(split=[1, 1.25, 1, 1]))), [1, 1])
