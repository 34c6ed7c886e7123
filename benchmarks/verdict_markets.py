"""Simulated markets with a score for each stock, whose true skill is known: none, or a planted signal."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter

WARM_UP_BARS, TEST_BARS = 300, 750
BAR_COUNT = WARM_UP_BARS + TEST_BARS
ORACLE_T = 5.0
MARKET_VOLATILITY = 0.01
OVERNIGHT_VARIANCE_SHARE = 0.2
TRIAL_COUNT = 1000


@dataclass
class Scenario:
    """A market under construction. Panels have shape (bars, assets), and scores are known at the close."""

    rng: np.random.Generator
    asset_count: int
    settings: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.shape = BAR_COUNT, self.asset_count
        self.symbols = pd.Index([f"S{index:03}" for index in range(self.asset_count)], name="symbol")
        self.volatility = self.rng.uniform(0.008, 0.025, self.asset_count)
        self.beta = self.rng.uniform(0.5, 1.5, self.asset_count)
        self.gaps, self.sessions = (
            np.sqrt(share) * self.sample_noise()
            for share in (OVERNIGHT_VARIANCE_SHARE, 1 - OVERNIGHT_VARIANCE_SHARE)
        )
        self.sessions += 0.0003
        self.half_spreads, self.side_persistence = np.zeros(self.asset_count), 0.0
        self.stale_open_share, self.price_level, self.has_only_closes = 0.0, 50.0, False

    def sample_noise(self) -> np.ndarray:
        """Return fat-tailed simple returns with a market factor and a mean of zero."""
        shocks = self.rng.standard_t(6, (BAR_COUNT, self.asset_count + 1)) / np.sqrt(1.5)
        return MARKET_VOLATILITY * self.beta * shocks[:, :1] + self.volatility * shocks[:, 1:]

    def sample_scores(self, half_life_bars: float, column_count: int | None = None) -> np.ndarray:
        """Return `column_count` stationary AR(1) series of unit variance, with `half_life_bars`."""
        persistence = 0.5 ** (1 / half_life_bars)
        shocks = self.rng.normal(size=(BAR_COUNT, column_count or self.asset_count))
        shocks[1:] *= np.sqrt(1 - persistence**2)
        return lfilter([1], [1, -persistence], shocks, axis=0)

    def add_premium(self, exposures: np.ndarray, mean: float, volatility: float) -> None:
        """Pay `exposures` a risky factor return with the per-bar `mean` and `volatility`."""
        self.sessions += exposures * self.rng.normal(mean, volatility, (BAR_COUNT, 1))

    def plant_signal(self, scores: np.ndarray, is_timing: bool = False) -> None:
        """Add `scores` to the next bar's session, scaled so that the oracle's t-statistic is `ORACLE_T`.

        The oracle holds the optimal portfolio, with no net weight unless `is_timing`.
        """
        covariance = np.diag(self.volatility**2) + MARKET_VOLATILITY**2 * np.outer(self.beta, self.beta)
        precision = np.linalg.inv(covariance)
        if not is_timing:
            precision -= np.outer(precision.sum(axis=0), precision.sum(axis=0)) / precision.sum()
        test_scores = scores[WARM_UP_BARS:-1]
        self.sessions[1:] += scores[:-1] * ORACLE_T / np.sqrt((test_scores @ precision * test_scores).sum())

    def build_prices(self) -> dict[str, pd.DataFrame]:
        """Return the recorded bars by field, with bid-ask bounce and stale opens."""
        rng, shape = self.rng, self.shape
        close = self.price_level * np.cumprod((1 + self.gaps) * (1 + self.sessions), axis=0)
        open_ = close / (1 + self.sessions)
        wicks = np.exp(0.4 * self.volatility * rng.exponential(size=(2, *shape)))
        high = np.maximum(open_, close) * wicks[0] * (1 + self.half_spreads)
        low = np.minimum(open_, close) / wicks[1] * (1 - self.half_spreads)
        close_sides, open_sides = rng.choice([-1, 1], (2, *shape))
        open_sides = np.where(
            rng.random(shape) < self.side_persistence, np.roll(close_sides, 1, 0), open_sides
        )
        open_, close = (
            open_ * (1 + self.half_spreads * open_sides),
            close * (1 + self.half_spreads * close_sides),
        )
        open_[1:] = np.where(rng.random(shape)[1:] < self.stale_open_share, close[:-1], open_[1:])
        volume = np.round(1e6 * rng.lognormal(0, 0.5, self.asset_count) * rng.lognormal(0, 0.3, shape))
        panels = {
            "open": open_,
            "high": np.maximum(high, open_),
            "low": np.minimum(low, open_),
            "volume": volume,
        }
        dates = pd.bdate_range("2015-01-01", periods=BAR_COUNT, name="date")
        panels = {"close": close} | ({} if self.has_only_closes else panels)
        return {name: pd.DataFrame(panel, dates, self.symbols) for name, panel in panels.items()}


Scorer = Callable[[pd.DataFrame], Any]
"""Maps the recorded closes to a panel of scores, or to one that broadcasts to it."""


def _make_random_scores(scenario: Scenario) -> Scorer:
    return lambda _: scenario.sample_scores(scenario.rng.choice([0.1, 5, 250]))


def _make_drift(scenario: Scenario) -> Scorer:
    scenario.sessions += 0.002
    return lambda close: close.pct_change().expanding().mean()


def _make_bounce(scenario: Scenario, spread: float = 0.02, side_persistence: float = 0.0) -> Scorer:
    scenario.half_spreads += spread / 2
    scenario.side_persistence = side_persistence
    return lambda close: -close.pct_change()


def _make_correlated_bounce(scenario: Scenario) -> Scorer:
    return _make_bounce(scenario, 0.012, 0.7)


def _make_yen_bounce(scenario: Scenario) -> Scorer:
    scenario.price_level *= 150
    return _make_bounce(scenario, scenario.rng.uniform(0.005, 0.03), scenario.rng.uniform(0.2, 0.7))


def _make_closes_only_bounce(scenario: Scenario) -> Scorer:
    scenario.half_spreads[::5], scenario.has_only_closes = 0.05, True
    return lambda close: close.pct_change().rolling(60).std()


def _add_skew(scenario: Scenario) -> None:
    skewed_shocks = (scenario.rng.gamma(4, 1, scenario.shape) - 4) / 2
    market_shocks = scenario.rng.normal(0.0004, MARKET_VOLATILITY, (BAR_COUNT, 1))
    scenario.sessions = market_shocks + scenario.volatility * skewed_shocks


def _make_skew_with_low_volatility(scenario: Scenario) -> Scorer:
    _add_skew(scenario)
    return lambda close: -close.pct_change().rolling(120).std()


def _make_skew_with_past_median(scenario: Scenario) -> Scorer:
    _add_skew(scenario)
    return lambda close: close.pct_change().rolling(250).median()


def _make_low_beta(scenario: Scenario) -> Scorer:
    scenario.sessions += 0.0007
    return lambda _: -scenario.beta


def _make_beta_premium(scenario: Scenario) -> Scorer:
    scenario.sessions += 0.0015 * scenario.beta
    return lambda _: scenario.beta


def _make_best_of_many(scenario: Scenario) -> Scorer:
    block_bars = 25
    tables = scenario.rng.normal(size=(TRIAL_COUNT, BAR_COUNT // block_bars, scenario.asset_count))
    returns = np.roll(scenario.sessions, -1, 0) + np.roll(scenario.gaps, -2, 0)
    returns = (returns - returns.mean(axis=1, keepdims=True))[WARM_UP_BARS:]
    block_returns = returns.reshape(-1, block_bars, scenario.asset_count).sum(axis=1)
    profits = (tables[:, -len(block_returns) :] * block_returns).sum(axis=(1, 2))
    scenario.settings["tries"] = TRIAL_COUNT
    return lambda _: tables[profits.argmax()].repeat(block_bars, axis=0)


def _make_stale_opens(scenario: Scenario) -> Scorer:
    scenario.gaps[1:] += 0.4 * scenario.sessions[:-1]
    scenario.stale_open_share = 0.35
    return lambda _: scenario.sessions


def _make_volatility_premium(scenario: Scenario) -> Scorer:
    scenario.add_premium(_standardize(scenario.volatility), 0.0004, 0.003)
    return lambda _: scenario.volatility


def _make_momentum_premium(scenario: Scenario) -> Scorer:
    momentum = pd.DataFrame(scenario.gaps + scenario.sessions).rolling(230, 40).mean().shift(21).to_numpy()
    scenario.add_premium(np.nan_to_num(_standardize(momentum)), 0.0004, 0.003)
    return lambda close: close.pct_change(250)


def _make_sector_premium(scenario: Scenario) -> Scorer:
    sector_ids = np.arange(scenario.asset_count) % max(2, min(10, scenario.asset_count // 10))
    scenario.add_premium(sector_ids == 0, 0.0015, 0.005)
    sectors = [f"Sector {sector_id}" for sector_id in sector_ids]
    scenario.settings["sectors"] = pd.DataFrame({"symbol": scenario.symbols, "sector": sectors})
    return lambda _: (sector_ids == 0) + 0.3 * scenario.sample_scores(20)


def _make_price_level(scenario: Scenario) -> Scorer:
    return lambda close: -np.log(close)


def _make_volatility_regimes(scenario: Scenario) -> Scorer:
    scale = np.exp(0.5 * scenario.sample_scores(40, 1))
    scenario.gaps *= scale
    scenario.sessions = (scenario.sessions - 0.0003) * scale + 0.0003
    return lambda close: -close.pct_change().abs().rolling(20).mean()


def _make_signal(scenario: Scenario, half_life_bars: float) -> Scorer:
    scores = scenario.sample_scores(half_life_bars)
    scenario.plant_signal(scores)
    return lambda _: scores


def _make_timing_signal(scenario: Scenario) -> Scorer:
    scores = scenario.sample_scores(5, 1) + np.zeros(scenario.shape)
    scenario.plant_signal(scores * scenario.beta, is_timing=True)
    scenario.settings["strategy"] = "long-flat"
    return lambda _: scores


def _make_neutral_signal(scenario: Scenario) -> Scorer:
    scenario.sessions += 0.001 * scenario.beta
    scenario.settings |= {"strategy": "long-short", "rebalance": "weekly"}
    return _make_signal(scenario, 20)


def _standardize(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(axis=-1, keepdims=True)) / values.std(axis=-1, keepdims=True)


NULL_KINDS: dict[str, Callable[[Scenario], Scorer]] = {
    "random-scores": _make_random_scores,
    "drift": _make_drift,
    "bid-ask-bounce": _make_bounce,
    "correlated-bounce": _make_correlated_bounce,
    "yen-spread": _make_yen_bounce,
    "bounce-closes-only": _make_closes_only_bounce,
    "skew-low-volatility": _make_skew_with_low_volatility,
    "skew-past-median": _make_skew_with_past_median,
    "low-beta": _make_low_beta,
    "beta-premium": _make_beta_premium,
    "best-of-1000": _make_best_of_many,
    "stale-opens": _make_stale_opens,
    "volatility-premium": _make_volatility_premium,
    "momentum-premium": _make_momentum_premium,
    "sector-premium": _make_sector_premium,
    "price-level": _make_price_level,
    "volatility-regimes": _make_volatility_regimes,
}
SIGNAL_KINDS: dict[str, Callable[[Scenario], Scorer]] = {
    "fast": lambda scenario: _make_signal(scenario, 0.1),
    "slow": lambda scenario: _make_signal(scenario, 500),
    "constant": lambda scenario: _make_signal(scenario, np.inf),
    "timing": _make_timing_signal,
    "market-neutral": _make_neutral_signal,
}
KINDS = NULL_KINDS | SIGNAL_KINDS


def simulate_backtest_settings(kind: str, asset_count: int, seed: int) -> dict[str, Any]:
    """Return the arguments of `morrow.backtest` for a market of `kind`, `asset_count` and `seed`."""
    scenario = Scenario(np.random.default_rng([seed, asset_count, *kind.encode()]), asset_count)
    compute_scores = KINDS[kind](scenario)
    prices = scenario.build_prices()
    close = prices["close"]
    scores = pd.DataFrame(np.broadcast_to(compute_scores(close), close.shape), close.index, close.columns)
    return {
        "data": pd.DataFrame({name: panel.stack() for name, panel in prices.items()}).reset_index(),
        "forecasts": scores.stack().dropna().rename("score").reset_index(),
        "test_start": close.index[WARM_UP_BARS],
        "strategy": "top-k",
        "adjusted": True,
    } | scenario.settings
