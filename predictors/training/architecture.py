"""The interface between a network and the trainer: initial weights, forward pass and loss."""

from collections.abc import Sequence

import numpy as np

from datafeeds.common.errors import PluginError
from predictors.inputs.samples import Samples
from predictors.model import Model, Settings, TrainingJob
from predictors.training.backend import Tensor
from predictors.training.batches import Batch
from predictors.training.layers import WeightArrays, Weights
from predictors.training.stack import StackHyperparameters

_INPUT_L1_PENALTY, _DEFAULT_L1_PENALTY = 0.09, 0.0125
_UNPENALISED_SUFFIXES = (".bias", ".gain", ".shift", ".alpha", ".beta")


class NetworkArchitecture(Model):
    """A network as functions of explicit weights, evaluated for all members of a stack at once."""

    input_layers: tuple[str, ...] = ("layer0",)
    holds_out_validation = True
    loss_extra_bars = 0
    """1 if the training loss reads the inputs of the bar that is forecast, otherwise 0."""

    def initial_weights(self, settings: Settings, n_inputs: int, rng: np.random.Generator) -> WeightArrays:
        """Return one member's initial arrays by name, for the hyperparameters `settings`.

        `n_inputs` is the number of input features, and `rng` supplies the random values.
        """
        raise NotImplementedError

    def forward(self, weights: Weights, x: Tensor, members: StackHyperparameters) -> Tensor:
        """Map windows `x` (members, inputs, bars, batch) to forecasts of the target (members, batch).

        `weights` holds the arrays of `initial_weights` with a leading member axis, and `members` holds
        the members' hyperparameters.
        """
        raise NotImplementedError

    def compute_errors(self, output: Tensor, batch: Batch) -> Tensor:
        """Return the validation error of `output` on each sample of `batch`, shape (members, batch).

        It is the squared error by default, and must not depend on tuned hyperparameters.
        """
        return (output - batch.target).square()

    def compute_naive_errors(self, batch: Batch) -> Tensor:
        """Return the naive forecast's error on each sample of `batch`, shape (members, batch)."""
        return self.compute_errors((1 - batch.centre) / batch.scale, batch)

    def compute_loss(
        self, weights: Weights, batch: Batch, members: StackHyperparameters, naive_error: Tensor
    ) -> Tensor:
        """Return the training loss of `weights` on each sample of `batch`, shape (members, batch).

        `members` holds the hyperparameters. `naive_error` (members, 1) is the naive forecast's mean
        training error, by which a subclass may normalize its loss.
        """
        return self.compute_errors(self.forward_batch(weights, batch, members), batch)

    def forward_batch(self, weights: Weights, batch: Batch, members: StackHyperparameters) -> Tensor:
        """Return the next-close forecasts (members, batch) of `weights` and `members` for `batch`."""
        return self.compute_outputs(weights, batch.inputs, batch.factors, members)[:, 0]

    def compute_outputs(
        self, weights: Weights, x: Tensor, factors: Tensor, members: StackHyperparameters
    ) -> Tensor:
        """Return all forecasts of `weights` and `members`, shape (members, outputs, batch).

        The next close is output 0. `x` has shape (members, inputs, bars, batch), and `factors` has shape
        (members, factors, batch).
        """
        output = self.forward(weights, x, members)
        # A wrong shape could broadcast against the targets, and silently give a wrong loss.
        if output.shape != (len(x), x.shape[-1]):
            shapes = f"{(len(x), x.shape[-1])}, not {tuple(output.shape)}"
            raise PluginError(f"{type(self).__name__}.forward must return (members, batch): here {shapes}.")
        return output.unsqueeze(1)

    def get_tradable_targets(self, samples: Samples, settings: Settings) -> np.ndarray:
        """Return the labels of `samples` that a member with the hyperparameters `settings` learns."""
        return samples.tradable_targets

    def get_batch_size(self, settings: Settings) -> int:
        """Return the training batch size for the hyperparameters `settings`."""
        return settings["batch"]

    def get_learning_rate(self, weight_name: str, settings: Settings) -> float:
        """Return the learning rate of the array `weight_name` under the hyperparameters `settings`."""
        return settings["learning_rate"]

    def get_l1_penalty(self, weight_name: str, settings: Settings) -> float:
        """Return the L1 penalty on `weight_name` under `settings`, as a fraction of its gradient's RMS.

        Most inputs are noise, so input layers get the largest penalty, which falls as the data grows. The
        paper protocol has none.
        """
        if self.target.is_price or weight_name.endswith(_UNPENALISED_SUFFIXES):
            return 0
        input_penalty = _INPUT_L1_PENALTY / self.data_size.batch_multiplier
        return self.data_size.l1_multiplier * (
            input_penalty if weight_name in self.input_layers else _DEFAULT_L1_PENALTY
        )

    def has_converged(
        self, weights: Weights, validation_samples: Sequence[Samples], members: StackHyperparameters
    ) -> np.ndarray | bool:
        """Return whether each member meets a model-specific stopping criterion. The default has none.

        `weights` and `members` describe the stack, and `validation_samples` has an entry for each member.
        """
        return False

    @property
    def device(self) -> str:
        """The torch device on which the network trains and predicts."""
        return "cuda" if self.options.device == "cuda" else "cpu"

    def create_cold_weights(self, job: TrainingJob, n_inputs: int, n_factors: int) -> WeightArrays:
        """Return random weights from the seed of `job`, for `n_inputs` inputs and `n_factors` factors."""
        return self.initial_weights(job.hyperparameters, n_inputs, np.random.default_rng(job.seed))

    def get_starting_weights(self, job: TrainingJob, n_inputs: int, n_factors: int = 0) -> WeightArrays:
        """Return the warm-start weights of `job`, or random ones if it has none.

        `n_inputs` and `n_factors` are the numbers of input features and factors.
        """
        cold_weights = self.create_cold_weights(job, n_inputs, n_factors)
        return (
            cold_weights
            if job.initial_state is None
            else {name: job.initial_state[name] for name in cold_weights}
        )
