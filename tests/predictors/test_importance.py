"""Permutation importance, on models whose use of each feature is known."""

import numpy as np
import pytest

from datafeeds.common.cache import NullCache
from datafeeds.trading.conditions import TradingConditions
from predictors.build_features import build_feature_table
from predictors.factors.normalization import get_base_feature_name
from predictors.inputs.samples import Samples
from predictors.models.ridge import RidgeRegression
from predictors.settings import ModelSettings
from predictors.workers import InProcessWorkers
from tests.markets import make_random_market, remove_bars
from tests.walk_forward import run_walk_forward


@pytest.fixture(scope="module")
def table():
    market = remove_bars(make_random_market(12, 300), np.arange(300)[:, None] < 10 * np.arange(12))
    model = RidgeRegression(ModelSettings())
    return build_feature_table(TradingConditions(market, None), model, InProcessWorkers(), NullCache())


def test_permute_each_feature_replaces_one_feature_per_copy(table):
    labelled = Samples.select_labelled_as_of(table, None, 299)
    samples, donors = labelled[100:104], labelled[900:904]
    copies = samples.permute_each_feature(donors)
    for copy_index, name in enumerate([None, *samples.base_feature_names]):
        copy = copies[4 * copy_index : 4 * copy_index + 4]
        in_window, in_factors = (
            [get_base_feature_name(column) == name for column in columns]
            for columns in (samples.names, samples.factor_names)
        )
        windows = np.where(in_window, donors.windows, samples.windows)
        np.testing.assert_array_equal(copy.windows, windows)
        np.testing.assert_array_equal(copy.get_batched_windows(2)[1, :, 0], windows[2])
        np.testing.assert_array_equal(copy.factors, np.where(in_factors, donors.factors, samples.factors))


def test_select_assets_keeps_only_their_factors(table):
    subset = table.select_assets(("S07", "S02"))
    for symbol in ("S02", "S07"):
        np.testing.assert_array_equal(
            *(
                Samples.select_labelled_as_of(feature_table, symbol, 299).factors
                for feature_table in (subset, table)
            )
        )
    assert len(subset.factors.quantized_values) == subset.sample_index.is_forecastable.sum()


@pytest.mark.parametrize("per_stock", [False, True])
def test_importance_is_twice_explained_variance(per_stock, tmp_path):
    """Permutation removes the signal, and adds an independent forecast of the same variance."""
    (tmp_path / "last.py").write_text(
        "from predictors.model import Model\n"
        "class Last(Model):\n"
        "    inputs = ('close', 'volume')\n"
        "    def fit(self, past, settings, seed): return None\n"
        "    def predict(self, state, samples, settings): return -0.5 * samples.windows[:, -1, 0]\n",
        encoding="utf-8",
    )
    market = make_random_market(8, 700, reversal=0.5)
    result = run_walk_forward(market, f"{tmp_path / 'last.py'}:Last", 200, per_stock=per_stock)
    assert result.importance == {"close": pytest.approx(2 * 0.5**2, abs=0.06), "volume": 0}
