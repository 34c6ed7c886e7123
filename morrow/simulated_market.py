"""A simulated stock market whose best possible forecast, the oracle, is known.

Returns have a market factor, fat tails and clustered volatility. The part that can be forecast is earned
between the next open and the next close, where a strategy that trades at the open can capture it.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from morrow.results.output_directory import create_output_directory
from morrow.settings import SimulationSettings

_SIGNAL_LAG_COUNT = 5
_OVERNIGHT_VARIANCE_SHARE, _MARKET_VARIANCE_SHARE = 0.2, 0.25  # of the noise variance
_DEGREES_OF_FREEDOM = 6  # of Student's t, whose variance is then 1.5
_COLUMNS = ["Open", "High", "Low", "Close", "Adj Close", "Volume"]

SIGNALS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "none": lambda returns, volume_shock: np.zeros_like(volume_shock),
    "linear": lambda returns, volume_shock: 0.33 * returns[:-1].sum(axis=0) - 0.75 * returns[-1],
    "volume": lambda returns, volume_shock: 1.3 * returns[-1] * np.tanh(1.5 * volume_shock),
    "wave": lambda returns, volume_shock: 1.4 * np.sin(2.2 * returns[-1]),
    "magnitude": lambda returns, volume_shock: 1.5 * (np.abs(returns[-1]) - 0.78),
    "product": lambda returns, volume_shock: 2.4 * np.tanh(returns[-1]) * np.tanh(returns[-2]),
}
"""A score of about unit variance, from the last five returns in volatilities and the last volume shock."""


def simulate_market(settings: SimulationSettings) -> pd.DataFrame:
    """Simulate the market that `settings` describes.

    Returns:
        A frame indexed by date and symbol, with OHLCV columns and the oracle as `forecast_return`.
    """
    dates = pd.bdate_range("2008-01-02", periods=settings.days)
    symbols = [f"S{asset_index:03d}" for asset_index in range(settings.stocks)]
    columns = [*_COLUMNS, "forecast_return"]
    values = np.fromiter(_generate_bars(settings), (float, (len(columns), len(symbols))), len(dates))
    index = pd.MultiIndex.from_product([dates, symbols], names=["date", "symbol"])
    return pd.DataFrame(values.transpose(0, 2, 1).reshape(len(index), -1), index, columns).astype(
        {"Volume": int}
    )


def write_market(settings: SimulationSettings, output_directory: Path) -> Path:
    """Simulate the market of `settings`, write it to `output_directory`, and return that directory.

    The directory must be new or empty. It gets `prices/`, with a CSV file per stock, and `oracle.csv`.
    """
    with create_output_directory(output_directory, "simulated") as (staging_directory, directory):
        table = simulate_market(settings)
        (staging_directory / "prices").mkdir()
        for symbol, bars in table[_COLUMNS].groupby("symbol"):
            bars.droplevel("symbol").to_csv(
                staging_directory / "prices" / f"{symbol}.csv", index_label="Date", float_format="%.8g"
            )
        table["forecast_return"].to_csv(staging_directory / "oracle.csv", float_format="%.6g")
    return directory


def _generate_bars(settings: SimulationSettings) -> Iterator[list[np.ndarray]]:
    """Yield each day's `_COLUMNS`, followed by the expected log returns to the next close."""
    rng, asset_count = np.random.default_rng(settings.seed), settings.stocks

    def sample_noise(volatility: np.ndarray, variance_share: float) -> np.ndarray:
        """Draw a Student's t return per asset from `rng`, as a market shock plus an idiosyncratic one.

        Its variance is `variance_share * volatility**2`.
        """
        market_shock, idiosyncratic_shocks = np.split(
            rng.standard_t(_DEGREES_OF_FREEDOM, asset_count + 1) / np.sqrt(1.5), [1]
        )
        return (
            volatility
            * np.sqrt(variance_share)
            * (
                np.sqrt(_MARKET_VARIANCE_SHARE) * market_shock
                + np.sqrt(1 - _MARKET_VARIANCE_SHARE) * idiosyncratic_shocks
            )
        )

    base_variance, close = rng.uniform(0.01, 0.022, asset_count) ** 2, rng.uniform(20, 200, asset_count)
    variance, expected_return = base_variance, np.zeros(asset_count)
    scaled_returns = np.zeros((_SIGNAL_LAG_COUNT, asset_count))
    while True:
        volatility = np.sqrt(variance)
        gap = sample_noise(volatility, _OVERNIGHT_VARIANCE_SHARE) + (
            expected_return if settings.overnight else 0
        )
        session = sample_noise(volatility, 1 - _OVERNIGHT_VARIANCE_SHARE) + (
            0 if settings.overnight else expected_return
        )
        open_, close = close * np.exp(gap), close * np.exp(gap + session)
        high_ratio, low_ratio = np.exp(0.4 * volatility * rng.exponential(size=(2, asset_count)))
        scaled_returns = np.vstack([scaled_returns[1:], (gap + session) / volatility])
        volume_shock = rng.normal(size=asset_count)
        variance = 0.03 * base_variance + 0.05 * (gap + session) ** 2 + 0.91 * variance
        expected_return = (
            settings.strength
            * np.sqrt(variance)
            * SIGNALS[settings.signal](scaled_returns, volume_shock).clip(-3, 3)
        )
        high, low = np.maximum(open_, close) * high_ratio, np.minimum(open_, close) / low_ratio
        yield [open_, high, low, close, close, np.round(5e6 * np.exp(0.35 * volume_shock)), expected_return]
