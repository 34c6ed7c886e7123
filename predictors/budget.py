"""Training budgets, and the parameters that depend on the size of the training set.

Budgets count samples, never seconds, so that results do not depend on the machine.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from datafeeds.cross_section import FULL_CROSS_SECTION_SIZE, compute_breadth
from predictors.inputs.samples import BLOCKS_PER_CYCLE
from predictors.settings import ModelSettings

_REFERENCE_SAMPLE_COUNT, _MAX_BATCH_MULTIPLIER = 50_000, 8
_REFERENCE_BATCH_SIZE = 128
_SAMPLES_PER_FACTOR = 1500
_MAX_L1_MULTIPLIER = 3
_MIN_BLOCK_LENGTH, _MIN_CYCLE_COUNT = 45, 2
_MIN_EPOCH_FRACTION_PER_ASSET = 0.05
_MIN_TRAINING_SAMPLES = 40_000  # With fewer, a network takes too few optimiser steps to learn.


@dataclass(frozen=True)
class DataSize:
    """The size of a training set, and the training parameters derived from it.

    It is measured at each hyperparameter search, and kept until the next one.
    """

    sample_count: int = 0
    """The number of training samples, per asset for a per-stock model."""
    date_count: int = 1
    mean_asset_count: float = 1
    """The mean number of assets per date."""
    has_factors: bool = True
    """Whether any factor remains after feature selection."""

    @property
    def batch_multiplier(self) -> int:
        """The power of two that scales the batch size on large data, where it cuts the cost per sample."""
        doublings = math.floor(math.log2(max(1, self.sample_count / _REFERENCE_SAMPLE_COUNT)) + 0.5)
        return min(2**doublings, _MAX_BATCH_MULTIPLIER)

    @property
    def is_large(self) -> bool:
        """Whether there are enough samples for `large_batch_size`, which takes fewer steps per pass."""
        return self.sample_count >= _REFERENCE_SAMPLE_COUNT / 2

    @property
    def large_batch_size(self) -> int:
        """The batch size on data that is large enough to set it."""
        return _REFERENCE_BATCH_SIZE * max(2, self.batch_multiplier)

    @property
    def is_broad(self) -> bool:
        """Whether there are enough assets and samples to learn cross-sectional factors on their own."""
        return (
            self.has_factors
            and self.batch_multiplier > 1
            and self.mean_asset_count >= FULL_CROSS_SECTION_SIZE
        )

    @property
    def l1_multiplier(self) -> float:
        """The multiplier of the L1 penalty on small data: a weight's noise grows as 1/√sample_count."""
        scarcity = _REFERENCE_SAMPLE_COUNT / (self.sample_count or _REFERENCE_SAMPLE_COUNT)
        return min(max(1, math.sqrt(scarcity)), _MAX_L1_MULTIPLIER)

    @property
    def max_factor_count(self) -> int:
        """The number of factors beyond which a model would mostly fit noise."""
        return self.sample_count // _SAMPLES_PER_FACTOR

    def get_validation_block_length(self, horizons: tuple[int, ...]) -> int:
        """Return the block length in bars for blocked validation of labels over `horizons`.

        Zero means that the latest dates are the validation set instead.
        """
        block_length = max(_MIN_BLOCK_LENGTH, 2 * max(horizons, default=0))
        has_enough_dates = self.date_count >= _MIN_CYCLE_COUNT * BLOCKS_PER_CYCLE * block_length
        return block_length if horizons and has_enough_dates else 0

    def compute_output_weights(self, horizons: tuple[int, ...], is_residual: bool = False) -> np.ndarray:
        """Return the weights of the next close and each of `horizons` in a loss or a validation score.

        Longer labels overlap, so they carry less information. In a narrow universe the next close dominates,
        as it does with `is_residual`, where the factor layers have already explained the horizons.
        """
        breadth_weight = (
            float(compute_breadth(self.mean_asset_count)) if horizons and not is_residual else 0.0
        )
        relative_horizons = np.array(horizons) / min(horizons, default=1)
        return np.array([1 - 0.7 * breadth_weight, *((0.1 + 0.9 * breadth_weight) * relative_horizons**-0.6)])


