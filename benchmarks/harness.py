"""The benchmark harness: cases, peer environments, and the measurement of whole commands."""

import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import Measurement

BENCHMARKS: dict[str, str] = {
    "release": "benchmarks.release",
    "searches": "benchmarks.searches",
    "per-stock": "benchmarks.per_stock",
    "allocation": "benchmarks.allocation",
    "qlib": "benchmarks.qlib_ranking",
}
"""The module of each benchmark by name. It defines `build_cases() -> Iterable[BenchmarkCase]`."""


BENCHMARKS_DIRECTORY = Path(__file__).resolve().parent
ENVIRONMENTS_DIRECTORY, WORK_DIRECTORY = BENCHMARKS_DIRECTORY / ".envs", BENCHMARKS_DIRECTORY / ".work"
_LAUNCHER_SCRIPT = """
import resource, subprocess, sys
code = subprocess.call(sys.argv[1:], stdout=sys.stderr)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
sys.exit(code)
"""
"""A process inherits its parent's peak memory, so a small intermediate process launches it."""


@dataclass(frozen=True)
class PeerLibrary:
    """A library that runs in a separate virtual environment, since its pins conflict with Morrow's."""

    name: str
    requirements: tuple[str, ...]
    python: str = sys.executable
    """An interpreter's path, or a version that uv finds or downloads."""

    def run_module(self, module: str, **arguments: object) -> Measurement:
        """Run `module`, which calls `serve_measurement`, in the peer's environment.

        `arguments` are serialised as JSON, so pass large data by path.
        """
        python = self.ensure_environment()
        with tempfile.TemporaryDirectory() as temporary_directory:
            result_path = Path(temporary_directory) / "measurement.json"
            subprocess.run(
                [python, "-m", module, json.dumps(arguments), result_path],
                cwd=BENCHMARKS_DIRECTORY.parent,
                check=True,
            )
            return Measurement(**json.loads(result_path.read_text(encoding="utf-8")))

    def ensure_environment(self) -> Path:
        """Return the environment's interpreter, installing it if it is missing or out of date."""
        environment_directory = ENVIRONMENTS_DIRECTORY / self.name
        python = environment_directory / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
        marker_path, expected_requirements = (
            environment_directory / "installed.txt",
            "\n".join([self.python, *self.requirements]),
        )
        if not marker_path.exists() or marker_path.read_text(encoding="utf-8") != expected_requirements:
            print(f"Installing {self.name} into {environment_directory}", flush=True)
            uv = [sys.executable, "-m", "uv", "--quiet"]
            subprocess.run(
                [*uv, "venv", "--clear", "--python", self.python, environment_directory], check=True
            )
            subprocess.run([*uv, "pip", "install", "--python", python, *self.requirements], check=True)
            marker_path.write_text(expected_requirements, encoding="utf-8")
        return python


@dataclass(frozen=True)
class BenchmarkCase:
    """One workload, implemented by Morrow and by a peer.

    Attributes:
        workload: The description of the workload.
        peer: The name of the peer.
        target_speedup: The required ratio of the peer's time to Morrow's.
        measure_morrow: Runs Morrow, given a seed.
        measure_peer: Runs the peer, which must derive the same data from the same seed.
        quality_metric: The name of the quality metric.
        is_quality_acceptable: A predicate of Morrow's quality and the peer's.
    """

    workload: str
    peer: str
    target_speedup: float
    measure_morrow: Callable[[int], Measurement]
    measure_peer: Callable[[int], Measurement]
    quality_metric: str
    is_quality_acceptable: Callable[[float, float], bool]


@dataclass(frozen=True)
class BenchmarkResult:
    """The repeated measurements of one case."""

    case: BenchmarkCase
    morrow_runs: list[Measurement]
    peer_runs: list[Measurement]

    @property
    def morrow_median(self) -> Measurement:
        """The median of each field of Morrow's measurements."""
        return _compute_medians(self.morrow_runs)

    @property
    def peer_median(self) -> Measurement:
        """The median of each field of the peer's measurements."""
        return _compute_medians(self.peer_runs)

    @property
    def speedup(self) -> float:
        """The peer's median wall time divided by Morrow's."""
        return self.peer_median.seconds / self.morrow_median.seconds

    @property
    def verdict(self) -> str:
        """The text "met", or the targets that were missed."""
        checks = {
            "speed": self.speedup >= self.case.target_speedup,
            "quality": self.case.is_quality_acceptable(self.morrow_median.quality, self.peer_median.quality),
        }
        missed = [name for name, passed in checks.items() if not passed]
        return f"missed {' and '.join(missed)}" if missed else "met"


def run_case(case: BenchmarkCase, repeat_count: int) -> BenchmarkResult:
    """Measure `case` `repeat_count` times, alternating Morrow and the peer to share any load."""
    result = BenchmarkResult(case, [], [])
    for seed in range(repeat_count):
        result.morrow_runs.append(case.measure_morrow(seed))
        result.peer_runs.append(case.measure_peer(seed))
    return result


def _compute_medians(runs: list[Measurement]) -> Measurement:
    """Return the median of each field of `runs`."""
    return Measurement(*map(statistics.median, zip(*map(astuple, runs), strict=True)))


class ResourceUsage(NamedTuple):
    """The wall time, CPU time and peak memory of a command, including imports and workers."""

    seconds: float
    cpu_seconds: float
    peak_gigabytes: float
    """The peak resident memory of the largest process."""

    def __str__(self) -> str:
        return f"{self.seconds:7.1f} s{self.cpu_seconds:8.1f} CPU s{self.peak_gigabytes:6.2f} GB"


def measure_python_command(
    arguments: str, working_directory: Path, checkout_directory: Path = BENCHMARKS_DIRECTORY.parent
) -> ResourceUsage:
    """Run Python with the shell-quoted `arguments` in a new process, and return its resource usage.

    Morrow is imported from `checkout_directory`, and its cache is in `working_directory`. Requires
    Linux or macOS. Exits if the command fails.
    """
    environment = os.environ | {
        "MORROW_CACHE_DIR": str(working_directory / "cache"),
        "PYTHONPATH": str(checkout_directory),
    }
    command = [sys.executable, "-c", _LAUNCHER_SCRIPT, sys.executable, *shlex.split(arguments)]
    start_time = time.perf_counter()
    process = subprocess.run(command, cwd=working_directory, env=environment, capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"python {arguments} failed:\n{process.stderr}")
    cpu_seconds, max_rss = map(float, process.stdout.split())
    peak_gigabytes = max_rss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return ResourceUsage(time.perf_counter() - start_time, cpu_seconds, peak_gigabytes)
