"""The stationary bootstrap and the model confidence set.

Both equal `arch.bootstrap` draw for draw. Importing that takes longer than scoring a small run.
"""

import numpy as np

MCS_RESAMPLE_COUNT = 1000
_CELLS_PER_BATCH = 50_000


def choose_block_length(bar_count: int) -> int:
    """Return the mean block length of a stationary bootstrap of `bar_count` observations."""
    return max(1, round(bar_count ** (1 / 3)))


def bootstrap_means(values: np.ndarray, resample_count: int, seed: int) -> np.ndarray:
    """Return the means of `resample_count` resamples of `values`, shape (resamples, series).

    `values` has shape (series, bars). All series share the blocks, which are drawn from `seed`.
    """
    bar_count, generator, means = values.shape[1], np.random.default_rng(seed), []
    batch_size = max(1, _CELLS_PER_BATCH // bar_count)
    for start in range(0, resample_count, batch_size):
        shape = min(batch_size, resample_count - start), bar_count
        origins, uniforms = np.empty(shape, int), np.empty(shape)
        for row in range(shape[0]):
            origins[row] = generator.integers(bar_count, size=bar_count)
            uniforms[row] = generator.random(bar_count)
        uniforms[:, 0] = 0
        offsets = np.flatnonzero(uniforms <= 1 / choose_block_length(bar_count))
        # Each resample counts its bars in a row of twice the length, whose second half wraps around.
        shifts = origins.ravel()[offsets] - offsets + offsets // bar_count * 2 * bar_count
        indices = shifts.repeat(np.diff(offsets, append=origins.size)) + np.arange(origins.size)
        counts = np.bincount(indices, minlength=2 * origins.size).reshape(-1, 2, bar_count).sum(axis=1)
        # einsum, unlike BLAS, rounds the same with any number of threads.
        means.append(np.einsum("rt,st->rs", counts / bar_count, values))
    return np.concatenate(means)


def run_model_confidence_set(losses: np.ndarray, seed: int) -> np.ndarray:
    """Return Hansen, Lunde and Nason's p-value for each model, by the range statistic.

    `losses` has shape (models, dates) and distinct rows. `seed` drives the bootstrap.
    """
    means = losses.mean(axis=1)
    errors = bootstrap_means(losses, MCS_RESAMPLE_COUNT, seed) - means
    errors = errors[:, :, None] - errors[:, None]
    deviations = np.sqrt((errors**2).mean(axis=0))
    deviations[deviations == 0] = 1
    statistics, errors = (means[:, None] - means) / deviations, errors / deviations
    p_values, remaining, p_value = np.ones(len(means)), list(range(len(means))), 0.0
    while len(remaining) > 1:
        pairs = np.ix_(remaining, remaining)
        worst_statistics = statistics[pairs].max(axis=1)
        p_value = max(p_value, (errors[:, *pairs].max(axis=(1, 2)) > worst_statistics.max()).mean())
        p_values[remaining.pop(worst_statistics.argmax())] = p_value
    return p_values
