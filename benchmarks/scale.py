"""Time backtests of 200 and 2,000 simulated stocks over ten years, at the quick budget, with factors.

The signal is nonlinear: a move continues or reverses according to its volume. Other options, such
as --jobs 1, are passed to Morrow. With --audit, it times `audit` against a backtest of 500 stocks.
"""

import argparse
import shlex
import tempfile
from pathlib import Path

from benchmarks.harness import ResourceUsage, measure_python_command
from benchmarks.markets import SimulatedMarket

ASSET_COUNTS, AUDIT_ASSET_COUNT, BAR_COUNT = (200, 2000), 500, 2520


def measure_command(command: str, market: SimulatedMarket, extra_options: list[str]) -> ResourceUsage:
    """Run the Morrow `command` on `market` with `extra_options`; print and return its resource usage."""
    options = shlex.join(["--data", str(market.directory / "prices"), "--budget", "quick", *extra_options])
    options += " --out run" * (command == "backtest")
    with tempfile.TemporaryDirectory() as working_directory:
        usage = measure_python_command(f"-m morrow {command} {options}", Path(working_directory))
        line = f"{command:8} {market.stocks:5,} stocks{usage}"
        if (run_directory := Path(working_directory, "run")).exists():
            line += f"  correlation with the oracle {market.compute_run_correlation(run_directory):.3f}"
    print(line, flush=True)
    return usage


def main() -> None:
    """Print the resource usage of both runs, and the ratio of their times."""
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.scale", description=__doc__, allow_abbrev=False
    )
    parser.add_argument("--market-seed", type=int, default=0)
    parser.add_argument("--days", type=int, default=BAR_COUNT)
    parser.add_argument("--audit", action="store_true")
    options, extra_options = parser.parse_known_args()
    runs = [("backtest", asset_count) for asset_count in ASSET_COUNTS]
    if options.audit:
        runs = [("backtest", AUDIT_ASSET_COUNT), ("audit", AUDIT_ASSET_COUNT)]
    first, second = (
        measure_command(
            command, SimulatedMarket("volume", options.market_seed, count, options.days), extra_options
        )
        for command, count in runs
    )
    time_ratio, cpu_ratio = second.seconds / first.seconds, second.cpu_seconds / first.cpu_seconds
    print(f"The second run took {time_ratio:.2f} times as long, and {cpu_ratio:.2f} times the CPU time.")


if __name__ == "__main__":
    main()
