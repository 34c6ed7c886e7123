"""The dense layers that read the factors, and the hyperparameters of those layers and of their labels."""

import numpy as np

from predictors.model import Settings
from predictors.training import layers
from predictors.training.backend import Tensor, functional
from predictors.training.layers import WeightArrays, Weights
from tuners.space import Real, Space

WEIGHT_PREFIX = "factors"
_LAYER_SIZES = (64, 32)

FACTOR_DEFAULTS: Settings = {
    "factor_learning_rate": 1.5e-3,
    "factor_l1": 1.0,
    "neutrality": 0.7,
    "rank_weight": 0.6,
    "half_life": 2000.0,
    "horizon_decay": 1.0,
}
LAYER_SPACE: Space = {
    "factor_learning_rate": Real(4e-4, 4e-3, log=True),
    "factor_l1": Real(0.25, 4, log=True),
}
"""The learning rate of the factor layers, and the multiplier of their L1 penalty."""
LABEL_SPACE: Space = {"neutrality": Real(0, 1), "rank_weight": Real(0, 1)}
"""The arguments of `Samples.blend_tradable_targets`."""
LOSS_SPACE: Space = {"half_life": Real(250, 8000, log=True), "horizon_decay": Real(0, 2)}
"""A sample's weight halves every `half_life` bars, and a horizon H has weight H ** -`horizon_decay`."""
FACTOR_SPACE: Space = {**LAYER_SPACE, **LABEL_SPACE, **LOSS_SPACE}


def create_factor_weights(
    factor_count: int, horizon_count: int, copy_count: int, rng: np.random.Generator
) -> WeightArrays:
    """Draw from `rng` the weights of `copy_count` copies of the layers, stacked on the first axis.

    Each copy maps `factor_count` factors to `horizon_count` tradable returns.
    """
    first_size, second_size = _LAYER_SIZES
    return (
        layers.dense_weights("factors", (copy_count, first_size), (factor_count,), rng)
        | layers.dense_weights("factors_hidden", (copy_count, second_size), (first_size,), rng)
        | layers.dense_weights(
            "factors_head", (copy_count, horizon_count), (second_size,), rng, layers.HEAD_GAIN
        )
    )


def apply_factor_layers(weights: Weights, factors: Tensor) -> Tensor:
    """Return the forecasts of each copy in `weights`, shape (members, copies, horizons, batch).

    `factors` has shape (members, factors, batch), or (1, factors, batch) if all members share a batch, in
    which case the first layer is one matrix product.
    """
    member_count, copy_count, first_size = weights["factors.bias"].shape
    hidden = layers.dense(factors, weights, "factors").reshape(member_count * copy_count, first_size, -1)
    hidden = layers.dense(functional.silu(hidden), weights, "factors_hidden")
    return layers.dense(functional.silu(hidden), weights, "factors_head").unflatten(0, (-1, copy_count))
