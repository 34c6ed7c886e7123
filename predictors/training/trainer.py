"""The training loop of every network, with weight averaging, early stopping and warm starts."""

import math
from collections.abc import Collection, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from predictors.inputs.samples import Samples
from predictors.model import FitResult, Settings, TrainingJob
from predictors.scoring import WORST_SCORE, ValidationScore, assign_blocks
from predictors.training.architecture import NetworkArchitecture
from predictors.training.backend import Tensor, torch, use_inference_mode, use_single_thread
from predictors.training.batches import Batch, ShuffledSamples, iter_ordered_batches, iter_shuffled_batches
from predictors.training.layers import WeightArrays, Weights
from predictors.training.optimiser import StackOptimiser
from predictors.training.stack import StackHyperparameters, WeightLayout

_GRADIENT_CLIP_VALUE = 1.0
_AVERAGING_RATE = 4  # The moving average of the weights covers about the last quarter of the steps.
_NAIVE_ERROR_SAMPLE_COUNT = 4096
_CONVERGED_CHECK_COUNT = 5
_MIN_PATIENCE_FRACTION = 0.5


@use_single_thread()
def train_stack(
    network: NetworkArchitecture, jobs: Sequence[TrainingJob], train_samples: Sequence[Samples]
) -> list[FitResult]:
    """Train one member of `network` for each of `jobs` on its `train_samples`, and return their results.

    The jobs must share their batch size, sample budget and structure. Each member learns what it
    would learn alone, up to rounding, and is removed from the stack when it stops early.
    """
    first_job, batch_size = jobs[0], network.get_batch_size(jobs[0].hyperparameters)
    step_count = math.ceil(first_job.sample_count / batch_size)
    is_warm_start = first_job.initial_state is not None
    check_count = math.ceil(
        network.training_budget.validation_count / network.data_size.batch_multiplier**0.5
    )
    # After a factor stage, training sees few samples twice, so stopping early could only follow noise.
    stops_early = first_job.is_final and not network.has_factor_stage
    validation_steps = _schedule_validation_steps(
        step_count, check_count if stops_early else 1, is_warm_start
    )
    training, validation = zip(
        *map(network.split_samples, train_samples, [job.member_index for job in jobs], strict=True),
        strict=True,
    )
    stack = _TrainingStack(network, jobs, training)
    early_stopping = EarlyStopping(
        network,
        stack.layout,
        jobs,
        validation,
        stack.averaged_weights,
        step_count * network.training_budget.early_stopping_patience,
    )
    streams = [
        ShuffledSamples(
            samples, partial(network.get_tradable_targets, settings=job.hyperparameters), job.seed, batch_size
        )
        for samples, job in zip(training, jobs, strict=True)
    ]
    if is_warm_start:
        early_stopping.evaluate_members(stack.averaged_weights, 0)
    for previous_step, last_step in pairwise([0, *sorted(validation_steps)]):
        if not early_stopping.active_indices:
            break
        stack.retain_jobs(early_stopping.active_indices)
        batches = iter_shuffled_batches(
            [streams[index] for index in early_stopping.active_indices],
            last_step - previous_step,
            network.loss_extra_bars,
            network.device,
        )
        for step, batch in enumerate(batches, previous_step + 1):
            # A warm start counts as `step_count` earlier steps, so its average decays slowly.
            stack.train_step(batch, compute_averaging_weight(step + is_warm_start * step_count))
        early_stopping.evaluate_members(stack.averaged_weights, last_step)
    states = stack.layout.unpack_weights(early_stopping.best_weights)
    results = zip(early_stopping.best_scores, early_stopping.last_steps.tolist(), states, strict=True)
    return [
        FitResult(
            score,
            step * batch_size,
            state if first_job.is_final else None,
            jackknife_scores=jackknife_scores,
            parameter_count=sum(array.size for array in state.values()),
        )
        for (score, jackknife_scores), step, state in results
    ]


def compute_averaging_weight(step: int) -> float:
    """Return the weight of training `step`, counted from 1, in the moving average of a network's weights."""
    return _AVERAGING_RATE / (step + _AVERAGING_RATE - 1)


def _schedule_validation_steps(step_count: int, check_count: int, is_warm_start: bool) -> set[int]:
    """Return the training steps, out of `step_count`, after which validation runs.

    A cold start has `check_count` of them, denser early on, when it can already overfit noise. A warm
    start has a third as many, evenly spaced.
    """
    fractions = np.linspace(0, 1, 1 + (math.ceil(check_count / 3) if is_warm_start else check_count))[1:]
    return set(np.ceil(step_count * fractions ** (1 if is_warm_start else 1.5)).astype(int).tolist())


