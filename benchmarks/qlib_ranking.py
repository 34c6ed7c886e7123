"""`birnn-msoa` against qlib's LightGBM, on CSI 300 stocks and the same folds.

Each runs on one thread, from prices in its native format to forecasts, features included.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from benchmarks.harness import WORK_DIRECTORY, BenchmarkCase, PeerLibrary
from benchmarks.markets import RealMarket, compute_ics, measure_walk_forward
from benchmarks.measure import Measurement
from datafeeds.common.cache import NullCache
from datafeeds.market import BAR_FIELDS
from morrow.pipeline.plan import Plan, make_plan
from morrow.settings import Settings

QLIB = PeerLibrary("qlib", ("pyqlib==0.9.7",), python="3.12")  # the newest Python that pyqlib has a wheel for


def build_cases() -> Iterator[BenchmarkCase]:
    """Yield a case for each budget."""
    for budget, target_speedup in {"quick": 5, "standard": 1}.items():
        yield BenchmarkCase(
            f"Ranking CSI 300 stocks at `{budget}`",
            QLIB.name,
            target_speedup,
            partial(measure_morrow, budget),
            measure_peer,
            "neutral IC",
            lambda a, b: a >= b,
        )


def measure_morrow(budget: str, seed: int) -> Measurement:
    """Time Morrow's walk-forward at `budget` with `seed`, and score it by neutral IC."""
    plan = _build_plan(seed, budget)
    measurement, result = measure_walk_forward(plan)
    return replace(measurement, quality=compute_ics(result.forecasts.tradable[1], plan)["neutral_ic"])


@cache
def measure_peer(seed: int) -> Measurement:
    """Time qlib's walk-forward with `seed`, and score it by neutral IC. Both budgets share the result."""
    plan, data_path, output_path = (
        _build_plan(seed),
        WORK_DIRECTORY / "china.npz",
        WORK_DIRECTORY / "qlib-scores.npy",
    )
    panels = {name: getattr(plan.market, name) for name in (*BAR_FIELDS, "member")}
    np.savez(data_path, dates=plan.market.dates.to_numpy(), **panels)
    folds = [[fold.start_index, fold.end_index] for fold in plan.folds]
    measurement = QLIB.run_module(
        "benchmarks.peers.qlib_lightgbm", data=str(data_path), folds=folds, out=str(output_path), seed=seed
    )
    scores = np.where(np.isfinite(plan.market.close), np.load(output_path), np.nan)
    return replace(measurement, quality=compute_ics(scores, plan)["neutral_ic"])


def _build_plan(seed: int, budget: str = "quick") -> Plan:
    """Return the single-process, uncached plan for the Chinese market."""
    settings = Settings(
        **RealMarket("china").build_settings(), budget=budget, seed=seed, jobs=1, no_cache=True
    )
    return make_plan(settings, NullCache(), include_trading=False)
