"""The record of choosing among a sweep's combinations walk-forward, and its probability of overfitting."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from morrow.metrics.inference import MIN_TEST_DATES
from morrow.metrics.overfitting import (
    compute_overfitting_probability,
    compute_selection_scores,
    select_walk_forward,
)
from morrow.metrics.returns import ReturnSeries, compute_simple_returns
from morrow.sweeps.evaluation import Evaluation
from morrow.sweeps.planning import group_combinations
from strategies.settings import TradingSettings

ASSUMPTION_FIELDS = (
    *("commission_bps", "slippage_bps", "buy_tax_bps", "sell_tax_bps", "fee", "impact", "borrow_bps"),
    *("cash", "cash_rate", "risk_free", "lot", "settlement_days", "max_volume_share"),
    *("write_off_bars", "write_off_recovery"),
)
"""The settings that describe a market or a broker, which a trader cannot choose by their results."""
MIN_COMMON_BARS = 2 * MIN_TEST_DATES + 1
CHOICES_PER_YEAR = 4


@dataclass(frozen=True, eq=False)
class ChoiceRecord:
    """The walk-forward choice among the combinations that share their `assumptions`."""

    assumptions: dict[str, Any]
    choices: dict[pd.Timestamp, Evaluation]
    """The combination chosen at each decision's close."""
    interval_bars: int
    dates: pd.DatetimeIndex
    """The closes of the record, which starts with the first choice's fill."""
    account: ReturnSeries
    """The returns of following `choices`, after the cost of each switch."""
    benchmark: ReturnSeries
    hindsight_best: Evaluation
    """The combination with the highest Sharpe ratio on all common dates."""
    hindsight_account: ReturnSeries
    median_sharpe: float
    """The candidates' median Sharpe ratio on `dates`."""
    overfitting_probability: float

    @property
    def last_choice(self) -> Evaluation:
        """The combination that is held at the end."""
        return next(reversed(self.choices.values()))


def build_choice_records(evaluations: Sequence[Evaluation]) -> list[ChoiceRecord]:
    """Return a record for each set of assumptions in `evaluations`, those with the highest costs first.

    If only assumptions vary, there is one record for all. There is none with fewer than `MIN_COMMON_BARS`
    bars that all combinations share.
    """
    dates = reduce(pd.DatetimeIndex.intersection, (entry.levels.index for entry in evaluations))
    if len(dates) <= MIN_COMMON_BARS:
        return []
    by_combination = {entry.combination: entry for entry in evaluations}
    names = [name for name in evaluations[0].combination.values if name in ASSUMPTION_FIELDS]
    groups = group_combinations(by_combination, names)
    if len(groups) == len(evaluations):
        names, groups = [], [list(by_combination)]
    groups.sort(key=lambda group: get_cost_rates(group[0].settings), reverse=True)
    return [
        _build_record(
            {name: group[0].values[name] for name in names}, [by_combination[entry] for entry in group], dates
        )
        for group in groups
    ]


def get_cost_rates(settings: TradingSettings) -> tuple[float, ...]:
    """Return the cost rates of `settings`, as a key that sorts the costliest settings last."""
    return settings.flat_cost_bps, settings.impact, settings.fee, settings.borrow_bps


def _build_record(
    assumptions: dict[str, Any], candidates: Sequence[Evaluation], dates: pd.DatetimeIndex
) -> ChoiceRecord:
    """Choose among `candidates` at regular closes of `dates`, each time by the Sharpe ratio until then.

    The first choice follows a year, or half of `dates` if that is shorter. A choice fills on the next bar and
    earns from the bar after. A switch pays for closing all positions and opening the new ones.
    """
    levels = [candidate.levels.loc[dates] for candidate in candidates]
    returns, benchmark_returns, cash_returns = (
        np.array([compute_simple_returns(table[name].to_numpy()) for table in levels])
        for name in ("account", "benchmark", "cash")
    )
    is_ruined = np.logical_or.accumulate(returns <= -1, axis=1)
    excess, bar_count = np.where(is_ruined, np.nan, returns - cash_returns), len(dates) - 1
    native_bar_count = len(candidates[0].levels.loc[dates[0] : dates[-1]]) - 1
    periods_per_year = candidates[0].run.summary["periods_per_year"] * bar_count / native_bar_count
    first_index = max(MIN_TEST_DATES, min(round(periods_per_year), bar_count // 2))
    interval_bars = max(1, round(min(periods_per_year, first_index) / CHOICES_PER_YEAR))
    decision_indices = np.arange(first_index, bar_count - 1, interval_bars)
    selected = select_walk_forward(excess, decision_indices)

    bar_indices = np.arange(first_index + 1, bar_count)
    held = selected[decision_indices.searchsorted(bar_indices) - 1]
    previous = np.append(-1, held[:-1])
    # The last row, which index -1 selects, is the empty account before the first choice.
    turnover_costs = np.array([*(table["turnover_cost"] for table in levels), np.zeros(len(dates))])
    switch_costs = (held != previous) * (
        turnover_costs[previous, bar_indices] + turnover_costs[held, bar_indices]
    )

    def build_series(
        panel: np.ndarray, rows: np.ndarray | int, costs: np.ndarray | float = 0.0
    ) -> ReturnSeries:
        """Return the series of holding `rows` of the returns `panel` over `bar_indices`, less `costs`."""
        wealth = np.cumprod(np.append(1.0, np.maximum(1 + panel[rows, bar_indices] - costs, 0)))
        annual_rates = (1 + cash_returns[rows, bar_indices]) ** periods_per_year - 1
        return ReturnSeries.from_levels(wealth, annual_rates, periods_per_year)

    all_scores, record_scores = compute_selection_scores(excess, np.arange(bar_count) > [[-1], [first_index]])
    best_index = int(all_scores.argmax())
    return ChoiceRecord(
        assumptions,
        {dates[index]: candidates[row] for index, row in zip(decision_indices, selected, strict=True)},
        interval_bars,
        dates[first_index + 1 :],
        build_series(returns, held, switch_costs),
        build_series(benchmark_returns, held),
        candidates[best_index],
        build_series(returns, best_index),
        float(np.median(record_scores) * np.sqrt(periods_per_year * (1 - 1 / len(bar_indices)))),
        compute_overfitting_probability(excess),
    )
