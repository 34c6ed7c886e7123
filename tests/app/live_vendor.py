"""A price vendor whose daily file has a split, a dividend and a wrong bar that it later corrects."""

import numpy as np
import pandas as pd

from tests.markets import make_random_market

MARKET = make_random_market(5, 300, seed=5, reversal=0.4)
RUN_END_INDEX, SPLIT_INDEX, DIVIDEND_INDEX, WRONG_INDEX, CORRECTION_INDEX = 239, 250, 262, 270, 273
DIVIDEND_YIELD = 0.02
PRICE_FIELDS = ("open", "high", "low", "close")


def get_date(bar_index):
    return str(MARKET.dates[bar_index].date())


def build_prices(last_index, restates_closes=False):
    """Return the file of the day `last_index`. S00 and S01 split 2 for 1, and every stock pays a dividend.

    With `restates_closes`, a split halves the earlier closes too, as at Yahoo.
    """
    bar_indices = np.arange(last_index + 1)[:, None]
    splits = np.where((bar_indices >= SPLIT_INDEX) & (np.arange(5) < 2), 0.5, 1.0)
    splits = splits[[-1] * len(splits)] if restates_closes else splits
    dividends = np.where(bar_indices >= DIVIDEND_INDEX, 1 - DIVIDEND_YIELD, 1.0)
    errors = np.where(
        (bar_indices == WRONG_INDEX) & (last_index < CORRECTION_INDEX), [1.06, 1, 0.95, 1, 1], 1
    )
    panels = {name: getattr(MARKET, name)[: last_index + 1] * errors for name in PRICE_FIELDS}
    columns = {name: panel * splits * dividends for name, panel in panels.items()}
    columns["adj_close"] = panels["close"] * splits[-1] * dividends[-1]
    columns["volume"] = MARKET.volume[: last_index + 1] / splits
    index = pd.MultiIndex.from_product(
        [MARKET.dates[: last_index + 1], MARKET.symbols], names=["date", "symbol"]
    )
    return pd.DataFrame({name: panel.ravel() for name, panel in columns.items()}, index).reset_index()
