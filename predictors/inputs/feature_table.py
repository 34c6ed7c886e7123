"""The features and labels of all assets, in one long-format table."""

from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from datafeeds.common.errors import DataError
from datafeeds.trading.styles import StylePanels
from predictors.factors.normalization import FactorMatrix
from predictors.inputs.labels import LabelTable, Target
from predictors.inputs.sample_index import NO_LABEL, SampleIndex


@dataclass(frozen=True, eq=False)
class FeatureTable:
    """One row per asset and bar. Models access it only through `Samples`.

    Windows are gathered from it by index, and never stored.
    """

    sample_index: SampleIndex
    target: Target
    window: int
    names: tuple[str, ...]
    first_valid_indices: np.ndarray
    """The bar index at which each window feature first has a value."""
    window_features: np.ndarray
    labels: LabelTable
    close: np.ndarray
    factors: FactorMatrix
    factor_row_indices: np.ndarray
    """For each forecastable row, the index of its row in `factors`."""
    styles: StylePanels | None = None
    """The style exposures of all assets, if the model learns style-neutral labels."""
    target_offset: np.ndarray | None = None
    """The amount that centring subtracted from each row's scaled price."""

    def get_names_as_of(self, cutoff_index: int) -> tuple[str, ...]:
        """Return the window features and factors that have had a value by bar `cutoff_index`."""
        names = self.names + self.factors.names
        first_indices = (*self.first_valid_indices, *self.factors.first_bar_indices)
        return tuple(
            name
            for name, first_index in zip(names, first_indices, strict=True)
            if first_index <= cutoff_index
        )

    def select_assets(self, symbols: tuple[str, ...]) -> FeatureTable:
        """Return the table restricted to `symbols`, in that order."""
        sample_index, row_indices = self.sample_index.select_assets(symbols)
        factor_row_indices = self.factor_row_indices[row_indices]
        has_factors = sample_index.is_forecastable & (factor_row_indices >= 0)
        return replace(
            self,
            sample_index=sample_index,
            window_features=self.window_features[row_indices],
            labels=LabelTable(*(label_array[row_indices] for label_array in self.labels)),
            close=self.close[row_indices],
            factors=replace(
                self.factors, quantized_values=self.factors.quantized_values[factor_row_indices[has_factors]]
            ),
            factor_row_indices=has_factors.cumsum() - 1,
        )

    def select_features(self, names: tuple[str, ...]) -> FeatureTable:
        """Return the table restricted to the features and factors `names`, which it must contain.

        The latest selection is cached, since it copies the table and every task of a fold needs it.
        """
        if names == self.names + self.factors.names:
            return self
        cached_names, selection = _LATEST_SELECTIONS.get(self, (None, self))
        if names != cached_names:
            selection = self._copy_features(names)
            _LATEST_SELECTIONS[self] = names, selection
        return selection

    def _copy_features(self, names: tuple[str, ...]) -> FeatureTable:
        if missing := set(names) - {*self.names, *self.factors.names}:
            raise DataError(f"The model was fitted on {', '.join(sorted(missing))}, which this data lacks.")
        factors = self.factors.select_columns(tuple(name for name in names if name not in self.names))
        names = tuple(name for name in names if name in self.names)
        columns = [self.names.index(name) for name in names]
        features = self.window_features if names == self.names else self.window_features.take(columns, axis=1)
        return replace(
            self,
            names=names,
            first_valid_indices=self.first_valid_indices[columns],
            window_features=features,
            factors=factors,
        )

    def scale_as_of(self, cutoff_index: int) -> FeatureTable:
        """Return the table with a price target min-max scaled, using data up to bar `cutoff_index`.

        A table with a return target is returned unchanged.
        """
        if self.target.scaled_by == "past range":
            scaled = self._scale_by_past_range(cutoff_index)
            return scaled._centre_on_median(cutoff_index) if self.target.centred else scaled
        return self._scale_by_window_range() if self.target.is_price else self

    def _scale_by_past_range(self, cutoff_index: int) -> FeatureTable:
        """Min-max scale each asset's features and labels by their range up to `cutoff_index`."""
        features, low, high = np.zeros_like(self.window_features), self.close.copy(), self.close.copy()
        is_forecastable = self.sample_index.is_forecastable.copy()
        for asset_slice in self.sample_index.asset_slices:
            is_past = is_forecastable[asset_slice] & (
                self.sample_index.bar_index[asset_slice] <= cutoff_index
            )
            if not is_past.any():
                is_forecastable[asset_slice] = False
                continue
            past_features = self.window_features[asset_slice][is_past]
            features[asset_slice] = scale_min_max(
                self.window_features[asset_slice],
                np.fmin.reduce(past_features),
                np.fmax.reduce(past_features),
            )
            past_closes = self.close[asset_slice][is_past]
            low[asset_slice], high[asset_slice] = past_closes.min(), past_closes.max()
        sample_index = replace(self.sample_index, is_forecastable=is_forecastable)
        return replace(
            self,
            sample_index=sample_index,
            window_features=features,
            labels=self._compute_price_labels(low, high),
        )

    def _centre_on_median(self, cutoff_index: int) -> FeatureTable:
        """Subtract each asset's median up to `cutoff_index`. Unlike the midrange, it is robust to a rally."""
        features, target_offset = self.window_features.copy(), np.zeros(len(self.close), np.float32)
        target, scale, centre = self.labels.next_close.T
        for asset_slice in self.sample_index.asset_slices:
            is_past = self.sample_index.is_forecastable[asset_slice] & (
                self.sample_index.bar_index[asset_slice] <= cutoff_index
            )
            if is_past.any():
                features[asset_slice] -= np.median(features[asset_slice][is_past], axis=0)
                target_offset[asset_slice] = np.median(
                    (1 - centre[asset_slice][is_past]) / scale[asset_slice][is_past]
                )
        labels = np.stack([target - target_offset, scale, centre + target_offset * scale], axis=1)
        return replace(
            self,
            window_features=features,
            labels=self.labels._replace(next_close=labels),
            target_offset=target_offset,
        )

    def _scale_by_window_range(self) -> FeatureTable:
        """Min-max scale the labels by each window's range. `Samples` scales the features on access."""
        padded = np.pad(self.close, (self.window - 1, 0), mode="edge")
        windows = np.lib.stride_tricks.sliding_window_view(padded, self.window)
        return replace(self, labels=self._compute_price_labels(windows.min(axis=1), windows.max(axis=1)))

    def _compute_price_labels(self, low: np.ndarray, high: np.ndarray) -> LabelTable:
        """Return labels in which the next close is scaled so that `low` is 0 and `high` is 1."""
        price_range = np.maximum(high - low, 1e-3 * self.close)
        next_close = np.where(
            self.sample_index.label_bar_index == NO_LABEL, self.close, np.roll(self.close, -1)
        )
        labels = [(next_close - low) / price_range, price_range / self.close, low / self.close]
        return self.labels._replace(next_close=np.stack(labels, axis=1, dtype=np.float32))


_LATEST_SELECTIONS: WeakKeyDictionary[FeatureTable, tuple[tuple[str, ...], FeatureTable]] = (
    WeakKeyDictionary()
)


def scale_min_max(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Scale `values` so that `low` is 0 and `high` is 1; missing values and empty ranges give 0."""
    return np.nan_to_num((values - low) / np.where(high > low, high - low, np.nan))
