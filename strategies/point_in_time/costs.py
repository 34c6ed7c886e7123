"""The transaction cost model, shared by the optimizer and the simulated fills."""

from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from datafeeds.market import Market
from datafeeds.trading.conditions import TradingConditions
from datafeeds.trading.liquidity import Liquidity
from datafeeds.trading.spreads import SpreadEstimates, estimate_spreads
from datafeeds.trading.styles import StyleModel
from strategies.point_in_time.estimate_cache import EstimateCache
from strategies.settings import TradingSettings

BPS = 1e-4
MAX_SLIPPAGE = 0.5
LOT_CASH_BUFFER = 0.01
"""The fraction of the value traded in lots that stays in cash, to absorb a move before the fill."""


@dataclass(frozen=True, eq=False)
class CostModel:
    """Commissions, spreads, market impact, financing rates and volume caps for one market."""

    conditions: TradingConditions
    settings: TradingSettings
    first_index: int
    """The bar index of the first decision."""
    estimates: EstimateCache = field(default_factory=EstimateCache)
    """The estimates that a sweep shares between the cost models of one `conditions`."""

    @classmethod
    def from_market(cls, market: Market, settings: TradingSettings, first_index: int) -> CostModel:
        """Build the cost model of `market` under `settings`, for decisions from bar `first_index`."""
        return cls(TradingConditions(market, settings.fill), settings, first_index)

    def precompute_panels(self) -> None:
        """Compute the panels that every backtest reads, so that worker processes share them."""
        conditions, liquidity = self.conditions, self.liquidity
        _ = conditions.can_buy, conditions.can_sell, conditions.missing_bar_count, self.styles.exposures
        _ = conditions.last_close, conditions.fill_price, conditions.returns
        _ = self.half_spreads, liquidity.available_volume, liquidity.adjusted_shares_per_share

    def release_cost_panels(self) -> None:
        """Free the cached panels of volumes and half-spreads. They are recomputed when needed."""
        for name in ("liquidity", "half_spreads", "max_half_spreads"):
            vars(self).pop(name, None)

    def release_panels(self) -> None:
        """Free the cached panels, which take twice the market's memory. They are recomputed when needed.

        `spreads` stays, because estimating it takes more memory than keeping it.
        """
        for holder in (self, self.conditions):
            for name, member in vars(type(holder)).items():
                if isinstance(member, cached_property) and name != "spreads":
                    vars(holder).pop(name, None)

    @cached_property
    def liquidity(self) -> Liquidity:
        """The market's average volumes and share adjustment factors."""
        return self.estimates.get_or_compute(Liquidity, partial(Liquidity, self.conditions))

    @cached_property
    def styles(self) -> StyleModel:
        """The market's point-in-time style model."""
        return self.estimates.get_or_compute(StyleModel, partial(StyleModel, self.conditions))

    @property
    def purchase_rate(self) -> float:
        """The commission and tax per unit bought."""
        return (self.settings.commission_bps + self.settings.buy_tax_bps) * BPS

    @property
    def sale_rate(self) -> float:
        """The commission and tax per unit sold."""
        return (self.settings.commission_bps + self.settings.sell_tax_bps) * BPS

    @property
    def flat_rate(self) -> float:
        """The cost per unit traded that applies to every asset."""
        return self.settings.flat_cost_bps * BPS

    @cached_property
    def spreads(self) -> SpreadEstimates:
        """The estimates of the market's full bid-ask spreads."""
        return self.estimates.get_or_compute(
            SpreadEstimates, partial(estimate_spreads, self.liquidity, self.first_index)
        )

    @cached_property
    def half_spreads(self) -> np.ndarray:
        """The point-in-time half-spreads in excess of the minimum slippage, shape (bars, assets)."""
        if self.settings.slippage_bps is not None:
            return np.zeros(self.conditions.has_bar.shape)
        return self._to_excess_half_spreads(self.spreads.point_in_time)

    @cached_property
    def max_half_spreads(self) -> np.ndarray:
        """The largest half-spreads that the bars support, in excess of the minimum slippage.

        They use hindsight, so they are for judging a backtest, never for a decision or a fill. Unlike
        `half_spreads`, they are estimated even if `slippage_bps` is given. Shape (bars, assets).
        """
        return self._to_excess_half_spreads(self.spreads.maximum)

    def _to_excess_half_spreads(self, spreads: np.ndarray) -> np.ndarray:
        """Return the part of half the full `spreads` that the minimum slippage does not cover."""
        return np.maximum(np.minimum(spreads / 2, MAX_SLIPPAGE) - self.settings.min_slippage_bps * BPS, 0)

    @property
    def borrow_rate(self) -> float:
        """The fee for one bar, per unit sold short."""
        return self.settings.borrow_bps * BPS / self.conditions.market.periods_per_year

    def get_cash_return(self, bar_index: int) -> float:
        """Return the interest on one unit of cash from the close of `bar_index` to the next close."""
        market, rate = self.conditions.market, self.settings.cash_rate
        annual_rate = float(market.risk_free[bar_index]) if rate is None else rate
        return market.convert_to_bar_rate(annual_rate)

    def compute_commissions(self, values: np.ndarray) -> np.ndarray:
        """Return commission, fee and tax on trades with the signed `values` (negative for sales).

        The total is capped at the trade's value, so a sale never reduces cash.
        """
        sizes, rates = np.abs(values), np.where(values < 0, self.sale_rate, self.purchase_rate)
        return np.minimum(rates * sizes + self.settings.fee, sizes)

    def compute_impact(
        self, bar_index: np.ndarray | int, asset_indices: np.ndarray, values: np.ndarray | float
    ) -> np.ndarray:
        """Return the relative price impact of trading `values` in `asset_indices`, as of `bar_index`."""
        if not self.settings.impact:
            return np.zeros(len(asset_indices))
        return self.settings.impact * self.compute_unit_impact(bar_index, asset_indices, values)

    def compute_unit_impact(
        self, bar_indices: np.ndarray | int, asset_indices: np.ndarray, values: np.ndarray | float
    ) -> np.ndarray:
        """Return the square-root impact, with coefficient 1, of trading `values` (in currency).

        `bar_indices` and `asset_indices` select each trade's volatility and average traded value.
        """
        participation = values / self.liquidity.average_traded_value[bar_indices, asset_indices]
        return self.conditions.volatility[bar_indices, asset_indices] * np.sqrt(participation)

    def compute_slippage(
        self, bar_index: np.ndarray | int, asset_indices: np.ndarray, values: np.ndarray
    ) -> np.ndarray:
        """Return the fraction by which each fill is worse than its quote, spread and impact included.

        `values` are the unsigned trade values in `asset_indices`; `bar_index` is the preceding close.
        """
        spread = self.settings.min_slippage_bps * BPS + self.half_spreads[bar_index, asset_indices]
        return np.minimum(spread + self.compute_impact(bar_index, asset_indices, values), MAX_SLIPPAGE)

    def get_max_order_shares(self, bar_index: int | slice) -> np.ndarray:
        """Return the volume cap per asset, in adjusted shares, expected at the close of `bar_index`."""
        return self.settings.volume_share * self.liquidity.average_volume[bar_index]

    def get_max_fill_shares(self, bar_index: int | slice) -> np.ndarray:
        """Return the realized volume cap per asset on `bar_index`, which is lower on a quiet bar."""
        return self.settings.volume_share * self.liquidity.available_volume[bar_index]
