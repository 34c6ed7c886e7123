"""`Run`, the result object of the Python API, with its saving and loading."""

import html
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from datafeeds.common.memory import release_free_memory
from morrow.report.terminal_text import sanitize_text
from morrow.results.output_directory import check_output_directory
from morrow.results.run_directory import read_results, write_results
from morrow.results.tables import BacktestKey, Results
from morrow.runtime.pool import WorkerPool
from predictors.workers import Workers

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

Pages = Iterator[tuple[str, str]]
"""An iterator of (relative file name, HTML text)."""


@dataclass(frozen=True, eq=False, repr=False)
class Run(Results):
    """The results of a run. Each table is a DataFrame, which `save` writes as the CSV file of its name."""

    analyses: Mapping[BacktestKey, Mapping[str, Any]] = field(default_factory=dict)
    """The output of the `analyzers` given to `backtest`, by (predictor, strategy). It is not saved."""

    @classmethod
    def from_results(cls, results: Results, **overrides: Any) -> Run:
        """Create a run with the fields of `results`, replaced or extended by `overrides`."""
        return cls(**{entry.name: getattr(results, entry.name) for entry in fields(results)} | overrides)

    @cached_property
    def figures(self) -> Mapping[str, Figure]:
        """The report's Plotly figures by title, as "TITLE: MENU ENTRY" if a chart has a menu."""
        from morrow.report.exports import ReportFigures

        return ReportFigures(self)

    def to_latex(
        self,
        table: str | pd.DataFrame,
        columns: Sequence[str] | None = None,
        *,
        caption: str = "",
        label: str = "",
    ) -> str:
        """Return a LaTeX `tabular` for the booktabs package, with all text escaped.

        Args:
            table: The name of one of the run's tables, such as "performance"; the title of a table in the
                report, named like `figures`; or any DataFrame.
            columns: The headings of the columns to include, in order. The default is all.
            caption: The caption. With it or `label`, the result is a `table` environment.
            label: The label for cross-references.

        Raises:
            SettingsError: If `table` or a column is unknown. The message lists the valid names.
        """
        from morrow.report.exports import render_latex_table

        return render_latex_table(self, table, columns, caption, label)

    def feeds(self, predictor: str | None = None, warm_up: int = 0) -> list[Any]:
        """Return a Backtrader feed for each stock, with the forecasts of `predictor` (default: the first).

        The feeds start `warm_up` bars before the first forecast. The run's prices are loaded again.
        """
        from morrow.live.backtrader_feeds import build_run_feeds

        return build_run_feeds(self, predictor, warm_up)

    def save(self, path: str | Path | None = None) -> Path:
        """Write the tables, the report and the tear sheets, and return their directory.

        `path` must be a new or empty directory. The default is a new one under `./runs`.
        """
        with WorkerPool(self.settings.jobs) as workers:
            return save_run(self, None if path is None else Path(path), workers)

    def __repr__(self) -> str:
        from morrow.report.summary import render_summary_text

        return render_summary_text(self)

    def _repr_html_(self) -> str:
        from morrow.report.summary import render_summary_html

        return render_summary_html(self)


def load_run(path: str | Path) -> Run:
    """Load the run saved in the directory `path`, without executing any code from it.

    Raises:
        RunDirectoryError: If the directory is missing, incomplete or corrupt.
    """
    return Run.from_results(read_results(path))


def start_tear_sheets(run: Results, workers: Workers) -> Pages:
    """Start rendering the tear sheets of `run` on `workers`, and return an iterator that waits for them."""
    from morrow.report.tear_sheet.render import get_tear_sheet_paths, render_tear_sheets

    return _render_with_fallback(lambda: render_tear_sheets(run, workers), get_tear_sheet_paths(run).values())


def save_run(run: Results, path: Path | None, workers: Workers, sheets: Pages | None = None) -> Path:
    """Write `run` to `path` (default: under `./runs`), set `run.path`, and return the directory.

    `workers` render the tear sheets while the tables are written, unless `sheets` are already started.
    """
    check_output_directory(path)
    sheets = sheets or start_tear_sheets(run, workers)
    release_free_memory()
    directory = write_results(
        run, path, chain(_render_with_fallback(lambda: _render_report(run), ["report.html"]), sheets)
    )
    object.__setattr__(run, "path", directory)
    return directory


def _render_with_fallback(render: Callable[[], Pages], file_names: Iterable[str]) -> Pages:
    """Call `render` now, and replace with an error page each of `file_names` that it fails to produce.

    A rendering failure therefore does not lose the run's tables.
    """
    pending_names = dict.fromkeys(file_names)

    def render_error_pages(error: Exception) -> Pages:
        """Print a warning about `error` to stderr, and return an error page for each of `pending_names`."""
        text = f"Could not draw {', '.join(pending_names)} ({type(error).__name__}: {error!s:.200})."
        print(sanitize_text(f"Warning: {text} The tables are saved all the same."), file=sys.stderr)
        return (
            (name, f'<!doctype html><meta charset="utf-8"><p>{html.escape(text)}</p>')
            for name in pending_names
        )

    def iter_pages(pages: Pages) -> Pages:
        """Yield `pages`, removing each from `pending_names`; on an exception, error pages for the rest."""
        try:
            for name, page in pages:
                del pending_names[name]
                yield name, page
        except Exception as error:
            yield from render_error_pages(error)

    try:
        return iter_pages(render())
    except Exception as error:
        return render_error_pages(error)


def _render_report(run: Results) -> Pages:
    """Yield the report page of `run` lazily."""
    from morrow.report.page import render_report

    yield "report.html", render_report(run)
