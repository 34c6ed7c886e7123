from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from datafeeds.common.errors import DataError
from morrow.reproduce.experiment import EXCLUDED_RULE, build_paper_plan, compute_out_of_range_fractions
from morrow.reproduce.tables import compare_with_published, compute_scaled_errors
from morrow.runtime.context import open_runtime
from predictors.inputs.bars import WARM_UP_BARS
from tests.markets import make_random_market, remove_bars
from tests.reproduce.studies import build_study_settings


def build_plan_and_range_fractions(market, directory, predictor="anfis"):
    settings = build_study_settings(market, directory)
    with open_runtime(settings) as runtime:
        plan = build_paper_plan(settings, [predictor], 0.7, runtime)
        return plan, compute_out_of_range_fractions(plan, runtime)


def test_paper_plan_has_single_fold(tmp_path):
    plan, _ = build_plan_and_range_fractions(make_random_market(1, 3000), tmp_path)
    assert [(fold.start_index, fold.end_index) for fold in plan.folds] == [(2100, 2999)]
    assert plan.settings.protocol == "paper" and plan.settings.per_stock


@pytest.mark.parametrize("predictor", ["anfis", "birnn"])
def test_out_of_range_fraction_uses_training_range(tmp_path, predictor):
    market = make_random_market(4, 400)
    _, out_of_range = build_plan_and_range_fractions(market, tmp_path, predictor)
    train_closes, targets = market.close[WARM_UP_BARS:281], market.close[281:]
    expected = ((targets < train_closes.min(0)) | (targets > train_closes.max(0))).mean(0)
    assert np.ptp(expected) > 0.1
    np.testing.assert_allclose(out_of_range, expected)


def test_cgm_out_of_range_fraction_uses_window_range(tmp_path):
    market = make_random_market(1, 400)
    _, out_of_range = build_plan_and_range_fractions(market, tmp_path, "cgm")
    close = pd.Series(market.close[:, 0])
    is_out_of_range = (close.shift(-1) > close.rolling(10).max()) | (
        close.shift(-1) < close.rolling(10).min()
    )
    assert out_of_range["S00"] == pytest.approx(is_out_of_range[280:399].mean())


def test_paper_plan_excludes_assets_without_train_or_test_bars(tmp_path):
    market = make_random_market(3, 400)
    missing = np.zeros(market.close.shape, bool)
    missing[:250, 0] = missing[270:, 2] = True
    plan, _ = build_plan_and_range_fractions(remove_bars(market, missing), tmp_path)
    assert plan.market.symbols == ("S01",)
    assert [note.symbol for note in plan.market.notes if note.rule == EXCLUDED_RULE] == ["S00", "S02"]


def test_paper_plan_rejects_short_history(tmp_path):
    with pytest.raises(DataError, match="--start"):
        build_plan_and_range_fractions(make_random_market(1, 150), tmp_path)


def test_scaled_errors_exclude_lowest_close_from_mape():
    market = replace(make_random_market(1, 4), close=np.array([[30.0], [20.0], [10.0], [15.0]]))
    forecasts = pd.DataFrame(
        {"predictor": "a", "symbol": "S00", "actual_close": [10, 15, np.nan], "forecast_close": [18, 9, 15]}
    )
    errors = compute_scaled_errors(forecasts, market).loc["a", "S00"]
    assert errors[["mae", "mse", "mape"]].tolist() == pytest.approx([0.35, 0.125, 0.3 / 0.25])


def test_compare_with_published_aligns_models_and_metrics():
    index = pd.MultiIndex.from_product([["b", "a", "naive"], ["X", "Y"]], names=["predictor", "symbol"])
    errors = pd.DataFrame({"rmse": [1, 3, 5, 7, 9, 11], "mae": [0, 2, 4, 6, 8, 10]}, index)
    table = compare_with_published(errors, ["b", "a"], {"paper": {"a": (0.5, 0.25)}})
    assert table.loc["a", "mae"].tolist() == [0.25, 5, 9]
    np.testing.assert_array_equal(table.loc["b", "rmse"], [np.nan, 2, 10])
