"""The base class of all models. A new model sets a few attributes and defines `fit` and `predict`."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from datafeeds.common.errors import PluginError
from predictors.budget import DataSize, TrainingBudget
from predictors.inputs.bars import Bars
from predictors.inputs.labels import Target
from predictors.inputs.name_matching import is_feature_listed
from predictors.inputs.names import COMMON_FEATURES
from predictors.inputs.samples import DEFAULT_VALIDATION_FRACTION, Samples
from predictors.scoring import BLOCK_COUNT, ValidationScore, assign_blocks, score_blocks
from predictors.settings import ModelSettings
from tuners.base import Tuner
from tuners.space import Space

Settings = Mapping[str, Any]
"""A model's hyperparameters, by name."""


@dataclass(frozen=True)
class TrainingJob:
    """A request to train one model."""

    symbol: str | None
    """The asset of a per-stock model, or `None` for a pooled model."""
    hyperparameters: Settings
    seed: int
    sample_count: int
    """The number of samples that a network trains on, over all epochs."""
    is_final: bool = True
    """False when screening a candidate, of which only the score is kept."""
    initial_state: Any = None
    """The previous fold's state, for a warm start."""
    member_index: int = 0
    """The index among the networks whose forecasts are averaged."""
    budget_fraction: float = 1
    """The job's share of a full training: less for screening and for a warm start."""
    is_update: bool = False
    """Whether it adapts `initial_state` to the latest samples, between two refits."""
    factor_copy_index: int | None = None
    """The copy of the factor layers that the job trains alone, or `None` for the whole network."""
    frozen_state: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The arrays that are already trained, and that the job leaves unchanged."""

    @property
    def is_complete_fit(self) -> bool:
        """Whether it yields a whole model, and neither a score alone nor one copy of the factor layers."""
        return self.is_final and self.factor_copy_index is None


@dataclass(frozen=True)
class FitResult:
    """The outcome of one `TrainingJob`."""

    score: float
    """Validation loss divided by the naive forecast's; NaN when nothing was held out."""
    sample_count: int
    state: Any = None
    score_history: list[float] = field(default_factory=list)
    """For a model whose tuner trains its weights, the best training score after each generation."""
    jackknife_scores: list[float] = field(default_factory=list)
    """`score` without each block of the validation dates in turn, from which its noise is estimated."""
    parameter_count: int | None = None
    """The number of trained weights, if the model reports it."""


