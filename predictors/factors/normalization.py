"""Point-in-time normalization of factors: an expanding z-score and a cross-sectional rank of each."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain
from weakref import WeakKeyDictionary

import numpy as np

from datafeeds.cross_section import MIN_CROSS_SECTION_SIZE, BarBlock, CrossSection
from datafeeds.market import Market
from predictors.factors.library import LIBRARY, LIBRARY_SIZE
from predictors.factors.panels import FactorPanels
from predictors.factors.rolling import Panel

FACTOR_PREFIX, RANK_SUFFIX = "factor:", ":rank"
"""A factor's two forms are called `factor:NAME` and `factor:NAME:rank`."""
QUANTIZATION_STEP = 0.04
"""Factors are stored as int8 multiples of this step, so that thousands of assets fit in memory."""
_MAX_QUANTIZED_VALUE = 125
_MEAN_DEVIATION_TO_STD = 1.25  # The standard over the mean absolute deviation of a normal distribution.
_MIN_LIBRARY_STD = 1e-9
_MAX_THREAD_COUNT = 3  # One thread computes all the panels, which takes a third as long as normalizing them.


@dataclass(frozen=True, eq=False)
class FactorMatrix:
    """Normalized and quantized factors for every (bar, asset) cell of a cross-section."""

    names: tuple[str, ...]
    first_bar_indices: np.ndarray
    """The bar index of each factor's first nonzero value, shape (factors,)."""
    quantized_values: np.ndarray
    """Values in units of `QUANTIZATION_STEP`, int8 of shape (cells, factors). A missing value is 0."""

    def select_columns(self, names: tuple[str, ...]) -> FactorMatrix:
        """Return the factors called `names`, in that order."""
        if names == self.names:
            return self
        column_indices = [self.names.index(name) for name in names]
        return FactorMatrix(
            names, self.first_bar_indices[column_indices], self.quantized_values.take(column_indices, axis=1)
        )

    def append_columns(self, other: FactorMatrix) -> FactorMatrix:
        """Return these factors followed by those of `other`, which must cover the same cells."""
        if not other.names:
            return self
        first_bar_indices = np.concatenate([self.first_bar_indices, other.first_bar_indices])
        return FactorMatrix(
            self.names + other.names,
            first_bar_indices,
            np.hstack([self.quantized_values, other.quantized_values]),
        )


_LIBRARY_CACHE: WeakKeyDictionary[Market, dict[int, FactorMatrix]] = WeakKeyDictionary()


def get_library_factors(
    market: Market, cross_section: CrossSection, start_index: int = 0, thread_count: int = 1
) -> FactorMatrix:
    """Return the normalized factor library of `market` for the cells of `cross_section`.

    Only bars from `start_index` on are included. The result is cached for each market and
    `start_index`, so all predictors share one computation, on up to `thread_count` threads.
    """
    factors_by_start = _LIBRARY_CACHE.setdefault(market, {})
    if start_index not in factors_by_start:
        library_cells = CrossSection(cross_section.mask)  # Its cached indices are freed with it.
        factors_by_start[start_index] = normalize_factors(
            _iter_library_panels(market),
            LIBRARY_SIZE,
            library_cells,
            _MIN_LIBRARY_STD,
            start_index,
            thread_count,
        )
    return factors_by_start[start_index]


def clear_library_cache(market: Market) -> None:
    """Release the cached factor library of `market`.

    It is the largest object in a run's memory, and only forecasting needs it.
    """
    _LIBRARY_CACHE.pop(market, None)


def normalize_factors(
    panels: Iterable[tuple[str, Panel]],
    panel_count: int,
    cross_section: CrossSection,
    min_std: float = 0,
    start_index: int = 0,
    thread_count: int = 1,
) -> FactorMatrix:
    """Return each panel as an expanding z-score and as a cross-sectional rank, quantized to int8.

    A form that never has a value is omitted, as the rank of a single asset is.

    Args:
        panels: Pairs of a factor name and its values, shape (bars, assets).
        panel_count: The number of `panels`, which may be a generator.
        cross_section: The (bar, asset) cells to normalize.
        min_std: A z-score is missing while the expanding standard deviation is at most this.
        start_index: The first bar to rank and return; a late one is far faster. If it is
            positive, an all-zero form is kept, since it may have had values on earlier bars.
        thread_count: The largest number of panels that are normalized at the same time.
    """
    blocks = cross_section.split_into_blocks(start_index)
    output_blocks = [block for block in blocks if block.bar_slice.start >= start_index]
    buffers = [
        np.empty((2 * panel_count, block.cross_section.counts.sum()), np.int8) for block in output_blocks
    ]
    first_bar_by_name: dict[str, int] = {}
    named_cells = ((name, cross_section.take_cells(panel)) for name, panel in panels)
    thread_count = min(thread_count, _MAX_THREAD_COUNT)
    with ThreadPoolExecutor(thread_count) as executor:
        normalize = partial(_normalize_cells, blocks=blocks, min_std=min_std, start_index=start_index)
        forms = executor.map(lambda entry: normalize(*entry), named_cells, buffersize=thread_count)
        for name, parts in chain.from_iterable(forms):
            nonzero_bars = (
                _find_first_nonzero_bar(block, part)
                for block, part in zip(output_blocks, parts, strict=True)
                if part.any()
            )
            if (first_bar_index := next(nonzero_bars, start_index or None)) is not None:
                for buffer, part in zip(buffers, parts, strict=True):
                    buffer[len(first_bar_by_name)] = part
                first_bar_by_name[name] = first_bar_index
    # Transpose, as training reads by cell. Each buffer is freed once copied, which limits peak memory.
    quantized_values = np.empty((cross_section.counts[start_index:].sum(), len(first_bar_by_name)), np.int8)
    for part in np.split(
        quantized_values, np.cumsum([buffer.shape[1] for buffer in buffers[:-1]], dtype=int)
    ):
        part[:] = buffers.pop(0)[: len(first_bar_by_name)].T
    return FactorMatrix(
        tuple(first_bar_by_name), np.array([*first_bar_by_name.values()], int), quantized_values
    )


