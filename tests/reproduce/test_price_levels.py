"""Training of networks on price-level targets, as under the paper protocol."""

import numpy as np
import pytest
import torch

from predictors.models.birnn import LSTM, BiRNN
from predictors.models.fastrnn import FastRNN
from predictors.models.gan import GAN
from predictors.settings import ModelSettings
from predictors.training.stack import StackHyperparameters


def test_paper_protocol_epoch_size_is_independent_of_asset_count():
    def compute_epoch_sizes(protocol):
        budget = BiRNN(ModelSettings(protocol=protocol, budget="quick")).training_budget
        return [
            budget.compute_epoch_size(3000 * asset_count, asset_count, 0.2, 100) for asset_count in (1, 4)
        ]

    assert compute_epoch_sizes("paper") == [800, 800]
    assert compute_epoch_sizes("default") == [400, 200]


@pytest.mark.parametrize("network_class", [BiRNN, LSTM, FastRNN, GAN])
def test_disabling_dropout_does_not_shift_encoded_state(network_class):
    network = network_class(ModelSettings(protocol="paper"))
    rng = np.random.default_rng(0)
    names = ("open", "close")
    settings = {**network.fixed, "layers": 2, "dropout": 0.5}
    arrays = network.initial_weights(settings, len(names), rng)
    weights = {name: torch.tensor(array[None], dtype=torch.float32) for name, array in arrays.items()}
    window = torch.tensor(rng.random((1, len(names), network.window, 1)), dtype=torch.float32)
    copies = window.expand(-1, -1, -1, 200)
    inference_state = network.encode_windows(weights, copies, StackHyperparameters([settings], names, "cpu"))
    training_state = network.encode_windows(
        weights, copies, StackHyperparameters([settings], names, "cpu", seeds=[0])
    )
    is_kept = training_state != 0
    assert is_kept.sum() / (inference_state != 0).sum() == pytest.approx(0.5, abs=0.05)
    torch.testing.assert_close(training_state[is_kept], 2 * inference_state[is_kept])
