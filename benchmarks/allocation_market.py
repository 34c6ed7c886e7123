"""The workload of the allocation benchmark, for Morrow and the peer: daily Markowitz on 300 stocks."""

import numpy as np
import pandas as pd

ASSET_COUNT, HISTORY_BARS, TEST_BARS, FACTOR_COUNT = 300, 252, 250, 10
CASH, COST, RISK_AVERSION, MAX_WEIGHT = 10_000_000.0, 5e-4, 100.0, 0.03


def simulate_returns_and_forecasts(seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return returns and forecasts of shape (bars, assets), generated from `seed`.

    A row's return runs from its date's close to the next, and its forecast is known a bar ahead.
    """
    rng, bar_count = np.random.default_rng(seed), HISTORY_BARS + TEST_BARS
    loadings = rng.normal(0, 0.4, (5, ASSET_COUNT)) + np.c_[[2, 0, 0, 0, 0]]
    forecasts = rng.normal(0, 0.001, (bar_count, ASSET_COUNT))
    noise = rng.normal(0, 0.005, (bar_count, 5)) @ loadings + rng.normal(0, 0.015, (bar_count, ASSET_COUNT))
    labels = (
        pd.bdate_range("2010-01-04", periods=bar_count),
        [f"S{asset_index:03d}" for asset_index in range(ASSET_COUNT)],
    )
    return pd.DataFrame(forecasts + noise, *labels), pd.DataFrame(forecasts, *labels)
