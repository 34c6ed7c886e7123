"""Splits, bad ticks and crashes yield either the true returns or an anomaly error."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from datafeeds.common.cache import NullCache
from datafeeds.common.errors import DataError
from datafeeds.prices.anomalies import UnresolvedAnomalyError
from datafeeds.settings import DataSettings
from morrow.cli.commands.data import show_data
from tests.app.cli_runner import run_cli
from tests.datafeeds.helpers import (
    assert_same_market,
    get_close_ratios,
    get_note_rules,
    load_test_market,
    make_daily_frame,
)

PRICE_COLUMNS = ["open", "high", "low", "close"]


def simulate_bars(seed=0, bar_count=120):
    rng = np.random.default_rng(seed)
    gap, session = rng.normal(0, 0.004, bar_count), rng.normal(0, 0.012, bar_count)
    close = 50 * np.exp(np.cumsum(gap + session))
    open_ = close / np.exp(session)
    high, low = np.maximum(open_, close) * 1.004, np.minimum(open_, close) / 1.004
    return make_daily_frame(
        open=open_, high=high, low=low, close=close, volume=1e6 * rng.lognormal(0, 0.3, bar_count)
    )


def scale_rows(table, rows, factor, columns=PRICE_COLUMNS):
    values = table.to_numpy(float, copy=True)
    values[np.ix_(np.arange(len(table))[rows], [table.columns.get_loc(name) for name in columns])] *= factor
    return pd.DataFrame(values, table.index, table.columns)


def inject_split(table, bar_index, ratio):
    return scale_rows(
        scale_rows(table, slice(bar_index, None), 1 / ratio), slice(bar_index, None), ratio, ["volume"]
    )


def inject_crash(table, bar_index, factor, volume=40):
    table = scale_rows(scale_rows(table, slice(bar_index, None), factor), [bar_index], volume, ["volume"])
    return scale_rows(scale_rows(table, [bar_index], 1.1, ["high"]), [bar_index], 0.9, ["low"])


def add_adjusted_close(table):
    return table.assign(adj_close=table["close"])


def get_date_string(table, bar_index):
    return str(table.index[bar_index].date())


def assert_returns(market, expected):
    assert_allclose(market.close[:, 0] / market.close[0, 0], expected["close"] / expected["close"].iloc[0])


@cache
def simulate_corrupted_history(seed):
    """Return the true bars, the corrupted bars, and the tolerance on log returns.

    A factor close to a power of ten is repaired as that power, which leaves a small error.
    """
    rng = np.random.default_rng(seed)
    expected = observed = simulate_bars(rng.integers(10**9))
    tolerance = 0.0
    for bar_index in rng.choice(np.arange(1, 120, 7), rng.integers(1, 4), replace=False):
        kind = rng.choice(["split", "glitch", "unit", "part of a bar", "crash"])
        size = rng.choice(
            [rng.choice([2, 3, 10, 20, 100, 1000]), np.exp(rng.uniform(np.log(2), np.log(200)))]
        )
        factor = size ** rng.choice([-1, 1])
        if kind == "crash":
            crash_args = (bar_index, 1 / size if rng.random() < 0.8 else min(size, 6), rng.uniform(1, 60))
            expected, observed = inject_crash(expected, *crash_args), inject_crash(observed, *crash_args)
            continue
        if kind == "split":
            observed = inject_split(observed, bar_index, factor)
        elif kind == "glitch":
            observed = scale_rows(
                observed, slice(bar_index, min(bar_index + rng.integers(1, 4), 119)), factor
            )
        else:
            factor = 100.0 ** rng.choice([-1, 1])
            columns = ["close", "high" if factor > 1 else "low"]
            observed = (
                scale_rows(observed, slice(bar_index, None), factor)
                if kind == "unit"
                else scale_rows(observed, [bar_index], factor, columns)
            )
        log_distance = abs(np.log(factor) - np.log(10) * np.log10(factor).round())
        tolerance += log_distance if log_distance < 0.14 else 0
    return expected, observed, tolerance


LAYOUTS = {
    "yahoo": add_adjusted_close,
    "quoted": lambda table: table,
    "closes": lambda table: table[["close"]],
}


def classify_load_outcome(seed, layout):
    expected, observed, tolerance = simulate_corrupted_history(seed)
    try:
        market = load_test_market(LAYOUTS[layout](observed))
    except UnresolvedAnomalyError:
        return "stop"
    errors = np.diff(np.log(market.close[:, 0] / expected["close"][market.dates]))
    return "true" if np.abs(errors).max() <= tolerance + 1e-9 else "wrong"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_random_gaps_yield_true_returns_or_raise(layout):
    outcomes = [classify_load_outcome(seed, layout) for seed in range(200)]
    assert [seed for seed, result in enumerate(outcomes) if result == "wrong"] == []
    assert "true" in outcomes


@pytest.mark.parametrize("factor", [0.4, 0.1, 0.01, 0.001])
def test_high_volume_crash_is_kept(factor):
    expected = inject_crash(simulate_bars(), 60, factor)
    assert_returns(load_test_market(add_adjusted_close(expected)), expected)


def test_crash_in_close_only_data_raises():
    with pytest.raises(UnresolvedAnomalyError, match="-99%"):
        load_test_market(inject_crash(simulate_bars(), 60, 0.01)[["close"]])


@pytest.mark.parametrize(("ratio", "hint"), [(1 / 20, "1/20"), (2, "2"), (51, "50")])
def test_split_missing_from_adjusted_close_raises(ratio, hint):
    data = {"A": add_adjusted_close(inject_split(simulate_bars(), 60, ratio))}
    with pytest.raises(
        UnresolvedAnomalyError, match=rf"--splits A:{get_date_string(simulate_bars(), 60)}={hint}\."
    ) as raised:
        load_test_market(data)
    assert "--adjusted" not in str(raised.value)
    assert_returns(
        load_test_market(data, splits=f"A:{get_date_string(simulate_bars(), 60)}={ratio}"), simulate_bars()
    )


def test_split_override_applies_at_intraday_gap_and_not_before_history():
    hours = pd.date_range("2024-01-15", periods=120, freq="h")
    data = {"A": inject_split(simulate_bars(), 60, 2).set_index(hours)}
    assert_returns(load_test_market(data, splits="A:2024-01-17=2,A:2020-01-01=3"), simulate_bars())


def test_listed_split_missing_from_adjusted_close_is_applied():
    table = add_adjusted_close(inject_split(simulate_bars(), 60, 2)).assign(
        **{"Stock Splits": 2.0 * (np.arange(120) == 60)}
    )
    assert_returns(load_test_market(table), simulate_bars())


@pytest.mark.parametrize(
    ("columns", "factor"),
    [(["high", "close"], 100), (["open", "high"], 100), (["low"], 0.01), (PRICE_COLUMNS, 100)],
)
def test_unit_error_repair_changes_only_its_bar(columns, factor):
    market, expected = (
        load_test_market(add_adjusted_close(scale_rows(simulate_bars(), [60], factor, columns))),
        load_test_market(simulate_bars()),
    )
    for name in (*PRICE_COLUMNS, "raw_close", "traded_value"):
        assert_allclose(getattr(market, name), getattr(expected, name))


def test_persistent_unit_change_at_normal_volume_is_repaired():
    market = load_test_market(scale_rows(simulate_bars(bar_count=500), slice(100, None), 0.01))
    assert_returns(market, simulate_bars(bar_count=500))
    assert market.raw_close[-1, 0] == pytest.approx(simulate_bars(bar_count=500)["close"].iloc[-1] / 100)


def test_bad_tick_raises_despite_adjusted_option():
    data = {"A": scale_rows(simulate_bars(), [60], 37)}
    with pytest.raises(UnresolvedAnomalyError, match=f"A:{get_date_string(simulate_bars(), 60)}=drop"):
        load_test_market(data, adjusted=True)
    assert_returns(
        load_test_market(data, splits=f"A:{get_date_string(simulate_bars(), 60)}=drop"),
        simulate_bars().drop(simulate_bars().index[60]),
    )


@pytest.mark.parametrize("adjusted", [False, True])
def test_returns_and_subtractive_adjustment_are_diagnosed(adjusted):
    for scale in (1, 100):
        with pytest.raises(DataError, match="returns, not prices"):
            load_test_market(simulate_bars()[["close"]].pct_change() * scale, adjusted=adjusted)
    close = np.linspace(-2.01, 30, 120)
    with pytest.raises(DataError, match="adjusted by subtraction"):
        load_test_market(make_daily_frame(close=close), adjusted=adjusted, start="2024-03-01")
    with pytest.raises(DataError, match="ignore=HEADER"):
        load_test_market(make_daily_frame(close=close + 40, adj_close=close), adjusted=adjusted)


def test_reused_ticker_yields_two_listings_with_shared_metadata():
    table = simulate_bars(bar_count=500).drop(simulate_bars(bar_count=500).index[40:400])
    metadata = pd.DataFrame({"symbol": ["A"], "sector": ["Energy"], "start": ["2020-01-01"], "end": [""]})
    market = load_test_market({"A": table}, sectors=metadata, universe=metadata)
    assert (market.symbols, market.periods_per_year) == (("A", "A~2025-07"), 252)
    assert np.isfinite(market.close).sum(axis=0).tolist() == [40, 100]
    assert market.member.all() and list(market.sectors.values()) == ["Energy"] * 2
    assert "ticker reused" in get_note_rules(market)
    assert load_test_market({"A": table}, splits=f"A:{get_date_string(table, 40)}=1").symbols == ("A",)


def test_doubts_file_resolves_multiple_anomalies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(1, 13):
        inject_split(simulate_bars(number), 60, 1 / 10).to_csv(f"{number:06d}.csv")
    assert "morrow-doubts.csv" in run_cli("data", ".").err
    # A spreadsheet drops the leading zeros and reformats the dates.
    answers = pd.read_csv("morrow-doubts.csv", parse_dates=["date"])
    assert len(answers) == 12
    answers["answer"] = answers["looks_like"].where(answers.index > 1)
    answers.to_csv("morrow-doubts.csv", index=False, date_format="%d %b %Y")
    assert "morrow-doubts-2.csv" in run_cli("data", ".", "--doubts=morrow-doubts.csv").err
    assert pd.read_csv("morrow-doubts-2.csv")["answer"].isna().sum() == 2
    pd.read_csv("morrow-doubts-2.csv").fillna({"answer": "1 for 10"}).to_csv(
        "morrow-doubts-2.csv", index=False
    )
    market = load_test_market(".", doubts="morrow-doubts-2.csv")
    assert_allclose(get_close_ratios(market, 11), get_close_ratios(load_test_market(simulate_bars(12))))


def test_doubts_file_rejects_answer_converted_to_date():
    answers = pd.DataFrame({"symbol": ["A"], "date": ["2024-04-08"], "answer": ["10-Jan"]})
    with pytest.raises(DataError, match="row 1: '10-Jan'"):
        load_test_market({"A": simulate_bars()}, doubts=answers)


def test_exported_file_preserves_real_move_override(tmp_path):
    settings = {
        "data": {"A": scale_rows(simulate_bars(), slice(60, None), 0.01)},
        "splits": f"A:{get_date_string(simulate_bars(), 60)}=real",
    }
    show_data(DataSettings(**settings), NullCache(), tmp_path / "clean.csv")
    assert_same_market(load_test_market(tmp_path / "clean.csv"), load_test_market(**settings))
