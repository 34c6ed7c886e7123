"""Train the factor layers without the window layers, on mini-batches that all members share."""

import math
from collections.abc import Sequence

import numpy as np

from predictors.inputs.samples import Samples
from predictors.model import Settings
from predictors.training.architecture import NetworkArchitecture
from predictors.training.backend import torch, use_inference_mode
from predictors.training.batches import gather_factors, iter_shuffled_indices
from predictors.training.factor_layers import apply_factor_layers
from predictors.training.layers import WeightArrays
from predictors.training.stack import WeightLayout
from predictors.training.trainer import StackWeights, compute_averaging_weight

_STEPS_PER_DRAW = 32
_PREDICTION_BATCH_SIZE = 2048


def train_factor_layers(
    network: NetworkArchitecture,
    initial_weights: Sequence[WeightArrays],
    settings: Sequence[Settings],
    samples: Samples,
    pass_count: float,
    seed: int,
    is_refit: bool = False,
) -> list[WeightArrays]:
    """Train each member's factor layers for a fixed number of steps, and return their averaged weights.

    Every copy of the layers minimizes its own squared error, so the copies in a member form an ensemble.

    Args:
        network: Supplies the device, the horizons, the learning rates and the L1 penalties.
        initial_weights: Each member's factor layers.
        settings: Each member's hyperparameters.
        samples: The training samples of all members.
        pass_count: The number of passes over `samples`, which may be fractional.
        seed: The seed of the order of the samples.
        is_refit: Whether the moving average of the weights includes the earlier training.
    """
    batch_size, device = network.data_size.large_batch_size, network.device
    step_count = math.ceil(pass_count * len(samples) / batch_size)
    stack = StackWeights(network, initial_weights, settings, "adam")
    horizons = np.array(network.target.horizons)
    horizon_weights = (horizons / horizons.min()) ** -_get_member_values(settings, "horizon_decay")[:, None]
    half_lives, last_bar_index = _get_member_values(settings, "half_life"), samples.bar_indices.max()
    index_stream = iter_shuffled_indices(len(samples), _STEPS_PER_DRAW * batch_size, seed)
    for first_step in range(0, step_count, _STEPS_PER_DRAW):
        drawn = samples[next(index_stream)[: (step_count - first_step) * batch_size]]
        targets = np.stack([network.get_tradable_targets(drawn, params).T for params in settings])
        sample_weights = np.exp2((drawn.bar_indices - last_bar_index) / half_lives[:, None], dtype="f4")
        loss_weights = np.isfinite(targets) * sample_weights[:, None] * horizon_weights[:, :, None]
        batch_targets, batch_weights = (
            torch.from_numpy(array).to(device, torch.float32).nan_to_num_()[:, None].split(batch_size, -1)
            for array in (targets, loss_weights / batch_size)
        )
        batches = zip(gather_factors([drawn], batch_size, device), batch_targets, batch_weights, strict=True)
        for step, (factors, target, loss_weight) in enumerate(batches, first_step + 1):
            loss = ((apply_factor_layers(stack.weights, factors) - target).square() * loss_weight).sum()
            stack.take_step(loss, compute_averaging_weight(step + is_refit * step_count))
    return stack.layout.unpack_weights(stack.averaged_weights)


@use_inference_mode()
def predict_factor_layers(
    member_weights: Sequence[WeightArrays], samples: Samples, device: str
) -> np.ndarray:
    """Return the forecasts of `member_weights` for `samples`, shape (members, horizons, samples).

    They are computed on `device`.
    """
    layout = WeightLayout(member_weights)
    weights = layout.get_views(layout.pack_weights(member_weights, device))
    batches = gather_factors([samples], _PREDICTION_BATCH_SIZE, device)
    return torch.cat([apply_factor_layers(weights, factors).mean(1) for factors in batches], 2).cpu().numpy()


def _get_member_values(settings: Sequence[Settings], name: str) -> np.ndarray:
    return np.array([params[name] for params in settings], np.float32)
