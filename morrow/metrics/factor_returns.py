"""The returns of the market, the styles and the sectors, by which positions are attributed."""

import numpy as np
from scipy.sparse import csr_array

from datafeeds.cross_section import MIN_CROSS_SECTION_SIZE, CrossSection
from datafeeds.trading.styles import STYLES, StyleModel, StylePanels, StyleRegression

MAX_LEVERAGE = 0.8
"""The cap on a stock's influence on its own fitted return, which bounds its leave-one-out residual."""
CELLS_PER_BATCH = 100_000
SEGMENT_COUNT = 2


class FactorReturns:
    """Splits the returns after the close of `first_index` by the style `model`.

    Each bar has two segments, before and after its fill price, since an account holds different positions
    in each. Both are fractions of the previous close, so they add up to the bar's return.

    The market's return is the members' mean. Style returns are the slopes of `StyleRegression`. A sector's
    return is its members' mean net of both.

    Attributes:
        exposures: The styles at each previous close, a (bars, assets) panel for each of `STYLES`.
        market: Shape (segments, bars).
        styles: Shape (segments, bars, styles).
        sectors: Shape (segments, bars, sectors).
    """

    def __init__(self, model: StyleModel, first_index: int) -> None:
        self.model, self._first_index, conditions = model, first_index, model.conditions
        self.exposures = [model.exposures[style][first_index:-1] for style in STYLES]
        bar_count, asset_count = shape = self.exposures[0].shape
        sector_count = len(model.sector_names)
        self._sector_matrix = csr_array(np.eye(sector_count)[model.sector_ids])
        self.market = np.zeros((SEGMENT_COUNT, bar_count))
        self.styles = np.zeros((SEGMENT_COUNT, bar_count, len(STYLES)))
        self.sectors = np.zeros((SEGMENT_COUNT, bar_count, sector_count))
        self._residuals = np.zeros((SEGMENT_COUNT, *shape), np.float32)
        self._influences = np.zeros((len(STYLES) + 1, *shape), np.float32)
        """The derivative of each style's, then the sector's, part of a stock's return by that return."""

        is_priced = model.market.member[first_index:-1] & conditions.is_traded[first_index + 1 :]
        is_priced &= np.isfinite(conditions.previous_close[first_index + 1 :])
        # A return across a suspension spans several bars, so it counts only on a bar that has no other.
        is_consecutive = is_priced & conditions.is_traded[first_index:-1]
        self._mask = np.where(is_consecutive.any(axis=1, keepdims=True), is_consecutive, is_priced)
        batch_bar_count = max(1, CELLS_PER_BATCH // asset_count)
        for start in range(0, bar_count, batch_bar_count):
            self._estimate_batch(slice(start, start + batch_bar_count))

    def sum_by_sector(self, panel: np.ndarray) -> np.ndarray:
        """Return the sum of `panel`, shape (bars, assets), over each sector's assets."""
        return panel @ self._sector_matrix

    def compute_style_exposures(self, weights: np.ndarray) -> np.ndarray:
        """Return the exposures of `weights`, shape (bars, assets), as (bars, styles)."""
        return _sum_products(weights, self.exposures)

    def attribute_returns(self, segment_weights: list[np.ndarray]) -> np.ndarray:
        """Return each bar's return from the market, each style and each sector, shape (bars, factors).

        `segment_weights` holds a (bars, assets) panel for each segment. A regression on N stocks with K
        factors absorbs K / N of any stock's own alpha. So active positions earn factor returns that are
        estimated without the stock itself, and its alpha stays specific.
        """
        market, styles, sectors, own_returns = map(
            np.zeros_like, (self.market[0], self.styles[0], self.sectors[0], segment_weights[0])
        )
        member_counts = np.maximum(self._mask.sum(axis=1), 1)
        for segment, weights in enumerate(segment_weights):
            market += weights.sum(axis=1) * self.market[segment]
            styles += self.compute_style_exposures(weights) * self.styles[segment]
            sectors += self.sum_by_sector(weights) * self.sectors[segment]
            equal_weights = weights.sum(axis=1, where=self._mask) / member_counts
            own_returns += (weights - equal_weights[:, None]) * self._residuals[segment]
        styles -= _sum_products(own_returns, list(self._influences[:-1]))
        sectors -= self.sum_by_sector(own_returns * self._influences[-1])
        return np.column_stack([market, styles, sectors])

    def _estimate_batch(self, rows: slice) -> None:
        """Estimate the factor returns, influences and leave-one-out residuals of the bars in `rows`."""
        model, mask = self.model, self._mask[rows]
        start = self._first_index + rows.start
        decision_bars, return_bars = slice(start, start + len(mask)), slice(start + 1, start + 1 + len(mask))
        cells, styles = CrossSection(mask), {style: model.exposures[style][decision_bars] for style in STYLES}
        panels = StylePanels(styles, model.weights[decision_bars], model.sector_names, model.sector_ids)
        is_active = np.repeat(cells.counts[:, None] >= MIN_CROSS_SECTION_SIZE, len(STYLES), axis=1)
        regression = StyleRegression(panels, cells, STYLES, is_active)
        exposures = np.array([cells.take_cells(panel[rows]) for panel in self.exposures])

        sector_count = len(model.sector_names)
        group_ids = cells.bar_indices * sector_count + model.sector_ids[np.nonzero(mask)[1]]
        group_sizes = np.bincount(group_ids, minlength=len(mask) * sector_count)
        has_peers = (group_sizes > 1) & (sector_count > 1)

        def compute_sector_means(values: np.ndarray) -> np.ndarray:
            return np.bincount(group_ids, values, len(group_sizes)) / np.maximum(group_sizes, 1) * has_peers

        sensitivities = regression.compute_slope_sensitivities()
        market_influence = 1 / cells.broadcast_to_cells(cells.counts)
        sector_influence = has_peers[group_ids] * (1 / group_sizes[group_ids] - market_influence)
        for exposure, sensitivity in zip(exposures, sensitivities, strict=True):
            sector_influence -= compute_sector_means(exposure)[group_ids] * sensitivity
        influences = np.vstack([exposures * sensitivities, sector_influence])
        for panel, influence in zip(self._influences, influences, strict=True):
            panel[rows][mask] = influence
        leverage = np.minimum(market_influence + influences.sum(axis=0), MAX_LEVERAGE)

        conditions = model.conditions
        previous_close, fill_price, close = (
            cells.take_cells(panel[return_bars])
            for panel in (conditions.previous_close, conditions.fill_price, conditions.last_close)
        )
        segments = (fill_price - previous_close) / previous_close, (close - fill_price) / previous_close
        for segment, returns in enumerate(segments):
            market_returns = np.nan_to_num(cells.compute_means(returns))
            slopes = regression.compute_slopes(returns)
            residuals = returns - cells.broadcast_to_cells(market_returns)
            residuals -= np.einsum("kc,ck->c", exposures, slopes[cells.bar_indices])
            sector_returns = compute_sector_means(residuals)
            self.market[segment, rows], self.styles[segment, rows] = market_returns, slopes
            self.sectors[segment, rows] = sector_returns.reshape(len(mask), sector_count)
            self._residuals[segment, rows][mask] = (residuals - sector_returns[group_ids]) / (1 - leverage)


def _sum_products(weights: np.ndarray, panels: list[np.ndarray]) -> np.ndarray:
    """Return each bar's inner product of `weights` with each of `panels`, shape (bars, panels)."""
    return np.column_stack([np.einsum("ta,ta->t", weights, panel) for panel in panels])
