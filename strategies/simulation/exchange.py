"""The market's rules for a fill: tradability, price limits, volume caps, lots and settlement.

Weight strategies, Backtrader strategies, write-off settlements and `morrow orders` all apply them through
`Exchange`. Quantities are signed adjusted shares unless a docstring says otherwise.
"""

from typing import NamedTuple

import numpy as np

from strategies.point_in_time.costs import LOT_CASH_BUFFER
from strategies.point_in_time.data import PointInTimeData
from strategies.simulation.settlement import SettlementTracker
from strategies.simulation.sizing import Fills, OrderSizer, round_to_lots

RELATIVE_TOLERANCE = 1e-9
REFUSED_ORDER, SHORT_OF_CASH = "refused-order", "short-of-cash"
_ALL_ASSETS = slice(None)

type AssetSelector = int | slice | np.ndarray


class OrderNotice(NamedTuple):
    """Why an order was delayed, reduced or rejected: the `kind` and `detail` columns of events.csv."""

    kind: str
    detail: str


SUSPENDED = OrderNotice("blocked-fill", "the stock did not trade")
PRICE_LOCKED = OrderNotice("blocked-fill", "the price was locked at its limit")
UNSETTLED = OrderNotice("blocked-fill", "the shares were bought too recently to be sold (--settlement-days)")
VOLUME_CAPPED = OrderNotice("partial-fill", "the order was larger than --max-volume-share allows")
BELOW_ONE_LOT = OrderNotice(REFUSED_ORDER, "it is for less than one --lot")
SHORT_SALE_DISABLED = OrderNotice(REFUSED_ORDER, "it would sell more than is held, which needs --shorts")


class FillResult(NamedTuple):
    """The outcome of one order on one bar."""

    shares: float
    """The signed quantity to fill; zero for none."""
    keeps_working: bool = False
    """Whether the remainder stays open for later bars."""
    notice: OrderNotice | None = None


