"""The result tables of one backtest."""

from dataclasses import dataclass

import pandas as pd

FILL, WRITE_OFF, REVERSAL, SETTLEMENT = "fill", "write-off", "reversal", "settlement"
"""The kinds of trade. When a stock resumes, its write-off is reversed and settled by a real trade."""


@dataclass(frozen=True, eq=False)
class Backtest:
    """One strategy traded on one predictor's forecasts, from the first forecast date."""

    predictor: str
    strategy: str
    equity: pd.DataFrame
    """A row a close: `date, cash, equity, gross` (market value of longs plus shorts), `traded`
    (value bought and sold on that bar), `costs` (all paid on that bar) and `borrowing` (the borrow
    fees among them). From a ruin on, the balances are zero."""
    trades: pd.DataFrame
    """`date, symbol, shares, price, commission, quoted_shares, quoted_price, kind`. Shares are signed,
    prices include slippage, and the commission includes fee and duty."""
    weights: pd.DataFrame
    """`date, symbol, weight`: the non-zero targets decided at that close."""
    decisions: pd.DataFrame
    """A row a decision: `date, trust, msoa_gain, swap_gain`, NaN where the strategy has no such thing,
    and `trust_H` for each horizon where it uses trust. The gains add up to the utility per bar above the
    truncated and re-solved convex solution."""
    events: pd.DataFrame
    """`date, symbol, kind, detail`: failed solves, breached limits, blocked fills, write-offs, ruin.
    The kinds are `failed-solve, limit-breach, blocked-fill, partial-fill, short-of-cash, close-fill,
    left-universe, no-forecasts, write-off, settlement` and `ruin`."""
    untuned_equity: pd.DataFrame | None = None
    """The `equity` table of a tuned allocator with its default hyperparameters. `decisions` then has that
    account's value as `untuned_equity`, beside `holding_bars`, `cost_weight` and `risk_aversion`."""
