"""`python -m benchmarks [NAME ...] [--repeats N]`: time Morrow against peer libraries."""

import argparse
import importlib
import json
import os
import platform
from dataclasses import asdict

from benchmarks.harness import BENCHMARKS, WORK_DIRECTORY, BenchmarkResult, run_case


def main(arguments: list[str] | None = None) -> None:
    """Run, print and save the benchmarks named in `arguments`; by default, `sys.argv[1:]`."""
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="Time Morrow against its peers."
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(BENCHMARKS)}; default: all")
    parser.add_argument("--repeats", type=int, default=3, help="runs of Morrow and of the peer; default: 3")
    options = parser.parse_args(arguments)
    if unknown_names := [name for name in options.names if name not in BENCHMARKS]:
        parser.error(f"unknown benchmark {unknown_names[0]!r}; choose from {', '.join(BENCHMARKS)}")
    if options.repeats < 1:
        parser.error(f"--repeats must be at least 1; got {options.repeats}")
    WORK_DIRECTORY.mkdir(exist_ok=True)
    for name in options.names or BENCHMARKS:
        results = []
        for case in importlib.import_module(BENCHMARKS[name]).build_cases():
            results.append(run_case(case, options.repeats))
            print(format_result(results[-1]), flush=True)
            save_results(name, results)


def format_result(result: BenchmarkResult) -> str:
    """Return the speed-up, verdict and median measurements of `result` as text."""
    case = result.case
    heading = f"{case.workload}: {result.speedup:.1f}x, target {case.target_speedup:g}x, {result.verdict}"
    lines = [
        f"  {name:<16}{measurement.seconds:9.3f} s{measurement.cpu_seconds:9.3f} CPU s"
        f"  {case.quality_metric} {measurement.quality:.4g}"
        for name, measurement in (("Morrow", result.morrow_median), (case.peer, result.peer_median))
    ]
    return "\n".join([heading, *lines])


def save_results(name: str, results: list[BenchmarkResult]) -> None:
    """Write `results` and a description of the machine to the JSON file of benchmark `name`."""
    machine = {"system": platform.platform(), "cores": os.cpu_count(), "python": platform.python_version()}
    records = [
        {
            **{
                field: getattr(result.case, field)
                for field in ("workload", "peer", "target_speedup", "quality_metric")
            },
            "speedup": result.speedup,
            "verdict": result.verdict,
            "morrow_runs": [asdict(measurement) for measurement in result.morrow_runs],
            "peer_runs": [asdict(measurement) for measurement in result.peer_runs],
        }
        for result in results
    ]
    text = json.dumps({"machine": machine, "results": records}, indent=2)
    (WORK_DIRECTORY / f"{name}.json").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
