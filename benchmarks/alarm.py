"""`python -m benchmarks.alarm`: the live alarm's false-alarm rate, and its delay when an edge reverses."""

import argparse
from typing import NamedTuple

import numpy as np
import pandas as pd

from morrow.metrics.prediction_range import compute_account_ranges

BARS_PER_YEAR, BURN_IN_BARS = 252, 250
MARKET_VOLATILITY, MARKET_RETURN, TRACKING_ERROR = 0.18, 0.07, 0.06


class NoiseModel(NamedTuple):
    """A GJR-GARCH process with Student's t innovations, whose returns follow an AR(1)."""

    degrees_of_freedom: float = 1000
    alpha: float = 0
    gamma: float = 0
    beta: float = 0
    autocorrelation: float = 0


NOISE_MODELS = {
    "normal": NoiseModel(),
    "fat tails": NoiseModel(3),
    "clustering": NoiseModel(5, 0.03, 0.12, 0.895),
    "autocorrelated": NoiseModel(5, 0.03, 0.12, 0.895, 0.1),
}


def simulate_noise(model: NoiseModel, shape: tuple[int, int], generator: np.random.Generator) -> np.ndarray:
    """Return unit-variance noise from `model` and `generator`, of `shape` (bars, paths)."""
    degrees, alpha, gamma, beta, autocorrelation = model
    noise = generator.standard_t(degrees, (BURN_IN_BARS + shape[0], shape[1])) * np.sqrt(1 - 2 / degrees)
    variances, previous = np.ones(shape[1]), np.zeros(shape[1])
    for row in noise:
        shocks = row * np.sqrt(variances)
        variances = (
            1 - alpha - gamma / 2 - beta + (alpha + gamma * (shocks < 0)) * shocks**2 + beta * variances
        )
        row[:] = previous = autocorrelation * previous + np.sqrt(1 - autocorrelation**2) * shocks
    return noise[BURN_IN_BARS:]


def simulate_alarm_bars(
    model: NoiseModel,
    path_count: int,
    backtest_years: int = 3,
    live_years: int = 1,
    information_ratio: float = 1,
    reversal_year: float | None = None,
) -> np.ndarray:
    """Return the live bar of the first alarm in each of `path_count` accounts; infinity if there is none.

    An account earns the market's return plus an active return with `information_ratio`, both with the noise
    of `model`. It has `backtest_years` and then `live_years`. The active return's mean changes sign after
    `reversal_year` live years, if that is given.
    """
    start_index, generator = backtest_years * BARS_PER_YEAR, np.random.default_rng(0)
    shape = (start_index + live_years * BARS_PER_YEAR + 1, path_count)
    market, active = (simulate_noise(model, shape, generator) / np.sqrt(BARS_PER_YEAR) for _ in range(2))
    market = MARKET_VOLATILITY * market + MARKET_RETURN / BARS_PER_YEAR
    drifts = np.full((shape[0], 1), information_ratio / BARS_PER_YEAR)
    if reversal_year is not None:
        drifts[start_index + round(reversal_year * BARS_PER_YEAR) + 1 :] *= -1
    equities = np.exp((market + TRACKING_ERROR * (active + drifts)).cumsum(axis=0))
    alarm_bars = []
    for path_index in range(path_count):
        equity, market_returns = pd.Series(equities[:, path_index]), pd.Series(market[:, path_index])
        ranges = compute_account_ranges(
            equity.iloc[: start_index + 1], equity.iloc[start_index:], market_returns, BARS_PER_YEAR
        )
        is_outside = np.any([prediction.sides for prediction in ranges.values()], axis=0)
        alarm_bars.append(is_outside.argmax() if is_outside.any() else np.inf)
    return np.array(alarm_bars)


def main() -> None:
    """Print the false-alarm rates by noise model, and the delays by information ratio."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.alarm")
    parser.add_argument("--paths", type=int, default=2000)
    path_count = parser.parse_args().paths
    for name, model in NOISE_MODELS.items():
        for backtest_years in (1, 3, 10):
            alarm_bars = simulate_alarm_bars(
                model,
                path_count,
                backtest_years,
            )
            rate = np.isfinite(alarm_bars).mean()
            print(f"{name}, {backtest_years}-year backtest: alarms in {rate:.1%} of years")
    for information_ratio in (0.5, 1, 2, 5):
        for reversal_year in (0, 1.5):
            delays = simulate_alarm_bars(
                NOISE_MODELS["clustering"], path_count // 5, 3, 6, information_ratio, reversal_year
            )
            delays = delays[delays > reversal_year * BARS_PER_YEAR] - reversal_year * BARS_PER_YEAR
            print(
                f"Information ratio {information_ratio:g}, reversed after year {reversal_year}: "
                f"{np.mean(delays <= BARS_PER_YEAR):.0%} within a year, median {np.median(delays):.0f} bars"
            )


if __name__ == "__main__":
    main()
