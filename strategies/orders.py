"""Next-bar orders for a live account, from the same decision that the backtest would make."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from datafeeds.common.errors import UnsafeOrderError
from datafeeds.market import Market
from datafeeds.trading.conditions import fill_forward
from strategies.point_in_time.data import PointInTimeData
from strategies.rebalancing.plugins import Strategy, is_backtrader_strategy
from strategies.rebalancing.rebalancer import RebalanceDecision, Rebalancer, expand_forecast
from strategies.simulation.exchange import Exchange
from strategies.simulation.sizing import compute_market_value, price_fills
from strategies.situation import Situation, TradedForecast

if TYPE_CHECKING:
    from strategies.backtrader_adapter.broker import StrategyBroker


@dataclass(frozen=True, eq=False)
class OrderSheet:
    """The orders for one live account at one close, with their estimated costs."""

    date: pd.Timestamp
    """The close at which the orders were decided."""
    table: pd.DataFrame
    """A row for each stock that is forecast or held: `symbol, price` (the last close as quoted),
    `forecast_return, current_weight, target_weight, held_shares, order_shares` (signed; whole lots, unless
    it closes a holding), `order_value` (signed, at `price`) and `traded_forecast`."""
    forecast: TradedForecast
    """The returns in the column `traded_forecast`, with their horizon and baseline."""
    trust: float
    """The forecast shrinkage factor at `date`, whether or not the strategy uses it."""
    is_rebalancing: bool
    unknown_holdings: Mapping[str, float]
    """Shares by symbol that the run has no price for. They are not traded, and not part of `equity`."""
    equity: float
    costs: float
    cash_after: float
    """The cash after all orders and their costs, if prices do not move before they fill."""
    notes: tuple[str, ...]
    open_orders: pd.DataFrame = field(default_factory=pd.DataFrame)
    """A Backtrader strategy's open limit and stop orders, to be placed with the market orders."""


def plan_orders(
    pit_data: PointInTimeData,
    name: str,
    strategy: Strategy,
    seed: int,
    shares: Mapping[str, float],
    cash: float,
    new_account: bool = False,
) -> OrderSheet:
    """Return the orders that move a live account to the strategy's targets at the market's last bar.

    Args:
        pit_data: The data up to the decision date. The last bar of its `is_rebalancing` may be set.
        name: The strategy's name, for error messages.
        strategy: A weight strategy or a `bt.Strategy` subclass.
        seed: The run's random seed.
        shares: The account's quoted (unadjusted) shares by symbol.
        cash: The account's cash balance.
        new_account: Rebalance regardless of the schedule, as a backtest does on its first bar.

    Raises:
        UnsafeOrderError: If the account's equity is not positive and finite.
    """
    market, bar_index = pit_data.market, len(pit_data.market) - 1
    pit_data.is_rebalancing[bar_index] |= new_account
    has_price = np.isfinite(market.raw_close).any(axis=0)
    held_shares, unknown_holdings = match_holdings(shares, market.symbols, has_price)
    _, equity, current_weights = _value_account(market, held_shares, cash)
    if uses_backtrader := is_backtrader_strategy(strategy):
        from strategies.backtrader_adapter.runner import replay_strategy

        broker, pit_data.is_rebalancing[bar_index] = replay_strategy(pit_data, name, strategy), True
        decision = broker.decision
    else:
        with threadpool_limits(1):
            rebalancer = Rebalancer(pit_data, name, strategy, seed)
            scheduled = rebalancer.decide_targets(bar_index, current_weights, equity)
        decision = scheduled or RebalanceDecision(current_weights)
    sheet = build_order_sheet(pit_data, decision, held_shares, cash, unknown_holdings)
    return add_open_orders(sheet, broker) if uses_backtrader else sheet


def add_open_orders(sheet: OrderSheet, broker: StrategyBroker) -> OrderSheet:
    """Return `sheet` with the limit and stop orders that are open in `broker`, scaled to its account."""
    from strategies.backtrader_adapter.open_orders import build_open_order_table

    positions = sheet.table.set_index("symbol")[["held_shares", "order_shares"]].sum(axis=1)
    positions = positions.reindex(broker.pit_data.market.symbols, fill_value=0).to_numpy()
    return replace(sheet, open_orders=build_open_order_table(broker, sheet.equity, positions))