@dataclass(frozen=True)
class TrainingBudget:
    """The amount of hyperparameter search and training that one `--budget` level allows."""

    population_size: int
    candidate_count: int
    """The number of candidates in one search, over all generations."""
    epoch_size: int | None = None
    """The number of samples that count as one epoch. `None` is a whole pass over the data."""
    max_scored_samples: int | None = None
    """The maximum number of samples on which a candidate is scored. It scales with the batch size."""
    min_passes: float = 0
    """On large data, the epoch size grows until full training makes this many passes."""
    max_passes: float = 20
    """On small data, the epoch size shrinks to this many passes in total, to limit overfitting."""
    screening_fraction: float = 0.1
    """The fraction of full training after which a candidate gets its screening score."""
    screening_run_count: int = 1
    """The number of random initializations averaged into a screening score."""
    finalist_count: int = 1
    """The number of top candidates that are trained in full."""
    ensemble_size: int = 1
    """The number of networks with the chosen hyperparameters whose forecasts are averaged."""
    refit_fraction: float = 0.3
    """The fraction of full training that a warm-started refit gets."""
    early_stopping_patience: float = 0.3
    """The maximum fraction of a job's samples that may pass without a better validation score."""
    validation_count: int = 16
    """The number of validation scores computed during full training."""
    importance_cost_ratio: float = 2
    """The number of predictions spent on permutation importance, per forecast."""
    factor_ensemble_size: int = 1
    """The number of copies of the factor layers in each network, whose forecasts are averaged."""
    factor_pass_count: float = 0
    """The number of passes in a full training of the factor layers alone."""
    is_shared_across_assets: bool = True
    """Whether per-stock models divide one pooled model's budget, instead of each getting all of it."""

    def apply_overrides(self, options: ModelSettings, is_network: bool = True) -> TrainingBudget:
        """Return a copy with the `epochs`, `population` and `generations` that `options` sets.

        Its `networks` applies too, if `is_network`.
        """
        budget = replace(self, epoch_size=None) if options.epochs else self
        if is_network and options.networks:
            budget = replace(budget, ensemble_size=options.networks)
        if not (options.population or options.generations):
            return budget
        population = options.population or self.population_size
        generations = options.generations or math.ceil(self.candidate_count / self.population_size)
        return replace(budget, population_size=population, candidate_count=population * generations)

    def adapt_to_broad_universe(self, options: ModelSettings) -> TrainingBudget:
        """Return the budget of a network with a factor stage, under `options`.

        The window layers get a fixed number of samples, however large the universe is.
        """
        fields = _BROAD_UNIVERSE_FIELDS | _BROAD_UNIVERSE_FIELDS_BY_BUDGET[options.budget]
        multiplier = _BROAD_EPOCH_SIZE_MULTIPLIERS[options.budget]
        epoch_size = self.epoch_size and round(self.epoch_size * multiplier)
        return replace(self, **fields, epoch_size=epoch_size).apply_overrides(options)

    def adapt_to_price_target(self) -> TrainingBudget:
        """Return a copy without the limits that shorten training.

        An undertrained network forecasts a return near zero, which is harmless, but a price that is far off.
        """
        return replace(self, is_shared_across_assets=False, max_passes=math.inf)

    def compute_epoch_size(
        self, sample_count: int, model_count: int, validation_fraction: float, epoch_count: int
    ) -> int:
        """Return the number of samples in one epoch of each model.

        Args:
            sample_count: The number of samples of all models together.
            model_count: The number of per-stock models, or 1 for a pooled model.
            validation_fraction: The fraction of the samples that is held out.
            epoch_count: The number of epochs in full training.
        """
        samples_per_model = math.ceil(sample_count / model_count)
        divisor = model_count if self.is_shared_across_assets else 1
        if self.epoch_size is None:
            return math.ceil(samples_per_model * (1 - validation_fraction))
        min_size = _MIN_EPOCH_FRACTION_PER_ASSET * samples_per_model if divisor > 1 else 1
        requested_size = max(
            self.epoch_size / divisor, min_size, self.min_passes * samples_per_model / epoch_count
        )
        max_size = max(self.max_passes * samples_per_model, _MIN_TRAINING_SAMPLES) / epoch_count
        return math.ceil(min(samples_per_model, requested_size, max_size))


_BROAD_UNIVERSE_FIELDS: dict[str, Any] = {
    "population_size": 3,
    "screening_fraction": 0.25,
    "screening_run_count": 1,
    "finalist_count": 2,
    "refit_fraction": 0.2,
    "min_passes": 0,
}
"""The fields of `TrainingBudget` that are the same for all networks with a factor stage."""
_BROAD_UNIVERSE_FIELDS_BY_BUDGET: dict[str, dict[str, Any]] = {
    "quick": {
        "candidate_count": 6,
        "ensemble_size": 1,
        "factor_ensemble_size": 2,
        "factor_pass_count": 2,
        "importance_cost_ratio": 1,
    },
    "standard": {
        "candidate_count": 9,
        "ensemble_size": 2,
        "factor_ensemble_size": 4,
        "factor_pass_count": 4,
        "importance_cost_ratio": 2,
    },
}
_BROAD_EPOCH_SIZE_MULTIPLIERS = {"quick": 3, "standard": 1.5}
