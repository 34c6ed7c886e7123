"""Price and volume statistics around a large gap, which distinguish splits from real moves."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from datafeeds.prices.bars import PriceHistory

HIGH_VOLUME_RATIO, WIDE_RANGE_RATIO, NARROW_RANGE_RATIO = 4, 1.1, 1.05
GAP_WINDOW_BARS = 20
COMMON_SPLIT_RATIOS = np.array(
    [1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50, 60, 75, 100, 150, 200, 250, 500, 1000]
)


def get_fold_change[Ratio: (float, np.ndarray)](ratio: Ratio) -> Ratio:
    """Return the magnitude of `ratio` in either direction: 4 for both 4 and 0.25."""
    return np.maximum(ratio, 1 / ratio)


@dataclass(frozen=True, eq=False)
class PriceGap:
    """Statistics of the price gap at `bar_index` of `bars`.

    A property that reads later bars says so. To avoid look-ahead it may lead to an anomaly report,
    but never to a repair.
    """

    bars: PriceHistory
    bar_index: int
    open_ratios: np.ndarray
    """Each bar's open (or close, if it has no open) divided by the previous close."""
    close_ratios: np.ndarray
    """Each bar's close divided by the previous close."""
    is_action_residual: bool = False
    """Whether the gap remains after adjustment for a large corporate action on the same bar."""

    @property
    def open_ratio(self) -> float:
        """The open divided by the previous close."""
        return float(self.open_ratios[self.bar_index])

    @property
    def close_ratio(self) -> float:
        """The close divided by the previous close."""
        return float(self.close_ratios[self.bar_index])

    @cached_property
    def relative_volume(self) -> float:
        """The volume divided by its trailing median; NaN if either is unknown."""
        return self.bars["volume"][self.bar_index] / self._median_volume

    @property
    def has_high_volume(self) -> bool:
        """Whether the relative volume exceeds `HIGH_VOLUME_RATIO`."""
        return self.relative_volume > HIGH_VOLUME_RATIO

    @property
    def has_normal_volume(self) -> bool:
        """Whether the volume is within a factor of `HIGH_VOLUME_RATIO` of its trailing median."""
        return 1 / HIGH_VOLUME_RATIO < self.relative_volume < HIGH_VOLUME_RATIO

    @property
    def has_volume_beyond_split(self) -> bool:
        """Whether the volume is high even after allowing for the extra shares of a split of this size."""
        return self.relative_volume > HIGH_VOLUME_RATIO * max(1 / self.open_ratio, 1)

    @property
    def has_wide_range(self) -> bool:
        """Whether the high exceeds `WIDE_RANGE_RATIO` times the low."""
        return self.bars["high"][self.bar_index] > WIDE_RANGE_RATIO * self.bars["low"][self.bar_index]

    @property
    def has_narrow_range(self) -> bool:
        """Whether the high is above the low, but below `NARROW_RANGE_RATIO` times the low."""
        low = self.bars["low"][self.bar_index]
        return low < self.bars["high"][self.bar_index] < NARROW_RANGE_RATIO * low

    @cached_property
    def has_split_volume_shift(self) -> bool:
        """Whether the median volume of later bars is closer to the post-split level than to the old one."""
        later_volume = (
            _compute_nanmedian(self.bars["volume"][self.bar_index + 1 :][:GAP_WINDOW_BARS])
            / self._median_volume
        )
        return bool(
            later_volume > 0
            and get_fold_change(later_volume * self.open_ratio) < get_fold_change(later_volume)
        )

    @property
    def is_reversed(self) -> bool:
        """Whether an earlier or later gap within 5 bars approximately cancels this move."""
        nearby_ratios = self.open_ratios[max(self.bar_index - 5, 1) : self.bar_index + 6]
        return bool((np.abs(np.log(nearby_ratios * self.close_ratio)) < 0.2).any())

    @property
    def is_after_suspension(self) -> bool:
        """Whether the last trade before this bar is at least 10 median bar intervals old."""
        volume, dates = self.bars["volume"], self.bars.dates[: self.bar_index + 1]
        if not (traded_indices := np.flatnonzero(volume[: self.bar_index] > 0)).size:
            return bool(volume[self.bar_index] > 0)
        return bool(
            dates[-1] - dates[traded_indices[-1]] >= 10 * np.median(np.diff(dates[-GAP_WINDOW_BARS:]))
        )

    @property
    def has_frequent_large_moves(self) -> bool:
        """Whether at least 10 of the last 250 log returns exceed ±0.2, as in a very illiquid stock."""
        return int((np.abs(np.log(self._get_trailing(self.close_ratios, 250))) > 0.2).sum()) >= 10

    @property
    def nearest_split_ratio(self) -> float:
        """The entry of `COMMON_SPLIT_RATIOS` that is nearest to the gap's fold change."""
        log_distances = np.abs(np.log(COMMON_SPLIT_RATIOS / get_fold_change(self.open_ratio)))
        return float(COMMON_SPLIT_RATIOS[log_distances.argmin()])

    def is_close_to(self, ratio: float, min_tolerance: float) -> bool:
        """Return whether the opening gap equals `ratio`, up to the stock's ordinary overnight noise.

        The tolerance is a fold change: six median absolute log gaps, capped at 1.15, and at least
        `min_tolerance`.
        """
        log_tolerance = 6 * _compute_nanmedian(np.abs(np.log(self._get_trailing(self.open_ratios, 60))))
        return get_fold_change(self.open_ratio / ratio) < max(
            np.fmin(np.exp(log_tolerance), 1.15), min_tolerance
        )

    @cached_property
    def _median_volume(self) -> float:
        return _compute_nanmedian(self._get_trailing(self.bars["volume"], GAP_WINDOW_BARS)) or np.nan

    def _get_trailing(self, values: np.ndarray, bar_count: int) -> np.ndarray:
        return values[max(self.bar_index - bar_count, 0) : self.bar_index]


def _compute_nanmedian(values: np.ndarray) -> float:
    """Return the median of the non-NaN `values`, or NaN, without a warning, if there are none."""
    known = values[~np.isnan(values)]
    return float(np.median(known)) if len(known) else np.nan
