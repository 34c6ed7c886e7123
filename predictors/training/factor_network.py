"""The base class of the papers' networks: a paper's layers read the window, and ours read the factors."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from datafeeds.cross_section import compute_breadth
from predictors.budget import DataSize
from predictors.inputs.samples import Samples
from predictors.model import FitResult, Settings, TrainingJob
from predictors.scoring import score_neutral_ic
from predictors.settings import ModelSettings
from predictors.training import layers
from predictors.training.backend import Tensor, torch, use_single_thread
from predictors.training.batches import Batch
from predictors.training.factor_layers import (
    FACTOR_DEFAULTS,
    FACTOR_SPACE,
    LABEL_SPACE,
    LOSS_SPACE,
    WEIGHT_PREFIX,
    apply_factor_layers,
    create_factor_weights,
)
from predictors.training.factor_trainer import predict_factor_layers, train_factor_layers
from predictors.training.layers import WeightArrays, Weights
from predictors.training.network import MultiHorizonNetwork
from predictors.training.stack import StackHyperparameters
from tuners.base import Tuner

_JOINT_FACTOR_DROPOUT = 0.2  # In a broad universe, any dropout lowers the IC.
_FIRST_LAYER_L1_PENALTY = 0.045
_WINDOW_STAGE_BATCH_SIZE = 256
_RECENT_BARS, _MAX_VALIDATION_FRACTION = 500, 0.3
_UPDATE_PASS_COUNT, _UPDATE_RATE_RATIO = 0.2, 0.25


class FactorNetwork(MultiHorizonNetwork):
    """A network whose tradable forecasts add those of a paper's layers and those of the factor layers.

        window -> the paper's layers -> state -> the paper's output layer -> next close
        tradable returns = a linear function of the state + two dense layers on the factors

    A subclass defines `initial_weights`, with an output layer called `head`, and `encode_windows`.

    All layers train jointly, except in a broad universe. There the factors carry nearly all the skill at a
    tenth of the cost, so the factor layers train first, alone, and the paper's layers learn their residual.
    Only the factor layers are then searched and updated.

    The next-close forecast never reads the factors. They are cross-sectional, and where exchanges close
    at different hours, one asset's close overlaps another's next return, which would be look-ahead.
    A fill comes after both closes.
    """

    def __init__(self, options: ModelSettings, tuner: type[Tuner] | None = None) -> None:
        super().__init__(options, tuner)
        self.uses_neutral_labels = self.uses_factors and not self.per_stock
        if self.uses_factors:
            self.fixed = {**FACTOR_DEFAULTS, **self.fixed}
            self.space = {**self.space, **FACTOR_SPACE}
            self.param_upper_bounds = {**self.param_upper_bounds, **dict.fromkeys(LABEL_SPACE, 1)}

    def copy_with_data_size(self, data_size: DataSize) -> Self:
        """Return a copy for `data_size`, with the stages and the search space that suit it."""
        network = super().copy_with_data_size(data_size)
        if self.uses_neutral_labels and data_size.is_broad and not self.uses_paper_schedule:
            network.training_budget = self.training_budget.adapt_to_broad_universe(self.options)
            network.has_factor_stage = network.starts_search_from_defaults = True
            unused_names = self.space.keys() - FACTOR_SPACE.keys()
        else:
            has_relative_labels = self.uses_neutral_labels and compute_breadth(data_size.mean_asset_count) > 0
            unused_names = {*LOSS_SPACE, *(() if has_relative_labels else LABEL_SPACE)}
        network.space = {name: axis for name, axis in network.space.items() if name not in unused_names}
        return network

    def encode_windows(self, weights: Weights, x: Tensor, members: StackHyperparameters) -> Tensor:
        """Map windows `x` (members, inputs, bars, batch) to the input of `head` (members, units, batch).

        `weights` and `members` are as in `forward`.
        """
        raise NotImplementedError

    def prepare_next_layer_input(self, states: list[Tensor], members: StackHyperparameters) -> Tensor:
        """Stack one recurrent layer's `states` into the next layer's input, with the dropout of `members`.

        Price targets get no dropout here. The next layer is nonlinear, so disabling dropout at inference
        shifts the forecast: negligibly for a return, but by several days' moves for a price level.
        """
        sequence = layers.stack_states(states)
        return sequence if self.target.is_price else members.apply_dropout(sequence)

    def forecast_next_close(self, weights: Weights, state: Tensor, members: StackHyperparameters) -> Tensor:
        """Map the encoded `state` (members, units, batch) to next-close forecasts (members, batch).

        `weights` and `members` are as in `forward`.
        """
        return layers.dense(state, weights, "head")[:, 0]

    def compute_next_close_loss(
        self,
        weights: Weights,
        state: Tensor,
        batch: Batch,
        members: StackHyperparameters,
        naive_error: Tensor,
    ) -> Tensor:
        """Return the next-close loss (members, batch) from the encoded `state` of `batch`.

        `weights`, `members` and `naive_error` are as in `compute_loss`.
        """
        return self.compute_errors(self.forecast_next_close(weights, state, members), batch)

    def forward(self, weights: Weights, x: Tensor, members: StackHyperparameters) -> Tensor:
        """Encode the windows `x` with `weights` and `members`, and return the next-close forecasts."""
        return self.forecast_next_close(weights, self.encode_windows(weights, x, members), members)

    def create_cold_weights(self, job: TrainingJob, n_inputs: int, n_factors: int) -> WeightArrays:
        """Return the random weights of `job` for `n_inputs` inputs, plus the tradable-return layers.

        The factor layers are added if `n_factors` is positive.
        """
        weights = super().create_cold_weights(job, n_inputs, n_factors)
        rng = np.random.default_rng([job.seed, 3])
        if horizon_count := len(self.target.horizons):
            state_shape = weights["head"].shape[1:]
            weights |= layers.dense_weights("tradable", (horizon_count,), state_shape, rng, layers.HEAD_GAIN)
        if n_factors:
            copy_count = self.training_budget.factor_ensemble_size if job.is_final else 1
            weights |= create_factor_weights(n_factors, horizon_count, copy_count, rng)
        return weights

    def compute_outputs(
        self, weights: Weights, x: Tensor, factors: Tensor, members: StackHyperparameters
    ) -> Tensor:
        """Return the next-close and tradable-return forecasts, shape (members, 1 + horizons, batch).

        `weights`, `x` and `members` are as in `forward`. Only the tradable returns read `factors`.
        """
        state = self.encode_windows(weights, x, members)
        next_close = self.forecast_next_close(weights, state, members).unsqueeze(1)
        return torch.cat([next_close, self._forecast_tradable_returns(weights, state, factors, members)], 1)

    def compute_loss(
        self, weights: Weights, batch: Batch, members: StackHyperparameters, naive_error: Tensor
    ) -> Tensor:
        """Return the weighted next-close and tradable-return loss on each sample of `batch`.

        `weights`, `members` and `naive_error` are passed to `compute_next_close_loss`.
        """
        state = self.encode_windows(
            weights, batch.inputs[:, :, : batch.inputs.shape[2] - self.loss_extra_bars], members
        )
        loss = self.compute_next_close_loss(weights, state, batch, members, naive_error)
        if not self.target.horizons:
            return loss
        return self.add_tradable_loss(
            loss, self._forecast_tradable_returns(weights, state, batch.factors, members), batch
        )

    def get_tradable_targets(self, samples: Samples, settings: Settings) -> np.ndarray:
        """Return the labels of `samples`, blended by the `neutrality` and `rank_weight` of `settings`."""
        if not self.uses_neutral_labels:
            return samples.tradable_targets
        return samples.blend_tradable_targets(settings["neutrality"], settings["rank_weight"])

    def get_batch_size(self, settings: Settings) -> int:
        """Return the batch size for `settings`. After a factor stage, training is brief and needs steps."""
        is_capped = self.has_factor_stage and self._has_large_batches
        return _WINDOW_STAGE_BATCH_SIZE if is_capped else super().get_batch_size(settings)

    def get_learning_rate(self, weight_name: str, settings: Settings) -> float:
        """Return the learning rate in `settings` of the layer that `weight_name` belongs to."""
        return settings["factor_learning_rate" if weight_name.startswith(WEIGHT_PREFIX) else "learning_rate"]

    def get_l1_penalty(self, weight_name: str, settings: Settings) -> float:
        """Return the L1 penalty on `weight_name`, with the `factor_l1` of `settings` in the factor layers.

        The first factor layer's penalty falls as the data grows.
        """
        penalty = super().get_l1_penalty(weight_name, settings)
        if weight_name == WEIGHT_PREFIX:
            penalty = (
                _FIRST_LAYER_L1_PENALTY * self.data_size.l1_multiplier / self.data_size.batch_multiplier**0.5
            )
        return penalty * settings["factor_l1"] if weight_name.startswith(WEIGHT_PREFIX) else penalty

    def group_jobs(self, jobs: Sequence[TrainingJob], n_inputs: int) -> list[tuple[float, list[int]]]:
        """Group `jobs` for `n_inputs` inputs. Jobs on the factor layers alone form at least two stacks.

        A stack shares its batches, so it holds candidates, or copies within one ensemble member.
        """
        if not self._is_factor_job(jobs[0]):
            return super().group_jobs(jobs, n_inputs)
        stack_count = max(len({job.member_index for job in jobs}), 1 if self.device == "cuda" else 2)
        parts = np.array_split(np.arange(len(jobs)), min(stack_count, len(jobs)))
        return [(len(part), part.tolist()) for part in parts]

    @use_single_thread()
    def train(self, jobs: Sequence[TrainingJob], train_samples: Sequence[Samples]) -> list[FitResult]:
        """Train `jobs` on their `train_samples`: the whole network, or the factor layers alone.

        The state of a job with a `factor_copy_index` holds only that copy of the factor layers.
        """
        if jobs[0].is_update:
            return [*map(self._update_factor_layers, jobs, train_samples, strict=True)]
        if not self._is_factor_job(jobs[0]):
            return super().train(jobs, train_samples)
        if not jobs[0].is_final:
            return self._score_factor_candidates(jobs, train_samples[0])
        training, _ = self.split_samples(train_samples[0], jobs[0].member_index)
        sample_count = self._count_factor_samples(jobs[0], training)
        return [FitResult(math.nan, sample_count, copy) for copy in self._fit_factor_layers(jobs, training)]

    def _is_factor_job(self, job: TrainingJob) -> bool:
        return self.has_factor_stage and not job.is_complete_fit

    def _count_factor_samples(self, job: TrainingJob, samples: Samples) -> int:
        return math.ceil(job.budget_fraction * self._factor_pass_count * len(samples))

    def _fit_factor_layers(self, jobs: Sequence[TrainingJob], samples: Samples) -> list[WeightArrays]:
        """Return the factor layers of `jobs`, which share a seed and a budget, trained on `samples`."""
        job = jobs[0]
        return train_factor_layers(
            self,
            [self._get_factor_weights(job, samples) for job in jobs],
            [job.hyperparameters for job in jobs],
            samples,
            job.budget_fraction * self._factor_pass_count,
            job.seed,
            is_refit=job.initial_state is not None,
        )

    def _score_factor_candidates(self, jobs: Sequence[TrainingJob], samples: Samples) -> list[FitResult]:
        """Train the factor layers of `jobs` on all but the latest `samples`, and score them on those."""
        training, validation = samples.split(
            min(_RECENT_BARS / self.data_size.date_count, _MAX_VALIDATION_FRACTION)
        )
        # Neighbouring dates share most of their longer labels, so every other one is nearly as informative.
        validation = validation[validation.bar_indices % 2 == 0]
        member_weights = self._fit_factor_layers(jobs, training)
        sample_count = self._count_factor_samples(jobs[0], training)
        parameter_count = sum(array.size for array in member_weights[0].values())
        scores = score_neutral_ic(predict_factor_layers(member_weights, validation, self.device), validation)
        return [
            FitResult(score, sample_count, jackknife_scores=jackknife_scores, parameter_count=parameter_count)
            for score, jackknife_scores in scores
        ]

    def _update_factor_layers(self, job: TrainingJob, samples: Samples) -> FitResult:
        """Return the state of `job` after a brief training of its factor layers on the latest `samples`."""
        recent = samples[samples.bar_indices > samples.bar_indices.max() - _RECENT_BARS]
        settings = {**job.hyperparameters}
        settings["factor_learning_rate"] *= _UPDATE_RATE_RATIO
        (weights,) = train_factor_layers(
            self, [self._get_factor_weights(job, recent)], [settings], recent, _UPDATE_PASS_COUNT, job.seed
        )
        return FitResult(math.nan, math.ceil(_UPDATE_PASS_COUNT * len(recent)), job.initial_state | weights)

    def _get_factor_weights(self, job: TrainingJob, samples: Samples) -> WeightArrays:
        """Return the factor layers with which `job` starts, for the features of `samples`."""
        weights = self.get_starting_weights(job, len(samples.names), len(samples.factor_names))
        copies = slice(None) if job.factor_copy_index is None else [job.factor_copy_index]
        return {name: array[copies] for name, array in weights.items() if name.startswith(WEIGHT_PREFIX)}

    @property
    def _factor_pass_count(self) -> float:
        return min(self.training_budget.factor_pass_count, self.options.epochs or math.inf)

    def _forecast_tradable_returns(
        self, weights: Weights, state: Tensor, factors: Tensor, members: StackHyperparameters
    ) -> Tensor:
        """Forecast the tradable returns from `state` and `factors`, shape (members, horizons, batch)."""
        if "tradable" not in weights:
            return state[:, :0]
        returns = layers.dense(state, weights, "tradable")
        if WEIGHT_PREFIX not in weights:
            return returns
        if not self.has_factor_stage:
            factors = members.apply_dropout(factors, _JOINT_FACTOR_DROPOUT)
        return returns + apply_factor_layers(weights, factors).mean(1)
