"""Per-asset means with their sampling errors, and their empirical Bayes pooling over the universe."""

from typing import NamedTuple, Self

import numpy as np

from datafeeds.cross_section import CrossSection
from datafeeds.trading.rolling import compute_rolling_sum

MIN_SAMPLE_COUNT = 30


class MeanEstimate(NamedTuple):
    """An estimate of each asset's mean, as panels of shape (bars, assets) that are NaN where unknown."""

    mean: np.ndarray
    variance: np.ndarray
    """The sampling variance of `mean`."""
    sample_count: np.ndarray

    @classmethod
    def from_samples(cls, samples: np.ndarray, window: int, bar_slice: slice) -> Self:
        """Average the finite `samples` over rolling `window` bars, and keep the rows in `bar_slice`."""
        is_finite = np.isfinite(samples)
        samples = np.where(is_finite, samples, 0.0)
        counts, totals, square_totals = (
            compute_rolling_sum(panel, window)[bar_slice] for panel in (is_finite, samples, samples**2)
        )
        counts = np.where(counts >= MIN_SAMPLE_COUNT, counts, np.nan)
        mean = totals / counts
        return cls(mean, np.maximum(square_totals / counts - mean**2, 0) / counts, counts)

    @property
    def standard_error(self) -> np.ndarray:
        """The standard error of `mean`."""
        return np.sqrt(self.variance)

    def pool_assets(self, is_member: np.ndarray) -> MeanEstimate:
        """Shrink each mean toward that of the assets in `is_member` on its date.

        Assets are pooled fully if they differ by no more than their sampling errors, and less the more they
        differ. A date without members keeps the assets' own estimates.
        """
        members = CrossSection(is_member & np.isfinite(self.mean))
        means, variances, weights = (members.take_cells(panel) for panel in self)
        weights = weights / members.broadcast_to_cells(members.compute_sums(weights))
        pooled_mean = members.compute_sums(weights * means)
        squared_deviations = (means - members.broadcast_to_cells(pooled_mean)) ** 2
        excess_variance = members.compute_sums(weights * (squared_deviations - (1 - weights) * variances))
        excess_standard_error = np.sqrt(2 * members.compute_sums((weights * variances) ** 2))
        between_variance = np.maximum(excess_variance - excess_standard_error, 0)
        pooled_variance = members.compute_sums(
            weights**2 * (variances + members.broadcast_to_cells(between_variance))
        )
        total_variance = np.maximum(self.variance + between_variance[:, None], np.finfo(float).tiny)
        shrinkage = (members.counts > 0)[:, None] * self.variance / total_variance
        return MeanEstimate(
            self.mean + shrinkage * (pooled_mean[:, None] - self.mean),
            (1 - shrinkage) * self.variance + shrinkage**2 * pooled_variance[:, None],
            self.sample_count,
        )