def _find_first_nonzero_bar(block: BarBlock, quantized_values: np.ndarray) -> int:
    """Return the bar index of the first nonzero cell of `quantized_values`, which cover `block`."""
    return block.bar_slice.start + int(block.cross_section.bar_indices[(quantized_values != 0).argmax()])


class _ExpandingMean:
    """The mean of all cells up to each bar, accumulated block by block, so there is no look-ahead."""

    def __init__(self) -> None:
        self._total_and_count = np.zeros((2, 1))

    def add_block(self, totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Add the `totals` and `counts` of each bar of the next block, and return the mean at those bars."""
        cumulative = np.hstack([self._total_and_count, [totals, counts]]).cumsum(axis=1)
        self._total_and_count = cumulative[:, -1:]
        totals, counts = cumulative[:, 1:]
        return totals / np.where(counts > 0, counts, np.nan)


@np.errstate(all="ignore")  # A thread does not inherit its caller's error state.
def _normalize_cells(
    name: str, values: np.ndarray, blocks: list[BarBlock], min_std: float, start_index: int
) -> list[tuple[str, list[np.ndarray]]]:
    """Return the name of each form of the factor `name`, and its quantized blocks from `start_index`.

    Overwrites the cell vector `values`.
    """
    is_missing = ~np.isfinite(values)
    if is_missing.all():
        return []
    mean, mean_deviation = _ExpandingMean(), _ExpandingMean()
    z_scores, ranks = [], []
    for bar_slice, cell_slice, cross_section in blocks:
        cells, missing_indices = values[cell_slice], np.flatnonzero(is_missing[cell_slice])
        counts = cross_section.count_valid_cells(missing_indices)
        cells[missing_indices] = 0
        deviations = cross_section.broadcast_to_cells(
            mean.add_block(cross_section.compute_sums(cells), counts)
        )
        np.subtract(cells, deviations, out=deviations)[missing_indices] = 0
        totals = cross_section.compute_sums(np.abs(deviations))
        stds = _MEAN_DEVIATION_TO_STD * mean_deviation.add_block(totals, counts)
        if bar_slice.start >= start_index:
            scales = 1 / np.where(stds > min_std, stds, np.inf)
            z_scores.append(_quantize_values(deviations, scales, cross_section))
            ranks.append(_compute_quantized_ranks(cells, missing_indices, cross_section))
    return [(FACTOR_PREFIX + name, z_scores), (FACTOR_PREFIX + name + RANK_SUFFIX, ranks)]


def _compute_quantized_ranks(
    values: np.ndarray, missing_indices: np.ndarray, cross_section: CrossSection
) -> np.ndarray:
    """Return the cross-sectional ranks of `values`, which it overwrites, with unit variance.

    They are 0 at `missing_indices`, and on bars with too few assets.
    """
    scales = np.sqrt(12) * (cross_section.counts >= MIN_CROSS_SECTION_SIZE)
    if not scales.any():
        return np.zeros(len(values), np.int8)
    values[missing_indices] = np.nan
    ranks = cross_section.compute_ranks(values)
    ranks[missing_indices] = 0
    return _quantize_values(ranks, scales, cross_section)


def get_base_feature_name(name: str) -> str:
    """Strip the factor prefix and the rank and change suffixes from the feature `name`.

    A factor's two forms share the result, as do the features of one exogenous series.
    """
    return name.removeprefix(FACTOR_PREFIX).removesuffix(RANK_SUFFIX).removesuffix(":change")


def _iter_library_panels(market: Market) -> Iterator[tuple[str, Panel]]:
    """Yield the name and the raw panel of each library factor of `market`, at each of its windows."""
    panels = FactorPanels(market)
    for name, (compute_factor, parameters) in LIBRARY.items():
        yield from ((f"{name}_{parameter}", compute_factor(panels, parameter)) for parameter in parameters)


def _quantize_values(values: np.ndarray, scales: np.ndarray, cross_section: CrossSection) -> np.ndarray:
    """Return the cells `values` times their bar's `scales`, as clipped int8 multiples of `QUANTIZATION_STEP`.

    Overwrites `values`, which must be finite.
    """
    values *= cross_section.broadcast_to_cells(scales / QUANTIZATION_STEP)
    quantized = np.rint(values, out=values).clip(-_MAX_QUANTIZED_VALUE, _MAX_QUANTIZED_VALUE, out=values)
    return quantized.astype(np.int8)
