"""A GAN whose LSTM generator forecasts the next bar, trained against an MLP discriminator."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from predictors.budget import TrainingBudget
from predictors.inputs.names import EXOG
from predictors.inputs.samples import Samples
from predictors.model import Settings
from predictors.training import layers
from predictors.training.backend import Tensor, functional, torch
from predictors.training.batches import Batch, iter_ordered_batches
from predictors.training.factor_network import FactorNetwork
from predictors.training.layers import HEAD_GAIN, WeightArrays, Weights
from predictors.training.network import SHORT_TRAINING_DEFAULTS, get_default_optimizer_params
from predictors.training.stack import StackHyperparameters
from tuners.space import Integer, Real, Space

LEAKY_RELU_SLOPE = 0.2
DISCRIMINATOR_LAYER_SIZES = (72, 100, 10)
_HIDDEN_SIZE_RANGES = {"quick": Integer(8, 16), "standard": Integer(16, 32), "paper": Integer(32, 128)}


class GAN(FactorNetwork):
    """A two-layer LSTM generator and an MLP discriminator, trained in one backward pass.

    The discriminator's arrays and its learning rate have the stored name prefix `judge`.
    """

    window = 7
    inputs = ("high", "low", "close", "index", "value", "volume", "ma5", EXOG)
    required_features = ("close",)
    epochs = 1000
    loss_extra_bars = 1
    param_upper_bounds = {"mse_share": 1}
    training_budgets = {
        "quick": TrainingBudget(
            4, 12, 70, 4000, min_passes=0.5, finalist_count=2, ensemble_size=2, validation_count=8
        ),
        "standard": TrainingBudget(8, 24, 200, 12_000, min_passes=2, finalist_count=2, ensemble_size=3),
        "paper": TrainingBudget(
            20,
            1000,
            finalist_count=5,
            ensemble_size=4,
            screening_fraction=0.01,
            early_stopping_patience=0.1,
            validation_count=200,
        ),
    }

    @cached_property
    def fixed(self) -> Settings:  # type: ignore[override]
        """The default hyperparameters for the budget."""
        defaults = get_default_optimizer_params(self.options)
        width = _HIDDEN_SIZE_RANGES[self.options.budget].high
        return {
            "mse_share": 0.7,
            "dropout": 0.3,
            "width": width,
            "judge_rate": defaults["learning_rate"],
            **defaults,
            **({} if self.uses_paper_schedule else SHORT_TRAINING_DEFAULTS | {"width": 16}),
        }

    @cached_property
    def space(self) -> Space:  # type: ignore[override]
        """The hyperparameter search space for the budget."""
        return {
            "mse_share": Real(0.5, 0.99),
            "learning_rate": Real(3e-4, 2e-2, log=True),
            "judge_rate": Real(1e-4, 1e-2, log=True),
            "dropout": Real(0, 0.5),
            "width": _HIDDEN_SIZE_RANGES[self.options.budget],
        }

    def initial_weights(self, settings: Settings, n_inputs: int, rng: np.random.Generator) -> WeightArrays:
        """Draw from `rng` the generator and the discriminator, for `settings` and `n_inputs` inputs."""
        width = settings["width"]
        weights = layers.init_recurrent_weights("layer0", (4, width), (n_inputs,), rng)
        weights |= layers.init_recurrent_weights("layer1", (4, width), (width,), rng)
        weights |= layers.dense_weights("head", (n_inputs,), (width,), rng, HEAD_GAIN)
        input_size = (self.window + 1) * n_inputs
        for layer_index, unit_count in enumerate(DISCRIMINATOR_LAYER_SIZES):
            weights |= layers.dense_weights(f"judge{layer_index}", (unit_count,), (input_size,), rng)
            weights |= layers.init_normalization_weights(f"judge{layer_index}", unit_count)
            input_size = unit_count
        return weights | layers.dense_weights("judge", (1,), (input_size,), rng)

    def get_learning_rate(self, weight_name: str, settings: Settings) -> float:
        """Return the learning rate in `settings` of the network that `weight_name` belongs to."""
        is_discriminator = weight_name.startswith("judge")
        return (
            settings["judge_rate"] if is_discriminator else super().get_learning_rate(weight_name, settings)
        )

    def get_l1_penalty(self, weight_name: str, settings: Settings) -> float:
        """Return the L1 penalty on `weight_name` under `settings`, which is 0 in the discriminator."""
        return 0 if weight_name.startswith("judge") else super().get_l1_penalty(weight_name, settings)

    def encode_windows(self, weights: Weights, x: Tensor, members: StackHyperparameters) -> Tensor:
        """Run the generator's LSTM layers of `weights` and `members` over `x`, and return the final state."""
        x = self.prepare_next_layer_input(layers.apply_lstm(x, weights, "layer0", torch.tanh), members)
        return members.apply_dropout(layers.apply_lstm(x, weights, "layer1", torch.tanh)[-1])

    def generate_next_bar(self, weights: Weights, state: Tensor) -> Tensor:
        """Apply the head of `weights` to `state`, giving the next bar's inputs (members, inputs, batch)."""
        bar = layers.dense(state, weights, "head")
        return functional.leaky_relu(bar, LEAKY_RELU_SLOPE) if self.target.is_price else bar

    def compute_discriminator_logits(
        self, weights: Weights, real_windows: Tensor, generated_bar: Tensor
    ) -> tuple[Tensor, ...]:
        """Return the logits (members, batch) of the discriminator in `weights` for real and fake windows.

        `real_windows` (members, inputs, bars, batch) end in the bar that is forecast. The fake windows
        replace it with `generated_bar`.
        """
        fake_windows = torch.cat([real_windows[:, :, :-1], generated_bar.unsqueeze(2)], 2)
        x = torch.stack([real_windows.flatten(1, 2), fake_windows.flatten(1, 2)], 2)
        for layer_index in range(len(DISCRIMINATOR_LAYER_SIZES)):
            name = f"judge{layer_index}"
            x = functional.leaky_relu(
                layers.apply_normalization(layers.dense(x, weights, name), -1, weights, name),
                LEAKY_RELU_SLOPE,
            )
        return layers.dense(x, weights, "judge")[:, 0].unbind(1)

    def forecast_next_close(self, weights: Weights, state: Tensor, members: StackHyperparameters) -> Tensor:
        """Return the close, located by `members`, of the bar that `weights` generate from `state`."""
        return self.generate_next_bar(weights, state)[:, members.input_names.index("close")]

    def compute_next_close_loss(
        self,
        weights: Weights,
        state: Tensor,
        batch: Batch,
        members: StackHyperparameters,
        naive_error: Tensor,
    ) -> Tensor:
        """Return the generator's weighted MSE plus the discriminator's cross-entropy on `batch`.

        The bar is generated by `weights` from the encoded `state`, and `members` gives `mse_share`.
        `naive_error` is unused.
        """
        generated_bar = self.generate_next_bar(weights, state)
        mse_weight = members.get_values("mse_share")
        # The generator minimises log(1 - D(fake)), which the discriminator maximises. A gradient
        # reversal between them trains both in one backward pass.
        gradient_reversed = generated_bar.detach() + (1 - mse_weight).unsqueeze(2) * (
            generated_bar.detach() - generated_bar
        )
        real_logits, fake_logits = self.compute_discriminator_logits(weights, batch.inputs, gradient_reversed)
        mse = (generated_bar - batch.inputs[:, :, -1]).square().mean(1)
        return mse_weight * mse + functional.softplus(-real_logits) + functional.softplus(fake_logits)

    def has_converged(
        self, weights: Weights, validation_samples: Sequence[Samples], members: StackHyperparameters
    ) -> np.ndarray | bool:
        """Return whether each discriminator's accuracy on `validation_samples` is 50 ± 2%, the paper's rule.

        `weights` and `members` describe the stack. The rule applies only to price targets.
        """
        if not self.target.is_price:
            return False
        correct_counts = np.zeros(len(validation_samples))
        for batch, mask in iter_ordered_batches(validation_samples, self.loss_extra_bars, self.device):
            generated_bar = self.generate_next_bar(
                weights, self.encode_windows(weights, batch.inputs[:, :, :-1], members)
            )
            real_logits, fake_logits = self.compute_discriminator_logits(weights, batch.inputs, generated_bar)
            correct_counts += (
                (((real_logits > 0) & mask).sum(1) + ((fake_logits <= 0) & mask).sum(1)).cpu().numpy()
            )
        return np.abs(correct_counts / [2 * len(samples) for samples in validation_samples] - 0.5) <= 0.02
