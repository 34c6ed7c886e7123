from dataclasses import replace

import numpy as np
import pytest
import torch

from datafeeds.common.cache import NullCache
from datafeeds.trading.conditions import TradingConditions
from predictors.build_features import build_feature_table
from predictors.inputs.samples import Samples
from predictors.model import TrainingJob
from predictors.models.birnn import LSTM, BiRNN
from predictors.models.cgm import CGM
from predictors.models.fastrnn import FastRNN
from predictors.models.gan import GAN
from predictors.scoring import WORST_SCORE
from predictors.settings import ModelSettings
from predictors.training.optimiser import StackOptimiser
from predictors.training.stack import StackHyperparameters
from predictors.workers import InProcessWorkers
from tests.markets import make_random_market


def build_network_and_table(network_class, bar_count=500, reversal=0.4, **options):
    network = network_class(ModelSettings(**options))
    return network, build_feature_table(
        TradingConditions(make_random_market(3, bar_count, reversal=reversal), None),
        network,
        InProcessWorkers(),
        NullCache(),
    )


MIXED_STACKS = [
    (FastRNN, [{"width0": 8, "width1": 20, "dropout": 0.5}, {"width0": 24, "width1": 9, "alpha0": -1}, {}]),
    (
        BiRNN,
        [
            {"hidden": size, "layers": 2, "activation": "sigmoid", "learning_rate": size / 2e3}
            for size in (4, 9, 6)
        ],
    ),
    (LSTM, [{"hidden": size, "activation": "tanh"} for size in (4, 9, 6)]),
    (GAN, [{"width": 4, "mse_share": 0.9}, {"width": 7, "judge_rate": 1e-4}, {"width": 5}]),
    (CGM, [{"learning_rate": rate} for rate in (1e-3, 2e-3, 4e-3)]),
]


@pytest.mark.parametrize(
    ("network_class", "overrides"), MIXED_STACKS, ids=lambda value: getattr(value, "__name__", "")
)
def test_stacked_training_matches_separate_training(network_class, overrides):
    network, table = build_network_and_table(network_class)
    network.training_budget = replace(network.training_budget, validation_count=1)
    settings = [{**network.fixed, **override} for override in overrides]
    jobs = [
        TrainingJob(table.sample_index.symbols[index], params, index, 20 * params["batch"])
        for index, params in enumerate(settings)
    ]
    member_samples = [Samples.select_labelled_as_of(table, job.symbol, 499 - 60 * job.seed) for job in jobs]
    for job, train_samples, stacked in zip(
        jobs, member_samples, network.train(jobs, member_samples), strict=True
    ):
        (separate,) = network.train([job], [train_samples])
        untrained = network.get_starting_weights(job, len(table.names), len(table.factors.names))
        initial_forecasts, stacked_forecasts, separate_forecasts = (
            network.predict(state, train_samples, job.hyperparameters)
            for state in (untrained, stacked.state, separate.state)
        )
        assert stacked.sample_count == job.sample_count
        assert (
            np.abs(stacked_forecasts - separate_forecasts).max()
            < 0.005 * np.abs(separate_forecasts - initial_forecasts).max()
        )
        assert stacked.score == pytest.approx(separate.score, rel=1e-4)


def test_stopped_member_is_removed_without_affecting_others(monkeypatch):
    network, table = build_network_and_table(FastRNN)
    rates = (1e12, 0, 4e-3, 5e-4)
    jobs = [TrainingJob(None, {**network.fixed, "learning_rate": rate}, 7, 8000) for rate in rates]
    train_samples = Samples.select_labelled_as_of(table, None, 499)
    batch_sizes = []
    compute_loss = network.compute_loss
    separate = [network.train([job], [train_samples])[0] for job in jobs]
    monkeypatch.setattr(
        network,
        "compute_loss",
        lambda *arguments: batch_sizes.append(arguments[1].target.numel()) or compute_loss(*arguments),
    )
    stacked = network.train(jobs, [train_samples] * len(jobs))
    assert len({fit.sample_count for fit in separate}) >= 3
    assert [fit.sample_count for fit in stacked] == [fit.sample_count for fit in separate]
    assert [fit.score for fit in stacked] == pytest.approx([fit.score for fit in separate], rel=1e-4)
    assert sum(batch_sizes) == sum(fit.sample_count for fit in separate)


