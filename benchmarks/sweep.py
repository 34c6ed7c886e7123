"""`python -m benchmarks.sweep speed|noise`: a sweep against separate runs, and its rate of false claims.

With `speed`, other options, such as --strategy top-k, are passed to both `morrow sweep` and
`morrow backtest`.
"""

import argparse
import shlex
import shutil
from itertools import product

import numpy as np
import pandas as pd

import morrow
from benchmarks.harness import WORK_DIRECTORY, measure_python_command
from benchmarks.markets import RealMarket
from benchmarks.verdict import SKILL_OUTCOMES
from benchmarks.verdict_markets import WARM_UP_BARS, simulate_backtest_settings
from datafeeds.common.csv_io import read_written_csv

SPEED_GRID = {"max-holdings": (20, 30, 40, 50, 60), "commission-bps": (0, 2, 5, 10)}
NOISE_TABLE_COUNT, NOISE_TEST_BARS = 3, 250


def measure_speed(extra_options: list[str]) -> None:
    """Print the time of a sweep of `SPEED_GRID` on China and of its separate runs, with `extra_options`.

    Both find the forecasts in the cache, and run on one core.
    """
    directory = WORK_DIRECTORY / "sweep"
    directory.mkdir(parents=True, exist_ok=True)
    options = [*RealMarket("china").build_options(), "--predictor=ridge", "--budget=quick"]

    def run_command(command: str, arguments: list[str]) -> float:
        """Return the CPU seconds of `morrow command` with `arguments`, which writes to `directory`/out."""
        shutil.rmtree(directory / "out", ignore_errors=True)
        line = shlex.join(["-m", "morrow", command, *options, "--jobs=1", "--out=out", *arguments])
        return measure_python_command(line, directory).cpu_seconds

    run_command("walkforward", [])
    vary_options = [f"--vary={name}={','.join(map(str, values))}" for name, values in SPEED_GRID.items()]
    sweep_seconds = run_command("sweep", [*vary_options, *extra_options])
    table = read_written_csv(directory / "out" / "sweep.csv").iloc[:, len(SPEED_GRID) :]
    print(f"The sweep: {sweep_seconds:.1f} CPU s", flush=True)
    separate_seconds, tables = 0.0, []
    for values in product(*SPEED_GRID.values()):
        fixed_options = [f"--{name}={value}" for name, value in zip(SPEED_GRID, values, strict=True)]
        separate_seconds += run_command("backtest", [*fixed_options, *extra_options])
        tables.append(read_written_csv(directory / "out" / "performance.csv"))
    is_equal = table.equals(pd.concat(tables, ignore_index=True))
    print(f"{len(tables)} separate runs: {separate_seconds:.1f} CPU s")
    print(f"Ratio: {sweep_seconds / separate_seconds:.1%}. Equal in every cell: {is_equal}.")


def sweep_noise(seed: int) -> morrow.Sweep:
    """Sweep random scores and two numbers of holdings on the market without a signal drawn from `seed`."""
    settings = simulate_backtest_settings("random-scores", 20, seed)
    scores, rng = settings.pop("forecasts"), np.random.default_rng(seed)
    symbols = scores["symbol"].unique()
    tables = [
        scores.assign(symbol=scores["symbol"].map(dict(zip(symbols, rng.permutation(symbols), strict=True))))
        for _ in range(NOISE_TABLE_COUNT)
    ]
    return morrow.sweep(
        vary={"forecasts": tables, "max_holdings": [3, 8]},
        end=scores["date"].unique()[WARM_UP_BARS + NOISE_TEST_BARS].date(),
        **settings | {"rebalance": "weekly", "jobs": 1, "quiet": True},
    )


def measure_false_claims(market_count: int) -> None:
    """Print the outcomes and the mean probability of overfitting of sweeps on `market_count` markets."""
    sweeps = map(sweep_noise, range(market_count))
    outcomes, probabilities = zip(*((s.outcome, s.overfitting_probability) for s in sweeps), strict=True)
    print(pd.Series(outcomes).value_counts().to_string())
    print(f"Skill is claimed on {sum(outcome in SKILL_OUTCOMES for outcome in outcomes)} of {market_count}.")
    print(f"The mean probability of backtest overfitting is {np.nanmean(probabilities):.0%}.")


def main() -> None:
    """Run the study that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("study", choices=("speed", "noise"))
    parser.add_argument("--markets", type=int, default=100, help="the number of noise markets; default: 100")
    options, extra_options = parser.parse_known_args()
    if options.study == "speed":
        measure_speed(extra_options)
    else:
        measure_false_claims(options.markets)


if __name__ == "__main__":
    main()
