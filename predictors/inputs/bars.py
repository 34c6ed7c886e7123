"""One asset's price history, without the dates on which it has no bar."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from datafeeds.common.errors import PluginError
from datafeeds.market import BAR_FIELDS, Market
from datafeeds.prices.bars import EXTRA_ROLES
from datafeeds.trading.volatility import compute_trailing_volatility
from predictors.factors.rolling import shift_values

WARM_UP_BARS = 60
"""The number of bars that an asset needs before its first forecast; also the maximum window."""
# Winsorization limits for training, in volatilities. Returns are not clipped when forecasts are evaluated.
INPUT_LIMIT = 5
TARGET_LIMIT = 8
_PRICE_COLUMNS = ("open", "high", "low", "close", "last")


@dataclass(frozen=True, eq=False)
class Bars:
    """One asset's bars. `bars["close"]` is a column, oldest first.

    A standard column that the price files lack is all NaN. Any other unknown name raises `PluginError`.
    """

    symbol: str
    bar_indices: np.ndarray
    """The index of each bar among the market's dates."""
    member: np.ndarray
    columns: Mapping[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.bar_indices)

    def __getitem__(self, name: str) -> np.ndarray:
        if name in self.columns:
            return self.columns[name]
        if name in EXTRA_ROLES:
            return np.full(len(self), np.nan)
        raise PluginError(
            f"An input reads bars[{name!r}], but there is no such column. The columns are "
            f"{', '.join(self.columns)}. There are also bars.returns and bars.volatility."
        )

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    @cached_property
    def returns(self) -> np.ndarray:
        """The close-to-close log return of each bar; NaN for the first."""
        return compute_log_returns(self["close"])

    @cached_property
    def volatility(self) -> np.ndarray:
        """The trailing volatility of `returns` at each bar."""
        return compute_trailing_volatility(self.returns)


def iter_asset_bars(market: Market) -> Iterator[Bars]:
    """Yield the bars of each asset of `market`, with prices divided by its first close.

    The level of an adjusted price depends on later corporate actions, so it would be look-ahead.
    """
    panels = {name: getattr(market, name) for name in BAR_FIELDS} | dict(market.extras)
    panels |= {f"exog:{name}": panel for name, panel in market.exog.items()}
    # Lagged by one bar: an index on another exchange may close hours after the asset on the same date.
    index_close = shift_values(
        market.benchmark.close if market.benchmark else _compute_equal_weight_index(market)
    )
    for asset_index, symbol in enumerate(market.symbols):
        bar_indices = np.flatnonzero(np.isfinite(market.close[:, asset_index]))
        columns = {name: panel[:, asset_index][bar_indices] for name, panel in panels.items()}
        first_close = columns["close"][:1]
        columns |= {
            name: _round_to_float32_precision(columns[name] / first_close)
            for name in _PRICE_COLUMNS
            if name in columns
        }
        yield Bars(
            symbol,
            bar_indices,
            market.member[:, asset_index][bar_indices],
            columns | {"index": index_close[bar_indices]},
        )


def _round_to_float32_precision(values: np.ndarray) -> np.ndarray:
    """Round `values` to 7 digits. Later dividends perturb the last digits, which training amplifies."""
    mantissa, exponent = np.frexp(values)
    return np.ldexp(mantissa.astype(np.float32).astype(float), exponent)


def compute_log_returns(prices: np.ndarray) -> np.ndarray:
    """Return the one-bar log returns of `prices`, with NaN for the first bar."""
    return np.log(prices / shift_values(prices))


def _compute_equal_weight_index(market: Market) -> np.ndarray:
    """Return the level of an equal-weight index of the members of `market`, rebalanced every bar."""
    return_sum, member_count = np.zeros(len(market)), np.zeros(len(market))
    for close, member in zip(market.close.T, market.member.T, strict=True):
        returns = close / shift_values(close) - 1
        is_included = np.isfinite(returns) & member
        return_sum += np.where(is_included, returns, 0)
        member_count += is_included
    return np.cumprod(1 + return_sum / np.maximum(member_count, 1))
