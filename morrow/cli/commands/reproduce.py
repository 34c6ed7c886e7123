"""Handler of `morrow reproduce`."""

import pkgutil
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from datafeeds.common.csv_io import write_csv
from datafeeds.common.errors import SettingsError
from datafeeds.common.options import split_commas
from morrow.report.terminal_text import sanitize_text
from morrow.reproduce.convergence_chart import save_convergence_chart
from morrow.reproduce.tables import CONVERGENCE_TITLE, StudyResult
from morrow.results.output_directory import check_output_directory, create_output_directory
from morrow.runtime.context import RuntimeContext, open_runtime
from morrow.settings import RuntimeSettings, Settings, format_option_name, format_suggestion
from morrow.settings.catalogue import load_tuner
from morrow.settings.plugins import is_plugin
from morrow.settings.toml_file import write_settings

STUDIES = {
    **{name: f"morrow.reproduce.{name}:run_study" for name in ("birnn", "fastrnn", "cgm", "anfis")},
    "optimisers": f"{__name__}:compare_optimisers",
}
QUICK_RUN_COUNT = 3


def show_study(study: str, settings: Settings, tuners: Sequence[str] = ()) -> None:
    """Run the replication study named `study` with `settings`, then print and save its tables.

    Each of `tuners`, a registry name or a plug-in, joins the study and is tested against the paper's.
    """
    name = study.lower()
    if name not in STUDIES:
        raise SettingsError(
            f"There is no study {study!r}.{format_suggestion(name, STUDIES)} "
            f"Choose from {', '.join(STUDIES)}."
        )
    check_output_directory(settings.out)
    tuners = [tuner if is_plugin(tuner) else tuner.lower() for tuner in split_commas(list(tuners))]
    for tuner in tuners:
        load_tuner(tuner)
    with open_runtime(settings) as runtime:
        result: StudyResult = pkgutil.resolve_name(STUDIES[name])(settings, runtime, tuners)
    # Print before saving, so that a write error cannot lose the results of a long study.
    for title, table in result.tables.items():
        if title != CONVERGENCE_TITLE:
            _print_text(f"{title}\n{_format_table(table)}\n")
    _print_text("\n".join(result.notes))
    _print_text(f"Saved in {_save_study(result, name, settings.out)}")


def compare_optimisers(settings: Settings, runtime: RuntimeContext, tuners: Sequence[str]) -> StudyResult:
    """Run the optimiser benchmark study, with the user's `tuners`, on the worker pool of `runtime`.

    Raises `SettingsError` if `settings` sets anything but the seeds, the budget and runtime options.
    """
    from morrow.reproduce import optimisers, optimisers_published

    if unsupported := settings.model_fields_set - {"seed", "seeds", "budget", *RuntimeSettings.model_fields}:
        options = ", ".join(map(format_option_name, sorted(unsupported)))
        raise SettingsError(f"The optimisers study reads no prices and has fixed sizes. Leave out {options}.")
    run_count = QUICK_RUN_COUNT if settings.budget == "quick" else optimisers_published.RUN_COUNT
    run_count = settings.seeds if "seeds" in settings.model_fields_set else run_count
    runtime.progress.print_message(f"Running each method {run_count} times on each function.")
    tables = optimisers.run_benchmark(settings.seed, runtime.pool, run_count, tuners=tuners)
    return StudyResult(
        settings, tables, [f"Our figures are over {run_count} runs, with equal budgets for all methods."]
    )


def _format_table(table: pd.DataFrame) -> str:
    """Return `table` as text. Columns beyond the terminal's width wrap instead of being truncated."""
    return table.rename_axis(columns=None).to_string(
        na_rep="-", float_format=_format_number, line_width=shutil.get_terminal_size().columns
    )


def _format_number(value: float) -> str:
    return f"{value:.0f}" if 1e3 <= abs(value) < 1e7 else f"{value:.4g}"


def _print_text(text: str) -> None:
    print(sanitize_text(text))


def _save_study(study: StudyResult, name: str, output_directory: Path | None) -> Path:
    """Write the tables, notes and settings of `study` to a new directory, and return its path."""
    with create_output_directory(output_directory, f"reproduce-{name}") as (
        staging_directory,
        study_directory,
    ):
        for title, table in study.tables.items():
            words = re.findall(r"\w+", title.partition(" (")[0].lower())
            write_csv(table.reset_index(), staging_directory / f"{'-'.join(words)}.csv")
        save_convergence_chart(
            study.tables[CONVERGENCE_TITLE].reset_index(), staging_directory / "convergence.svg"
        )
        (staging_directory / "notes.txt").write_text("\n".join([*study.notes, ""]), encoding="utf-8")
        write_settings(study.settings, staging_directory)
    return study_directory