class StackWeights:
    """The packed weights of a stack, their moving average and the optimiser's state.

    Args:
        network: Supplies the device, the learning rates and the L1 penalties.
        initial_weights: Each member's starting arrays.
        settings: Each member's hyperparameters.
        algorithm: The name of the optimiser.
        frozen_names: The arrays that are not trained.
    """

    def __init__(
        self,
        network: NetworkArchitecture,
        initial_weights: Sequence[WeightArrays],
        settings: Sequence[Settings],
        algorithm: str,
        frozen_names: Collection[str] = (),
    ) -> None:
        self.layout, self._frozen_names = WeightLayout(initial_weights), frozen_names
        self._set_weights(self.layout.pack_weights(initial_weights, network.device))
        self.averaged_weights = self._packed_weights.clone()
        learning_rates, l1_penalties = (
            self.layout.pack_weights(
                [
                    {name: 0 if name in frozen_names else get_value(name, params) for name in self.weights}
                    for params in settings
                ],
                network.device,
            )
            for get_value in (network.get_learning_rate, network.get_l1_penalty)
        )
        self._optimiser = StackOptimiser(algorithm, learning_rates, l1_penalties)

    def take_step(self, loss: Tensor, averaging_weight: float) -> None:
        """Take an optimiser step on `loss`, and move the average by `averaging_weight` towards the result."""
        gradients = torch.autograd.grad(loss, self._leaves, materialize_grads=True)
        gradient = torch.cat([part.flatten(1) for part in gradients], 1)
        self._optimiser.step(
            self._packed_weights, gradient.clamp_(-_GRADIENT_CLIP_VALUE, _GRADIENT_CLIP_VALUE)
        )
        self.averaged_weights.lerp_(self._packed_weights, averaging_weight)

    def retain_members(self, member_indices: list[int]) -> None:
        """Remove all members except those at `member_indices`."""
        self._set_weights(self._packed_weights[member_indices])
        self._optimiser.retain_members(member_indices)
        self.averaged_weights = self.averaged_weights[member_indices]

    def _set_weights(self, packed_weights: Tensor) -> None:
        """Store `packed_weights`, and create the named views of it. Frozen ones receive no gradient."""
        self._packed_weights, views = packed_weights, self.layout.get_views(packed_weights)
        self._leaves = [view.detach().requires_grad_() for view in views.values()]
        self.weights = {
            name: view if name in self._frozen_names else leaf
            for (name, view), leaf in zip(views.items(), self._leaves, strict=True)
        }


class _TrainingStack(StackWeights):
    """The weights, hyperparameters and loss of the members that are still training."""

    def __init__(
        self, network: NetworkArchitecture, jobs: Sequence[TrainingJob], member_samples: Sequence[Samples]
    ) -> None:
        input_names, settings = member_samples[0].names, [job.hyperparameters for job in jobs]
        feature_counts = len(input_names), len(member_samples[0].factor_names)
        initial_weights = [
            {**network.get_starting_weights(job, *feature_counts), **job.frozen_state} for job in jobs
        ]
        super().__init__(network, initial_weights, settings, settings[0]["optimiser"], jobs[0].frozen_state)
        self._network = network
        self._members = StackHyperparameters(
            settings, input_names, network.device, [job.seed for job in jobs]
        )
        self._naive_errors = compute_mean_naive_error(
            network, [samples.subsample(_NAIVE_ERROR_SAMPLE_COUNT) for samples in member_samples]
        )[:, None]
        self._job_indices = list(range(len(jobs)))

    def retain_jobs(self, job_indices: list[int]) -> None:
        """Remove every member whose job is not in `job_indices`."""
        if job_indices != self._job_indices:
            member_indices = [self._job_indices.index(job_index) for job_index in job_indices]
            self._job_indices = job_indices
            self.retain_members(member_indices)
            self._members = self._members.select_members(member_indices)
            self._naive_errors = self._naive_errors[member_indices]

    def train_step(self, batch: Batch, averaging_weight: float) -> None:
        """Take a step on `batch`. `averaging_weight` is as in `take_step`."""
        losses = self._network.compute_loss(self.weights, batch, self._members, self._naive_errors)
        self.take_step(losses.mean(1).sum(), averaging_weight)


