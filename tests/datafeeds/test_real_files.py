"""Real vendor files, when the shared data directory is available."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from datafeeds.common.errors import DataError
from tests.datafeeds.helpers import load_test_market
from tests.markets import SHARED_DIRECTORY, needs_shared

pytestmark = needs_shared
DATA_DIRECTORY = SHARED_DIRECTORY / "data"


def test_vendor_files_match_expected_summaries():
    for file, rows in pd.read_csv(DATA_DIRECTORY / "files_expected.csv", dtype={"symbols": str}).groupby(
        "file"
    ):
        market = load_test_market(DATA_DIRECTORY / "files" / file)
        for row in rows.itertuples():
            asset_index = market.symbols.index(row.symbols)
            bar_indices = np.flatnonzero(np.isfinite(market.close[:, asset_index]))
            span = [pd.Timestamp(text).tz_localize(None) for text in (row.first_date, row.last_date)]
            assert (len(bar_indices), list(market.dates[bar_indices[[0, -1]]])) == (row.rows, span), file
            assert market.raw_close[bar_indices[-1], asset_index] == pytest.approx(row.last_close), file


def test_event_columns_reproduce_vendor_adjustment():
    table = pd.read_csv(DATA_DIRECTORY / "files/quandl_wiki_long_table.csv").query("ticker == 'AAPL'")
    market = load_test_market(table.filter(regex="^(?!adj_)"))
    scale = table["adj_close"].iloc[-1] / market.close[-1, 0]
    assert_allclose(market.open[:, 0] * scale, table["adj_open"], rtol=1e-6)
    assert_allclose(market.volume[:, 0], table["adj_volume"])


@pytest.mark.parametrize(
    ("dropped", "symbols"), [([], "AAPL BBY NKTR OXY TKO"), (["Adj Close"], "AAPL OXY TKO")]
)
def test_real_crashes_are_not_adjusted(dropped, symbols):
    for symbol in symbols.split():
        table = pd.read_csv(DATA_DIRECTORY / f"us/{symbol}.csv.gz", parse_dates=["Date"], index_col="Date")
        market = load_test_market(table.drop(columns=dropped))
        assert_allclose(market.close[:, 0], table["Close" if dropped else "Adj Close"][market.dates])


def test_tehran_unit_errors_cause_no_false_loss():
    close = pd.DataFrame(load_test_market(DATA_DIRECTORY / "world/tehran").close).ffill()
    assert close.pct_change().min().min() > -0.65


def test_unlisted_bonus_issue_raises():
    with pytest.raises(DataError, match="--splits INOXWIND:2024-05-24=4"):
        load_test_market(DATA_DIRECTORY / "world/india")
