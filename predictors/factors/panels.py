"""The base quantities of the factor library, as logarithms in panels of shape (bars, assets)."""

from functools import cached_property

import numpy as np
import pandas as pd
from scipy.linalg import eigh
from threadpoolctl import threadpool_limits

from datafeeds.cross_section import CrossSection
from datafeeds.market import Market
from datafeeds.trading.conditions import fill_forward
from predictors.factors.rolling import (
    Panel,
    compute_rolling_covariance,
    compute_rolling_std,
    round_to_grid,
    shift_values,
)

_BETA_WINDOW_BARS = 120
_PEER_WINDOW_BARS, _PEER_REFIT_BARS = 250, 20
_MAX_COMPONENTS, _ASSETS_PER_COMPONENT = 15, 10


class FactorPanels:
    """Log prices, log returns and derived panels of one `market`, column-major of shape (bars, assets).

    Attributes:
        open, high, low, close: Log prices relative to the asset's first close.
        traded_value: Log of the traded value in the account's currency.
        returns: Log returns from the last available close.
        universe: The cross-section of universe members that have a close on each bar.
    """

    def __init__(self, market: Market) -> None:
        self.market = market
        first_close = market.close[np.isfinite(market.close).argmax(axis=0), np.arange(len(market.symbols))]
        prices = (market.open, market.high, market.low, market.close)
        self.open, self.high, self.low, self.close = (
            _compute_rounded_log(price / first_close) for price in prices
        )
        self.traded_value = _compute_rounded_log(market.traded_value)
        self.returns = self.close - shift_values(np.asfortranarray(fill_forward(self.close)))
        self.universe = CrossSection(market.member & np.isfinite(market.close))

    # The next three are not cached: one subtraction is cheap, and a panel takes much memory.
    @property
    def overnight_returns(self) -> Panel:
        """The log return from the previous close to the open."""
        return self.returns - self.intraday_returns

    @property
    def intraday_returns(self) -> Panel:
        """The log return from the open to the close."""
        return self.close - self.open

    @property
    def high_low_range(self) -> Panel:
        """The log of the high over the low."""
        return self.high - self.low

    def compute_market_mean(self, panel: Panel) -> Panel:
        """Return each bar's mean of `panel` over the universe, broadcast to shape (bars, assets)."""
        return np.broadcast_to(
            self.universe.compute_means(self.universe.take_cells(panel))[:, None], panel.shape
        )

    def subtract_market_mean(self, panel: Panel) -> Panel:
        """Return `panel` minus each bar's mean over the universe."""
        return panel - self.compute_market_mean(panel)

    @cached_property
    def volatility(self) -> Panel:
        """The standard deviation of the last 60 log returns."""
        return compute_rolling_std(self.returns, 60)

    @cached_property
    def market_returns(self) -> Panel:
        """The equal-weighted log return of the universe, NaN where the asset has no return."""
        return self.compute_market_mean(self.returns) + 0 * self.returns

    @cached_property
    def beta(self) -> Panel:
        """The rolling market beta."""
        covariance = compute_rolling_covariance(self.returns, self.market_returns, _BETA_WINDOW_BARS)
        variance = compute_rolling_covariance(self.market_returns, self.market_returns, _BETA_WINDOW_BARS)
        return covariance / variance

    @cached_property
    def residual_returns(self) -> Panel:
        """The log return minus beta times the market return. An unknown beta counts as 1."""
        return self.returns - np.nan_to_num(self.beta, nan=1, posinf=1, neginf=1) * self.market_returns

    @cached_property
    def peer_returns(self) -> Panel:
        """The part of the residual return that the past year's leading principal components explain."""
        common_returns, residuals = np.full_like(self.close, np.nan), np.nan_to_num(self.residual_returns)
        with threadpool_limits(1):  # BLAS rounding depends on the thread count.
            for refit_index in range(_BETA_WINDOW_BARS, len(common_returns), _PEER_REFIT_BARS):
                past_residuals = residuals[max(0, refit_index - _PEER_WINDOW_BARS) : refit_index]
                has_history = np.count_nonzero(past_residuals, axis=0) > len(past_residuals) / 2
                asset_indices = np.flatnonzero(self.market.member[refit_index] & has_history)
                if component_count := min(_MAX_COMPONENTS, len(asset_indices) // _ASSETS_PER_COMPONENT):
                    next_bars = slice(refit_index, refit_index + _PEER_REFIT_BARS)
                    common_returns[next_bars, asset_indices] = _project_onto_components(
                        past_residuals[:, asset_indices], residuals[next_bars, asset_indices], component_count
                    )
        return common_returns + 0 * self.returns

    @cached_property
    def sector_returns(self) -> Panel:
        """The mean log return of the universe members in each asset's sector."""
        sectors = pd.Series([self.market.sectors.get(symbol) or None for symbol in self.market.symbols])
        returns = np.full_like(self.close, np.nan)
        for asset_indices in sectors.groupby(sectors).indices.values():
            sector_members = CrossSection(self.universe.mask[:, asset_indices])
            returns[:, asset_indices] = sector_members.compute_means(
                sector_members.take_cells(self.returns[:, asset_indices])
            )[:, None]
        return returns + 0 * self.returns


def _compute_rounded_log(values: Panel) -> Panel:
    """Return the log of `values` on the rounding grid, NaN where a value is not positive."""
    return np.asfortranarray(round_to_grid(np.log(np.where(values > 0, values, np.nan))))


def _project_onto_components(past_returns: Panel, next_returns: Panel, component_count: int) -> Panel:
    """Project `next_returns` onto the first `component_count` principal components of `past_returns`."""
    volatility = np.sqrt(np.square(past_returns).mean(axis=0))
    standardized = (past_returns / volatility).clip(-4, 4)
    leading_range = len(standardized) - component_count, len(standardized) - 1
    gram = (standardized @ standardized.T).astype(np.float32)
    components = eigh(gram, subset_by_index=leading_range)[1].T @ standardized
    components /= np.linalg.norm(components, axis=1, keepdims=True)
    # Unlike a matrix product, `matvec` rounds each bar in the same way however many bars follow it.
    scaled_returns = np.ascontiguousarray(next_returns / volatility)
    return np.matvec(components.T, np.matvec(components, scaled_returns)) * volatility
