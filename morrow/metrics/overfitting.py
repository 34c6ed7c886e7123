"""Selection among backtests: the probability of backtest overfitting, and walk-forward selection.

`excess` holds each candidate's returns over cash, shape (candidates, bars), and is NaN from a ruin on.
"""

from itertools import combinations

import numpy as np

from morrow.metrics.sharpe import MIN_DEVIATION

BLOCK_COUNT = 16


def compute_selection_scores(excess: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the per-bar Sharpe ratios of `excess` in each sample, shape (samples, candidates).

    `weights` is a mask of shape (samples, bars). Constant returns score 0, and a ruin minus infinity.
    """
    return _score_moments(np.einsum("st,mct->msc", weights.astype(float), _stack_moments(excess)))


def compute_overfitting_probability(excess: np.ndarray, block_count: int = BLOCK_COUNT) -> float:
    """Return the probability of backtest overfitting, by combinatorially symmetric cross-validation.

    The bars of `excess` are cut into `block_count` blocks, and every half of them is a training sample. The
    result is the fraction of samples whose best candidate is below the median on the other blocks, where a
    rank at the median counts half. Identical candidates count once, and with only one the result is NaN.
    """
    excess = np.array(list({series.tobytes(): series for series in excess}.values()))
    if len(excess) < 2:
        return np.nan
    blocks = np.array_split(_stack_moments(excess), block_count, axis=2)
    block_moments = np.array([block.sum(axis=2) for block in blocks])
    halves = np.array(list(combinations(range(block_count), block_count // 2)))
    is_training = (halves[:, :, None] == np.arange(block_count)).any(axis=1)
    overfit_count = 0.0
    for masks in np.array_split(is_training, 1 + len(excess) // 50):  # Batches limit the memory.
        training, test = (
            _score_moments(np.einsum("sb,bmc->msc", mask.astype(float), block_moments))
            for mask in (masks, ~masks)
        )
        selected = np.take_along_axis(test, training.argmax(axis=1)[:, None], axis=1)
        margins = (test > selected).sum(axis=1) - (test < selected).sum(axis=1)
        overfit_count += (1 + np.sign(margins)).sum() / 2
    return float(overfit_count / len(halves))


def select_walk_forward(excess: np.ndarray, decision_indices: np.ndarray) -> np.ndarray:
    """Return, for each of `decision_indices`, the candidate of `excess` with the best Sharpe ratio before it.

    A tie goes to the first candidate.
    """
    is_past = np.arange(excess.shape[1]) < decision_indices[:, None]
    return compute_selection_scores(excess, is_past).argmax(axis=1)


def _stack_moments(excess: np.ndarray) -> np.ndarray:
    """Return the terms whose sums count the bars and ruined bars, and total `excess` and its squares."""
    finite = np.nan_to_num(excess)
    return np.array([np.ones_like(finite), np.isnan(excess), finite, finite**2])


def _score_moments(moments: np.ndarray) -> np.ndarray:
    """Return the Sharpe ratios that `moments`, the sums of `_stack_moments`, imply."""
    bar_count, ruined_count, total, square_total = moments
    mean = total / bar_count
    deviation = np.sqrt(np.maximum(square_total / bar_count - mean**2, 0))
    scores = np.divide(mean, deviation, out=np.zeros_like(mean), where=deviation > MIN_DEVIATION)
    return np.where(ruined_count > 0, -np.inf, scores)
