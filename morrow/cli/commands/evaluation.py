"""Handlers of `morrow backtest`, `morrow walkforward` and `morrow audit`."""

import sys

from rich.console import Console

from morrow.api import execute_run
from morrow.cli.json_output import JsonObject
from morrow.report.terminal_text import sanitize_text
from morrow.runtime.context import open_runtime
from morrow.settings import Settings


def run_and_report(settings: Settings, include_trading: bool) -> JsonObject:
    """Run the pipeline with `settings`, save the run, print its summary and return it for `--json`.

    `include_trading` is true for `morrow backtest` and false for `morrow walkforward`.
    """
    try:
        run = execute_run(settings, include_trading, save=True)
    except KeyboardInterrupt:
        print(
            "\nStopped." + ("" if settings.no_cache else " Run the same command to resume."), file=sys.stderr
        )
        raise
    from morrow.report.summary import print_summary  # Deferred: it imports the scoring libraries.

    print_summary(run, Console())
    assert run.path
    print(f"\nOpen {run.path / 'report.html'}")
    return run.summary | {
        "path": run.path,
        "report": run.path / "report.html",
        "accuracy": run.pooled_accuracy.reset_index(),
        "signal": run.signal,
        "performance": run.performance,
    }


def audit_and_report(settings: Settings, cutoff_count: int) -> bool:
    """Audit `settings` for look-ahead bias at `cutoff_count` dates, and print the findings.

    Returns True if no leak was found.
    """
    from morrow.audit.lookahead import audit_plan  # Deferred, so that a backtest's workers start sooner.
    from morrow.pipeline.plan import make_plan

    with open_runtime(settings) as runtime:
        plan = make_plan(settings, runtime.cache, include_trading=True)
        findings = list(audit_plan(plan, runtime, cutoff_count))
    for finding in findings:
        print(sanitize_text(f"LEAK: {finding.message}" if finding.is_leak else finding.message))
    has_passed = not any(finding.is_leak for finding in findings)
    print("Passed: no look-ahead found." if has_passed else "Failed: do not trust this backtest.")
    return has_passed
