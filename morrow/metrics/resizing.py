"""Replays recorded trades in accounts of other sizes, with market impact and volume caps."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from datafeeds.trading.conditions import count_bars_since
from morrow.metrics.positions import PositionHistory, add_cell_indices
from morrow.metrics.returns import ReturnSeries
from strategies.point_in_time.costs import CostModel
from strategies.settings import DEFAULT_VOLUME_SHARE
from strategies.simulation.write_offs import estimate_recovery_rate

DEFAULT_IMPACT = 1.0
MIN_CAPPED_FRACTION = 0.9  # of the volume cap, which a fill in whole lots does not quite reach
MIN_SCALE = 1e-12


def get_impact_coefficient(costs: CostModel) -> float:
    """Return the `--impact` of `costs`, or the usual coefficient if the run had none."""
    return costs.settings.impact or DEFAULT_IMPACT


def get_volume_share(costs: CostModel) -> float:
    """Return the `--max-volume-share` of `costs`, or the default if the run had no cap."""
    return costs.settings.max_volume_share or DEFAULT_VOLUME_SHARE


def build_orders(history: PositionHistory) -> pd.DataFrame:
    """Return the fills of `history`, with the shares that the run's own volume caps left `unfilled`.

    `is_capped` marks a fill that reached its cap. Such a sale also leaves the bar's purchases short of cash.
    `impact` is the fill's relative price impact at a coefficient of 1.
    """
    fills, costs, market = history.fills, history.costs, history.costs.conditions.market
    bar_indices, asset_indices, shares, values = (
        fills[name].to_numpy() for name in ("bar_index", "asset_index", "shares", "value")
    )
    volumes = costs.liquidity.available_volume[bar_indices, asset_indices]
    is_capped = np.abs(shares) >= MIN_CAPPED_FRACTION * costs.settings.volume_share * volumes
    unfilled = np.zeros(len(fills))
    if is_capped.any():
        decision_indices = market.dates.get_indexer(pd.Index(history.backtest.decisions["date"]))
        latest_indices = decision_indices[np.maximum(decision_indices.searchsorted(bar_indices) - 1, 0)]
        targets = add_cell_indices(history.backtest.weights, market)
        target_weights = history.sum_by_cell(targets, targets["weight"].to_numpy(float))[
            latest_indices - history.first_index, asset_indices
        ]
        equity = history.equity[bar_indices - history.first_index - 1]
        prices = costs.conditions.last_close[bar_indices - 1, asset_indices]
        remainders = target_weights * equity / prices - fills["position"].to_numpy()
        is_limited = is_capped | (np.isin(bar_indices, bar_indices[is_capped & (shares < 0)]) & (shares > 0))
        unfilled = np.where(is_limited & (remainders * shares > 0), remainders, 0.0)
    impact = costs.compute_unit_impact(bar_indices - 1, asset_indices, values)
    return fills.assign(unfilled=unfilled, is_capped=is_capped, impact=impact, volume=volumes)


class ResizedAccounts:
    """Accounts of several sizes that follow the positions of `histories`, without deciding anything again.

    A resized account is a multiple (its scale) of the recorded one, less a backlog: the shares that volume
    caps or a lack of cash have left unfilled. The backlog is ordered again on each bar. All accounts and
    sizes advance together, and only positions with an order or a backlog are computed.

    Args:
        histories: The recorded backtests of one run.
        orders: The result of `build_orders` for each.
        accounts: Their returns. None is ruined.
    """

    def __init__(
        self,
        histories: Sequence[PositionHistory],
        orders: Sequence[pd.DataFrame],
        accounts: Sequence[ReturnSeries],
    ) -> None:
        self._costs, self._first_index = histories[0].costs, histories[0].first_index
        self._asset_count = len(self._costs.conditions.market.symbols)
        self._terms = self._build_trading_terms()
        self._equity = np.array([history.equity for history in histories]).T[..., None]
        self._cash = np.array([history.backtest.equity["cash"] for history in histories]).T[..., None]
        self._returns = np.array([account.returns for account in accounts]).T[..., None]
        net_orders, bar_amounts = zip(*map(self._net_orders, histories, orders, strict=True), strict=True)
        self._refunds, self._round_trip_impacts, self._fees = np.transpose(bar_amounts, (1, 2, 0))[..., None]
        rows, slots, shares, unfilled = map(np.concatenate, zip(*net_orders, strict=True))
        first_slots = np.arange(len(histories), dtype=np.int32) * self._asset_count
        slots += first_slots.repeat([len(order[0]) for order in net_orders])
        del net_orders
        by_bar = np.argsort(rows, kind="stable")
        self._slots, self._shares, self._unfilled = slots[by_bar], shares[by_bar], unfilled[by_bar]
        self._bar_starts = np.append(0, np.bincount(rows, minlength=len(self._returns)).cumsum())

    def compute_returns(self, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the returns at the starting cash `sizes`, shape (accounts, sizes), and their fee savings.

        Both have shape (bars, accounts, sizes). The savings are the part of the returns that comes from
        spreading fixed fees over a different account. A size of zero has no impact, no cap and no savings.
        """
        scales = np.maximum(sizes / self._equity[0], MIN_SCALE)
        returns, savings = np.zeros((2, len(self._returns), *sizes.shape))
        backlog = np.zeros((len(sizes) * self._asset_count, sizes.shape[1]), np.float32)
        # Each account's first slot is always active, so that `reduceat` finds no empty group.
        is_first = np.arange(len(backlog)) % self._asset_count == 0
        is_active, backlog_value = is_first.copy(), np.zeros(sizes.shape)
        for row, equity in enumerate(self._equity[:-1]):
            profit = self._refunds[row] - self._round_trip_impacts[row] * np.sqrt(scales)
            profit += backlog_value * (1 + self._costs.get_cash_return(self._first_index + row))
            cash_flow, backlog_value = self._trade_bar(row, backlog, is_active, scales)
            is_active |= is_first
            savings[row] = self._fees[row] * (1 - 1 / scales) * (sizes > 0) / equity
            relative_return = (profit + cash_flow - backlog_value) / equity + savings[row]
            returns[row] = np.maximum(self._returns[row] + relative_return, -1)
            scales = np.maximum(scales * (1 + returns[row]) / (1 + self._returns[row]), MIN_SCALE)
        return returns, savings

    def _trade_bar(
        self, row: int, backlog: np.ndarray, is_active: np.ndarray, scales: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Fill the orders and the `backlog` of bar `row` at `scales`, and update `backlog` and `is_active`.

        Returns the cash that was not spent less the trading costs, and the backlog's value at the close.
        Shares and amounts are in the units of the recorded account.
        """
        orders = slice(*self._bar_starts[row : row + 2])
        order_slots = self._slots[orders].astype(np.intp)
        is_active[order_slots] = True
        slots = np.flatnonzero(is_active)
        account_indices, asset_indices = np.divmod(slots, self._asset_count)
        account_starts = np.flatnonzero(asset_indices == 0)
        terms = self._terms[row][:, asset_indices, None]
        price, close, max_purchase, max_sale, rate, impact, write_off_loss = terms

        def sum_by_account(values: np.ndarray) -> np.ndarray:
            return np.add.reduceat(values, account_starts)

        order_indices = slots.searchsorted(order_slots)
        previous_backlog = backlog[slots]
        behind = previous_backlog.copy()
        behind[order_indices] += self._shares[orders, None]
        requested = behind.copy()
        requested[order_indices] += self._unfilled[orders, None]
        slot_scales = scales.astype(np.float32)[account_indices]
        filled = np.minimum(np.maximum(requested, -max_sale / slot_scales), max_purchase / slot_scales)
        overdraft = -np.maximum(self._cash[row + 1], 0) - sum_by_account((behind - filled) * price)
        if overdraft.max() > 0:
            purchases = np.maximum(filled, 0)
            cuts = np.clip(overdraft / np.maximum(sum_by_account(purchases * price), MIN_SCALE), 0, 1)
            filled -= purchases * cuts.astype(np.float32)[account_indices]
        backlog[slots] = behind = behind - filled
        is_active[slots] = behind.any(axis=1)
        values = np.abs(filled) * price
        cash_flows = (behind - previous_backlog) * price - values * (
            rate + impact * np.sqrt(values * slot_scales)
        )
        if write_off_loss.any():  # A negative backlog is shares that the account has failed to sell.
            cash_flows += np.minimum(previous_backlog, 0) * write_off_loss
        return sum_by_account(cash_flows), sum_by_account(behind * close)

    def _build_trading_terms(self) -> np.ndarray:
        """Return each bar's fill price, close, buy and sell caps, cost rate, impact and write-off loss.

        The shape is (bars, 7, assets). The impact is that of trading one unit of currency. A written-off
        asset has no cap, and its loss per share falls on the bar of the write-off.
        """
        costs, conditions = self._costs, self._costs.conditions
        bars, previous_bars = slice(self._first_index + 1, None), slice(self._first_index, -1)
        closes = conditions.last_close[bars]
        caps = get_volume_share(costs) * costs.liquidity.available_volume[bars]
        untraded_bar_counts = count_bars_since(conditions.is_traded)[bars]
        is_written_off = untraded_bar_counts >= costs.settings.write_off_bars
        terms = np.zeros((len(closes), 7, self._asset_count), np.float32)
        terms[:, 0], terms[:, 1] = (
            np.where(conditions.has_bar[bars], conditions.fill_price[bars], closes),
            closes,
        )
        for term_index, can_fill in ((2, conditions.can_buy), (3, conditions.can_sell)):
            terms[:, term_index] = np.where(is_written_off, np.inf, np.where(can_fill[bars], caps, 0))
        terms[:, 4] = costs.flat_rate + costs.half_spreads[previous_bars]
        terms[:, 5] = get_impact_coefficient(costs) * (
            conditions.volatility[previous_bars]
            / np.sqrt(costs.liquidity.average_traded_value[previous_bars])
        )
        for row, asset_index in np.argwhere(untraded_bar_counts == costs.settings.write_off_bars).tolist():
            recovery_rate = estimate_recovery_rate(costs, bars.start + row, asset_index)
            terms[row, 6, asset_index] = (1 - recovery_rate) * closes[row, asset_index]
        return terms

    def _net_orders(
        self, history: PositionHistory, orders: pd.DataFrame
    ) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
        """Return the net of the `orders` of `history` for each bar and asset, and three amounts a bar.

        The net orders are arrays of rows, asset indices, shares and unfilled shares. The amounts are the
        recorded costs that the replay charges anew, the impact of trades that offset each other within the
        bar, and the fixed fees.
        """
        costs = self._costs
        net_shares = history.sum_by_cell(orders, orders["shares"].to_numpy(float))[1:]
        rows, asset_indices = cells = np.nonzero(net_shares)
        unfilled = history.sum_by_cell(orders, orders["unfilled"].to_numpy())[1:][cells]
        prices, rates, impacts = (self._terms[rows, term_index, asset_indices] for term_index in (0, 4, 5))
        values = np.abs(net_shares[cells]) * prices
        impact_costs = history.sum_by_bar(orders, (orders["value"] * orders["impact"]).to_numpy())
        linear_costs, net_impact_costs = (
            np.bincount(rows, amounts, len(net_shares)) for amounts in (values * rates, impacts * values**1.5)
        )
        bar_amounts = [
            linear_costs + costs.settings.impact * impact_costs,
            np.maximum(get_impact_coefficient(costs) * impact_costs - net_impact_costs, 0),
            history.sum_by_bar(orders, np.full(len(orders), costs.settings.fee)),
        ]
        order_columns = *np.array(cells, np.int32), *np.array([net_shares[cells], unfilled], np.float32)
        return order_columns, np.array(bar_amounts)