def build_order_sheet(
    pit_data: PointInTimeData,
    decision: RebalanceDecision,
    held_shares: np.ndarray,
    cash: float,
    unknown_holdings: Mapping[str, float],
) -> OrderSheet:
    """Return the orders that carry out `decision`, in which a NaN weight leaves its asset alone.

    At the last bar of `pit_data`, the account has the quoted `held_shares`, shape (assets,), `cash`, and
    the `unknown_holdings` that have no price.
    """
    market, forecasts, bar_index = pit_data.market, pit_data.forecasts, len(pit_data.market) - 1
    quotes, equity, current_weights = _value_account(market, held_shares, cash)
    decision = replace(
        decision, weights=np.where(np.isnan(decision.weights), current_weights, decision.weights)
    )
    order_quantities = np.where(
        decision.weights == current_weights, 0.0, decision.weights * equity / quotes - held_shares
    )
    exchange = Exchange(pit_data)
    orders, is_capped = exchange.size_lot_orders(bar_index, order_quantities, held_shares, cash)
    fills = price_fills(pit_data.costs, bar_index, np.flatnonzero(orders), orders[orders != 0], quotes)
    if not (forecast := decision.traded_forecast):
        returns = Situation(pit_data, bar_index, current_weights, equity, seed=0).tradable()
        forecast = expand_forecast(TradedForecast(returns, pit_data.rebalance_bars), pit_data, bar_index)
    table = pd.DataFrame(
        {
            "symbol": market.symbols,
            "price": quotes,
            "forecast_return": forecasts.returns[bar_index],
            "current_weight": current_weights,
            "target_weight": decision.weights,
            "held_shares": held_shares,
            "order_shares": orders,
            "order_value": orders * quotes,
            "traded_forecast": forecast.returns,
        }
    )
    return OrderSheet(
        date=market.dates[bar_index],
        table=table[pit_data.is_tradable[bar_index] | (held_shares != 0)].reset_index(drop=True),
        forecast=forecast,
        trust=float(pit_data.shrinkage_factors[bar_index]),
        is_rebalancing=bool(pit_data.is_rebalancing[bar_index]),
        unknown_holdings=unknown_holdings,
        equity=equity,
        costs=-fills.compute_cash_flow() - compute_market_value(orders, quotes),
        cash_after=cash + fills.compute_cash_flow(),
        notes=_build_order_notes(exchange, decision, held_shares, order_quantities, orders, is_capped),
    )


def _value_account(
    market: Market, held_shares: np.ndarray, cash: float
) -> tuple[np.ndarray, float, np.ndarray]:
    """Return the last quotes of `market`, and the equity and weights of `held_shares` and `cash`."""
    quotes = np.nan_to_num(fill_forward(market.raw_close)[-1], nan=1.0)
    check_equity(equity := cash + compute_market_value(held_shares, quotes))
    return quotes, equity, held_shares * quotes / equity


def check_equity(equity: float) -> None:
    """Raise `UnsafeOrderError` unless a live account's `equity` is positive and finite."""
    if not 0 < equity < np.inf:
        raise UnsafeOrderError(
            f"Account equity is {equity:.2f} (cash plus the holdings that this run can price), but it must "
            "be positive. Check the CASH row and the symbols in --holdings."
        )


def match_holdings(
    shares: Mapping[str, float], symbols: tuple[str, ...], has_price: np.ndarray
) -> tuple[np.ndarray, dict[str, float]]:
    """Return `shares` by index in `symbols`, ignoring case, and those outside the mask `has_price`."""
    exact_indices = {symbols[asset_index]: asset_index for asset_index in np.flatnonzero(has_price)}
    index_by_symbol = {
        symbol.casefold(): asset_index for symbol, asset_index in exact_indices.items()
    } | exact_indices
    held_shares, unknown_holdings = np.zeros(len(symbols)), {}
    for symbol, share_count in shares.items():
        asset_index = index_by_symbol.get(symbol, index_by_symbol.get(symbol.casefold()))
        if asset_index is None:
            unknown_holdings[symbol] = share_count
        else:
            held_shares[asset_index] += share_count
    return held_shares, unknown_holdings


def _build_order_notes(
    exchange: Exchange,
    decision: RebalanceDecision,
    held_shares: np.ndarray,
    order_quantities: np.ndarray,
    orders: np.ndarray,
    is_capped: np.ndarray,
) -> tuple[str, ...]:
    """Return the notes of an order sheet: skipped and capped orders, events and fill timing."""
    pit_data, settings = exchange.pit_data, exchange.pit_data.settings
    may_be_unsettled = (orders < 0) & (held_shares > 0) & exchange.settlement.can_delay_next_bar
    is_untradable = (held_shares != 0) & (decision.weights != 0) & ~pit_data.is_tradable[-1]
    is_too_small = (held_shares == 0) & (order_quantities > 0) & (orders == 0)
    minimum_size = "one share" if (settings.lot or 1) == 1 else "one lot"
    minimum_size += ", or too little for the fee" if settings.fee else ""
    masks_by_remark = {
        "Left as they are, for want of a trade or a forecast on the last date": is_untradable,
        "Cut to --max-volume-share": is_capped,
        "Shares bought within --settlement-days cannot be sold yet, so check these sales": may_be_unsettled,
        f"Not bought, since the target or the cash is less than {minimum_size}": is_too_small,
    }
    symbols = np.array(pit_data.market.symbols)
    notes = [
        f"{remark}: {', '.join(symbols[mask])}." for remark, mask in masks_by_remark.items() if mask.any()
    ]
    notes += [
        f"{event.symbol} {event.kind.replace('-', ' ')}: {event.detail}.".strip() for event in decision.events
    ]
    if not pit_data.is_rebalancing[-1]:
        notes.append(
            f"Rebalancing is {settings.rebalance} and the last bar starts no period, so the holdings stay. "
            "If the account is off its targets, after a missed rebalancing or unfilled orders, it catches up "
            "at the next one. To catch up today, add --rebalance-now to morrow orders --holdings FILE."
        )
    if orders.any():
        notes.append(
            f"The backtest fills at the next {settings.fill}, sales first. Sizes assume the last close."
        )
    return tuple(notes)
