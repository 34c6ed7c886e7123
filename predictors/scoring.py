"""Validation scores with their noise, so that two candidates can be compared."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from datafeeds.cross_section import CrossSection
from datafeeds.trading.styles import NEUTRALIZED_STYLES, StyleRegression
from predictors.inputs.samples import Samples, get_table_rows

WORST_SCORE = 1e9
BLOCK_COUNT = 12
"""The validation dates are cut into this many consecutive blocks, which count as independent."""


class ValidationScore(NamedTuple):
    """A loss relative to the naive forecast's, on all validation dates and without each of their blocks."""

    score: float
    jackknife_scores: list[float]


def assign_blocks(samples: Samples) -> np.ndarray:
    """Return the index of the block of dates, below `BLOCK_COUNT`, of each of `samples`."""
    date_numbers = (np.bincount(samples.bar_indices) > 0).cumsum()
    return (date_numbers[samples.bar_indices] - 1) * BLOCK_COUNT // date_numbers[-1]


@np.errstate(all="ignore")
def score_blocks(
    block_sums: np.ndarray, compute_scores: Callable[[np.ndarray], np.ndarray]
) -> ValidationScore:
    """Score the total of `block_sums` (..., blocks), and that total less each block.

    `compute_scores` maps such sums to one score for each position on their last axis.
    """
    total = block_sums.sum(axis=-1, keepdims=True)
    score, *jackknife_scores = compute_scores(np.concatenate([total, total - block_sums], -1)).tolist()
    return (
        ValidationScore(score, jackknife_scores) if score < WORST_SCORE else ValidationScore(WORST_SCORE, [])
    )


def compute_gain_error(first_jackknife: Sequence[float], second_jackknife: Sequence[float]) -> float:
    """Return the standard error of the difference between two scores on the same validation dates.

    `first_jackknife` and `second_jackknife` are their jackknife scores. It is 0 if either has none.
    """
    if not (len(first_jackknife) and len(second_jackknife)):
        return 0
    differences = np.subtract(first_jackknife, second_jackknife)
    return float(np.sqrt((len(differences) - 1) * differences.var()))


@np.errstate(all="ignore")
def score_neutral_ic(forecasts: np.ndarray, samples: Samples) -> list[ValidationScore]:
    """Score `forecasts` (candidates, horizons, samples) of the tradable returns of `samples`.

    The score is 1 minus the signed square of the neutral IC, averaged over the dates and then over the
    horizons, since the allocator trades them all.
    """
    styles = get_table_rows(samples)[0].styles
    assert styles, "A model with a factor stage has a feature table with style exposures."
    outcomes = samples.blend_tradable_targets(neutrality=1, rank_weight=0)
    bar_indices, asset_indices = samples.panel_indices
    cell_order = np.lexsort((asset_indices, bar_indices))
    cell_order = cell_order[np.isfinite(outcomes[cell_order]).any(axis=1)]
    mask = np.zeros(styles.weights.shape, bool)
    mask[bar_indices[cell_order], asset_indices[cell_order]] = True
    regression = StyleRegression(styles, CrossSection(mask), NEUTRALIZED_STYLES)
    is_in_block = np.zeros((BLOCK_COUNT, len(mask)))
    is_in_block[assign_blocks(samples), bar_indices] = 1

    def standardize_residuals(values: np.ndarray) -> np.ndarray:
        residuals = regression.compute_residuals(values[cell_order].astype(float))
        norms = np.sqrt(regression.compute_inner_products(residuals, residuals))
        return residuals / regression.cells.broadcast_to_cells(norms)

    def compute_scores(sums: np.ndarray) -> np.ndarray:
        ic_sums, date_counts = sums
        ic = (ic_sums / np.maximum(date_counts, 1)).mean(axis=0)
        return 1 - ic * abs(ic)

    outcome_residuals = [standardize_residuals(np.nan_to_num(column)) for column in outcomes.T]
    scores = []
    for candidate in forecasts:
        residuals = map(standardize_residuals, candidate)
        ics = np.array([*map(regression.compute_inner_products, residuals, outcome_residuals, strict=True)])
        has_ic = np.isfinite(ics) & (regression.cells.counts > 0)
        block_sums = np.einsum("bt,sht->shb", is_in_block, [np.where(has_ic, ics, 0), has_ic])
        scores.append(score_blocks(block_sums, compute_scores))
    return scores