def compute_mean_naive_error(network: NetworkArchitecture, member_samples: Sequence[Samples]) -> Tensor:
    """Return the naive forecast's mean next-close error on each of `member_samples`, shape (members,).

    The error measure is that of `network`.
    """
    batches = iter_ordered_batches(member_samples, 0, network.device)
    total = sum((network.compute_naive_errors(batch) * mask).sum(1) for batch, mask in batches)
    return (total / torch.tensor([len(samples) for samples in member_samples], device=network.device)).clamp(
        min=1e-12
    )


class EarlyStopping:
    """Tracks each member's best weights on its validation samples, and decides when it stops.

    Args:
        network: The architecture that is trained.
        layout: The layout of the packed weights.
        jobs: Each member's training job.
        validation_samples: Each member's validation samples.
        initial_weights: The packed starting weights, shape (members, weights).
        max_patience_steps: The most training steps that a member may take without improving.
    """

    def __init__(
        self,
        network: NetworkArchitecture,
        layout: WeightLayout,
        jobs: Sequence[TrainingJob],
        validation_samples: Sequence[Samples],
        initial_weights: Tensor,
        max_patience_steps: float,
    ) -> None:
        self._network, self._layout, self._max_patience_steps = network, layout, max_patience_steps
        self._members = StackHyperparameters(
            [job.hyperparameters for job in jobs], validation_samples[0].names, network.device
        )
        max_sample_count = network.training_budget.max_scored_samples
        if max_sample_count and not network.has_factor_stage:
            max_sample_count *= network.data_size.batch_multiplier
        self._validation_samples = [samples.subsample(max_sample_count) for samples in validation_samples]
        has_fixed_patience = network.uses_paper_schedule or jobs[0].initial_state is not None
        self._min_patience_steps = max_patience_steps * (1 if has_fixed_patience else _MIN_PATIENCE_FRACTION)
        self.best_weights = initial_weights.clone()
        self.best_scores = [ValidationScore(WORST_SCORE, [])] * len(jobs)
        self.last_steps, self._best_steps, self._converged_counts = np.zeros((3, len(jobs)), int)
        self.active_indices = list(range(len(jobs)))

    @use_inference_mode()
    def evaluate_members(self, packed_weights: Tensor, step: int) -> None:
        """Score the active members at training `step`, record improvements and update `active_indices`.

        `packed_weights` has a row for each active member. A member stops if its patience is exhausted,
        it has converged on several consecutive checks, or its score is not finite.
        """
        network = self._network
        weights = self._layout.get_views(packed_weights)
        active = np.array(self.active_indices)
        members = self._members.select_members(self.active_indices)
        validation_samples = [self._validation_samples[index] for index in active]
        scores = _compute_validation_scores(network, weights, members, validation_samples)
        for member_weights, job_index, score in zip(packed_weights, self.active_indices, scores, strict=True):
            if score.score < self.best_scores[job_index].score:
                self.best_weights[job_index], self.best_scores[job_index] = member_weights, score
                self._best_steps[job_index] = step
        self.last_steps[active] = step
        self._converged_counts[active] = (self._converged_counts[active] + 1) * network.has_converged(
            weights, validation_samples, members
        )
        # Averaged weights give a smooth validation curve, which seldom improves again after worsening
        # for as many steps as it improved. So the patience is the best step, within limits.
        patience_steps = self._best_steps.clip(self._min_patience_steps, self._max_patience_steps)
        should_continue = (step - self._best_steps < patience_steps) & (
            self._converged_counts < _CONVERGED_CHECK_COUNT
        )
        self.active_indices = active[
            should_continue[active] & [score.score < WORST_SCORE for score in scores]
        ].tolist()


def _compute_validation_scores(
    network: NetworkArchitecture,
    weights: Weights,
    members: StackHyperparameters,
    validation_samples: Sequence[Samples],
) -> list[ValidationScore]:
    """Return each member's score. All members are scored on the labels of the default hyperparameters."""
    get_targets = partial(network.get_tradable_targets, settings=network.fixed)
    parts = []
    for batch, _ in iter_ordered_batches(validation_samples, 0, network.device, get_targets):
        outputs = network.compute_outputs(weights, batch.inputs, batch.factors, members)
        errors = [network.compute_errors(outputs[:, 0], batch), network.compute_naive_errors(batch)]
        parts.append(torch.cat([torch.stack(errors, 1), outputs[:, 1:], batch.tradable_targets], 1))
    return [
        network.score_outputs(
            *np.split(rows[:, : len(samples)], [2, 2 + len(network.target.horizons)]), assign_blocks(samples)
        )
        for rows, samples in zip(torch.cat(parts, 2).cpu().numpy(), validation_samples, strict=True)
    ]
