"""The Bi-RNN paper's network and loss, and the LSTM, Bi-LSTM and GRU that it is compared with."""

from collections.abc import Hashable
from functools import cached_property

import numpy as np

from predictors.budget import TrainingBudget
from predictors.inputs.labels import Target
from predictors.model import Settings
from predictors.training import layers
from predictors.training.backend import Tensor, torch
from predictors.training.batches import Batch
from predictors.training.factor_network import FactorNetwork
from predictors.training.layers import ACTIVATIONS, HEAD_GAIN, RecurrentCell, WeightArrays, Weights
from predictors.training.network import SHORT_TRAINING_DEFAULTS
from predictors.training.stack import StackHyperparameters
from tuners.space import Choice, Integer, Real, Space

_HIDDEN_SIZE_RANGES = {"quick": Integer(16, 32), "standard": Integer(24, 64), "paper": Integer(50, 200)}
_LAYER_COUNT_RANGES = {"quick": Integer(1, 1), "standard": Integer(1, 2), "paper": Integer(1, 3)}
_PAPER_OPTIMISER_SPACE: Space = {
    "learning_rate": Real(1e-4, 1e-2, log=True),
    "batch": Choice((16, 32, 64, 128)),
}
_FAST_OPTIMISER_SPACE: Space = {"learning_rate": Real(1e-3, 2e-2, log=True)}
"""For the smaller budgets. A brief screening favours small batches, which cost more and fit no better."""
_HYPERPARAMETER_NAMES = [
    "alpha",
    "beta",
    "epsilon",
    "learning_rate",
    "batch",
    "epochs",
    "hidden",
    "layers",
    "dropout",
    "activation",
    "optimiser",
]


class BiRNN(FactorNetwork):
    """Stacked bidirectional Elman layers, trained on a weighted mean squared percentage error (MSPE)."""

    apply_cell: RecurrentCell = staticmethod(layers.apply_elman)
    gate_count = 1
    direction_count = 2
    default_values: tuple = (0.1, 1.5, 1e-6, 3e-3, 128, 100, 50, 1, 0.2, "relu", "adam")
    short_training_defaults = SHORT_TRAINING_DEFAULTS | {"hidden": 24}
    epochs = 100
    paper_target = Target("past range", centred=True)
    starts_search_from_defaults = True
    structural_params = ("layers", "activation")
    training_budgets = {
        "quick": TrainingBudget(
            4,
            12,
            800,
            6000,
            min_passes=0.7,
            max_passes=6,
            finalist_count=2,
            ensemble_size=2,
            validation_count=8,
        ),
        "standard": TrainingBudget(
            8,
            32,
            3000,
            20_000,
            min_passes=4,
            max_passes=9,
            finalist_count=2,
            ensemble_size=4,
            refit_fraction=0.2,
            importance_cost_ratio=8,
        ),
        "paper": TrainingBudget(20, 1000, finalist_count=5, ensemble_size=4, validation_count=100),
    }

    @cached_property
    def fixed(self) -> Settings:  # type: ignore[override]
        """The default hyperparameters, with the width and depth limited by the budget."""
        settings = dict(zip(_HYPERPARAMETER_NAMES, self.default_values, strict=True))
        settings["hidden"] = min(settings["hidden"], _HIDDEN_SIZE_RANGES[self.options.budget].high)
        settings["layers"] = min(settings["layers"], _LAYER_COUNT_RANGES[self.options.budget].high)
        return settings | ({} if self.uses_paper_schedule else self.short_training_defaults)

    @cached_property
    def space(self) -> Space:  # type: ignore[override]
        """The hyperparameter search space for the budget."""
        return {
            "alpha": Real(0.05, 0.2),
            "beta": Real(1, 2),
            "epsilon": Real(1e-8, 1e-4, log=True),
            **(_PAPER_OPTIMISER_SPACE if self.uses_paper_schedule else _FAST_OPTIMISER_SPACE),
            "epochs": Integer(50, 200),
            "hidden": _HIDDEN_SIZE_RANGES[self.options.budget if self.uses_paper_schedule else "quick"],
            "layers": _LAYER_COUNT_RANGES[self.options.budget],
            "dropout": Real(0.2 if self.uses_paper_schedule else 0, 0.5),
            "activation": Choice(("tanh", "sigmoid", "relu")),
            "optimiser": Choice(("adam", "rmsprop", "sgd")),
        }

    def get_diversity_key(self, settings: Settings) -> Hashable:
        """Return the activation and the optimiser in `settings`.

        They change the speed of convergence, so a short screening cannot rank candidates across them.
        """
        return settings["activation"], settings["optimiser"]

    def initial_weights(self, settings: Settings, n_inputs: int, rng: np.random.Generator) -> WeightArrays:
        """Draw from `rng` the layers and the head that `settings` specifies, for `n_inputs` inputs."""
        state_shape = (self.direction_count, settings["hidden"])
        output_shape = (self.direction_count, self.gate_count, settings["hidden"])
        weights = layers.dense_weights("head", (1,), state_shape, rng, HEAD_GAIN)
        for layer_index in range(settings["layers"]):
            weights |= layers.init_recurrent_weights(
                f"layer{layer_index}", output_shape, state_shape if layer_index else (n_inputs,), rng
            )
        return weights

    def encode_windows(self, weights: Weights, x: Tensor, members: StackHyperparameters) -> Tensor:
        """Run the recurrent layers of `weights` and `members` over `x`, and return the final states."""
        is_bidirectional, activation = self.direction_count == 2, ACTIVATIONS[members["activation"]]
        for layer_index in range(members["layers"]):
            states = self.apply_cell(
                layers.expand_directions(x) if is_bidirectional else x,
                weights,
                f"layer{layer_index}",
                activation,
            )
            if layer_index + 1 < members["layers"]:
                x = self.prepare_next_layer_input(states, members)
                x = layers.align_directions(x) if is_bidirectional else x
        final_state = members.apply_dropout(states[-1])
        return layers.concat_directions(final_state) if is_bidirectional else final_state

    def compute_errors(self, output: Tensor, batch: Batch) -> Tensor:
        """Return the unweighted squared percentage error of `output` on each sample of `batch`."""
        return self._compute_relative_error(self._compute_predicted_return(output, batch), batch, 0).square()

    def compute_naive_errors(self, batch: Batch) -> Tensor:
        """Return the squared percentage error of an unchanged close on each sample of `batch`."""
        return self._compute_relative_error(0, batch, 0).square()

    def compute_next_close_loss(
        self,
        weights: Weights,
        state: Tensor,
        batch: Batch,
        members: StackHyperparameters,
        naive_error: Tensor,
    ) -> Tensor:
        """Return the paper's weighted squared percentage error on `batch`, divided by `naive_error`.

        The forecast comes from `weights` and the encoded `state`. An absolute error above the `alpha` of
        `members` has weight `beta`.
        """
        predicted_return = self._compute_predicted_return(
            self.forecast_next_close(weights, state, members), batch
        )
        error = self._compute_relative_error(predicted_return, batch, members.get_values("epsilon"))
        sample_weight = torch.where(
            error.detach().abs() > members.get_values("alpha"), members.get_values("beta"), 1
        )
        return error.square() * (sample_weight / naive_error)

    def _compute_predicted_return(self, output: Tensor, batch: Batch) -> Tensor:
        """Return the simple return that the network `output` implies, allowing for the bias of MSPE."""
        # MSPE is minimal 1.5 variances below the mean log return. Subtracting that here keeps `output`
        # unbiased, so that the portfolio optimiser cannot mistake the bias for a signal.
        return self._to_simple_return(output if self.target.is_price else output - 1.5 * batch.scale, batch)

    def _to_simple_return(self, scaled_target: Tensor, batch: Batch) -> Tensor:
        """Convert `scaled_target` to a simple return: the next close over the current one, minus 1."""
        return (
            batch.centre - 1 + batch.scale * scaled_target
            if self.target.is_price
            else torch.expm1(batch.scale * scaled_target)
        )

    def _compute_relative_error(
        self, predicted_return: Tensor | float, batch: Batch, epsilon: Tensor | float
    ) -> Tensor:
        """Return the forecast error as a fraction of the realized close. `epsilon` guards the division."""
        realized_return = self._to_simple_return(batch.target, batch)
        return (realized_return - predicted_return) * torch.rsqrt((1 + realized_return).square() + epsilon)


