"""`python -m benchmarks.guard`: whether forecast shrinkage suppresses noise and keeps a signal."""

import argparse

import pandas as pd

import morrow
from benchmarks.markets import SimulatedMarket

MARKETS = {"none": ("none", False), "overnight": ("linear", True), "linear": ("linear", False)}


def measure_guarded_strategy(market_kind: str, seed: int, predictor: str, budget: str) -> dict[str, float]:
    """Backtest `markowitz-guarded` with `predictor` at `budget`, and return its metrics.

    The market is simulated from `seed`; `market_kind` is a key of `MARKETS`.
    """
    signal, overnight = MARKETS[market_kind]
    market_directory = SimulatedMarket(signal, seed, overnight=overnight).directory
    common_settings = {"data": market_directory / "prices", "quiet": True}
    run = morrow.backtest(predictor=predictor, strategy="markowitz-guarded", budget=budget, **common_settings)
    metrics = dict(run.performance.iloc[0][["sharpe", "cost_per_year", "mean_trust"]])
    if market_kind == "linear":
        oracle = morrow.backtest(
            forecasts=market_directory / "oracle.csv", strategy="markowitz-msoa", **common_settings
        )
        metrics["share_of_oracle"] = metrics["sharpe"] / oracle.performance["sharpe"].iloc[0]
    return metrics


def main() -> None:
    """Print the metrics of each seed, and their medians, for each kind of market."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.guard")
    parser.add_argument("--predictor", default="birnn-msoa")
    parser.add_argument("--budget", default="standard")
    parser.add_argument("--markets", type=int, default=5)
    options = parser.parse_args()
    for market_kind in MARKETS:
        seeds = range(options.markets)
        table = pd.DataFrame(
            [measure_guarded_strategy(market_kind, seed, options.predictor, options.budget) for seed in seeds]
        )
        table.loc["median"] = table.median()
        print(market_kind, table.round(4), sep="\n", flush=True)


if __name__ == "__main__":
    main()
