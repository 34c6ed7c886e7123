"""The point-in-time style model, shared by the verdict, the attribution and forecast shrinkage."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from datafeeds.cross_section import MIN_CROSS_SECTION_SIZE, CrossSection, compute_expanding_means
from datafeeds.trading.conditions import TradingConditions, fill_forward
from datafeeds.trading.rolling import compute_rolling_mean

STYLES = ("beta", "volatility", "momentum", "size", "reversal")
NEUTRALIZED_STYLES = STYLES[:4]
"""The styles that do not count as skill. Short-term reversal is what next-day models mostly find."""
MAX_YEAR_BARS, MIN_YEAR_BARS = 250, 50
"""The bounds on the one-year lookback, which matter for intraday and monthly bars."""
REVERSAL_BARS = 5
MIN_VOLATILITY_TO_MEAN = 0.1
"""The floor on an asset's volatility, as a fraction of the members' mean, which bounds its weight."""
MIN_STYLE_CORRELATION = 0.9
"""A narrow cross-section is neutralized only to a style that has this mean correlation with the scores."""
MIN_MOMENTUM_CORRELATION, MIN_MOMENTUM_CHANGE_CORRELATION = 0.8, 0.4
"""A lasting true premium creates momentum, so scores must also track its changes to count as that style."""
MIN_ASSETS_PER_SECTOR = 2
_RANK_TOLERANCE = 1e-10


class StylePanels(NamedTuple):
    """What a `StyleRegression` reads of a `StyleModel`, in low precision and without the prices."""

    exposures: dict[str, np.ndarray]
    weights: np.ndarray
    sector_names: np.ndarray
    sector_ids: np.ndarray

    def select_bars(self, bar_slice: slice) -> StylePanels:
        """Return the panels restricted to the bars in `bar_slice`."""
        exposures = {style: panel[bar_slice] for style, panel in self.exposures.items()}
        return self._replace(exposures=exposures, weights=self.weights[bar_slice])


class StyleModel:
    """Each asset's style exposures and sector. Row `t` of a panel depends only on bars up to `t`."""

    def __init__(self, conditions: TradingConditions, year_bars: int | None = None) -> None:
        """Measure the market of `conditions`. A year is `year_bars` long, or as long as the market's."""
        self.conditions, self.market = conditions, conditions.market
        self._year_bars = year_bars or int(
            np.clip(self.market.periods_per_year, MIN_YEAR_BARS, MAX_YEAR_BARS)
        )
        self._quarter_bars = round(0.24 * self._year_bars)
        sectors = [self.market.sectors.get(symbol, "") for symbol in self.market.symbols]
        self.sector_names, self.sector_ids = np.unique(sectors, return_inverse=True)

    @cached_property
    def exposures(self) -> dict[str, np.ndarray]:
        """A (bars, assets) panel for each of `STYLES`, z-scored over each bar's members; 0 if unknown.

        Beta is measured over a year, log volatility and log traded value (size) over a quarter, momentum
        over a year less its last month, and reversal is minus the return of the last `REVERSAL_BARS`.
        """
        month_bars, log_returns = self._quarter_bars // 3, np.log1p(self._get_returns())
        momentum = compute_rolling_mean(log_returns, self._year_bars - month_bars, 2 * month_bars)
        lagged_momentum = np.full(momentum.shape, np.nan)
        lagged_momentum[month_bars:] = momentum[:-month_bars]
        traded_value = np.where(self.market.traded_value > 0, self.market.traded_value, np.nan)
        return {
            "beta": self._standardize(self._estimate_betas()),
            "volatility": self._standardize(np.log(self._volatility)),
            "momentum": self._standardize(lagged_momentum),
            "size": self._standardize(
                np.log(compute_rolling_mean(traded_value, self._quarter_bars, month_bars))
            ),
            "reversal": self._standardize(-compute_rolling_mean(log_returns, REVERSAL_BARS, 1)),
        }

    @cached_property
    def weights(self) -> np.ndarray:
        """The inverse variances that weight the cross-sectional regressions, shape (bars, assets)."""
        volatility = self._volatility
        return np.where(np.isnan(volatility), self.conditions.volatility, volatility) ** -2.0

    def extract_panels(self) -> StylePanels:
        """Return the `NEUTRALIZED_STYLES`, the weights and the sectors, in a form that is cheap to share."""
        exposures = {style: self.exposures[style].astype(np.float16) for style in NEUTRALIZED_STYLES}
        return StylePanels(exposures, self.weights.astype(np.float32), self.sector_names, self.sector_ids)

    @cached_property
    def _members(self) -> CrossSection:
        return CrossSection(self.market.member & self.conditions.is_traded)

    @cached_property
    def _volatility(self) -> np.ndarray:
        """The standard deviation of the last quarter's returns, floored; NaN while they are too few."""
        returns, window = self._get_returns(), self._quarter_bars
        mean, mean_square = (compute_rolling_mean(returns**power, window, window // 3) for power in (1, 2))
        volatility = fill_forward(np.sqrt(np.maximum(mean_square - mean**2, 1e-12)))
        mean_volatility = np.nan_to_num(self._members.compute_means(self._members.take_cells(volatility)))
        return np.maximum(volatility, MIN_VOLATILITY_TO_MEAN * mean_volatility[:, None])

    def _get_returns(self) -> np.ndarray:
        """Return the simple close-to-close returns, with NaN on suspended bars."""
        return np.where(self.conditions.is_traded, self.conditions.returns, np.nan)

    def _estimate_betas(self) -> np.ndarray:
        """Return each asset's slope on the members' equal-weighted return over the last year."""
        returns = self._get_returns()
        market_returns = self._members.compute_means(self._members.take_cells(returns))[:, None] + 0 * returns
        mean, market_mean, cross_moment, market_square = (
            compute_rolling_mean(values, self._year_bars, self._quarter_bars)
            for values in (returns, market_returns, returns * market_returns, market_returns**2)
        )
        variance = market_square - market_mean**2
        return (cross_moment - mean * market_mean) / np.where(variance > 1e-16, variance, np.nan)

    def _standardize(self, panel: np.ndarray) -> np.ndarray:
        """Return `panel` as z-scores over each bar's members, with 0 for NaN and for a constant bar."""
        members, values = self._members, self._members.take_cells(panel)
        deviation = np.sqrt(members.compute_means(members.subtract_means(values) ** 2))
        deviation = np.where(deviation > 1e-9, deviation, np.nan)
        z_scores = (panel - members.compute_means(values)[:, None]) / deviation[:, None]
        return np.nan_to_num(z_scores).astype(np.float32)


class StyleRegression:
    """Each date's weighted least-squares regression of cell vectors on an intercept, sectors and styles.

    Attributes:
        weights: The inverse variance of each cell.
        parameter_counts: The number of coefficients on each date, shape (bars,).
    """

    def __init__(
        self,
        model: StyleModel | StylePanels,
        cells: CrossSection,
        styles: Sequence[str] = (),
        is_active: np.ndarray | None = None,
        use_sectors: bool = True,
    ) -> None:
        """Prepare the regressions over `cells` on the `styles` of `model`.

        `is_active`, shape (bars, styles), selects each date's regressors; by default, all. With
        `use_sectors`, each sector has its own intercept on dates with `MIN_ASSETS_PER_SECTOR` on average.
        """
        self.cells, self.weights = cells, cells.take_cells(model.weights)
        bar_count, sector_count = len(cells.counts), len(model.sector_names) if use_sectors else 1
        sector_ids = cells.take_cells(np.broadcast_to(model.sector_ids * use_sectors, cells.mask.shape))
        group_ids = cells.bar_indices * sector_count + sector_ids
        is_populated = np.bincount(group_ids, minlength=bar_count * sector_count) > 0
        group_counts = is_populated.reshape(bar_count, sector_count).sum(axis=1)
        has_sectors = cells.counts >= MIN_ASSETS_PER_SECTOR * group_counts
        self._group_ids = group_ids - sector_ids * cells.broadcast_to_cells(~has_sectors)
        self._group_weights = np.bincount(self._group_ids, self.weights)[self._group_ids]

        is_active = np.ones((bar_count, len(styles)), bool) if is_active is None else is_active
        self._regressors = [
            self.subtract_group_means(cells.take_cells(model.exposures[style]))
            * cells.broadcast_to_cells(is_active[:, style_index])
            for style_index, style in enumerate(styles)
        ]
        moments = np.zeros((bar_count, len(styles), len(styles)))
        for style_index, regressor in enumerate(self._regressors):
            moments[:, style_index] = self._compute_moments(regressor)
        self._inverse_moments = (
            np.linalg.pinv(moments, _RANK_TOLERANCE, hermitian=True) if styles else moments
        )
        style_counts = np.einsum("tij,tji->t", self._inverse_moments, moments).round()
        self.parameter_counts = np.where(has_sectors, group_counts, 1) + style_counts

    def subtract_group_means(self, values: np.ndarray) -> np.ndarray:
        """Return the cell vector `values` less the weighted mean of its date, or of its date and sector."""
        return (
            values
            - np.bincount(self._group_ids, self.weights * values)[self._group_ids] / self._group_weights
        )

    def compute_slopes(self, values: np.ndarray) -> np.ndarray:
        """Return the coefficients of the finite cell vector `values` on the styles, shape (bars, styles)."""
        return np.einsum("tij,tj->ti", self._inverse_moments, self._compute_moments(values))

    def compute_slope_sensitivities(self) -> np.ndarray:
        """Return the derivative of each style's slope by each cell's value, shape (styles, cells)."""
        sensitivities = np.zeros((len(self._regressors), len(self.weights)))
        for style_index, regressor in enumerate(self._regressors):
            sensitivities += self._inverse_moments[:, style_index].T.repeat(self.cells.counts, 1) * regressor
        return sensitivities * self.weights

    def compute_residuals(self, values: np.ndarray) -> np.ndarray:
        """Return the part of the finite cell vector `values` that the regressors do not explain."""
        residuals = self.subtract_group_means(values)
        for regressor, slopes in zip(self._regressors, self.compute_slopes(residuals).T, strict=True):
            residuals = residuals - regressor * self.cells.broadcast_to_cells(slopes)
        return residuals

    def compute_inner_products(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return each date's weighted sum of the products of the cell vectors `x` and `y`."""
        return self.cells.compute_sums(self.weights * x * y)

    def _compute_moments(self, values: np.ndarray) -> np.ndarray:
        """Return the inner products of `values` with each regressor, shape (bars, styles)."""
        moments = [self.compute_inner_products(regressor, values) for regressor in self._regressors]
        return np.reshape(moments, (len(moments), len(self.cells.counts))).T


@np.errstate(divide="ignore", invalid="ignore")
def select_controls(model: StyleModel | StylePanels, cells: CrossSection, scores: np.ndarray) -> np.ndarray:
    """Return which `NEUTRALIZED_STYLES` of `model` to remove from `scores`, shape (bars, styles).

    A date with `MIN_CROSS_SECTION_SIZE` of `cells` uses them all. On fewer assets, four styles would span
    nearly every ranking, so a style counts only once the scores have been little more than that style.
    """
    is_broad = cells.counts >= MIN_CROSS_SECTION_SIZE
    is_active = np.repeat(is_broad[:, None], len(NEUTRALIZED_STYLES), axis=1)
    if not cells.counts[~is_broad].any():
        return is_active

    def compute_mean_correlations(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        correlations = np.where(cells.counts > 2, cells.compute_correlations(x, y), np.nan)
        return np.abs(compute_expanding_means(correlations, np.isfinite(correlations)))

    def compute_rank_changes(values: np.ndarray) -> np.ndarray:
        ranks = cells.to_panel(cells.compute_ranks(values))
        return cells.take_cells(ranks - compute_expanding_means(ranks, np.isfinite(ranks))).round(9)

    for style_index, style in enumerate(NEUTRALIZED_STYLES):
        exposures = cells.take_cells(model.exposures[style])
        correlations = compute_mean_correlations(scores, exposures)
        if style == "momentum":
            changes = compute_rank_changes(scores), compute_rank_changes(exposures)
            tracks_changes = compute_mean_correlations(*changes) > MIN_MOMENTUM_CHANGE_CORRELATION
            is_active[:, style_index] |= tracks_changes & (correlations > MIN_MOMENTUM_CORRELATION)
        else:
            is_active[:, style_index] |= correlations > MIN_STYLE_CORRELATION
    return is_active
