"""Training in a broad universe: neutral labels and scores, the factor stage, and monthly updates."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

from datafeeds.common.cache import NullCache
from datafeeds.trading.conditions import TradingConditions
from morrow.runtime.cache import DiskCache
from predictors.budget import DataSize
from predictors.build_features import build_feature_table
from predictors.coroutines import run_coroutine
from predictors.factors.library import LIBRARY
from predictors.inputs.samples import Samples, get_table_rows
from predictors.model import TrainingJob
from predictors.models.birnn import BiRNN
from predictors.models.cgm import CGM
from predictors.scoring import compute_gain_error, score_blocks, score_neutral_ic
from predictors.settings import ModelSettings
from predictors.training.batches import iter_ordered_batches
from predictors.training.factor_network import FactorNetwork
from predictors.tuning.search import HyperparameterSearch
from predictors.workers import InProcessWorkers
from tests.markets import make_random_market
from tests.predictors.test_trainer import build_network_and_table
from tests.walk_forward import run_walk_forward

ASSET_COUNT, BAR_COUNT = 50, 260


@pytest.fixture
def broad_universe(monkeypatch):
    """Treat a small market as broad."""
    monkeypatch.setattr(DataSize, "is_broad", True)


@cache
def make_market():
    return make_random_market(ASSET_COUNT, BAR_COUNT, reversal=0.3)


@cache
def make_samples():
    model = BiRNN(ModelSettings(horizons=1))
    table = build_feature_table(
        TradingConditions(make_market(), None), model, InProcessWorkers(), NullCache()
    )
    return Samples.select_labelled_as_of(table, None, BAR_COUNT - 1)


def regress_on_styles(values, bar_index):
    """Return the residuals of a weighted least-squares fit of `values` on one date, and the weights."""
    styles = get_table_rows(make_samples())[0].styles
    design = np.column_stack(
        [np.ones(ASSET_COUNT), *(panel[bar_index] for panel in styles.exposures.values())]
    )
    root_weights = np.sqrt(styles.weights[bar_index].astype(float))
    slopes = np.linalg.lstsq(design * root_weights[:, None], values * root_weights)[0]
    return values - design @ slopes, root_weights


def test_neutral_labels_blend_rank_and_z_score_of_style_residual():
    samples = make_samples()[make_samples().bar_indices == 200]
    residuals = pd.Series(regress_on_styles(make_market().open[202] / make_market().open[201] - 1, 200)[0])
    rank = (residuals.rank() - 25.5) / ASSET_COUNT * 12**0.5
    z_score = (residuals - residuals.mean()) / residuals.std(ddof=0)
    expected = 0.2 * samples.tradable_targets[:, 0] + 0.8 * (0.3 * rank + 0.7 * z_score)
    np.testing.assert_allclose(samples.blend_tradable_targets(0.8, 0.3)[:, 0], expected, atol=2e-3)


def test_neutral_ic_score_matches_least_squares_and_ignores_styles():
    samples = make_samples()[(make_samples().bar_indices >= 200) & (make_samples().bar_indices < 230)]
    outcomes = samples.blend_tradable_targets(1, 0)[:, 0]
    forecasts = outcomes + np.random.default_rng(0).normal(size=len(samples)) * 3
    ics = []
    for bar_index in range(200, 230):
        (x, weights), (y, _) = (
            regress_on_styles(values[samples.bar_indices == bar_index], bar_index)
            for values in (forecasts, outcomes)
        )
        ics.append((x * y) @ weights**2 / np.linalg.norm(x * weights) / np.linalg.norm(y * weights))
    tilt = get_table_rows(samples)[0].styles.exposures["volatility"][samples.panel_indices]
    plain, tilted, reversed_ = score_neutral_ic(
        np.array([[forecasts], [forecasts + tilt], [-forecasts]]), samples
    )
    assert [plain.score, tilted.score, 2 - reversed_.score] == pytest.approx([1 - np.mean(ics) ** 2] * 3)


def test_gain_error_of_means_is_paired_standard_error():
    first, second = np.random.default_rng(0).normal(size=(2, 12))
    scores = [
        score_blocks(np.stack([values, np.ones(12)]), lambda sums: sums[0] / sums[1])
        for values in (first, second)
    ]
    expected = (first - second).std(ddof=1) / 12**0.5
    assert compute_gain_error(*(score.jackknife_scores for score in scores)) == pytest.approx(expected)


@pytest.mark.parametrize("options", [{}, {"protocol": "paper"}])
def test_device_batches_match_host_samples(options):
    _, table = build_network_and_table(CGM, **options)
    samples = Samples.select_labelled_as_of(table.scale_as_of(499), None, 499)[::5]
    ((batch, _),) = iter_ordered_batches([samples], 0, "cpu")
    np.testing.assert_allclose(batch.inputs[0].permute(2, 1, 0), samples.windows, atol=1e-6)
    np.testing.assert_array_equal(batch.factors[0].T, samples.factors)
    np.testing.assert_array_equal(batch.tradable_targets[0].T, samples.tradable_targets)


@pytest.mark.usefixtures("broad_universe")
def test_factor_candidates_learn_signal_independently_of_their_stack():
    samples = make_samples()
    model = BiRNN(ModelSettings(horizons=1)).copy_with_data_size(DataSize(len(samples), 200, ASSET_COUNT))
    jobs = [
        TrainingJob(None, model.fixed | override, 0, 0, is_final=False)
        for override in ({}, {"factor_learning_rate": 1e-7, "neutrality": 0.1, "half_life": 50})
    ]
    trained, untrained = model.train(jobs, [samples] * 2)
    assert trained.score < 0.97 < 0.99 < untrained.score
    assert model.train(jobs[:1], [samples])[0].score == pytest.approx(trained.score, abs=1e-4)


@pytest.mark.usefixtures("broad_universe")
def test_factor_copies_learn_independently_of_their_stack_and_stay_frozen():
    samples = make_samples()
    model = BiRNN(ModelSettings(horizons=1, budget="quick"))
    model = model.copy_with_data_size(DataSize(len(samples), 200, ASSET_COUNT))
    search, stacks = HyperparameterSearch(model, None, 0, 10), []

    def train_groups(jobs):
        groups = [[jobs[index] for index in group] for _, group in model.group_jobs(jobs, 11)]
        stacks.append([*map(len, groups)])
        return [fit for group in groups for fit in model.train(group, [samples] * len(group))]

    (split,), (stacked,) = (
        run_coroutine(train, search.schedule_jobs(None)).states
        for train in (train_groups, lambda jobs: model.train(jobs, [samples] * len(jobs)))
    )
    assert stacks == [[1, 1], [1]]
    assert np.abs(split["factors"][0] - split["factors"][1]).max() > 0.05
    for name, array in split.items():
        np.testing.assert_allclose(array, stacked[name], atol=1e-4)
    second_copy_job = next(search.schedule_jobs(None))[1]
    (copy_fit,) = model.train([second_copy_job], [samples])
    np.testing.assert_array_equal(split["factors"][1], copy_fit.state["factors"][0])


@pytest.mark.usefixtures("broad_universe")
def test_update_follows_recent_reversal_of_signal_and_keeps_window_layers(monkeypatch):
    samples = make_samples()
    model = BiRNN(ModelSettings(horizons=1)).copy_with_data_size(DataSize(len(samples), 200, ASSET_COUNT))
    job = TrainingJob(None, model.fixed, 0, 1000)
    (fitted,) = model.train([job], [samples])
    monkeypatch.setattr(model, "get_tradable_targets", lambda drawn, _: -drawn.tradable_targets)
    (updated,) = model.train([replace(job, initial_state=fitted.state, is_update=True)], [samples])
    before, after = (model.predict(fit.state, samples, model.fixed) for fit in (fitted, updated))
    np.testing.assert_array_equal(before[:, 0], after[:, 0])
    assert (
        np.corrcoef(after[:, 1] - before[:, 1], np.nan_to_num(samples.tradable_targets[:, 0]))[0, 1] < -0.05
    )


@pytest.mark.usefixtures("broad_universe")
def test_appended_bars_reuse_cached_updates_and_match_full_run(monkeypatch, tmp_path):
    update_bars, train = [], FactorNetwork.train

    def record_update(network, jobs, train_samples):
        update_bars.append(train_samples[0].bar_indices.max() + 1 if jobs[0].is_update else "fit")
        return train(network, jobs, train_samples)

    monkeypatch.setattr(FactorNetwork, "train", record_update)
    market, cache = make_market(), DiskCache(directory=tmp_path)
    run_walk_forward(market.truncate_at(235), "birnn", 205, cache)
    assert update_bars == ["fit"] * 3 + [226]
    extended = run_walk_forward(market, "birnn", 205, cache)
    assert update_bars == ["fit"] * 3 + [226, 247]
    np.testing.assert_array_equal(
        extended.forecasts.tradable[1], run_walk_forward(market, "birnn", 205).forecasts.tradable[1]
    )


def test_labels_do_not_depend_on_inferred_year_length():
    conditions = TradingConditions(replace(make_market(), periods_per_year=200), None)
    table = build_feature_table(conditions, BiRNN(ModelSettings(horizons=1)), InProcessWorkers(), NullCache())
    expected_table, _ = get_table_rows(make_samples())
    np.testing.assert_array_equal(table.labels.neutral_shifts, expected_table.labels.neutral_shifts)


def test_broad_universe_without_factors_trains_window_layers(monkeypatch):
    monkeypatch.setattr(DataSize, "batch_multiplier", 2)
    result = run_walk_forward(make_market(), "birnn", 235, drop_inputs=tuple(LIBRARY), epochs=1)
    assert result.selections[0]["factors"] == 0
    assert np.isfinite(result.forecasts.tradable[1][235:]).all()
