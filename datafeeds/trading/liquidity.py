"""Traded volume. Row `t` of every panel depends only on bars up to `t`."""

from functools import cached_property

import numpy as np
import pandas as pd

from datafeeds.trading.conditions import VOLUME_WINDOW, TradingConditions, fill_forward


class Liquidity:
    """Volume panels of shape (bars, assets), derived lazily from `TradingConditions`."""

    def __init__(self, conditions: TradingConditions) -> None:
        self.conditions, self.market = conditions, conditions.market

    @property
    def volume(self) -> np.ndarray:
        """The volume in adjusted shares, whose number grows as later dividends lower adjusted prices."""
        return self.market.traded_value / self.market.close

    @cached_property
    def average_volume(self) -> np.ndarray:
        """The mean volume of the last `VOLUME_WINDOW` bars (ADV); infinite until the asset reports any."""
        mean = pd.DataFrame(self.volume).rolling(VOLUME_WINDOW, min_periods=1).mean()
        return mean.where(mean > 0).ffill().fillna(np.inf).to_numpy()

    @cached_property
    def average_traded_value(self) -> np.ndarray:
        """`average_volume` valued at the last close, in the account currency."""
        return self.average_volume * self.conditions.last_close

    @cached_property
    def available_volume(self) -> np.ndarray:
        """The volume available to an order from the previous close: the lesser of ADV and actual volume."""
        previous_average = np.vstack(
            [np.full_like(self.average_volume[:1], np.inf), self.average_volume[:-1]]
        )
        volume = self.volume
        return np.where(volume > 0, np.minimum(volume, previous_average), previous_average)

    @cached_property
    def adjusted_shares_per_share(self) -> np.ndarray:
        """The number of adjusted shares in one share as it was quoted."""
        return np.nan_to_num(fill_forward(self.market.raw_close / self.market.close), nan=1.0)
