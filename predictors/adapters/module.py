"""Adapt a plain `torch.nn.Module` to Morrow's network trainer."""

import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from datafeeds.common.errors import report_plugin_errors
from predictors.adapters.hyperparameters import select_scalar_arguments
from predictors.adapters.module_instance import copy_module_instance
from predictors.budget import TrainingBudget
from predictors.inputs.samples import Samples
from predictors.model import FitResult, Model, Settings, TrainingJob
from predictors.settings import ModelSettings
from predictors.training.backend import use_single_thread
from predictors.training.batches import Batch
from predictors.training.layers import HEAD_GAIN, WeightArrays, Weights
from predictors.training.network import MultiHorizonNetwork, get_default_optimizer_params
from predictors.training.stack import StackHyperparameters
from tuners.base import Tuner
from tuners.space import Choice, Real, Space

MODULE_INTERFACE_HELP = (
    "A module is a class that is built as Name(n_inputs, n_outputs), and whose forward maps "
    "(batch, bars, inputs) to (batch, n_outputs)."
)
_DRY_RUN_BATCH_SIZE, _DRY_RUN_FEATURE_COUNT = 3, 13
_GENERATOR_LOCK = threading.RLock()


class ModuleNetwork(MultiHorizonNetwork):
    """Wraps a torch module. The trainer owns the weights, and passes them in with `functional_call`.

    The factors follow the window features, repeated on every bar. The next close must not depend on them,
    so it is computed from a second copy of each sample in which they are zero.
    """

    module_factory: Callable[..., nn.Module]
    """The user's module class, a function with the same parameters, or an instance to copy."""
    module: nn.Module
    _shapes: dict[str, torch.Size]
    _frozen_names: set[str]
    required_methods = {}
    epochs = 100
    space: Space = {"learning_rate": Real(3e-4, 1e-2, log=True), "batch": Choice((64, 128, 256))}
    training_budgets = {
        "quick": TrainingBudget(
            3, 6, 600, 4000, min_passes=0.5, finalist_count=2, ensemble_size=2, validation_count=8
        ),
        "standard": TrainingBudget(6, 18, 2000, 12_000, min_passes=2, finalist_count=2, ensemble_size=2),
        "paper": TrainingBudget(20, 200, finalist_count=3, ensemble_size=4, validation_count=100),
    }

    def __init__(self, options: ModelSettings, tuner: type[Tuner] | None = None) -> None:
        super().__init__(options, tuner)
        self.window = self._constructor_defaults.get("window", self.window)

    @cached_property
    def fixed(self) -> Settings:  # type: ignore[override]
        """The default optimiser hyperparameters, and the module's constructor arguments."""
        return {**get_default_optimizer_params(self.options), **self._constructor_defaults}

    @cached_property
    def _constructor_defaults(self) -> Settings:
        """The scalar defaults of the constructor's parameters after `n_inputs` and `n_outputs`."""
        extra_parameters = list(inspect.signature(self.module_factory).parameters.values())[2:]
        return select_scalar_arguments({parameter.name: parameter.default for parameter in extra_parameters})

    @use_single_thread()
    def find_dry_run_error(self) -> str | None:
        """Run the module on random data, and describe any wrong shape, batch mixing or lack of weights."""
        if unknown := self.space.keys() - self.fixed.keys():
            return f"needs an argument {min(unknown)} with a default, since its `space` names it"
        x = torch.randn(
            _DRY_RUN_BATCH_SIZE,
            self.window,
            _DRY_RUN_FEATURE_COUNT,
            generator=torch.Generator().manual_seed(0),
        )
        try:
            with report_plugin_errors(), torch.no_grad():
                module = self._build_module(self.fixed, _DRY_RUN_FEATURE_COUNT, 0)
                output, perturbed_output = module(x), module(torch.cat([x[:1], 1 - 2 * x[1:]]))
        except Exception as error:
            return f"failed on inputs of shape {tuple(x.shape)}: {error}. {MODULE_INTERFACE_HELP[:-1]}"
        expected_shape = (_DRY_RUN_BATCH_SIZE, 1 + len(self.target.horizons))
        if not isinstance(output, Tensor) or output.shape != expected_shape:
            actual = tuple(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
            return f"maps {tuple(x.shape)} to {actual}, not to {expected_shape}. {MODULE_INTERFACE_HELP[:-1]}"
        if not torch.allclose(output[0], perturbed_output[0], atol=1e-6):
            return (
                "mixes the samples of a batch, so it would see the future. Give its layers batch_first=True"
            )
        return (
            None if any(tensor.requires_grad for tensor in module.parameters()) else "has no weights to train"
        )

    def group_jobs(self, jobs: Sequence[TrainingJob], n_inputs: int) -> list[tuple[float, list[int]]]:
        """Return one group for each of `jobs`, whatever `n_inputs` is: a module cannot be stacked."""
        return Model.group_jobs(self, jobs, n_inputs)

    def train(self, jobs: Sequence[TrainingJob], train_samples: Sequence[Samples]) -> list[FitResult]:
        """Train the single job in `jobs` on `train_samples`, with torch's generator seeded by it."""
        with _seed_global_generators(jobs[0].seed, self.device), report_plugin_errors():
            return MultiHorizonNetwork.train(
                self._copy_with_module(jobs[0].hyperparameters, train_samples[0]), jobs, train_samples
            )

    def predict(self, state: WeightArrays, samples: Samples, settings: Settings) -> np.ndarray:
        """Return the forecasts for `samples` of a module built with `settings` and the weights `state`."""
        return MultiHorizonNetwork.predict(
            self._copy_with_module(settings, samples), state, samples, settings
        )

    def create_cold_weights(self, job: TrainingJob, n_inputs: int, n_factors: int) -> WeightArrays:
        """Return the initial weights of a module for `job`, with `n_inputs` + `n_factors` input columns."""
        tensors = _get_float_tensors(self._build_module(job.hyperparameters, n_inputs + n_factors, job.seed))
        return {name: np.atleast_1d(tensor.detach().numpy()) for name, tensor in tensors.items()}

    def compute_outputs(
        self, weights: Weights, x: Tensor, factors: Tensor, members: StackHyperparameters
    ) -> Tensor:
        """Run the module with `weights` on the windows `x` and `factors`; return (1, outputs, batch).

        `members` is unused, since the stack has one member.
        """
        windows, batch_size = x[0].permute(2, 1, 0), x.shape[-1]
        if factors.shape[1]:
            repeated_factors = factors[0].T[:, None].expand(-1, self.window, -1)
            windows = torch.cat(
                [
                    torch.cat([windows, factor_block], 2)
                    for factor_block in (torch.zeros_like(repeated_factors), repeated_factors)
                ]
            )
        parameters = {name: weights[name][0].view(shape) for name, shape in self._shapes.items()}
        # A normalising layer updates its statistics in place, which must not count as a change of weights.
        parameters |= {name: parameters[name].data for name in self._frozen_names}
        output = torch.func.functional_call(self.module, parameters, (windows.contiguous(),))
        output = torch.cat([output[:batch_size, :1], output[-batch_size:, 1:]], 1)
        return (output if self.target.is_price else HEAD_GAIN * output).T[None]

    def compute_loss(
        self, weights: Weights, batch: Batch, members: StackHyperparameters, naive_error: Tensor
    ) -> Tensor:
        """Return the per-sample loss of `weights` on `batch`, with the module in training mode.

        `members` and `naive_error` do not affect it.
        """
        self.module.train()
        outputs = self.compute_outputs(weights, batch.inputs, batch.factors, members)
        self.module.eval()
        return self.add_tradable_loss(self.compute_errors(outputs[:, 0], batch), outputs[:, 1:], batch)

    def get_learning_rate(self, weight_name: str, settings: Settings) -> float:
        """Return the learning rate in `settings`, or 0 if `weight_name` is a buffer or is frozen."""
        return 0 if weight_name in self._frozen_names else settings["learning_rate"]

    def get_l1_penalty(self, weight_name: str, settings: Settings) -> float:
        """Return the L1 penalty of `weight_name` under `settings`: a hidden layer's for a matrix, or 0."""
        return super().get_l1_penalty("", settings) if len(self._shapes[weight_name]) > 1 else 0

    def _copy_with_module(self, settings: Settings, samples: Samples) -> Self:
        """Return a copy that holds a module. Its seed is fixed, so that random constants are reproducible."""
        network = copy(self)
        column_count = len(samples.names) + len(samples.factor_names)
        network.module = self._build_module(settings, column_count, 0).to(self.device)
        tensors = _get_float_tensors(network.module)
        network._shapes = {name: tensor.shape for name, tensor in tensors.items()}
        network._frozen_names = {name for name, tensor in tensors.items() if not tensor.requires_grad}
        return network

    def _build_module(self, settings: Settings, n_inputs: int, seed: int) -> nn.Module:
        """Instantiate the module from `seed`, in evaluation mode and with lazy layers initialized."""
        arguments = {name: settings[name] for name in self._constructor_defaults}
        windows, output_count = torch.zeros(2, self.window, n_inputs), 1 + len(self.target.horizons)
        with _seed_global_generators(seed, "cpu"), torch.no_grad():
            if isinstance(self.module_factory, nn.Module):
                return copy_module_instance(self.module_factory, windows, output_count)
            module = self.module_factory(n_inputs, output_count, **arguments).eval()
            module(windows)  # Initializes the shapes of lazy layers.
        return module


@contextmanager
def _seed_global_generators(seed: int, device: str) -> Iterator[None]:
    """Seed torch's generators of the CPU and of `device` with `seed`, and restore their states on exit.

    All threads share the generators, so the block holds a lock. CUDA is initialized only if it is `device`.
    """
    gpu_indices = [torch.cuda.current_device()] if device == "cuda" else []
    with _GENERATOR_LOCK, torch.random.fork_rng(devices=gpu_indices):
        torch.default_generator.manual_seed(seed)
        if gpu_indices:
            torch.cuda.manual_seed(seed)
        yield


def _get_float_tensors(module: nn.Module) -> dict[str, Tensor]:
    """Return the finite float parameters and buffers. Masks and counters cannot be averaged."""
    named_tensors = (*module.named_parameters(), *module.named_buffers())
    return {
        name: tensor
        for name, tensor in named_tensors
        if tensor.is_floating_point() and tensor.isfinite().all()
    }
