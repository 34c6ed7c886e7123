"""The point-in-time index of the feature table: one row per bar, sorted by asset and then by date."""

from dataclasses import dataclass, replace

import numpy as np

from datafeeds.cross_section import CrossSection
from datafeeds.market import Market
from predictors.inputs.bars import WARM_UP_BARS

NO_LABEL = np.iinfo(np.int32).max


@dataclass(frozen=True, eq=False)
class SampleIndex:
    """The asset, bar index and label date of each row of a `FeatureTable`."""

    symbols: tuple[str, ...]
    asset_offsets: np.ndarray
    """The first row of each asset, followed by the row count."""
    bar_index: np.ndarray
    label_bar_index: np.ndarray
    """The bar index of the asset's next close, at which the row's label becomes known."""
    is_forecastable: np.ndarray
    """Whether the asset is in the universe, and has enough earlier bars to fill a window."""
    train_window: int | None = None

    @classmethod
    def from_market(cls, market: Market, train_window: int | None = None) -> SampleIndex:
        """Index the bars of `market`. `train_window` limits training to that many of the latest bars."""
        has_bar = np.isfinite(market.close.T)
        asset_index, bar_index = np.nonzero(has_bar)
        asset_offsets = np.cumsum([0, *has_bar.sum(axis=1)])
        label_bar_index = np.where(np.diff(asset_index, append=-1) == 0, np.roll(bar_index, -1), NO_LABEL)
        is_forecastable = market.member.T[has_bar] & (
            np.arange(len(bar_index)) - asset_offsets[asset_index] >= WARM_UP_BARS
        )
        bar_index, label_bar_index = bar_index.astype(np.int32), label_bar_index.astype(np.int32)
        return cls(market.symbols, asset_offsets, bar_index, label_bar_index, is_forecastable, train_window)

    def __len__(self) -> int:
        return len(self.bar_index)

    def get_asset_slice(self, symbol: str | None) -> slice:
        """Return the rows of `symbol`, or all rows if it is `None`."""
        if symbol is None:
            return slice(0, len(self))
        asset_index = self.symbols.index(symbol)
        return slice(self.asset_offsets[asset_index], self.asset_offsets[asset_index + 1])

    @property
    def asset_slices(self) -> list[slice]:
        """The rows of each asset."""
        return list(map(slice, self.asset_offsets[:-1], self.asset_offsets[1:], strict=True))

    def get_asset_indices(self, row_indices: np.ndarray) -> np.ndarray:
        """Return the asset index of each of `row_indices`."""
        return np.searchsorted(self.asset_offsets, row_indices, side="right") - 1

    def select_labelled_as_of(self, cutoff_index: int, symbol: str | None = None) -> np.ndarray:
        """Return the rows of `symbol`, or of all assets, available for training at bar `cutoff_index`."""
        asset_slice = self.get_asset_slice(symbol)
        is_labelled = self.is_forecastable[asset_slice] & (self.label_bar_index[asset_slice] <= cutoff_index)
        if self.train_window:
            is_labelled &= self.bar_index[asset_slice] >= cutoff_index - self.train_window
        return asset_slice.start + np.flatnonzero(is_labelled)

    def select_between(self, start_index: int, end_index: int, symbol: str | None = None) -> np.ndarray:
        """Return the forecastable rows from bar `start_index` to `end_index` inclusive, in date order.

        They belong to `symbol`, or to all assets if it is `None`.
        """
        asset_slice = self.get_asset_slice(symbol)
        bar_index = self.bar_index[asset_slice]
        row_indices = asset_slice.start + np.flatnonzero(
            self.is_forecastable[asset_slice] & (bar_index >= start_index) & (bar_index <= end_index)
        )
        return row_indices[np.argsort(self.bar_index[row_indices], kind="stable")]

    def find_forecastable_cells(self, bar_count: int) -> tuple[CrossSection, np.ndarray]:
        """Return the forecastable rows as a cross-section of `bar_count` bars, and each cell's row index."""
        panel = self.to_panel(
            np.where(self.is_forecastable, np.arange(len(self), dtype=np.int32), -1), bar_count, -1
        )
        cells = CrossSection(panel >= 0)
        return cells, cells.take_cells(panel)

    def to_panel(self, values: np.ndarray, bar_count: int, fill_value: float = np.nan) -> np.ndarray:
        """Scatter `values`, one per row, into shape (`bar_count`, assets), with `fill_value` elsewhere."""
        panel = np.full((bar_count, len(self.symbols)), fill_value, values.dtype)
        asset_indices = np.repeat(np.arange(len(self.symbols)), np.diff(self.asset_offsets))
        panel[self.bar_index, asset_indices] = values
        return panel

    def count_labelled_as_of(self, cutoff_index: int) -> np.ndarray:
        """Return each asset's number of rows available for training at bar `cutoff_index`."""
        return np.diff(np.searchsorted(self.select_labelled_as_of(cutoff_index), self.asset_offsets))

    def select_assets(self, symbols: tuple[str, ...]) -> tuple[SampleIndex, np.ndarray]:
        """Return the index restricted to `symbols`, and the indices of its rows in this one."""
        rows_by_asset = [
            np.arange(asset_slice.start, asset_slice.stop)
            for asset_slice in map(self.get_asset_slice, symbols)
        ]
        row_indices, asset_offsets = np.concatenate(rows_by_asset), np.cumsum([0, *map(len, rows_by_asset)])
        subset = replace(
            self,
            symbols=symbols,
            asset_offsets=asset_offsets,
            bar_index=self.bar_index[row_indices],
            label_bar_index=self.label_bar_index[row_indices],
            is_forecastable=self.is_forecastable[row_indices],
        )
        return subset, row_indices
