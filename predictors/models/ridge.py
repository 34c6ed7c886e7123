"""Ridge regression, accumulated in chunks so that the samples need not fit in memory."""

from collections.abc import Iterable

import numpy as np
from scipy.linalg import solve

from predictors.inputs.samples import Samples
from predictors.model import Model, Settings
from tuners.space import Real

# A scaled price holds a strong signal at a small scale, so it needs far less shrinkage than a return.
_PRICE_ALPHA_MULTIPLIER = 1e-6


class CrossProducts:
    """Centred cross-products of features and targets, for out-of-core ridge regression.

    Args:
        chunks: Pairs of features and targets. A missing target counts as 0, about its mean, so that all
            targets share one Gram matrix.
        dtype: The precision within a chunk. float32 is twice as fast, and suffices unless `alpha` is tiny.
        gram_stride: The Gram matrix, which takes most of the time, is estimated from one row in this many.
            The products with the targets, which are far noisier, always use every row.
    """

    def __init__(
        self, chunks: Iterable[tuple[np.ndarray, np.ndarray]], dtype: type = np.float32, gram_stride: int = 1
    ) -> None:
        gram_sums = target_sums = np.zeros(())
        for features, targets in chunks:
            terms, outputs = (
                np.hstack([part, np.ones((len(part), 1))], dtype=dtype)
                for part in (features, np.nan_to_num(targets))
            )
            gram_terms = terms[::gram_stride]
            gram_sums = np.add(gram_sums, gram_terms.T @ gram_terms, dtype=float)
            target_sums = np.add(target_sums, terms.T @ outputs, dtype=float)
        row_count = target_sums[-1, -1]
        self._feature_means, self._target_means = (
            target_sums[:-1, -1] / row_count,
            target_sums[-1] / row_count,
        )
        self._gram = _centre_products(gram_sums) * row_count / gram_sums[-1, -1]
        self._target_products = _centre_products(target_sums)

    def solve_ridge(self, target_index: int, feature_count: int, alpha: float) -> np.ndarray:
        """Regress target `target_index` on the first `feature_count` features, with L2 penalty `alpha`.

        Returns a slope for every feature, 0 for the unused ones, followed by the intercept.
        """
        slopes = np.zeros(len(self._gram))
        gram = self._gram[:feature_count, :feature_count] + alpha * np.eye(feature_count)
        slopes[:feature_count] = solve(
            gram, self._target_products[:feature_count, target_index], assume_a="sym"
        )
        return np.append(slopes, self._target_means[target_index] - slopes @ self._feature_means)


def _centre_products(sums: np.ndarray) -> np.ndarray:
    """Return the centred form of `sums`, the products of two matrices whose last columns are ones."""
    return sums[:-1, :-1] - np.outer(sums[:-1, -1], sums[-1, :-1]) / sums[-1, -1]


def predict_linear(coefficients: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Apply `coefficients` (outputs, features + 1; intercept last) to `features` (samples, features).

    Returns shape (samples, outputs). `einsum` works row by row, whereas the rounding of a matrix
    product depends on later rows.
    """
    return np.einsum("si,li->sl", features.astype(float), coefficients[:, :-1]) + coefficients[:, -1]


class RidgeRegression(Model):
    """The linear baseline: one ridge regression for the next close and one for each horizon."""

    reads_factors = learns_horizons = True
    # This penalty corresponds to a prior that 100 features together explain about 2% of the variance.
    fixed: Settings = {"alpha": 5000.0}
    space = {"alpha": Real(10, 1e6, log=True)}

    def fit(self, past: Samples, settings: Settings, seed: int) -> np.ndarray:
        """Return the coefficients (outputs, features + 1) fitted to `past`, with the `alpha` in `settings`.

        As in the networks, the next close uses the window without the factors. `seed` is unused.
        """
        alpha = settings["alpha"] * (_PRICE_ALPHA_MULTIPLIER if self.target.is_price else 1)
        cross_products = CrossProducts(
            ((chunk.features, chunk.all_targets) for chunk in past.chunks()),
            float if self.target.is_price else np.float32,
        )
        window_feature_count = self.window * len(past.names)
        feature_counts = [window_feature_count] + [window_feature_count + len(past.factor_names)] * len(
            self.target.horizons
        )
        return np.array(
            [
                cross_products.solve_ridge(target_index, feature_count, alpha)
                for target_index, feature_count in enumerate(feature_counts)
            ]
        )

    def predict(self, state: np.ndarray, samples: Samples, settings: Settings) -> np.ndarray:
        """Apply the coefficients `state` to `samples`, giving (samples, outputs). `settings` is unused."""
        return np.concatenate([predict_linear(state, chunk.features) for chunk in samples.chunks()])
