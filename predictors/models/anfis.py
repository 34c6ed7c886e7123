"""ANFIS: an adaptive neuro-fuzzy inference system of first-order Sugeno rules."""

from collections.abc import Sequence

import numpy as np

from predictors.budget import TrainingBudget
from predictors.inputs.samples import Samples
from predictors.model import FitResult, Model, Settings, TrainingJob
from predictors.models.ridge import CrossProducts, predict_linear
from predictors.models.sugeno import MAX_PREMISES, SugenoRules
from predictors.training.backend import Tensor, torch, use_single_thread
from predictors.training.layers import WeightArrays
from predictors.training.optimiser import StackOptimiser

_GRADIENT_STEP_COUNT = 60
_LEARNING_RATE = 0.03
_FACTOR_RIDGE_PENALTY = 5000.0
_MIN_GRAM_ROWS_PER_FACTOR = 500  # The forecasts then correlate 0.999 with the exact regression's.


class ANFIS(Model):
    """Sugeno rules whose parameters are trained by the tuner or, without one, by gradient descent."""

    reads_factors = learns_horizons = True
    window = 1
    inputs = ("open", "high", "low", "close")
    tunes_weights = True
    has_serializable_state = True
    required_methods = {}
    training_budgets = {
        "quick": TrainingBudget(10, 100, max_scored_samples=30_000),
        "standard": TrainingBudget(30, 1500, max_scored_samples=100_000),
        "paper": TrainingBudget(30, 15_000, max_scored_samples=300_000),
    }

    def select_features(self, available_names: tuple[str, ...]) -> tuple[str, ...]:
        """Return `available_names` without the close, unless it is the only one or `features` is common.

        The paper's inputs are the open, the high and the low.
        """
        if self.options.features == "common":
            return available_names
        return tuple(name for name in available_names if name != "close") or available_names

    @use_single_thread()
    def train(self, jobs: Sequence[TrainingJob], train_samples: Sequence[Samples]) -> list[FitResult]:
        """Fit one rule set for each of `jobs` on its entry of `train_samples`."""
        return [self._fit_rules(samples, job.seed) for job, samples in zip(jobs, train_samples, strict=True)]

    @use_single_thread()
    def predict(self, state: WeightArrays, samples: Samples, settings: Settings) -> np.ndarray:
        """Apply the fitted rules `state` to `samples`, giving (samples, outputs). `settings` is unused."""
        return np.concatenate([_predict_chunk(state, chunk) for chunk in samples.chunks()])

    def _fit_rules(self, samples: Samples, seed: int) -> FitResult:
        """Search the memberships on a subsample of `samples`, then solve the consequents on all of them."""
        features, targets = samples.flat_windows, samples.all_targets
        factor_coefficients = self._fit_factor_coefficients(samples)
        slopes, intercepts = factor_coefficients[:, :-1].T.astype(np.float32), factor_coefficients[:, -1]
        # Unlike `predict_linear`, a matrix product is fast. All of these rows are in the past.
        linear_outputs = np.concatenate([chunk.factors @ slopes for chunk in samples.chunks()]) + intercepts
        residuals = np.nan_to_num(targets - linear_outputs)
        main_residuals = residuals[:, self.data_size.compute_output_weights(self.target.horizons).argmax()]
        premise_indices, shrink_to_zero = _select_premises(features, main_residuals), not self.target.is_price
        subsample = np.linspace(
            0, len(features) - 1, min(len(features), self.training_budget.max_scored_samples or len(features))
        ).astype(int)
        rules = SugenoRules(features[subsample], main_residuals[subsample], premise_indices, shrink_to_zero)
        point, errors = (
            self._optimize_with_tuner(rules, seed) if self.tuner else _optimize_with_gradients(rules)
        )
        state = rules.decode_point(point, features, residuals) | {"lines": factor_coefficients}
        score = self.score_predictions(self.predict(state, samples[subsample], {}), samples[subsample]).score
        return FitResult(
            score,
            len(samples),
            state,
            [score * error / max(errors[-1], 1e-30) for error in errors],
            parameter_count=rules.membership_param_count + rules.consequent_param_count,
        )

    def _fit_factor_coefficients(self, samples: Samples) -> np.ndarray:
        """Return each horizon's ridge regression on the factors, which is added to every rule's consequent.

        The shape is (1 + horizons, factors + 1). Row 0, the next close, is zero.
        """
        factor_count, horizon_count = len(samples.factor_names), len(self.target.horizons)
        coefficients = np.zeros((1 + horizon_count, factor_count + 1))
        if factor_count:
            cross_products = CrossProducts(
                ((chunk.factors, chunk.tradable_targets) for chunk in samples.chunks()),
                gram_stride=max(1, len(samples) // (_MIN_GRAM_ROWS_PER_FACTOR * factor_count)),
            )
            coefficients[1:] = [
                cross_products.solve_ridge(horizon_index, factor_count, _FACTOR_RIDGE_PENALTY)
                for horizon_index in range(horizon_count)
            ]
        return coefficients

    def _optimize_with_tuner(self, rules: SugenoRules, seed: int) -> tuple[np.ndarray, list[float]]:
        """Minimize the MSE of `rules` with the tuner; return the best point and each generation's best cost.

        The paper protocol also searches the consequents. By default, least squares gives them.
        """
        assert self.tuner
        dimensions = rules.membership_param_count + self.target.is_price * rules.consequent_param_count
        tuner = self.tuner(
            dimensions, self.training_budget.population_size, self.training_budget.candidate_count, seed
        )
        best_costs = []
        while not tuner.done:
            tuner.tell(rules.compute_costs(tuner.ask()))
            best_costs.append(tuner.best_cost)
        return tuner.best_point, best_costs


def _predict_chunk(state: WeightArrays, samples: Samples) -> np.ndarray:
    """Return the rules' outputs plus the factor regression for `samples`, shape (samples, outputs)."""
    rule_outputs = SugenoRules.predict_targets(state, samples.flat_windows)
    return rule_outputs + predict_linear(state["lines"], samples.factors)


def _optimize_with_gradients(rules: SugenoRules) -> tuple[np.ndarray, list[float]]:
    """Train `rules` by Jang's hybrid method, and return the final point and the MSE at each step.

    Each step solves the consequents by least squares, then takes a gradient step on the memberships.
    """
    point: Tensor = rules.create_initial_point().requires_grad_()
    optimiser = StackOptimiser("adam", torch.full_like(point, _LEARNING_RATE))
    errors = []
    for _ in range(_GRADIENT_STEP_COUNT):
        error = rules.compute_mse(point).sum()
        (gradient,) = torch.autograd.grad(error, point)
        optimiser.step(point.data, gradient)
        point.data.clamp_(-1, 1)
        errors.append(error.item())
    return point.detach().numpy()[0], errors


def _select_premises(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the indices of the `features` most correlated with `targets`, at most `MAX_PREMISES`.

    The number of rules doubles with each premise.
    """
    centred = features - features.mean(axis=0)
    strength = np.abs(centred.T @ (targets - targets.mean())) / np.maximum(
        np.linalg.norm(centred, axis=0), 1e-12
    )
    return np.sort(np.argsort(-strength, kind="stable")[:MAX_PREMISES])
