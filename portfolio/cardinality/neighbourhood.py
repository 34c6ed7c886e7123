"""Neighbourhood moves for the local search over selections. A move maps asset indices to states."""

import numpy as np

from portfolio.cardinality.encoding import SelectionEncoding
from portfolio.cardinality.evaluation import EXCLUDED, INCLUDED, UNTRADED
from portfolio.problem import AllocationProblem

SWAPS_PER_ROUND = 24
SINGLE_MOVES_PER_ROUND = 12
MAX_EXIT_CANDIDATES, MAX_ENTRY_CANDIDATES = 12, 24


def generate_neighbours(
    problem: AllocationProblem, encoding: SelectionEncoding, selection: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the most promising neighbours of `selection`, shape (neighbours, assets).

    Moves are ranked by their estimated gain in `problem` at `weights`, the optimal weights of
    `selection`. `encoding` supplies the estimates and the cardinality bounds.
    """
    state_values = encoding.estimate_state_values(weights)
    marginal_gains = encoding.compute_marginal_gains(state_values)
    moves = [
        *_propose_swaps(problem, selection, weights, marginal_gains[: encoding.free_count]),
        *_propose_single_moves(encoding, selection, state_values),
    ]
    moves += _propose_trade_pairs(problem, selection, weights)
    neighbours = np.tile(selection, (len(moves), 1))
    for neighbour, move in zip(neighbours, moves, strict=True):
        neighbour[list(move)] = list(move.values())
    return np.concatenate([neighbours, _build_multi_flip_neighbours(encoding, selection, marginal_gains)])


def _propose_swaps(
    problem: AllocationProblem, selection: np.ndarray, weights: np.ndarray, holding_gains: np.ndarray
) -> list[dict]:
    """Return one-for-one swaps, ranked by the score after transferring the whole position."""
    ranked_indices = np.argsort(-holding_gains, kind="stable")
    exit_candidates = ranked_indices[selection[ranked_indices] != EXCLUDED][::-1][:MAX_EXIT_CANDIDATES]
    entry_candidates = ranked_indices[selection[ranked_indices] == EXCLUDED][:MAX_ENTRY_CANDIDATES]
    exit_indices, entry_indices = (
        np.repeat(exit_candidates, len(entry_candidates)),
        np.tile(entry_candidates, len(exit_candidates)),
    )
    swap_indices = np.arange(len(exit_indices))
    swapped_weights = np.tile(weights, (len(swap_indices), 1))
    swapped_weights[swap_indices, entry_indices], swapped_weights[swap_indices, exit_indices] = (
        weights[exit_indices],
        0,
    )
    estimated_scores = problem.compute_score(
        swapped_weights
    ) - problem.objective_scale * ~problem.is_within_caps(swapped_weights)
    best_indices = (-estimated_scores).argsort(kind="stable")[:SWAPS_PER_ROUND]
    return [
        {exit_indices[swap_index]: EXCLUDED, entry_indices[swap_index]: INCLUDED}
        for swap_index in best_indices
    ]


def _propose_single_moves(
    encoding: SelectionEncoding, selection: np.ndarray, state_values: np.ndarray
) -> list[dict]:
    """Return the best moves that change the state of one asset."""
    holding_count, asset_indices = (
        np.count_nonzero(selection[: encoding.free_count]),
        np.arange(len(selection)),
    )
    is_allowed = np.zeros(state_values.shape, bool)
    is_allowed[EXCLUDED, : encoding.free_count] = holding_count > encoding.min_holdings
    is_allowed[INCLUDED, : encoding.free_count] = is_allowed[UNTRADED, encoding.keepable_indices] = True
    is_allowed[INCLUDED:, selection == EXCLUDED] &= holding_count < encoding.max_holdings
    is_allowed[selection, asset_indices] = False
    states, move_assets = np.nonzero(is_allowed)
    gains = (state_values - state_values[selection, asset_indices])[is_allowed]
    return [
        {move_assets[move_index]: states[move_index]}
        for move_index in (-gains).argsort(kind="stable")[:SINGLE_MOVES_PER_ROUND]
    ]


def _propose_trade_pairs(
    problem: AllocationProblem, selection: np.ndarray, weights: np.ndarray
) -> list[dict]:
    """Return moves that release two untraded holdings, since a purchase needs a sale to fund it."""
    untraded_indices = np.flatnonzero(selection == UNTRADED)
    untraded_indices = untraded_indices[
        problem.compute_utility_gradient(weights)[untraded_indices].argsort(kind="stable")
    ]
    return [
        {sell_index: INCLUDED, buy_index: INCLUDED}
        for sell_index in untraded_indices[:2]
        for buy_index in untraded_indices[2:][-2:]
    ]


def _build_multi_flip_neighbours(
    encoding: SelectionEncoding, selection: np.ndarray, marginal_gains: np.ndarray
) -> np.ndarray:
    """Return selections that flip the 2, 4, 8, ... decisions with the highest regret.

    With many assets, the decisions are nearly independent.
    """
    signs = encoding.encode_selection(selection)
    regrets = np.sort(-marginal_gains * signs)[::-1]
    regret_count = int((regrets > 0).sum())
    flip_counts = np.minimum(2 ** np.arange(1, regret_count.bit_length() + 1), regret_count)
    return encoding.decode_points(marginal_gains + signs * 0.999 * regrets[flip_counts - 1, None])
