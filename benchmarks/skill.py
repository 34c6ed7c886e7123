"""`python -m benchmarks.skill SIGNAL PREDICTOR...`: walk-forwards on a market with a known oracle."""

import argparse
import time

from benchmarks.markets import SimulatedMarket
from morrow.pipeline.stages import run_pipeline
from morrow.runtime.context import open_runtime
from morrow.scoring.score import score_run
from morrow.simulated_market import SIGNALS


def measure_skill(
    market: SimulatedMarket, predictor: str, budget: str = "standard", jobs: int | None = None
) -> dict[str, float]:
    """Run a walk-forward of `predictor` on `market` at `budget`, with `jobs` workers.

    Return its time, its correlations with the oracle, and its pooled accuracy.
    """
    plan = market.build_plan(predictor=predictor, budget=budget, jobs=jobs, quiet=True)
    start_time = time.perf_counter()
    with open_runtime(plan.settings) as runtime:
        output = run_pipeline(plan, runtime, include_trading=False)
    seconds = time.perf_counter() - start_time
    pooled = score_run(output).accuracy.query("symbol == 'ALL'").iloc[0]
    forecasts = output.predictions[0].forecasts
    panels = {"correlation": forecasts.returns, "tradable": forecasts.tradable[1]}
    correlations = {
        name: market.compute_oracle_correlation(plan, panel)
        for name, panel in panels.items()
        if market.signal != "none"
    }
    return {"seconds": seconds, **correlations, **pooled[["rmse_vs_naive", "hit_rate"]]}


def main() -> None:
    """Print the metrics of each predictor."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.skill")
    parser.add_argument("signal", choices=SIGNALS)
    parser.add_argument("predictors", nargs="+")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the simulated market")
    parser.add_argument("--budget", default="standard")
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    for predictor in options.predictors:
        metrics = measure_skill(
            SimulatedMarket(options.signal, options.seed), predictor, options.budget, options.jobs
        )
        print(
            options.signal, predictor, *(f"{name} {value:.4f}" for name, value in metrics.items()), flush=True
        )


if __name__ == "__main__":
    main()
