"""Small simulated markets for tests."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from datafeeds.market import BAR_FIELDS, Market

SHARED_DIRECTORY = Path(__file__).resolve().parents[2] / "shared"
needs_shared = pytest.mark.skipif(not SHARED_DIRECTORY.is_dir(), reason="no shared data beside the checkout")


def make_random_market(asset_count=3, bar_count=400, seed=0, reversal=0.0):
    """Return random walks in which each session reverses the fraction `reversal` of the previous return."""
    rng = np.random.default_rng(seed)
    shape = (bar_count, asset_count)
    gap, session = rng.normal(0, 0.006, shape), rng.normal(0, 0.013, shape)
    for bar_index in range(1, bar_count):
        session[bar_index] -= reversal * (gap[bar_index - 1] + session[bar_index - 1])
    close = rng.uniform(20, 200, asset_count) * np.exp(np.cumsum(gap + session, axis=0))
    open_ = close / np.exp(session)
    return Market(
        dates=pd.bdate_range("2015-01-05", periods=bar_count, unit="us"),
        symbols=tuple(f"S{i:02d}" for i in range(asset_count)),
        open=open_,
        high=np.maximum(open_, close) * np.exp(rng.exponential(0.004, shape)),
        low=np.minimum(open_, close) / np.exp(rng.exponential(0.004, shape)),
        close=close,
        volume=np.round(2e6 * np.exp(rng.normal(0, 0.3, shape))),
        raw_close=close,
        member=np.ones(shape, bool),
        risk_free=np.zeros(bar_count),
    )


def remove_bars(market, mask):
    """Return `market` with no bar wherever `mask` is true."""
    names = (*BAR_FIELDS, "raw_close")
    return replace(market, **{name: np.where(mask, np.nan, getattr(market, name)) for name in names})


def write_prices(market, directory):
    """Write one Yahoo-style CSV file per asset of `market` into `directory`, and return it."""
    directory.mkdir(parents=True, exist_ok=True)
    for asset_index, symbol in enumerate(market.symbols):
        bars = {name.title(): getattr(market, name)[:, asset_index] for name in BAR_FIELDS}
        table = pd.DataFrame(bars, market.dates.rename("Date")).dropna(subset="Close")
        table.assign(**{"Adj Close": table["Close"]}).to_csv(directory / f"{symbol}.csv")
    return directory
