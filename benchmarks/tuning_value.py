"""`python -m benchmarks.tuning_value MARKET`: what each paper's tuner adds on a real market, and its cost.

Each model walks forward tuned, untuned and with random search, on one thread and without the cache.
"""

import argparse

import pandas as pd

from benchmarks.markets import TEST_STARTS, RealMarket, compute_ics, measure_walk_forward
from datafeeds.common.cache import NullCache
from morrow.pipeline.plan import make_plan
from morrow.settings import Settings
from morrow.settings.catalogue import PredictorSpec, parse_predictors

DEFAULT_PREDICTORS = "birnn-msoa,fastrnn-hoa,gan-sho,cgm-nas,anfis-chhho"


def measure_predictor(market: RealMarket, predictor: str, budget: str, seed: int) -> dict[str, float]:
    """Return the CPU seconds and the ICs of `predictor` on `market`, at `budget` and with `seed`."""
    settings = Settings(
        **market.build_settings(), predictor=predictor, budget=budget, seed=seed, jobs=1, no_cache=True
    )
    plan = make_plan(settings, NullCache(), include_trading=False)
    measurement, result = measure_walk_forward(plan)
    return {"cpu_seconds": measurement.cpu_seconds, **compute_ics(result.forecasts.tradable[1], plan)}


def main() -> None:
    """Print each variant's means over the seeds."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tuning_value", description=__doc__)
    parser.add_argument("market", choices=TEST_STARTS)
    parser.add_argument("--predictor", default=DEFAULT_PREDICTORS)
    parser.add_argument("--budget", default="standard")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    for predictor in parse_predictors(options.predictor.split(",")):
        for tuner in dict.fromkeys([predictor.tuner, None, "nas"]):
            name = PredictorSpec(predictor.model, tuner).name
            means = pd.DataFrame(
                measure_predictor(RealMarket(options.market), name, options.budget, seed)
                for seed in range(options.seeds)
            ).mean()
            print(f"{name:<14}", *(f"{key} {value:.4f}" for key, value in means.items()), flush=True)


if __name__ == "__main__":
    main()
