"""The main job and its reruns as whole commands, against the last release in the same environment."""

import shlex
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.harness import BENCHMARKS_DIRECTORY, WORK_DIRECTORY, BenchmarkCase, measure_python_command
from benchmarks.markets import ORACLE_METRIC, RealMarket, SimulatedMarket, is_correlation_acceptable
from benchmarks.measure import Measurement

RELEASE_COMMIT, PEER_NAME = "baa5091", "Morrow 0.2.0"


def build_cases() -> Iterator[BenchmarkCase]:
    """Yield the main job on the sample and, as that has no oracle, on simulated markets; then the reruns."""
    checkout_directories = BENCHMARKS_DIRECTORY.parent, extract_release()

    def build_case(
        workload: str, target_speedup: float, measure: Callable[[Path, int], Measurement], has_oracle: bool
    ) -> BenchmarkCase:
        return BenchmarkCase(
            workload,
            PEER_NAME,
            target_speedup,
            *(partial(measure, directory) for directory in checkout_directories),
            ORACLE_METRIC if has_oracle else "RMSE over naive",
            is_correlation_acceptable if has_oracle else lambda a, b: a <= b + 0.001,
        )

    yield build_case("The main job on the sample", 2, partial(measure_main_job, [[]]), has_oracle=False)
    for signal in ("linear", "volume", "wave"):
        measure = partial(measure_on_simulated, signal)
        yield build_case(f"The main job on five `{signal}` stocks", 2, measure, has_oracle=True)
    china_options = RealMarket("china").build_options()
    for name, options in {"the sample": [], "china": [*china_options, "--budget=quick"]}.items():
        measure = partial(measure_main_job, [options, [*options, "--commission-bps=5"]])
        yield build_case(f"A rerun with other costs on {name}", 3, measure, has_oracle=False)


def extract_release() -> Path:
    """Extract `RELEASE_COMMIT` from git if necessary, and return its directory."""
    release_directory, archive_path = (
        WORK_DIRECTORY / RELEASE_COMMIT,
        WORK_DIRECTORY / f"{RELEASE_COMMIT}.tar",
    )
    if not release_directory.exists():
        subprocess.run(
            ["git", "archive", f"--output={archive_path}", RELEASE_COMMIT],
            cwd=BENCHMARKS_DIRECTORY.parent,
            check=True,
        )
        with tarfile.open(archive_path) as files:
            files.extractall(release_directory, filter="data")
    return release_directory


def read_relative_rmse(run_directory: Path) -> float:
    """Return the first predictor's RMSE in `run_directory`, divided by the naive forecast's."""
    return pd.read_csv(run_directory / "accuracy.csv").query("symbol == 'ALL'")["rmse_vs_naive"].iloc[0]


def measure_on_simulated(signal: str, checkout_directory: Path, seed: int) -> Measurement:
    """Time the main job of `checkout_directory` on a market with `signal`, generated from `seed`."""
    market = SimulatedMarket(signal, seed, stocks=5, days=3270)
    options = [f"--data={market.directory / 'prices'}"]
    return measure_main_job([options], checkout_directory, seed, market.compute_run_correlation)


def measure_main_job(
    option_lists: list[list[str]],
    checkout_directory: Path,
    seed: int,
    read_quality: Callable[[Path], float] = read_relative_rmse,
) -> Measurement:
    """Run `run_backtest.py` of `checkout_directory` with each of `option_lists`, and time the last run.

    The runs share `seed` and a cache. `read_quality` maps a run directory to the quality metric.
    """
    command = [str(checkout_directory / "run_backtest.py"), "--predictor=birnn-msoa", f"--seed={seed}"]
    with tempfile.TemporaryDirectory() as name:
        for run_index, options in enumerate(option_lists):
            run_directory = Path(name, f"run{run_index}")
            arguments = shlex.join([*command, f"--out={run_directory}", *options])
            usage = measure_python_command(arguments, Path(name), checkout_directory)
        return Measurement(usage.seconds, usage.cpu_seconds, read_quality(run_directory))