class Exchange:
    """Decides how much of an order the market of `pit_data` can fill.

    Call `open_bar` at the start of each bar. All fills on that bar then share one volume cap per asset.
    """

    def __init__(self, pit_data: PointInTimeData) -> None:
        self.pit_data = pit_data
        self._conditions = pit_data.conditions
        self._bar_index = pit_data.forecasts.start_index
        self._remaining_volume = np.zeros(len(pit_data.market.symbols))
        self.settlement = SettlementTracker(pit_data.market, pit_data.settings.settlement_days)

    def open_bar(self, bar_index: int) -> None:
        """Make `bar_index` the current bar: reset the volume caps, and release the settled shares."""
        self._bar_index = bar_index
        self.settlement.open_bar(bar_index)
        self._remaining_volume = self.pit_data.costs.get_max_fill_shares(bar_index)

    def is_trading(self, asset_index: int) -> bool:
        """Return whether `asset_index` trades on the current bar."""
        return bool(self._conditions.is_traded[self._bar_index, asset_index])

    def is_session_close(self, asset_index: int) -> bool:
        """Return whether the current bar is the last of its day for `asset_index`, as any daily bar is.

        The asset's final bar qualifies if it is no earlier in the day than its previous session's last bar.
        """
        dates, has_bar = self.pit_data.market.dates, self._conditions.has_bar[:, asset_index]
        timestamp, is_later_bar = dates[self._bar_index], has_bar[self._bar_index + 1 :]
        if is_later_bar.any():
            return dates[self._bar_index + 1 + is_later_bar.argmax()].date() > timestamp.date()
        earlier_dates = dates[has_bar & (dates < timestamp.normalize())]
        return earlier_dates.empty or timestamp.time() >= earlier_dates[-1].time()

    def can_fill(
        self, quantities: np.ndarray | float, assets: AssetSelector = _ALL_ASSETS, at_close: bool = False
    ) -> np.ndarray:
        """Return where `assets` trade, and no price limit blocks the direction of `quantities`.

        The limit is tested at the bar's close if `at_close` is set, and otherwise at its usual fill price.
        """
        conditions, cell = self._conditions, (self._bar_index, assets)
        if at_close:
            return np.where(
                quantities > 0, conditions.can_buy_at_close[cell], conditions.can_sell_at_close[cell]
            )
        return np.where(quantities > 0, conditions.can_buy[cell], conditions.can_sell[cell])

    def cap_to_settled(
        self,
        quantities: np.ndarray | float,
        held_shares: np.ndarray | float,
        assets: AssetSelector = _ALL_ASSETS,
    ) -> np.ndarray:
        """Return `quantities` with each sale limited to the settled part of `held_shares` in `assets`."""
        if not self.settlement.unsettled_shares.any():
            return np.asarray(quantities)
        unsettled_shares = np.minimum(self.settlement.unsettled_shares[assets], held_shares)
        settled_shares = held_shares - unsettled_shares
        settled_shares *= settled_shares > RELATIVE_TOLERANCE * unsettled_shares
        return np.where(unsettled_shares > 0, np.maximum(quantities, -settled_shares), quantities)

    def cap_to_volume(
        self, quantities: np.ndarray | float, assets: AssetSelector = _ALL_ASSETS
    ) -> np.ndarray:
        """Return `quantities` clipped to the volume that remains in `assets` on the current bar."""
        remaining_volume = self._remaining_volume[assets]
        return np.minimum(np.maximum(quantities, -remaining_volume), remaining_volume)

    def record_fills(self, fills: Fills) -> None:
        """Deduct `fills` from the volume that remains on the current bar, and start their settlement."""
        self.settlement.record_trades(fills.asset_indices, fills.shares)
        self._remaining_volume[fills.asset_indices] -= np.abs(fills.shares)

    def get_lot_sizes(self) -> np.ndarray | None:
        """Return each asset's lot on the current bar, or `None` if fractional shares are allowed."""
        return self.pit_data.get_lot_sizes(self._bar_index)

    def round_order(self, asset_index: int, quantity: float, held_shares: float) -> float:
        """Round `quantity` of `asset_index` towards zero to whole lots, unless it closes `held_shares`."""
        lot_sizes = self.get_lot_sizes()
        lot_size = None if lot_sizes is None else lot_sizes[[asset_index]]
        return float(round_to_lots(np.array([quantity]), np.array([held_shares]), lot_size)[0])

    def match_order(
        self, asset_index: int, quantity: float, held_shares: float, at_close: bool = False
    ) -> FillResult:
        """Return how much of one order for `quantity` of `asset_index` can fill on the current bar.

        `held_shares` is the position before the order, beyond which a sale needs `--shorts`.
        `at_close` says that the order fills at the closing price. The caller checks the cash and any limit
        price.
        """
        if not self.can_fill(quantity, asset_index, at_close):
            return FillResult(0, True, PRICE_LOCKED if self.is_trading(asset_index) else SUSPENDED)
        if abs(quantity + held_shares) <= RELATIVE_TOLERANCE * abs(held_shares):
            quantity = -held_shares
        notice = None
        if quantity < -held_shares and not self.pit_data.settings.shorts:
            quantity, notice = -held_shares, SHORT_SALE_DISABLED
        if not (quantity := self.round_order(asset_index, quantity, held_shares)):
            return FillResult(0, False, notice or BELOW_ONE_LOT)
        settled_quantity = float(self.cap_to_settled(quantity, held_shares, asset_index))
        capped_quantity = float(self.cap_to_volume(settled_quantity, asset_index))
        if abs(capped_quantity) < abs(quantity):
            notice = UNSETTLED if capped_quantity == settled_quantity else VOLUME_CAPPED
            return FillResult(self.round_order(asset_index, capped_quantity, held_shares), True, notice)
        return FillResult(quantity, False, notice)

    def explain_delay(self, asset_index: int, is_capped: bool, is_unsettled: bool) -> OrderNotice | None:
        """Return the rule that delays an order in `asset_index` on the current bar, if any does.

        `is_capped` and `is_unsettled` say whether a volume cap or the settlement rule has reduced the order.
        """
        if not self.is_trading(asset_index):
            return SUSPENDED
        if is_capped:
            return VOLUME_CAPPED
        if is_unsettled:
            return UNSETTLED
        cell = self._bar_index, asset_index
        return None if self._conditions.can_buy[cell] and self._conditions.can_sell[cell] else PRICE_LOCKED

    def size_lot_orders(
        self, bar_index: int, quantities: np.ndarray, held_shares: np.ndarray, cash: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return affordable whole-lot orders for the next bar, and a mask of those that volume caps.

        `morrow orders` and a backtest with `--lot` both call this, so they agree to the share.

        Args:
            bar_index: The close at which the orders are sized.
            quantities: Requested changes in quoted shares, shape (assets,).
            held_shares: Current positions in quoted shares, shape (assets,).
            cash: The account's cash balance.
        """
        costs = self.pit_data.costs
        lot, adjustment_factors = costs.settings.lot, costs.liquidity.adjusted_shares_per_share[bar_index]
        quotes = self._conditions.last_close[bar_index] * adjustment_factors
        max_shares = costs.get_max_order_shares(bar_index) / adjustment_factors
        lot_sizes = np.full(len(held_shares), float(lot or 1))
        sizer = OrderSizer(costs, bar_index, held_shares, quotes, cash, lot_sizes)
        fills = sizer.size_orders(
            np.clip(quantities, -max_shares, max_shares), LOT_CASH_BUFFER if lot else 0.0
        )
        return fills.sum_shares_by_asset(len(held_shares)), np.abs(quantities) > max_shares
