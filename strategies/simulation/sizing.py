"""Prices orders and sizes them to the available cash: sales first, then purchases."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from strategies.point_in_time.costs import CostModel

MIN_TRADE_FRACTION = 1e-6  # Of equity. A trade that closes a position is exempt.
ROUNDING_MARGIN = 1e-12  # Of equity. Left unspent, so that rounding error cannot reject an order.
BORROW_RESERVE_BARS = 21  # Cash is reserved for this many bars of borrow fees.
MIN_BORROW_RESERVE_BARS = BORROW_RESERVE_BARS / 4  # Below this, a sale restores the reserve.
MAX_FEE_FRACTION, MAX_MATERIAL_FEE_FRACTION = 0.005, 0.05
"""The largest `--fee` as a fraction of a trade's value: for any trade, and for a material one."""
MATERIAL_TRADE_FRACTION = 0.4  # A trade of at least this fraction of its position is material.
LOT_TOLERANCE = 1e-9


class Fills(NamedTuple):
    """A batch of fills, sales before purchases. Arrays have shape (fills,).

    `shares` are signed, `quotes` exclude slippage and `prices` include it.
    """

    asset_indices: np.ndarray
    shares: np.ndarray
    quotes: np.ndarray
    prices: np.ndarray
    commissions: np.ndarray

    def compute_cash_flow(self) -> float:
        """Return the net cash received, after commissions; negative for a net purchase."""
        return -float((self.shares * self.prices + self.commissions).sum())

    def sum_shares_by_asset(self, asset_count: int) -> np.ndarray:
        """Return the signed shares filled in each asset, shape (`asset_count`,)."""
        return np.bincount(self.asset_indices, self.shares, asset_count).astype(float)


def compute_market_value(shares: np.ndarray, prices: np.ndarray) -> float:
    """Return the value of `shares` at `prices`.

    Only non-zero positions are summed, so other assets cannot change the rounding.
    """
    return float((shares * prices)[shares != 0].sum())


def compute_short_value(shares: np.ndarray, prices: np.ndarray) -> float:
    """Return the unsigned value of the negative `shares` at `prices`."""
    return -compute_market_value(np.minimum(shares, 0), prices) if shares.min() < 0 else 0.0


def is_cash_low(costs: CostModel, shares: np.ndarray, prices: np.ndarray, cash: float) -> bool:
    """Return whether `cash` is overdrawn, or soon will be by the borrow fees of `shares` at `prices`."""
    return cash < MIN_BORROW_RESERVE_BARS * costs.borrow_rate * compute_short_value(shares, prices)


def round_to_lots(quantities: np.ndarray, shares: np.ndarray, lot_sizes: np.ndarray | None) -> np.ndarray:
    """Round the signed `quantities` towards zero to multiples of `lot_sizes`, unless that is `None`.

    An order that closes the position in `shares` keeps its odd shares.
    """
    if lot_sizes is None:
        return quantities
    rounded = np.trunc(quantities / lot_sizes + LOT_TOLERANCE * np.sign(quantities)) * lot_sizes
    return np.where(quantities == -shares, quantities, rounded) + 0.0


def price_fills(
    costs: CostModel, bar_index: int, asset_indices: np.ndarray, shares: np.ndarray, quotes: np.ndarray
) -> Fills:
    """Return the fills of the signed `shares` in `asset_indices`, with slippage and commissions.

    `quotes` has shape (assets,). The model `costs` is evaluated at `bar_index`, the preceding close.
    """
    quotes = quotes[asset_indices]
    prices = quotes * (
        1 + np.sign(shares) * costs.compute_slippage(bar_index, asset_indices, np.abs(shares) * quotes)
    )
    return Fills(asset_indices, shares, quotes, prices, costs.compute_commissions(shares * prices))