class _GatedRNN(BiRNN):
    """The base of the gated cells, which cost 3 to 4 times an Elman cell and so get fewer samples."""

    starts_search_from_defaults = False
    short_training_defaults = {}
    training_budgets = BiRNN.training_budgets | {
        "quick": TrainingBudget(
            4, 12, 500, 4000, min_passes=0.5, finalist_count=2, ensemble_size=2, validation_count=8
        ),
        "standard": TrainingBudget(8, 24, 2000, 12_000, min_passes=2, finalist_count=2, ensemble_size=2),
    }


class LSTM(_GatedRNN):
    """A unidirectional LSTM with the Bi-RNN's inputs, loss and search space."""

    apply_cell: RecurrentCell = staticmethod(layers.apply_lstm)
    gate_count, direction_count = 4, 1
    default_values = (0.1, 1.5, 1e-6, 1e-3, 32, 100, 100, 2, 0.3, "relu", "adam")


class BiLSTM(_GatedRNN):
    """A bidirectional LSTM with the Bi-RNN's inputs, loss and search space."""

    apply_cell: RecurrentCell = staticmethod(layers.apply_lstm)
    gate_count, direction_count = 4, 2
    default_values = (0.2, 1.2, 1e-5, 1e-4, 64, 150, 150, 3, 0.4, "tanh", "rmsprop")


class GRU(_GatedRNN):
    """A unidirectional GRU with the Bi-RNN's inputs, loss and search space."""

    apply_cell: RecurrentCell = staticmethod(layers.apply_gru)
    gate_count, direction_count = 3, 1
    default_values = (0.15, 1.8, 1e-7, 1e-3, 48, 120, 120, 2, 0.35, "sigmoid", "sgd")
