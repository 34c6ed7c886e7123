"""Derives a live account's tables and next orders from its stored state and the current market."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from datafeeds.common.calendars import format_timestamp
from datafeeds.common.errors import DataError
from morrow.live.account_state import AccountState, decode_decision, encode_decision
from morrow.live.broker_fills import build_broker_activity, describe_simulated_dates, describe_slippage
from morrow.live.seen_bars import SeenBars
from strategies.orders import OrderSheet, add_open_orders, build_order_sheet, check_equity, match_holdings
from strategies.point_in_time.data import PointInTimeData
from strategies.rebalancing.plugins import Strategy, is_backtrader_strategy
from strategies.simulation.ledger import ArrayAccount
from strategies.simulation.replay import RecordingRebalancer, replay_account
from strategies.simulation.transaction_log import QUOTED_DECIMALS


@dataclass(frozen=True, eq=False)
class AccountReplay:
    """The result of one replay."""

    state: AccountState
    """The state to store, with the new bars and their decisions."""
    tables: dict[str, pd.DataFrame]
    orders: OrderSheet | None
    """`None` if the account is ruined."""
    new_bar_count: int
    notes: list[str]
    fill_warnings: list[str]
    """Sentences on what is assumed where the broker's exports are incomplete."""


def replay_state(
    state: AccountState, pit_data: PointInTimeData, strategy: Strategy, seed: int
) -> AccountReplay:
    """Replay the account of `state` to the last bar of `pit_data`.

    Stored decisions are kept up to the first corrected bar. `strategy` makes the others, with `seed`.
    """
    market, previous, notes = pit_data.market, state.seen_bars, []
    if (start_index := int(market.dates.get_indexer([pd.Timestamp(state.start_date)])[0])) < 0:
        raise DataError(f"The data lacks the account's first date, {state.start_date}. Restore those bars.")
    seen = SeenBars.from_conditions(pit_data.conditions, start_index, previous)
    if corrected_date := previous and seen.find_first_correction(previous):
        notes.append(
            f"The prices of {format_timestamp(corrected_date)} were corrected, so the account is computed "
            "again from that date."
        )
    dates = {index: format_timestamp(market.dates[index]) for index in range(start_index, len(market))}
    decisions = {
        index: decode_decision(values, index, market) if (values := state.decisions[date]) else None
        for index, date in dates.items()
        if date in state.decisions and not (corrected_date and market.dates[index] >= corrected_date)
    }
    adjustment_factors = pit_data.costs.liquidity.adjusted_shares_per_share
    quotes = seen.quotes[start_index - len(market)]
    shares, unknown_holdings = match_holdings(state.shares, market.symbols, np.isfinite(quotes))
    account = ArrayAccount(len(market.symbols), state.cash)
    account.shares = shares * seen.restatements[start_index - len(market)] * adjustment_factors[start_index]
    account.mark_to_market(pit_data.conditions.last_close[start_index])
    check_equity(account.equity)
    pit_data.is_rebalancing[start_index] |= not shares.any()  # A backtest invests on its first bar too.
    fill_resting_orders = None
    if uses_backtrader := is_backtrader_strategy(strategy):
        from strategies.backtrader_adapter.mirroring import list_target_changes, mirror_resting_fills
        from strategies.backtrader_adapter.runner import replay_strategy

        strategy_broker = replay_strategy(pit_data, state.strategy, strategy)
        decisions = list_target_changes(strategy_broker, start_index) | decisions
        fill_resting_orders = partial(mirror_resting_fills, strategy_broker)
        pit_data.is_rebalancing[start_index:] = True
    rebalancer = RecordingRebalancer(pit_data, state.strategy, strategy, seed, decisions)
    broker, slippage, fill_warnings = build_broker_activity(state, pit_data.costs, seen, start_index)
    backtest, pending = replay_account(rebalancer, account, start_index, broker, fill_resting_orders)
    fill_warnings += describe_simulated_dates(backtest.trades, broker, market.dates)
    held_shares = (account.shares / adjustment_factors[-1]).round(QUOTED_DECIMALS)
    tables = {
        "equity": backtest.equity,
        "trades": backtest.trades,
        "events": backtest.events,
        "holdings": _build_holdings_table(held_shares, account.cash, seen),
        "slippage": slippage,
    }
    sheet = (
        build_order_sheet(pit_data, pending, held_shares, account.cash, unknown_holdings) if pending else None
    )
    labels = {"predictor": state.predictor, "strategy": state.strategy}
    encoded = {
        dates[index]: encode_decision(value, index, market) if value else None
        for index, value in decisions.items()
    }
    return AccountReplay(
        replace(state, decisions=encoded, seen_bars=seen),
        {name: table.assign(**labels)[[*labels, *table]] for name, table in tables.items()},
        sheet and (add_open_orders(sheet, strategy_broker) if uses_backtrader else sheet),
        int((market.dates > (previous.dates[-1] if previous else market.dates[start_index])).sum()),
        notes + describe_slippage(slippage),
        fill_warnings,
    )


def _build_holdings_table(shares: np.ndarray, cash: float, seen: SeenBars) -> pd.DataFrame:
    """Return the quoted `shares` and the `cash` at the last close of `seen`, in the form of `--holdings`."""
    is_held = shares != 0
    table = pd.DataFrame(
        {
            "date": seen.dates[-1],
            "symbol": [*seen.symbols[is_held].tolist(), "$CASH" if "CASH" in seen.symbols else "CASH"],
            "shares": [*shares[is_held], cash],
            "price": [*seen.quotes[-1, is_held], 1.0],
        }
    )
    values = table["shares"] * table["price"]
    return table.assign(value=values, weight=values / values.sum())
