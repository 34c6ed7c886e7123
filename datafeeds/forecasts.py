"""One predictor's out-of-sample forecasts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

MAX_PLAUSIBLE_CORRELATION = 0.12
"""On liquid stocks, a higher correlation between forecast and next return suggests look-ahead bias."""


@dataclass(frozen=True, eq=False)
class Forecasts:
    """One predictor's forecast log returns, as read-only panels shaped like `Market.close`.

    Attributes:
        predictor: The predictor's name.
        start_index: The first bar with forecasts.
        returns: `returns[t, i]` is made at the close of bar `t` and runs to asset `i`'s next close. It is
            NaN before `start_index`, where the asset has no bar, and where there is no forecast.
    """

    predictor: str
    start_index: int
    returns: np.ndarray
    tradable: Mapping[int, np.ndarray] = field(default_factory=dict)
    """For each horizon H, the expected log return from the next fill to the fill H bars later."""

    def __post_init__(self) -> None:
        for panel in (self.returns, *self.tradable.values()):
            panel.flags.writeable = False

    @property
    def tradable_or_next_close(self) -> dict[int, np.ndarray]:
        """Fill-to-fill forecasts by horizon, shortest first; the next-close forecasts if there are none."""
        return dict(sorted(self.tradable.items())) or {1: self.returns}

    def truncate_at(self, bar_index: int) -> Forecasts:
        """Return the forecasts made up to and including the close of `bar_index`."""
        return self.map_panels(lambda panel: panel[: bar_index + 1])

    def map_panels(self, transform: Callable[[np.ndarray], np.ndarray]) -> Forecasts:
        """Return a copy with `transform` applied to each panel.

        Horizons that share one array, as all the naive forecast's do, still share one afterwards.
        """
        distinct = {id(panel): panel for panel in (self.returns, *self.tradable.values())}
        transformed = {key: transform(panel) for key, panel in distinct.items()}
        tradable = {horizon: transformed[id(panel)] for horizon, panel in self.tradable.items()}
        return replace(self, returns=transformed[id(self.returns)], tradable=tradable)
