"""Labels, purging and the selection of training samples."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from datafeeds.common.cache import NullCache
from datafeeds.trading.conditions import TradingConditions
from predictors.budget import DataSize
from predictors.build_features import build_feature_table
from predictors.inputs.samples import Samples
from predictors.model import TrainingJob
from predictors.models.arima import Arima
from predictors.models.birnn import BiRNN
from predictors.models.ridge import RidgeRegression
from predictors.settings import ModelSettings
from predictors.workers import InProcessWorkers
from tests.markets import make_random_market, remove_bars
from tests.walk_forward import run_walk_forward


def make_model_and_samples(
    market, cutoff_index, model_class=RidgeRegression, symbol=None, fill=None, **options
):
    model = model_class(ModelSettings(features="paper", **options))
    return model, Samples.select_labelled_as_of(
        build_feature_table(TradingConditions(market, fill), model, InProcessWorkers(), NullCache()),
        symbol,
        cutoff_index,
    )


@pytest.mark.parametrize("fill", ["open", "close"])
def test_single_asset_label_is_fill_to_fill_return_over_volatility(fill):
    market = make_random_market(1, 200)
    _, samples = make_model_and_samples(market, 199, fill=fill)
    price, sample = getattr(market, fill)[:, 0], samples[samples.panel_indices[0] == 100]
    expected = [
        np.log(price[101 + horizon] / price[101]) / horizon**0.5 / sample.scale[0] for horizon in (1, 5, 20)
    ]
    np.testing.assert_allclose(sample.tradable_targets[0], expected, atol=1e-4)


def test_broad_universe_labels_are_market_neutral_rank_and_z_score():
    market = make_random_market(60, 120)
    rally = np.where(np.arange(120)[:, None] >= 102, 1.03, 1)
    rallied = replace(
        market, **{name: getattr(market, name) * rally for name in ("open", "high", "low", "close")}
    )
    returns = pd.Series(market.open[102] / market.open[101] - 1)
    z_score = (returns - returns.mean()) / returns.std(ddof=0)
    expected = 0.75 * (returns.rank() - 30.5) / 60 * 12**0.5 + 0.25 * z_score
    for variant in (market, rallied):
        _, samples = make_model_and_samples(variant, 119)
        np.testing.assert_allclose(
            samples[samples.panel_indices[0] == 100].tradable_targets[:, 0], expected, atol=1e-3
        )


def test_label_is_nan_when_entry_is_suspended():
    market = remove_bars(make_random_market(2, 200), np.arange(200)[:, None] == [101, -1])
    _, samples = make_model_and_samples(market, 199)
    assert np.isnan(samples[samples.panel_indices[0] == 100].tradable_targets).all(axis=1).tolist() == [
        True,
        False,
    ]


def get_last_labelled_indices(samples):
    return [samples.panel_indices[0][np.isfinite(labels)].max() for labels in samples.tradable_targets.T]


def test_labels_are_purged_by_horizon():
    _, samples = make_model_and_samples(make_random_market(2, 400), 360)
    training, validation = samples.split()
    assert get_last_labelled_indices(samples) == [358, 354, 339]
    boundary_index = validation.panel_indices[0].min()
    assert [boundary_index - bar_index for bar_index in get_last_labelled_indices(training)] == [2, 6, 21]


@pytest.mark.parametrize("rotation", range(7))
def test_blocked_split_labels_do_not_overlap(rotation):
    _, samples = make_model_and_samples(make_random_market(1, 900), 899)
    parts = samples.split_purged_blocks(45, rotation)
    for column, horizon in enumerate((1, 5, 20)):
        indices_by_part = (
            part.panel_indices[0][np.isfinite(part.tradable_targets[:, column])] for part in parts
        )
        training_bars, validation_bars = (
            {bar_index + 2 + step for bar_index in bar_indices for step in range(horizon)}
            for bar_indices in indices_by_part
        )
        assert validation_bars and not training_bars & validation_bars
    assert len(parts[0]) + len(parts[1]) == len(samples)


def test_ensemble_members_hold_out_different_blocks():
    model, samples = make_model_and_samples(make_random_market(1, 900), 899)
    model = model.copy_with_data_size(DataSize(len(samples), len(samples)))
    held_out = [
        set(model.split_samples(samples, member_index)[1].panel_indices[0]) for member_index in range(6)
    ]
    assert held_out[0] == {*range(225, 270), *range(495, 540), *range(765, 810)}
    assert held_out[1] == {bar_index - 45 for bar_index in held_out[0]}
    assert sorted(bar_index for bar_indices in held_out for bar_index in bar_indices) == list(range(60, 899))


def test_blocked_split_falls_back_to_latest_dates():
    _, samples = make_model_and_samples(make_random_market(1, 900), 899)
    for part in samples.split_purged_blocks(45, 0):
        training, validation = part.split_purged_blocks(45, 0)
        assert training.panel_indices[0].max() < validation.panel_indices[0].min()
        assert len(validation) / len(part) == pytest.approx(0.2, abs=0.01)


def test_model_with_internal_split_can_be_tuned_on_blocks():
    trials = run_walk_forward(make_random_market(2, 800, reversal=0.4), "gbm-nas", 700, horizons=1).trials
    assert trials["validation_score"].max() < 1


def test_fit_receives_all_samples_within_train_window(monkeypatch):
    market = make_random_market(60, 1100)
    for window, expected in {None: 60 * (1099 - 60), 100: 60 * 100}.items():
        model, samples = make_model_and_samples(market, 1099, budget="quick", train_window=window, horizons=1)
        monkeypatch.setattr(model, "fit", lambda train_samples, *_: len(train_samples))
        assert model.train([TrainingJob(None, {}, 0, 0)], [samples])[0].state == expected


def test_arima_reads_contiguous_bars_across_membership_gap(monkeypatch):
    market = make_random_market(1, 300)
    member = (np.arange(300)[:, None] // 50) != 3
    model, samples = make_model_and_samples(replace(market, member=member), 299, Arima, "S00")
    monkeypatch.setattr(model, "estimate_parameters", lambda returns, *_: returns)
    std, returns = model.fit(samples, {}, 0)
    np.testing.assert_allclose(returns * std, np.diff(np.log(market.close[60:, 0])), atol=1e-6)


def test_chunked_ridge_matches_scikit_learn():
    model, samples = make_model_and_samples(make_random_market(12, 900, reversal=0.2), 899)
    reference = Ridge(model.fixed["alpha"]).fit(
        samples.features.astype(float), np.nan_to_num(samples.all_targets)
    )
    actual = model.predict(model.fit(samples, model.fixed, 0), samples, model.fixed)
    np.testing.assert_allclose(actual, reference.predict(samples.features), atol=1e-5)


def test_epoch_and_batch_size_grow_with_sample_count():
    model = BiRNN(ModelSettings())
    expected_totals = {1000: 40_000, 10_000: 9 * 10_000, 60_000: 300_000, 2_000_000: 4 * 2_000_000}
    assert {
        sample_count: model.training_budget.compute_epoch_size(sample_count, 1, 0.2, 100) * 100
        for sample_count in expected_totals
    } == expected_totals
    sizes = [
        model.copy_with_data_size(DataSize(sample_count)).get_batch_size(model.fixed)
        for sample_count in (10_000, 2_000_000)
    ]
    assert sizes == [128, 1024]
