"""One symbol's price history, between reading a table and building the market's panels."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from datafeeds.common.calendars import format_timestamp
from datafeeds.market import DataNote
from datafeeds.tables.symbols import format_names

PRICE_ROLES = ("open", "high", "low", "close", "last")
EXTRA_ROLES = ("last", "value", "trades", "preopen")


@dataclass(frozen=True, eq=False)
class PriceHistory:
    """One symbol's immutable bars. Indexing by role returns that column, or NaNs if it is absent."""

    symbol: str
    source: str
    dates: np.ndarray
    columns: dict[str, np.ndarray]
    """Arrays of shape (bars,) by role. A column that the source lacks is absent."""
    is_concatenated: bool = False
    """Whether it was concatenated from segments, which may have been adjusted at different times."""
    has_dividends: bool | None = False
    notes: tuple[DataNote, ...] = ()
    currency: str | None = None
    """The code that the source states, possibly of a minor unit such as GBp."""

    def __len__(self) -> int:
        return len(self.dates)

    def __getitem__(self, role: str) -> np.ndarray:
        return self.columns[role] if role in self.columns else np.full(len(self), np.nan)

    def select_rows(self, selector: np.ndarray | slice) -> PriceHistory:
        """Return the bars at `selector`: a boolean mask, an index array or a slice."""
        columns = {role: values[selector] for role, values in self.columns.items()}
        return replace(self, dates=self.dates[selector], columns=columns)

    def assign_columns(self, **columns: np.ndarray) -> PriceHistory:
        """Return a copy with `columns`, keyed by role, added or replaced."""
        return replace(self, columns=self.columns | columns)

    def remove_columns(self, *roles: str) -> PriceHistory:
        """Return a copy without the columns of `roles`."""
        return replace(self, columns={role: self[role] for role in self.columns if role not in roles})

    def add_note(self, rule: str, detail: str, mask: np.ndarray | None = None) -> PriceHistory:
        """Return a copy with a note of category `rule` and text `detail`.

        With a boolean `mask`, the note lists the selected dates, and is omitted if there are none.
        """
        if mask is not None:
            if not mask.any():
                return self
            dates = self.dates[mask]
            suffix = f" and {len(dates) - 3} more" if len(dates) > 3 else ""
            detail = f"{detail}: {format_names(map(format_timestamp, dates[:3]))}{suffix}"
        return replace(self, notes=(*self.notes, DataNote(self.symbol, rule, detail + ".")))

    def drop_rows(self, mask: np.ndarray, rule: str, detail: str) -> PriceHistory:
        """Return a copy without the bars in `mask`, noting their dates under `rule` with `detail`."""
        return self.add_note(rule, detail, mask).select_rows(~mask) if mask.any() else self

    def mask_values(self, role: str, mask: np.ndarray, rule: str, detail: str) -> PriceHistory:
        """Return a copy with column `role` NaN in `mask`, noting the dates under `rule` with `detail`."""
        if not mask.any():
            return self
        return self.add_note(rule, detail, mask).assign_columns(**{role: np.where(mask, np.nan, self[role])})


def lag_values(values: np.ndarray) -> np.ndarray:
    """Return `values` lagged by one bar, with NaN for the first."""
    return np.concatenate([[np.nan], values[:-1]])


def fill_positive_forward(values: np.ndarray) -> np.ndarray:
    """Replace each missing or non-positive entry of `values` with the last positive one."""
    return pd.Series(np.where(values > 0, values, np.nan)).ffill().to_numpy()
