"""Progress and time remaining, on standard error."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn
from rich.progress import Progress as Bar

_MIN_ESTIMATION_SECONDS, _LOG_INTERVAL_SECONDS = 5, 20


class ProgressDisplay:
    """Shows a progress bar in a terminal, and periodic log lines elsewhere. `quiet` disables both."""

    def __init__(self, quiet: bool) -> None:
        self.console = Console(stderr=True, quiet=quiet, highlight=False, markup=False, emoji=False)

    def print_message(self, text: str) -> None:
        """Print `text` on standard error, unless the display is quiet."""
        self.console.print(text, soft_wrap=True)

    @contextmanager
    def track_stage(self, title: str, total: float) -> Iterator[StageTracker]:
        """Yield a tracker for a stage named `title` with `total` units of work, and print its duration."""
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
        is_terminal = self.console.is_terminal
        with Bar(
            *columns,
            TextColumn("{task.fields[left]}"),
            console=self.console,
            transient=True,
            disable=not is_terminal,
        ) as bar:
            stage = StageTracker(self, bar, title, total)
            yield stage
        self.print_message(f"{title}: done in {_format_duration(time.monotonic() - stage.start_time)}")


class StageTracker:
    """Tracks the completed work of one stage, and estimates the time remaining."""

    def __init__(self, progress: ProgressDisplay, bar: Bar, title: str, total: float) -> None:
        self._progress, self._bar, self._task = progress, bar, bar.add_task(title, left="")
        self.start_time = time.monotonic()
        self.start_phase(title, total)

    def start_phase(self, title: str, total: float) -> None:
        """Reset the bar and the rate estimate for a phase named `title` with `total` units of work."""
        self._title, self._total = title, total
        self._timed_work = self._untimed_work = self._next_log_time = 0.0
        self._first_result_time: float | None = None
        self._bar.reset(self._task, total=total, description=title, left="")

    def skip_work(self, work: float) -> None:
        """Advance the bar by `work` units without affecting the rate estimate, as for a cache hit."""
        self._untimed_work += work
        self._bar.advance(self._task, work)

    def complete_work(self, work: float) -> None:
        """Advance the bar by `work` units, and update the estimated time remaining.

        The rate is measured from the first result on, since that one includes the workers' start-up.
        """
        now = time.monotonic()
        if self._first_result_time is None:
            self._first_result_time = now
            self.skip_work(work)
            return
        self._timed_work += work
        if not self._timed_work or now - self._first_result_time < _MIN_ESTIMATION_SECONDS:
            self._bar.advance(self._task, work)
            return
        remaining_work = max(0.0, self._total - self._timed_work - self._untimed_work)
        remaining_seconds = (now - self._first_result_time) / self._timed_work * remaining_work
        remaining_text = f"about {_format_duration(remaining_seconds)} left"
        self._bar.update(self._task, advance=work, left=remaining_text)
        if self._bar.disable and now >= self._next_log_time:
            self._next_log_time = now + _LOG_INTERVAL_SECONDS
            self._progress.print_message(
                f"{self._title}: {1 - remaining_work / self._total:.0%}, {remaining_text}"
            )


def _format_duration(seconds: float) -> str:
    """Format `seconds` in seconds, minutes or hours."""
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
