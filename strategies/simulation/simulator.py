"""The bar-by-bar backtest loop of a weight strategy."""

import math
from dataclasses import replace

from threadpoolctl import threadpool_limits

from strategies.point_in_time.data import PointInTimeData
from strategies.point_in_time.hyperparameters import AllocatorHyperparameters
from strategies.rebalancing.plugins import Strategy
from strategies.rebalancing.rebalancer import Rebalancer
from strategies.simulation.backtest import FILL, Backtest
from strategies.simulation.execution import OrderExecutor
from strategies.simulation.ledger import ArrayAccount, BrokerAccount, Ledger
from strategies.simulation.sizing import Fills
from strategies.simulation.turnover_budget import TurnoverBudget


def simulate_strategy(
    pit_data: PointInTimeData, name: str, strategy: Strategy, seed: int, end_index: int | None = None
) -> Backtest:
    """Backtest the weight strategy `strategy`, called `name`, on `pit_data` with the run's `seed`.

    Trading stops after the bar `end_index`, if it is given.
    """
    market, forecasts = pit_data.market, pit_data.forecasts
    simulator = Simulator(Rebalancer(pit_data, name, strategy, seed))
    account = ArrayAccount(len(market.symbols), pit_data.settings.cash)
    with threadpool_limits(1):  # The BLAS thread count affects floating-point rounding.
        for bar_index in range(forecasts.start_index, len(market)):
            if bar_index > forecasts.start_index:
                simulator.trade_bar(bar_index, account)
            account.mark_to_market(pit_data.conditions.last_close[bar_index])
            if not simulator.close_bar(bar_index, account) or bar_index == end_index:
                break
    return simulator.build_backtest()


def add_untuned_account(
    backtest: Backtest, pit_data: PointInTimeData, name: str, strategy: Strategy, seed: int
) -> Backtest:
    """Return `backtest` with the account that the allocator's default hyperparameters would have given.

    `pit_data`, `name`, `strategy` and `seed` are those of `backtest`. If it has no tuning, it is unchanged.
    """
    decisions, equity = backtest.decisions, backtest.equity
    if not (pit_data.is_tuned and set(AllocatorHyperparameters._fields) <= set(decisions)):
        return backtest
    if pit_data.has_changed_hyperparameters:
        equity = simulate_strategy(pit_data.fix_hyperparameters(), name, strategy, seed).equity
    levels = decisions["date"].map(equity.set_index("date")["equity"])
    return replace(backtest, decisions=decisions.assign(untuned_equity=levels), untuned_equity=equity)


class Simulator:
    """Asks `rebalancer` for targets at each close, and trades them on the next bar.

    The account may be an `ArrayAccount` or Backtrader's. It starts at `start_index`, by default the first
    forecast.
    """

    def __init__(self, rebalancer: Rebalancer, start_index: int | None = None) -> None:
        self.rebalancer, self.pit_data = rebalancer, rebalancer.pit_data
        self.ledger = Ledger(self.pit_data, start_index)
        self.executor = OrderExecutor(self.ledger.exchange)

    def trade_bar(self, bar_index: int, account: BrokerAccount, broker_fills: Fills | None = None) -> None:
        """Apply the financing, fills and write-offs of `bar_index` to `account`.

        `broker_fills`, if given, replace the simulated fills.
        """
        self.ledger.open_bar(bar_index, account)
        for fills in (
            self.executor.execute_orders(bar_index, account.shares, account.cash)
            if broker_fills is None
            else [self.executor.accept_fills(bar_index, account.shares, account.cash, broker_fills)]
        ):
            account.submit_fills(fills)
            self.ledger.log.record_fills(bar_index, fills, FILL)
        self.ledger.write_off_positions(bar_index, account)

    def close_bar(self, bar_index: int, account: BrokerAccount) -> bool:
        """Value `account` at the close of `bar_index` and place orders. Return `False` if it is ruined."""
        if (equity := self.ledger.close_bar(bar_index, account)) is None:
            return False
        current_weights = account.shares * self.pit_data.conditions.last_close[bar_index] / equity
        if decision := self.rebalancer.decide_targets(bar_index, current_weights, equity):
            self.ledger.log.record_decision(bar_index, decision)
            self.executor.set_target_weights(bar_index, decision.weights, current_weights)
            if self.pit_data.is_rebalancing[bar_index]:
                self.executor.turnover_budget = TurnoverBudget(decision.max_turnover or math.inf, equity)
        self.executor.place_orders(bar_index, account.shares, account.cash)
        return True

    def build_backtest(self) -> Backtest:
        """Return the tables of the bars simulated so far."""
        return self.ledger.build_backtest(self.rebalancer.name, self.executor.events)
