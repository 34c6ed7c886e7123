"""FastRNN: an Elman cell with a trained, weighted residual connection."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from predictors.budget import TrainingBudget
from predictors.inputs.labels import Target
from predictors.inputs.names import EXOG, OHLCV
from predictors.inputs.samples import Samples
from predictors.model import FitResult, Settings, TrainingJob
from predictors.training import layers
from predictors.training.backend import Tensor, functional, torch
from predictors.training.factor_network import FactorNetwork
from predictors.training.layers import HEAD_GAIN, WeightArrays, Weights
from predictors.training.network import SHORT_TRAINING_DEFAULTS, get_default_optimizer_params
from predictors.training.stack import StackHyperparameters
from tuners.space import Integer, Real, Space

LEAKY_RELU_SLOPE = 0.2
_INDICATORS = ("rsi", "ma5", "ma12", "ma26", "ema12", "ema26", "macd")
_MAX_LAYERS = 3
_LAYER_SPACE: Space = {
    "width": Integer(8, 64),
    "alpha": Real(-3, 3),
    "beta": Real(-3, 3),
    "input_gain": Real(0.25, 2, log=True),
    "recurrent_gain": Real(0.25, 2, log=True),
}
# The standard initialization, alpha = -3 and beta = 3, learns nothing from a window of 7 bars.
_LAYER_DEFAULTS = {"width": 32, "alpha": 3.0, "beta": -3.0, "input_gain": 1.0, "recurrent_gain": 1.0}


def _repeat_per_layer(values_by_name: Mapping) -> dict:
    """Return `values_by_name` once for each layer, with the layer's index appended to each name."""
    return {
        f"{name}{layer_index}": value
        for layer_index in range(_MAX_LAYERS)
        for name, value in values_by_name.items()
    }


class FastRNN(FactorNetwork):
    """Stacked cells `h = alpha * leaky_relu(W x + U h + b) + beta * h`, with trained `alpha` and `beta`."""

    window = 7
    inputs = (*OHLCV, "last", "value", "index", *_INDICATORS, "preopen", EXOG)
    space: Space = {
        "layers": Integer(1, _MAX_LAYERS),
        "dropout": Real(0, 0.9),
        **_repeat_per_layer(_LAYER_SPACE),
    }
    param_upper_bounds = {"layers": _MAX_LAYERS}
    epochs = 100
    paper_target = Target("past range", centred=True)
    structural_params = ("layers",)
    max_stack_work = 5e6
    training_budgets = {
        "quick": TrainingBudget(
            6, 18, 1200, 6000, min_passes=0.7, finalist_count=2, ensemble_size=2, validation_count=8
        ),
        "standard": TrainingBudget(
            12,
            48,
            3500,
            20_000,
            min_passes=2,
            screening_fraction=0.05,
            finalist_count=2,
            ensemble_size=4,
            importance_cost_ratio=8,
        ),
        "paper": TrainingBudget(20, 1000, finalist_count=5, ensemble_size=4, validation_count=100),
    }

    @cached_property
    def fixed(self) -> Settings:  # type: ignore[override]
        """The default hyperparameters for the budget. One stock's data supports only a small network."""
        shape = {"layers": 1, "width0": 14} if self.per_stock else {"width0": 24}
        return {
            "layers": 2,
            "dropout": 0.1,
            **_repeat_per_layer(_LAYER_DEFAULTS),
            **get_default_optimizer_params(self.options),
            **({} if self.uses_paper_schedule else SHORT_TRAINING_DEFAULTS | {"width1": 16} | shape),
        }

    def list_unscreened_names(self, settings: Settings) -> set[str]:
        """Return the hyperparameters of the layers that `settings` omits."""
        unused_layers = range(settings["layers"], _MAX_LAYERS)
        return {f"{name}{layer_index}" for layer_index in unused_layers for name in _LAYER_SPACE}

    def initial_weights(self, settings: Settings, n_inputs: int, rng: np.random.Generator) -> WeightArrays:
        """Draw from `rng` the layers and the head that `settings` specifies, for `n_inputs` inputs."""
        weights: WeightArrays = {}
        input_size = n_inputs
        for layer_index in range(settings["layers"]):
            name = f"layer{layer_index}"
            layer_params = {key: settings[f"{key}{layer_index}"] for key in _LAYER_DEFAULTS}
            weights |= layers.init_recurrent_weights(
                name, (layer_params["width"],), (input_size,), rng, layer_params["recurrent_gain"]
            )
            weights[name] *= layer_params["input_gain"]
            weights |= {f"{name}.{gate}": np.full((1, 1), layer_params[gate]) for gate in ("alpha", "beta")}
            input_size = layer_params["width"]
        return weights | layers.dense_weights("head", (1,), (input_size,), rng, HEAD_GAIN)

    def encode_windows(self, weights: Weights, x: Tensor, members: StackHyperparameters) -> Tensor:
        """Run the layers of `weights` and `members` over `x`, and return the final hidden state.

        The recurrence carries h / alpha, and folds alpha into the matrices that read it, which are far
        smaller than the states.
        """
        layer_names = [*(f"layer{layer_index}" for layer_index in range(members["layers"])), "head"]
        for name, next_name in pairwise(layer_names):
            alpha, beta = torch.sigmoid(weights[f"{name}.alpha"]), torch.sigmoid(weights[f"{name}.beta"])
            (first_projection, *later_projections), recurrent_matrix = layers.project_inputs(x, weights, name)
            recurrent_matrix = recurrent_matrix * alpha
            states = [functional.leaky_relu(first_projection, LEAKY_RELU_SLOPE)]
            for projection in later_projections:
                candidate = functional.leaky_relu_(
                    torch.baddbmm(projection, recurrent_matrix, states[-1]), LEAKY_RELU_SLOPE
                )
                states.append(torch.addcmul(candidate, beta, states[-1]))
            if next_name != "head":
                x = self.prepare_next_layer_input(states, members)
                weights = {**weights, next_name: weights[next_name] * alpha}
        return members.apply_dropout(states[-1] * alpha)

    def train(self, jobs: Sequence[TrainingJob], train_samples: Sequence[Samples]) -> list[FitResult]:
        """Train `jobs` on their `train_samples`. Final fits of a price target are then bias-corrected."""
        fits = super().train(jobs, train_samples)
        if not (self.target.is_price and jobs[0].is_final):
            return fits
        return [self._correct_bias(*arguments) for arguments in zip(fits, jobs, train_samples, strict=True)]

    def _correct_bias(self, fit: FitResult, job: TrainingJob, samples: Samples) -> FitResult:
        """Regress the validation targets on the forecasts of `fit`, and fold that line into its head."""
        _, validation = self.split_samples(samples)
        predicted = self.predict(fit.state, validation, job.hyperparameters)
        design = np.column_stack([predicted, np.ones(len(predicted))])
        slope, intercept = np.linalg.lstsq(design, validation.targets, rcond=None)[0].astype(np.float32)
        head = {"head": fit.state["head"] * slope, "head.bias": fit.state["head.bias"] * slope + intercept}
        return replace(fit, state=fit.state | head)
