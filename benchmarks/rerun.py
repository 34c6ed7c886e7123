"""Time the main job on a real market, then with other costs, then with one more day of data.

Other options, such as --budget quick, are passed to `morrow backtest`. Run directories are kept.
"""

import argparse
import shlex
import shutil

from benchmarks.harness import WORK_DIRECTORY, measure_python_command
from benchmarks.markets import TEST_STARTS, RealMarket
from datafeeds.common.cache import NullCache
from datafeeds.load import load_market
from morrow.results.checksums import CHECKSUMS_FILE
from morrow.settings import Settings


def main() -> None:
    """Print the resource usage of the first run and of each cached rerun."""
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.rerun", description=__doc__, allow_abbrev=False
    )
    parser.add_argument("--market", choices=TEST_STARTS, default="china")
    parser.add_argument("--check", action="store_true", help="compare the added day with an uncached run")
    options, extra_options = parser.parse_known_args()
    market, working_directory = RealMarket(options.market), WORK_DIRECTORY / "rerun"
    shutil.rmtree(working_directory, ignore_errors=True)
    working_directory.mkdir(parents=True)
    backtest_command = shlex.join(["-m", "morrow", "backtest", *market.build_options(), *extra_options])
    previous_date = load_market(Settings(**market.build_settings()), NullCache()).dates[-2].date()

    first_usage = measure_python_command(
        f"{backtest_command} --end {previous_date} --out first", working_directory
    )
    print(f"{'first':14}{first_usage}", flush=True)
    for name, changed_options in {
        "other-costs": f"--end {previous_date} --commission-bps 5",
        "one-more-day": "",
    }.items():
        rerun_usage = measure_python_command(
            f"{backtest_command} {changed_options} --out {name}", working_directory
        )
        print(
            f"{name:14}{rerun_usage}{rerun_usage.seconds / first_usage.seconds:8.1%} of the first run's time",
            flush=True,
        )
    if options.check:
        measure_python_command(f"{backtest_command} --no-cache --out uncached", working_directory)
        cached_checksums, uncached_checksums = (
            (working_directory / name / CHECKSUMS_FILE).read_bytes() for name in ("one-more-day", "uncached")
        )
        print(
            "Every table is the same without the cache."
            if cached_checksums == uncached_checksums
            else "The cache changed a table!"
        )
    print(f"The runs are in {working_directory}.")


if __name__ == "__main__":
    main()
