"""Target definitions and training labels.

The market's return is one noisy number per date, repeated for every asset. In a broad universe it is
removed from the labels, so that it does not dominate the cross-sectional differences.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from datafeeds.cross_section import CrossSection, compute_breadth
from datafeeds.trading.conditions import TradingConditions
from datafeeds.trading.styles import NEUTRALIZED_STYLES, StylePanels, StyleRegression
from predictors.factors.rolling import round_to_grid
from predictors.inputs.bars import TARGET_LIMIT, Bars
from predictors.inputs.sample_index import SampleIndex

_MIN_PRICE_RATIO = 0.01
_RANK_WEIGHT = 0.75
_MAX_Z_SCORE = 4


@dataclass(frozen=True)
class Target:
    """The quantity that a model forecasts: by default, the next log return over trailing volatility.

    The papers forecast the next price instead, min-max scaled by the asset's past range or by the range
    of the sample's window.
    """

    scaled_by: Literal["volatility", "past range", "window range"] = "volatility"
    horizons: tuple[int, ...] = ()
    """The holding periods, in bars, of additional outputs: tradable fill-to-fill returns."""
    centred: bool = False
    """Whether the past median is subtracted from each feature and the price after min-max scaling.

    A network's biases can undo that, but all-positive features give a unit's weights gradients of one sign,
    which slows training.
    """

    @property
    def is_price(self) -> bool:
        """Whether the target is a scaled price rather than a return."""
        return self.scaled_by != "volatility"

    def to_log_returns(self, predicted: np.ndarray, scale: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """Convert `predicted` from target units to log returns.

        For a return target this is `predicted` × `scale`. For a price, the ratio of the next close to the
        current one is `centre` + `scale` × `predicted`.
        """
        if self.is_price:
            return np.log(np.maximum(centre + predicted * scale, _MIN_PRICE_RATIO))
        return predicted * scale


class LabelTable(NamedTuple):
    """The labels of each row of a `FeatureTable`."""

    next_close: np.ndarray
    """Shape (rows, 3): the target, and the scale and centre that convert it to a return."""
    tradable: np.ndarray
    """Shape (rows, horizons). NaN where the entry could not have been filled."""
    tradable_scale: np.ndarray
    """The one-bar return that corresponds to a tradable label of 1."""
    neutral_shifts: np.ndarray
    """Shape (rows, 2, horizons): what turns `tradable` into the rank or the z-score of the return net of
    styles. It has no horizons if the table has no styles."""


def compute_next_close_targets(bars: Bars) -> np.ndarray:
    """Return each next log return of `bars` over the trailing volatility, winsorized; 0 for the last bar."""
    return (np.append(bars.returns, 0)[1:] / bars.volatility).clip(-TARGET_LIMIT, TARGET_LIMIT)


def compute_cell_returns(conditions: TradingConditions, horizon: int, cells: CrossSection) -> np.ndarray:
    """Return the tradable log returns over `horizon` bars under `conditions` at `cells`, rounded."""
    return round_to_grid(cells.take_cells(conditions.compute_tradable_returns(horizon))).astype(np.float32)


def build_labels(
    sample_index: SampleIndex,
    all_cells: CrossSection,
    all_row_indices: np.ndarray,
    target: np.ndarray,
    volatility: np.ndarray,
    returns_by_horizon: Mapping[int, np.ndarray],
    styles: StylePanels | None,
    start_index: int = 0,
) -> LabelTable:
    """Return the labels for each row of `sample_index`, given its next-close `target` and its `volatility`.

    `returns_by_horizon` holds the tradable log returns at `all_cells`, whose rows are `all_row_indices`. The
    style-neutral labels need `styles`. Only the labels from bar `start_index` on are valid.
    """
    row_count, horizon_count = len(target), len(returns_by_horizon)
    next_close = np.stack([target, volatility, np.broadcast_to(1, row_count)], axis=1, dtype=np.float32)
    tradable, scale = np.full((row_count, horizon_count), np.nan, np.float32), volatility.astype(np.float32)
    neutral_shifts = np.zeros((row_count, 2, horizon_count if styles else 0), np.float16)
    for bar_slice, cell_slice, cells in all_cells.split_into_blocks(start_index):
        if not horizon_count or bar_slice.start < start_index:
            continue
        row_indices, breadth = (
            all_row_indices[cell_slice],
            cells.broadcast_to_cells(compute_breadth(cells.counts)),
        )
        cell_target, cell_volatility = target[row_indices], volatility[row_indices]
        # A suspended asset's next close is later than the others', so the mean excludes it.
        is_next_bar = sample_index.label_bar_index[row_indices] == sample_index.bar_index[row_indices] + 1
        market_target, market_volatility = (
            breadth * cells.broadcast_to_cells(np.nan_to_num(cells.compute_means(values)))
            for values in (np.where(is_next_bar, cell_target, np.nan), cell_volatility)
        )
        next_close[row_indices, 0] = cell_target - market_target
        scale[row_indices] = (1 - breadth) * cell_volatility + market_volatility
        for column_index, (horizon, cell_returns) in enumerate(returns_by_horizon.items()):
            log_returns = cell_returns[cell_slice].astype(float)
            returns = np.expm1(log_returns)
            # Ranks are robust, but they favour low volatility.
            rank, z_score = _standardize_cross_section(returns, cells)
            relative = _RANK_WEIGHT * rank + (1 - _RANK_WEIGHT) * z_score
            absolute = (log_returns / cell_volatility / np.sqrt(horizon)).clip(-TARGET_LIMIT, TARGET_LIMIT)
            # Cross-sectional scaling replaces scaling by volatility as the universe widens.
            tradable[row_indices, column_index] = absolute + breadth * (relative - absolute)
            if styles:
                residuals = _remove_styles(returns, cells, styles.select_bars(bar_slice))
                for form_index, neutral in enumerate(_standardize_cross_section(residuals, cells)):
                    shifts = np.nan_to_num(breadth * (neutral - relative), copy=False)
                    neutral_shifts[row_indices, form_index, column_index] = shifts
    return LabelTable(next_close, tradable, scale, neutral_shifts)


def _remove_styles(returns: np.ndarray, cross_section: CrossSection, styles: StylePanels) -> np.ndarray:
    """Return the cell vector `returns` net of each date's regression on `styles`. NaN stays NaN."""
    has_return, residuals, mask = (
        np.isfinite(returns),
        returns.copy(),
        np.zeros(cross_section.mask.shape, bool),
    )
    mask[cross_section.mask] = has_return
    regression = StyleRegression(styles, CrossSection(mask), NEUTRALIZED_STYLES)
    residuals[has_return] = round_to_grid(regression.compute_residuals(returns[has_return]))
    return residuals


def _standardize_cross_section(returns: np.ndarray, cross_section: CrossSection) -> tuple[np.ndarray, ...]:
    """Return the ranks and the clipped z-scores of `returns` within each date, both of unit variance."""
    centred = cross_section.subtract_means(returns)
    std = np.maximum(np.sqrt(cross_section.compute_means(centred**2)), 1e-12)
    z_score = (centred / cross_section.broadcast_to_cells(std)).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
    return np.sqrt(12) * cross_section.compute_ranks(returns), z_score
