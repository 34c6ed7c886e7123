"""The open limit and stop orders of a Backtrader strategy, scaled to a live account."""

import numpy as np
import pandas as pd

from strategies.backtrader_adapter.broker import StrategyBroker, is_market_order
from strategies.backtrader_adapter.library import bt
from strategies.simulation.sizing import round_to_lots

OPEN_ORDER_COLUMNS = [
    "order",
    "symbol",
    "type",
    "shares",
    "price",
    "limit",
    "valid_until",
    "after_order",
    "cancels_with",
]


def build_open_order_table(broker: StrategyBroker, equity: float, positions: np.ndarray) -> pd.DataFrame:
    """Return the open non-market orders of `broker`, scaled to a live account worth `equity`.

    `positions` are that account's quoted shares after its market orders fill, shape (assets,). An
    order in an asset that the strategy holds is scaled by position, and any other by equity.
    """
    pit_data, rows = broker.pit_data, []
    orders = [order for order in broker.get_working_orders() if not is_market_order(order)]
    number_by_ref = {order.ref: number for number, order in enumerate(orders, 1)}
    simulated_shares = broker.decision.weights * broker.equity / pit_data.conditions.last_close[-1]
    for order in orders:
        asset_index, feed_factor = order.data.p.asset_index, order.data.p.adjustment_factor
        adjustment_factor = pit_data.costs.liquidity.adjusted_shares_per_share[-1, asset_index]
        scale = (
            positions[asset_index] / simulated_shares[asset_index]
            if simulated_shares[asset_index]
            else equity / broker.equity / adjustment_factor
        )
        quantity = np.round([order.executed.remsize * feed_factor * scale], 6)
        (shares,) = round_to_lots(quantity, positions[[asset_index]], np.array([pit_data.settings.lot or 1]))
        parent_ref = None if order.parent is None else order.parent.ref
        oco_numbers = [
            number_by_ref[other.ref]
            for other in orders
            if other is not order and _is_mutually_exclusive(broker, order, other)
        ]
        has_limit = order.exectype in (bt.Order.StopLimit, bt.Order.StopTrailLimit)
        rows.append(
            (
                number_by_ref[order.ref],
                pit_data.market.symbols[asset_index],
                order.getordername(),
                shares,
                np.nan
                if order.exectype == bt.Order.Close
                else order.created.price / feed_factor * adjustment_factor,
                order.created.pricelimit / feed_factor * adjustment_factor if has_limit else np.nan,
                f"{bt.num2date(order.valid):%Y-%m-%d}" if order.valid else "",
                str(number_by_ref.get(parent_ref, "")),
                " ".join(map(str, oco_numbers)),
            )
        )
    table = pd.DataFrame(rows, columns=OPEN_ORDER_COLUMNS)
    return table[table["shares"] != 0]


def _is_mutually_exclusive(broker: StrategyBroker, order: bt.Order, other: bt.Order) -> bool:
    """Return whether a fill of either `order` or `other` cancels the other one."""
    return (order.parent is not None and order.parent is other.parent) or broker.is_same_oco_group(
        order, other
    )
