"""The bars that a live account has seen, from which later corrections and restatements are detected."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from datafeeds.prices.gap_statistics import get_fold_change
from datafeeds.trading.conditions import TradingConditions, fill_forward

LOOKBACK_BARS = 63
"""The bars before the account's start in which a correction is detected too."""
CORRECTION_TOLERANCE = 1e-6
"""A smaller relative change in a bar is attributed to the rounding of readjusted prices."""
_SPLIT_DENOMINATOR, _SPLIT_TOLERANCE = 60, 1e-4


@dataclass(frozen=True, eq=False)
class SeenBars:
    """A window of the market that ends at the account's last bar. Panels have shape (bars, assets)."""

    dates: np.ndarray
    symbols: np.ndarray
    invariants: np.ndarray
    """The values of each bar that no later split or dividend alters, shape (fields, bars, assets)."""
    quotes: np.ndarray
    """The last unadjusted close, as the data gives it now."""
    restatements: np.ndarray
    """The shares of `quotes` in one share as it was first seen. Vendors restate closes after a split."""

    @classmethod
    def from_conditions(
        cls, conditions: TradingConditions, start_index: int, previous: SeenBars | None
    ) -> SeenBars:
        """Return the bars of `conditions` for an account from `start_index`, which last saw `previous`."""
        market, window = conditions.market, slice(max(0, start_index - LOOKBACK_BARS), None)
        prices = [
            panel[window] / market.close[window]
            for panel in (market.open, market.high, market.low, conditions.previous_close)
        ]
        is_member = market.member[window] & conditions.has_bar[window]
        quotes = fill_forward(market.raw_close)[window]
        seen = cls(
            market.dates.to_numpy()[window],
            np.array(market.symbols),
            np.stack([*prices, market.traded_value[window], np.where(is_member, 1.0, np.nan)]),
            quotes,
            np.ones_like(quotes),
        )
        if previous:
            # A split restates every earlier close. A few changed closes are corrections, or late bars.
            ratios = pd.DataFrame(seen.align_panel(previous, previous.quotes) / quotes)
            medians = ratios.expanding(3).median().where(abs(ratios - 1) > _SPLIT_TOLERANCE).to_numpy()
            restatements = seen.align_panel(previous, previous.restatements) * _snap_ratios(medians)
            seen.restatements[:] = np.nan_to_num(restatements, nan=1.0)
        return seen

    def align_panel(self, other: SeenBars, panel: np.ndarray) -> np.ndarray:
        """Return `panel`, which has the dates and symbols of `other`, on these; NaN where it has none."""
        table = pd.DataFrame(panel, other.dates, other.symbols)
        return table.reindex(index=self.dates, columns=self.symbols).to_numpy()

    def find_first_correction(self, previous: SeenBars) -> pd.Timestamp | None:
        """Return the first date whose bars were changed, added or removed since `previous`, if any."""
        aligned = np.stack([self.align_panel(previous, panel) for panel in previous.invariants])
        is_same = np.isclose(self.invariants, aligned, rtol=CORRECTION_TOLERANCE, atol=0, equal_nan=True)
        dates = np.union1d(self.dates[~is_same.all(axis=(0, 2))], np.setdiff1d(previous.dates, self.dates))
        dates = dates[(dates >= max(self.dates[0], previous.dates[0])) & (dates <= previous.dates[-1])]
        return pd.Timestamp(dates[0]) if len(dates) else None


def _snap_ratios(ratios: np.ndarray) -> np.ndarray:
    """Return `ratios` without the rounding error of those that are a split's fraction; 1 for NaN."""
    ratios = np.nan_to_num(ratios, nan=1.0)
    fold_changes = get_fold_change(ratios)
    fractions = np.round(fold_changes * _SPLIT_DENOMINATOR) / _SPLIT_DENOMINATOR
    snapped = np.where(ratios > 1, fractions, 1 / fractions)
    return np.where(np.abs(fractions / fold_changes - 1) < _SPLIT_TOLERANCE, snapped, ratios)
