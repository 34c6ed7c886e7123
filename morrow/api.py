"""The Python API, which the command line calls too."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from datafeeds.common.calendars import format_timestamp
from datafeeds.common.memory import get_memory_limit
from morrow.results.output_directory import check_output_directory
from morrow.runtime.context import RuntimeContext, open_runtime
from morrow.runtime.gc_tuning import pause_gc_for_imports
from morrow.settings import Settings
from morrow.settings.toml_file import build_settings

if TYPE_CHECKING:
    from morrow.pipeline.plan import Plan
    from morrow.run import Pages, Run

_TRADING_MODULES = (
    "morrow.pipeline.trading",
    "strategies.simulation.simulator",
    "strategies.builtin.markowitz",
)
_EARLY_START_BYTES_PER_WORKER = 0.5e9
"""With less memory than this for each, the workers start only once `limit_jobs_to_memory` has run."""


def backtest(config: str | Path | None = None, *, analyzers: Any = (), **settings: Any) -> Run:
    """Tune, train and forecast walk-forward, trade the forecasts, and score both.

    Args:
        config: The path of a TOML settings file.
        analyzers: Backtrader analyzers, each a class or (class, arguments). Their output is
            `Run.analyses`.
        **settings: The command line's options with underscores, such as `predictor="ridge"` or
            `test_start="2012-01-03"`. They override `config`. Files may be given as DataFrames.

    Returns:
        The scored run. Nothing is written unless `out` is given or `Run.save` is called.

    Raises:
        UserError: If a setting, an input file or a plug-in is invalid.
    """
    run_settings = build_settings(settings, config)
    if analyzers:
        from strategies.backtrader_adapter.runner import parse_analyzers

        analyzers = parse_analyzers(analyzers)
    return execute_run(run_settings, trading=True, save=run_settings.out is not None, analyzers=analyzers)


def walkforward(config: str | Path | None = None, **settings: Any) -> Run:
    """Tune, train and forecast walk-forward, and score the forecasts without trading.

    `config` and `settings` are as in `backtest`. The trading tables of the returned run are empty.
    """
    run_settings = build_settings(settings, config)
    return execute_run(run_settings, trading=False, save=run_settings.out is not None)


def execute_run(settings: Settings, trading: bool, save: bool, analyzers: Sequence[Any] = ()) -> Run:
    """Run the pipeline and return the scored run.

    Args:
        settings: The validated settings.
        trading: Whether to backtest the strategies on the forecasts.
        save: Whether to write the run directory, `settings.out`.
        analyzers: Validated Backtrader analyzers.
    """
    if save:
        check_output_directory(settings.out)
    with open_runtime(settings) as runtime:
        run, sheets = _compute_scored_run(settings, runtime, trading, save, analyzers)
        if save:
            from morrow.run import save_run

            with runtime.progress.track_stage("Writing the report", 1):
                save_run(run, settings.out, runtime.pool, sheets)
    return run


def _compute_scored_run(
    settings: Settings, runtime: RuntimeContext, trading: bool, save: bool, analyzers: Sequence[Any]
) -> tuple[Run, Pages | None]:
    """Plan, compute and score a run. If `save` is true, a worker renders its tear sheets during the scoring.

    The market is freed on return, which leaves memory for the report.
    """
    # The imports take a second in every process, so the workers start before this process does its own.
    worker_modules = _TRADING_MODULES if trading else ()
    if runtime.pool.jobs * _EARLY_START_BYTES_PER_WORKER < get_memory_limit():
        runtime.pool.preload_modules(worker_modules)
    with pause_gc_for_imports():
        from morrow.pipeline.memory import limit_jobs_to_memory
        from morrow.pipeline.plan import make_plan
        from morrow.pipeline.stages import run_pipeline
        from morrow.pipeline.trading import dry_run_strategies
        from morrow.run import Run, start_tear_sheets
    plan = make_plan(settings, runtime.cache, trading)
    limit_jobs_to_memory(plan, runtime, trading)
    if trading:
        dry_run_strategies(plan)
    _print_plan(plan, runtime)
    runtime.pool.preload_modules(worker_modules)
    with pause_gc_for_imports():
        from morrow.scoring.score import collect_accounts, score_run
        from morrow.scoring.summary import describe_refused_orders
    pipeline_output = run_pipeline(plan, runtime, trading, analyzers)
    for note in describe_refused_orders(pipeline_output):
        runtime.progress.print_message(note)
    accounts = collect_accounts(pipeline_output)
    sheets = start_tear_sheets(accounts, runtime.pool) if save else None
    results = score_run(pipeline_output, runtime.cache, accounts)
    return Run.from_results(results, analyses=pipeline_output.analyses), sheets


def _print_plan(plan: Plan, runtime: RuntimeContext) -> None:
    """Print the data notes, the size and the test period of `plan`."""
    market = plan.market
    for note in market.notes:
        if note.rule in ("sample", "publication"):
            runtime.progress.print_message(note.detail)
    if (
        plan.settings.exog
        and plan.settings.exog_delay is None
        and any(note.rule == "publication" for note in market.notes)
    ):
        runtime.progress.print_message(
            "If an --exog value is known by the close of its own date, give --exog-delay 0."
        )
    runtime.progress.print_message(
        f"Stocks: {len(market.symbols)}. Bars: {len(market):,}, "
        f"{format_timestamp(market.dates[0])} to {format_timestamp(market.dates[-1])}. "
        f"Test: from {format_timestamp(market.dates[plan.test_start_index])}. Folds: {len(plan.folds)}."
    )
