"""A backtest's exposure, spread cost, lot rounding and dependence on assumed delisting returns."""

import numpy as np
import pandas as pd

from morrow.metrics.positions import PositionHistory, add_cell_indices
from morrow.metrics.returns import ReturnSeries
from strategies.point_in_time.costs import CostModel
from strategies.simulation.backtest import REVERSAL, WRITE_OFF

MIN_SUSPENSION_BARS = 5


def compute_assumption_metrics(history: PositionHistory, account: ReturnSeries) -> dict[str, float]:
    """Return the columns of `performance.csv` on the assumptions of `history`, which earned `account`."""
    backtest, costs, fills = history.backtest, history.costs, history.fills
    balances = backtest.equity.set_index("date")
    equity = balances["equity"].where(balances["equity"] > 0)
    spreads = fills["weight"] * costs.half_spreads[fills["bar_index"] - 1, fills["asset_index"]]
    targets = add_cell_indices(backtest.weights, costs.conditions.market)
    return {
        "mean_exposure": (balances["gross"] / equity).iloc[1:].mean(),
        "spreads_per_year": spreads.sum() / max(1, len(account.returns)) * account.periods_per_year,
        "assumed_share": _compute_write_off_share(history.trades, equity, costs),
        **_compute_rounding_metrics(targets, equity, costs),
    }


def _compute_write_off_share(trades: pd.DataFrame, equity: pd.Series, costs: CostModel) -> float:
    """Return the share of final equity that would be lost if stocks that never resumed were worthless."""
    conditions = costs.conditions
    write_offs = trades[trades["kind"].isin([WRITE_OFF, REVERSAL])]
    is_reversal, bar_indices = write_offs["kind"] == REVERSAL, write_offs["bar_index"]
    resumed = bar_indices.where(is_reversal).groupby(write_offs["asset_index"]).transform("max")
    lost = write_offs[~is_reversal & (write_offs["shares"] < 0) & ~(resumed > bar_indices)]
    proceeds = -(lost["shares"] * lost["price"]).groupby(lost["date"]).sum()
    shares = trades.groupby("asset_index")["shares"].sum().round(9).clip(lower=0)
    is_suspended = ~conditions.is_traded[-MIN_SUSPENSION_BARS:].any(axis=0)
    stuck = (shares * (conditions.last_close[-1] * is_suspended)[shares.index]).sum()
    fractions = np.append(proceeds / equity[proceeds.index], stuck / equity.iloc[-1])
    return 1 - float(np.prod(1 - np.minimum(np.nan_to_num(fractions), 1)))


def _compute_rounding_metrics(targets: pd.DataFrame, equity: pd.Series, costs: CostModel) -> dict[str, float]:
    """Return the weight that rounding to whole lots, or else whole shares, removes from `targets`."""
    bar_indices, sizes = targets["bar_index"].to_numpy(), targets["weight"].abs().to_numpy(float)
    cells = bar_indices, targets["asset_index"].to_numpy()
    prices = costs.conditions.last_close[cells] * costs.liquidity.adjusted_shares_per_share[cells]
    lots = (costs.settings.lot or 1) * prices / equity.to_numpy()[bar_indices - len(costs.conditions.market)]
    remainders = sizes - np.floor(sizes / lots + 1e-3) * lots
    return {
        "rounded_away": pd.Series(np.maximum(remainders, 0)).groupby(bar_indices).sum().mean(),
        "largest_unbuyable": sizes[remainders == sizes].max(initial=0.0),
    }
