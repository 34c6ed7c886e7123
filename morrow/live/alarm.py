"""Tests a live account's returns against the ranges that its backtest predicts."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from datafeeds.common.calendars import format_timestamp
from datafeeds.trading.conditions import TradingConditions
from morrow.live.account import LiveAccount
from morrow.metrics.prediction_range import MIN_BACKTEST_BARS, PredictionRange, compute_account_ranges

_RANGE_SUBJECTS = {"total": "The equity", "active": "The return net of the market"}


class LiveAlarm(NamedTuple):
    """The result of the sequential test, over the last year of a live account."""

    status: str
    """Either "below" or "above" if a range was left, "inside" if not, or "untested" if there is none."""
    headline: str
    details: list[str]
    ranges: Mapping[str, PredictionRange]


def evaluate_alarm(account: LiveAccount) -> LiveAlarm:
    """Test `account` against the backtest of its predictor and strategy."""
    backtests, periods_per_year = account.run.equity, account.plan.market.periods_per_year
    accounts = backtests[backtests["strategy"] == account.strategy]
    predictor_account = accounts[accounts["predictor"] == account.predictor]
    # A strategy that ignores forecasts is backtested under one predictor only.
    backtest = predictor_account if len(predictor_account) else accounts.drop_duplicates("date")
    ranges = compute_account_ranges(
        backtest.set_index("date")["equity"],
        account.equity.set_index("date")["equity"],
        _compute_market_returns(account.plan.conditions),
        periods_per_year,
    )
    return describe_ranges(ranges, pd.DatetimeIndex(account.equity["date"]), round(periods_per_year))


def describe_ranges(
    ranges: Mapping[str, PredictionRange], dates: pd.DatetimeIndex, year_bars: int
) -> LiveAlarm:
    """Return the alarm for `ranges` on `dates`. A breach stays in force for `year_bars` bars."""
    if not ranges:
        detail = f"That needs a backtest of at least {MIN_BACKTEST_BARS} bars in which the equity moved."
        return LiveAlarm("untested", "The backtest predicts no range for the live results.", [detail], ranges)
    details, breached_sides = [], set()
    for name, prediction in ranges.items():
        sides = prediction.sides[-year_bars:]
        for side, verb in {-1: "fell below", 1: "rose above"}.items():
            if len(breach_dates := dates[-year_bars:][sides == side]):
                breached_sides.add(side)
                last_date = format_timestamp(breach_dates[-1])
                details.append(
                    f"{_RANGE_SUBJECTS[name]} {verb} its range on {format_timestamp(breach_dates[0])}, and "
                    + ("is outside it now." if sides[-1] == side else f"was last outside it on {last_date}.")
                )
    if -1 in breached_sides:
        advice = "Check the prices, fills and costs. If they are right, the backtest no longer holds."
        headline = "ALARM: the live results have fallen below the backtest's range."
        return LiveAlarm("below", headline, [*details, advice], ranges)
    if breached_sides:
        advice = "Check the prices and the fills before you believe the gain."
        headline = "ALARM: the live results have risen above the backtest's range."
        return LiveAlarm("above", headline, [*details, advice], ranges)
    caveat = "That does not prove an edge: a small one can reverse and stay inside for years."
    return LiveAlarm("inside", "The live results are inside the backtest's range.", [caveat], ranges)


def _compute_market_returns(conditions: TradingConditions) -> pd.Series:
    """Return, by date, the log return of equal weights in the previous close's members of the universe."""
    returns = conditions.returns[1:]
    is_counted = conditions.market.member[:-1] & np.isfinite(returns)
    means = returns.sum(axis=1, where=is_counted) / np.maximum(is_counted.sum(axis=1), 1)
    return pd.Series(np.log1p(means), conditions.market.dates[1:])
