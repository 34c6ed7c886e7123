"""Forecast skill on simulated markets whose optimal forecast is known. Each case takes minutes."""

import pytest

from benchmarks.markets import SimulatedMarket
from benchmarks.skill import measure_skill

pytestmark = pytest.mark.slow

MIN_CORRELATION = {
    "birnn-msoa": {"linear": 0.95, "volume": 0.90},
    "fastrnn-hoa": {"linear": 0.95, "volume": 0.88},
    "fastrnn-sho": {"linear": 0.95, "volume": 0.88},
    "cgm-nas": {"linear": 0.95, "volume": 0.88},
    "gan-sho": {"linear": 0.90},
    "tf-imf-cgm-nas": {"linear": 0.90},
    "anfis-chhho": {"linear": 0.63},
}


@pytest.mark.parametrize(
    ("name", "signal"),
    [(name, signal) for name, thresholds in MIN_CORRELATION.items() for signal in thresholds],
)
def test_predictor_recovers_signal(name, signal):
    assert measure_skill(SimulatedMarket(signal), name)["correlation"] >= MIN_CORRELATION[name][signal]


@pytest.mark.parametrize("name", [*MIN_CORRELATION, "imf-cgm-nas"])
def test_predictor_has_no_skill_on_noise(name):
    metrics = measure_skill(SimulatedMarket("none"), name)
    assert metrics["rmse_vs_naive"] == pytest.approx(1, abs=0.003 if name == "birnn-msoa" else 0.005)
    assert metrics["hit_rate"] < 0.515
