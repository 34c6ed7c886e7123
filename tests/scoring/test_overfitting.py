"""The probability of backtest overfitting and walk-forward selection, against brute force."""

from itertools import combinations

import numpy as np
import pytest
from scipy.stats import rankdata

from morrow.metrics.overfitting import compute_overfitting_probability, select_walk_forward


def compute_sharpes(returns):
    return np.array(
        [
            -np.inf if np.isnan(row).any() else row.mean() / row.std(ddof=1) if row.any() else 0
            for row in returns
        ]
    )


def compute_brute_force_probability(returns, block_count):
    """Follow Bailey, Borwein, López de Prado and Zhu's algorithm, one split at a time."""
    blocks, logits = np.array_split(np.arange(returns.shape[1]), block_count), []
    for half in combinations(range(block_count), block_count // 2):
        training = np.concatenate([blocks[index] for index in half])
        best_index = compute_sharpes(returns[:, training]).argmax()
        rank = rankdata(compute_sharpes(np.delete(returns, training, axis=1)))[best_index]
        relative_rank = rank / (len(returns) + 1)
        logits.append(np.log(relative_rank / (1 - relative_rank)))
    return np.mean(np.heaviside(-np.array(logits), 0.5))


@pytest.mark.parametrize(("candidate_count", "block_count"), [(2, 4), (5, 8), (8, 10), (60, 6)])
def test_overfitting_probability_matches_brute_force(candidate_count, block_count):
    returns = np.random.default_rng(candidate_count).normal(0.0005, 0.01, (candidate_count, 203))
    if candidate_count > 2:
        returns[0], returns[1, 150:] = 0, np.nan  # An account in cash, and a ruined one.
    expected = compute_brute_force_probability(returns, block_count)
    assert compute_overfitting_probability(returns, block_count) == pytest.approx(expected, abs=1e-12)


def test_overfitting_probability_is_half_on_noise_and_zero_with_a_dominant_candidate():
    samples = np.random.default_rng(0).normal(0, 0.01, (300, 3, 120))
    assert np.mean([compute_overfitting_probability(sample, 6) for sample in samples]) == pytest.approx(
        0.5, abs=0.05
    )
    assert compute_overfitting_probability(samples[0] + [[0], [0.02], [0]]) == 0


def test_identical_candidates_count_once():
    returns = np.random.default_rng(1).normal(0, 0.01, (3, 100))
    assert compute_overfitting_probability(returns[[0, 0, 0, 1, 2]], 8) == compute_overfitting_probability(
        returns, 8
    )
    assert np.isnan(compute_overfitting_probability(returns[[0, 0]]))


def test_walk_forward_selection_uses_only_earlier_returns():
    returns = np.random.default_rng(2).normal(0, 0.01, (6, 200))
    decision_indices = np.arange(30, 200, 7)
    returns[compute_sharpes(returns[:, :30]).argmax(), 30:] = np.nan
    expected = [compute_sharpes(returns[:, :index]).argmax() for index in decision_indices]
    assert select_walk_forward(returns, decision_indices).tolist() == expected
