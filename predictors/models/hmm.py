"""A Gaussian hidden Markov model with forward filtering only, since smoothing would be look-ahead."""

import logging

import numpy as np
from hmmlearn.hmm import GaussianHMM
from scipy.special import softmax

from predictors.model import Settings
from predictors.models.baselines import UnivariateModel
from tuners.space import Integer

logging.getLogger("hmmlearn").setLevel(logging.ERROR)


class Hmm(UnivariateModel):
    """A hidden Markov model of one asset's log returns, with `states` Gaussian regimes."""

    fixed: Settings = {"states": 3}
    space = {"states": Integer(2, 5)}

    def estimate_parameters(self, returns: np.ndarray, settings: Settings, seed: int) -> GaussianHMM:
        """Fit the model in `settings` to `returns` by EM from a fixed start. `seed` is unused."""
        state_count = settings["states"]
        # The priors keep the parameters of an unvisited state finite.
        model = GaussianHMM(
            state_count, n_iter=50, tol=0.1, transmat_prior=1.1, means_weight=1, init_params=""
        )
        model.startprob_ = np.full(state_count, 1 / state_count)
        model.transmat_ = 0.9 * np.eye(state_count) + 0.1 / state_count
        model.means_ = np.zeros((state_count, 1))
        model.covars_ = np.geomspace(0.3, 3, state_count)[:, None]
        return model.fit(returns[:, None])

    def forecast_next_return(self, parameters: GaussianHMM, windows: np.ndarray) -> np.ndarray:
        """Return the expected next return after filtering each row of `windows` under `parameters`."""
        means, variances = parameters.means_[:, 0], parameters.covars_[:, 0, 0]
        state_probabilities = np.full((len(windows), len(means)), 1 / len(means))
        for returns in windows.T:
            log_likelihood = -0.5 * ((returns[:, None] - means) ** 2 / variances + np.log(variances))
            filtered = softmax(np.log(state_probabilities) + log_likelihood, axis=1)
            state_probabilities = (filtered[:, :, None] * parameters.transmat_).sum(axis=1)
        return (state_probabilities * means).sum(axis=1)
