"""Timing of one run. Peer environments import this, so it uses only the standard library."""

import json
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path


@dataclass(frozen=True)
class Measurement:
    """The wall time, CPU time and quality metric of one run."""

    seconds: float
    cpu_seconds: float
    quality: float


def measure_call(function: Callable[[], float]) -> Measurement:
    """Time `function`, which returns its quality metric. Workers' CPU time is not counted.

    Finish importing and loading before calling this.
    """
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    quality = function()
    return Measurement(time.perf_counter() - wall_start, time.process_time() - cpu_start, float(quality))


def serve_measurement(measure: Callable[..., Measurement]) -> None:
    """Call `measure` with the arguments from `PeerLibrary.run_module`, and write its result."""
    arguments_json, result_path = sys.argv[1:]
    Path(result_path).write_text(json.dumps(asdict(measure(**json.loads(arguments_json)))), encoding="utf-8")
