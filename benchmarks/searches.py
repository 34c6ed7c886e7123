"""Hyperparameter searches against plain PyTorch, without pruning and with Optuna's Hyperband."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial

from benchmarks.harness import BenchmarkCase, PeerLibrary
from benchmarks.markets import ORACLE_METRIC, SimulatedMarket, is_correlation_acceptable
from benchmarks.measure import Measurement

PYTORCH = PeerLibrary("pytorch", ("torch==2.16.0", "numpy", "optuna"))
EPOCHS = 8
SEARCHES = {"fastrnn-sho": (20, 3, 20, 4), "birnn-msoa": (10, 4, 20, 2)}
"""Population, generations, and the target speed-ups without pruning and with Hyperband."""


def build_market(seed: int) -> SimulatedMarket:
    """Return a market from `seed` that is small enough for the peer, with a learnable signal."""
    return SimulatedMarket("linear", seed, stocks=8, days=1500, strength=0.3)


def build_cases() -> Iterator[BenchmarkCase]:
    """Yield two cases per predictor: against an unpruned search, and against Hyperband."""
    for predictor, (population, generations, *targets) in SEARCHES.items():
        workload = f"{predictor}, {population * generations} candidates of up to {EPOCHS} epochs"
        for peer, target in zip(("usual script", "Hyperband"), targets, strict=True):
            measure_functions = (
                partial(measure_morrow, predictor),
                partial(measure_peer, predictor, peer == "Hyperband"),
            )
            yield BenchmarkCase(
                workload, peer, target, *measure_functions, ORACLE_METRIC, is_correlation_acceptable
            )


def measure_morrow(predictor: str, seed: int) -> Measurement:
    """Time Morrow's search for `predictor` on the market generated from `seed`."""
    population, generations, *_ = SEARCHES[predictor]
    return build_market(seed).measure_morrow(
        predictor=predictor, population=population, generations=generations, epochs=EPOCHS
    )


def measure_peer(predictor: str, prune: bool, seed: int) -> Measurement:
    """Time Optuna's search for `predictor` on the market from `seed`, with Hyperband if `prune`."""
    (population, generations, *_), name = SEARCHES[predictor], predictor.partition("-")[0]
    model = build_market(seed).build_model(name)
    return PYTORCH.run_module(
        "benchmarks.peers.pytorch_search",
        data=build_market(seed).export_samples(name),
        model=name,
        space={key: asdict(axis) for key, axis in model.space.items()},
        fixed=model.fixed,
        initial_trial=model.fixed if model.starts_search_from_defaults else None,
        candidates=population * generations,
        epochs=EPOCHS,
        prune=prune,
        seed=seed,
    )
