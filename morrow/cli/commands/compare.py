"""Handler of `morrow compare`."""

import time
from collections.abc import Sequence
from pathlib import Path

from morrow.cli.json_output import JsonObject
from morrow.comparison.run_comparison import compare
from morrow.report.terminal_text import sanitize_text
from morrow.results.output_directory import RUNS_DIRECTORY, find_unused_path


def show_comparison(run_directories: Sequence[Path], output_path: Path | None) -> JsonObject:
    """Compare the runs in `run_directories`, print the result and save it as an HTML page.

    The page is written to `output_path`, or to a new file in `./runs` if that is None.
    Returns the verdict and the tables, for `--json`.
    """
    comparison = compare(*run_directories)
    page_path = comparison.save(
        output_path
        or find_unused_path(RUNS_DIRECTORY, f"{time.strftime('%Y%m%d-%H%M%S')}-comparison", ".html")
    )
    print(comparison, sanitize_text(f"Open {page_path}"), sep="\n\n")
    names = ("runs", "verdict", "settings", "forecasts", "trading", "tries")
    return {name: getattr(comparison, name) for name in names} | {"report": page_path}
