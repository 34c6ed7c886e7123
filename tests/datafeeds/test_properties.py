"""Invariants and resource limits that hold for any input."""

import gzip
import io
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from datafeeds import load as load_module
from datafeeds.common.errors import DataError
from datafeeds.tables.files import MEGABYTE
from tests.datafeeds.helpers import load_test_market, make_daily_frame
from tests.datafeeds.test_formats import CONTENT_BY_FORMAT

PRICE_COLUMNS = ["open", "high", "low", "close", "adj_close", "prev_close", "dividend"]


def simulate_dirty_table(seed, action_source):
    """Return bars with splits, dividends, unit errors, suspensions and missing closes.

    `action_source` selects the columns that describe the corporate actions.
    """
    rng, bar_count = np.random.default_rng(seed), 120

    def sample_rare_value(value, otherwise):
        return np.where(rng.random(bar_count) < 0.04, value, otherwise)

    is_suspended = sample_rare_value(True, False)
    split = np.where(is_suspended | (action_source == "nothing"), 1, sample_rare_value(2.0, 1.0))
    total = 100 * np.exp(np.where(is_suspended, 0, rng.normal(0, 0.02, bar_count)).cumsum())
    unit_factor = np.ones(bar_count)
    unit_factor[[20, 50, 51, 90]] = 10, 0.01, 0.01, 10
    close = total / split.cumprod() * unit_factor
    table = make_daily_frame(
        open=close * sample_rare_value(0, 0.99), high=close * np.where(is_suspended, 1, 1.02), low=close
    )
    missing_factor = sample_rare_value(np.nan, 1)
    if action_source == "previous":  # a missing close hides an adjacent split
        missing_factor[(split != 1) | (np.roll(split, -1) != 1)] = 1
    table = table.assign(close=close * missing_factor, volume=np.where(is_suspended, 0, 1000.0))
    action_columns = {
        "nothing": {},
        "adjusted": {"adj_close": total * unit_factor},
        "events": {"split": split, "dividend": sample_rare_value(0.01, 0) * close},
        "previous": {"prev_close": np.r_[np.nan, close[:-1]] / split},
    }
    return table.assign(**action_columns[action_source])


def compute_scale_free_bars(market, bar_count):
    close = market.close[:bar_count]
    relative_prices = [getattr(market, name)[:bar_count] / close for name in ("open", "high", "low")]
    return np.hstack(
        [close / close[0], *relative_prices, market.volume[:bar_count] / np.nanmax(market.volume[:5])]
    )


@pytest.mark.parametrize("action_source", ["nothing", "adjusted", "events", "previous"])
@pytest.mark.parametrize("seed", [1, 3, 4])
def test_preprocessing_is_causal_and_scale_invariant(seed, action_source):
    table = simulate_dirty_table(seed, action_source)
    full_market = load_test_market(table)
    for bar_count in (22, 51, 52, 53, 70, 92):
        truncated_market = load_test_market(table[:bar_count])
        assert truncated_market.dates.equals(
            full_market.dates[full_market.dates <= table.index[bar_count - 1]]
        )
        assert_allclose(
            compute_scale_free_bars(truncated_market, len(truncated_market)),
            compute_scale_free_bars(full_market, len(truncated_market)),
            rtol=1e-12,
        )
    scaled = load_test_market(
        table.apply(lambda column: column * (1024 if column.name in PRICE_COLUMNS else 1))
    )
    assert_array_equal(scaled.close, full_market.close * 1024)
    assert scaled.notes == full_market.notes


def test_exogenous_series_has_no_lookahead():
    dates = pd.date_range("2020", periods=8, freq="QS").append(pd.date_range("2022", periods=40, freq="MS"))
    series = pd.Series(np.arange(48.0), dates, name="gdp")
    prices = pd.Series(10.0, pd.bdate_range("2020", "2025"))
    full_market, truncated_market = (
        load_test_market(prices, exog=series),
        load_test_market(prices[:"2021"], exog=series[:"2021"]),
    )
    assert_array_equal(full_market.exog["gdp"][: len(truncated_market)], truncated_market.exog["gdp"])


@settings(
    max_examples=400, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(
    format_name=st.sampled_from(sorted(CONTENT_BY_FORMAT)),
    edits=st.lists(
        st.tuples(st.integers(0, 300), st.integers(0, 9), st.text(',;\t\n"0.9-eA/: %é\0', max_size=4))
    ),
)
def test_corrupted_file_yields_valid_market_or_user_error(load_content, format_name, edits):
    content = CONTENT_BY_FORMAT[format_name]
    for index, length, text in edits:
        content = content[:index] + text + content[index + length :]
    try:
        market = load_content(content)
    except DataError as error:
        assert "ACME" in str(error)
    else:
        assert market.dates.is_monotonic_increasing and market.dates.is_unique
        assert np.isfinite(market.close).any(axis=0).all() and not (market.close <= 0).any()
        assert not any(np.isinf(panel).any() for panel in market.get_panels().values())


def test_gzip_bomb_is_rejected_in_bounded_memory(load_content):
    bomb = gzip.compress(b"0" * (16 * MEGABYTE)) * 300
    tracemalloc.start()
    with pytest.raises(DataError, match="decompressed bytes"):
        load_content(bomb)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * MEGABYTE


def test_workbook_zip_bomb_is_rejected(load_content):
    compressed = io.BytesIO()
    with zipfile.ZipFile(compressed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(70 * MEGABYTE))
    with pytest.raises(DataError, match="67,108,864 decompressed bytes"):
        load_content(compressed.getvalue())


def test_line_column_and_panel_limits_are_enforced(load_content, monkeypatch):
    with pytest.raises(DataError, match="1,048,576 characters"):
        load_content("Date,Close" + " " * (2 * MEGABYTE))
    with pytest.raises(DataError, match="30,000 columns"):
        load_content("Date" + ",A" * 40_000 + "\n")
    monkeypatch.setattr(load_module, "MAX_PANEL_CELLS", 3)
    with pytest.raises(DataError, match="2 symbols on 2 dates"):
        load_test_market(make_daily_frame(AAA=[1, 1], BBB=20))
