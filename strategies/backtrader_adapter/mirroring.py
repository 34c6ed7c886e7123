"""Mirrors a replayed Backtrader strategy in another account: its market orders, and its resting orders."""

from dataclasses import replace

import numpy as np

from strategies.backtrader_adapter.broker import StrategyBroker
from strategies.rebalancing.rebalancer import RebalanceDecision
from strategies.simulation.backtest import FILL
from strategies.simulation.ledger import ArrayAccount, Ledger


def list_target_changes(broker: StrategyBroker, start_index: int) -> dict[int, RebalanceDecision | None]:
    """Return, by bar index, the targets that the strategy replayed in `broker` set from `start_index` on.

    After `start_index`, the weight of a position is NaN unless a market order changes it.
    """
    market, backtest = broker.pit_data.market, broker.ledger.log.build_backtest("", "")
    dates = market.dates[start_index:]
    weights = backtest.weights.pivot(index="date", columns="symbol", values="weight")
    weights = weights.reindex(index=dates, columns=list(market.symbols)).fillna(0).to_numpy(float)
    equity = backtest.equity["equity"].to_numpy()[-len(dates) :, None]
    shares = weights * equity / broker.pit_data.conditions.last_close[start_index:]
    expected_shares = np.roll(shares, 1, axis=0)
    for offset in range(1, len(dates)):
        for fill in broker.resting_fills.get(start_index + offset, ()):
            expected_shares[offset, fill.order.asset_index] += fill.shares
    is_unchanged = np.isclose(shares, expected_shares, rtol=1e-9, atol=0) & (shares != 0)
    is_unchanged[0] = False
    return dict(enumerate(map(RebalanceDecision, np.where(is_unchanged, np.nan, weights)), start_index))


def mirror_resting_fills(
    broker: StrategyBroker, ledger: Ledger, bar_index: int, account: ArrayAccount, previous_equity: float
) -> None:
    """Fill in `account` the resting orders that filled in `broker` on `bar_index`, under `ledger`'s rules.

    As in `build_open_order_table`, an order in an asset that the strategy holds is scaled by position, and
    any other by `previous_equity`, the account's value at the previous close.
    """
    for fill in broker.resting_fills.get(bar_index, ()):
        position = account.shares[fill.order.asset_index]
        scale = position / fill.previous_position if fill.previous_position else previous_equity / fill.equity
        order = replace(fill.order, exchange=ledger.exchange, shares=account.shares, cash=account.cash)
        if shares := order.compute_fill(fill.shares * scale).shares:
            account.submit_fills(fills := order.build_fills(shares))
            account.mark_to_market(ledger.pit_data.conditions.last_close[bar_index])
            ledger.log.record_fills(bar_index, fills, FILL)
            ledger.exchange.record_fills(fills)
