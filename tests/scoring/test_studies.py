"""How often the verdict is wrong, and how well the intervals cover, with the real `ridge`."""

import numpy as np
import pytest

import morrow
from morrow.settings import SimulationSettings
from morrow.simulated_market import simulate_market
from morrow.verdict.outcome import Outcome, classify_outcome
from tests.markets import SHARED_DIRECTORY, needs_shared

pytestmark = pytest.mark.slow


def run_ridge(data):
    return morrow.walkforward(predictor="ridge", data=data, jobs=1, no_cache=True, quiet=True)


def run_ridge_on_simulated(drift=0, **settings):
    bars = simulate_market(SimulationSettings(**settings)).drop(columns="forecast_return")
    growth = np.exp(drift * bars.index.codes[0])
    prices = bars.drop(columns="Volume").mul(growth, axis=0)
    return run_ridge(prices.assign(Volume=bars["Volume"]).reset_index())


def test_a_planted_signal_is_found_in_every_market():
    runs = (run_ridge_on_simulated(signal="linear", seed=seed) for seed in range(10))
    assert all(
        run.beats_naive["ridge"] and classify_outcome(run) is Outcome.FORECASTING_SKILL for run in runs
    )


@pytest.mark.parametrize("drift", [0, 0.002])
@pytest.mark.parametrize(("stocks", "days"), [(5, 3000), (200, 600)])
def test_skill_is_claimed_on_at_most_one_market_of_noise_in_twenty(stocks, days, drift):
    noise = {"signal": "none", "stocks": stocks, "days": days}
    runs = (run_ridge_on_simulated(drift, **noise, seed=seed + 100 * bool(drift)) for seed in range(60))
    claims = sum(classify_outcome(run) is Outcome.FORECASTING_SKILL for run in runs)
    print(f"{stocks} stocks, drift {drift}: skill was claimed on {claims} of 60 markets")
    assert claims <= 3


@needs_shared
def test_intervals_cover_real_stocks():
    pooled = run_ridge(SHARED_DIRECTORY / "data" / "us").pooled_accuracy.loc["ridge"]
    assert [pooled["coverage_80"], pooled["coverage_95"]] == pytest.approx([0.8, 0.95], abs=0.02)
