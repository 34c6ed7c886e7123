"""CGM: convolution, GRU and MLP branches that feed a bidirectional GRU."""

from functools import cached_property

import numpy as np

from predictors.budget import TrainingBudget
from predictors.inputs.labels import Target
from predictors.inputs.names import EXOG, IMFS, OHLCV
from predictors.model import Settings
from predictors.training import layers
from predictors.training.backend import Tensor, functional, torch
from predictors.training.factor_network import FactorNetwork
from predictors.training.layers import ACTIVATIONS, HEAD_GAIN, WeightArrays, Weights
from predictors.training.network import SHORT_TRAINING_DEFAULTS, get_default_optimizer_params
from predictors.training.stack import StackHyperparameters
from tuners.space import Choice, Real, Space

KERNEL_SIZES = (1, 2, 3)
_TECHNICAL_INPUTS = (*OHLCV, *(f"close_lag{lag}" for lag in range(1, 6)))
_HIDDEN_SIZE_CHOICES = {"quick": (6, 8), "standard": (8, 12), "paper": (16, 32, 64, 128)}


class CGM(FactorNetwork):
    """The convolution-GRU-MLP network on prices, volume and lagged closes."""

    inputs = (*_TECHNICAL_INPUTS, EXOG)
    epochs = 250
    paper_target = Target("window range")
    input_layers = ("conv", "gru", "mlp")
    structural_params = ("hidden", "filters", "activation", "conditional")
    training_budgets = {
        "quick": TrainingBudget(
            2,
            6,
            250,
            4000,
            min_passes=0.5,
            finalist_count=1,
            ensemble_size=2,
            validation_count=8,
            screening_fraction=0.15,
        ),
        "standard": TrainingBudget(
            4,
            10,
            900,
            12_000,
            min_passes=2,
            screening_run_count=2,
            finalist_count=2,
            ensemble_size=2,
            screening_fraction=0.08,
        ),
        "paper": TrainingBudget(
            4,
            10,
            screening_run_count=4,
            finalist_count=3,
            ensemble_size=4,
            early_stopping_patience=30 / 250,
            validation_count=250,
        ),
    }

    @cached_property
    def validation_fraction(self) -> float:  # type: ignore[override]
        """The fraction of the training dates held out: 2/9 under the paper's 7:2:1 split, otherwise 0.2."""
        return 2 / 9 if self.target.is_price else 0.2

    @cached_property
    def fixed(self) -> Settings:  # type: ignore[override]
        """The default hyperparameters for the budget."""
        width = _HIDDEN_SIZE_CHOICES[self.options.budget][1]
        architecture = {"hidden": width, "filters": width, "activation": "gelu", "conditional": True}
        defaults = {**architecture, "dropout": 0.1, **get_default_optimizer_params(self.options)}
        return defaults | ({} if self.uses_paper_schedule else SHORT_TRAINING_DEFAULTS)

    @cached_property
    def space(self) -> Space:  # type: ignore[override]
        """The hyperparameter search space for the budget."""
        default_rate = get_default_optimizer_params(self.options)["learning_rate"]
        return {
            "learning_rate": Real(default_rate / 2, default_rate * 5, log=True),
            "activation": Choice(("relu", "gelu", "tanh")),
            "hidden": Choice(_HIDDEN_SIZE_CHOICES[self.options.budget]),
            "filters": Choice(_HIDDEN_SIZE_CHOICES[self.options.budget]),
            "conditional": Choice((False, True)),
        }

    def initial_weights(self, settings: Settings, n_inputs: int, rng: np.random.Generator) -> WeightArrays:
        """Draw from `rng` the branches, top GRU and head that `settings` specifies, for `n_inputs` inputs."""
        hidden, filters = settings["hidden"], settings["filters"]
        branch_widths = {"conv": len(KERNEL_SIZES) * filters, "gru": hidden, "mlp": 2 * hidden}
        weights = layers.dense_weights("conv", (filters,), (KERNEL_SIZES[-1], n_inputs), rng)
        for kernel_size in KERNEL_SIZES:
            weights |= layers.dense_weights(f"conv{kernel_size}", (filters,), (kernel_size, filters), rng)
        weights |= layers.init_recurrent_weights("gru", (3, hidden), (n_inputs,), rng)
        weights |= layers.init_recurrent_weights("gru_pair", (2, 3, hidden), (hidden,), rng)
        weights |= layers.dense_weights("mlp", (hidden,), (n_inputs,), rng)
        weights |= layers.dense_weights("mlp_pair", (2, hidden), (hidden,), rng)
        for name, width in branch_widths.items() if settings["conditional"] else ():
            weights |= layers.init_normalization_weights(name, width)
        weights |= layers.init_recurrent_weights("top", (2, 3, hidden), (sum(branch_widths.values()),), rng)
        return weights | layers.dense_weights("head", (1,), (2, hidden), rng, HEAD_GAIN)

    def encode_windows(self, weights: Weights, x: Tensor, members: StackHyperparameters) -> Tensor:
        """Run the three branches of `weights` and `members` on `x`, and return the top GRU's final states."""
        activation = ACTIVATIONS[members["activation"]]
        first_convolution = activation(
            _apply_causal_convolution(_build_lagged_sequences(x), weights, "conv", KERNEL_SIZES[-1])
        )
        lagged_sequences = _build_lagged_sequences(first_convolution)
        conv = activation(
            torch.cat(
                [_apply_causal_convolution(lagged_sequences, weights, f"conv{k}", k) for k in KERNEL_SIZES], 1
            )
        )
        gru_sequence = layers.stack_states(layers.apply_gru(x, weights, "gru", torch.tanh))
        paired_sequences = layers.stack_states(
            layers.apply_gru(gru_sequence.repeat_interleave(2, 0), weights, "gru_pair", torch.tanh)
        )
        mlp = activation(layers.dense(activation(layers.dense(x, weights, "mlp")), weights, "mlp_pair"))
        branches = {"conv": conv, "gru": paired_sequences.unflatten(0, (-1, 2)).sum(1), "mlp": mlp}
        if members["conditional"]:
            branches = {
                name: layers.apply_normalization(members.apply_dropout(output), 1, weights, name)
                for name, output in branches.items()
            }
        final_state = layers.apply_gru(
            layers.expand_directions(torch.cat([*branches.values()], 1)), weights, "top", torch.tanh
        )[-1]
        return layers.concat_directions(final_state)

    def forecast_next_close(self, weights: Weights, state: Tensor, members: StackHyperparameters) -> Tensor:
        """Apply the head of `weights` and `members` to `state`, followed by a sigmoid for a price target."""
        output = super().forecast_next_close(weights, state, members)
        return torch.sigmoid(output) if self.target.is_price else output


class ImfCGM(CGM):
    """CGM on the intrinsic mode functions (IMFs) of trailing windows."""

    inputs = (*IMFS, EXOG)


class TechnicalImfCGM(CGM):
    """CGM on both the technical inputs and the intrinsic mode functions."""

    inputs = (*_TECHNICAL_INPUTS, *IMFS, EXOG)


def _build_lagged_sequences(x: Tensor) -> list[Tensor]:
    """Return `x` lagged by 0, 1 and 2 bars, zero-padded at the start."""
    return [functional.pad(x, (0, 0, lag, -lag)) if lag else x for lag in range(KERNEL_SIZES[-1])]


def _apply_causal_convolution(
    lagged_sequences: list[Tensor], weights: Weights, name: str, kernel_size: int
) -> Tensor:
    """Apply the convolution `name` as a dense layer over the first `kernel_size` `lagged_sequences`."""
    return layers.dense(torch.cat(lagged_sequences[:kernel_size], 1), weights, name)
