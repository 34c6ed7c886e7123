"""Handler of `morrow sweep`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from morrow.sweeps.api import execute_sweep
from morrow.sweeps.grid import build_combinations, parse_vary_options


def show_sweep(vary_options: Sequence[str], options: Mapping[str, Any], config: Path | None) -> None:
    """Sweep `vary_options`, each NAME=A,B, over `options` and `config`; save and print the result."""
    result = execute_sweep(build_combinations(parse_vary_options(vary_options), options, config), save=True)
    assert result.path
    print(result, f"Open {result.path / 'sweep.html'}", sep="\n\n")
