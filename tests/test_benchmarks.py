import importlib
import json
import operator
import pkgutil
import sys
from pathlib import Path

import pytest

import benchmarks
from benchmarks import __main__ as command
from benchmarks.harness import BenchmarkCase, PeerLibrary, run_case
from benchmarks.measure import Measurement, serve_measurement


def build_measurement(seconds, error, seed):
    return Measurement(seconds * (1, 50, 2)[seed], 0, error)


def build_case(peer_seconds=10, peer_error=1):
    measure_morrow, measure_peer = (
        (lambda seed: build_measurement(1, 1, seed)),
        (lambda seed: build_measurement(peer_seconds, peer_error, seed)),
    )
    return BenchmarkCase("addition", "stub-peer", 10, measure_morrow, measure_peer, "error", operator.le)


def build_cases():
    yield build_case()


@pytest.mark.parametrize(
    ("seconds", "error", "verdict"),
    [
        (10, 1, "met"),
        (9, 1, "missed speed"),
        (10, 0.5, "missed quality"),
        (9, 0.5, "missed speed and quality"),
    ],
)
def test_verdict_uses_median_measurements(seconds, error, verdict):
    result = run_case(build_case(seconds, error), repeat_count=3)
    assert (result.morrow_median.seconds, result.speedup, result.verdict) == (2, seconds, verdict)


def test_run_module_passes_arguments_and_returns_measurement(monkeypatch):
    monkeypatch.setattr(PeerLibrary, "ensure_environment", lambda _: Path(sys.executable))
    assert PeerLibrary("stub-peer", ()).run_module(__name__, seconds=3, error=0.5, seed=2) == Measurement(
        6, 0, 0.5
    )


def test_main_prints_and_saves_results(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(command, "BENCHMARKS", {"addition": __name__})
    monkeypatch.setattr(command, "WORK_DIRECTORY", tmp_path)
    command.main(["--repeats", "2"])
    assert "addition: 10.0x, target 10x, met" in capsys.readouterr().out
    (saved,) = json.loads((tmp_path / "addition.json").read_text(encoding="utf-8"))["results"]
    assert [run["seconds"] for run in saved["peer_runs"]] == [10, 500]
    for arguments in (["nothing"], ["--repeats", "0"]):
        with pytest.raises(SystemExit, match="2"):
            command.main(arguments)


@pytest.mark.parametrize("name", [module.name for module in pkgutil.iter_modules(benchmarks.__path__)])
def test_benchmark_imports_resolve(name):
    assert importlib.import_module(f"benchmarks.{name}").__doc__


if __name__ == "__main__":
    serve_measurement(build_measurement)
