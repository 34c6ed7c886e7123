"""Optuna's tree-structured Parzen estimator (TPE), adapted to the ask/tell interface."""

import numpy as np
import optuna

from tuners.base import Search, Tuner


class TPE(Tuner):
    """Optuna's TPE. Each suggestion reads all earlier trials, so it suits hundreds of evaluations."""

    def search(self) -> Search:
        """Yield a uniform random population, then batches of TPE suggestions."""
        distribution = optuna.distributions.FloatDistribution(-1, 1)
        distributions: dict[str, optuna.distributions.BaseDistribution] = {
            f"x{i}": distribution for i in range(self.dimensions)
        }
        study = self._create_study()
        points, costs = yield self.sample_population()
        for point, cost in zip(points.tolist(), costs.tolist(), strict=True):
            params = dict(zip(distributions, point, strict=True))
            study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=cost))
        while True:
            trials = [
                study.ask(distributions) for _ in range(min(self.population, self.budget - self.evaluations))
            ]
            suggestions = [trial.params for trial in trials]
            _, costs = yield np.array([[params[name] for name in distributions] for params in suggestions])
            for trial, cost in zip(trials, costs.tolist(), strict=True):
                study.tell(trial, cost)

    def _create_study(self) -> optuna.Study:
        """Create a seeded Optuna study without emitting log messages or warnings."""
        sampler = optuna.samplers.TPESampler(
            seed=int(self.rng.integers(2**32)),
            n_startup_trials=self.population,  # The uniform first batch supplies the start-up trials.
            multivariate=True,
            constant_liar=True,  # Avoids near-duplicate points within a batch.
        )
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(sampler=sampler)
        optuna.logging.set_verbosity(verbosity)
        return study
