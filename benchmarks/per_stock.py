"""A FastRNN for each of 20 stocks, against a loop of plain PyTorch."""

from collections.abc import Iterator

from benchmarks.harness import BenchmarkCase
from benchmarks.markets import ORACLE_METRIC, SimulatedMarket, is_correlation_acceptable
from benchmarks.measure import Measurement
from benchmarks.searches import PYTORCH

EPOCHS = 20


def build_cases() -> Iterator[BenchmarkCase]:
    """Yield the case. Morrow averages its default of four networks for each stock, and the peer has one."""
    workload = f"20 per-stock FastRNNs of up to {EPOCHS} epochs"
    yield BenchmarkCase(
        workload, "PyTorch loop", 2, measure_morrow, measure_peer, ORACLE_METRIC, is_correlation_acceptable
    )


def measure_morrow(seed: int) -> Measurement:
    """Time Morrow on the market generated from `seed`."""
    return SimulatedMarket("linear", seed).measure_morrow(predictor="fastrnn", per_stock=True, epochs=EPOCHS)


def measure_peer(seed: int) -> Measurement:
    """Time the PyTorch loop on the market generated from `seed`."""
    market = SimulatedMarket("linear", seed)
    arguments = {
        "data": market.export_samples("fastrnn"),
        "hyperparameters": market.build_model("fastrnn", per_stock=True).fixed,
    }
    return PYTORCH.run_module("benchmarks.peers.pytorch_per_stock", epochs=EPOCHS, seed=seed, **arguments)
