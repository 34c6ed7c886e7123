"""Replays a live account through the backtest's simulator, with its recorded decisions and broker fills."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from threadpoolctl import threadpool_limits

from datafeeds.common.calendars import format_timestamp
from datafeeds.common.errors import DataError
from strategies.point_in_time.data import PointInTimeData
from strategies.rebalancing.rebalancer import RebalanceDecision, Rebalancer
from strategies.simulation.backtest import Backtest
from strategies.simulation.ledger import ArrayAccount, Ledger
from strategies.simulation.simulator import Simulator
from strategies.simulation.sizing import ROUNDING_MARGIN, Fills

_NO_FILLS = Fills(np.empty(0, int), *np.empty((4, 0)))
MAX_OVERDRAFT = 0.05  # Of equity. It covers real fills at worse prices than the orders were sized at.


@dataclass(frozen=True, eq=False)
class RecordingRebalancer(Rebalancer):
    """A rebalancer that makes the decision of each close once, and repeats it in later replays."""

    decisions: dict[int, RebalanceDecision | None] = field(default_factory=dict)
    """By bar index. The weight of an asset that is not traded is NaN, so no rounding error can trade it."""

    def decide_targets(
        self, bar_index: int, current_weights: np.ndarray, equity: float
    ) -> RebalanceDecision | None:
        """Return the recorded decision of `bar_index`, first made from `current_weights` and `equity`."""
        if bar_index not in self.decisions:
            decision = super().decide_targets(bar_index, current_weights, equity)
            self.decisions[bar_index] = decision and replace(
                decision, weights=np.where(decision.weights == current_weights, np.nan, decision.weights)
            )
        decision = self.decisions[bar_index]
        return decision and replace(
            decision, weights=np.where(np.isnan(decision.weights), current_weights, decision.weights)
        )


@dataclass(frozen=True, eq=False)
class BrokerActivity:
    """What a real account did, in place of the backtest's assumptions."""

    fills: Mapping[int, Fills] = field(default_factory=dict)
    """By bar index, in adjusted shares. A bar that is present has no simulated fills, even if it is empty."""
    dividend_fractions: Mapping[int, np.ndarray] = field(default_factory=dict)
    """For each bar since the account became real, the fraction of each position that is paid out in cash."""


def replay_account(
    rebalancer: RecordingRebalancer,
    account: ArrayAccount,
    start_index: int,
    broker: BrokerActivity,
    fill_resting_orders: Callable[[Ledger, int, ArrayAccount, float], None] | None = None,
) -> tuple[Backtest, RebalanceDecision | None]:
    """Advance `account` from the close of `start_index` to the last bar of the market.

    `rebalancer` decides each close, and `broker` overrides the simulated fills and dividends. On a bar that
    `broker` does not cover, `fill_resting_orders` gets the ledger, the bar index, the account after its
    market orders, and its equity at the previous close.

    Returns:
        The account's tables from `start_index`, and its pending decision: the targets of the working
        orders, with NaN for the other assets. The decision is `None` if the account is ruined.
    """
    simulator, closes = Simulator(rebalancer, start_index), rebalancer.pit_data.conditions.last_close
    with threadpool_limits(1):  # The BLAS thread count affects floating-point rounding.
        for bar_index in range(start_index, len(closes)):
            fills, previous_equity = broker.fills.get(bar_index), account.equity
            if (fractions := broker.dividend_fractions.get(bar_index)) is not None:
                # A real account makes no fractional trade that its owner was never told to place.
                if not (
                    fills
                    or simulator.executor.has_whole_share_order(bar_index - 1, account.shares, account.cash)
                ):
                    fills = _NO_FILLS
                account.cash += float(account.shares * fractions @ closes[bar_index - 1])
                account.shares *= 1 - fractions
            if bar_index > start_index:
                simulator.trade_bar(bar_index, account, fills)
            account.mark_to_market(closes[bar_index])
            if bar_index in broker.fills:
                # A strategy would count the rounding error of a closed position as a holding.
                position_values = np.abs(account.shares * closes[bar_index])
                account.shares[position_values < ROUNDING_MARGIN * account.equity] = 0
                _check_broker_fills(rebalancer.pit_data, bar_index, account, broker.fills[bar_index])
            elif fill_resting_orders and bar_index > start_index:
                fill_resting_orders(simulator.ledger, bar_index, account, previous_equity)
            if not simulator.close_bar(bar_index, account):
                return simulator.build_backtest(), None
    targets, decision = simulator.executor.get_working_targets(), rebalancer.decisions[len(closes) - 1]
    return simulator.build_backtest(), replace(decision or RebalanceDecision(targets), weights=targets)


def _check_broker_fills(
    pit_data: PointInTimeData, bar_index: int, account: ArrayAccount, fills: Fills
) -> None:
    """Raise `DataError` if `account`, just after the `fills` of `bar_index`, lacked their shares or cash."""
    shares = account.shares / pit_data.costs.liquidity.adjusted_shares_per_share[bar_index]
    oversold_indices = np.flatnonzero((shares <= -1) & (fills.sum_shares_by_asset(len(shares)) < 0))
    if len(oversold_indices) and not pit_data.settings.shorts:
        index = oversold_indices[0]
        problem = f"sell {-shares[index]:,.6g} more shares of {pit_data.market.symbols[index]} than it holds"
    elif max(account.cash, fills.compute_cash_flow()) < -MAX_OVERDRAFT * account.equity:
        problem = f"overdraw its cash by {-account.cash:,.2f}"
    else:
        return
    date = format_timestamp(pit_data.market.dates[bar_index])
    raise DataError(
        f"The account does not match the --fills of {date}, which {problem}. Export every trade since its "
        "start, or start a new account from --holdings."
    )
