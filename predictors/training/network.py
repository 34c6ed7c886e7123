"""The base classes of neural models. A subclass defines its architecture, and the trainer fits it."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from predictors.budget import DataSize
from predictors.inputs.samples import Samples
from predictors.model import FitResult, Settings, TrainingJob
from predictors.settings import ModelSettings
from predictors.training.architecture import NetworkArchitecture
from predictors.training.backend import Tensor, torch, use_inference_mode, use_single_thread
from predictors.training.batches import EVALUATION_BATCH_SIZE, Batch
from predictors.training.layers import WeightArrays
from predictors.training.stack import StackHyperparameters, WeightLayout
from predictors.training.trainer import train_stack

SHORT_TRAINING_DEFAULTS = {"learning_rate": 1e-2, "dropout": 0.0}
"""For returns on the smaller budgets. Dropout hides a non-monotonic signal, so only L1 regularizes."""
GPU_BYTES_PER_WORK_UNIT = 128
"""GPU memory budgeted for each weight and batch sample. Narrow networks need most: under half of it."""
_DISPATCH_OVERHEAD_WORK = 1.5e5  # A step's fixed cost for each weight array, in weights times batch size.


def get_default_optimizer_params(options: ModelSettings) -> Settings:
    """Return the default optimiser, batch size and learning rate for the budget in `options`.

    The `paper` budget uses Adam at 1e-3 with batches of 32. Smaller budgets take fewer, larger steps.
    """
    batch_size, learning_rate = (32, 1e-3) if options.budget == "paper" else (128, 4e-3)
    return {"optimiser": "adam", "batch": batch_size, "learning_rate": learning_rate}


class Network(NetworkArchitecture):
    """A neural model trained in stacks, with early stopping and warm starts.

    A subclass defines `initial_weights` and `forward`. Its hyperparameters must include `batch`,
    `learning_rate` and `optimiser`. `options` and `tuner` are as in `Model`.
    """

    has_serializable_state = supports_warm_start = uses_network_trainer = True
    required_methods = {"initial_weights": "settings, n_inputs, rng", "forward": "weights, x, members"}
    structural_params: tuple[str, ...] = ()
    """Hyperparameters that all members of a stack must share. Layer widths need not be among them."""
    max_stack_work = 3e6
    """The limit on weights times batch size in a CPU stack. More exceeds the cache, and is no faster."""

    def list_unscreened_names(self, settings: Settings) -> set[str]:
        """Return `epochs`, since all candidates are screened on equally many samples, whatever `settings`."""
        return {"epochs"}

    def group_jobs(self, jobs: Sequence[TrainingJob], n_inputs: int) -> list[tuple[float, list[int]]]:
        """Group compatible `jobs` into stacks that fit the device, as (estimated cost, indices in `jobs`).

        `n_inputs` is the number of input features, which determines each network's size.
        """
        groups = defaultdict(list)
        for job_index, job in enumerate(jobs):
            shared_params = (
                self.get_batch_size(job.hyperparameters),
                *(job.hyperparameters[name] for name in ("optimiser", *self.structural_params)),
            )
            array_sizes = [array.size for array in self.get_starting_weights(job, n_inputs).values()]
            groups[job.sample_count, job.initial_state is None, shared_params].append(
                (sum(array_sizes), len(array_sizes), job_index)
            )
        stacks, (max_work, max_members) = [], self._get_stack_limits(len(jobs))
        for group in groups.values():
            pending = sorted(group, key=lambda member: -member[0])
            while pending:
                weight_count, array_count, first_index = pending[0]
                first_job = jobs[first_index]
                batch_size = self.get_batch_size(first_job.hyperparameters)
                capacity = min(max_members, max(1, int(max_work / (weight_count * batch_size))))
                member_count = math.ceil(len(pending) / math.ceil(len(pending) / capacity))
                stack_members, pending = pending[:member_count], pending[member_count:]
                dispatch_cost = _DISPATCH_OVERHEAD_WORK * array_count / batch_size
                cost = first_job.sample_count * (weight_count * member_count + dispatch_cost)
                stacks.append((cost, [job_index for *_, job_index in stack_members]))
        return stacks

    def _get_stack_limits(self, job_count: int) -> tuple[float, int]:
        """Return the maximum work (weights times batch size) and member count of a stack."""
        if self.device == "cuda":
            # Total, not free, memory: free memory varies, and a different grouping would round differently.
            total_memory = torch.cuda.get_device_properties(self.device).total_memory
            return total_memory / GPU_BYTES_PER_WORK_UNIT, job_count
        # At most half of the jobs, so that a second core has work. The grouping must not depend on `--jobs`.
        return self.max_stack_work, math.ceil(job_count / 2)

    def train(self, jobs: Sequence[TrainingJob], train_samples: Sequence[Samples]) -> list[FitResult]:
        """Train `jobs` together as one stack, each on its entry of `train_samples`."""
        return train_stack(self, jobs, train_samples)

    @use_single_thread()
    @use_inference_mode()
    def predict(self, state: WeightArrays, samples: Samples, settings: Settings) -> np.ndarray:
        """Return the forecasts for `samples` of the trained weights `state` with hyperparameters `settings`.

        The shape is (samples,), or (samples, 1 + horizons) if the network learns horizons.
        """
        layout = WeightLayout([state])
        weights = layout.get_views(layout.pack_weights([state], self.device))
        members = StackHyperparameters([settings], samples.names, self.device)
        outputs = []
        # With a fixed batch size, rounding cannot depend on the number of later samples.
        for start in range(0, len(samples), EVALUATION_BATCH_SIZE):
            batch_samples = samples[np.arange(start, start + EVALUATION_BATCH_SIZE) % len(samples)]
            windows = torch.from_numpy(batch_samples.get_batched_windows(EVALUATION_BATCH_SIZE))
            factors = torch.from_numpy(batch_samples.factors)
            inputs = windows.to(self.device).permute(0, 3, 1, 2), factors.to(self.device).T[None]
            outputs.append(self.compute_outputs(weights, *inputs, members)[0].T)
        return torch.cat(outputs)[: len(samples)].squeeze(1).cpu().numpy().astype(float)


class MultiHorizonNetwork(Network):
    """A network that reads the factors too, and forecasts the tradable returns beside the next close."""

    reads_factors = learns_horizons = True

    def copy_with_data_size(self, data_size: DataSize) -> Self:
        """Return a copy for `data_size`, which does not search `batch` if the data sets the batch size."""
        network = super().copy_with_data_size(data_size)
        if network._has_large_batches:
            network.space = {name: axis for name, axis in self.space.items() if name != "batch"}
        return network

    def add_tradable_loss(self, next_close_loss: Tensor, tradable_forecasts: Tensor, batch: Batch) -> Tensor:
        """Return the weighted sum of `next_close_loss` and the squared errors of `tradable_forecasts`.

        The forecasts have shape (members, horizons, batch). A label missing from `batch` adds no error.
        """
        errors = torch.where(
            batch.tradable_targets.isnan(), 0, tradable_forecasts - batch.tradable_targets
        ).square()
        return torch.add(self._loss_weights[1:] @ errors, next_close_loss, alpha=self._loss_weights[0].item())

    def get_batch_size(self, settings: Settings) -> int:
        """Return the batch size in `settings`, or a fixed larger one if the training set is large.

        It is not tuned on large sets, because a short screening favours small batches, which end worse.
        """
        return self.data_size.large_batch_size if self._has_large_batches else settings["batch"]

    @property
    def _has_large_batches(self) -> bool:
        return self.data_size.is_large and not (self.uses_paper_schedule or "batch" in self.overridden_names)

    @cached_property
    def _loss_weights(self) -> Tensor:
        """The loss weights of the next-close output and of each horizon's output, on the model's device."""
        return (
            torch.from_numpy(
                self.data_size.compute_output_weights(self.target.horizons, self.has_factor_stage)
            )
            .float()
            .to(self.device)
        )
