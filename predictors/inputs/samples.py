"""The windows, factors and labels that a model may access, with a look-ahead guard."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from datafeeds.common.errors import PluginError
from predictors.factors.normalization import QUANTIZATION_STEP, get_base_feature_name
from predictors.inputs.feature_table import FeatureTable, scale_min_max

DEFAULT_VALIDATION_FRACTION = 0.2
BLOCKS_PER_CYCLE = 6
_CHUNK_SIZE = 8192


class _ValidationBlocks(NamedTuple):
    """Cycles of blocks of `length` bars. `rotation` selects the block of each cycle that is held out."""

    length: int
    rotation: int

    def classify_bars(self, bar_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return whether each of `bar_indices` is held out, and the next training/validation boundary."""
        cycle_length = BLOCKS_PER_CYCLE * self.length
        bars_to_cycle_end = cycle_length - (bar_indices + self.rotation * self.length) % cycle_length
        is_held_out = bars_to_cycle_end <= self.length
        return is_held_out, bar_indices + bars_to_cycle_end - self.length * ~is_held_out


class _FeaturePermutation(NamedTuple):
    """For permutation importance: each sample reads one feature from another row, its donor."""

    feature_ids: dict[str, int]
    """The id of the base feature of each window feature and factor."""
    permuted_ids: np.ndarray
    """The id of the feature that is permuted in each sample, or -1 for none."""
    donor_rows: np.ndarray

    def select_samples(self, selection: slice | np.ndarray) -> _FeaturePermutation:
        """Return the permutation of the samples in `selection`."""
        return _FeaturePermutation(self.feature_ids, self.permuted_ids[selection], self.donor_rows[selection])

    def find_permuted_cells(self, columns: tuple[str, ...]) -> tuple[np.ndarray, ...]:
        """Return the sample indices, and the indices into `columns`, at which a donor's value is read."""
        column_ids = np.fromiter(map(self.feature_ids.__getitem__, columns), np.int32)
        return np.divmod(np.flatnonzero(self.permuted_ids[:, None] == column_ids), len(columns))


