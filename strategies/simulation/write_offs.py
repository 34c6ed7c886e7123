"""Write-offs of suspended or delisted positions, and their settlement if trading resumes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from strategies.point_in_time.costs import CostModel
from strategies.rebalancing.rebalancer import TradingEvent
from strategies.simulation.exchange import Exchange
from strategies.simulation.sizing import Fills, price_fills

COLLAPSE_RECOVERY = 0.3
COLLAPSE_THRESHOLDS = {20: 0.7, 250: 0.2}
"""By window length in traded bars: the fraction of the window's highest close that marks a collapse."""


def estimate_recovery_rate(costs: CostModel, bar_index: int, asset_index: int) -> float:
    """Return the fraction of its last price that a long position in `asset_index` recovers on `bar_index`.

    Unless the settings of `costs` fix it, it follows from the prices: an acquired firm delists near its
    highs, and a failed one after a collapse.
    """
    if costs.settings.write_off_recovery is not None:
        return costs.settings.write_off_recovery
    history = slice(bar_index + 1), asset_index
    closes = costs.conditions.last_close[history][costs.conditions.is_traded[history]]
    has_collapsed = any(
        closes[-1] < threshold * closes[-window_bars:].max()
        for window_bars, threshold in COLLAPSE_THRESHOLDS.items()
    )
    return COLLAPSE_RECOVERY if has_collapsed else 1.0


@dataclass
class _WrittenOffPosition:
    """Shares that were written off at `price`, and that the account still owns or owes."""

    asset_index: int
    shares: float
    price: float


class WriteOffTracker:
    """Applies an assumed delisting return to positions, and settles them on `exchange` if they resume."""

    def __init__(self, exchange: Exchange) -> None:
        self.exchange, self.pit_data = exchange, exchange.pit_data
        self.events: list[TradingEvent] = []
        self._positions: list[_WrittenOffPosition] = []

    def write_off_positions(self, bar_index: int, asset_indices: np.ndarray, shares: np.ndarray) -> Fills:
        """Return the fills that close `asset_indices` on `bar_index` at their recovery prices.

        `shares` has shape (assets,). Long positions come first, since their cash may have to cover the
        short ones.
        """
        asset_indices = asset_indices[np.argsort(shares[asset_indices] < 0, kind="stable")]
        recoveries = [
            estimate_recovery_rate(self.pit_data.costs, bar_index, asset_index)
            if shares[asset_index] > 0
            else 1.0
            for asset_index in asset_indices
        ]
        prices = self.pit_data.conditions.last_close[bar_index, asset_indices] * recoveries
        for asset_index, price, recovery in zip(asset_indices.tolist(), prices, recoveries, strict=True):
            self._positions.append(_WrittenOffPosition(asset_index, shares[asset_index], price))
            reason = f"no trade for {self.pit_data.settings.write_off_bars} bars"
            self._record_event(
                bar_index, asset_index, "write-off", f"{reason}; closed at {recovery:.0%} of its last price"
            )
        return Fills(asset_indices, -shares[asset_indices], prices, prices, np.zeros(len(asset_indices)))

    def settle_positions(self, bar_index: int, at_open: bool) -> Iterator[tuple[Fills, Fills]]:
        """Yield the reversal and the real trade of each written-off position that trades on `bar_index`.

        `at_open` selects the assets that fill at the open, or else those that fill at the close.
        """
        costs, conditions = self.pit_data.costs, self.pit_data.conditions
        for position in self._positions:
            asset_index = position.asset_index
            if not (
                self.exchange.is_trading(asset_index)
                and conditions.fills_at_open[bar_index, asset_index] == at_open
                and self.exchange.can_fill(-position.shares, asset_index)
            ):
                continue
            quantity = float(self.exchange.cap_to_volume(-position.shares, asset_index))
            if quantity := self.exchange.round_order(asset_index, quantity, position.shares):
                asset_indices, quotes = np.array([asset_index]), conditions.fill_price[bar_index]
                trade = price_fills(costs, bar_index - 1, asset_indices, np.array([quantity]), quotes)
                position.shares += quantity
                self.exchange.record_fills(trade)
                gap_return = trade.quotes[0] / conditions.previous_close[bar_index, asset_index] - 1
                detail = f"traded again, {gap_return:+.1%} from its previous close"
                self._record_event(bar_index, asset_index, "settlement", detail)
                prices = np.array([position.price])
                yield Fills(asset_indices, -trade.shares, prices, prices, np.zeros(1)), trade
        self._positions = [position for position in self._positions if position.shares]

    def _record_event(self, bar_index: int, asset_index: int, kind: str, detail: str) -> None:
        self.events.append(TradingEvent(bar_index, self.pit_data.market.symbols[asset_index], kind, detail))
