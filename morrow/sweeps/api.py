"""`morrow.sweep`, which the command line calls too."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from morrow.results.output_directory import check_output_directory
from morrow.runtime.cache import DiskCache
from morrow.runtime.context import RuntimeContext, open_runtime
from morrow.settings import Settings
from morrow.sweeps.grid import Combination, build_combinations

if TYPE_CHECKING:
    from morrow.sweeps.result import Sweep


def sweep(config: str | Path | None = None, *, vary: Mapping[str, Any], **settings: Any) -> Sweep:
    """Backtest every combination of the values in `vary`, and judge them together.

    Args:
        config: The path of a TOML settings file.
        vary: The values to try, by setting name, such as `{"rebalance": ["daily", "weekly"]}`. `None` is a
            setting's default, and the name `set.NAME` varies one hyperparameter. They override `settings`.
        **settings: The settings of `morrow.backtest`, which all combinations share.

    Returns:
        The judged sweep. Nothing is written unless `out` is given or `Sweep.save` is called.

    Raises:
        UserError: If any combination's settings or input files are invalid, before any training.
    """
    combinations = build_combinations(vary, settings, config)
    return execute_sweep(combinations, save=combinations[0].settings.out is not None)


def execute_sweep(combinations: Sequence[Combination], save: bool) -> Sweep:
    """Run and judge `combinations`. If `save` is true, write the result to the directory `out`."""
    settings = combinations[0].settings
    if save:
        check_output_directory(settings.out)
    # These take seconds to import, so they follow validation.
    from morrow.sweeps.evaluation import Evaluation, evaluate_group
    from morrow.sweeps.planning import plan_groups
    from morrow.sweeps.result import Sweep

    # Under `no_cache`, the pipeline would not check that a plug-in is safe to store in the temporary cache.
    cached = [
        replace(entry, settings=entry.settings.model_copy(update={"no_cache": False}))
        for entry in combinations
    ]
    evaluations: dict[str, Evaluation] = {}
    forecast_count = 0
    with _open_sweep_runtime(settings) as runtime:
        for group in plan_groups(cached, runtime):
            first, last = len(evaluations) + 1, len(evaluations) + len(group.combinations)
            numbers = f"s {first:,} to {last:,}" if last > first else f" {first:,}"
            runtime.progress.print_message(f"Combination{numbers} of {len(combinations):,}.")
            group_evaluations = evaluate_group(group, runtime)
            evaluations |= {entry.combination.label: entry for entry in group_evaluations}
            forecast_count += len(group_evaluations[0].run.beats_naive)
    result = Sweep([evaluations[entry.label] for entry in combinations], forecast_count)
    if save:
        result.save(settings.out)
    return result


@contextmanager
def _open_sweep_runtime(settings: Settings) -> Iterator[RuntimeContext]:
    """Yield the runtime of `settings`. With `no_cache`, a temporary cache still trains each model once."""
    with open_runtime(settings) as runtime:
        if not settings.no_cache:
            yield runtime
            return
        with tempfile.TemporaryDirectory(prefix="morrow-sweep-") as directory:
            yield replace(runtime, cache=DiskCache(settings.cache_gb, directory=Path(directory)))
