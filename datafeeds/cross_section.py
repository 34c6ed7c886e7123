"""Cross-sectional statistics: reductions over the assets of each date."""

import math
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

MIN_CROSS_SECTION_SIZE, FULL_CROSS_SECTION_SIZE = 10, 50
_BLOCK_CELLS = 400_000
_INDEX_MASK = (1 << 20) - 1
"""The low bits of a sort key, which hold the cell's index within its date."""
_MAX_SORT_KEY = np.iinfo(np.int64).max


def compute_breadth(asset_counts: np.ndarray | float) -> np.ndarray:
    """Return a weight for cross-sections of `asset_counts` assets: 0 up to 10, rising linearly to 1 at 50."""
    return np.clip(
        (asset_counts - MIN_CROSS_SECTION_SIZE) / (FULL_CROSS_SECTION_SIZE - MIN_CROSS_SECTION_SIZE), 0, 1
    )


def compute_expanding_means(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the expanding mean from per-date `totals` and `counts`; NaN until a count is positive."""
    cumulative_counts = counts.cumsum(axis=0)
    return np.nancumsum(totals, axis=0) / np.where(cumulative_counts > 0, cumulative_counts, np.nan)


class BarBlock(NamedTuple):
    """A range of bars, the range of their cells in a cell vector, and their cross-section."""

    bar_slice: slice
    cell_slice: slice
    cross_section: CrossSection


class CrossSection:
    """Per-date reductions over the masked cells of a panel, stored as one vector in date order.

    A date's sum reads only that date's cells, so an asset that lists later cannot change its rounding.

    Attributes:
        mask: The selected cells, shape (bars, assets).
        counts: The number of selected cells on each date, shape (bars,).
    """

    def __init__(self, mask: np.ndarray) -> None:
        self.mask = mask
        self.counts = mask.sum(axis=1)
        self._date_offsets = self.counts.cumsum() - self.counts

    @cached_property
    def bar_indices(self) -> np.ndarray:
        """The bar index of each cell, shape (cells,)."""
        return self.broadcast_to_cells(np.arange(len(self.counts)))

    @cached_property
    def _column_major_indices(self) -> np.ndarray:
        """The flat index of each cell in a column-major panel. It gathers four times as fast as `mask`."""
        bar_count, asset_count = self.mask.shape
        return np.arange(self.mask.size).reshape(asset_count, bar_count).T[self.mask]

    @cached_property
    def _left_aligned_mask(self) -> np.ndarray:
        """A mask with each date's cells in its first columns, shape (bars, largest count)."""
        return np.arange(self.counts.max(initial=0)) < self.counts[:, None]

    def split_into_blocks(self, start_index: int) -> list[BarBlock]:
        """Split the bars into blocks that fit in the CPU cache, one of which begins at `start_index`."""
        bar_count, asset_count = self.mask.shape
        start_indices = sorted({*range(0, bar_count, math.ceil(_BLOCK_CELLS / asset_count)), start_index})
        cell_offsets = np.append(0, self.counts.cumsum())
        return [
            BarBlock(
                slice(start, end), slice(*cell_offsets[[start, end]]), CrossSection(self.mask[start:end])
            )
            for start, end in pairwise([*start_indices, bar_count])
        ]

    def take_cells(self, panel: np.ndarray) -> np.ndarray:
        """Return the selected cells of `panel`, shape (bars, assets), as a vector."""
        if panel.shape == self.mask.shape and not panel.flags.c_contiguous and panel.flags.f_contiguous:
            return panel.T.take(self._column_major_indices)
        return panel[self.mask]

    def to_panel(self, values: np.ndarray) -> np.ndarray:
        """Scatter the cell vector `values` into a (bars, assets) panel that is NaN elsewhere."""
        panel = np.full(self.mask.shape, np.nan, values.dtype)
        panel[self.mask] = values
        return panel

    def broadcast_to_cells(self, date_values: np.ndarray) -> np.ndarray:
        """Repeat each of `date_values`, shape (bars,), once for each cell of its date."""
        return date_values.repeat(self.counts)

    def compute_sums(self, values: np.ndarray) -> np.ndarray:
        """Return each date's sum of the cell vector `values`."""
        sums, has_cells = np.zeros(len(self.counts)), self.counts > 0
        sums[has_cells] = np.add.reduceat(np.asarray(values, float), self._date_offsets[has_cells])
        return sums

    def compute_means(self, values: np.ndarray) -> np.ndarray:
        """Return each date's mean of the non-NaN `values`, or NaN if it has none."""
        totals, counts = self.compute_sums_and_counts(values)
        return totals / np.where(counts > 0, counts, np.nan)

    def compute_running_means(self, values: np.ndarray) -> np.ndarray:
        """Return the mean of all non-NaN `values` up to and including each date."""
        return compute_expanding_means(*self.compute_sums_and_counts(values))

    def subtract_means(self, values: np.ndarray) -> np.ndarray:
        """Return the cell vector `values` minus the mean of each cell's date."""
        return values - self.broadcast_to_cells(self.compute_means(values))

    def compute_ranks(self, values: np.ndarray) -> np.ndarray:
        """Return the rank of each of `values` within its date, scaled to (-0.5, 0.5).

        Values that agree in their first 32 mantissa bits tie and share their mean rank. NaN stays NaN.
        """
        # Sorting keys that end in the cell's index takes half as long as `argsort`.
        missing_indices = np.flatnonzero(np.isnan(values))
        offsets = self.broadcast_to_cells(self._date_offsets)
        indices, keys = np.arange(len(values)) - offsets, _convert_to_sort_keys(values, missing_indices)
        keys |= indices
        rows = np.full(self._left_aligned_mask.shape, _MAX_SORT_KEY)
        rows[self._left_aligned_mask] = keys
        rows.sort(axis=1)
        keys = rows[self._left_aligned_mask]
        offsets += keys & _INDEX_MASK
        keys &= ~_INDEX_MASK
        ranks = np.empty(len(values))
        ranks[offsets] = _compute_sorted_ranks(keys, indices)
        ranks[missing_indices] = np.nan
        ranks /= self.broadcast_to_cells(self.count_valid_cells(missing_indices).astype(float))
        return np.subtract(ranks, 0.5, out=ranks)

    def compute_correlations(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return each date's Pearson correlation of cell vectors `x` and `y`; NaN if either is constant."""
        sums_of_squares = [self.compute_sums(np.square(self.subtract_means(values))) for values in (x, y)]
        has_variance = (sums_of_squares[0] > 1e-20 * self.compute_sums(x * x)) & (
            sums_of_squares[1] > 1e-20 * self.compute_sums(y * y)
        )
        cross_products = self.compute_sums(self.subtract_means(x) * self.subtract_means(y))
        return cross_products / np.sqrt(np.where(has_variance, np.prod(sums_of_squares, 0), np.nan))

    def compute_sums_and_counts(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each date's sum and count of the non-NaN `values`."""
        missing_indices = np.flatnonzero(np.isnan(values))
        if len(missing_indices):
            values = values.copy()
            values[missing_indices] = 0
        return self.compute_sums(values), self.count_valid_cells(missing_indices)

    def count_valid_cells(self, missing_indices: np.ndarray) -> np.ndarray:
        """Return each date's number of cells, less those among the ascending `missing_indices`."""
        start_indices, end_indices = self._date_offsets, self._date_offsets + self.counts
        return self.counts - (
            missing_indices.searchsorted(end_indices) - missing_indices.searchsorted(start_indices)
        )


def _convert_to_sort_keys(values: np.ndarray, missing_indices: np.ndarray) -> np.ndarray:
    """Return int64 keys in the order of `values`, the largest at `missing_indices`, with the low bits 0."""
    keys = np.add(values, 0.0, dtype=float).view(np.int64)  # The addition turns -0.0 into 0.0.
    keys ^= (keys >> 63) & _MAX_SORT_KEY  # The bits of negative floats are in descending order.
    keys[missing_indices] = _MAX_SORT_KEY
    return np.bitwise_and(keys, ~_INDEX_MASK, out=keys)


def _compute_sorted_ranks(keys: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return `indices` + 0.5, averaged over each run of equal `keys`. The indices restart on each date."""
    ranks, equals_previous = indices + 0.5, np.zeros(len(keys) + 1, bool)
    equals_previous[1:-1] = (keys[1:] == keys[:-1]) & (indices[1:] > 0)
    first_indices, last_indices = np.flatnonzero(np.diff(equals_previous)).reshape(-1, 2).T
    mean_ranks = (ranks[first_indices] + ranks[last_indices]) / 2
    ranks[equals_previous[:-1] | equals_previous[1:]] = mean_ranks.repeat(last_indices - first_indices + 1)
    return ranks
