"""The cached statistics of forecasts equal those of an uncached run."""

from dataclasses import replace

import pandas as pd
import pytest

from morrow.results.tables import REQUIRED_COLUMNS
from morrow.runtime.cache import DiskCache
from morrow.scoring.score import score_run
from morrow.scoring.table_cache import ForecastTableCache
from tests.markets import make_random_market
from tests.scoring.outcomes import make_noise_forecasts, make_output

MARKET = make_random_market(12, 160)


def make_noise_output(market=MARKET, noise_seed=0, **settings):
    forecasts = {"model": make_noise_forecasts(market, noise_seed), "rival": make_noise_forecasts(market, 9)}
    return make_output(market, forecasts, **settings)


@pytest.mark.parametrize("market", [MARKET, make_random_market(3, 110)], ids=["broad", "short"])
def test_rerun_with_other_costs_reads_identical_tables(market, tmp_path, monkeypatch):
    cache, expected = DiskCache(directory=tmp_path), score_run(make_noise_output(market, commission_bps=9))
    score_run(make_noise_output(market), cache)
    for name in ("signal_tables", "significance_table", "accuracy_table"):
        monkeypatch.setattr(f"morrow.scoring.score.build_{name}", None)
    actual = score_run(make_noise_output(market, commission_bps=9), cache)
    assert actual.summary == expected.summary
    for name in REQUIRED_COLUMNS:
        pd.testing.assert_frame_equal(getattr(actual, name), getattr(expected, name), check_exact=True)


@pytest.mark.parametrize(
    "changes",
    [
        {"noise_seed": 1},
        {"seed": 1},
        {"tries": 3},
        {"fill": "close"},
        {"start_index": 101},
        {"market": replace(MARKET, open=MARKET.open * (1 + 1e-12))},
        {"market": replace(MARKET, sectors={"S00": "Energy"})},
    ],
)
def test_other_inputs_miss_the_cache(changes, tmp_path):
    cache = DiskCache(directory=tmp_path)
    ForecastTableCache(cache, make_noise_output()).get_or_compute("name", lambda: {"stale": pd.DataFrame()})
    assert ForecastTableCache(cache, make_noise_output(**changes)).get_or_compute("name", dict) == {}