class Model:
    """Base class of forecasting models.

    Args:
        options: The run's model settings.
        tuner: The class that searches `space`, or `None` to use `fixed`.
    """

    window: int = 10
    """The number of bars in a sample."""
    inputs: tuple[str, ...] = COMMON_FEATURES
    """The names of the built-in features in each window."""
    own_inputs: Mapping[str, Callable[[Bars], np.ndarray]] = {}
    """Custom features by name. Each returns one value per bar, from that bar and earlier ones only."""
    fixed: Settings = {}
    """The default hyperparameters, used without a tuner and for those that `space` omits."""
    space: Space = {}
    """The hyperparameter search space."""
    training_budgets: dict[str, TrainingBudget] = {
        "quick": TrainingBudget(4, 12, max_scored_samples=50_000),
        "standard": TrainingBudget(6, 24, max_scored_samples=300_000),
        "paper": TrainingBudget(20, 200),
    }
    epochs: int = 1
    validation_fraction: float = DEFAULT_VALIDATION_FRACTION
    reads_factors = False
    """Whether samples carry the factor library, and `own_inputs` as factors."""
    learns_horizons = False
    """Whether it is multi-horizon: it predicts `all_targets`, the next close and each tradable return."""
    holds_out_validation = False
    """Whether the final fit excludes the validation dates."""
    has_fixed_features = False
    """Whether it ignores `--features`, `--add-inputs`, `--drop-inputs` and `--set window`."""
    requires_per_stock = False
    """Whether it is trained per stock even without `--per-stock`."""
    paper_target: Target | None = Target("past range")
    """The target under the paper protocol, or `None` if the model always forecasts returns."""
    starts_search_from_defaults = False
    """Whether `fixed` is the first candidate, for a search space in which most points learn nothing."""
    tunes_weights = False
    """Whether the tuner optimizes the weights inside `train`, instead of searching `space`."""
    has_serializable_state = False
    """Whether the state is a dict of arrays, which can be cached and saved."""
    supports_warm_start = False
    """Whether a refit continues from the previous fold's state, on a fraction of the full budget."""
    uses_network_trainer = False
    """Whether it trains by gradient descent, with the hyperparameters `batch`, `learning_rate` and
    `optimiser`. Screening then gets only a fraction of full training."""
    uses_neutral_labels = False
    """Whether its samples carry the style-neutral labels of `Samples.blend_tradable_targets`."""
    has_factor_stage = False
    """Whether its factor layers train alone first, in which case they are updated between refits."""
    required_features: tuple[str, ...] = ()
    """The features that `--drop-inputs` may not remove."""
    param_upper_bounds: Mapping[str, float] = {}
    """Upper bounds for `--set`, for hyperparameters that cannot far exceed their range in `space`."""
    validates_hyperparameters = False
    """Whether the model's own library validates the values of `--set`."""

    required_methods = {"fit": "past, settings, seed", "predict": "state, samples, settings"}
    """The parameter list of each method that a subclass must define."""

    def __init__(self, options: ModelSettings, tuner: type[Tuner] | None = None) -> None:
        self.options = options
        self.tuner = tuner
        price_target = self.paper_target if options.protocol == "paper" else None
        horizons = options.horizons if self.learns_horizons else ()
        self.target = price_target or Target(horizons=horizons)
        budget = self.training_budgets[options.budget].apply_overrides(options, self.uses_network_trainer)
        self.training_budget = budget.adapt_to_price_target() if price_target else budget
        self.uses_factors = self.reads_factors and options.features == "full" and not price_target
        self.data_size = DataSize()
        self.overridden_names: set[str] = set()
        """The hyperparameters that `--set` fixes."""
        self.per_stock = options.per_stock or self.requires_per_stock

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The names of the window features, after `--features` and `--add-inputs`."""
        if self.has_fixed_features:
            return tuple(dict.fromkeys([*self.inputs, *self.own_inputs]))
        base_names = (
            COMMON_FEATURES if self.options.features == "common" else (*self.inputs, *self.own_inputs)
        )
        return tuple(dict.fromkeys([*base_names, *self.options.add_inputs]))

    @property
    def device(self) -> str:
        """The torch device on which the model trains."""
        return "cpu"

    @property
    def uses_paper_schedule(self) -> bool:
        """Whether the batch size and early stopping follow the paper, instead of the data size."""
        return self.options.budget == "paper" or self.target.is_price

    def is_feature_enabled(self, name: str) -> bool:
        """Return whether the feature or factor `name` remains after `--drop-inputs`."""
        return self.has_fixed_features or not is_feature_listed(name, self.options.drop_inputs)

    def find_dry_run_error(self) -> str | None:
        """Run the model on dummy data; return its error, as a clause to follow its name, or `None`."""
        return None

    def copy_with_data_size(self, data_size: DataSize) -> Self:
        """Return a shallow copy whose training parameters are derived from `data_size`."""
        model = copy(self)
        model.data_size = data_size
        return model

    def select_features(self, available_names: tuple[str, ...]) -> tuple[str, ...]:
        """Return the features to use among `available_names`, those of `feature_names` that have data."""
        return available_names

    def get_diversity_key(self, settings: Settings) -> Hashable:
        """Return the group of the candidate with `settings`. At most one finalist comes from each group."""
        return repr(settings)

    def list_unscreened_names(self, settings: Settings) -> set[str]:
        """Return the hyperparameters that cannot affect the screening of the candidate with `settings`."""
        return set()

    def fit(self, past: Samples, settings: Settings, seed: int) -> Any:
        """Train on the samples `past`, and return the state that `predict` needs.

        Args:
            past: The training samples: learn `past.targets` from `past.windows`.
            settings: The hyperparameters.
            seed: The seed for any random number generator.
        """
        raise NotImplementedError

    def predict(self, state: Any, samples: Samples, settings: Settings) -> np.ndarray:
        """Return a forecast of the target for each of `samples`, from that sample's window alone.

        `state` is what `fit` returned for the hyperparameters `settings`. The shape is (samples,), or
        (samples, 1 + horizons) with `learns_horizons`.
        """
        raise NotImplementedError

    def group_jobs(self, jobs: Sequence[TrainingJob], n_inputs: int) -> list[tuple[float, list[int]]]:
        """Return the groups of `jobs` that train together, as (estimated cost, indices into `jobs`).

        `n_inputs` is the number of window features. By default each job trains alone, with cost 0.
        """
        return [(0, [job_index]) for job_index in range(len(jobs))]

    def train(self, jobs: Sequence[TrainingJob], train_samples: Sequence[Samples]) -> list[FitResult]:
        """Train each of `jobs` on its entry in `train_samples`, and return the results in order."""
        return [self._train_job(job, samples) for job, samples in zip(jobs, train_samples, strict=True)]

    @property
    def validation_block_length(self) -> int:
        """The block length in bars for blocked validation, or 0 if the latest dates are held out."""
        return 0 if self.per_stock else self.data_size.get_validation_block_length(self.target.horizons)

    def split_samples(self, samples: Samples, member_index: int = 0) -> tuple[Samples, Samples]:
        """Split `samples` into purged training and validation sets.

        Each `member_index` holds out different blocks, so that an ensemble is trained on every date.
        """
        block_length = self.validation_block_length
        if block_length:
            return samples.split_purged_blocks(block_length, member_index)
        return samples.split(self.validation_fraction)

    def predict_outputs(self, state: Any, samples: Samples, settings: Settings) -> np.ndarray:
        """Call `predict` on `state`, `samples` and `settings`, and reshape to (samples, 1 + horizons).

        Raises `PluginError` if the prediction has another size or is not finite.
        """
        predicted = np.asarray(self.predict(state, samples, settings), float)
        output_count = 1 + len(self.target.horizons)
        if predicted.size != len(samples) * output_count or not np.isfinite(predicted).all():
            expected = f"{output_count} finite numbers" if output_count > 1 else "one finite number"
            raise PluginError(
                f"{type(self).__name__}.predict must return {expected} for each of its "
                f"{len(samples)} samples; it gave {np.isfinite(predicted).sum()} among {predicted.size}."
            )
        return predicted.reshape(len(samples), output_count)

    @np.errstate(all="ignore")
    def score_predictions(self, predicted: np.ndarray, samples: Samples) -> ValidationScore:
        """Return the validation score of `predicted`, the model's outputs for `samples`."""
        target, scale, centre = samples.labels.astype(float).T
        outputs = np.reshape(predicted, (len(samples), -1))
        errors = np.square([target - outputs[:, 0], target - (1 - centre) / scale])
        return self.score_outputs(
            errors, outputs[:, 1:].T, samples.tradable_targets.T, assign_blocks(samples)
        )

    @np.errstate(all="ignore")
    def score_outputs(
        self, errors: np.ndarray, forecasts: np.ndarray, outcomes: np.ndarray, block_indices: np.ndarray
    ) -> ValidationScore:
        """Return the error relative to the naive forecast's, as a weighted mean over the outputs.

        Calibration rescales a horizon's forecasts, so their error is taken at the optimal scale: 1 minus the
        signed squared correlation.

        Args:
            errors: The model's and the naive forecast's errors on the next close, shape (2, samples).
            forecasts: The tradable forecasts, shape (horizons, samples).
            outcomes: Their labels, NaN where there is none.
            block_indices: Each sample's block of dates.
        """
        weights = self.data_size.compute_output_weights(self.target.horizons, self.has_factor_stage)

        def compute_scores(sums: np.ndarray) -> np.ndarray:
            products, forecast_squares, outcome_squares = np.split(sums[2:], 3)
            correlation = products / np.sqrt(np.maximum(forecast_squares * outcome_squares, 1e-30))
            horizon_scores = weights[1:] @ (1 - correlation * np.abs(correlation))
            return (weights[0] * sums[0] / np.maximum(sums[1], 1e-12) + horizon_scores) / weights.sum()

        forecasts, outcomes = forecasts * np.isfinite(outcomes), np.nan_to_num(outcomes)
        terms = [*errors, *(forecasts * outcomes), *(forecasts * forecasts), *(outcomes * outcomes)]
        block_sums = np.array([np.bincount(block_indices, term, BLOCK_COUNT) for term in terms])
        return score_blocks(block_sums, compute_scores)

    def _train_job(self, job: TrainingJob, samples: Samples) -> FitResult:
        """Fit a final `job` on all `samples`, or fit and score a screening job on a split of them."""
        if job.is_final:
            return FitResult(np.nan, len(samples), self.fit(samples, job.hyperparameters, job.seed))
        training_samples, validation_samples = self.split_samples(samples, job.member_index)
        state = self.fit(training_samples, job.hyperparameters, job.seed)
        predicted = self.predict(state, validation_samples, job.hyperparameters)
        score, jackknife_scores = self.score_predictions(predicted, validation_samples)
        return FitResult(score, len(training_samples), jackknife_scores=jackknife_scores)