@dataclass(frozen=True, eq=False)
class Samples:
    """A set of (asset, bar) samples, each with the window of features that ends on that bar.

    Index it with a slice, a mask or an integer array to get a subset.
    """

    _table: FeatureTable
    _row_indices: np.ndarray
    _cutoff_index: int
    """No label may end after this bar."""
    _blocks: _ValidationBlocks | None = None
    _permutation: _FeaturePermutation | None = None

    @classmethod
    def select_labelled_as_of(cls, table: FeatureTable, symbol: str | None, cutoff_index: int) -> Samples:
        """Return the samples of `table` whose next close is known at bar `cutoff_index`, sorted by asset.

        They belong to `symbol`, or to all assets if it is `None`.
        """
        return cls(table, table.sample_index.select_labelled_as_of(cutoff_index, symbol), cutoff_index)

    @classmethod
    def select_labelled_between(
        cls, table: FeatureTable, symbol: str | None, start_index: int, end_index: int
    ) -> Samples:
        """Return the samples of `table` from bar `start_index` whose next close is known at `end_index`.

        They belong to `symbol`, or to all assets if it is `None`.
        """
        row_indices = table.sample_index.select_between(start_index, end_index, symbol)
        return cls(
            table, row_indices[table.sample_index.label_bar_index[row_indices] <= end_index], end_index
        )

    @classmethod
    def select_for_forecast(
        cls, table: FeatureTable, symbol: str | None, start_index: int, end_index: int
    ) -> Samples:
        """Return the samples of `table` from bar `start_index` to `end_index` inclusive, in date order.

        They belong to `symbol`, or to all assets if it is `None`. Reading their labels raises `PluginError`.
        """
        return cls(table, table.sample_index.select_between(start_index, end_index, symbol), start_index)

    def __len__(self) -> int:
        return len(self._row_indices)

    def __getitem__(self, selection: slice | np.ndarray) -> Samples:
        permutation = self._permutation and self._permutation.select_samples(selection)
        return Samples(
            self._table, self._row_indices[selection], self._cutoff_index, self._blocks, permutation
        )

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the window features."""
        return self._table.names

    @property
    def factor_names(self) -> tuple[str, ...]:
        """The names of the columns of `factors`."""
        return self._table.factors.names

    @property
    def bar_indices(self) -> np.ndarray:
        """The bar index of each sample."""
        return self._table.sample_index.bar_index.take(self._row_indices)

    @property
    def panel_indices(self) -> tuple[np.ndarray, np.ndarray]:
        """The bar index and the asset index of each sample."""
        return self.bar_indices, self._table.sample_index.get_asset_indices(self._row_indices)

    @property
    def windows(self) -> np.ndarray:
        """The feature windows, shape (samples, bars, features), oldest bar first."""
        return self.get_batched_windows(1)[:, :, 0]

    @property
    def flat_windows(self) -> np.ndarray:
        """`windows` with shape (samples, bars × features)."""
        return self.windows.reshape(len(self), self._table.window * len(self.names))

    @property
    def factors(self) -> np.ndarray:
        """The factors at each sample's close, shape (samples, factors)."""
        all_quantized, factor_rows = self._table.factors.quantized_values, self._table.factor_row_indices
        quantized = all_quantized.take(factor_rows[self._row_indices], axis=0)
        if self._permutation:
            sample_indices, columns = self._permutation.find_permuted_cells(self.factor_names)
            donor_rows = factor_rows[self._permutation.donor_rows[sample_indices]]
            quantized[sample_indices, columns] = all_quantized[donor_rows, columns]
        return np.multiply(quantized, np.float32(QUANTIZATION_STEP), dtype=np.float32)

    @property
    def features(self) -> np.ndarray:
        """The columns of `flat_windows`, followed by those of `factors`."""
        return np.hstack([self.flat_windows, self.factors])

    @property
    def targets(self) -> np.ndarray:
        """The value to predict for each sample: by default, the next log return over trailing volatility."""
        return self.labels[:, 0]

    @property
    def uncentred_targets(self) -> np.ndarray:
        """`targets` before centring. A scaled price is from 0 to 1 unless it has left its scaling range."""
        target_offset = self._table.target_offset
        return self.targets if target_offset is None else self.targets + target_offset[self._row_indices]

    @property
    def labels(self) -> np.ndarray:
        """The target, its scale and its centre, shape (samples, 3)."""
        self._check_labels_available()
        return self._table.labels.next_close.take(self._row_indices, axis=0)

    @property
    def tradable_targets(self) -> np.ndarray:
        """Fill-to-fill labels, shape (samples, horizons). NaN where not tradable or purged."""
        self._check_labels_available()
        targets = self._table.labels.tradable.take(self._row_indices, axis=0)
        remaining_bars = self._label_limit_indices - self.bar_indices
        for column, horizon in zip(targets.T, self._table.target.horizons, strict=True):
            column[remaining_bars <= horizon] = np.nan
        return targets

    def blend_tradable_targets(self, neutrality: float, rank_weight: float) -> np.ndarray:
        """Return `tradable_targets` moved by the fraction `neutrality` towards the style-neutral labels.

        Those are a residual return's cross-sectional rank and its z-score, in the ratio of `rank_weight`.
        """
        shifts = self._table.labels.neutral_shifts
        if not shifts.size:
            return self.tradable_targets
        to_rank, to_z_score = np.moveaxis(shifts.take(self._row_indices, axis=0), 1, 0).astype(
            np.float32, "C"
        )
        return self.tradable_targets + neutrality * (rank_weight * to_rank + (1 - rank_weight) * to_z_score)

    @property
    def all_targets(self) -> np.ndarray:
        """`targets` followed by `tradable_targets`, shape (samples, 1 + horizons)."""
        return np.column_stack([self.targets, self.tradable_targets])

    @property
    def scale(self) -> np.ndarray:
        """By default, the trailing volatility: a log return divided by it is in the units of `targets`."""
        return self._table.labels.next_close[self._row_indices, 1].astype(float)

    @property
    def returns(self) -> np.ndarray:
        """The targets as log returns."""
        return self.to_log_returns(self.targets)

    def to_log_returns(self, predicted: np.ndarray) -> np.ndarray:
        """Convert `predicted`, one value per sample in the units of `targets`, to log returns."""
        return self._table.target.to_log_returns(
            predicted, self.scale, self._table.labels.next_close[self._row_indices, 2]
        )

    def to_scores(self, outputs: np.ndarray) -> np.ndarray:
        """Convert `outputs`, with the shape and units of `all_targets`, to the scale of log returns."""
        tradable = outputs[:, 1:] * self._table.labels.tradable_scale[self._row_indices, None]
        return np.column_stack([self.to_log_returns(outputs[:, 0]), tradable])

    def split(self, share: float = DEFAULT_VALIDATION_FRACTION) -> tuple[Samples, Samples]:
        """Return training and validation samples, with the last `share` of the dates held out.

        Training labels that end after the boundary are purged.
        """
        dates = np.flatnonzero(np.bincount(self.bar_indices))
        boundary_index = int(dates[int(len(dates) * (1 - share))])
        train_samples = self[self._table.sample_index.label_bar_index[self._row_indices] <= boundary_index]
        return replace(train_samples, _cutoff_index=boundary_index), self[self.bar_indices >= boundary_index]

    def split_purged_blocks(self, block_length: int, rotation: int) -> tuple[Samples, Samples]:
        """Return training and validation samples, with every sixth block of `block_length` bars held out.

        `rotation` selects that block, and labels that cross a boundary are purged. Unlike `split`, this
        trains on the latest dates. The blocks are the same in every fold, so a warm start has not seen them.
        """
        blocks = _ValidationBlocks(block_length, rotation)
        blocked_samples = replace(self, _blocks=blocks)
        is_validation, _ = blocks.classify_bars(self.bar_indices)
        is_within_block = (
            self._table.sample_index.label_bar_index[self._row_indices]
            <= blocked_samples._label_limit_indices
        )
        parts = (
            blocked_samples[is_within_block & ~is_validation],
            blocked_samples[is_within_block & is_validation],
        )
        # Samples that were split before, or that have a long gap, may lack one kind of block.
        return parts if all(parts) else self.split()

    def subsample(self, max_count: int | None) -> Samples:
        """Return at most `max_count` evenly spaced samples, or all if it is `None`."""
        if max_count is None or len(self) <= max_count:
            return self
        return self[np.linspace(0, len(self) - 1, max_count).astype(int)]

    def fill_membership_gaps(self) -> Samples:
        """Return one asset's samples, including the bars between them when it was outside the universe."""
        return replace(self, _row_indices=np.arange(self._row_indices[0], self._row_indices[-1] + 1))

    def chunks(self) -> Iterator[Samples]:
        """Yield the samples a few thousand at a time, since all windows at once may not fit in memory."""
        return (self[start : start + _CHUNK_SIZE] for start in range(0, len(self), _CHUNK_SIZE))

    @property
    def base_feature_names(self) -> tuple[str, ...]:
        """The names of the features and factors, with all transforms of one feature counted once."""
        return tuple(dict.fromkeys(map(get_base_feature_name, self.names + self.factor_names)))

    def permute_each_feature(self, donors: Samples) -> Samples:
        """Return these samples, then one copy per base feature with that feature taken from `donors`."""
        base_names = self.base_feature_names
        feature_ids = {
            name: base_names.index(get_base_feature_name(name)) for name in self.names + self.factor_names
        }
        permuted_ids = np.arange(-1, len(base_names), dtype=np.int32).repeat(len(self))
        row_indices, donor_rows = (
            np.tile(samples._row_indices, 1 + len(base_names)) for samples in (self, donors)
        )
        return replace(
            self,
            _row_indices=row_indices,
            _permutation=_FeaturePermutation(feature_ids, permuted_ids, donor_rows),
        )

    def get_batched_windows(self, batch_size: int) -> np.ndarray:
        """Return the windows with shape (batches, bars, `batch_size`, features)."""
        features = self._table.window_features
        offsets = np.arange(1 - self._table.window, 1)[:, None]
        windows = features.take(self._row_indices.reshape(-1, 1, batch_size) + offsets, axis=0)
        if self._permutation:
            sample_indices, columns = self._permutation.find_permuted_cells(self.names)
            donor_values = features[self._permutation.donor_rows[sample_indices] + offsets, columns]
            windows[sample_indices // batch_size, :, sample_indices % batch_size, columns] = donor_values.T
        if self._table.target.scaled_by != "window range":
            return windows
        low, high = (bound.reduce(windows, 1, keepdims=True) for bound in (np.fmin, np.fmax))
        return scale_min_max(windows, low, high)

    @property
    def _label_limit_indices(self) -> np.ndarray:
        """The last bar on which each sample's labels may end: the cutoff or the next block boundary."""
        if self._blocks is None:
            return np.full(len(self), self._cutoff_index)
        return np.minimum(self._blocks.classify_bars(self.bar_indices)[1], self._cutoff_index)

    def _check_labels_available(self) -> None:
        """Raise `PluginError` if any label is realized after the cutoff."""
        label_indices = self._table.sample_index.label_bar_index[self._row_indices]
        if future_count := np.count_nonzero(label_indices > self._cutoff_index):
            raise PluginError(
                f"Look-ahead: a model read the targets of {len(self)} samples, of which {future_count} "
                f"lie in the future, after bar {self._cutoff_index}. "
                "`targets` is available in fit(), not in predict()."
            )


def get_table_rows(samples: Samples) -> tuple[FeatureTable, np.ndarray]:
    """Return the table of `samples` and their row indices in it, for the trainer's own gathering.

    The table covers later dates too, so a model must not call this.
    """
    return samples._table, samples._row_indices
