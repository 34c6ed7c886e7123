"""The strategy and the holdings from which `morrow orders` and `morrow live` decide."""

from typing import NamedTuple

from datafeeds.common.errors import RunDirectoryError, SettingsError
from morrow.live.incremental_forecast import resolve_choice
from morrow.results.tables import Results
from morrow.settings.catalogue import resolve_strategies
from strategies.registry import DEFAULT_ORDER_STRATEGY, EQUAL_WEIGHT, select_order_strategy


class StrategyChoice(NamedTuple):
    """One of a run's strategies."""

    name: str
    reference: str
    """The argument of `load_reference`."""
    displaced_name: str | None
    """The run's first strategy, if the default for orders was chosen instead of it."""


def resolve_order_strategy(run: Results, name: str | None) -> StrategyChoice:
    """Return the strategy of `run` called `name`, or if that is None, `markowitz-guarded` or the first."""
    if run.performance.empty:
        raise SettingsError(
            f"{run.path} is a walk-forward, with no strategy. Use `morrow forecast`, or give a backtest."
        )
    if not run.settings.strategy:
        raise RunDirectoryError(
            f"The run {run.path} is damaged: its settings.toml names no strategy. Run it again."
        )
    references = resolve_strategies(run.settings.strategy)
    references.setdefault(EQUAL_WEIGHT, EQUAL_WEIGHT)  # Every run backtests it as a baseline.
    first_name, *_ = references
    choices = list(dict.fromkeys([select_order_strategy(list(references)), *references]))
    chosen_name = resolve_choice(name, choices, "--strategy")
    is_displaced = not name and chosen_name == DEFAULT_ORDER_STRATEGY != first_name
    return StrategyChoice(chosen_name, references[chosen_name], first_name if is_displaced else None)