@dataclass(frozen=True, eq=False)
class OrderSizer:
    """Sizes orders for an account of `shares` and `cash` at `quotes`.

    `bar_index` is the last close before the trades.
    """

    costs: CostModel
    bar_index: int
    shares: np.ndarray
    quotes: np.ndarray
    cash: float
    lot_sizes: np.ndarray | None = None
    """The shares in each stock's lot; `None` allows fractions."""

    @cached_property
    def equity(self) -> float:
        """The account's value at `quotes`."""
        return self.cash + compute_market_value(self.shares, self.quotes)

    def size_orders(self, quantities: np.ndarray, cash_buffer: float = 0.0) -> Fills:
        """Return the affordable fills for the signed share `quantities`, shape (assets,).

        Purchases are scaled down together to the cash left after costs, minus `cash_buffer` times the
        total value traded.
        """
        shares, equity = self.shares, self.equity
        if self.cash < 0:  # Backtrader opens no position, even a short one, on an overdraft.
            quantities = np.maximum(quantities, -np.maximum(shares, 0))
        quantities = round_to_lots(quantities, shares, self.lot_sizes)
        is_closing, min_values = quantities == -shares, self._compute_min_trade_values(quantities, equity)
        quantities = np.where((np.abs(quantities) * self.quotes >= min_values) | is_closing, quantities, 0.0)
        sell_indices, buy_indices = (quantities < 0).nonzero()[0], (quantities > 0).nonzero()[0]
        sales = self._price_fills(sell_indices, quantities[sell_indices])
        short_value = compute_short_value(shares + quantities, self.quotes)
        spendable = self.cash + sales.compute_cash_flow() * (1 - cash_buffer) - ROUNDING_MARGIN * equity
        spendable = (spendable - BORROW_RESERVE_BARS * self.costs.borrow_rate * short_value) / (
            1 + cash_buffer
        )

        # Short positions are covered first, so that scaling leaves no residual position.
        batches = [sales]
        is_cover = is_closing[buy_indices]
        for asset_indices in (buy_indices[is_cover], buy_indices[~is_cover]):
            if len(asset_indices) and spendable > 0:
                batches.append(
                    self._size_purchases(
                        asset_indices, quantities[asset_indices], min_values[asset_indices], spendable
                    )
                )
                spendable += batches[-1].compute_cash_flow()
        return Fills(*(np.concatenate(column) for column in zip(*batches, strict=True)))

    def _compute_min_trade_values(self, quantities: np.ndarray, equity: float) -> np.ndarray:
        """Return the value below which each trade is skipped. A sale while cash is low ignores the fee."""
        if not (fee := self.costs.settings.fee):
            return np.full(len(quantities), MIN_TRADE_FRACTION * equity)
        position_values = np.maximum(np.abs(self.shares), np.abs(self.shares + quantities)) * self.quotes
        fee_thresholds = np.minimum(
            np.maximum(MATERIAL_TRADE_FRACTION * position_values, fee / MAX_MATERIAL_FEE_FRACTION),
            fee / MAX_FEE_FRACTION,
        )
        is_exempt = (quantities <= 0) & is_cash_low(self.costs, self.shares, self.quotes, self.cash)
        return np.maximum(fee_thresholds * ~is_exempt, MIN_TRADE_FRACTION * equity)

    def _price_fills(self, asset_indices: np.ndarray, shares: np.ndarray) -> Fills:
        return price_fills(self.costs, self.bar_index, asset_indices, shares, self.quotes)

    def _size_purchases(
        self, asset_indices: np.ndarray, shares: np.ndarray, min_values: np.ndarray, cash: float
    ) -> Fills:
        """Scale the purchases of `shares` to `cash`, dropping those that fall below `min_values`."""
        full_fills = self._price_fills(asset_indices, shares)
        if -full_fills.compute_cash_flow() <= cash:
            return full_fills
        # Smaller orders move the price less, so scaling at the full orders' prices is conservative.
        outlays = shares * full_fills.prices * (1 + self.costs.purchase_rate)
        values = shares * full_fills.quotes
        descending_indices = np.argsort(-values, kind="stable")
        after_fees = cash - self.costs.settings.fee * np.arange(1, len(asset_indices) + 1)
        scales = np.minimum(after_fees / outlays[descending_indices].cumsum(), 1.0)
        order_count = int((scales >= np.maximum.accumulate((min_values / values)[descending_indices])).sum())
        kept_indices = np.sort(descending_indices[:order_count])
        scaled_shares = shares[kept_indices] * scales[order_count - 1]
        if self.lot_sizes is not None and order_count:
            scaled_shares = _allocate_lots(
                scaled_shares,
                shares[kept_indices],
                self.lot_sizes[asset_indices[kept_indices]],
                (outlays / shares)[kept_indices],
            )
            meets_minimum = scaled_shares * full_fills.quotes[kept_indices] >= min_values[kept_indices]
            kept_indices, scaled_shares = kept_indices[meets_minimum], scaled_shares[meets_minimum]
        return self._price_fills(asset_indices[kept_indices], scaled_shares)


def _allocate_lots(
    scaled_shares: np.ndarray, ordered_shares: np.ndarray, lot_sizes: np.ndarray, prices: np.ndarray
) -> np.ndarray:
    """Round `scaled_shares` down to lots, then spend the leftover cash by largest remainder."""
    lot_counts = np.floor(scaled_shares / lot_sizes)
    leftover_cash = float(((scaled_shares - lot_counts * lot_sizes) * prices).sum())
    for order_index in np.argsort(-(scaled_shares / lot_sizes - lot_counts).round(9), kind="stable"):
        if (
            lot_sizes[order_index] * prices[order_index] <= leftover_cash
            and lot_counts[order_index] + 1
            <= ordered_shares[order_index] / lot_sizes[order_index] + LOT_TOLERANCE
        ):
            lot_counts[order_index] += 1
            leftover_cash -= lot_sizes[order_index] * prices[order_index]
    return lot_counts * lot_sizes
