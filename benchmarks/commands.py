"""Measure the time and memory of each command and API call, on the sample and simulated markets."""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks.harness import ResourceUsage, measure_python_command
from benchmarks.markets import SimulatedMarket

BAR_COUNT = 2520
TEST_BARS = 750  # New bars then fall in the last fold, as on most days, and trigger no search.
_QUICK_ARGUMENTS = "config='data.toml', budget='quick', no_cache=True, quiet=True"
COMMANDS = {
    "--help": "-m morrow --help",
    "list": "-m morrow list",
    "simulate": "-m morrow simulate market --stocks {stocks} --days " + str(BAR_COUNT),
    "data": "-m morrow data {prices}",
    "backtest": "-m morrow backtest --config data.toml --budget quick --end {end} --out run",
    "backtest, other costs": "-m morrow backtest --config run/settings.toml --commission-bps 5 --out dearer",
    "walkforward": "-m morrow walkforward --config data.toml --budget quick --no-cache",
    "forecast": "-m morrow forecast run --no-cache",
    "orders": "-m morrow orders run --no-cache",
    "compare": "-m morrow compare run dearer",
    "audit": "-m morrow audit --config data.toml --predictor ridge --strategy top-k --cuts 1",
    "reproduce": "-m morrow reproduce anfis --budget quick",
    "cache": "-m morrow cache",
    "API backtest": f'-c "import morrow; morrow.backtest({_QUICK_ARGUMENTS})"',
    "API walkforward": f'-c "import morrow; morrow.walkforward({_QUICK_ARGUMENTS})"',
    "API load_run": "-c \"import morrow; morrow.load_run('run')\"",
    "API load_run, save": "-c \"import morrow; morrow.load_run('run').save()\"",
    "API compare": "-c \"import morrow; morrow.compare('run', 'dearer')\"",
}
"""Arguments to Python. They run in this order, in one directory that starts with an empty cache.
The first backtest ends a month early, so that `forecast` and `orders` have new bars."""
SAMPLE_ONLY_COMMANDS = ("--help", "list", "reproduce", "cache")


def measure_commands(size: str, seed: int, names: list[str]) -> dict[str, ResourceUsage]:
    """Run the commands `names` once each, and return their resource usage.

    `size` is "sample", or the number of stocks of a market that is simulated from `seed`.
    """
    with tempfile.TemporaryDirectory() as name:
        working_directory, placeholders, settings = (
            Path(name),
            {"prices": "", "stocks": "5", "end": "2013-02-01"},
            "",
        )
        if size != "sample":
            market = SimulatedMarket("linear", 100 + seed, int(size), BAR_COUNT, strength=0.05)
            (working_directory / "prices").symlink_to(market.directory / "prices")
            start, end = market.build_plan().market.dates[[-TEST_BARS, -21]].astype(str)
            placeholders = {"prices": "prices", "stocks": size, "end": end}
            settings = f'data = "prices"\ntest_start = "{start}"'
        (working_directory / "data.toml").write_text(settings, encoding="utf-8")
        return {
            name: measure_python_command(COMMANDS[name].format(**placeholders), working_directory)
            for name in names
        }


def main() -> None:
    """Print the median resource usage of each command for each market size."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.commands", description=__doc__)
    parser.add_argument(
        "sizes",
        nargs="*",
        default=["sample", "500"],
        metavar="SIZE",
        help=f"sample, or a number of stocks of {BAR_COUNT:,} days each; default: sample 500",
    )
    parser.add_argument("--repeats", type=int, default=1, help="the figures are medians; default: 1")
    parser.add_argument("--skip", action="append", default=[], choices=COMMANDS, metavar="NAME")
    options = parser.parse_args()
    for size in options.sizes:
        skipped = [*options.skip, *(() if size == "sample" else SAMPLE_ONLY_COMMANDS)]
        names = [name for name in COMMANDS if name not in skipped]
        passes = [measure_commands(size, seed, names) for seed in range(options.repeats)]
        for name in names:
            usage = ResourceUsage(
                *map(statistics.median, zip(*(usage_by_name[name] for usage_by_name in passes), strict=True))
            )
            print(f"{size:8}{name:24}{usage}", flush=True)


if __name__ == "__main__":
    main()