@pytest.mark.parametrize(
    ("algorithm", "reference"),
    [
        ("adam", torch.optim.Adam),
        ("rmsprop", torch.optim.RMSprop),
        ("sgd", lambda weights, lr: torch.optim.SGD(weights, lr, momentum=0.9)),
    ],
)
def test_optimiser_matches_pytorch(algorithm, reference):
    gradients = torch.tensor(np.random.default_rng(0).normal(size=(30, 2, 5)))
    stack_weights, rates = torch.zeros(2, 5, dtype=torch.float64), (0.1, 0.003)
    optimiser = StackOptimiser(
        algorithm, torch.tensor(rates, dtype=torch.float64)[:, None].expand(2, 5).clone()
    )
    for gradient in gradients:
        optimiser.step(stack_weights, gradient)
    for member_index, rate in enumerate(rates):
        weights = torch.zeros(5, dtype=torch.float64)
        torch_optimiser = reference([weights], lr=rate)
        for weights.grad in gradients[:, member_index]:
            torch_optimiser.step()
        np.testing.assert_allclose(stack_weights[member_index], weights, rtol=1e-9)


def test_dropout_preserves_mean_and_uses_member_rates():
    members = StackHyperparameters([{"dropout": 0.2}, {"dropout": 0.7}], (), "cpu", seeds=[1, 2])
    dropped = torch.stack([members.apply_dropout(torch.ones(2, 30, 64)) for _ in range(20)], 1).flatten(1)
    np.testing.assert_allclose((dropped == 0).float().mean(1), [0.2, 0.7], atol=0.02)
    np.testing.assert_allclose(dropped.mean(1), 1, atol=0.04)


def train_network(network, table, sample_budget, initial_state=None, **overrides):
    train_samples = Samples.select_labelled_as_of(table, None, int(table.sample_index.bar_index.max()))
    job = TrainingJob(None, {**network.fixed, **overrides}, 0, sample_budget, initial_state=initial_state)
    return network.train([job], [train_samples])[0], train_samples.split()[1]


def test_training_learns_signal_and_reports_score_of_best_weights():
    network, table = build_network_and_table(FastRNN, bar_count=1500)
    fit, validation = train_network(network, table, 30_000, layers=1)
    predicted = network.predict(fit.state, validation, network.fixed | {"layers": 1})
    assert fit.score < 0.9
    assert fit.score == pytest.approx(network.score_predictions(predicted, validation).score, rel=1e-4)


def test_training_stops_early_on_noise():
    fit, _ = train_network(*build_network_and_table(FastRNN, reversal=0), 100_000, layers=1)
    assert fit.sample_count < 70_000
    assert fit.score < 1.02


def test_early_stopping_patience_shrinks_after_early_best_score():
    """With a learning rate of 0 the first check is the best. The paper budget waits for 30% of the steps."""
    adaptive_fit, _ = train_network(
        *build_network_and_table(FastRNN),
        64_000,
        layers=1,
        learning_rate=0,
        factor_learning_rate=0,
        batch=128,
    )
    paper_fit, _ = train_network(
        *build_network_and_table(FastRNN, budget="paper"),
        64_000,
        layers=1,
        learning_rate=0,
        factor_learning_rate=0,
        batch=128,
    )
    assert adaptive_fit.sample_count < 0.2 * 64_000 < 0.3 * 64_000 <= paper_fit.sample_count


def test_warm_start_never_scores_worse_than_initial_weights():
    network, table = build_network_and_table(FastRNN)
    cold, _ = train_network(network, table, 10_000)
    warm, _ = train_network(network, table, 2000, initial_state=cold.state, learning_rate=1.0)
    assert warm.score <= cold.score


def test_diverged_member_gets_worst_score_without_affecting_others():
    network, table = build_network_and_table(FastRNN)
    train_samples = Samples.select_labelled_as_of(table, None, 499)
    jobs = [
        TrainingJob(None, {**network.fixed, "learning_rate": rate}, 0, 3000, is_final=False)
        for rate in (1e12, 4e-3)
    ]
    diverged, stable = network.train(jobs, [train_samples, train_samples])
    assert diverged.score == WORST_SCORE
    assert stable.score == pytest.approx(network.train(jobs[1:], [train_samples])[0].score, rel=1e-4)


def test_fastrnn_bias_is_corrected_under_paper_protocol():
    network, table = build_network_and_table(FastRNN, protocol="paper")
    fit, validation = train_network(network, table.scale_as_of(499), 2000)
    coefficients = np.polyfit(network.predict(fit.state, validation, network.fixed), validation.targets, 1)
    np.testing.assert_allclose(coefficients, [1, 0], atol=1e-3)


@pytest.mark.parametrize("algorithm", ["adam", "rmsprop", "sgd"])
@pytest.mark.parametrize("gradient_scale", [1e-3, 0.1])
def test_l1_penalty_zeroes_only_weights_with_noisy_gradients(algorithm, gradient_scale):
    weights = torch.zeros(2)
    optimiser = StackOptimiser(algorithm, torch.full((2,), 0.01), l1_penalties=torch.full((2,), 0.2))
    for step in range(2000):
        optimiser.step(weights, gradient_scale * ((-1) ** step + torch.tensor([0.05, 0.5])))
    assert abs(weights[0]) < 0.02 * -weights[1]
