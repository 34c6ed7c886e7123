"""`Market`, the point-in-time panel of adjusted prices that every later stage reads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

BAR_FIELDS = ("open", "high", "low", "close", "volume")
POOLED_SYMBOL = "ALL"
"""The value of a table's symbol column in rows that aggregate all assets."""
ESCAPED_POOLED_SYMBOL = "ALL (stock)"
"""The value of the symbol column for the stock whose ticker is ALL, in a table with pooled rows."""


class DataNote(NamedTuple):
    """A change made to the data, or a warning about it. An empty `symbol` means all symbols."""

    symbol: str
    rule: str
    detail: str


@dataclass(frozen=True, eq=False)
class Benchmark:
    """An index's level on each of the market's dates, forward-filled; NaN before its first bar."""

    name: str
    close: np.ndarray
    has_dividends: bool | None
    """Whether it is a total-return series; `None` if the source does not show."""


@dataclass(frozen=True, eq=False)
class Market:
    """Adjusted bars on one calendar, as read-only panels of shape (bars, assets).

    `close` is NaN where an asset has no bar, and finite and positive elsewhere. The other fields are also
    NaN where the source lacks them. Row `t` is point-in-time: it holds only what was known at that close.
    """

    dates: pd.DatetimeIndex
    symbols: tuple[str, ...]
    open: np.ndarray
    high: np.ndarray
    low: np.ndarray
    close: np.ndarray
    volume: np.ndarray
    raw_close: np.ndarray
    """The close unadjusted for corporate actions, in the account currency, for sizing orders."""
    member: np.ndarray
    """Whether the stock is in the universe at that close."""
    risk_free: np.ndarray
    """The annual risk-free rate as a fraction, shape (bars,)."""
    periods_per_year: float = 252.0
    extras: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Further columns of the price files, such as `value`, `last` and `trades`."""
    exog: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Point-in-time exogenous series (macro, fundamentals); NaN before the first publication."""
    benchmark: Benchmark | None = None
    sectors: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[DataNote, ...] = ()
    later_splits: np.ndarray | None = None
    """The factor by which splits after each bar have scaled its volume; `None` if none has."""
    currency: str | None = None
    """The account currency, in which all prices are expressed; `None` if it is unspecified."""
    quote_currencies: Mapping[str, str] = field(default_factory=dict)
    """The currency or minor unit in which each symbol is quoted, where that is known."""
    given_order: tuple[str, ...] = ()
    """The tickers in the order of `--tickers`, or else of several `--data` sources. Otherwise it is empty."""
    utc_offsets: tuple[pd.Series, ...] = ()
    """Each day's UTC offset in minutes, if the files of intraday bars state it."""

    def __post_init__(self) -> None:
        if self.later_splits is not None:
            self.later_splits.flags.writeable = False
        for panel in self.get_panels().values():
            panel.flags.writeable = False
        self.risk_free.flags.writeable = False
        if self.benchmark:
            self.benchmark.close.flags.writeable = False

    def __len__(self) -> int:
        return len(self.dates)

    def get_panels(self) -> dict[str, np.ndarray]:
        """Return the price, membership, extra and exogenous panels by name."""
        return {
            **{name: getattr(self, name) for name in (*BAR_FIELDS, "raw_close", "member")},
            **{f"extras.{name}": panel for name, panel in self.extras.items()},
            **{f"exog.{name}": panel for name, panel in self.exog.items()},
        }

    @property
    def traded_value(self) -> np.ndarray:
        """The value traded on each bar, in the account currency. Later corporate actions do not alter it."""
        return self.raw_close * self.volume / (1 if self.later_splits is None else self.later_splits)

    def convert_to_bar_rate[Rate: (float, np.ndarray)](self, annual_rate: Rate) -> Rate:
        """Return the rate per bar that compounds to `annual_rate`, a fraction."""
        return (1 + annual_rate) ** (1 / self.periods_per_year) - 1

    def truncate_at(self, bar_index: int) -> Market:
        """Return the market as known at the close of `bar_index`, that bar included."""
        bar_slice = slice(bar_index + 1)
        benchmark = self.benchmark and replace(self.benchmark, close=self.benchmark.close[bar_slice])
        return self._map_panels(
            lambda panel: panel[bar_slice],
            dates=self.dates[bar_slice],
            risk_free=self.risk_free[bar_slice],
            benchmark=benchmark,
        )

    def select_symbols(self, symbols: tuple[str, ...]) -> Market:
        """Return the market restricted to `symbols`, in that order."""
        asset_indices = [self.symbols.index(symbol) for symbol in symbols]
        return self._map_panels(lambda panel: panel[:, asset_indices], symbols=symbols)

    def _map_panels(self, transform: Callable[[np.ndarray], np.ndarray], **overrides: Any) -> Market:
        """Return a copy with `transform` applied to every panel, and the fields in `overrides` replaced."""
        changes: dict = {
            name: transform(getattr(self, name)) for name in (*BAR_FIELDS, "raw_close", "member")
        }
        changes["extras"] = {name: transform(panel) for name, panel in self.extras.items()}
        changes["exog"] = {name: transform(panel) for name, panel in self.exog.items()}
        changes["later_splits"] = None if self.later_splits is None else transform(self.later_splits)
        return replace(self, **{**changes, **overrides})
