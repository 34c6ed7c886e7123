"""Columns of adjustment factors and of returns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from datafeeds.common.errors import DataError
from tests.datafeeds.helpers import get_close_ratios, get_note_rules, load_test_market, make_daily_frame

BAR_INDICES = np.arange(60)
SPLIT_FACTORS = np.where(BAR_INDICES < 40, 1, 1.3)
FACTORS = SPLIT_FACTORS * np.where(BAR_INDICES < 20, 1, 1.01)
QUOTES = (50 * np.exp(np.random.default_rng(0).normal(0, 0.01, 60).cumsum()) / FACTORS).round(2)
ADJUSTED = QUOTES * FACTORS
EXPECTED_RATIOS = ADJUSTED[1:] / ADJUSTED[:-1]
RETURNS = np.r_[np.nan, EXPECTED_RATIOS - 1]
DIVIDENDS = np.where(BAR_INDICES == 20, 0.01 * QUOTES, 0)
COLUMNS_BY_CONVENTION = {
    "multiplier": {"adj_factor": 4.2 * FACTORS},
    "divisor": {"qfq_factor": FACTORS[-1] / FACTORS},
    "bare header beside quotes": {"factor": FACTORS},
    "one value per event": {"AdjustmentFactor": np.r_[1, FACTORS[:-1] / FACTORS[1:]]},
    "split divisor and dividends": {"CFACPR": 1.3 / SPLIT_FACTORS, "DIVAMT": DIVIDENDS},
    "split divisor and dividend multiplier": {"ajexdi": 1.3 / SPLIT_FACTORS, "trfd": FACTORS / SPLIT_FACTORS},
    "split divisor and returns": {"CFACPR": 1.3 / SPLIT_FACTORS, "RET": RETURNS},
    "returns": {"RET": RETURNS.round(6)},
    "returns and dividends": {"RET": RETURNS, "DIVAMT": DIVIDENDS},
    "percent returns": {"pct_chg": 100 * RETURNS},
    "log returns": {"log_return": np.log1p(RETURNS)},
    "return index": {"Total Return Index": 7 * ADJUSTED},
}


@pytest.mark.parametrize("convention", COLUMNS_BY_CONVENTION)
def test_column_adjusts_quoted_prices(convention):
    market = load_test_market(make_daily_frame(close=QUOTES, volume=100, **COLUMNS_BY_CONVENTION[convention]))
    assert_allclose(get_close_ratios(market), EXPECTED_RATIOS, rtol=2e-6)
    assert_allclose(market.raw_close[:, 0], QUOTES)
    assert_allclose(market.volume[:, 0], 130 / SPLIT_FACTORS, rtol=2e-6)


@pytest.mark.parametrize("bar_count", [10, 30, 60])
@pytest.mark.parametrize("has_adjusted_close", [False, True])
def test_applied_factor_restores_quotes(bar_count, has_adjusted_close):
    factors = FACTORS / QUOTES[0]
    frame = make_daily_frame(close=QUOTES * factors, volume=100 / factors, factor=factors).astype("float32")
    frame = frame.assign(adjclose=ADJUSTED) if has_adjusted_close else frame
    market = load_test_market(frame[:bar_count])
    assert_allclose(market.raw_close[:, 0], QUOTES[:bar_count], rtol=1e-6)
    assert_allclose(get_close_ratios(market), EXPECTED_RATIOS[: bar_count - 1], rtol=1e-6)
    assert_allclose(market.traded_value[:, 0], 100 * QUOTES[:bar_count], rtol=1e-6)


@pytest.mark.parametrize(
    "columns",
    [
        {"close": (ADJUSTED / FACTORS[-1]).round(2), "adj_factor": FACTORS},
        {"close": QUOTES, "factor": 4.2},
        {"close": QUOTES, "factor": QUOTES / 7},
    ],
    ids=["adjusted and rounded", "constant", "signal"],
)
def test_ambiguous_factor_raises(columns):
    with pytest.raises(DataError, match=r"price_multiplier=HEADER.*applied_factor=HEADER.*ignore=HEADER"):
        load_test_market(make_daily_frame(**columns))


def test_column_override_states_factor_convention():
    frame = make_daily_frame(close=QUOTES, factor=4.0)
    assert_allclose(load_test_market(frame, columns="applied_factor=factor").raw_close[:, 0], QUOTES / 4)
    assert_allclose(load_test_market(frame, columns="price_multiplier=factor").raw_close[:, 0], QUOTES)


def test_crsp_codes_repeated_rows_and_delisting_return(load_content):
    rows = ["0129,40,C,", "0226,-42,0.06,", "0226,-42,0.06,", "0331,21,0,", "0430,21,-99,", "0528,,B,-0.9"]
    market = load_content("date,PRC,RET,DLRET\n" + "".join(f"2010{row}\n" for row in rows))
    assert_allclose(get_close_ratios(market), [1.06, 1, 1, 0.1])


def test_forward_returns_are_ignored_and_unrelated_returns_raise():
    close = ADJUSTED.round(2)
    market = load_test_market(make_daily_frame(close=close, Return=np.roll(RETURNS, -1)))
    assert_allclose(market.close[:, 0], close)
    assert "returns" in get_note_rules(market)
    with pytest.raises(DataError, match=r"does not follow its closes.*ignore=HEADER"):
        load_test_market(make_daily_frame(close=close, Return=RETURNS[::-1]))


CLOSE = np.array([100, 101, 103, 102, 101, 99, 100, 101, 100.0, 102, 101, 103])


def make_stated_frame(header, dropped_indices, dividends=0.0):
    previous_close = np.r_[np.nan, CLOSE[:-1]] * CLOSE / (CLOSE + dividends)
    values = CLOSE / previous_close - 1 if header == "Return" else previous_close
    frame = make_daily_frame(close=CLOSE, **{header: values})
    return frame.drop(frame.index[dropped_indices])


@pytest.mark.parametrize("header", ["Return", "Prev Close"])
def test_missing_row_is_not_taken_for_dividend(header):
    for indices in ([2], [5], [2, 5]):
        market = load_test_market(make_stated_frame(header, indices))
        assert_allclose(market.close[:, 0], np.delete(CLOSE, indices))
        assert "missing row" in get_note_rules(market)
    for peer_indices in ([], [5]):
        frames = {"AAA": make_stated_frame(header, [5]), "BBB": make_stated_frame(header, peer_indices)}
        assert_allclose(load_test_market(frames).close[0], CLOSE[0])


@pytest.mark.parametrize("header", ["Return", "Prev Close"])
@pytest.mark.parametrize("has_peer", [False, True])
def test_dividend_after_holiday_is_kept(header, has_peer):
    dividends = np.isin(np.arange(len(CLOSE)), [5] if has_peer else [2, 5]) * 1.0
    frame = make_stated_frame(header, [], dividends)
    frame.index = pd.bdate_range("2024-01-15", periods=len(CLOSE) + 1, name="date").delete(5)
    peer = {"BBB": make_stated_frame(header, []).set_index(frame.index)} if has_peer else {}
    market = load_test_market({"AAA": frame, **peer})
    assert_allclose(get_close_ratios(market), (CLOSE + dividends)[1:] / CLOSE[:-1])
